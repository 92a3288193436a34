//! `mlir-opt`, and every tool that is built on `MlirOptMain`, such as `iree-opt` and `circt-opt`.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use regex::bytes::Regex;

use super::arguments::{DISCARD_OUTPUT, group_single_flags, parse_tool_arguments};
use super::interface::{Driver, FlagGroup, IsolatedInput, ParsedArguments};
use super::mlir_input::{extract_ir_from_diagnostic, isolate_mlir_input, print_mlir};
use crate::llvm::option_table::{FlagKind, OptionTable};
use crate::mlir;
use crate::mlir::pass_pipeline::{Pipeline, PipelineSyntax};
use crate::sys::process::Exit;
use crate::triage::bisect::{PassLocation, PassSearch, create_nested_pipeline_error};
use crate::triage::crash_test::SameCrashTest;
use crate::triage::error::Result;
use crate::triage::executor::ToolRunner;
use crate::triage::frames::{contains_function, filter_runtime_frames};
use crate::triage::options::CrashCommand;
use crate::triage::pass_tracing::{MLIR_DISABLE_THREADING, PassTracing};
use crate::triage::reduction::{BatchMode, IrForm};
use crate::triage::result::Phase;
use crate::triage::signature::Signature;
use crate::triage::test_case::{TestCase, get_flag_name};

const DISABLE_VERIFIER: &str = "--mlir-very-unsafe-disable-verifier-on-parsing";
const PASS_ADAPTOR: &str = "mlir::detail::OpToOpPassAdaptor::run";

pub struct MlirOptDriver {
    table: Arc<OptionTable>,
}

impl MlirOptDriver {
    pub fn new(table: Arc<OptionTable>) -> Self {
        Self { table }
    }

    fn is_registered_pipeline(&self, name: &str) -> bool {
        self.table.get_kind(name) == Some(FlagKind::Pipeline)
    }

    /// Returns `case` with each registered pipeline replaced by its passes, if that still crashes.
    fn expand_pipelines(
        &self,
        search: &mut PassSearch,
        case: &TestCase,
    ) -> Result<Option<TestCase>> {
        if !case
            .pipeline
            .passes()
            .iter()
            .any(|pass| self.is_registered_pipeline(pass.name()))
        {
            return Ok(None);
        }
        let output = search
            .test()
            .run_case(&case.with_input([]).with_flags(&["--dump-pass-pipeline"]))?;
        let dump = output
            .stderr
            .split_once(" passes:\n")
            .and_then(|(_, rest)| rest.split("\n\n").next());
        let Some(Ok(pipeline)) = dump.map(Pipeline::parse_mlir) else {
            return Ok(None);
        };
        let case = case.with_pipeline(pipeline);
        Ok(search
            .test_case(&case, "registered pipelines expanded")?
            .then_some(case))
    }

    /// Finds the phase from the stack or, for a stripped build, with one more run.
    fn find_phase(&self, search: &mut PassSearch, case: &TestCase) -> Result<Phase> {
        let frames = filter_runtime_frames(search.evidence().trace);
        let has_passes = case.count_passes() > 0;
        // A pass can call the verifier too. Only a call from the pass manager follows the pass.
        let adaptor_index = frames
            .iter()
            .position(|frame| frame.get_short_name().as_deref() == Some(PASS_ADAPTOR));
        let callees =
            adaptor_index.map_or(&frames[..], |index| &frames[index.saturating_sub(1)..index]);
        if contains_function(callees, "mlir::verify") {
            return Ok(Phase::Verifier);
        }
        if has_passes && adaptor_index.is_some() {
            return Ok(Phase::Pass);
        }
        if self.table.has_flag("emit-bytecode") && case.find_flag("emit-bytecode").is_none() {
            let output = search
                .test()
                .run_case(&case.with_flags(&["--emit-bytecode", DISCARD_OUTPUT]))?;
            if output.exit == Exit::Code(0) {
                search.add_log_line("with bytecode instead of text output: no crash".into());
                return Ok(Phase::Printer);
            }
        }
        if has_passes {
            return Ok(Phase::Pass);
        }
        // The verifier never runs on an input that ends in a syntax error.
        let invalid_case = case.with_input([&case.input, b"\n)\n".as_slice()].concat());
        let is_parser = mlir::is_bytecode(&case.input)
            || search.test_case(&invalid_case, "with a syntax error at the end")?;
        Ok(if is_parser {
            Phase::Parser
        } else {
            Phase::Verifier
        })
    }
}

