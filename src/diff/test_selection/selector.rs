//! Decides which evidence applies to each changed file.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::baseline_coverage::BaselineCoverage;
use super::changed_files::{ChangedFile, list_changed_files};
use super::from_build::{BuildComparison, find_unbuilt_reason, find_untracked_build_change};
use super::from_diff::DiffAnalysis;
use super::observed_files::{DiffPaths, select_by_configuration, select_by_observed_files};
use super::readers::find_readers;
use super::selection::Selection;
use super::source_changes::{SourceChange, analyze_source_changes};
use super::test_listing::find_suite_of_test;
use crate::dependencies::{BuildGraphs, DependencyFile};
use crate::diff::context::DiffContext;
use crate::diff::file_classifier::{get_test_path, is_lit_config};

/// Selects the tests that the change in `context` can affect. `baseline_directory` is the output
/// directory of `context.manifest`.
pub fn select_tests(context: &DiffContext, baseline_directory: &Path) -> Result<Selection> {
    let (manifest, source_root) = (context.manifest, context.repository.get_root());
    let Some(revision) = manifest.source.revision.as_deref() else {
        let reason = "the baseline was not made in a git checkout";
        return Ok(Selection::from_reason_for_all(reason.into()));
    };
    if context.repository.resolve_commit(revision)?.is_none() {
        let reason = format!("the baseline's revision {revision} is not in this clone; fetch it");
        return Ok(Selection::from_reason_for_all(reason));
    }
    let dependencies = DependencyFile::open(baseline_directory)?;
    let coverage = BaselineCoverage::new(manifest, context.index, source_root)?;
    let (graphs, files) = rayon::join(
        || match &dependencies {
            Some(file) => {
                let directories = file.get_catalog().build_directories.iter();
                BuildGraphs::load(directories.map(|path| path.resolve(source_root)).collect())
            }
            None => BuildGraphs::load_containing(coverage.list_binaries()),
        },
        || list_changed_files(context, revision),
    );
    let files = files?;
    let mut unit_names = FxHashMap::<PathBuf, Vec<&str>>::default();
    for test in manifest
        .tests
        .iter()
        .filter(|test| test.program_directory.is_none())
    {
        let path = get_test_path(&manifest.suites[test.suite_index], test);
        unit_names
            .entry(path.into())
            .or_default()
            .push(test.unit_name());
    }
    let mut selector = Selector {
        context,
        source_changes: &analyze_source_changes(context, revision, &files)?,
        files: &files,
        coverage: &coverage,
        graphs: &graphs,
        unit_names,
        selection: Selection::new(manifest),
    };
    selector.add_changed_tests();
    match &dependencies {
        Some(dependencies) => selector.select_with_dependencies(dependencies)?,
        None => selector.select_without_dependencies()?,
    }
    Ok(selector.selection)
}

struct Selector<'a> {
    context: &'a DiffContext<'a>,
    coverage: &'a BaselineCoverage<'a>,
    graphs: &'a BuildGraphs,
    files: &'a [ChangedFile],
    /// One for each of `files`.
    source_changes: &'a [Option<SourceChange>],
    /// The baseline's tests by the path of their file, relative to the source root.
    unit_names: FxHashMap<PathBuf, Vec<&'a str>>,
    selection: Selection,
}

impl<'a> Selector<'a> {
    /// Adds the tests whose own file or lit configuration changed.
    fn add_changed_tests(&mut self) {
        let source_root = self.context.repository.get_root();
        for file in self.files {
            for path in file.list_paths() {
                self.add_tests_in_file(path.as_path(), "its file changed");
                if is_lit_config(path) && !file.is_ignored {
                    let path = path.as_path();
                    select_by_configuration(&mut self.selection, &source_root.join(path), path);
                }
            }
        }
    }

    fn add_tests_in_file(&mut self, path: &Path, reason: &str) {
        let names = self
            .unit_names
            .get(&to_lit_spelling(path))
            .into_iter()
            .flatten();
        self.selection.add_units(names.copied(), reason);
    }

    fn select_with_dependencies(&mut self, dependencies: &DependencyFile) -> Result<()> {
        let (catalog, source_root) = (
            dependencies.get_catalog(),
            self.context.repository.get_root(),
        );
        let unbuilt_reason = find_unbuilt_reason(catalog, self.graphs, source_root)?;
        let is_built = unbuilt_reason.is_none();
        let diff_paths = DiffPaths::new(self.files);
        select_by_observed_files(
            &mut self.selection,
            self.context.manifest,
            catalog,
            source_root,
            &diff_paths,
            is_built,
        );
        if let Some(reason) = unbuilt_reason {
            self.selection.add_note(format!(
                "selecting from the diff, because {reason}; build first for a smaller selection"
            ));
            if let Some(reason) = find_untracked_build_change(catalog, self.graphs, source_root) {
                self.selection.add_all(reason);
            }
        } else {
            let comparison = BuildComparison {
                context: self.context,
                coverage: self.coverage,
                dependencies,
                graphs: self.graphs,
                files: self.files,
                source_changes: self.source_changes,
            };
            comparison.add_affected_tests(&mut self.selection, &diff_paths)?;
        }

        let knows_build_inputs = catalog.has_complete_build_graph
            && self.graphs.get_directories().len() == catalog.build_directories.len();
        self.select_from_diff(|selector, file, change| {
            if knows_build_inputs {
                selector.is_build_input(file) && (!is_built || file.is_in_baseline())
            } else {
                selector.is_compiled(file, change) || !selector.is_in_suite(file)
            }
        })
    }

