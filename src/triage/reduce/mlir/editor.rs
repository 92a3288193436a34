//! Turns a change of the module into edits: copy, change, repair, print.

use super::analysis::ModuleAnalysis;
use super::repair::{RepairOptions, Replacement, repair_module};
use crate::mlir::Module;
use crate::triage::reduce::candidate::{Candidate, Edit};

pub const DEFAULT_REPAIR: RepairOptions =
    RepairOptions::with_dead_op_elimination(Replacement::OriginalConstant);

/// Ordered by how often they preserve a crash.
const REPAIR_VARIANTS: [RepairOptions; 8] = [
    DEFAULT_REPAIR,
    RepairOptions::with_live_results(Replacement::OriginalConstant),
    RepairOptions::with_live_results(Replacement::DominatingValue).keep_signatures(),
    RepairOptions::with_dead_op_elimination(Replacement::Argument),
    RepairOptions::with_dead_op_elimination(Replacement::DominatingValue),
    RepairOptions::with_dead_op_elimination(Replacement::Constant(0)),
    RepairOptions::with_dead_op_elimination(Replacement::Constant(1)),
    RepairOptions::with_dead_op_elimination(Replacement::OwnResult),
];
/// The number of variants that a large module uses.
const COMMON_VARIANT_COUNT: usize = 3;

pub struct Editor {
    analysis: ModuleAnalysis,
    current: Candidate,
    repair_variants: &'static [RepairOptions],
}

impl Editor {
    pub fn new(analysis: ModuleAnalysis, uses_all_repair_variants: bool) -> Self {
        let variant_count = if uses_all_repair_variants {
            REPAIR_VARIANTS.len()
        } else {
            COMMON_VARIANT_COUNT
        };
        Self {
            current: print_candidate(analysis.module()),
            analysis,
            repair_variants: &REPAIR_VARIANTS[..variant_count],
        }
    }

    pub fn analysis(&self) -> &ModuleAnalysis {
        &self.analysis
    }

    pub fn current(&self) -> &Candidate {
        &self.current
    }

    /// Creates an edit that applies `change`, which returns `false` if it does not apply.
    pub fn create_edit<'a>(
        &'a self,
        options: RepairOptions,
        change: impl Fn(&mut Module) -> bool + 'a,
    ) -> Edit<'a> {
        Box::new(move || {
            let mut module = self.analysis.module().clone();
            if !change(&mut module) {
                return None;
            }
            repair_module(&self.analysis, &mut module, options);
            Some(print_candidate(&module))
        })
    }

    /// Calls [`create_edit`](Self::create_edit) for each repair variant.
    pub fn create_variants<'a>(
        &'a self,
        change: impl Fn(&mut Module) -> bool + Clone + 'a,
    ) -> impl Iterator<Item = Edit<'a>> {
        self.repair_variants
            .iter()
            .map(move |&options| self.create_edit(options, change.clone()))
    }
}

/// A candidate in which an operation uses its own result has a penalty, because maintainers read
/// such a reproducer as invalid input.
pub fn print_candidate(module: &Module) -> Candidate {
    let printed = module.print();
    Candidate::new(printed.text, printed.op_count).with_penalty(printed.has_self_use)
}
