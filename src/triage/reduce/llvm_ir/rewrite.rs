//! Function updates that both the repair and the passes use.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::llvm::ir::{Function, Instruction, Operand, Text, Value};

/// Returns the conventional spelling of the null value of `ty`.
pub fn format_zero(ty: &str) -> &'static str {
    match ty {
        "i1" => "false",
        "half" | "bfloat" | "float" | "double" => "0.0",
        _ if ty.starts_with("ptr") || ty.ends_with('*') => "null",
        _ if ty.starts_with('i') => "0",
        _ if ty.starts_with("target") => "poison",
        _ => "zeroinitializer",
    }
}

/// Returns a local value that nothing defines, for the repair to replace.
pub fn create_undefined_operand(ty: &Text) -> Operand {
    // The name is distinct for each type, and is not valid in LLVM IR.
    Operand::new(ty, Value::Local(format!("?{ty}").into()))
}

/// Makes `function` return `value`, or nothing, from each `ret`.
pub fn set_return_value(function: &mut Function, value: Option<Operand>) {
    function.return_type = value
        .as_ref()
        .and_then(|value| value.ty.clone())
        .unwrap_or_else(|| "void".into());
    function.return_attributes = Text::default();
    for parameter in &mut function.parameters {
        if parameter.attributes.contains("returned") {
            parameter.attributes = Text::default();
        }
    }
    for instruction in function
        .list_instructions_mut()
        .filter(|instruction| instruction.opcode() == "ret")
    {
        *instruction = Instruction::create_return(value.clone()).into();
    }
}

/// Gives each phi exactly one incoming value for each edge to its block.
pub fn repair_phis(function: &mut Function) {
    let mut predecessors = FxHashMap::<Text, Vec<Text>>::default();
    for block in &function.blocks {
        for successor in block.get_successors() {
            predecessors
                .entry(successor.clone())
                .or_default()
                .push(block.label.clone());
        }
    }
    for block in &mut function.blocks {
        let Some(labels) = predecessors.get(&block.label) else {
            block
                .instructions
                .retain(|instruction| !instruction.is_phi());
            continue;
        };
        for phi in block.list_phis_mut() {
            let Some(ty) = phi.operands.first().and_then(|operand| operand.ty.clone()) else {
                continue;
            };
            // The first entry for a block takes precedence.
            let incoming: FxHashMap<_, _> = phi.labels.iter().zip(&phi.operands).rev().collect();
            let is_valid = labels.len() == phi.labels.len()
                && incoming.len() == labels.len()
                && labels.iter().all(|label| incoming.contains_key(label))
                && labels
                    .array_windows()
                    .all(|[first, second]| first != second);
            if is_valid {
                continue;
            }
            let get_operand = |label| {
                incoming
                    .get(label)
                    .map_or_else(|| create_undefined_operand(&ty), |&operand| operand.clone())
            };
            let operands = labels.iter().map(get_operand).collect();
            let phi = Rc::make_mut(phi);
            phi.operands = operands;
            phi.labels = labels.clone();
        }
    }
}
