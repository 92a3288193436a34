//! The limits and rules of a triage.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::budget::convert_milliseconds;
use super::error::{ErrorCode, Result};
use crate::llvm::crash_output::Sanitizer;

const MAX_DEFAULT_JOB_COUNT: usize = 8;

/// The `[triage]` table of `litguard.toml`. `docs/triage.md` describes each key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct TriageConfig {
    pub timeout_ms: u64,
    pub grace_ms: u64,
    pub max_total_ms: u64,
    pub max_suite_ms: u64,
    pub max_ir_bytes: u64,
    pub max_output_bytes: usize,
    pub max_reduce_iterations: Option<usize>,
    pub max_reduce_candidates: Option<usize>,
    pub max_reduce_time_ms: u64,
    pub max_bisect_runs: usize,
    pub work_dir: PathBuf,
    pub keep_work_dir: bool,
    pub sanitizer_mode: SanitizerMode,
    pub max_frames: usize,
    pub crash_exit_codes: Vec<i64>,
    pub crash_patterns: Vec<String>,
    pub reducer: ReducerKind,
    pub jobs: Option<usize>,
}

/// Which sanitizer reports count as a crash.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum SanitizerMode {
    Auto,
    Off,
    Asan,
    Ubsan,
}

/// The program that reduces the input.
#[derive(
    Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum, strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum ReducerKind {
    Native,
    MlirReduce,
    LlvmReduce,
}

impl Default for TriageConfig {
    fn default() -> Self {
        let crash_patterns = [
            "LLVM ERROR:",
            "Assertion failed:",
            "UNREACHABLE executed",
            "PLEASE submit a bug report",
            "Stack dump:",
            "AddressSanitizer:",
            "UndefinedBehaviorSanitizer:",
            "runtime error:",
        ];
        Self {
            timeout_ms: 120_000,
            grace_ms: 5_000,
            max_total_ms: 900_000,
            max_suite_ms: 600_000,
            max_ir_bytes: 32 << 20,
            max_output_bytes: 1 << 20,
            max_reduce_iterations: None,
            max_reduce_candidates: None,
            max_reduce_time_ms: 600_000,
            max_bisect_runs: 64,
            work_dir: "litguard-triage".into(),
            keep_work_dir: true,
            sanitizer_mode: SanitizerMode::Auto,
            max_frames: 10,
            // 128 plus SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE and SIGSEGV.
            crash_exit_codes: vec![132, 133, 134, 135, 136, 139],
            crash_patterns: crash_patterns.map(String::from).into(),
            reducer: ReducerKind::Native,
            jobs: None,
        }
    }
}

impl TriageConfig {
    /// Rejects the values with which no command could run.
    pub(super) fn validate(&self) -> Result<()> {
        let checks = [
            ("timeout-ms", self.timeout_ms == 0),
            ("max-total-ms", self.max_total_ms == 0),
            ("jobs", self.jobs == Some(0)),
            ("max-frames", self.max_frames == 0),
        ];
        for (key, is_zero) in checks {
            if is_zero {
                let message = format!("invalid value 0 for {key}: expected at least 1");
                return Err(ErrorCode::InvalidArgument.with_message(message));
            }
        }
        Ok(())
    }

    pub(super) fn get_timeout(&self) -> Duration {
        convert_milliseconds(self.timeout_ms)
    }

    pub(super) fn get_job_count(&self) -> usize {
        self.jobs.unwrap_or_else(|| {
            let core_count = std::thread::available_parallelism().map_or(1, usize::from);
            core_count.min(MAX_DEFAULT_JOB_COUNT)
        })
    }
}

impl SanitizerMode {
    pub(super) fn accepts(self, sanitizer: Sanitizer) -> bool {
        match self {
            Self::Auto => true,
            Self::Off => false,
            Self::Asan => matches!(sanitizer, Sanitizer::Asan | Sanitizer::Lsan),
            Self::Ubsan => sanitizer == Sanitizer::Ubsan,
        }
    }
}
