//! Collects the file accesses of a run, and writes them with the fingerprints of its binaries.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use parking_lot::Mutex;
use rayon::prelude::*;
use roaring::RoaringBitmap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::build_graphs::{BuildGraphs, resolve_links};
use super::catalog::{
    BinaryRecord, Catalog, FileDependency, ObjectId, ObjectRecord, StoredPath, Usage,
};
use super::dependency_file::write_dependency_file;
use super::file_state::{FileState, is_test_output_name};
use super::link_record::{list_link_inputs, read_binary_properties};
use super::object_reader::ObjectReader;
use crate::build_system::BuildGraph;
use crate::lit::file_access::{AccessKind, FileAccess};
use crate::store::manifest::RunManifest;
use crate::toolchain::git::Repository;

#[derive(Default)]
pub struct DependencyRecorder(Mutex<Accesses>);

#[derive(Default)]
struct Accesses {
    /// Whether all accesses of each test unit were observed.
    units: IndexMap<String, bool>,
    users: FxHashMap<(PathBuf, Usage), FileUsers>,
    written_paths: FxHashSet<PathBuf>,
}

#[derive(Default)]
struct FileUsers {
    /// Indices into [`Accesses::units`].
    units: RoaringBitmap,
    is_configuration: bool,
}

impl Accesses {
    /// Returns `None` for a write, which is no dependency.
    fn add_access(&mut self, access: &FileAccess) -> Option<&mut FileUsers> {
        let usage = match access.kind {
            AccessKind::Execute => Usage::Execute,
            AccessKind::Read => Usage::Read,
            AccessKind::List => Usage::List,
            AccessKind::Stat => Usage::Query,
            AccessKind::Write => {
                self.written_paths.insert(access.path.clone());
                return None;
            }
        };
        Some(self.users.entry((access.path.clone(), usage)).or_default())
    }
}

impl DependencyRecorder {
    /// Adds accesses of the test unit `unit_name`. `None` means that some were not observed.
    pub fn add_test_accesses(&self, unit_name: &str, accesses: Option<&[FileAccess]>) {
        let mut recorded = self.0.lock();
        let entry = recorded.units.entry(unit_name.into());
        let unit_index = entry.index() as u32;
        *entry.or_insert(true) &= accesses.is_some();
        for access in accesses.unwrap_or_default() {
            if let Some(users) = recorded.add_access(access) {
                users.units.insert(unit_index);
            }
        }
    }

    /// Adds the accesses of lit's configuration files.
    pub fn add_configuration_accesses(&self, accesses: &[FileAccess]) {
        let mut recorded = self.0.lock();
        for access in accesses {
            // Unlike the accesses of tests, these have the path as the configuration spelled it.
            let link = access.path.is_symlink().then(|| access.path.clone());
            for path in link.into_iter().chain([resolve_links(&access.path)]) {
                if let Some(users) = recorded.add_access(&FileAccess { path, ..*access }) {
                    users.is_configuration = true;
                }
            }
        }
    }

    /// Writes the dependency file into `run_directory`, unless no test was observed.
    pub fn write(&self, manifest: &RunManifest, run_directory: &Path) -> Result<()> {
        let accesses = std::mem::take(&mut *self.0.lock());
        if !accesses.units.values().any(|&is_observed| is_observed) {
            return Ok(());
        }
        let mut builder = CatalogBuilder::new(manifest, &accesses)?;
        builder.add_binaries(manifest)?;
        builder.add_files(&accesses);
        let objects = ObjectReader::new(builder.object_paths.into_iter().collect())?;
        write_dependency_file(run_directory, builder.catalog, |object| {
            objects.read_fingerprints(object)
        })
    }
}

struct CatalogBuilder {
    source_root: PathBuf,
    /// The checkout, the build directories and the suites. Other files count only if executed.
    project_directories: Vec<PathBuf>,
    /// The files that equal the baseline's revision.
    tracked_paths: FxHashSet<PathBuf>,
    graphs: BuildGraphs,
    object_paths: IndexSet<PathBuf>,
    catalog: Catalog,
}

