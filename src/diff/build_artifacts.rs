//! Recognizes untracked files that a build, lit or litguard wrote and that git does not ignore.

use anyhow::Result;
use itertools::Itertools;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::source::paths::{get_file_name, iter_parent_directories};
use crate::toolchain::git::Repository;

/// Files that a tool writes at the top of its output directory.
const OUTPUT_DIRECTORY_MARKERS: [&str; 4] = [
    ".litguard-triage",
    "CACHEDIR.TAG",
    "CMakeCache.txt",
    "build.ninja",
];
const ARTIFACT_SUFFIXES: [&str; 5] = [".lit_test_times.txt", ".o", ".profdata", ".profraw", ".pyc"];

pub struct ArtifactDetector<'a> {
    repository: &'a Repository,
    /// Caches [`Self::is_output_directory`].
    output_directories: Mutex<FxHashMap<String, bool>>,
}

impl<'a> ArtifactDetector<'a> {
    pub fn new(repository: &'a Repository) -> Self {
        Self {
            repository,
            output_directories: Mutex::default(),
        }
    }

    /// Returns whether the untracked file `path` is a tool's output.
    pub fn is_artifact(&self, path: &str) -> Result<bool> {
        if ARTIFACT_SUFFIXES
            .iter()
            .any(|suffix| path.ends_with(suffix))
            || is_lit_temp_file(path)
        {
            return Ok(true);
        }
        for directory in iter_parent_directories(path) {
            if !directory.is_empty() && self.is_output_directory(directory)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A directory with tracked files is a source directory, even if it is also built in.
    fn is_output_directory(&self, directory: &str) -> Result<bool> {
        let mut cache = self.output_directories.lock();
        if let Some(&is_output) = cache.get(directory) {
            return Ok(is_output);
        }
        let absolute_path = self.repository.get_root().join(directory);
        let contains = |name: &str| absolute_path.join(name).exists();
        let mut is_output = OUTPUT_DIRECTORY_MARKERS.into_iter().any(contains)
            || get_file_name(directory) == "CMakeFiles" && contains("../cmake_install.cmake");
        if is_output {
            // A placeholder such as `.gitkeep` is not source.
            let tracked_files = self.repository.list_tracked_files_in(directory)?;
            is_output = tracked_files
                .iter()
                .all(|path| get_file_name(path).starts_with('.'));
        }
        cache.insert(directory.to_owned(), is_output);
        Ok(is_output)
    }
}

/// lit expands `%t` to `Output/TEST.tmp`, and writes a test's script to `Output/TEST.script`.
pub fn is_lit_temp_file(path: &str) -> bool {
    path.split('/').tuple_windows().any(|(directory, name)| {
        directory == "Output" && (name.contains(".tmp") || name.ends_with(".script"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_below_lit_temp_path_is_artifact() {
        assert!(is_lit_temp_file("test/Output/a.test.tmp.dir/generated.c"));
    }

    #[test]
    fn source_in_directory_named_output_is_not_artifact() {
        assert!(!is_lit_temp_file("src/Output/writer.c"));
    }
}
