//! Lists changes of the tokens in a range. Later tokens come first, since uses follow declarations.

use std::ops::Range;

use indexmap::IndexMap;

use crate::source::c_syntax::{TokenEdit, TokenKind, TokenTree, split_statements};
use crate::triage::reduce::candidate::{list_chunk_lengths, list_chunks};

/// The token edits that form one candidate.
pub type Change = Vec<TokenEdit>;

/// The maximum number of consecutive groups that a token edit removes.
const MAX_GROUP_COUNT: usize = 3;
/// The punctuation at which an expression is not split.
const NON_OPERATORS: [&str; 13] = [
    "(", ")", "[", "]", "{", "}", "<", ">", ";", ",", "::", "->", ".",
];

fn remove_tokens(range: Range<usize>) -> Change {
    vec![TokenEdit::remove(range)]
}

fn replace_tokens(range: Range<usize>, replacement: &'static str) -> Change {
    vec![TokenEdit { range, replacement }]
}

/// Removes each chunk of `ranges`, for halving chunk lengths.
pub fn remove_chunks(ranges: &[Range<usize>]) -> Vec<Change> {
    let mut changes = Vec::new();
    for length in [ranges.len().max(1)]
        .into_iter()
        .chain(list_chunk_lengths(ranges.len()))
    {
        for chunk in list_chunks(ranges.len(), length) {
            changes.push(
                ranges[chunk]
                    .iter()
                    .cloned()
                    .map(TokenEdit::remove)
                    .collect(),
            );
        }
    }
    changes
}

/// Lists the statements in `range` for each nesting level, the outermost first.
pub fn list_statement_levels(tree: &TokenTree, range: Range<usize>) -> Vec<Vec<Range<usize>>> {
    let mut levels = vec![split_statements(tree, range.clone())];
    let mut body_ends = Vec::new();
    for index in range {
        body_ends.pop_if(|end| *end <= index);
        if let ("{", Some(body)) = (tree.get_text(index), tree.get_content(index)) {
            body_ends.push(body.end);
            levels.resize(levels.len().max(body_ends.len() + 1), Vec::new());
            levels[body_ends.len()].extend(split_statements(tree, body));
        }
    }
    levels
}

/// Lists the content of each function body in `range` that is not nested in another.
pub fn list_function_bodies(tree: &TokenTree, range: Range<usize>) -> Vec<Range<usize>> {
    let mut bodies = Vec::new();
    let mut index = range.start;
    while index < range.end {
        match tree.get_content(index) {
            Some(body) if is_function_body(tree, index) && !body.is_empty() => {
                index = body.end;
                bodies.push(body);
            }
            _ => index += 1,
        }
    }
    bodies
}

fn is_function_body(tree: &TokenTree, index: usize) -> bool {
    let previous = tree.get_previous_text(index);
    // `))` ends an attribute, such as that of a namespace.
    let follows_attribute = previous == ")" && tree.get_previous_text(index - 1) == ")";
    tree.get_text(index) == "{"
        && matches!(previous, ")" | "const" | "noexcept")
        && !follows_attribute
}

/// Removes or empties each bracket pair and template argument list, and removes their items.
pub fn simplify_brackets(tree: &TokenTree, range: Range<usize>) -> Vec<Change> {
    let mut changes = Vec::new();
    for open in range.rev() {
        let end = tree.skip_group_or_template_arguments(open);
        if end == open + 1 {
            continue;
        }
        let content = open + 1..end - 1;
        let unwrap_from = |start| {
            vec![
                TokenEdit::remove(start..open + 1),
                TokenEdit::remove(end - 1..end),
            ]
        };
        match tree.get_text(open) {
            "{" => {
                changes.push(replace_tokens(open..end, ";"));
                changes.push(unwrap_from(find_statement_start(tree, open)));
            }
            "<" if tree.get_previous_text(open) == "template" => {
                changes.push(remove_tokens(open - 1..end))
            }
            _ => changes.push(remove_tokens(open..end)),
        }
        if content.is_empty() {
            continue;
        }
        changes.push(remove_tokens(content.clone()));
        if matches!(tree.get_text(open), "(" | "[") && content.len() > 1 {
            changes.push(replace_tokens(content.clone(), "0"));
            changes.push(unwrap_from(open));
        }
        let items = split_items(tree, content);
        if items.len() > 1 {
            changes.extend(
                (0..items.len())
                    .rev()
                    .map(|index| vec![remove_item(&items, index)]),
            );
        }
    }
    changes
}

