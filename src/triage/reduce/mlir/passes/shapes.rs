//! Edits that lower the ranks and the sizes of tensor, memref and vector types.
//!
//! Each edit changes all matching types at once, so that related values keep equal types.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::{Captures, Regex};

use super::segments::{SEGMENT_SIZE_ATTRIBUTES, remove_operand};
use crate::mlir::{Module, Op, lexer};
use crate::triage::reduce::candidate::Edit;
use crate::triage::reduce::mlir::editor::{DEFAULT_REPAIR, Editor};

/// Matches `tensor<4x?x`. The groups are the type's keyword and its shape.
static SHAPED_TYPE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(tensor<|memref<|vector<)((?:(?:[0-9]+|\?|\[[0-9]+\])x)+)").unwrap()
});
/// `ShapedType::kDynamic`, which stands for an operand in a list of static values.
const DYNAMIC_VALUE: &str = "-9223372036854775808";

pub fn list_edits(editor: &Editor) -> Vec<Edit<'_>> {
    let matches = SHAPED_TYPE.captures_iter(editor.current().text());
    let shapes: BTreeSet<&str> = matches
        .map(|captures| captures.extract::<2>().1[1])
        .collect();
    let sizes: BTreeSet<&str> = shapes.iter().flat_map(|shape| split_shape(shape)).collect();
    let ranks: BTreeSet<usize> = shapes
        .iter()
        .map(|shape| split_shape(shape).count())
        .collect();
    let mut edits = vec![
        change_shapes(editor, |_| String::new()),
        change_shapes(editor, |shape| split_shape(shape).skip(1).collect()),
    ];
    for old_size in sizes.into_iter().map(Some).chain([None]) {
        for new_size in ["1x", "2x"] {
            edits.push(change_shapes(editor, move |shape| {
                replace_size(shape, old_size, new_size)
            }));
        }
    }
    for old_shape in shapes {
        edits.push(change_shapes(editor, move |shape| {
            split_shape(shape)
                .skip(usize::from(shape == old_shape))
                .collect()
        }));
    }
    for rank in ranks.into_iter().rev() {
        edits.extend((0..rank).map(|index| remove_dimension(editor, Dimension { rank, index })));
    }
    edits
}

/// Splits `4x?x` into `4x` and `?x`.
fn split_shape(shape: &str) -> impl Iterator<Item = &str> {
    shape.split_inclusive('x')
}

/// Replaces `old_size` in `shape`, or every static size if it is `None`.
fn replace_size(shape: &str, old_size: Option<&str>, new_size: &str) -> String {
    let is_replaced = |size: &str| match old_size {
        Some(old_size) => size == old_size,
        None => size.starts_with(|character: char| character.is_ascii_digit()),
    };
    split_shape(shape)
        .map(|size| if is_replaced(size) { new_size } else { size })
        .collect()
}

fn replace_shapes(text: &str, change: impl Fn(&str) -> String) -> String {
    SHAPED_TYPE
        .replace_all(text, |captures: &Captures| {
            format!("{}{}", &captures[1], change(&captures[2]))
        })
        .into()
}

fn change_shapes<'a>(editor: &'a Editor, change: impl Fn(&str) -> String + 'a) -> Edit<'a> {
    let current = editor.current();
    Box::new(move || Some(current.with_text(replace_shapes(current.text(), &change))))
}

/// One dimension of all types of one rank.
#[derive(Clone, Copy)]
struct Dimension {
    rank: usize,
    index: usize,
}

impl Dimension {
    /// Returns `items` without this dimension, if there is one item for each dimension.
    fn remove_from<T>(self, mut items: Vec<T>) -> Option<Vec<T>> {
        if items.len() != self.rank {
            return None;
        }
        items.remove(self.index);
        Some(items)
    }
}

/// Removes `dimension` from the types, and from the indices, sizes, lists and maps that describe it.
fn remove_dimension(editor: &Editor, dimension: Dimension) -> Edit<'_> {
    let analysis = editor.analysis();
    let update_ops = editor.create_edit(DEFAULT_REPAIR, move |module| {
        for entry in analysis.preorder() {
            remove_dimension_from_op(analysis.module(), &mut module.ops[entry.op], dimension);
        }
        true
    });
    Box::new(move || {
        let candidate = update_ops()?;
        let text = replace_shapes(candidate.text(), |shape| {
            dimension
                .remove_from(split_shape(shape).collect())
                .map_or_else(|| shape.into(), |sizes| sizes.concat())
        });
        Some(candidate.with_text(remove_dimension_from_maps(&text, dimension)))
    })
}

