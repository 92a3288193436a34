//! Maps the lines of one revision to their positions in another.

use rustc_hash::FxHashMap;

use super::patch::FileChange;

/// The changes between two revisions, by old path.
pub struct LineMap {
    changes: FxHashMap<String, FileChange>,
}

impl LineMap {
    pub fn new(changes: Vec<FileChange>) -> Self {
        let key_by_old_path =
            |change: FileChange| Some((change.old_path.as_ref()?.to_string(), change));
        Self {
            changes: changes.into_iter().filter_map(key_by_old_path).collect(),
        }
    }

    pub fn is_changed(&self, old_path: &str) -> bool {
        self.changes.contains_key(old_path)
    }

    /// Returns the new path of `old_path`, or `None` if the file was deleted.
    pub fn map_path<'a>(&'a self, old_path: &'a str) -> Option<&'a str> {
        match self.changes.get(old_path) {
            Some(change) => change.new_path.as_deref(),
            None => Some(old_path),
        }
    }

    /// Returns the new path and line number, or `None` if the line was changed or deleted.
    pub fn map_line<'a>(&'a self, old_path: &'a str, line: u32) -> Option<(&'a str, u32)> {
        let new_path = self.map_path(old_path)?;
        let hunks = self
            .changes
            .get(old_path)
            .map_or(&[][..], |change| &change.hunks);
        let preceding_count = hunks.partition_point(|hunk| hunk.old.start <= line);
        let new_line = match hunks[..preceding_count].last() {
            Some(hunk) => hunk.new.end.checked_add(line.checked_sub(hunk.old.end)?)?,
            None => line,
        };
        Some((new_path, new_line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::patch::Hunk;

    /// Renames `a.c`, inserts two lines before line 2, changes line 3 and deletes line 5.
    fn create_line_map(new_path: Option<&str>) -> LineMap {
        let hunks = [(2..2, 2..4), (3..4, 5..6), (5..6, 7..7)].map(|(old, new)| Hunk { old, new });
        LineMap::new(vec![FileChange {
            old_path: Some("a.c".into()),
            new_path: new_path.map(Into::into),
            hunks: hunks.into(),
            ..FileChange::default()
        }])
    }

    #[test]
    fn map_line_shifts_unchanged_lines_and_drops_changed_lines() {
        let line_map = create_line_map(Some("b.c"));
        let lines: Vec<_> = (1..=6).map(|line| line_map.map_line("a.c", line)).collect();
        let expected = [Some(1), Some(4), None, Some(6), None, Some(7)];
        assert_eq!(lines, expected.map(|line| Some(("b.c", line?))));
    }

    #[test]
    fn map_line_keeps_unchanged_file() {
        assert_eq!(create_line_map(None).map_line("c.c", 3), Some(("c.c", 3)));
    }

    #[test]
    fn map_line_drops_deleted_file() {
        assert_eq!(create_line_map(None).map_line("a.c", 1), None);
    }
}
