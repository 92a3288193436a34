//! Makes an edited module valid again: defines each operand, and updates each function's type.

use rustc_hash::{FxHashMap, FxHashSet};

use super::analysis::{MAX_SEARCH_DISTANCE, ModuleAnalysis, is_constant, list_dominating_values};
use super::function_like;
use crate::mlir::{BlockId, Module, Op, OpId, ValueId, WalkEntry};

/// What replaces a value whose definition was removed. Each variant falls back to a new function
/// argument, and outside a function to an `unrealized_conversion_cast` without operands.
#[derive(Clone, Copy, PartialEq)]
pub enum Replacement {
    Argument,
    /// A copy of its definition, if that was a constant.
    OriginalConstant,
    Constant(u8),
    /// Another value of the same type.
    DominatingValue,
    /// A result of the user itself, which graph regions and unreachable blocks allow.
    OwnResult,
}

#[derive(Clone, Copy)]
pub struct RepairOptions {
    pub replacement: Replacement,
    /// Whether to remove the operations that lost their last user.
    pub eliminates_dead_ops: bool,
    /// Whether functions drop their unused arguments, and return the results that lost their last
    /// user, which a pass would otherwise delete.
    pub updates_signatures: bool,
}

impl RepairOptions {
    pub const fn with_dead_op_elimination(replacement: Replacement) -> Self {
        Self {
            replacement,
            eliminates_dead_ops: true,
            updates_signatures: true,
        }
    }

    pub const fn with_live_results(replacement: Replacement) -> Self {
        Self {
            replacement,
            eliminates_dead_ops: false,
            updates_signatures: true,
        }
    }

    pub const fn keep_signatures(self) -> Self {
        Self {
            updates_signatures: false,
            ..self
        }
    }
}

/// Repairs `module`, which is an edited copy of the module of `original`.
pub fn repair_module(original: &ModuleAnalysis, module: &mut Module, options: RepairOptions) {
    let mut preorder = module.walk_preorder();
    if options.eliminates_dead_ops && eliminate_dead_ops(original, module, &preorder) {
        preorder = module.walk_preorder();
    }
    let unreferenced_functions = function_like::list_unreferenced_functions(module, &preorder);
    let repairer = OperandRepairer {
        original,
        defined_values: collect_defined_values(module, &preorder),
        module,
        preorder: &preorder,
        unreferenced_functions: &unreferenced_functions,
        options,
        replacements: FxHashMap::default(),
        new_ops: FxHashMap::default(),
    };
    repairer.repair_operands();
    let used_values: FxHashSet<ValueId> = preorder
        .iter()
        .flat_map(|entry| &module.ops[entry.op].operands)
        .copied()
        .collect();
    for index in unreferenced_functions {
        if options.updates_signatures {
            update_signature(original, module, preorder[index].op, &used_values);
        }
        function_like::update_type(module, preorder[index].op);
    }
}

fn collect_defined_values(module: &Module, preorder: &[WalkEntry]) -> FxHashSet<ValueId> {
    let mut values = FxHashSet::default();
    for entry in preorder {
        let op = &module.ops[entry.op];
        values.extend(&op.results);
        for &block in op.regions.iter().flatten() {
            values.extend(&module.blocks[block].arguments);
        }
    }
    values
}

/// Removes the operations that lost their last user. Returns whether there were any.
fn eliminate_dead_ops(
    original: &ModuleAnalysis,
    module: &mut Module,
    preorder: &[WalkEntry],
) -> bool {
    let mut use_counts = FxHashMap::<ValueId, usize>::default();
    for entry in preorder {
        for &operand in &module.ops[entry.op].operands {
            *use_counts.entry(operand).or_default() += 1;
        }
    }
    let mut dead_ops = FxHashSet::default();
    let mut affected_blocks = FxHashSet::default();
    for (index, entry) in preorder.iter().enumerate().rev() {
        let results = &module.ops[entry.op].results;
        let is_unused = results
            .iter()
            .all(|result| use_counts.get(result).is_none_or(|&count| count == 0));
        if !is_unused || !results.iter().any(|&result| original.is_used(result)) {
            continue;
        }
        affected_blocks.insert(entry.block);
        for nested in &preorder[index..entry.subtree_end] {
            if dead_ops.insert(nested.op) {
                for &operand in &module.ops[nested.op].operands {
                    use_counts.entry(operand).and_modify(|count| *count -= 1);
                }
            }
        }
    }
    for block in affected_blocks {
        module.blocks[block].ops.retain(|op| !dead_ops.contains(op));
    }
    !dead_ops.is_empty()
}

