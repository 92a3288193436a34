//! lcov's `LCOV_EXCL_*` and `LCOV_UNREACHABLE_*` markers.

use std::ops::RangeInclusive;

use super::position::SourceText;

/// The lines that the markers of one file exclude.
#[derive(Default)]
pub struct ExclusionMarkers {
    lines: LineSet,
    branch_lines: LineSet,
}

#[derive(Default)]
struct LineSet {
    /// Sorted and disjoint.
    ranges: Vec<RangeInclusive<u32>>,
    /// The line of a `START` marker that has no `STOP` yet.
    open_line: Option<u32>,
}

impl LineSet {
    fn add_marker(&mut self, action: &str, line: u32) {
        match (action, self.open_line) {
            ("LINE", None) => self.ranges.push(line..=line),
            ("START", None) => self.open_line = Some(line),
            // In lcov's manual, the line of `STOP` is not part of the section.
            ("STOP", Some(first_line)) => {
                self.ranges.push(first_line..=first_line.max(line - 1));
                self.open_line = None;
            }
            _ => {}
        }
    }

    fn contains(&self, line: u32) -> bool {
        let index = self.ranges.partition_point(|range| *range.end() < line);
        self.ranges
            .get(index)
            .is_some_and(|range| range.contains(&line))
    }
}

impl ExclusionMarkers {
    pub fn new(text: &SourceText) -> Self {
        const PREFIX: &str = "LCOV_";
        let mut markers = Self::default();
        for offset in memchr::memmem::find_iter(text.as_str().as_bytes(), PREFIX) {
            let rest = &text.as_str()[offset + PREFIX.len()..];
            let is_word_end = |character: char| !character.is_alphanumeric() && character != '_';
            let marker = rest.split(is_word_end).next().unwrap_or(rest);
            let line = text.get_position(offset).line;
            match marker.rsplit_once('_') {
                Some(("EXCL" | "UNREACHABLE", action)) => markers.lines.add_marker(action, line),
                Some(("EXCL_BR", action)) => markers.branch_lines.add_marker(action, line),
                _ => {}
            }
        }
        markers
    }

    pub fn excludes_line(&self, line: u32) -> bool {
        self.lines.contains(line)
    }

    /// Returns whether the branches and MC/DC conditions on `line` are excluded.
    pub fn excludes_branches(&self, line: u32) -> bool {
        self.lines.contains(line) || self.branch_lines.contains(line)
    }

    /// Returns the line of a `START` marker that has no `STOP`. Such a marker excludes nothing.
    pub fn find_unclosed_line(&self) -> Option<u32> {
        self.lines.open_line.or(self.branch_lines.open_line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> ExclusionMarkers {
        ExclusionMarkers::new(&SourceText::new(text))
    }

    #[test]
    fn section_includes_start_line_and_not_stop_line() {
        let markers =
            parse("a\nb // LCOV_EXCL_START\nc\nd // LCOV_EXCL_STOP\ne // LCOV_EXCL_LINE\n");
        let excluded: Vec<u32> = (1..7).filter(|&line| markers.excludes_line(line)).collect();
        assert_eq!(excluded, [2, 3, 5]);
    }

    #[test]
    fn branch_markers_keep_lines() {
        let markers =
            parse("a // LCOV_EXCL_BR_LINE\n// LCOV_EXCL_BR_START\nb\n// LCOV_EXCL_BR_STOP\n");
        assert!(markers.excludes_branches(1) && markers.excludes_branches(3));
        assert!(!markers.excludes_line(1) && !markers.excludes_line(3));
    }

    #[test]
    fn unclosed_section_excludes_nothing() {
        let markers = parse("a\n// LCOV_EXCL_START\nb\n");
        assert_eq!(markers.find_unclosed_line(), Some(2));
        assert!(!markers.excludes_line(3));
    }

    #[test]
    fn longer_word_is_no_marker() {
        assert!(!parse("// LCOV_EXCL_LINES\n").excludes_line(1));
    }
}
