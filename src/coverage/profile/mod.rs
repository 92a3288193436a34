//! Validates raw profiles, accumulates their counters, and writes the merged profile.

mod accumulator;
mod chunk_reader;
mod counters_only;
pub mod input_paths;
mod majority;
mod merge_set;
mod merger;
mod metadata;
mod metadata_cache;
mod validate;

pub use accumulator::{ProfileAccumulator, ProfileGroup};
pub use counters_only::CorrelationSource;
pub use majority::MajorityCheck;
pub use merge_set::{MergeSet, ToolInput};
pub use merger::{MergeOptions, MergeReport, ProfdataMerger, combine_indexed_profiles};
pub use metadata::{MetadataId, ProfileMetadata, RawProfile, ReadScope};
pub use metadata_cache::{MetadataCache, ReadError};
pub use validate::{ValidationReport, Validator, describe_unknown_version};

/// The file name of the merged profile in an output directory.
pub const PROFDATA_FILE: &str = "coverage.profdata";
