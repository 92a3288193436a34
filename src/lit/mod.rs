//! Runs a command with the plugin inside each lit that it starts, and observes the tests.

pub mod captured_crash;
mod connection_tracker;
pub mod discovery;
mod event_server;
pub mod events;
pub mod file_access;
pub mod handler;
mod monitor;
pub mod observation;
pub mod plugin;
pub mod result_code;
mod supervisor;
mod test_listing;

pub use monitor::MonitorOptions;
pub use plugin::SessionDirectory;
pub use supervisor::supervise_command;
pub use test_listing::{ListRequest, list_tests};
