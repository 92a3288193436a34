//! The items that tests, benchmarks and fuzz targets use, under the paths of their modules. They
//! are not a stable interface.

pub mod build_system {
    pub mod depfile {
        pub use crate::build_system::depfile::parse_rules;
    }
    pub mod ninja {
        pub mod build_log {
            pub use crate::build_system::ninja::build_log::BuildLog;
        }
        pub mod deps_log {
            pub use crate::build_system::ninja::deps_log::DepsLog;
        }
        pub mod manifest {
            pub use crate::build_system::ninja::manifest::Manifest;
        }
    }
}

pub mod coverage {
    pub mod collector {
        pub use crate::coverage::collector::{
            CollectionPass, CollectorOptions, ProfileCollector, ProfileFile, ProfileOutcome,
            TestContext,
        };
    }
    pub mod index {
        pub use crate::coverage::index::{
            BinaryMetadata, CounterLayout, CoverageIndex, INDEX_PATH, IndexBuilder, MergedSources,
            SourceContent, SourceMetadata, TestCounters, write_index,
        };
        pub mod container {
            pub use crate::coverage::index::container::ContainerReader;
        }
    }
    pub mod line_rules {
        pub use crate::coverage::line_rules::classify_unmapped_file;
    }
    pub mod model {
        pub use crate::coverage::model::{
            FileCoverage, LineReason, LineStatus, OutcomeStatus, Ratio, TestUnit, TestUnitId,
        };
    }
    pub mod profile {
        pub use crate::coverage::profile::{MetadataCache, ReadScope};
    }
}

pub mod dependencies {
    pub mod fingerprint {
        pub use crate::dependencies::fingerprint::{
            Linkage, ObjectFingerprints, SymbolId, fingerprint_object,
        };
    }
}

pub mod diff {
    pub mod impact {
        pub use crate::diff::impact::SourceDiff;
    }
}

pub mod lit {
    pub mod result_code {
        pub use crate::lit::result_code::ResultCode;
    }
}

pub mod llvm {
    pub mod backtrace {
        pub use crate::llvm::backtrace::{find_interrupted_frame, parse_first_trace};
    }
    pub mod concurrency {
        pub use crate::llvm::concurrency::detect_concurrency;
    }
    pub mod correlation {
        pub use crate::llvm::correlation::correlate;
    }
    pub mod covmap {
        pub use crate::llvm::covmap::{
            Counter, FunctionMapping, Mapping, MappingError, PathId, Region, RegionKind, Sections,
            parse_mapping,
        };
    }
    pub mod crash_output {
        pub use crate::llvm::crash_output::{
            decode_output, describe_selection_failure, describe_verifier_failure,
            find_abort_message, find_sanitizer_report, mask_variable_parts,
        };
        pub mod stack_dump {
            pub use crate::llvm::crash_output::stack_dump::{
                find_function, find_program_path, find_running_pass,
            };
        }
    }
    pub mod function_query {
        pub use crate::llvm::function_query::FunctionQuery;
    }
    pub mod ir {
        pub use crate::llvm::ir::{Module, Naming};
    }
    pub mod name_table {
        pub use crate::llvm::name_table::{NameCache, compute_name_ref};
    }
    pub mod object_file {
        pub use crate::llvm::object_file::{ObjectFile, Section};
    }
    pub mod option_table {
        pub use crate::llvm::option_table::OptionTable;
    }
    pub mod profdata {
        pub use crate::llvm::profdata::{
            FunctionCounts, IndexedProfile, WriteOptions, WriterVersion, encode_indexed_profile,
            read_indexed_file,
        };
    }
    pub mod profraw {
        pub use crate::llvm::profraw::{FunctionRecord, MAX_COUNTER_VALUE, parse_file};
    }
    pub mod proftext {
        pub use crate::llvm::proftext::parse_text_profile;
    }
}

pub mod mlir {
    pub use crate::mlir::{Module, estimate_op_count};
    pub mod pass_pipeline {
        pub use crate::mlir::pass_pipeline::Pipeline;
    }
}

pub mod report {
    pub mod html {
        pub use crate::report::html::{has_current_assets, write_report};
    }
    pub mod lcov {
        pub use crate::report::lcov::write_lcov;
    }
}

pub mod run {
    pub mod finalize {
        pub use crate::run::finalize::store_gate_result;
    }
}

pub mod source {
    pub mod c_syntax {
        pub use crate::source::c_syntax::{TokenEdit, TokenTree, list_declarations};
    }
    pub mod digest {
        pub use crate::source::digest::compute_digest;
    }
    pub mod line_map {
        pub use crate::source::line_map::LineMap;
    }
    pub mod masked {
        pub use crate::source::masked::MaskedSource;
    }
    pub mod patch {
        pub use crate::source::patch::parse_diff;
    }
    pub mod position {
        pub use crate::source::position::{Position, SourceRange, SourceText};
    }
}

pub mod store {
    pub use crate::store::{RunDirectory, write_manifest};
    pub mod crash_record {
        pub use crate::store::crash_record::CrashRecord;
    }
    pub mod gate_result {
        pub use crate::store::gate_result::{
            FileResult, GateResult, GateVerdict, LostLineGroup, LostLines, MissingOutcome,
            UncoveredCondition,
        };
    }
    pub mod manifest {
        pub use crate::store::manifest::{FORMAT_VERSION, RunManifest, SuiteRecord, TestRecord};
    }
    pub mod source_state {
        pub use crate::store::source_state::SourceState;
    }
}

pub mod sys {
    pub mod cancellation {
        pub use crate::sys::cancellation::Cancellation;
    }
    pub mod fs {
        pub use crate::sys::fs::copy_directory;
    }
}

pub mod toolchain {
    pub mod locator {
        pub use crate::toolchain::locator::{ToolLocator, resolve_program};
    }
}

pub mod triage {
    pub mod budget {
        pub use crate::triage::budget::Budget;
    }
    pub mod error {
        pub use crate::triage::error::Result;
    }
    pub mod reduce {
        pub use crate::triage::reduce::create_reducer;
    }
    pub mod reduction {
        pub use crate::triage::reduction::{
            BatchMode, BatchResult, InputLanguage, InterestingnessTest, IrForm, IrPrinter,
            ReductionContext, ReductionHints, ReductionLimits, ReductionObserver, Trial,
            TrialOutcome,
        };
    }
}
