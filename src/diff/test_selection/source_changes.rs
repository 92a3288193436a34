//! Maps the edits of source files to the baseline's sets of tests.

use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::changed_files::ChangedFile;
use crate::coverage::index::{CoverageIndex, FileEntry};
use crate::coverage::model::{FileCoverage, LineStatus, TestSetId};
use crate::diff::context::DiffContext;
use crate::diff::impact::{FunctionImpact, SourceDiff, SourceImpact};
use crate::source::digest::compute_digest;
use crate::source::lexer::Language;
use crate::source::patch::EntryKind;

/// The tests that the edits in one function body can affect.
pub struct EditedFunction {
    /// The function, its instantiations, and the lambdas in it.
    pub name_refs: Vec<u64>,
    /// The old lines through which the tests were found.
    pub lines: RangeInclusive<u32>,
    pub test_sets: Vec<TestSetId>,
}

#[derive(Default)]
pub struct SourceChange {
    /// Whether the file is in a coverage mapping.
    pub is_measured: bool,
    /// The tests that executed a binary whose coverage mapping has the file.
    pub binary_tests: Vec<TestSetId>,
    /// Why the baseline's line coverage does not apply. The fields below are then empty.
    pub limitation: Option<&'static str>,
    pub impact: SourceImpact,
    pub functions: Vec<EditedFunction>,
    pub old_identifiers: FxHashSet<Vec<u8>>,
}

impl EditedFunction {
    pub fn describe_reason(&self, path: &str) -> String {
        match (self.lines.start(), self.lines.end()) {
            (first, last) if first == last => format!("it executes {path}:{first}, which changed"),
            (first, last) => format!("it executes a changed part of {path}:{first}-{last}"),
        }
    }
}

impl SourceChange {
    /// Whether only comments and whitespace changed.
    pub fn is_empty(&self) -> bool {
        self.limitation.is_none() && self.impact == SourceImpact::default()
    }
}

/// Returns one entry for each of `files`, which is `None` unless the file is source code.
pub fn analyze_source_changes(
    context: &DiffContext,
    revision: &str,
    files: &[ChangedFile],
) -> Result<Vec<Option<SourceChange>>> {
    let measured_files = context
        .index
        .map_or_default(CoverageIndex::group_files_by_path);
    let get_entries = |file: &ChangedFile| {
        let path = file.change.old_path.as_ref().unwrap_or(file.get_path());
        measured_files
            .get(path.as_str())
            .map_or_default(Vec::as_slice)
    };
    let is_source = |file: &ChangedFile| {
        !get_entries(file).is_empty() || Language::from_path(file.get_path()).is_some()
    };
    let is_comparable = |file: &ChangedFile| is_source(file) && find_limitation(file).is_none();
    let read_blobs = |revision: &str, is_needed: &dyn Fn(&ChangedFile) -> bool| {
        let needed_files = files.iter().filter(|file| is_needed(file));
        let paths: Vec<&Path> = needed_files.map(|file| file.get_path().as_path()).collect();
        let mut blobs = context.repository.read_blobs(revision, &paths)?.into_iter();
        let get_blob = |file| is_needed(file).then(|| blobs.next()).flatten().flatten();
        anyhow::Ok(files.iter().map(get_blob).collect_vec())
    };
    let old_contents = read_blobs(revision, &is_comparable)?;
    let committed_contents = read_blobs(&context.merge_base, &|file| {
        is_comparable(file) && file.new_revision.is_some()
    })?;

    let analyze = |(file, old_content, committed_content): (&ChangedFile, Option<Vec<u8>>, _)| {
        if !is_source(file) {
            return Ok(None);
        }
        let new_content = match (&old_content, &file.new_revision) {
            (Some(_), None) => context.repository.read_file(file.get_path().as_path())?,
            _ => committed_content,
        };
        let contents = old_content.as_deref().zip(new_content.as_deref());
        analyze_file(context.index, file, get_entries(file), contents).map(Some)
    };
    (files, old_contents, committed_contents)
        .into_par_iter()
        .map(analyze)
        .collect()
}

