//! Writes an output directory. New files are staged in a hidden subdirectory and moved into place
//! at the end, so the previous results survive a run that is killed. The user's files are kept.

use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::file_names::MANIFEST_FILE;
use super::inventory::Inventory;
use crate::sys::error::IncompleteDataError;
use crate::sys::fs;

/// Contains the staged files, the lock file and the link to the temporary directory.
const STAGING_ROOT: &str = ".litguard-staging";
const TEMP_DIRECTORY_LINK: &str = "temp-directory";
const MARKER_FILE: &str = ".gitignore";
/// Hides the output directory from git, and identifies it even if its manifest is corrupt. Stored
/// directories contain these exact bytes.
const MARKER_CONTENT: &str = "# A litguard run folder. The next run replaces it.\n*\n";

/// Files on their way into an output directory. It locks that directory against other writers.
pub struct StagingDirectory {
    output_directory: PathBuf,
    staging_root: PathBuf,
    /// Whether the output directory did not exist before.
    created_output_directory: bool,
    /// Set during a commit, so that a failure does not delete the staged results.
    keeps_staged_files: bool,
    _lock_file: File,
}

impl StagingDirectory {
    /// Fails if `output_directory` is neither absent, nor empty, nor written by litguard.
    pub fn new(output_directory: &Path) -> Result<Self> {
        let output_directory = std::path::absolute(output_directory)?;
        let created_output_directory = !output_directory.exists();
        if !created_output_directory {
            check_output_directory(&output_directory)?;
        }
        let staging_root = output_directory.join(STAGING_ROOT);
        let staging = Self {
            _lock_file: acquire_lock(&staging_root, &output_directory)?,
            output_directory,
            staging_root,
            created_output_directory,
            keeps_staged_files: false,
        };
        staging.delete_files_of_killed_run()?;
        fs_err::write(staging.staging_root.join(".gitignore"), "*\n")?;
        fs_err::create_dir(staging.path())?;
        Ok(staging)
    }

    /// The directory to write the new files into.
    pub fn path(&self) -> PathBuf {
        self.staging_root.join("new")
    }

    /// Records the run's temporary directory, so that the next run can delete it if both litguard
    /// and its watchdog are killed.
    pub fn record_temp_directory(&self, temp_directory: &Path) -> Result<()> {
        let link_path = self.staging_root.join(TEMP_DIRECTORY_LINK);
        Ok(fs_err::os::unix::fs::symlink(temp_directory, link_path)?)
    }

    fn delete_files_of_killed_run(&self) -> Result<()> {
        if self.path().exists() {
            fs_err::remove_dir_all(self.path())?;
        }
        let link_path = self.staging_root.join(TEMP_DIRECTORY_LINK);
        if let Ok(temp_directory) = std::fs::read_link(&link_path) {
            let name = temp_directory
                .file_name()
                .unwrap_or_default()
                .to_string_lossy();
            if name.starts_with("litguard-") && temp_directory.join("plugin").is_dir() {
                fs_err::remove_dir_all(temp_directory)?;
            }
            fs_err::remove_file(link_path)?;
        }
        Ok(())
    }

    /// Replaces all files of the previous run with the staged files.
    pub fn commit_run(self) -> Result<()> {
        fs_err::write(self.path().join(MARKER_FILE), MARKER_CONTENT)?;
        self.commit(|path| path != MARKER_FILE)
    }

    /// Moves the staged files into the output directory and keeps the other files of the run,
    /// except those below `replaced_directories`.
    pub fn commit_update(self, replaced_directories: &[&str]) -> Result<()> {
        self.commit(|path| {
            replaced_directories
                .iter()
                .any(|directory| Path::new(path).starts_with(directory))
        })
    }

    fn commit(mut self, is_obsolete: impl Fn(&str) -> bool) -> Result<()> {
        self.keeps_staged_files = true;
        self.move_staged_files(is_obsolete).with_context(|| {
            IncompleteDataError(format!(
                "cannot update {}; the remaining new files are in {} until the next run",
                self.output_directory.display(),
                self.path().display()
            ))
        })?;
        self.keeps_staged_files = false;
        Ok(())
    }

