//! Writes the index in format 2.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashSet};
use serde_bytes::ByteBuf;

use super::builder::IndexBuilder;
use super::container::{Block, BlockLocation, ContainerWriter};
use super::evaluation::{EvaluatedFile, evaluate_measurements};
use super::format::v2::{self, BinaryEntry, FileBlocks, FileEntry, SetBlock, TableOfContents};
use super::format::{INDEX_PATH, MAGIC};
use super::measurements::Measurements;
use super::set_table::number_test_sets;
use super::source_file::SourceContent;
use super::test_sets::renumber_tests;
use crate::coverage::model::{FunctionCoverage, TestSetId, TestUnit, TestUnitId, Totals};
use crate::sys::fs;

/// A block of test sets has about this many bytes. One query decompresses a few of them.
const SET_BLOCK_SIZE: usize = 128 << 10;
const FUNCTIONS_PER_BLOCK: usize = 512;

/// What `run.json` records about the index.
pub struct IndexSummary {
    /// Of the project's files.
    pub totals: Totals,
    /// The functions that llvm-cov omits for a hash mismatch.
    pub mismatched: Vec<String>,
}

/// Writes the index into `run_directory`. `test_units` is indexed by the IDs that `builder` was
/// given, and `sources` is keyed by the paths of [`IndexBuilder::list_files`].
pub fn write_index(
    run_directory: &Path,
    builder: IndexBuilder,
    test_units: Vec<TestUnit>,
    sources: &BTreeMap<String, SourceContent>,
) -> Result<IndexSummary> {
    let path = run_directory.join(INDEX_PATH);
    fs_err::create_dir_all(path.parent().unwrap_or(run_directory))?;
    let index = EvaluatedIndex::new(builder.finish(), test_units, sources);
    let mut summary = None;
    fs::write_atomically_with(&path, |output| {
        summary = Some(index.write_to(output)?);
        Ok(())
    })?;
    Ok(summary.expect("the index was written"))
}

pub(super) struct EvaluatedIndex<'a> {
    files: Vec<EvaluatedFile<'a>>,
    measurements: Measurements,
    test_units: Vec<TestUnit>,
    test_sets: Vec<ByteBuf>,
    mismatched_functions: Vec<String>,
}

impl<'a> EvaluatedIndex<'a> {
    pub fn new(
        mut measurements: Measurements,
        test_units: Vec<TestUnit>,
        sources: &'a BTreeMap<String, SourceContent>,
    ) -> Self {
        let test_units = sort_test_units(test_units, &mut measurements);
        let mut evaluation = evaluate_measurements(&measurements, sources);
        measurements.macro_summaries = evaluation.macro_summaries;
        Self {
            test_sets: number_test_sets(&mut evaluation.files, &mut measurements),
            files: evaluation.files,
            measurements,
            test_units,
            mismatched_functions: evaluation.mismatched_functions,
        }
    }

    pub fn write_to(mut self, output: impl Write) -> io::Result<IndexSummary> {
        let mut writer = ContainerWriter::new(output, MAGIC, v2::VERSION)?;
        let mut contents = TableOfContents::default();
        let mut totals = Totals::default();
        let (mut symbol_tokens, mut name_refs) = (Vec::new(), Vec::new());
        let files: Vec<EncodedFile> = self.files.into_par_iter().map(EncodedFile::new).collect();
        for file in files {
            let mut write_optional =
                |block: Option<Block>| block.map(|block| writer.write_block(&block)).transpose();
            let blocks = FileBlocks {
                llvm_view: write_optional(file.llvm_view)?,
                text: write_optional(file.text)?,
                coverage: writer.write_block(&file.coverage)?,
                functions: writer.write_block(&file.functions)?,
            };
            if file.source.metadata.is_in_project {
                totals += file.totals;
            }
            contents.files.push(FileEntry {
                source: file.source.metadata.clone(),
                totals: file.totals,
                mapped_path: file.path,
                blocks,
            });
            symbol_tokens.push(file.symbol_tokens);
            name_refs.push(file.name_refs);
        }
        let binaries = self.measurements.binaries.iter().map(|binary| BinaryEntry {
            path: binary.path.clone(),
            tests: binary.tests,
        });
        contents.binaries = writer.write_block(&Block::encode(&binaries.collect_vec()))?;
        contents.symbol_tokens = writer.write_block(&Block::encode(&symbol_tokens))?;
        contents.name_refs = writer.write_block(&Block::encode(&name_refs))?;
        contents.test_units = writer.write_block(&Block::encode(&self.test_units))?;
        contents.set_blocks = write_test_sets(&mut writer, &self.test_sets)?;
        contents.measurements = writer.write_block(&Block::encode(&self.measurements))?;
        // Each task also frees its functions, while they are in the cache.
        let functions = std::mem::take(&mut self.measurements.functions).into_par_iter();
        contents.function_blocks =
            write_blocks(&mut writer, functions.chunks(FUNCTIONS_PER_BLOCK))?;
        writer.finish(&contents)?;
        Ok(IndexSummary {
            totals,
            mismatched: self.mismatched_functions,
        })
    }
}

