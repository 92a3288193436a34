//! Everything in a triage that depends on the tool.

use std::path::Path;

use crate::mlir::pass_pipeline::Pipeline;
use crate::triage::bisect::{PassLocation, PassSearch};
use crate::triage::crash_test::SameCrashTest;
use crate::triage::error::Result;
use crate::triage::executor::ToolRunner;
use crate::triage::options::CrashCommand;
use crate::triage::pass_tracing::PassTracing;
use crate::triage::reduction::{BatchMode, InputLanguage, IrForm};
use crate::triage::signature::Signature;
use crate::triage::test_case::TestCase;

/// A command line, split into its parts.
#[derive(Debug, Default)]
pub struct ParsedArguments {
    /// The files that these name are replaced by copies.
    pub flags: Vec<String>,
    /// Flags whose paths the tool is known to only read. They follow `flags`.
    pub verbatim_flags: Vec<String>,
    pub pipeline: Pipeline,
    /// The path of the input as written, or `-`.
    pub input: Option<String>,
    /// The index of the input among the other arguments.
    pub input_index: usize,
}

/// Arguments that can only be removed together, such as `-mllvm -debug`.
#[derive(Clone, Debug, PartialEq)]
pub struct FlagGroup {
    pub args: Vec<String>,
    pub is_removable: bool,
}

/// A crashing case whose input a reducer can read.
pub struct IsolatedInput {
    pub case: TestCase,
    /// The crashing chunk of a split input, counted from 1.
    pub chunk_number: Option<usize>,
}

pub trait Driver: Sync {
    /// Returns the kind of tool, for `--verbose`.
    fn get_name(&self) -> &'static str;

    /// Splits `args`, which are those of `command` with response files expanded.
    fn parse_arguments(&self, args: Vec<String>, command: &CrashCommand)
    -> Result<ParsedArguments>;

    /// Whether the driver knows that the tool reads one input, and no file that no argument names.
    fn is_known_tool(&self) -> bool {
        true
    }

    /// Returns the extension for the copy of the input at `path`.
    fn get_input_extension(&self, path: Option<&Path>, content: &[u8]) -> String;

    fn get_language(&self, case: &TestCase) -> InputLanguage {
        get_language_by_extension(&case.input_extension)
    }

    /// Returns the flag that disables multithreading.
    fn get_single_thread_flag(&self) -> Option<&'static str> {
        None
    }

    /// Returns how to see which pass of `case` runs when the crash `signature` occurs.
    fn get_pass_tracing(&self, _case: &TestCase, _signature: &Signature) -> Option<PassTracing> {
        None
    }

    /// Returns how a reducer can test several candidates in one process.
    fn get_batch_mode(&self) -> BatchMode {
        BatchMode::Unsupported
    }

    fn group_flags(&self, flags: &[String]) -> Vec<FlagGroup>;

    /// Runs the passes of `case`, and returns the resulting IR if the tool can print it.
    fn print_ir(
        &self,
        _runner: &ToolRunner,
        _case: &TestCase,
        _form: IrForm,
    ) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// Returns a crashing case that reads no file through `verbatim_flags`, or else `case`.
    fn make_self_contained(&self, _test: &SameCrashTest, case: &TestCase) -> Result<TestCase> {
        Ok(case.clone())
    }

    /// Returns commands of other tools that may have the same crash, and are easier to reduce.
    fn list_lowered_cases(&self, _test: &SameCrashTest, _case: &TestCase) -> Result<Vec<TestCase>> {
        Ok(Vec::new())
    }

    /// Selects the crashing chunk of the input, and converts binary IR to text.
    fn isolate_input(&self, _test: &SameCrashTest, case: &TestCase) -> Result<IsolatedInput> {
        Ok(IsolatedInput {
            case: case.clone(),
            chunk_number: None,
        })
    }

    /// Finds the failing pass, or the phase that crashes outside of any pass.
    fn locate_pass(&self, search: &mut PassSearch, case: &TestCase) -> Result<PassLocation>;
}

pub fn get_language_by_extension(extension: &str) -> InputLanguage {
    match extension {
        "mlir" => InputLanguage::Mlir,
        "ll" | "bc" => InputLanguage::LlvmIr,
        "c" | "i" | "h" | "C" | "cc" | "cpp" | "cxx" | "c++" | "cppm" | "ii" | "hh" | "hpp"
        | "m" | "mm" | "mi" | "mii" | "cl" | "clcpp" | "cu" | "hip" | "hlsl" => {
            InputLanguage::CSource
        }
        _ => InputLanguage::Text,
    }
}

/// Returns the extension of `path`, or else `default`.
pub fn get_extension(path: Option<&Path>, default: &str) -> String {
    let extension = path
        .and_then(Path::extension)
        .and_then(|extension| extension.to_str());
    extension
        .filter(|extension| !extension.is_empty())
        .unwrap_or(default)
        .to_owned()
}

/// Returns the case that starts from the output of its first `pass_count` passes, if it crashes.
pub fn apply_pass_prefix(
    driver: &dyn Driver,
    test: &SameCrashTest,
    case: &TestCase,
    pass_count: usize,
) -> Result<Option<TestCase>> {
    let prefix = case.with_pass_range(0..pass_count);
    let suffix = case.with_pass_range(pass_count..case.count_passes());
    for form in [
        IrForm::Custom {
            with_locations: false,
        },
        IrForm::Generic {
            with_locations: true,
        },
    ] {
        if let Some(ir) = driver.print_ir(&test.create_helper_runner(case), &prefix, form)?
            && let Some(case) = test.filter_case(suffix.with_input(ir))?
        {
            return Ok(Some(case));
        }
    }
    Ok(None)
}
