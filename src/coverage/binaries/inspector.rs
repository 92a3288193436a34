//! Caches inspected binaries, and indexes the instrumented ones by what a profile reveals.

use std::collections::VecDeque;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::info::{BinaryInfo, hash_names};

/// Changes whenever a file is replaced or modified.
#[derive(PartialEq, Eq, Hash)]
struct FileVersion {
    device: u64,
    inode: u64,
    size: u64,
    change_time: (i64, i64),
}

impl FileVersion {
    fn new(metadata: &Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.size(),
            change_time: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

/// What a profile reveals about the binary that wrote it.
#[derive(Clone, Copy)]
pub enum BinaryQuery<'a> {
    BuildId(&'a [u8]),
    Names {
        size: u64,
        hash: u64,
    },
    /// Any instrumented binary matches.
    Any,
}

impl BinaryQuery<'_> {
    pub fn from_names_section(section: &[u8]) -> Self {
        Self::Names {
            size: section.len() as u64,
            hash: hash_names(section),
        }
    }

    pub(super) fn matches(self, binary: &BinaryInfo) -> bool {
        binary.is_instrumented()
            && match self {
                Self::BuildId(build_id) => binary.get_build_id() == Some(build_id),
                Self::Names { size, hash } => {
                    binary.get_names_size() == size && binary.get_names_hash() == Some(hash)
                }
                Self::Any => true,
            }
    }
}

#[derive(Default)]
pub struct BinaryInspector {
    cache: Mutex<InspectedFiles>,
}

#[derive(Default)]
struct InspectedFiles {
    /// `None` for a file that is not an object file.
    by_version: FxHashMap<FileVersion, Option<Arc<BinaryInfo>>>,
    instrumented: Vec<Arc<BinaryInfo>>,
    by_build_id: FxHashMap<Vec<u8>, Vec<Arc<BinaryInfo>>>,
}

impl BinaryInspector {
    /// Inspects `path` unless it is unchanged since the last call. Returns `None` if it is not an
    /// object file.
    pub fn inspect_file(&self, path: &Path) -> io::Result<Option<Arc<BinaryInfo>>> {
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Ok(None);
        }
        let version = FileVersion::new(&metadata);
        if let Some(cached) = self.cache.lock().by_version.get(&version) {
            return Ok(cached.clone());
        }
        let binary = BinaryInfo::load(path, metadata.modified()?)?.map(Arc::new);
        Ok(self.cache.lock().insert(version, binary))
    }

    /// Returns the instrumented binaries among the program at `path` and the shared libraries that
    /// it needs. `library_path` is the value of `LD_LIBRARY_PATH`.
    pub fn inspect_program(&self, path: &Path, library_path: &str) -> Vec<Arc<BinaryInfo>> {
        let mut binaries = self.inspect_with_libraries([path.to_owned()], library_path);
        binaries.retain(|binary| binary.is_instrumented());
        binaries
    }

    /// Returns the object files among `paths`, followed by the shared libraries that they need.
    pub(super) fn inspect_with_libraries(
        &self,
        paths: impl IntoIterator<Item = PathBuf>,
        library_path: &str,
    ) -> Vec<Arc<BinaryInfo>> {
        let mut pending_paths = VecDeque::from_iter(paths);
        let mut visited = FxHashSet::default();
        let mut binaries = Vec::new();
        while let Some(path) = pending_paths.pop_front() {
            match self.inspect_file(&path) {
                Ok(Some(binary)) if visited.insert(Arc::as_ptr(&binary)) => {
                    pending_paths.extend(resolve_libraries(&binary, library_path));
                    binaries.push(binary);
                }
                Ok(_) => {}
                Err(error) => log::debug!("cannot inspect {}: {error}", path.display()),
            }
        }
        binaries
    }

    /// Returns the binaries inspected so far that match `query`.
    pub(super) fn find_inspected(&self, query: BinaryQuery) -> Vec<Arc<BinaryInfo>> {
        let cache = self.cache.lock();
        let mut binaries = match query {
            BinaryQuery::BuildId(id) => cache.by_build_id.get(id).cloned().unwrap_or_default(),
            BinaryQuery::Names { size, .. } => {
                let binaries = cache.instrumented.iter();
                binaries
                    .filter(|binary| binary.get_names_size() == size)
                    .cloned()
                    .collect()
            }
            BinaryQuery::Any => cache.instrumented.clone(),
        };
        drop(cache);
        binaries.retain(|binary| query.matches(binary));
        binaries
    }
}

impl InspectedFiles {
    /// Returns the cached entry, which another thread may have inserted first.
    fn insert(
        &mut self,
        version: FileVersion,
        binary: Option<Arc<BinaryInfo>>,
    ) -> Option<Arc<BinaryInfo>> {
        let entry = self.by_version.entry(version).or_insert_with(|| {
            if let Some(binary) = binary.as_ref().filter(|binary| binary.is_instrumented()) {
                self.instrumented.push(binary.clone());
                if let Some(build_id) = binary.get_build_id() {
                    self.by_build_id
                        .entry(build_id.into())
                        .or_default()
                        .push(binary.clone());
                }
            }
            binary
        });
        entry.clone()
    }
}

/// Resolves the libraries that `binary` needs in its run path and in `library_path`. The system's
/// default directories are not searched, because they contain no instrumented library.
fn resolve_libraries(binary: &BinaryInfo, library_path: &str) -> Vec<PathBuf> {
    if !binary.is_instrumented() && binary.get_path().starts_with("/usr/lib") {
        return Vec::new();
    }
    let origin = binary
        .get_path()
        .parent()
        .unwrap_or(binary.get_path())
        .to_string_lossy();
    let dependencies = binary.get_dependencies();
    let run_path = dependencies.search_directories.iter().map(String::as_str);
    let directories: Vec<PathBuf> = run_path
        .chain(library_path.split(':'))
        .filter(|directory| !directory.is_empty())
        .map(|directory| {
            directory
                .replace("${ORIGIN}", &origin)
                .replace("$ORIGIN", &origin)
                .into()
        })
        .collect();
    let find_library = |name: &String| {
        if name.starts_with('/') {
            return Some(PathBuf::from(name));
        }
        directories
            .iter()
            .map(|directory| directory.join(name))
            .find(|path| path.exists())
    };
    dependencies
        .library_names
        .iter()
        .filter_map(find_library)
        .collect()
}
