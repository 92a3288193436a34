//! The coverage mapping of one function: how its counters give a count to each source region.
//!
//! The index stores these types, so the order of their fields and variants is part of format 2.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::source::line_deltas::{self, impl_has_lines};
use crate::source::position::SourceRange;

/// The highest line number that a region may have. Evaluation takes memory for each line.
pub const MAX_LINE: u32 = 1 << 24;

/// An index into a table of source paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PathId(pub u32);

impl PathId {
    pub fn to_index(self) -> usize {
        self.0 as usize
    }
}

/// Each instantiation of a template is a function of its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionMapping {
    pub name: Arc<str>,
    pub name_ref: u64,
    pub hash: u64,
    /// The path of each file ID. Each macro expansion has a file ID of its own.
    pub paths: Vec<PathId>,
    /// Each expression refers only to earlier ones.
    pub expressions: Vec<CounterExpression>,
    /// The distinct counters that the regions use.
    pub region_counters: Vec<Counter>,
    #[serde(with = "line_deltas")]
    pub regions: Vec<Region>,
    pub decisions: Vec<Decision>,
    /// The number of profile counters that the function needs.
    pub counter_count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Counter {
    Zero,
    /// An index into the function's counters in the profile.
    Profile(u32),
    /// An index into [`FunctionMapping::expressions`].
    Expression(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CounterExpression {
    pub left: Counter,
    pub right: Counter,
    pub is_subtraction: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    pub kind: RegionKind,
    pub file_id: u32,
    pub range: SourceRange,
    /// An index into [`FunctionMapping::region_counters`]. For a branch, it counts true.
    pub counter_index: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RegionKind {
    Code,
    /// A macro invocation or an `#include`, whose regions have `file_id`.
    Expansion {
        file_id: u32,
    },
    Skipped,
    /// Whitespace between statements.
    Gap,
    Branch {
        false_counter_index: u32,
    },
}

/// An MC/DC decision: a Boolean expression with several conditions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    pub file_id: u32,
    pub range: SourceRange,
    /// For clang 18, the byte at which its test vectors start in the function's bitmap. From
    /// clang 19, the bit at which they end.
    pub bitmap_index: u32,
    /// Indexed by condition ID. Evaluation starts with condition 0.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    /// The index of its branch region.
    pub region_index: u32,
    /// The condition ID that is evaluated after true and after false. `None` ends the decision.
    pub successors: [Option<u32>; 2],
}

impl_has_lines!(Region: range.start.line, range.end.line);

impl Region {
    pub fn is_branch(&self) -> bool {
        matches!(self.kind, RegionKind::Branch { .. })
    }

    /// Returns the counter indexes of the true and the false outcome of a branch.
    pub fn get_outcome_counters(&self) -> Option<[usize; 2]> {
        match self.kind {
            RegionKind::Branch {
                false_counter_index,
            } => Some([self.counter_index as usize, false_counter_index as usize]),
            _ => None,
        }
    }
}

impl Counter {
    /// Returns 0 for an index that is out of range.
    pub fn get_value(self, profile_counters: &[u64], expression_values: &[u64]) -> u64 {
        let value = match self {
            Self::Zero => None,
            Self::Profile(index) => profile_counters.get(index as usize),
            Self::Expression(index) => expression_values.get(index as usize),
        };
        value.copied().unwrap_or(0)
    }
}

impl FunctionMapping {
    /// Replaces `values` with the value of each expression. Subtraction wraps, as in llvm-cov.
    pub fn evaluate_expressions(&self, profile_counters: &[u64], values: &mut Vec<u64>) {
        values.clear();
        for expression in &self.expressions {
            let left = expression.left.get_value(profile_counters, values);
            let right = expression.right.get_value(profile_counters, values);
            values.push(if expression.is_subtraction {
                left.wrapping_sub(right)
            } else {
                left.wrapping_add(right)
            });
        }
    }

    /// Returns the value of each region counter.
    pub fn evaluate_region_counters(&self, profile_counters: &[u64]) -> Vec<u64> {
        let mut values = Vec::with_capacity(self.expressions.len());
        self.evaluate_expressions(profile_counters, &mut values);
        self.region_counters
            .iter()
            .map(|counter| counter.get_value(profile_counters, &values))
            .collect()
    }

    /// Returns whether the compiler emitted no code for the function.
    pub fn has_no_counters(&self) -> bool {
        self.region_counters == [Counter::Zero]
    }

    /// A translation unit emits a dummy record for an inline function that it does not use.
    pub fn is_dummy(&self) -> bool {
        self.hash == 0 && self.paths.len() == 1 && self.regions.len() == 1 && self.has_no_counters()
    }

    /// Returns whether the count of `counter_index` is 0 in every execution.
    pub fn is_constant_zero(&self, counter_index: usize) -> bool {
        self.region_counters[counter_index] == Counter::Zero
    }

    /// Returns the region whose count is the function's.
    pub fn find_entry_region(&self) -> Option<&Region> {
        self.regions.iter().find(|region| !region.is_branch())
    }

    pub fn get_path(&self, file_id: u32) -> PathId {
        self.paths[file_id as usize]
    }

    /// Returns for each file ID the region that expands it.
    pub fn list_expansions(&self) -> Vec<Option<&Region>> {
        let mut expansions = vec![None; self.paths.len()];
        for region in &self.regions {
            if let RegionKind::Expansion { file_id } = region.kind {
                expansions[file_id as usize] = Some(region);
            }
        }
        expansions
    }

    /// Returns the first file ID that no region expands: that of the function's own text.
    pub fn find_main_file_id(&self) -> Option<u32> {
        let expands_first_file =
            |region: &Region| region.kind == RegionKind::Expansion { file_id: 0 };
        if !self.paths.is_empty() && !self.regions.iter().any(expands_first_file) {
            return Some(0);
        }
        let index = self.list_expansions().iter().position(Option::is_none)?;
        Some(index as u32)
    }

    /// Returns whether every index is in range and no file ID is expanded twice. The other methods
    /// and the evaluation rely on that.
    pub fn is_valid(&self, path_count: usize) -> bool {
        let file_count = self.paths.len() as u32;
        let counter_count = self.region_counters.len() as u32;
        let mut is_expanded = vec![false; self.paths.len()];
        let is_valid_region = |region: &Region| {
            let is_valid_kind = match region.kind {
                RegionKind::Expansion { file_id } => is_expanded
                    .get_mut(file_id as usize)
                    .is_some_and(|is_expanded| !std::mem::replace(is_expanded, true)),
                RegionKind::Branch {
                    false_counter_index,
                } => false_counter_index < counter_count,
                _ => true,
            };
            is_valid_kind
                && region.file_id < file_count
                && region.counter_index < counter_count
                && region.range.start <= region.range.end
                && region.range.end.line <= MAX_LINE
        };
        let is_valid_decision = |decision: &Decision| {
            let is_valid_condition = |condition: &Condition| {
                let mut successors = condition.successors.iter().flatten();
                let region = self.regions.get(condition.region_index as usize);
                region.is_some_and(Region::is_branch)
                    && successors.all(|&id| (id as usize) < decision.conditions.len())
            };
            decision.file_id < file_count
                && !decision.conditions.is_empty()
                && decision.conditions.iter().all(is_valid_condition)
        };
        self.paths.iter().all(|path| path.to_index() < path_count)
            && self.regions.iter().all(is_valid_region)
            && self.decisions.iter().all(is_valid_decision)
    }
}
