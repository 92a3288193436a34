//! The events that the plugin sends, one JSON object per line.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::captured_crash::CapturedCrash;
use super::discovery::{DiscoveredTest, LitInvocation};
use super::file_access::FileAccess;
use super::result_code::ResultCode;

/// Identifies one call of lit's main function.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
pub struct LitId(String);

/// The index of a test in [`Discovery::tests`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LitTestId(pub usize);

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Event {
    /// The first event of each connection.
    Hello {
        lit_id: LitId,
        pid: u32,
    },
    Start(Start),
    Discovery(Discovery),
    Shard(Shard),
    /// The reply lists the tests to leave out.
    Plan(Plan),
    Finish(Finish),
    /// A worker is ready, and has sent its seccomp listener if it has one. The reply is the
    /// profile pattern for its first test.
    Worker {
        seccomp_error: Option<String>,
    },
    TestStart(LitTestId),
    /// The reply is the profile pattern for the worker's next test.
    TestEnd(TestEnd),
}

#[derive(Debug, Default, Deserialize)]
pub struct Start {
    pub version: String,
    /// Whether an option such as `--show-tests` replaces the test run.
    pub lists_only: bool,
    pub invocation: LitInvocation,
}

/// All tests of one lit invocation, before filtering and sharding.
#[derive(Debug, Default, Deserialize)]
pub struct Discovery {
    pub suites: Vec<Suite>,
    pub tests: Vec<TestEntry>,
    /// Empty unless dependencies are recorded.
    #[serde(default)]
    pub config_accesses: Vec<FileAccess>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Suite {
    pub name: String,
    pub source_root: PathBuf,
    pub exec_root: PathBuf,
    /// The directory below which lit finds a test by its path.
    pub discovery_root: PathBuf,
    pub suffixes: Vec<String>,
    pub tool_directories: Vec<PathBuf>,
    /// The suite's `PATH`.
    pub search_path: String,
    /// The suite's `LD_LIBRARY_PATH`.
    pub library_path: String,
}

/// Sent as an array, because a suite can have 100,000 tests.
#[derive(Debug, Default, Deserialize)]
pub struct TestEntry {
    /// An index into [`Discovery::suites`].
    pub suite_index: usize,
    pub path: Vec<String>,
    /// The GoogleTest executable.
    pub program: Option<PathBuf>,
    #[serde(default)]
    pub is_unsupported: bool,
}

#[derive(Debug, Deserialize)]
pub struct Shard {
    /// The digest of the test names of all shards.
    pub digest: String,
    pub total: u32,
    pub index: u32,
}

/// The tests that lit is about to run.
#[derive(Debug, Default, Deserialize)]
pub struct Plan {
    pub test_ids: Vec<LitTestId>,
    pub worker_count: u64,
    /// Set by `--per-test-coverage`.
    pub requires_coverage: bool,
    /// Set by `--ignore-fail`.
    pub ignores_failures: bool,
    /// Set by `-D litguard_collect_test_programs`.
    pub collects_test_programs: bool,
}

#[derive(Debug, Default, Deserialize)]
pub struct TestEnd {
    pub id: LitTestId,
    pub result: TestResult,
    /// The RUN lines after substitution, or the commands that another test format started.
    pub command_lines: Vec<String>,
    /// The test's `PATH`.
    pub search_path: String,
    /// The cases of a GoogleTest shard, as `SUITE/NAME`.
    pub case_names: Vec<String>,
    pub terminations: Vec<ProcessTermination>,
    /// Whether a command ran without the seccomp filter, because it needs privileges.
    pub has_unfiltered_process: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct TestResult {
    pub code: ResultCode,
    pub is_failure: bool,
    pub seconds: f64,
    pub output: String,
}

/// A process that died by a signal or printed a crash report.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ProcessTermination {
    pub program: PathBuf,
    pub signal: Option<i32>,
    /// Whether `not --crash` requires the crash. The signal is then unknown.
    pub is_expected: bool,
    pub crash: Option<CapturedCrash>,
    /// Why `crash` could not be captured.
    pub capture_error: Option<String>,
}

/// lit's final list of results.
#[derive(Debug, Default, Deserialize)]
pub struct Finish {
    /// The discovered tests that are in the list. The cases of a GoogleTest shard replace it.
    pub test_ids: Vec<LitTestId>,
    pub cases: Vec<GoogleTestCase>,
}

#[derive(Debug, Deserialize)]
pub struct GoogleTestCase {
    pub suite: String,
    pub path: Vec<String>,
    pub program: Option<PathBuf>,
    pub result: TestResult,
}

impl TestEntry {
    pub fn to_discovered_test(&self, suite: &Suite) -> DiscoveredTest {
        let relative_path: PathBuf = self.path.iter().collect();
        let (source_path, argument) = match &self.program {
            Some(program) => (program.clone(), suite.get_program_directory(program)),
            None => (suite.source_root.join(&relative_path), relative_path),
        };
        DiscoveredTest {
            suite: suite.name.clone(),
            path: self.path.clone(),
            program: self.program.clone(),
            source_path,
            lit_argument: suite.discovery_root.join(argument),
            is_unsupported: self.is_unsupported,
        }
    }
}

impl Suite {
    /// Returns the directory of a GoogleTest program, relative to the source root. The path is
    /// empty if the program is outside the source root.
    pub fn get_program_directory(&self, program: &std::path::Path) -> PathBuf {
        let directory = program.parent().unwrap_or(program);
        let relative_path = directory.strip_prefix(&self.source_root);
        relative_path.map_or_default(|path| path.components().collect())
    }
}
