//! The state of the git checkout at the end of a run or a build.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::Result;
use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use crate::diff::build_artifacts::ArtifactDetector;
use crate::source::patch::{EntryKind, GitPath};
use crate::toolchain::git::Repository;

pub(super) struct WorkingTree {
    repository: Repository,
    revision: String,
    /// The tracked files that differ from `revision`.
    modified_files: Vec<GitPath>,
    /// The files that git neither tracks nor ignores, without build artifacts.
    untracked_files: Vec<GitPath>,
    /// The tracked files and `untracked_files`.
    project_files: FxHashSet<GitPath>,
    /// The parents of `project_files`. Computed on first use.
    project_directories: OnceLock<FxHashSet<PathBuf>>,
}

impl WorkingTree {
    /// Returns `None` if the repository has no commit.
    pub fn read(repository: Repository) -> Result<Option<Self>> {
        let Some(revision) = repository.resolve_commit("HEAD")? else {
            return Ok(None);
        };
        let (changes, tracked_files) = rayon::join(
            || repository.list_modified_and_untracked_files(&revision),
            || repository.list_tracked_files(),
        );
        let artifacts = ArtifactDetector::new(&repository);
        let mut modified_files = Vec::new();
        let mut untracked_files = Vec::new();
        for change in changes? {
            let path = change.get_path().clone();
            if !change.is_untracked {
                modified_files.push(path);
            } else if change.kind != EntryKind::Submodule && !artifacts.is_artifact(&path)? {
                untracked_files.push(path);
            }
        }
        let project_files = tracked_files?
            .into_iter()
            .chain(untracked_files.iter().cloned())
            .collect();
        Ok(Some(Self {
            repository,
            revision,
            modified_files,
            untracked_files,
            project_files,
            project_directories: OnceLock::new(),
        }))
    }

    pub fn get_repository(&self) -> &Repository {
        &self.repository
    }

    pub fn get_revision(&self) -> &str {
        &self.revision
    }

    pub fn list_modified_files(&self) -> &[GitPath] {
        &self.modified_files
    }

    pub fn list_untracked_files(&self) -> &[GitPath] {
        &self.untracked_files
    }

    pub fn iter_project_files(&self) -> impl Iterator<Item = &GitPath> {
        self.project_files.iter()
    }

    /// Returns the project file at the absolute `path`. Generated and ignored files are not
    /// project files.
    pub fn find_project_file(&self, path: &Path) -> Option<&GitPath> {
        let relative_path = path.strip_prefix(self.repository.get_root()).ok()?;
        self.project_files
            .get(&GitPath::from(relative_path.to_owned()))
    }

    /// Returns whether the absolute `path` is in a directory that has project files.
    pub fn is_in_project_directory(&self, path: &Path) -> bool {
        let relative_path = path.strip_prefix(self.repository.get_root());
        let directories = self.project_directories.get_or_init(|| {
            let parents = self
                .project_files
                .iter()
                .filter_map(|file| file.as_path().parent());
            parents.unique().map(Path::to_owned).collect()
        });
        relative_path.is_ok_and(|path| {
            path.parent()
                .is_some_and(|parent| directories.contains(parent))
        })
    }

    /// Returns the digest of each of `paths`. That of a deleted file is empty.
    pub fn digest_files<'a>(
        &self,
        paths: impl IntoIterator<Item = &'a GitPath>,
    ) -> Result<BTreeMap<String, String>> {
        let paths: Vec<&GitPath> = paths.into_iter().collect();
        let digest = |path: &GitPath| {
            let digest = self.repository.digest_file(path.as_path())?;
            Ok((path.to_string(), digest.unwrap_or_default()))
        };
        paths.into_par_iter().map(digest).collect()
    }
}