/// Sorts the units, merges equal ones, and renumbers the sets to match.
fn sort_test_units(units: Vec<TestUnit>, measurements: &mut Measurements) -> Vec<TestUnit> {
    if units.is_sorted_by(|a, b| a < b) {
        return units;
    }
    let mut new_ids = vec![TestUnitId(0); units.len()];
    let mut sorted_units = Vec::with_capacity(units.len());
    for (unit, old_id) in units.into_iter().zip(0..).sorted() {
        if sorted_units.last() != Some(&unit) {
            sorted_units.push(unit);
        }
        new_ids[old_id as usize] = TestUnitId(sorted_units.len() as u32 - 1);
    }
    measurements
        .test_sets
        .par_iter_mut()
        .for_each(|set| *set = renumber_tests(set, &new_ids));
    sorted_units
}

struct EncodedFile<'a> {
    path: String,
    source: &'a SourceContent,
    totals: Totals,
    coverage: Block,
    functions: Block,
    llvm_view: Option<Block>,
    text: Option<Block>,
    symbol_tokens: String,
    name_refs: Vec<u32>,
}

impl<'a> EncodedFile<'a> {
    fn new(file: EvaluatedFile<'a>) -> Self {
        let mut coverage = file.classified.coverage;
        let totals = coverage.compute_totals();
        let functions = std::mem::take(&mut coverage.functions);
        // The text of a dependency, such as a vendor's SDK, must not reach a CI artifact.
        let text = match &file.source.text {
            Some(text) if file.source.metadata.is_in_project => {
                Some(Block::compress(text.as_bytes()))
            }
            _ => None,
        };
        Self {
            path: file.path,
            source: file.source,
            totals,
            coverage: Block::encode(&coverage),
            functions: Block::encode(&functions),
            llvm_view: file.llvm_view,
            text,
            symbol_tokens: join_symbol_tokens(&functions),
            name_refs: functions
                .iter()
                .map(|function| function.name_ref as u32)
                .collect(),
        }
    }
}

fn join_symbol_tokens(functions: &[FunctionCoverage]) -> String {
    let mut seen = FxHashSet::with_capacity_and_hasher(functions.len(), FxBuildHasher);
    let mut joined = String::new();
    for token in functions
        .iter()
        .flat_map(|function| v2::split_symbol(&function.name))
    {
        if seen.insert(token) {
            joined.extend([token, " "]);
        }
    }
    joined
}

fn write_test_sets(
    writer: &mut ContainerWriter<impl Write>,
    sets: &[ByteBuf],
) -> io::Result<Vec<SetBlock>> {
    let mut first_sets = Vec::new();
    let mut groups = Vec::new();
    let (mut start, mut size) = (0, 0);
    for (index, set) in sets.iter().enumerate() {
        size += set.len();
        if size >= SET_BLOCK_SIZE || index + 1 == sets.len() {
            first_sets.push(TestSetId(start as u32));
            groups.push(&sets[start..=index]);
            (start, size) = (index + 1, 0);
        }
    }
    let blocks = first_sets
        .into_iter()
        .zip(write_blocks(writer, groups.into_par_iter())?);
    Ok(blocks
        .map(|(first_set, location)| SetBlock {
            first_set,
            location,
        })
        .collect())
}

/// Encodes `values` in parallel.
fn write_blocks(
    writer: &mut ContainerWriter<impl Write>,
    values: impl ParallelIterator<Item: serde::Serialize>,
) -> io::Result<Vec<BlockLocation>> {
    let blocks: Vec<Block> = values.map(|value| Block::encode(&value)).collect();
    blocks
        .iter()
        .map(|block| writer.write_block(block))
        .collect()
}
