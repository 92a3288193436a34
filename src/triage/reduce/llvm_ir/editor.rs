//! Turns a change of the module into edits: copy, change, repair, link, print.

use rustc_hash::FxHashSet;

use super::analysis::{FunctionAnalysis, ModuleAnalysis};
use super::repair::{DeadResult, RepairOptions, Replacement, repair_function};
use crate::llvm::ir::lexer::tokenize;
use crate::llvm::ir::{Function, Module, Naming, Symbol};
use crate::triage::reduce::candidate::{Candidate, Edit};

/// The spelling that all candidates of one input share.
#[derive(Clone, Copy)]
pub struct Dialect {
    naming: Naming,
    has_opaque_pointers: bool,
}

impl Dialect {
    /// An input without any `ptr` gets typed pointers, which every version reads.
    pub fn detect(text: &str, naming: Naming) -> Self {
        Self {
            naming,
            has_opaque_pointers: tokenize(text).any(|token| token.text == "ptr"),
        }
    }
}

/// One way to repair an edited function.
#[derive(Clone, Copy)]
pub struct RepairVariant {
    replacement: Replacement,
    dead_result: DeadResult,
    updates_signature: bool,
}

impl RepairVariant {
    pub const fn new(replacement: Replacement, dead_result: DeadResult) -> Self {
        Self {
            replacement,
            dead_result,
            updates_signature: true,
        }
    }

    pub const fn keep_signature(self) -> Self {
        Self {
            updates_signature: false,
            ..self
        }
    }
}

/// Changes as little as possible besides the edit itself.
pub const MINIMAL_REPAIR: RepairVariant =
    RepairVariant::new(Replacement::Zero, DeadResult::Ignore).keep_signature();

/// Ordered by how much they remove.
const REPAIR_VARIANTS: [RepairVariant; 7] = [
    RepairVariant::new(Replacement::Parameter, DeadResult::Eliminate),
    MINIMAL_REPAIR,
    RepairVariant::new(Replacement::Operand, DeadResult::Return),
    RepairVariant::new(Replacement::Parameter, DeadResult::Return),
    RepairVariant::new(Replacement::Parameter, DeadResult::Ignore),
    RepairVariant::new(Replacement::Poison, DeadResult::Eliminate),
    RepairVariant::new(Replacement::Load, DeadResult::Store),
];
/// The number of variants that a large module uses.
const COMMON_VARIANT_COUNT: usize = 3;

pub struct Editor {
    analysis: ModuleAnalysis,
    dialect: Dialect,
    current: Candidate,
    repair_variants: &'static [RepairVariant],
}

impl Editor {
    pub fn new(module: Module, dialect: Dialect, uses_all_repair_variants: bool) -> Self {
        let variant_count = if uses_all_repair_variants {
            REPAIR_VARIANTS.len()
        } else {
            COMMON_VARIANT_COUNT
        };
        Self {
            current: print_candidate(&module, dialect),
            analysis: ModuleAnalysis::new(module),
            dialect,
            repair_variants: &REPAIR_VARIANTS[..variant_count],
        }
    }

    pub fn analysis(&self) -> &ModuleAnalysis {
        &self.analysis
    }

    pub fn current(&self) -> &Candidate {
        &self.current
    }

    /// Parses and prints edited text, which drops the definitions that it no longer references.
    pub fn normalize_text(&self, text: &str) -> Option<Candidate> {
        Some(print_candidate(&Module::parse(text).ok()?, self.dialect))
    }

    /// Adds the symbols that `module` references but lacks, and prints it. Those whose original
    /// indexes satisfy `is_declaration` are added without their bodies.
    pub fn link_module(
        &self,
        mut module: Module,
        is_declaration: impl Fn(usize) -> bool,
    ) -> Candidate {
        let analysis = &self.analysis;
        let mut present: FxHashSet<&str> = module
            .symbols
            .iter()
            .map(|symbol| &**symbol.name())
            .collect();
        let mut imported = Vec::new();
        module.trace_references(|name| {
            let index = analysis.find_symbol(name)?;
            let original = &analysis.module().symbols[index];
            if !present.insert(original.name()) {
                return None;
            }
            let symbol = if is_declaration(index) {
                analysis.get_declaration(index)
            } else {
                original
            };
            imported.push(symbol.clone());
            Some(symbol)
        });
        module.symbols.extend(imported);
        module
            .symbols
            .sort_by_cached_key(|symbol| analysis.find_symbol(symbol.name()));
        print_candidate(&module, self.dialect)
    }

    /// Returns the module with the symbols whose indexes satisfy `filter`. A referenced variable or
    /// declaration is left to [`link_module`](Self::link_module), so it disappears with its users.
    pub fn select_symbols(&self, filter: impl Fn(usize) -> bool) -> Module {
        let module = self.analysis.module();
        let mut symbols = Vec::new();
        for (index, symbol) in module.symbols.iter().enumerate() {
            let has_body = symbol
                .as_function()
                .is_some_and(|function| !function.blocks.is_empty());
            if filter(index) && (has_body || !self.analysis.is_referenced(index)) {
                symbols.push(symbol.clone());
            }
        }
        module.with_symbols(symbols)
    }

    /// Repairs `function`, which replaces the function of `original` unless it has another name.
    pub fn repair_function(
        &self,
        original: &FunctionAnalysis,
        mut function: Function,
        variant: RepairVariant,
    ) -> Symbol {
        let is_signature_fixed =
            original.is_referenced() && function.name == original.function().name;
        let options = RepairOptions {
            replacement: variant.replacement,
            dead_result: variant.dead_result,
            updates_signature: variant.updates_signature && !is_signature_fixed,
            has_opaque_pointers: self.dialect.has_opaque_pointers,
        };
        repair_function(original, &mut function, options);
        Symbol::Function(function.into())
    }

    /// Creates an edit that applies `change`, which returns `false` if it does not apply.
    pub fn create_edit<'a>(
        &'a self,
        original: &'a FunctionAnalysis,
        variant: RepairVariant,
        change: impl Fn(&mut Function) -> bool + 'a,
    ) -> Edit<'a> {
        Box::new(move || {
            let mut function = original.function().clone();
            if !change(&mut function) {
                return None;
            }
            let mut module = self.select_symbols(|index| index != original.symbol_index());
            module
                .symbols
                .push(self.repair_function(original, function, variant));
            Some(self.link_module(module, |_| false))
        })
    }

    /// Calls [`create_edit`](Self::create_edit) for each repair variant.
    pub fn create_variants<'a>(
        &'a self,
        original: &'a FunctionAnalysis,
        change: impl Fn(&mut Function) -> bool + Clone + 'a,
    ) -> impl Iterator<Item = Edit<'a>> {
        self.repair_variants
            .iter()
            .map(move |&variant| self.create_edit(original, variant, change.clone()))
    }
}

fn print_candidate(module: &Module, dialect: Dialect) -> Candidate {
    Candidate::new(module.print(dialect.naming), module.count_instructions())
}
