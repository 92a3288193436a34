//! The tokens of a file, with matching brackets and the tokens of each line.

use std::ops::Range;

use super::lexer::{Language, Token, TokenKind, tokenize};
use super::position::{Position, SourceRange, SourceText};

/// Tokens are addressed by index. An index out of range reads as a token with empty text.
pub struct TokenStream<'a> {
    text: SourceText<'a>,
    language: Language,
    tokens: Vec<Token>,
    /// For an opening bracket, the index of its closing bracket. Otherwise 0.
    closing_brackets: Vec<u32>,
    /// The tokens that overlap each line.
    line_tokens: Vec<Range<u32>>,
}

/// A function call or a macro invocation.
pub struct Invocation {
    /// The tokens of each argument.
    pub arguments: Vec<Range<usize>>,
    pub closing_parenthesis: usize,
}

impl<'a> TokenStream<'a> {
    /// Reads a file whose extension is unknown as a header.
    pub fn new(text: &'a str, path: &str) -> Self {
        let language = Language::from_path(path).unwrap_or(Language::Header);
        let mut stream = Self {
            text: SourceText::new(text),
            language,
            tokens: tokenize(text, language),
            closing_brackets: Vec::new(),
            line_tokens: Vec::new(),
        };
        stream.closing_brackets = stream.match_brackets();
        stream.line_tokens = stream.group_tokens_by_line();
        stream
    }

    fn match_brackets(&self) -> Vec<u32> {
        /// Bounds the cost of `#else`. Deeper brackets are not restored there.
        const MAX_SAVED_DEPTH: usize = 256;
        let mut closing_brackets = vec![0; self.tokens.len()];
        let (mut code_stack, mut directive_stack) = (Vec::<usize>::new(), Vec::new());
        // Each branch of a conditional starts with the brackets that were open at its `#if`.
        let mut saved_stacks: Vec<Option<Vec<usize>>> = Vec::new();
        for (index, token) in self.tokens.iter().enumerate() {
            if token.kind == TokenKind::Directive {
                directive_stack.clear();
                match self.get_text(index + 1) {
                    "if" | "ifdef" | "ifndef" => saved_stacks
                        .push((code_stack.len() <= MAX_SAVED_DEPTH).then(|| code_stack.clone())),
                    "elif" | "elifdef" | "elifndef" | "else"
                        if let Some(Some(saved)) = saved_stacks.last() =>
                    {
                        code_stack.clone_from(saved);
                    }
                    "endif" => drop(saved_stacks.pop()),
                    _ => {}
                }
            }
            let stack = if token.is_in_directive {
                &mut directive_stack
            } else {
                &mut code_stack
            };
            let opening_symbol = match token.symbol {
                b'(' | b'[' | b'{' => {
                    stack.push(index);
                    continue;
                }
                b')' => b'(',
                b']' => b'[',
                b'}' => b'{',
                _ => continue,
            };
            if let Some(opening) = stack.pop_if(|&mut top| self.get_symbol(top) == opening_symbol) {
                closing_brackets[opening] = index as u32;
            }
        }
        closing_brackets
    }

    fn group_tokens_by_line(&self) -> Vec<Range<u32>> {
        let mut line_tokens = vec![0..0; self.text.get_line_count() as usize];
        for (token, index) in self.tokens.iter().zip(0..) {
            let last_line = match token.kind {
                TokenKind::Literal => self.text.get_position(token.end as usize - 1).line,
                _ => token.line,
            };
            for tokens in &mut line_tokens[token.line as usize - 1..last_line as usize] {
                if tokens.end == 0 {
                    tokens.start = index;
                }
                tokens.end = index + 1;
            }
        }
        line_tokens
    }

