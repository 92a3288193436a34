//! Runs many MLIR inputs in one `--split-input-file` process.

use super::crash_test::SameCrashTest;
use super::error::Result;
use super::executor::{ToolOutput, ToolRunner};
use super::reduction::BatchResult;
use super::signature::CrashKind;
use super::test_case::TestCase;

/// A chunk of its own before each input. The tool quotes it in a syntax error, so standard error
/// shows how far the tool got.
const PROGRESS_MARKER: &str = "@litguard.mark.";
const DEFAULT_SPLIT_MARKER: &str = "// -----";

/// What standard error says about the inputs of a batch.
#[derive(Debug, PartialEq)]
struct BatchProgress {
    /// For each input that the tool finished, whether it reported no error.
    passed: Vec<bool>,
    /// The offset of the output after the last marker.
    last_marker_offset: Option<usize>,
}

/// Runs the command of `case` on `inputs`, until the first one that crashes.
pub fn test_batch(test: &SameCrashTest, case: &TestCase, inputs: &[&[u8]]) -> Result<BatchResult> {
    let batch_case = create_batch_case(case, inputs);
    let runner = test
        .runner()
        .with_timeout(test.compute_timeout(&batch_case));
    let mut output = run_batch_case(&runner, &batch_case, inputs.len())?;
    let kind = test.expected().kind();
    // UBSan continues after a report, so the report can be anywhere in the output.
    if kind == CrashKind::Sanitizer
        && let Some(offset) = output.stderr.find(": runtime error: ")
    {
        let passed = parse_progress(&output.stderr[..offset], inputs.len()).passed;
        return Ok(BatchResult {
            next_may_be_interesting: passed.len() < inputs.len(),
            passed,
        });
    }
    let BatchProgress {
        passed,
        last_marker_offset,
    } = parse_progress(&output.stderr, inputs.len());
    output.stderr.drain(..last_marker_offset.unwrap_or(0));
    let next_may_be_interesting = passed.len() < inputs.len()
        && (last_marker_offset.is_none()
            || kind == CrashKind::Pattern
            || test.shows_crash(case, &output));
    Ok(BatchResult {
        passed,
        next_may_be_interesting,
    })
}

/// Reports which of `inputs` the tool accepts without running a pass.
pub fn verify_batch(runner: &ToolRunner, case: &TestCase, inputs: &[&[u8]]) -> Result<BatchResult> {
    let batch_case = create_batch_case(&case.without_passes(), inputs);
    let output = run_batch_case(runner, &batch_case, inputs.len())?;
    let passed = parse_progress(&output.stderr, inputs.len()).passed;
    Ok(BatchResult {
        passed,
        next_may_be_interesting: false,
    })
}

/// Finds the chunk of a `--split-input-file` input that crashes by itself, and its number from 1.
pub fn find_crashing_chunk(
    test: &SameCrashTest,
    case: &TestCase,
) -> Result<Option<(TestCase, usize)>> {
    let Some(flag) = case.find_flag("split-input-file") else {
        return Ok(None);
    };
    let marker = flag
        .split_once('=')
        .map_or(DEFAULT_SPLIT_MARKER, |(_, marker)| marker);
    if marker.is_empty() {
        return Ok(None);
    }
    let text = String::from_utf8_lossy(&case.input);
    let chunks: Vec<&[u8]> = text.split(marker).map(str::as_bytes).collect();
    let unsplit_case = case.without_flags(|name| name == "split-input-file");
    let mut index = 0;
    while index < chunks.len() {
        let batch = test_batch(test, &unsplit_case, &chunks[index..])?;
        index += batch.passed.len();
        if batch.next_may_be_interesting
            && let Some(case) =
                test.filter_case(unsplit_case.with_input(chunks[index].trim_ascii_start()))?
        {
            return Ok(Some((case, index + 1)));
        }
        index += 1;
    }
    Ok(None)
}

fn create_batch_case(case: &TestCase, inputs: &[&[u8]]) -> TestCase {
    let separator = format!("\n{DEFAULT_SPLIT_MARKER}\n");
    let mut text = Vec::new();
    for index in 0..=inputs.len() {
        text.extend_from_slice(format!("{PROGRESS_MARKER}{index}{separator}").as_bytes());
        if let Some(input) = inputs.get(index) {
            text.extend_from_slice(input);
            text.extend_from_slice(separator.as_bytes());
        }
    }
    let flags = [
        "--split-input-file",
        "-o=/dev/null",
        "--mlir-print-op-on-diagnostic=false",
    ];
    case.with_input(text)
        .without_flags(|name| name == "verify-diagnostics")
        .with_flags(&flags)
}

/// Applies the timeout of `runner` to each input: a marker is printed unless an input hangs.
fn run_batch_case(runner: &ToolRunner, case: &TestCase, input_count: usize) -> Result<ToolOutput> {
    let total_timeout = runner.timeout().saturating_mul(input_count as u32);
    runner
        .with_idle_timeout(runner.timeout())
        .with_timeout(total_timeout)
        .run_case(case)
}

fn parse_progress(stderr: &str, input_count: usize) -> BatchProgress {
    let mut passed = vec![false; input_count];
    let mut current_index = 0;
    let mut last_marker_offset = None;
    for section in stderr.split(&format!("\n{PROGRESS_MARKER}")).skip(1) {
        let index = section.lines().next().and_then(|line| line.parse().ok());
        current_index = index.unwrap_or(current_index).min(input_count);
        last_marker_offset = Some(stderr.len() - section.len());
        // A section ends with the error about the next marker.
        if let Some(has_passed) = passed.get_mut(current_index) {
            *has_passed = section.matches(" error: ").count() <= 1;
        }
    }
    passed.truncate(current_index);
    BatchProgress {
        passed,
        last_marker_offset,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_marker(index: usize) -> String {
        format!("a.mlir:1:1: error: expected operation\n{PROGRESS_MARKER}{index}\n^\n")
    }

    #[test]
    fn progress_separates_valid_invalid_and_crashing_inputs() {
        let [first, second, third] = [0, 1, 2].map(format_marker);
        let stderr = format!("{first}{second}a.mlir:3:1: error: invalid\n{third}Stack dump:");
        let progress = parse_progress(&stderr, 4);
        assert_eq!(progress.passed, [true, false]);
        assert_eq!(
            &stderr[progress.last_marker_offset.unwrap()..],
            "2\n^\nStack dump:"
        );
    }
}
