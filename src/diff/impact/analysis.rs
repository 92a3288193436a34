//! Combines the impact of all edits of one file.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use rustc_hash::FxHashSet;

use super::body_edit::find_anchor_lines;
use super::declaration_edit::list_added_names;
use super::outline::Outline;
use super::token_diff::{TokenEdit, TokenizedFile, compute_token_edits, map_token_index};
use crate::source::lexer::{Language, TokenKind};
use crate::source::patch::Hunk;
use crate::source::position::Position;

/// Bounds the search for the start of a function's declaration.
const MAX_SIGNATURE_TOKENS: usize = 400;

/// The edits in the body of one function. Lines are those of the old file.
#[derive(Debug, PartialEq)]
pub struct FunctionImpact {
    /// From the opening to the closing brace.
    pub body_lines: RangeInclusive<u32>,
    /// The lines of which an affected test executes at least one. `None` if every test that
    /// executes the function is affected.
    pub anchor_lines: Option<Vec<RangeInclusive<u32>>>,
}

#[derive(Debug, Default, PartialEq)]
pub struct SourceImpact {
    pub functions: Vec<FunctionImpact>,
    /// The old line of the first edit outside a function body, including additions.
    pub first_declaration_line: Option<u32>,
    /// Whether an edit outside the function bodies does more than declare `added_names`.
    pub modifies_declarations: bool,
    pub added_names: Vec<Vec<u8>>,
}

/// Two versions of a source file.
pub struct SourceDiff<'a> {
    old: TokenizedFile<'a>,
    new: TokenizedFile<'a>,
    edits: Vec<TokenEdit>,
    language: Language,
    is_fragment: bool,
}

impl<'a> SourceDiff<'a> {
    pub fn new(path: &str, old_bytes: &'a [u8], new_bytes: &'a [u8], hunks: &[Hunk]) -> Self {
        let language = Language::from_path(path).unwrap_or(Language::Header);
        let old = TokenizedFile::new(old_bytes, language);
        let new = TokenizedFile::new(new_bytes, language);
        Self {
            edits: compute_token_edits(&old, &new, hunks),
            old,
            new,
            language,
            is_fragment: path.ends_with(".inc") || path.ends_with(".def"),
        }
    }

    pub fn list_old_identifiers(&self) -> FxHashSet<Vec<u8>> {
        let indices = (0..self.old.tokens.len()).filter(|&index| self.old.is_identifier(index));
        let names: FxHashSet<&[u8]> = indices.map(|index| self.old.get_text(index)).collect();
        names.into_iter().map(Vec::from).collect()
    }

    /// `function_ends` has the end of each function in the coverage mapping of the old file.
    pub fn analyze(&self, function_ends: &[Position]) -> SourceImpact {
        let (old, new) = (Outline::new(&self.old), Outline::new(&self.new));
        let bodies = find_bodies(&old, function_ends);
        let mut impact = SourceImpact::default();
        let mut body_edits: BTreeMap<usize, Vec<&TokenEdit>> = BTreeMap::new();
        for edit in &self.edits {
            let has_directive = (self.old.tokens[edit.old.clone()].iter())
                .chain(&self.new.tokens[edit.new.clone()])
                .any(|token| token.is_in_directive);
            match find_enclosing_body(&old, &bodies, edit.old.start, edit.old.end) {
                Some(body) if !has_directive => body_edits.entry(body).or_default().push(edit),
                _ => match list_added_names(&old, &new, edit, self.is_fragment) {
                    Some(names) => {
                        impact.add_declaration_line(self.old.get_line(edit.old.start));
                        impact.added_names.extend(names.into_iter().map(Vec::from));
                    }
                    None => impact.add_modification(self.old.get_line(edit.old.start)),
                },
            }
        }
        let mut shifted_lines: BTreeMap<usize, Vec<RangeInclusive<u32>>> = BTreeMap::new();
        for index in self.find_shifted_line_macros() {
            if let Some(body) = find_enclosing_body(&old, &bodies, index, index) {
                let line = self.old.get_line(index);
                shifted_lines.entry(body).or_default().push(line..=line);
                body_edits.entry(body).or_default();
            }
        }
        for (body, edits) in body_edits {
            let block = &old.blocks[body];
            if !self.is_self_contained(&old, &new, body) {
                impact.add_modification(self.old.get_line(block.open));
            }
            let mut anchor_lines = self.find_body_anchors(&old, &new, body, &edits);
            if let Some(lines) = &mut anchor_lines {
                lines.extend(shifted_lines.remove(&body).unwrap_or_default());
            }
            impact.functions.push(FunctionImpact {
                body_lines: self.old.get_line(block.open)..=self.old.get_line(block.close),
                anchor_lines,
            });
        }
        impact
    }

