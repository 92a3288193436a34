//! Orders a changed file's uncovered branches and MC/DC conditions for display.

use crate::store::gate_result::{FileResult, UncoveredCondition};

/// Returns each entry with the name of its kind, sorted by position. Entries on uncovered lines are
/// omitted, because the line itself is reported.
pub fn list_conditions(file: &FileResult) -> Vec<(&'static str, &UncoveredCondition)> {
    let branches = file
        .uncovered_branches
        .iter()
        .map(|branch| ("branch", branch));
    let conditions = file
        .uncovered_conditions
        .iter()
        .map(|it| ("MC/DC condition", it));
    let mut entries = Vec::from_iter(branches.chain(conditions));
    entries.retain(|(_, condition)| file.uncovered.binary_search(&condition.line).is_err());
    entries.sort_by_key(|(_, condition)| (condition.line, condition.column));
    entries
}
