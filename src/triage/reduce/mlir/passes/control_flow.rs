//! Edits that inline regions and calls, simplify branches and remove blocks.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::mlir::{BlockId, Module, Op, OpId, ValueId, WalkEntry};
use crate::triage::reduce::candidate::Edit;
use crate::triage::reduce::mlir::analysis::ModuleAnalysis;
use crate::triage::reduce::mlir::editor::Editor;
use crate::triage::reduce::mlir::function_like;

pub fn list_edits(editor: &Editor) -> Vec<Edit<'_>> {
    let analysis = editor.analysis();
    let mut edits = Vec::new();
    for (index, &entry) in analysis.preorder().iter().enumerate() {
        let op = analysis.get_op(index);
        for (region_index, region) in op.regions.iter().enumerate() {
            if !region.is_empty() {
                add_region_edits(editor, entry, region_index, &mut edits);
            }
        }
        if let Some(parent) = entry.parent {
            for &successor in &op.successors {
                add_branch_edits(
                    editor,
                    entry,
                    analysis.preorder()[parent].op,
                    successor,
                    &mut edits,
                );
            }
            if let Some(callee) = find_callee(analysis, index) {
                edits.extend(
                    editor.create_variants(move |module| {
                        inline_call(analysis, module, entry, callee)
                    }),
                );
            }
        }
    }
    edits
}

fn add_region_edits<'a>(
    editor: &'a Editor,
    entry: WalkEntry,
    region_index: usize,
    edits: &mut Vec<Edit<'a>>,
) {
    let analysis = editor.analysis();
    let region = &analysis.module().ops[entry.op].regions[region_index];
    for &block in region {
        edits.extend(editor.create_variants(move |module| {
            inline_block(analysis, module, entry, block);
            true
        }));
    }
    edits.extend(editor.create_variants(move |module| {
        let op = &mut module.ops[entry.op];
        op.regions[region_index].clear();
        // A function declaration must be private.
        if &*op.name == "func.func" && function_like::get_symbol_name(op).is_some() {
            op.set_attribute("sym_visibility", "\"private\"");
        }
        true
    }));
    if region.len() > 1 {
        edits.extend(editor.create_variants(move |module| {
            remove_unreachable_blocks(module, entry.op);
            true
        }));
        for block_index in 0..region.len() {
            edits.extend(editor.create_variants(move |module| {
                bypass_block(module, entry.op, region_index, block_index)
            }));
        }
    }
}

/// Adds edits that merge `target` into the branch's block, branch only to `target`, or return.
fn add_branch_edits<'a>(
    editor: &'a Editor,
    branch: WalkEntry,
    parent: OpId,
    target: BlockId,
    edits: &mut Vec<Edit<'a>>,
) {
    let analysis = editor.analysis();
    if target != branch.block {
        edits.extend(editor.create_variants(move |module| {
            let ops = std::mem::take(&mut module.blocks[target].ops);
            splice_ops(module, branch, ops);
            let original = analysis.module();
            let replacements = zip_from_end(
                &original.blocks[target].arguments,
                &original.ops[branch.op].operands,
            );
            replace_uses(analysis, module, replacements);
            remove_unreachable_blocks(module, parent);
            true
        }));
    }
    for removes_unreachable_blocks in [true, false] {
        edits.extend(editor.create_variants(move |module| {
            let is_llvm_dialect = module.ops[branch.op].name.starts_with("llvm.");
            let name = if is_llvm_dialect { "llvm.br" } else { "cf.br" };
            let operands =
                create_undefined_values(module, &analysis.module().blocks[target].arguments);
            module.ops[branch.op] = Op {
                operands,
                successors: vec![target],
                ..Op::new(name)
            };
            if removes_unreachable_blocks {
                remove_unreachable_blocks(module, parent);
            }
            true
        }));
    }
    edits.extend(editor.create_variants(move |module| {
        let Some(&return_op) = function_like::list_return_ops(module, parent).first() else {
            return false;
        };
        let return_op = &analysis.module().ops[return_op];
        let operands = create_undefined_values(module, &return_op.operands);
        module.ops[branch.op] = Op {
            operands,
            ..return_op.clone()
        };
        true
    }));
}

fn create_undefined_values(module: &mut Module, prototypes: &[ValueId]) -> Vec<ValueId> {
    prototypes
        .iter()
        .map(|&value| module.create_value_like(value))
        .collect()
}

