//! Determines which command made a test fail, and why.

use std::fmt;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::escape::{to_printable, to_single_line, truncate_end};
use super::test_output::{ExecutedCommand, LastRunLine, parse_last_run_line};
use crate::lit::result_code::ResultCode;
use crate::store::crash_record::CrashRecord;
use crate::store::manifest::TestRecord;
use crate::sys::cancellation::format_signal;

const MAX_COMMAND_BYTES: usize = 100;
const MAX_REASON_BYTES: usize = 300;
/// Parts of a line that reports an error.
const ERROR_MARKERS: [&str; 8] = [
    "error: ",
    "ERROR: ",
    "Error: ",
    "Assertion `",
    "UNREACHABLE executed",
    ": Failure",
    "command not found",
    "panicked at",
];
/// The statuses of a command whose reader exited first.
const SIGPIPE_STATUSES: [&str; 2] = ["-13", "141"];

/// The cause of a test's failure. Each text is one printable line.
#[derive(Debug, PartialEq)]
pub struct FirstError {
    /// `None` if the test failed without running a command, or if lit does not identify it.
    pub command: Option<String>,
    pub reason: String,
    /// The line of the test's file that the error names, or else that of the failing RUN line.
    pub line_number: Option<u32>,
}

impl fmt::Display for FirstError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.command {
            Some(command) => write!(formatter, "{command}: {}", self.reason),
            None => formatter.write_str(&self.reason),
        }
    }
}

/// Returns the title of the first of the test's `crashes`, or else its first error.
pub fn summarize_failure(test: &TestRecord, crashes: &[&CrashRecord]) -> String {
    match crashes.first() {
        Some(crash) => crash.title.clone(),
        None => find_first_error(test).to_string(),
    }
}

pub fn find_first_error(test: &TestRecord) -> FirstError {
    let output = to_printable(&test.output);
    let run_line = parse_last_run_line(&output);
    let (command, mut messages, exit_status) = match find_failed_command(&run_line) {
        Some(command) => (Some(command.text), &command.output, command.failure_status),
        None => (
            find_last_pipeline(&run_line),
            &run_line.output,
            run_line.exit_status,
        ),
    };
    // The external shell's stdout may come from any RUN line, so only diff's is quoted.
    if messages.is_empty() && command.is_some_and(runs_diff) {
        messages = &run_line.script_stdout;
    }
    let command = command.map(shorten_command);

    let reason = match test.verdict {
        ResultCode::XPass => "succeeded, but the test is expected to fail (XFAIL)".into(),
        ResultCode::Timeout => {
            let message = output.lines().find(|line| line.contains("Reached timeout"));
            message
                .unwrap_or("timed out")
                .trim_prefix("Timeout: ")
                .into()
        }
        _ if output.starts_with("Exception during script execution") => {
            messages.last().map_or_default(|line| line.to_string())
        }
        _ => {
            // Without markers, the output of the RUN lines that passed comes first.
            let prefers_last = run_line.line_number.is_none() && run_line.script_length > 1;
            describe_failure(command.as_deref(), messages, exit_status, prefers_last)
        }
    };
    let reason = remove_directories(&reason);
    FirstError {
        command: command.map(|command| format_field(&command, MAX_COMMAND_BYTES)),
        line_number: find_line_number(test, &reason).or(run_line.line_number),
        reason: format_field(&reason, MAX_REASON_BYTES),
    }
}

fn find_failed_command<'a>(run_line: &'a LastRunLine) -> Option<&'a ExecutedCommand<'a>> {
    let mut failed_commands = run_line.commands.iter().filter(|command| {
        command
            .failure_status
            .is_some_and(|status| !SIGPIPE_STATUSES.contains(&status))
    });
    // In a pipeline, the first failure causes the others. `||` handles the failures before it.
    let command = if run_line.script.is_some_and(|script| script.contains("||")) {
        failed_commands.next_back()
    } else {
        failed_commands.next()
    };
    command.or(run_line.commands.last())
}

/// Returns the operand of `&&` that the external shell started last, or else the whole RUN line.
fn find_last_pipeline<'a>(run_line: &LastRunLine<'a>) -> Option<&'a str> {
    let script = run_line.script?;
    let program = run_line
        .last_trace
        .and_then(|trace| trace.split(' ').next());
    let runs_program = |pipeline: &&str| pipeline.split(' ').any(|word| Some(word) == program);
    Some(script.rsplit(" && ").find(runs_program).unwrap_or(script))
}

