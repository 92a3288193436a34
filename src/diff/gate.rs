//! Evaluates the gate. Missing evidence makes the result incomplete, and never makes it pass.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rayon::prelude::*;

use super::baseline::{compare_with_baseline, compute_totals, is_selected_run};
use super::checkout::Checkout;
use super::context::DiffContext;
use super::patch_coverage::{FileEvaluation, evaluate_change};
use super::staleness::{check_staleness, list_changes_since_run};
use crate::coverage::index::CoverageIndex;
use crate::source::lexer::Language;
use crate::source::patch::FileChange;
use crate::store::gate_result::GateResult;

/// The maximum number of messages about single files, in `missing` and in `notes`.
const MAX_FILE_MESSAGE_COUNT: usize = 50;

/// The criteria of the gate. Minimums are percentages.
#[derive(Clone, Debug)]
pub struct GateCriteria {
    pub min_patch: f64,
    pub min_patch_branches: Option<f64>,
    pub min_patch_mcdc: Option<f64>,
    pub min_total: Option<f64>,
    /// The output directory of a run of the base branch.
    pub baseline: Option<PathBuf>,
    pub max_lost_lines: Option<u64>,
}

impl GateCriteria {
    /// Returns a result that has these thresholds and no measurements.
    pub fn create_empty_result(&self, base: &str) -> GateResult {
        GateResult {
            base: base.to_owned(),
            min_patch: self.min_patch,
            min_patch_branches: self.min_patch_branches,
            min_patch_mcdc: self.min_patch_mcdc,
            min_total: self.min_total,
            max_lost_lines: self.max_lost_lines,
            ..GateResult::default()
        }
    }
}

pub fn evaluate_gate(context: &DiffContext, criteria: &GateCriteria) -> Result<GateResult> {
    let mut result = criteria.create_empty_result(&context.base);
    result.merge_base.clone_from(&context.merge_base);
    result.missing = context.manifest.list_incomplete_reasons();
    if !context.manifest.is_combined {
        let describe =
            |shard| format!("shard {shard} is missing; merge all shards with `litguard combine`");
        result.missing.extend(
            context
                .manifest
                .list_missing_shards()
                .into_iter()
                .map(describe),
        );
    }
    result.total_is_partial = is_selected_run(context.manifest);
    // A selection may contain no test that runs an instrumented binary.
    if context.index.is_none() && !result.total_is_partial {
        result.missing.push(
            "the run has no coverage data; build with -fprofile-instr-generate -fcoverage-mapping \
             and run the tests again"
                .into(),
        );
        return Ok(result);
    }

    let checkout = Checkout::new(context);
    let (patch, changes_since_run) = rayon::join(
        || context.repository.list_changes(&context.merge_base, None),
        || list_changes_since_run(&checkout),
    );
    let patch = patch?;
    let staleness = check_staleness(&checkout, &patch, changes_since_run?.as_deref())?;
    result.missing.extend(staleness.reasons);
    if staleness.is_build_outdated {
        return Ok(result);
    }

    result.total = compute_totals(context, context.index).lines;
    add_patch_coverage(&mut result, &checkout, &patch, &staleness.modified_paths)?;
    check_metric_availability(&mut result, context.index);
    if let Some(directory) = &criteria.baseline {
        add_baseline_comparison(&mut result, &checkout, directory, &staleness.modified_paths);
    }
    result.verdict = result.compute_verdict();
    Ok(result)
}

fn add_patch_coverage(
    result: &mut GateResult,
    checkout: &Checkout,
    patch: &[FileChange],
    stale_paths: &BTreeSet<String>,
) -> Result<()> {
    let evaluations: Vec<FileEvaluation> = patch
        .par_iter()
        .filter(|change| !stale_paths.contains(change.get_path().as_str()))
        .map(|change| evaluate_change(checkout, change))
        .collect::<Result<_>>()?;
    let mut missing = Vec::new();
    let mut notes = Vec::new();
    for evaluation in evaluations {
        missing.extend(evaluation.missing);
        notes.extend(evaluation.notes);
        let file = evaluation.result;
        if let Some(line) = evaluation.unmeasured_decision_line
            && result.min_patch_mcdc.is_some()
        {
            missing.push(format!(
                "min-patch-mcdc is set, but the decision at {}:{line} has no MC/DC data; build \
                 with -fcoverage-mcdc (clang 18 or later), and check the compiler's warnings",
                file.path
            ));
        }
        let line_ratio = file.get_line_ratio();
        if line_ratio.total + file.branches.total + file.mcdc.total > 0
            || !file.not_compiled.is_empty()
        {
            result.patch += line_ratio;
            result.patch_branches += file.branches;
            result.patch_mcdc += file.mcdc;
            result.files.push(file);
        }
    }
    result
        .files
        .sort_by(|left, right| left.path.cmp(&right.path));
    result.missing.extend(truncate_messages(missing));
    result.notes.extend(truncate_messages(notes));
    Ok(())
}

fn truncate_messages(mut messages: Vec<String>) -> Vec<String> {
    if messages.len() > MAX_FILE_MESSAGE_COUNT {
        let omitted_count = messages.len() - MAX_FILE_MESSAGE_COUNT;
        messages.truncate(MAX_FILE_MESSAGE_COUNT);
        messages.push(format!("{omitted_count} similar messages are omitted"));
    }
    messages
}

/// A threshold whose metric the run did not measure must not pass on an empty ratio.
fn check_metric_availability(result: &mut GateResult, index: Option<&CoverageIndex>) {
    if result.min_total.is_some() && result.total_is_partial {
        result.missing.push(
            "min-total cannot be checked, because --select-from omitted tests; run all tests, or \
             set min-total only for full runs"
                .into(),
        );
    }
    let files = index.map_or(&[][..], CoverageIndex::files);
    let is_rust = |path: &str| Language::from_path(path) == Some(Language::Rust);
    let has_rust_branches = || {
        files
            .iter()
            .any(|file| is_rust(&file.source.path) && file.totals.branches.total > 0)
    };
    if result.min_patch_branches.is_some()
        && result.files.iter().any(|file| is_rust(&file.path))
        && !has_rust_branches()
    {
        result.missing.push(
            "min-patch-branches is set, but the run has no branch data for Rust files; build with \
             nightly rustc and -Z coverage-options=branch, or remove the threshold"
                .into(),
        );
    }
}

/// An unusable baseline is missing data only if a threshold depends on it.
fn add_baseline_comparison(
    result: &mut GateResult,
    checkout: &Checkout,
    directory: &Path,
    stale_paths: &BTreeSet<String>,
) {
    let limitations = match compare_with_baseline(checkout, directory, stale_paths) {
        Ok(evaluation) => {
            result.baseline = Some(evaluation.comparison);
            result.lost_lines = evaluation.lost_lines;
            result.notes.extend(evaluation.notes);
            truncate_messages(evaluation.limitations)
        }
        Err(error) => vec![format!(
            "cannot use the baseline {}: {error:#}",
            directory.display()
        )],
    };
    match result.max_lost_lines {
        Some(_) => result.missing.extend(limitations),
        None => result.notes.extend(limitations),
    }
}
