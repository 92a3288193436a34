//! Disposes of a profile's file after it is read: deletes, resets, keeps or quarantines it.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use itertools::Itertools;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::test_context::{ProfileFile, ProfileOutcome, TestContext};
use crate::coverage::model::TestUnitId;
use crate::coverage::profile::{MetadataId, RawProfile};
use crate::llvm::validation::ValidationError;
use crate::source::digest::compute_digest;
use crate::sys::fs::move_file;

const RAW_DIRECTORY: &str = "raw";
const QUARANTINE_DIRECTORY: &str = "quarantine";
pub(super) const UNMERGED_DIRECTORY: &str = "unmerged";

/// The number of uncorrelated profiles retained per metadata ID until the majority check runs.
const MAX_RETAINED_FILES: usize = 8;
/// The length limit of the readable part of a test's directory name.
const MAX_NAME_LENGTH: usize = 80;
/// Zeroing this many counters in vain costs about as much as one more system call.
const MAX_RESET_GAP: usize = 1024;
static ZEROS: [u8; 64 << 10] = [0; _];

pub(super) struct RawProfileStore {
    output_directory: PathBuf,
    temp_directory: PathBuf,
    keeps_raw: bool,
    staged_file_count: AtomicUsize,
    retained_files: Mutex<FxHashMap<MetadataId, Vec<RetainedFile>>>,
    /// Files that are merged but could not be removed. They must not be merged again.
    undeletable_paths: Mutex<FxHashSet<PathBuf>>,
}

pub(super) struct RetainedFile {
    pub test_id: TestUnitId,
    path: PathBuf,
    /// The path below `quarantine/`.
    stored_name: PathBuf,
}

/// What a merged file is still needed for.
pub(super) enum Retention {
    None,
    /// It may have to be quarantined, because no binary confirms this metadata.
    UntilMajorityCheck(MetadataId),
    /// llvm-profdata must merge it.
    UntilFinalMerge,
}

/// Where a merged file is after [`RawProfileStore::store_file`].
#[derive(Default)]
pub(super) struct StoredFile {
    /// `None` if the file was deleted or reset.
    pub path: Option<PathBuf>,
    pub raw_directory: Option<String>,
}

impl RawProfileStore {
    pub fn new(output_directory: &Path, temp_directory: &Path, keeps_raw: bool) -> Self {
        Self {
            output_directory: output_directory.into(),
            temp_directory: temp_directory.into(),
            keeps_raw,
            staged_file_count: AtomicUsize::new(0),
            retained_files: Mutex::default(),
            undeletable_paths: Mutex::default(),
        }
    }

    pub fn is_already_merged(&self, path: &Path) -> bool {
        self.undeletable_paths.lock().contains(path)
    }

    /// Clears the path of a merged `file` that contained `profiles`. After an error,
    /// [`Self::is_already_merged`] is true for the path.
    pub fn store_file(
        &self,
        test: &TestContext,
        file: &ProfileFile,
        profiles: &[RawProfile],
        retention: Retention,
    ) -> Result<StoredFile> {
        let result = self.move_or_discard(test, file, profiles, retention);
        if result.is_err() {
            self.undeletable_paths.lock().insert(file.path.clone());
        }
        result
    }

    fn move_or_discard(
        &self,
        test: &TestContext,
        file: &ProfileFile,
        profiles: &[RawProfile],
        retention: Retention,
    ) -> Result<StoredFile> {
        let mut stored = StoredFile::default();
        if self.keeps_raw {
            let name = Path::new(RAW_DIRECTORY).join(build_stored_name(test, &file.path));
            stored.raw_directory = name
                .parent()
                .map(|path| path.to_string_lossy().into_owned());
            stored.path = Some(self.move_to_output(&file.path, &name)?);
        }
        let stage_file = || {
            stored
                .path
                .clone()
                .map_or_else(|| self.stage_file(&file.path), Ok)
        };
        match retention {
            Retention::None => {}
            Retention::UntilFinalMerge => stored.path = Some(stage_file()?),
            Retention::UntilMajorityCheck(metadata_id) => {
                let mut retained_files = self.retained_files.lock();
                let retained_files = retained_files.entry(metadata_id).or_default();
                if retained_files.len() < MAX_RETAINED_FILES {
                    let path = stage_file()?;
                    stored.path = Some(path.clone());
                    let stored_name = build_stored_name(test, &file.path);
                    retained_files.push(RetainedFile {
                        test_id: test.id,
                        path,
                        stored_name,
                    });
                }
            }
        }
        if stored.path.is_none() {
            discard_file(file, profiles)?;
        }
        Ok(stored)
    }

