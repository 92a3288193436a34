//! Edits that remove chunks of operations, or levels of nesting.

use rustc_hash::FxHashSet;

use crate::mlir::Module;
use crate::triage::reduce::candidate::{Edit, list_chunks};
use crate::triage::reduce::mlir::analysis::ModuleAnalysis;
use crate::triage::reduce::mlir::editor::{DEFAULT_REPAIR, Editor};
use crate::triage::reduce::mlir::function_like::{get_symbol_name, list_symbol_references};

/// The number of evenly spaced depths at which deep nesting is truncated.
const DEPTH_STEP_COUNT: usize = 32;

/// Removes each chunk of `length` operations. A longer chunk keeps terminators and used symbols.
pub fn remove_chunks(editor: &Editor, length: usize) -> Vec<Edit<'_>> {
    let analysis = editor.analysis();
    let mut edits = Vec::new();
    for chunk in list_chunks(analysis.op_count(), length) {
        edits.extend(editor.create_variants(move |module| {
            if length == 1 {
                return remove_ops(analysis, module, &[chunk.start]);
            }
            let mut indexes = analysis.list_contained_ops(chunk.clone());
            indexes.retain(|&index| !analysis.is_terminator(index));
            exclude_referenced_symbols(analysis, &mut indexes);
            remove_ops(analysis, module, &indexes)
        }));
    }
    edits
}

/// In deeply nested input, removes everything below some depth, or every operation without regions.
pub fn truncate_nesting(editor: &Editor) -> Vec<Edit<'_>> {
    let analysis = editor.analysis();
    let mut depths: Vec<usize> = Vec::with_capacity(analysis.op_count());
    for entry in analysis.preorder() {
        depths.push(entry.parent.map_or(0, |parent| depths[parent] + 1));
    }
    let max_depth = depths.iter().copied().max().unwrap_or(0);
    if max_depth < DEPTH_STEP_COUNT / 2 {
        return Vec::new();
    }
    let remove_matching = |predicate: &dyn Fn(usize) -> bool| {
        let indexes: Vec<usize> = (0..analysis.op_count())
            .filter(|&index| predicate(index) && !analysis.is_terminator(index))
            .collect();
        editor.create_edit(DEFAULT_REPAIR, move |module| {
            remove_ops(analysis, module, &indexes)
        })
    };
    let mut edits = Vec::new();
    for step in 1..DEPTH_STEP_COUNT {
        edits.push(remove_matching(&|index| {
            depths[index] == max_depth * step / DEPTH_STEP_COUNT
        }));
    }
    edits.push(remove_matching(&|index| {
        analysis.get_op(index).regions.is_empty()
    }));
    edits
}

fn remove_ops(analysis: &ModuleAnalysis, module: &mut Module, indexes: &[usize]) -> bool {
    let mut ops = FxHashSet::default();
    let mut blocks = FxHashSet::default();
    for &index in indexes {
        ops.insert(analysis.preorder()[index].op);
        blocks.insert(analysis.preorder()[index].block);
    }
    for block in blocks {
        module.blocks[block].ops.retain(|op| !ops.contains(op));
    }
    !ops.is_empty()
}

/// Removes from `sorted_indexes` the symbols that the other operations reference.
fn exclude_referenced_symbols(analysis: &ModuleAnalysis, sorted_indexes: &mut Vec<usize>) {
    let get_name = |index| get_symbol_name(analysis.get_op(index));
    if sorted_indexes
        .iter()
        .all(|&index| get_name(index).is_none())
    {
        return;
    }
    let mut referenced = FxHashSet::default();
    for index in 0..analysis.op_count() {
        if sorted_indexes.binary_search(&index).is_err() {
            referenced.extend(list_symbol_references(analysis.get_op(index)));
        }
    }
    sorted_indexes.retain(|&index| get_name(index).is_none_or(|name| !referenced.contains(name)));
}
