//! The output directory of a triage. It redacts every file that it stores, and deletes and
//! overwrites only files that a triage created.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use parking_lot::Mutex;

use super::error::{ErrorCode, Result, TriageError};
use crate::sys::fs;
use crate::sys::redaction::Redactor;

/// Lists the files that a triage created, one relative path per line. Its lock excludes a second
/// triage.
const MANIFEST_FILE: &str = ".litguard-triage";

pub const INPUT_STEM: &str = "input";
pub const MINIMIZED_STEM: &str = "minimized";
pub const LAST_GOOD_STEM: &str = "last-good";
pub const STDOUT_LOG: &str = "baseline.stdout.log";
pub const STDERR_LOG: &str = "baseline.stderr.log";
pub const SANITIZER_LOG: &str = "sanitizer.log";
pub const TESTER_LOG: &str = "tester.log";
pub const REDUCE_LOG: &str = "reduce.log";
pub const PASSES_LOG: &str = "passes.log";
pub const REPRODUCER_FILE: &str = "reproducer.txt";
pub const RESULT_FILE: &str = "result.json";
pub const REPORT_FILE: &str = "report.md";
pub const JUNIT_FILE: &str = "junit.xml";

/// The files with a fixed name or stem, and their keys in `artifacts`.
const INPUT_FILES: [(&str, &str); 3] = [
    (INPUT_STEM, "inputPath"),
    (MINIMIZED_STEM, "minimizedPath"),
    (LAST_GOOD_STEM, "lastGoodPath"),
];
const LOG_FILES: [(&str, &str); 7] = [
    (STDOUT_LOG, "stdoutPath"),
    (STDERR_LOG, "stderrPath"),
    (SANITIZER_LOG, "sanitizerPath"),
    (TESTER_LOG, "testerLogPath"),
    (REDUCE_LOG, "reduceLogPath"),
    (PASSES_LOG, "passesLogPath"),
    (REPRODUCER_FILE, "reproducerPath"),
];
const REPORT_FILES: [(&str, &str); 3] = [
    (RESULT_FILE, "resultPath"),
    (REPORT_FILE, "reportPath"),
    (JUNIT_FILE, "junitPath"),
];

pub struct ArtifactDirectory {
    path: PathBuf,
    /// The prefix of the paths in results.
    display_path: PathBuf,
    manifest: File,
    redactor: Redactor,
    /// The files of this triage, including inputs that were already here with the same content.
    file_names: Mutex<BTreeSet<String>>,
    /// The files and directories that this triage created.
    created_names: Mutex<BTreeSet<String>>,
}

pub fn is_artifact_directory(path: &Path) -> bool {
    path.join(MANIFEST_FILE).exists()
}

/// Whether a triage may write a file of its own at the relative path `path`.
pub fn is_reserved_path(path: &Path) -> bool {
    let has_input_stem =
        |(stem, _): &(&str, &str)| path.extension().is_some() && path.with_extension("") == **stem;
    path == MANIFEST_FILE
        || INPUT_FILES.iter().any(has_input_stem)
        || LOG_FILES
            .iter()
            .chain(&REPORT_FILES)
            .any(|(name, _)| path == *name)
}

impl ArtifactDirectory {
    /// Opens or creates the directory, and deletes the files of an earlier triage other than
    /// `input_paths`. All paths must be free of symbolic links.
    pub(super) fn open(path: PathBuf, input_paths: &[PathBuf], redactor: Redactor) -> Result<Self> {
        fs_err::create_dir_all(&path).map_err(TriageError::from_write_error)?;
        let manifest_path = path.join(MANIFEST_FILE);
        if manifest_path.is_symlink() {
            return Err(create_overwrite_error(&manifest_path));
        }
        let mut old_names = read_manifest(&manifest_path)?;
        old_names.retain(|name| is_inside(&path, name) && !input_paths.contains(&path.join(name)));
        check_reserved_names(&path, &old_names, input_paths)?;

        let manifest = fs_err::OpenOptions::new()
            .create(true)
            .append(true)
            .open(manifest_path);
        let manifest = manifest
            .map_err(TriageError::from_write_error)?
            .into_parts()
            .0;
        // Some network file systems have no locks.
        if let Err(TryLockError::WouldBlock) = manifest.try_lock() {
            let message = format!("another triage is writing to {}", path.display());
            return Err(ErrorCode::WorkdirFailed.with_message(message));
        }
        remove_entries(&path, &old_names).map_err(TriageError::from_write_error)?;
        manifest.set_len(0).map_err(TriageError::from_write_error)?;
        Ok(Self {
            display_path: path.clone(),
            path,
            manifest,
            redactor,
            file_names: Mutex::default(),
            created_names: Mutex::default(),
        })
    }

    /// Makes results name the files relative to the directory, which is about to be moved.
    pub(super) fn with_relative_paths(self) -> Self {
        Self {
            display_path: PathBuf::new(),
            ..self
        }
    }

    pub(super) fn get_display_path(&self, name: &str) -> PathBuf {
        self.display_path.join(name)
    }

