//! The formats of the index. Every released format keeps opening.

pub mod v1;
pub mod v2;

/// The index, relative to an output directory.
pub const INDEX_PATH: &str = "index/coverage.idx";
pub const MAGIC: &[u8; 12] = b"litguard-idx";
