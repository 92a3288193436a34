//! Renders a triage for the terminal, for a bug tracker and for CI.

use std::path::Path;

use itertools::Itertools;

use super::crash::get_file_language;
use super::escape::{
    escape_markdown, format_code_block, format_code_span, format_count, to_printable,
    to_single_line, truncate_middle,
};
use super::junit::{self, TestCase, TestStatus, TestSuite};
use crate::triage::{
    ArtifactDirectory, ErrorCode, JUNIT_FILE, Phase, REPORT_FILE, RESULT_FILE, TriageError,
    TriageOutcome, TriageResult,
};

/// These limits keep `report.md` below the 65,536 characters of a GitHub issue.
const MAX_INPUT_BYTES: usize = 24_000;
const MAX_STDERR_BYTES: usize = 4_000;
const MAX_MESSAGE_BYTES: usize = 1_000;
const MAX_FRAME_LENGTH: usize = 200;
/// The terminal shows only an input of up to this size, and only this many frames.
const MAX_TERMINAL_INPUT_BYTES: usize = 2_000;
const TERMINAL_FRAME_COUNT: usize = 5;

/// One line of the summary.
struct Field {
    name: &'static str,
    value: String,
    is_code: bool,
}

/// Writes the reports into the directory of `outcome`, or deletes the directory after a success if
/// `keeps_directory` is false. Returns the result, which reports a failure to do so.
pub fn write_reports(outcome: TriageOutcome, keeps_directory: bool) -> TriageResult {
    let TriageOutcome {
        mut result,
        directory,
    } = outcome;
    let write_outcome = match directory {
        Some(directory) if result.ok && !keeps_directory => {
            result.clear_artifact_paths();
            directory.discard()
        }
        Some(directory) => write_report_files(&result, &directory),
        None => Ok(()),
    };
    if write_outcome.is_err() {
        result.finalize(write_outcome, None);
    }
    result
}

fn write_report_files(
    result: &TriageResult,
    directory: &ArtifactDirectory,
) -> Result<(), TriageError> {
    let json = serde_json::to_string_pretty(result)
        .map_err(|error| ErrorCode::WorkdirFailed.with_message(error))?;
    directory.write_file(REPORT_FILE, format_markdown(result))?;
    directory.write_file(
        JUNIT_FILE,
        format_junit(result).map_err(TriageError::from_write_error)?,
    )?;
    directory.write_file(RESULT_FILE, json + "\n")
}

fn list_fields(result: &TriageResult) -> Vec<Field> {
    let TriageResult {
        tool,
        input,
        crash,
        bisect,
        ..
    } = result;
    let message = crash
        .message
        .as_ref()
        .map(|text| truncate_middle(text, MAX_MESSAGE_BYTES).into_owned());
    let fields = [
        (
            "Version",
            tool.version
                .as_ref()
                .map(|version| format!("LLVM {version}")),
            false,
        ),
        ("Message", message, true),
        (
            "Failing pass",
            describe_failing_pass(result),
            bisect.failing_pass.is_some(),
        ),
        ("Function", bisect.failing_function.clone(), true),
        (
            "Chunk",
            input
                .chunk_number
                .map(|number| format!("number {number} of the split input")),
            false,
        ),
        ("Reduced", describe_reduction(result), false),
        ("Stability", describe_stability(result), false),
    ];
    fields
        .into_iter()
        .filter_map(|(name, value, is_code)| {
            Some(Field {
                name,
                value: value?,
                is_code,
            })
        })
        .collect()
}

fn describe_failing_pass(result: &TriageResult) -> Option<String> {
    let bisect = &result.bisect;
    if let (Some(pipeline), Some(index)) = (&bisect.failing_pipeline, bisect.failing_index) {
        return Some(format!(
            "{pipeline} (pass {} of {})",
            index + 1,
            bisect.pass_count
        ));
    }
    let description = match (&bisect.failing_pass, result.crash.phase?) {
        (Some(name), _) => name,
        (None, Phase::Parser | Phase::Verifier) => "none: the crash precedes every pass",
        (None, Phase::Frontend) => "none: the crash is in the front end",
        (None, Phase::Printer) => "none: the crash follows every pass",
        (None, Phase::Pass) => return None,
    };
    Some(description.to_owned())
}