/// Drops the unused arguments of `function`, and makes it return the results that lost their users.
fn update_signature(
    original: &ModuleAnalysis,
    module: &mut Module,
    function: OpId,
    used_values: &FxHashSet<ValueId>,
) {
    let Some(entry_block) = function_like::get_entry_block(&module.ops[function]) else {
        return;
    };
    module.blocks[entry_block]
        .arguments
        .retain(|argument| used_values.contains(argument));
    let [return_op] = function_like::list_return_ops(module, function)[..] else {
        return;
    };
    let mut unused_results = Vec::new();
    for &op in &module.blocks[entry_block].ops {
        for &result in &module.ops[op].results {
            if !used_values.contains(&result) && original.is_used(result) {
                unused_results.push(result);
            }
        }
    }
    if !unused_results.is_empty() && &*module.ops[return_op].name == "func.return" {
        module.ops[return_op].operands.extend(unused_results);
    }
}

struct OperandRepairer<'a> {
    original: &'a ModuleAnalysis,
    module: &'a mut Module,
    preorder: &'a [WalkEntry],
    /// The sorted indexes of the functions that can take more arguments.
    unreferenced_functions: &'a [usize],
    options: RepairOptions,
    defined_values: FxHashSet<ValueId>,
    /// The replacement of each undefined value, by the block that defines the replacement.
    replacements: FxHashMap<(ValueId, BlockId), ValueId>,
    /// The new operations of each block, each with the index of the operation that it precedes.
    new_ops: FxHashMap<BlockId, Vec<(usize, OpId)>>,
}

