//! Parser for the output of `git diff --raw -z`, with or without `--patch --unified=0`.

use std::ffi::OsString;
use std::ops::{Deref, Range};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

/// A path relative to the repository root, in any encoding.
///
/// It dereferences to its lossy UTF-8 form, which is the key in the index and in the manifest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GitPath {
    text: String,
    path: PathBuf,
}

impl GitPath {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self::from(PathBuf::from(OsString::from_vec(bytes.to_vec())))
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Returns the exact name, for file system access.
    pub fn as_path(&self) -> &Path {
        &self.path
    }
}

impl From<PathBuf> for GitPath {
    fn from(path: PathBuf) -> Self {
        let text = path.to_string_lossy().into_owned();
        Self { text, path }
    }
}

impl From<&str> for GitPath {
    fn from(text: &str) -> Self {
        Self::from(PathBuf::from(text))
    }
}

impl Deref for GitPath {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl std::fmt::Display for GitPath {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.text)
    }
}

/// One changed entry of a tree. At least one of its paths is present.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FileChange {
    /// `None` for an added file.
    pub old_path: Option<GitPath>,
    /// `None` for a deleted file.
    pub new_path: Option<GitPath>,
    /// Empty for a pure rename and for a change of the mode or the line endings.
    pub hunks: Vec<Hunk>,
    /// The kind after the change; for a deleted entry, before it.
    pub kind: EntryKind,
    pub is_untracked: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum EntryKind {
    #[default]
    File,
    Symlink,
    Submodule,
}

/// 1-based line ranges. An empty range lies just before the line at which it starts.
#[derive(Clone, Debug, PartialEq)]
pub struct Hunk {
    pub old: Range<u32>,
    pub new: Range<u32>,
}

impl FileChange {
    /// Returns the change for an untracked file. Its one hunk spans every possible line, so that
    /// the file does not have to be read.
    pub fn new_untracked(path: GitPath, kind: EntryKind) -> Self {
        Self {
            old_path: None,
            new_path: Some(path),
            hunks: vec![Hunk {
                old: 1..1,
                new: 1..u32::MAX,
            }],
            kind,
            is_untracked: true,
        }
    }

    /// Returns the new path, or the old path of a deleted file.
    pub fn get_path(&self) -> &GitPath {
        let path = self.new_path.as_ref().or(self.old_path.as_ref());
        path.expect("a change has an old or a new path")
    }

    /// Returns the change that undoes this one.
    pub fn into_reversed(mut self) -> Self {
        std::mem::swap(&mut self.old_path, &mut self.new_path);
        for hunk in &mut self.hunks {
            std::mem::swap(&mut hunk.old, &mut hunk.new);
        }
        self
    }
}

/// Returns `None` if `output` is malformed.
pub fn parse_diff(mut output: &[u8]) -> Option<Vec<FileChange>> {
    let mut changes = Vec::new();
    while output.starts_with(b":") {
        changes.push(parse_raw_entry(&mut output)?);
    }
    parse_hunks(output.strip_prefix(b"\0").unwrap_or(output), &mut changes)?;
    Some(changes)
}

/// Consumes `:OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS`, a path, and a second path for a rename.
fn parse_raw_entry(output: &mut &[u8]) -> Option<FileChange> {
    let header = str::from_utf8(read_field(output)?).ok()?;
    let fields: Vec<&str> = header[1..].split(' ').collect();
    let [old_mode, new_mode, _, _, status] = fields[..] else {
        return None;
    };
    let path = GitPath::from_bytes(read_field(output)?);
    let (old_path, new_path) = match status.chars().next()? {
        'A' => (None, Some(path)),
        'D' => (Some(path), None),
        'R' | 'C' => (Some(path), Some(GitPath::from_bytes(read_field(output)?))),
        _ => (Some(path.clone()), Some(path)),
    };
    let kind = match if new_path.is_some() {
        new_mode
    } else {
        old_mode
    } {
        "120000" => EntryKind::Symlink,
        "160000" => EntryKind::Submodule,
        _ => EntryKind::File,
    };
    Some(FileChange {
        old_path,
        new_path,
        kind,
        ..FileChange::default()
    })
}

fn read_field<'a>(output: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (field, rest) = output.split_at(memchr::memchr(0, output)?);
    *output = &rest[1..];
    Some(field)
}

