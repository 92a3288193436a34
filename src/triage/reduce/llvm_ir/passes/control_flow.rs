//! Edits that remove and merge blocks, and simplify terminators.
//!
//! Each edit only removes or contracts edges, so every remaining definition still dominates its
//! uses.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::llvm::ir::{Block, Function, Instruction, Text, Value};
use crate::triage::reduce::candidate::{Edit, list_chunk_lengths, list_chunks};
use crate::triage::reduce::llvm_ir::analysis::FunctionAnalysis;
use crate::triage::reduce::llvm_ir::editor::{Editor, MINIMAL_REPAIR};
use crate::triage::reduce::llvm_ir::rewrite::create_undefined_operand;

/// Removes each chunk of `length` blocks, and redirects the edges to them.
pub fn remove_chunks(editor: &Editor, length: usize) -> Vec<Edit<'_>> {
    let mut edits = Vec::new();
    for original in editor.analysis().functions() {
        for chunk in list_chunks(original.function().blocks.len(), length) {
            edits.extend(editor.create_variants(original, move |function| {
                bypass_blocks(function, chunk.clone())
            }));
        }
    }
    edits
}

/// Merges blocks, and replaces each terminator with a return or with a branch to one successor.
pub fn simplify_branches(editor: &Editor) -> Vec<Edit<'_>> {
    let mut edits = Vec::new();
    for original in editor.analysis().functions() {
        let block_count = original.function().blocks.len();
        edits.push(
            editor.create_edit(original, MINIMAL_REPAIR, move |function| {
                merge_blocks(function, 0..block_count)
            }),
        );
        for index in 0..block_count {
            add_terminator_edits(editor, original, index, &mut edits);
        }
    }
    edits
}

fn add_terminator_edits<'a>(
    editor: &'a Editor,
    original: &'a FunctionAnalysis,
    index: usize,
    edits: &mut Vec<Edit<'a>>,
) {
    let Some(terminator) = original.function().blocks[index].get_terminator() else {
        return;
    };
    if terminator.opcode() == "ret" {
        return;
    }
    edits.extend(editor.create_variants(original, move |function| {
        let terminator = create_return(function);
        replace_terminator(function, index, terminator)
    }));
    if terminator.labels.len() == 1 {
        edits.push(
            editor.create_edit(original, MINIMAL_REPAIR, move |function| {
                merge_blocks(function, index..index + 1)
            }),
        );
        return;
    }
    // The second label of an invoke is an exception pad, which no branch may target.
    let target_count = if terminator.opcode() == "invoke" {
        1
    } else {
        terminator.labels.len()
    };
    for target in terminator.labels.iter().take(target_count).unique() {
        edits.extend(editor.create_variants(original, move |function| {
            replace_terminator(function, index, Instruction::create_branch(target.clone()))
        }));
    }
    if terminator.opcode() == "switch" {
        let case_count = terminator.labels.len().saturating_sub(1);
        for chunk in list_chunk_lengths(case_count)
            .into_iter()
            .flat_map(|length| list_chunks(case_count, length))
        {
            edits.push(
                editor.create_edit(original, MINIMAL_REPAIR, move |function| {
                    let switch = terminator.retain_cases(|case| !chunk.contains(&case));
                    switch.is_some_and(|switch| replace_terminator(function, index, switch))
                }),
            );
        }
    }
}

fn create_return(function: &Function) -> Instruction {
    let ty = &function.return_type;
    Instruction::create_return((&**ty != "void").then(|| create_undefined_operand(ty)))
}

/// Replaces the terminator of block `index`. An invoke remains as a call.
fn replace_terminator(function: &mut Function, index: usize, terminator: Instruction) -> bool {
    let block = &mut function.blocks[index];
    let call = block
        .get_terminator()
        .and_then(|old_terminator| old_terminator.convert_to_call());
    block.set_terminator(terminator);
    if let Some(call) = call {
        block
            .instructions
            .insert(block.instructions.len() - 1, call.into());
    }
    remove_unreachable_blocks(function);
    true
}

fn index_blocks(function: &Function) -> FxHashMap<Text, usize> {
    function
        .blocks
        .iter()
        .map(|block| block.label.clone())
        .zip(0..)
        .collect()
}

fn remove_unreachable_blocks(function: &mut Function) {
    let indexes = index_blocks(function);
    let mut is_reachable = vec![false; function.blocks.len()];
    let mut worklist = vec![0];
    while let Some(index) = worklist.pop() {
        if !std::mem::replace(&mut is_reachable[index], true) {
            worklist.extend(
                function.blocks[index]
                    .get_successors()
                    .iter()
                    .filter_map(|label| indexes.get(label)),
            );
        }
    }
    function
        .blocks
        .retain(|block| is_reachable[indexes[&block.label]]);
}

