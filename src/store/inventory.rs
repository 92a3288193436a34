//! The list of the files that litguard created in an output directory. It deletes and overwrites no
//! others.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use regex::Regex;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::directory::RunDirectory;
use super::file_names::{CRASHES_DIRECTORY, INVENTORY_FILE};
use crate::sys::fs;

/// The paths that release 0.1.0, which wrote no inventory, created in every output directory.
const INITIAL_RELEASE_PATHS: &str = r"(?x-u) ^(?:
    \.gitignore | run\.json | junit\.xml | summary\.md | coverage\.(?:profdata|lcov)
    | index (?: /coverage\.idx )?
    | crashes | quarantine | raw
    | unmerged (?: /sum-\d+\.prof(?:raw|data|text) )?
    | html (?: /index\.html | /crashes
        | /assets (?: /report\.css
            | /(?:common|crash|listing|overview|sets|source|syntax|tree)\.js )?
        | /data (?: /(?:changes|tests|sets-\d+)\.js )?
        | /files (?: /\d+-[\w.]*\.html )? )
)$";
/// In a crash directory, the list of the files that the triage wrote.
const TRIAGE_INVENTORY_FILE: &str = ".litguard-triage";

/// Paths of files and directories, relative to the output directory.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Inventory(BTreeSet<String>);

impl Inventory {
    /// Lists everything below `directory`.
    pub fn scan(directory: &Path) -> Result<Self> {
        let mut inventory = Self::default();
        for entry in WalkDir::new(directory).min_depth(1) {
            let entry = entry?;
            inventory
                .0
                .insert(entry.path().strip_prefix(directory)?.display().to_string());
        }
        Ok(inventory)
    }

    /// Reads the inventory of an output directory, or infers it if there is no valid one.
    pub fn read(directory: &Path) -> Result<Self> {
        match fs_err::read(directory.join(INVENTORY_FILE)) {
            Ok(json) if let Ok(inventory) = serde_json::from_slice(&json) => Ok(inventory),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Self::infer(directory),
        }
    }

    /// Infers the inventory from fixed names and from the paths that the manifest records.
    fn infer(directory: &Path) -> Result<Self> {
        let mut recorded_paths = BTreeSet::new();
        let mut raw_directories = BTreeSet::new();
        // Without a valid manifest, the files that it would record count as the user's.
        let manifest = RunDirectory::open(directory).map_or_default(RunDirectory::into_manifest);
        for crash in manifest.crashes {
            let crash_directory = format!("{CRASHES_DIRECTORY}/{}", crash.id);
            let list_path = directory.join(&crash_directory).join(TRIAGE_INVENTORY_FILE);
            let names = fs::read_text(&list_path).unwrap_or_default();
            for name in names.lines().chain([TRIAGE_INVENTORY_FILE]) {
                recorded_paths.insert(format!("{crash_directory}/{name}"));
            }
            recorded_paths.insert(format!("html/crashes/{}.html", crash.id));
            recorded_paths.insert(crash_directory);
        }
        for file in manifest
            .profile_losses
            .into_iter()
            .filter_map(|loss| loss.file)
        {
            recorded_paths.extend(file.rsplit_once('/').map(|(parent, _)| parent.to_owned()));
            recorded_paths.insert(file);
        }
        raw_directories.extend(
            manifest
                .tests
                .into_iter()
                .filter_map(|test| test.raw_directory),
        );

        let fixed_paths = Regex::new(INITIAL_RELEASE_PATHS)?;
        let is_raw_profile = |path: &str| {
            path.rsplit_once('/').is_some_and(|(parent, name)| {
                name.ends_with(".profraw") && raw_directories.contains(parent)
            })
        };
        let mut inventory = Self::scan(directory)?;
        inventory.0.retain(|path| {
            fixed_paths.is_match(path)
                || recorded_paths.contains(path)
                || raw_directories.contains(path)
                || is_raw_profile(path)
        });
        Ok(inventory)
    }

    pub fn write(&self, directory: &Path) -> Result<()> {
        fs::write_atomically(
            &directory.join(INVENTORY_FILE),
            serde_json::to_vec_pretty(self)?,
        )
    }

    pub fn contains(&self, path: &str) -> bool {
        self.0.contains(path)
    }

    /// Iterates so that a directory precedes its entries.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
    }

    /// Deletes the listed entries of `directory` that `is_obsolete` selects, and removes them from
    /// the list. A directory that still contains other files is kept.
    pub fn delete_entries(
        &mut self,
        directory: &Path,
        is_obsolete: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let obsolete_paths: BTreeSet<String> =
            self.0.extract_if(.., |path| is_obsolete(path)).collect();
        if obsolete_paths.is_empty() {
            return Ok(());
        }
        // Walking, instead of joining the listed paths, stays inside `directory` whatever the list
        // contains, and follows no symbolic link.
        for entry in WalkDir::new(directory).min_depth(1).contents_first(true) {
            let entry = match entry {
                Ok(entry) => entry,
                // litguard creates no unreadable directory.
                Err(error) => {
                    log::debug!("keeping an unreadable entry: {error}");
                    continue;
                }
            };
            let path = entry.path();
            if !obsolete_paths.contains(&*path.strip_prefix(directory)?.to_string_lossy()) {
                continue;
            }
            let result = if entry.file_type().is_dir() {
                std::fs::remove_dir(path)
            } else if entry.file_type().is_file() {
                std::fs::remove_file(path)
            } else {
                continue;
            };
            match result {
                Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
                result => result.with_context(|| format!("cannot delete {}", path.display()))?,
            }
        }
        Ok(())
    }
}
