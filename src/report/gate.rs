//! The gate's result as plain text. The other reports share this wording.

use std::fmt::Write;

use itertools::Itertools;

use crate::coverage::model::Ratio;
use crate::store::gate_result::{
    BaselineComparison, CheckStatus, FileResult, GateResult, GateVerdict, LostLineGroup, Metric,
    MissingOutcome, ThresholdCheck, UncoveredCondition,
};

/// Returns a line such as `failed: patch coverage 50.0% (1/2), minimum 80%`.
pub fn format_headline(result: &GateResult) -> String {
    let verdict = match result.verdict {
        GateVerdict::Passed => "passed",
        GateVerdict::Failed => "failed",
        GateVerdict::Incomplete => "lacks data",
    };
    let qualifier = if result.informational {
        " (informational)"
    } else {
        ""
    };
    let checks = result.list_checks();
    let mut clauses = checks.iter().map(|check| format_check(result, check));
    format!("{verdict}{qualifier}: {}", clauses.join("; "))
}

fn format_check(result: &GateResult, check: &ThresholdCheck) -> String {
    let label = check.metric.get_label();
    if check.metric == Metric::PatchLines && result.patch.total == 0 {
        return match result.verdict {
            GateVerdict::Incomplete => "no changed line could be evaluated".into(),
            _ => "no executable line changed".into(),
        };
    }
    match check.status {
        CheckStatus::Skipped => format!("{label} not checked"),
        _ => format!("{label} {}, {}", check.measured, check.threshold),
    }
}

/// Formats sorted line numbers as `3, 7-9`.
pub fn format_line_ranges(lines: &[u32]) -> String {
    let format_range = |range: &[u32]| match range {
        [first, .., last] => format!("{first}-{last}"),
        _ => range[0].to_string(),
    };
    let ranges = lines.chunk_by(|&line, &next| line.checked_add(1) == Some(next));
    ranges.map(format_range).join(", ")
}

pub fn describe_missing_outcome(missing: MissingOutcome) -> &'static str {
    match missing {
        MissingOutcome::True => "is never true",
        MissingOutcome::False => "is never false",
        MissingOutcome::Both => "is never evaluated",
        MissingOutcome::Independence => "never determines the result by itself",
    }
}

/// Returns a clause such as ``"`a < 7` is never false"``.
pub fn format_condition(condition: &UncoveredCondition) -> String {
    let subject = match condition.text.as_str() {
        "" => "a condition".to_owned(),
        text => format!("`{text}`"),
    };
    format!("{subject} {}", describe_missing_outcome(condition.missing))
}

/// Returns the names of the group's tests, and the number of those that it omits.
pub fn format_tests(group: &LostLineGroup) -> String {
    match group.test_count.saturating_sub(group.tests.len()) {
        0 => group.tests.join(", "),
        omitted_count => format!("{} and {omitted_count} more", group.tests.join(", ")),
    }
}

/// One total in the baseline and in this run.
pub struct TotalChange {
    pub label: &'static str,
    pub before: Ratio,
    pub after: Ratio,
    /// In percentage points, such as `-1.25`. Empty if the totals are not comparable.
    pub delta: String,
}

/// Returns the totals that at least one of the two runs measured.
pub fn list_total_changes(comparison: &BaselineComparison) -> Vec<TotalChange> {
    let BaselineComparison { before, after, .. } = comparison;
    let totals = [
        ("lines", before.lines, after.lines),
        ("functions", before.functions, after.functions),
        ("branches", before.branches, after.branches),
        ("MC/DC", before.mcdc, after.mcdc),
    ];
    let mut changes = Vec::new();
    for (label, before, after) in totals {
        let delta = match (before.percent(), after.percent()) {
            (None, None) => continue,
            (Some(before), Some(after)) if !comparison.is_partial => {
                format!("{:+.2}", after - before)
            }
            _ => String::new(),
        };
        changes.push(TotalChange {
            label,
            before,
            after,
            delta,
        });
    }
    changes
}

