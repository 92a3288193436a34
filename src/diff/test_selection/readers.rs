//! Finds the tests that may read a changed file, where no file access was recorded.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use anyhow::Result;
use rayon::prelude::*;
use regex::bytes::Regex;

use crate::diff::context::DiffContext;
use crate::source::paths::normalize_path_bytes;

/// A file in a test suite that refers to a changed file. Paths are relative to the source root.
pub struct Reader {
    pub path: PathBuf,
    pub changed_path: PathBuf,
}

/// Returns the tracked files of the test suites that refer to one of `changed_paths`, directly or
/// through each other. `is_compiled` identifies the source files among them, which are skipped.
pub fn find_readers(
    context: &DiffContext,
    changed_paths: Vec<PathBuf>,
    is_compiled: impl Fn(&Path) -> bool,
) -> Result<Vec<Reader>> {
    if changed_paths.is_empty() {
        return Ok(Vec::new());
    }
    let suites = &context.manifest.suites;
    let mut candidates = context.repository.list_tracked_files()?;
    candidates.retain(|path| {
        let path = path.as_path();
        suites
            .iter()
            .any(|suite| path.starts_with(&suite.source_root))
            && !is_compiled(path)
    });
    let mut readers: Vec<Reader> = (changed_paths.iter())
        .map(|path| Reader {
            path: path.clone(),
            changed_path: path.clone(),
        })
        .collect();
    let mut first_target = 0;
    while first_target < readers.len() {
        let targets = &readers[first_target..];
        let matcher = ReferenceMatcher::new(targets.iter().map(|target| target.path.as_path()))?;
        let find_target = |path: &Path| {
            let content = context.repository.read_file(path)?.unwrap_or_default();
            Ok(matcher.find_target(path, &content))
        };
        let results: Vec<Option<usize>> = (candidates.par_iter())
            .map(|path| find_target(path.as_path()))
            .collect::<Result<_>>()?;
        let mut new_readers = Vec::new();
        for (path, result) in std::mem::take(&mut candidates).into_iter().zip(results) {
            match result {
                Some(index) => new_readers.push(Reader {
                    path: path.as_path().into(),
                    changed_path: targets[index].changed_path.clone(),
                }),
                None => candidates.push(path),
            }
        }
        first_target = readers.len();
        readers.extend(new_readers);
    }
    Ok(readers.split_off(changed_paths.len()))
}

struct ReferenceMatcher<'a> {
    targets: Vec<&'a Path>,
    /// The indices of `targets`, sorted by the bytes of the path.
    sorted_indices: Vec<usize>,
    file_names: AhoCorasick,
}

impl<'a> ReferenceMatcher<'a> {
    fn new(targets: impl Iterator<Item = &'a Path>) -> Result<Self> {
        let targets: Vec<&Path> = targets.collect();
        let names = targets
            .iter()
            .map(|path| path.file_name().unwrap_or_default().as_bytes());
        let mut sorted_indices: Vec<usize> = (0..targets.len()).collect();
        sorted_indices.sort_by_key(|&index| targets[index].as_os_str());
        Ok(Self {
            file_names: AhoCorasick::new(names)?,
            targets,
            sorted_indices,
        })
    }

    /// Returns the index of a target that the file at `path` names, derives from its own name
    /// (`%s.expected`), or reaches through a directory or a glob below `%S`.
    fn find_target(&self, path: &Path, content: &[u8]) -> Option<usize> {
        static OPERAND: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"(?-u)%/?[Sp]\b(/[^\s"';|&<>()]*)?"#).unwrap());
        let is_name_byte = |offset: Option<usize>| {
            let byte = offset.and_then(|offset| content.get(offset));
            byte.is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
        };
        for found in self.file_names.find_overlapping_iter(content) {
            let index = found.pattern().as_usize();
            let is_whole_name =
                !is_name_byte(found.start().checked_sub(1)) && !is_name_byte(Some(found.end()));
            if is_whole_name && self.targets[index] != path {
                return Some(index);
            }
        }
        let directory = path.parent()?.as_os_str().as_bytes();
        let mut prefixes = vec![[path.as_os_str().as_bytes(), b"."].concat()];
        for captures in OPERAND.captures_iter(content) {
            let operand = captures.get(1).map_or_default(|operand| operand.as_bytes());
            let glob_start = operand.iter().position(|byte| b"*?[{$%".contains(byte));
            let literal = &operand[..glob_start.unwrap_or(operand.len())];
            let normalized = normalize_path_bytes(&[b"/", directory, literal].concat());
            let mut prefix = normalized.trim_prefix(b"/").to_vec();
            if !prefix.is_empty() && (glob_start.is_none() || literal.ends_with(b"/")) {
                prefix.push(b'/');
            }
            prefixes.push(prefix);
        }
        prefixes
            .iter()
            .find_map(|prefix| self.find_by_prefix(prefix))
    }

    fn find_by_prefix(&self, prefix: &[u8]) -> Option<usize> {
        let get_path = |index: usize| self.targets[index].as_os_str();
        let position = (self.sorted_indices)
            .partition_point(|&index| get_path(index) < OsStr::from_bytes(prefix));
        let index = *self.sorted_indices.get(position)?;
        get_path(index)
            .as_bytes()
            .starts_with(prefix)
            .then_some(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_reader(target: &str, content: &str) -> bool {
        let matcher = ReferenceMatcher::new([Path::new(target)].into_iter()).unwrap();
        matcher
            .find_target(Path::new("test/a/reader.ll"), content.as_bytes())
            .is_some()
    }

    #[test]
    fn file_name_is_a_reference() {
        assert!(is_reader("src/ops.h", "#include \"ops.h\""));
    }

    #[test]
    fn longer_file_name_is_no_reference() {
        assert!(!is_reader("src/ops.h", "RUN: cat %S/loops.h %S/ops.hpp"));
    }

    #[test]
    fn parent_directory_is_a_reference() {
        assert!(is_reader("src/lib/a.c", "RUN: grep -r TODO %S/../../src"));
        assert!(is_reader("src/lib/a.c", "RUN: grep -r TODO %S/../.."));
    }

    #[test]
    fn other_directory_is_no_reference() {
        assert!(!is_reader("test/a/other.ll", "RUN: ls %S/Inputs"));
    }

    #[test]
    fn glob_is_a_reference() {
        assert!(is_reader("test/a/other.ll", "RUN: cat %S/ot*.ll"));
        assert!(!is_reader("test/a/other.ll", "RUN: cat %S/x*.ll"));
    }

    #[test]
    fn name_derived_from_test_is_a_reference() {
        assert!(is_reader("test/a/reader.ll.out", "RUN: diff %t %s.out"));
    }
}
