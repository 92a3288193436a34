//! The statements about a whole run, which every report shares.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::escape::format_count;
use super::gate;
use crate::coverage::model::Totals;
use crate::lit::result_code::ResultCode;
use crate::store::manifest::{LossKind, RunManifest};
use crate::store::outcome::RunOutcome;

/// Determines the color of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Info,
    Success,
    Warning,
    Error,
}

impl From<RunOutcome> for Severity {
    fn from(outcome: RunOutcome) -> Self {
        match outcome {
            RunOutcome::Passed => Self::Success,
            RunOutcome::Incomplete | RunOutcome::Interrupted(_) => Self::Warning,
            RunOutcome::GateFailed
            | RunOutcome::CommandFailed
            | RunOutcome::TestsFailed
            | RunOutcome::InvalidUsage => Self::Error,
        }
    }
}

/// Describes an `outcome` of the run `manifest`, such as "2 tests failed".
pub fn describe_outcome(outcome: RunOutcome, manifest: &RunManifest) -> String {
    match outcome {
        RunOutcome::Passed => "passed".into(),
        RunOutcome::Incomplete => "the run is incomplete".into(),
        RunOutcome::GateFailed => "the coverage gate failed".into(),
        RunOutcome::CommandFailed | RunOutcome::InvalidUsage => "the command failed".into(),
        RunOutcome::TestsFailed => {
            let failed_tests = manifest.tests.iter().filter(|test| test.fails_run);
            format!("{} failed", format_count(failed_tests.count(), "test"))
        }
        RunOutcome::Interrupted(_) => "the run was interrupted".into(),
    }
}

/// Returns the number of tests with each verdict: `PASS`, then failures, then the others.
pub fn count_verdicts(manifest: &RunManifest) -> Vec<(&ResultCode, usize)> {
    let mut counts = BTreeMap::<_, usize>::new();
    for test in &manifest.tests {
        let sort_key = (test.verdict != ResultCode::Pass, !test.failed);
        *counts.entry((sort_key, &test.verdict)).or_default() += 1;
    }
    counts
        .into_iter()
        .map(|((_, verdict), count)| (verdict, count))
        .collect()
}

/// Returns a text such as "92 tests: 70 PASS, 16 FAIL".
pub fn format_test_counts(manifest: &RunManifest) -> String {
    let total = format_count(manifest.tests.len(), "test");
    if manifest.tests.is_empty() {
        return total;
    }
    let counts = count_verdicts(manifest).into_iter();
    format!(
        "{total}: {}",
        counts
            .map(|(verdict, count)| format!("{count} {verdict}"))
            .join(", ")
    )
}

/// Returns a text such as "lines 50.0% (1/2), functions ...".
pub fn format_coverage(manifest: &RunManifest) -> String {
    let Some(Totals {
        lines,
        functions,
        branches,
        mcdc,
    }) = manifest.coverage
    else {
        return "none measured".into();
    };
    let mut text = format!("lines {lines}, functions {functions}, branches {branches}");
    if mcdc.total > 0 {
        text += &format!(", MC/DC {mcdc}");
    }
    if count_omitted_tests(manifest) > 0 {
        text += " (partial)";
    }
    text
}

/// Returns a text such as "lines -1.25, functions +0.00 (percentage points)", if the run was compared
/// with a baseline and both are complete.
pub fn format_baseline_changes(manifest: &RunManifest) -> Option<String> {
    let baseline = manifest.gate.as_ref()?.baseline.as_ref()?;
    let changes = gate::list_total_changes(baseline).into_iter();
    let mut changes = changes.filter(|change| !change.delta.is_empty()).peekable();
    changes.peek()?;
    let text = changes
        .map(|change| format!("{} {}", change.label, change.delta))
        .join(", ");
    Some(format!("{text} (percentage points)"))
}

/// Returns the number of tests that `--select-from` did not select.
pub fn count_omitted_tests(manifest: &RunManifest) -> usize {
    let selection = manifest.selection.as_ref();
    selection.map_or(0, |selection| {
        selection.total.saturating_sub(selection.selected)
    })
}

/// Describes the effect of `--select-from`, if the run used it.
pub fn describe_selection(manifest: &RunManifest) -> Option<String> {
    let selection = manifest.selection.as_ref()?;
    let total = format_count(selection.total, "test");
    let mut text = format!("{} of {total} selected", selection.selected);
    let omitted_count = count_omitted_tests(manifest);
    if omitted_count > 0 {
        text += &format!(", {omitted_count} omitted; the coverage totals are partial");
    }
    if let Some(reason) = selection.fallback_reasons.first() {
        text += &format!("; {reason}");
    }
    Some(text)
}

/// Returns a text such as "3 killed by a signal, 1 timed out". Corrupt profiles are not counted,
/// because they are among the incomplete reasons.
pub fn format_profile_losses(manifest: &RunManifest) -> Option<String> {
    let mut counts = BTreeMap::<LossKind, usize>::new();
    for loss in &manifest.profile_losses {
        *counts.entry(loss.kind).or_default() += 1;
    }
    let mut parts = Vec::new();
    for (kind, count) in counts {
        let label = match kind {
            LossKind::Corrupt => continue,
            LossKind::Unmatched => "without a binary",
            LossKind::Signal => "killed by a signal",
            LossKind::Timeout => "timed out",
            LossKind::Empty => "empty",
            LossKind::Daemon => "outlived the run",
            LossKind::Redirected => "redirected by the test",
            LossKind::NoProfile => "not written",
        };
        parts.push(format!("{count} {label}"));
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}

/// Lists the command's failure, and the reasons why the run is incomplete.
pub fn list_run_errors(manifest: &RunManifest) -> Vec<String> {
    let mut errors = Vec::from_iter(
        manifest
            .command_failure
            .as_ref()
            .map(|it| it.reason.clone()),
    );
    errors.extend(manifest.list_incomplete_reasons());
    errors
}

/// Lists the reasons why the gate lacks data, except those that apply to the whole run.
pub fn list_gate_only_reasons(manifest: &RunManifest) -> Vec<String> {
    let run_reasons = rustc_hash::FxHashSet::from_iter(manifest.list_incomplete_reasons());
    let gate_reasons = manifest.gate.iter().flat_map(|gate| &gate.missing);
    gate_reasons
        .filter(|reason| !run_reasons.contains(*reason))
        .cloned()
        .collect()
}

/// Lists the notes of the run and of the gate.
pub fn list_notes(manifest: &RunManifest) -> Vec<&str> {
    let gate_notes = manifest.gate.iter().flat_map(|gate| &gate.notes);
    manifest
        .notes
        .iter()
        .chain(gate_notes)
        .map(String::as_str)
        .unique()
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::manifest::TestRecord;

    #[test]
    fn ignored_failure_does_not_change_outcome() {
        let test = TestRecord {
            verdict: ResultCode::Fail,
            failed: true,
            ..TestRecord::default()
        };
        let manifest = RunManifest {
            tests: vec![test],
            ..RunManifest::default()
        };
        assert_eq!(
            describe_outcome(manifest.compute_outcome(), &manifest),
            "passed"
        );
        assert_eq!(format_test_counts(&manifest), "1 test: 1 FAIL");
    }
}
