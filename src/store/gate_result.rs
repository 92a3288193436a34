//! The result of the gate, as stored in `run.json` and printed by `gate --format json`.

use serde::{Deserialize, Serialize};

use crate::coverage::model::{Ratio, Totals};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GateResult {
    pub verdict: GateVerdict,
    /// The result is reported, but does not affect the exit status.
    pub informational: bool,
    /// The base revision as the user wrote it.
    pub base: String,
    /// The merge base of `base` and `HEAD`.
    pub merge_base: String,
    /// The changed executable lines.
    pub patch: Ratio,
    pub min_patch: f64,
    /// The branch outcomes on changed lines.
    pub patch_branches: Ratio,
    pub min_patch_branches: Option<f64>,
    /// The MC/DC conditions of the decisions on changed lines.
    pub patch_mcdc: Ratio,
    pub min_patch_mcdc: Option<f64>,
    /// All executable lines of the project.
    pub total: Ratio,
    pub min_total: Option<f64>,
    /// The run omitted tests, so `total` does not describe the project.
    pub total_is_partial: bool,
    /// The changed files that have executable or skipped lines, sorted by path.
    pub files: Vec<FileResult>,
    /// Present if the run was compared with a baseline.
    pub baseline: Option<BaselineComparison>,
    /// Unchanged lines that the baseline covered and this run does not, sorted by path.
    pub lost_lines: Vec<LostLines>,
    pub max_lost_lines: Option<u64>,
    /// Why the gate lacks data. Each message names the next step.
    pub missing: Vec<String>,
    /// Remarks that do not affect the verdict.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GateVerdict {
    Passed,
    Failed,
    #[default]
    Incomplete,
}

/// The changed lines of one file. Line numbers are sorted and refer to the working tree.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileResult {
    /// Relative to the repository root.
    pub path: String,
    pub covered: Vec<u32>,
    pub uncovered: Vec<u32>,
    /// Lines with a branch of which only one outcome was taken.
    pub partial: Vec<u32>,
    /// Lines that the preprocessor skipped. They are outside every ratio.
    pub not_compiled: Vec<u32>,
    pub branches: Ratio,
    pub uncovered_branches: Vec<UncoveredCondition>,
    pub mcdc: Ratio,
    pub uncovered_conditions: Vec<UncoveredCondition>,
}

/// A branch with an outcome that no test took, or an MC/DC condition with no independence pair.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UncoveredCondition {
    pub line: u32,
    pub column: u32,
    /// The source text of the condition, on one line. Reports must escape it.
    pub text: String,
    pub missing: MissingOutcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MissingOutcome {
    True,
    False,
    /// The condition was never evaluated.
    Both,
    /// MC/DC only: both outcomes occurred, but the condition never decided the result by itself.
    Independence,
}

/// The project's totals in the baseline and in this run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BaselineComparison {
    /// The commit that the baseline measured.
    pub revision: String,
    pub before: Totals,
    pub after: Totals,
    /// One of the two runs omitted tests, so the totals are not comparable.
    pub is_partial: bool,
}

/// The unchanged lines of one file that lost their coverage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LostLines {
    pub path: String,
    /// Sorted line numbers in the working tree.
    pub lines: Vec<u32>,
    /// The same lines, grouped by the tests that executed them in the baseline.
    pub groups: Vec<LostLineGroup>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LostLineGroup {
    pub lines: Vec<u32>,
    /// The first [`LostLineGroup::MAX_TESTS`] test names, sorted.
    pub tests: Vec<String>,
    pub test_count: usize,
}

impl LostLineGroup {
    pub const MAX_TESTS: usize = 10;
}

/// A quantity that the gate compares with a threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    PatchLines,
    PatchBranches,
    PatchMcdc,
    TotalLines,
    LostLines,
}

impl Metric {
    /// The name in reports.
    pub const fn get_label(self) -> &'static str {
        match self {
            Self::PatchLines => "patch coverage",
            Self::PatchBranches => "patch branch coverage",
            Self::PatchMcdc => "patch MC/DC coverage",
            Self::TotalLines => "total coverage",
            Self::LostLines => "lines that lost coverage",
        }
    }

    /// The key of the threshold in `litguard.toml`, which is also the name of its flag.
    pub const fn get_setting(self) -> &'static str {
        match self {
            Self::PatchLines => "min-patch",
            Self::PatchBranches => "min-patch-branches",
            Self::PatchMcdc => "min-patch-mcdc",
            Self::TotalLines => "min-total",
            Self::LostLines => "max-lost-lines",
        }
    }
}

