//! What the processes of one test did.

use std::path::PathBuf;
use std::sync::Arc;

use super::file_access::FileAccess;
use crate::llvm::object_file::MemoryLayout;
use crate::llvm::profraw::{ProfileCounts, ProfileLayout};
use crate::sys::fs::FileIdentity;

/// Delivered when the test and all its instrumented processes have exited. A daemon that starts a
/// program later causes another observation for the same test.
#[derive(Debug, Default)]
pub struct TestObservation {
    pub profiles: Vec<WrittenProfile>,
    /// The counts that were copied from the memory of processes, and are in no file.
    pub copied_counts: Vec<(ModuleKey, ProfileCounts)>,
    pub missing_profiles: Vec<MissingProfile>,
    pub executed_programs: Vec<PathBuf>,
    /// `None` unless dependencies are recorded and every process was observed.
    pub file_accesses: Option<Vec<FileAccess>>,
    /// Whether the process monitor saw every process of the test. Otherwise `missing_profiles`
    /// lacks the children of instrumented processes.
    pub is_monitored: bool,
    /// Whether no process can still be writing `profiles`. Otherwise the files that the handler
    /// leaves in place are delivered again at the end of the run.
    pub is_final: bool,
}

#[derive(Debug)]
pub struct WrittenProfile {
    pub path: PathBuf,
    /// Whether a later process merges into this file. The handler must then reset its counters
    /// or remove it.
    pub is_reused: bool,
    /// The executable that wrote it, if known.
    pub program: Option<PathBuf>,
    /// Set if `is_reused`, for [`ProgramInspector::find_known_module`].
    pub module_key: Option<ModuleKey>,
}

/// Identifies one of the instrumented modules that a program is linked with.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ModuleKey {
    pub program: FileIdentity,
    /// What the profile runtime substitutes for `%m`.
    pub signature: String,
}

/// A module whose counts can be copied from the memory of a process, because the handler has
/// validated one of its profiles against its binary.
pub struct KnownModule {
    pub profile_layout: ProfileLayout,
    pub memory_layout: MemoryLayout,
}

/// An instrumented process whose counts are in none of the test's profiles.
#[derive(Debug, PartialEq, Eq)]
pub struct MissingProfile {
    pub program: Option<PathBuf>,
    pub reason: MissingReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MissingReason {
    /// It was killed or called `_exit`.
    Exited,
    /// The same, for a child created by `fork`.
    ForkExited,
    ReplacedByExec,
    /// It was still running after the wrapped command, and litguard terminated it.
    Leaked,
    /// The test set or removed `LLVM_PROFILE_FILE`.
    Redirected,
    /// The test built the program, which keeps its own profile path.
    BuiltByTest,
}

/// The instrumentation of an executable and of the shared libraries that it needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Instrumentation {
    /// The number of instrumented modules, each of which writes one profile.
    pub module_count: usize,
    /// Whether every instrumented module is built for continuous mode.
    pub supports_continuous_mode: bool,
}

/// Reads the instrumentation of a binary.
pub trait ProgramInspector: Sync {
    /// `library_path` is the value of `LD_LIBRARY_PATH`.
    fn inspect_program(&self, path: &std::path::Path, library_path: &str) -> Instrumentation;

    fn find_known_module(&self, key: &ModuleKey) -> Option<Arc<KnownModule>>;
}
