//! The logic of the GitHub Action. `action.yml` only installs litguard and transfers files.

pub mod annotations;
pub mod baseline_cache;
mod checkout;
pub mod event;
pub mod head_map;
pub mod inputs;
pub mod job;
pub mod outputs;
pub mod workflow_command;
