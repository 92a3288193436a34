//! The overview page: the outcome, failed tests, crashes, the gate result and the file table.

use std::path::Path;

use anyhow::Result;
use askama::Template;
use itertools::Itertools;

use super::crash_files::CrashFiles;
use super::gate_section::GateSection;
use super::source_page::SourcePages;
use super::{format, inline_data};
use crate::coverage::model::{Ratio, Totals};
use crate::report::crash::CrashesByTest;
use crate::report::first_error::{FirstError, find_first_error};
use crate::report::run_summary::{self, Severity};
use crate::report::{escape, gate};
use crate::store::crash_record::CrashRecord;
use crate::store::gate_result::CheckStatus;
use crate::store::manifest::{RunManifest, TestRecord};
use crate::store::outcome::RunOutcome;

/// These limits bound the page's size if a whole suite fails.
const MAX_ROWS: usize = 1000;
const MAX_OUTPUT_COUNT: usize = 100;
const MAX_OUTPUT_BYTES: usize = 16 << 10;
const MAX_COMMAND_BYTES: usize = 400;

#[derive(Template)]
#[template(path = "overview.html")]
struct OverviewPage<'a> {
    manifest: &'a RunManifest,
    severity_class: &'static str,
    headline: String,
    /// Why the run failed or is incomplete, other than failed tests.
    errors: Vec<String>,
    selection: Option<String>,
    suite_names: String,
    revision: Option<&'a str>,
    command: String,
    /// The tests that did not fail, out of those that ran.
    test_ratio: Ratio,
    verdict_counts: String,
    tiles: Vec<Tile>,
    failures: Vec<FailureRow<'a>>,
    failure_count: usize,
    crashes: Vec<CrashRow<'a>>,
    gate: Option<GateSection<'a>>,
    notes: Vec<&'a str>,
    /// The input of `assets/tree.js`.
    files_json: Option<String>,
}

impl OverviewPage<'_> {
    const ROOT: &'static str = "";
}

struct Tile {
    label: &'static str,
    ratio: Ratio,
    /// The change from the baseline, or a statement that the ratio is partial.
    remark: Option<String>,
}

struct FailureRow<'a> {
    test: &'a TestRecord,
    crashes: Vec<&'a CrashRecord>,
    first_error: FirstError,
    output: Option<String>,
}

struct CrashRow<'a> {
    crash: &'a CrashRecord,
    /// Such as "4 lines".
    input_size: Option<String>,
}

pub fn render_page(
    manifest: &RunManifest,
    run_directory: &Path,
    pages: Option<&SourcePages>,
) -> Result<String> {
    let executed_tests = manifest.tests.iter().filter(|test| !test.is_skipped());
    let test_ratio: Ratio = executed_tests.map(|test| !test.failed).collect();
    let quoted_arguments = manifest
        .command
        .iter()
        .map(|argument| shlex::try_quote(argument).unwrap_or(argument.into()));
    let command = quoted_arguments.format(" ").to_string();
    let verdict_counts =
        run_summary::count_verdicts(manifest)
            .into_iter()
            .map(|(verdict, count)| {
                format!(
                    "{}\u{a0}{}",
                    format::format_number(count),
                    verdict.to_string().to_lowercase()
                )
            });
    let page = OverviewPage {
        manifest,
        severity_class: match manifest.compute_outcome().into() {
            Severity::Info | Severity::Success => "success",
            Severity::Warning => "warning",
            Severity::Error => "failure",
        },
        headline: format_headline(manifest, test_ratio),
        errors: list_errors(manifest),
        selection: run_summary::describe_selection(manifest),
        suite_names: manifest
            .suites
            .iter()
            .map(|suite| &suite.name)
            .unique()
            .join(", "),
        revision: manifest
            .source
            .revision
            .as_deref()
            .map(format::abbreviate_revision),
        command: escape::to_single_line(&escape::truncate_end(&command, MAX_COMMAND_BYTES)),
        test_ratio,
        verdict_counts: verdict_counts.format(" · ").to_string(),
        tiles: list_tiles(manifest),
        failures: list_failures(manifest),
        failure_count: manifest.tests.iter().filter(|test| test.failed).count(),
        crashes: list_crashes(manifest, run_directory)?,
        gate: manifest
            .gate
            .as_ref()
            .map(|result| GateSection::new(result, pages))
            .transpose()?,
        notes: run_summary::list_notes(manifest),
        files_json: pages
            .filter(|pages| !pages.entries().is_empty())
            .map(serialize_files)
            .transpose()?,
    };
    Ok(page.render()?)
}