/// The comparison of one metric with its threshold.
#[derive(Clone, Debug, PartialEq)]
pub struct ThresholdCheck {
    pub metric: Metric,
    /// Such as `50.0% (1/2)` or `3`.
    pub measured: String,
    /// Such as `minimum 80%` or `maximum 0`.
    pub threshold: String,
    pub status: CheckStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckStatus {
    Passed,
    Failed,
    /// The run lacks the data for this metric.
    Skipped,
}

impl ThresholdCheck {
    fn from_ratio(metric: Metric, ratio: Ratio, minimum: f64) -> Self {
        // The tolerance absorbs rounding errors in percentages such as 29/100.
        let is_below = ratio
            .percent()
            .is_some_and(|percent| percent + 1e-9 < minimum);
        Self {
            metric,
            measured: ratio.to_string(),
            threshold: format!("minimum {minimum}%"),
            status: if is_below {
                CheckStatus::Failed
            } else {
                CheckStatus::Passed
            },
        }
    }
}

impl GateResult {
    /// Returns one check for each configured threshold. The first is always `min-patch`.
    pub fn list_checks(&self) -> Vec<ThresholdCheck> {
        let ratios = [
            (Metric::PatchLines, self.patch, Some(self.min_patch)),
            (
                Metric::PatchBranches,
                self.patch_branches,
                self.min_patch_branches,
            ),
            (Metric::PatchMcdc, self.patch_mcdc, self.min_patch_mcdc),
            (Metric::TotalLines, self.total, self.min_total),
        ];
        let mut checks = Vec::new();
        for (metric, ratio, minimum) in ratios {
            let Some(minimum) = minimum else { continue };
            let mut check = ThresholdCheck::from_ratio(metric, ratio, minimum);
            if metric == Metric::TotalLines && self.total_is_partial {
                check.status = CheckStatus::Skipped;
            }
            checks.push(check);
        }
        if let Some(maximum) = self.max_lost_lines {
            let lost_line_count = self.count_lost_lines();
            checks.push(ThresholdCheck {
                metric: Metric::LostLines,
                measured: lost_line_count.to_string(),
                threshold: format!("maximum {maximum}"),
                status: if self.baseline.is_none() {
                    CheckStatus::Skipped
                } else if lost_line_count > maximum {
                    CheckStatus::Failed
                } else {
                    CheckStatus::Passed
                },
            });
        }
        checks
    }

    pub fn count_lost_lines(&self) -> u64 {
        let counts = self.lost_lines.iter().map(|file| file.lines.len() as u64);
        counts.sum()
    }

    /// Derives the verdict from the checks and `missing`. A failed check takes precedence.
    pub fn compute_verdict(&self) -> GateVerdict {
        let checks = self.list_checks();
        if checks
            .iter()
            .any(|check| check.status == CheckStatus::Failed)
        {
            GateVerdict::Failed
        } else if self.missing.is_empty() {
            GateVerdict::Passed
        } else {
            GateVerdict::Incomplete
        }
    }
}

impl FileResult {
    pub fn get_line_ratio(&self) -> Ratio {
        Ratio {
            covered: self.covered.len() as u64,
            total: (self.covered.len() + self.uncovered.len()) as u64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_result(covered: u64, min_patch: f64) -> GateResult {
        GateResult {
            patch: Ratio {
                covered,
                total: 100,
            },
            min_patch,
            ..GateResult::default()
        }
    }

    #[test]
    fn ratio_equal_to_threshold_passes() {
        assert_eq!(
            create_result(29, 29.0).compute_verdict(),
            GateVerdict::Passed
        );
    }

    #[test]
    fn failed_check_overrides_missing_data() {
        let mut result = create_result(28, 29.0);
        result.missing.push("shard 2 of 2 is missing".into());
        assert_eq!(result.compute_verdict(), GateVerdict::Failed);
    }

    #[test]
    fn partial_total_is_not_compared_with_threshold() {
        let result = GateResult {
            total: Ratio {
                covered: 1,
                total: 100,
            },
            min_total: Some(50.0),
            total_is_partial: true,
            ..create_result(100, 80.0)
        };
        assert_eq!(result.list_checks()[1].status, CheckStatus::Skipped);
    }
}