    fn select_without_dependencies(&mut self) -> Result<()> {
        if self.context.index.is_none() {
            let reason = "the baseline has no coverage data";
            self.selection.add_all(reason.into());
            return Ok(());
        }
        let source_root = self.context.repository.get_root();
        let mut changed_paths = Vec::new();
        for (file, change) in self.files.iter().zip(self.source_changes) {
            if file.is_ignored || is_lit_config(file.get_path()) {
                continue;
            }
            if self.is_test(file)? || self.is_compiled(file, change.as_ref()) {
                changed_paths.extend(file.list_paths().map(|path| path.as_path().to_owned()));
            } else {
                self.create_diff_analysis()
                    .add_affected_tests(&mut self.selection, file, None)?;
            }
        }
        self.select_from_diff(Self::is_compiled)?;
        if self.selection.is_everything() {
            return Ok(());
        }
        let is_compiled = |path: &Path| {
            self.graphs.contains_source(&source_root.join(path))
                && !self.unit_names.contains_key(path)
        };
        for reader in find_readers(self.context, changed_paths, is_compiled)? {
            let (path, changed_path) = (&reader.path, &reader.changed_path);
            if is_lit_config(&path.to_string_lossy()) {
                select_by_configuration(&mut self.selection, &source_root.join(path), changed_path);
            }
            let reason = format!("it may read {}, which changed", changed_path.display());
            self.add_tests_in_file(path, &reason);
        }
        Ok(())
    }

    /// Analyzes the changed files that `predicate` accepts as possible inputs of the build.
    fn select_from_diff(
        &mut self,
        predicate: impl Fn(&Self, &ChangedFile, Option<&SourceChange>) -> bool,
    ) -> Result<()> {
        let analysis = self.create_diff_analysis();
        let mut changes_code = false;
        for (file, change) in self.files.iter().zip(self.source_changes) {
            let change = change.as_ref();
            if !file.is_ignored && predicate(self, file, change) {
                analysis.add_affected_tests(&mut self.selection, file, change)?;
                changes_code |= change.is_some_and(|change| !change.is_empty());
            }
        }
        if changes_code {
            analysis.add_unmeasured_tests(&mut self.selection);
        }
        Ok(())
    }

    fn is_build_input(&self, file: &ChangedFile) -> bool {
        let source_root = self.context.repository.get_root();
        let mut paths = file
            .list_paths()
            .map(|path| source_root.join(path.as_path()));
        // The graph has the files in a submodule or behind a link, not the entry itself.
        paths.any(|path| self.graphs.contains_source(&path) || path.is_dir())
    }

    fn is_in_suite(&self, file: &ChangedFile) -> bool {
        let contains_file = |root: &str| {
            !root.is_empty()
                && file
                    .list_paths()
                    .all(|path| path.as_path().starts_with(root))
        };
        let mut suites = self.context.manifest.suites.iter();
        suites.any(|suite| contains_file(&suite.source_root))
    }

    /// Whether `file` is source code of the project, as opposed to a test or its input.
    fn is_compiled(&self, file: &ChangedFile, change: Option<&SourceChange>) -> bool {
        let is_known_test = self.unit_names.contains_key(file.get_path().as_path());
        change.is_some_and(|change| {
            self.is_build_input(file)
                || !is_known_test && (change.is_measured || !self.may_be_in_suite(file))
        })
    }

    fn may_be_in_suite(&self, file: &ChangedFile) -> bool {
        let mut suites = self.context.manifest.suites.iter();
        let path = file.get_path().as_path();
        suites.any(|suite| !suite.suffixes.is_empty() && path.starts_with(&suite.source_root))
    }

    /// Whether `file` is a test of the baseline, or one that the baseline did not run.
    fn is_test(&self, file: &ChangedFile) -> Result<bool> {
        let mut paths = file.list_paths();
        Ok(
            paths.any(|path| self.unit_names.contains_key(path.as_path()))
                || find_suite_of_test(self.context, file.get_path())?.is_some(),
        )
    }

    fn create_diff_analysis(&self) -> DiffAnalysis<'a> {
        DiffAnalysis::new(self.context, self.coverage, self.graphs)
    }
}

/// Returns `path` as it appears in a test name, where `?` replaces each byte that is not UTF-8.
fn to_lit_spelling(path: &Path) -> PathBuf {
    let mut text = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        text += chunk.valid();
        text += &"?".repeat(chunk.invalid().len());
    }
    text.into()
}
