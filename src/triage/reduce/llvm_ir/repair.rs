//! Makes an edited function valid again.
//!
//! An edit may remove instructions, blocks and edges, but must not break the dominance of a value
//! that it keeps. The repair then updates the phis, defines each operand, and keeps results live.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::analysis::{FunctionAnalysis, is_movable};
use super::rewrite::{format_zero, repair_phis, set_return_value};
use crate::llvm::ir::{Function, Instruction, Operand, Parameter, Text, Value};

/// The maximum length of a chain of removed instructions that an operand is forwarded through.
const MAX_FORWARDING_DISTANCE: usize = 64;

/// What replaces a value whose definition was removed.
#[derive(Clone, Copy, PartialEq)]
pub enum Replacement {
    /// A new parameter, or a load if the signature is fixed.
    Parameter,
    Load,
    Zero,
    Poison,
    /// An operand of the removed instruction that has the same type, or else a parameter.
    Operand,
}

/// What happens to a result that lost its last use. A pass would delete its instruction.
#[derive(Clone, Copy, PartialEq)]
pub enum DeadResult {
    /// The function returns one such result, and stores the others.
    Return,
    Store,
    Eliminate,
    Ignore,
}

#[derive(Clone, Copy)]
pub struct RepairOptions {
    pub replacement: Replacement,
    pub dead_result: DeadResult,
    /// Whether the parameters and the return type may change.
    pub updates_signature: bool,
    /// Whether a pointer to `i8` is `ptr` instead of `i8*`.
    pub has_opaque_pointers: bool,
}

/// Repairs `function`, which is an edited copy of the function of `original`.
pub fn repair_function(
    original: &FunctionAnalysis,
    function: &mut Function,
    options: RepairOptions,
) {
    repair_phis(function);
    let mut repairer = FunctionRepairer {
        original,
        defined_values: collect_defined_values(function),
        function,
        options,
    };
    if options.updates_signature {
        repairer.drop_undefined_return_value();
    }
    if options.dead_result == DeadResult::Eliminate {
        repairer.eliminate_dead_instructions();
    }
    repairer.replace_undefined_operands();
    if matches!(options.dead_result, DeadResult::Return | DeadResult::Store) {
        repairer.use_dead_results();
    }
    if options.updates_signature {
        let use_counts = count_uses(function);
        function
            .parameters
            .retain(|parameter| use_counts.contains_key(&parameter.name));
    }
    let defined_values = collect_defined_values(function);
    function.retain_instructions(|instruction| {
        !instruction.is_debug_info()
            || instruction
                .list_used_locals()
                .all(|name| defined_values.contains(name))
    });
}

fn collect_defined_values(function: &Function) -> FxHashSet<Text> {
    let parameters = function
        .parameters
        .iter()
        .map(|parameter| parameter.name.clone());
    parameters
        .chain(
            function
                .list_instructions()
                .filter_map(|instruction| instruction.result.clone()),
        )
        .collect()
}

fn count_uses(function: &Function) -> FxHashMap<Text, usize> {
    let mut use_counts = FxHashMap::default();
    for instruction in function
        .list_instructions()
        .filter(|instruction| !instruction.is_debug_info())
    {
        for name in instruction.list_used_locals() {
            *use_counts.entry(name.clone()).or_default() += 1;
        }
    }
    use_counts
}

struct FunctionRepairer<'a> {
    original: &'a FunctionAnalysis,
    function: &'a mut Function,
    options: RepairOptions,
    defined_values: FxHashSet<Text>,
}