impl CatalogBuilder {
    fn new(manifest: &RunManifest, accesses: &Accesses) -> Result<Self> {
        let source_root = resolve_links(Path::new(&manifest.source.root));
        let mut tracked_paths = FxHashSet::default();
        if manifest.source.revision.is_some() {
            for path in Repository::discover(&source_root)?.list_tracked_files()? {
                if !manifest.source.uncommitted.contains_key(&*path) {
                    tracked_paths.insert(source_root.join(path.as_path()));
                }
            }
        }
        let mut project_directories = vec![source_root.clone()];
        for suite in &manifest.suites {
            for directory in [&suite.source_root, &suite.discovery_root] {
                project_directories.push(resolve_links(&source_root.join(directory)));
            }
        }
        let binaries = manifest.binaries.iter().map(Path::new);
        let programs = (accesses.users.keys())
            .filter(|(path, usage)| *usage == Usage::Execute && path.is_file())
            .map(|(path, _)| path.as_path());
        let graphs = BuildGraphs::load_containing(
            (binaries.chain(programs)).filter(|path| !is_test_output(path, &source_root, accesses)),
        );
        project_directories.extend_from_slice(graphs.get_directories());
        let is_described = |binary: &String| {
            let binary = resolve_links(Path::new(binary));
            graphs.find_producer(&binary).is_some()
                || is_test_output(&binary, &source_root, accesses)
        };
        let catalog = Catalog {
            build_directories: (graphs.get_directories().iter())
                .map(|directory| StoredPath::new(directory, &source_root))
                .collect(),
            has_complete_build_graph: !graphs.get_directories().is_empty()
                && manifest.binaries.iter().all(is_described),
            ..Catalog::default()
        };
        Ok(Self {
            source_root,
            project_directories,
            tracked_paths,
            graphs,
            object_paths: IndexSet::new(),
            catalog,
        })
    }

    fn capture_input(&self, path: &Path) -> (StoredPath, FileState) {
        let state = if self.tracked_paths.contains(path) {
            FileState::Tracked
        } else {
            FileState::capture_content(path)
        };
        (StoredPath::new(path, &self.source_root), state)
    }

    /// Adds the instrumented binaries that are up to date with known object files. The others
    /// are compared as a whole.
    fn add_binaries(&mut self, manifest: &RunManifest) -> Result<()> {
        let binaries: BTreeSet<PathBuf> = (manifest.binaries.iter())
            .map(|path| resolve_links(Path::new(path)))
            .collect();
        let graphs = std::mem::take(&mut self.graphs);
        let mut inputs = BTreeSet::new();
        for graph in graphs.iter() {
            let outputs: Vec<&Path> = (binaries.iter().map(PathBuf::as_path))
                .filter(|binary| graph.contains_output(binary))
                .collect();
            if let Some(outdated) = graph.find_outdated(&outputs)?.first() {
                log::warn!(
                    "recording no function fingerprints, because {} is out of date; build before \
                     running the tests",
                    outdated.output.display()
                );
                self.catalog.has_complete_build_graph = false;
                continue;
            }
            let first_object = self.object_paths.len();
            for binary in outputs {
                self.add_binary(graph, binary);
            }
            let objects: Vec<&PathBuf> = self.object_paths[first_object..].iter().collect();
            let records = objects.par_iter().map(|path| ObjectRecord {
                path: StoredPath::new(path, &self.source_root),
                state: FileState::capture_content(path),
                flags_hash: graph.get_flags_hash(path),
            });
            self.catalog.objects.par_extend(records);
            let object_inputs = objects
                .iter()
                .flat_map(|path| graph.list_direct_inputs(path));
            inputs.extend(object_inputs.collect::<FxHashSet<_>>());
        }
        self.catalog.untracked_inputs = (inputs.par_iter())
            .map(|path| self.capture_input(&resolve_links(path)))
            .filter(|(_, state)| *state != FileState::Tracked)
            .collect();
        Ok(())
    }