    pub(super) fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    pub(super) fn read_file(&self, name: &str) -> Result<Vec<u8>> {
        fs_err::read(self.path.join(name)).map_err(TriageError::from_write_error)
    }

    /// Redacts `content` and writes it atomically.
    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let path = self.path.join(name);
        let is_foreign = !self.created_names.lock().contains(name);
        if !(is_foreign && std::fs::read(&path).is_ok_and(|present| present == content.as_ref())) {
            let content = self.redactor.redact_bytes(content.as_ref());
            fs::write_atomically(&self.reserve_file(name)?, content)
                .map_err(TriageError::from_file_error)?;
        }
        self.file_names.lock().insert(name.to_owned());
        Ok(())
    }

    pub(super) fn make_executable(&self, name: &str) -> Result<()> {
        if !self.created_names.lock().contains(name) {
            return Ok(());
        }
        fs_err::set_permissions(self.path.join(name), Permissions::from_mode(0o755))
            .map_err(TriageError::from_write_error)
    }

    /// Creates the subdirectory `name` and its parents.
    pub(super) fn create_directory(&self, name: &Path) -> Result<()> {
        let mut relative_path = PathBuf::new();
        for component in name.components() {
            relative_path.push(component);
            let path = self.path.join(&relative_path);
            if !path
                .symlink_metadata()
                .is_ok_and(|metadata| metadata.is_dir())
            {
                self.record_created_name(&format!("{}/", relative_path.display()), &path)?;
                fs_err::create_dir(path).map_err(TriageError::from_write_error)?;
            }
        }
        Ok(())
    }

    pub(super) fn append_log(&self, name: &str, line: &str) -> Result<()> {
        append_line(&self.reserve_file(name)?, &self.redactor.redact(line))
            .map_err(TriageError::from_write_error)
    }

    /// Records that the file `name` belongs to this triage, and returns its path.
    pub(super) fn reserve_file(&self, name: &str) -> Result<PathBuf> {
        let path = self.path.join(name);
        self.record_created_name(name, &path)?;
        self.file_names.lock().insert(name.to_owned());
        Ok(path)
    }

    fn record_created_name(&self, name: &str, path: &Path) -> Result<()> {
        let mut created_names = self.created_names.lock();
        if !created_names.contains(name) {
            if path.symlink_metadata().is_ok() {
                return Err(create_overwrite_error(path));
            }
            writeln!(&self.manifest, "{name}").map_err(|error| {
                let message = format!("cannot write to {}: {error}", self.path.display());
                TriageError::from_write_error(io::Error::new(error.kind(), message))
            })?;
            created_names.insert(name.to_owned());
        }
        Ok(())
    }

    /// Deletes the file `name` if this triage created it.
    pub(super) fn remove_file(&self, name: &str) -> Result<()> {
        self.file_names.lock().remove(name);
        let mut created_names = self.created_names.lock();
        if !created_names.remove(name) {
            return Ok(());
        }
        let update = || {
            remove_entries(&self.path, &BTreeSet::from([name.to_owned()]))?;
            self.manifest.set_len(0)?;
            created_names
                .iter()
                .try_for_each(|name| writeln!(&self.manifest, "{name}"))
        };
        update().map_err(TriageError::from_write_error)
    }

    /// Lists the files that exist, by their relative paths.
    fn list_files(&self) -> Vec<String> {
        let file_names = self.file_names.lock();
        file_names
            .iter()
            .filter(|name| self.path.join(name).exists())
            .cloned()
            .collect()
    }

    /// Returns `artifacts` of the result: the files that exist, and the reports that follow.
    pub(super) fn list_artifacts(&self) -> BTreeMap<String, PathBuf> {
        let mut artifacts = BTreeMap::new();
        for name in self.list_files() {
            let stem = Path::new(&name).with_extension("");
            let input_key = INPUT_FILES
                .iter()
                .find(|(input_stem, _)| stem == **input_stem);
            if let Some((_, key)) = input_key.or(LOG_FILES.iter().find(|(log, _)| *log == name)) {
                artifacts.insert((*key).to_owned(), self.get_display_path(&name));
            }
        }
        for (name, key) in REPORT_FILES {
            artifacts.insert(key.to_owned(), self.get_display_path(name));
        }
        let directory = if self.display_path.is_empty() {
            ".".as_ref()
        } else {
            &*self.display_path
        };
        artifacts.insert("workDir".to_owned(), directory.to_owned());
        artifacts
    }

    /// Deletes what this triage created, and the directory if it is then empty.
    pub fn discard(self) -> Result<()> {
        let mut names = self.created_names.into_inner();
        names.insert(MANIFEST_FILE.to_owned());
        remove_entries(&self.path, &names)
            .and_then(|()| remove_directory_if_empty(&self.path))
            .map_err(TriageError::from_write_error)
    }
}

pub(super) fn append_line(path: &Path, line: &str) -> io::Result<()> {
    let mut file = fs_err::OpenOptions::new()
        .create(true)
        .append(true)
        .open(path)?;
    file.write_all(format!("{line}\n").as_bytes())
}

