//! Expands files, directories and globs into a list of profiles.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use walkdir::WalkDir;

use crate::llvm::{profdata, profraw};
use crate::sys::fs;
use crate::toolchain::llvm_profdata::WeightedInput;

const PROFILE_EXTENSIONS: [&str; 3] = ["profraw", "profdata", "proftext"];

/// Returns the files that `input` denotes. A directory denotes each profile below it.
pub fn expand_input(input: &Path) -> Result<Vec<PathBuf>> {
    let matches = if input.symlink_metadata().is_ok() {
        vec![input.to_owned()]
    } else {
        let pattern = input.to_string_lossy();
        glob::glob(&pattern)
            .with_context(|| format!("{pattern} is neither a file nor a valid glob"))?
            .collect::<Result<_, _>>()?
    };
    ensure!(
        !matches.is_empty(),
        "{} does not exist and matches no file; check the path",
        input.display()
    );
    let mut files = Vec::new();
    for path in matches {
        if !path.is_dir() {
            files.push(path);
            continue;
        }
        for entry in WalkDir::new(path).sort_by_file_name() {
            let entry = entry?;
            if !entry.file_type().is_dir() && is_profile(entry.path())? {
                files.push(entry.into_path());
            }
        }
    }
    Ok(files)
}

/// Expands the inputs of `merge`. A file that does not exist is kept, to be reported with the other
/// invalid inputs. The previous `output` is not taken from a directory or a glob, because a
/// repeated command would then count every profile twice.
pub fn expand_merge_inputs(inputs: &[WeightedInput], output: &Path) -> Result<Vec<WeightedInput>> {
    let get_identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    let output_identity = get_identity(output);
    let mut files = Vec::new();
    for input in inputs {
        let is_glob = input.path.to_string_lossy().contains(['*', '?', '[']);
        if !is_glob && !input.path.is_dir() {
            files.push(input.clone());
            continue;
        }
        for path in expand_input(&input.path)? {
            let may_be_output = output_identity.is_some()
                && path
                    .extension()
                    .is_none_or(|extension| extension != "profraw");
            if may_be_output && get_identity(&path) == output_identity {
                log::warn!(
                    "{} is the output; name it as an input to merge it",
                    path.display()
                );
            } else {
                files.push(WeightedInput {
                    path,
                    weight: input.weight,
                });
            }
        }
    }
    Ok(files)
}

/// Whether `path` has the extension or the magic number of a profile.
fn is_profile(path: &Path) -> Result<bool> {
    let extension = path.extension().and_then(OsStr::to_str).unwrap_or_default();
    if PROFILE_EXTENSIONS.contains(&extension) {
        return Ok(true);
    }
    if !path.is_file() {
        return Ok(false);
    }
    let prefix = fs::read_prefix(path, profraw::PREFIX_SIZE as u64)?;
    Ok(prefix.starts_with(&profdata::MAGIC) || profraw::read_version(&prefix).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directory_contains_profiles_by_extension_or_magic() {
        let directory = tempfile::tempdir().unwrap();
        let files: [(&str, &[u8]); 4] = [
            ("a.profraw", b""),
            ("b.profdata", b""),
            ("c", &profdata::MAGIC),
            ("d.txt", b"text"),
        ];
        for (name, content) in files {
            std::fs::write(directory.path().join(name), content).unwrap();
        }
        let expected = ["a.profraw", "b.profdata", "c"].map(|name| directory.path().join(name));
        assert_eq!(expand_input(directory.path()).unwrap(), expected);
    }
}
