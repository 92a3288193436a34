//! Reads an index of any format, and combines it.
#![no_main]

use litguard::internals::coverage::index::{
    CoverageIndex, INDEX_PATH, IndexBuilder, MergedSources, write_index,
};
use litguard::internals::coverage::model::TestUnitId;
use litguard::internals::report::lcov::write_lcov;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let directory = std::env::temp_dir().join(format!("litguard-fuzz-{}", std::process::id()));
    std::fs::create_dir_all(directory.join("index")).unwrap();
    std::fs::write(directory.join(INDEX_PATH), data).unwrap();
    if let Ok(index) = CoverageIndex::open_required(&directory) {
        for file in index.files() {
            if let Ok(coverage) = index.read_coverage(file) {
                coverage.compute_totals();
                let _ = index.find_tests(coverage.lines.iter().map(|line| line.tests));
            }
        }
        let _ = index.find_files_by_symbol("a");
        let _ = write_lcov(&mut std::io::sink(), &index);
        let mut sources = MergedSources::default();
        if let (Ok(measurements), Ok(paths)) =
            (index.read_measurements(), sources.add_index(&index))
        {
            let mut builder = IndexBuilder::default();
            builder.merge_from(measurements, &[TestUnitId(0), TestUnitId(1)], &paths);
            write_index(&directory, builder, Vec::new(), sources.files()).unwrap();
        }
    }
    std::fs::remove_dir_all(directory).unwrap();
});