impl OperandRepairer<'_> {
    fn repair_operands(mut self) {
        // The enclosing function of each operation, if that function is unreferenced.
        let mut parent_functions: Vec<Option<usize>> = Vec::with_capacity(self.preorder.len());
        for (index, entry) in self.preorder.iter().enumerate() {
            let parent_function = match entry.parent {
                None => None,
                Some(parent) if !self.is_symbol(parent) => parent_functions[parent],
                Some(parent) => self
                    .unreferenced_functions
                    .binary_search(&parent)
                    .is_ok()
                    .then_some(parent),
            };
            parent_functions.push(parent_function);
            self.repair_op(index, parent_function);
        }
        for (block, mut ops) in self.new_ops {
            ops.extend(self.module.blocks[block].ops.iter().copied().enumerate());
            ops.sort_by_key(|(index_in_block, _)| *index_in_block);
            self.module.blocks[block].ops = ops.into_iter().map(|(_, op)| op).collect();
        }
    }

    fn is_symbol(&self, index: usize) -> bool {
        function_like::get_symbol_name(&self.module.ops[self.preorder[index].op]).is_some()
    }

    fn repair_op(&mut self, index: usize, parent_function: Option<usize>) {
        let entry = self.preorder[index];
        let operands = &self.module.ops[entry.op].operands;
        if operands
            .iter()
            .all(|operand| self.defined_values.contains(operand))
        {
            return;
        }
        let mut operands = operands.clone();
        let function = parent_function.map(|index| self.preorder[index].op);
        // The only return operation of a function drops an undefined operand instead.
        if self.options.updates_signatures
            && self.options.replacement != Replacement::DominatingValue
            && parent_function == entry.parent
            && function.is_some_and(|function| {
                function_like::list_return_ops(self.module, function) == [entry.op]
            })
        {
            operands.retain(|operand| self.defined_values.contains(operand));
        }
        for operand in &mut operands {
            if !self.defined_values.contains(operand) {
                *operand = match self.find_existing_replacement(*operand, index) {
                    Some(value) => value,
                    None => self.create_replacement(*operand, entry, function),
                };
            }
        }
        self.module.ops[entry.op].operands = operands;
    }

    fn find_existing_replacement(
        &self,
        undefined_value: ValueId,
        user_index: usize,
    ) -> Option<ValueId> {
        let user = self.preorder[user_index];
        let has_same_type = |value: &ValueId| self.module.have_same_type(*value, undefined_value);
        let preferred = match self.options.replacement {
            Replacement::DominatingValue => {
                self.find_forwarded_operand(undefined_value).or_else(|| {
                    list_dominating_values(self.module, self.preorder, user_index)
                        .find(has_same_type)
                })
            }
            Replacement::OwnResult => self.module.ops[user.op]
                .results
                .iter()
                .copied()
                .find(has_same_type),
            _ => None,
        };
        preferred.or_else(|| {
            self.replacements
                .get(&(undefined_value, user.block))
                .copied()
        })
    }

    /// Follows the original operands of the same type to a value that is still defined.
    fn find_forwarded_operand(&self, undefined_value: ValueId) -> Option<ValueId> {
        let mut value = undefined_value;
        for _ in 1..MAX_SEARCH_DISTANCE {
            let operands = &self
                .original
                .get_op(self.original.find_defining_op(value)?)
                .operands;
            value = *operands
                .iter()
                .find(|&&operand| self.module.have_same_type(operand, undefined_value))?;
            if self.defined_values.contains(&value) {
                return Some(value);
            }
        }
        None
    }

    fn create_replacement(
        &mut self,
        undefined_value: ValueId,
        user: WalkEntry,
        function: Option<OpId>,
    ) -> ValueId {
        let constant = match self.options.replacement {
            Replacement::OriginalConstant => {
                let definition = self.original.find_defining_op(undefined_value);
                definition
                    .map(|index| self.original.get_op(index))
                    .filter(|op| is_constant(op))
                    .cloned()
            }
            Replacement::Constant(number) => {
                create_constant(self.module.get_type(undefined_value), number)
            }
            _ => None,
        };
        if constant.is_none()
            && let Some(function) = function
            && let Some(entry_block) = function_like::get_entry_block(&self.module.ops[function])
        {
            return *self
                .replacements
                .entry((undefined_value, entry_block))
                .or_insert_with(|| {
                    let argument = self.module.create_value_like(undefined_value);
                    self.module.blocks[entry_block].arguments.push(argument);
                    argument
                });
        }
        // Every tool registers this cast, and it can have any result type.
        let op = constant.unwrap_or_else(|| Op::new("builtin.unrealized_conversion_cast"));
        let value = self.module.create_value_like(undefined_value);
        let op = self.module.ops.allocate(Op {
            results: vec![value],
            ..op
        });
        self.new_ops
            .entry(user.block)
            .or_default()
            .push((user.index_in_block, op));
        self.replacements
            .insert((undefined_value, user.block), value);
        value
    }
}

/// Creates an `arith.constant` with the value `number`, if `ty` has such constants.
fn create_constant(ty: &str, number: u8) -> Option<Op> {
    let is_shaped =
        (ty.starts_with("vector<") || ty.starts_with("tensor<")) && !ty.contains(['?', '*', ',']);
    let element_type = if is_shaped {
        ty.trim_end_matches('>').rsplit(['<', 'x']).next()?
    } else {
        ty
    };
    let has_width_after = |prefix: &str| {
        let width = element_type.strip_prefix(prefix);
        width.is_some_and(|width| width.starts_with(|character: char| character.is_ascii_digit()))
    };
    let literal = if has_width_after("f") || has_width_after("bf") {
        format!("{number}.0")
    } else if has_width_after("i") || ty == "index" || is_shaped && ty.ends_with("index>") {
        number.to_string()
    } else {
        return None;
    };
    let value = if is_shaped {
        format!("dense<{literal}> : {ty}")
    } else {
        format!("{literal} : {ty}")
    };
    let mut op = Op::new("arith.constant");
    op.set_attribute("value", &value);
    Some(op)
}