    fn add_binary(&mut self, graph: &BuildGraph, binary: &Path) {
        let objects = graph.list_object_files(binary);
        if !graph.has_header_dependencies(binary) {
            self.catalog.has_complete_build_graph = false;
            return;
        }
        let has_objects = !objects.is_empty() && objects.iter().all(|path| path.is_file());
        let Some(properties) = read_binary_properties(binary).filter(|_| has_objects) else {
            log::debug!("{} is compared as a whole: no objects", binary.display());
            return;
        };
        let record = BinaryRecord {
            path: StoredPath::new(binary, &self.source_root),
            is_shared_library: properties.is_shared_library,
            objects: (objects.into_iter())
                .map(|path| ObjectId(self.object_paths.insert_full(path.into()).0))
                .collect(),
            link_hash: properties.compute_link_hash(graph, binary),
            link_inputs: (list_link_inputs(graph, binary).into_iter())
                .map(|path| self.capture_input(&resolve_links(path)))
                .collect(),
        };
        self.catalog.binaries.push(record);
    }

    fn add_files(&mut self, accesses: &Accesses) {
        let mut unit_indices = Vec::new();
        for (name, &is_observed) in &accesses.units {
            unit_indices.push(is_observed.then_some(self.catalog.unit_names.len() as u32));
            if is_observed {
                self.catalog.unit_names.push(name.clone());
            }
        }
        let mut files: Vec<FileDependency> = (accesses.users.par_iter())
            .filter_map(|((path, usage), users)| {
                let is_configuration = users.is_configuration && self.is_setting(path);
                let is_relevant = (is_configuration || !users.units.is_empty())
                    && (self.tracked_paths.contains(path)
                        || !is_test_output(path, &self.source_root, accesses));
                let state = is_relevant.then(|| self.capture_state(path, *usage))??;
                Some(FileDependency {
                    path: StoredPath::new(path, &self.source_root),
                    usage: *usage,
                    state,
                    unit_indices: (users.units.iter())
                        .filter_map(|index| unit_indices[index as usize])
                        .collect(),
                    is_configuration,
                })
            })
            .collect();
        files.sort_by(|left, right| (left.usage, &left.path).cmp(&(right.usage, &right.path)));
        self.catalog.files = files;
    }

    /// Whether a file that lit's configuration accessed can change every test. A program that it
    /// runs supplies features, whose effect `select` sees when it repeats the discovery.
    fn is_setting(&self, path: &Path) -> bool {
        self.is_in_project(path) && read_binary_properties(path).is_none()
    }

    fn is_in_project(&self, path: &Path) -> bool {
        let mut directories = self.project_directories.iter();
        directories.any(|directory| path.starts_with(directory))
    }

    /// Returns `None` if the access is no dependency.
    fn capture_state(&self, path: &Path, usage: Usage) -> Option<FileState> {
        if !self.is_in_project(path) {
            let is_program = usage == Usage::Execute && path.is_file();
            return is_program.then(|| FileState::capture_content(path));
        }
        if self.tracked_paths.contains(path) && usage != Usage::List {
            return Some(FileState::Tracked);
        }
        let stored_path = StoredPath::new(path, &self.source_root);
        let is_loaded_code = self.catalog.binaries.iter().any(|binary| {
            let is_loaded = usage == Usage::Read && binary.is_shared_library;
            binary.path == stored_path && (usage == Usage::Execute || is_loaded)
        });
        match usage {
            _ if is_loaded_code => Some(FileState::Fingerprinted),
            Usage::List => Some(FileState::capture_listing(path)),
            // lit creates the directories in which tests run.
            Usage::Query if path.is_dir() && !path.is_symlink() => None,
            // Python only queries a module whose bytecode is cached.
            Usage::Query if !is_python_file(path) => Some(FileState::capture_existence(path)),
            _ => Some(FileState::capture_content(path)),
        }
    }
}

fn is_test_output(path: &Path, source_root: &Path, accesses: &Accesses) -> bool {
    let relative_path = path.strip_prefix(source_root).unwrap_or(path);
    accesses.written_paths.contains(path) || relative_path.iter().any(is_test_output_name)
}

fn is_python_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "py")
}