fn create_overwrite_error(path: &Path) -> TriageError {
    let message = format!("the triage would overwrite {}", path.display());
    ErrorCode::WorkdirFailed.with_message(message)
}

fn read_manifest(path: &Path) -> Result<BTreeSet<String>> {
    match fs::read_text(path) {
        Ok(text) => Ok(text.lines().map(String::from).collect()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeSet::new()),
        Err(error) => Err(TriageError::from_write_error(error)),
    }
}

/// Whether the manifest entry `name` is below `directory`, and neither it nor a parent is a link.
fn is_inside(directory: &Path, name: &str) -> bool {
    let mut path = directory.to_owned();
    for component in Path::new(name).components() {
        path.push(component);
        if !matches!(component, Component::Normal(_)) || path.is_symlink() {
            return false;
        }
    }
    !name.is_empty() && path.is_dir() == name.ends_with('/')
}

/// Fails if a file that this triage could write exists, and is not among `old_names`.
fn check_reserved_names(
    directory: &Path,
    old_names: &BTreeSet<String>,
    input_paths: &[PathBuf],
) -> Result<()> {
    for entry in fs_err::read_dir(directory).map_err(TriageError::from_write_error)? {
        let path = entry.map_err(TriageError::from_write_error)?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name == MANIFEST_FILE
            || old_names.contains(&*name)
            || !is_reserved_path(name.as_ref().as_ref())
        {
            continue;
        }
        // The extension of the input is not known yet. `write_file` checks the name later.
        let is_conflict = match path.file_stem().and_then(|stem| stem.to_str()) {
            Some(INPUT_STEM) => false,
            Some(MINIMIZED_STEM | LAST_GOOD_STEM) => input_paths.contains(&path),
            _ => true,
        };
        if is_conflict {
            return Err(create_overwrite_error(&path));
        }
    }
    Ok(())
}

/// Deletes the files among `names`, and the directories (`NAME/`) that become empty.
fn remove_entries(directory: &Path, names: &BTreeSet<String>) -> io::Result<()> {
    for name in names.iter().rev() {
        let path = directory.join(name);
        if name.ends_with('/') {
            remove_directory_if_empty(&path)?;
        } else if let Err(error) = fs_err::remove_file(path)
            && error.kind() != ErrorKind::NotFound
        {
            return Err(error);
        }
    }
    Ok(())
}

fn remove_directory_if_empty(path: &Path) -> io::Result<()> {
    match fs_err::remove_dir(path) {
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::DirectoryNotEmpty | ErrorKind::NotFound
            ) =>
        {
            Ok(())
        }
        result => result,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open_directory(path: &Path) -> Result<ArtifactDirectory> {
        let redactor = Redactor::with_variables([("DEPLOY_TOKEN", "hunter2-hunter2")]);
        ArtifactDirectory::open(path.to_owned(), &[], redactor)
    }

    #[test]
    fn stored_text_is_redacted() {
        let root = tempfile::tempdir().unwrap();
        let directory = open_directory(root.path()).unwrap();
        directory
            .write_file(REPORT_FILE, "a hunter2-hunter2")
            .unwrap();
        directory
            .append_log(REDUCE_LOG, "b hunter2-hunter2")
            .unwrap();
        assert_eq!(directory.read_file(REPORT_FILE).unwrap(), b"a ***");
        assert_eq!(directory.read_file(REDUCE_LOG).unwrap(), b"b ***\n");
    }

    #[test]
    fn reopening_keeps_user_file_in_created_subdirectory() {
        let root = tempfile::tempdir().unwrap();
        let directory = open_directory(root.path()).unwrap();
        directory.create_directory(Path::new("file1-inc")).unwrap();
        directory.write_file("file1-inc/a.h", "copy").unwrap();
        // Another test's child process could inherit the lock.
        directory.manifest.unlock().unwrap();
        std::fs::write(root.path().join("file1-inc/notes.txt"), "user").unwrap();
        open_directory(root.path()).unwrap();
        assert!(!root.path().join("file1-inc/a.h").exists());
        assert!(root.path().join("file1-inc/notes.txt").exists());
    }

    #[test]
    fn manifest_entry_outside_directory_is_ignored() {
        let root = tempfile::tempdir().unwrap();
        let output = root.path().join("out");
        std::fs::create_dir(&output).unwrap();
        std::fs::write(root.path().join("user.txt"), "user").unwrap();
        std::os::unix::fs::symlink("..", output.join("link")).unwrap();
        std::fs::write(
            output.join(MANIFEST_FILE),
            "../user.txt\nlink/user.txt\nlink\n",
        )
        .unwrap();
        open_directory(&output).unwrap();
        assert!(output.join("link/user.txt").exists());
    }

    #[test]
    fn foreign_file_is_not_overwritten() {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join("minimized.ll"), "user").unwrap();
        let error = open_directory(root.path())
            .unwrap()
            .write_file("minimized.ll", "new");
        assert_eq!(error.unwrap_err().code(), ErrorCode::WorkdirFailed);
    }
}
