//! Edits that keep a few instructions as the only block of a new function.

use std::cmp::Reverse;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::llvm::ir::{Block, Function, Instruction, Text};
use crate::triage::reduce::candidate::Edit;
use crate::triage::reduce::llvm_ir::analysis::{FunctionAnalysis, is_movable};
use crate::triage::reduce::llvm_ir::crash_hints::CrashHints;
use crate::triage::reduce::llvm_ir::editor::{Editor, MINIMAL_REPAIR, RepairVariant};
use crate::triage::reduce::llvm_ir::repair::{DeadResult, Replacement};
use crate::triage::reduce::llvm_ir::rewrite::create_undefined_operand;

const PARAMETERS_AND_RETURN: RepairVariant =
    RepairVariant::new(Replacement::Parameter, DeadResult::Return);
/// For targets that cannot pass the types of a slice in registers.
const LOADS_AND_STORES: RepairVariant = RepairVariant::new(Replacement::Load, DeadResult::Store);

/// The number of def-use edges that each kind of slice follows, and its repair.
const SLICE_KINDS: [(usize, RepairVariant); 5] = [
    (0, PARAMETERS_AND_RETURN),
    (0, LOADS_AND_STORES),
    (1, PARAMETERS_AND_RETURN),
    (3, PARAMETERS_AND_RETURN),
    (2, LOADS_AND_STORES),
];
/// The number of best roots whose slices of every kind precede those of the other roots.
const FAVORED_ROOT_COUNT: usize = 8;

struct Root<'a> {
    original: &'a FunctionAnalysis,
    instruction: &'a Rc<Instruction>,
    score: u8,
}

/// Keeps the backward slices of up to `root_count` instructions, the most suspicious first.
pub fn keep_slices<'a>(editor: &'a Editor, hints: &CrashHints, root_count: usize) -> Vec<Edit<'a>> {
    let mut roots = rank_roots(editor, hints);
    roots.truncate(root_count);
    let favored_count = roots
        .iter()
        .take(FAVORED_ROOT_COUNT)
        .take_while(|root| root.score > 0)
        .count();
    let (favored_roots, other_roots) = roots.split_at(favored_count);
    let mut edits = Vec::new();
    // The signature alone can cause a crash.
    if let [original] = editor.analysis().functions() {
        edits.push(keep_instructions(
            editor,
            original,
            MINIMAL_REPAIR,
            Vec::new,
        ));
    }
    for roots in [favored_roots, other_roots] {
        for (depth, variant) in SLICE_KINDS {
            for &Root {
                original,
                instruction,
                ..
            } in roots
            {
                edits.push(keep_instructions(editor, original, variant, move || {
                    collect_slice(original, instruction, depth)
                }));
            }
        }
    }
    edits
}

/// Keeps each of up to `block_count` blocks, those with the most suspicious instructions first.
pub fn keep_blocks<'a>(
    editor: &'a Editor,
    hints: &CrashHints,
    block_count: usize,
) -> Vec<Edit<'a>> {
    let mut blocks = Vec::new();
    for original in editor.analysis().functions() {
        blocks.extend(
            original
                .function()
                .blocks
                .iter()
                .map(|block| (original, block)),
        );
    }
    blocks.sort_by_cached_key(|(_, block)| {
        Reverse(
            block
                .instructions
                .iter()
                .map(|instruction| hints.score_instruction(instruction))
                .max(),
        )
    });
    let mut edits = Vec::new();
    for (original, block) in blocks.into_iter().take(block_count) {
        edits.push(keep_instructions(
            editor,
            original,
            PARAMETERS_AND_RETURN,
            || {
                block
                    .instructions
                    .iter()
                    .filter(|instruction| is_movable(instruction))
                    .cloned()
                    .collect()
            },
        ));
    }
    edits
}

