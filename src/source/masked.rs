//! Source lines without comments and without the content of literals.

use std::ops::Range;

use super::definitions::find_function_definitions;
use super::lexer::TokenKind;
use super::token_stream::TokenStream;

/// The lines of a file, with spaces in place of comments and `_` in place of each byte of a
/// literal. All other bytes keep their columns.
pub struct MaskedSource {
    lines: Vec<String>,
    is_in_body: Vec<bool>,
}

impl MaskedSource {
    pub fn new(text: &str, path: &str) -> Self {
        let stream = TokenStream::new(text, path);
        let mut masked = String::with_capacity(text.len());
        let mut offset = 0;
        for token in stream.tokens() {
            append_masked(&mut masked, &text[offset..token.start as usize], ' ');
            match token.kind {
                TokenKind::Literal => append_masked(&mut masked, token.get_text(text), '_'),
                _ => masked.push_str(token.get_text(text)),
            }
            offset = token.end as usize;
        }
        append_masked(&mut masked, &text[offset..], ' ');

        let mut lines: Vec<String> = masked.lines().map(String::from).collect();
        for (line, number) in lines.iter_mut().zip(1..) {
            // A blank line in a raw string is content.
            if line.is_empty() && !stream.get_line_tokens(number).is_empty() {
                line.push('_');
            }
        }
        let mut is_in_body = vec![false; lines.len()];
        for function in find_function_definitions(&stream) {
            let body_lines = function.get_body_lines(&stream);
            is_in_body[*body_lines.start() as usize - 1..*body_lines.end() as usize].fill(true);
        }
        Self { lines, is_in_body }
    }

    /// Returns line `number`, counted from 1. A line that does not exist is empty.
    pub fn get_line(&self, number: u32) -> &str {
        self.lines
            .get((number as usize).wrapping_sub(1))
            .map_or("", String::as_str)
    }

    pub fn get_line_count(&self) -> u32 {
        self.lines.len() as u32
    }

    pub fn has_code(&self, number: u32) -> bool {
        !self.get_line(number).trim().is_empty()
    }

    /// Returns the numbers of the lines in `range` that contain code.
    pub fn list_code_lines(&self, range: &Range<u32>) -> impl Iterator<Item = u32> {
        let end = range.end.min(self.lines.len() as u32 + 1);
        (range.start..end).filter(|&number| self.has_code(number))
    }

    /// Returns `line_text`, the original text of line `number`, from its first to its last token.
    pub fn strip_comments(&self, number: u32, line_text: &str) -> String {
        let masked = self.get_line(number);
        let code_range = masked.len() - masked.trim_start().len()..masked.trim_end().len();
        line_text.get(code_range).unwrap_or(line_text).to_owned()
    }

    /// Returns for each line whether it overlaps the body of a function.
    pub fn mark_body_lines(&self) -> Vec<bool> {
        self.is_in_body.clone()
    }
}

/// Appends `filler` for each byte of `text`, except for line breaks.
fn append_masked(masked: &mut String, text: &str, filler: char) {
    for byte in text.bytes() {
        masked.push(match byte {
            b'\n' | b'\r' => char::from(byte),
            _ => filler,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_are_blank_and_literals_keep_their_width() {
        let source = MaskedSource::new("// é\n/* a\n */ y = '\"'; // z\n", "a.cpp");
        assert_eq!(source.list_code_lines(&(1..9)).collect::<Vec<_>>(), [3]);
        assert_eq!(source.get_line(3).trim_end(), "    y = ___;");
    }

    #[test]
    fn every_line_of_raw_string_is_code() {
        let source = MaskedSource::new("R\"(\r\n\r\n// a\r\n)\"\r\n\r\n", "a.cpp");
        assert_eq!(
            source.list_code_lines(&(1..9)).collect::<Vec<_>>(),
            [1, 2, 3, 4]
        );
    }

    #[test]
    fn body_lines_exclude_declarations() {
        let source = MaskedSource::new("int f();\nint g() {\n}\nint t[] = {1};\n", "a.h");
        assert_eq!(source.mark_body_lines(), [false, true, true, false]);
    }
}
