//! Builds programs with coverage, and reads the index of their run.

use std::collections::BTreeMap;
use std::process::Command;

use litguard::internals::coverage::index::CoverageIndex;
use litguard::internals::coverage::model::{FileCoverage, LineStatus};

use crate::project::{COVERAGE_FLAGS, Project};
use crate::support::{find_llvm_tool, run_checked};

/// Runs clang++ `major` with the coverage flags in the project's root.
pub fn compile(project: &Project, major: u32, arguments: &[&str]) {
    run_checked(
        Command::new(find_llvm_tool("clang++", major))
            .current_dir(&project.root)
            .args(COVERAGE_FLAGS)
            .arg("-w")
            .args(arguments),
    );
}

/// Returns the coverage of each project file in `litguard-out`, by its path in the checkout.
pub fn read_coverage(project: &Project) -> BTreeMap<String, FileCoverage> {
    let index = CoverageIndex::open_required(&project.path("litguard-out")).unwrap();
    index
        .files()
        .iter()
        .filter(|file| file.source.is_in_project)
        .map(|file| (file.source.path.clone(), index.read_coverage(file).unwrap()))
        .collect()
}

pub fn get_line_status(coverage: &FileCoverage, number: u32) -> Option<LineStatus> {
    let line = coverage.get_lines_in(number, number).first()?;
    Some(line.status)
}
