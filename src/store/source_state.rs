//! The source that a run measured, and whether its binaries were built from that source.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// Paths are relative to `root` unless they are outside it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SourceState {
    /// The root of the repository, or else the directory that contains the measured files.
    pub root: String,
    pub revision: Option<String>,
    /// The digest of each tracked file that differed from `revision` (empty if it was deleted),
    /// and of each untracked source file. All shards of a run agree on it.
    pub uncommitted: BTreeMap<String, String>,
    /// The digest of each other untracked file that is a test, a test input or a build input.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub untracked: BTreeMap<String, String>,
    /// `None` in runs of release 0.1.0, which did not check the build.
    #[serde(default)]
    pub build: Option<BuildState>,
}

/// What the build system knew about the measured binaries when the run finished.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BuildState {
    /// Evidence that a binary was not built from this source. At most
    /// [`BuildState::MAX_OUTDATED_COUNT`] entries are stored.
    pub outdated: BTreeSet<OutdatedFile>,
    /// Possible build inputs that are newer than a binary without dependency information, each
    /// with that binary. Those that are tests or are ignored do not matter.
    pub newer_files: BTreeMap<String, String>,
    /// Why the source or a binary could not be checked.
    pub errors: BTreeSet<String>,
    /// The project's files that the binaries are built from and that no coverage mapping names.
    pub unmapped_inputs: BTreeSet<String>,
    /// Files inside test suites that the build compiles: those of other targets, and those that
    /// are also tests.
    pub suite_sources: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OutdatedFile {
    pub cause: OutdatedCause,
    /// A binary, or an intermediate file from which one is built.
    pub output: String,
    /// Empty for `NotBuilt` and `CommandChanged`.
    pub input: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OutdatedCause {
    DiffersFromStamp,
    InputModified,
    InputMissing,
    CommandChanged,
    NotBuilt,
}

impl std::fmt::Display for OutdatedFile {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self {
            cause,
            output,
            input,
        } = self;
        match cause {
            OutdatedCause::DiffersFromStamp => {
                write!(
                    formatter,
                    "{output} was built from another version of {input}"
                )
            }
            OutdatedCause::InputModified => {
                write!(formatter, "{input} was modified after {output} was built")
            }
            OutdatedCause::InputMissing => {
                write!(
                    formatter,
                    "{output} was built from {input}, which does not exist"
                )
            }
            OutdatedCause::CommandChanged => {
                write!(
                    formatter,
                    "the command for {output} changed after it was built"
                )
            }
            OutdatedCause::NotBuilt => {
                write!(
                    formatter,
                    "the build system has no record of building {output}"
                )
            }
        }
    }
}

impl BuildState {
    pub const MAX_OUTDATED_COUNT: usize = 20;

    pub fn add_outdated(&mut self, file: OutdatedFile) {
        self.outdated.insert(file);
        if self.outdated.len() > Self::MAX_OUTDATED_COUNT {
            self.outdated.pop_last();
        }
    }
}

impl SourceState {
    /// Returns the digest that the run recorded for `path`, if the file differed from `revision`.
    pub fn get_recorded_digest(&self, path: &str) -> Option<&str> {
        let digest = self.uncommitted.get(path).or(self.untracked.get(path));
        digest.map(String::as_str)
    }

    /// Adds the findings of another shard of the same source.
    pub fn merge_from(&mut self, other: &Self) {
        self.untracked.extend(other.untracked.clone());
        let Some(other_build) = other.build.clone() else {
            return;
        };
        let build = self.build.get_or_insert_default();
        for file in other_build.outdated {
            build.add_outdated(file);
        }
        build.newer_files.extend(other_build.newer_files);
        build.errors.extend(other_build.errors);
        build.unmapped_inputs.extend(other_build.unmapped_inputs);
        build.suite_sources.extend(other_build.suite_sources);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merge_keeps_outdated_binary_of_any_shard() {
        let mut build = BuildState::default();
        build.add_outdated(OutdatedFile {
            cause: OutdatedCause::InputModified,
            output: "build/tool".into(),
            input: "src/a.c".into(),
        });
        let mut first = SourceState::default();
        let second = SourceState {
            build: Some(build),
            ..SourceState::default()
        };
        first.merge_from(&second);
        assert_eq!(first, second);
    }
}
