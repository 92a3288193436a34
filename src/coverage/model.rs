//! The coverage of a source file, as the gate, `who` and the reports see it.
//!
//! The index stores these types, so the order of their fields and variants is part of format 2.

use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::source::line_deltas::{self, impl_has_lines};
use crate::source::position::SourceRange;

/// A set of test units in the index.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct TestSetId(pub u32);

impl TestSetId {
    pub const EMPTY: Self = Self(0);

    pub fn to_index(self) -> usize {
        self.0 as usize
    }
}

/// An index into the list of test units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TestUnitId(pub u32);

/// What lit runs in one step, and therefore what owns profiles: a test or a GoogleTest shard.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TestUnit {
    pub name: String,
    /// For a GoogleTest shard, the lit names of its tests.
    pub members: Vec<String>,
}

impl TestUnit {
    pub fn get_test_names(&self) -> &[String] {
        if self.members.is_empty() {
            std::slice::from_ref(&self.name)
        } else {
            &self.members
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileCoverage {
    /// Sorted by number.
    #[serde(with = "line_deltas")]
    pub lines: Vec<LineCoverage>,
    /// Sorted by range.
    #[serde(with = "line_deltas")]
    pub branches: Vec<BranchCoverage>,
    /// Sorted by range.
    pub decisions: Vec<DecisionCoverage>,
    pub functions: Vec<FunctionCoverage>,
    /// The tests that ran a binary which contains the file.
    pub binary_tests: TestSetId,
    /// Whether a function of the file was compiled with different mappings.
    pub has_variants: bool,
    /// The line of an exclusion section that is never closed, and therefore excludes nothing.
    pub unclosed_marker_line: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LineCoverage {
    pub number: u32,
    pub count: u64,
    /// The tests that may have executed the line, whatever its status.
    pub tests: TestSetId,
    pub status: LineStatus,
    /// Why the status is not simply what llvm-cov's count implies.
    pub reason: Option<LineReason>,
}

/// Only `Covered` and `Uncovered` lines are in a ratio.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LineStatus {
    Covered,
    Uncovered,
    /// A marker excludes it, or it never ran and no test is expected to execute it.
    Excluded,
    /// The preprocessor, `if constexpr` or `#[cfg]` removed it.
    NotCompiled,
    /// It was compiled, but its binary has no mapping for it.
    Unmeasured,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
pub enum LineReason {
    #[strum(to_string = "an LCOV_EXCL marker excludes it")]
    Marker,
    #[strum(to_string = "it contains no statement")]
    NoStatement,
    #[strum(to_string = "it is unreachable")]
    Unreachable,
    #[strum(to_string = "it only produces debug output")]
    DebugOutput,
    #[strum(to_string = "its function is evaluated only at compile time")]
    CompileTimeOnly,
    #[strum(to_string = "its function is never instantiated")]
    NotInstantiated,
    #[strum(to_string = "it is in a macro argument, all or part of which never ran")]
    MacroArgument,
    #[strum(
        to_string = "its count is a difference of counters on which threads may have raced; build with -fprofile-update=atomic"
    )]
    RacedCounters,
    #[strum(
        to_string = "the linker dropped its coverage mapping, because a file of the same name has a static function of the same name; rename the file or the function"
    )]
    DuplicateName,
}

/// The status of a branch outcome or of an MC/DC condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OutcomeStatus {
    Covered,
    Uncovered,
    /// It is impossible, a marker excludes it, or it leads only to excluded code.
    Excluded,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BranchCoverage {
    /// The condition. For one inside a macro, the macro invocation.
    pub range: SourceRange,
    /// How often it was true and false.
    pub counts: [u64; 2],
    pub outcomes: [OutcomeStatus; 2],
}

/// An MC/DC decision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DecisionCoverage {
    pub range: SourceRange,
    /// In source order.
    pub conditions: Vec<ConditionCoverage>,
}

