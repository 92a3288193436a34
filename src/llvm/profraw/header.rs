//! The header of a raw profile, and the layout of sections and records that follows from it.

use std::ops::{Range, RangeInclusive};

use crate::llvm::byte_reader::{ByteReader, decode_uint};
use crate::llvm::validation::{Check, ValidationError};

/// The raw versions that litguard reads: those of LLVM 14 to 23.
pub const SUPPORTED_VERSIONS: RangeInclusive<u32> = 8..=11;
/// The size of the `Magic` and `Version` fields.
pub const PREFIX_SIZE: usize = 16;

/// The variant bits of the `Version` field, in raw and in indexed profiles.
pub mod flags {
    pub const LOOP_ENTRIES: u64 = 1 << 55;
    pub const IR: u64 = 1 << 56;
    pub const ENTRY_BLOCK: u64 = 1 << 58;
    pub const DEBUG_INFO: u64 = 1 << 59;
    pub const SINGLE_BYTE: u64 = 1 << 60;
    pub const FUNCTION_ENTRY_ONLY: u64 = 1 << 61;
    pub const TEMPORAL: u64 = 1 << 63;
    pub(super) const UNASSIGNED: u64 = (1 << 55) - (1 << 32);
}

/// A validated header. Ranges are byte offsets from the start of the profile.
#[derive(Clone, Debug, Default)]
pub struct ProfileLayout {
    pub version: u32,
    pub flags: u64,
    pub is_big_endian: bool,
    pub pointer_size: usize,
    pub build_ids: Range<usize>,
    pub records: Range<usize>,
    pub counters: Range<usize>,
    pub bitmap: Range<usize>,
    pub uniform_counters: Range<usize>,
    pub names: Range<usize>,
    pub vtables: Range<usize>,
    pub vtable_names: Range<usize>,
    pub value_data_offset: usize,
    pub(super) counters_delta: u64,
    pub(super) bitmap_delta: u64,
    /// The header fields that depend on the load address.
    pub(super) address_fields: Range<usize>,
}

/// The pointer size and byte order that a magic number encodes.
struct Magic {
    pointer_size: usize,
    is_big_endian: bool,
}

fn parse_magic(bytes: &[u8]) -> Option<Magic> {
    [false, true].into_iter().find_map(|is_big_endian| {
        let pointer_size = match decode_uint(bytes.get(..8)?, is_big_endian) {
            0xff6c_7072_6f66_7281 => 8,
            0xff6c_7072_6f66_5281 => 4,
            _ => return None,
        };
        Some(Magic {
            pointer_size,
            is_big_endian,
        })
    })
}

/// Returns the raw version, supported or not, if `bytes` start with a raw profile.
pub fn read_version(bytes: &[u8]) -> Option<u32> {
    let magic = parse_magic(bytes)?;
    Some(decode_uint(bytes.get(8..PREFIX_SIZE)?, magic.is_big_endian) as u32)
}

/// The fields after `Version`. A field that the version lacks is 0.
struct HeaderFields {
    build_ids_size: u64,
    record_count: u64,
    records_padding: u64,
    counter_count: u64,
    counters_padding: u64,
    bitmap_size: u64,
    bitmap_padding: u64,
    uniform_counter_count: u64,
    uniform_counters_padding: u64,
    _uniform_counters_delta: u64,
    names_size: u64,
    counters_delta: u64,
    bitmap_delta: u64,
    _names_delta: u64,
    vtable_count: u64,
    vtable_names_size: u64,
    last_value_kind: u64,
}

impl HeaderFields {
    fn read(reader: &mut ByteReader, version: u32, is_big_endian: bool) -> Option<Self> {
        let mut read_since = |first_version| {
            if version >= first_version {
                reader.read_uint(8, is_big_endian)
            } else {
                Some(0)
            }
        };
        Some(Self {
            build_ids_size: read_since(8)?,
            record_count: read_since(8)?,
            records_padding: read_since(8)?,
            counter_count: read_since(8)?,
            counters_padding: read_since(8)?,
            bitmap_size: read_since(9)?,
            bitmap_padding: read_since(9)?,
            uniform_counter_count: read_since(11)?,
            uniform_counters_padding: read_since(11)?,
            _uniform_counters_delta: read_since(11)?,
            names_size: read_since(8)?,
            counters_delta: read_since(8)?,
            bitmap_delta: read_since(9)?,
            _names_delta: read_since(8)?,
            vtable_count: read_since(10)?,
            vtable_names_size: read_since(10)?,
            last_value_kind: read_since(8)?,
        })
    }

