//! Temporary copies of the programs, libraries and large files that a command names. All runs of a
//! triage share them.

use std::io;
use std::path::{Path, PathBuf};

use fs_err::os::unix::fs::symlink;
use serde::{Deserialize, Serialize};

use super::attachments::is_code;

/// The limit for the files that are copied from the top level of a large directory.
const MAX_COPIED_BYTES: u64 = 64 << 20;
const MAX_LINKED_SIBLING_COUNT: usize = 5000;

/// Maps absolute paths to their copies.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PathMirror {
    /// Pairs of an original and its copy, longest original first.
    replacements: Vec<(String, String)>,
}

impl PathMirror {
    /// Copies `paths` into `root`.
    pub fn create(paths: &[PathBuf], root: &Path) -> io::Result<Self> {
        let mut replacements = Vec::new();
        for (index, path) in paths.iter().enumerate() {
            let directory = root.join(format!("external-{index}"));
            fs_err::create_dir(&directory)?;
            let copy = if path.is_dir() {
                mirror_directory(path, directory)?
            } else {
                mirror_file(path, &directory)?
            };
            replacements.push((
                path.to_string_lossy().into_owned(),
                copy.to_string_lossy().into_owned(),
            ));
        }
        replacements.sort_by_key(|(original, _)| std::cmp::Reverse(original.len()));
        Ok(Self { replacements })
    }

    /// Replaces each original path in `argument` with its copy.
    pub fn replace_paths(&self, argument: &str) -> String {
        let mut result = String::with_capacity(argument.len());
        let mut rest = argument;
        while let Some(character) = rest.chars().next() {
            match self
                .replacements
                .iter()
                .find(|(original, _)| rest.starts_with(original))
            {
                Some((original, copy)) => {
                    result += copy;
                    rest = &rest[original.len()..];
                }
                None => {
                    result.push(character);
                    rest = &rest[character.len_utf8()..];
                }
            }
        }
        result
    }
}

/// Copies a file. Code also gets links to the entries of its two nearest directories, so that
/// `$ORIGIN/../lib` resolves as before.
fn mirror_file(path: &Path, directory: &Path) -> io::Result<PathBuf> {
    let parent = fs_err::canonicalize(path.parent().unwrap_or(path))?;
    let copy_parent = directory.join(parent.file_name().unwrap_or_default());
    let copy = copy_parent.join(path.file_name().unwrap_or_default());
    fs_err::create_dir_all(&copy_parent)?;
    if !is_code(path) {
        fs_err::copy(path, &copy)?;
        return Ok(copy);
    }
    if path.is_symlink() {
        // The target finds its files relative to its own directory.
        symlink(path, &copy)?;
    } else {
        fs_err::copy(path, &copy)?;
    }
    link_entries(&parent, &copy_parent)?;
    link_entries(parent.parent().unwrap_or(&parent), directory)?;
    Ok(copy)
}

/// Copies the top-level files of a directory that is too large to copy, and links the rest.
fn mirror_directory(path: &Path, copy: PathBuf) -> io::Result<PathBuf> {
    let mut byte_count = 0;
    for entry in fs_err::read_dir(path)? {
        let entry = entry?;
        let destination = copy.join(entry.file_name());
        let metadata = entry.metadata()?;
        if metadata.is_file()
            && byte_count + metadata.len() <= MAX_COPIED_BYTES
            && std::fs::File::open(entry.path()).is_ok()
        {
            byte_count += fs_err::copy(entry.path(), destination)?;
        } else {
            symlink(entry.path(), destination)?;
        }
    }
    Ok(copy)
}

fn link_entries(source: &Path, destination: &Path) -> io::Result<()> {
    // A directory without read permission can still contain the program.
    let Ok(entries) = std::fs::read_dir(source) else {
        return Ok(());
    };
    for entry in entries.take(MAX_LINKED_SIBLING_COUNT) {
        let entry = entry?;
        let link = destination.join(entry.file_name());
        if link.symlink_metadata().is_err() {
            symlink(entry.path(), link)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn library_is_copied_beside_links_to_its_siblings() {
        let [original, root] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let library = original.path().join("build/lib/plugin.so");
        std::fs::create_dir_all(library.parent().unwrap()).unwrap();
        std::fs::write(&library, "plugin").unwrap();
        std::fs::write(library.with_file_name("support.so"), "support").unwrap();

        let mirror = PathMirror::create(std::slice::from_ref(&library), root.path()).unwrap();
        let copy = PathBuf::from(mirror.replace_paths(library.to_str().unwrap()));
        std::fs::write(&copy, "overwritten").unwrap();
        assert_eq!(std::fs::read_to_string(library).unwrap(), "plugin");
        let sibling = copy.with_file_name("../lib/support.so");
        assert_eq!(std::fs::read_to_string(sibling).unwrap(), "support");
    }
}
