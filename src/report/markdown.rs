//! `summary.md`. Every list and text is bounded, so that the file stays below GitHub's limit of
//! 1 MiB for a step summary.

use std::cmp::Reverse;

use itertools::Itertools;

use super::escape::{
    escape_markdown, format_code_block, format_code_span, truncate_end, truncate_middle,
};
use super::first_error::summarize_failure;
use super::{crash, gate, run_summary, uncovered};
use crate::store::crash_record::CrashRecord;
use crate::store::gate_result::{FileResult, GateResult};
use crate::store::manifest::{LossKind, RunManifest, TestRecord};
use crate::store::outcome::RunOutcome;

/// The limit for each of the 7 sections. Each of the 2 collapsed sections gets a fifth of it.
const MAX_SECTION_BYTES: usize = 100_000;
const MAX_TEXT_BYTES: usize = 2000;
const MAX_BLOCK_BYTES: usize = 4200;
/// The number of failed tests whose output is included.
const MAX_OUTPUT_COUNT: usize = 20;

pub fn render_summary(manifest: &RunManifest) -> String {
    let mut markdown = format_header(manifest);

    let mut reasons = manifest.list_incomplete_reasons();
    reasons.extend(run_summary::list_gate_only_reasons(manifest));
    markdown += &format_section("Missing data", "", reasons.iter().map(|it| format_item(it)));
    markdown += &format_section("Crashes", "", manifest.crashes.iter().map(format_crash));
    let crashes = crash::CrashesByTest::new(manifest);
    let failed_tests = manifest.tests.iter().filter(|test| test.failed).enumerate();
    let failures = failed_tests
        .map(|(index, test)| format_failure(test, crashes.get(test), index < MAX_OUTPUT_COUNT));
    markdown += &format_section("Failed tests", "", failures);
    if let Some(result) = &manifest.gate {
        markdown += &format_changed_files(result);
        markdown += &format_uncovered_conditions(result);
        markdown += &format_lost_lines(result);
    }

    let losses = manifest
        .profile_losses
        .iter()
        .filter(|loss| loss.kind != LossKind::Corrupt);
    let losses = losses.sorted_by_key(|loss| loss.kind).map(|loss| {
        format!(
            "- {}: {}\n",
            format_code_span(&loss.test),
            format_text(&loss.reason)
        )
    });
    markdown += &format_collapsed_section("Lost profiles", losses);
    let functions = manifest.mismatched_functions.iter();
    markdown += &format_collapsed_section(
        "Functions whose hash does not match the profile",
        functions.map(|name| format!("- {}\n", format_code_span(name))),
    );
    let notes = run_summary::list_notes(manifest);
    markdown + &format_section("Notes", "", notes.into_iter().map(format_item))
}

fn format_header(manifest: &RunManifest) -> String {
    let outcome = manifest.compute_outcome();
    let icon = match outcome {
        RunOutcome::Passed => "✅",
        RunOutcome::Incomplete => "⚠️",
        RunOutcome::Interrupted(_) => "⏹️",
        _ => "❌",
    };
    let mut markdown = format!(
        "## litguard: {icon} {}\n\n",
        run_summary::describe_outcome(outcome, manifest)
    );
    let mut add_field =
        |label: &str, value: &str| markdown += &format!("- **{label}:** {}\n", format_text(value));

    add_field("Verdicts", &run_summary::format_test_counts(manifest));
    if let Some(selection) = run_summary::describe_selection(manifest) {
        add_field("Selection", &selection);
    }
    if let Some(failure) = &manifest.command_failure {
        add_field("Command", &failure.reason);
    }
    add_field("Coverage", &run_summary::format_coverage(manifest));
    if let Some(result) = &manifest.gate {
        add_field("Gate", &gate::format_headline(result));
    }
    if let Some(changes) = run_summary::format_baseline_changes(manifest) {
        add_field("Change from the baseline", &changes);
    }
    if !manifest.crashes.is_empty() {
        add_field("Crashes", &format!("{} distinct", manifest.crashes.len()));
    }
    markdown
}

fn format_text(text: &str) -> String {
    escape_markdown(&truncate_end(text, MAX_TEXT_BYTES))
}

fn format_item(text: &str) -> String {
    format!("- {}\n", format_text(text))
}

/// Concatenates the `items` that fit in `max_bytes`, and states the number of the others.
fn join_items(mut items: impl Iterator<Item = String>, max_bytes: usize) -> String {
    let mut markdown = String::new();
    while let Some(item) = items.next() {
        if markdown.len() + item.len() > max_bytes {
            return format!(
                "{markdown}\n{} more are in `run.json`.\n",
                1 + items.count()
            );
        }
        markdown += &item;
    }
    markdown
}

