//! The function records of a raw profile, and their value data.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::header::{ProfileLayout, create_missing_records_error};
use crate::llvm::byte_reader::{ByteReader, decode_uint};
use crate::llvm::name_table::NameCache;
use crate::llvm::validation::{Check, ValidationError};

/// A function, and the location of its data in a profile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FunctionRecord {
    pub name_ref: u64,
    pub hash: u64,
    /// Indices into the profile's counters.
    pub counters: Range<usize>,
    /// Byte offsets into the profile's MC/DC bitmap.
    pub bitmap: Range<usize>,
}

/// A record that is not validated yet. Its offsets are in bytes from the start of their sections.
#[derive(Default)]
pub struct UncheckedRecord {
    pub name_ref: u64,
    pub hash: u64,
    pub counter_offset: u64,
    pub counter_count: u64,
    pub bitmap_offset: u64,
    pub bitmap_size: u64,
    pub value_site_counts: [u64; 3],
}

/// The origin of the `CounterPtr` and `BitmapPtr` fields.
#[derive(Clone, Copy)]
pub enum PointerBase {
    /// Each pointer is relative to its own record.
    Record,
    /// The pointers are link-time addresses, and the sections start at these addresses.
    Sections { counters: u64, bitmap: u64 },
}

/// Decodes the records in `section`, which has the format that `layout` describes.
pub fn decode_records<'a>(
    layout: &'a ProfileLayout,
    section: &'a [u8],
    base: PointerBase,
) -> impl Iterator<Item = UncheckedRecord> + 'a {
    let record_size = layout.get_record_size();
    let addresses = layout.locate_record_addresses();
    let pointer_size = layout.pointer_size;
    section
        .chunks_exact(record_size)
        .enumerate()
        .map(move |(index, record)| {
            let read_field = |offset: usize, size: usize| {
                decode_uint(&record[offset..offset + size], layout.is_big_endian)
            };
            let record_offset = (index * record_size) as u64;
            let (counters_base, bitmap_base) = match base {
                PointerBase::Record => (
                    layout.counters_delta.wrapping_sub(record_offset),
                    layout.bitmap_delta.wrapping_sub(record_offset),
                ),
                PointerBase::Sections { counters, bitmap } => (counters, bitmap),
            };
            // Pointer arithmetic wraps at the target's pointer width.
            let read_offset = |offset, base: u64| match pointer_size {
                8 => read_field(offset, 8).wrapping_sub(base),
                _ => u64::from(read_field(offset, 4).wrapping_sub(base) as u32),
            };
            let mut decoded = UncheckedRecord {
                name_ref: read_field(0, 8),
                hash: read_field(8, 8),
                counter_offset: read_offset(16, counters_base),
                counter_count: read_field(addresses.end, 4),
                ..UncheckedRecord::default()
            };
            if layout.version >= 9 {
                decoded.bitmap_offset = read_offset(addresses.start - pointer_size, bitmap_base);
                decoded.bitmap_size = read_field(layout.get_bitmap_size_offset(), 4);
            }
            let site_counts = &mut decoded.value_site_counts[..layout.count_value_kinds()];
            for (kind, site_count) in site_counts.iter_mut().enumerate() {
                *site_count = read_field(addresses.end + 4 + 2 * kind, 2);
            }
            decoded
        })
}

/// Returns the records of the validated profile in `bytes`.
pub fn read_records(layout: &ProfileLayout, bytes: &[u8]) -> Vec<FunctionRecord> {
    decode_records(layout, &bytes[layout.records.clone()], PointerBase::Record)
        .map(|record| record.to_function_record(layout))
        .collect()
}

impl UncheckedRecord {
    /// Checks that the record has one of `name_refs`, and that its data is within the sections of
    /// `layout`. The error's message is a predicate without a subject, and its offset is 0.
    pub fn validate(
        &self,
        layout: &ProfileLayout,
        name_refs: &FxHashSet<u64>,
    ) -> Result<FunctionRecord, ValidationError> {
        let is_within = |offset: u64, size: u64, section: &Range<usize>| {
            offset
                .checked_add(size)
                .is_some_and(|end| end <= section.len() as u64)
        };
        let counter_size = layout.get_counter_size() as u64;
        let counters_size = self.counter_count.saturating_mul(counter_size);
        let (check, message) = if !name_refs.contains(&self.name_ref) {
            (Check::RecordName, "has a name hash that matches no name")
        } else if self.counter_count == 0 {
            (Check::CounterCount, "has zero counters")
        } else if !is_within(self.counter_offset, counters_size, &layout.counters) {
            (Check::CounterBounds, "has counters outside their section")
        } else if !self.counter_offset.is_multiple_of(counter_size) {
            (Check::CounterAlignment, "has a misaligned counter offset")
        } else if self.bitmap_size > 0
            && !is_within(self.bitmap_offset, self.bitmap_size, &layout.bitmap)
        {
            (
                Check::BitmapBounds,
                "has bitmap bytes outside their section",
            )
        } else {
            return Ok(self.to_function_record(layout));
        };
        Err(ValidationError::new(check, 0, message))
    }

