//! The branches and MC/DC decisions of a file. The instantiations of a template share theirs.

use super::function::EvaluatedFunction;
use super::mcdc::find_covered_conditions;
use crate::coverage::model::{BranchCoverage, ConditionCoverage, DecisionCoverage, OutcomeStatus};
use crate::llvm::covmap::{Decision, PathId, Region, RegionKind};
use crate::source::position::{Position, SourceRange};

/// Attributes the regions of one function to the text that a reader sees.
struct RangeResolver<'a> {
    function: &'a EvaluatedFunction<'a>,
    /// For each file ID in a macro, the invocation that expands it.
    invocations: Vec<Option<&'a Region>>,
}

impl<'a> RangeResolver<'a> {
    fn new(function: &'a EvaluatedFunction<'a>) -> Self {
        let mut invocations = Vec::new();
        if function.mapping.paths.len() > 1 {
            invocations = function.mapping.list_expansions();
            // Only the regions of an included file can start at its first byte.
            for region in &function.mapping.regions {
                if region.range.start == Position::new(1, 1) {
                    invocations[region.file_id as usize] = None;
                }
            }
        }
        Self {
            function,
            invocations,
        }
    }

    /// Returns `range`, or the outermost macro invocation that contains it, if that is in `path`.
    fn resolve(
        &self,
        path: PathId,
        mut file_id: u32,
        mut range: SourceRange,
    ) -> Option<SourceRange> {
        for _ in 0..self.invocations.len() {
            let Some(invocation) = self.invocations[file_id as usize] else {
                break;
            };
            (file_id, range) = (invocation.file_id, invocation.range);
        }
        (self.function.mapping.get_path(file_id) == path).then_some(range)
    }
}

/// An item of one function. `ordinal` distinguishes the items of one macro invocation.
struct Numbered<T> {
    range: SourceRange,
    ordinal: usize,
    item: T,
}

/// Sorts and numbers the items of one function.
fn assign_ordinals<T>(items: &mut [Numbered<T>]) {
    items.sort_by_key(|item| item.range);
    for group in items.chunk_by_mut(|a, b| a.range == b.range) {
        for (ordinal, item) in group.iter_mut().enumerate() {
            item.ordinal = ordinal;
        }
    }
}

fn merge_instantiations<T>(mut items: Vec<Numbered<T>>, merge: impl Fn(&mut T, &T)) -> Vec<T> {
    items.sort_by_key(|item| (item.range, item.ordinal));
    items.dedup_by(|later, first| {
        let is_same = (later.range, later.ordinal) == (first.range, first.ordinal);
        if is_same {
            merge(&mut first.item, &later.item);
        }
        is_same
    });
    items.into_iter().map(|numbered| numbered.item).collect()
}

fn merge_status(status: &mut OutcomeStatus, other: OutcomeStatus) {
    if other == OutcomeStatus::Covered || *status == OutcomeStatus::Excluded {
        *status = other;
    }
}

fn add_counts(counts: &mut [u64; 2], other: [u64; 2]) {
    *counts = [0, 1].map(|outcome| counts[outcome].saturating_add(other[outcome]));
}

/// `starts_unreachable` returns whether the statement at a position in `path` is an unreachable
/// marker. An outcome that leads there is excluded.
pub fn evaluate_branches(
    path: PathId,
    functions: &[&EvaluatedFunction],
    starts_unreachable: impl Fn(Position) -> bool,
) -> Vec<BranchCoverage> {
    let mut branches = Vec::new();
    let mut is_excluded = Vec::new();
    for function in functions {
        let mapping = function.mapping;
        is_excluded.clear();
        is_excluded
            .extend((0..function.counters.len()).map(|index| mapping.is_constant_zero(index)));
        for region in function.list_line_regions(path) {
            if matches!(region.kind, RegionKind::Code | RegionKind::Expansion { .. })
                && function.get_counter(region).count == 0
                && starts_unreachable(region.range.start)
            {
                is_excluded[region.counter_index as usize] = true;
            }
        }
        let resolver = RangeResolver::new(function);
        let first_index = branches.len();
        for region in &mapping.regions {
            let Some(counters) = region.get_outcome_counters() else {
                continue;
            };
            let Some(range) = resolver.resolve(path, region.file_id, region.range) else {
                continue;
            };
            // A condition that is never true is a constant, as in `while (0)`.
            if mapping.is_constant_zero(counters[0]) {
                continue;
            }
            let counts = counters.map(|index| function.counters[index].count);
            let outcomes = counters.map(|index| match function.counters[index].count {
                0 if is_excluded[index] => OutcomeStatus::Excluded,
                0 => OutcomeStatus::Uncovered,
                _ => OutcomeStatus::Covered,
            });
            branches.push(Numbered {
                range,
                ordinal: 0,
                item: BranchCoverage {
                    range,
                    counts,
                    outcomes,
                },
            });
        }
        assign_ordinals(&mut branches[first_index..]);
    }
    let mut branches = merge_instantiations(branches, |branch, other| {
        add_counts(&mut branch.counts, other.counts);
        for (status, other) in branch.outcomes.iter_mut().zip(other.outcomes) {
            merge_status(status, other);
        }
    });
    branches.retain(|branch| branch.outcomes != [OutcomeStatus::Excluded; 2]);
    branches
}

/// A condition is covered if it is covered in any instantiation.
pub fn evaluate_decisions(path: PathId, functions: &[&EvaluatedFunction]) -> Vec<DecisionCoverage> {
    let mut decisions = Vec::new();
    for function in functions {
        if function.mapping.decisions.is_empty() {
            continue;
        }
        let resolver = RangeResolver::new(function);
        let first_index = decisions.len();
        for decision in &function.mapping.decisions {
            if let Some(range) = resolver.resolve(path, decision.file_id, decision.range) {
                let conditions = evaluate_conditions(path, &resolver, decision, range);
                decisions.push(Numbered {
                    range,
                    ordinal: 0,
                    item: DecisionCoverage { range, conditions },
                });
            }
        }
        assign_ordinals(&mut decisions[first_index..]);
    }
    merge_instantiations(decisions, |decision, other| {
        for (condition, other) in decision.conditions.iter_mut().zip(&other.conditions) {
            add_counts(&mut condition.counts, other.counts);
            merge_status(&mut condition.status, other.status);
        }
    })
}

fn evaluate_conditions(
    path: PathId,
    resolver: &RangeResolver,
    decision: &Decision,
    decision_range: SourceRange,
) -> Vec<ConditionCoverage> {
    let function = resolver.function;
    let mapping = function.mapping;
    let is_covered = find_covered_conditions(mapping, decision, function.bitmap);
    let mut conditions = Vec::new();
    for (condition, is_covered) in decision.conditions.iter().zip(is_covered) {
        let region = &mapping.regions[condition.region_index as usize];
        let counters = region.get_outcome_counters().unwrap_or_default();
        let is_folded = counters
            .iter()
            .any(|&index| mapping.is_constant_zero(index));
        let coverage = ConditionCoverage {
            range: resolver
                .resolve(path, region.file_id, region.range)
                .unwrap_or(decision_range),
            counts: counters.map(|index| function.counters[index].count),
            status: match (is_folded, is_covered) {
                (true, _) => OutcomeStatus::Excluded,
                (false, true) => OutcomeStatus::Covered,
                (false, false) => OutcomeStatus::Uncovered,
            },
        };
        conditions.push((condition.region_index, coverage));
    }
    conditions.sort_by_key(|(region_index, coverage)| (coverage.range.start, *region_index));
    conditions
        .into_iter()
        .map(|(_, coverage)| coverage)
        .collect()
}
