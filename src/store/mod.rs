//! The output directory of a run, and the types that are stored in it.

pub mod crash_record;
mod directory;
pub mod file_names;
pub mod gate_result;
mod inventory;
pub mod manifest;
pub mod outcome;
mod redaction;
pub mod source_state;
mod staging;

pub use directory::{RunDirectory, write_manifest};
pub use redaction::redact_manifest;
pub use staging::StagingDirectory;