    pub fn source_text(&self) -> &SourceText<'a> {
        &self.text
    }

    pub fn is_rust(&self) -> bool {
        self.language == Language::Rust
    }

    pub fn tokens(&self) -> &[Token] {
        &self.tokens
    }

    pub fn get_text(&self, index: usize) -> &'a str {
        self.tokens
            .get(index)
            .map_or("", |token| token.get_text(self.text.as_str()))
    }

    /// Returns the text of the token before `index`.
    pub fn get_previous_text(&self, index: usize) -> &'a str {
        self.get_text(index.wrapping_sub(1))
    }

    /// Returns [`Token::symbol`].
    pub fn get_symbol(&self, index: usize) -> u8 {
        self.tokens.get(index).map_or(0, |token| token.symbol)
    }

    pub fn is_identifier(&self, index: usize) -> bool {
        self.tokens
            .get(index)
            .is_some_and(|token| token.kind == TokenKind::Identifier)
    }

    /// Panics if `index` is out of range.
    pub fn get_range(&self, index: usize) -> SourceRange {
        let token = &self.tokens[index];
        SourceRange {
            start: self.text.get_position(token.start as usize),
            end: self.text.get_position(token.end as usize),
        }
    }

    /// Returns the tokens that overlap line `number`.
    pub fn get_line_tokens(&self, number: u32) -> Range<usize> {
        match self.line_tokens.get((number as usize).wrapping_sub(1)) {
            Some(tokens) => tokens.start as usize..tokens.end as usize,
            None => 0..0,
        }
    }

    /// Returns the index of the first token that ends after `position`.
    pub fn find_token(&self, position: Position) -> usize {
        let offset = self.text.get_offset(position);
        let mut candidates = self.get_line_tokens(position.line);
        if candidates.is_empty() {
            candidates = 0..self.tokens.len();
        }
        candidates.start
            + self.tokens[candidates].partition_point(|token| token.end as usize <= offset)
    }

    pub fn find_closing_bracket(&self, opening: usize) -> Option<usize> {
        match self.closing_brackets.get(opening) {
            None | Some(0) => None,
            Some(&closing) => Some(closing as usize),
        }
    }

    /// Returns the index after the token at `index`, or after the brackets that it opens.
    pub fn skip_group(&self, index: usize) -> usize {
        self.find_closing_bracket(index).unwrap_or(index) + 1
    }

    /// Returns the index after the last token of the directive that contains `index`.
    pub fn find_directive_end(&self, index: usize) -> usize {
        let is_continuation =
            |token: &&Token| token.is_in_directive && token.kind != TokenKind::Directive;
        index
            + 1
            + self.tokens[index + 1..]
                .iter()
                .take_while(is_continuation)
                .count()
    }

    /// Returns the index after the `;` that ends the statement at `start`, or the index of the
    /// bracket that closes the enclosing group. A statement in a directive ends with the directive.
    pub fn find_statement_end(&self, start: usize) -> usize {
        let mut index = start;
        while let Some(token) = self.tokens.get(index) {
            let leaves_directive = !token.is_in_directive || token.kind == TokenKind::Directive;
            if self.tokens[start].is_in_directive && leaves_directive {
                break;
            }
            match token.symbol {
                b';' => return index + 1,
                b')' | b']' | b'}' => break,
                _ => index = self.skip_group(index),
            }
        }
        index
    }

    /// Parses `NAME(ARGUMENTS)`. As in the preprocessor, only parentheses protect a comma.
    pub fn parse_invocation(&self, name: usize) -> Option<Invocation> {
        if !self.is_identifier(name) || self.get_symbol(name + 1) != b'(' {
            return None;
        }
        let closing_parenthesis = self.find_closing_bracket(name + 1)?;
        let mut arguments = Vec::new();
        let (mut argument_start, mut index) = (name + 2, name + 2);
        while index < closing_parenthesis {
            match self.get_symbol(index) {
                b'(' => index = self.skip_group(index),
                b',' => {
                    arguments.push(argument_start..index);
                    index += 1;
                    argument_start = index;
                }
                _ => index += 1,
            }
        }
        arguments.push(argument_start..closing_parenthesis);
        Some(Invocation {
            arguments,
            closing_parenthesis,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_match_across_conditional_branches() {
        let stream = TokenStream::new("{\n#if A\nif (a) {\n#else\nif (b) {\n#endif\n}\n}\n", "a.c");
        let closing = stream.find_closing_bracket(0).unwrap();
        assert_eq!(stream.tokens()[closing].line, 8);
    }

    #[test]
    fn only_parentheses_protect_commas_in_arguments() {
        let stream = TokenStream::new("F(g(a, b), {c, d})", "a.c");
        assert_eq!(stream.parse_invocation(0).unwrap().arguments.len(), 3);
    }
}
