//! Edits that remove optional text: attributes, flags, linkage, metadata and directives.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use itertools::Itertools;

use crate::llvm::ir::lexer::{TokenKind, TokenList};
use crate::llvm::ir::{is_linkage, is_value_attribute};
use crate::triage::reduce::candidate::{Edit, list_chunk_lengths, list_chunks};
use crate::triage::reduce::llvm_ir::editor::Editor;

#[rustfmt::skip]
const OPTIONAL_KEYWORDS: &[&str] = &[
    "nsw", "nuw", "nusw", "exact", "disjoint", "nneg", "samesign", "inbounds", "volatile", "fast",
    "nnan", "ninf", "nsz", "arcp", "contract", "afn", "reassoc", "tail", "notail", "musttail",
    "unnamed_addr", "local_unnamed_addr", "thread_local", "externally_initialized", "comdat",
    "syncscope", "sideeffect", "nounwind", "noinline", "norecurse", "noreturn", "uwtable",
    "willreturn", "convergent", "memory", "optsize", "minsize", "spir_func",
];
/// The fields without which LLVM rejects a debug info node.
#[rustfmt::skip]
const REQUIRED_FIELDS: &[&str] = &[
    "scope:", "file:", "language:", "tag:", "unit:", "var:", "expr:", "filename:", "directory:",
    "baseType:", "types:", "spFlags:", "checksum:", "checksumkind:", "value:",
];
/// The maximum number of chunks into which the annotations are divided.
const MAX_CHUNK_COUNT: usize = 256;

/// A removable part of the text.
struct Annotation<'a> {
    /// The keyword or the name, by which equal annotations are removed together.
    key: &'a str,
    span: Range<usize>,
    /// Whether it is an operand of a metadata node, whose removal can make the node invalid.
    is_in_node: bool,
}

/// Selects annotations by their index and content.
type AnnotationFilter = Box<dyn Fn(usize, &Annotation) -> bool>;

/// Removes all annotations, then all with the same key, then chunks of halving length.
pub fn list_edits(editor: &Editor) -> Vec<Edit<'_>> {
    let text = editor.current().text();
    let annotations: Rc<[Annotation]> = find_annotations(text).into();
    let create_edit = |filter: AnnotationFilter| -> Edit {
        let annotations = annotations.clone();
        Box::new(move || {
            let selected = annotations
                .iter()
                .enumerate()
                .filter(|(index, annotation)| filter(*index, annotation));
            editor.normalize_text(&remove_spans(
                text,
                selected.map(|(_, annotation)| annotation.span.clone()),
            ))
        })
    };
    let mut edits = vec![create_edit(Box::new(|_, annotation| {
        !annotation.is_in_node
    }))];
    for key in BTreeSet::from_iter(
        annotations
            .iter()
            .map(|annotation| annotation.key.to_owned()),
    ) {
        edits.push(create_edit(Box::new(move |_, annotation| {
            annotation.key == key
        })));
    }
    for length in list_chunk_lengths(annotations.len()) {
        if length * MAX_CHUNK_COUNT >= annotations.len() {
            for chunk in list_chunks(annotations.len(), length) {
                edits.push(create_edit(Box::new(move |index, _| {
                    chunk.contains(&index)
                })));
            }
        }
    }
    edits
}

/// Removes each directive and each named metadata. The target triple remains, because the crash
/// would otherwise depend on the host.
pub fn remove_module_lines(editor: &Editor) -> Vec<Edit<'_>> {
    let module = editor.analysis().module();
    let lines = module.directives.iter().chain(&module.named_metadata);
    let mut edits: Vec<Edit> = Vec::new();
    for line in lines.filter(|line| !line.starts_with("target triple")) {
        edits.push(Box::new(move || {
            let mut module = module.clone();
            module.directives.retain(|other| other != line);
            module.named_metadata.retain(|other| other != line);
            Some(editor.link_module(module, |_| false))
        }));
    }
    edits
}

fn remove_spans(text: &str, sorted_spans: impl Iterator<Item = Range<usize>>) -> String {
    let mut output = String::new();
    let mut copied_length = 0;
    for span in sorted_spans {
        output += &text[copied_length..span.start.max(copied_length)];
        copied_length = copied_length.max(span.end);
        // The last item of a list has no comma of its own.
        if text[copied_length..].starts_with([')', '}']) && output.trim_end().ends_with(',') {
            output.truncate(output.trim_end().len() - 1);
        }
    }
    output + &text[copied_length..]
}

fn find_annotations(text: &str) -> Vec<Annotation<'_>> {
    let Ok(tokens) = TokenList::new(text) else {
        return Vec::new();
    };
    let token_count = tokens.tokens().len();
    let line_starts = tokens.tokens().iter().positions(|token| token.starts_line);
    let mut annotations = Vec::new();
    for (start, end) in line_starts.chain([token_count]).tuple_windows() {
        match tokens.get_text(start) {
            "target" | "source_filename" | "module" => {}
            "attributes" => find_group_attributes(&tokens, start + 4..end - 1, &mut annotations),
            first if first.starts_with('!') => {
                find_node_operands(&tokens, start..end, &mut annotations)
            }
            first if first.starts_with("#dbg_") => {}
            _ => find_inline_annotations(&tokens, start..end, &mut annotations),
        }
    }
    annotations
}

