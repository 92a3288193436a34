//! Format 1, which release 0.1.0 wrote. These types are frozen.
//!
//! Only the measurements are read. The lines are evaluated again by the current rules.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;
use roaring::RoaringBitmap;
use serde::Deserialize;

use crate::coverage::index::container::{BlockLocation, ContainerReader};
use crate::coverage::index::measurements::{
    CounterEvidence, FunctionId, MeasuredBinary, MeasuredFunction, Measurements, ProfileKey,
};
use crate::coverage::index::source_file::{SourceContent, SourceMetadata};
use crate::coverage::model::{TestSetId, TestUnit};
use crate::llvm::covmap;
use crate::source::position::SourceRange;

pub const VERSION: u32 = 1;

#[derive(Deserialize)]
struct TableOfContents {
    files: Vec<FileEntry>,
    /// `Vec<(String, Vec<String>)>`: the name and the members of each unit.
    test_units: BlockLocation,
    /// The first set of each block, and its `Vec<Vec<u8>>` of Roaring bitmaps.
    set_blocks: Vec<(u32, BlockLocation)>,
    _set_sizes: BlockLocation,
    _symbol_tokens: BlockLocation,
    raw_coverage: BlockLocation,
    /// Each is a `Vec<Function>`.
    function_blocks: Vec<BlockLocation>,
}

#[derive(Deserialize)]
struct FileEntry {
    recorded_path: String,
    path: String,
    is_in_project: bool,
    digest: String,
    is_stale: bool,
    _totals: [u64; 6],
    mapped_path: String,
    _coverage: BlockLocation,
    text: Option<BlockLocation>,
}

#[derive(Deserialize)]
struct RawCoverage {
    paths: Vec<String>,
    binaries: Vec<Binary>,
    /// By name reference and hash.
    counters: BTreeMap<(u64, u64), Vec<u64>>,
}

#[derive(Deserialize)]
struct Binary {
    path: String,
    clang_major: Option<u32>,
    functions: Vec<u32>,
    tests: u32,
}

#[derive(Deserialize)]
struct Function {
    name: Arc<str>,
    name_ref: u64,
    hash: u64,
    paths: Vec<u32>,
    expressions: Vec<Expression>,
    region_counters: Vec<Counter>,
    regions: Vec<Region>,
    counter_count: u32,
    /// The set of each of `region_counters`.
    tests: Vec<u32>,
}

#[derive(Clone, Copy, Deserialize)]
enum Counter {
    Zero,
    Profile(u32),
    Expression(u32),
}

#[derive(Deserialize)]
struct Expression {
    left: Counter,
    right: Counter,
    is_subtraction: bool,
}

#[derive(Deserialize)]
struct Region {
    kind: RegionKind,
    file_id: u32,
    start: (u32, u32),
    end: (u32, u32),
    counter_index: u32,
}

#[derive(Deserialize)]
enum RegionKind {
    Code,
    Expansion(u32),
    Skipped,
    Gap,
    Branch(u32),
}

/// The content of an index, in the current types.
pub struct IndexContent {
    pub measurements: Measurements,
    pub test_units: Vec<TestUnit>,
    pub sources: BTreeMap<String, SourceContent>,
}

pub fn read_content(reader: &ContainerReader) -> Result<IndexContent> {
    let contents: TableOfContents = reader.read_root()?;
    let test_units: Vec<(String, Vec<String>)> = reader.read_block(contents.test_units)?;
    let measurements = read_measurements(reader, &contents)?;
    let read_source = |file: FileEntry| {
        let source = SourceContent {
            text: file
                .text
                .map(|location| reader.read_block(location))
                .transpose()?,
            metadata: SourceMetadata {
                recorded_path: file.recorded_path,
                path: file.path,
                is_in_project: file.is_in_project,
                digest: file.digest,
                is_stale: file.is_stale,
            },
        };
        Ok((file.mapped_path, source))
    };
    Ok(IndexContent {
        measurements,
        test_units: test_units
            .into_iter()
            .map(|(name, members)| TestUnit { name, members })
            .collect(),
        sources: contents
            .files
            .into_par_iter()
            .map(read_source)
            .collect::<Result<_>>()?,
    })
}

