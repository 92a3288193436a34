//! Converts the hunks of a line diff to edits of the token sequence.

use std::ops::Range;

use crate::source::lexer::{Language, Token, TokenKind, tokenize};
use crate::source::patch::Hunk;
use crate::source::position::Position;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// One version of a source file, in any ASCII-compatible encoding.
pub struct TokenizedFile<'a> {
    bytes: &'a [u8],
    pub tokens: Vec<Token>,
    line_offsets: Vec<u32>,
}

/// Replaces the tokens at the indices `old` with those at `new`. One of the two can be empty.
#[derive(Clone, Debug, PartialEq)]
pub struct TokenEdit {
    pub old: Range<usize>,
    pub new: Range<usize>,
}

impl<'a> TokenizedFile<'a> {
    pub fn new(bytes: &'a [u8], language: Language) -> Self {
        // The lexer needs UTF-8, and offsets must stay those of `bytes`.
        let to_ascii = |&byte: &u8| if byte.is_ascii() { byte as char } else { '_' };
        let mut text: String = bytes.iter().map(to_ascii).collect();
        if bytes.starts_with(BYTE_ORDER_MARK) {
            text.replace_range(..BYTE_ORDER_MARK.len(), "   ");
        }
        let mut line_offsets = vec![0];
        line_offsets.extend(memchr::memchr_iter(b'\n', bytes).map(|offset| offset as u32 + 1));
        Self {
            bytes,
            tokens: tokenize(&text, language),
            line_offsets,
        }
    }

    /// Returns the bytes of the token at `index`, which are empty past the last token.
    pub fn get_text(&self, index: usize) -> &'a [u8] {
        self.tokens
            .get(index)
            .map_or_default(|token| &self.bytes[token.start as usize..token.end as usize])
    }

    pub fn is_identifier(&self, index: usize) -> bool {
        let token = self.tokens.get(index);
        token.is_some_and(|token| token.kind == TokenKind::Identifier)
    }

    /// Returns the line of the token at `index`, or the last line.
    pub fn get_line(&self, index: usize) -> u32 {
        let last_line = self.line_offsets.len() as u32;
        self.tokens.get(index).map_or(last_line, |token| token.line)
    }

    /// Returns the index of the token that ends just before `position`.
    pub fn find_token_ending_at(&self, position: Position) -> Option<usize> {
        let line_offset = self.get_line_offset(position.line);
        let end = line_offset.checked_add(position.column.checked_sub(1)?)?;
        let result = self.tokens.binary_search_by_key(&end, |token| token.end);
        result.ok()
    }

    fn get_line_offset(&self, line: u32) -> u32 {
        let offset = self.line_offsets.get(line.saturating_sub(1) as usize);
        offset.copied().unwrap_or(self.bytes.len() as u32)
    }

    /// Returns the tokens that overlap `lines`. For an empty range, that can be a raw string.
    fn find_tokens(&self, lines: &Range<u32>) -> Range<usize> {
        let start_offset = self.get_line_offset(lines.start);
        let end_offset = self.get_line_offset(lines.end);
        let start = (self.tokens).partition_point(|token| token.end <= start_offset);
        let end = (self.tokens).partition_point(|token| token.start < end_offset);
        start..end.max(start)
    }

    /// Returns what the compiler can observe of a token. Adjacency distinguishes `+ +` from `++`,
    /// and `#define F (x)` from `#define F(x)`.
    fn get_token_key(&self, index: usize) -> (&'a [u8], TokenKind, bool, bool) {
        let token = &self.tokens[index];
        let is_adjacent = index > 0 && self.tokens[index - 1].end == token.start;
        let text = self.get_text(index);
        (text, token.kind, token.is_in_directive, is_adjacent)
    }
}

/// Returns the sorted edits that turn `old` into `new`. If tokens outside `hunks` differ, as when
/// a hunk opens a comment, the result is one edit that spans all differences.
pub fn compute_token_edits(
    old: &TokenizedFile,
    new: &TokenizedFile,
    hunks: &[Hunk],
) -> Vec<TokenEdit> {
    let mut edits: Vec<TokenEdit> = Vec::new();
    for hunk in hunks {
        let edit = TokenEdit {
            old: old.find_tokens(&hunk.old),
            new: new.find_tokens(&hunk.new),
        };
        match edits.last_mut() {
            Some(last) if edit.old.start <= last.old.end || edit.new.start <= last.new.end => {
                last.old.end = last.old.end.max(edit.old.end);
                last.new.end = last.new.end.max(edit.new.end);
            }
            _ => edits.push(edit),
        }
    }
    if !has_equal_context(old, new, &edits) {
        edits = vec![TokenEdit {
            old: 0..old.tokens.len(),
            new: 0..new.tokens.len(),
        }];
    }
    for edit in &mut edits {
        trim_equal_tokens(old, new, edit);
    }
    edits.retain(|edit| !edit.old.is_empty() || !edit.new.is_empty());
    edits
}

/// Returns the index in the new file of a token that no edit contains.
pub fn map_token_index(edits: &[TokenEdit], old_index: usize) -> Option<usize> {
    let count = edits.partition_point(|edit| edit.old.start <= old_index);
    match edits[..count].last() {
        Some(edit) => Some(edit.new.end + old_index.checked_sub(edit.old.end)?),
        None => Some(old_index),
    }
}

fn has_equal_context(old: &TokenizedFile, new: &TokenizedFile, edits: &[TokenEdit]) -> bool {
    let end_of_file = TokenEdit {
        old: old.tokens.len()..old.tokens.len(),
        new: new.tokens.len()..new.tokens.len(),
    };
    let (mut old_start, mut new_start) = (0, 0);
    for edit in edits.iter().chain([&end_of_file]) {
        let old_keys = (old_start..edit.old.start).map(|index| old.get_token_key(index));
        let new_keys = (new_start..edit.new.start).map(|index| new.get_token_key(index));
        if !old_keys.eq(new_keys) {
            return false;
        }
        (old_start, new_start) = (edit.old.end, edit.new.end);
    }
    true
}

fn trim_equal_tokens(old: &TokenizedFile, new: &TokenizedFile, edit: &mut TokenEdit) {
    let is_equal =
        |old_index, new_index| old.get_token_key(old_index) == new.get_token_key(new_index);
    let is_replacement = |edit: &TokenEdit| !edit.old.is_empty() && !edit.new.is_empty();
    while is_replacement(edit) && is_equal(edit.old.start, edit.new.start) {
        edit.old.start += 1;
        edit.new.start += 1;
    }
    while is_replacement(edit) && is_equal(edit.old.end - 1, edit.new.end - 1) {
        edit.old.end -= 1;
        edit.new.end -= 1;
    }
}
