//! A crashed command of a test, as the plugin captures it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

/// One command of a pipeline. It contains the whole environment, so it is never stored.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct CapturedCommand {
    /// The path of the program, without any `env`, `not` or `ulimit` launcher before it.
    pub program: PathBuf,
    /// The arguments after the program.
    pub args: Vec<String>,
    /// The test may have removed this directory.
    pub working_directory: PathBuf,
    /// `LLVM_PROFILE_FILE` and `TMPDIR` name directories that no longer exist.
    pub environment: BTreeMap<String, String>,
    /// Copies of the files that the arguments name, made at the time of the crash. The key is the
    /// path as written: a whole argument, or the part after the first `=` or a leading `@`.
    pub input_copies: BTreeMap<String, PathBuf>,
    /// A copy of the file that was redirected to standard input.
    pub stdin_copy: Option<PathBuf>,
    /// The resource limits that `ulimit` set, such as `("RLIMIT_STACK", 65536)`.
    pub limits: Vec<(String, u64)>,
    /// Whether `2>&1` sent standard error into the pipe.
    pub merges_stderr: bool,
}

/// A command that died by a fault signal, or that failed and printed a crash report.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct CapturedCrash {
    pub command: CapturedCommand,
    /// The commands that were piped into `command`, first to last. Their output is not on disk, so
    /// they must be replayed to reproduce the crash.
    pub producers: Vec<CapturedCommand>,
    pub signal: Option<i32>,
    /// Set if `signal` is not.
    pub exit_code: Option<i32>,
    /// The end of standard error. Under the external shell, the end of the whole script's output.
    pub stderr: String,
}
