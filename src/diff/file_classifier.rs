//! Distinguishes a project's tests from its source, by what lit and the build recorded.

use std::path::Path;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::source::paths::{
    get_file_name, is_source_file, is_translation_unit, iter_parent_directories,
};
use crate::store::manifest::{RunManifest, SuiteRecord, TestRecord};

/// Returns the text of a file in the checkout, or the empty string if it does not exist.
pub type TextReader<'a> = &'a dyn Fn(&str) -> Result<String>;

/// All paths are relative to the source root.
pub struct FileClassifier<'a> {
    suites: &'a [SuiteRecord],
    tests: FxHashSet<String>,
    /// For each directory that has tests at any depth, the tests directly in it.
    test_directories: FxHashMap<String, Vec<String>>,
    /// The files that a coverage mapping or the build graph names.
    built_files: FxHashSet<&'a str>,
    /// The directories that have one of `built_files` at any depth.
    source_directories: FxHashSet<&'a str>,
}

/// Returns the path of the file that defines `test`.
pub fn get_test_path(suite: &SuiteRecord, test: &TestRecord) -> String {
    let path = Path::new(&suite.source_root).join(test.path.join("/"));
    path.to_string_lossy().into_owned()
}

/// Returns whether `path` is a `lit.cfg`, `lit.local.cfg` or `lit.site.cfg`, with any suffix.
pub fn is_lit_config(path: &str) -> bool {
    let stem = get_file_name(path).trim_suffix(".in").trim_suffix(".py");
    ["lit.cfg", "lit.local.cfg", "lit.site.cfg"].contains(&stem)
}

impl<'a> FileClassifier<'a> {
    pub fn new(
        manifest: &'a RunManifest,
        measured_files: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let mut tests = FxHashSet::default();
        let mut test_directories: FxHashMap<String, Vec<String>> = FxHashMap::default();
        // A GoogleTest test has no file of its own.
        for test in manifest
            .tests
            .iter()
            .filter(|test| test.program_directory.is_none())
        {
            let path = get_test_path(&manifest.suites[test.suite_index], test);
            for (depth, directory) in iter_parent_directories(&path).enumerate() {
                if depth > 0 && test_directories.contains_key(directory) {
                    break;
                }
                let direct_tests = test_directories.entry(directory.to_owned()).or_default();
                if depth == 0 {
                    direct_tests.push(path.clone());
                }
            }
            tests.insert(path);
        }

        // A test that compiles and runs itself is measured, but the build does not know it.
        let mut built_files: FxHashSet<&str> = measured_files.into_iter().collect();
        built_files.retain(|&path| !tests.contains(path));
        if let Some(build) = &manifest.source.build {
            let inputs = build.unmapped_inputs.iter().chain(&build.suite_sources);
            built_files.extend(
                inputs
                    .map(String::as_str)
                    .filter(|path| is_source_file(path)),
            );
        }
        let directories = built_files
            .iter()
            .flat_map(|path| iter_parent_directories(path));
        Self {
            suites: &manifest.suites,
            tests,
            test_directories,
            source_directories: directories.collect(),
            built_files,
        }
    }

