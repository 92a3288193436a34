//! Reads the blocks of an index that a query needs, and no others.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Result, bail};
use itertools::Itertools;
use rayon::prelude::*;
use roaring::RoaringBitmap;
use rustc_hash::FxHashSet;
use serde_bytes::ByteBuf;

use super::container::{Block, ContainerReader};
use super::format::v2::{self, BinaryEntry, FileEntry, TableOfContents};
use super::format::{INDEX_PATH, MAGIC, v1};
use super::measurements::{MeasuredFunction, Measurements};
use super::writer::EvaluatedIndex;
use crate::coverage::evaluate::llvm_view::LlvmCovFile;
use crate::coverage::model::{FileCoverage, FunctionCoverage, TestSetId, TestUnit};
use crate::sys::error::IncompleteDataError;

/// An open index. A corrupt block is an [`IncompleteDataError`].
pub struct CoverageIndex {
    reader: ContainerReader,
    contents: TableOfContents,
    /// The blocks of sets that [`Self::read_union`] has read.
    cached_set_blocks: Vec<OnceLock<Vec<ByteBuf>>>,
}

impl CoverageIndex {
    /// Returns `None` if `run_directory` has no index.
    pub fn open(run_directory: &Path) -> Result<Option<Self>> {
        let path = run_directory.join(INDEX_PATH);
        if path.try_exists().is_ok_and(|exists| !exists) {
            return Ok(None);
        }
        let reader = ContainerReader::open(&path, MAGIC)?;
        let reader = match reader.version() {
            v2::VERSION => reader,
            v1::VERSION => upgrade_format_1(&reader.with_zlib_blocks())?,
            0 => return Err(reader.create_corruption_error()),
            version => bail!(
                "{} has format {version}, and this litguard reads formats up to {}; upgrade litguard",
                path.display(),
                v2::VERSION
            ),
        };
        let contents: TableOfContents = reader.read_root()?;
        Ok(Some(Self {
            reader,
            cached_set_blocks: vec![OnceLock::new(); contents.set_blocks.len()],
            contents,
        }))
    }

    /// Opens the index of a run whose manifest says that it has one.
    pub fn open_required(run_directory: &Path) -> Result<Self> {
        Self::open(run_directory)?.ok_or_else(|| {
            let path = run_directory.join(INDEX_PATH);
            IncompleteDataError(format!(
                "{} is missing; download the complete output directory, or run the tests again",
                path.display()
            ))
            .into()
        })
    }

    /// Returns the measured files, sorted by their paths in the binaries.
    pub fn files(&self) -> &[FileEntry] {
        &self.contents.files
    }