fn remove_dimension_from_op(module: &Module, op: &mut Op, dimension: Dimension) {
    let shape = op.operands.iter().chain(&op.results).find_map(|&value| {
        let shape = SHAPED_TYPE
            .captures(module.get_type(value))?
            .extract::<2>()
            .1[1];
        let sizes: Vec<&str> = split_shape(shape).collect();
        (sizes.len() == dimension.rank).then_some(sizes)
    });
    let Some(sizes) = shape else {
        return;
    };
    // One flag for each trailing index operand: whether it belongs to `dimension`.
    let mut is_removed = remove_dimension_from_lists(op, dimension);
    let index_count = op
        .operands
        .iter()
        .rev()
        .take_while(|&&value| &**module.get_type(value) == "index")
        .count();
    if is_removed.is_empty() {
        // The operands are either one index for each dimension, or one size for each dynamic one.
        let has_operand = |index: &usize| index_count >= dimension.rank || sizes[*index] == "?x";
        is_removed = (0..dimension.rank)
            .filter(has_operand)
            .map(|index| index == dimension.index)
            .collect();
    }
    if is_removed.len() <= index_count {
        let first_index = op.operands.len() - is_removed.len();
        for offset in is_removed.iter().positions(|&is_removed| is_removed).rev() {
            remove_operand(op, first_index + offset);
        }
    }
}

/// Shortens each list attribute that has one item per dimension, such as `static_sizes`. Returns
/// one flag for each dynamic item of those lists: whether it was removed.
fn remove_dimension_from_lists(op: &mut Op, dimension: Dimension) -> Vec<bool> {
    let mut is_removed = Vec::new();
    for attribute in &mut op.attributes {
        // These lists have one item for each operand or operand group.
        if &*attribute.name == "indexing_maps"
            || SEGMENT_SIZE_ATTRIBUTES.contains(&&*attribute.name)
        {
            continue;
        }
        let Some(value) = attribute.value.clone() else {
            continue;
        };
        let (open, close) = if value.starts_with('[') {
            ("[", "]")
        } else {
            ("array<i64: ", ">")
        };
        if let Some(items) = value
            .strip_circumfix(open, close)
            .and_then(lexer::split_list)
            && let Some(remaining) = dimension.remove_from(items.clone())
        {
            is_removed.extend(
                items
                    .iter()
                    .positions(|&item| item == DYNAMIC_VALUE)
                    .map(|index| index == dimension.index),
            );
            let list = match &*attribute.name {
                "permutation" => (0..remaining.len()).join(", "),
                _ => remaining.join(", "),
            };
            attribute.value = Some(format!("{open}{list}{close}").replace(": >", ">").into());
        }
    }
    is_removed
}

/// Replaces each permutation map of the rank of `dimension` with the identity map of one rank less.
fn remove_dimension_from_maps(text: &str, dimension: Dimension) -> String {
    static MAP: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"affine_map<\(([d0-9, ]+)\) -> \(([d0-9, ]+)\)>").unwrap());
    let replace_map = |captures: &Captures| {
        if [1, 2]
            .iter()
            .any(|&group| captures[group].split(',').count() != dimension.rank)
        {
            return captures[0].to_owned();
        }
        let list = (0..dimension.rank - 1)
            .map(|index| format!("d{index}"))
            .join(", ");
        format!("affine_map<({list}) -> ({list})>")
    };
    MAP.replace_all(text, replace_map).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::triage::reduce::mlir::analysis::ModuleAnalysis;

    /// Removes the first of two dimensions from `op`, whose operands are `%t`, `%i` and `%j`.
    fn lower_rank(op: &str) -> String {
        let text = format!(
            "\"test.scope\"() ({{\n^bb0(%t: tensor<?x4xf32>, %i: index, %j: index):\n{op}\n}}) : () -> ()"
        );
        let editor = Editor::new(ModuleAnalysis::new(Module::parse(&text).unwrap()), true);
        let candidate = remove_dimension(&editor, Dimension { rank: 2, index: 0 })().unwrap();
        candidate.text().lines().nth(2).unwrap().trim().to_owned()
    }

    #[test]
    fn lower_rank_removes_index_operand() {
        assert_eq!(
            lower_rank(r#""tensor.extract"(%t, %i, %j) : () -> f32"#),
            r#"%3 = "tensor.extract"(%0, %2) : (tensor<4xf32>, index) -> f32"#
        );
    }

    #[test]
    fn lower_rank_removes_dynamic_size() {
        assert_eq!(
            lower_rank(r#""tensor.empty"(%i) : () -> tensor<?x4xf32>"#),
            r#"%3 = "tensor.empty"() : () -> tensor<4xf32>"#
        );
    }

    #[test]
    fn lower_rank_shortens_static_lists_and_segments() {
        let op = format!(
            "\"a.slice\"(%t, %i) {{operandSegmentSizes = array<i32: 1, 1>, offsets = array<i64: {DYNAMIC_VALUE}, 3>}} : () -> ()"
        );
        assert_eq!(
            lower_rank(&op),
            r#""a.slice"(%0) {operandSegmentSizes = array<i32: 1, 0>, offsets = array<i64: 3>} : (tensor<4xf32>) -> ()"#
        );
    }

    #[test]
    fn lower_rank_shortens_maps_and_iterator_types() {
        let op = r#""a.map"(%t) {indexing_maps = [affine_map<(d0, d1) -> (d1, d0)>], types = [#a<x>, #a<y>]} : () -> ()"#;
        assert_eq!(
            lower_rank(op),
            r#""a.map"(%0) {indexing_maps = [affine_map<(d0) -> (d0)>], types = [#a<y>]} : (tensor<4xf32>) -> ()"#
        );
    }
}
