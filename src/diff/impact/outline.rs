//! The blocks and statements of a C or C++ file, as far as its tokens show them.

use rustc_hash::FxHashSet;

use super::token_diff::TokenizedFile;
use crate::source::lexer::TokenKind;

/// A pair of braces, or the whole file. Fields are token indices unless noted.
#[derive(Clone, Default)]
pub struct Block {
    pub open: usize,
    pub close: usize,
    /// The index of the enclosing block. `None` for the file.
    pub parent: Option<usize>,
    /// The index of this block if it is the body of a `switch`, or else of the nearest such block.
    pub switch: Option<usize>,
    pub default_label: Option<usize>,
    /// A macro or a directive in the block may expand to a label.
    pub may_hide_labels: bool,
}

/// Where a token is.
#[derive(Clone, Copy, Default)]
pub struct TokenContext {
    /// The index of the innermost block. `{` belongs to the outer block, and `}` to the inner.
    pub block: usize,
    /// The first token of the innermost statement. A label is a statement of its own.
    pub statement: usize,
    /// The first token of the statement that is directly in `block`. It differs from `statement`
    /// in the branches of an `if` and in the body of a loop.
    pub outer_statement: usize,
}

pub struct Outline<'a> {
    pub file: &'a TokenizedFile<'a>,
    /// One for each token, and one for the end of the file.
    pub contexts: Vec<TokenContext>,
    pub blocks: Vec<Block>,
    macro_names: FxHashSet<&'a [u8]>,
}

/// What the previous token of a block implies for the next one.
#[derive(Clone, Copy, Default, PartialEq)]
enum Boundary {
    #[default]
    Statement,
    /// After `if (...)`, `else` or `do`.
    NestedStatement,
    /// After `}`, which ends a compound statement or continues an expression.
    ClosingBrace,
    None,
}

#[derive(Default)]
struct OpenBlock {
    context: TokenContext,
    boundary: Boundary,
    parenthesis_depth: usize,
}

impl<'a> Outline<'a> {
    pub fn new(file: &'a TokenizedFile<'a>) -> Self {
        let token_count = file.tokens.len();
        let mut outline = Self {
            file,
            contexts: Vec::with_capacity(token_count + 1),
            blocks: vec![Block {
                close: token_count,
                ..Block::default()
            }],
            macro_names: FxHashSet::default(),
        };
        let (mut current, mut enclosing) = (OpenBlock::default(), Vec::new());
        for (index, token) in file.tokens.iter().enumerate() {
            let block = current.context.block;
            if token.is_in_directive {
                if token.kind == TokenKind::Directive && file.get_text(index + 1) == b"define" {
                    outline.macro_names.insert(file.get_text(index + 2));
                }
                outline.blocks[block].may_hide_labels = true;
                outline.contexts.push(create_context(block, index));
            } else if token.symbol == b'}'
                && let Some(parent) = enclosing.pop()
            {
                outline.blocks[block].close = index;
                outline.contexts.push(create_context(block, index));
                current = parent;
            } else {
                let follows_switch = current.boundary == Boundary::NestedStatement
                    && file.get_text(current.context.statement) == b"switch";
                outline.add_token(&mut current, index);
                if token.symbol == b'{' {
                    let inner_block = outline.add_block(block, index, follows_switch);
                    enclosing.push(std::mem::replace(&mut current, inner_block));
                }
            }
        }
        let end_of_file = create_context(current.context.block, token_count);
        outline.contexts.push(end_of_file);
        outline
    }

    fn add_block(&mut self, parent: usize, open: usize, is_switch: bool) -> OpenBlock {
        let block = self.blocks.len();
        self.blocks.push(Block {
            open,
            close: self.file.tokens.len(),
            parent: Some(parent),
            switch: is_switch.then_some(block).or(self.blocks[parent].switch),
            ..Block::default()
        });
        OpenBlock {
            context: create_context(block, open),
            ..OpenBlock::default()
        }
    }

    fn add_token(&mut self, current: &mut OpenBlock, index: usize) {
        let text = self.file.get_text(index);
        let block = current.context.block;
        let is_label = current.parenthesis_depth == 0 && self.is_switch_label(index);
        let starts_statement = is_label
            || current.boundary == Boundary::Statement
            || current.boundary == Boundary::ClosingBrace
                && (self.file.is_identifier(index) || text == b"{");
        if matches!(text, b"else" | b"catch") || current.boundary == Boundary::NestedStatement {
            current.context.statement = index;
        } else if starts_statement {
            current.context = create_context(block, index);
            self.blocks[block].may_hide_labels |= self.is_macro_like(index);
        } else if current.boundary == Boundary::ClosingBrace {
            current.context.statement = current.context.outer_statement;
        }
        if is_label
            && text == b"default"
            && let Some(switch) = self.blocks[block].switch
        {
            self.blocks[switch].default_label = Some(index);
        }
        self.contexts.push(current.context);

        match text {
            b"(" => current.parenthesis_depth += 1,
            b")" => current.parenthesis_depth = current.parenthesis_depth.saturating_sub(1),
            _ => {}
        }
        let statement = current.context.statement;
        current.boundary = match (text, self.file.get_text(statement)) {
            _ if current.parenthesis_depth > 0 => Boundary::None,
            (b";", _) | (b":", b"case") => Boundary::Statement,
            (b":", _) if index == statement + 1 => Boundary::Statement,
            (b")", b"if" | b"for" | b"while" | b"switch") | (b"else" | b"do", _) => {
                Boundary::NestedStatement
            }
            (b"{", _) => Boundary::ClosingBrace,
            _ => Boundary::None,
        };
    }

    pub fn is_switch_label(&self, index: usize) -> bool {
        match self.file.get_text(index) {
            b"case" => true,
            b"default" => self.file.get_text(index + 1) == b":",
            _ => false,
        }
    }

    /// Whether the token at `index` is defined as a macro in this file, or is spelled like one.
    pub fn is_macro_like(&self, index: usize) -> bool {
        let text = self.file.get_text(index);
        let is_upper_case = text.len() > 2 && !text.iter().any(u8::is_ascii_lowercase);
        self.file.is_identifier(index) && (is_upper_case || self.macro_names.contains(text))
    }

    /// Returns the block that the `{` at `index` opens.
    pub fn get_opened_block(&self, index: usize) -> &Block {
        &self.blocks[self.contexts[index + 1].block]
    }

    /// Returns the first token of the outer statement that ends just before `index`, if any.
    pub fn find_previous_statement(&self, index: usize) -> Option<usize> {
        let previous = index.checked_sub(1)?;
        let context = self.contexts[previous];
        match self.file.tokens[previous].symbol {
            b'{' => None,
            b'}' => Some(self.contexts[self.blocks[context.block].open].outer_statement),
            _ => Some(context.outer_statement),
        }
    }

    /// Whether control cannot flow from the previous statement to the token at `index`.
    pub fn is_unreachable(&self, mut index: usize) -> bool {
        loop {
            let Some(statement) = self.find_previous_statement(index) else {
                let block = self.contexts[index].block;
                return self.blocks[block].switch == Some(block);
            };
            match self.file.get_text(statement) {
                b"return" | b"break" | b"continue" | b"goto" | b"throw" => return true,
                b"llvm_unreachable" => return true,
                b"{" if self.get_opened_block(statement).close == index - 1 => index -= 1,
                _ => return false,
            }
        }
    }
}

fn create_context(block: usize, statement: usize) -> TokenContext {
    TokenContext {
        block,
        statement,
        outer_statement: statement,
    }
}
