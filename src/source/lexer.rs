//! A lexer for C, C++ and Rust. It accepts any text and does not preprocess it.

/// The language of a file, according to its extension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    /// A file of the C family that is given to the compiler.
    TranslationUnit,
    Header,
    Rust,
}

impl Language {
    pub fn from_path(path: &str) -> Option<Self> {
        match path.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
            "c" | "cc" | "cpp" | "cxx" | "c++" | "cppm" | "ixx" | "m" | "mm" | "cu" | "hip" => {
                Some(Self::TranslationUnit)
            }
            "h" | "hh" | "hpp" | "hxx" | "h++" | "cuh" | "inc" | "inl" | "ipp" | "tpp" | "tcc"
            | "def" => Some(Self::Header),
            "rs" => Some(Self::Rust),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// An identifier or a keyword.
    Identifier,
    Number,
    /// A string or character literal with its quotes. It can span lines.
    Literal,
    /// One character, or one of `::`, `->`, `=>`, `==`, `!=`, `<=`, `<<`, `&&`, `||` and `##`.
    Punctuation,
    /// The `#` that starts a preprocessor directive.
    Directive,
}

#[derive(Clone, Copy, Debug)]
pub struct Token {
    pub kind: TokenKind,
    pub is_in_directive: bool,
    /// The character of a one-character punctuation token, and otherwise 0.
    pub symbol: u8,
    /// Byte offsets in the text.
    pub start: u32,
    pub end: u32,
    /// The line on which the token starts.
    pub line: u32,
}

impl Token {
    pub fn get_text<'a>(&self, text: &'a str) -> &'a str {
        &text[self.start as usize..self.end as usize]
    }
}

/// Returns the tokens in the first 4 GiB of `text`, without whitespace and comments.
pub fn tokenize(text: &str, language: Language) -> Vec<Token> {
    let text = &text[..text.floor_char_boundary(u32::MAX as usize)];
    let lexer = Lexer {
        bytes: text.as_bytes(),
        is_rust: language == Language::Rust,
    };
    lexer.read_tokens()
}

struct Lexer<'a> {
    bytes: &'a [u8],
    is_rust: bool,
}

/// Whether each byte can be part of an identifier. All bytes of non-ASCII characters can.
const IS_WORD_BYTE: [bool; 256] = {
    let mut table = [true; 256];
    let mut byte = 0u8;
    while byte < 128 {
        table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$';
        byte += 1;
    }
    table
};

