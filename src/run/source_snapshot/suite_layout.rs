//! The location of the suites and tests of a run, relative to the source root.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use super::resolver::format_path;
use crate::coverage::model::TestUnit;
use crate::diff::file_classifier::is_lit_config;
use crate::source::paths::iter_parent_directories;

pub(super) struct SuiteLayout<'a> {
    suite_roots: FxHashSet<String>,
    /// The path of each test in its suite.
    test_paths: FxHashSet<&'a str>,
}

impl<'a> SuiteLayout<'a> {
    pub fn new(root: &Path, suite_roots: &[PathBuf], test_units: &'a [TestUnit]) -> Self {
        let canonical_roots = suite_roots
            .iter()
            .filter_map(|path| path.canonicalize().ok());
        // lit names a test `SUITE :: PATH`.
        let names = test_units
            .iter()
            .filter_map(|unit| unit.name.split_once(" :: "));
        Self {
            suite_roots: canonical_roots
                .map(|path| format_path(root, &path))
                .collect(),
            test_paths: names.map(|(_, path)| path).collect(),
        }
    }

    /// Returns `path` relative to each suite that contains it.
    fn iter_paths_in_suites<'b>(&self, path: &'b str) -> impl Iterator<Item = &'b str> {
        let roots =
            iter_parent_directories(path).filter(|&directory| self.suite_roots.contains(directory));
        roots.map(|root| path[root.len()..].trim_prefix("/"))
    }

    pub fn is_in_suite(&self, path: &str) -> bool {
        self.iter_paths_in_suites(path).next().is_some()
    }

    pub fn is_test(&self, path: &str) -> bool {
        self.iter_paths_in_suites(path)
            .any(|path| self.test_paths.contains(path))
    }

    /// Returns whether `path` is a test, a lit configuration or a file in an `Inputs` directory.
    pub fn is_read_by_tests(&self, path: &str) -> bool {
        let is_support_file =
            |path: &str| is_lit_config(path) || path.split('/').any(|part| part == "Inputs");
        self.is_test(path) || self.iter_paths_in_suites(path).any(is_support_file)
    }
}
