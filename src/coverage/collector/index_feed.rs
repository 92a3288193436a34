//! Passes binaries to the index builder.

use std::path::Path;

use anyhow::Result;
use object::ReadRef;

use crate::coverage::index::{BinaryMetadata, IndexBuilder, RegisteredBinary};
use crate::llvm::concurrency::detect_concurrency;
use crate::llvm::covmap::Sections;
use crate::llvm::name_table::NameCache;
use crate::llvm::object_file::{ObjectFile, Section};

/// Adds the coverage mapping of `object` to the index. Returns `None` if it has no mapping.
pub(super) fn register_object<'a>(
    index: &IndexBuilder,
    path: &Path,
    object: &ObjectFile<'a, impl ReadRef<'a>>,
    names_section: &[u8],
    names: &NameCache,
) -> Result<Option<RegisteredBinary>> {
    let sections = Sections {
        units: &object.read_section(Section::Units)?,
        functions: &object.read_section(Section::Functions)?,
        names: names_section,
        big_endian: object.is_big_endian(),
    };
    let mut concurrency = detect_concurrency(object.as_object());
    // With counter relocation, the code does not show how counters are updated.
    concurrency.has_atomic_counters =
        concurrency.has_atomic_counters && !object.has_counter_relocation();
    let metadata = BinaryMetadata {
        path: path.to_string_lossy().into_owned(),
        clang_major: object.read_clang_major(),
        concurrency,
    };
    Ok(index.register_binary(metadata, &sections, names)?)
}
