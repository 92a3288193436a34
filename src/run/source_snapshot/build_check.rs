//! Checks that binaries are newer than everything that they were built from.
//!
//! The set of inputs comes from the build graph, or else from depfiles. A binary that neither
//! describes completely must also be newer than every source file that it could include.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::depfile_inputs::DepfileSearch;
use super::resolver::format_path;
use super::working_tree::WorkingTree;
use crate::build_system::{BuildGraph, OutdatedOutput, OutdatedReason};
use crate::source::patch::GitPath;
use crate::source::paths::{
    is_possible_build_input, is_source_file, is_system_path, is_translation_unit,
};
use crate::store::source_state::{BuildState, OutdatedCause, OutdatedFile};

#[derive(Clone)]
pub struct MeasuredBinary {
    /// Canonical.
    pub path: PathBuf,
    pub modified: SystemTime,
}

/// A binary with the canonical paths of the files that its coverage mapping names.
pub(super) struct BinarySources<'a> {
    pub binary: &'a MeasuredBinary,
    pub sources: Vec<&'a Path>,
}

#[derive(Default)]
pub(super) struct BuildCheck<'a> {
    /// Only `outdated` and `newer_files` are filled.
    pub state: BuildState,
    /// The project files that the binaries are built from.
    pub inputs: BTreeSet<&'a GitPath>,
    /// The other project files that a binary without dependency information may be built from.
    pub possible_inputs: BTreeSet<&'a GitPath>,
    /// The source files that the build uses for any target.
    pub graph_sources: BTreeSet<&'a GitPath>,
}

/// Adds the findings for `binaries` to `check`.
pub(super) fn check_binaries<'a>(
    tree: &'a WorkingTree,
    binaries: &[&BinarySources],
    check: BuildCheck<'a>,
) -> Result<BuildCheck<'a>> {
    let mut checker = BuildChecker {
        tree,
        root: tree.get_repository().get_root(),
        mapped_files: binaries
            .iter()
            .flat_map(|binary| binary.sources.iter().copied())
            .collect(),
        project_files: FxHashMap::default(),
        times: FxHashMap::default(),
        check,
    };
    let mut groups: BTreeMap<Option<PathBuf>, Vec<&BinarySources>> = BTreeMap::new();
    for &binary in binaries {
        groups
            .entry(BuildGraph::find_directory(&binary.binary.path))
            .or_default()
            .push(binary);
    }
    let mut undescribed = Vec::new();
    for (directory, group) in groups {
        match directory {
            Some(directory) => undescribed.extend(checker.check_with_graph(&directory, group)?),
            None => undescribed.extend(checker.check_with_depfiles(group)?),
        }
    }
    checker.check_conservatively(&undescribed)?;
    Ok(checker.check)
}

struct BuildChecker<'a, 'b> {
    tree: &'a WorkingTree,
    root: &'a Path,
    mapped_files: FxHashSet<&'b Path>,
    /// Caches [`Self::find_project_file`].
    project_files: FxHashMap<PathBuf, Option<&'a GitPath>>,
    /// Caches the modification times of the inputs.
    times: FxHashMap<PathBuf, Option<SystemTime>>,
    check: BuildCheck<'a>,
}