/// Whether diff is the last program in `command`.
fn runs_diff(command: &str) -> bool {
    let last_command = command.rsplit(['|', '&', ';']).next().unwrap_or_default();
    last_command.trim_start().starts_with("diff ")
}

fn describe_failure(
    command: Option<&str>,
    messages: &[&str],
    exit_status: Option<&str>,
    prefers_last: bool,
) -> String {
    let words = Vec::from_iter(command.unwrap_or_default().split(' '));
    let has_crashed = messages.iter().any(|line| line.starts_with("Stack dump"));
    let has_status_one = matches!(exit_status, Some("1" | "True"));
    let is_simple_command = !words
        .iter()
        .any(|word| ["|", "&&", "||", ";"].contains(word));
    if has_status_one && is_simple_command && !has_crashed {
        match words[..] {
            ["not", "--crash", ..] => {
                return "the command did not crash, as `not --crash` requires".into();
            }
            ["not", ..] => return "the command succeeded, but `not` requires it to fail".into(),
            _ => {}
        }
    }

    // The lines that diff prints are data, even if they contain `error:`.
    let is_diff = command.is_some_and(runs_diff);
    let is_error = |line: &&str| {
        ERROR_MARKERS.iter().any(|marker| line.contains(marker)) && !(is_diff && is_diff_line(line))
    };
    let error_index = if prefers_last {
        messages.iter().rposition(is_error)
    } else {
        messages.iter().position(is_error)
    };
    let has_difference = is_simple_command || messages.iter().any(|line| is_diff_line(line));
    if is_diff && has_status_one && has_difference {
        return describe_difference(messages);
    }
    if let Some(index) = error_index {
        return join_continuation(&messages[index..]);
    }
    // A crash's first line is only LLVM's request for a bug report.
    let quotes_output = !prefers_last && !has_crashed && !messages.is_empty();
    let message = quotes_output.then(|| join_continuation(messages));
    match (exit_status.map(describe_exit_status), message) {
        (Some(status), Some(message)) => format!("{status}: {message}"),
        (Some(text), None) | (None, Some(text)) => text,
        (None, None) => "the test printed no error".into(),
    }
}

fn describe_exit_status(status: &str) -> String {
    match status.parse::<i32>() {
        Ok(negated_signal @ -64..0) => format!("terminated by {}", format_signal(-negated_signal)),
        _ => format!("exited with status {status}"),
    }
}

/// Whether `line` is a differing line in diff's normal, context or unified format.
fn is_diff_line(line: &str) -> bool {
    line.starts_with(['<', '>', '!', '-', '+'])
        && !line.starts_with("---")
        && !line.starts_with("+++")
}

fn describe_difference(lines: &[&str]) -> String {
    match lines.iter().find(|line| is_diff_line(line)) {
        Some(line) => format!("the files differ, first at `{line}`"),
        None => "the files differ".into(),
    }
}

/// Returns the first of `lines`. GoogleTest prints only a location there, so the next lines are
/// appended to it.
fn join_continuation(lines: &[&str]) -> String {
    static LOCATION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r":[0-9]+(: Failure)?$").unwrap());
    let line_count = if lines.first().is_some_and(|line| LOCATION.is_match(line)) {
        5
    } else {
        1
    };
    lines.iter().take(line_count).join(" ")
}

/// Removes the quotes that lit 17 and older put around each argument, and the directories.
fn shorten_command(command: &str) -> String {
    let command = match command.strip_circumfix('"', '"') {
        Some(arguments) => arguments.replace("\" \"", " "),
        None => command.into(),
    };
    remove_directories(&command)
}

