//! The impact of an edit inside a function body.
//!
//! An execution that the edit changes passes through one of its anchors: old tokens that dominate
//! the edited code, or that the execution reached instead of it.

use std::ops::{Range, RangeInclusive};

use super::outline::Outline;
use super::token_diff::TokenEdit;

/// The properties of the removed or of the added tokens that reach beyond them.
#[derive(Default)]
struct EditFeatures {
    /// How many enclosing blocks the tokens close.
    closed_block_count: usize,
    /// An `else`, a `catch` or a macro may attach to the previous statement.
    may_extend_previous_statement: bool,
    /// The tokens can move code into or out of an unbraced branch.
    may_end_statement: bool,
    has_switch_label: bool,
    has_other_statement: bool,
    may_declare_name: bool,
    /// A declaration or a macro directly in a `switch` is visible in, or may add, other cases.
    may_affect_other_cases: bool,
}

impl EditFeatures {
    /// Adds the features of the tokens in `range`.
    fn add_tokens(&mut self, outline: &Outline, range: &Range<usize>) {
        let (mut depth, mut closed_block_count) = (0_usize, 0);
        let first_statement = outline.contexts[range.start].statement;
        if first_statement < range.start {
            self.add_statement(outline, first_statement, range.start);
        }
        for index in range.clone() {
            let context = outline.contexts[index];
            let text = outline.file.get_text(index);
            match text {
                b"{" => depth += 1,
                b"}" if depth > 0 => depth -= 1,
                b"}" => closed_block_count += 1,
                b"else" | b"catch" if context.outer_statement < range.start => {
                    self.may_extend_previous_statement = true;
                }
                _ => {}
            }
            self.may_end_statement |= matches!(text, b";" | b"{" | b"}" | b"if");
            if context.statement == index {
                self.may_extend_previous_statement |=
                    index == range.start && outline.is_macro_like(index);
                self.add_statement(outline, index, range.start);
            }
        }
        self.closed_block_count = self.closed_block_count.max(closed_block_count);
    }

    fn add_statement(&mut self, outline: &Outline, statement: usize, edit_start: usize) {
        let block_index = outline.contexts[statement].block;
        let block = &outline.blocks[block_index];
        let is_enclosing = |block: usize| outline.blocks[block].open < edit_start;
        if outline.is_switch_label(statement) {
            self.has_switch_label |= block.switch.is_some_and(is_enclosing);
            return;
        }
        self.has_other_statement = true;
        if is_enclosing(block_index)
            && (outline.is_macro_like(statement) || may_be_declaration(outline, statement))
        {
            self.may_declare_name = true;
            self.may_affect_other_cases |= block.switch == Some(block_index);
        }
    }
}

fn may_be_declaration(outline: &Outline, statement: usize) -> bool {
    let file = outline.file;
    let is_keyword = matches!(
        file.get_text(statement),
        b"return" | b"goto" | b"throw" | b"else" | b"do" | b"delete" | b"if" | b"co_return"
    );
    let mut name_end = statement;
    while file.get_text(name_end + 1) == b"::" {
        name_end += 2;
    }
    let follows_type = file.is_identifier(name_end + 1)
        || matches!(file.get_text(name_end + 1), b"*" | b"&" | b"<" | b"{")
            && file.get_text(name_end + 2) != b"=";
    file.is_identifier(statement) && !is_keyword && follows_type
}

/// Returns the ranges of old lines that contain the anchors of `edit`, or `None` if the edit can
/// affect any execution of the function. `body` is the index of the function's block in `old`.
pub fn find_anchor_lines(
    old: &Outline,
    new: &Outline,
    edit: &TokenEdit,
    body: usize,
    has_goto: bool,
) -> Option<Vec<RangeInclusive<u32>>> {
    let mut features = EditFeatures::default();
    features.add_tokens(old, &edit.old);
    features.add_tokens(new, &edit.new);
    let start = edit.old.start;
    let tokens = &old.file.tokens;
    let is_next_to_directive = tokens[start - 1].is_in_directive || tokens[start].is_in_directive;
    if has_goto && features.may_declare_name || edit.old.is_empty() && is_next_to_directive {
        return None;
    }

    let context = old.contexts[start];
    let mut anchors = Vec::new();
    if context.statement < start {
        anchors.extend([context.statement, start - 1, start]);
    } else if edit.old.is_empty() && features.has_other_statement {
        anchors.extend(find_insertion_anchor(old, start));
    }
    let is_unbraced_branch = context.outer_statement < context.statement;
    if is_unbraced_branch && (features.may_end_statement || features.may_declare_name) {
        anchors.push(context.outer_statement);
    }
    if features.may_extend_previous_statement || features.closed_block_count > 0 {
        anchors.extend(old.find_previous_statement(start));
    }
    let mut block = context.block;
    for _ in 0..features.closed_block_count {
        if block == body {
            break;
        }
        let opening_context = old.contexts[old.blocks[block].open];
        anchors.push(opening_context.outer_statement);
        block = opening_context.block;
    }
    if let Some(switch) = old.blocks[context.block].switch {
        // Code that no statement reaches is useful only if a macro in it expands to a label.
        let may_be_label = switch == context.block
            && edit.old.is_empty()
            && context.statement == start
            && old.is_unreachable(start)
            && !new.is_switch_label(edit.new.start);
        if features.may_affect_other_cases || may_be_label {
            anchors.push(find_switch_keyword(old, switch));
        } else if features.has_switch_label {
            anchors.push(find_unmatched_value_anchor(old, switch));
        }
    }

    let get_line = |index| old.file.get_line(index);
    let mut lines: Vec<_> = (anchors.into_iter())
        .map(|anchor| get_line(anchor)..=get_line(anchor))
        .collect();
    if !edit.old.is_empty() {
        lines.push(get_line(start)..=get_line(edit.old.end - 1));
    }
    Some(lines)
}

/// Returns a token that every execution passes if it reaches the statement boundary before
/// `index`, or `None` if none reaches it.
fn find_insertion_anchor(old: &Outline, index: usize) -> Option<usize> {
    if old.file.get_text(index) != b"}" && !old.is_switch_label(index) {
        Some(index)
    } else if old.is_unreachable(index) {
        None
    } else {
        Some(old.find_previous_statement(index).unwrap_or(index - 1))
    }
}

fn find_switch_keyword(old: &Outline, switch: usize) -> usize {
    old.contexts[old.blocks[switch].open.saturating_sub(1)].statement
}

/// Returns a token that every execution passes if no `case` of `switch` matches its value.
fn find_unmatched_value_anchor(old: &Outline, switch: usize) -> usize {
    let block = &old.blocks[switch];
    let keyword = find_switch_keyword(old, switch);
    let next = (block.close + 1).min(old.file.tokens.len());
    let is_followed_by_statement = old.contexts[keyword].outer_statement == keyword
        && old.file.is_identifier(next)
        && !old.is_switch_label(next);
    match block.default_label {
        Some(label) => label,
        None if is_followed_by_statement && !block.may_hide_labels => next,
        None => keyword,
    }
}