/// The `find_*_end` methods take the offset at which an element starts, and return the offset
/// after it.
impl Lexer<'_> {
    fn read_tokens(&self) -> Vec<Token> {
        let mut tokens = Vec::with_capacity(self.bytes.len() / 5);
        let (mut offset, mut line) = (0, 1);
        let (mut is_at_line_start, mut is_in_directive) = (true, false);
        while let Some(&byte) = self.bytes.get(offset) {
            let start = offset;
            let mut symbol = 0;
            let kind;
            match byte {
                b'\n' => {
                    (is_at_line_start, is_in_directive) = (true, false);
                    line += 1;
                    offset += 1;
                    continue;
                }
                b' ' | b'\t' | b'\r' | 0x0b | 0x0c => {
                    offset += 1;
                    continue;
                }
                b'\\' | b'/' if let Some(end) = self.find_comment_or_splice_end(start) => {
                    line += self.count_line_breaks(start, end);
                    offset = end;
                    continue;
                }
                b'#' if is_at_line_start && !self.is_rust => {
                    is_in_directive = true;
                    (kind, offset) = (TokenKind::Directive, start + 1);
                }
                b'"' => (kind, offset) = (TokenKind::Literal, self.find_string_end(start)),
                b'\'' if let Some(end) = self.find_character_end(start) => {
                    (kind, offset) = (TokenKind::Literal, end);
                }
                b'0'..=b'9' => (kind, offset) = (TokenKind::Number, self.find_number_end(start)),
                _ if IS_WORD_BYTE[byte as usize] => {
                    let word_end = self.find_word_end(start);
                    (kind, offset) = match self.find_raw_string_end(start, word_end) {
                        Some(end) => (TokenKind::Literal, end),
                        None => (TokenKind::Identifier, word_end),
                    };
                }
                _ if is_operator_pair(byte, self.get_byte(start + 1)) => {
                    (kind, offset) = (TokenKind::Punctuation, start + 2);
                }
                _ => (kind, offset, symbol) = (TokenKind::Punctuation, start + 1, byte),
            }
            tokens.push(Token {
                kind,
                is_in_directive,
                symbol,
                start: start as u32,
                end: offset as u32,
                line,
            });
            is_at_line_start = false;
            if kind == TokenKind::Literal {
                line += self.count_line_breaks(start, offset);
            }
        }
        tokens
    }

    /// Returns 0 beyond the end of the text.
    fn get_byte(&self, offset: usize) -> u8 {
        self.bytes.get(offset).copied().unwrap_or(0)
    }

    fn count_line_breaks(&self, start: usize, end: usize) -> u32 {
        memchr::memchr_iter(b'\n', &self.bytes[start..end]).count() as u32
    }

    /// Returns the offset after the first `terminator` from `start`, or the end of the text.
    fn skip_past(&self, start: usize, terminator: &[u8]) -> usize {
        match memchr::memmem::find(&self.bytes[start..], terminator) {
            Some(distance) => start + distance + terminator.len(),
            None => self.bytes.len(),
        }
    }

    /// A splice is a backslash at the end of a line.
    fn find_comment_or_splice_end(&self, start: usize) -> Option<usize> {
        match self.bytes[start..] {
            [b'\\', b'\n', ..] => Some(start + 2),
            [b'\\', b'\r', b'\n', ..] => Some(start + 3),
            [b'/', b'/', ..] => Some(self.find_line_comment_end(start)),
            [b'/', b'*', ..] if self.is_rust => Some(self.find_nested_comment_end(start)),
            [b'/', b'*', ..] => Some(self.skip_past(start + 2, b"*/")),
            _ => None,
        }
    }

    fn find_line_comment_end(&self, start: usize) -> usize {
        for distance in memchr::memchr_iter(b'\n', &self.bytes[start..]) {
            let comment = &self.bytes[start..start + distance];
            if self.is_rust || !matches!(comment, [.., b'\\'] | [.., b'\\', b'\r']) {
                return start + distance;
            }
        }
        self.bytes.len()
    }

    fn find_nested_comment_end(&self, start: usize) -> usize {
        let (mut offset, mut depth) = (start + 2, 1);
        while depth > 0 && offset < self.bytes.len() {
            match self.bytes[offset..] {
                [b'/', b'*', ..] => (offset, depth) = (offset + 2, depth + 1),
                [b'*', b'/', ..] => (offset, depth) = (offset + 2, depth - 1),
                _ => offset += 1,
            }
        }
        offset
    }

    fn find_word_end(&self, start: usize) -> usize {
        let mut offset = start;
        while offset < self.bytes.len() && IS_WORD_BYTE[self.bytes[offset] as usize] {
            offset += 1;
        }
        offset
    }

    /// Includes C++ digit separators, as in `1'000`.
    fn find_number_end(&self, start: usize) -> usize {
        let mut end = self.find_word_end(start);
        while self.get_byte(end) == b'\'' && self.get_byte(end + 1).is_ascii_hexdigit() {
            end = self.find_word_end(end + 1);
        }
        end
    }

    /// In C, an unterminated string ends with its line.
    fn find_string_end(&self, start: usize) -> usize {
        let mut offset = start + 1;
        while offset < self.bytes.len() {
            match self.bytes[offset..] {
                [b'\\', b'\r', b'\n', ..] => offset += 3,
                [b'\\', ..] => offset += 2,
                [b'"', ..] => return offset + 1,
                [b'\n', ..] if !self.is_rust => return offset,
                _ => offset += 1,
            }
        }
        self.bytes.len()
    }

    /// Returns `None` for a Rust lifetime, and for an apostrophe in prose such as `#error`.
    fn find_character_end(&self, start: usize) -> Option<usize> {
        /// The length of `'\U0010FFFF'` and of `'\u{10FFFF}'`.
        const MAX_LENGTH: usize = 12;
        let first_byte = self.get_byte(start + 1);
        if self.is_rust && first_byte != b'\\' {
            let end = start + 2 + (first_byte.leading_ones() as usize).max(1);
            return (self.get_byte(end - 1) == b'\'').then_some(end);
        }
        let mut offset = start + 1;
        while offset < start + MAX_LENGTH {
            match self.get_byte(offset) {
                b'\\' => offset += 2,
                b'\'' => return Some(offset + 1),
                b'\n' => break,
                _ => offset += 1,
            }
        }
        None
    }

    /// Returns `None` unless the word from `start` to `word_end` is the prefix of a raw string.
    fn find_raw_string_end(&self, start: usize, word_end: usize) -> Option<usize> {
        /// The C++ standard's limit.
        const MAX_DELIMITER_LENGTH: usize = 16;
        let rest = &self.bytes[word_end..];
        match (&self.bytes[start..word_end], rest.first()?) {
            (b"r" | b"br" | b"cr", b'"' | b'#') if self.is_rust => {
                let hash_count = rest.iter().position(|&byte| byte != b'#')?;
                let terminator = [b"\"", &rest[..hash_count]].concat();
                (rest[hash_count] == b'"')
                    .then(|| self.skip_past(word_end + hash_count + 1, &terminator))
            }
            (b"R" | b"LR" | b"uR" | b"UR" | b"u8R", b'"') if !self.is_rust => {
                let mut opening = rest.iter().take(MAX_DELIMITER_LENGTH + 2);
                let parenthesis = opening.position(|&byte| byte == b'(')?;
                let terminator = [b")", &rest[1..parenthesis], b"\""].concat();
                Some(self.skip_past(word_end + parenthesis + 1, &terminator))
            }
            _ => None,
        }
    }
}

