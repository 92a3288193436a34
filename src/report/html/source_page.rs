//! The page of each of the project's source files.

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use askama::Template;
use indexmap::IndexSet;
use rayon::prelude::*;
use rustc_hash::FxBuildHasher;
use serde::Serialize;

use super::{format, inline_data};
use crate::coverage::index::container::Block;
use crate::coverage::index::{CoverageIndex, FileEntry};
use crate::coverage::model::{
    FileCoverage, FunctionCoverage, LineReason, LineStatus, OutcomeStatus, Ratio, TestSetId,
};
use crate::llvm::demangle::demangle;
use crate::report::escape;
use crate::source::position::SourceRange;

const MAX_FILE_NAME_LENGTH: usize = 60;
const MAX_FUNCTION_NAME_BYTES: usize = 200;

pub struct SourcePages<'a> {
    index: &'a CoverageIndex,
    pages: Vec<PageEntry<'a>>,
    /// The first set of each of the index's blocks of sets.
    set_blocks: Vec<TestSetId>,
}

pub struct PageEntry<'a> {
    pub file: &'a FileEntry,
    /// Relative to the HTML directory.
    pub page_path: String,
}

#[derive(Template)]
#[template(path = "source.html")]
struct SourcePage<'a> {
    directory: &'a str,
    name: &'a str,
    ratios: Vec<(&'static str, Ratio)>,
    warnings: Vec<&'static str>,
    uncovered_functions: Vec<UncoveredFunction>,
    text_json: String,
    data_json: String,
    records_json: String,
}

impl SourcePage<'_> {
    const ROOT: &'static str = "../";
}

struct UncoveredFunction {
    line: u32,
    name: String,
}

/// A source range as `[line, column, end line, end column]`.
type RangeJson = [u32; 4];

/// The input of `assets/source.js`, apart from the text and [`PageRecords`].
#[derive(Default, Serialize)]
struct PageData<'a> {
    path: &'a str,
    states: Vec<LineState>,
    /// The range of each MC/DC condition, and whether it is covered.
    conditions: Vec<(RangeJson, bool)>,
}

/// The numerous records of a page. Their postcard encoding is a sequence of LEB128 numbers, in which
/// each list starts with its length.
#[derive(Serialize)]
struct PageRecords {
    /// The distance from the previous line, the count, and an index into [`PageData::states`].
    lines: Vec<(u32, u64, u32)>,
    /// The range, and the true and the false count plus 1. An excluded outcome has 0. The line of
    /// the start is relative to that of the previous branch, and the line of the end to the start.
    branches: Vec<(RangeJson, [u64; 2])>,
}

#[derive(Serialize)]
struct LineState {
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    /// The index of the block, and of the set in that block. `None` for the empty set.
    #[serde(skip_serializing_if = "Option::is_none")]
    set: Option<(usize, u32)>,
}

impl<'a> SourcePages<'a> {
    pub fn new(index: &'a CoverageIndex) -> Self {
        let mut pages = Vec::new();
        for file in index
            .files()
            .iter()
            .filter(|file| file.source.is_in_project)
        {
            let page_path = create_page_path(pages.len(), &file.source.path);
            pages.push(PageEntry { file, page_path });
        }
        Self {
            index,
            pages,
            set_blocks: index.list_set_blocks(),
        }
    }

