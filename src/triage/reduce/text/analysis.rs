//! The lines of a text, grouped into statements by their braces.

use std::ops::Range;

use crate::mlir::lexer;
use crate::triage::reduce::candidate::{Candidate, Edit};

pub struct TextAnalysis {
    current: Candidate,
    lines: Vec<Line>,
}

struct Line {
    span: Range<usize>,
    /// The number of open braces before the line.
    depth: usize,
    /// The index after the last line of the statement that starts here. `None` if the line starts
    /// with a closing brace.
    statement_end: Option<usize>,
}

impl TextAnalysis {
    pub fn new(text: &str) -> Self {
        let mut lines = Vec::<Line>::new();
        let mut open_statements = Vec::new();
        let mut offset = 0;
        let mut depth = 0usize;
        for (index, line) in text.split_inclusive('\n').enumerate() {
            lines.push(Line {
                span: offset..offset + line.len(),
                depth,
                statement_end: None,
            });
            offset += line.len();
            for (_, byte) in list_code_bytes(line) {
                match byte {
                    b'{' => depth += 1,
                    b'}' => depth = depth.saturating_sub(1),
                    _ => {}
                }
            }
            if !line.trim_start().starts_with('}') {
                open_statements.push(index);
            }
            while let Some(first) = open_statements.pop_if(|first| lines[*first].depth >= depth) {
                lines[first].statement_end = Some(index + 1);
            }
        }
        for first in open_statements {
            lines[first].statement_end = Some(lines.len());
        }
        Self {
            current: Candidate::new(text.into(), 0),
            lines,
        }
    }

    pub fn current(&self) -> &Candidate {
        &self.current
    }

    pub fn text(&self) -> &str {
        self.current.text()
    }

    pub fn line_count(&self) -> usize {
        self.lines.len()
    }

    pub fn get_span(&self, index: usize) -> Range<usize> {
        self.lines[index].span.clone()
    }

    pub fn get_line(&self, index: usize) -> &str {
        &self.text()[self.get_span(index)]
    }

    pub fn get_statement_end(&self, index: usize) -> Option<usize> {
        self.lines[index].statement_end
    }

    /// Lists the line ranges of the statements that have more than one line.
    pub fn list_compound_statements(&self) -> impl Iterator<Item = Range<usize>> {
        let statements =
            (0..self.line_count()).filter_map(|first| Some(first..self.get_statement_end(first)?));
        statements.filter(|statement| statement.len() > 1)
    }

    /// Lists the values, the alias or the symbol that line `index` defines.
    pub fn list_definitions(&self, index: usize) -> Vec<&str> {
        let line = self.get_line(index).trim_start();
        match line.split_once(" = ") {
            Some((results, _)) if line.starts_with('%') => lexer::find_identifiers(results, *b"%%")
                .map(|(_, name)| name)
                .collect(),
            Some((alias, _)) if line.starts_with(['#', '!']) => vec![alias],
            _ if self.lines[index].depth <= 1 => lexer::find_identifiers(line, *b"@@")
                .take(1)
                .map(|(_, name)| name)
                .collect(),
            _ => Vec::new(),
        }
    }

    /// Concatenates the lines whose indexes satisfy `filter`.
    pub fn join_lines(&self, filter: impl Fn(usize) -> bool) -> String {
        (0..self.line_count())
            .filter(|&index| filter(index))
            .map(|index| self.get_line(index))
            .collect()
    }
}

pub fn create_edit<'a>(create_text: impl Fn() -> String + 'a) -> Edit<'a> {
    Box::new(move || Some(Candidate::new(create_text(), 0)))
}

/// Lists the bytes of `text` outside strings and comments, with their offsets.
pub fn list_code_bytes(text: &str) -> impl Iterator<Item = (usize, u8)> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        loop {
            let rest = text.as_bytes().get(offset..)?;
            offset += match rest {
                [] => return None,
                [b'"', ..] => lexer::measure_string(&text[offset..]).unwrap_or(1),
                [b'/', b'/', ..] => memchr::memchr(b'\n', rest).unwrap_or(rest.len()),
                [byte, ..] => {
                    offset += 1;
                    return Some((offset - 1, *byte));
                }
            };
        }
    })
}
