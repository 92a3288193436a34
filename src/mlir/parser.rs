//! Parses MLIR's generic form.

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::ir::{Attribute, Block, BlockId, Module, Op, OpId, Text, ValueId};
use super::lexer;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: expected {expected}")]
pub struct ParseError {
    line: usize,
    expected: &'static str,
}

type Result<T> = std::result::Result<T, ParseError>;

/// `%name#result_index`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ValueName<'a> {
    name: &'a str,
    result_index: usize,
}

/// `%name:result_count`.
struct ResultGroup<'a> {
    name: &'a str,
    result_count: usize,
}

struct Label {
    block: BlockId,
    is_defined: bool,
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    module: Module,
    interned_texts: FxHashSet<Text>,
    values: FxHashMap<ValueName<'a>, ValueId>,
    /// Values that were used before their definition.
    forward_references: FxHashMap<ValueName<'a>, ValueId>,
    /// The regions being parsed, outermost first.
    open_regions: Vec<OpenRegion<'a>>,
}

struct OpenRegion<'a> {
    op: OpId,
    /// The operation's results, whose types follow the regions.
    results: Vec<ResultGroup<'a>>,
    blocks: Vec<BlockId>,
    labels: FxHashMap<&'a str, Label>,
    /// The names that this region defines, each with the value that it shadows.
    defined: Vec<(ValueName<'a>, Option<ValueId>)>,
}

impl Module {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parser = Parser {
            text,
            rest: text,
            module: Self::new(),
            interned_texts: FxHashSet::default(),
            values: FxHashMap::default(),
            forward_references: FxHashMap::default(),
            open_regions: Vec::new(),
        };
        parser.parse_file()?;
        let mut module = parser.module;
        module.ops.freeze();
        module.blocks.freeze();
        module.values.freeze();
        Ok(module)
    }
}

impl<'a> Parser<'a> {
    fn parse_file(&mut self) -> Result<()> {
        let mut aliases = IndexMap::default();
        loop {
            match (self.peek_byte(), self.open_regions.is_empty()) {
                (None, true) => break,
                (Some(b'#' | b'!'), true) => {
                    let name = self.parse_identifier()?;
                    self.expect_token("=")?;
                    let definition = self.parse_balanced(|byte| byte == b'\n')?;
                    aliases.entry(name.into()).or_insert(definition);
                }
                (Some(b'{'), true) if self.rest.starts_with("{-#") => {
                    let end = self
                        .rest
                        .find("#-}")
                        .ok_or_else(|| self.create_error("#-}"))?;
                    self.module.resources = Some(self.take_bytes(end + 3).into());
                }
                (Some(b'^'), false) => self.parse_block_header()?,
                (Some(b'}'), false) => self.end_region()?,
                _ => self.begin_op()?,
            }
        }
        self.module.aliases = aliases.into();
        if self.forward_references.is_empty() {
            Ok(())
        } else {
            Err(self.create_error("a definition of each value"))
        }
    }

    /// Parses an operation up to its first region, or completely if it has none.
    fn begin_op(&mut self) -> Result<()> {
        let mut results = Vec::new();
        if self.peek_byte() == Some(b'%') {
            results = self.parse_list("=", |parser| {
                Ok(ResultGroup {
                    name: parser.parse_identifier_with(b'%')?,
                    result_count: parser.parse_optional_number(":", 1)?,
                })
            })?;
        }
        let length = match self.peek_byte() {
            Some(b'"') => lexer::measure_string(self.rest),
            _ => None,
        };
        let quoted = self.take_bytes(
            length.ok_or_else(|| self.create_error("an operation in the generic form"))?,
        );
        let mut op = Op {
            name: self.intern_text(&quoted[1..quoted.len() - 1]),
            ..Op::default()
        };
        self.expect_token("(")?;
        op.operands = self.parse_list(")", Self::parse_operand)?;
        if self.consume_if("[") {
            op.successors = self.parse_list("]", |parser| Ok(parser.parse_label()?.block))?;
        }
        if self.consume_if("<{") {
            op.attributes = self.parse_list("}", |parser| parser.parse_attribute(true))?;
            self.expect_token(">")?;
        }
        let op = self.module.ops.allocate(op);
        let block = match self.open_regions.last_mut() {
            None => self.module.top_block,
            Some(region) => {
                if region.blocks.is_empty() {
                    region
                        .blocks
                        .push(self.module.blocks.allocate(Block::default()));
                }
                region.blocks[region.blocks.len() - 1]
            }
        };
        self.module.blocks[block].ops.push(op);
        if self.consume_if("(") {
            self.begin_region(op, results)
        } else {
            self.end_op(op, &results)
        }
    }

