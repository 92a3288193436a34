//! The HTML report: static pages that need no server, no checkout and no file outside `html/`.
//!
//! A page embeds its data as JSON, and the scripts in `assets/` render the visible part.

mod crash_files;
mod crash_page;
mod format;
mod gate_section;
mod inline_data;
mod overview_page;
mod source_page;
mod test_sets;

use std::path::Path;

use anyhow::Result;

use self::source_page::SourcePages;
use crate::coverage::index::CoverageIndex;
use crate::store::manifest::RunManifest;
use crate::sys::fs;

macro_rules! include_assets {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("assets/", $name)))),*] };
}

const ASSETS: [(&str, &str); 9] = include_assets![
    "report.css",
    "common.js",
    "crash.js",
    "listing.js",
    "overview.js",
    "source.js",
    "syntax.js",
    "test_sets.js",
    "tree.js"
];

/// Writes every page into `html_directory`. The crashes' files are read from `run_directory`.
pub fn write_report(
    html_directory: &Path,
    run_directory: &Path,
    manifest: &RunManifest,
    index: Option<&CoverageIndex>,
) -> Result<()> {
    for name in ["assets", "crashes", "data", "files"] {
        fs_err::create_dir_all(html_directory.join(name))?;
    }
    for (name, content) in ASSETS {
        fs_err::write(html_directory.join("assets").join(name), content)?;
    }
    // The overview page is written first, so that it exists even if another page fails.
    write_outcome_pages(html_directory, run_directory, manifest, index)?;
    for crash in &manifest.crashes {
        let page = crash_page::render_page(crash, run_directory)?;
        fs_err::write(
            html_directory.join(format::get_crash_page_path(crash)),
            page,
        )?;
    }
    let Some(index) = index else {
        return Ok(());
    };
    let (pages_result, sets_result) = rayon::join(
        || SourcePages::new(index).write_all(html_directory),
        || test_sets::write_scripts(html_directory, manifest, index),
    );
    pages_result.and(sets_result)
}

/// Writes only the files that depend on the outcome and on the gate result.
pub fn write_outcome_pages(
    html_directory: &Path,
    run_directory: &Path,
    manifest: &RunManifest,
    index: Option<&CoverageIndex>,
) -> Result<()> {
    fs_err::create_dir_all(html_directory.join("data"))?;
    let changes_script = gate_section::render_changes_script(manifest.gate.as_ref())?;
    fs::write_atomically(&html_directory.join("data/changes.js"), changes_script)?;
    let pages = index.map(SourcePages::new);
    let overview = overview_page::render_page(manifest, run_directory, pages.as_ref())?;
    fs::write_atomically(&html_directory.join("index.html"), overview)
}

/// Whether `html_directory` has this release's scripts, which [`write_outcome_pages`] relies on.
pub fn has_current_assets(html_directory: &Path) -> bool {
    ASSETS.iter().all(|(name, content)| {
        let stored = std::fs::read(html_directory.join("assets").join(name));
        stored.is_ok_and(|stored| stored == content.as_bytes())
    })
}
