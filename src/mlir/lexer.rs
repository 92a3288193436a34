//! Scans MLIR text by its brackets, strings and sigils, without parsing it.

/// Returns the offset of the first byte outside all brackets and strings that satisfies
/// `is_delimiter` or is an unmatched closing bracket, or else the length of `text`.
///
/// Returns `None` if a bracket or a string is not closed.
pub fn find_balanced_end(text: &str, is_delimiter: impl Fn(u8) -> bool) -> Option<usize> {
    let bytes = text.as_bytes();
    let mut offset = 0;
    let mut depth = 0usize;
    let mut angle_depth = 0usize;
    while let Some(&byte) = bytes.get(offset) {
        let is_outside = depth == 0 && angle_depth == 0;
        match byte {
            _ if is_outside && is_delimiter(byte) => return Some(offset),
            b'"' => offset += measure_string(&text[offset..])? - 1,
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' if depth == 0 => return is_outside.then_some(offset),
            b')' | b']' | b'}' => depth -= 1,
            b'-' if bytes.get(offset + 1) == Some(&b'>') => offset += 1,
            // Inside other brackets, `<` and `>` can be comparisons, as in an affine set.
            b'<' if depth == 0 => angle_depth += 1,
            b'>' if is_outside => return Some(offset),
            b'>' if depth == 0 => angle_depth -= 1,
            _ => {}
        }
        offset += 1;
    }
    (depth == 0 && angle_depth == 0).then_some(offset)
}

/// Splits `text` at the commas outside all brackets and strings, and trims the items.
pub fn split_list(mut text: &str) -> Option<Vec<&str>> {
    let mut items = Vec::new();
    while !text.is_empty() {
        let (item, rest) = text.split_at(find_balanced_end(text, |byte| byte == b',')?);
        items.push(item.trim());
        text = if rest.is_empty() {
            rest
        } else {
            rest.strip_prefix(',')?
        };
    }
    Some(items)
}

/// Returns the length, including both quotes, of the string literal at the start of `text`.
pub fn measure_string(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let mut offset = 1;
    loop {
        offset += memchr::memchr3(b'"', b'\\', b'\n', bytes.get(offset..)?)?;
        match bytes[offset] {
            b'"' => return Some(offset + 1),
            b'\\' => offset += 2,
            _ => return None,
        }
    }
}

/// Whether `byte` can be part of the identifier after `%`, `^`, `#`, `!` or `@`.
pub fn is_identifier_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'$' | b'-')
}

/// Returns the offset and the text of each identifier that starts with one of the two sigils.
pub fn find_identifiers(
    text: &str,
    [first_sigil, second_sigil]: [u8; 2],
) -> impl Iterator<Item = (usize, &str)> {
    memchr::memchr2_iter(first_sigil, second_sigil, text.as_bytes()).map(|offset| {
        let rest = &text[offset + 1..];
        let length = if rest.starts_with('"') {
            measure_string(rest).unwrap_or(0)
        } else {
            rest.bytes()
                .take_while(|&byte| is_identifier_byte(byte))
                .count()
        };
        (offset, &text[offset..=offset + length])
    })
}
