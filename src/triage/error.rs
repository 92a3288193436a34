//! The error codes of a triage, each with its stage and its hint.

use serde::Serialize;

pub type Result<T> = std::result::Result<T, TriageError>;

/// Why a triage, or one of its steps, stopped. It is `error` in `result.json`.
#[derive(Clone, Debug, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct TriageError {
    code: ErrorCode,
    message: String,
    hint: &'static str,
    stage: &'static str,
    /// Whether the file system failed, for instance because it is full.
    #[serde(skip)]
    is_storage_failure: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum ErrorCode {
    InvalidArgument,
    PipelineInvalid,
    PassListInvalid,
    ToolNotFound,
    IrNotFound,
    IrReadFailed,
    IrTooLarge,
    OutputDirEscape,
    WorkdirFailed,
    CrashTimeout,
    NotACrash,
    NotReproduced,
    FlakyCrash,
    SanitizerNotFound,
    ReduceFailed,
    ReduceTimeout,
    ReduceUnstable,
    ReduceTesterProtocol,
    BisectFailed,
    BisectInconclusive,
    PassNested,
    Cancelled,
}

impl ErrorCode {
    pub fn with_message(self, message: impl std::fmt::Display) -> TriageError {
        TriageError {
            code: self,
            message: format!("{message:#}"),
            hint: self.get_hint(),
            stage: self.get_stage(),
            is_storage_failure: false,
        }
    }

    fn get_stage(self) -> &'static str {
        match self {
            Self::InvalidArgument | Self::PipelineInvalid | Self::PassListInvalid => "validate",
            Self::ToolNotFound => "toolchain",
            Self::IrNotFound | Self::IrReadFailed | Self::IrTooLarge => "input",
            Self::OutputDirEscape | Self::WorkdirFailed => "workdir",
            Self::CrashTimeout | Self::NotACrash | Self::NotReproduced | Self::FlakyCrash => {
                "reproduce"
            }
            Self::SanitizerNotFound => "sanitizer",
            Self::ReduceFailed
            | Self::ReduceTimeout
            | Self::ReduceUnstable
            | Self::ReduceTesterProtocol => "reduce",
            Self::BisectFailed | Self::BisectInconclusive | Self::PassNested => "bisect",
            Self::Cancelled => "cancel",
        }
    }

    #[rustfmt::skip]
    fn get_hint(self) -> &'static str {
        match self {
            Self::InvalidArgument => "See `litguard triage --help`; docs/triage.md lists the keys of a request.",
            Self::PipelineInvalid => "Write a pipeline such as builtin.module(func.func(cse),canonicalize), with passes that the tool's --help lists.",
            Self::PassListInvalid => "Pass a list such as [\"func.func(cse)\", \"canonicalize\"], with one top-level entry in each string.",
            Self::ToolNotFound => "Pass the tool's path, name it in toolchain.json, or add its directory to PATH.",
            Self::IrNotFound => "Name an existing input file, or pass the IR on standard input. A relative path starts at the working directory.",
            Self::IrReadFailed => "Check that the input is a readable file.",
            Self::IrTooLarge => "Raise the limit with LITGUARD_MAX_IR_BYTES, or max-ir-bytes under [triage] in litguard.toml.",
            Self::OutputDirEscape => "Choose an outputDir inside cwd, without a `..` or a symbolic link that leaves it.",
            Self::WorkdirFailed => "Choose a new or empty output directory, and check that its disk and TMPDIR have free space.",
            Self::CrashTimeout => "Raise --timeout for a slow command. For a hang, lower it so that five runs fit in max-total-ms.",
            Self::NotACrash => "The tool reported an ordinary error; see baseline.stderr.log. To reduce the input for that error, use --test SCRIPT.",
            Self::NotReproduced => "Check that the build, the flags, the input and the environment are those of the crash.",
            Self::FlakyCrash => "The crash is nondeterministic (possible use-after-free or data race). Rebuild with assertions or AddressSanitizer.",
            Self::SanitizerNotFound => "Pass the file that contains the sanitizer's report, or set the sanitizer mode to auto.",
            Self::ReduceFailed => "See reduce.log. The native reducer (--reducer native) also handles parser and verifier crashes.",
            Self::ReduceTimeout => "The minimized input is the best result so far. Triage it again to continue, or raise max-reduce-time-ms.",
            Self::ReduceUnstable => "The minimized input is the last one that reproduced the crash. Rebuild with assertions or AddressSanitizer.",
            Self::ReduceTesterProtocol => "See tester.log for the error of the interestingness test.",
            Self::BisectFailed => "docs/triage.md lists the tools whose passes can be named. The actions reduce and parse work for every tool.",
            Self::BisectInconclusive => "passes.log lists the runs. Raise max-bisect-runs or max-total-ms if one of them ended the search.",
            Self::PassNested => "List the pipeline's passes individually in --pass-pipeline.",
            Self::Cancelled => "The output directory contains the best result so far.",
        }
    }
}

impl TriageError {
    /// Wraps a failed write to the output directory or to a temporary directory.
    pub fn from_write_error(error: std::io::Error) -> Self {
        use std::io::ErrorKind;
        let is_usage_error = matches!(
            error.kind(),
            ErrorKind::PermissionDenied
                | ErrorKind::ReadOnlyFilesystem
                | ErrorKind::AlreadyExists
                | ErrorKind::NotADirectory
                | ErrorKind::IsADirectory
                | ErrorKind::NotFound
                | ErrorKind::InvalidFilename
        );
        Self {
            is_storage_failure: !is_usage_error,
            ..ErrorCode::WorkdirFailed.with_message(error)
        }
    }

    /// [`Self::from_write_error`] for the errors of `sys::fs`.
    pub fn from_file_error(error: anyhow::Error) -> Self {
        let cause = error
            .chain()
            .find_map(|cause| cause.downcast_ref::<std::io::Error>());
        let kind = cause.map_or(std::io::ErrorKind::Other, std::io::Error::kind);
        Self::from_write_error(std::io::Error::new(kind, format!("{error:#}")))
    }

    pub fn code(&self) -> ErrorCode {
        self.code
    }

    pub fn hint(&self) -> &'static str {
        self.hint
    }

    pub fn stage(&self) -> &'static str {
        self.stage
    }

    pub fn is_storage_failure(&self) -> bool {
        self.is_storage_failure
    }

    /// Returns the same error with `transform` applied to its message.
    pub fn map_message(&self, transform: impl FnOnce(&str) -> String) -> Self {
        Self {
            message: transform(&self.message),
            ..self.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind;

    use super::*;

    #[test]
    fn code_is_displayed_as_in_json() {
        assert_eq!(ErrorCode::NotACrash.to_string(), "NOT_A_CRASH");
        assert_eq!(serde_json::json!(ErrorCode::NotACrash), "NOT_A_CRASH");
    }

    #[test]
    fn full_disk_is_storage_failure() {
        assert!(TriageError::from_write_error(ErrorKind::StorageFull.into()).is_storage_failure());
    }

    #[test]
    fn denied_permission_is_not_storage_failure() {
        let error = TriageError::from_write_error(ErrorKind::PermissionDenied.into());
        assert!(!error.is_storage_failure());
    }
}
