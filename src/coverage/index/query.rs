//! Finds the tests that execute some lines or a function.

use std::path::Path;

use anyhow::{Result, ensure};
use itertools::Itertools;
use rayon::prelude::*;

use super::format::v2::FileEntry;
use super::reader::CoverageIndex;
use crate::coverage::model::{LineCoverage, LineStatus, TestUnit};
use crate::llvm::demangle::demangle;
use crate::llvm::function_query::FunctionQuery;
use crate::source::paths::normalize_path_bytes;

/// An error lists at most this many files.
const MAX_LISTED_FILES: usize = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum QueryState {
    Covered,
    Uncovered,
    /// It has no code, or it never ran and is outside every ratio.
    NotExecutable,
    /// No binary of the run has a mapping for it.
    #[default]
    NotMeasured,
}

#[derive(Default)]
pub struct QueryResult {
    pub state: QueryState,
    pub test_units: Vec<TestUnit>,
    /// For a function query, the demangled names of the matches.
    pub functions: Vec<String>,
    /// For a line query, the line that determines `state`.
    pub line: Option<LineCoverage>,
}

/// Returns the entries of the file that `query` names. It can be relative to `working_directory` or
/// to the source root, or be the end of a path. The checkout can have moved since the run.
pub fn find_file<'a>(
    index: &'a CoverageIndex,
    query: &str,
    working_directory: &Path,
) -> Result<Vec<&'a FileEntry>> {
    let normalized = String::from_utf8_lossy_owned(normalize_path_bytes(query.as_bytes()));
    let absolute = working_directory.join(query);
    let absolute = absolute.canonicalize().unwrap_or(absolute);
    let checkout = absolute
        .ancestors()
        .find(|directory| directory.join(".git").exists());
    let in_checkout = checkout.and_then(|root| absolute.strip_prefix(root).ok());
    let exists = absolute.exists();
    // A file that exists and was not measured must not match another file of its name.
    let rank_file = |file: &FileEntry| {
        let (path, recorded_path) = (
            Path::new(&file.source.path),
            Path::new(&file.source.recorded_path),
        );
        let rules = [
            Some(path) == in_checkout || recorded_path == absolute,
            (path == normalized.as_str() || recorded_path == query)
                && !(exists && in_checkout.is_some()),
            absolute.ends_with(path)
                && (in_checkout.is_none() || !exists && Path::new(query).is_absolute()),
            path.ends_with(&normalized) && !exists,
        ];
        rules.iter().position(|&is_match| is_match)
    };
    let ranked_files = index
        .files()
        .iter()
        .filter_map(|file| Some((rank_file(file)?, file)));
    let best_files = ranked_files.min_set_by_key(|(rank, _)| *rank);
    let files = best_files.into_iter().map(|(_, file)| file).collect_vec();
    let paths = files
        .iter()
        .map(|file| &file.source.path)
        .unique()
        .collect_vec();
    ensure!(
        paths.len() <= 1,
        "{query} matches several files; give more of its path:\n{}",
        paths.iter().take(MAX_LISTED_FILES).join("\n")
    );
    Ok(files)
}

/// Finds the tests that execute any line in `first..=last`. `files` are the entries of one file.
pub fn find_tests_by_lines(
    index: &CoverageIndex,
    files: &[&FileEntry],
    first: u32,
    last: u32,
) -> Result<QueryResult> {
    if files.is_empty() {
        return Ok(QueryResult::default());
    }
    let mut lines = Vec::new();
    for file in files {
        lines.extend_from_slice(index.read_coverage(file)?.get_lines_in(first, last));
    }
    let get_state = |line: &LineCoverage| match line.status {
        _ if line.count > 0 => QueryState::Covered,
        LineStatus::Covered | LineStatus::Uncovered => QueryState::Uncovered,
        LineStatus::Unmeasured => QueryState::NotMeasured,
        LineStatus::Excluded | LineStatus::NotCompiled => QueryState::NotExecutable,
    };
    let precedence = [
        QueryState::Covered,
        QueryState::NotMeasured,
        QueryState::Uncovered,
    ];
    let line = precedence
        .iter()
        .find_map(|&state| lines.iter().find(|line| get_state(line) == state))
        .or(lines.first());
    let executed_lines = lines.iter().filter(|line| line.count > 0);
    Ok(QueryResult {
        state: line.map_or(QueryState::NotExecutable, get_state),
        test_units: index.find_tests(executed_lines.map(|line| line.tests))?,
        functions: Vec::new(),
        line: line.copied(),
    })
}

/// Finds the tests that execute any function that `name` matches.
pub fn find_tests_by_function(index: &CoverageIndex, name: &str) -> Result<QueryResult> {
    let query = FunctionQuery::new(name);
    let substring = query.get_symbol_substring();
    let find_matches = |file: &&FileEntry| {
        let mut functions = index.read_functions(file)?;
        functions
            .retain(|function| function.name.contains(&substring) && query.matches(&function.name));
        Ok(functions)
    };
    let files = index.find_files_by_symbol(&substring)?;
    let functions = files
        .par_iter()
        .map(find_matches)
        .collect::<Result<Vec<_>>>()?
        .concat();
    let test_units = index.find_tests(functions.iter().map(|function| function.tests))?;
    let names = functions
        .iter()
        .map(|function| demangle(&function.name, true));
    Ok(QueryResult {
        state: if !test_units.is_empty() {
            QueryState::Covered
        } else if functions.is_empty() {
            QueryState::NotMeasured
        } else if functions.iter().all(|function| function.is_excluded) {
            QueryState::NotExecutable
        } else {
            QueryState::Uncovered
        },
        test_units,
        functions: names.sorted().dedup().collect(),
        line: None,
    })
}
