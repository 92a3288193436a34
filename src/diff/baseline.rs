//! Compares a run with a run of the base branch, and finds unchanged lines that lost coverage.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::checkout::Checkout;
use super::context::DiffContext;
use super::file_classifier::get_test_path;
use super::patch_coverage::merge_lines;
use crate::coverage::index::{CoverageIndex, FileEntry};
use crate::coverage::model::{FileCoverage, LineStatus, TestSetId, Totals};
use crate::source::line_map::LineMap;
use crate::store::RunDirectory;
use crate::store::gate_result::{BaselineComparison, LostLineGroup, LostLines};
use crate::store::manifest::RunManifest;

pub(super) struct BaselineEvaluation {
    pub comparison: BaselineComparison,
    pub lost_lines: Vec<LostLines>,
    /// Why more lines may have lost their coverage, each with the next step.
    pub limitations: Vec<String>,
    pub notes: Vec<String>,
}

/// Returns the totals of the project's files that are not ignored.
pub(super) fn compute_totals(context: &DiffContext, index: Option<&CoverageIndex>) -> Totals {
    let mut totals = Totals::default();
    for file in index.iter().flat_map(|index| index.files()) {
        if file.source.is_in_project && !context.ignore.matches(&file.source.path) {
            totals += file.totals;
        }
    }
    totals
}

/// `stale_paths` are the files that changed after the run; they are not compared.
pub(super) fn compare_with_baseline(
    checkout: &Checkout,
    directory: &Path,
    stale_paths: &BTreeSet<String>,
) -> Result<BaselineEvaluation> {
    let context = checkout.context;
    let baseline = RunDirectory::open(directory)?;
    let index = baseline.open_index()?.context("it has no coverage data")?;
    let manifest = baseline.manifest();
    let revision = manifest.source.revision.clone().unwrap_or_default();
    let line_map = match context.repository.resolve_commit(&revision)? {
        Some(commit) => Some(LineMap::new(
            context.repository.list_changes(&commit, None)?,
        )),
        None => None,
    };
    let comparer = FileComparer {
        checkout,
        manifest,
        index: &index,
        line_map,
        stale_paths,
    };
    let files = index.group_files_by_path().into_par_iter();
    let losses: Vec<FileLoss> = files
        .filter_map(|(path, entries)| comparer.compare_file(path, &entries).transpose())
        .collect::<Result<_>>()?;

    let omitted_tests = find_omitted_tests(context, manifest);
    let mut evaluation = BaselineEvaluation {
        comparison: BaselineComparison {
            before: compute_totals(context, Some(&index)),
            after: compute_totals(context, context.index),
            is_partial: !omitted_tests.is_empty()
                || manifest.tests.iter().any(|test| test.was_not_run()),
            revision,
        },
        lost_lines: Vec::new(),
        limitations: list_baseline_defects(context, manifest),
        notes: Vec::new(),
    };
    let mut undecided_count = 0;
    for loss in losses {
        let Some(lines_by_set) = loss.lines_by_set else {
            evaluation.limitations.push(format!(
                "{} cannot be compared with the baseline; fetch the baseline's revision, and \
                 record baselines without uncommitted changes",
                loss.path
            ));
            continue;
        };
        let mut file = LostLines {
            path: loss.path,
            ..LostLines::default()
        };
        for (set, lines) in lines_by_set {
            let units = index.find_tests([set])?;
            let tests: BTreeSet<&String> = units
                .iter()
                .flat_map(|unit| unit.get_test_names())
                .collect();
            if tests
                .iter()
                .any(|test| omitted_tests.contains(test.as_str()))
            {
                undecided_count += lines.len();
                continue;
            }
            file.lines.extend(&lines);
            file.groups.push(LostLineGroup {
                lines: lines.into_iter().collect(),
                test_count: tests.len(),
                tests: tests
                    .into_iter()
                    .take(LostLineGroup::MAX_TESTS)
                    .cloned()
                    .collect(),
            });
        }
        if !file.lines.is_empty() {
            file.lines.sort_unstable();
            file.groups.sort_by_key(|group| group.lines[0]);
            evaluation.lost_lines.push(file);
        }
    }
    evaluation
        .lost_lines
        .sort_by(|left, right| left.path.cmp(&right.path));

    // A test that the selection omitted is not affected by the change.
    if undecided_count > 0 && !is_selected_run(context.manifest) {
        evaluation.limitations.push(format!(
            "{undecided_count} lines were executed in the baseline by tests that did not run; run \
             the same tests as the baseline"
        ));
    }
    if evaluation.comparison.revision != context.merge_base {
        evaluation.notes.push(format!(
            "the baseline measured {:.12}, not the merge base {:.12}, so the comparison includes \
             the commits between them",
            evaluation.comparison.revision, context.merge_base
        ));
    }
    Ok(evaluation)
}

/// Returns whether `--select-from` omitted tests from the run.
pub(super) fn is_selected_run(manifest: &RunManifest) -> bool {
    let selection = manifest.selection.as_ref();
    selection.is_some_and(|selection| selection.selected < selection.total)
}