    fn to_function_record(&self, layout: &ProfileLayout) -> FunctionRecord {
        let first_counter = self.counter_offset as usize / layout.get_counter_size();
        let bitmap_start = if self.bitmap_size > 0 {
            self.bitmap_offset as usize
        } else {
            0
        };
        FunctionRecord {
            name_ref: self.name_ref,
            hash: self.hash,
            counters: first_counter..first_counter + self.counter_count as usize,
            bitmap: bitmap_start..bitmap_start + self.bitmap_size as usize,
        }
    }
}

/// Validates the names and vtables of the profile in `bytes`, and returns its `NameRef`s.
pub(super) fn validate_names(
    layout: &ProfileLayout,
    bytes: &[u8],
    name_cache: &NameCache,
) -> Result<FxHashSet<u64>, ValidationError> {
    let read_name_refs = |section: &Range<usize>| {
        let name_refs = name_cache.read_name_refs(&bytes[section.clone()]);
        name_refs.map_err(|error| error.add_offset(section.start))
    };
    let name_refs = match read_name_refs(&layout.names) {
        // Debug info correlation leaves the names of unused functions in a counters-only profile.
        // Invalid names show that the profile has records, and that NumData is corrupt.
        Err(_) if layout.is_counters_only() => return Err(create_missing_records_error()),
        result => result?,
    };
    let vtable_name_refs = read_name_refs(&layout.vtable_names)?;
    for offset in layout.vtables.clone().step_by(layout.get_vtable_size()) {
        let name_ref = decode_uint(&bytes[offset..offset + 8], layout.is_big_endian);
        if !vtable_name_refs.contains(&name_ref) {
            let message = "a vtable's hash matches no vtable name";
            return Err(ValidationError::new(Check::VtableName, offset, message));
        }
    }
    Ok(name_refs)
}

/// Validates the value data of each record, and the record itself if `name_refs` is given.
/// Returns the offset at which the value data ends.
pub(super) fn validate_records(
    layout: &ProfileLayout,
    bytes: &[u8],
    name_refs: Option<&FxHashSet<u64>>,
) -> Result<usize, ValidationError> {
    let mut value_reader = ByteReader::at_offset(bytes, layout.value_data_offset);
    let records = decode_records(layout, &bytes[layout.records.clone()], PointerBase::Record);
    for (index, record) in records.enumerate() {
        if let Some(name_refs) = name_refs
            && let Err(error) = record.validate(layout, name_refs)
        {
            let offset = layout.records.start + index * layout.get_record_size();
            let message = format!("record {index} {}", error.message);
            return Err(ValidationError::new(error.check, offset, message));
        }
        if record.value_site_counts != [0; 3] {
            validate_value_block(&mut value_reader, layout, record.value_site_counts)?;
        }
    }
    Ok(value_reader.get_offset())
}

fn validate_value_block(
    reader: &mut ByteReader,
    layout: &ProfileLayout,
    expected_site_counts: [u64; 3],
) -> Result<(), ValidationError> {
    let offset = reader.get_offset();
    let Some(site_counts) = read_site_counts(reader, layout.is_big_endian) else {
        let message = "a block of value data is missing, truncated or of the wrong size";
        return Err(ValidationError::new(Check::ValueBlockSize, offset, message));
    };
    let expected = (0..)
        .zip(expected_site_counts)
        .filter(|&(_, site_count)| site_count > 0);
    if !site_counts.into_iter().eq(expected) {
        let message = "the value kinds or site counts of a block differ from those of its record";
        return Err(ValidationError::new(Check::ValueSites, offset, message));
    }
    Ok(())
}

/// Reads one block of value data, and returns each value kind with its number of sites.
fn read_site_counts(reader: &mut ByteReader, is_big_endian: bool) -> Option<Vec<(u64, u64)>> {
    let block_size = reader.read_uint(4, is_big_endian)?;
    if block_size < 8 || !block_size.is_multiple_of(8) {
        return None;
    }
    let kind_count = reader.read_uint(4, is_big_endian)?;
    let mut block = ByteReader::new(reader.read_bytes(block_size - 8)?);
    let mut site_counts = Vec::new();
    for _ in 0..kind_count {
        let kind = block.read_uint(4, is_big_endian)?;
        let site_count = block.read_uint(4, is_big_endian)?;
        let value_count: u64 = block
            .read_bytes(site_count)?
            .iter()
            .copied()
            .map(u64::from)
            .sum();
        block.align_to_8();
        block.read_bytes(value_count * 16)?;
        site_counts.push((kind, site_count));
    }
    block.is_at_end().then_some(site_counts)
}
