//! Evaluates the changed lines of one file.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};

use super::changed_lines::find_changed_lines;
use super::checkout::Checkout;
use super::condition_coverage::{add_branches, add_conditions, find_unmeasured_decision};
use crate::coverage::line_rules::classify_unmapped_file;
use crate::coverage::model::{FileCoverage, LineCoverage, LineReason, LineStatus};
use crate::source::lexer::Language;
use crate::source::masked::MaskedSource;
use crate::source::patch::{EntryKind, FileChange};
use crate::source::position::{SourceRange, SourceText};
use crate::store::gate_result::FileResult;
use crate::sys::fs::decode_text;

#[derive(Default)]
pub(super) struct FileEvaluation {
    pub result: FileResult,
    /// Why some changed lines cannot be evaluated, each with the next step.
    pub missing: Vec<String>,
    /// Why lines that llvm-cov shows as executed are uncovered.
    pub notes: Vec<String>,
    /// The first changed `&&` or `||` that has branches but no MC/DC record.
    pub unmeasured_decision_line: Option<u32>,
}

impl FileEvaluation {
    fn from_missing_data(reason: String) -> Self {
        Self {
            missing: vec![reason],
            ..Self::default()
        }
    }
}

/// Returns an empty evaluation if the change is not subject to the gate.
pub(super) fn evaluate_change(checkout: &Checkout, change: &FileChange) -> Result<FileEvaluation> {
    let context = checkout.context;
    let Some(path) = &change.new_path else {
        return Ok(FileEvaluation::default());
    };
    if change.kind == EntryKind::Submodule
        && !change.is_untracked
        && !context.ignore.matches_directory(path)
    {
        return Ok(FileEvaluation::from_missing_data(format!(
            "submodule {path} changed, but its old or new commit is not available; run `git \
             submodule update --init` and fetch its history, or add an ignore glob"
        )));
    }
    let entries = checkout.get_entries(path);
    let language = Language::from_path(path);
    if change.kind != EntryKind::File
        || change.hunks.is_empty()
        || entries.is_empty() && language.is_none()
        || context.ignore.matches(path)
        || change.is_untracked && checkout.artifacts.is_artifact(path)?
        || checkout.is_test_file(path)?
    {
        return Ok(FileEvaluation::default());
    }

    let content = context.repository.read_file(path.as_path())?;
    let content = content.with_context(|| format!("{path} was deleted while the gate ran"))?;
    let (text, ranges) = find_changed_lines(&decode_text(&content), &change.hunks);
    let masked = MaskedSource::new(&text, path);
    let changed_lines: BTreeSet<u32> = ranges
        .iter()
        .flat_map(|range| masked.list_code_lines(range))
        .collect();
    let coverages = match context.index {
        Some(index) if !entries.is_empty() => {
            let coverages = entries.iter().map(|entry| index.read_coverage(entry));
            coverages.collect::<Result<Vec<_>>>()?
        }
        _ if language == Some(Language::Header) && checkout.is_unmapped_input(path) => {
            vec![classify_unmapped_file(path, &text)]
        }
        _ => {
            return Ok(evaluate_unmeasured_file(
                checkout,
                path,
                &masked,
                &changed_lines,
            ));
        }
    };
    Ok(evaluate_lines(path, &text, &coverages, &changed_lines))
}

/// A file that no mapping names lacks data, unless the change cannot contain executable code.
fn evaluate_unmeasured_file(
    checkout: &Checkout,
    path: &str,
    masked: &MaskedSource,
    changed_lines: &BTreeSet<u32>,
) -> FileEvaluation {
    let is_body_line = masked.mark_body_lines();
    let has_code = if Language::from_path(path) == Some(Language::TranslationUnit) {
        // A linked file with only data has no mapping.
        let is_linked_data = checkout.is_unmapped_input(path) && !is_body_line.contains(&true);
        !changed_lines.is_empty() && !is_linked_data
    } else {
        changed_lines
            .iter()
            .any(|&line| is_body_line.get(line as usize - 1) == Some(&true))
    };
    if !has_code {
        return FileEvaluation::default();
    }
    let hint = if checkout.is_unmapped_input(path) {
        "compile it with coverage"
    } else {
        "add a test that runs its binary, name that binary with --object"
    };
    FileEvaluation::from_missing_data(format!(
        "{path} changed but is not in the coverage mapping of any executed binary; {hint}, or add \
         an ignore glob"
    ))
}

/// Returns the lines of `coverages`, which describe one file. If they disagree about a line, any
/// execution makes it covered.
pub(super) fn merge_lines(coverages: &[FileCoverage]) -> BTreeMap<u32, &LineCoverage> {
    let get_priority = |line: &LineCoverage| match line.status {
        LineStatus::Covered => 4,
        LineStatus::Uncovered => 3,
        LineStatus::Unmeasured => 2,
        LineStatus::Excluded => 1,
        LineStatus::NotCompiled => 0,
    };
    let mut lines = BTreeMap::new();
    for line in coverages.iter().flat_map(|coverage| &coverage.lines) {
        let merged = lines.entry(line.number).or_insert(line);
        if get_priority(line) > get_priority(merged) {
            *merged = line;
        }
    }
    lines
}

