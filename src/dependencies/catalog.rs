//! The root of the dependency file. The order of fields and variants is part of the format.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::file_state::FileState;

/// An index into [`Catalog::binaries`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BinaryId(pub usize);

/// An index into [`Catalog::objects`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectId(pub usize);

/// A path that is relative to the source root if it is below it, and absolute otherwise.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StoredPath(OsString);

impl StoredPath {
    pub fn new(path: &Path, source_root: &Path) -> Self {
        Self(path.strip_prefix(source_root).unwrap_or(path).into())
    }

    pub fn as_path(&self) -> &Path {
        Path::new(&self.0)
    }

    pub fn resolve(&self, source_root: &Path) -> PathBuf {
        source_root.join(&self.0)
    }
}

/// How a test uses a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Usage {
    Execute,
    Read,
    List,
    /// Only its metadata was queried.
    Query,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileDependency {
    pub path: StoredPath,
    pub usage: Usage,
    pub state: FileState,
    /// Indices into [`Catalog::unit_names`].
    pub unit_indices: Vec<u32>,
    /// Whether lit's configuration depends on the file.
    pub is_configuration: bool,
}

/// An instrumented executable or shared library whose objects are fingerprinted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BinaryRecord {
    pub path: StoredPath,
    pub is_shared_library: bool,
    pub objects: Vec<ObjectId>,
    /// Covers the link command and the numbers of static constructors and of needed libraries.
    pub link_hash: u64,
    /// Linker scripts and prebuilt libraries.
    pub link_inputs: Vec<(StoredPath, FileState)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ObjectRecord {
    pub path: StoredPath,
    pub state: FileState,
    /// The hash of the compile command, if the build system provides it.
    pub flags_hash: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Catalog {
    /// The test units whose file accesses were all observed.
    pub unit_names: Vec<String>,
    pub files: Vec<FileDependency>,
    pub build_directories: Vec<StoredPath>,
    /// Whether the build system describes every instrumented binary that the tests did not build.
    pub has_complete_build_graph: bool,
    pub binaries: Vec<BinaryRecord>,
    pub objects: Vec<ObjectRecord>,
    /// The inputs of `objects` that git does not track: generated and system headers.
    pub untracked_inputs: Vec<(StoredPath, FileState)>,
}

impl Catalog {
    /// Returns, for each object, the binaries that it is linked into.
    pub fn map_objects_to_binaries(&self) -> Vec<Vec<BinaryId>> {
        let mut binaries = vec![Vec::new(); self.objects.len()];
        for (index, binary) in self.binaries.iter().enumerate() {
            for object in &binary.objects {
                binaries[object.0].push(BinaryId(index));
            }
        }
        binaries
    }

    pub(super) fn has_valid_indices(&self) -> bool {
        let mut unit_indices = self.files.iter().flat_map(|file| &file.unit_indices);
        let mut objects = self.binaries.iter().flat_map(|binary| &binary.objects);
        unit_indices.all(|&index| (index as usize) < self.unit_names.len())
            && objects.all(|object| object.0 < self.objects.len())
    }
}
