//! The gate result, for the overview page and for the source pages.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::source_page::{PageEntry, SourcePages};
use crate::coverage::model::Ratio;
use crate::report::{escape, gate, uncovered};
use crate::store::gate_result::{
    CheckStatus, FileResult, GateResult, LostLineGroup, ThresholdCheck,
};

/// The limits on the uncovered lines that the overview page quotes.
const MAX_QUOTED_LINES_PER_FILE: usize = 20;
const MAX_QUOTED_LINES: usize = 400;
const MAX_QUOTED_LINE_BYTES: usize = 300;
const MAX_DETAILS_PER_FILE: usize = 20;

pub struct GateSection<'a> {
    pub result: &'a GateResult,
    pub checks: Vec<CheckRow>,
    pub changed_files: Vec<FileRow<'a>>,
    /// The files with unchanged lines that lost their coverage.
    pub regressed_files: Vec<FileRow<'a>>,
}

pub struct CheckRow {
    pub check: ThresholdCheck,
    pub css_class: &'static str,
    pub status_label: &'static str,
}

#[derive(Default)]
pub struct FileRow<'a> {
    pub path: &'a str,
    pub page_path: Option<&'a str>,
    /// The line that the link to the source page selects.
    pub first_line: u32,
    pub ratio: Option<Ratio>,
    /// Each range of consecutive uncovered lines.
    pub excerpts: Vec<Vec<QuotedLine>>,
    pub details: Vec<FileDetail>,
    /// The number of uncovered lines and details that only the source page shows.
    pub omitted_count: usize,
}

pub struct QuotedLine {
    pub number: u32,
    pub text: String,
}

/// A statement about some lines of a file.
pub struct FileDetail {
    pub first_line: u32,
    /// Such as "Lines 3, 7-9".
    pub location: String,
    pub code: Option<String>,
    pub text: String,
}

impl FileDetail {
    /// `lines` must be sorted.
    fn new(lines: &[u32], text: String) -> Self {
        let label = if lines.len() == 1 { "Line" } else { "Lines" };
        Self {
            first_line: lines.first().copied().unwrap_or(1),
            location: format!("{label} {}", gate::format_line_ranges(lines)),
            code: None,
            text: escape::to_single_line(&text),
        }
    }
}

impl<'a> FileRow<'a> {
    fn new(path: &'a str, page: Option<&'a PageEntry>, mut details: Vec<FileDetail>) -> Self {
        let omitted_count = details.len().saturating_sub(MAX_DETAILS_PER_FILE);
        details.truncate(MAX_DETAILS_PER_FILE);
        Self {
            path,
            page_path: page.map(|page| page.page_path.as_str()),
            first_line: details.first().map_or(1, |detail| detail.first_line),
            details,
            omitted_count,
            ..Self::default()
        }
    }
}

impl<'a> GateSection<'a> {
    pub fn new(result: &'a GateResult, pages: Option<&'a SourcePages>) -> Result<Self> {
        let mut pages_by_path = FxHashMap::default();
        for page in pages.iter().flat_map(|pages| pages.entries()) {
            pages_by_path
                .entry(page.file.source.path.as_str())
                .or_insert(page);
        }

        let mut changed_files = Vec::new();
        let mut remaining_quota = MAX_QUOTED_LINES;
        for file in result
            .files
            .iter()
            .sorted_by_key(|file| Reverse(file.uncovered.len()))
        {
            let page = pages_by_path.get(file.path.as_str()).copied();
            let mut row = FileRow::new(&file.path, page, list_details(file));
            let quoted_count = file
                .uncovered
                .len()
                .min(MAX_QUOTED_LINES_PER_FILE)
                .min(remaining_quota);
            remaining_quota -= quoted_count;
            let source_text = match (pages, page) {
                (Some(pages), Some(page)) if quoted_count > 0 => {
                    pages.index().read_text(page.file)?
                }
                _ => None,
            };
            row.excerpts = quote_lines(
                &source_text.unwrap_or_default(),
                &file.uncovered[..quoted_count],
            );
            row.omitted_count += file.uncovered.len() - quoted_count;
            row.ratio = Some(file.get_line_ratio());
            if let Some(&line) = file.uncovered.first().or(file.covered.first()) {
                row.first_line = line;
            }
            changed_files.push(row);
        }

        let mut regressed_files = Vec::new();
        for file in &result.lost_lines {
            let describe_group = |group: &LostLineGroup| {
                let text = format!("executed in the baseline by {}", gate::format_tests(group));
                FileDetail::new(&group.lines, text)
            };
            let page = pages_by_path.get(file.path.as_str()).copied();
            let details = file.groups.iter().map(describe_group).collect();
            regressed_files.push(FileRow::new(&file.path, page, details));
        }
        Ok(Self {
            result,
            checks: list_check_rows(result),
            changed_files,
            regressed_files,
        })
    }
}

