//! Evaluates the branches and the MC/DC conditions on the changed lines of one file.

use std::collections::BTreeMap;

use crate::coverage::model::{FileCoverage, OutcomeStatus, Ratio};
use crate::source::position::{SourceRange, SourceText};
use crate::store::gate_result::{FileResult, MissingOutcome, UncoveredCondition};

/// Returns the line of the first changed operand of a logical operator that is in no decision.
pub(super) fn find_unmeasured_decision(
    coverages: &[FileCoverage],
    source: &SourceText,
    is_changed: impl Fn(SourceRange) -> bool,
) -> Option<u32> {
    let is_operand = |range: SourceRange| {
        let text = source.as_str();
        let before = text
            .get(..source.get_offset(range.start))
            .unwrap_or_default();
        let after = text.get(source.get_offset(range.end)..).unwrap_or_default();
        let before = before
            .trim_end_matches(|character: char| character == '(' || character.is_whitespace());
        let after = after
            .trim_start_matches(|character: char| character == ')' || character.is_whitespace());
        // The `&&` of a reference precedes a name, which is never a branch.
        ["&&", "||"]
            .iter()
            .any(|operator| before.ends_with(operator) || after.starts_with(operator))
    };
    let decisions = coverages.iter().flat_map(|coverage| &coverage.decisions);
    let decisions: Vec<SourceRange> = decisions
        .map(|decision| decision.range)
        .filter(|&range| is_changed(range))
        .collect();
    let branches = coverages.iter().flat_map(|coverage| &coverage.branches);
    branches
        .filter(|branch| is_changed(branch.range) && compute_ratio(branch.outcomes).total > 0)
        .map(|branch| branch.range)
        .find(|&range| {
            is_operand(range) && !decisions.iter().any(|decision| decision.encloses(range))
        })
        .map(|range| range.start.line)
}

/// Keys the items of one mapping by their range. The items of one macro use share a range, and
/// differ in their ordinal.
fn key_by_range<T>(
    items: impl Iterator<Item = (SourceRange, T)>,
) -> Vec<((SourceRange, usize), T)> {
    let mut counts: BTreeMap<SourceRange, usize> = BTreeMap::new();
    let add_key = |(range, item)| {
        let count = counts.entry(range).or_default();
        *count += 1;
        ((range, *count), item)
    };
    items.map(add_key).collect()
}

fn merge_outcome(left: OutcomeStatus, right: OutcomeStatus) -> OutcomeStatus {
    match (left, right) {
        (OutcomeStatus::Excluded, _) | (_, OutcomeStatus::Covered) => right,
        _ => left,
    }
}

fn compute_ratio(statuses: impl IntoIterator<Item = OutcomeStatus>) -> Ratio {
    let counted = statuses
        .into_iter()
        .filter(|&status| status != OutcomeStatus::Excluded);
    counted
        .map(|status| status == OutcomeStatus::Covered)
        .collect()
}

/// `is_missing` has the true and the false outcome.
fn describe_condition(
    source: &SourceText,
    range: SourceRange,
    is_missing: [bool; 2],
) -> UncoveredCondition {
    UncoveredCondition {
        line: range.start.line,
        column: range.start.column,
        text: source.get_snippet(range),
        missing: match is_missing {
            [true, true] => MissingOutcome::Both,
            [true, false] => MissingOutcome::True,
            [false, true] => MissingOutcome::False,
            [false, false] => MissingOutcome::Independence,
        },
    }
}

/// Adds the branches on changed lines to `result`.
pub(super) fn add_branches(
    result: &mut FileResult,
    coverages: &[FileCoverage],
    source: &SourceText,
    is_changed: impl Fn(SourceRange) -> bool,
) {
    let mut branches = BTreeMap::new();
    for coverage in coverages {
        let changed = coverage
            .branches
            .iter()
            .filter(|branch| is_changed(branch.range));
        for (key, outcomes) in key_by_range(changed.map(|branch| (branch.range, branch.outcomes))) {
            let merged = branches.entry(key).or_insert(outcomes);
            *merged = [0, 1].map(|index| merge_outcome(merged[index], outcomes[index]));
        }
    }
    for ((range, _), outcomes) in branches {
        let ratio = compute_ratio(outcomes);
        result.branches += ratio;
        if ratio.covered < ratio.total {
            let is_missing = outcomes.map(|status| status == OutcomeStatus::Uncovered);
            result
                .uncovered_branches
                .push(describe_condition(source, range, is_missing));
            if ratio.covered > 0 {
                result.partial.push(range.start.line);
            }
        }
    }
    result.partial.dedup();
}

/// Adds the conditions of changed decisions to `result`.
/// A change to one condition can mask the others, so the whole decision counts.
pub(super) fn add_conditions(
    result: &mut FileResult,
    coverages: &[FileCoverage],
    source: &SourceText,
    is_changed: impl Fn(SourceRange) -> bool,
) {
    let mut conditions = BTreeMap::new();
    for coverage in coverages {
        let decisions = coverage
            .decisions
            .iter()
            .filter(|decision| is_changed(decision.range));
        let changed = decisions.flat_map(|decision| &decision.conditions);
        for (key, condition) in key_by_range(changed.map(|condition| (condition.range, condition)))
        {
            let (status, is_missing) = conditions
                .entry(key)
                .or_insert((condition.status, [true; 2]));
            *status = merge_outcome(*status, condition.status);
            *is_missing = [0, 1].map(|index| is_missing[index] && condition.counts[index] == 0);
        }
    }
    for ((range, _), (status, is_missing)) in conditions {
        result.mcdc += compute_ratio([status]);
        if status == OutcomeStatus::Uncovered {
            result
                .uncovered_conditions
                .push(describe_condition(source, range, is_missing));
        }
    }
}