impl<'a> BuildChecker<'a, '_> {
    /// The build may name a file through a symbolic link.
    fn find_project_file(&mut self, path: &Path) -> Option<&'a GitPath> {
        if let Some(&file) = self.project_files.get(path) {
            return file;
        }
        let canonical = path.canonicalize();
        let file = self
            .tree
            .find_project_file(canonical.as_deref().unwrap_or(path));
        self.project_files.insert(path.to_owned(), file);
        file
    }

    /// Records `inputs`, and returns those that are project files.
    fn add_inputs(
        &mut self,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> FxHashSet<&'a GitPath> {
        let files: FxHashSet<_> = inputs
            .into_iter()
            .filter_map(|input| self.find_project_file(input.as_ref()))
            .collect();
        self.check.inputs.extend(&files);
        files
    }

    /// Returns whether `inputs` contain every project file in the mapping of `binary`. They do not
    /// if the build ran in another checkout, or if a part of the binary was built separately.
    fn contains_sources(&mut self, inputs: &FxHashSet<&GitPath>, binary: &BinarySources) -> bool {
        let mut files = binary
            .sources
            .iter()
            .filter_map(|source| self.find_project_file(source));
        files.all(|file| inputs.contains(file))
    }

    fn add_outdated(&mut self, cause: OutdatedCause, output: &Path, input: Option<&Path>) {
        self.check.state.add_outdated(OutdatedFile {
            cause,
            output: format_path(self.root, output),
            input: input.map_or_default(|input| format_path(self.root, input)),
        });
    }

    fn add_outdated_outputs(&mut self, outputs: Vec<OutdatedOutput>) {
        for OutdatedOutput {
            output,
            input,
            reason,
        } in outputs
        {
            let cause = match reason {
                // The build may have run in a container, with other system directories.
                OutdatedReason::InputMissing
                    if input
                        .as_ref()
                        .is_some_and(|input| !input.starts_with(self.root)) =>
                {
                    continue;
                }
                OutdatedReason::InputMissing => OutdatedCause::InputMissing,
                OutdatedReason::InputModified => OutdatedCause::InputModified,
                OutdatedReason::NotBuilt => OutdatedCause::NotBuilt,
                OutdatedReason::CommandChanged => OutdatedCause::CommandChanged,
            };
            self.add_outdated(cause, &output, input.as_deref());
        }
    }

    /// Returns the binaries that the graph in `directory` does not describe completely.
    fn check_with_graph<'c>(
        &mut self,
        directory: &Path,
        binaries: Vec<&'c BinarySources<'c>>,
    ) -> Result<Vec<&'c BinarySources<'c>>> {
        let graph = match BuildGraph::load(directory) {
            Ok(graph) => graph,
            Err(error) => {
                log::warn!("{error:#}; comparing the binaries with every source file instead");
                return Ok(binaries);
            }
        };
        let (outputs, mut undescribed): (Vec<_>, Vec<_>) = binaries
            .into_iter()
            .partition(|binary| graph.contains_output(&binary.binary.path));
        if outputs.is_empty() {
            return Ok(undescribed);
        }
        let targets: Vec<&Path> = outputs
            .iter()
            .map(|binary| binary.binary.path.as_path())
            .collect();
        self.add_outdated_outputs(graph.find_outdated(&targets)?);
        let inputs = self.add_inputs(graph.list_inputs(&targets));
        for binary in outputs {
            if !self.contains_sources(&inputs, binary)
                || !graph.has_header_dependencies(&binary.binary.path)
            {
                undescribed.push(binary);
            }
        }
        for path in graph.list_source_files() {
            let file = self
                .find_project_file(path)
                .filter(|file| is_source_file(file));
            self.check.graph_sources.extend(file);
        }
        Ok(undescribed)
    }

    /// Returns the binaries that depfiles do not describe completely.
    fn check_with_depfiles<'c>(
        &mut self,
        binaries: Vec<&'c BinarySources<'c>>,
    ) -> Result<Vec<&'c BinarySources<'c>>> {
        let mut search = DepfileSearch::new(self.root);
        let mut undescribed = Vec::new();
        for binary in binaries {
            let paths = search.find_inputs(&binary.binary.path, &binary.sources)?;
            for path in &paths {
                self.compare_with_binary(binary.binary, path)?;
            }
            let inputs = self.add_inputs(&paths);
            // Depfiles do not say what a generated file is generated from.
            let is_generated = |path: &PathBuf| {
                !is_system_path(path)
                    && path.starts_with(self.root)
                    && self.tree.find_project_file(path).is_none()
            };
            let has_generated_input = paths.iter().any(is_generated);
            if paths.is_empty() || !self.contains_sources(&inputs, binary) {
                undescribed.push(binary);
            } else if has_generated_input {
                self.add_possible_inputs(binary.binary, |path| !is_source_file(path))?;
            }
        }
        for directory in search.iter_used_directories() {
            self.add_outdated_outputs(
                directory.find_outdated_objects(self.mapped_files.iter().copied())?,
            );
            let objects =
                directory.list_data_objects(|source| self.mapped_files.contains(source))?;
            self.add_outdated_outputs(directory.graph.find_outdated(&objects)?);
            self.add_inputs(directory.graph.list_inputs(&objects));
        }
        Ok(undescribed)
    }

    fn compare_with_binary(&mut self, binary: &MeasuredBinary, input: &Path) -> Result<()> {
        if !self.times.contains_key(input) {
            self.times
                .insert(input.to_owned(), read_modification_time(input)?);
        }
        let reason = match self.times[input] {
            Some(modified) if modified <= binary.modified => return Ok(()),
            Some(_) => OutdatedReason::InputModified,
            None => OutdatedReason::InputMissing,
        };
        let output = binary.path.clone();
        self.add_outdated_outputs(vec![OutdatedOutput {
            output,
            input: Some(input.to_owned()),
            reason,
        }]);
        Ok(())
    }

    fn check_conservatively(&mut self, binaries: &[&BinarySources]) -> Result<()> {
        for binary in binaries {
            log::debug!(
                "no complete dependency information for {}",
                binary.binary.path.display()
            );
            for source in &binary.sources {
                self.compare_with_binary(binary.binary, source)?;
            }
            self.add_inputs(&binary.sources);
        }
        let Some(oldest) = binaries
            .iter()
            .map(|binary| binary.binary)
            .min_by_key(|binary| binary.modified)
        else {
            return Ok(());
        };
        // A translation unit that a mapping or the graph names is compared with its own binaries.
        let known_files = self
            .check
            .inputs
            .iter()
            .chain(&self.check.graph_sources)
            .copied();
        let known_units: FxHashSet<&GitPath> = known_files
            .filter(|file| is_translation_unit(file.as_path()))
            .collect();
        self.add_possible_inputs(oldest, |path| !known_units.contains(path))
    }

    /// Compares `binary` with the possible build inputs of the project that `filter` accepts.
    fn add_possible_inputs(
        &mut self,
        binary: &MeasuredBinary,
        filter: impl Fn(&GitPath) -> bool,
    ) -> Result<()> {
        let files = self.tree.iter_project_files();
        let candidates: Vec<&GitPath> = files
            .filter(|file| is_possible_build_input(file) && filter(file))
            .collect();
        self.check.possible_inputs.extend(&candidates);
        // In a newer checkout every file is newer, and listing them all adds nothing.
        if !self.check.state.outdated.is_empty() {
            return Ok(());
        }
        let times = candidates
            .par_iter()
            .map(|file| read_modification_time(&self.root.join(file.as_path())));
        let times: Vec<Option<SystemTime>> = times.collect::<Result<_>>()?;
        for (file, modified) in candidates.into_iter().zip(times) {
            if modified > Some(binary.modified) {
                self.check
                    .state
                    .newer_files
                    .insert(file.to_string(), format_path(self.root, &binary.path));
            }
        }
        Ok(())
    }
}

/// Returns `None` if `path` does not exist.
pub(super) fn read_modification_time(path: &Path) -> Result<Option<SystemTime>> {
    match fs_err::metadata(path) {
        Ok(metadata) => Ok(Some(metadata.modified()?)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}
