//! Prints MLIR's generic form. Values are numbered in text order, so equal modules have equal text.

use core::fmt::NumBuffer;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::ir::{BlockId, Module, Op, OpId, ValueId};
use super::lexer;

/// Deeper levels are not indented further, which keeps the text linear in the nesting depth.
const MAX_INDENT_LEVEL: usize = 10;

#[derive(Debug, PartialEq)]
pub struct PrintedModule {
    pub text: String,
    /// The number of operations, excluding the top module.
    pub op_count: usize,
    /// Whether an operation uses its own result.
    pub has_self_use: bool,
}

/// A line that remains to be printed.
enum PendingLine {
    Op(OpId),
    BlockHeader(BlockId),
    RegionSeparator,
    OpEnd(OpId),
}

struct Printer<'a> {
    module: &'a Module,
    output: String,
    value_numbers: FxHashMap<ValueId, usize>,
    block_numbers: FxHashMap<BlockId, usize>,
}

impl Module {
    /// Prints the operations, and the aliases and resources that they use.
    pub fn print(&self) -> PrintedModule {
        let mut printer = Printer {
            module: self,
            output: String::new(),
            value_numbers: FxHashMap::default(),
            block_numbers: FxHashMap::default(),
        };
        let top_ops = &self.blocks[self.top_block].ops;
        let mut stack: Vec<_> = top_ops
            .iter()
            .rev()
            .map(|&op| (PendingLine::Op(op), 0))
            .collect();
        let mut op_count = 0;
        let mut has_self_use = false;
        while let Some((line, depth)) = stack.pop() {
            printer
                .output
                .extend(std::iter::repeat_n("  ", MAX_INDENT_LEVEL.min(depth)));
            match line {
                PendingLine::Op(op) => {
                    op_count += 1;
                    has_self_use |= self.ops[op].uses_own_result();
                    printer.print_op_start(&self.ops[op]);
                    self.push_region_lines(op, depth, &mut stack);
                }
                PendingLine::BlockHeader(block) => printer.print_block_header(block),
                PendingLine::RegionSeparator => printer.output += "}, {",
                PendingLine::OpEnd(op) => {
                    printer.output += "})";
                    printer.print_op_end(&self.ops[op]);
                }
            }
            printer.output.push('\n');
        }
        let has_top_module = matches!(top_ops[..], [op] if &*self.ops[op].name == "builtin.module");
        PrintedModule {
            text: self.add_aliases_and_resources(printer.output),
            op_count: op_count - usize::from(has_top_module),
            has_self_use,
        }
    }

    /// Pushes the lines of the regions of `op` in reverse order, each with its nesting depth.
    fn push_region_lines(&self, op: OpId, depth: usize, stack: &mut Vec<(PendingLine, usize)>) {
        let mut closing_line = PendingLine::OpEnd(op);
        for region in self.ops[op].regions.iter().rev() {
            stack.push((closing_line, depth));
            closing_line = PendingLine::RegionSeparator;
            for &block_id in region.iter().rev() {
                let block = &self.blocks[block_id];
                stack.extend(
                    block
                        .ops
                        .iter()
                        .rev()
                        .map(|&op| (PendingLine::Op(op), depth + 1)),
                );
                let needs_header = region.len() > 1
                    || !block.arguments.is_empty()
                    || block.ops.is_empty()
                    || block
                        .ops
                        .iter()
                        .any(|&op| !self.ops[op].successors.is_empty());
                if needs_header {
                    stack.push((PendingLine::BlockHeader(block_id), depth));
                }
            }
        }
    }