    /// Moves a file out of its test's directory, where the final pass would find it again.
    fn stage_file(&self, path: &Path) -> Result<PathBuf> {
        let number = self.staged_file_count.fetch_add(1, Ordering::Relaxed);
        let staged_path = self.temp_directory.join(format!("staged-{number}.profraw"));
        move_file(path, &staged_path)?;
        Ok(staged_path)
    }

    /// Moves a file to `name` in the output directory, or to a similar name if that is taken.
    fn move_to_output(&self, path: &Path, name: &Path) -> Result<PathBuf> {
        let mut destination = self.output_directory.join(name);
        // A daemon can write a second file under the same name.
        while destination.exists() {
            destination.set_extension("late.profraw");
        }
        move_file(path, &destination)?;
        Ok(destination)
    }

    /// Moves a file that cannot be merged to `unmerged/`.
    pub fn keep_unmerged(&self, test: &TestContext, path: &Path) -> Result<()> {
        let name = Path::new(UNMERGED_DIRECTORY).join(build_stored_name(test, path));
        self.move_to_output(path, &name).map(drop)
    }

    pub fn quarantine_file(
        &self,
        test: &TestContext,
        path: &Path,
        error: &ValidationError,
    ) -> ProfileOutcome {
        self.move_to_quarantine(path, &build_stored_name(test, path), error)
    }

    pub fn quarantine_retained(
        &self,
        file: &RetainedFile,
        error: &ValidationError,
    ) -> ProfileOutcome {
        self.move_to_quarantine(&file.path, &file.stored_name, error)
    }

    fn move_to_quarantine(
        &self,
        path: &Path,
        stored_name: &Path,
        error: &ValidationError,
    ) -> ProfileOutcome {
        let mut reason = error.to_string();
        let mut file = None;
        match self.move_to_output(path, &Path::new(QUARANTINE_DIRECTORY).join(stored_name)) {
            Ok(path) => {
                let path = path.strip_prefix(&self.output_directory).unwrap_or(&path);
                file = Some(path.to_string_lossy().into_owned());
            }
            Err(error) => reason += &format!("; cannot quarantine the file: {error:#}"),
        }
        ProfileOutcome::Quarantined { reason, file }
    }

    pub fn take_retained_files(&self, metadata_id: MetadataId) -> Vec<RetainedFile> {
        self.retained_files
            .lock()
            .remove(&metadata_id)
            .unwrap_or_default()
    }
}

/// Deletes `file`, or zeroes its counters if it is reused.
fn discard_file(file: &ProfileFile, profiles: &[RawProfile]) -> std::io::Result<()> {
    if file.is_reused
        && let [profile] = profiles
        && profile.metadata.is_summable()
        && profile.metadata.get_layout().get_counter_size() == 8
    {
        match reset_counters(&file.path, profile) {
            Ok(()) => return Ok(()),
            Err(error) => log::debug!("cannot reset {}: {error}", file.path.display()),
        }
    }
    fs_err::remove_file(&file.path)
}

fn reset_counters(path: &Path, profile: &RawProfile) -> std::io::Result<()> {
    let file = std::fs::OpenOptions::new().write(true).open(path)?;
    let layout = profile.metadata.get_layout();
    let to_offset = |index: usize| layout.counters.end.min(layout.counters.start + 8 * index);
    let counter_ranges = profile
        .counts
        .counters
        .list_nonzero_ranges(MAX_RESET_GAP)
        .into_iter();
    let byte_ranges = counter_ranges.map(|range| to_offset(range.start)..to_offset(range.end));
    for range in byte_ranges.chain([layout.bitmap.clone()]) {
        for start in range.clone().step_by(ZEROS.len()) {
            file.write_all_at(&ZEROS[..ZEROS.len().min(range.end - start)], start as u64)?;
        }
    }
    Ok(())
}

/// Returns the path of a profile below `raw/`, `quarantine/` or `unmerged/`: a safe and unique form
/// of the test's name, and the file's name.
fn build_stored_name(test: &TestContext, path: &Path) -> PathBuf {
    let words = test
        .name
        .split(|it: char| !it.is_ascii_alphanumeric() && it != '.');
    let name = words.filter(|word| !word.is_empty()).join("-");
    let name = name[name.len().saturating_sub(MAX_NAME_LENGTH)..].trim_start_matches(['.', '-']);
    let digest = compute_digest(format!("{} {}", test.id.0, test.name).as_bytes());
    Path::new(&format!("{name}-{}", &digest[..8])).join(path.file_name().unwrap_or_default())
}
