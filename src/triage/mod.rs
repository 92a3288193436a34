//! From a crashing command to a signature, a failing pass and a small reproducer.
//!
//! A `session` runs these steps:
//!
//! 1. `command_parser` chooses a `driver`, and converts the command into a self-contained
//!    `test_case`, which the `executor` runs in a temporary directory.
//! 2. `reproduce` runs it and determines its `signature`.
//! 3. `diagnosis` names the failing pass (`bisect`), reduces the command (`reduce_command`) and the
//!    input (`reduce_input`), and verifies the `reproducer`.
//!
//! From step 3 on, `crash_test` decides whether a case still has the same crash. `reduction` is the
//! interface of the reducers. `suite` groups the crashes of a test run, so that each is triaged
//! once.

mod artifact_directory;
mod attachments;
mod bisect;
pub mod budget;
mod capture;
mod classify;
mod command_parser;
mod config;
mod context;
mod crash_logs;
mod crash_test;
pub mod ddmin;
mod diagnosis;
mod driver;
mod environment;
pub mod error;
mod executor;
mod external_reducer;
mod frames;
mod interestingness;
mod mirror;
mod options;
mod output_path;
pub mod parallel;
mod pass_tracing;
mod path_arguments;
pub mod reduce;
mod reduce_command;
mod reduce_input;
pub mod reduction;
mod reproduce;
mod reproducer;
mod request;
mod result;
mod session;
mod signature;
mod split_input;
mod suite;
mod test_case;
mod verify;

pub use self::artifact_directory::{ArtifactDirectory, JUNIT_FILE, REPORT_FILE, RESULT_FILE};
pub use self::config::{ReducerKind, SanitizerMode, TriageConfig};
pub use self::context::TriageContext;
pub use self::error::{ErrorCode, TriageError};
pub use self::external_reducer::{TESTER_SUBCOMMAND, run_tester};
pub use self::options::{Action, CrashCommand, ToolPaths, TriageOptions, TriagePlan};
pub use self::request::{RejectedOptions, load_request};
pub use self::result::{Phase, TriageResult};
pub use self::session::{TriageOutcome, reject_triage, run_triage};
pub use self::suite::{CrashGroup, SuiteTriage};
