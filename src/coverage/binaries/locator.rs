//! Finds the binary that wrote a profile. A profile does not contain its path, so the search
//! starts at the test's programs and widens to the build tree.

use std::collections::VecDeque;
use std::io;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::info::BinaryInfo;
use super::inspector::{BinaryInspector, BinaryQuery};
use super::test_paths::{SuitePaths, TestCommands};
use crate::source::paths::is_system_path;
use crate::toolchain::locator::is_executable;

/// The number of directory entries after which the walk of a tree stops.
const MAX_WALKED_ENTRIES: usize = 100_000;

pub struct BinaryLocator {
    inspector: BinaryInspector,
    /// The values of `--object`.
    object_paths: Vec<PathBuf>,
    working_directory: PathBuf,
    /// For each value of `PATH`, the result of each program lookup.
    path_lookups: Mutex<FxHashMap<String, FxHashMap<String, Option<PathBuf>>>>,
    /// Locked for a whole scan, so that no search misses a file that another is inspecting.
    scans: Mutex<ScanState>,
}

#[derive(Default)]
struct ScanState {
    /// The path and the inode of each scanned directory entry.
    scanned_entries: FxHashSet<(PathBuf, u64)>,
    walked_trees: FxHashSet<PathBuf>,
    errors: IndexSet<String>,
}

/// The stages of a search, from the cheapest to the most expensive.
#[derive(Clone, Copy, strum::VariantArray)]
enum SearchStage {
    KnownPrograms,
    RunLines,
    InspectedBinaries,
    NewNearbyFiles,
    BuildTrees,
    /// Finds a file that was overwritten after it was scanned.
    AllNearbyFiles,
}

impl BinaryLocator {
    pub fn new(object_paths: Vec<PathBuf>, working_directory: PathBuf) -> Self {
        Self {
            inspector: BinaryInspector::default(),
            object_paths,
            working_directory,
            path_lookups: Mutex::default(),
            scans: Mutex::default(),
        }
    }

    pub fn get_inspector(&self) -> &BinaryInspector {
        &self.inspector
    }

    /// See [`BinaryInspector::inspect_program`].
    pub fn inspect_program(&self, path: &Path, library_path: &str) -> Vec<Arc<BinaryInfo>> {
        self.inspector.inspect_program(path, library_path)
    }

    /// Returns the binaries that the RUN lines name, and the libraries that those need.
    pub fn find_referenced_binaries(
        &self,
        commands: &TestCommands,
        suite: &SuitePaths,
    ) -> Vec<Arc<BinaryInfo>> {
        let mut paths = Vec::new();
        for token in commands.tokenize_lines() {
            if !token.contains('/') {
                paths.extend(self.find_in_search_path(token, &commands.search_path));
            } else if may_be_binary(&commands.working_directory.join(&token)) {
                paths.push(commands.working_directory.join(token));
            }
        }
        self.inspector
            .inspect_with_libraries(paths, &suite.library_path)
    }

    /// Returns the binaries that a test executed, or else those that its RUN lines name.
    pub fn find_test_binaries(
        &self,
        commands: &TestCommands,
        suite: &SuitePaths,
    ) -> Vec<Arc<BinaryInfo>> {
        if commands.executed_programs.is_empty() {
            return self.find_referenced_binaries(commands, suite);
        }
        let programs = commands.executed_programs.iter().cloned();
        self.inspector
            .inspect_with_libraries(programs, &suite.library_path)
    }

