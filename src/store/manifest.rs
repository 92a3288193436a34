//! The schema of `run.json`: every result of a run except the coverage data.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::crash_record::CrashRecord;
use super::gate_result::GateResult;
use super::source_state::SourceState;
use crate::coverage::model::Totals;
use crate::lit::discovery::LitInvocation;
use crate::lit::result_code::ResultCode;

/// The version of `run.json` that this release reads and writes.
pub const FORMAT_VERSION: u32 = 1;
/// Bounds the list of missing shards, since the shard count comes from a file.
const MAX_LISTED_SHARDS: usize = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunManifest {
    pub format: u32,
    /// A random ID for each invocation of `litguard run` that contributed.
    #[serde(rename = "parts")]
    pub invocation_ids: Vec<String>,
    /// Whether `litguard combine` wrote the manifest.
    #[serde(rename = "combined")]
    pub is_combined: bool,
    pub command: Vec<String>,
    /// Set if the command failed and no test verdict explains the failure.
    pub command_failure: Option<CommandFailure>,
    /// The signal that interrupted the run.
    pub signal: Option<i32>,
    pub seconds: f64,
    /// The version of each tool, including litguard.
    pub tools: BTreeMap<String, String>,
    pub source: SourceState,
    /// Sorted.
    pub shards: Vec<Shard>,
    pub suites: Vec<SuiteRecord>,
    pub tests: Vec<TestRecord>,
    /// The measured binaries, in the order in which llvm-cov must receive them.
    pub binaries: Vec<String>,
    pub coverage: Option<Totals>,
    /// Whether llvm-cov wrote `coverage.lcov`, because a coverage mapping is newer than litguard.
    pub lcov_from_llvm_cov: bool,
    #[serde(rename = "lost")]
    pub profile_losses: Vec<ProfileLoss>,
    /// Functions that llvm-cov omits, because the profile has their name only with another hash.
    #[serde(rename = "mismatched")]
    pub mismatched_functions: Vec<String>,
    /// The reasons why the run is incomplete, other than corrupt profiles and missing shards.
    pub missing: Vec<String>,
    pub notes: Vec<String>,
    pub crashes: Vec<CrashRecord>,
    pub gate: Option<GateResult>,
    /// How each lit process was started, so that `select` can repeat its test discovery.
    #[serde(default)]
    pub lit_invocations: Vec<LitInvocation>,
    /// Set by `--select-from`. The tests that were left out have the verdict `EXCLUDED`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selection: Option<SelectionSummary>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SelectionSummary {
    pub selected: usize,
    /// The number of tests that lit would have run without the selection.
    pub total: usize,
    /// Why the selection is wider than the tests that execute the change.
    pub fallback_reasons: Vec<String>,
}

impl SelectionSummary {
    /// Adds the selection of another shard.
    pub fn merge(&mut self, other: &Self) {
        self.selected += other.selected;
        self.total += other.total;
        for reason in &other.fallback_reasons {
            if !self.fallback_reasons.contains(reason) {
                self.fallback_reasons.push(reason.clone());
            }
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommandFailure {
    #[serde(rename = "cause")]
    pub reason: String,
    #[serde(rename = "status")]
    pub kind: CommandFailureKind,
}

/// Stored as the exit status that litguard returns for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "u8", into = "u8")]
pub enum CommandFailureKind {
    Failed = 1,
    /// The command exited with 2, which lit does for a usage or configuration error.
    InvalidUsage = 2,
    /// The command exited before lit had run every test.
    Aborted = 3,
}

impl From<u8> for CommandFailureKind {
    fn from(status: u8) -> Self {
        match status {
            2 => Self::InvalidUsage,
            3 => Self::Aborted,
            _ => Self::Failed,
        }
    }
}

impl From<CommandFailureKind> for u8 {
    fn from(kind: CommandFailureKind) -> Self {
        kind as u8
    }
}

/// One shard of one lit invocation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shard {
    /// The digest of the test names of all shards.
    #[serde(rename = "tests")]
    pub test_set_digest: String,
    pub total: u32,
    /// Starts at 1.
    pub index: u32,
}

/// A lit suite. Paths below the source root are relative to it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SuiteRecord {
    pub name: String,
    pub source_root: String,
    /// The directory below which lit finds a test by its path.
    #[serde(rename = "home")]
    pub discovery_root: String,
    pub suffixes: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TestRecord {
    /// lit's name: `SUITE :: PATH`.
    pub name: String,
    /// An index into [`RunManifest::suites`].
    #[serde(rename = "suite")]
    pub suite_index: usize,
    pub path: Vec<String>,
    pub verdict: ResultCode,
    /// Whether the verdict fails the run. lit's `--ignore-fail` clears it.
    pub fails_run: bool,
    pub failed: bool,
    pub seconds: f64,
    #[serde(rename = "profiles")]
    pub profile_count: u32,
    /// For a GoogleTest test: the name of the shard that ran it and owns the profiles.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<String>,
    /// For a GoogleTest test: the directory of its program, relative to the discovery root.
    #[serde(
        default,
        rename = "program_folder",
        skip_serializing_if = "Option::is_none"
    )]
    pub program_directory: Option<String>,
    /// With `--keep-raw`: the directory of its profiles, relative to the output directory.
    #[serde(default, rename = "raw", skip_serializing_if = "Option::is_none")]
    pub raw_directory: Option<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
}

