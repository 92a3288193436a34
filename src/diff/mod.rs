//! Evaluates a change against a run: the [`gate`] and the selection of tests.

mod baseline;
pub mod build_artifacts;
mod changed_lines;
mod checkout;
mod condition_coverage;
pub mod context;
pub mod file_classifier;
pub mod gate;
pub mod ignore;
pub mod impact;
mod patch_coverage;
mod staleness;
pub mod test_selection;
