//! Generates large output directories without running a suite.

use std::collections::BTreeMap;
use std::path::Path;

use litguard::internals::coverage::index;
use litguard::internals::coverage::index::{
    BinaryMetadata, CoverageIndex, IndexBuilder, SourceContent, SourceMetadata, TestCounters,
};
use litguard::internals::coverage::model::{TestUnit, TestUnitId};
use litguard::internals::llvm::covmap::{
    Counter, FunctionMapping, Mapping, PathId, Region, RegionKind,
};
use litguard::internals::llvm::profraw::FunctionRecord;
use litguard::internals::source::position::SourceRange;
use litguard::internals::store::manifest::RunManifest;

/// The sets of the first three functions use each Roaring container: array, bitmap and run.
pub fn executes_function(test: u32, function: u32) -> bool {
    match function % 4 {
        0 => test % 997 == function / 4 % 997,
        1 => function < 4000 && test.is_multiple_of(3 + function / 4),
        2 => (function..function + 5000).contains(&test),
        _ => false,
    }
}

/// Writes the output directory of a project whose functions have ten lines each.
pub fn write_synthetic_run(
    directory: &Path,
    file_count: u32,
    count_functions: impl Fn(u32) -> u32,
    test_count: u32,
) {
    let (mut mapping, mut sources) = (Mapping::default(), BTreeMap::new());
    for file in 0..file_count {
        let (path, mut text) = (
            format!("lib/part{}/unit{}/file{file}.cpp", file / 500, file / 25),
            String::new(),
        );
        for first_line in (0..count_functions(file)).map(|index| index * 10 + 1) {
            let name_ref = mapping.functions.len() as u64;
            let region = Region {
                kind: RegionKind::Code,
                file_id: 0,
                range: SourceRange::new((first_line, 1), (first_line + 9, 2)),
                counter_index: 0,
            };
            let name = format!("function{name_ref}");
            text += &format!(
                "void {name}(Builder &builder) {{\n{}}}\n",
                "  builder.append(\"text\", 42); // A comment.\n".repeat(8)
            );
            mapping.functions.push(FunctionMapping {
                name: name.into(),
                name_ref,
                hash: 1,
                paths: vec![PathId(file)],
                region_counters: vec![Counter::Profile(0)],
                regions: vec![region],
                counter_count: 1,
                ..FunctionMapping::default()
            });
        }
        let metadata = SourceMetadata {
            path: path.clone(),
            is_in_project: true,
            ..SourceMetadata::default()
        };
        sources.insert(
            path.clone(),
            SourceContent {
                metadata,
                text: Some(text),
            },
        );
        mapping.paths.push(path);
    }
    // Only the first functions have tests.
    let executed_count = mapping
        .functions
        .len()
        .min(if file_count > 100 { 20_000 } else { 4 });
    let records: Vec<_> = (0..executed_count)
        .map(|index| FunctionRecord {
            name_ref: index as u64,
            hash: 1,
            counters: index..index + 1,
            bitmap: 0..0,
        })
        .collect();
    let builder = IndexBuilder::default();
    let layout = builder
        .register_mapping(BinaryMetadata::default(), mapping)
        .bind_records(&records);
    let mut totals = vec![0; executed_count];
    for test in 0..test_count {
        let mut counters = Vec::new();
        for function in
            (0..executed_count as u32).filter(|&function| executes_function(test, function))
        {
            counters.push((function, 1));
            totals[function as usize] += 1;
        }
        builder.record_test(
            TestUnitId(test),
            &[TestCounters {
                layout: &layout,
                counters: &counters,
            }],
        );
    }
    builder.add_totals(&layout, &totals, &[]);
    let units = (0..test_count).map(|test| TestUnit {
        name: format!("suite :: {test:06}.ll"),
        members: Vec::new(),
    });
    let summary = index::write_index(directory, builder, units.collect(), &sources).unwrap();
    let manifest = RunManifest {
        format: litguard::internals::store::manifest::FORMAT_VERSION,
        coverage: Some(summary.totals),
        ..RunManifest::default()
    };
    litguard::internals::store::write_manifest(directory, &manifest).unwrap();
    litguard::internals::report::html::write_report(
        &directory.join("html"),
        directory,
        &manifest,
        CoverageIndex::open(directory).unwrap().as_ref(),
    )
    .unwrap();
}
