//! The order of the LLVM IR passes, and the sizes at which each applies.

use std::rc::Rc;

use super::crash_hints::CrashHints;
use super::editor::{Dialect, Editor};
use super::packing::is_packable;
use super::passes::{annotations, control_flow, instructions, operands, slices, symbols, vectors};
use crate::llvm::ir::{Function, Module};
use crate::triage::reduce::candidate::{
    Candidate, Edit, Reducible, ReductionPass, list_chunk_lengths,
};

/// Up to this size, the edits of all passes form one sorted pass, so a fixpoint costs one batch.
const TINY_INSTRUCTION_COUNT: usize = 8;
/// Up to this size, every repair variant is tried.
const SMALL_INSTRUCTION_COUNT: usize = 40;
/// The number of instructions that slices start from, with and without shared processes.
const BATCHED_ROOT_COUNT: usize = 96;
const UNBATCHED_ROOT_COUNT: usize = 4;

#[derive(Clone)]
pub struct ScheduleOptions {
    pub dialect: Dialect,
    /// Whether many candidates share one process.
    pub is_batched: bool,
    pub hints: Rc<CrashHints>,
}

pub struct LlvmInput {
    editor: Editor,
    options: ScheduleOptions,
    is_batched: bool,
}

impl LlvmInput {
    pub fn new(module: Module, options: ScheduleOptions) -> Self {
        let max_count = if options.is_batched {
            SMALL_INSTRUCTION_COUNT
        } else {
            TINY_INSTRUCTION_COUNT
        };
        let uses_all_repair_variants = module.count_instructions() <= max_count;
        let editor = Editor::new(module, options.dialect, uses_all_repair_variants);
        Self {
            is_batched: options.is_batched && is_packable(editor.current().text()),
            editor,
            options,
        }
    }

    pub fn into_module(self) -> Module {
        self.editor.analysis().module().clone()
    }

    fn is_tiny(&self) -> bool {
        self.editor.current().unit_count() <= TINY_INSTRUCTION_COUNT
    }

    /// Lists the passes that keep a small part of the module, starting at what the crash names.
    pub fn list_isolation_passes(&self) -> Vec<ReductionPass<'_>> {
        let editor = &self.editor;
        let hints = &*self.options.hints;
        let root_count = if self.is_batched {
            BATCHED_ROOT_COUNT
        } else {
            UNBATCHED_ROOT_COUNT
        };
        let has_slices = !self.is_tiny();
        vec![
            ReductionPass::new("isolate the crashing function", || {
                symbols::isolate_crashing_function(editor, hints)
            }),
            ReductionPass::new("keep a slice", move || {
                slices::keep_slices(editor, hints, root_count)
            })
            .enable_if(has_slices),
            ReductionPass::new("keep a block", move || {
                slices::keep_blocks(editor, hints, root_count)
            })
            .enable_if(has_slices),
        ]
    }

    /// Lists the passes that remove symbols, blocks and instructions in chunks of halving length.
    fn list_removal_passes(&self) -> Vec<ReductionPass<'_>> {
        let editor = &self.editor;
        let module = editor.analysis().module();
        let find_max = |measure: fn(&Function) -> usize| {
            module.list_functions().map(measure).max().unwrap_or(0)
        };
        let mut passes = vec![ReductionPass::new("isolate a function", || {
            symbols::isolate_functions(editor)
        })];
        for length in list_chunk_lengths(module.symbols.len()) {
            passes.push(ReductionPass::new("remove symbols", move || {
                symbols::remove_chunks(editor, length)
            }));
        }
        for length in list_chunk_lengths(find_max(|function| function.blocks.len())) {
            passes.push(ReductionPass::new("remove blocks", move || {
                control_flow::remove_chunks(editor, length)
            }));
        }
        passes.push(ReductionPass::new("simplify branches", || {
            control_flow::simplify_branches(editor)
        }));
        for length in list_chunk_lengths(find_max(|function| function.list_instructions().count()))
        {
            passes.push(ReductionPass::new("remove instructions", move || {
                instructions::remove_chunks(editor, length)
            }));
        }
        passes.extend([
            ReductionPass::new("simplify initializers", || {
                symbols::clear_initializer_references(editor)
            }),
            ReductionPass::new("remove attributes and metadata", || {
                annotations::list_edits(editor)
            }),
            ReductionPass::new("narrow vectors", || vectors::list_edits(editor)),
            ReductionPass::new("simplify operands", || operands::list_edits(editor)),
        ]);
        passes
    }

    fn list_tiny_edits(&self) -> Vec<Edit<'_>> {
        let mut edits =
            slices::keep_slices(&self.editor, &self.options.hints, TINY_INSTRUCTION_COUNT);
        edits.extend(
            self.list_removal_passes()
                .into_iter()
                .flat_map(ReductionPass::into_edits),
        );
        edits
    }
}

impl Reducible for LlvmInput {
    const UNIT_NAME: &'static str = "instructions";

    fn get_current(&self) -> &Candidate {
        self.editor.current()
    }

    fn get_size(&self) -> usize {
        self.editor.current().unit_count()
    }

    fn list_passes(&self) -> Vec<ReductionPass<'_>> {
        let mut passes = self.list_isolation_passes();
        if self.is_tiny()
            && self.is_batched
            && self.editor.analysis().module().symbols.len() <= TINY_INSTRUCTION_COUNT
        {
            passes.push(ReductionPass::new("simplify", || self.list_tiny_edits()).sort_if(true));
        } else {
            passes.extend(self.list_removal_passes());
        }
        passes.push(ReductionPass::new("remove directives", || {
            annotations::remove_module_lines(&self.editor)
        }));
        passes
    }

    fn parse_candidate(&self, text: &str) -> Option<Self> {
        Some(Self::new(Module::parse(text).ok()?, self.options.clone()))
    }
}
