//! LLVM's `llc`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::arguments::{DISCARD_OUTPUT, group_single_flags, parse_tool_arguments};
use super::interface::{Driver, FlagGroup, IsolatedInput, ParsedArguments};
use super::llvm_input::{get_llvm_extension, isolate_llvm_input, print_llvm_ir};
use crate::llvm::crash_output::stack_dump;
use crate::llvm::option_table::OptionTable;
use crate::triage::bisect::{PassLocation, PassSearch};
use crate::triage::crash_test::SameCrashTest;
use crate::triage::error::{ErrorCode, Result};
use crate::triage::executor::ToolRunner;
use crate::triage::options::CrashCommand;
use crate::triage::pass_tracing::PassTracing;
use crate::triage::reduction::{BatchMode, IrForm};
use crate::triage::result::Phase;
use crate::triage::signature::Signature;
use crate::triage::test_case::TestCase;

pub struct LlcDriver {
    table: Arc<OptionTable>,
    /// The `opt` that prints and verifies IR.
    printer: Option<PathBuf>,
}

impl LlcDriver {
    pub fn new(table: Arc<OptionTable>, printer: Option<PathBuf>) -> Self {
        Self { table, printer }
    }
}

impl Driver for LlcDriver {
    fn get_name(&self) -> &'static str {
        "llc"
    }

    fn parse_arguments(
        &self,
        args: Vec<String>,
        command: &CrashCommand,
    ) -> Result<ParsedArguments> {
        let mut parsed = parse_tool_arguments(args, command, &self.table, None)?;
        parsed.flags.push(DISCARD_OUTPUT.into());
        Ok(parsed)
    }

    fn get_input_extension(&self, path: Option<&Path>, content: &[u8]) -> String {
        get_llvm_extension(path, content)
    }

    fn get_pass_tracing(&self, _case: &TestCase, signature: &Signature) -> Option<PassTracing> {
        signature.is_ambiguous().then_some(PassTracing::LlvmCodegen)
    }

    fn get_batch_mode(&self) -> BatchMode {
        BatchMode::PerFunction
    }

    fn group_flags(&self, flags: &[String]) -> Vec<FlagGroup> {
        // Without its target, the reproducer would depend on the host.
        group_single_flags(flags, &["o", "mtriple", "march"])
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
        let case = case
            .without_flags(|name| !matches!(name, "preserve-ll-uselistorder" | "opaque-pointers"));
        print_llvm_ir(
            runner,
            &TestCase {
                program: printer.clone(),
                ..case
            },
            form,
        )
    }

    fn isolate_input(&self, test: &SameCrashTest, case: &TestCase) -> Result<IsolatedInput> {
        isolate_llvm_input(self, test, case)
    }

    fn locate_pass(&self, search: &mut PassSearch, case: &TestCase) -> Result<PassLocation> {
        let evidence = search.evidence();
        let name = match evidence.last_pass {
            Some(name) => name.to_owned(),
            None => {
                // A sanitizer, a stack overflow and the verifier leave no pass in the stack dump.
                let traced_case = PassTracing::LlvmCodegen.add_flags(case);
                let output = search.test().runner().run_case(&traced_case)?;
                if !search.test().shows_crash(case, &output) {
                    let message =
                        "the stack dump names no pass, and -debug-pass=Executions hides the crash";
                    return Err(ErrorCode::BisectInconclusive.with_message(message));
                }
                match PassTracing::LlvmCodegen.find_last_pass(&output.stderr) {
                    Some(name) => name,
                    None => return Ok(PassLocation::without_pass(case.clone(), Phase::Parser)),
                }
            }
        };
        let running_pass = stack_dump::find_running_pass(evidence.stderr);
        let is_verifier = running_pass.is_some_and(|pass| pass.name != name);
        let phase = if is_verifier {
            Phase::Verifier
        } else {
            Phase::Pass
        };
        let mut location = PassLocation::from_name(case.clone(), phase, &name);
        location.result.failing_function = stack_dump::find_function(evidence.stderr);
        Ok(location)
    }
}
