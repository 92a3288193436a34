//! Edits that replace operands, and simplify signatures and function names.

use std::rc::Rc;

use crate::llvm::ir::{Function, Operand, Text, Value};
use crate::triage::reduce::candidate::Edit;
use crate::triage::reduce::llvm_ir::analysis::FunctionAnalysis;
use crate::triage::reduce::llvm_ir::editor::{Editor, MINIMAL_REPAIR, RepairVariant};
use crate::triage::reduce::llvm_ir::repair::{DeadResult, Replacement};
use crate::triage::reduce::llvm_ir::rewrite::{
    create_undefined_operand, format_zero, set_return_value,
};

const PRUNING_REPAIR: RepairVariant =
    RepairVariant::new(Replacement::Parameter, DeadResult::Eliminate);

pub fn list_edits(editor: &Editor) -> Vec<Edit<'_>> {
    let mut edits = Vec::new();
    for original in editor.analysis().functions() {
        if !original.is_referenced() {
            add_signature_edits(editor, original, &mut edits);
        }
        for (instruction_index, instruction) in original.function().list_instructions().enumerate()
        {
            if instruction.is_debug_info() {
                continue;
            }
            for (operand_index, operand) in instruction.operands.iter().enumerate() {
                // The mask of a shuffle must be a constant.
                let can_be_local = instruction.opcode() != "shufflevector" || operand_index < 2;
                for value in list_simpler_values(original, operand, can_be_local) {
                    edits.push(
                        editor.create_edit(original, PRUNING_REPAIR, move |function| {
                            replace_operand(function, instruction_index, operand_index, &value)
                        }),
                    );
                }
            }
        }
    }
    edits
}

fn add_signature_edits<'a>(
    editor: &'a Editor,
    original: &'a FunctionAnalysis,
    edits: &mut Vec<Edit<'a>>,
) {
    // A repair without a change removes all unused parameters.
    edits.push(editor.create_edit(original, PRUNING_REPAIR, |_| true));
    edits.extend(editor.create_variants(original, |function| {
        set_return_value(function, None);
        true
    }));
    for index in (0..original.function().parameters.len()).rev() {
        edits.push(
            editor.create_edit(original, MINIMAL_REPAIR, move |function| {
                function.parameters.remove(index);
                true
            }),
        );
    }
    edits.push(editor.create_edit(original, MINIMAL_REPAIR, |function| {
        std::mem::take(&mut function.is_variadic)
    }));
    edits.push(editor.create_edit(original, MINIMAL_REPAIR, |function| {
        function.clauses = Text::default();
        !function.blocks.iter().any(|block| block.is_exception_pad())
    }));
    if editor.analysis().find_symbol("@f").is_none()
        && !original.function().clauses.contains("comdat")
    {
        edits.push(editor.create_edit(original, MINIMAL_REPAIR, |function| {
            function.name = "@f".into();
            true
        }));
    }
}

/// A scalar literal is not replaced, because it can be an immediate argument or a switch case.
fn list_simpler_values(
    original: &FunctionAnalysis,
    operand: &Operand,
    can_be_local: bool,
) -> Vec<Value> {
    let Some(ty) = operand.ty.as_ref().filter(|ty| &***ty != "token") else {
        return Vec::new();
    };
    if let Value::Constant(text) = &operand.value
        && !text.contains(['@', ' '])
    {
        return Vec::new();
    }
    let mut values = vec![
        Value::Constant(format_zero(ty).into()),
        Value::Constant("poison".into()),
    ];
    if can_be_local {
        let parameters = &original.function().parameters;
        let existing = parameters.iter().find(|parameter| parameter.ty == *ty);
        values.extend(existing.map(|parameter| Value::Local(parameter.name.clone())));
        values.push(create_undefined_operand(ty).value);
    }
    values.retain(|value| *value != operand.value);
    values
}

/// Replaces an operand. A phi must have one value for all edges from the same block.
fn replace_operand(
    function: &mut Function,
    instruction_index: usize,
    operand_index: usize,
    value: &Value,
) -> bool {
    let Some(instruction) = function.list_instructions_mut().nth(instruction_index) else {
        return false;
    };
    let instruction = Rc::make_mut(instruction);
    for index in 0..instruction.operands.len() {
        if index == operand_index
            || instruction.is_phi()
                && instruction.labels[index] == instruction.labels[operand_index]
        {
            instruction.operands[index].value = value.clone();
        }
    }
    true
}