    /// `NamesDelta` is always an address. The two deltas before it are relative to the records,
    /// so each is an address if its own section or the records are absent.
    fn locate_address_fields(&self, version: u32, header_size: usize) -> Range<usize> {
        let end = header_size - if version >= 10 { 24 } else { 8 };
        let has_bitmap_delta = version >= 9;
        let field_count = if self.record_count == 0 && self.names_size > 0 {
            2 + usize::from(has_bitmap_delta)
        } else if self.record_count == 0 || self.bitmap_size == 0 {
            1 + usize::from(has_bitmap_delta)
        } else {
            1
        };
        end - 8 * field_count..end
    }
}

impl ProfileLayout {
    /// Parses the header and the build IDs at the start of `bytes`, and checks that each section
    /// ends within `available_size` bytes.
    pub fn parse(bytes: &[u8], available_size: usize) -> Result<Self, ValidationError> {
        let mut layout = Self::parse_prefix(bytes)?;
        let mut reader = ByteReader::at_offset(bytes, PREFIX_SIZE);
        let header = HeaderFields::read(&mut reader, layout.version, layout.is_big_endian)
            .ok_or_else(|| create_truncated_header_error(bytes))?;
        let header_size = reader.get_offset();
        layout.counters_delta = header.counters_delta;
        layout.bitmap_delta = header.bitmap_delta;
        layout.address_fields = header.locate_address_fields(layout.version, header_size);
        layout.locate_sections(&header, header_size..available_size)?;

        if header.last_value_kind != layout.count_value_kinds() as u64 - 1 {
            let message = format!(
                "ValueKindLast is {}, which is invalid in version {}",
                header.last_value_kind, layout.version
            );
            return Err(ValidationError::new(
                Check::LastValueKind,
                header_size - 8,
                message,
            ));
        }
        if layout.is_counters_only() && header.names_size == 0 && header.counters_delta != 0 {
            return Err(create_missing_records_error());
        }
        layout.read_build_ids(bytes)?;
        Ok(layout)
    }

    fn parse_prefix(bytes: &[u8]) -> Result<Self, ValidationError> {
        if bytes.len() < PREFIX_SIZE {
            return Err(create_truncated_header_error(bytes));
        }
        let Some(Magic {
            pointer_size,
            is_big_endian,
        }) = parse_magic(bytes)
        else {
            return Err(ValidationError::new(
                Check::Magic,
                0,
                "bad magic: not a raw profile",
            ));
        };
        let version_field = decode_uint(&bytes[8..PREFIX_SIZE], is_big_endian);
        let version = version_field as u32;
        let flags = version_field - u64::from(version);
        let message = if !SUPPORTED_VERSIONS.contains(&version) {
            let (first, last) = SUPPORTED_VERSIONS.into_inner();
            format!("unsupported raw version {version}; litguard reads {first} to {last}")
        } else if flags & flags::UNASSIGNED != 0 {
            format!(
                "unsupported flags {:#x} in the version",
                flags & flags::UNASSIGNED
            )
        } else {
            return Ok(Self {
                version,
                flags,
                is_big_endian,
                pointer_size,
                ..Self::default()
            });
        };
        Err(ValidationError::new(Check::SupportedVersion, 8, message))
    }

    fn locate_sections(
        &mut self,
        header: &HeaderFields,
        mut remaining: Range<usize>,
    ) -> Result<(), ValidationError> {
        let mut locate = |name, item_count: u64, item_size: usize, padding| {
            locate_section(
                &mut remaining,
                name,
                u128::from(item_count) * item_size as u128,
                padding,
            )
        };
        self.build_ids = locate("build IDs", header.build_ids_size, 1, Some(0))?;
        let padding = Some(header.records_padding);
        self.records = locate(
            "records",
            header.record_count,
            self.get_record_size(),
            padding,
        )?;
        let padding = Some(header.counters_padding);
        self.counters = locate(
            "counters",
            header.counter_count,
            self.get_counter_size(),
            padding,
        )?;
        self.bitmap = locate("bitmap", header.bitmap_size, 1, Some(header.bitmap_padding))?;
        let padding = Some(header.uniform_counters_padding);
        self.uniform_counters =
            locate("uniform counters", header.uniform_counter_count, 8, padding)?;
        self.names = locate("names", header.names_size, 1, None)?;
        self.vtables = locate("vtables", header.vtable_count, self.get_vtable_size(), None)?;
        self.vtable_names = locate("vtable names", header.vtable_names_size, 1, None)?;
        self.value_data_offset = remaining.start;
        Ok(())
    }