    /// The manifest is deleted first and moved last, so an interrupted commit never leaves a
    /// manifest beside the files of another run.
    fn move_staged_files(&self, is_obsolete: impl Fn(&str) -> bool) -> Result<()> {
        let mut inventory = Inventory::read(&self.output_directory)?;
        for path in Inventory::scan(&self.path())?.iter() {
            self.resolve_conflict(path, &inventory)?;
        }
        let staged = Inventory::scan(&self.path())?;
        let mut interim_inventory = inventory.clone();
        interim_inventory.extend(&staged);
        interim_inventory.write(&self.output_directory)?;
        if staged.contains(MARKER_FILE) {
            self.move_staged_entry(MARKER_FILE)?;
        }

        let manifest_path = self.output_directory.join(MANIFEST_FILE);
        if is_obsolete(MANIFEST_FILE) && inventory.contains(MANIFEST_FILE) && manifest_path.exists()
        {
            fs_err::remove_file(manifest_path)?;
        }
        inventory.delete_entries(&self.output_directory, is_obsolete)?;
        for path in staged.iter() {
            if path != MANIFEST_FILE && path != MARKER_FILE {
                self.move_staged_entry(path)?;
            }
        }
        if staged.contains(MANIFEST_FILE) {
            self.move_staged_entry(MANIFEST_FILE)?;
        }
        inventory.extend(&staged);
        inventory.write(&self.output_directory)
    }

    /// Renames an entry of the user's that has the path of a staged entry.
    fn resolve_conflict(&self, path: &str, inventory: &Inventory) -> Result<()> {
        let destination = self.output_directory.join(path);
        let Ok(existing) = destination.symlink_metadata() else {
            return Ok(());
        };
        let staged = fs_err::symlink_metadata(self.path().join(path))?;
        let is_replaceable = if staged.is_dir() {
            existing.is_dir()
        } else {
            existing.is_file() && inventory.contains(path)
        };
        if is_replaceable {
            return Ok(());
        }
        // `combine` stages hard links to the files of its inputs, and one input can be the output.
        if staged.ino() == existing.ino() {
            return Ok(fs_err::remove_file(self.path().join(path))?);
        }
        let mut number = 1;
        let backup_path = loop {
            let candidate = destination.with_added_extension(format!("backup-{number}"));
            if candidate.symlink_metadata().is_err() {
                break candidate;
            }
            number += 1;
        };
        fs_err::rename(&destination, &backup_path)?;
        log::warn!(
            "litguard did not create {}, and renamed it to {}",
            destination.display(),
            backup_path.display()
        );
        Ok(())
    }

    fn move_staged_entry(&self, path: &str) -> Result<()> {
        let source = self.path().join(path);
        let destination = self.output_directory.join(path);
        match source.symlink_metadata() {
            // The entry was moved with its parent directory.
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
            // The entries of the directory follow.
            Ok(metadata) if metadata.is_dir() && destination.is_dir() => Ok(()),
            _ => Ok(fs_err::rename(source, destination)?),
        }
    }
}

impl Drop for StagingDirectory {
    fn drop(&mut self) {
        if self.keeps_staged_files {
            return;
        }
        if let Err(error) = fs_err::remove_dir_all(&self.staging_root) {
            log::warn!("{error}");
        }
        if self.created_output_directory {
            // This succeeds only if nothing was committed.
            let _ = std::fs::remove_dir(&self.output_directory);
        }
    }
}

fn check_output_directory(directory: &Path) -> Result<()> {
    ensure!(
        directory.is_dir(),
        "{} is a file; name a directory",
        directory.display()
    );
    if is_output_directory(directory) {
        return Ok(());
    }
    for entry in fs_err::read_dir(directory)? {
        ensure!(
            entry?.file_name() == STAGING_ROOT,
            "{} is not empty and is not an output directory of litguard; name another directory, \
             or empty it",
            directory.display()
        );
    }
    Ok(())
}

fn is_output_directory(directory: &Path) -> bool {
    let marker = fs::read_prefix(&directory.join(MARKER_FILE), 1024).unwrap_or_default();
    if marker == MARKER_CONTENT.as_bytes() {
        return true;
    }
    // CI artifacts omit hidden files.
    #[derive(serde::Deserialize)]
    struct Identity {
        format: serde_json::Value,
        tools: serde_json::Value,
    }
    let json = std::fs::read(directory.join(MANIFEST_FILE)).unwrap_or_default();
    serde_json::from_slice(&json)
        .is_ok_and(|Identity { format, tools }| format.is_u64() && tools["litguard"].is_string())
}

