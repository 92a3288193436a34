//! Escapes and truncates users' text for the format that displays it.

use std::borrow::Cow;

/// Removes ANSI escape sequences and the characters that XML 1.0 or a terminal cannot display, and
/// converts line endings to LF.
pub fn to_printable(text: &str) -> String {
    let mut printable = anstream::adapter::strip_str(text).to_string();
    if printable.contains('\r') {
        printable = printable.replace("\r\n", "\n").replace('\r', "\n");
    }
    printable.retain(|character| match character {
        '\n' | '\t' => true,
        '\u{fffe}' | '\u{ffff}' => false,
        _ => !character.is_control(),
    });
    printable
}

/// Applies [`to_printable`], and replaces line breaks and tabs with spaces.
pub fn to_single_line(text: &str) -> String {
    to_printable(text).replace(['\n', '\t'], " ")
}

/// Keeps about `max_bytes` from the two ends of `text`, and states how many bytes are omitted.
pub fn truncate_middle(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    let head_end = text.ceil_char_boundary(max_bytes / 2);
    let tail_start = text.ceil_char_boundary(text.len() - max_bytes / 2);
    let (head, tail) = (&text[..head_end], &text[tail_start..]);
    format!("{head}\n[{} bytes omitted]\n{tail}", tail_start - head_end).into()
}

/// Keeps at most `max_bytes` from the start of `text`, followed by an ellipsis if it is longer.
pub fn truncate_end(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    format!("{}…", &text[..text.floor_char_boundary(max_bytes)]).into()
}

/// Formats `count` with the singular or plural of `noun`: "1 test", "2 crashes".
pub fn format_count(count: usize, noun: &str) -> String {
    let suffix = match count {
        1 => "",
        _ if noun.ends_with("sh") || noun.ends_with("ch") || noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{count} {noun}{suffix}")
}

/// Returns Markdown that displays `text` literally, on one line.
pub fn escape_markdown(text: &str) -> String {
    let mut markdown = String::new();
    for character in to_single_line(text).chars() {
        match character {
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' | '!' => {
                markdown.extend(['\\', character]);
            }
            '<' | '>' | '&' | '@' => markdown += &format!("&#{};", u32::from(character)),
            _ => markdown.push(character),
        }
    }
    markdown
}

/// Returns an inline code span. Do not use it in a table, where `|` ends the cell.
pub fn format_code_span(text: &str) -> String {
    let text = to_single_line(text);
    let fence = create_fence(&text, 1);
    let needs_padding = text.is_empty() || text.starts_with('`') || text.ends_with('`');
    let padding = if needs_padding { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

/// Returns a fenced code block that `text` cannot close.
pub fn format_code_block(language: &str, text: &str) -> String {
    let text = to_printable(text);
    let fence = create_fence(&text, 3);
    format!(
        "{fence}{language}\n{}\n{fence}\n",
        text.trim_end_matches('\n')
    )
}

/// Returns at least `min_length` backticks, and more than any sequence of them in `text`.
fn create_fence(text: &str, min_length: usize) -> String {
    let longest_sequence = text.split(|character| character != '`').map(str::len).max();
    "`".repeat(min_length.max(longest_sequence.unwrap_or(0) + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printable_text_contains_only_xml_characters() {
        assert_eq!(
            to_printable("a\0\x1b[31mb\x1b[0m\u{ffff}\r\nc\rd\té"),
            "ab\nc\nd\té"
        );
    }

    #[test]
    fn code_fence_is_longer_than_backticks_in_text() {
        assert_eq!(format_code_span("`a``"), "``` `a`` ```");
        assert_eq!(format_code_block("", "```\nx\n"), "````\n```\nx\n````\n");
    }

    #[test]
    fn markdown_syntax_is_escaped() {
        assert_eq!(escape_markdown("<b>|*\n"), "&#60;b&#62;\\|\\* ");
    }

    #[test]
    fn truncation_respects_character_boundaries() {
        assert_eq!(truncate_middle("ééééé", 5), "é\n[6 bytes omitted]\né");
        assert_eq!(truncate_end("ééééé", 5), "éé…");
    }
}
