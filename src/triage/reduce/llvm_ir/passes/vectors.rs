//! Edits that give all vectors of one width fewer elements, so that related types stay equal.

use std::collections::BTreeSet;

use crate::llvm::ir::lexer::{TokenKind, TokenList};
use crate::triage::reduce::candidate::Edit;
use crate::triage::reduce::llvm_ir::editor::Editor;

pub fn list_edits(editor: &Editor) -> Vec<Edit<'_>> {
    let text = editor.current().text();
    let Ok(tokens) = TokenList::new(text) else {
        return Vec::new();
    };
    let widths: BTreeSet<usize> = (0..tokens.tokens().len())
        .filter_map(|index| parse_width(&tokens, index))
        .collect();
    let mut edits: Vec<Edit> = Vec::new();
    for old_width in widths.into_iter().rev() {
        for new_width in BTreeSet::from([1, 2, 4, old_width / 2]) {
            if (1..old_width).contains(&new_width) {
                edits.push(Box::new(move || {
                    editor.normalize_text(&narrow_vectors(text, old_width, new_width)?)
                }));
            }
        }
    }
    edits
}

/// Returns the number at `index` if it is the element count of `<4 x i8>` or `<vscale x 4 x i8>`.
fn parse_width(tokens: &TokenList, index: usize) -> Option<usize> {
    let get_previous = |distance| {
        index
            .checked_sub(distance)
            .map_or("", |index| tokens.get_text(index))
    };
    let is_width = tokens.get_text(index + 1) == "x"
        && (get_previous(1) == "<" || get_previous(2) == "vscale");
    tokens.get_text(index).parse().ok().filter(|_| is_width)
}

/// Narrows the types, literals, shuffle masks, lane indexes and intrinsic names of `old_width`.
fn narrow_vectors(text: &str, old_width: usize, new_width: usize) -> Option<String> {
    let tokens = TokenList::new(text).ok()?;
    let mut output = String::new();
    let mut copied_length = 0;
    // The bound of the element indexes of the current instruction, if it is a narrowed one.
    let mut index_bound = None;
    let mut is_shuffle = false;
    // The byte ranges that follow the last kept element of each enclosing literal.
    let mut truncations = Vec::new();
    for (index, token) in tokens.tokens().iter().enumerate() {
        if let Some(truncation) =
            truncations.pop_if(|range: &mut std::ops::Range<usize>| range.start <= token.offset)
        {
            output += &text[copied_length..truncation.start];
            copied_length = truncation.end;
        }
        if token.offset < copied_length {
            continue;
        }
        if token.starts_line {
            index_bound = None;
        }
        let is_line_end = tokens
            .tokens()
            .get(index + 1)
            .is_none_or(|next| next.starts_line);
        let replacement = match token.text {
            _ if parse_width(&tokens, index) == Some(old_width) => new_width.to_string(),
            "extractelement" | "insertelement" | "shufflevector" => {
                is_shuffle = token.text == "shufflevector";
                let is_narrowed = parse_width(&tokens, index + 2) == Some(old_width);
                index_bound =
                    is_narrowed.then_some(if is_shuffle { 2 * new_width } else { new_width });
                continue;
            }
            "<" if let items = tokens.list_items(index)
                && items.len() == old_width =>
            {
                let span = tokens.get_span(items[new_width - 1].start..items[old_width - 1].end);
                truncations.push(tokens.get_span(items[new_width - 1].clone()).end..span.end);
                continue;
            }
            name if token.kind == TokenKind::Global && name.starts_with("@llvm.") => {
                rename_intrinsic(name, old_width, new_width)
            }
            number
                if let (Some(bound), Ok(lane)) = (index_bound, number.parse::<usize>())
                    && index > 0
                    && (is_line_end || is_shuffle && tokens.get_text(index - 1) == "i32") =>
            {
                (lane % bound).to_string()
            }
            _ => continue,
        };
        output.extend([&text[copied_length..token.offset], &replacement]);
        copied_length = token.get_end_offset();
    }
    Some(output + &text[copied_length..])
}

/// Updates the overloaded types of `@llvm.abs.v4i8` or `@llvm.abs.nxv4i8`.
fn rename_intrinsic(name: &str, old_width: usize, new_width: usize) -> String {
    let mut name = name.to_owned();
    for element_kind in ["i", "f", "b", "p"] {
        name = name.replace(
            &format!("v{old_width}{element_kind}"),
            &format!("v{new_width}{element_kind}"),
        );
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shuffle_mask_is_truncated_and_stays_in_range() {
        let text =
            "shufflevector <4 x i8> %a, <4 x i8> %b, <4 x i32> <i32 7, i32 poison, i32 1, i32 2>";
        let expected = "shufflevector <2 x i8> %a, <2 x i8> %b, <2 x i32> <i32 3, i32 poison>";
        assert_eq!(narrow_vectors(text, 4, 2).unwrap(), expected);
    }

    #[test]
    fn lane_index_stays_in_range() {
        let narrowed = narrow_vectors("insertelement <4 x i32> %a, i32 9, i32 3\nret i32 9", 4, 2);
        assert_eq!(
            narrowed.unwrap(),
            "insertelement <2 x i32> %a, i32 9, i32 1\nret i32 9"
        );
    }

    #[test]
    fn intrinsic_name_follows_type_but_array_does_not() {
        let narrowed = narrow_vectors("<vscale x 4 x i8> @llvm.a.nxv4i8([4 x i8])", 4, 1);
        assert_eq!(
            narrowed.unwrap(),
            "<vscale x 1 x i8> @llvm.a.nxv1i8([4 x i8])"
        );
    }
}
