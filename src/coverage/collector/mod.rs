//! Merges the profiles of each test into the sums and the index as soon as the test has finished.

mod binary_registry;
mod finalize;
mod index_feed;
mod merge_queue;
mod module_table;
mod profile_collector;
mod raw_profile_store;
mod test_context;
mod test_counters;

pub use finalize::CollectedCoverage;
pub use profile_collector::{CollectorOptions, ProfileCollector};
pub use test_context::{CollectionPass, ProfileFile, ProfileOutcome, TestContext};

pub use super::binaries::{SuitePaths, TestCommands};
