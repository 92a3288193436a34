//! Reads the address space of a process from `auxv`, `maps` and `pagemap` in `/proc/PID`.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use itertools::Itertools;

use super::seccomp::get_page_size;

// The bits of a pagemap entry.
const PAGE_IS_PRESENT: u64 = 1 << 63;
const PAGE_IS_SWAPPED: u64 = 1 << 62;
const PAGE_IS_FILE_BACKED: u64 = 1 << 61;

/// Reading this many unmodified pages costs about as much as one more range.
const MAX_GAP_PAGE_COUNT: u64 = 2;

/// A private, writable mapping of a file.
#[derive(Debug, PartialEq)]
pub struct MemoryMapping {
    addresses: Range<u64>,
    file_offset: u64,
}

impl MemoryMapping {
    /// Parses `START-END PERMISSIONS OFFSET DEVICE INODE PATH`.
    fn parse(line: &[u8]) -> Option<Self> {
        let path_start = memchr::memchr(b'/', line)?;
        let mut fields = str::from_utf8(&line[..path_start]).ok()?.split(' ');
        let parse_hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = fields.next()?.split_once('-')?;
        if fields.next()? != "rw-p" {
            return None;
        }
        Some(Self {
            addresses: parse_hex(start)?..parse_hex(end)?,
            file_offset: parse_hex(fields.next()?)?,
        })
    }

    /// Returns the address of `file_range`, if all of it is in this mapping.
    pub fn find_address(&self, file_range: Range<u64>) -> Option<u64> {
        let offset = file_range.start.checked_sub(self.file_offset)?;
        let mapping_size = self.addresses.end - self.addresses.start;
        (file_range.end - self.file_offset <= mapping_size).then(|| self.addresses.start + offset)
    }
}

pub fn list_writable_file_mappings(pid: u32) -> io::Result<Vec<MemoryMapping>> {
    let text = std::fs::read(format!("/proc/{pid}/maps"))?;
    Ok(text
        .split(|&byte| byte == b'\n')
        .filter_map(MemoryMapping::parse)
        .collect())
}

/// Returns the address of the entry point of the 64-bit executable that the process runs.
pub fn read_entry_address(pid: u32) -> io::Result<u64> {
    let mut bytes = [0; 1024];
    let size = File::open(format!("/proc/{pid}/auxv"))?.read_at(&mut bytes, 0)?;
    let words = bytes[..size]
        .as_chunks()
        .0
        .iter()
        .map(|&word| u64::from_ne_bytes(word));
    let entry = words.tuples().find(|&(key, _)| key == libc::AT_ENTRY);
    Ok(entry.ok_or(io::ErrorKind::InvalidData)?.1)
}

/// Returns ranges that contain all modified bytes of `addresses`, which are in a private mapping.
pub fn list_modified_ranges(pid: u32, addresses: Range<u64>) -> io::Result<Vec<Range<u64>>> {
    let page_size = get_page_size();
    let pages = addresses.start / page_size..addresses.end.div_ceil(page_size);
    let mut entries = vec![0; 8 * (pages.end - pages.start) as usize];
    File::open(format!("/proc/{pid}/pagemap"))?.read_exact_at(&mut entries, 8 * pages.start)?;
    let entries = entries
        .as_chunks()
        .0
        .iter()
        .map(|&entry| u64::from_ne_bytes(entry));
    Ok(join_modified_pages(entries, addresses, page_size))
}

fn join_modified_pages(
    entries: impl Iterator<Item = u64>,
    addresses: Range<u64>,
    page_size: u64,
) -> Vec<Range<u64>> {
    let mut ranges: Vec<Range<u64>> = Vec::new();
    for (page, entry) in (addresses.start / page_size..).zip(entries) {
        // The first write to a page replaces it with an anonymous copy.
        let is_anonymous = entry & (PAGE_IS_PRESENT | PAGE_IS_FILE_BACKED) == PAGE_IS_PRESENT;
        if !is_anonymous && entry & PAGE_IS_SWAPPED == 0 {
            continue;
        }
        let start = addresses.start.max(page * page_size);
        let end = addresses.end.min((page + 1) * page_size);
        match ranges.last_mut() {
            Some(last) if start - last.end <= MAX_GAP_PAGE_COUNT * page_size => last.end = end,
            _ => ranges.push(start..end),
        }
    }
    // A sandbox can report no page at all. The whole range is then the safe answer.
    if ranges.is_empty() {
        ranges.push(addresses);
    }
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINE: &[u8] = b"7000-9000 rw-p 00001000 fe:00 42     /my tools/opt";

    #[test]
    fn read_only_and_anonymous_mappings_are_skipped() {
        assert_eq!(
            MemoryMapping::parse(b"7000-9000 r--p 00000000 fe:00 42 /opt"),
            None
        );
        assert_eq!(
            MemoryMapping::parse(b"7000-9000 rw-p 00000000 00:00 0 [heap]"),
            None
        );
    }

    #[test]
    fn address_is_found_only_for_a_completely_mapped_range() {
        let mapping = MemoryMapping::parse(LINE).unwrap();
        assert_eq!(mapping.find_address(0x1008..0x3000), Some(0x7008));
        assert_eq!(mapping.find_address(0x1008..0x3001), None);
        assert_eq!(mapping.find_address(0xfff..0x2000), None);
    }

    #[test]
    fn anonymous_and_swapped_pages_are_modified() {
        let clean = PAGE_IS_PRESENT | PAGE_IS_FILE_BACKED;
        let entries = [PAGE_IS_PRESENT, clean, 0, clean, PAGE_IS_SWAPPED];
        assert_eq!(
            join_modified_pages(entries.into_iter(), 15..55, 10),
            [15..20, 50..55]
        );
    }

    #[test]
    fn pagemap_without_pages_selects_the_whole_range() {
        let ranges = join_modified_pages([0, 0].into_iter(), 15..25, 10);
        assert_eq!((ranges.len(), &ranges[0]), (1, &(15..25)));
    }
}