    /// Returns the innermost suite whose source root contains `path`.
    pub fn find_suite(&self, path: &str) -> Option<&'a SuiteRecord> {
        let contains_path = |suite: &&SuiteRecord| {
            !suite.suffixes.is_empty() && Path::new(path).starts_with(&suite.source_root)
        };
        let suites = self.suites.iter().filter(contains_path);
        suites.max_by_key(|suite| suite.source_root.len())
    }

    /// Returns whether lit discovered `path` as a test.
    pub fn is_known_test(&self, path: &str) -> bool {
        self.tests.contains(path)
    }

    /// Returns whether `path` is a test or a test's input, and is thus not subject to the gate.
    pub fn is_test_file(&self, path: &str, read_text: TextReader) -> Result<bool> {
        if self.built_files.contains(path) {
            return Ok(false);
        }
        if self.is_known_test(path) {
            return Ok(true);
        }
        let Some(suite) = self.find_suite(path) else {
            return Ok(false);
        };
        if is_lit_config(path) || self.is_in_inputs_directory(path, suite) {
            return Ok(true);
        }
        // A translation unit may belong to a program that was not measured, wherever it is.
        if self.is_dedicated_suite(suite) && !is_translation_unit(Path::new(path)) {
            return Ok(true);
        }
        let has_test_suffix = suite.suffixes.iter().any(|suffix| path.ends_with(suffix));
        if has_test_suffix && read_text(path)?.contains("RUN:") {
            return Ok(true);
        }
        self.is_named_by_test(path, read_text)
    }

    /// Returns whether `suite` has a directory of its own, without any source of the build.
    fn is_dedicated_suite(&self, suite: &SuiteRecord) -> bool {
        let root = suite.source_root.as_str();
        !root.is_empty() && !self.source_directories.contains(root)
    }

    /// Returns whether `path` is below an `Inputs` directory that is beside tests.
    fn is_in_inputs_directory(&self, path: &str, suite: &SuiteRecord) -> bool {
        iter_parent_directories(path).any(|directory| {
            let parent = iter_parent_directories(directory)
                .next()
                .unwrap_or_default();
            get_file_name(directory) == "Inputs"
                && Path::new(parent).starts_with(&suite.source_root)
                && (self.test_directories.contains_key(parent) || self.is_dedicated_suite(suite))
        })
    }

    /// Returns whether a test in the nearest directory with tests contains the name of `path`.
    fn is_named_by_test(&self, path: &str, read_text: TextReader) -> Result<bool> {
        let nearest_tests = iter_parent_directories(path)
            .filter_map(|directory| self.test_directories.get(directory))
            .find(|tests| !tests.is_empty());
        let name = get_file_name(path);
        let is_separator =
            |character: char| !character.is_alphanumeric() && !"._-+".contains(character);
        for test in nearest_tests.into_iter().flatten() {
            if read_text(test)?
                .split(is_separator)
                .any(|word| word == name)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::source_state::BuildState;

    /// Classifies `path` in a project with the test `test/a.test`, which names `helper.c`, and the
    /// measured files `src/main.c` and `measured`. The build also compiles `test/Inputs/built.c`.
    fn is_test_file(suite_root: &str, measured: &str, path: &str) -> bool {
        let test_path = "test/a.test".trim_prefix(suite_root).trim_prefix("/");
        let mut manifest = RunManifest {
            suites: vec![SuiteRecord {
                source_root: suite_root.into(),
                suffixes: [".test".into(), ".c".into()].into(),
                ..SuiteRecord::default()
            }],
            tests: vec![TestRecord {
                path: test_path.split('/').map(String::from).collect(),
                ..TestRecord::default()
            }],
            ..RunManifest::default()
        };
        if path.ends_with("built.c") {
            let suite_sources = [path.to_owned()].into();
            manifest.source.build = Some(BuildState {
                suite_sources,
                ..BuildState::default()
            });
        }
        let read_text = |path: &str| {
            let text = match path {
                "test/a.test" => "RUN: cc %S/helper.c",
                "test/new.c" => "// RUN: cc %s",
                _ => "int f(void) { return 1; }",
            };
            Ok(text.to_owned())
        };
        let classifier = FileClassifier::new(&manifest, ["src/main.c", measured]);
        classifier.is_test_file(path, &read_text).unwrap()
    }

    #[test]
    fn new_file_with_run_line_is_test() {
        assert!(is_test_file("test", "", "test/new.c"));
    }

    #[test]
    fn file_in_inputs_directory_beside_tests_is_test_input() {
        assert!(is_test_file("", "", "test/Inputs/data.c"));
    }

    #[test]
    fn file_in_inputs_directory_beside_source_is_source() {
        assert!(!is_test_file("", "", "src/Inputs/reader.c"));
    }

    #[test]
    fn file_that_test_names_is_test_input() {
        assert!(is_test_file("test", "", "test/helper.c"));
        assert!(!is_test_file("test", "", "test/per.c"));
    }

    #[test]
    fn translation_unit_beside_tests_is_source() {
        assert!(!is_test_file("", "", "test/plugin.c"));
    }

    #[test]
    fn header_is_test_input_only_in_suite_without_source() {
        assert!(is_test_file("test", "", "test/common.h"));
        assert!(!is_test_file("test", "test/lib/pass.c", "test/common.h"));
    }

    #[test]
    fn measured_file_is_source_in_any_directory() {
        assert!(!is_test_file(
            "test",
            "test/Inputs/data.c",
            "test/Inputs/data.c"
        ));
    }

    #[test]
    fn file_in_build_graph_is_source_in_any_directory() {
        assert!(!is_test_file("test", "", "test/Inputs/built.c"));
    }
}
