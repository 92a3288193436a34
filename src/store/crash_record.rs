//! A crash as `run.json` records it.

use serde::{Deserialize, Serialize};

/// One distinct crash of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CrashRecord {
    /// The name of its directory below `crashes/`. It depends only on `signature`.
    pub id: String,
    /// The key, which is equal for the same crash in every shard.
    pub signature: String,
    /// One line, such as "mlir-opt: SIGFPE in affine-loop-unroll".
    pub title: String,
    /// The sorted lit names of the tests that crashed.
    pub tests: Vec<String>,
    pub failing_pass: Option<String>,
    /// The content of `reproducer.txt`.
    pub reproducer: Option<String>,
    /// The smallest input as text, truncated to a size that suits a report.
    pub input: Option<String>,
    /// The name of the complete input in the crash's directory.
    #[serde(default)]
    pub input_file: Option<String>,
    /// The LLVM version of the tool.
    #[serde(default)]
    pub tool_version: Option<String>,
    /// The frames other than the runtime's, innermost first.
    pub stack: Vec<String>,
    /// What the triage could not do, and why.
    pub notes: Vec<String>,
}
