//! The input and the result of collecting one test's profiles.

use std::path::PathBuf;
use std::sync::Arc;

use crate::coverage::binaries::{SuitePaths, TestCommands};
use crate::coverage::model::TestUnitId;
use crate::lit::observation::ModuleKey;

#[derive(Clone, Debug)]
pub struct TestContext {
    pub id: TestUnitId,
    /// lit's name of the test, from which the directories in `raw/` and `quarantine/` are named.
    pub name: String,
    pub commands: TestCommands,
    pub suite: Arc<SuitePaths>,
}

#[derive(Clone, Debug, Default)]
pub struct ProfileFile {
    pub path: PathBuf,
    /// Whether a later process may merge its counters into this file. The collector then zeroes the
    /// counters in place, or else removes the file. Its writer must have finished.
    pub is_reused: bool,
    /// If set, the counts of later processes of this module may be copied from their memory.
    pub module_key: Option<ModuleKey>,
    /// The executable of the process that wrote the file, if it is known.
    pub program: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CollectionPass {
    /// A daemon of the test may still be writing, so a locked or invalid file is deferred.
    TestEnd,
    /// All processes have terminated.
    Final,
}

/// What became of a profile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProfileOutcome {
    Merged {
        /// With `--keep-raw`, the file's directory relative to the output directory.
        raw_directory: Option<String>,
    },
    /// The file is unchanged, and must be passed again in [`CollectionPass::Final`].
    Deferred,
    /// The file had no content, and is deleted.
    Empty,
    Quarantined {
        reason: String,
        /// The path relative to the output directory, unless the file was deleted before.
        file: Option<String>,
    },
    /// A merged profile has no readable binary, so the index lacks its lines.
    Unmatched,
    /// An error that makes the run incomplete.
    Failed(String),
}