    /// Reads the build IDs of the profile in `bytes`. There is usually one or none.
    pub fn read_build_ids<'a>(&self, bytes: &'a [u8]) -> Result<Vec<&'a [u8]>, ValidationError> {
        let bytes = bytes
            .get(..self.build_ids.end)
            .ok_or_else(|| create_truncated_header_error(bytes))?;
        let mut reader = ByteReader::at_offset(bytes, self.build_ids.start);
        let mut build_ids = Vec::new();
        while !reader.is_at_end() {
            let offset = reader.get_offset();
            let size = reader
                .read_uint(8, self.is_big_endian)
                .filter(|&size| size > 0);
            let Some(build_id) = size.and_then(|size| reader.read_bytes(size)) else {
                let message = "the length of a build ID is zero or exceeds its section";
                return Err(ValidationError::new(Check::BuildIdSize, offset, message));
            };
            build_ids.push(build_id);
            reader.align_to_8();
        }
        Ok(build_ids)
    }

    /// Whether the function records are in the binary and not in the profile.
    pub fn is_counters_only(&self) -> bool {
        self.records.is_empty() && !self.counters.is_empty()
    }

    /// Whether any bit of `mask` is set in the flags.
    pub fn has_flag(&self, mask: u64) -> bool {
        self.flags & mask != 0
    }

    pub fn get_counter_size(&self) -> usize {
        if self.has_flag(flags::SINGLE_BYTE) {
            1
        } else {
            8
        }
    }

    pub fn count_counters(&self) -> usize {
        self.counters.len() / self.get_counter_size()
    }

    pub(super) fn get_vtable_size(&self) -> usize {
        (12 + self.pointer_size).next_multiple_of(8)
    }

    pub(super) fn count_value_kinds(&self) -> usize {
        if self.version >= 10 { 3 } else { 2 }
    }

    /// Locates `FunctionPointer` and `Values` in a record. They differ between processes.
    pub(super) fn locate_record_addresses(&self) -> Range<usize> {
        let earlier_pointers = 1 + usize::from(self.version >= 9) + usize::from(self.version >= 11);
        let start = 16 + earlier_pointers * self.pointer_size;
        start..start + 2 * self.pointer_size
    }

    /// Returns the offset of `NumBitmapBytes` in a record.
    pub(super) fn get_bitmap_size_offset(&self) -> usize {
        (self.locate_record_addresses().end + 4 + 2 * self.count_value_kinds()).next_multiple_of(4)
    }

    pub(super) fn get_record_size(&self) -> usize {
        let last_field_size = if self.version >= 9 { 4 } else { 0 };
        (self.get_bitmap_size_offset() + last_field_size).next_multiple_of(8)
    }
}

fn create_truncated_header_error(bytes: &[u8]) -> ValidationError {
    let message = format!(
        "the file is truncated inside a header, after {} bytes",
        bytes.len()
    );
    ValidationError::new(Check::HeaderSize, bytes.len(), message)
}

pub(super) fn create_missing_records_error() -> ValidationError {
    let message = "NumData is 0, but the other header fields do not fit a counters-only profile";
    ValidationError::new(Check::CountersOnlyHeader, 24, message)
}

/// Removes a section and its padding from the start of `remaining`. Without an explicit `padding`,
/// the section is padded to a multiple of 8.
fn locate_section(
    remaining: &mut Range<usize>,
    name: &str,
    size: u128,
    padding: Option<u64>,
) -> Result<Range<usize>, ValidationError> {
    let start = remaining.start;
    let remaining_size = remaining.len();
    let padded_size = padding.map_or(size.next_multiple_of(8), |padding| {
        size + u128::from(padding)
    });
    if padded_size > remaining_size as u128 {
        let message = format!(
            "the file is truncated or its header is corrupt: the {name} section needs \
             {padded_size} bytes, but {remaining_size} remain"
        );
        return Err(ValidationError::new(Check::SectionBounds, start, message));
    }
    let end = start + padded_size as usize;
    if !end.is_multiple_of(8) {
        let message = format!("the {name} section is misaligned: it must end on a multiple of 8");
        return Err(ValidationError::new(Check::SectionAlignment, end, message));
    }
    remaining.start = end;
    Ok(start..start + size as usize)
}