fn read_measurements(reader: &ContainerReader, contents: &TableOfContents) -> Result<Measurements> {
    let raw: RawCoverage = reader.read_block(contents.raw_coverage)?;
    let mut measurements = Measurements::default();
    for (_, location) in &contents.set_blocks {
        for bytes in reader.read_block::<Vec<Vec<u8>>>(*location)? {
            let set = RoaringBitmap::deserialize_from(bytes.as_slice());
            measurements
                .test_sets
                .push(set.map_err(|_| reader.create_corruption_error())?);
        }
    }
    for location in &contents.function_blocks {
        for function in reader.read_block::<Vec<Function>>(*location)? {
            measurements
                .functions
                .push(convert_function(function, &raw.counters));
        }
    }
    measurements.paths = raw.paths;
    for binary in raw.binaries {
        measurements.binaries.push(MeasuredBinary {
            path: binary.path,
            clang_major: binary.clang_major,
            functions: binary.functions.into_iter().map(FunctionId).collect(),
            tests: TestSetId(binary.tests),
        });
    }
    for ((name_ref, hash), counters) in raw.counters {
        measurements
            .merged_counters
            .push((ProfileKey { name_ref, hash }, counters));
    }
    if !measurements.is_valid() {
        return Err(reader.create_corruption_error());
    }
    Ok(measurements)
}

/// Format 1 has only merged counters, but each function's own test sets. A region is credited if
/// it has a test and a positive count.
fn convert_function(
    function: Function,
    merged_counters: &BTreeMap<(u64, u64), Vec<u64>>,
) -> MeasuredFunction {
    let mapping = covmap::FunctionMapping {
        name: function.name,
        name_ref: function.name_ref,
        hash: function.hash,
        paths: function.paths.into_iter().map(covmap::PathId).collect(),
        expressions: function.expressions.into_iter().map(Into::into).collect(),
        region_counters: function
            .region_counters
            .into_iter()
            .map(Into::into)
            .collect(),
        regions: function.regions.into_iter().map(Into::into).collect(),
        decisions: Vec::new(),
        counter_count: function.counter_count,
    };
    let (mut counters, mut evidence) = (Vec::new(), Vec::new());
    if function.tests.iter().any(|&set| set != 0) {
        let key = (function.name_ref, function.hash);
        counters = merged_counters.get(&key).cloned().unwrap_or_default();
        let counts = mapping.evaluate_region_counters(&counters);
        evidence.extend(
            function
                .tests
                .iter()
                .zip(counts)
                .map(|(&set, count)| CounterEvidence {
                    tests: TestSetId(set),
                    is_proven: set != 0 && count as i64 > 0,
                }),
        );
    }
    MeasuredFunction {
        mapping: Arc::new(mapping),
        counters,
        bitmap: Vec::new(),
        evidence,
    }
}

impl From<Counter> for covmap::Counter {
    fn from(counter: Counter) -> Self {
        match counter {
            Counter::Zero => Self::Zero,
            Counter::Profile(index) => Self::Profile(index),
            Counter::Expression(index) => Self::Expression(index),
        }
    }
}

impl From<Expression> for covmap::CounterExpression {
    fn from(expression: Expression) -> Self {
        Self {
            left: expression.left.into(),
            right: expression.right.into(),
            is_subtraction: expression.is_subtraction,
        }
    }
}

impl From<Region> for covmap::Region {
    fn from(region: Region) -> Self {
        Self {
            kind: match region.kind {
                RegionKind::Code => covmap::RegionKind::Code,
                RegionKind::Expansion(file_id) => covmap::RegionKind::Expansion { file_id },
                RegionKind::Skipped => covmap::RegionKind::Skipped,
                RegionKind::Gap => covmap::RegionKind::Gap,
                RegionKind::Branch(false_counter_index) => covmap::RegionKind::Branch {
                    false_counter_index,
                },
            },
            file_id: region.file_id,
            range: SourceRange::new(region.start, region.end),
            counter_index: region.counter_index,
        }
    }
}
