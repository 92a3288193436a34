//! Lists the profile directory of one test, which the profile runtime creates on demand.

use std::io;
use std::path::{Path, PathBuf};

/// The subdirectory `%p`, or the test's directory itself in continuous mode.
pub struct ProcessDirectory {
    pub pid: Option<u32>,
    pub path: PathBuf,
    pub files: Vec<PathBuf>,
}

/// Returns the subdirectories of `test_directory`, followed by `test_directory` if it exists.
pub fn list_process_directories(test_directory: &Path) -> io::Result<Vec<ProcessDirectory>> {
    let mut directories = Vec::new();
    let mut own_files = Vec::new();
    let entries = match fs_err::read_dir(test_directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(directories),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        let path = entry.path();
        if entry.file_type()?.is_dir() {
            let pid = entry
                .file_name()
                .to_str()
                .and_then(|name| name.parse().ok());
            let files = fs_err::read_dir(&path)?.map(|entry| Ok(entry?.path()));
            directories.push(ProcessDirectory {
                pid,
                files: files.collect::<io::Result<_>>()?,
                path,
            });
        } else {
            own_files.push(path);
        }
    }
    directories.push(ProcessDirectory {
        pid: None,
        path: test_directory.into(),
        files: own_files,
    });
    Ok(directories)
}

/// Returns the pid in a file name that `%p-%m.profraw` expands to.
pub fn parse_writer_pid(path: &Path) -> Option<u32> {
    path.file_name()?.to_str()?.split_once('-')?.0.parse().ok()
}
