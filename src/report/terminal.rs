//! The summary that `run` and `combine` print.

use std::path::Path;

use itertools::Itertools;

use super::escape::{format_count, to_single_line};
pub use super::run_summary::Severity;
use super::{crash, gate, run_summary};
use crate::store::file_names::HTML_INDEX_FILE;
use crate::store::gate_result::{GateResult, GateVerdict};
use crate::store::manifest::RunManifest;

/// The number of items that the terminal shows of a list. `summary.md` has more.
const MAX_LIST_ITEMS: usize = 10;
const MAX_MISMATCHED_NAMES: usize = 5;

pub struct Message {
    pub severity: Severity,
    pub label: &'static str,
    pub text: String,
}

#[derive(Default)]
struct MessageList(Vec<Message>);

impl MessageList {
    fn add_line(&mut self, severity: Severity, label: &'static str, text: &str) {
        self.0.push(Message {
            severity,
            label,
            text: to_single_line(text),
        });
    }

    fn add_list(&mut self, severity: Severity, label: &'static str, items: &[String]) {
        for item in items.iter().take(MAX_LIST_ITEMS) {
            self.add_line(severity, label, item);
        }
        if items.len() > MAX_LIST_ITEMS {
            let text = format!("and {} more, in summary.md", items.len() - MAX_LIST_ITEMS);
            self.add_line(severity, label, &text);
        }
    }
}

pub fn summarize_run(manifest: &RunManifest, output_directory: &Path) -> Vec<Message> {
    let mut messages = MessageList::default();
    let severity = manifest.compute_outcome().into();
    messages.add_line(
        severity,
        "litguard",
        &run_summary::format_test_counts(manifest),
    );
    if let Some(selection) = run_summary::describe_selection(manifest) {
        messages.add_line(Severity::Info, "selection", &selection);
    }
    if let Some(failure) = &manifest.command_failure {
        messages.add_line(Severity::Error, "error", &failure.reason);
    }
    messages.add_line(
        Severity::Info,
        "coverage",
        &run_summary::format_coverage(manifest),
    );
    messages.add_list(
        Severity::Error,
        "crash",
        &list_crashes(manifest, output_directory),
    );
    if let Some(losses) = run_summary::format_profile_losses(manifest) {
        messages.add_line(Severity::Warning, "lost profiles", &losses);
    }
    let mismatched = &manifest.mismatched_functions;
    if !mismatched.is_empty() {
        let text = format!(
            "coverage.lcov, like llvm-cov, omits {}: {}",
            format_count(mismatched.len(), "function"),
            mismatched.iter().take(MAX_MISMATCHED_NAMES).join(", ")
        );
        messages.add_line(Severity::Warning, "hash mismatch", &text);
    }
    messages.add_list(Severity::Info, "note", &manifest.notes);
    if let Some(result) = &manifest.gate {
        messages.0.push(summarize_gate(
            result,
            &run_summary::list_gate_only_reasons(manifest),
        ));
    }
    messages.add_list(
        Severity::Error,
        "incomplete",
        &manifest.list_incomplete_reasons(),
    );
    let report_path = output_directory.join(HTML_INDEX_FILE);
    messages.add_line(Severity::Info, "report", &report_path.to_string_lossy());
    messages.0
}

fn list_crashes(manifest: &RunManifest, output_directory: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    for crash in &manifest.crashes {
        let mut line = format!(
            "{} ({})",
            crash.title,
            format_count(crash.tests.len(), "test")
        );
        if crash.reproducer.is_some() {
            let directory = output_directory.join(crash::get_directory(crash));
            line += &format!("; see {}", directory.display());
        }
        lines.push(line);
    }
    lines
}

fn summarize_gate(result: &GateResult, missing_reasons: &[String]) -> Message {
    let mut listed = result.clone();
    listed.files.retain(|file| {
        let line_lists = [&file.uncovered, &file.partial, &file.not_compiled];
        line_lists.iter().any(|lines| !lines.is_empty()) || !file.uncovered_conditions.is_empty()
    });
    let file_count = listed.files.len() + listed.lost_lines.len();
    listed.files.truncate(MAX_LIST_ITEMS);
    listed.lost_lines.truncate(MAX_LIST_ITEMS);

    let mut text = format!(
        "{}\n{}",
        gate::format_headline(result),
        gate::format_details(&listed)
    );
    let omitted_count = file_count - listed.files.len() - listed.lost_lines.len();
    if omitted_count > 0 {
        text += &format!(
            "and {}, in summary.md\n",
            format_count(omitted_count, "more file")
        );
    }
    for reason in missing_reasons {
        text += &format!("missing: {reason}\n");
    }
    let severity = match result.verdict {
        GateVerdict::Passed => Severity::Success,
        _ if result.informational => Severity::Warning,
        _ => Severity::Error,
    };
    Message {
        severity,
        label: "gate",
        text,
    }
}