#[cfg(test)]
mod tests {
    use super::Replacement::*;
    use super::*;

    const FUNCTION: &str = r#""func.func"() ({
^bb0(%a: i32):
  %c = "arith.constant"() {value = 7 : i32} : () -> i32
  %n = "test.negate"(%a) : (i32) -> i32
  %s = "test.add"(%n, %c) : (i32, i32) -> i32
  "func.return"(%s) : (i32) -> ()
}) {function_type = (i32) -> i32, sym_name = "f"} : () -> ()
"#;

    /// Removes the operation `op_name` from `text`, and asserts that the repaired module has no
    /// undefined value and contains each of `expected_fragments`.
    #[track_caller]
    fn assert_repair(
        text: &str,
        op_name: &str,
        options: RepairOptions,
        expected_fragments: &[&str],
    ) {
        let original = ModuleAnalysis::new(Module::parse(text).unwrap());
        let mut module = original.module().clone();
        let entry = original
            .preorder()
            .iter()
            .find(|entry| &*module.ops[entry.op].name == op_name)
            .unwrap();
        module.blocks[entry.block].ops.remove(entry.index_in_block);
        repair_module(&original, &mut module, options);
        let repaired = module.print().text;
        assert!(Module::parse(&repaired).is_ok(), "{repaired}");
        for fragment in expected_fragments {
            assert!(
                repaired.contains(fragment),
                "expected {fragment} in\n{repaired}"
            );
        }
    }

    #[test]
    fn undefined_value_becomes_argument() {
        let options = RepairOptions::with_live_results(Argument);
        assert_repair(
            FUNCTION,
            "arith.constant",
            options,
            &["^bb0(%0: i32, %1: i32)", "(i32, i32) -> (i32),"],
        );
    }

    #[test]
    fn removed_constant_is_recreated_before_user() {
        let options = RepairOptions::with_live_results(OriginalConstant);
        assert_repair(
            FUNCTION,
            "arith.constant",
            options,
            &["%2 = \"arith.constant\"() {value = 7"],
        );
    }

    #[test]
    fn constant_replacement_drops_unused_argument() {
        let options = RepairOptions::with_live_results(Constant(1));
        assert_repair(
            FUNCTION,
            "test.negate",
            options,
            &["value = 1 : i32", "function_type = () ->"],
        );
    }

    #[test]
    fn dominating_value_prefers_operand_of_removed_op() {
        let options = RepairOptions::with_live_results(DominatingValue);
        assert_repair(FUNCTION, "test.negate", options, &["\"test.add\"(%0, %1)"]);
    }

    #[test]
    fn dead_ops_are_eliminated_transitively() {
        let options = RepairOptions::with_dead_op_elimination(Argument);
        assert_repair(
            FUNCTION,
            "test.add",
            options,
            &["({\n  \"func.return\"()", "= () -> ()"],
        );
    }

    #[test]
    fn results_without_users_are_returned() {
        let options = RepairOptions::with_live_results(Argument);
        assert_repair(
            FUNCTION,
            "test.add",
            options,
            &["\"func.return\"(%1, %2)", "(i32) -> (i32, i32)"],
        );
    }

    #[test]
    fn referenced_function_keeps_its_type() {
        let text = format!("{FUNCTION}\"test.use\"() {{callee = @f}} : () -> ()");
        let options = RepairOptions::with_live_results(Argument);
        assert_repair(
            &text,
            "test.negate",
            options,
            &["unrealized_conversion_cast", "= (i32) -> i32,"],
        );
    }

    #[test]
    fn dynamic_shape_has_no_constant() {
        assert!(create_constant("tensor<?xf32>", 0).is_none());
        let op = create_constant("tensor<2xf32>", 1).unwrap();
        assert_eq!(
            &**op.get_attribute("value").unwrap(),
            "dense<1.0> : tensor<2xf32>"
        );
    }
}