/// Returns the function that the operation `index` calls, unless the call is recursive.
fn find_callee(analysis: &ModuleAnalysis, index: usize) -> Option<usize> {
    let name = analysis
        .get_op(index)
        .get_attribute("callee")?
        .strip_prefix('@')?;
    let callee = *analysis.find_symbols(name.trim_matches('"')).first()?;
    (!analysis.get_subtree(callee).contains(&index)).then_some(callee)
}

/// Moves the body of the function `callee` to `call`, and removes the function.
fn inline_call(
    analysis: &ModuleAnalysis,
    module: &mut Module,
    call: WalkEntry,
    callee: usize,
) -> bool {
    let Some(entry_block) = function_like::get_entry_block(analysis.get_op(callee)) else {
        return false;
    };
    inline_block(analysis, module, call, entry_block);
    let function = analysis.preorder()[callee];
    module.blocks[function.block]
        .ops
        .retain(|&op| op != function.op);
    true
}

/// Replaces the operation `entry` with the operations of `block`.
fn inline_block(analysis: &ModuleAnalysis, module: &mut Module, entry: WalkEntry, block: BlockId) {
    let op = &analysis.module().ops[entry.op];
    let mut body = module.blocks[block].clone();
    let mut replacements = zip_from_end(&body.arguments, &op.operands);
    if let Some(terminator) = analysis.find_terminator(block) {
        body.ops.pop();
        replacements.extend(zip_from_end(
            &op.results,
            &analysis.get_op(terminator).operands,
        ));
    }
    splice_ops(module, entry, body.ops);
    replace_uses(analysis, module, replacements);
}

fn splice_ops(module: &mut Module, replaced: WalkEntry, ops: Vec<OpId>) {
    let index = replaced.index_in_block;
    module.blocks[replaced.block].ops.splice(index..=index, ops);
}

/// Aligns the lists at their ends, where loops, branches and calls have their forwarded operands.
fn zip_from_end(old_values: &[ValueId], new_values: &[ValueId]) -> FxHashMap<ValueId, ValueId> {
    old_values
        .iter()
        .rev()
        .copied()
        .zip(new_values.iter().rev().copied())
        .collect()
}

fn replace_uses(
    analysis: &ModuleAnalysis,
    module: &mut Module,
    mut replacements: FxHashMap<ValueId, ValueId>,
) {
    replacements.retain(|&old_value, new_value| module.have_same_type(old_value, *new_value));
    for (&old_value, new_value) in &replacements {
        // A result can be replaced by a block argument that is itself replaced.
        let new_value = *replacements.get(new_value).unwrap_or(new_value);
        for &user in analysis.get_users(old_value) {
            for operand in &mut module.ops[analysis.preorder()[user].op].operands {
                if *operand == old_value {
                    *operand = new_value;
                }
            }
        }
    }
}

fn remove_unreachable_blocks(module: &mut Module, op: OpId) {
    let mut worklist: Vec<BlockId> = module.ops[op]
        .regions
        .iter()
        .filter_map(|region| region.first().copied())
        .collect();
    let mut reachable = FxHashSet::default();
    while let Some(block) = worklist.pop() {
        if reachable.insert(block) {
            for &op in &module.blocks[block].ops {
                worklist.extend(&module.ops[op].successors);
            }
        }
    }
    for region in &mut module.ops[op].regions {
        region.retain(|block| reachable.contains(block));
    }
}

/// Removes a block, and redirects the branches to it to its first successor.
fn bypass_block(module: &mut Module, op: OpId, region_index: usize, block_index: usize) -> bool {
    let removed = module.ops[op].regions[region_index].remove(block_index);
    let terminator = module.blocks[removed].ops.last();
    let next_block =
        terminator.and_then(|&terminator| module.ops[terminator].successors.first().copied());
    for block in module.ops[op].regions[region_index].clone() {
        let Some(&branch) = module.blocks[block].ops.last() else {
            continue;
        };
        while let Some(index) = module.ops[branch]
            .successors
            .iter()
            .position(|&successor| successor == removed)
        {
            match next_block {
                Some(next_block) if next_block != removed => {
                    module.ops[branch].successors[index] = next_block
                }
                _ => return false,
            }
        }
    }
    true
}