    /// A file that binaries record under several paths has several entries.
    pub fn group_files_by_path(&self) -> BTreeMap<&str, Vec<&FileEntry>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for file in self.files() {
            groups
                .entry(file.source.path.as_str())
                .or_default()
                .push(file);
        }
        groups
    }

    pub fn read_coverage(&self, file: &FileEntry) -> Result<FileCoverage> {
        Ok(FileCoverage {
            functions: self.read_functions(file)?,
            ..self.reader.read_block(file.blocks.coverage)?
        })
    }

    pub fn read_functions(&self, file: &FileEntry) -> Result<Vec<FunctionCoverage>> {
        self.reader.read_block(file.blocks.functions)
    }

    /// Returns `None` if llvm-cov omits the file.
    pub fn read_llvm_view(&self, file: &FileEntry) -> Result<Option<LlvmCovFile>> {
        let location = file.blocks.llvm_view;
        location
            .map(|location| self.reader.read_block(location))
            .transpose()
    }

    /// Returns the text of a project file at the time of the run.
    pub fn read_text(&self, file: &FileEntry) -> Result<Option<String>> {
        let read = |location| {
            String::from_utf8(self.reader.read_bytes(location)?)
                .map_err(|_| self.reader.create_corruption_error())
        };
        file.blocks.text.map(read).transpose()
    }

    /// Returns the result of [`Self::read_text`] without decompressing it.
    pub fn read_compressed_text(&self, file: &FileEntry) -> Result<Option<Block>> {
        let location = file.blocks.text;
        location
            .map(|location| self.reader.read_compressed(location))
            .transpose()
    }

    /// Returns the files that may have a function whose symbol contains `substring`.
    pub fn find_files_by_symbol(&self, substring: &str) -> Result<Vec<&FileEntry>> {
        let symbol_tokens: Vec<String> = self.reader.read_block(self.contents.symbol_tokens)?;
        let files = self.files().iter().zip(symbol_tokens);
        Ok(files
            .filter(|(_, tokens)| v2::split_symbol(substring).all(|token| tokens.contains(token)))
            .map(|(file, _)| file)
            .collect())
    }

    /// Returns every function whose `name_ref` is in `name_refs`, with its file.
    pub fn find_functions(
        &self,
        name_refs: &FxHashSet<u64>,
    ) -> Result<Vec<(&FileEntry, FunctionCoverage)>> {
        let low_bits: FxHashSet<u32> = name_refs.iter().map(|&name_ref| name_ref as u32).collect();
        let low_bits_by_file: Vec<Vec<u32>> = self.reader.read_block(self.contents.name_refs)?;
        let matches = self
            .files()
            .par_iter()
            .zip(low_bits_by_file)
            .filter(|(_, file_bits)| file_bits.iter().any(|bits| low_bits.contains(bits)))
            .map(|(file, _)| {
                let mut functions = self.read_functions(file)?;
                functions.retain(|function| name_refs.contains(&function.name_ref));
                Ok(functions
                    .into_iter()
                    .map(|function| (file, function))
                    .collect_vec())
            })
            .collect::<Result<Vec<_>>>()?;
        Ok(matches.into_iter().flatten().collect())
    }

    pub fn read_binaries(&self) -> Result<Vec<BinaryEntry>> {
        self.reader.read_block(self.contents.binaries)
    }

    /// The result is sorted, and indexed by `TestUnitId`.
    pub fn read_test_units(&self) -> Result<Vec<TestUnit>> {
        self.reader.read_block(self.contents.test_units)
    }

    /// Returns the first set of each block of sets.
    pub fn list_set_blocks(&self) -> Vec<TestSetId> {
        self.contents
            .set_blocks
            .iter()
            .map(|block| block.first_set)
            .collect()
    }

    /// Returns the sets of one block, each in the portable Roaring format.
    pub fn read_set_block(&self, block_index: usize) -> Result<Vec<ByteBuf>> {
        match self.contents.set_blocks.get(block_index) {
            Some(block) => self.reader.read_block(block.location),
            None => Err(self.reader.create_corruption_error()),
        }
    }

    /// Returns the IDs of the test units that are in any of `sets`.
    pub fn read_union(&self, sets: impl IntoIterator<Item = TestSetId>) -> Result<RoaringBitmap> {
        let mut union = RoaringBitmap::new();
        for set in sets
            .into_iter()
            .filter(|&set| set != TestSetId::EMPTY)
            .sorted_unstable()
            .dedup()
        {
            union |= self.read_set(set)?;
        }
        Ok(union)
    }

    /// Returns the test units that are in any of `sets`.
    pub fn find_tests(&self, sets: impl IntoIterator<Item = TestSetId>) -> Result<Vec<TestUnit>> {
        let union = self.read_union(sets)?;
        if union.is_empty() {
            return Ok(Vec::new());
        }
        let units = self.read_test_units()?.into_iter().zip(0..);
        Ok(units
            .filter(|(_, id)| union.contains(*id))
            .map(|(unit, _)| unit)
            .collect())
    }

    fn read_set(&self, set: TestSetId) -> Result<RoaringBitmap> {
        let blocks = &self.contents.set_blocks;
        let following_index = blocks.partition_point(|block| block.first_set <= set);
        let Some(block_index) = following_index.checked_sub(1) else {
            return Err(self.reader.create_corruption_error());
        };
        let cache = &self.cached_set_blocks[block_index];
        let block = match cache.get() {
            Some(block) => block,
            None => {
                let block = self.read_set_block(block_index)?;
                cache.get_or_init(|| block)
            }
        };
        let bytes = block.get(set.0.wrapping_sub(blocks[block_index].first_set.0) as usize);
        self.decode_set(bytes.map_or(&[], |bytes| bytes))
    }

    fn decode_set(&self, bytes: &[u8]) -> Result<RoaringBitmap> {
        RoaringBitmap::deserialize_from(bytes).map_err(|_| self.reader.create_corruption_error())
    }

    /// Returns the input for `IndexBuilder::merge_from`.
    pub fn read_measurements(&self) -> Result<Measurements> {
        let read_sets = |block_index| {
            let block = self.read_set_block(block_index)?;
            block.iter().map(|bytes| self.decode_set(bytes)).collect()
        };
        let set_blocks: Vec<Vec<RoaringBitmap>> = (0..self.contents.set_blocks.len())
            .into_par_iter()
            .map(read_sets)
            .collect::<Result<_>>()?;
        let function_blocks: Vec<Vec<MeasuredFunction>> = self
            .contents
            .function_blocks
            .par_iter()
            .map(|&location| self.reader.read_block(location))
            .collect::<Result<_>>()?;
        let measurements = Measurements {
            functions: function_blocks.into_iter().flatten().collect(),
            test_sets: set_blocks.into_iter().flatten().collect(),
            ..self.reader.read_block(self.contents.measurements)?
        };
        if !measurements.is_valid() {
            return Err(self.reader.create_corruption_error());
        }
        Ok(measurements)
    }
}

/// Converts a format-1 index in memory. The file is not modified.
fn upgrade_format_1(reader: &ContainerReader) -> Result<ContainerReader> {
    log::debug!(
        "converting {} from format 1 in memory",
        reader.path().display()
    );
    let content = v1::read_content(reader)?;
    let mut bytes = Vec::new();
    EvaluatedIndex::new(content.measurements, content.test_units, &content.sources)
        .write_to(&mut bytes)?;
    ContainerReader::from_bytes(reader.path(), bytes, MAGIC)
}
