//! Assigns MC/DC conditions to their decisions, which the mapping relates only by position.

use super::function_mapping::{Condition, Decision, FunctionMapping, Region};
use crate::source::position::SourceRange;

pub struct DecisionRecord {
    pub file_id: u32,
    pub range: SourceRange,
    pub bitmap_index: u32,
    pub condition_count: u32,
}

pub struct ConditionRecord {
    pub region_index: u32,
    pub id: u32,
    pub successors: [Option<u32>; 2],
}

/// Gives each condition to the innermost decision that encloses it and still lacks its ID.
/// Decisions with equal ranges, as in one macro argument, are filled in order. Returns the
/// decisions that got all their conditions.
pub fn assign_conditions(
    function: &FunctionMapping,
    decisions: &[DecisionRecord],
    conditions: &[ConditionRecord],
) -> Vec<Decision> {
    if decisions.is_empty() {
        return Vec::new();
    }
    let expansions = function.list_expansions();
    let mut assigned: Vec<Vec<&ConditionRecord>> = vec![Vec::new(); decisions.len()];
    for condition in conditions {
        let branch = &function.regions[condition.region_index as usize];
        let find_decision = |region: &Region| {
            // The decisions are sorted by file ID and start.
            let key = (region.file_id, region.range.start);
            let end = decisions.partition_point(|other| (other.file_id, other.range.start) <= key);
            let mut best: Option<usize> = None;
            for index in (0..end).rev() {
                let decision = &decisions[index];
                if decision.file_id != region.file_id
                    || best.is_some_and(|best| decisions[best].range.start != decision.range.start)
                {
                    break;
                }
                if decision.range.encloses(region.range)
                    && condition.id < decision.condition_count
                    && assigned[index].iter().all(|other| other.id != condition.id)
                    && best.is_none_or(|best| decision.range.end <= decisions[best].range.end)
                {
                    best = Some(index);
                }
            }
            best
        };
        let enclosing_regions =
            std::iter::successors(Some(branch), |region| expansions[region.file_id as usize]);
        let decision = enclosing_regions
            .take(expansions.len())
            .find_map(find_decision);
        if let Some(index) = decision
            && branch.is_branch()
        {
            assigned[index].push(condition);
        }
    }
    decisions
        .iter()
        .zip(assigned)
        .filter_map(|(decision, conditions)| complete_decision(decision, conditions))
        .collect()
}

fn complete_decision(
    decision: &DecisionRecord,
    mut conditions: Vec<&ConditionRecord>,
) -> Option<Decision> {
    let mut successors = conditions.iter().flat_map(|condition| condition.successors);
    if conditions.is_empty()
        || conditions.len() != decision.condition_count as usize
        || successors.any(|id| id >= Some(decision.condition_count))
    {
        return None;
    }
    conditions.sort_unstable_by_key(|condition| condition.id);
    Some(Decision {
        file_id: decision.file_id,
        range: decision.range,
        bitmap_index: decision.bitmap_index,
        conditions: conditions
            .into_iter()
            .map(|condition| Condition {
                region_index: condition.region_index,
                successors: condition.successors,
            })
            .collect(),
    })
}