    fn begin_region(&mut self, op: OpId, results: Vec<ResultGroup<'a>>) -> Result<()> {
        self.open_regions.push(OpenRegion {
            op,
            results,
            blocks: Vec::new(),
            labels: FxHashMap::default(),
            defined: Vec::new(),
        });
        self.expect_token("{")
    }

    fn end_region(&mut self) -> Result<()> {
        self.expect_token("}")?;
        let region = self
            .open_regions
            .pop()
            .expect("the caller checked that a region is open");
        if region.labels.values().any(|label| !label.is_defined) {
            return Err(self.create_error("a block for each label"));
        }
        for (name, shadowed) in region.defined.into_iter().rev() {
            match shadowed {
                Some(value) => self.values.insert(name, value),
                None => self.values.remove(&name),
            };
        }
        self.module.ops[region.op].regions.push(region.blocks);
        if self.consume_if(",") {
            return self.begin_region(region.op, region.results);
        }
        self.expect_token(")")?;
        self.end_op(region.op, &region.results)
    }

    fn end_op(&mut self, op: OpId, results: &[ResultGroup<'a>]) -> Result<()> {
        if self.consume_if("{") {
            let attributes = self.parse_list("}", |parser| parser.parse_attribute(false))?;
            self.module.ops[op].attributes.extend(attributes);
        }
        self.expect_token(":")?;
        self.expect_token("(")?;
        // The operand types are skipped, because each value's definition has its type.
        self.rest = &self.rest[lexer::find_balanced_end(self.rest, |_| false).unwrap_or(0)..];
        self.expect_token(")")?;
        self.expect_token("->")?;
        let types = if self.consume_if("(") {
            self.parse_list(")", |parser| parser.parse_balanced(|byte| byte == b','))?
        } else {
            vec![self.parse_balanced(|byte| byte.is_ascii_whitespace())?]
        };
        let mut names = results
            .iter()
            .flat_map(|&ResultGroup { name, result_count }| {
                (0..result_count).map(move |result_index| ValueName { name, result_index })
            });
        for ty in types {
            let value = match names.next() {
                Some(name) => self.define_value(name, ty),
                None => self.module.create_value(ty),
            };
            self.module.ops[op].results.push(value);
        }
        if names.next().is_some() {
            return Err(self.create_error("a type for each result"));
        }
        if self.peek_byte().is_some() && self.rest.starts_with("loc(") {
            self.module.ops[op].location =
                Some(self.parse_balanced(|byte| byte.is_ascii_whitespace())?);
        }
        Ok(())
    }

    fn parse_block_header(&mut self) -> Result<()> {
        let label = self.parse_label()?;
        let block = label.block;
        if std::mem::replace(&mut label.is_defined, true) {
            return Err(self.create_error("a new label"));
        }
        self.open_regions
            .last_mut()
            .expect("parse_label checked that a region is open")
            .blocks
            .push(block);
        if self.consume_if("(") {
            self.module.blocks[block].arguments = self.parse_list(")", |parser| {
                let name = parser.parse_identifier_with(b'%')?;
                parser.expect_token(":")?;
                let mut ty = parser.parse_balanced(|byte| byte == b',')?;
                let is_location = |offset: &usize| {
                    lexer::find_balanced_end(&ty[..*offset], |_| false) == Some(*offset)
                };
                if let Some(offset) = ty.find(" loc(").filter(is_location) {
                    ty = parser.intern_text(ty[..offset].trim_end());
                }
                Ok(parser.define_value(
                    ValueName {
                        name,
                        result_index: 0,
                    },
                    ty,
                ))
            })?;
        }
        self.expect_token(":")
    }

    fn parse_label(&mut self) -> Result<&mut Label> {
        let name = self.parse_identifier_with(b'^')?;
        if self.open_regions.is_empty() {
            return Err(self.create_error("a region around the label"));
        }
        let labels = &mut self.open_regions.last_mut().expect("checked above").labels;
        Ok(labels.entry(name).or_insert_with(|| Label {
            block: self.module.blocks.allocate(Block::default()),
            is_defined: false,
        }))
    }

    fn parse_operand(&mut self) -> Result<ValueId> {
        let name = ValueName {
            name: self.parse_identifier_with(b'%')?,
            result_index: self.parse_optional_number("#", 0)?,
        };
        if let Some(&value) = self.values.get(&name) {
            return Ok(value);
        }
        Ok(*self
            .forward_references
            .entry(name)
            .or_insert_with(|| self.module.create_value("".into())))
    }

    fn define_value(&mut self, name: ValueName<'a>, ty: Text) -> ValueId {
        let value = self
            .forward_references
            .remove(&name)
            .unwrap_or_else(|| self.module.create_value(ty.clone()));
        self.module.values[value].ty = ty;
        let shadowed = self.values.insert(name, value);
        if let Some(region) = self.open_regions.last_mut() {
            region.defined.push((name, shadowed));
        }
        value
    }

    fn parse_attribute(&mut self, is_property: bool) -> Result<Attribute> {
        let name = self.parse_balanced(|byte| matches!(byte, b'=' | b','))?;
        let value = if self.consume_if("=") {
            Some(self.parse_balanced(|byte| byte == b',')?)
        } else {
            None
        };
        Ok(Attribute {
            name,
            value,
            is_property,
        })
    }

    /// Parses comma-separated items, followed by the token `close`.
    fn parse_list<T>(
        &mut self,
        close: &'static str,
        mut parse_item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.consume_if(close) {
            if !items.is_empty() && !self.consume_if(",") {
                return Err(self.create_error(close));
            }
            items.push(parse_item(self)?);
        }
        Ok(items)
    }

    fn parse_balanced(&mut self, is_delimiter: impl Fn(u8) -> bool) -> Result<Text> {
        self.peek_byte();
        let length = lexer::find_balanced_end(self.rest, is_delimiter).filter(|&length| length > 0);
        let text =
            self.take_bytes(length.ok_or_else(|| self.create_error("a type or an attribute"))?);
        Ok(self.intern_text(text.trim_ascii_end()))
    }

    fn parse_identifier_with(&mut self, sigil: u8) -> Result<&'a str> {
        if self.peek_byte() == Some(sigil) {
            self.parse_identifier()
        } else {
            Err(self.create_error("a name"))
        }
    }

