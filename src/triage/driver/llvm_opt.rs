//! LLVM's `opt`.

use std::path::Path;
use std::sync::Arc;

use super::arguments::{
    DISCARD_OUTPUT, group_single_flags, is_optimization_level, parse_tool_arguments,
};
use super::interface::{Driver, FlagGroup, IsolatedInput, ParsedArguments};
use super::llvm_input::{get_llvm_extension, isolate_llvm_input, print_llvm_ir};
use crate::llvm::crash_output::stack_dump;
use crate::llvm::option_table::OptionTable;
use crate::mlir::pass_pipeline::{Pass, Pipeline, PipelineSyntax};
use crate::sys::process::Exit;
use crate::triage::bisect::{PassLocation, PassSearch, create_nested_pipeline_error};
use crate::triage::crash_test::SameCrashTest;
use crate::triage::error::Result;
use crate::triage::executor::ToolRunner;
use crate::triage::options::CrashCommand;
use crate::triage::pass_tracing::PassTracing;
use crate::triage::reduction::{BatchMode, IrForm};
use crate::triage::result::Phase;
use crate::triage::signature::Signature;
use crate::triage::test_case::TestCase;

const DISABLE_OUTPUT: &str = "-disable-output";

pub struct LlvmOptDriver {
    table: Arc<OptionTable>,
}

impl LlvmOptDriver {
    pub fn new(table: Arc<OptionTable>) -> Self {
        Self { table }
    }
}

impl Driver for LlvmOptDriver {
    fn get_name(&self) -> &'static str {
        "opt"
    }

    fn parse_arguments(
        &self,
        args: Vec<String>,
        command: &CrashCommand,
    ) -> Result<ParsedArguments> {
        let mut parsed =
            parse_tool_arguments(args, command, &self.table, Some(PipelineSyntax::Llvm))?;
        if !parsed
            .flags
            .iter()
            .any(|flag| flag.ends_with(DISABLE_OUTPUT))
        {
            parsed.flags.push(DISCARD_OUTPUT.into());
        }
        Ok(parsed)
    }

    fn get_input_extension(&self, path: Option<&Path>, content: &[u8]) -> String {
        get_llvm_extension(path, content)
    }

    fn get_pass_tracing(&self, case: &TestCase, signature: &Signature) -> Option<PassTracing> {
        // Otherwise the stack dump or the bisection names the pass.
        (signature.is_ambiguous() && case.count_passes() > 0).then_some(PassTracing::LlvmOpt {
            verifies_each_pass: signature.is_verifier_failure(),
        })
    }

    fn get_batch_mode(&self) -> BatchMode {
        BatchMode::PerFunction
    }

    fn group_flags(&self, flags: &[String]) -> Vec<FlagGroup> {
        group_single_flags(flags, &["o", "disable-output"])
    }

    fn print_ir(
        &self,
        runner: &ToolRunner,
        case: &TestCase,
        form: IrForm,
    ) -> Result<Option<Vec<u8>>> {
        print_llvm_ir(runner, case, form)
    }

    fn isolate_input(&self, test: &SameCrashTest, case: &TestCase) -> Result<IsolatedInput> {
        isolate_llvm_input(self, test, case)
    }

    fn locate_pass(&self, search: &mut PassSearch, case: &TestCase) -> Result<PassLocation> {
        let case = expand_default_pipelines(search, case)?.unwrap_or_else(|| case.clone());
        let prefix_length = search.find_shortest_prefix(&case)?;
        let evidence = search.evidence();
        let prefix = &case.pipeline.passes()[..prefix_length];
        // In a CGSCC or loop pipeline, a later pass can prepare the next visit of the failing one.
        let named_index = prefix
            .iter()
            .rposition(|pass| Some(pass.name()) == evidence.last_pass);
        let phase = find_phase(
            search,
            &case.with_pass_range(0..prefix_length),
            named_index.is_some(),
        )?;
        let failing_index = if phase == Phase::Printer {
            None
        } else {
            named_index.or(prefix_length.checked_sub(1))
        };
        let mut location = PassLocation::from_prefix(&case, prefix_length, failing_index, phase);
        location.result.failing_function = stack_dump::find_function(evidence.stderr);
        let Some(index) = failing_index else {
            return Ok(location);
        };
        if location.result.failing_function.is_none() && evidence.last_pass.is_none() {
            location.result.failing_function = trace_function(search.test(), &location.case)?;
        }
        if is_default_pipeline(&prefix[index]) {
            location.result.error = Some(create_nested_pipeline_error(prefix[index].name()));
            location.result.failing_pass = evidence.last_pass.map(String::from);
        } else if prefix_length > 1
            && let Some(case) = extract_pass_input(search, &location.case, index)?
        {
            location.case = case;
        }
        Ok(location)
    }
}

