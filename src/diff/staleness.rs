//! Checks that the binaries were built from the run's source, and that the working tree still has
//! that source and those tests.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;

use super::checkout::Checkout;
use super::file_classifier::is_lit_config;
use crate::source::patch::{FileChange, GitPath};
use crate::source::paths::is_possible_build_input;
use crate::store::source_state::BuildState;

/// The maximum number of paths that one message lists.
const MAX_LISTED_PATHS: usize = 5;

const REBUILD_HINT: &str = "build and run the tests again. If the binaries come from another job, \
    run `litguard stamp BUILD_DIRECTORY` in that job after the build";

#[derive(Default)]
pub(super) struct Staleness {
    /// Why the run does not describe the working tree, each with the next step.
    pub reasons: Vec<String>,
    /// The binaries were built from other source, so no line number is reliable.
    pub is_build_outdated: bool,
    /// The files that were modified after the run.
    pub modified_paths: BTreeSet<String>,
}

/// Returns the tracked files that differ from the run's revision, or `None` if the clone lacks it.
pub(super) fn list_changes_since_run(checkout: &Checkout) -> Result<Option<Vec<FileChange>>> {
    let repository = &checkout.context.repository;
    match &checkout.context.manifest.source.revision {
        Some(revision) if repository.resolve_commit(revision)?.is_some() => {
            Ok(Some(repository.list_modified_files(revision)?))
        }
        _ => Ok(None),
    }
}

/// `patch` is the change since the merge base, and `changes_since_run` is the result of
/// [`list_changes_since_run`].
pub(super) fn check_staleness(
    checkout: &Checkout,
    patch: &[FileChange],
    changes_since_run: Option<&[FileChange]>,
) -> Result<Staleness> {
    let source = &checkout.context.manifest.source;
    let mut staleness = Staleness::default();
    if let Some(reason) = describe_outdated_build(checkout)? {
        staleness.is_build_outdated = true;
        staleness.reasons.push(format!(
            "the binaries are out of date: {reason}; {REBUILD_HINT}"
        ));
    }
    if let Some(build) = &source.build {
        staleness.reasons.extend(build.errors.iter().cloned());
        if changes_since_run.is_none() && build.errors.is_empty() {
            staleness.reasons.push(match &source.revision {
                Some(revision) => format!(
                    "the run's revision {revision} is not in this clone; fetch it, or run the tests again"
                ),
                None => "the run was not made in a git checkout; run the tests again in this one".into(),
            });
        }
    }

    // The manifest and the index have lossy names, and git has the exact ones.
    let changes = patch.iter().chain(changes_since_run.unwrap_or_default());
    let exact_paths: BTreeMap<&str, &GitPath> = changes
        .map(FileChange::get_path)
        .map(|path| (path.as_str(), path))
        .collect();
    let digest_file = |path: &str| {
        let exact_path = exact_paths
            .get(path)
            .map_or(Path::new(path), |path| path.as_path());
        checkout.context.repository.digest_file(exact_path)
    };
    staleness.modified_paths = find_modified_measured_files(checkout, &digest_file)?;
    for (path, is_new) in list_candidates(checkout, patch, changes_since_run.unwrap_or_default()) {
        let is_unchanged = match source.get_recorded_digest(path) {
            Some(digest) => digest == digest_file(path)?.unwrap_or_default(),
            None => false,
        };
        if !is_unchanged && affects_run(checkout, path, is_new)? {
            staleness.modified_paths.insert(path.to_owned());
        }
    }
    if !staleness.modified_paths.is_empty() {
        staleness.reasons.push(format!(
            "coverage data is stale: {} changed after the run; build and run the tests again",
            format_paths(&staleness.modified_paths)
        ));
    }
    Ok(staleness)
}

/// Returns the first evidence that a binary was built from other source.
fn describe_outdated_build(checkout: &Checkout) -> Result<Option<String>> {
    let context = checkout.context;
    let unchecked_build = BuildState::default();
    let build = context
        .manifest
        .source
        .build
        .as_ref()
        .unwrap_or(&unchecked_build);
    if let Some(file) = build.outdated.first() {
        return Ok(Some(file.to_string()));
    }
    let mut files = context.index.iter().flat_map(|index| index.files());
    if let Some(file) =
        files.find(|file| file.source.is_stale && !context.ignore.matches(&file.source.path))
    {
        return Ok(Some(format!(
            "{} was modified after its binary was built",
            file.source.path
        )));
    }
    for (path, binary) in &build.newer_files {
        if !context.ignore.matches(path) && !checkout.is_test_file(path)? {
            return Ok(Some(format!(
                "{path} is newer than {binary}, whose build recorded no dependencies (compile with \
                 -MD, or ignore the file)"
            )));
        }
    }
    Ok(None)
}

/// Compares the measured files by content, which also works without the run's revision.
fn find_modified_measured_files(
    checkout: &Checkout,
    digest_file: &(impl Fn(&str) -> Result<Option<String>> + Sync),
) -> Result<BTreeSet<String>> {
    let files = checkout
        .context
        .index
        .map_or(&[][..], |index| index.files());
    let sources = files.par_iter().map(|file| &file.source);
    sources
        .filter(|source| !source.path.starts_with('/') && !source.digest.is_empty())
        .filter(|source| !checkout.context.ignore.matches(&source.path))
        .map(|source| {
            // A generated file need not exist in this checkout. git reports a deleted one.
            let is_modified =
                digest_file(&source.path)?.is_some_and(|digest| digest != source.digest);
            Ok(is_modified.then(|| source.path.clone()))
        })
        .filter_map(Result::transpose)
        .collect()
}

/// Returns the files that may differ from the run, each with whether it was created after the run.
fn list_candidates<'a>(
    checkout: &'a Checkout,
    patch: &'a [FileChange],
    changes_since_run: &'a [FileChange],
) -> BTreeMap<&'a str, bool> {
    let source = &checkout.context.manifest.source;
    let mut candidates = BTreeMap::new();
    // Release 0.1.0 did not record untracked configuration files.
    if source.build.is_some() {
        let untracked = patch.iter().filter(|change| change.is_untracked);
        let paths = untracked.map(|change| change.get_path().as_str());
        candidates.extend(
            paths
                .filter(|path| is_lit_config(path))
                .map(|path| (path, true)),
        );
    }
    for change in changes_since_run {
        candidates.insert(change.get_path().as_str(), change.old_path.is_none());
    }
    for path in source.uncommitted.keys().chain(source.untracked.keys()) {
        candidates.insert(path.as_str(), false);
    }
    candidates
}

/// Returns whether a difference in `path` could change the coverage that the run measured.
fn affects_run(checkout: &Checkout, path: &str, is_new: bool) -> Result<bool> {
    if checkout.classifier.is_known_test(path) {
        return Ok(!is_new);
    }
    if checkout.is_unmapped_input(path) {
        return Ok(true);
    }
    if checkout.context.ignore.matches(path) || checkout.artifacts.is_artifact(path)? {
        return Ok(false);
    }
    if checkout.is_test_file(path)? {
        // A new test can only add coverage, but a new configuration can disable tests.
        return Ok(!is_new || is_lit_config(path));
    }
    Ok(is_possible_build_input(path))
}

fn format_paths(paths: &BTreeSet<String>) -> String {
    let listed: Vec<&str> = paths
        .iter()
        .take(MAX_LISTED_PATHS)
        .map(String::as_str)
        .collect();
    match paths.len() - listed.len() {
        0 => listed.join(", "),
        omitted_count => format!("{} and {omitted_count} more", listed.join(", ")),
    }
}
