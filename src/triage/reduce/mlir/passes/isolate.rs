//! Edits that keep a few operations and remove all others.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::mlir::{Block, BlockId, Module, OpId};
use crate::triage::reduce::candidate::Edit;
use crate::triage::reduce::mlir::analysis::ModuleAnalysis;
use crate::triage::reduce::mlir::editor::Editor;
use crate::triage::reduce::mlir::function_like;
use crate::triage::reduce::mlir::repair::{RepairOptions, Replacement};

/// The numbers of def-use edges that a backward slice follows.
const SLICE_DEPTHS: [usize; 4] = [0, 1, 2, 7];

/// Where the kept operations go.
#[derive(Clone, Copy, PartialEq)]
enum InsertionPoint {
    /// They stay in their enclosing operations.
    Original,
    NewFunction,
    TopLevel,
}

/// Keeps each operation alone, with its nested operations.
pub fn keep_single_ops(editor: &Editor) -> Vec<Edit<'_>> {
    let analysis = editor.analysis();
    let max_subtree_size = 16.max(analysis.op_count() / 8);
    let mut edits = Vec::new();
    for index in 0..analysis.op_count() {
        if analysis.get_subtree(index).len() > max_subtree_size || analysis.is_terminator(index) {
            continue;
        }
        let mut add_edit = |point, replacement| {
            edits.push(keep_ops(editor, point, replacement, move || vec![index]))
        };
        add_edit(InsertionPoint::NewFunction, Replacement::Argument);
        add_edit(InsertionPoint::NewFunction, Replacement::OriginalConstant);
        // At the top level, each operand would need an operation that defines it.
        if analysis.get_op(index).operands.is_empty() {
            add_edit(InsertionPoint::TopLevel, Replacement::OriginalConstant);
        }
    }
    edits
}

/// Keeps each operation with a backward slice, or with one of its defining operations.
pub fn keep_slices(editor: &Editor) -> Vec<Edit<'_>> {
    let mut variants = vec![
        (InsertionPoint::Original, Replacement::OriginalConstant),
        (InsertionPoint::NewFunction, Replacement::OriginalConstant),
        (InsertionPoint::NewFunction, Replacement::Argument),
        (InsertionPoint::TopLevel, Replacement::OriginalConstant),
    ];
    if editor.current().has_penalty() {
        variants.push((InsertionPoint::TopLevel, Replacement::OwnResult));
    }
    let mut edits = Vec::new();
    for slice in collect_slices(editor.analysis()) {
        for &(point, replacement) in &variants {
            let indexes = Vec::from_iter(slice.iter().copied());
            edits.push(keep_ops(editor, point, replacement, move || {
                indexes.clone()
            }));
        }
    }
    edits
}

fn collect_slices(analysis: &ModuleAnalysis) -> BTreeSet<BTreeSet<usize>> {
    let list_defining_ops = |index| {
        analysis
            .get_op(index)
            .operands
            .iter()
            .filter_map(|&operand| analysis.find_defining_op(operand))
    };
    let mut slices = BTreeSet::new();
    for root in 0..analysis.op_count() {
        let mut slice = BTreeSet::from([root]);
        for depth in 0..=SLICE_DEPTHS[SLICE_DEPTHS.len() - 1] {
            if SLICE_DEPTHS.contains(&depth) {
                slices.insert(slice.clone());
            }
            let members: Vec<usize> = slice
                .iter()
                .flat_map(|&index| analysis.get_subtree(index))
                .collect();
            slice.extend(members.into_iter().flat_map(list_defining_ops));
        }
        for definition in list_defining_ops(root) {
            slices.insert(BTreeSet::from([definition, root]));
        }
    }
    slices
}

/// Keeps each of about `chunk_count` chunks, and then each chunk that is offset by half its length.
pub fn keep_chunks(editor: &Editor, chunk_count: usize) -> Vec<Edit<'_>> {
    let analysis = editor.analysis();
    let op_count = analysis.op_count();
    let length = op_count.div_ceil(chunk_count).max(2);
    let mut edits = Vec::new();
    for first_start in [0, length / 2] {
        for start in (first_start..op_count).step_by(length) {
            let select_ops = move || analysis.list_contained_ops(start..start + length);
            edits.push(keep_ops(
                editor,
                InsertionPoint::Original,
                Replacement::OriginalConstant,
                select_ops,
            ));
        }
    }
    edits
}

