//! The strict reader of raw profiles, versions 8 to 11. `docs/profiles.md` lists the checks.

mod header;
mod metadata_mask;
mod records;
mod sparse_counters;

use std::ops::Range;

pub use header::{PREFIX_SIZE, ProfileLayout, SUPPORTED_VERSIONS, flags, read_version};
pub use metadata_mask::{MetadataMask, Segment, SegmentKind, compute_metadata_hash, list_segments};
pub use records::{FunctionRecord, PointerBase, UncheckedRecord, decode_records, read_records};
pub use sparse_counters::{ProfileCounts, SparseCounters};

use super::byte_reader::{ByteReader, decode_uint};
use super::name_table::NameCache;
use super::validation::{Check, ValidationError};

/// llvm-profdata rejects a raw counter above this value as corrupt.
pub const MAX_COUNTER_VALUE: u64 = 1 << 56;

/// One of the profiles in a file. A process appends one for each instrumented module.
pub struct ProfileLocation {
    pub layout: ProfileLayout,
    /// The bytes of the file from the header to the end of the value data.
    pub range: Range<usize>,
}

/// Whether some llvm-profdata may read a profile of `version` that litguard does not support.
/// The tools for versions 8 to 10 are final, and ignore a flag that they do not know.
pub fn may_have_newer_reader(version: u32) -> bool {
    !(8..=10).contains(&version)
}

/// Splits `file` into its profiles and validates each. If `has_known_metadata` returns true for a
/// profile, its names and records equal validated ones and are not validated again.
pub fn parse_file(
    file: &[u8],
    name_cache: &NameCache,
    mut has_known_metadata: impl FnMut(&ProfileLayout, &[u8]) -> bool,
) -> Result<Vec<ProfileLocation>, ValidationError> {
    if file.is_empty() {
        let message = "the file is empty: its process terminated before it wrote the profile";
        return Err(ValidationError::new(Check::NotEmpty, 0, message));
    }
    let mut profiles = Vec::new();
    let mut offset = 0;
    while offset < file.len() {
        if offset > 0 {
            validate_appended_profile(file, offset)?;
        }
        let bytes = &file[offset..];
        let (layout, size) = parse_profile(bytes, name_cache, &mut has_known_metadata)
            .map_err(|error| error.add_offset(offset))?;
        profiles.push(ProfileLocation {
            layout,
            range: offset..offset + size,
        });
        let mut reader = ByteReader::at_offset(file, offset + size);
        reader.skip_zeros();
        offset = reader.get_offset();
    }
    Ok(profiles)
}

/// Checks that the bytes at `offset` start a profile with the magic and version of the first.
fn validate_appended_profile(file: &[u8], offset: usize) -> Result<(), ValidationError> {
    if !offset.is_multiple_of(8) || !file[offset..].starts_with(&file[..8]) {
        let message =
            "trailing bytes after a profile do not start an aligned profile with the same magic";
        return Err(ValidationError::new(Check::TrailingBytes, offset, message));
    }
    if let (Some(first), Some(appended)) = (read_version(file), read_version(&file[offset..]))
        && first != appended
    {
        let message = format!("a version {appended} profile follows a version {first} profile");
        return Err(ValidationError::new(
            Check::SingleVersion,
            offset + 8,
            message,
        ));
    }
    Ok(())
}

/// Validates the profile at the start of `bytes`, and returns its layout and its size.
fn parse_profile(
    bytes: &[u8],
    name_cache: &NameCache,
    has_known_metadata: &mut impl FnMut(&ProfileLayout, &[u8]) -> bool,
) -> Result<(ProfileLayout, usize), ValidationError> {
    let layout = ProfileLayout::parse(bytes, bytes.len())?;
    let name_refs = if has_known_metadata(&layout, bytes) {
        None
    } else {
        Some(records::validate_names(&layout, bytes, name_cache)?)
    };
    let size = records::validate_records(&layout, bytes, name_refs.as_ref())?;
    if !layout.has_flag(flags::SINGLE_BYTE | flags::TEMPORAL) {
        validate_counters(&layout, bytes)?;
    }
    Ok((layout, size))
}

fn validate_counters(layout: &ProfileLayout, bytes: &[u8]) -> Result<(), ValidationError> {
    let (counters, _) = bytes[layout.counters.clone()].as_chunks::<8>();
    for (index, counter) in counters.iter().enumerate() {
        let value = decode_uint(counter, layout.is_big_endian);
        if value > MAX_COUNTER_VALUE {
            let offset = layout.counters.start + index * 8;
            let message = format!("counter value {value} is too large: the maximum is 2^56");
            return Err(ValidationError::new(Check::CounterValue, offset, message));
        }
    }
    Ok(())
}
