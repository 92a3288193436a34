//! The in-memory form of an LLVM module. A clone shares all symbols and instructions.

use std::collections::BTreeSet;
use std::rc::Rc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::instruction::{Instruction, Text};
use super::lexer::{TokenKind, tokenize};

#[derive(Clone, Default)]
pub struct Module {
    /// `source_filename`, `target` and `module asm` lines.
    pub directives: Vec<Text>,
    pub symbols: Vec<Symbol>,
    /// Lines such as `!llvm.ident = !{!0}`.
    pub named_metadata: Vec<Text>,
    /// The line that defines each type, comdat, attribute group and metadata node, by its name.
    /// Only the referenced ones are printed.
    pub(super) definitions: Rc<IndexMap<Text, Text, FxBuildHasher>>,
}

#[derive(Clone)]
pub enum Symbol {
    Variable(Rc<Variable>),
    Function(Rc<Function>),
}

/// A global variable, an alias or an ifunc.
#[derive(Clone)]
pub struct Variable {
    pub name: Text,
    /// The text after `=`, without `metadata`.
    pub definition: Text,
    /// The `definition` of an external variable of the same type. `None` for an alias or an ifunc.
    pub declaration: Option<Text>,
    pub metadata: Text,
}

#[derive(Clone, Default)]
pub struct Function {
    pub linkage: Text,
    pub calling_convention: Text,
    pub return_attributes: Text,
    pub return_type: Text,
    pub name: Text,
    pub parameters: Vec<Parameter>,
    pub is_variadic: bool,
    pub attributes: Text,
    /// `section`, `comdat`, `personality` and the other clauses that follow the attributes.
    pub clauses: Text,
    pub metadata: Text,
    /// Empty for a declaration.
    pub blocks: Vec<Block>,
}

#[derive(Clone)]
pub struct Parameter {
    pub ty: Text,
    pub attributes: Text,
    pub name: Text,
}

#[derive(Clone)]
pub struct Block {
    /// The name with its `%`.
    pub label: Text,
    pub instructions: Vec<Rc<Instruction>>,
}

impl Module {
    /// Returns a module with the directives and the metadata of this one, and with `symbols`.
    pub fn with_symbols(&self, symbols: Vec<Symbol>) -> Self {
        Self {
            directives: self.directives.clone(),
            symbols,
            named_metadata: self.named_metadata.clone(),
            definitions: self.definitions.clone(),
        }
    }

    pub fn list_functions(&self) -> impl Iterator<Item = &Function> {
        self.symbols.iter().filter_map(Symbol::as_function)
    }

    pub fn count_instructions(&self) -> usize {
        self.list_functions()
            .map(Function::count_instructions)
            .sum()
    }

    /// Calls `visit_global` for each reference to a symbol. The references of a symbol that it
    /// returns are visited too. Returns the indexes of the referenced definitions.
    pub fn trace_references<'a>(
        &'a self,
        mut visit_global: impl FnMut(&str) -> Option<&'a Symbol>,
    ) -> BTreeSet<usize> {
        let mut definition_indexes = BTreeSet::new();
        let mut texts: Vec<&str> = self.named_metadata.iter().map(|line| &**line).collect();
        let mut symbols: Vec<&Symbol> = self.symbols.iter().collect();
        loop {
            if let Some(symbol) = symbols.pop() {
                symbol.append_texts(&mut texts);
                if let Some(comdat) = symbol.get_implicit_comdat() {
                    definition_indexes.extend(self.definitions.get_index_of(&*comdat));
                }
            } else if texts.is_empty() {
                return definition_indexes;
            }
            while let Some(text) = texts.pop() {
                if !text.bytes().any(|byte| b"@%!#$".contains(&byte)) {
                    continue;
                }
                for token in tokenize(text) {
                    if token.kind == TokenKind::Global {
                        symbols.extend(visit_global(token.text));
                    } else if let Some((index, _, line)) = self.definitions.get_full(token.text)
                        && definition_indexes.insert(index)
                    {
                        texts.push(line);
                    }
                }
            }
        }
    }
}