    fn add_aliases_and_resources(&self, mut body: String) -> String {
        let mut used_indexes = BTreeSet::new();
        let mut worklist = Vec::new();
        if !self.aliases.is_empty() {
            worklist.push(body.as_str());
        }
        while let Some(text) = worklist.pop() {
            for (_, name) in lexer::find_identifiers(text, *b"#!") {
                if let Some((index, _, definition)) = self.aliases.get_full(name)
                    && used_indexes.insert(index)
                {
                    worklist.push(definition);
                }
            }
        }
        let mut header = String::new();
        for (name, definition) in used_indexes
            .iter()
            .filter_map(|&index| self.aliases.get_index(index))
        {
            header.extend([name, " = ", definition, "\n"]);
        }
        body.insert_str(0, &header);
        if let Some(resources) = &self.resources
            && body.contains("resource<")
        {
            body.extend([resources, "\n"]);
        }
        body
    }
}

impl Printer<'_> {
    fn print_op_start(&mut self, op: &Op) {
        if !op.results.is_empty() {
            self.print_list(["", " = "], &op.results, Self::print_value);
        }
        self.output.extend(["\"", &op.name, "\""]);
        self.print_list(["(", ")"], &op.operands, Self::print_value);
        if !op.successors.is_empty() {
            self.print_list(["[", "]"], &op.successors, Self::print_label);
        }
        self.print_attributes(op, true);
        if op.regions.is_empty() {
            self.print_op_end(op);
        } else {
            self.output += " ({";
        }
    }

    fn print_op_end(&mut self, op: &Op) {
        self.print_attributes(op, false);
        self.print_list([" : (", ") -> "], &op.operands, Self::print_type);
        let brackets = match op.results[..] {
            [result] if !needs_parentheses(self.module.get_type(result)) => ["", ""],
            _ => ["(", ")"],
        };
        self.print_list(brackets, &op.results, Self::print_type);
        if let Some(location) = &op.location {
            self.output.extend([" ", location]);
        }
    }

    fn print_attributes(&mut self, op: &Op, is_property: bool) {
        let attributes: Vec<_> = op
            .attributes
            .iter()
            .filter(|attribute| attribute.is_property == is_property)
            .collect();
        if attributes.is_empty() {
            return;
        }
        let brackets = if is_property {
            [" <{", "}>"]
        } else {
            [" {", "}"]
        };
        self.print_list(brackets, &attributes, |printer, attribute| {
            printer.output += &attribute.name;
            if let Some(value) = &attribute.value {
                printer.output.extend([" = ", value]);
            }
        });
    }

    fn print_block_header(&mut self, block: BlockId) {
        self.print_label(block);
        let arguments = &self.module.blocks[block].arguments;
        if !arguments.is_empty() {
            self.print_list(["(", ")"], arguments, |printer, argument| {
                printer.print_value(argument);
                printer.output += ": ";
                printer.print_type(argument);
            });
        }
        self.output.push(':');
    }

    fn print_list<T: Copy>(
        &mut self,
        [open, close]: [&str; 2],
        items: &[T],
        print_item: impl Fn(&mut Self, T),
    ) {
        self.output += open;
        for (index, &item) in items.iter().enumerate() {
            if index > 0 {
                self.output += ", ";
            }
            print_item(self, item);
        }
        self.output += close;
    }

    fn print_value(&mut self, value: ValueId) {
        let next_number = self.value_numbers.len();
        let number = *self.value_numbers.entry(value).or_insert(next_number);
        self.output
            .extend(["%", number.format_into(&mut NumBuffer::new())]);
    }

    fn print_label(&mut self, block: BlockId) {
        let next_number = self.block_numbers.len();
        let number = *self.block_numbers.entry(block).or_insert(next_number);
        self.output
            .extend(["^bb", number.format_into(&mut NumBuffer::new())]);
    }

    fn print_type(&mut self, value: ValueId) {
        self.output += self.module.get_type(value);
    }
}

/// Whether a single result of type `ty` would be ambiguous without parentheses.
fn needs_parentheses(ty: &str) -> bool {
    ty.starts_with('(')
        || lexer::find_balanced_end(ty, |byte| byte.is_ascii_whitespace()) != Some(ty.len())
}
