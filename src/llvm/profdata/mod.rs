//! Indexed profiles (`.profdata`), versions 7 to 13, without value data.
//!
//! The writer produces the bytes that llvm-profdata of LLVM 14 to 22 writes with one thread. That
//! includes the order of the entries, which follows from LLVM's hash tables.

mod format;
mod hash_order;
mod profile;
mod reader;
mod summary;
mod writer;

pub use format::{MAGIC, SUPPORTED_FLAGS, WriterVersion};
pub use profile::{FunctionCounts, IndexedProfile, MergeWarning};
pub use reader::{IndexedFile, read_indexed_file};
pub use writer::{WriteOptions, encode_indexed_profile};