/// Keeps the operations whose sorted indexes `select_ops` returns, and the symbols that they need.
fn keep_ops<'a>(
    editor: &'a Editor,
    point: InsertionPoint,
    replacement: Replacement,
    select_ops: impl Fn() -> Vec<usize> + 'a,
) -> Edit<'a> {
    let analysis = editor.analysis();
    editor.create_edit(
        RepairOptions::with_live_results(replacement),
        move |module| {
            let selected = filter_outermost(analysis, select_ops());
            let mut symbols = collect_required_symbols(analysis, &selected);
            if point == InsertionPoint::Original {
                symbols.extend(selected);
                keep_with_ancestors(analysis, module, filter_outermost(analysis, symbols));
                return true;
            }
            let get_id = |index: usize| analysis.preorder()[index].op;
            let mut moved_ops = Vec::new();
            for index in selected {
                if !analysis.is_terminator(index) && !symbols.contains(&index) {
                    moved_ops.push(get_id(index));
                }
            }
            if point == InsertionPoint::NewFunction {
                let mut name = String::from("f");
                while analysis
                    .find_symbols(&name)
                    .iter()
                    .any(|index| symbols.contains(index))
                {
                    name.push('f');
                }
                moved_ops = vec![function_like::create_function(module, &name, moved_ops)];
            }
            let ops = filter_outermost(analysis, symbols)
                .into_iter()
                .map(get_id)
                .chain(moved_ops)
                .collect();
            module.top_block = module.blocks.allocate(Block {
                arguments: Vec::new(),
                ops,
            });
            true
        },
    )
}

/// Returns those of `sorted_indexes` that are not nested in another one.
fn filter_outermost(
    analysis: &ModuleAnalysis,
    sorted_indexes: impl IntoIterator<Item = usize>,
) -> Vec<usize> {
    let mut outermost = Vec::new();
    let mut subtree_end = 0;
    for index in sorted_indexes {
        if index >= subtree_end {
            outermost.push(index);
            subtree_end = analysis.get_subtree(index).end;
        }
    }
    outermost
}

/// Collects the symbols that the operations `roots` reference, transitively.
fn collect_required_symbols(analysis: &ModuleAnalysis, roots: &[usize]) -> BTreeSet<usize> {
    let mut symbols = BTreeSet::new();
    let mut worklist = roots.to_vec();
    while let Some(root) = worklist.pop() {
        for index in analysis.get_subtree(root) {
            for name in function_like::list_symbol_references(analysis.get_op(index)) {
                worklist.extend(
                    analysis
                        .find_symbols(name)
                        .iter()
                        .filter(|&&symbol| symbols.insert(symbol)),
                );
            }
        }
    }
    symbols
}

/// Removes all operations except `roots`, their ancestors, and the terminators in those ancestors.
fn keep_with_ancestors(analysis: &ModuleAnalysis, module: &mut Module, roots: Vec<usize>) {
    let preorder = analysis.preorder();
    let mut ancestors = BTreeSet::new();
    for &root in &roots {
        let mut index = root;
        while let Some(parent) = preorder[index].parent
            && ancestors.insert(parent)
        {
            index = parent;
        }
    }
    let mut kept = BTreeSet::from_iter(roots);
    let mut ops_by_block = FxHashMap::<BlockId, Vec<OpId>>::default();
    ops_by_block.insert(module.top_block, Vec::new());
    for ancestor in ancestors {
        kept.insert(ancestor);
        for &block in analysis.get_op(ancestor).regions.iter().flatten() {
            ops_by_block.insert(block, Vec::new());
            kept.extend(analysis.find_terminator(block));
        }
    }
    for index in kept {
        ops_by_block
            .entry(preorder[index].block)
            .or_default()
            .push(preorder[index].op);
    }
    for (block, ops) in ops_by_block {
        let arguments = module.blocks[block].arguments.clone();
        module.blocks.replace(block, Block { arguments, ops });
    }
}