impl FunctionRepairer<'_> {
    fn is_undefined(&self, operand: &Operand) -> bool {
        operand
            .get_local()
            .is_some_and(|name| !self.defined_values.contains(name))
    }

    /// Makes the function return `void` if no `ret` has a defined operand.
    fn drop_undefined_return_value(&mut self) {
        let is_droppable = self
            .function
            .list_instructions()
            .filter(|instruction| instruction.opcode() == "ret")
            .all(|instruction| {
                instruction
                    .operands
                    .iter()
                    .all(|operand| self.is_undefined(operand))
            });
        if is_droppable
            && &*self.function.return_type != "void"
            && self.options.replacement != Replacement::Operand
        {
            set_return_value(self.function, None);
        }
    }

    fn eliminate_dead_instructions(&mut self) {
        let mut use_counts = count_uses(self.function);
        let mut removable = FxHashMap::<Text, Rc<Instruction>>::default();
        for instruction in self.function.list_instructions() {
            if let Some(result) = &instruction.result
                && self.original.is_used(result)
                && (is_movable(instruction) || instruction.is_phi())
            {
                removable.insert(result.clone(), instruction.clone());
            }
        }
        let mut worklist: Vec<&Text> = removable
            .keys()
            .filter(|name| !use_counts.contains_key(*name))
            .collect();
        while let Some(name) = worklist.pop() {
            self.defined_values.remove(name);
            for operand in removable[name].list_used_locals() {
                let use_count = use_counts.entry(operand.clone()).or_insert(1);
                *use_count = use_count.saturating_sub(1);
                if *use_count == 0
                    && removable.contains_key(operand)
                    && self.defined_values.contains(operand)
                {
                    worklist.push(operand);
                }
            }
        }
        let defined_values = &self.defined_values;
        self.function.retain_instructions(|instruction| {
            instruction
                .result
                .as_ref()
                .is_none_or(|name| defined_values.contains(name))
        });
    }

    fn replace_undefined_operands(&mut self) {
        let mut blocks = std::mem::take(&mut self.function.blocks);
        let mut replacements = FxHashMap::<Text, Value>::default();
        let mut loads = Vec::new();
        for instruction in blocks.iter_mut().flat_map(|block| &mut block.instructions) {
            for index in 0..instruction.operands.len() {
                let operand = &instruction.operands[index];
                if let Some(name) = operand.get_local()
                    && !self.defined_values.contains(name)
                    && !instruction.is_debug_info()
                {
                    let value = replacements.entry(name.clone()).or_insert_with(|| {
                        self.create_replacement(name, operand.ty.as_ref(), &mut loads)
                    });
                    Rc::make_mut(instruction).operands[index].value = value.clone();
                }
            }
        }
        if let Some(entry_block) = blocks.first_mut() {
            entry_block.instructions.splice(0..0, loads);
        }
        self.function.blocks = blocks;
    }

    fn create_replacement(
        &mut self,
        name: &str,
        ty: Option<&Text>,
        loads: &mut Vec<Rc<Instruction>>,
    ) -> Value {
        // Without a type, the value is a callee.
        let callee_type = self.options.has_opaque_pointers.then(|| Text::from("ptr"));
        let Some(ty) = ty.or(self.original.get_type(name)).or(callee_type.as_ref()) else {
            return Value::Constant("undef".into());
        };
        match self.options.replacement {
            _ if &**ty == "token" => Value::Constant("none".into()),
            Replacement::Zero => Value::Constant(format_zero(ty).into()),
            Replacement::Poison => Value::Constant("poison".into()),
            Replacement::Operand if let Some(value) = self.find_forwarded_operand(name, ty) => {
                value
            }
            Replacement::Parameter | Replacement::Operand if self.options.updates_signature => {
                self.add_parameter(ty.clone())
            }
            _ => {
                let result = self.create_name();
                loads.push(
                    Instruction::create_load(result.clone(), ty, self.create_address(ty)).into(),
                );
                Value::Local(result)
            }
        }
    }

    /// Follows the original operands of type `ty` to a defined value, which dominates `name`.
    fn find_forwarded_operand(&self, name: &str, ty: &Text) -> Option<Value> {
        let mut definition = self.original.find_definition(name)?;
        for _ in 0..MAX_FORWARDING_DISTANCE {
            // An incoming value of a phi need not dominate the phi.
            let is_usable = |operand: &&Operand| {
                operand.ty.as_ref() == Some(ty)
                    && (!definition.is_phi() || operand.get_local().is_none())
            };
            let operand = definition
                .operands
                .iter()
                .filter(is_usable)
                .min_by_key(|operand| operand.get_local().is_none())?;
            if !self.is_undefined(operand) {
                return Some(operand.value.clone());
            }
            definition = self.original.find_definition(operand.get_local()?)?;
        }
        None
    }

    fn create_name(&mut self) -> Text {
        let mut number = self.defined_values.len();
        loop {
            let name = Text::from(format!("%new.{number}"));
            if !self.original.is_used(&name) && self.defined_values.insert(name.clone()) {
                return name;
            }
            number += 1;
        }
    }

    fn add_parameter(&mut self, ty: Text) -> Value {
        let name = self.create_name();
        self.function.parameters.push(Parameter {
            ty,
            attributes: Text::default(),
            name: name.clone(),
        });
        Value::Local(name)
    }

    fn create_address(&mut self, pointee_type: &str) -> Operand {
        let ty: Text = if self.options.has_opaque_pointers {
            "ptr".into()
        } else {
            format!("{pointee_type}*").into()
        };
        let value = if self.options.updates_signature {
            self.add_parameter(ty.clone())
        } else {
            Value::Constant("null".into())
        };
        Operand::new(&ty, value)
    }

    /// Returns or stores each result that lost its last use.
    fn use_dead_results(&mut self) {
        let use_counts = count_uses(self.function);
        let original = self.original;
        let get_dead_result = |instruction: &Instruction| {
            let name = instruction
                .result
                .as_ref()
                .filter(|name| !use_counts.contains_key(*name))?;
            let ty = original
                .get_type(name)
                .filter(|ty| &***ty != "token" && !instruction.is_terminator())?;
            Some(Operand::new(ty, Value::Local(name.clone())))
        };
        let return_block = self.find_block_that_can_return();
        for block_index in 0..self.function.blocks.len() {
            let instructions = &self.function.blocks[block_index].instructions;
            let mut results: Vec<Operand> = instructions
                .iter()
                .filter_map(|instruction| get_dead_result(instruction))
                .collect();
            if return_block == Some(block_index)
                && let Some(result) = results.pop()
            {
                set_return_value(self.function, Some(result));
            }
            for result in results {
                let address = self.create_address(result.ty.as_deref().unwrap_or_default());
                let instructions = &mut self.function.blocks[block_index].instructions;
                instructions.insert(
                    instructions.len() - 1,
                    Instruction::create_store(result, address).into(),
                );
            }
        }
    }

    /// Returns the block of the only `ret`, if the function may start to return a value.
    fn find_block_that_can_return(&self) -> Option<usize> {
        let function = &self.function;
        let can_return = self.options.dead_result == DeadResult::Return
            && self.options.updates_signature
            && &*function.return_type == "void"
            && !function.calling_convention.contains("kernel")
            && !function
                .parameters
                .iter()
                .any(|parameter| parameter.attributes.contains("sret"));
        let mut return_blocks = (0..function.blocks.len()).filter(|&index| {
            function.blocks[index]
                .get_terminator()
                .is_some_and(|terminator| terminator.opcode() == "ret")
        });
        let first = return_blocks.next()?;
        (can_return && return_blocks.next().is_none()).then_some(first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::llvm::ir::{Module, Naming, Symbol};
    use crate::triage::reduce::llvm_ir::analysis::ModuleAnalysis;

    const FUNCTION: &str = "define noundef i8 @f(i8 %a) {
        %b = add i8 %a, 1
        #dbg_value(i8 %b, !0, !DIExpression(), !0)
        %c = mul i8 %b, 2
        ret i8 %c
    }";

    fn create_options(replacement: Replacement, dead_result: DeadResult) -> RepairOptions {
        RepairOptions {
            replacement,
            dead_result,
            updates_signature: true,
            has_opaque_pointers: true,
        }
    }

    /// Applies `change` to the function in `text`, and returns the repaired function as one line.
    fn repair(text: &str, options: RepairOptions, change: impl FnOnce(&mut Function)) -> String {
        let analysis = ModuleAnalysis::new(Module::parse(text).unwrap());
        let original = &analysis.functions()[0];
        let mut function = original.function().clone();
        change(&mut function);
        repair_function(original, &mut function, options);
        let module = analysis
            .module()
            .with_symbols(vec![Symbol::Function(function.into())]);
        module
            .print(Naming::Canonical)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn remove_opcode(opcode: &str, options: RepairOptions) -> String {
        repair(FUNCTION, options, |function| {
            function.retain_instructions(|instruction| instruction.opcode() != opcode)
        })
    }

    #[test]
    fn undefined_value_becomes_parameter_and_loses_debug_record() {
        assert_eq!(
            remove_opcode(
                "add",
                create_options(Replacement::Parameter, DeadResult::Ignore)
            ),
            "define noundef i8 @f(i8 %v0) { %v1 = mul i8 %v0, 2 ret i8 %v1 }"
        );
    }

    #[test]
    fn fixed_signature_loads_undefined_value() {
        let options = RepairOptions {
            updates_signature: false,
            ..create_options(Replacement::Parameter, DeadResult::Ignore)
        };
        assert!(
            remove_opcode("add", options)
                .contains("(i8 %v0) { %v1 = load i8, ptr null %v2 = mul i8 %v1")
        );
    }

    #[test]
    fn removed_instruction_forwards_its_operand() {
        let repaired = remove_opcode(
            "mul",
            create_options(Replacement::Operand, DeadResult::Ignore),
        );
        assert!(repaired.ends_with("ret i8 %v1 }"), "{repaired}");
    }

    #[test]
    fn dead_instructions_are_eliminated_transitively() {
        let options = create_options(Replacement::Parameter, DeadResult::Eliminate);
        assert_eq!(
            remove_opcode("mul", options),
            "define void @f() { ret void }"
        );
    }

    #[test]
    fn dead_result_is_returned_without_old_attributes() {
        let repaired = remove_opcode(
            "mul",
            create_options(Replacement::Parameter, DeadResult::Return),
        );
        assert!(
            repaired.starts_with("define i8 @f") && repaired.ends_with("ret i8 %v1 }"),
            "{repaired}"
        );
    }

    #[test]
    fn dead_result_is_stored_through_typed_pointer() {
        let options = RepairOptions {
            has_opaque_pointers: false,
            ..create_options(Replacement::Zero, DeadResult::Store)
        };
        assert!(remove_opcode("mul", options).ends_with("store i8 %v2, i8* %v1 ret void }"));
    }

    #[test]
    fn phi_loses_value_of_removed_edge() {
        let text = "define i8 @f(i1 %c) {
            a: br i1 %c, label %b, label %exit
            b: br label %exit
            exit: %p = phi i8 [ 1, %a ], [ 2, %b ]
            ret i8 %p
        }";
        let repaired = repair(
            text,
            create_options(Replacement::Zero, DeadResult::Ignore),
            |function| {
                function.blocks[0].set_terminator(Instruction::create_branch("%b".into()));
            },
        );
        assert!(repaired.contains("phi i8 [ 2, %bb1 ] ret"), "{repaired}");
    }
}
