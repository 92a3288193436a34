//! Compilers with a built-in MLIR pipeline, such as `iree-compile` and `firtool`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::arguments::{DISCARD_OUTPUT, group_single_flags, parse_tool_arguments};
use super::interface::{Driver, FlagGroup, IsolatedInput, ParsedArguments, get_extension};
use super::mlir_input::{isolate_mlir_input, print_mlir};
use crate::llvm::option_table::OptionTable;
use crate::mlir;
use crate::triage::bisect::{PassLocation, PassSearch};
use crate::triage::crash_test::SameCrashTest;
use crate::triage::error::{ErrorCode, Result};
use crate::triage::executor::ToolRunner;
use crate::triage::frames::{contains_function, filter_runtime_frames};
use crate::triage::options::CrashCommand;
use crate::triage::pass_tracing::{MLIR_DISABLE_THREADING, PassTracing};
use crate::triage::reduction::{BatchMode, IrForm};
use crate::triage::result::Phase;
use crate::triage::signature::Signature;
use crate::triage::test_case::{TestCase, get_flag_name};

/// The flag of `iree-compile` that ends the pipeline after a phase.
const COMPILE_TO: &str = "compile-to";

pub struct MlirCompilerDriver {
    table: Arc<OptionTable>,
    /// The `mlir-opt` of the same project, which parses and prints its dialects.
    printer: Option<PathBuf>,
}

impl MlirCompilerDriver {
    pub fn new(table: Arc<OptionTable>, printer: Option<PathBuf>) -> Self {
        Self { table, printer }
    }

    /// Ends the pipeline after the first phase that crashes, so that other candidates finish early.
    fn limit_phases(&self, search: &mut PassSearch, case: &TestCase) -> Result<TestCase> {
        let phases = self.table.get_values(COMPILE_TO);
        let mut best_case = case.clone();
        // The last phase is the whole pipeline.
        let (mut low, mut high) = (0, phases.len().saturating_sub(1));
        while low < high {
            let middle = low.midpoint(high);
            let flag = format!("--{COMPILE_TO}={}", phases[middle]);
            let candidate = case.with_flags(&[&flag]);
            if search.test_case(&candidate, &flag)? {
                best_case = candidate;
                high = middle;
            } else {
                low = middle + 1;
            }
        }
        Ok(best_case)
    }
}

impl Driver for MlirCompilerDriver {
    fn get_name(&self) -> &'static str {
        "MLIR compiler"
    }

    fn parse_arguments(
        &self,
        args: Vec<String>,
        command: &CrashCommand,
    ) -> Result<ParsedArguments> {
        let mut parsed = parse_tool_arguments(args, command, &self.table, None)?;
        if self.table.has_flag(COMPILE_TO) {
            parsed.flags.push(DISCARD_OUTPUT.into());
        }
        Ok(parsed)
    }

    fn get_input_extension(&self, path: Option<&Path>, content: &[u8]) -> String {
        if mlir::is_bytecode(content) {
            "mlir".into()
        } else {
            get_extension(path, "mlir")
        }
    }

    fn get_single_thread_flag(&self) -> Option<&'static str> {
        self.table
            .has_flag(get_flag_name(MLIR_DISABLE_THREADING))
            .then_some(MLIR_DISABLE_THREADING)
    }

    fn get_pass_tracing(&self, _case: &TestCase, _signature: &Signature) -> Option<PassTracing> {
        Some(PassTracing::Mlir {
            can_skip_regions: self.table.has_flag("mlir-print-skip-regions"),
        })
    }

    fn get_batch_mode(&self) -> BatchMode {
        if self.table.has_flag("split-input-file") {
            BatchMode::SplitInput
        } else {
            BatchMode::Unsupported
        }
    }

    fn group_flags(&self, flags: &[String]) -> Vec<FlagGroup> {
        group_single_flags(
            flags,
            &["o", COMPILE_TO, get_flag_name(MLIR_DISABLE_THREADING)],
        )
    }

    fn print_ir(
        &self,
        runner: &ToolRunner,
        case: &TestCase,
        form: IrForm,
    ) -> Result<Option<Vec<u8>>> {
        let Some(printer) = &self.printer else {
            return Ok(None);
        };
        let case = case.without_flags(|name| name != "allow-unregistered-dialect");
        print_mlir(
            runner,
            &TestCase {
                program: printer.clone(),
                ..case
            },
            form,
        )
    }

    fn isolate_input(&self, test: &SameCrashTest, case: &TestCase) -> Result<IsolatedInput> {
        isolate_mlir_input(self, test, case)
    }

    fn locate_pass(&self, search: &mut PassSearch, case: &TestCase) -> Result<PassLocation> {
        let evidence = search.evidence();
        let frames = filter_runtime_frames(evidence.trace);
        let is_verifier = contains_function(&frames, "mlir::verify");
        match evidence.last_pass {
            Some(name) => {
                let phase = if is_verifier {
                    Phase::Verifier
                } else {
                    Phase::Pass
                };
                Ok(PassLocation::from_name(
                    self.limit_phases(search, case)?,
                    phase,
                    name,
                ))
            }
            None if contains_function(&frames, "mlir::PassManager::run") => {
                Err(ErrorCode::BisectInconclusive
                    .with_message("the crash does not occur with --mlir-print-ir-before-all"))
            }
            None => {
                let phase = if is_verifier {
                    Phase::Verifier
                } else {
                    Phase::Parser
                };
                Ok(PassLocation::without_pass(case.clone(), phase))
            }
        }
    }
}