/// A condition is covered if two executions show that it alone changes its decision.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConditionCoverage {
    pub range: SourceRange,
    /// How often it was true and false.
    pub counts: [u64; 2],
    pub status: OutcomeStatus,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FunctionCoverage {
    /// The symbol, after `FILE:` for a local function. For a function that has no mapping, the
    /// identifier.
    pub name: String,
    /// LLVM's hash of the symbol, or 0 for a function that has no mapping.
    pub name_ref: u64,
    /// The body.
    pub range: SourceRange,
    pub count: u64,
    pub tests: TestSetId,
    /// Whether it is outside the ratio of functions.
    pub is_excluded: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub lines: Ratio,
    pub functions: Ratio,
    /// Branch outcomes.
    pub branches: Ratio,
    /// MC/DC conditions.
    #[serde(default)]
    pub mcdc: Ratio,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ratio {
    pub covered: u64,
    pub total: u64,
}

impl_has_lines!(LineCoverage: number);
impl_has_lines!(BranchCoverage: range.start.line, range.end.line);

impl FileCoverage {
    /// Counts each line and branch once, and the instantiations of a template as one function.
    pub fn compute_totals(&self) -> Totals {
        let mut totals = Totals::default();
        for line in &self.lines {
            if matches!(line.status, LineStatus::Covered | LineStatus::Uncovered) {
                totals.lines.add_item(line.status == LineStatus::Covered);
            }
        }
        for branch in &self.branches {
            totals.branches += branch.compute_ratio();
        }
        for decision in &self.decisions {
            totals.mcdc += decision.compute_ratio();
        }
        let instantiations = self.list_instantiations();
        for group in instantiations.chunk_by(|a, b| a.range.start == b.range.start) {
            let is_covered = group.iter().any(|function| function.count > 0);
            totals.functions.add_item(is_covered);
        }
        totals
    }

    /// Returns the functions that are not excluded, sorted by their start. The instantiations of a
    /// template have the same start.
    pub fn list_instantiations(&self) -> Vec<&FunctionCoverage> {
        let mut instantiations = Vec::from_iter(
            self.functions
                .iter()
                .filter(|function| !function.is_excluded),
        );
        instantiations.sort_by_key(|function| function.range.start);
        instantiations
    }

    /// Returns the lines whose numbers are in `first..=last`.
    pub fn get_lines_in(&self, first: u32, last: u32) -> &[LineCoverage] {
        let rest = &self.lines[self.lines.partition_point(|line| line.number < first)..];
        &rest[..rest.partition_point(|line| line.number <= last)]
    }
}

fn compute_outcome_ratio(statuses: impl IntoIterator<Item = OutcomeStatus>) -> Ratio {
    statuses
        .into_iter()
        .filter(|&status| status != OutcomeStatus::Excluded)
        .map(|status| status == OutcomeStatus::Covered)
        .collect()
}

/// Takes whether the true and the false outcome are missing.
fn describe_missing_outcomes(is_missing: [bool; 2]) -> Option<&'static str> {
    match is_missing {
        [true, true] => Some("never evaluated"),
        [true, false] => Some("never true"),
        [false, true] => Some("never false"),
        [false, false] => None,
    }
}

impl BranchCoverage {
    pub fn get_line(&self) -> u32 {
        self.range.start.line
    }

    pub fn compute_ratio(&self) -> Ratio {
        compute_outcome_ratio(self.outcomes)
    }

    /// Returns whether one outcome is covered and the other is uncovered.
    pub fn is_partial(&self) -> bool {
        self.outcomes.contains(&OutcomeStatus::Covered)
            && self.outcomes.contains(&OutcomeStatus::Uncovered)
    }

    /// Returns a phrase such as `never false`, if an outcome is uncovered.
    pub fn describe_missing(&self) -> Option<&'static str> {
        describe_missing_outcomes(
            self.outcomes
                .map(|outcome| outcome == OutcomeStatus::Uncovered),
        )
    }
}

impl DecisionCoverage {
    pub fn compute_ratio(&self) -> Ratio {
        compute_outcome_ratio(self.conditions.iter().map(|condition| condition.status))
    }
}

impl ConditionCoverage {
    /// Returns a phrase such as `never false`, if the condition is uncovered.
    pub fn describe_missing(&self) -> Option<&'static str> {
        (self.status == OutcomeStatus::Uncovered).then(|| {
            describe_missing_outcomes(self.counts.map(|count| count == 0))
                .unwrap_or("never changes the decision by itself")
        })
    }
}

impl Ratio {
    /// Returns `None` if `total` is 0.
    pub fn percent(self) -> Option<f64> {
        (self.total > 0).then(|| self.covered as f64 * 100.0 / self.total as f64)
    }

    /// Rounds down to 0.1, so that a percentage never appears to meet a threshold that it misses.
    pub fn round_percent(self) -> Option<f64> {
        Some((self.percent()? * 10.0 + 1e-9).floor() / 10.0)
    }

    pub fn add_item(&mut self, is_covered: bool) {
        self.covered += u64::from(is_covered);
        self.total += 1;
    }
}

impl fmt::Display for Ratio {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Some(rounded) = self.round_percent() else {
            return write!(formatter, "none");
        };
        write!(formatter, "{rounded:.1}% ({}/{})", self.covered, self.total)
    }
}

impl FromIterator<bool> for Ratio {
    fn from_iter<I: IntoIterator<Item = bool>>(items: I) -> Self {
        let mut ratio = Self::default();
        for is_covered in items {
            ratio.add_item(is_covered);
        }
        ratio
    }
}

impl AddAssign for Ratio {
    fn add_assign(&mut self, other: Self) {
        self.covered += other.covered;
        self.total += other.total;
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.lines += other.lines;
        self.functions += other.functions;
        self.branches += other.branches;
        self.mcdc += other.mcdc;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ratio_rounds_down() {
        let ratio = Ratio {
            covered: 1999,
            total: 2000,
        };
        assert_eq!(ratio.to_string(), "99.9% (1999/2000)");
    }

    #[test]
    fn excluded_outcome_is_neither_missing_nor_counted() {
        let branch = BranchCoverage {
            range: SourceRange::default(),
            counts: [3, 0],
            outcomes: [OutcomeStatus::Covered, OutcomeStatus::Excluded],
        };
        assert_eq!(branch.describe_missing(), None);
        assert_eq!(branch.compute_ratio().to_string(), "100.0% (1/1)");
    }
}