/// Returns the test counts and the crash count, then the outcome and a failed gate, unless the
/// counts state them.
fn format_headline(manifest: &RunManifest, test_ratio: Ratio) -> String {
    let total = format::format_count(test_ratio.total as usize, "test");
    let mut clauses = vec![
        match (test_ratio.total, test_ratio.total - test_ratio.covered) {
            (0, _) => "No test ran".to_owned(),
            (_, 0) => format!("{total} passed"),
            (_, failed_count) => {
                format!("{} of {total} failed", format::format_number(failed_count))
            }
        },
    ];
    if !manifest.crashes.is_empty() {
        clauses.push(format::format_count(manifest.crashes.len(), "crash"));
    }
    let outcome = manifest.compute_outcome();
    let gate_outcome = manifest
        .gate
        .as_ref()
        .map(|result| result.compute_outcome());
    let is_incomplete = !manifest.list_incomplete_reasons().is_empty() && manifest.signal.is_none();
    let outcomes = [
        Some(outcome),
        gate_outcome,
        is_incomplete.then_some(RunOutcome::Incomplete),
    ];
    for outcome in outcomes.into_iter().flatten() {
        if !matches!(outcome, RunOutcome::Passed | RunOutcome::TestsFailed) {
            clauses.push(run_summary::describe_outcome(outcome, manifest));
        }
    }
    clauses.into_iter().unique().join(", ")
}

fn list_errors(manifest: &RunManifest) -> Vec<String> {
    let mut errors = run_summary::list_run_errors(manifest);
    if let Some(result) = manifest
        .gate
        .as_ref()
        .filter(|result| !result.informational)
    {
        for check in result.list_checks() {
            if check.status == CheckStatus::Failed {
                let (label, setting) = (check.metric.get_label(), check.metric.get_setting());
                errors.push(format!(
                    "{label}: {}, {} (--{setting})",
                    check.measured, check.threshold
                ));
            }
        }
    }
    errors.extend(run_summary::list_gate_only_reasons(manifest));
    errors
}

fn list_tiles(manifest: &RunManifest) -> Vec<Tile> {
    let mut tiles = Vec::new();
    if let Some(result) = &manifest.gate {
        tiles.push(Tile {
            label: "Changed lines",
            ratio: result.patch,
            remark: None,
        });
    }
    let Some(Totals {
        lines,
        functions,
        branches,
        mcdc,
    }) = manifest.coverage
    else {
        return tiles;
    };
    let baseline = manifest
        .gate
        .as_ref()
        .and_then(|result| result.baseline.as_ref());
    let changes = baseline.map_or_default(gate::list_total_changes);
    let is_partial = run_summary::count_omitted_tests(manifest) > 0;
    let mut totals = vec![
        ("Lines", lines),
        ("Functions", functions),
        ("Branches", branches),
    ];
    if mcdc.total > 0 {
        totals.push(("MC/DC", mcdc));
    }
    for (label, ratio) in totals {
        let remark = match changes
            .iter()
            .find(|change| change.label.eq_ignore_ascii_case(label))
        {
            _ if is_partial => Some("partial".into()),
            Some(change) if !change.delta.is_empty() => {
                Some(format!("{} from the baseline", change.delta))
            }
            _ => None,
        };
        tiles.push(Tile {
            label,
            ratio,
            remark,
        });
    }
    tiles
}

fn list_failures(manifest: &RunManifest) -> Vec<FailureRow<'_>> {
    let crashes = CrashesByTest::new(manifest);
    let mut rows = Vec::new();
    for test in manifest
        .tests
        .iter()
        .filter(|test| test.failed)
        .take(MAX_ROWS)
    {
        let format_output = || {
            escape::to_printable(&escape::truncate_middle(
                test.output.trim(),
                MAX_OUTPUT_BYTES,
            ))
        };
        rows.push(FailureRow {
            test,
            crashes: crashes.get(test).to_vec(),
            first_error: find_first_error(test),
            output: (rows.len() < MAX_OUTPUT_COUNT).then(format_output),
        });
    }
    rows
}

fn list_crashes<'a>(manifest: &'a RunManifest, run_directory: &Path) -> Result<Vec<CrashRow<'a>>> {
    let mut rows = Vec::new();
    for crash in &manifest.crashes {
        let input = CrashFiles::open(crash, run_directory)?.read_input()?;
        let input_size = input.map(|text| format::format_count(text.lines().count(), "line"));
        rows.push(CrashRow { crash, input_size });
    }
    Ok(rows)
}

fn serialize_files(pages: &SourcePages) -> serde_json::Result<String> {
    let mut rows = Vec::new();
    for entry in pages.entries() {
        let Totals {
            lines,
            functions,
            branches,
            ..
        } = entry.file.totals;
        let counts = [lines, functions, branches].map(|ratio| [ratio.covered, ratio.total]);
        rows.push((&entry.file.source.path, &entry.page_path, counts.concat()));
    }
    Ok(inline_data::escape_json(&serde_json::to_string(&rows)?))
}