/// Redirects each edge into the blocks `chunk` to the nearest block after them. If there is none,
/// the target of the edge only returns. The entry block and exception pads remain.
fn bypass_blocks(function: &mut Function, chunk: Range<usize>) -> bool {
    let indexes = index_blocks(function);
    let old_blocks = function.blocks.clone();
    let is_removed =
        |index: usize| index > 0 && chunk.contains(&index) && !old_blocks[index].is_exception_pad();
    if !chunk.clone().any(is_removed) {
        return false;
    }
    let mut exit_block = None;
    for (source, block) in old_blocks
        .iter()
        .enumerate()
        .filter(|(index, _)| !is_removed(*index))
    {
        for (label_index, label) in block.get_successors().iter().enumerate() {
            let Some(&first) = indexes.get(label).filter(|&&index| is_removed(index)) else {
                continue;
            };
            let target = match find_exit_edge(&old_blocks, &indexes, first, is_removed) {
                Some((last, target)) => {
                    copy_incoming_values(
                        &mut function.blocks[target],
                        &old_blocks[last].label,
                        &block.label,
                    );
                    target
                }
                None => *exit_block.get_or_insert(first),
            };
            if let Some(terminator) = function.blocks[source].instructions.last_mut() {
                Rc::make_mut(terminator).labels[label_index] = old_blocks[target].label.clone();
            }
        }
    }
    if let Some(index) = exit_block {
        function.blocks[index].instructions = vec![create_return(function).into()];
    }
    remove_unreachable_blocks(function);
    true
}

/// Returns the source and the target of the nearest edge from `first` out of the removed blocks.
fn find_exit_edge(
    blocks: &[Block],
    indexes: &FxHashMap<Text, usize>,
    first: usize,
    is_removed: impl Fn(usize) -> bool,
) -> Option<(usize, usize)> {
    let mut visited = FxHashSet::from_iter([first]);
    let mut queue = VecDeque::from([first]);
    while let Some(source) = queue.pop_front() {
        for &target in blocks[source]
            .get_successors()
            .iter()
            .filter_map(|label| indexes.get(label))
        {
            if is_removed(target) {
                queue.extend(visited.insert(target).then_some(target));
            } else if !blocks[target].is_exception_pad() {
                return Some((source, target));
            }
        }
    }
    None
}

/// Gives each phi of `block` the same value for `new_predecessor` as for `old_predecessor`.
fn copy_incoming_values(block: &mut Block, old_predecessor: &Text, new_predecessor: &Text) {
    for phi in block.list_phis_mut() {
        if let Some(index) = phi.labels.iter().position(|label| label == old_predecessor) {
            let phi = Rc::make_mut(phi);
            phi.operands.push(phi.operands[index].clone());
            phi.labels.push(new_predecessor.clone());
        }
    }
}

/// Appends to each of the blocks `sources` its only successor, if that has no other predecessor.
fn merge_blocks(function: &mut Function, sources: Range<usize>) -> bool {
    let indexes = index_blocks(function);
    let predecessor_counts = function
        .blocks
        .iter()
        .flat_map(Block::get_successors)
        .cloned()
        .counts();
    let mut phi_values = FxHashMap::<Text, Value>::default();
    let mut has_changed = false;
    for source in sources {
        while let Some(terminator) = function.blocks[source].get_terminator()
            && let ("br", [label]) = (terminator.opcode(), &terminator.labels[..])
            && let Some(&target) = indexes
                .get(label)
                .filter(|&&target| target != source && target > 0)
            && predecessor_counts[label] == 1
        {
            function.blocks[source].instructions.pop();
            for instruction in std::mem::take(&mut function.blocks[target].instructions) {
                match (&instruction.result, instruction.operands.first()) {
                    (Some(result), Some(operand)) if instruction.is_phi() => {
                        let value = operand
                            .get_local()
                            .and_then(|name| phi_values.get(name))
                            .unwrap_or(&operand.value);
                        phi_values.insert(result.clone(), value.clone());
                    }
                    _ => function.blocks[source].instructions.push(instruction),
                }
            }
            let (old_label, new_label) = (
                function.blocks[target].label.clone(),
                function.blocks[source].label.clone(),
            );
            for successor in function.blocks[source].get_successors().to_vec() {
                if let Some(&index) = indexes.get(&successor) {
                    copy_incoming_values(&mut function.blocks[index], &old_label, &new_label);
                }
            }
            has_changed = true;
        }
    }
    function
        .blocks
        .retain(|block| !block.instructions.is_empty());
    for instruction in function.list_instructions_mut() {
        for index in 0..instruction.operands.len() {
            if let Some(value) = instruction.operands[index]
                .get_local()
                .and_then(|name| phi_values.get(name))
            {
                Rc::make_mut(instruction).operands[index].value = value.clone();
            }
        }
    }
    has_changed
}