    pub fn index(&self) -> &'a CoverageIndex {
        self.index
    }

    pub fn entries(&self) -> &[PageEntry<'a>] {
        &self.pages
    }

    pub fn write_all(&self, html_directory: &Path) -> Result<()> {
        self.pages.par_iter().try_for_each(|entry| {
            let file = fs_err::File::create(html_directory.join(&entry.page_path))?;
            let mut output = BufWriter::with_capacity(1 << 16, file);
            self.write_page(entry.file, &mut output)?;
            Ok(output.flush()?)
        })
    }

    fn write_page(&self, file: &FileEntry, output: &mut impl Write) -> Result<()> {
        let coverage = self.index.read_coverage(file)?;
        let compressed_text = self.index.read_compressed_text(file)?;

        let mut warnings = Vec::new();
        if compressed_text.is_none() {
            warnings.push(
                "The run did not find this file. If the source has moved since the build, set \
                 path-map.",
            );
        }
        if file.source.is_stale {
            warnings.push(
                "This file was modified after the build, so the counts may be on the wrong lines.",
            );
        }
        if coverage.has_variants {
            warnings.push(
                "A function in this file was compiled in several variants. As in llvm-cov, the \
                 first is shown.",
            );
        }
        let totals = file.totals;
        let mut ratios = vec![
            ("Lines", totals.lines),
            ("Functions", totals.functions),
            ("Branches", totals.branches),
        ];
        if totals.mcdc.total > 0 {
            ratios.push(("MC/DC", totals.mcdc));
        }

        let (data, records) = self.build_page_data(file, &coverage);
        let path = escape::to_single_line(&file.source.path);
        let (directory, name) = path.split_at(path.rfind('/').map_or(0, |index| index + 1));
        let page = SourcePage {
            directory,
            name,
            ratios,
            warnings,
            uncovered_functions: list_uncovered_functions(&coverage),
            text_json: match compressed_text {
                Some(block) => inline_data::encode_block(&block),
                None => "null".into(),
            },
            data_json: inline_data::escape_json(&serde_json::to_string(&data)?),
            records_json: inline_data::encode_block(&Block::encode(&records)),
        };
        Ok(page.write_into(output)?)
    }

    fn build_page_data<'b>(
        &self,
        file: &'b FileEntry,
        coverage: &FileCoverage,
    ) -> (PageData<'b>, PageRecords) {
        let mut data = PageData {
            path: &file.source.path,
            ..PageData::default()
        };
        let mut states = IndexSet::with_hasher(FxBuildHasher);
        let mut lines = Vec::with_capacity(coverage.lines.len());
        let (mut previous_number, mut state_index) = (0, 0);
        for line in &coverage.lines {
            let state = (line.status, line.reason, line.tests);
            if states.get_index(state_index) != Some(&state) {
                (state_index, _) = states.insert_full(state);
            }
            lines.push((
                line.number.saturating_sub(previous_number),
                line.count,
                state_index as u32,
            ));
            previous_number = line.number;
        }
        for (status, reason, tests) in states {
            data.states
                .push(self.create_line_state(status, reason, tests));
        }

        let mut branches = Vec::with_capacity(coverage.branches.len());
        let mut previous_line = 0;
        for branch in &coverage.branches {
            let outcomes = [0, 1].map(|index| match branch.outcomes[index] {
                OutcomeStatus::Covered => branch.counts[index].max(1).saturating_add(1),
                OutcomeStatus::Uncovered => 1,
                OutcomeStatus::Excluded => 0,
            });
            if outcomes != [0, 0] {
                let [line, column, end_line, end_column] = to_range_json(branch.range);
                let range = [
                    line.saturating_sub(previous_line),
                    column,
                    end_line.saturating_sub(line),
                    end_column,
                ];
                branches.push((range, outcomes));
                previous_line = line;
            }
        }
        for condition in coverage
            .decisions
            .iter()
            .flat_map(|decision| &decision.conditions)
        {
            if condition.status != OutcomeStatus::Excluded {
                let is_covered = condition.status == OutcomeStatus::Covered;
                data.conditions
                    .push((to_range_json(condition.range), is_covered));
            }
        }
        (data, PageRecords { lines, branches })
    }

    fn create_line_state(
        &self,
        status: LineStatus,
        reason: Option<LineReason>,
        tests: TestSetId,
    ) -> LineState {
        let block_count = self
            .set_blocks
            .partition_point(|&first_set| first_set <= tests);
        let set = match block_count.checked_sub(1) {
            Some(block_index) if tests != TestSetId::EMPTY => {
                Some((block_index, tests.0 - self.set_blocks[block_index].0))
            }
            _ => None,
        };
        LineState {
            status: match status {
                LineStatus::Covered => "covered",
                LineStatus::Uncovered => "uncovered",
                LineStatus::Excluded => "excluded",
                LineStatus::NotCompiled => "not-compiled",
                LineStatus::Unmeasured => "unmeasured",
            },
            reason: reason.map(|reason| reason.to_string()),
            set: set.filter(|_| status == LineStatus::Covered),
        }
    }
}

fn to_range_json(range: SourceRange) -> RangeJson {
    [
        range.start.line,
        range.start.column,
        range.end.line,
        range.end.column,
    ]
}

/// Returns a path that needs no escaping in a URL, and that is valid in an artifact.
fn create_page_path(page_index: usize, source_path: &str) -> String {
    let file_name = source_path.rsplit('/').next().unwrap_or_default();
    let mut name = String::from_iter(file_name.chars().take(MAX_FILE_NAME_LENGTH));
    name = name.replace(
        |character: char| !character.is_ascii_alphanumeric() && character != '.',
        "_",
    );
    format!("files/{page_index}-{name}.html")
}

/// A template is covered if any of its instantiations is.
fn list_uncovered_functions(coverage: &FileCoverage) -> Vec<UncoveredFunction> {
    let describe = |group: &[&FunctionCoverage]| {
        let name = demangle(&group[0].name, false);
        UncoveredFunction {
            line: group[0].range.start.line,
            name: escape::truncate_end(&name, MAX_FUNCTION_NAME_BYTES).into_owned(),
        }
    };
    let instantiations = coverage.list_instantiations();
    let groups = instantiations.chunk_by(|a, b| a.range.start == b.range.start);
    groups
        .filter(|group| group.iter().all(|function| function.count == 0))
        .map(describe)
        .collect()
}
