//! Parser for `.ninja_log`: when each output was built, and the hash of its command.

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

/// The seed of the command hash in log versions 5 and 6.
const MURMUR_SEED: u64 = 0xDECA_FBAD_DECA_FBAD;

#[derive(Default)]
pub struct BuildLog<'a> {
    version: u32,
    entries: FxHashMap<&'a [u8], LogEntry>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LogEntry {
    /// Nanoseconds since the Unix epoch. Inputs that are not newer were seen by the command.
    pub time: i64,
    command_hash: u64,
}

impl<'a> BuildLog<'a> {
    /// Parses `content`, which is empty before the first build. As in ninja, a malformed line is
    /// skipped and a later entry replaces an earlier one.
    pub fn parse(content: &'a [u8]) -> Result<Self> {
        if content.is_empty() {
            return Ok(Self::default());
        }
        let mut lines = content.split(|&byte| byte == b'\n');
        let version = lines
            .next()
            .and_then(|line| line.strip_prefix(b"# ninja log v"))
            .and_then(|digits| str::from_utf8(digits).ok()?.trim().parse().ok())
            .context("the first line is not `# ninja log vN`")?;
        ensure!(
            version >= 5,
            "unsupported version {version}: expected 5 or later"
        );
        let entries = lines.filter_map(parse_line).collect();
        Ok(Self { version, entries })
    }

    pub fn find_entry(&self, output: &[u8]) -> Option<LogEntry> {
        self.entries.get(output).copied()
    }

    /// Returns false if the hash function of the log's version is unknown.
    pub fn is_command_changed(&self, entry: LogEntry, command: &[u8]) -> bool {
        let hash = match self.version {
            5 | 6 => murmur2::murmur64a(command, MURMUR_SEED),
            7 => rapidhash::v1::rapidhash_v1(command),
            _ => return false,
        };
        hash != entry.command_hash
    }
}

/// Parses `START \t END \t TIME \t OUTPUT \t HASH`.
fn parse_line(line: &[u8]) -> Option<(&[u8], LogEntry)> {
    let mut fields = line.split(|&byte| byte == b'\t');
    let time = str::from_utf8(fields.nth(2)?).ok()?.parse().ok()?;
    let output = fields.next()?;
    let command_hash = u64::from_str_radix(str::from_utf8(fields.next()?).ok()?.trim(), 16).ok()?;
    Some((output, LogEntry { time, command_hash }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_entry_replaces_earlier_entry() {
        let log =
            BuildLog::parse(b"# ninja log v5\n0\t1\t7\ta\tff\n0\t1\t9\ta\tff\n0\t1\t").unwrap();
        assert_eq!(log.find_entry(b"a").unwrap().time, 9);
    }

    #[test]
    fn parse_rejects_missing_header() {
        assert!(BuildLog::parse(b"0\t1\t7\ta\tff\n").is_err());
    }

    /// The logs are those that ninja 1.11 and 1.13 write for this command.
    #[test]
    fn command_hash_matches_ninja() {
        let command = b"echo this command is longer than one block of either hash function, which is 48 bytes >/dev/null; touch a";
        for content in [
            "# ninja log v5\n0\t1\t7\ta\t72fade07446ba66a\n",
            "# ninja log v7\n0\t1\t7\ta\t582460ebae3dcce3\n",
        ] {
            let log = BuildLog::parse(content.as_bytes()).unwrap();
            let entry = log.find_entry(b"a").unwrap();
            assert!(!log.is_command_changed(entry, command), "{content}");
            assert!(log.is_command_changed(entry, b"touch a"), "{content}");
        }
    }
}
