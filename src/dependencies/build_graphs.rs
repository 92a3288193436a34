//! The build graphs of all build directories that a test suite uses.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::build_system::BuildGraph;

#[derive(Default)]
pub struct BuildGraphs {
    graphs: Vec<BuildGraph>,
    directories: Vec<PathBuf>,
    /// Maps the real path of each source file to its graph index and its path in that graph.
    sources: OnceLock<FxHashMap<PathBuf, Vec<(usize, PathBuf)>>>,
}

impl BuildGraphs {
    /// Loads the build directories that contain `paths`.
    pub fn load_containing<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Self {
        let directories = paths.into_iter().filter_map(BuildGraph::find_directory);
        Self::load(directories.collect())
    }

    /// Omits, with a warning, a directory that cannot be read. Callers then select more tests.
    pub fn load(directories: BTreeSet<PathBuf>) -> Self {
        let mut graphs = Self::default();
        for directory in directories.into_iter().filter(|path| path.is_dir()) {
            match BuildGraph::load(&directory) {
                Ok(graph) => {
                    graphs.graphs.push(graph);
                    graphs.directories.push(directory);
                }
                Err(error) => log::warn!("{error:#}"),
            }
        }
        graphs
    }

    pub fn iter(&self) -> impl Iterator<Item = &BuildGraph> {
        self.graphs.iter()
    }

    pub fn get_directories(&self) -> &[PathBuf] {
        &self.directories
    }

    /// Returns the graph in which a command writes `output`.
    pub fn find_producer(&self, output: &Path) -> Option<&BuildGraph> {
        self.iter().find(|graph| graph.contains_output(output))
    }

    /// Whether any build step reads the source file with the real path `path`.
    pub fn contains_source(&self, path: &Path) -> bool {
        self.get_sources().contains_key(path)
    }

    /// Returns the outputs that are built from the source file with the real path `path`.
    pub fn list_dependents(&self, path: &Path) -> Vec<&Path> {
        let mut outputs = Vec::new();
        for (graph_index, graph_path) in self.get_sources().get(path).into_iter().flatten() {
            let graph = &self.graphs[*graph_index];
            let dependents = graph.list_dependents(graph_path).into_iter();
            outputs.extend(dependents.filter(|output| graph.contains_output(output)));
        }
        outputs
    }

    fn get_sources(&self) -> &FxHashMap<PathBuf, Vec<(usize, PathBuf)>> {
        self.sources.get_or_init(|| {
            let mut sources = FxHashMap::<_, Vec<_>>::default();
            for (graph_index, graph) in self.graphs.iter().enumerate() {
                let paths = graph.list_source_files();
                let real_paths: Vec<_> = paths.par_iter().map(|path| resolve_links(path)).collect();
                for (path, real_path) in paths.into_iter().zip(real_paths) {
                    // git reports an edit at the target of a link, and a retargeted link itself.
                    if real_path != path {
                        let aliases = sources.entry(path.into()).or_default();
                        aliases.push((graph_index, path.into()));
                    }
                    let aliases = sources.entry(real_path).or_default();
                    aliases.push((graph_index, path.into()));
                }
            }
            sources
        })
    }
}

/// Resolves the symbolic links in the longest prefix of `path` that exists.
pub fn resolve_links(path: &Path) -> PathBuf {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Ok(real_path), ..) => real_path,
        (Err(_), Some(parent), Some(name)) => resolve_links(parent).join(name),
        _ => path.into(),
    }
}
