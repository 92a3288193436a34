//! The exit statuses.

use std::process::ExitCode;

use crate::store::outcome::RunOutcome;
use crate::sys::cancellation::Cancellation;
use crate::sys::error::is_incomplete_data;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitStatus {
    Success,
    /// A test, the gate or a validation failed.
    Failure,
    /// The arguments, the configuration or the installation is invalid.
    Usage,
    /// Data is corrupt or missing.
    Incomplete,
    /// Contains the number of the signal that interrupted the command.
    Signal(i32),
}

impl ExitStatus {
    /// Returns the status for an error that ended a command.
    pub fn from_error(error: &anyhow::Error, cancellation: &Cancellation) -> Self {
        match cancellation.get_signal() {
            Some(signal) => Self::Signal(signal),
            None if is_incomplete_data(error) => Self::Incomplete,
            None => Self::Usage,
        }
    }

    pub fn code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::Failure => 1,
            Self::Usage => 2,
            Self::Incomplete => 3,
            Self::Signal(signal) => 128 + signal as u8,
        }
    }
}

impl From<RunOutcome> for ExitStatus {
    fn from(outcome: RunOutcome) -> Self {
        match outcome {
            RunOutcome::Passed => Self::Success,
            RunOutcome::Incomplete => Self::Incomplete,
            RunOutcome::GateFailed | RunOutcome::CommandFailed | RunOutcome::TestsFailed => {
                Self::Failure
            }
            RunOutcome::InvalidUsage => Self::Usage,
            RunOutcome::Interrupted(signal) => Self::Signal(signal),
        }
    }
}

impl From<ExitStatus> for ExitCode {
    fn from(status: ExitStatus) -> Self {
        status.code().into()
    }
}
