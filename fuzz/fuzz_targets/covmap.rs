//! Reads the mapping of a binary, and evaluates it up to the index.
#![no_main]

use std::collections::BTreeMap;

use litguard::internals::coverage::index::{
    BinaryMetadata, IndexBuilder, SourceContent, TestCounters, write_index,
};
use litguard::internals::coverage::model::{TestUnit, TestUnitId};
use litguard::internals::llvm::concurrency::detect_concurrency;
use litguard::internals::llvm::covmap::{Sections, parse_mapping};
use litguard::internals::llvm::object_file::{ObjectFile, Section};
use litguard::internals::llvm::profraw::FunctionRecord;

const COUNTER_COUNT: usize = 64;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some(object) = ObjectFile::parse(data) else {
        return;
    };
    let _ = (object.read_dynamic_dependencies(), object.read_build_id());
    let metadata = BinaryMetadata {
        path: "tool".into(),
        clang_major: object.read_clang_major(),
        concurrency: detect_concurrency(object.as_object()),
    };
    let sections = [Section::Units, Section::Functions, Section::Names];
    let [Ok(units), Ok(functions), Ok(names)] =
        &sections.map(|section| object.read_section(section))
    else {
        return;
    };
    let sections = Sections {
        units,
        functions,
        names,
        big_endian: object.is_big_endian(),
    };
    let Ok(mapping) = parse_mapping(&sections, &Default::default()) else {
        return;
    };
    let records: Vec<_> = mapping
        .functions
        .iter()
        .map(|function| FunctionRecord {
            name_ref: function.name_ref,
            hash: function.hash,
            counters: 0..COUNTER_COUNT,
            bitmap: 0..8,
        })
        .collect();
    let mut source = SourceContent::default();
    source.metadata.is_in_project = true;
    source.text = Some("#define A(x) if (x) B(x)\nint f() { A(\n1); }\n".repeat(10));
    let sources: BTreeMap<_, _> = mapping
        .paths
        .iter()
        .map(|path| (path.clone(), source.clone()))
        .collect();

    let builder = IndexBuilder::default();
    let layout = &builder
        .register_mapping(metadata, mapping)
        .bind_records(&records);
    builder.record_test(
        TestUnitId(0),
        &[TestCounters {
            layout,
            counters: &[(0, 3000), (2, 1)],
        }],
    );
    builder.add_totals(layout, &[3; COUNTER_COUNT], &[0x5a; 8]);
    let units = vec![TestUnit {
        name: "test".into(),
        members: Vec::new(),
    }];
    let directory = std::env::temp_dir().join(format!("litguard-fuzz-{}", std::process::id()));
    write_index(&directory, builder, units, &sources).unwrap();
    std::fs::remove_dir_all(directory).unwrap();
});
