//! Splits C or C++ source into tokens, matches its brackets, and prints it with edits.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

/// The number of groups within which a `<` must be closed to start template arguments.
const MAX_TEMPLATE_ARGUMENT_LENGTH: usize = 256;

#[rustfmt::skip]
const KEYWORDS: &[&str] = &[
    "_Alignas", "_Atomic", "_Bool", "_Complex", "_Static_assert", "__asm", "__asm__", "__attribute",
    "__attribute__", "__declspec", "__extension__", "__inline", "__inline__", "__restrict",
    "__typeof", "__typeof__", "alignas", "alignof", "asm", "auto", "bool", "break", "case", "catch",
    "char", "class", "concept", "const", "consteval", "constexpr", "continue", "decltype", "default",
    "do", "double", "else", "enum", "explicit", "extern", "false", "final", "float", "for", "friend",
    "goto", "if", "inline", "int", "long", "namespace", "noexcept", "nullptr", "operator", "private",
    "protected", "public", "register", "requires", "return", "short", "signed", "sizeof", "static",
    "static_assert", "struct", "switch", "template", "this", "throw", "true", "try", "typedef",
    "typename", "typeof", "union", "unsigned", "using", "virtual", "void", "volatile", "while",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    Identifier,
    Keyword,
    Literal,
    Punctuation,
    /// A whole preprocessor line, such as a pragma or a line marker.
    Directive,
}

struct Token {
    kind: TokenKind,
    span: Range<usize>,
    /// The index after the matching bracket, or after the token itself.
    group_end: usize,
}

/// Replaces a nonempty range of tokens with one token, or with nothing if `replacement` is empty.
#[derive(Clone, Debug)]
pub struct TokenEdit {
    pub range: Range<usize>,
    pub replacement: &'static str,
}

impl TokenEdit {
    pub fn remove(range: Range<usize>) -> Self {
        Self {
            range,
            replacement: "",
        }
    }
}

/// The tokens of a source file. A group is one token, or a bracket pair with its content.
pub struct TokenTree {
    source: String,
    tokens: Vec<Token>,
}

impl TokenTree {
    pub fn new(source: String) -> Self {
        let mut tokens: Vec<Token> = Vec::new();
        let mut open_indexes: Vec<usize> = Vec::new();
        let mut offset = 0;
        loop {
            let rest = skip_trivia(&source[offset..]);
            if rest.is_empty() {
                return Self { source, tokens };
            }
            let start = source.len() - rest.len();
            let starts_line = offset == 0 || source[offset..start].contains('\n');
            let (kind, length) = scan_token(rest, starts_line);
            offset = start + length;
            let index = tokens.len();
            tokens.push(Token {
                kind,
                span: start..offset,
                group_end: index + 1,
            });
            let open_bracket = match &rest[..length] {
                "(" | "[" | "{" => {
                    open_indexes.push(index);
                    continue;
                }
                ")" => "(",
                "]" => "[",
                "}" => "{",
                _ => continue,
            };
            if let Some(open) =
                open_indexes.pop_if(|open| &source[tokens[*open].span.clone()] == open_bracket)
            {
                tokens[open].group_end = index + 1;
            }
        }
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn token_count(&self) -> usize {
        self.tokens.len()
    }

    /// Returns the text of token `index`, or an empty string if there is no such token.
    pub fn get_text(&self, index: usize) -> &str {
        self.tokens
            .get(index)
            .map_or("", |token| &self.source[token.span.clone()])
    }

    /// Returns the text of the token before `index`, or an empty string.
    pub fn get_previous_text(&self, index: usize) -> &str {
        index
            .checked_sub(1)
            .map_or("", |previous| self.get_text(previous))
    }

    pub fn has_kind(&self, index: usize, kind: TokenKind) -> bool {
        self.tokens
            .get(index)
            .is_some_and(|token| token.kind == kind)
    }

    /// Returns the index of the first token at or after the byte `offset`.
    pub fn find_token(&self, offset: usize) -> usize {
        self.tokens
            .partition_point(|token| token.span.start < offset)
    }

    /// Returns the index after the group that starts at `index`.
    pub fn skip_group(&self, index: usize) -> usize {
        self.tokens
            .get(index)
            .map_or(index + 1, |token| token.group_end)
    }

    /// Returns the tokens between the bracket at `index` and its match.
    pub fn get_content(&self, index: usize) -> Option<Range<usize>> {
        let end = self.skip_group(index);
        (end > index + 1).then(|| index + 1..end - 1)
    }

    /// Lists the start of each group in `range`.
    pub fn list_groups(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(range.start), |&index| Some(self.skip_group(index)))
            .take_while(move |&index| index < range.end)
    }

