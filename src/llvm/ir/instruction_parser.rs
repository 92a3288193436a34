//! Finds the operands and labels of an instruction.
//!
//! Nearly every operand has the form `TYPE ATTRIBUTES VALUE`, so one scan serves all opcodes. The
//! exceptions are phis, second operands of binary operators, and parent pads.

use std::ops::Range;

use super::instruction::{Fragment, Instruction, Operand, Text, Value};
use super::lexer::{ParseError, TokenKind, TokenList};
use super::syntax::{self, format_local_name, join_tokens, skip_type, skip_value};

struct InstructionParser<'a> {
    tokens: &'a TokenList<'a>,
    /// The index after the instruction, excluding its metadata attachments.
    end: usize,
    /// The first token that is not in `fragments` yet.
    text_start: usize,
    fragments: Vec<Fragment>,
    operands: Vec<Operand>,
    labels: Vec<Text>,
}

pub fn parse_instruction(
    tokens: &TokenList,
    range: Range<usize>,
) -> Result<Instruction, ParseError> {
    let has_result =
        tokens.has_kind(range.start, TokenKind::Local) && tokens.get_text(range.start + 1) == "=";
    let start = if has_result {
        range.start + 2
    } else {
        range.start
    };
    let opcode_index = start + usize::from(syntax::is_tail_call_marker(tokens.get_text(start)));
    let end = syntax::find_attachments(tokens, range.clone());
    let opcode = tokens.get_text(opcode_index);
    if opcode_index >= end
        || !(tokens.has_kind(opcode_index, TokenKind::Word) || opcode.starts_with("#dbg_"))
    {
        return Err(tokens.create_error(opcode_index, "an opcode"));
    }
    let mut parser = InstructionParser {
        tokens,
        end,
        text_start: start,
        fragments: Vec::new(),
        operands: Vec::new(),
        labels: Vec::new(),
    };
    if opcode == "phi" {
        parser
            .parse_phi(opcode_index + 1)
            .ok_or_else(|| tokens.create_error(start, "the incoming values of a phi"))?;
    } else {
        parser.scan_operands(opcode_index + 1, syntax::is_binary_opcode(opcode));
    }
    Ok(Instruction {
        result: has_result.then(|| format_local_name(tokens.get_text(range.start)).into()),
        operands: parser.operands,
        labels: parser.labels,
        metadata: join_tokens(tokens, end..range.end).into(),
        opcode: opcode.into(),
        fragments: parser.fragments.into(),
    })
}

impl InstructionParser<'_> {
    fn parse_phi(&mut self, start: usize) -> Option<()> {
        let tokens = self.tokens;
        let (type_start, type_end) =
            (start..self.end).find_map(|index| Some((index, skip_type(tokens, index)?)))?;
        let ty: Text = join_tokens(tokens, type_start..type_end).into();
        self.fragments.push(Fragment::Text(
            join_tokens(tokens, self.text_start..type_end).into(),
        ));
        for index in tokens.list_groups(type_end..self.end) {
            if tokens.get_text(index) == "," {
                continue;
            }
            let [value, label] = tokens.list_items(index).try_into().ok()?;
            self.operands
                .push(Operand::new(&ty, self.create_value(value)));
            self.labels
                .push(format_local_name(tokens.get_text(label.start)).into());
        }
        Some(())
    }

    fn scan_operands(&mut self, mut index: usize, is_binary: bool) {
        let tokens = self.tokens;
        while index < self.end {
            if matches!(tokens.get_text(index - 1), "within" | "from")
                && tokens.has_kind(index, TokenKind::Local)
            {
                index = self.push_operand(None, index..index + 1);
            } else if let Some(type_end) = skip_type(tokens, index) {
                index = self.scan_typed_operand(index..type_end, is_binary);
            } else {
                index += 1;
            }
        }
        self.push_text(self.end);
    }

    /// Adds the operand or label after the type `type_range`, if any. Returns the next index.
    fn scan_typed_operand(&mut self, type_range: Range<usize>, is_binary: bool) -> usize {
        let tokens = self.tokens;
        let ty: Text = join_tokens(tokens, type_range.clone()).into();
        let mut start = type_range.end;
        if &*ty == "metadata" || start >= self.end {
            return start;
        }
        if &*ty == "label" {
            self.push_placeholder(Fragment::Label, start..start + 1);
            self.labels
                .push(format_local_name(tokens.get_text(start)).into());
            return start + 1;
        }
        // Skips parameter attributes.
        while start < self.end
            && tokens.has_kind(start, TokenKind::Word)
            && skip_value(tokens, start).is_none()
            && !matches!(tokens.get_text(start), "catch" | "filter")
        {
            start = tokens.skip_keyword(start);
        }
        let Some(end) = self.find_value_end(start) else {
            return start;
        };
        let is_callee = tokens.get_text(end) == "(";
        self.push_operand((!is_callee).then(|| ty.clone()), start..end);
        if is_binary && let Some(second_end) = self.find_value_end(end + 1) {
            return self.push_operand(Some(ty), end + 1..second_end);
        }
        end
    }

    fn find_value_end(&self, start: usize) -> Option<usize> {
        skip_value(self.tokens, start).filter(|&end| end <= self.end)
    }

    fn create_value(&self, range: Range<usize>) -> Value {
        if self.tokens.has_kind(range.start, TokenKind::Local) {
            Value::Local(format_local_name(self.tokens.get_text(range.start)).into())
        } else {
            Value::Constant(join_tokens(self.tokens, range).into())
        }
    }

    fn push_operand(&mut self, ty: Option<Text>, range: Range<usize>) -> usize {
        self.operands.push(Operand {
            ty,
            value: self.create_value(range.clone()),
        });
        self.push_placeholder(Fragment::Operand, range.clone());
        range.end
    }

    fn push_placeholder(&mut self, placeholder: Fragment, range: Range<usize>) {
        self.push_text(range.start);
        self.fragments.push(placeholder);
        self.text_start = range.end;
    }

    /// Adds the tokens before `end` as text, with the spaces that separate it from placeholders.
    fn push_text(&mut self, end: usize) {
        if self.text_start >= end {
            return;
        }
        let mut text = join_tokens(self.tokens, self.text_start..end);
        if !self.fragments.is_empty() && self.tokens.tokens()[self.text_start].follows_space {
            text.insert(0, ' ');
        }
        if end < self.end {
            text.push(' ');
        }
        self.fragments.push(Fragment::Text(text.into()));
    }
}