/// Coverage that a test produced and that the run does not contain.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProfileLoss {
    pub test: String,
    pub kind: LossKind,
    #[serde(rename = "cause")]
    pub reason: String,
    /// The quarantined file, relative to the output directory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LossKind {
    #[serde(rename = "damaged")]
    Corrupt,
    /// The profile is in `coverage.profdata`, but its binary was not found.
    Unmatched,
    Signal,
    Timeout,
    Empty,
    Daemon,
    /// The test sets its own `LLVM_PROFILE_FILE`.
    #[serde(rename = "own-name")]
    Redirected,
    NoProfile,
}

impl TestRecord {
    /// Whether lit never started the test.
    pub fn was_not_run(&self) -> bool {
        matches!(self.verdict, ResultCode::Skipped | ResultCode::Excluded)
    }

    pub fn is_skipped(&self) -> bool {
        self.was_not_run() || self.verdict == ResultCode::Unsupported
    }

    /// The name under which the test's coverage, profile losses and crashes are recorded.
    pub fn unit_name(&self) -> &str {
        self.process.as_deref().unwrap_or(&self.name)
    }
}

impl RunManifest {
    /// Adds `suite`, or merges it into the record of the same suite, and returns its index.
    ///
    /// Shards see different suffixes, and only the name is known of a suite whose tests are all
    /// excluded.
    pub fn add_suite(&mut self, suite: SuiteRecord) -> usize {
        let is_same_suite = |known: &SuiteRecord| {
            known.name == suite.name
                && (known.discovery_root == suite.discovery_root
                    || suite.suffixes.is_empty()
                    || known.suffixes.is_empty())
        };
        let Some(index) = self.suites.iter().position(is_same_suite) else {
            self.suites.push(suite);
            return self.suites.len() - 1;
        };
        let known = &mut self.suites[index];
        if known.suffixes.is_empty() && !suite.discovery_root.is_empty() {
            *known = suite;
        } else {
            known.suffixes.extend(suite.suffixes);
        }
        index
    }

    /// Lists the shards that this run does not contain, each as "2 of 4".
    pub fn list_missing_shards(&self) -> Vec<String> {
        let is_same_split = |left: &Shard, right: &Shard| {
            left.test_set_digest == right.test_set_digest && left.total == right.total
        };
        let mut missing_shards = Vec::new();
        for shards in self.shards.chunk_by(is_same_split) {
            let total = shards[0].total;
            let missing_indexes = (1..=total).filter(|index| {
                shards
                    .binary_search_by_key(index, |shard| shard.index)
                    .is_err()
            });
            for index in missing_indexes.take(MAX_LISTED_SHARDS) {
                missing_shards.push(format!("{index} of {total}"));
            }
        }
        missing_shards
    }

    /// Lists every reason why the run contains less than its tests produced. A single shard is
    /// complete by itself; a combined run needs all shards.
    pub fn list_incomplete_reasons(&self) -> Vec<String> {
        let mut reasons = Vec::new();
        for loss in &self.profile_losses {
            if loss.kind == LossKind::Corrupt {
                reasons.push(format!("corrupt profile of {}: {}", loss.test, loss.reason));
            }
        }
        reasons.extend(self.missing.iter().cloned());
        if let Some(signal) = self.signal {
            reasons.push(format!("the run was stopped by signal {signal}"));
        }
        if self.is_combined {
            for shard in self.list_missing_shards() {
                reasons.push(format!("shard {shard} is missing"));
            }
        }
        reasons
    }
}
