//! Finds the inputs of a binary whose build records depfiles, but no link step.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::build_system::{BuildGraph, OutdatedOutput};
use crate::source::masked::MaskedSource;
use crate::source::paths::is_system_path;
use crate::sys::fs;

/// The number of directories above a binary outside the checkout that are searched for depfiles.
const OUTSIDE_ANCESTOR_COUNT: usize = 2;

/// The depfiles below one directory.
pub(super) struct DepfileDirectory {
    pub graph: BuildGraph,
    /// The object files of each canonical source file.
    objects_by_source: FxHashMap<PathBuf, Vec<PathBuf>>,
}

pub(super) struct DepfileSearch<'a> {
    root: &'a Path,
    directories: FxHashMap<PathBuf, DepfileDirectory>,
    /// The keys of `directories` that describe a binary.
    used_directories: FxHashSet<PathBuf>,
}

impl<'a> DepfileSearch<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self {
            root,
            directories: FxHashMap::default(),
            used_directories: FxHashSet::default(),
        }
    }

    /// Returns the files that the compilations of `sources` read, or none without depfiles.
    pub fn find_inputs(&mut self, binary: &Path, sources: &[&Path]) -> Result<Vec<PathBuf>> {
        // cargo, and a compiler that also links, write a depfile for the binary itself.
        let own_depfile = binary.with_extension("d");
        if own_depfile.is_file() {
            let graph = BuildGraph::load_depfile(&own_depfile)?;
            if graph.contains_output(binary) {
                return Ok(graph
                    .list_inputs(&[binary])
                    .into_iter()
                    .map(Path::to_owned)
                    .collect());
            }
        }
        for path in self.list_search_directories(binary) {
            let directory = self
                .directories
                .entry(path.to_owned())
                .or_insert_with(|| load_directory(path));
            let objects = sources
                .iter()
                .filter_map(|&source| directory.objects_by_source.get(source));
            let objects: Vec<&Path> = objects.flatten().map(PathBuf::as_path).collect();
            if !objects.is_empty() {
                self.used_directories.insert(path.to_owned());
                return Ok(directory
                    .graph
                    .list_inputs(&objects)
                    .into_iter()
                    .map(Path::to_owned)
                    .collect());
            }
        }
        Ok(Vec::new())
    }

    /// Nearest first, because a directory further up may contain other configurations.
    fn list_search_directories<'b>(&self, binary: &'b Path) -> Vec<&'b Path> {
        let ancestors = binary.ancestors().skip(1);
        if binary.starts_with(self.root) {
            return ancestors
                .take_while(|directory| directory.starts_with(self.root))
                .collect();
        }
        let temp_directory = std::env::temp_dir();
        let is_specific = |directory: &&Path| {
            !self.root.starts_with(directory)
                && !temp_directory.starts_with(directory)
                && !is_system_path(directory)
        };
        ancestors
            .take(OUTSIDE_ANCESTOR_COUNT)
            .take_while(is_specific)
            .collect()
    }

    pub fn iter_used_directories(&self) -> impl Iterator<Item = &DepfileDirectory> {
        self.used_directories
            .iter()
            .map(|path| &self.directories[path])
    }
}

impl DepfileDirectory {
    /// Returns the outdated objects of those `sources` that have no current object. A makefile that
    /// does not include its depfiles links such objects into a new binary.
    pub fn find_outdated_objects<'a>(
        &self,
        sources: impl Iterator<Item = &'a Path>,
    ) -> Result<Vec<OutdatedOutput>> {
        let groups: Vec<&Vec<PathBuf>> = sources
            .filter_map(|source| self.objects_by_source.get(source))
            .collect();
        let objects: Vec<&Path> = groups
            .iter()
            .copied()
            .flatten()
            .map(PathBuf::as_path)
            .collect();
        let outdated = self.graph.find_outdated(&objects)?.into_iter();
        let by_object: FxHashMap<PathBuf, OutdatedOutput> = outdated
            .map(|entry| (entry.output.clone(), entry))
            .collect();
        let groups = groups
            .into_iter()
            .filter(|objects| objects.iter().all(|object| by_object.contains_key(object)));
        Ok(groups
            .map(|objects| by_object[&objects[0]].clone())
            .collect())
    }

    /// Returns the objects of source files that define no function. No coverage mapping names
    /// those files, so any binary may contain them.
    pub fn list_data_objects(&self, is_mapped: impl Fn(&Path) -> bool) -> Result<Vec<&Path>> {
        let mut data_objects = Vec::new();
        for (source, objects) in self
            .objects_by_source
            .iter()
            .filter(|(source, _)| !is_mapped(source))
        {
            let masked = MaskedSource::new(&fs::read_text(source)?, &source.to_string_lossy());
            if !masked.mark_body_lines().contains(&true) {
                data_objects.extend(objects.iter().map(PathBuf::as_path));
            }
        }
        Ok(data_objects)
    }
}

/// Without its depfiles, a directory's binaries get the conservative check.
fn load_directory(path: &Path) -> DepfileDirectory {
    let graph = BuildGraph::load(path).unwrap_or_else(|error| {
        log::debug!("{error:#}");
        BuildGraph::default()
    });
    let mut objects_by_source: FxHashMap<PathBuf, Vec<PathBuf>> = FxHashMap::default();
    for compilation in graph.list_compilations() {
        if let Ok(source) = compilation.source.canonicalize() {
            objects_by_source
                .entry(source)
                .or_default()
                .push(compilation.object.to_owned());
        }
    }
    DepfileDirectory {
        graph,
        objects_by_source,
    }
}