    /// Returns the binaries that match `query`, the most likely first. Each stage of the search
    /// runs only when the iterator reaches it. `program` is the executable that wrote the profile.
    pub fn find_candidates<'a>(
        &'a self,
        query: BinaryQuery<'a>,
        program: Option<&'a Path>,
        commands: &'a TestCommands,
        suite: &'a SuitePaths,
    ) -> impl Iterator<Item = Arc<BinaryInfo>> + 'a {
        let run_stage = move |stage: &SearchStage| {
            match stage {
                SearchStage::KnownPrograms => {
                    let other_paths = self.object_paths.iter().chain(&commands.executed_programs);
                    let paths = program
                        .map(Path::to_owned)
                        .into_iter()
                        .chain(other_paths.cloned());
                    return self
                        .inspector
                        .inspect_with_libraries(paths, &suite.library_path);
                }
                SearchStage::RunLines => return self.find_referenced_binaries(commands, suite),
                SearchStage::InspectedBinaries => {}
                SearchStage::NewNearbyFiles => self.scan_nearby_directories(commands, suite, false),
                SearchStage::BuildTrees => self.walk_build_trees(suite),
                SearchStage::AllNearbyFiles => self.scan_nearby_directories(commands, suite, true),
            }
            self.inspector.find_inspected(query)
        };
        let mut returned = FxHashSet::default();
        <SearchStage as strum::VariantArray>::VARIANTS
            .iter()
            .flat_map(run_stage)
            .filter(move |binary| query.matches(binary) && returned.insert(Arc::as_ptr(binary)))
    }

    /// Lists the errors and limits that may have hidden a binary from the search.
    pub fn list_search_errors(&self) -> Vec<String> {
        self.scans.lock().errors.iter().cloned().collect()
    }

    fn find_in_search_path(&self, name: String, search_path: &str) -> Option<PathBuf> {
        let search = |name: &String| {
            let mut paths = search_path
                .split(':')
                .map(|directory| Path::new(directory).join(name));
            paths.find(|path| is_executable(path))
        };
        let mut path_lookups = self.path_lookups.lock();
        let lookups = path_lookups.entry(search_path.to_owned()).or_default();
        lookups.entry(name).or_insert_with_key(search).clone()
    }

    fn list_nearby_directories(
        &self,
        commands: &TestCommands,
        suite: &SuitePaths,
    ) -> IndexSet<PathBuf> {
        let mut directories = Vec::new();
        // The test may have built the binary in a directory that it names.
        for token in commands
            .tokenize_lines()
            .iter()
            .filter(|token| token.contains('/'))
        {
            let path = commands.working_directory.join(token);
            directories.extend(
                path.ancestors()
                    .take(2)
                    .find(|it| it.is_dir())
                    .map(Path::to_owned),
            );
        }
        let referenced_binaries = self.find_referenced_binaries(commands, suite);
        let programs = commands.executed_programs.iter().map(PathBuf::as_path);
        for path in programs.chain(referenced_binaries.iter().map(|binary| binary.get_path())) {
            directories.extend(path.parent().map(Path::to_owned));
        }
        directories.extend(suite.list_build_directories());
        directories.extend(suite.library_path.split(':').map(PathBuf::from));

        let mut nearby = IndexSet::new();
        for directory in directories {
            if !directory.is_empty() && !is_system_path(&directory) {
                nearby.insert(directory.join("../lib"));
                nearby.insert(directory);
            }
        }
        nearby.insert(commands.working_directory.join("Output"));
        nearby.insert(commands.working_directory.clone());
        nearby
    }

    fn scan_nearby_directories(&self, commands: &TestCommands, suite: &SuitePaths, rescan: bool) {
        let directories = self.list_nearby_directories(commands, suite);
        let mut scans = self.scans.lock();
        for directory in directories {
            for entry in scans.read_directory(&directory) {
                if scans.scanned_entries.insert((entry.path(), entry.ino())) || rescan {
                    self.inspect_entry(&entry.path(), &mut scans);
                }
            }
        }
    }

    fn walk_build_trees(&self, suite: &SuitePaths) {
        let mut scans = self.scans.lock();
        for root in suite
            .exec_root
            .ancestors()
            .take(2)
            .chain([&*self.working_directory])
        {
            let is_file_system_root = root.parent().is_none();
            if !is_file_system_root && scans.walked_trees.insert(root.into()) {
                self.walk_tree(root, &mut scans);
            }
        }
    }

    /// Walks breadth-first, because binaries are near the root and test outputs are deep.
    fn walk_tree(&self, root: &Path, scans: &mut ScanState) {
        let mut pending_directories = VecDeque::from([root.to_owned()]);
        let mut entry_count = 0;
        while let Some(directory) = pending_directories.pop_front() {
            for entry in scans.read_directory(&directory) {
                entry_count += 1;
                if entry_count > MAX_WALKED_ENTRIES {
                    let root = root.display();
                    let message = format!("{root} has more than {MAX_WALKED_ENTRIES} entries");
                    scans.errors.insert(message);
                    return;
                }
                let name = entry.file_name();
                let is_excluded = name.as_encoded_bytes().starts_with(b".") || name == "CMakeFiles";
                match entry.file_type() {
                    Ok(kind) if kind.is_dir() && !is_excluded => {
                        pending_directories.push_back(entry.path());
                    }
                    Ok(kind) if kind.is_file() => self.inspect_entry(&entry.path(), scans),
                    Ok(_) => {}
                    Err(error) => scans.record_error(&entry.path(), &error),
                }
            }
        }
    }

    fn inspect_entry(&self, path: &Path, scans: &mut ScanState) {
        if may_be_binary(path)
            && let Err(error) = self.inspector.inspect_file(path)
        {
            scans.record_error(path, &error);
        }
    }
}

impl ScanState {
    fn read_directory(&mut self, directory: &Path) -> Vec<std::fs::DirEntry> {
        std::fs::read_dir(directory)
            .and_then(Iterator::collect)
            .unwrap_or_else(|error| {
                self.record_error(directory, &error);
                Vec::new()
            })
    }

    fn record_error(&mut self, path: &Path, error: &io::Error) {
        if !matches!(
            error.kind(),
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
        ) {
            self.errors
                .insert(format!("cannot read {}: {error}", path.display()));
        }
    }
}

fn may_be_binary(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.contains(".so") || name.ends_with(".dylib") || is_executable(path)
}
