//! Edits inside lines: they remove brackets, list items and words.

use std::ops::Range;

use super::analysis::{create_edit, list_code_bytes};
use crate::triage::reduce::candidate::Edit;

const MAX_DETAIL_EDIT_COUNT: usize = 2000;
/// The number of positions at which each number of nesting levels is removed.
const POSITIONS_PER_LEVEL_COUNT: usize = 8;

/// The offsets of two matching brackets.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct BracketPair {
    open: usize,
    close: usize,
}

/// Removes nesting levels, and if `includes_details` also single brackets, items and words.
pub fn remove_brackets_and_words(text: &str, includes_details: bool) -> Vec<Edit<'_>> {
    let (pairs, fragments) = scan_text(text);
    let mut edits = remove_nesting_levels(text, &pairs);
    if includes_details {
        let mut details = Vec::new();
        for BracketPair { open, close } in pairs {
            details.push(remove_range(text, open..close + 1));
            details.push(remove_range(text, open + 1..close));
            details.push(remove_two_ranges(text, open..open + 1, close..close + 1));
        }
        details.extend(
            fragments
                .into_iter()
                .map(|fragment| remove_range(text, fragment)),
        );
        edits.extend(details.into_iter().take(MAX_DETAIL_EDIT_COUNT));
    }
    edits
}

/// Returns the sorted bracket pairs of `text`, and the ranges of its list items and words.
fn scan_text(text: &str) -> (Vec<BracketPair>, Vec<Range<usize>>) {
    let mut open_offsets = Vec::new();
    let mut pairs = Vec::new();
    let mut fragments = Vec::new();
    let mut word_start = 0;
    let mut item_start = 0;
    for (offset, byte) in list_code_bytes(text) {
        match byte {
            b'(' | b'[' | b'{' | b'<' => {
                open_offsets.push(offset);
                item_start = offset + 1;
            }
            b')' | b']' | b'}' | b'>' if !text[..offset].ends_with('-') => {
                if let Some(open) = open_offsets.pop() {
                    pairs.push(BracketPair {
                        open,
                        close: offset,
                    });
                }
            }
            b',' => {
                fragments.push(item_start..offset + 1);
                item_start = offset + 1;
            }
            b' ' | b'\n' => {
                fragments.push(word_start..offset);
                word_start = offset;
            }
            _ => {}
        }
    }
    pairs.sort_unstable();
    (pairs, fragments)
}

/// Removes a power of two of nested bracket levels at a time, the largest number first.
fn remove_nesting_levels<'a>(text: &'a str, pairs: &[BracketPair]) -> Vec<Edit<'a>> {
    let mut edits = Vec::new();
    let mut level_count = 1;
    while level_count < pairs.len() {
        for index in (0..pairs.len() - level_count)
            .step_by(level_count)
            .take(POSITIONS_PER_LEVEL_COUNT)
        {
            let outer = pairs[index];
            let inner = pairs[index + level_count];
            if inner.close <= outer.close {
                edits.push(remove_two_ranges(
                    text,
                    outer.open..inner.open,
                    inner.close + 1..outer.close + 1,
                ));
            }
        }
        level_count *= 2;
    }
    edits.reverse();
    edits
}

fn remove_range(text: &str, range: Range<usize>) -> Edit<'_> {
    create_edit(move || [&text[..range.start], &text[range.end..]].concat())
}

fn remove_two_ranges(text: &str, first: Range<usize>, second: Range<usize>) -> Edit<'_> {
    create_edit(move || {
        [
            &text[..first.start],
            &text[first.end..second.start],
            &text[second.end..],
        ]
        .concat()
    })
}
