//! A source file as the run found it.

use serde::{Deserialize, Serialize};

/// The index stores this type, so the order of its fields is part of format 2.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SourceMetadata {
    /// Its path in `coverage.lcov`: the path in the binaries, after any `path-map`.
    pub recorded_path: String,
    /// Its path relative to the source root. For a file outside of that, `recorded_path`.
    pub path: String,
    /// False for system headers and dependencies, which are not in the totals.
    pub is_in_project: bool,
    /// The digest of its content at the run. It is empty if the file was not found.
    pub digest: String,
    /// Whether it was modified after a binary that contains it was built.
    pub is_stale: bool,
}

#[derive(Clone, Default)]
pub struct SourceContent {
    pub metadata: SourceMetadata,
    /// The index stores it only if `metadata.is_in_project`.
    pub text: Option<String>,
}
