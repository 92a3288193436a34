//! What a file contained in the baseline, and whether it has changed since.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileState {
    Missing,
    /// It exists, and its content does not matter.
    Present,
    /// It equals the baseline's revision, so the diff tells whether it changed.
    Tracked,
    /// A binary that is compared through the fingerprints of its objects.
    Fingerprinted,
    Content {
        size: u64,
        /// The hash of the inode number and the timestamps. If it is equal, the file is not read.
        metadata_hash: u64,
        digest: u128,
    },
    /// The hash of the names in a directory.
    Listing(u64),
    /// The hash of the target of a symbolic link.
    Link(u64),
    /// It was unreadable, or it differed between shards. It always counts as changed.
    Unknown,
}

impl FileState {
    pub(super) fn capture_content(path: &Path) -> Self {
        capture(path, |metadata| {
            if !metadata.is_file() {
                return Ok(Self::Present);
            }
            Ok(Self::Content {
                size: metadata.len(),
                metadata_hash: hash_metadata(metadata),
                digest: digest_file(path)?,
            })
        })
    }

    pub(super) fn capture_existence(path: &Path) -> Self {
        capture(path, |_| Ok(Self::Present))
    }

    pub(super) fn capture_listing(path: &Path) -> Self {
        capture(path, |metadata| {
            if !metadata.is_dir() {
                return Ok(Self::Present);
            }
            let mut hash = 0_u64;
            for entry in std::fs::read_dir(path)? {
                let name = entry?.file_name();
                if !is_test_output_name(&name) {
                    hash = hash.wrapping_add(xxh3_64(name.as_bytes()));
                }
            }
            Ok(Self::Listing(hash))
        })
    }

    /// Whether the file at `path` differs from this state. It is false for the states that the
    /// diff or the fingerprints decide.
    pub fn differs_from(self, path: &Path) -> bool {
        match self {
            Self::Tracked | Self::Fingerprinted => false,
            Self::Unknown => true,
            Self::Missing | Self::Present | Self::Link(_) => Self::capture_existence(path) != self,
            Self::Listing(_) => Self::capture_listing(path) != self,
            Self::Content {
                size,
                metadata_hash,
                ..
            } => match path.symlink_metadata() {
                Ok(metadata) if metadata.len() != size => true,
                Ok(metadata) if hash_metadata(&metadata) == metadata_hash => false,
                _ => !self.is_equivalent(Self::capture_content(path)),
            },
        }
    }

    /// Compares two states without the metadata, which differs between machines.
    pub(super) fn is_equivalent(self, other: Self) -> bool {
        match (self, other) {
            (Self::Content { digest: left, .. }, Self::Content { digest: right, .. }) => {
                left == right
            }
            _ => self == other,
        }
    }
}

/// Whether `name` is a file or directory that running the tests creates.
pub(super) fn is_test_output_name(name: &OsStr) -> bool {
    let name = name.as_bytes();
    matches!(name, b"Output" | b"__pycache__" | b".lit_test_times.txt")
        || name.starts_with(b".litguard-")
        || name.starts_with(b"litguard-out")
        || name.ends_with(b".profraw")
}

/// Handles a missing file, a symbolic link and errors, and calls `describe` for any other file.
fn capture(path: &Path, describe: impl FnOnce(&Metadata) -> io::Result<FileState>) -> FileState {
    let state = path.symlink_metadata().and_then(|metadata| {
        if metadata.is_symlink() {
            let target = path.read_link()?;
            return Ok(FileState::Link(xxh3_64(target.as_os_str().as_bytes())));
        }
        describe(&metadata)
    });
    match state {
        Ok(state) => state,
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            FileState::Missing
        }
        Err(error) => {
            log::debug!("{} counts as changed: {error}", path.display());
            FileState::Unknown
        }
    }
}

fn hash_metadata(metadata: &Metadata) -> u64 {
    let fields = [
        metadata.ino().cast_signed(),
        metadata.mtime(),
        metadata.mtime_nsec(),
        metadata.ctime(),
        metadata.ctime_nsec(),
    ];
    xxh3_64(fields.map(i64::to_le_bytes).as_flattened())
}

fn digest_file(path: &Path) -> io::Result<u128> {
    let (mut file, mut hasher) = (File::open(path)?, Xxh3::new());
    let mut buffer = [0; 1 << 16];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hasher.digest128()),
            byte_count => hasher.update(&buffer[..byte_count]),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn content_of_equal_size_is_compared() {
        let directory = tempfile::tempdir().unwrap();
        let [original, same, other] = ["a", "b", "c"].map(|name| directory.path().join(name));
        for (path, content) in [(&original, "1"), (&same, "1"), (&other, "2")] {
            fs::write(path, content).unwrap();
        }
        let state = FileState::capture_content(&original);
        assert!(!state.differs_from(&original));
        assert!(!state.differs_from(&same));
        assert!(state.differs_from(&other));
    }

    #[test]
    fn created_file_differs_from_missing() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("a");
        let state = FileState::capture_content(&path);
        assert!(!state.differs_from(&path));
        fs::write(&path, "").unwrap();
        assert!(state.differs_from(&path));
    }

    #[test]
    fn listing_ignores_test_output() {
        let directory = tempfile::tempdir().unwrap();
        let state = FileState::capture_listing(directory.path());
        fs::create_dir(directory.path().join("Output")).unwrap();
        assert!(!state.differs_from(directory.path()));
        fs::write(directory.path().join("new.ll"), "").unwrap();
        assert!(state.differs_from(directory.path()));
    }

    #[test]
    fn retargeted_link_differs() {
        let directory = tempfile::tempdir().unwrap();
        let [first, second] = ["a", "b"].map(|name| directory.path().join(name));
        std::os::unix::fs::symlink("x", &first).unwrap();
        std::os::unix::fs::symlink("y", &second).unwrap();
        assert!(FileState::capture_existence(&first).differs_from(&second));
    }
}
