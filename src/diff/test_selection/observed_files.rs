//! Selects the tests that accessed a changed file in the baseline.

use std::path::Path;

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::changed_files::ChangedFile;
use super::selection::Selection;
use crate::dependencies::{Catalog, FileDependency, FileState, StoredPath, Usage};
use crate::store::manifest::RunManifest;

/// The paths in the diff, relative to the source root.
pub struct DiffPaths<'a>(FxHashSet<&'a Path>);

impl<'a> DiffPaths<'a> {
    pub fn new(files: &'a [ChangedFile]) -> Self {
        // The recorded state of an untracked file tells whether it changed.
        let tracked_files = files.iter().filter(|file| !file.change.is_untracked);
        let paths = tracked_files.flat_map(ChangedFile::list_paths);
        Self(paths.map(|path| path.as_path()).collect())
    }

    /// Whether the diff has `path`, or a submodule or symbolic link above it.
    pub fn contains(&self, path: &StoredPath) -> bool {
        (path.as_path().ancestors()).any(|ancestor| self.0.contains(ancestor))
    }
}

/// If `is_built` is false, the files in the build directories are not compared.
pub fn select_by_observed_files(
    selection: &mut Selection,
    manifest: &RunManifest,
    catalog: &Catalog,
    source_root: &Path,
    diff_paths: &DiffPaths,
    is_built: bool,
) {
    let is_in_build_directory = |path: &StoredPath| {
        let mut directories = catalog.build_directories.iter();
        directories.any(|directory| path.as_path().starts_with(directory.as_path()))
    };
    let has_changed = |file: &&FileDependency| {
        diff_paths.contains(&file.path)
            || (is_built || !is_in_build_directory(&file.path))
                && file.state.differs_from(&file.path.resolve(source_root))
    };
    for file in catalog
        .files
        .par_iter()
        .filter(has_changed)
        .collect::<Vec<_>>()
    {
        let path = file.path.as_path().display();
        let reason = match file.usage {
            _ if file.state == FileState::Missing => {
                format!("it looks for {path}, which was added")
            }
            Usage::Execute => format!("it executes {path}, which changed"),
            Usage::Read | Usage::Query => format!("it reads {path}, which changed"),
            Usage::List => format!("it lists {path}, whose entries changed"),
        };
        selection.add_units(list_unit_names(catalog, file), &reason);
        if file.is_configuration {
            select_by_configuration(
                selection,
                &file.path.resolve(source_root),
                file.path.as_path(),
            );
        }
    }

    let observed_units: FxHashSet<&str> = catalog.unit_names.iter().map(String::as_str).collect();
    let executed_tests = manifest.tests.iter().filter(|test| !test.is_skipped());
    let names = executed_tests.map(|test| test.unit_name());
    selection.add_units(
        names.filter(|name| !observed_units.contains(name)),
        "its file accesses were not recorded in the baseline",
    );
}

pub fn list_unit_names<'a>(
    catalog: &'a Catalog,
    file: &'a FileDependency,
) -> impl Iterator<Item = &'a str> {
    (file.unit_indices.iter()).map(|&index| catalog.unit_names[index as usize].as_str())
}

/// Selects the tests that the configuration file at `absolute_path` applies to.
pub fn select_by_configuration(selection: &mut Selection, absolute_path: &Path, shown_path: &Path) {
    let reason = format!(
        "lit's configuration reads {}, which changed",
        shown_path.display()
    );
    let name = absolute_path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy();
    match absolute_path.parent() {
        Some(directory) if name.starts_with("lit.local.cfg") => {
            selection.add_note(format!("all tests in its directory: {reason}"));
            selection.add_directory(directory.into(), reason);
        }
        _ => selection.add_all(reason),
    }
}
