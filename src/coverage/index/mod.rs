//! The index: which tests execute which lines. It needs neither the binaries nor the checkout.
//!
//! [`IndexBuilder`] accumulates the measurements, [`write_index`] evaluates and stores them, and
//! [`CoverageIndex`] reads single blocks.

mod builder;
pub mod container;
mod counter_layout;
mod evaluation;
mod format;
mod measurements;
pub mod query;
mod reader;
mod set_table;
mod source_file;
mod source_merge;
mod test_hits;
mod test_sets;
mod writer;

pub use builder::{BinaryMetadata, IndexBuilder, MappedFile};
pub use counter_layout::{CounterLayout, RegisteredBinary};
pub use format::INDEX_PATH;
pub use format::v2::FileEntry;
pub use reader::CoverageIndex;
pub use source_file::{SourceContent, SourceMetadata};
pub use source_merge::MergedSources;
pub use test_hits::TestCounters;
pub use writer::write_index;
