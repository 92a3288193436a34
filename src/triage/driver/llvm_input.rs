//! Converts and prints LLVM IR inputs for the drivers of `opt` and `llc`.

use std::path::Path;

use super::interface::{Driver, IsolatedInput};
use crate::triage::crash_test::SameCrashTest;
use crate::triage::error::Result;
use crate::triage::executor::{OUTPUT_FILE, ToolRunner};
use crate::triage::reduction::IrForm;
use crate::triage::test_case::TestCase;

/// The flags of `opt` that suppress, change or do not verify its output.
const OUTPUT_FLAGS: [&str; 5] = [
    "disable-output",
    "disable-verify",
    "thinlto-bc",
    "module-summary",
    "f",
];

/// Whether `content` is raw or wrapped LLVM bitcode.
pub fn is_bitcode(content: &[u8]) -> bool {
    content.starts_with(b"BC\xC0\xDE") || content.starts_with(b"\xDE\xC0\x17\x0B")
}

pub fn get_llvm_extension(path: Option<&Path>, content: &[u8]) -> String {
    let is_mir = path
        .and_then(Path::extension)
        .is_some_and(|extension| extension == "mir");
    let extension = if is_bitcode(content) {
        "bc"
    } else if is_mir {
        "mir"
    } else {
        "ll"
    };
    extension.into()
}

/// Runs `case`, a command of `opt`, and returns its verified output as text.
pub fn print_llvm_ir(
    runner: &ToolRunner,
    case: &TestCase,
    form: IrForm,
) -> Result<Option<Vec<u8>>> {
    if matches!(form, IrForm::Generic { .. }) || case.input_extension == "mir" {
        return Ok(None);
    }
    let case = case.without_flags(|name| OUTPUT_FLAGS.contains(&name));
    runner.run_for_output(&case.with_flags(&["-S", &format!("-o={OUTPUT_FILE}")]))
}

/// Converts bitcode to text, if that still crashes.
pub fn isolate_llvm_input(
    driver: &dyn Driver,
    test: &SameCrashTest,
    case: &TestCase,
) -> Result<IsolatedInput> {
    let mut isolated = IsolatedInput {
        case: case.clone(),
        chunk_number: None,
    };
    if !is_bitcode(&case.input) {
        return Ok(isolated);
    }
    // Some crashes depend on the order of uses, which text preserves only on request.
    for flags in [&[][..], &["-preserve-ll-uselistorder"]] {
        let printed_case = case.without_passes().with_flags(flags);
        if let Some(text) = driver.print_ir(
            test.runner(),
            &printed_case,
            IrForm::Custom {
                with_locations: true,
            },
        )? {
            let text_case = TestCase {
                input_extension: "ll".into(),
                ..case.with_input(text)
            };
            if test.is_interesting(&text_case)? {
                isolated.case = text_case;
                break;
            }
        }
    }
    Ok(isolated)
}
