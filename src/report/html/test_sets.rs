//! Writes the sets of tests as scripts, which `assets/test_sets.js` loads on demand.

use std::path::Path;

use anyhow::Result;
use rayon::prelude::*;

use super::inline_data;
use crate::coverage::index::CoverageIndex;
use crate::coverage::index::container::Block;
use crate::coverage::model::TestUnit;
use crate::store::manifest::RunManifest;

/// Writes one script with the test names, and one for each of the index's blocks of sets.
pub fn write_scripts(
    html_directory: &Path,
    manifest: &RunManifest,
    index: &CoverageIndex,
) -> Result<()> {
    let units = index.read_test_units()?;
    let failed_tests = manifest.tests.iter().filter(|test| test.failed);
    let names = serde_json::json!({
        "units": Vec::from_iter(units.iter().map(TestUnit::get_test_names)),
        "failed": Vec::from_iter(failed_tests.map(|test| &test.name)),
    });
    write_script(html_directory, "tests", names.to_string().as_bytes())?;

    let block_count = index.list_set_blocks().len();
    (0..block_count)
        .into_par_iter()
        .try_for_each(|block_index| {
            let mut block = Vec::new();
            for set in index.read_set_block(block_index)? {
                block.extend((set.len() as u32).to_le_bytes());
                block.extend_from_slice(&set);
            }
            write_script(html_directory, &format!("sets-{block_index}"), &block)
        })
}

fn write_script(html_directory: &Path, name: &str, content: &[u8]) -> Result<()> {
    let payload = inline_data::encode_block(&Block::compress(content));
    let script = format!("testSets.register(\"{name}\", {payload});\n");
    Ok(fs_err::write(
        html_directory.join(format!("data/{name}.js")),
        script,
    )?)
}
