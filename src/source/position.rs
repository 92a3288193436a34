//! Positions in source text, as the compiler records them.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

/// A line and a column in bytes, both counted from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

impl Position {
    pub const fn new(line: u32, column: u32) -> Self {
        Self { line, column }
    }
}

impl Ord for Position {
    /// Compares one integer, because the derived comparison has a branch that is hard to predict.
    fn cmp(&self, other: &Self) -> Ordering {
        let to_key = |position: &Self| u64::from(position.line) << 32 | u64::from(position.column);
        to_key(self).cmp(&to_key(other))
    }
}

impl PartialOrd for Position {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The text from `start` up to, and not including, `end`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct SourceRange {
    pub start: Position,
    pub end: Position,
}

impl SourceRange {
    /// Takes `start` and `end` as `(line, column)`.
    pub const fn new(start: (u32, u32), end: (u32, u32)) -> Self {
        Self {
            start: Position::new(start.0, start.1),
            end: Position::new(end.0, end.1),
        }
    }

    pub fn contains(self, position: Position) -> bool {
        self.start <= position && position < self.end
    }

    pub fn encloses(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }
}

/// Text with the offset of each line.
pub struct SourceText<'a> {
    text: &'a str,
    line_offsets: Vec<usize>,
}

impl<'a> SourceText<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut line_offsets = vec![0];
        line_offsets.extend(memchr::memchr_iter(b'\n', text.as_bytes()).map(|offset| offset + 1));
        Self { text, line_offsets }
    }

    pub fn as_str(&self) -> &'a str {
        self.text
    }

    /// Returns the number of line breaks plus one.
    pub fn get_line_count(&self) -> u32 {
        self.line_offsets.len() as u32
    }

    /// Returns the byte offset of `position`, clamped to the end of its line and of the text.
    pub fn get_offset(&self, position: Position) -> usize {
        let line_index = position.line.saturating_sub(1) as usize;
        let Some(&line_start) = self.line_offsets.get(line_index) else {
            return self.text.len();
        };
        let line_end = match self.line_offsets.get(line_index + 1) {
            Some(next_line_start) => next_line_start - 1,
            None => self.text.len(),
        };
        line_end.min(line_start + position.column.saturating_sub(1) as usize)
    }

    /// Returns the position of the byte at `offset`.
    pub fn get_position(&self, offset: usize) -> Position {
        let line = self.line_offsets.partition_point(|&start| start <= offset);
        Position::new(
            line as u32,
            (offset - self.line_offsets[line - 1] + 1) as u32,
        )
    }

    /// Returns the text of `range` on one line, with each run of whitespace as one space.
    pub fn get_snippet(&self, range: SourceRange) -> String {
        let start = self.text.floor_char_boundary(self.get_offset(range.start));
        let end = self.text.ceil_char_boundary(self.get_offset(range.end));
        let words = self.text[start..end.max(start)].split_whitespace();
        itertools::join(words.filter(|word| *word != "\\"), " ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn snippet_joins_lines() {
        let text = SourceText::new("if (a && \\\r\n    b)\n");
        assert_eq!(text.get_snippet(SourceRange::new((1, 5), (2, 6))), "a && b");
    }

    #[test]
    fn snippet_clamps_range_outside_text() {
        let text = SourceText::new("é\nb");
        assert_eq!(text.get_snippet(SourceRange::new((1, 2), (1, 99))), "é");
        assert_eq!(text.get_snippet(SourceRange::new((7, 1), (9, 1))), "");
    }
}
