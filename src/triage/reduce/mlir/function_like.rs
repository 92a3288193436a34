//! Dialect-independent queries and updates of symbols and functions.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use crate::mlir::{Block, BlockId, Module, Op, OpId, ValueId, WalkEntry, lexer};

const TYPE_ATTRIBUTE: &str = "function_type";
const LLVM_TYPE_PREFIX: &str = "!llvm.func<";

/// Returns the name of the symbol that `op` defines, without quotes.
pub fn get_symbol_name(op: &Op) -> Option<&str> {
    Some(op.get_attribute("sym_name")?.trim_matches('"'))
}

/// Lists the names of the symbols that the attributes of `op` reference, without `@` or quotes.
pub fn list_symbol_references(op: &Op) -> impl Iterator<Item = &str> {
    op.attributes
        .iter()
        .filter_map(|attribute| attribute.value.as_deref())
        .flat_map(|value| lexer::find_identifiers(value, *b"@@"))
        .map(|(_, name)| name[1..].trim_matches('"'))
}

/// Returns the entry block of `op` if it is a function that [`update_type`] supports.
pub fn get_entry_block(op: &Op) -> Option<BlockId> {
    let ty = op.get_attribute(TYPE_ATTRIBUTE)?;
    if !ty.starts_with('(') && !ty.starts_with(LLVM_TYPE_PREFIX) {
        return None;
    }
    op.regions.first()?.first().copied()
}

/// Lists the walk indexes of the functions without references, whose types can therefore change.
pub fn list_unreferenced_functions(module: &Module, preorder: &[WalkEntry]) -> Vec<usize> {
    let ops = preorder.iter().map(|entry| &module.ops[entry.op]);
    let referenced: FxHashSet<&str> = ops.clone().flat_map(list_symbol_references).collect();
    ops.positions(|op| {
        get_entry_block(op).is_some()
            && get_symbol_name(op).is_none_or(|name| !referenced.contains(name))
    })
    .collect()
}

pub fn list_return_ops(module: &Module, function: OpId) -> Vec<OpId> {
    let blocks = module.ops[function].regions.iter().flatten();
    let terminators = blocks.filter_map(|&block| module.blocks[block].ops.last().copied());
    terminators
        .filter(|&op| module.ops[op].name.ends_with("return"))
        .collect()
}

/// Makes the type of `function` match its entry block and its first return operation.
pub fn update_type(module: &mut Module, function: OpId) {
    let Some(new_type) = compute_changed_type(module, function) else {
        return;
    };
    let op = &mut module.ops[function];
    op.attributes
        .retain(|attribute| !matches!(&*attribute.name, "arg_attrs" | "res_attrs"));
    op.set_attribute(TYPE_ATTRIBUTE, &new_type);
}

fn compute_changed_type(module: &Module, function: OpId) -> Option<String> {
    let op = &module.ops[function];
    let format_types = |values: &[ValueId]| {
        values
            .iter()
            .map(|&value| module.get_type(value))
            .join(", ")
    };
    let find_space = |text| lexer::find_balanced_end(text, |byte| byte == b' ');
    let arguments = format_types(&module.blocks[get_entry_block(op)?].arguments);
    let results = list_return_ops(module, function)
        .first()
        .map(|&op| format_types(&module.ops[op].operands));
    let old_type = op.get_attribute(TYPE_ATTRIBUTE)?;
    let new_type = match (old_type.strip_prefix(LLVM_TYPE_PREFIX), results.as_deref()) {
        (Some(_), Some("")) => format!("{LLVM_TYPE_PREFIX}void ({arguments})>"),
        (Some(_), Some(result)) => format!("{LLVM_TYPE_PREFIX}{result} ({arguments})>"),
        (Some(signature), None) => {
            format!(
                "{LLVM_TYPE_PREFIX}{} ({arguments})>",
                &signature[..find_space(signature)?]
            )
        }
        (None, Some(results)) => format!("({arguments}) -> ({results})"),
        (None, None) => format!("({arguments}){}", &old_type[find_space(old_type)?..]),
    };
    // The parentheses around a single result are optional.
    let is_changed = new_type.replace(['(', ')'], "") != old_type.replace(['(', ')'], "");
    is_changed.then_some(new_type)
}

/// Creates a `func.func` whose body is `ops`.
pub fn create_function(module: &mut Module, name: &str, mut ops: Vec<OpId>) -> OpId {
    ops.push(module.ops.allocate(Op::new("func.return")));
    let body = module.blocks.allocate(Block {
        arguments: Vec::new(),
        ops,
    });
    let mut function = Op {
        regions: vec![vec![body]],
        ..Op::new("func.func")
    };
    function.set_attribute(TYPE_ATTRIBUTE, "() -> ()");
    function.set_attribute("sym_name", &format!("\"{name}\""));
    module.ops.allocate(function)
}
