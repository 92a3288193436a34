//! Operating system services: processes, signals, files and the environment.

pub mod cancellation;
pub mod error;
pub mod fs;
mod output_capture;
pub mod process;
pub mod process_tree;
pub mod progress;
pub mod redaction;
pub mod watchdog;
