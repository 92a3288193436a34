//! Selects the tests that a change can affect. In doubt it selects more, and says why.
//!
//! With recorded dependencies and an up-to-date build, changed code is found by comparing
//! fingerprints. Otherwise it is found from the diff.

mod baseline_coverage;
mod changed_files;
mod from_build;
mod from_diff;
mod observed_files;
mod readers;
mod selected_suite;
mod selection;
mod selector;
mod source_changes;
mod test_listing;

pub use selected_suite::{SelectedSuite, format_lit_argument};
pub use selection::Selection;
pub use selector::select_tests;
pub use test_listing::list_current_tests;
