//! One [`Driver`] for each kind of tool, and the choice between them.

mod arguments;
mod clang;
mod clang_arguments;
mod clang_headers;
mod generic;
mod interface;
mod llc;
mod llvm_input;
mod llvm_opt;
mod mlir_compiler;
mod mlir_input;
mod mlir_opt;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use self::clang::ClangDriver;
use self::generic::GenericDriver;
pub use self::interface::{Driver, FlagGroup, ParsedArguments, apply_pass_prefix};
use self::llc::LlcDriver;
use self::llvm_opt::LlvmOptDriver;
use self::mlir_compiler::MlirCompilerDriver;
use self::mlir_opt::MlirOptDriver;
pub use self::mlir_opt::apply_embedded_pipeline;
use super::context::TriageContext;
use super::error::Result;
use super::executor::ToolRunner;
use super::options::TriageOptions;
use super::test_case::TestCase;
use crate::llvm::option_table::OptionTable;
use crate::toolchain::locator::is_executable;

/// Only a program whose name or arguments contain one of these is run with `--help-hidden`.
const LLVM_TOOL_HINTS: [&str; 9] = [
    "opt", "llc", "mlir", "iree", "circt", "firtool", "-pass", ".ll", ".bc",
];

/// Chooses the driver for the program and the flags of `case`.
pub fn detect_driver(
    case: &TestCase,
    runner: &ToolRunner,
    options: &TriageOptions,
    context: &TriageContext,
) -> Result<Box<dyn Driver>> {
    let program_name = case.get_program_name();
    let find_helper = |name| find_helper_tool(name, &case.program, options);
    let has_hint = |text: &String| LLVM_TOOL_HINTS.iter().any(|hint| text.contains(hint));
    let is_request = options.command.program.is_none() || options.command.pipeline.is_some();
    let driver: Box<dyn Driver> = if is_clang(&program_name, &case.flags) {
        Box::new(ClangDriver::new(find_helper("opt"), find_helper("llc")))
    } else if is_request || has_hint(&program_name) || case.flags.iter().any(has_hint) {
        let table =
            context.load_option_table(&case.program, || query_option_table(case, runner))?;
        if table.has_flag("pass-pipeline") {
            Box::new(MlirOptDriver::new(table))
        } else if table.has_flag("mlir-print-ir-before-all") {
            let printer = if table.has_flag("compile-to") {
                "iree-opt"
            } else {
                "circt-opt"
            };
            Box::new(MlirCompilerDriver::new(table, find_helper(printer)))
        } else if table.has_flag("run-pass") && table.has_flag("mtriple") {
            Box::new(LlcDriver::new(table, find_helper("opt")))
        } else if table.has_flag("passes") && table.has_flag("verify-each") {
            Box::new(LlvmOptDriver::new(table))
        } else {
            Box::new(GenericDriver)
        }
    } else {
        Box::new(GenericDriver)
    };
    log::debug!(
        "using the {} driver for {}",
        driver.get_name(),
        case.program.display()
    );
    Ok(driver)
}

fn is_clang(program_name: &str, args: &[String]) -> bool {
    static CLANG_NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?:^|-)clang(?:\+\+)?(?:-[0-9.]+)?$").unwrap());
    CLANG_NAME.is_match(program_name) || clang_arguments::is_cc1(args)
}

fn query_option_table(case: &TestCase, runner: &ToolRunner) -> Result<OptionTable> {
    let timeout = runner
        .timeout()
        .clamp(Duration::from_secs(2), Duration::from_secs(20));
    let output = runner
        .with_timeout(timeout)
        .run_case(&case.to_query("--help-hidden"))?;
    Ok(OptionTable::parse(&String::from_utf8_lossy(&output.stdout)))
}

/// Finds a tool of the same build as `program`. A triage can do without it.
fn find_helper_tool(name: &str, program: &Path, options: &TriageOptions) -> Option<PathBuf> {
    let sibling = program.canonicalize().ok()?.with_file_name(name);
    if is_executable(&sibling) {
        log::debug!(
            "using {} as {name}: it is beside the crashing tool",
            sibling.display()
        );
        return Some(sibling);
    }
    options
        .find_tool(name, None)
        .inspect_err(|error| log::debug!("{error}"))
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clang_is_recognized_by_name() {
        for name in [
            "clang",
            "clang++",
            "clang-22",
            "aarch64-linux-gnu-clang++-19",
        ] {
            assert!(is_clang(name, &[]), "{name}");
        }
        for name in ["clang-tidy", "clang-format-22", "clangd"] {
            assert!(!is_clang(name, &[]), "{name}");
        }
    }
}
