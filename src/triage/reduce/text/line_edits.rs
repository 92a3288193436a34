//! Edits that remove lines and statements.

use std::ops::Range;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use rustc_hash::FxHashSet;

use super::analysis::{TextAnalysis, create_edit};
use crate::mlir::lexer;
use crate::triage::reduce::candidate::{Edit, list_chunks};

/// A line of more bytes is split into statements.
const MAX_LINE_LENGTH: usize = 3000;
/// The number of earlier values that are tried as the replacement of a removed one.
const MAX_REPLACEMENT_COUNT: usize = 12;

/// Removes comments, blank lines, indentation and locations, and splits very long lines.
pub fn normalize_layout(analysis: &TextAnalysis) -> Vec<Edit<'_>> {
    static LOCATION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^#loc[0-9]* = loc\(.*\n| loc\((?:#loc[0-9]*|unknown)\)").unwrap()
    });
    static STATEMENT_START: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?-u)(\{) | (\}|\^\w+[(:]|[%#!][\w:]+ = |[a-z_]+\.[a-z_.]+ |return )").unwrap()
    });
    let text = analysis.text();
    let mut edits = vec![
        create_edit(|| LOCATION.replace_all(&strip_layout(text), "").into()),
        create_edit(|| strip_layout(text)),
    ];
    if text
        .split_inclusive('\n')
        .any(|line| line.len() > MAX_LINE_LENGTH)
    {
        edits.push(create_edit(|| {
            STATEMENT_START.replace_all(text, "$1\n$2").into()
        }));
    }
    edits
}

fn strip_layout(text: &str) -> String {
    let mut stripped = String::new();
    for line in text.lines().map(str::trim) {
        if !line.is_empty() && !line.starts_with("//") {
            stripped.extend([line, "\n"]);
        }
    }
    stripped
}

/// Keeps the first eighth of the lines, then two eighths, and so on.
pub fn truncate_text(analysis: &TextAnalysis) -> Vec<Edit<'_>> {
    let line_count = analysis.line_count();
    (1..8)
        .map(|eighths| remove_lines(analysis, line_count * eighths / 8..line_count))
        .collect()
}

/// Removes each of the first `max_count` compound statements, with its users.
pub fn remove_compound_statements(analysis: &TextAnalysis, max_count: usize) -> Vec<Edit<'_>> {
    let statements = analysis.list_compound_statements().take(max_count);
    statements
        .map(|lines| remove_with_users(analysis, lines))
        .collect()
}

/// Removes each chunk of `length` lines: first its complete statements with their users, then
/// exactly its lines.
pub fn remove_chunks(analysis: &TextAnalysis, length: usize) -> Vec<Edit<'_>> {
    let mut edits = Vec::new();
    for chunk in list_chunks(analysis.line_count(), length) {
        edits.push(remove_with_users(analysis, chunk.clone()));
        edits.push(remove_lines(analysis, chunk));
    }
    edits
}

/// Removes each compound statement, or its braces, or its braces and terminator, or its body.
pub fn unwrap_statements(analysis: &TextAnalysis) -> Vec<Edit<'_>> {
    let mut edits = Vec::new();
    for Range { start, end } in analysis.list_compound_statements() {
        edits.push(remove_lines(analysis, start..end));
        for tail_length in [1, 2] {
            edits.push(create_edit(move || {
                analysis.join_lines(|index| {
                    index != start && !(end - tail_length..end).contains(&index)
                })
            }));
        }
        edits.push(remove_lines(analysis, start + 1..end - 1));
    }
    edits
}

/// Removes each statement with one result, and replaces its uses with an earlier value.
pub fn replace_values(analysis: &TextAnalysis) -> Vec<Edit<'_>> {
    let text = analysis.text();
    let mut edits = Vec::new();
    for index in 0..analysis.line_count() {
        let (&[old_name], Some(end)) = (
            &analysis.list_definitions(index)[..],
            analysis.get_statement_end(index),
        ) else {
            continue;
        };
        let span = analysis.get_span(index);
        let prefix = &text[..span.start];
        let suffix = &text[analysis.get_span(end - 1).end..];
        let mut earlier_names: Vec<&str> = lexer::find_identifiers(&text[..span.end], *b"%%")
            .map(|(_, name)| name)
            .collect();
        earlier_names.retain(|&name| name != old_name);
        for new_name in earlier_names
            .into_iter()
            .rev()
            .unique()
            .take(MAX_REPLACEMENT_COUNT)
        {
            edits.push(create_edit(move || {
                prefix.to_owned() + &rename_value(suffix, old_name, new_name)
            }));
        }
    }
    edits
}

fn rename_value(text: &str, old_name: &str, new_name: &str) -> String {
    let mut renamed = String::new();
    let mut copied_length = 0;
    for (offset, name) in lexer::find_identifiers(text, *b"%%") {
        if name == old_name && offset >= copied_length {
            renamed.extend([&text[copied_length..offset], new_name]);
            copied_length = offset + name.len();
        }
    }
    renamed + &text[copied_length..]
}

fn remove_lines(analysis: &TextAnalysis, lines: Range<usize>) -> Edit<'_> {
    create_edit(move || analysis.join_lines(|index| !lines.contains(&index)))
}

/// Removes the complete statements in `lines`, except terminators, and their transitive users.
fn remove_with_users(analysis: &TextAnalysis, lines: Range<usize>) -> Edit<'_> {
    create_edit(move || {
        let line_count = analysis.line_count();
        let mut is_removed = vec![false; line_count];
        let mut removed_names = FxHashSet::<&str>::default();
        let mut index = lines.start;
        while index < line_count {
            let line = analysis.get_line(index);
            let is_terminator = index + 1 < line_count
                && analysis.get_statement_end(index + 1).is_none()
                && !line.contains(" = ");
            // A redefinition shadows the removed name.
            for name in analysis.list_definitions(index) {
                removed_names.remove(name);
            }
            let mut names =
                lexer::find_identifiers(line, *b"%@").chain(lexer::find_identifiers(line, *b"#!"));
            if let Some(end) = analysis.get_statement_end(index)
                && (end <= lines.end && !is_terminator
                    || names.any(|(_, name)| removed_names.contains(name)))
            {
                is_removed[index..end].fill(true);
                removed_names.extend(analysis.list_definitions(index));
                index = end;
            } else {
                index += 1;
            }
        }
        analysis.join_lines(|index| !is_removed[index])
    })
}