fn is_operator_pair(first: u8, second: u8) -> bool {
    matches!(
        &[first, second],
        b"::" | b"->" | b"=>" | b"==" | b"!=" | b"<=" | b"<<" | b"&&" | b"||" | b"##"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(text: &str, language: Language) -> Vec<&str> {
        let tokens = tokenize(text, language);
        tokens.iter().map(|token| token.get_text(text)).collect()
    }

    #[test]
    fn comment_markers_in_literals_are_text() {
        assert_eq!(
            split(
                "a /* é */ \"/*\" '\"' // b\nR\"x(//)\")x\"",
                Language::Header
            ),
            ["a", "\"/*\"", "'\"'", "R\"x(//)\")x\""]
        );
    }

    #[test]
    fn digit_separator_starts_no_literal() {
        assert_eq!(split("1'000 /* ' */ b", Language::Header), ["1'000", "b"]);
    }

    #[test]
    fn splice_continues_directive_and_line_comment() {
        let tokens = tokenize("#define A \\\r\n b\n// c \\\n d\ne", Language::Header);
        let lines: Vec<_> = tokens
            .iter()
            .map(|token| (token.line, token.is_in_directive))
            .collect();
        assert_eq!(
            lines,
            [(1, true), (1, true), (1, true), (2, true), (5, false)]
        );
    }

    #[test]
    fn rust_has_lifetimes_nested_comments_and_raw_strings() {
        assert_eq!(
            split("<'a,'b> 'é' /* /* */ */ r#\"\"\"#", Language::Rust),
            ["<", "'", "a", ",", "'", "b", ">", "'é'", "r#\"\"\"#"]
        );
    }

    #[test]
    fn random_text_gives_ordered_tokens_on_their_lines() {
        let pieces: Vec<&str> = "\" ' \\ \n \r / * # R r ( ) é 1 a".split(' ').collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let text: String = (0..20)
                .filter_map(|_| random.choice(&pieces))
                .copied()
                .collect();
            for language in [Language::Header, Language::Rust] {
                let mut previous_end = 0;
                for token in tokenize(&text, language) {
                    assert!(token.start >= previous_end && !token.get_text(&text).is_empty());
                    let line_breaks = text[..token.start as usize].matches('\n').count();
                    assert_eq!(token.line as usize, line_breaks + 1, "{text:?}");
                    previous_end = token.end;
                }
            }
        }
    }
}
