//! The in-memory form of an MLIR file. Types and attribute values remain text.

use std::rc::Rc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::cow_arena::{CowArena, Id};

pub type Text = Rc<str>;
pub type OpId = Id<Op>;
pub type BlockId = Id<Block>;
pub type ValueId = Id<Value>;

/// One file. A clone is cheap, and shares everything that it does not modify.
#[derive(Clone)]
pub struct Module {
    pub ops: CowArena<Op>,
    pub blocks: CowArena<Block>,
    pub(super) values: CowArena<Value>,
    /// The block that contains the file's top-level operations.
    pub top_block: BlockId,
    /// The definition of each alias, such as `#map`, in the order of the file.
    pub(super) aliases: Rc<IndexMap<Text, Text, FxBuildHasher>>,
    /// The `{-# ... #-}` section.
    pub(super) resources: Option<Text>,
}

#[derive(Clone, Default)]
pub struct Op {
    /// The name without quotes, such as `arith.addi`.
    pub name: Text,
    pub results: Vec<ValueId>,
    pub operands: Vec<ValueId>,
    pub successors: Vec<BlockId>,
    pub regions: Vec<Vec<BlockId>>,
    pub attributes: Vec<Attribute>,
    /// The trailing `loc(...)`.
    pub location: Option<Text>,
}

#[derive(Clone, Default)]
pub struct Block {
    pub arguments: Vec<ValueId>,
    pub ops: Vec<OpId>,
}

#[derive(Clone, Default)]
pub struct Value {
    pub(super) ty: Text,
}

#[derive(Clone)]
pub struct Attribute {
    pub name: Text,
    /// `None` for a unit attribute.
    pub value: Option<Text>,
    /// Whether it is printed in `<{...}>`.
    pub is_property: bool,
}

/// An operation in the result of [`Module::walk_preorder`].
#[derive(Clone, Copy)]
pub struct WalkEntry {
    pub op: OpId,
    pub block: BlockId,
    pub index_in_block: usize,
    /// The walk index of the enclosing operation.
    pub parent: Option<usize>,
    /// The walk index after the last nested operation.
    pub subtree_end: usize,
}

impl Module {
    pub(super) fn new() -> Self {
        let mut blocks = CowArena::default();
        let top_block = blocks.allocate(Block::default());
        Self {
            ops: CowArena::default(),
            blocks,
            values: CowArena::default(),
            top_block,
            aliases: Rc::default(),
            resources: None,
        }
    }

    /// Lists every operation, each before those nested in it.
    pub fn walk_preorder(&self) -> Vec<WalkEntry> {
        let push_block = |stack: &mut Vec<WalkEntry>, block: BlockId, parent| {
            for (index_in_block, &op) in self.blocks[block].ops.iter().enumerate().rev() {
                stack.push(WalkEntry {
                    op,
                    block,
                    index_in_block,
                    parent,
                    subtree_end: 0,
                });
            }
        };
        let mut entries: Vec<WalkEntry> = Vec::new();
        let mut stack = Vec::new();
        push_block(&mut stack, self.top_block, None);
        while let Some(entry) = stack.pop() {
            let index = entries.len();
            entries.push(WalkEntry {
                subtree_end: index + 1,
                ..entry
            });
            for &block in self.ops[entry.op].regions.iter().flatten().rev() {
                push_block(&mut stack, block, Some(index));
            }
        }
        for index in (0..entries.len()).rev() {
            if let WalkEntry {
                parent: Some(parent),
                subtree_end,
                ..
            } = entries[index]
            {
                entries[parent].subtree_end = entries[parent].subtree_end.max(subtree_end);
            }
        }
        entries
    }

    pub fn get_type(&self, value: ValueId) -> &Text {
        &self.values[value].ty
    }

    pub fn have_same_type(&self, first: ValueId, second: ValueId) -> bool {
        self.get_type(first) == self.get_type(second)
    }

    /// Creates a value that no operation or block defines yet.
    pub fn create_value(&mut self, ty: Text) -> ValueId {
        self.values.allocate(Value { ty })
    }

    /// Creates an undefined value with the type of `value`.
    pub fn create_value_like(&mut self, value: ValueId) -> ValueId {
        self.create_value(self.get_type(value).clone())
    }
}

impl Op {
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }

    pub fn get_attribute(&self, name: &str) -> Option<&Text> {
        let attribute = self
            .attributes
            .iter()
            .find(|attribute| &*attribute.name == name)?;
        attribute.value.as_ref()
    }

    /// Sets an attribute. A new one is not a property, because every MLIR version reads that form.
    pub fn set_attribute(&mut self, name: &str, value: &str) {
        let value = Some(value.into());
        match self
            .attributes
            .iter_mut()
            .find(|attribute| &*attribute.name == name)
        {
            Some(attribute) => attribute.value = value,
            None => self.attributes.push(Attribute {
                name: name.into(),
                value,
                is_property: false,
            }),
        }
    }

    /// Whether an operand is one of the results, which graph regions and unreachable blocks allow.
    pub fn uses_own_result(&self) -> bool {
        self.operands
            .iter()
            .any(|operand| self.results.contains(operand))
    }
}
