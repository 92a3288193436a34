//! The def-use chains, symbols and terminators of a module. An `index` is a preorder index.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::function_like;
use crate::mlir::{BlockId, Module, Op, ValueId, WalkEntry};

/// The maximum number of operations, and of nesting levels, to search for a replacement value.
pub const MAX_SEARCH_DISTANCE: usize = 64;

pub struct ModuleAnalysis {
    module: Module,
    preorder: Vec<WalkEntry>,
    defining_ops: FxHashMap<ValueId, usize>,
    users: FxHashMap<ValueId, Vec<usize>>,
    /// The operations that define each symbol name, which is not unique across symbol tables.
    symbols: FxHashMap<String, Vec<usize>>,
    terminators: FxHashMap<BlockId, usize>,
}

impl ModuleAnalysis {
    pub fn new(module: Module) -> Self {
        let mut analysis = Self {
            preorder: module.walk_preorder(),
            module,
            defining_ops: FxHashMap::default(),
            users: FxHashMap::default(),
            symbols: FxHashMap::default(),
            terminators: FxHashMap::default(),
        };
        for (index, entry) in analysis.preorder.iter().enumerate() {
            let op = &analysis.module.ops[entry.op];
            for &result in &op.results {
                analysis.defining_ops.insert(result, index);
            }
            for &operand in &op.operands {
                analysis.users.entry(operand).or_default().push(index);
            }
            if let Some(name) = function_like::get_symbol_name(op) {
                analysis
                    .symbols
                    .entry(name.to_owned())
                    .or_default()
                    .push(index);
            }
            if analysis.is_terminator(index) {
                analysis.terminators.insert(entry.block, index);
            }
        }
        analysis
    }

    pub fn module(&self) -> &Module {
        &self.module
    }

    pub fn preorder(&self) -> &[WalkEntry] {
        &self.preorder
    }

    pub fn op_count(&self) -> usize {
        self.preorder.len()
    }

    pub fn get_op(&self, index: usize) -> &Op {
        &self.module.ops[self.preorder[index].op]
    }

    /// Returns the indexes of an operation and of all operations nested in it.
    pub fn get_subtree(&self, index: usize) -> Range<usize> {
        index..self.preorder[index].subtree_end
    }

    /// Returns `None` for a block argument.
    pub fn find_defining_op(&self, value: ValueId) -> Option<usize> {
        self.defining_ops.get(&value).copied()
    }

    pub fn get_users(&self, value: ValueId) -> &[usize] {
        self.users.get(&value).map_or(&[], Vec::as_slice)
    }

    pub fn is_used(&self, value: ValueId) -> bool {
        self.users.contains_key(&value)
    }

    pub fn find_symbols(&self, name: &str) -> &[usize] {
        self.symbols.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn find_terminator(&self, block: BlockId) -> Option<usize> {
        self.terminators.get(&block).copied()
    }

    /// Whether an operation has the form of a terminator. The generic form has no traits.
    pub fn is_terminator(&self, index: usize) -> bool {
        let entry = self.preorder[index];
        let op = self.get_op(index);
        let is_last = entry.index_in_block + 1 == self.module.blocks[entry.block].ops.len();
        let is_in_module = entry.parent.is_none_or(|parent| {
            self.get_op(parent).name.ends_with("module")
                && op.operands.is_empty()
                && !op.name.ends_with("end")
        });
        is_last
            && !is_in_module
            && (!op.successors.is_empty() || op.results.is_empty() && op.regions.is_empty())
    }

    /// Lists the indexes in `range` whose subtrees are completely in `range`.
    pub fn list_contained_ops(&self, range: Range<usize>) -> Vec<usize> {
        let end = range.end.min(self.op_count());
        (range.start..end)
            .filter(|&index| self.preorder[index].subtree_end <= end)
            .collect()
    }
}

/// Lists values that dominate the operation `user_index`, nearest first.
pub fn list_dominating_values<'a>(
    module: &'a Module,
    preorder: &'a [WalkEntry],
    user_index: usize,
) -> impl Iterator<Item = ValueId> + 'a {
    // A symbol is isolated from the values above it.
    let get_visible_parent = |index: &usize| {
        let parent = preorder[*index].parent?;
        function_like::get_symbol_name(&module.ops[preorder[parent].op])
            .is_none()
            .then_some(parent)
    };
    let ancestors = std::iter::successors(Some(user_index), get_visible_parent);
    ancestors.take(MAX_SEARCH_DISTANCE).flat_map(move |index| {
        let block = &module.blocks[preorder[index].block];
        let earlier_ops = block.ops[..preorder[index].index_in_block]
            .iter()
            .rev()
            .take(MAX_SEARCH_DISTANCE);
        earlier_ops
            .flat_map(|&op| &module.ops[op].results)
            .chain(&block.arguments)
            .copied()
    })
}

pub fn is_constant(op: &Op) -> bool {
    op.operands.is_empty()
        && op.regions.is_empty()
        && op.results.len() == 1
        && op.name.contains("const")
}