fn describe_reduction(result: &TriageResult) -> Option<String> {
    let path = result.reducer.output_path.as_deref();
    let is_llvm_ir = path
        .and_then(Path::extension)
        .is_some_and(|extension| extension == "ll");
    let (counts, unit) = match result.reducer.operation_counts {
        Some(counts) if is_llvm_ir => (counts, "instruction"),
        Some(counts) => (counts, "op"),
        None => (result.reducer.byte_counts?, "byte"),
    };
    Some(format!(
        "{} to {}",
        counts.before,
        format_count(counts.after, unit)
    ))
}

fn describe_stability(result: &TriageResult) -> Option<String> {
    let crash = &result.crash;
    let crash_count = (crash.rate? * crash.attempt_count as f64).round();
    let runs = format_count(crash.attempt_count, "run");
    Some(if crash.stable {
        format!("the same crash in {runs}")
    } else {
        format!("intermittent, in {crash_count} of {runs}")
    })
}

/// Returns the frames of the crash, each on one line of limited length.
pub fn format_frames(result: &TriageResult) -> Vec<String> {
    result
        .crash
        .stack
        .iter()
        .map(|frame| abbreviate_frame(frame))
        .collect()
}

/// The name of a template can fill pages, and the location is at the end.
fn abbreviate_frame(frame: &str) -> String {
    let characters: Vec<char> = to_single_line(frame).chars().collect();
    if characters.len() <= MAX_FRAME_LENGTH + "...".len() {
        return characters.into_iter().collect();
    }
    let head = &characters[..MAX_FRAME_LENGTH / 2];
    let tail = &characters[characters.len() - MAX_FRAME_LENGTH / 2..];
    format!("{}...{}", head.iter().join(""), tail.iter().join(""))
}

fn number_frames(frames: impl IntoIterator<Item = String>) -> String {
    frames
        .into_iter()
        .enumerate()
        .map(|(index, frame)| format!("#{index} {frame}\n"))
        .collect()
}

/// Returns the smallest input, truncated to `max_bytes`, unless it is binary.
pub fn format_input(result: &TriageResult, max_bytes: usize) -> Option<String> {
    Some(truncate_middle(result.reproducer.as_ref()?.input_text.as_ref()?, max_bytes).into_owned())
}

/// Returns what `litguard triage` prints.
pub fn format_text(result: &TriageResult) -> String {
    let mut rows = list_fields(result)
        .into_iter()
        .map(|field| (field.name, field.value))
        .collect_vec();
    rows.extend(
        result
            .reproducer
            .as_ref()
            .map(|reproducer| ("Reproducer", reproducer.text.clone())),
    );
    rows.extend(
        result
            .artifacts
            .get("reportPath")
            .map(|path| ("Report", path.display().to_string())),
    );
    let mut text = format!("{}\n", to_single_line(&result.title));
    for (name, value) in rows {
        text += &format!("  {:<13} {}\n", format!("{name}:"), to_single_line(&value));
    }
    let input = result
        .reproducer
        .as_ref()
        .and_then(|reproducer| reproducer.input_text.as_deref());
    let input =
        input.filter(|input| result.reducer.attempted && input.len() <= MAX_TERMINAL_INPUT_BYTES);
    let stack = number_frames(format_frames(result).into_iter().take(TERMINAL_FRAME_COUNT));
    for section in [to_printable(input.unwrap_or_default()), stack] {
        if !section.trim().is_empty() {
            text.push('\n');
            text.extend(section.trim_end().lines().map(|line| format!("  {line}\n")));
        }
    }
    text
}

/// Returns `report.md`, which can be pasted into a bug tracker.
fn format_markdown(result: &TriageResult) -> String {
    let mut fields = list_fields(result);
    if let Some(signature) = &result.crash.signature {
        fields.push(Field {
            name: "Signature",
            value: signature.key.clone(),
            is_code: true,
        });
    }
    let mut text = format!("# {}\n\n", escape_markdown(&result.title));
    for Field {
        name,
        value,
        is_code,
    } in fields
    {
        let value = if is_code {
            format_code_span(&value)
        } else {
            escape_markdown(&value)
        };
        text += &format!("- **{name}:** {value}\n");
    }
    for (title, body) in list_sections(result) {
        if !body.is_empty() {
            text = format!("{}\n\n## {title}\n\n{body}", text.trim_end());
        }
    }
    text
}