/// Returns an empty string if there are no `items`.
fn format_section(title: &str, table_header: &str, items: impl Iterator<Item = String>) -> String {
    let body = join_items(items, MAX_SECTION_BYTES);
    if body.is_empty() {
        body
    } else {
        format!("\n### {title}\n\n{table_header}{body}")
    }
}

fn format_collapsed_section(title: &str, items: impl ExactSizeIterator<Item = String>) -> String {
    if items.len() == 0 {
        return String::new();
    }
    let title = format!("{title} ({})", items.len());
    format!(
        "\n{}",
        format_details(&title, &join_items(items, MAX_SECTION_BYTES / 5))
    )
}

fn format_details(title: &str, body: &str) -> String {
    format!("<details><summary>{title}</summary>\n\n{body}\n</details>\n")
}

fn format_failure(test: &TestRecord, crashes: &[&CrashRecord], includes_output: bool) -> String {
    let heading = format!(
        "{} {}: {}\n",
        escape_markdown(&test.verdict.to_string()),
        format_code_span(&test.name),
        format_text(&summarize_failure(test, crashes))
    );
    if !includes_output || test.output.trim().is_empty() {
        return format!("- {heading}\n");
    }
    let output = format_code_block("text", &truncate_middle(&test.output, 3000));
    format!("{heading}{}\n", format_details("Output", &output))
}

fn format_crash(crash: &CrashRecord) -> String {
    let mut markdown = format!("#### {}\n\n", format_text(&crash.title));
    for field in crash::list_fields(crash) {
        markdown += &format!("- **{}:** {}\n", field.label, format_text(&field.value));
    }
    for block in crash::list_blocks(crash) {
        let code = format_code_block(
            block.language,
            &truncate_middle(&block.text, MAX_BLOCK_BYTES),
        );
        markdown += &format!("\n{}:\n\n{code}", escape_markdown(&block.title));
    }
    markdown + "\n"
}

fn format_changed_files(result: &GateResult) -> String {
    let header = "| File | Covered | Uncovered lines | Partially covered | Not compiled |\n\
                  |---|--:|---|---|---|\n";
    let format_row = |file: &FileResult| {
        let line_lists = [&file.uncovered, &file.partial, &file.not_compiled];
        let cells = line_lists.map(|lines| format_text(&gate::format_line_ranges(lines)));
        let path = escape_markdown(&file.path);
        format!(
            "| {path} | {} | {} |\n",
            file.get_line_ratio(),
            cells.join(" | ")
        )
    };
    let files = result.files.iter();
    let files = files.sorted_by_key(|file| Reverse((file.uncovered.len(), file.partial.len())));
    format_section("Changed lines", header, files.map(format_row))
}

fn format_uncovered_conditions(result: &GateResult) -> String {
    let mut items = Vec::new();
    for file in &result.files {
        for (kind, condition) in uncovered::list_conditions(file) {
            items.push(format!(
                "- {}:{}: {kind} {} {}\n",
                escape_markdown(&file.path),
                condition.line,
                format_code_span(&condition.text),
                gate::describe_missing_outcome(condition.missing)
            ));
        }
    }
    format_section("Uncovered branches and conditions", "", items.into_iter())
}

fn format_lost_lines(result: &GateResult) -> String {
    let header = "| File | Lines | Executed in the baseline by |\n|---|---|---|\n";
    let mut rows = Vec::new();
    for file in &result.lost_lines {
        for group in &file.groups {
            rows.push(format!(
                "| {} | {} | {} |\n",
                escape_markdown(&file.path),
                format_text(&gate::format_line_ranges(&group.lines)),
                format_text(&gate::format_tests(group))
            ));
        }
    }
    format_section(
        "Unchanged lines that lost coverage",
        header,
        rows.into_iter(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lit::result_code::ResultCode;

    #[test]
    fn summary_of_many_failures_fits_github_limit() {
        let test = TestRecord {
            name: "<".repeat(200),
            verdict: ResultCode::Fail,
            failed: true,
            fails_run: true,
            output: "error: <&>\n".repeat(20),
            ..TestRecord::default()
        };
        let manifest = RunManifest {
            tests: vec![test; 5000],
            ..RunManifest::default()
        };
        let summary = render_summary(&manifest);
        assert!(summary.starts_with("## litguard: ❌ 5000 tests failed\n"));
        assert!(summary.len() < 1 << 20 && summary.contains("more are in `run.json`"));
    }
}