/// Removes the item at one index from every list that follows the same name, such as a parameter
/// together with its arguments.
pub fn remove_parameters(tree: &TokenTree, range: Range<usize>) -> Vec<Change> {
    let mut lists_by_name = IndexMap::<_, Vec<_>>::new();
    for index in range.filter(|&index| tree.has_kind(index, TokenKind::Identifier)) {
        let open = tree.skip_template_arguments(index + 1).unwrap_or(index + 1);
        if let ("(", Some(content)) = (tree.get_text(open), tree.get_content(open)) {
            lists_by_name
                .entry(tree.get_text(index))
                .or_default()
                .push(split_items(tree, content));
        }
    }
    let mut changes = Vec::new();
    for lists in lists_by_name.values().filter(|lists| lists.len() > 1) {
        for index in (0..lists[0].len()).rev() {
            let lists = lists.iter().filter(|items| index < items.len());
            changes.push(lists.map(|items| remove_item(items, index)).collect());
        }
    }
    changes
}

/// Replaces names and postfix expressions with `int` or `0`, and removes parts of expressions.
pub fn simplify_expressions(tree: &TokenTree, range: Range<usize>) -> Vec<Change> {
    let mut changes = Vec::new();
    for index in range.rev() {
        let previous = tree.get_previous_text(index);
        if tree.has_kind(index, TokenKind::Identifier) && !matches!(previous, "." | "->" | "::") {
            let end = skip_postfix_expression(tree, index);
            let next = tree.get_text(end);
            let may_be_type =
                tree.has_kind(end, TokenKind::Identifier) || matches!(next, "*" | "&" | "&&" | ">");
            if may_be_type {
                changes.push(replace_tokens(index..end, "int"));
            }
            let follows_operator = index > 0 && tree.has_kind(index - 1, TokenKind::Punctuation);
            if !tree.has_kind(end, TokenKind::Identifier)
                && (follows_operator || previous == "return")
            {
                changes.push(replace_tokens(index..end, "0"));
            }
        }
        if tree.has_kind(index, TokenKind::Punctuation)
            && !NON_OPERATORS.contains(&tree.get_text(index))
        {
            let start = find_statement_start(tree, index);
            let start = start + usize::from(tree.get_text(start) == "return");
            let end = tree
                .list_groups(index..tree.token_count())
                .find(|&end| matches!(tree.get_text(end), ";" | "," | ")" | "]" | "}" | "{"));
            changes.push(remove_tokens(start..index + 1));
            changes.extend(end.map(|end| remove_tokens(index..end)));
        }
    }
    changes
}

/// Removes up to [`MAX_GROUP_COUNT`] consecutive groups at each position.
pub fn remove_groups(tree: &TokenTree, range: Range<usize>) -> Vec<Change> {
    let is_closing = |index| matches!(tree.get_text(index), ")" | "]" | "}" | "");
    let mut changes = Vec::new();
    for start in range.rev() {
        let mut end = start;
        for _ in 0..MAX_GROUP_COUNT {
            if is_closing(end) {
                break;
            }
            end = tree.skip_group(end);
            changes.push(remove_tokens(start..end));
            if tree.get_previous_text(end) == ";" {
                break;
            }
        }
    }
    changes
}

/// Returns the index after a name and its qualifiers, arguments, subscripts and members.
fn skip_postfix_expression(tree: &TokenTree, start: usize) -> usize {
    let mut end = start + 1;
    loop {
        end = match tree.get_text(end) {
            "." | "->" | "::" if end + 1 < tree.token_count() => end + 2,
            "(" | "[" => tree.skip_group(end),
            "<" if let Some(end) = tree.skip_template_arguments(end) => end,
            _ => return end,
        };
    }
}

/// Returns the first token of the statement or list item that contains token `index`.
fn find_statement_start(tree: &TokenTree, mut index: usize) -> usize {
    let mut depth = 0usize;
    while index > 0 {
        match tree.get_text(index - 1) {
            ";" | "," | "{" | "}" | "(" | "[" if depth == 0 => break,
            ")" | "]" | "}" => depth += 1,
            "(" | "[" | "{" => depth -= 1,
            _ => {}
        }
        index -= 1;
    }
    index
}

/// Splits `content` at its commas.
fn split_items(tree: &TokenTree, content: Range<usize>) -> Vec<Range<usize>> {
    let mut items = Vec::new();
    let mut start = content.start;
    let mut index = start;
    while index < content.end {
        if tree.get_text(index) == "," {
            items.push(start..index);
            start = index + 1;
        }
        index = tree.skip_group_or_template_arguments(index);
    }
    if start < content.end {
        items.push(start..content.end);
    }
    items
}

/// Removes an item with one of its commas.
fn remove_item(items: &[Range<usize>], index: usize) -> TokenEdit {
    let item = items[index].clone();
    TokenEdit::remove(match items.get(index + 1) {
        Some(next) => item.start..next.start,
        None => item.start - usize::from(index > 0)..item.end,
    })
}