    /// Parses the next byte as a sigil, and the identifier after it.
    fn parse_identifier(&mut self) -> Result<&'a str> {
        match self
            .rest
            .bytes()
            .skip(1)
            .take_while(|&byte| lexer::is_identifier_byte(byte))
            .count()
        {
            0 => Err(self.create_error("a name")),
            length => Ok(self.take_bytes(1 + length)),
        }
    }

    fn parse_optional_number(&mut self, prefix: &str, default: usize) -> Result<usize> {
        if !self.consume_if(prefix) {
            return Ok(default);
        }
        let digits = self.take_bytes(self.rest.bytes().take_while(u8::is_ascii_digit).count());
        digits.parse().map_err(|_| self.create_error("a number"))
    }

    fn intern_text(&mut self, text: &str) -> Text {
        self.interned_texts.get(text).cloned().unwrap_or_else(|| {
            let text = Text::from(text);
            self.interned_texts.insert(text.clone());
            text
        })
    }

    /// Skips whitespace and comments, and returns the next byte.
    fn peek_byte(&mut self) -> Option<u8> {
        loop {
            self.rest = self.rest.trim_ascii_start();
            if !self.rest.starts_with("//") {
                return self.rest.bytes().next();
            }
            self.take_bytes(self.rest.find('\n').unwrap_or(self.rest.len()));
        }
    }

    fn take_bytes(&mut self, length: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        taken
    }

    fn consume_if(&mut self, token: &str) -> bool {
        self.peek_byte();
        let Some(rest) = self.rest.strip_prefix(token) else {
            return false;
        };
        self.rest = rest;
        true
    }

    fn expect_token(&mut self, token: &'static str) -> Result<()> {
        if self.consume_if(token) {
            Ok(())
        } else {
            Err(self.create_error(token))
        }
    }

    fn create_error(&self, expected: &'static str) -> ParseError {
        let before = &self.text[..self.text.len() - self.rest.len()];
        ParseError {
            line: before.matches('\n').count() + 1,
            expected,
        }
    }
}
