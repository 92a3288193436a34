//! Text decoding, file identities, atomic writes and temporary directories.

use std::fs::{File, Metadata, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;
use walkdir::WalkDir;

use super::watchdog::{self, CleanupGuard, Resource};

/// Decodes `bytes` as UTF-8, or in the encoding that a byte order mark names.
pub fn decode_text(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// Reads a file with [`decode_text`].
pub fn read_text(path: &Path) -> io::Result<String> {
    Ok(decode_text(&fs_err::read(path)?))
}

/// Opens `path` if it is a regular file. Opening a FIFO could block indefinitely.
pub fn open_regular_file(path: &Path) -> io::Result<File> {
    if path.metadata()?.is_file() {
        File::open(path)
    } else {
        Err(io::Error::other("it is not a regular file"))
    }
}

/// Reads at most the first `byte_count` bytes of a file.
pub fn read_prefix(path: &Path, byte_count: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    fs_err::File::open(path)?
        .take(byte_count)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Creates a temporary file in the directory of `path`, so that it can be renamed to `path`.
pub fn create_sibling_temp_file(path: &Path) -> Result<NamedTempFile> {
    let directory = match path.parent() {
        Some(parent) if !parent.is_empty() => parent,
        _ => Path::new("."),
    };
    tempfile::Builder::new()
        .prefix(".litguard-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(directory)
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Writes a file so that a reader sees either the old or the complete new content.
pub fn write_atomically_with(
    path: &Path,
    write_content: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let file = create_sibling_temp_file(path)?;
    let write_and_rename = || -> io::Result<()> {
        let mut writer = BufWriter::with_capacity(1 << 16, file);
        write_content(&mut writer)?;
        writer.into_inner()?.persist(path)?;
        Ok(())
    };
    write_and_rename().with_context(|| format!("cannot write {}", path.display()))
}

/// [`write_atomically_with`] for content that is in memory.
pub fn write_atomically(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    write_atomically_with(path, |file| file.write_all(content.as_ref()))
}

/// Moves a file, also across file systems, and creates the parent directories of `destination`.
pub fn move_file(source: &Path, destination: &Path) -> Result<()> {
    if let Some(parent) = destination.parent() {
        fs_err::create_dir_all(parent)?;
    }
    match fs_err::rename(source, destination) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            fs_err::copy(source, destination)?;
            fs_err::remove_file(source)?;
        }
        result => result?,
    }
    Ok(())
}

/// Copies the regular files below `source`, if it exists, as hard links where possible. A file
/// that exists in `destination` is kept.
pub fn copy_directory(source: &Path, destination: &Path) -> Result<()> {
    if !source.is_dir() {
        return Ok(());
    }
    for entry in WalkDir::new(source) {
        let entry = entry?;
        let copy_path = destination.join(entry.path().strip_prefix(source)?);
        if entry.file_type().is_dir() {
            fs_err::create_dir_all(copy_path)?;
        } else if entry.file_type().is_file()
            && std::fs::hard_link(entry.path(), &copy_path).is_err()
            && !copy_path.exists()
        {
            fs_err::copy(entry.path(), copy_path)?;
        }
    }
    Ok(())
}

/// One version of one file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileIdentity {
    device: u64,
    inode: u64,
    pub size: u64,
    /// Seconds and nanoseconds since the Unix epoch.
    pub modified: (i64, i64),
}

impl FileIdentity {
    pub fn new(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.size(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
        }
    }
}

/// A temporary directory with mode 0700. The watchdog deletes it if litguard is killed.
pub struct TempDirectory {
    directory: tempfile::TempDir,
    _cleanup_guard: CleanupGuard,
}

impl TempDirectory {
    /// Creates the directory in `TMPDIR`.
    pub fn new() -> Result<Self> {
        Self::new_in(&std::env::temp_dir())
    }

    pub fn new_in(parent: &Path) -> Result<Self> {
        let directory = tempfile::Builder::new()
            .prefix("litguard-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(std::path::absolute(parent)?)
            .context("cannot create a temporary directory; set TMPDIR to a writable one")?;
        let resource = Resource::Directory(directory.path().into());
        Ok(Self {
            directory,
            _cleanup_guard: watchdog::register_resource(resource),
        })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path().join(name)
    }
}
