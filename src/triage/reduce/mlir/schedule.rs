//! The order of the MLIR passes, and the sizes at which each applies.

use super::analysis::ModuleAnalysis;
use super::editor::Editor;
use super::passes::{attributes, control_flow, isolate, operands, remove_ops, shapes};
use crate::mlir::Module;
use crate::triage::reduce::candidate::{
    Candidate, Edit, Reducible, ReductionPass, list_chunk_lengths,
};

/// Up to this size, all structural edits form one sorted pass.
const TINY_OP_COUNT: usize = 12;
/// Up to this size, every slice and every repair variant is tried.
const SMALL_OP_COUNT: usize = 100;
/// Up to this size, isolating each operation costs less than halving the module again.
const MEDIUM_OP_COUNT: usize = 2500;

#[derive(Clone, Copy)]
pub struct ScheduleOptions {
    /// Whether many candidates share one process.
    pub is_batched: bool,
    /// Nesting depth alone can cause a stack overflow, and then single operations do not matter.
    pub is_stack_overflow: bool,
}

pub struct MlirInput {
    editor: Editor,
    options: ScheduleOptions,
}

impl MlirInput {
    pub fn new(module: Module, options: ScheduleOptions) -> Self {
        let analysis = ModuleAnalysis::new(module);
        let small_op_count = if options.is_batched {
            SMALL_OP_COUNT
        } else {
            TINY_OP_COUNT
        };
        let uses_all_repair_variants = analysis.op_count() <= small_op_count;
        Self {
            editor: Editor::new(analysis, uses_all_repair_variants),
            options,
        }
    }

    fn list_isolation_passes(&self) -> Vec<ReductionPass<'_>> {
        let editor = &self.editor;
        let op_count = self.get_size();
        let (is_medium, is_small) = if self.options.is_batched {
            (op_count <= MEDIUM_OP_COUNT, op_count <= SMALL_OP_COUNT)
        } else {
            (op_count <= 2 * TINY_OP_COUNT, op_count <= TINY_OP_COUNT)
        };
        vec![
            ReductionPass::new("keep a chunk", || isolate::keep_chunks(editor, 16))
                .enable_if(!is_medium),
            ReductionPass::new("isolate an op", || isolate::keep_single_ops(editor))
                .enable_if(is_medium)
                .sort_if(true),
            ReductionPass::new("keep a chunk", || isolate::keep_chunks(editor, 6))
                .enable_if(!is_small)
                .sort_if(op_count <= MEDIUM_OP_COUNT),
            ReductionPass::new("keep a slice", || isolate::keep_slices(editor))
                .enable_if(is_small)
                .sort_if(true),
            ReductionPass::new("truncate nesting", || remove_ops::truncate_nesting(editor)),
        ]
    }

    fn list_removal_passes(&self) -> Vec<ReductionPass<'_>> {
        let editor = &self.editor;
        let op_count = self.get_size();
        let is_tiny = op_count <= TINY_OP_COUNT;
        let includes_details = !self.options.is_stack_overflow || op_count <= SMALL_OP_COUNT;
        let mut passes = vec![
            ReductionPass::new("simplify", || list_structural_edits(editor)).enable_if(is_tiny),
        ];
        for length in list_chunk_lengths(op_count) {
            let pass = ReductionPass::new("remove ops", move || {
                remove_ops::remove_chunks(editor, length)
            });
            passes.push(pass.enable_if(!is_tiny && (includes_details || length * 64 >= op_count)));
        }
        passes.extend([
            ReductionPass::new("simplify control flow", || control_flow::list_edits(editor))
                .enable_if(!is_tiny && includes_details),
            ReductionPass::new("simplify operands", || operands::list_edits(editor))
                .enable_if(!is_tiny && includes_details),
            ReductionPass::new("simplify attributes and shapes", || {
                let mut edits = attributes::list_edits(editor);
                edits.extend(shapes::list_edits(editor));
                edits
            })
            .enable_if(includes_details),
        ]);
        passes
            .into_iter()
            .map(|pass| pass.sort_if(op_count <= 2 * TINY_OP_COUNT))
            .collect()
    }
}

fn list_structural_edits(editor: &Editor) -> Vec<Edit<'_>> {
    let mut edits = Vec::new();
    for length in 1..editor.analysis().op_count().min(4) {
        edits.extend(remove_ops::remove_chunks(editor, length));
    }
    edits.extend(control_flow::list_edits(editor));
    edits.extend(operands::list_edits(editor));
    edits
}

impl Reducible for MlirInput {
    const UNIT_NAME: &'static str = "ops";

    fn get_current(&self) -> &Candidate {
        self.editor.current()
    }

    fn get_size(&self) -> usize {
        self.editor.analysis().op_count()
    }

    fn list_passes(&self) -> Vec<ReductionPass<'_>> {
        let mut passes = self.list_isolation_passes();
        passes.extend(self.list_removal_passes());
        passes
    }

    fn parse_candidate(&self, text: &str) -> Option<Self> {
        Some(Self::new(Module::parse(text).ok()?, self.options))
    }
}
