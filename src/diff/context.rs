//! Pairs a run with the checkout whose change is evaluated.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::ignore::IgnoreSet;
use crate::coverage::index::CoverageIndex;
use crate::store::manifest::RunManifest;
use crate::toolchain::git::Repository;

/// The settings that identify a change.
#[derive(Clone)]
pub struct DiffOptions {
    pub base: String,
    pub ignore_patterns: Vec<String>,
    pub source_root: Option<PathBuf>,
    pub working_directory: PathBuf,
}

/// The common input of the gate and of test selection.
pub struct DiffContext<'a> {
    pub manifest: &'a RunManifest,
    /// `None` if the run measured no coverage.
    pub index: Option<&'a CoverageIndex>,
    pub repository: Repository,
    pub base: String,
    pub merge_base: String,
    pub ignore: IgnoreSet,
}

impl DiffOptions {
    /// Returns the configured repository, or else that of the working directory.
    pub fn find_repository(&self) -> Result<Repository> {
        match &self.source_root {
            Some(root) => Repository::discover(&self.working_directory.join(root)),
            None => Repository::discover(&self.working_directory),
        }
    }

    /// Like [`Self::find_repository`], but also considers the checkout that the run measured.
    fn find_repository_of_run(&self, manifest: &RunManifest) -> Result<Repository> {
        let measured_root = Path::new(&manifest.source.root);
        if self.source_root.is_some() || !measured_root.join(".git").exists() {
            return self.find_repository();
        }
        // The measured checkout may be a submodule of the current one.
        if measured_root.starts_with(&self.working_directory) {
            return Repository::discover(measured_root);
        }
        self.find_repository()
            .or_else(|_| Repository::discover(measured_root))
    }
}

impl<'a> DiffContext<'a> {
    pub fn new(
        options: &DiffOptions,
        manifest: &'a RunManifest,
        index: Option<&'a CoverageIndex>,
    ) -> Result<Self> {
        let repository = options.find_repository_of_run(manifest)?;
        let merge_base = repository.find_merge_base(&options.base)?;
        log::debug!(
            "comparing {} with {merge_base}, its merge base with {}",
            repository.get_root().display(),
            options.base
        );
        let subdirectory = options
            .working_directory
            .strip_prefix(repository.get_root());
        Ok(Self {
            manifest,
            index,
            ignore: IgnoreSet::new(
                &options.ignore_patterns,
                subdirectory.unwrap_or(Path::new("")),
            )?,
            repository,
            base: options.base.clone(),
            merge_base,
        })
    }
}
