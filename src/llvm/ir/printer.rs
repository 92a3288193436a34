//! Prints a module with one line for each instruction and each top-level entity.

use core::fmt::NumBuffer;

use rustc_hash::FxHashMap;

use super::instruction::{Fragment, Instruction, Value};
use super::module::{Function, Module, Symbol};

/// How local values and blocks are named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Naming {
    /// `%v0` and `%bb0` in the order of definition, so that equal functions have equal text.
    Canonical,
    Original,
}

impl Module {
    pub fn print(&self, naming: Naming) -> String {
        let mut leading_definitions = Vec::new();
        let mut trailing_definitions = Vec::from_iter(&self.named_metadata);
        if !self.definitions.is_empty() {
            for index in self.trace_references(|_| None) {
                let line = &self.definitions[index];
                if line.starts_with(['%', '$']) {
                    leading_definitions.push(line);
                } else {
                    trailing_definitions.push(line);
                }
            }
        }
        // Attribute groups precede metadata.
        trailing_definitions.sort_by_key(|line| line.starts_with('!'));

        let mut output = String::new();
        print_paragraph(&mut output, &self.directives);
        print_paragraph(&mut output, leading_definitions);
        let variables = self.symbols.iter().filter_map(|symbol| match symbol {
            Symbol::Variable(variable) => Some(format!(
                "{} = {}{}",
                variable.name, variable.definition, variable.metadata
            )),
            Symbol::Function(_) => None,
        });
        print_paragraph(&mut output, variables);
        for function in self.list_functions() {
            start_paragraph(&mut output);
            FunctionPrinter::new(&mut output, function, naming).print_function(function);
        }
        print_paragraph(&mut output, trailing_definitions);
        output
    }
}

fn start_paragraph(output: &mut String) {
    if !output.is_empty() {
        output.push('\n');
    }
}

fn print_paragraph(output: &mut String, lines: impl IntoIterator<Item = impl AsRef<str>>) {
    for (index, line) in lines.into_iter().enumerate() {
        if index == 0 {
            start_paragraph(output);
        }
        output.extend([line.as_ref(), "\n"]);
    }
}

struct FunctionPrinter<'a> {
    output: &'a mut String,
    /// The prefix and the number of each canonical name.
    names: FxHashMap<&'a str, (&'static str, usize)>,
}

impl<'a> FunctionPrinter<'a> {
    fn new(output: &'a mut String, function: &'a Function, naming: Naming) -> Self {
        let mut names = FxHashMap::default();
        if naming == Naming::Canonical {
            let parameters = function.parameters.iter().map(|parameter| &parameter.name);
            let results = function
                .list_instructions()
                .filter_map(|instruction| instruction.result.as_ref());
            for (number, name) in parameters.chain(results).enumerate() {
                names.insert(&**name, ("v", number));
            }
            for (number, block) in function.blocks.iter().enumerate() {
                names.insert(&*block.label, ("bb", number));
            }
        }
        Self { output, names }
    }

    fn print_function(&mut self, function: &Function) {
        self.print_header(function);
        if !function.blocks.is_empty() {
            *self.output += " {\n";
            for block in &function.blocks {
                if function.blocks.len() > 1 {
                    self.print_name("", &block.label);
                    *self.output += ":\n";
                }
                for instruction in &block.instructions {
                    self.print_instruction(instruction);
                }
            }
            self.output.push('}');
        }
        self.output.push('\n');
    }

    fn print_header(&mut self, function: &Function) {
        let is_definition = !function.blocks.is_empty();
        *self.output += if is_definition { "define" } else { "declare" };
        self.print_words(&[
            &function.linkage,
            &function.calling_convention,
            &function.return_attributes,
            &function.return_type,
            &function.name,
        ]);
        self.output.push('(');
        let mut separator = "";
        for parameter in &function.parameters {
            self.output.extend([separator, &parameter.ty]);
            separator = ", ";
            self.print_words(&[&parameter.attributes]);
            if is_definition {
                self.print_name(" %", &parameter.name);
            }
        }
        if function.is_variadic {
            self.output.extend([separator, "..."]);
        }
        self.output.push(')');
        self.print_words(&[&function.attributes, &function.clauses, &function.metadata]);
    }

    fn print_words(&mut self, words: &[&str]) {
        for word in words.iter().filter(|word| !word.is_empty()) {
            self.output.extend([" ", word]);
        }
    }

    fn print_instruction(&mut self, instruction: &Instruction) {
        *self.output += "  ";
        if let Some(result) = &instruction.result {
            self.print_name("%", result);
            *self.output += " = ";
        }
        let mut operands = instruction.operands.iter();
        let mut labels = instruction.labels.iter();
        for fragment in instruction.fragments.iter() {
            match fragment {
                Fragment::Text(text) => *self.output += text,
                Fragment::Operand if let Some(operand) = operands.next() => {
                    self.print_value(&operand.value)
                }
                Fragment::Label if let Some(label) = labels.next() => self.print_name("%", label),
                Fragment::Operand | Fragment::Label => {}
            }
        }
        // Only a phi has operands that no fragment prints.
        for (index, (operand, label)) in operands.zip(labels).enumerate() {
            *self.output += if index == 0 { " [ " } else { ", [ " };
            self.print_value(&operand.value);
            self.print_name(", %", label);
            *self.output += " ]";
        }
        self.output.extend([&instruction.metadata, "\n"]);
    }

    fn print_value(&mut self, value: &Value) {
        match value {
            Value::Local(name) => self.print_name("%", name),
            Value::Constant(text) => *self.output += text,
        }
    }

    /// Prints the local `name` with `prefix` instead of its `%`.
    fn print_name(&mut self, prefix: &str, name: &str) {
        match self.names.get(name) {
            Some((stem, number)) => {
                self.output
                    .extend([prefix, stem, number.format_into(&mut NumBuffer::new())])
            }
            None => self.output.extend([prefix, name.trim_prefix('%')]),
        }
    }
}
