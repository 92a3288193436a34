//! Lists the changes between revisions and the working tree, across submodules.

use std::path::Path;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::repository::Repository;
use crate::source::digest::compute_digest;
use crate::source::patch::{EntryKind, FileChange, GitPath, parse_diff};

/// Overrides every setting that changes which entries `git diff` lists.
const DIFF_ARGS: &str = "diff --raw -z --no-color --no-ext-diff \
    --no-textconv --no-relative --submodule=short --ignore-submodules=none";
/// Overrides every setting that changes the hunks.
const PATCH_ARGS: &str = "--patch --unified=0 --inter-hunk-context=0 --text --src-prefix=a/ \
    --dst-prefix=b/ --find-renames -l5000 --diff-algorithm=myers --indent-heuristic \
    --ignore-cr-at-eol";

#[derive(Clone, Copy)]
struct DiffRequest<'a> {
    /// `None` is the empty tree.
    from: Option<&'a str>,
    /// `None` is the working tree.
    to: Option<&'a str>,
    /// Also detects renames.
    includes_hunks: bool,
    includes_untracked: bool,
}

impl Repository {
    /// Returns the changes from commit `from` to commit `to`, or else to the working tree with its
    /// untracked files.
    ///
    /// A submodule is replaced by the changes inside it. It remains as one entry only if it is not
    /// checked out, or if its clone lacks one of the two commits.
    pub fn list_changes(&self, from: &str, to: Option<&str>) -> Result<Vec<FileChange>> {
        self.diff_recursively(DiffRequest {
            from: Some(from),
            to,
            includes_hunks: true,
            includes_untracked: to.is_none(),
        })
    }

    /// Returns the tracked files that differ from `commit`, without hunks and renames.
    pub fn list_modified_files(&self, commit: &str) -> Result<Vec<FileChange>> {
        self.diff_recursively(DiffRequest {
            from: Some(commit),
            to: None,
            includes_hunks: false,
            includes_untracked: false,
        })
    }

    /// Like [`Self::list_modified_files`], with the untracked files.
    pub fn list_modified_and_untracked_files(&self, commit: &str) -> Result<Vec<FileChange>> {
        self.diff_recursively(DiffRequest {
            from: Some(commit),
            to: None,
            includes_hunks: false,
            includes_untracked: true,
        })
    }

    fn diff_recursively(&self, request: DiffRequest) -> Result<Vec<FileChange>> {
        let (tracked, untracked) = rayon::join(
            || self.diff_tracked_files(request),
            || match request.includes_untracked {
                true => self.list_untracked_files(),
                false => Ok(Vec::new()),
            },
        );
        let mut changes = Vec::new();
        for change in tracked? {
            if change.kind == EntryKind::Submodule
                && let Some(nested_changes) = self.diff_submodule(&change, request)?
            {
                changes.extend(nested_changes);
            } else {
                changes.push(change);
            }
        }
        let mut untracked = untracked?;
        if let Some(from) = request.from
            && request.includes_hunks
        {
            self.detect_untracked_renames(from, &mut changes, &mut untracked)?;
        }
        changes.extend(untracked);
        Ok(changes)
    }

    fn diff_tracked_files(&self, request: DiffRequest) -> Result<Vec<FileChange>> {
        let from = match request.from {
            Some(commit) => commit.to_owned(),
            None => self.read_line(&["hash-object", "-t", "tree", "--stdin"])?,
        };
        let detail_args = if request.includes_hunks {
            PATCH_ARGS
        } else {
            "--no-renames"
        };
        let mut args: Vec<&str> = DIFF_ARGS.split(' ').chain(detail_args.split(' ')).collect();
        args.extend(["--end-of-options", &from]);
        args.extend(request.to);
        args.push("--");
        parse_diff(&self.read_output(&args)?)
            .context("failed to parse the output of `git diff`; please report this")
    }

    fn list_untracked_files(&self) -> Result<Vec<FileChange>> {
        let mut changes = Vec::new();
        for path in self.read_paths(&["ls-files", "-z", "--others", "--exclude-standard"])? {
            // git lists an unrelated nested repository as one directory.
            let kind = if path.ends_with('/') {
                EntryKind::Submodule
            } else if self.get_root().join(path.as_path()).is_symlink() {
                EntryKind::Symlink
            } else {
                EntryKind::File
            };
            changes.push(FileChange::new_untracked(path, kind));
        }
        Ok(changes)
    }

    /// Returns `None` if the changes inside the submodule are not available.
    fn diff_submodule(
        &self,
        change: &FileChange,
        request: DiffRequest,
    ) -> Result<Option<Vec<FileChange>>> {
        let Some(new_prefix) = change.new_path.as_ref().map(GitPath::as_path) else {
            return Ok(None);
        };
        let Some(submodule) = self.open_submodule(new_prefix) else {
            return Ok(None);
        };
        let old_prefix = change
            .old_path
            .as_ref()
            .map_or(new_prefix, GitPath::as_path);
        let find_commit = |commit: Option<&str>, path| match commit {
            Some(commit) => self.find_submodule_commit(commit, path),
            None => Ok(None),
        };
        let from = find_commit(request.from, old_prefix)?;
        let to = find_commit(request.to, new_prefix)?;
        for commit in from.iter().chain(&to) {
            if submodule.resolve_commit(commit)?.is_none() {
                return Ok(None);
            }
        }
        let mut changes = submodule.diff_recursively(DiffRequest {
            from: from.as_deref(),
            to: to.as_deref(),
            ..request
        })?;
        let add_prefix =
            |prefix: &Path, path: Option<GitPath>| Some(prefix.join(path?.as_path()).into());
        for change in &mut changes {
            change.old_path = add_prefix(old_prefix, change.old_path.take());
            change.new_path = add_prefix(new_prefix, change.new_path.take());
        }
        Ok(Some(changes))
    }

    /// Turns a deleted file into a rename if an untracked file has the same content.
    fn detect_untracked_renames(
        &self,
        from: &str,
        changes: &mut [FileChange],
        untracked: &mut Vec<FileChange>,
    ) -> Result<()> {
        let is_deleted =
            |change: &&mut FileChange| change.new_path.is_none() && change.kind == EntryKind::File;
        let deleted: Vec<&mut FileChange> = changes.iter_mut().filter(is_deleted).collect();
        if deleted.is_empty() || untracked.is_empty() {
            return Ok(());
        }
        let paths: Vec<&Path> = deleted
            .iter()
            .map(|change| change.get_path().as_path())
            .collect();
        let blobs = self.read_blobs(from, &paths)?;
        // CRLF line endings can double the size. Larger files are not read.
        let max_size = 2 * blobs.iter().flatten().map(Vec::len).max().unwrap_or(0) as u64;
        let mut deleted_by_digest = FxHashMap::default();
        for (blob, change) in blobs.iter().zip(deleted) {
            deleted_by_digest.insert(blob.as_deref().map(compute_digest), change);
        }
        for candidate in std::mem::take(untracked) {
            let path = candidate.get_path().as_path();
            let metadata = self.get_root().join(path).symlink_metadata();
            // An unreadable file remains an untracked file, and fails where its content is needed.
            if metadata.is_ok_and(|metadata| metadata.is_file() && metadata.len() <= max_size)
                && let Ok(digest @ Some(_)) = self.digest_file(path)
                && let Some(change) = deleted_by_digest.remove(&digest)
            {
                change.new_path = candidate.new_path;
                change.hunks.clear();
            } else {
                untracked.push(candidate);
            }
        }
        Ok(())
    }
}