    /// Returns the index after the `>` that matches `index`, if that looks like a template's `<`.
    pub fn skip_template_arguments(&self, index: usize) -> Option<usize> {
        let follows_name = index > 0
            && (self.has_kind(index - 1, TokenKind::Identifier)
                || self.get_text(index - 1) == "template");
        if self.get_text(index) != "<" || !follows_name {
            return None;
        }
        let mut depth = 0usize;
        for index in self
            .list_groups(index..self.token_count())
            .take(MAX_TEMPLATE_ARGUMENT_LENGTH)
        {
            match self.get_text(index) {
                "<" => depth += 1,
                ">" if depth == 1 => return Some(index + 1),
                ">" => depth -= 1,
                ";" | ")" | "]" | "}" => return None,
                _ => {}
            }
        }
        None
    }

    /// Like [`skip_group`](Self::skip_group), but template arguments are a group too.
    pub fn skip_group_or_template_arguments(&self, index: usize) -> usize {
        self.skip_template_arguments(index)
            .unwrap_or_else(|| self.skip_group(index))
    }

    /// Prints the tokens without comments and blank lines. Returns the text and its token count.
    /// `sorted_edits` are ordered by their starts, and may overlap.
    pub fn print_with_edits(&self, sorted_edits: &[TokenEdit]) -> (String, usize) {
        let mut output = String::new();
        let mut token_count = 0;
        let mut edits = sorted_edits.iter().peekable();
        let mut index = 0;
        // The whitespace before the removed tokens that precede `index`.
        let mut removed_gap = None;
        while index < self.tokens.len() {
            let mut gap = self.get_gap(index);
            let mut text = self.get_text(index);
            let mut end = index + 1;
            if let Some(edit) = edits.next_if(|edit| edit.range.start <= index) {
                end = edit.range.end.max(index);
                text = if edit.range.start == index {
                    edit.replacement
                } else {
                    ""
                };
            }
            index = end;
            if text.is_empty() {
                removed_gap.get_or_insert(gap);
                continue;
            }
            if let Some(removed_gap) = removed_gap.take()
                && !gap.contains('\n')
            {
                gap = if removed_gap.contains('\n') || !gap.is_empty() {
                    removed_gap
                } else {
                    gap
                };
                if gap.is_empty() && can_merge(&output, text) {
                    gap = " ";
                }
            }
            append_gap(&mut output, gap);
            output += text;
            token_count += 1;
        }
        output.push('\n');
        (output, token_count)
    }

    fn get_gap(&self, index: usize) -> &str {
        let start = index
            .checked_sub(1)
            .map_or(0, |previous| self.tokens[previous].span.end);
        &self.source[start..self.tokens[index].span.start]
    }
}

/// Whether `next` could form one token with the end of `output`.
fn can_merge(output: &str, next: &str) -> bool {
    let is_separator = |character| "()[]{};,".contains(character);
    !output.ends_with(is_separator) && !next.starts_with(is_separator)
}

fn append_gap(output: &mut String, gap: &str) {
    match gap.rsplit_once('\n') {
        _ if output.is_empty() || gap.is_empty() => {}
        Some((_, indentation)) if indentation.trim().is_empty() => {
            output.extend(["\n", indentation])
        }
        Some(_) => output.push('\n'),
        None => output.push(' '),
    }
}