fn evaluate_lines(
    path: &str,
    text: &str,
    coverages: &[FileCoverage],
    changed_lines: &BTreeSet<u32>,
) -> FileEvaluation {
    if let Some(line) = coverages
        .iter()
        .find_map(|coverage| coverage.unclosed_marker_line)
    {
        return FileEvaluation::from_missing_data(format!(
            "{path}:{line} starts an LCOV_EXCL range that does not end; add the STOP marker"
        ));
    }
    let mut evaluation = FileEvaluation::default();
    let result = &mut evaluation.result;
    result.path = path.to_owned();
    let mut previous_reason = None;
    for (number, line) in merge_lines(coverages) {
        if !changed_lines.contains(&number) {
            continue;
        }
        let explanation = line.reason.map_or_default(|reason| format!(": {reason}"));
        let is_new_reason = line.reason != previous_reason;
        previous_reason = line.reason;
        match line.status {
            LineStatus::Covered => result.covered.push(number),
            LineStatus::Uncovered => {
                result.uncovered.push(number);
                let is_surprising = matches!(
                    line.reason,
                    Some(LineReason::RacedCounters | LineReason::NotInstantiated)
                );
                if is_surprising && is_new_reason {
                    evaluation
                        .notes
                        .push(format!("{path}:{number} is uncovered{explanation}"));
                }
            }
            LineStatus::NotCompiled => result.not_compiled.push(number),
            LineStatus::Unmeasured if evaluation.missing.is_empty() => {
                evaluation
                    .missing
                    .push(format!("{path}:{number} was not measured{explanation}"));
            }
            LineStatus::Unmeasured | LineStatus::Excluded => {}
        }
    }
    let source = SourceText::new(text);
    let is_changed = |range: SourceRange| {
        changed_lines
            .range(range.start.line..)
            .next()
            .is_some_and(|&line| line <= range.end.line)
    };
    add_branches(result, coverages, &source, is_changed);
    add_conditions(result, coverages, &source, is_changed);
    evaluation.unmeasured_decision_line = find_unmeasured_decision(coverages, &source, is_changed);
    evaluation
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::coverage::model::{BranchCoverage, OutcomeStatus, Ratio, TestSetId};
    use crate::source::position::Position;
    use crate::store::gate_result::MissingOutcome;

    const TEXT: &str = "if (a < 7)\n  f();\ng();\n";

    fn create_coverage(statuses: &[LineStatus], outcomes: [OutcomeStatus; 2]) -> FileCoverage {
        let create_line = |(&status, number)| LineCoverage {
            number,
            count: 0,
            tests: TestSetId::EMPTY,
            status,
            reason: None,
        };
        let range = SourceRange {
            start: Position { line: 1, column: 5 },
            end: Position {
                line: 1,
                column: 10,
            },
        };
        FileCoverage {
            lines: statuses.iter().zip(1..).map(create_line).collect(),
            branches: vec![BranchCoverage {
                range,
                counts: [0; 2],
                outcomes,
            }],
            ..FileCoverage::default()
        }
    }

    fn evaluate(coverages: &[FileCoverage], changed_lines: &[u32]) -> FileEvaluation {
        evaluate_lines(
            "a.c",
            TEXT,
            coverages,
            &changed_lines.iter().copied().collect(),
        )
    }

    const NEVER_TRUE: [OutcomeStatus; 2] = [OutcomeStatus::Uncovered, OutcomeStatus::Covered];
    const NEVER_FALSE: [OutcomeStatus; 2] = [OutcomeStatus::Covered, OutcomeStatus::Uncovered];

    #[test]
    fn unchanged_lines_and_branches_do_not_count() {
        let coverage = create_coverage(&[LineStatus::Uncovered; 3], NEVER_TRUE);
        let result = evaluate(&[coverage], &[2]).result;
        assert_eq!((result.uncovered, result.branches.total), (vec![2], 0));
    }

    #[test]
    fn uncovered_branch_has_text_and_missing_outcome() {
        let result = evaluate(&[create_coverage(&[], NEVER_TRUE)], &[1]).result;
        let branch = &result.uncovered_branches[0];
        assert_eq!(
            (branch.text.as_str(), branch.missing),
            ("a < 7", MissingOutcome::True)
        );
    }

    #[test]
    fn executions_under_two_recorded_paths_are_merged() {
        let coverages = [
            create_coverage(&[LineStatus::Uncovered], NEVER_TRUE),
            create_coverage(&[LineStatus::Covered], NEVER_FALSE),
        ];
        let result = evaluate(&coverages, &[1]).result;
        assert_eq!(result.covered, [1]);
        assert_eq!(
            result.branches,
            Ratio {
                covered: 2,
                total: 2
            }
        );
    }

    #[test]
    fn unmeasured_line_is_missing_data() {
        let coverage = create_coverage(&[LineStatus::Covered, LineStatus::Unmeasured], NEVER_TRUE);
        assert_eq!(
            evaluate(&[coverage], &[1, 2]).missing,
            ["a.c:2 was not measured"]
        );
    }
}
