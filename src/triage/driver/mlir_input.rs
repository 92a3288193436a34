//! Converts and prints MLIR inputs for the MLIR drivers.

use super::interface::{Driver, IsolatedInput, apply_pass_prefix};
use crate::mlir;
use crate::mlir::lexer::find_balanced_end;
use crate::triage::crash_test::SameCrashTest;
use crate::triage::error::Result;
use crate::triage::executor::{OUTPUT_FILE, ToolRunner};
use crate::triage::reduction::IrForm;
use crate::triage::split_input::find_crashing_chunk;
use crate::triage::test_case::TestCase;

/// The prefixes of the flags that change what the tool prints.
const OUTPUT_FLAG_PREFIXES: [&str; 4] = [
    "emit-bytecode",
    "mlir-elide",
    "mlir-print",
    "verify-diagnostics",
];

/// Converts bytecode to text, or selects the crashing chunk of a split input.
pub fn isolate_mlir_input(
    driver: &dyn Driver,
    test: &SameCrashTest,
    case: &TestCase,
) -> Result<IsolatedInput> {
    if mlir::is_bytecode(&case.input) {
        let case = apply_pass_prefix(driver, test, case, 0)?.unwrap_or_else(|| case.clone());
        return Ok(IsolatedInput {
            case,
            chunk_number: None,
        });
    }
    Ok(match find_crashing_chunk(test, case)? {
        Some((case, number)) => IsolatedInput {
            case,
            chunk_number: Some(number),
        },
        None => IsolatedInput {
            case: case.clone(),
            chunk_number: None,
        },
    })
}

/// Runs the passes of `case`, and returns their output in `form`.
pub fn print_mlir(runner: &ToolRunner, case: &TestCase, form: IrForm) -> Result<Option<Vec<u8>>> {
    let output_flag = format!("-o={OUTPUT_FILE}");
    let mut flags = vec![output_flag.as_str()];
    let (IrForm::Generic { with_locations } | IrForm::Custom { with_locations }) = form;
    if with_locations {
        flags.push("--mlir-print-debuginfo");
    }
    if matches!(form, IrForm::Generic { .. }) {
        flags.push("--mlir-print-op-generic");
    }
    let case = case.without_flags(|name| {
        OUTPUT_FLAG_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
    });
    runner.run_for_output(&case.with_flags(&flags))
}

/// Returns the generic form of an invalid input from a tool that always verifies. The input is
/// wrapped in an invalid module, so the verifier stops there and quotes it.
pub fn extract_ir_from_diagnostic(runner: &ToolRunner, case: &TestCase) -> Result<Option<Vec<u8>>> {
    let text = String::from_utf8_lossy(&case.input);
    let text = text.split_once("{-#").map_or(&*text, |(text, _)| text);
    let (aliases, operations): (Vec<&str>, Vec<&str>) =
        text.lines().partition(|line| line.starts_with(['#', '!']));
    let wrapped_text = format!(
        "{}\n\"builtin.module\"() ({{\n{}\n}}) {{invalid}} : () -> ()\n",
        aliases.join("\n"),
        operations.join("\n")
    );
    let case = case
        .with_input(wrapped_text.as_bytes())
        .without_flags(|name| name == "verify-diagnostics");
    let stderr = runner.run_case(&case)?.stderr;
    Ok(find_quoted_module_body(&stderr).map(Vec::from))
}

fn find_quoted_module_body(stderr: &str) -> Option<&str> {
    let (_, operation) = stderr.split_once("see current operation:")?;
    let (_, body) = operation.split_once("({\n")?;
    body.get(..find_balanced_end(body, |_| false)?)
}
