//! The properties of a linked binary that its object files do not determine.

use std::path::Path;

use object::read::ReadCache;
use object::{Object, ObjectKind, ObjectSection};
use xxhash_rust::xxh3::xxh3_64;

use crate::build_system::{BuildGraph, is_object_file};
use crate::sys::fs::open_regular_file;

pub struct BinaryProperties {
    pub is_shared_library: bool,
    pub has_coverage_mapping: bool,
    /// Grows when the linker extracts another archive member that has a static constructor.
    init_array_size: u64,
    /// Grows when the binary needs another shared library.
    dynamic_size: u64,
}

/// Returns `None` unless `path` is a readable executable, shared library or object file.
pub fn read_binary_properties(path: &Path) -> Option<BinaryProperties> {
    let cache = ReadCache::new(open_regular_file(path).ok()?);
    let file = object::File::parse(&cache).ok()?;
    let get_size = |name| {
        file.section_by_name(name)
            .map_or(0, |section| section.size())
    };
    Some(BinaryProperties {
        is_shared_library: file.kind() == ObjectKind::Dynamic && get_size(".interp") == 0,
        has_coverage_mapping: get_size("__llvm_covmap") > 0,
        init_array_size: get_size(".init_array"),
        dynamic_size: get_size(".dynamic"),
    })
}

impl BinaryProperties {
    pub(super) fn compute_link_hash(&self, graph: &BuildGraph, binary: &Path) -> u64 {
        let fields = [
            graph.get_flags_hash(binary).unwrap_or(0),
            self.init_array_size,
            self.dynamic_size,
        ];
        xxh3_64(fields.map(u64::to_le_bytes).as_flattened())
    }
}

/// Returns the inputs of the link other than its objects and the libraries that the build produces.
pub(super) fn list_link_inputs<'a>(graph: &'a BuildGraph, binary: &Path) -> Vec<&'a Path> {
    let mut inputs = graph.list_direct_inputs(binary);
    inputs.retain(|input| {
        let has_objects = !graph.list_object_files(input).is_empty();
        // The linker may read a shared library through a link such as `libfoo.so`.
        let is_built_library = graph.contains_output(input) && (has_objects || input.is_symlink());
        !(is_object_file(input) || is_built_library)
    });
    inputs
}
