//! Produces an output directory: `run`, `combine` and the steps that they share.

pub mod combine;
pub mod coverage_output;
pub mod crash_triage;
mod dependency_recording;
pub mod finalize;
pub mod gate;
pub mod pipeline;
mod profile_loss;
pub mod selection;
mod session;
mod session_handler;
pub mod source_snapshot;
mod test_registry;
mod test_unit;