/// Returns the reasons why `baseline` may show less coverage than the base branch has.
fn list_baseline_defects(context: &DiffContext, baseline: &RunManifest) -> Vec<String> {
    let mut defects = baseline.list_incomplete_reasons();
    // Both runs may use the same filter.
    let skipped_now = context
        .manifest
        .tests
        .iter()
        .filter(|test| test.was_not_run());
    let skipped_now: FxHashSet<&String> = skipped_now.map(|test| &test.name).collect();
    let has_skipped_test = baseline
        .tests
        .iter()
        .any(|test| test.was_not_run() && !skipped_now.contains(&test.name));
    if has_skipped_test || !baseline.list_missing_shards().is_empty() {
        defects.push("it ran only some of the tests".into());
    }
    let outdated = baseline
        .source
        .build
        .as_ref()
        .and_then(|build| build.outdated.first());
    defects.extend(outdated.map(ToString::to_string));
    let revision = &baseline.source.revision;
    if *revision == context.manifest.source.revision
        && revision.as_ref() != Some(&context.merge_base)
    {
        defects.push("it measured the change itself".into());
    }
    let describe = |defect| {
        format!("the baseline is not reliable: {defect}; record it again on the base branch")
    };
    defects.into_iter().map(describe).collect()
}

/// Returns the baseline's tests that still exist but did not run.
fn find_omitted_tests<'a>(context: &DiffContext, baseline: &'a RunManifest) -> FxHashSet<&'a str> {
    let current = context.manifest;
    let tests = current.tests.iter();
    let was_not_run: FxHashMap<&str, bool> = tests
        .map(|test| (test.name.as_str(), test.was_not_run()))
        .collect();
    let executed_programs: FxHashSet<(&str, &str)> = (current.tests.iter())
        .filter(|test| !test.was_not_run())
        .filter_map(|test| {
            Some((
                current.suites[test.suite_index].name.as_str(),
                test.program_directory.as_deref()?,
            ))
        })
        .collect();
    let mut omitted = FxHashSet::default();
    for test in baseline.tests.iter().filter(|test| !test.was_not_run()) {
        let suite = &baseline.suites[test.suite_index];
        let is_omitted = match (was_not_run.get(test.name.as_str()), &test.program_directory) {
            (Some(&was_not_run), _) => was_not_run,
            // A GoogleTest test was deleted if the programs of its directory ran without it.
            (None, Some(directory)) => !executed_programs.contains(&(&suite.name, directory)),
            (None, None) => context
                .repository
                .get_root()
                .join(get_test_path(suite, test))
                .exists(),
        };
        if is_omitted {
            omitted.insert(test.name.as_str());
        }
    }
    omitted
}

/// The lines of one file that the baseline covered and the run does not.
struct FileLoss {
    /// The path in the working tree.
    path: String,
    /// Keyed by the baseline's test set. `None` if the line numbers cannot be mapped.
    lines_by_set: Option<BTreeMap<TestSetId, BTreeSet<u32>>>,
}

struct FileComparer<'a> {
    checkout: &'a Checkout<'a>,
    manifest: &'a RunManifest,
    index: &'a CoverageIndex,
    /// From the baseline's revision to the working tree. `None` if the clone lacks that revision.
    line_map: Option<LineMap>,
    stale_paths: &'a BTreeSet<String>,
}

impl FileComparer<'_> {
    fn compare_file(&self, old_path: &str, old_entries: &[&FileEntry]) -> Result<Option<FileLoss>> {
        let context = self.checkout.context;
        let old_source = &old_entries[0].source;
        let path = match &self.line_map {
            Some(line_map) => line_map.map_path(old_path),
            None => Some(old_path),
        };
        let Some(path) =
            path.filter(|path| !path.starts_with('/') && !self.stale_paths.contains(*path))
        else {
            return Ok(None);
        };
        let has_covered_lines = old_entries
            .iter()
            .any(|entry| entry.totals.lines.covered > 0);
        if !old_source.is_in_project || !has_covered_lines || context.ignore.matches(path) {
            return Ok(None);
        }
        let entries = self.checkout.get_entries(path);
        let digest = match entries.first() {
            Some(entry) => Some(entry.source.digest.clone()),
            None => context.repository.digest_file(Path::new(path))?,
        };
        let line_map = match (digest, &self.line_map) {
            (None, _) => return Ok(None),
            (Some(digest), _) if digest == old_source.digest => None,
            (_, Some(line_map)) if !self.manifest.source.uncommitted.contains_key(old_path) => {
                // git has no history for a generated file.
                if !line_map.is_changed(old_path) {
                    return Ok(None);
                }
                Some(line_map)
            }
            _ => {
                return Ok(Some(FileLoss {
                    path: path.into(),
                    lines_by_set: None,
                }));
            }
        };

        let old_coverages = read_coverages(Some(self.index), old_entries)?;
        let coverages = read_coverages(context.index, entries)?;
        let lines = merge_lines(&coverages);
        let mut lines_by_set: BTreeMap<TestSetId, BTreeSet<u32>> = BTreeMap::new();
        for (old_number, old_line) in merge_lines(&old_coverages) {
            let number = match line_map {
                Some(line_map) => line_map
                    .map_line(old_path, old_number)
                    .map(|(_, number)| number),
                None => Some(old_number),
            };
            // A file is not measured at all once no test runs its binary.
            if let Some(number) = number
                && old_line.status == LineStatus::Covered
                && (entries.is_empty()
                    || lines
                        .get(&number)
                        .is_some_and(|line| line.status == LineStatus::Uncovered))
            {
                lines_by_set
                    .entry(old_line.tests)
                    .or_default()
                    .insert(number);
            }
        }
        Ok(Some(FileLoss {
            path: path.into(),
            lines_by_set: Some(lines_by_set),
        }))
    }
}

fn read_coverages(
    index: Option<&CoverageIndex>,
    entries: &[&FileEntry],
) -> Result<Vec<FileCoverage>> {
    let Some(index) = index else {
        return Ok(Vec::new());
    };
    entries
        .iter()
        .map(|entry| index.read_coverage(entry))
        .collect()
}
