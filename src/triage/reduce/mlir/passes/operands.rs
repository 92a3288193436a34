//! Edits that replace or remove operands, results and block arguments.

use super::segments::remove_operand;
use crate::mlir::{BlockId, Module, Op, OpId, ValueId};
use crate::triage::reduce::candidate::Edit;
use crate::triage::reduce::mlir::analysis::{ModuleAnalysis, list_dominating_values};
use crate::triage::reduce::mlir::editor::{DEFAULT_REPAIR, Editor};
use crate::triage::reduce::mlir::function_like;
use crate::triage::reduce::mlir::repair::RepairOptions;

/// For edits that change a signature themselves.
const SIGNATURE_REPAIR: RepairOptions = DEFAULT_REPAIR.keep_signatures();
/// The number of dominating values that are tried for each operand.
const MAX_ALTERNATIVE_COUNT: usize = 4;

pub fn list_edits(editor: &Editor) -> Vec<Edit<'_>> {
    let analysis = editor.analysis();
    let original = analysis.module();
    // A repair without a change removes unused arguments.
    let mut edits: Vec<Edit> = editor.create_variants(|_| true).collect();
    for (index, &entry) in analysis.preorder().iter().enumerate() {
        let op = analysis.get_op(index);
        add_operand_edits(editor, index, &mut edits);
        for offset_from_end in 1..=op.results.len() {
            edits.extend(editor.create_variants(move |module| {
                remove_carried_result(module, entry.op, offset_from_end);
                true
            }));
        }
        for &block in op.regions.iter().flatten() {
            for argument_index in 0..original.blocks[block].arguments.len() {
                edits.push(editor.create_edit(SIGNATURE_REPAIR, move |module| {
                    remove_block_argument(analysis, module, entry.op, block, argument_index)
                }));
            }
        }
        if function_like::get_entry_block(op).is_some()
            && let Some(&return_op) = function_like::list_return_ops(original, entry.op).first()
        {
            for result_index in 0..original.ops[return_op].operands.len() {
                edits.push(editor.create_edit(SIGNATURE_REPAIR, move |module| {
                    remove_function_result(analysis, module, entry.op, result_index)
                }));
            }
        }
    }
    edits
}

fn add_operand_edits<'a>(editor: &'a Editor, index: usize, edits: &mut Vec<Edit<'a>>) {
    let analysis = editor.analysis();
    let original = analysis.module();
    let op_id = analysis.preorder()[index].op;
    let op = analysis.get_op(index);
    for (operand_index, &operand) in op.operands.iter().enumerate() {
        edits.extend(editor.create_variants(move |module| {
            module.ops[op_id].operands[operand_index] = module.create_value_like(operand);
            true
        }));
        let alternatives = list_dominating_values(original, analysis.preorder(), index)
            .filter(|&value| value != operand && original.have_same_type(value, operand));
        for alternative in alternatives.take(MAX_ALTERNATIVE_COUNT) {
            edits.push(editor.create_edit(DEFAULT_REPAIR, move |module| {
                module.ops[op_id].operands[operand_index] = alternative;
                true
            }));
        }
        // An affine map fixes the operand count, and many verifiers do not check it.
        if !has_affine_attribute(op) {
            edits.push(editor.create_edit(SIGNATURE_REPAIR, move |module| {
                remove_operand(&mut module.ops[op_id], operand_index)
            }));
        }
    }
}

fn has_affine_attribute(op: &Op) -> bool {
    let mut values = op
        .attributes
        .iter()
        .filter_map(|attribute| attribute.value.as_deref());
    values.any(|value| {
        ["#map", "#set", "affine_"]
            .iter()
            .any(|prefix| value.starts_with(prefix))
    })
}

/// Removes a result, with the initial value, block arguments and yielded values that carry it.
fn remove_carried_result(module: &mut Module, op: OpId, offset_from_end: usize) {
    let results = &mut module.ops[op].results;
    let result = results.remove(results.len() - offset_from_end);
    let find_carrier = |module: &Module, values: &[ValueId]| {
        let index = values.len().checked_sub(offset_from_end)?;
        module
            .have_same_type(values[index], result)
            .then_some(index)
    };
    let mut has_block_argument = false;
    for block in module.ops[op].regions.concat() {
        if let Some(index) = find_carrier(module, &module.blocks[block].arguments) {
            module.blocks[block].arguments.remove(index);
            has_block_argument = true;
        }
        if let Some(&terminator) = module.blocks[block].ops.last()
            && let Some(index) = find_carrier(module, &module.ops[terminator].operands)
        {
            remove_operand(&mut module.ops[terminator], index);
        }
    }
    if has_block_argument && let Some(index) = find_carrier(module, &module.ops[op].operands) {
        remove_operand(&mut module.ops[op], index);
    }
}

fn list_calls(analysis: &ModuleAnalysis, function: OpId) -> impl Iterator<Item = OpId> {
    let ops = &analysis.module().ops;
    let name = function_like::get_symbol_name(&ops[function]);
    analysis
        .preorder()
        .iter()
        .map(|entry| entry.op)
        .filter(move |&op| {
            function_like::list_symbol_references(&ops[op]).any(|reference| Some(reference) == name)
        })
}

/// Removes an argument of `block`, and the operand that each call or branch passes to it.
fn remove_block_argument(
    analysis: &ModuleAnalysis,
    module: &mut Module,
    parent: OpId,
    block: BlockId,
    argument_index: usize,
) -> bool {
    let original = analysis.module();
    let offset_from_end = original.blocks[block].arguments.len() - argument_index;
    let remove_forwarded_operand = |op: &mut Op, operands_end: usize| {
        operands_end
            .checked_sub(offset_from_end)
            .is_some_and(|index| remove_operand(op, index))
    };
    module.blocks[block].arguments.remove(argument_index);
    if function_like::get_entry_block(&original.ops[parent]) == Some(block) {
        function_like::update_type(module, parent);
        return list_calls(analysis, parent).all(|call| {
            remove_forwarded_operand(&mut module.ops[call], original.ops[call].operands.len())
        });
    }
    for &predecessor in original.ops[parent].regions.iter().flatten() {
        let Some(&branch) = original.blocks[predecessor].ops.last() else {
            continue;
        };
        let mut operands_end = original.ops[branch].operands.len();
        for &successor in original.ops[branch].successors.iter().rev() {
            let argument_count = original.blocks[successor].arguments.len();
            if operands_end < argument_count {
                return false;
            }
            if successor == block {
                remove_forwarded_operand(&mut module.ops[branch], operands_end);
            }
            operands_end -= argument_count;
        }
    }
    true
}

/// Removes a result of `function` from its return operations and its calls.
fn remove_function_result(
    analysis: &ModuleAnalysis,
    module: &mut Module,
    function: OpId,
    result_index: usize,
) -> bool {
    for return_op in function_like::list_return_ops(module, function) {
        if !remove_operand(&mut module.ops[return_op], result_index) {
            return false;
        }
    }
    for call in list_calls(analysis, function) {
        if result_index >= module.ops[call].results.len() {
            return false;
        }
        module.ops[call].results.remove(result_index);
    }
    function_like::update_type(module, function);
    true
}