impl Driver for MlirOptDriver {
    fn get_name(&self) -> &'static str {
        "mlir-opt"
    }

    fn parse_arguments(
        &self,
        args: Vec<String>,
        command: &CrashCommand,
    ) -> Result<ParsedArguments> {
        parse_tool_arguments(args, command, &self.table, Some(PipelineSyntax::Mlir))
    }

    fn get_input_extension(&self, _path: Option<&Path>, _content: &[u8]) -> String {
        "mlir".into()
    }

    fn get_single_thread_flag(&self) -> Option<&'static str> {
        Some(MLIR_DISABLE_THREADING)
    }

    fn get_pass_tracing(&self, case: &TestCase, _signature: &Signature) -> Option<PassTracing> {
        let can_skip_regions = self.table.has_flag("mlir-print-skip-regions");
        (case.count_passes() > 0).then_some(PassTracing::Mlir { can_skip_regions })
    }

    fn get_batch_mode(&self) -> BatchMode {
        if self.table.has_flag("split-input-file") {
            BatchMode::SplitInput
        } else {
            BatchMode::Unsupported
        }
    }

    fn group_flags(&self, flags: &[String]) -> Vec<FlagGroup> {
        // Threads stay disabled until the reproducer is verified.
        group_single_flags(flags, &[get_flag_name(MLIR_DISABLE_THREADING)])
    }

    fn print_ir(
        &self,
        runner: &ToolRunner,
        case: &TestCase,
        form: IrForm,
    ) -> Result<Option<Vec<u8>>> {
        if case.count_passes() > 0 || matches!(form, IrForm::Custom { .. }) {
            return print_mlir(runner, case, form);
        }
        let case = case.with_flags(&["--verify-each=false"]);
        if self.table.has_flag(get_flag_name(DISABLE_VERIFIER)) {
            return print_mlir(runner, &case.with_flags(&[DISABLE_VERIFIER]), form);
        }
        match print_mlir(runner, &case, form)? {
            None => extract_ir_from_diagnostic(runner, &case),
            ir => Ok(ir),
        }
    }

    fn isolate_input(&self, test: &SameCrashTest, case: &TestCase) -> Result<IsolatedInput> {
        isolate_mlir_input(self, test, case)
    }

    fn locate_pass(&self, search: &mut PassSearch, case: &TestCase) -> Result<PassLocation> {
        let case = self
            .expand_pipelines(search, case)?
            .unwrap_or_else(|| case.clone());
        let prefix_length = search.find_shortest_prefix(&case)?;
        let phase = self.find_phase(search, &case.with_pass_range(0..prefix_length))?;
        let failing_index = if phase == Phase::Printer {
            None
        } else {
            prefix_length.checked_sub(1)
        };
        let mut location = PassLocation::from_prefix(&case, prefix_length, failing_index, phase);
        if let Some(name) = &location.result.failing_pass
            && self.is_registered_pipeline(name)
        {
            location.result.error = Some(create_nested_pipeline_error(name));
        }
        Ok(location)
    }
}

/// Moves the pipeline of an MLIR crash reproducer from its resource section to the command line.
/// As in `mlir-opt`, pass flags run after that pipeline, and `--pass-pipeline` replaces it.
pub fn apply_embedded_pipeline(case: TestCase) -> TestCase {
    static PIPELINE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?m)^[ \t]*pipeline: "((?:[^"\\]|\\.)*)""#).unwrap());
    if case.find_flag("run-reproducer").is_none() || case.pipeline.syntax() != PipelineSyntax::Flags
    {
        return case;
    }
    let embedded_pipeline = PIPELINE.captures(&case.input).and_then(|captures| {
        let text = String::from_utf8_lossy(&captures[1])
            .replace("\\22", "\"")
            .replace("\\\"", "\"");
        Pipeline::parse_mlir(&text).ok()
    });
    match embedded_pipeline {
        Some(pipeline) if !pipeline.passes().is_empty() => case
            .with_pipeline(pipeline.append_to_root(case.pipeline.passes()))
            .without_flags(|name| name == "run-reproducer"),
        _ => case,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mlir::pass_pipeline::Pass;

    #[test]
    fn embedded_pipeline_precedes_pass_flags() {
        let case = TestCase::default()
            .with_input(*b"  pipeline: \"builtin.module(func.func(cse))\",\n")
            .with_flags(&["--run-reproducer"])
            .with_pipeline(Pipeline::from_flags(vec![Pass::new("sccp", None)]));
        assert_eq!(
            apply_embedded_pipeline(case).get_args_without_input(),
            ["--pass-pipeline=builtin.module(func.func(cse),sccp)"]
        );
    }
}
