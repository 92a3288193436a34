//! Builds the reports that have millions of numbers, for which `write!` is too slow.

use std::fmt::NumBuffer;

pub struct TextBuffer(String);

impl TextBuffer {
    pub fn with_capacity(byte_count: usize) -> Self {
        Self(String::with_capacity(byte_count))
    }

    #[inline(always)]
    pub fn add_text(&mut self, text: &str) -> &mut Self {
        self.0.push_str(text);
        self
    }

    #[inline(always)]
    pub fn add_number(&mut self, number: impl Into<u64>) -> &mut Self {
        match number.into() {
            digit @ ..10 => self.0.push(char::from(b'0' + digit as u8)),
            number => self.0.push_str(number.format_into(&mut NumBuffer::new())),
        }
        self
    }

    pub fn into_string(self) -> String {
        self.0
    }
}
