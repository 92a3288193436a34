//! Splits LLVM IR into tokens, and matches its brackets.

use std::ops::Range;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: expected {expected}")]
pub struct ParseError {
    line: usize,
    expected: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// A keyword, a primitive type or a number.
    Word,
    /// `name:`, which is a block label or the field of a metadata node.
    Label,
    String,
    /// `%name`: a value, a block or a named type.
    Local,
    /// `@name`.
    Global,
    /// `!name`, `!0`, or the `!` before a string or a tuple.
    Metadata,
    /// `#0` or `#dbg_value`.
    Hash,
    /// `$name`.
    Comdat,
    /// `^0`.
    Summary,
    Punctuation,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    pub offset: usize,
    /// Whether whitespace or a comment precedes the token.
    pub follows_space: bool,
    pub starts_line: bool,
}

impl Token<'_> {
    pub fn get_end_offset(&self) -> usize {
        self.offset + self.text.len()
    }

    /// Whether the token is a sigil followed by a number, such as `%0` or `!0`.
    pub fn is_numbered(&self) -> bool {
        !matches!(self.kind, TokenKind::Word | TokenKind::Punctuation)
            && self.text.get(1..).is_some_and(is_number)
    }
}

pub fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Lists the tokens of `text`. An unterminated string extends to the end of `text`.
pub fn tokenize(text: &str) -> impl Iterator<Item = Token<'_>> {
    let mut previous_end = 0;
    std::iter::from_fn(move || {
        let rest = skip_trivia(&text[previous_end..]);
        let offset = text.len() - rest.len();
        let (kind, length) = scan_token(rest)?;
        let trivia = &text[previous_end..offset];
        let starts_line = previous_end == 0 || trivia.contains('\n');
        previous_end = offset + length;
        Some(Token {
            kind,
            text: &rest[..length],
            offset,
            follows_space: !trivia.is_empty(),
            starts_line,
        })
    })
}

fn skip_trivia(mut text: &str) -> &str {
    loop {
        text = text.trim_ascii_start();
        let terminator = match text.as_bytes() {
            [b';', ..] => "\n",
            [b'/', b'*', ..] => "*/",
            _ => return text,
        };
        text = text.split_once(terminator).map_or("", |(_, rest)| rest);
    }
}

/// Returns the kind and the length of the token at the start of `text`.
fn scan_token(text: &str) -> Option<(TokenKind, usize)> {
    let first = text.chars().next()?;
    let name_length = measure_name(text);
    if name_length > 0 && text[name_length..].starts_with(':') {
        return Some((TokenKind::Label, name_length + 1));
    }
    let kind = match first {
        '%' => TokenKind::Local,
        '@' => TokenKind::Global,
        '$' => TokenKind::Comdat,
        '#' => TokenKind::Hash,
        '^' => TokenKind::Summary,
        '!' if text[1..].starts_with('"') => return Some((TokenKind::Metadata, 1)),
        '!' => TokenKind::Metadata,
        '"' => return Some((TokenKind::String, name_length)),
        _ if name_length > 0 => return Some((TokenKind::Word, name_length)),
        _ => return Some((TokenKind::Punctuation, first.len_utf8())),
    };
    Some((kind, 1 + measure_name(&text[1..])))
}

/// Returns the length of the quoted or bare name at the start of `text`.
fn measure_name(text: &str) -> usize {
    match text.strip_prefix('"') {
        Some(rest) => rest.find('"').map_or(text.len(), |length| length + 2),
        None => text
            .bytes()
            .take_while(|byte| byte.is_ascii_alphanumeric() || b"_.$-+\\".contains(byte))
            .count(),
    }
}

/// The tokens of a text with balanced brackets. A group is one token, or a bracket pair with its
/// content.
pub struct TokenList<'a> {
    source: &'a str,
    tokens: Vec<Token<'a>>,
    /// The index after the group that starts at each token.
    group_ends: Vec<usize>,
}

impl<'a> TokenList<'a> {
    pub fn new(source: &'a str) -> Result<Self, ParseError> {
        let tokens: Vec<Token> = tokenize(source).collect();
        let mut list = Self {
            source,
            group_ends: (1..=tokens.len()).collect(),
            tokens,
        };
        let mut open_indexes = Vec::new();
        for index in 0..list.tokens.len() {
            let expected_open = match list.tokens[index].text {
                "(" | "[" | "{" | "<" => {
                    open_indexes.push(index);
                    continue;
                }
                ")" => "(",
                "]" => "[",
                "}" => "{",
                ">" => "<",
                _ => continue,
            };
            match open_indexes.pop() {
                Some(open) if list.tokens[open].text == expected_open => {
                    list.group_ends[open] = index + 1
                }
                _ => return Err(list.create_error(index, "a matching bracket")),
            }
        }
        match open_indexes.pop() {
            Some(open) => Err(list.create_error(open, "a matching bracket")),
            None => Ok(list),
        }
    }

    pub fn tokens(&self) -> &[Token<'a>] {
        &self.tokens
    }

    /// Returns the text of token `index`, or an empty string past the end.
    pub fn get_text(&self, index: usize) -> &'a str {
        self.tokens.get(index).map_or("", |token| token.text)
    }

    pub fn has_kind(&self, index: usize, kind: TokenKind) -> bool {
        self.tokens
            .get(index)
            .is_some_and(|token| token.kind == kind)
    }

    /// Returns the index after the group that starts at `index`.
    pub fn skip_group(&self, index: usize) -> usize {
        self.group_ends.get(index).copied().unwrap_or(index + 1)
    }

    /// Returns the index after the keyword at `index` and its arguments, as in `byval(i8)` or
    /// `align 4`.
    pub fn skip_keyword(&self, index: usize) -> usize {
        let next = self.get_text(index + 1);
        if next == "(" || matches!(self.get_text(index), "align" | "cc") && is_number(next) {
            self.skip_group(index + 1)
        } else {
            index + 1
        }
    }

    /// Lists the start of each group in `range`.
    pub fn list_groups(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(range.start), |&index| Some(self.skip_group(index)))
            .take_while(move |&index| index < range.end)
    }

    /// Lists the nonempty comma-separated items inside the bracket at `open_index`.
    pub fn list_items(&self, open_index: usize) -> Vec<Range<usize>> {
        let close_index = self.skip_group(open_index) - 1;
        let commas = self
            .list_groups(open_index + 1..close_index)
            .filter(|&index| self.get_text(index) == ",");
        let mut items = Vec::new();
        let mut start = open_index + 1;
        for end in commas.chain([close_index]) {
            if start < end {
                items.push(start..end);
            }
            start = end + 1;
        }
        items
    }

    /// Returns the byte range of the tokens in `range`, which must not be empty.
    pub fn get_span(&self, range: Range<usize>) -> Range<usize> {
        self.tokens[range.start].offset..self.tokens[range.end - 1].get_end_offset()
    }

    pub(super) fn create_error(&self, index: usize, expected: &'static str) -> ParseError {
        let offset = self
            .tokens
            .get(index)
            .map_or(self.source.len(), |token| token.offset);
        ParseError {
            line: self.source[..offset].matches('\n').count() + 1,
            expected,
        }
    }
}