impl Symbol {
    pub fn name(&self) -> &Text {
        match self {
            Self::Variable(variable) => &variable.name,
            Self::Function(function) => &function.name,
        }
    }

    pub fn as_function(&self) -> Option<&Function> {
        match self {
            Self::Variable(_) => None,
            Self::Function(function) => Some(function),
        }
    }

    /// Returns the symbol without its body or initializer.
    pub fn to_declaration(&self) -> Self {
        match self {
            Self::Variable(variable) => Self::Variable(Rc::new(Variable {
                definition: variable
                    .declaration
                    .as_ref()
                    .unwrap_or(&variable.definition)
                    .clone(),
                metadata: Text::default(),
                ..(**variable).clone()
            })),
            Self::Function(function) => Self::Function(Rc::new(function.to_declaration())),
        }
    }

    /// Returns the comdat that a `comdat` clause without a name refers to.
    fn get_implicit_comdat(&self) -> Option<String> {
        let clauses = match self {
            Self::Variable(variable) => &variable.definition,
            Self::Function(function) => &function.clauses,
        };
        clauses
            .contains("comdat")
            .then(|| self.name().replacen('@', "$", 1))
    }

    /// Appends each text that can reference a symbol or a definition.
    fn append_texts<'a>(&'a self, texts: &mut Vec<&'a str>) {
        match self {
            Self::Variable(variable) => texts.extend([&*variable.definition, &variable.metadata]),
            Self::Function(function) => {
                texts.extend([
                    &*function.return_type,
                    &function.attributes,
                    &function.clauses,
                    &function.metadata,
                ]);
                for parameter in &function.parameters {
                    texts.extend([&*parameter.ty, &parameter.attributes]);
                }
                for instruction in function.list_instructions() {
                    texts.extend(instruction.list_texts());
                    texts.push(&instruction.metadata);
                }
            }
        }
    }
}

impl Function {
    pub fn to_declaration(&self) -> Self {
        Self {
            calling_convention: self.calling_convention.clone(),
            return_attributes: self.return_attributes.clone(),
            return_type: self.return_type.clone(),
            name: self.name.clone(),
            parameters: self.parameters.clone(),
            is_variadic: self.is_variadic,
            attributes: self.attributes.clone(),
            ..Self::default()
        }
    }

    pub fn list_instructions(&self) -> impl Iterator<Item = &Rc<Instruction>> {
        self.blocks.iter().flat_map(|block| &block.instructions)
    }

    pub fn count_instructions(&self) -> usize {
        self.list_instructions()
            .filter(|instruction| !instruction.is_debug_record())
            .count()
    }

    pub fn retain_instructions(&mut self, mut filter: impl FnMut(&Instruction) -> bool) {
        for block in &mut self.blocks {
            block.instructions.retain(|instruction| filter(instruction));
        }
    }

    /// Lists the instructions for an update through `Rc::make_mut`.
    pub fn list_instructions_mut(&mut self) -> impl Iterator<Item = &mut Rc<Instruction>> {
        self.blocks
            .iter_mut()
            .flat_map(|block| &mut block.instructions)
    }
}

impl Block {
    pub fn get_terminator(&self) -> Option<&Rc<Instruction>> {
        self.instructions
            .last()
            .filter(|instruction| instruction.is_terminator())
    }

    pub fn get_successors(&self) -> &[Text] {
        self.get_terminator()
            .map_or(&[], |terminator| &terminator.labels)
    }

    pub fn is_exception_pad(&self) -> bool {
        self.instructions
            .iter()
            .any(|instruction| instruction.is_exception_pad())
    }

    /// Lists the phis for an update through `Rc::make_mut`.
    pub fn list_phis_mut(&mut self) -> impl Iterator<Item = &mut Rc<Instruction>> {
        self.instructions
            .iter_mut()
            .take_while(|instruction| instruction.is_phi())
    }

    pub fn set_terminator(&mut self, terminator: Instruction) {
        self.instructions
            .pop_if(|instruction| instruction.is_terminator());
        self.instructions.push(Rc::new(terminator));
    }
}