/// Adds the hunks of `patch` to `changes`.
fn parse_hunks(patch: &[u8], changes: &mut [FileChange]) -> Option<()> {
    let paths = changes.iter().map(|change| change.get_path().clone());
    let change_indices: FxHashMap<GitPath, usize> = paths.zip(0..).collect();
    let mut is_in_header = false;
    let mut change_index: Option<usize> = None;
    for line in patch.split(|&byte| byte == b'\n') {
        if line.starts_with(b"diff --git ") {
            is_in_header = true;
            change_index = None;
        } else if let Some(ranges) = line.strip_prefix(b"@@ -") {
            is_in_header = false;
            changes[change_index?]
                .hunks
                .push(parse_hunk_header(ranges)?);
        } else if is_in_header
            && let Some(name) = line.strip_prefix(b"--- ").or(line.strip_prefix(b"+++ "))
            && name != b"/dev/null"
        {
            let path = GitPath::from_bytes(unquote_path(name)?.get("a/".len()..)?);
            change_index = change_indices.get(&path).copied();
        }
    }
    Some(())
}

/// Parses `START,COUNT +START,COUNT @@`.
fn parse_hunk_header(ranges: &[u8]) -> Option<Hunk> {
    let mut fields = ranges.split(|&byte| byte == b' ');
    Some(Hunk {
        old: parse_line_range(fields.next()?)?,
        new: parse_line_range(fields.next()?.strip_prefix(b"+")?)?,
    })
}

fn parse_line_range(field: &[u8]) -> Option<Range<u32>> {
    let text = str::from_utf8(field).ok()?;
    let (start, count) = text.split_once(',').unwrap_or((text, "1"));
    let count: u32 = count.parse().ok()?;
    // For an empty range, git prints the line before it.
    let start = start
        .parse::<u32>()
        .ok()?
        .checked_add(u32::from(count == 0))?;
    Some(start..start.checked_add(count)?)
}

/// Reverses git's C-style quoting, and removes the tab that follows a path with a space.
fn unquote_path(name: &[u8]) -> Option<Vec<u8>> {
    let name = name.strip_suffix(b"\t").unwrap_or(name);
    let Some(quoted) = name.strip_prefix(b"\"") else {
        return Some(name.to_vec());
    };
    let mut input = quoted.strip_suffix(b"\"")?.iter().copied();
    let mut path = Vec::new();
    while let Some(byte) = input.next() {
        if byte != b'\\' {
            path.push(byte);
            continue;
        }
        path.push(match input.next()? {
            digit @ b'0'..=b'3' => (digit & 7) << 6 | (input.next()? & 7) << 3 | input.next()? & 7,
            b'a' => 0x07,
            b'b' => 0x08,
            b't' => b'\t',
            b'n' => b'\n',
            b'v' => 0x0b,
            b'f' => 0x0c,
            b'r' => b'\r',
            literal => literal,
        });
    }
    Some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_one(output: &[u8]) -> FileChange {
        let mut changes = parse_diff(output).unwrap();
        assert_eq!(changes.len(), 1);
        changes.remove(0)
    }

    #[test]
    fn parse_reads_rename_with_hunks() {
        let change = parse_one(
            b":100644 100644 1 2 R90\0a.c\0b c.c\0\0diff --git a/a.c b/b c.c\n\
              --- a/a.c\n+++ b/b c.c\t\n@@ -3,0 +4,2 @@\n+++ b/x\n+y\n@@ -9 +10,0 @@\n-z\n",
        );
        assert_eq!(change.old_path.as_deref(), Some("a.c"));
        assert_eq!(change.new_path.as_deref(), Some("b c.c"));
        let expected = [
            Hunk {
                old: 4..4,
                new: 4..6,
            },
            Hunk {
                old: 9..10,
                new: 11..11,
            },
        ];
        assert_eq!(change.hunks, expected);
    }

    #[test]
    fn parse_preserves_path_that_is_not_utf8() {
        let change = parse_one(
            b":000000 100644 0 2 A\0\xe9\t.c\0\0diff --git x\n\
              --- /dev/null\n+++ \"b/\\351\\t.c\"\n@@ -0,0 +1 @@\n+x\n",
        );
        assert_eq!(change.get_path(), &GitPath::from_bytes(b"\xe9\t.c"));
        assert_eq!(change.hunks.len(), 1);
    }

    #[test]
    fn symlink_that_became_file_is_file() {
        assert_eq!(
            parse_one(b":120000 100644 1 2 T\0a.c\0").kind,
            EntryKind::File
        );
    }

    #[test]
    fn parse_rejects_hunk_of_unlisted_file() {
        assert_eq!(parse_diff(b"diff --git x\n+++ b/a.c\n@@ -1 +1 @@\n"), None);
    }
}
