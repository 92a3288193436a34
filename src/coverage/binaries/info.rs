//! The facts about one executable or shared library.

use std::fs::File;
use std::hash::BuildHasher;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;

use anyhow::{Context, Result};
use object::ReadCache;
use rustc_hash::FxBuildHasher;

use crate::llvm::object_file::{DynamicDependencies, MemoryLayout, ObjectFile, Section};

/// An object file that reads only the requested parts from disk.
pub type OpenObjectFile<'a> = ObjectFile<'a, &'a ReadCache<File>>;

/// A binary as it was when it was inspected. Facts outside its headers are read on first use.
pub struct BinaryInfo {
    path: PathBuf,
    modified_time: SystemTime,
    build_id: Option<Vec<u8>>,
    clang_major: Option<u32>,
    is_instrumented: bool,
    supports_continuous_mode: bool,
    memory_layout: Option<MemoryLayout>,
    names_size: u64,
    dependencies: DynamicDependencies,
    names_hash: OnceLock<Option<u64>>,
    has_gcov_instrumentation: OnceLock<bool>,
}

impl BinaryInfo {
    /// Returns `None` if `path` is not an object file.
    pub(super) fn load(path: &Path, modified_time: SystemTime) -> io::Result<Option<Self>> {
        let cache = ReadCache::new(fs_err::File::open(path)?.into_file());
        let Some(object) = ObjectFile::parse(&cache) else {
            return Ok(None);
        };
        let is_instrumented = object.get_section_size(Section::Counters) > 0;
        Ok(Some(Self {
            build_id: object.read_build_id(),
            clang_major: object.read_clang_major(),
            is_instrumented,
            supports_continuous_mode: is_instrumented
                && object.get_section_size(Section::Functions) > 0
                && object.has_counter_relocation(),
            memory_layout: object.read_memory_layout(),
            names_size: object.get_section_size(Section::Names),
            dependencies: object.read_dynamic_dependencies(),
            ..Self::new(fs_err::canonicalize(path)?, modified_time)
        }))
    }

    /// Describes a static archive, which has a path and a time but is never executed.
    pub fn for_archive(path: &Path) -> io::Result<Self> {
        Ok(Self::new(
            fs_err::canonicalize(path)?,
            fs_err::metadata(path)?.modified()?,
        ))
    }

    fn new(path: PathBuf, modified_time: SystemTime) -> Self {
        Self {
            path,
            modified_time,
            build_id: None,
            clang_major: None,
            is_instrumented: false,
            supports_continuous_mode: false,
            memory_layout: None,
            names_size: 0,
            dependencies: DynamicDependencies::default(),
            names_hash: OnceLock::new(),
            has_gcov_instrumentation: OnceLock::new(),
        }
    }

    /// Returns the canonical path.
    pub fn get_path(&self) -> &Path {
        &self.path
    }

    pub fn get_modified_time(&self) -> SystemTime {
        self.modified_time
    }

    pub fn get_build_id(&self) -> Option<&[u8]> {
        self.build_id.as_deref()
    }

    pub fn get_clang_major(&self) -> Option<u32> {
        self.clang_major
    }

    pub fn is_instrumented(&self) -> bool {
        self.is_instrumented
    }

    pub(super) fn get_names_size(&self) -> u64 {
        self.names_size
    }

    pub(super) fn get_dependencies(&self) -> &DynamicDependencies {
        &self.dependencies
    }

    /// Whether the binary has source coverage and accepts `%c` in `LLVM_PROFILE_FILE`.
    pub fn supports_continuous_mode(&self) -> bool {
        self.supports_continuous_mode
    }

    pub fn get_memory_layout(&self) -> Option<&MemoryLayout> {
        self.memory_layout.as_ref()
    }

    pub fn has_gcov_instrumentation(&self) -> bool {
        *self.has_gcov_instrumentation.get_or_init(|| {
            self.read(|object| Ok(object.has_gcov_instrumentation()))
                .inspect_err(|error| log::debug!("{}: {error:#}", self.path.display()))
                .unwrap_or(false)
        })
    }

    /// Returns the hash of the names section, or `None` if the section cannot be read.
    pub(super) fn get_names_hash(&self) -> Option<u64> {
        *self.names_hash.get_or_init(|| {
            let hash = self.read(|object| Ok(hash_names(&object.read_section(Section::Names)?)));
            hash.inspect_err(|error| log::debug!("{}: {error:#}", self.path.display()))
                .ok()
        })
    }

    /// Opens the binary again for `read_object`. Fails if its build ID has changed.
    pub fn read<T>(&self, read_object: impl FnOnce(&OpenObjectFile) -> Result<T>) -> Result<T> {
        let cache = ReadCache::new(fs_err::File::open(&self.path)?.into_file());
        let object = ObjectFile::parse(&cache).filter(|it| it.read_build_id() == self.build_id);
        read_object(&object.context("it was rebuilt during the run")?)
    }
}

pub(super) fn hash_names(section: &[u8]) -> u64 {
    FxBuildHasher.hash_one(section)
}