/// Reduces each absolute path in `text` to its file name.
fn remove_directories(text: &str) -> String {
    static DIRECTORY: LazyLock<Regex> = LazyLock::new(|| {
        // A quoted path, or a location at the start of a diagnostic, may contain spaces.
        Regex::new(r#"^/[^:]*/([^/: ]+:)|(['"])/[^'"]*/|(^|[ =])/[^ '"]*/"#).unwrap()
    });
    DIRECTORY.replace_all(text, "$1$2$3").into_owned()
}

/// Returns the line number in a `reason` that starts with `TEST_FILE:LINE:`.
fn find_line_number(test: &TestRecord, reason: &str) -> Option<u32> {
    let location = reason.strip_prefix(test.path.last()?)?.strip_prefix(':')?;
    location.split_once(':')?.0.parse().ok()
}

fn format_field(text: &str, max_bytes: usize) -> String {
    to_single_line(&truncate_end(text, max_bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_error(verdict: ResultCode, output: &str) -> FirstError {
        let path = vec!["a.ll".into()];
        find_first_error(&TestRecord {
            path,
            verdict,
            output: output.into(),
            ..Default::default()
        })
    }

    fn format_error(output: &str) -> String {
        find_error(ResultCode::Fail, output).to_string()
    }

    #[test]
    fn filecheck_location_overrides_run_line() {
        let output = "# RUN: at line 1\nx\n# executed command: /bin/FileCheck /s/a.ll\n\
            # | /my src/a.ll:30:9: error: CHECK: no a/b\n# error: command failed with exit status: 1";
        let error = find_error(ResultCode::Fail, output);
        assert_eq!(
            error.to_string(),
            "FileCheck a.ll: a.ll:30:9: error: CHECK: no a/b"
        );
        assert_eq!(error.line_number, Some(30));
    }

    #[test]
    fn first_failure_of_pipeline_is_reported() {
        let output = "# RUN: at line 1\nopt | FileCheck\n# executed command: opt\n\
            # error: command failed with exit status: -11\n# executed command: FileCheck\n\
            # | FileCheck error: '<stdin>' is empty.\n# error: command failed with exit status: 2";
        assert_eq!(format_error(output), "opt: terminated by SIGSEGV");
    }

    #[test]
    fn failure_before_or_operator_is_ignored() {
        let output = "# RUN: at line 1\na || true; b\n# executed command: a\n# | error: handled\n\
            # error: command failed with exit status: 1\n# executed command: true\n\
            # executed command: b\n# error: command failed with exit status: 4";
        assert_eq!(format_error(output), "b: exited with status 4");
    }

    #[test]
    fn nested_run_marker_in_command_output_is_ignored() {
        let output = "# RUN: at line 2\nlit\n# executed command: lit\n# | x # RUN: at line 9\n\
            # error: command failed with exit status: 1";
        assert_eq!(find_error(ResultCode::Fail, output).line_number, Some(2));
    }

    #[test]
    fn googletest_location_is_joined_with_its_message() {
        let output = "Script:\n--\n/b/unit --gtest_filter=A.B\n--\n/s/unit.cpp:12\nValue of: x\n";
        assert_eq!(
            format_error(output),
            "unit --gtest_filter=A.B: unit.cpp:12 Value of: x"
        );
    }

    #[test]
    fn python_exception_is_reported_by_its_last_line() {
        let output = "Exception during script execution:\nTraceback:\n  File x\nKeyError: 'y'\n\n";
        assert_eq!(
            find_error(ResultCode::Unresolved, output).to_string(),
            "KeyError: 'y'"
        );
    }

    #[test]
    fn timeout_names_running_command() {
        let output = "Exit Code: -9\nTimeout: Reached timeout of 1 seconds\n\n# RUN: at line 1\n\
            sleep 9\n# executed command: sleep 9\n# error: command failed with exit status: -9";
        let error = find_error(ResultCode::Timeout, output);
        assert_eq!(error.to_string(), "sleep 9: Reached timeout of 1 seconds");
    }

    #[test]
    fn random_line_order_gives_one_nonempty_line() {
        let lines = [
            "Script:",
            "--",
            ": 'RUN: at line 1';",
            "# RUN: at line 1",
            "$ \"",
            "$ \"not\" \"é\"",
            "# executed command: ",
            "error: command failed with exit status: 1",
            "<<<<<<",
            "+ diff",
            "Exit Code: 1",
            "a.ll:99999999999:1: error: \u{1b}[1m",
            "[x",
            "",
            "\r",
            "/é/:1",
        ];
        let mut random = fastrand::Rng::with_seed(16);
        for _ in 0..2000 {
            let output = (0..random.usize(..8))
                .map(|_| random.choice(lines).unwrap())
                .join("\n");
            let error = find_error(ResultCode::Fail, &output);
            assert!(
                !error.reason.is_empty() && !error.to_string().contains('\n'),
                "{output:?}"
            );
        }
    }
}
