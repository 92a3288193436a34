//! Parser for `.ninja_deps`, the binary log of the headers that each compilation read.
//!
//! After the signature and the version, each record starts with its size as a `u32`. If the high
//! bit is clear, the record defines the next path: its bytes, zero padding, and the complement of
//! its index. Otherwise it has an output's path index, its time and the path indices of its inputs.

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

const SIGNATURE: &[u8] = b"# ninjadeps\n";
const VERSION: u32 = 4;
const DEPENDENCY_RECORD_FLAG: u32 = 1 << 31;

#[derive(Default)]
pub struct DepsLog<'a> {
    paths: Vec<&'a [u8]>,
    records: FxHashMap<&'a [u8], DependencyRecord<'a>>,
}

#[derive(Clone, Copy)]
pub struct DependencyRecord<'a> {
    /// The modification time of the output, in nanoseconds since the Unix epoch.
    pub time: i64,
    path_indices: &'a [[u8; 4]],
}

impl DependencyRecord<'_> {
    /// Returns the inputs as arguments for [`DepsLog::get_path`].
    pub fn iter_path_indices(&self) -> impl Iterator<Item = usize> {
        let words = self.path_indices.iter();
        words.map(|&word| u32::from_ne_bytes(word) as usize)
    }
}

impl<'a> DepsLog<'a> {
    /// Parses `content`, which is empty before the first build. As in ninja, the log ends at the
    /// first invalid record, which an interrupted build can leave.
    pub fn parse(content: &'a [u8]) -> Result<Self> {
        let mut log = Self::default();
        if content.is_empty() {
            return Ok(log);
        }
        let mut rest = content
            .strip_prefix(SIGNATURE)
            .context("invalid signature")?;
        let version = read_u32(&mut rest).context("the version is truncated")?;
        ensure!(
            version == VERSION,
            "unsupported version {version}: expected {VERSION}"
        );
        while log.read_record(&mut rest).is_some() {}
        Ok(log)
    }

    fn read_record(&mut self, rest: &mut &'a [u8]) -> Option<()> {
        let header = read_u32(rest)?;
        let mut body = rest.split_off(..(header & !DEPENDENCY_RECORD_FLAG) as usize)?;
        if header & DEPENDENCY_RECORD_FLAG == 0 {
            let (padded_path, checksum) = body.split_last_chunk()?;
            if !u32::from_ne_bytes(*checksum) as usize != self.paths.len() {
                return None;
            }
            self.paths
                .push(padded_path.split(|&byte| byte == 0).next()?);
            return Some(());
        }
        let output = *self.paths.get(read_u32(&mut body)? as usize)?;
        let low_bits = u64::from(read_u32(&mut body)?);
        let high_bits = u64::from(read_u32(&mut body)?);
        let record = DependencyRecord {
            time: (high_bits << 32 | low_bits).cast_signed(),
            path_indices: body.as_chunks().0,
        };
        if record
            .iter_path_indices()
            .any(|index| index >= self.paths.len())
        {
            return None;
        }
        self.records.insert(output, record);
        Some(())
    }

    pub fn find_record(&self, output: &[u8]) -> Option<DependencyRecord<'a>> {
        self.records.get(output).copied()
    }

    pub fn get_path(&self, index: usize) -> &'a [u8] {
        self.paths[index]
    }

    pub fn get_path_count(&self) -> usize {
        self.paths.len()
    }
}

fn read_u32(rest: &mut &[u8]) -> Option<u32> {
    let (word, tail) = rest.split_first_chunk()?;
    *rest = tail;
    Some(u32::from_ne_bytes(*word))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns a log in which `a.o` depends on the path with index `input_index`.
    fn create_log(input_index: u32) -> Vec<u8> {
        let path = |bytes: &[u8; 4]| u32::from_ne_bytes(*bytes);
        let words = [
            [VERSION].as_slice(),
            &[8, path(b"a.o\0"), !0],
            &[8, path(b"a.h\0"), !1],
            &[16 | DEPENDENCY_RECORD_FLAG, 0, 5, 1, input_index],
        ];
        let bytes = words.concat().into_iter().flat_map(u32::to_ne_bytes);
        SIGNATURE.iter().copied().chain(bytes).collect()
    }

    #[test]
    fn parse_reads_time_and_inputs() {
        let content = create_log(1);
        let log = DepsLog::parse(&content).unwrap();
        let record = log.find_record(b"a.o").unwrap();
        let inputs: Vec<_> = record
            .iter_path_indices()
            .map(|index| log.get_path(index))
            .collect();
        assert_eq!(
            (record.time, inputs),
            ((1 << 32) + 5, vec![b"a.h".as_slice()])
        );
    }

    #[test]
    fn parse_drops_record_with_unknown_path() {
        assert!(
            DepsLog::parse(&create_log(2))
                .unwrap()
                .find_record(b"a.o")
                .is_none()
        );
    }

    #[test]
    fn parse_drops_truncated_record() {
        let content = create_log(1);
        for length in SIGNATURE.len() + 4..content.len() {
            let log = DepsLog::parse(&content[..length]).unwrap();
            assert!(log.find_record(b"a.o").is_none(), "length {length}");
        }
    }
}