fn acquire_lock(staging_root: &Path, output_directory: &Path) -> Result<File> {
    let lock_path = staging_root.join("lock");
    loop {
        fs_err::create_dir_all(staging_root).with_context(|| {
            format!(
                "cannot write the output directory {}; name a writable one",
                output_directory.display()
            )
        })?;
        let file = fs_err::File::create(&lock_path)?.into_file();
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!(
                "another litguard is writing {}; wait for it, or name another directory",
                output_directory.display()
            ),
            Err(TryLockError::Error(error)) => {
                log::debug!("cannot lock {}: {error}", lock_path.display());
            }
        }
        // The previous owner of the lock may have deleted the file after it was opened here.
        let inode = file.metadata()?.ino();
        if lock_path
            .metadata()
            .is_ok_and(|metadata| metadata.ino() == inode)
        {
            return Ok(file);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write_files(directory: &Path, paths: &[&str], content: &str) {
        for path in paths {
            std::fs::create_dir_all(directory.join(path).parent().unwrap()).unwrap();
            std::fs::write(directory.join(path), content).unwrap();
        }
    }

    fn stage_files(directory: &Path, paths: &[&str]) -> StagingDirectory {
        let staging = StagingDirectory::new(directory).unwrap();
        write_files(&staging.path(), paths, "litguard");
        staging
    }

    fn create_output_directory(paths: &[&str]) -> tempfile::TempDir {
        let directory = tempfile::tempdir().unwrap();
        stage_files(directory.path(), paths).commit_run().unwrap();
        directory
    }

    /// Lists the entries other than the marker and the inventory.
    fn list_entries(directory: &Path) -> Vec<String> {
        let inventory = Inventory::scan(directory).unwrap();
        let is_listed = |path: &&str| ![MARKER_FILE, "litguard-files.json"].contains(path);
        inventory
            .iter()
            .filter(is_listed)
            .map(String::from)
            .collect()
    }

    #[test]
    fn commit_deletes_files_of_previous_run() {
        let directory = create_output_directory(&["run.json", "raw/a/1.profraw"]);
        stage_files(directory.path(), &["run.json"])
            .commit_run()
            .unwrap();
        assert_eq!(list_entries(directory.path()), ["run.json"]);
    }

    #[test]
    fn commit_keeps_user_files_at_any_depth() {
        let directory = create_output_directory(&["crashes/a/input.mlir"]);
        write_files(
            directory.path(),
            &["notes.txt", "crashes/a/fix.patch"],
            "user",
        );
        for _ in 0..2 {
            stage_files(directory.path(), &["crashes/b"])
                .commit_run()
                .unwrap();
        }
        let expected = [
            "crashes",
            "crashes/a",
            "crashes/a/fix.patch",
            "crashes/b",
            "notes.txt",
        ];
        assert_eq!(list_entries(directory.path()), expected);
    }

    #[test]
    fn commit_renames_user_file_with_staged_name() {
        let directory = create_output_directory(&["run.json"]);
        write_files(directory.path(), &["coverage.xml"], "user");
        stage_files(directory.path(), &["coverage.xml"])
            .commit_run()
            .unwrap();
        let read_file = |name| std::fs::read_to_string(directory.path().join(name)).unwrap();
        assert_eq!(read_file("coverage.xml.backup-1"), "user");
        assert_eq!(read_file("coverage.xml"), "litguard");
    }

    #[test]
    fn commit_follows_no_symbolic_link() {
        let directory = create_output_directory(&["html/index.html"]);
        let published = tempfile::tempdir().unwrap();
        write_files(published.path(), &["index.html"], "user");
        std::fs::remove_dir_all(directory.path().join("html")).unwrap();
        std::os::unix::fs::symlink(published.path(), directory.path().join("html")).unwrap();
        stage_files(directory.path(), &["html/index.html"])
            .commit_run()
            .unwrap();
        assert_eq!(
            std::fs::read_to_string(published.path().join("index.html")).unwrap(),
            "user"
        );
    }

    #[test]
    fn update_replaces_only_named_directories() {
        let directory = create_output_directory(&["run.json", "html/old.html"]);
        stage_files(directory.path(), &["html/new.html"])
            .commit_update(&["html"])
            .unwrap();
        assert_eq!(
            list_entries(directory.path()),
            ["html", "html/new.html", "run.json"]
        );
    }

    #[test]
    fn commit_without_inventory_deletes_only_known_names() {
        let directory = tempfile::tempdir().unwrap();
        write_files(directory.path(), &[MARKER_FILE], MARKER_CONTENT);
        write_files(
            directory.path(),
            &["html/files/0-a.c.html", "html/files/notes.html"],
            "",
        );
        stage_files(directory.path(), &[]).commit_run().unwrap();
        assert_eq!(
            list_entries(directory.path()),
            ["html", "html/files", "html/files/notes.html"]
        );
    }

    #[test]
    fn dropped_staging_directory_keeps_previous_run() {
        let directory = create_output_directory(&["run.json"]);
        drop(stage_files(directory.path(), &["junit.xml"]));
        assert_eq!(list_entries(directory.path()), ["run.json"]);
    }

    #[test]
    fn unrelated_directory_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        write_files(directory.path(), &["junit.xml"], "user");
        assert!(StagingDirectory::new(directory.path()).is_err());
        assert_eq!(list_entries(directory.path()), ["junit.xml"]);
    }

    #[test]
    fn second_writer_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let _first_writer = StagingDirectory::new(directory.path()).unwrap();
        assert!(StagingDirectory::new(directory.path()).is_err());
    }
}