/// Finds each `name`, `name(...)` and `name=value` of an attribute group.
fn find_group_attributes<'a>(
    tokens: &TokenList<'a>,
    range: Range<usize>,
    annotations: &mut Vec<Annotation<'a>>,
) {
    let mut index = range.start;
    while index < range.end {
        let end = if tokens.get_text(index + 1) == "=" {
            index + 3
        } else {
            tokens.skip_keyword(index)
        };
        let span = tokens.get_span(index..end.min(range.end));
        annotations.push(Annotation {
            key: tokens.get_text(index),
            span,
            is_in_node: false,
        });
        index = end;
    }
}

/// Finds the elements of a metadata tuple, or the optional fields of a specialized node.
fn find_node_operands<'a>(
    tokens: &TokenList<'a>,
    line: Range<usize>,
    annotations: &mut Vec<Annotation<'a>>,
) {
    let Some(open_index) = line
        .clone()
        .find(|&index| matches!(tokens.get_text(index), "{" | "("))
    else {
        return;
    };
    for item in tokens.list_items(open_index) {
        let is_field = tokens.has_kind(item.start, TokenKind::Label);
        let key = tokens.get_text(if is_field { item.start } else { line.start });
        if !REQUIRED_FIELDS.contains(&key) {
            let end = item.end + usize::from(tokens.get_text(item.end) == ",");
            annotations.push(Annotation {
                key,
                span: tokens.get_span(item.start..end),
                is_in_node: true,
            });
        }
    }
}

/// Finds the annotations of an instruction, a global variable or a function header.
fn find_inline_annotations<'a>(
    tokens: &TokenList<'a>,
    line: Range<usize>,
    annotations: &mut Vec<Annotation<'a>>,
) {
    // An atomic load or store needs its alignment.
    let is_atomic = line.clone().any(|index| tokens.get_text(index) == "atomic");
    let mut index = line.start;
    while index < line.end {
        let token = tokens.tokens()[index];
        let end = match (token.kind, token.text) {
            (TokenKind::Word, "align") if is_atomic => None,
            (TokenKind::Word, "section" | "gc") => Some(index + 2),
            (TokenKind::Word, word) if is_optional_keyword(word) => {
                Some(tokens.skip_keyword(index))
            }
            (TokenKind::Hash, _) => Some(index + 1),
            (TokenKind::String, _) if tokens.get_text(index + 1) == "=" => Some(index + 3),
            (TokenKind::Metadata, _) if tokens.get_text(index + 1) == "!" => {
                Some(tokens.skip_group(index + 2))
            }
            (TokenKind::Metadata, _) if tokens.has_kind(index + 1, TokenKind::Metadata) => {
                Some(tokens.skip_keyword(index + 1))
            }
            _ => None,
        };
        let Some(end) = end.filter(|&end| end <= line.end) else {
            index += 1;
            continue;
        };
        let start = index - usize::from(index > line.start && tokens.get_text(index - 1) == ",");
        annotations.push(Annotation {
            key: token.text,
            span: tokens.get_span(start..end),
            is_in_node: false,
        });
        index = end;
    }
}

fn is_optional_keyword(word: &str) -> bool {
    let is_calling_convention = word.ends_with("cc") || word.ends_with("_kernel");
    is_calling_convention
        || is_linkage(word)
        || is_value_attribute(word)
        || OPTIONAL_KEYWORDS.contains(&word)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remove_all(text: &str) -> String {
        let spans = find_annotations(text)
            .into_iter()
            .map(|annotation| annotation.span);
        remove_spans(text, spans).split_whitespace().join(" ")
    }

    #[test]
    fn load_loses_flag_alignment_and_attachment() {
        assert_eq!(
            remove_all("%a = load volatile i8, ptr %p, align 1, !range !0"),
            "%a = load i8, ptr %p"
        );
    }

    #[test]
    fn atomic_load_keeps_alignment() {
        let text = "%a = load atomic i8, ptr %p seq_cst, align 1";
        assert_eq!(remove_all(text), text);
    }

    #[test]
    fn call_keeps_separators_of_arguments() {
        let text = "tail call fastcc void @f(ptr byval(i8) align 4 %a, i8 signext %b) #0";
        assert_eq!(remove_all(text), "call void @f(ptr %a, i8 %b)");
    }

    #[test]
    fn debug_node_keeps_required_fields() {
        let text = "!0 = !DILocation(line: 1, scope: !1, inlinedAt: !2)";
        assert_eq!(remove_all(text), "!0 = !DILocation( scope: !1)");
    }
}
