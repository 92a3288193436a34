//! Reads files from the working tree and from commits.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::repository::{Repository, run_checked};
use crate::source::digest::DigestWriter;
use crate::sys::fs::TempDirectory;

/// The content of a file, or `None` if it does not exist.
type Content = Option<Vec<u8>>;

impl Repository {
    /// Returns the content of `path` in the working tree. For a file that a sparse checkout omits,
    /// returns the content in git's index.
    pub fn read_file(&self, path: &Path) -> Result<Content> {
        if let Some(mut file) = self.open_file(path)? {
            let mut content = Vec::new();
            file.read_to_end(&mut content)?;
            return Ok(Some(content));
        }
        if !self.is_omitted_by_sparse_checkout(path)? {
            return Ok(None);
        }
        Ok(self.read_blobs(":0", &[path])?.remove(0))
    }

    /// Returns the digest of `path` in the working tree, in constant memory, or `None` if it is
    /// not a regular file.
    pub fn digest_file(&self, path: &Path) -> Result<Option<String>> {
        let Some(mut file) = self.open_file(path)? else {
            return Ok(None);
        };
        let mut writer = DigestWriter::default();
        std::io::copy(&mut file, &mut writer)?;
        Ok(Some(writer.finish()))
    }

    /// Returns `None` unless `path` is a regular file. Opening a named pipe would block.
    fn open_file(&self, path: &Path) -> Result<Option<fs_err::File>> {
        let path = self.get_root().join(path);
        match fs_err::metadata(&path) {
            Ok(metadata) if metadata.is_file() => Ok(Some(fs_err::File::open(path)?)),
            Err(error)
                if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Err(error.into())
            }
            _ => Ok(None),
        }
    }

    fn is_omitted_by_sparse_checkout(&self, path: &Path) -> Result<bool> {
        let args = ["ls-files", "-t", "--"].map(OsString::from);
        let listing = self.read_output(&[&args[..], &[path.into()]].concat())?;
        Ok(listing.starts_with(b"S "))
    }

    /// Returns the content of each of `paths` at `commit`. A path may be inside a submodule.
    pub fn read_blobs(&self, commit: &str, paths: &[&Path]) -> Result<Vec<Content>> {
        // The key is the outermost submodule that contains the path.
        let mut groups: BTreeMap<Option<&Path>, Vec<usize>> = BTreeMap::new();
        for (index, path) in paths.iter().enumerate() {
            let directories = path
                .ancestors()
                .skip(1)
                .filter(|directory| !directory.is_empty());
            let submodules =
                directories.filter(|directory| self.open_submodule(directory).is_some());
            groups.entry(submodules.last()).or_default().push(index);
        }
        let mut contents = vec![None; paths.len()];
        for (prefix, indices) in groups {
            let group: Vec<&Path> = indices.iter().map(|&index| paths[index]).collect();
            let blobs = if let Some(prefix) = prefix
                && let Some(submodule) = self.open_submodule(prefix)
                && let Some(nested_commit) = self.find_submodule_commit(commit, prefix)?
            {
                let nested_paths = group.iter().map(|path| path.strip_prefix(prefix));
                submodule.read_blobs(
                    &nested_commit,
                    &nested_paths.collect::<Result<Vec<_>, _>>()?,
                )?
            } else {
                self.read_own_blobs(commit, &group)?
            };
            for (index, blob) in indices.into_iter().zip(blobs) {
                contents[index] = blob;
            }
        }
        Ok(contents)
    }

    fn read_own_blobs(&self, commit: &str, paths: &[&Path]) -> Result<Vec<Content>> {
        let mut requests = Vec::new();
        for path in paths {
            let mut name = OsString::from(format!("{commit}:"));
            name.push(path);
            // The batch protocol is line-based, so such a name is replaced by its object ID.
            if name.as_bytes().contains(&b'\n') || name.as_bytes().ends_with(b"\r") {
                let args = [
                    "rev-parse".into(),
                    "--quiet".into(),
                    "--verify".into(),
                    name,
                ];
                name = self.read_optional_line(&args)?.unwrap_or_default().into();
            }
            requests.extend_from_slice(name.as_bytes());
            requests.push(b'\n');
        }
        let temp_directory = TempDirectory::new()?;
        let requests_path = temp_directory.join("requests");
        fs_err::write(&requests_path, requests)?;
        let command = self
            .create_command()
            .args(["cat-file", "--batch=%(objectsize)"]);
        let output = run_checked(&command.with_stdin(requests_path), "cat-file")?;
        let mut rest = output.as_slice();
        let contents: Option<Vec<Content>> =
            paths.iter().map(|_| parse_response(&mut rest)).collect();
        contents.context("failed to parse the output of `git cat-file`; please report this")
    }
}

/// Consumes `SIZE \n CONTENT \n` or `NAME missing \n`. Returns `None` if it is truncated.
fn parse_response(rest: &mut &[u8]) -> Option<Content> {
    let header = rest.split_off(..=memchr::memchr(b'\n', rest)?)?;
    let Ok(size) = String::from_utf8_lossy(header).trim().parse::<usize>() else {
        return Some(None);
    };
    Some(Some(rest.split_off(..=size)?[..size].to_vec()))
}