/// Returns the findings for each file, the comparison with the baseline and the notes. The
/// messages in `missing` are not included.
pub fn format_details(result: &GateResult) -> String {
    let write_details = |output: &mut std::fmt::Formatter| {
        for file in &result.files {
            write_file(output, file)?;
        }
        write_baseline(output, result)?;
        for note in &result.notes {
            writeln!(output, "note: {note}")?;
        }
        Ok(())
    };
    std::fmt::from_fn(write_details).to_string()
}

fn write_file(output: &mut impl Write, file: &FileResult) -> std::fmt::Result {
    match file.get_line_ratio() {
        Ratio { total: 0, .. } => writeln!(output, "{}: no executable line changed", file.path)?,
        ratio => writeln!(output, "{}: {ratio}", file.path)?,
    }
    for (label, lines) in [
        ("uncovered lines", &file.uncovered),
        ("not compiled", &file.not_compiled),
    ] {
        if !lines.is_empty() {
            writeln!(output, "  {label}: {}", format_line_ranges(lines))?;
        }
    }
    for (label, conditions) in [
        ("branch", &file.uncovered_branches),
        ("MC/DC", &file.uncovered_conditions),
    ] {
        // A condition on an uncovered line adds no information.
        let is_executed = |condition: &&UncoveredCondition| {
            file.uncovered.binary_search(&condition.line).is_err()
        };
        for condition in conditions.iter().filter(is_executed) {
            let UncoveredCondition { line, column, .. } = condition;
            writeln!(
                output,
                "  {label} at {line}:{column}: {}",
                format_condition(condition)
            )?;
        }
    }
    // Results of release 0.1.0 have only the line numbers.
    if file.uncovered_branches.is_empty() && !file.partial.is_empty() {
        writeln!(
            output,
            "  partially covered branches: {}",
            format_line_ranges(&file.partial)
        )?;
    }
    Ok(())
}

fn write_baseline(output: &mut impl Write, result: &GateResult) -> std::fmt::Result {
    for file in &result.lost_lines {
        writeln!(output, "{}: unchanged lines lost their coverage", file.path)?;
        for group in &file.groups {
            let lines = format_line_ranges(&group.lines);
            writeln!(
                output,
                "  {lines}: previously executed by {}",
                format_tests(group)
            )?;
        }
    }
    let Some(comparison) = &result.baseline else {
        return Ok(());
    };
    let qualifier = if comparison.is_partial {
        " (partial: not all tests ran)"
    } else {
        ""
    };
    writeln!(
        output,
        "totals since baseline {:.12}{qualifier}:",
        comparison.revision
    )?;
    for TotalChange {
        label,
        before,
        after,
        delta,
    } in list_total_changes(comparison)
    {
        let line = format!("  {label}: {before} -> {after} {delta}");
        writeln!(output, "{}", line.trim_end())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_ranges_join_consecutive_lines() {
        assert_eq!(format_line_ranges(&[3, 7, 8, 9]), "3, 7-9");
    }

    #[test]
    fn headline_names_every_threshold() {
        let result = GateResult {
            verdict: GateVerdict::Failed,
            patch: Ratio {
                covered: 1,
                total: 2,
            },
            min_patch: 80.0,
            min_total: Some(70.0),
            total_is_partial: true,
            ..GateResult::default()
        };
        assert_eq!(
            format_headline(&result),
            "failed: patch coverage 50.0% (1/2), minimum 80%; total coverage not checked"
        );
    }

    #[test]
    fn partial_totals_have_no_delta() {
        let mut comparison = BaselineComparison::default();
        comparison.before.lines = Ratio {
            covered: 8,
            total: 8,
        };
        comparison.after.lines = Ratio {
            covered: 3,
            total: 8,
        };
        assert_eq!(list_total_changes(&comparison)[0].delta, "-62.50");
        comparison.is_partial = true;
        assert_eq!(list_total_changes(&comparison)[0].delta, "");
    }
}