/// Returns the title and the Markdown body of each section. A body can be empty.
fn list_sections(result: &TriageResult) -> Vec<(String, String)> {
    let format_block = |language, text: &str| {
        if text.trim().is_empty() {
            String::new()
        } else {
            format_code_block(language, text)
        }
    };
    let format_list = |items: &[String]| {
        items
            .iter()
            .map(|item| format!("- {}\n", escape_markdown(item)))
            .collect()
    };
    let mut sections = Vec::new();
    let mut add_section = |title: &str, body| sections.push((title.to_owned(), body));
    if let Some(error) = &result.error {
        let message = format_block("text", &error.to_string());
        add_section(
            "Error",
            format!(
                "`{}` in the stage `{}`:\n\n{message}",
                error.code(),
                error.stage()
            ),
        );
    }
    if let Some(reproducer) = &result.reproducer {
        add_section("Reproducer", format_block("sh", &reproducer.text));
        if let (Some(name), Some(input)) =
            (&reproducer.input, format_input(result, MAX_INPUT_BYTES))
        {
            add_section(
                &format_code_span(name),
                format_block(get_file_language(name), &input),
            );
        }
    }
    add_section(
        "Stack",
        format_block("text", &number_frames(format_frames(result))),
    );
    if let Some(report) = &result.crash.sanitizer {
        let stack = number_frames(
            report
                .frames
                .iter()
                .map(|frame| abbreviate_frame(&frame.to_string())),
        );
        add_section(
            "Sanitizer report",
            format_block("text", &format!("{}\n{stack}", report.summary)),
        );
    }
    add_section(
        "Standard error",
        format_block(
            "text",
            &truncate_middle(&result.crash.stderr, MAX_STDERR_BYTES),
        ),
    );
    if let Some(command) = &result.input.command
        && result
            .reproducer
            .as_ref()
            .is_none_or(|reproducer| reproducer.text != *command)
    {
        add_section("Original command", format_block("sh", command));
    }
    add_section("Warnings", format_list(&result.warnings));
    add_section("Next steps", format_list(&result.hints));
    let paths = result
        .artifacts
        .iter()
        .filter(|(key, _)| *key != "workDir")
        .map(|(_, path)| path.as_path());
    let names = paths
        .filter_map(Path::file_name)
        .map(|name| format_code_span(&name.to_string_lossy()));
    add_section("Files", format!("{}\n", names.format(", ")));
    sections
}

/// Returns `junit.xml`: one test case, which fails if there is a crash.
fn format_junit(result: &TriageResult) -> std::io::Result<Vec<u8>> {
    let status = match (&result.crash.signature, &result.error) {
        (Some(_), _) => TestStatus::Failed(result.title.clone()),
        (None, Some(error)) => TestStatus::Error(format!("{}: {error}", error.code())),
        (None, None) => TestStatus::Passed,
    };
    let case = TestCase {
        classname: "litguard.triage".into(),
        name: result
            .input
            .ir_path
            .as_ref()
            .map_or_else(|| "input".into(), |path| path.display().to_string()),
        seconds: result.duration_ms as f64 / 1000.0,
        status,
        text: format_text(result),
    };
    let mut xml = Vec::new();
    junit::write_document(
        &mut xml,
        &[TestSuite {
            name: "triage".into(),
            cases: vec![case],
        }],
    )?;
    Ok(xml)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_frame_keeps_start_and_location() {
        let frame = abbreviate_frame(&format!("f<{}>() a.cpp:1", "é".repeat(500)));
        assert!(
            frame.starts_with("f<é") && frame.ends_with(">() a.cpp:1"),
            "{frame}"
        );
        assert_eq!(frame.chars().count(), MAX_FRAME_LENGTH + 3);
    }

    #[test]
    fn intermittent_crash_is_shown_with_its_rate() {
        let mut result = TriageResult::default();
        result.crash.rate = Some(0.65);
        result.crash.attempt_count = 20;
        assert_eq!(
            describe_stability(&result).unwrap(),
            "intermittent, in 13 of 20 runs"
        );
    }
}
