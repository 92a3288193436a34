//! The symbol references of a module, and the def-use chains of its functions.

use std::cell::OnceCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::llvm::ir::{Function, Instruction, Module, Symbol, Text};

pub struct ModuleAnalysis {
    module: Module,
    symbol_indexes: FxHashMap<Text, usize>,
    is_referenced: Vec<bool>,
    /// Each symbol without its body, computed on demand.
    declarations: Vec<OnceCell<Symbol>>,
    functions: Vec<FunctionAnalysis>,
}

/// The analysis of a function that has a body.
pub struct FunctionAnalysis {
    function: Rc<Function>,
    symbol_index: usize,
    is_referenced: bool,
    definitions: FxHashMap<Text, Rc<Instruction>>,
    /// Each local value that has a use other than debug info, with its type if a use names it.
    used_values: FxHashMap<Text, Option<Text>>,
}

impl ModuleAnalysis {
    pub fn new(module: Module) -> Self {
        let names = module.symbols.iter().map(|symbol| symbol.name().clone());
        let symbol_indexes: FxHashMap<Text, usize> = names.zip(0..).collect();
        let mut is_referenced = vec![false; module.symbols.len()];
        module.trace_references(|name| {
            is_referenced[*symbol_indexes.get(name)?] = true;
            None
        });
        let mut functions = Vec::new();
        for (index, symbol) in module.symbols.iter().enumerate() {
            if let Symbol::Function(function) = symbol
                && !function.blocks.is_empty()
            {
                functions.push(FunctionAnalysis::new(
                    function.clone(),
                    index,
                    is_referenced[index],
                ));
            }
        }
        let declarations = vec![OnceCell::new(); module.symbols.len()];
        Self {
            module,
            symbol_indexes,
            is_referenced,
            declarations,
            functions,
        }
    }

    pub fn module(&self) -> &Module {
        &self.module
    }

    pub fn functions(&self) -> &[FunctionAnalysis] {
        &self.functions
    }

    pub fn find_symbol(&self, name: &str) -> Option<usize> {
        self.symbol_indexes.get(name).copied()
    }

    pub fn is_referenced(&self, symbol_index: usize) -> bool {
        self.is_referenced[symbol_index]
    }

    pub fn get_declaration(&self, symbol_index: usize) -> &Symbol {
        self.declarations[symbol_index]
            .get_or_init(|| self.module.symbols[symbol_index].to_declaration())
    }
}

impl FunctionAnalysis {
    fn new(function: Rc<Function>, symbol_index: usize, is_referenced: bool) -> Self {
        let mut definitions = FxHashMap::default();
        let mut used_values = FxHashMap::<Text, Option<Text>>::default();
        for instruction in function
            .list_instructions()
            .filter(|instruction| !instruction.is_debug_info())
        {
            if let Some(result) = &instruction.result {
                definitions.insert(result.clone(), instruction.clone());
            }
            for operand in &instruction.operands {
                if let Some(name) = operand.get_local() {
                    let ty = used_values.entry(name.clone()).or_default();
                    if ty.is_none() {
                        ty.clone_from(&operand.ty);
                    }
                }
            }
        }
        Self {
            function,
            symbol_index,
            is_referenced,
            definitions,
            used_values,
        }
    }

    pub fn function(&self) -> &Function {
        &self.function
    }

    pub fn symbol_index(&self) -> usize {
        self.symbol_index
    }

    /// Whether the module references the function, so that its signature must not change.
    pub fn is_referenced(&self) -> bool {
        self.is_referenced
    }

    /// Returns `None` for a parameter.
    pub fn find_definition(&self, name: &str) -> Option<&Rc<Instruction>> {
        self.definitions.get(name)
    }

    pub fn is_used(&self, name: &str) -> bool {
        self.used_values.contains_key(name)
    }

    /// Returns the type of a value that has a typed use.
    pub fn get_type(&self, name: &str) -> Option<&Text> {
        self.used_values.get(name)?.as_ref()
    }
}

/// Whether an instruction can be moved or removed without a change to the control flow graph.
pub fn is_movable(instruction: &Instruction) -> bool {
    !instruction.is_phi() && !instruction.is_terminator() && !instruction.is_exception_pad()
}
