//! Edits that remove attributes and locations, and simplify numeric attributes.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::segments::SEGMENT_SIZE_ATTRIBUTES;
use crate::mlir::{Attribute, Op};
use crate::triage::reduce::candidate::Edit;
use crate::triage::reduce::mlir::analysis::is_constant;
use crate::triage::reduce::mlir::editor::{Editor, print_candidate};

/// Lists edits of all operations at once, and then of each operation.
pub fn list_edits(editor: &Editor) -> Vec<Edit<'_>> {
    let analysis = editor.analysis();
    let all_ops = 0..analysis.op_count();
    let mut edits = vec![
        change_ops(editor, all_ops.clone(), |op| op.location = None),
        change_ops(editor, all_ops.clone(), |op| {
            set_numbers(&mut op.attributes, 1)
        }),
        change_ops(editor, all_ops.clone(), |op| {
            let number = get_minimum_number(op);
            set_numbers(&mut op.attributes, number);
        }),
    ];
    let attributes = all_ops
        .clone()
        .flat_map(|index| &analysis.get_op(index).attributes);
    let names: BTreeSet<&str> = attributes.map(|attribute| &*attribute.name).collect();
    for name in names.into_iter().filter(|name| is_removable(name)) {
        edits.push(change_ops(editor, all_ops.clone(), move |op| {
            op.attributes.retain(|attribute| &*attribute.name != name);
        }));
    }
    for index in all_ops {
        add_single_op_edits(editor, index, &mut edits);
    }
    edits
}

fn add_single_op_edits<'a>(editor: &'a Editor, index: usize, edits: &mut Vec<Edit<'a>>) {
    let op = editor.analysis().get_op(index);
    if op.location.is_some() {
        edits.push(change_ops(editor, index..index + 1, |op| {
            op.location = None
        }));
    }
    for (attribute_index, attribute) in op.attributes.iter().enumerate() {
        if is_removable(&attribute.name) {
            edits.push(change_ops(editor, index..index + 1, move |op| {
                op.attributes.remove(attribute_index);
            }));
        }
        for number in get_minimum_number(op)..=1 {
            if format_with_number(attribute, number).is_some() {
                edits.push(change_ops(editor, index..index + 1, move |op| {
                    set_numbers(
                        &mut op.attributes[attribute_index..=attribute_index],
                        number,
                    );
                }));
            }
        }
    }
}

fn change_ops<'a>(
    editor: &'a Editor,
    indexes: Range<usize>,
    change: impl Fn(&mut Op) + 'a,
) -> Edit<'a> {
    let analysis = editor.analysis();
    Box::new(move || {
        let mut module = analysis.module().clone();
        for entry in &analysis.preorder()[indexes.clone()] {
            change(&mut module.ops[entry.op]);
        }
        Some(print_candidate(&module))
    })
}

/// An operation without its segment sizes is malformed, but can pass the verifier.
fn is_removable(name: &str) -> bool {
    !SEGMENT_SIZE_ATTRIBUTES.contains(&name)
}

/// Only constants become 0. In another attribute, such as a loop's step, 0 would look like the
/// cause of the crash.
fn get_minimum_number(op: &Op) -> u8 {
    if is_constant(op) { 0 } else { 1 }
}

fn set_numbers(attributes: &mut [Attribute], number: u8) {
    for attribute in attributes {
        if let Some(value) = format_with_number(attribute, number) {
            attribute.value = Some(value.into());
        }
    }
}

/// Formats a nonzero scalar or elements attribute with the value `number`.
fn format_with_number(attribute: &Attribute, number: u8) -> Option<String> {
    static FLOAT_TYPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?:^|[<x])b?f[0-9]").unwrap());
    let (value, ty) = attribute.value.as_deref()?.rsplit_once(" : ")?;
    let fraction = if FLOAT_TYPE.is_match(ty) { ".0" } else { "" };
    let is_zero = |text: &str| text.parse::<f64>() == Ok(0.0);
    if let Some(("dense" | "dense_resource" | "sparse", elements)) = value.split_once('<') {
        return (!is_zero(elements.trim_end_matches('>')))
            .then(|| format!("dense<{number}{fraction}> : {ty}"));
    }
    let is_number =
        value.starts_with(|character: char| character == '-' || character.is_ascii_digit());
    (is_number && !is_zero(value)).then(|| format!("{number}{fraction} : {ty}"))
}