fn find_limitation(file: &ChangedFile) -> Option<&'static str> {
    let change = &file.change;
    if file.was_uncommitted {
        Some("the baseline measured an uncommitted version of it")
    } else if change.old_path != change.new_path {
        Some("it was added, moved or deleted")
    } else if change.kind != EntryKind::File {
        Some("it is not a regular file")
    } else {
        None
    }
}

fn analyze_file(
    index: Option<&CoverageIndex>,
    file: &ChangedFile,
    entries: &[&FileEntry],
    contents: Option<(&[u8], &[u8])>,
) -> Result<SourceChange> {
    let mut coverages = Vec::new();
    if let Some(index) = index {
        for entry in entries {
            coverages.push(index.read_coverage(entry)?);
        }
    }
    let mut change = SourceChange {
        is_measured: !entries.is_empty(),
        binary_tests: coverages
            .iter()
            .map(|coverage| coverage.binary_tests)
            .collect(),
        ..SourceChange::default()
    };
    let Some((old_content, new_content)) = contents else {
        change.limitation = find_limitation(file).or(Some("git has no content for it"));
        return Ok(change);
    };
    let old_digest = compute_digest(old_content);
    let is_other_version =
        |entry: &&FileEntry| entry.source.is_stale || entry.source.digest != old_digest;
    if entries.iter().any(is_other_version) {
        change.limitation = Some("the baseline measured another version of it");
        return Ok(change);
    }

    let diff = SourceDiff::new(
        file.get_path(),
        old_content,
        new_content,
        &file.change.hunks,
    );
    let functions = coverages.iter().flat_map(|coverage| &coverage.functions);
    let functions = functions
        .sorted_by_key(|function| function.range.end)
        .collect_vec();
    let impact = diff.analyze(
        &functions
            .iter()
            .map(|function| function.range.end)
            .collect_vec(),
    );
    if impact != SourceImpact::default() && coverages.iter().any(|coverage| coverage.has_variants) {
        change.limitation = Some("it is compiled in several ways");
        return Ok(change);
    }
    for function in &impact.functions {
        let body_lines = &function.body_lines;
        let first = functions.partition_point(|other| other.range.end.line < *body_lines.start());
        let end = functions.partition_point(|other| other.range.end.line <= *body_lines.end());
        let mut edited = find_test_sets(function, &coverages);
        for measured in &functions[first..end] {
            edited.name_refs.push(measured.name_ref);
            if edited.lines == *body_lines {
                edited.test_sets.push(measured.tests);
            }
        }
        change.functions.push(edited);
    }
    change.impact = impact;
    change.old_identifiers = diff.list_old_identifiers();
    Ok(change)
}

/// Returns the tests of the anchor lines, or of the whole body if an anchor has no coverage data.
fn find_test_sets(function: &FunctionImpact, coverages: &[FileCoverage]) -> EditedFunction {
    let get_lines = |range: &RangeInclusive<u32>| {
        let (first, last) = (*range.start(), *range.end());
        coverages
            .iter()
            .flat_map(move |coverage| coverage.get_lines_in(first, last))
    };
    let has_data = |range: &RangeInclusive<u32>| {
        get_lines(range).any(|line| {
            !matches!(
                line.status,
                LineStatus::NotCompiled | LineStatus::Unmeasured
            )
        })
    };
    let ranges = match &function.anchor_lines {
        Some(ranges) if !ranges.is_empty() && ranges.iter().all(has_data) => ranges.as_slice(),
        _ => std::slice::from_ref(&function.body_lines),
    };
    let bounds = ranges
        .iter()
        .flat_map(|range| [*range.start(), *range.end()]);
    let (first, last) = bounds.minmax().into_option().unwrap_or_default();
    let test_sets = ranges.iter().flat_map(get_lines).map(|line| line.tests);
    EditedFunction {
        name_refs: Vec::new(),
        lines: first..=last,
        test_sets: test_sets.unique().collect(),
    }
}