/// Whether `pass` is `-O2`, `default<O2>`, `lto<O2>` or the like.
fn is_default_pipeline(pass: &Pass) -> bool {
    let is_pipeline_name = pass.name() == "default" || pass.name().contains("lto");
    is_optimization_level(pass.name())
        || is_pipeline_name
            && pass
                .options()
                .is_some_and(|options| options.starts_with('O'))
}

/// Returns `case` with each default pipeline replaced by its passes, if that still crashes.
fn expand_default_pipelines(search: &mut PassSearch, case: &TestCase) -> Result<Option<TestCase>> {
    if !case.pipeline.passes().iter().any(is_default_pipeline) {
        return Ok(None);
    }
    // The pipeline depends on the target of the module, so the input stays.
    let printing_case = case
        .without_flags(|name| name == "o")
        .with_flags(&["-print-pipeline-passes", DISABLE_OUTPUT]);
    let output = search.test().runner().run_case(&printing_case)?;
    let Some(pipeline) = parse_printed_pipeline(&output.stdout) else {
        return Ok(None);
    };
    let case = case.with_pipeline(pipeline);
    Ok(search
        .test_case(&case, "default pipelines expanded")?
        .then_some(case))
}

/// Parses the output of `-print-pipeline-passes`, without the passes that `opt` adds itself and
/// without those that have only a class name.
pub fn parse_printed_pipeline(stdout: &[u8]) -> Option<Pipeline> {
    let text = String::from_utf8_lossy(stdout);
    let pipeline = Pipeline::parse_llvm(text.lines().next()?).ok()?;
    let mut passes = pipeline.passes().to_vec();
    passes.retain(|pass| {
        !matches!(pass.name(), "verify" | "print") && !pass.name().contains(char::is_uppercase)
    });
    Some(pipeline.with_passes(passes))
}

fn find_phase(search: &mut PassSearch, case: &TestCase, is_pass_named: bool) -> Result<Phase> {
    let test = search.test();
    let running_pass = stack_dump::find_running_pass(search.evidence().stderr);
    if test.expected().is_verifier_failure()
        || running_pass.is_some_and(|pass| pass.name == "verify")
    {
        return Ok(Phase::Verifier);
    }
    if is_pass_named {
        return Ok(Phase::Pass);
    }
    if case.find_flag("disable-output").is_none() && !test.is_hang() {
        let silent_case = case
            .without_flags(|name| name == "o")
            .with_flags(&[DISABLE_OUTPUT]);
        if test.run_case(&silent_case)?.exit == Exit::Code(0) {
            search.add_log_line(format!("with {DISABLE_OUTPUT}: no crash"));
            return Ok(Phase::Printer);
        }
    }
    Ok(if case.count_passes() > 0 {
        Phase::Pass
    } else {
        Phase::Parser
    })
}