    fn find_body_anchors(
        &self,
        old: &Outline,
        new: &Outline,
        body: usize,
        edits: &[&TokenEdit],
    ) -> Option<Vec<RangeInclusive<u32>>> {
        // In Rust, an item or an inferred type also applies to the statements before it.
        if self.language == Language::Rust {
            return None;
        }
        let block = &old.blocks[body];
        let has_goto = (block.open..block.close).any(|index| self.old.get_text(index) == b"goto");
        let mut lines = Vec::new();
        for edit in edits {
            lines.extend(find_anchor_lines(old, new, edit, body, has_goto)?);
        }
        Some(lines)
    }

    /// Whether edits of the body affect only its own executions: its braces still match each
    /// other, and the compiler neither evaluates it nor deduces a return type from it.
    fn is_self_contained(&self, old: &Outline, new: &Outline, body: usize) -> bool {
        let block = &old.blocks[body];
        let new_close = map_token_index(&self.edits, block.open)
            .map(|new_open| new.get_opened_block(new_open).close);
        if new_close.is_none() || new_close != map_token_index(&self.edits, block.close) {
            return false;
        }
        let statement = old.contexts[block.open].outer_statement;
        let first = statement.max(block.open.saturating_sub(MAX_SIGNATURE_TOKENS));
        !(first..block.open).any(|index| match self.old.get_text(index) {
            b"constexpr" | b"consteval" | b"auto" | b"decltype" => true,
            b"const" => self.language == Language::Rust,
            // For example, LLVM_CONSTEXPR.
            text => memchr::memmem::find(text, b"CONSTEXPR").is_some(),
        })
    }

    /// Returns the uses of `__LINE__`, and of this file's macros that contain it, which are on
    /// another line in the new file.
    fn find_shifted_line_macros(&self) -> Vec<usize> {
        let mut line_macros = FxHashSet::from_iter([b"__LINE__".as_slice()]);
        let (mut directive, mut indices) = (0, Vec::new());
        for (index, token) in self.old.tokens.iter().enumerate() {
            if token.kind == TokenKind::Directive {
                directive = index;
            }
            if !line_macros.contains(self.old.get_text(index)) {
                continue;
            }
            if token.is_in_directive {
                line_macros.insert(self.old.get_text(directive + 2));
            } else if let Some(new_index) = map_token_index(&self.edits, index)
                && self.new.get_line(new_index) != token.line
            {
                indices.push(index);
            }
        }
        indices
    }
}

impl SourceImpact {
    fn add_declaration_line(&mut self, line: u32) {
        self.first_declaration_line.get_or_insert(line);
    }

    fn add_modification(&mut self, line: u32) {
        self.add_declaration_line(line);
        self.modifies_declarations = true;
    }
}

/// Returns the blocks of the outermost measured functions, in order.
fn find_bodies(outline: &Outline, function_ends: &[Position]) -> Vec<usize> {
    let mut blocks = Vec::new();
    for &end in function_ends {
        if let Some(index) = outline.file.find_token_ending_at(end)
            && outline.blocks[outline.contexts[index].block].close == index
        {
            blocks.push(outline.contexts[index].block);
        }
    }
    blocks.sort_unstable();
    blocks.dedup_by(|inner, outer| outline.blocks[*inner].open < outline.blocks[*outer].close);
    blocks
}

/// Returns the body whose braces enclose the tokens from `start` up to `end`.
fn find_enclosing_body(
    outline: &Outline,
    bodies: &[usize],
    start: usize,
    end: usize,
) -> Option<usize> {
    let count = bodies.partition_point(|&body| outline.blocks[body].open < start);
    let body = *bodies[..count].last()?;
    (end <= outline.blocks[body].close).then_some(body)
}

#[cfg(test)]
mod tests;