/// Lists one instruction of each distinct form. Equal scores alternate between the opcodes, so
/// that a rare opcode is tested early.
fn rank_roots<'a>(editor: &'a Editor, hints: &CrashHints) -> Vec<Root<'a>> {
    let mut forms = FxHashSet::default();
    let mut opcode_counts = FxHashMap::<(u8, &str), usize>::default();
    let mut roots = Vec::new();
    for original in editor.analysis().functions() {
        for instruction in original.function().list_instructions() {
            if !is_movable(instruction) || instruction.is_debug_info() {
                continue;
            }
            let score = hints.score_instruction(instruction);
            let is_used = instruction
                .result
                .as_ref()
                .is_some_and(|result| original.is_used(result));
            if forms.insert((score, is_used, instruction.list_texts().collect::<Vec<_>>())) {
                let count = opcode_counts
                    .entry((score, instruction.opcode()))
                    .or_default();
                *count += 1;
                // A pass usually deletes an unused result before it can cause a crash.
                let is_dead =
                    instruction.result.is_some() && !is_used && instruction.opcode() != "call";
                roots.push((
                    (is_dead, Reverse(score), *count),
                    Root {
                        original,
                        instruction,
                        score,
                    },
                ));
            }
        }
    }
    roots.sort_by_key(|(rank, _)| *rank);
    roots.into_iter().map(|(_, root)| root).collect()
}

/// Returns `root` and the instructions up to `max_depth` def-use edges before it, definitions first.
fn collect_slice(
    original: &FunctionAnalysis,
    root: &Rc<Instruction>,
    max_depth: usize,
) -> Vec<Rc<Instruction>> {
    let list_definitions = |instruction: &Instruction| -> Vec<&Rc<Instruction>> {
        let definitions = instruction
            .list_used_locals()
            .filter_map(|name| original.find_definition(name));
        definitions
            .filter(|definition| is_movable(definition))
            .collect()
    };
    let mut unvisited = FxHashSet::default();
    let mut frontier = vec![root];
    for _ in 0..max_depth {
        frontier = frontier
            .into_iter()
            .flat_map(|instruction| list_definitions(instruction))
            .collect();
        frontier.retain(|&definition| {
            !Rc::ptr_eq(definition, root) && unvisited.insert(Rc::as_ptr(definition))
        });
    }
    // A depth-first postorder places each definition before its uses.
    let mut slice = Vec::new();
    let mut stack = vec![root];
    while let Some(&instruction) = stack.last() {
        match list_definitions(instruction)
            .into_iter()
            .find(|&definition| unvisited.remove(&Rc::as_ptr(definition)))
        {
            Some(definition) => stack.push(definition),
            None => slice.extend(stack.pop().cloned()),
        }
    }
    slice
}

fn keep_instructions<'a>(
    editor: &'a Editor,
    original: &'a FunctionAnalysis,
    variant: RepairVariant,
    select_instructions: impl Fn() -> Vec<Rc<Instruction>> + 'a,
) -> Edit<'a> {
    Box::new(move || {
        let analysis = editor.analysis();
        let mut name = String::from("@f");
        while analysis
            .find_symbol(&name)
            .is_some_and(|index| analysis.is_referenced(index))
        {
            name.push('f');
        }
        let old_function = original.function();
        let return_type = &old_function.return_type;
        let return_value =
            (&**return_type != "void").then(|| create_undefined_operand(return_type));
        let mut instructions = select_instructions();
        instructions.push(Instruction::create_return(return_value).into());
        let function = Function {
            name: name.into(),
            metadata: old_function.metadata.clone(),
            blocks: vec![Block {
                label: Text::from("%entry.block"),
                instructions,
            }],
            ..old_function.to_declaration()
        };
        let mut module = analysis
            .module()
            .with_symbols(vec![editor.repair_function(original, function, variant)]);
        module
            .directives
            .retain(|directive| !directive.starts_with("source_filename"));
        Some(editor.link_module(module, |_| true))
    })
}