fn skip_trivia(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches(|character: char| {
            character.is_ascii_whitespace() || character == '\u{feff}'
        });
        let terminator = match text.as_bytes() {
            [b'/', b'/', ..] | [b'\\', b'\n' | b'\r', ..] => "\n",
            [b'/', b'*', ..] => "*/",
            _ => return text,
        };
        text = text[1..]
            .split_once(terminator)
            .map_or("", |(_, rest)| rest);
    }
}

/// Returns the kind and the length of the token at the start of the nonempty `text`.
fn scan_token(text: &str, starts_line: bool) -> (TokenKind, usize) {
    static DIRECTIVE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\A#(?:\\\r?\n|[^\r\n])*").unwrap());
    static RAW_STRING_START: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"\A(?:u8|[uUL])?R"([^\s()\\]{0,16})\("#).unwrap());
    static LITERAL: LazyLock<Regex> = LazyLock::new(|| {
        let quoted = r#"(?:u8|[uUL])?(?:"(?:[^"\\\n]|\\(?s:.))*"?|'(?:[^'\\\n]|\\.)*'?)"#;
        Regex::new(&format!(
            r"\A(?:{quoted}|\.?[0-9](?:[eEpP][+-]|'?[0-9A-Za-z_.])*)"
        ))
        .unwrap()
    });
    // `>>` stays two tokens, because it can close two template argument lists.
    static OPERATOR: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\A(?:\.\.\.|<=>|<<=?|::|->|\+\+|--|&&|\|\||[-+*/%&|^<>=!]=|(?s:.))").unwrap()
    });
    let measure = |pattern: &Regex| pattern.find(text).map_or(0, |found| found.end());
    let word_length = text
        .bytes()
        .take_while(|&byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..))
        .count();
    if starts_line && text.starts_with('#') {
        return (TokenKind::Directive, measure(&DIRECTIVE));
    }
    if text[word_length..].starts_with(['"', '\''])
        || text.starts_with(|first: char| first == '.' || first.is_ascii_digit())
    {
        if let Some(captures) = RAW_STRING_START.captures(text) {
            let terminator = format!("){}\"", &captures[1]);
            return (
                TokenKind::Literal,
                text.find(&terminator)
                    .map_or(text.len(), |offset| offset + terminator.len()),
            );
        }
        if let length @ 1.. = measure(&LITERAL) {
            return (TokenKind::Literal, length);
        }
    }
    match word_length {
        0 => (TokenKind::Punctuation, measure(&OPERATOR)),
        _ if KEYWORDS.binary_search(&&text[..word_length]).is_ok() => {
            (TokenKind::Keyword, word_length)
        }
        _ => (TokenKind::Identifier, word_length),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_tokens(source: &str) -> Vec<String> {
        let tree = TokenTree::new(source.into());
        (0..tree.token_count())
            .map(|index| tree.get_text(index).into())
            .collect()
    }

    #[test]
    fn keywords_are_sorted() {
        assert!(KEYWORDS.is_sorted());
    }

    #[test]
    fn literals_hide_brackets() {
        let tokens = list_tokens(r#"L"\"(" '}' R"x()")x" 1'0e+3f /* { */ a"#);
        assert_eq!(tokens, [r#"L"\"(""#, "'}'", r#"R"x()")x""#, "1'0e+3f", "a"]);
    }

    #[test]
    fn directive_includes_continuation_lines() {
        assert_eq!(
            list_tokens("\u{feff}#define A \\\r\n  (\r\nb"),
            ["#define A \\\r\n  (", "b"]
        );
    }

    #[test]
    fn comparison_is_not_template_argument_list() {
        let tree = TokenTree::new("a<b<c>> d; f(a < b) > c".into());
        assert_eq!(tree.skip_template_arguments(1), Some(7));
        assert_eq!(tree.skip_template_arguments(12), None);
    }

    #[test]
    fn removal_keeps_adjacent_tokens_apart() {
        let tree = TokenTree::new("int*a; // comment\n\n#pragma x\nb c".into());
        let edits = [TokenEdit::remove(1..2), TokenEdit::remove(5..6)];
        assert_eq!(
            tree.print_with_edits(&edits),
            ("int a;\n#pragma x\nc\n".into(), 5)
        );
    }
}
