//! The files that differ between the baseline, the merge base and the working tree.

use std::path::Path;

use anyhow::Result;
use rustc_hash::FxHashSet;

use crate::diff::build_artifacts::ArtifactDetector;
use crate::diff::context::DiffContext;
use crate::source::patch::{FileChange, GitPath};

/// The old side of `change` is the baseline's revision.
pub struct ChangedFile {
    pub change: FileChange,
    /// The commit of the new side, or `None` for the working tree.
    pub new_revision: Option<String>,
    /// The baseline was built with an uncommitted version of the file.
    pub was_uncommitted: bool,
    pub is_ignored: bool,
}

impl ChangedFile {
    pub fn get_path(&self) -> &GitPath {
        self.change.get_path()
    }

    /// Returns the path, or both paths of a rename.
    pub fn list_paths(&self) -> impl Iterator<Item = &GitPath> {
        let (old_path, new_path) = (&self.change.old_path, &self.change.new_path);
        old_path
            .iter()
            .chain(new_path.iter().filter(move |_| old_path != new_path))
    }

    /// Whether the baseline may already contain the change, so that fingerprints cannot show it.
    pub fn is_in_baseline(&self) -> bool {
        self.was_uncommitted || self.new_revision.is_some()
    }
}

/// Lists the changes from the baseline's `revision` to the working tree, and the changes since
/// the merge base that the baseline already contains.
pub fn list_changed_files(context: &DiffContext, revision: &str) -> Result<Vec<ChangedFile>> {
    let (repository, merge_base) = (&context.repository, &context.merge_base);
    let uncommitted = &context.manifest.source.uncommitted;
    let mut changes = Vec::new();
    for change in repository.list_changes(revision, None)? {
        changes.push((change, None));
    }
    // An uncommitted edit that the baseline measured may have been reverted since.
    let listed_paths: FxHashSet<String> = (changes.iter())
        .flat_map(|(change, _)| change.old_path.iter().chain(&change.new_path))
        .map(|path| path.to_string())
        .collect();
    for path in uncommitted
        .keys()
        .filter(|path| !listed_paths.contains(*path))
    {
        let change = FileChange {
            old_path: Some(path.as_str().into()),
            new_path: Some(path.as_str().into()),
            ..FileChange::default()
        };
        changes.push((change, None));
    }
    // A baseline of a later commit of the base branch contains no commit of this branch.
    if !repository.is_ancestor(revision, merge_base)?
        && repository.find_merge_base(revision).ok().as_ref() != Some(merge_base)
    {
        for change in repository.list_changes(merge_base, Some(revision))? {
            changes.push((change.into_reversed(), Some(merge_base.clone())));
        }
    }

    let artifacts = ArtifactDetector::new(repository);
    let mut files = Vec::new();
    for (change, new_revision) in changes {
        let path = change.get_path();
        if change.is_untracked
            && (artifacts.is_artifact(path)? || is_binary_or_empty(context, path.as_path()))
        {
            continue;
        }
        let paths = || change.old_path.iter().chain(&change.new_path);
        files.push(ChangedFile {
            was_uncommitted: paths().any(|path| uncommitted.contains_key(path.as_str())),
            is_ignored: paths().all(|path| context.ignore.matches(path)),
            change,
            new_revision,
        });
    }
    Ok(files)
}

/// Whether an untracked file is a measured binary, or the still empty target of `select > FILE`.
fn is_binary_or_empty(context: &DiffContext, path: &Path) -> bool {
    let manifest = context.manifest;
    let baseline_path = Path::new(&manifest.source.root).join(path);
    let metadata = context.repository.get_root().join(path).metadata();
    metadata.is_ok_and(|metadata| metadata.len() == 0)
        || manifest
            .binaries
            .iter()
            .any(|binary| baseline_path == Path::new(binary))
}
