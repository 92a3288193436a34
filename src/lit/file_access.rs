//! The files that a test or a lit configuration depends on.

use std::path::PathBuf;

use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AccessKind {
    /// Opened for reading, or for reading and writing.
    Read,
    /// Only its existence or its metadata was queried.
    Stat,
    /// Opened as a directory.
    List,
    Execute,
    /// Opened for writing only, or truncated.
    Write,
}

/// One attempted access. The file does not have to exist.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct FileAccess {
    /// Absolute, with symbolic links resolved. Each traversed link has an access of its own.
    pub path: PathBuf,
    pub kind: AccessKind,
}