fn list_check_rows(result: &GateResult) -> Vec<CheckRow> {
    let mut rows = Vec::new();
    // An informational gate has no threshold that the user set.
    if result.informational {
        return rows;
    }
    for check in result.list_checks() {
        let (css_class, status_label) = match check.status {
            CheckStatus::Passed if !result.missing.is_empty() => ("warning", "INCOMPLETE"),
            CheckStatus::Passed => ("success", "PASSED"),
            CheckStatus::Failed => ("failure", "FAILED"),
            CheckStatus::Skipped => ("warning", "NOT CHECKED"),
        };
        rows.push(CheckRow {
            check,
            css_class,
            status_label,
        });
    }
    rows
}

fn list_details(file: &FileResult) -> Vec<FileDetail> {
    let mut details = Vec::new();
    if !file.not_compiled.is_empty() {
        details.push(FileDetail::new(
            &file.not_compiled,
            "not compiled in this build".into(),
        ));
    }
    for (kind, condition) in uncovered::list_conditions(file) {
        let text = format!(
            "{} ({kind})",
            gate::describe_missing_outcome(condition.missing)
        );
        let code = Some(escape::to_single_line(&condition.text));
        details.push(FileDetail {
            code,
            ..FileDetail::new(&[condition.line], text)
        });
    }
    details.sort_by_key(|detail| detail.first_line);
    details
}

fn quote_lines(source_text: &str, line_numbers: &[u32]) -> Vec<Vec<QuotedLine>> {
    let lines = Vec::from_iter(source_text.lines().flat_map(|line| line.split('\r')));
    let quote_line = |&number: &u32| {
        let line = lines.get((number as usize).wrapping_sub(1)).unwrap_or(&"");
        let text = escape::to_printable(&escape::truncate_end(line, MAX_QUOTED_LINE_BYTES));
        QuotedLine { number, text }
    };
    let ranges = line_numbers.chunk_by(|line, next| line.checked_add(1) == Some(*next));
    ranges
        .map(|range| range.iter().map(quote_line).collect())
        .collect()
}

/// Returns the script that marks the changed and the lost lines in the source pages. It is a
/// separate file, so that `litguard gate` does not rewrite those pages.
pub fn render_changes_script(result: Option<&GateResult>) -> serde_json::Result<String> {
    #[derive(Default, Serialize)]
    struct FileMarks<'a> {
        changed: Vec<u32>,
        lost: &'a [LostLineGroup],
    }

    let mut marks = BTreeMap::<&str, FileMarks>::new();
    if let Some(result) = result {
        for file in &result.files {
            let changed = [&file.covered[..], &file.uncovered, &file.not_compiled].concat();
            marks.entry(&file.path).or_default().changed = changed;
        }
        for file in &result.lost_lines {
            marks.entry(&file.path).or_default().lost = &file.groups;
        }
    }
    let entries = serde_json::to_string(&Vec::from_iter(marks))?;
    Ok(format!("window.changes = new Map({entries});\n"))
}
