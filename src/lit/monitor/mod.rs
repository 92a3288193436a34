//! Accounts for every instrumented process of a test, and observes its file accesses.
//!
//! Each test gets the profile pattern `DIRECTORY/%p/%p-%m.profraw`. The profile runtime creates
//! the directory of a process when it starts, so an empty one reveals a lost profile. That needs
//! no kernel support, but the runtime skips this step in the children of instrumented processes.
//!
//! Therefore each lit worker installs a seccomp filter, which suspends a process at a few system
//! calls until litguard has seen them:
//!
//! - The set-up of thread-local storage marks the start of a program. litguard then rewrites the
//!   pattern in its environment, to reuse a profile file, to enable continuous mode, or to hide it
//!   from a program that the test has built.
//! - `set_robust_list` is the first system call of a child after `fork`.
//! - A blocking file lock precedes each write of a profile.

mod context;
mod counter_transfer;
mod file_observer;
mod memory_map;
mod notification_handler;
mod privileged_programs;
mod process_image;
mod process_memory;
mod process_table;
mod profile_directory;
mod profile_pattern;
mod profile_pool;
mod program;
mod program_start;
mod seccomp;
mod syscalls;
mod worker_monitor;
mod worker_state;

pub(super) use context::MonitorContext;
pub use context::MonitorOptions;
pub(super) use profile_pattern::PROFILE_VARIABLES;
pub(super) use syscalls::FilterSettings;
pub(super) use worker_monitor::{LeakedProcess, WorkerMonitor};
