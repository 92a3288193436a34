//! Copies the headers of a source file that cannot be preprocessed, because that is what crashes.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::clang_arguments::map_include_paths;
use crate::triage::error::{ErrorCode, Result};
use crate::triage::executor::ToolRunner;
use crate::triage::test_case::{Attachment, TestCase};

/// Contains the copies at their absolute paths, so that `#include "../a.h"` resolves as before.
const HEADER_DIRECTORY: &str = "headers";

/// Returns `case` with copies of the headers that it reads through its include paths.
pub fn attach_headers(runner: &ToolRunner, case: &TestCase) -> Result<TestCase> {
    let mut include_paths = Vec::new();
    let flags = map_include_paths(&case.flags, |path| {
        include_paths.push(path.to_owned());
        get_copy_path(path).to_string_lossy().into_owned()
    });
    // -H prints each header when it is entered, so the list is complete up to the crash.
    let stderr = runner.run_case(&case.with_flags(&["-H"]))?.stderr;
    let is_local = |header: &&Path| {
        let mut directories = include_paths.iter().map(|path| match path.parent() {
            Some(parent) if path.is_file() => parent,
            _ => path,
        });
        directories.any(|directory| header.starts_with(directory))
    };
    let headers = parse_header_list(&stderr).filter(is_local);
    let mut attachments = BTreeMap::new();
    let paths = include_paths.iter().map(PathBuf::as_path).chain(headers);
    // A directory that `..` leaves must exist too.
    for source in paths
        .flat_map(Path::ancestors)
        .filter(|path| path.parent().is_some())
    {
        let path = get_copy_path(source);
        if attachments.contains_key(&path) {
            continue;
        }
        let content = match fs_err::read(source) {
            Ok(content) => Some(content.into()),
            Err(_) if !source.is_file() => None,
            Err(error) => return Err(ErrorCode::IrReadFailed.with_message(error)),
        };
        let attachment = Attachment {
            path: path.clone(),
            content,
            is_executable: false,
            is_optional: false,
        };
        attachments.insert(path, attachment);
    }
    let attachments = case
        .attachments
        .iter()
        .cloned()
        .chain(attachments.into_values())
        .collect();
    Ok(TestCase {
        flags,
        attachments,
        ..case.clone()
    })
}

/// Parses lines such as `.. /src/a.h`.
fn parse_header_list(stderr: &str) -> impl Iterator<Item = &Path> {
    stderr.lines().filter_map(|line| {
        let path = line
            .strip_prefix('.')?
            .trim_start_matches('.')
            .strip_prefix(' ')?;
        Some(Path::new(path))
    })
}

fn get_copy_path(path: &Path) -> PathBuf {
    let mut relative_path = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => relative_path.push(name),
            Component::ParentDir => _ = relative_path.pop(),
            _ => {}
        }
    }
    Path::new(HEADER_DIRECTORY).join(relative_path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copy_stays_inside_header_directory() {
        assert_eq!(
            get_copy_path(Path::new("/src/../../lib/./a.h")),
            Path::new("headers/lib/a.h")
        );
    }
}
