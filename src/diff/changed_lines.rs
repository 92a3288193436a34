//! The changed lines of a file, numbered as the compiler numbers them.

use std::ops::Range;

use crate::source::patch::Hunk;

/// Returns `text` with every line ending as LF, and the sorted ranges of lines that `hunks` added
/// or modified. A lone CR ends a line for the compiler, but not for git.
pub(super) fn find_changed_lines(text: &str, hunks: &[Hunk]) -> (String, Vec<Range<u32>>) {
    let text = text.replace("\r\n", "\n");
    // For each of git's lines and for the end of the file, the compiler's line number.
    let mut line_numbers = vec![1];
    for (line, git_index) in text.split('\n').zip(0..) {
        line_numbers.push(line_numbers[git_index] + 1 + line.matches('\r').count() as u32);
    }
    let convert = |git_line: u32| {
        let index = (git_line as usize).clamp(1, line_numbers.len()) - 1;
        line_numbers[index]
    };
    let ranges = hunks
        .iter()
        .map(|hunk| convert(hunk.new.start)..convert(hunk.new.end));
    (text.replace('\r', "\n"), ranges.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn convert_range(text: &str, new: Range<u32>) -> Range<u32> {
        find_changed_lines(text, &[Hunk { old: 1..1, new }])
            .1
            .remove(0)
    }

    #[test]
    fn crlf_keeps_line_numbers() {
        assert_eq!(convert_range("a\r\nb\r\nc\r\n", 2..3), 2..3);
    }

    #[test]
    fn lone_cr_starts_new_line() {
        assert_eq!(convert_range("a\rb\nc\rd\re\nf\n", 2..3), 3..6);
    }

    #[test]
    fn hunk_of_untracked_file_ends_with_file() {
        assert_eq!(convert_range("a\nb", 1..u32::MAX), 1..3);
    }
}