/// Finds the function with one more run, because the stack dump of LLVM 14 does not name it.
fn trace_function(test: &SameCrashTest, case: &TestCase) -> Result<Option<String>> {
    let tracing = PassTracing::LlvmOpt {
        verifies_each_pass: false,
    };
    Ok(find_last_traced_function(
        &test.run_case(&tracing.add_flags(case))?.stderr,
    ))
}

/// Parses the last line such as `Running pass: GVNPass on f (3 instructions)`.
fn find_last_traced_function(stderr: &str) -> Option<String> {
    let (_, rest) = stderr.rsplit_once("Running pass: ")?;
    let (_, unit) = rest.lines().next()?.split_once(" on ")?;
    let name = unit.split(" (").next()?;
    // The other units are `[module]`, an SCC in parentheses, and the description of a loop.
    (!name.starts_with(['[', '(']) && !name.contains(' ')).then(|| name.to_owned())
}

/// Returns pass `index` alone, on the module that it last received, if that crashes.
fn extract_pass_input(
    search: &mut PassSearch,
    case: &TestCase,
    index: usize,
) -> Result<Option<TestCase>> {
    // Without a function to filter by, the whole module would be printed for each function.
    let Some(function) = stack_dump::find_function(search.evidence().stderr) else {
        return Ok(None);
    };
    let flags = [
        format!("-print-before={}", case.pipeline.passes()[index].name()),
        format!("-filter-print-funcs={function}"),
        "-print-module-scope".to_owned(),
    ];
    let stderr = search
        .test()
        .runner()
        .run_case(&case.with_flags(&flags))?
        .stderr;
    let Some(module) = find_last_module_dump(&stderr) else {
        return Ok(None);
    };
    let single_pass_case = case
        .with_pass_range(index..index + 1)
        .with_input(module.as_bytes());
    let single_pass_case = TestCase {
        input_extension: "ll".into(),
        ..single_pass_case
    };
    Ok(search
        .test_case(&single_pass_case, "the failing pass alone")?
        .then_some(single_pass_case))
}

fn find_last_module_dump(stderr: &str) -> Option<&str> {
    const CRASH_MARKERS: [&str; 4] = [
        "LLVM ERROR: ",
        "PLEASE submit a bug report",
        "Stack dump:",
        ": Assertion `",
    ];
    let (_, rest) = stderr.rsplit_once("*** IR Dump Before ")?;
    let (_, dump) = rest.split_once('\n')?;
    let end = CRASH_MARKERS
        .iter()
        .filter_map(|marker| dump.find(marker))
        .min();
    let module = &dump[..end.unwrap_or(dump.len())];
    Some(&module[..=module.rfind('\n')?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printed_pipeline_omits_implicit_and_unnamed_passes() {
        let stdout = b"verify,function(sroa,loop-unroll<O2>),NVVMReflectPass,verify,print\n";
        assert_eq!(
            parse_printed_pipeline(stdout).unwrap().to_text(),
            "function(sroa,loop-unroll<O2>)"
        );
    }

    #[test]
    fn pass_with_optimization_level_is_not_default_pipeline() {
        assert!(is_default_pipeline(&Pass::new(
            "thinlto-pre-link",
            Some("O2")
        )));
        assert!(!is_default_pipeline(&Pass::new("loop-unroll", Some("O2"))));
    }

    #[test]
    fn traced_function_is_found_only_for_function_pass() {
        let find_function =
            |unit| find_last_traced_function(&format!("Running pass: APass on {unit}\n"));
        assert_eq!(find_function("f (3 instructions)").unwrap(), "f");
        assert_eq!(find_function("[module]"), None);
    }

    #[test]
    fn module_dump_ends_before_crash_message() {
        let stderr = "; *** IR Dump Before GVNPass on f ***\nold\n; *** IR Dump Before GVNPass on f ***\n\
                      new\nopt: GVN.cpp:1: Assertion `x' failed.\nStack dump:\n";
        assert_eq!(find_last_module_dump(stderr), Some("new\n"));
    }
}
