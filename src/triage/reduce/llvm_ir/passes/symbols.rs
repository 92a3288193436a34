//! Edits that remove functions and global variables, or their bodies.

use std::rc::Rc;

use crate::llvm::ir::lexer::{TokenKind, tokenize};
use crate::llvm::ir::{Module, Symbol, Text, Variable};
use crate::triage::reduce::candidate::{Edit, list_chunks};
use crate::triage::reduce::llvm_ir::crash_hints::CrashHints;
use crate::triage::reduce::llvm_ir::editor::Editor;

/// The number of functions up to which each is tried alone.
const MAX_ISOLATED_FUNCTION_COUNT: usize = 64;

/// Keeps only the function that the crash names, first without metadata. If the crash names none,
/// only removes the metadata.
pub fn isolate_crashing_function<'a>(editor: &'a Editor, hints: &CrashHints) -> Vec<Edit<'a>> {
    let analysis = editor.analysis();
    let crashing = analysis
        .functions()
        .iter()
        .find(|original| hints.names_function(original.function()));
    let mut modules = Vec::new();
    if let Some(crashing) = crashing.filter(|_| analysis.functions().len() > 1) {
        let module = keep_symbol(editor, crashing.symbol_index());
        modules.extend([strip_metadata(module.clone()), module]);
    }
    if !analysis.module().named_metadata.is_empty() {
        modules.push(strip_metadata(analysis.module().clone()));
    }
    let create_edit = |module: Module| -> Edit {
        Box::new(move || Some(editor.link_module(module.clone(), |_| true)))
    };
    modules.into_iter().map(create_edit).collect()
}

/// Keeps each function alone, with declarations of what it references.
pub fn isolate_functions(editor: &Editor) -> Vec<Edit<'_>> {
    let functions = editor.analysis().functions();
    let mut edits: Vec<Edit> = Vec::new();
    if functions.len() <= MAX_ISOLATED_FUNCTION_COUNT {
        for original in functions {
            edits.push(Box::new(|| {
                Some(editor.link_module(keep_symbol(editor, original.symbol_index()), |_| true))
            }));
        }
    }
    edits
}

/// Removes each chunk of `length` symbols. Those that are still referenced become declarations.
pub fn remove_chunks(editor: &Editor, length: usize) -> Vec<Edit<'_>> {
    let module = editor.analysis().module();
    let mut edits: Vec<Edit> = Vec::new();
    for chunk in list_chunks(module.symbols.len(), length) {
        edits.push(Box::new(move || {
            let mut kept = module.symbols.clone();
            kept.drain(chunk.clone());
            Some(editor.link_module(module.with_symbols(kept), |_| true))
        }));
    }
    edits
}

/// Replaces the symbols in the initializer of each variable with `null`.
pub fn clear_initializer_references(editor: &Editor) -> Vec<Edit<'_>> {
    let mut edits: Vec<Edit> = Vec::new();
    for (index, symbol) in editor.analysis().module().symbols.iter().enumerate() {
        let Symbol::Variable(variable) = symbol else {
            continue;
        };
        // An alias has no declaration, and needs its target.
        if variable.declaration.is_none() || !variable.definition.contains('@') {
            continue;
        }
        edits.push(Box::new(move || {
            let mut definition = String::new();
            for token in tokenize(&variable.definition) {
                let space = if token.follows_space { " " } else { "" };
                let is_symbol = token.kind == TokenKind::Global;
                definition.extend([space, if is_symbol { "null" } else { token.text }]);
            }
            let variable = Variable {
                definition: definition.into(),
                ..(**variable).clone()
            };
            let mut module = editor.select_symbols(|other| other != index);
            module.symbols.push(Symbol::Variable(variable.into()));
            Some(editor.link_module(module, |_| false))
        }));
    }
    edits
}

fn keep_symbol(editor: &Editor, index: usize) -> Module {
    let module = editor.analysis().module();
    module.with_symbols(vec![module.symbols[index].clone()])
}

/// Removes debug info, metadata attachments, named metadata and the source file name.
fn strip_metadata(mut module: Module) -> Module {
    module.named_metadata.clear();
    module
        .directives
        .retain(|directive| !directive.starts_with("source_filename"));
    for symbol in &mut module.symbols {
        match symbol {
            Symbol::Variable(variable) => Rc::make_mut(variable).metadata = Text::default(),
            Symbol::Function(function) => {
                let function = Rc::make_mut(function);
                function.metadata = Text::default();
                function.retain_instructions(|instruction| !instruction.is_debug_info());
                for instruction in function
                    .list_instructions_mut()
                    .filter(|instruction| !instruction.metadata.is_empty())
                {
                    Rc::make_mut(instruction).metadata = Text::default();
                }
            }
        }
    }
    module
}
