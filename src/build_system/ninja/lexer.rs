//! The tokens of a ninja manifest.

use anyhow::{Result, bail, ensure};

/// A string with variable references, before expansion.
#[derive(Default)]
pub(super) struct Template(pub Vec<TemplatePart>);

pub(super) enum TemplatePart {
    Text(Vec<u8>),
    Variable(Vec<u8>),
}

impl Template {
    fn push_text(&mut self, text: &[u8]) {
        match self.0.last_mut() {
            Some(TemplatePart::Text(last)) => last.extend_from_slice(text),
            _ => self.0.push(TemplatePart::Text(text.to_vec())),
        }
    }
}

pub(super) struct Lexer<'a> {
    text: &'a [u8],
    rest: &'a [u8],
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, rest: text }
    }

    pub fn get_line_number(&self) -> usize {
        let consumed = &self.text[..self.text.len() - self.rest.len()];
        memchr::memchr_iter(b'\n', consumed).count() + 1
    }

    pub fn is_at_end(&self) -> bool {
        self.rest.is_empty()
    }

    /// Skips blank lines and comments. Returns whether the next line is indented.
    pub fn skip_to_next_line(&mut self) -> bool {
        loop {
            let indent = self.rest.iter().take_while(|&&byte| byte == b' ').count();
            match self.rest.get(indent) {
                Some(b'#' | b'\r' | b'\n') => {
                    let line_end = memchr::memchr(b'\n', self.rest);
                    self.rest = line_end.map_or(&[], |offset| &self.rest[offset + 1..]);
                }
                Some(_) => return indent > 0,
                None => {
                    self.rest = &[];
                    return false;
                }
            }
        }
    }

    fn skip_spaces(&mut self) {
        while let [b' ', rest @ ..] | [b'$', b'\n', rest @ ..] | [b'$', b'\r', b'\n', rest @ ..] =
            self.rest
        {
            self.rest = rest;
        }
    }

    fn read_while(&mut self, predicate: impl Fn(u8) -> bool) -> &'a [u8] {
        let length = self
            .rest
            .iter()
            .take_while(|&&byte| predicate(byte))
            .count();
        let (token, rest) = self.rest.split_at(length);
        self.rest = rest;
        token
    }

    /// Consumes `token` if it is next.
    pub fn accept_token(&mut self, token: &str) -> bool {
        self.skip_spaces();
        let rest = self.rest.strip_prefix(token.as_bytes());
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    pub fn expect_token(&mut self, token: &str) -> Result<()> {
        ensure!(self.accept_token(token), "expected {token:?}");
        Ok(())
    }

    pub fn expect_line_end(&mut self) -> Result<()> {
        self.accept_token("\r");
        ensure!(
            self.accept_token("\n") || self.is_at_end(),
            "expected the end of the line"
        );
        Ok(())
    }

    pub fn read_identifier(&mut self) -> Result<&'a [u8]> {
        self.skip_spaces();
        let identifier = self.read_while(|byte| is_variable_byte(byte) || byte == b'.');
        ensure!(!identifier.is_empty(), "expected an identifier");
        Ok(identifier)
    }

    /// Reads `= VALUE` and the end of the line.
    pub fn read_assigned_value(&mut self) -> Result<Template> {
        self.expect_token("=")?;
        let value = self.read_template(|byte| matches!(byte, b'\r' | b'\n'))?;
        self.expect_line_end()?;
        Ok(value)
    }

    /// Reads paths up to the next `:`, `|` or line end.
    pub fn read_paths(&mut self) -> Result<Vec<Template>> {
        let mut paths = Vec::new();
        loop {
            let path =
                self.read_template(|byte| matches!(byte, b' ' | b':' | b'|' | b'\r' | b'\n'))?;
            if path.0.is_empty() {
                return Ok(paths);
            }
            paths.push(path);
        }
    }

    fn read_template(&mut self, is_terminator: impl Fn(u8) -> bool) -> Result<Template> {
        self.skip_spaces();
        let mut template = Template::default();
        loop {
            let text = self.read_while(|byte| byte != b'$' && !is_terminator(byte));
            if !text.is_empty() {
                template.push_text(text);
            }
            match self.rest {
                [b'$', b'\n', rest @ ..] | [b'$', b'\r', b'\n', rest @ ..] => {
                    self.rest = rest;
                    self.read_while(|byte| byte == b' ');
                }
                [b'$', escaped @ (b'$' | b' ' | b':'), rest @ ..] => {
                    template.push_text(&[*escaped]);
                    self.rest = rest;
                }
                [b'$', b'^', rest @ ..] => {
                    template.push_text(b"\n");
                    self.rest = rest;
                }
                [b'$', b'{', rest @ ..] => {
                    self.rest = rest;
                    template
                        .0
                        .push(TemplatePart::Variable(self.read_identifier()?.to_vec()));
                    self.expect_token("}")?;
                }
                [b'$', rest @ ..] => {
                    self.rest = rest;
                    match self.read_while(is_variable_byte) {
                        [] => bail!("invalid `$` escape"),
                        name => template.0.push(TemplatePart::Variable(name.to_vec())),
                    }
                }
                _ => return Ok(template),
            }
        }
    }
}

fn is_variable_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}
