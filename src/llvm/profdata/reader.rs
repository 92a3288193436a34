//! Decodes the indexed profiles that the writer can encode again without loss.

use std::sync::Arc;

use super::format::{self, WriterVersion};
use super::profile::{FunctionCounts, IndexedProfile};
use crate::llvm::byte_reader::ByteReader;
use crate::llvm::name_table::compute_name_ref;

pub struct IndexedFile {
    pub profile: IndexedProfile,
    /// The oldest release that writes the file's format version.
    pub version: WriterVersion,
}

/// Returns `None` if `bytes` are not an indexed profile, are corrupt, or use a feature that only
/// llvm-profdata merges, such as value data.
pub fn read_indexed_file(bytes: &[u8]) -> Option<IndexedFile> {
    let mut reader = ByteReader::new(bytes);
    if reader.read_bytes(8)? != format::MAGIC {
        return None;
    }
    let version_field = read_word(&mut reader)?;
    let format_version = version_field as u32;
    let flags = version_field - u64::from(format_version);
    let version = WriterVersion::from_format_version(format_version)?;
    let _unused = read_word(&mut reader)?;
    let hash_type = read_word(&mut reader)?;
    if flags & !format::SUPPORTED_FLAGS != 0 || hash_type != 0 {
        return None;
    }
    let mut read_section_since = |first_version| {
        if format_version < first_version {
            return Some(None);
        }
        let offset = usize::try_from(read_word(&mut reader)?).ok()?;
        Some(Some(ByteReader::at_offset(bytes, offset)))
    };
    let mut table = read_section_since(0)??;
    read_section_since(format::MEMORY_PROFILE_VERSION)?;
    let build_ids = read_section_since(format::BUILD_IDS_VERSION)?;
    read_section_since(format::TEMPORAL_TRACES_VERSION)?;
    if let Some(mut vtable_names) = read_section_since(format::VTABLE_NAMES_VERSION)?
        && read_word(&mut vtable_names)? != 0
    {
        return None;
    }
    skip_summary(&mut reader)?;

    let mut profile = IndexedProfile::new(flags);
    let table_offset = table.get_offset();
    let bucket_count = read_word(&mut table)?;
    let mut remaining_entries = read_word(&mut table)?;
    table.read_bytes(bucket_count.checked_mul(8)?)?;
    while remaining_entries > 0 {
        let entry_count = reader.read_uint(2, false)?;
        remaining_entries = remaining_entries.checked_sub(entry_count)?;
        for _ in 0..entry_count {
            read_entry(&mut reader, format_version, &mut profile)?;
        }
    }
    reader.align_to_8();
    if reader.get_offset() != table_offset {
        return None;
    }
    if let Some(mut build_ids) = build_ids {
        let mut section = ByteReader::new(read_sized_bytes(&mut build_ids)?);
        while !section.is_at_end() {
            profile.add_build_id(read_sized_bytes(&mut section).filter(|id| !id.is_empty())?);
            section.align_to_8();
        }
    }
    Some(IndexedFile { profile, version })
}

fn read_word(reader: &mut ByteReader) -> Option<u64> {
    reader.read_uint(8, false)
}

fn read_sized_bytes<'a>(reader: &mut ByteReader<'a>) -> Option<&'a [u8]> {
    let size = read_word(reader)?;
    reader.read_bytes(size)
}

/// Reads a count, and then that many words.
fn read_word_list<'a>(reader: &mut ByteReader<'a>) -> Option<impl Iterator<Item = u64> + use<'a>> {
    let size = read_word(reader)?.checked_mul(8)?;
    let (words, _) = reader.read_bytes(size)?.as_chunks();
    Some(words.iter().copied().map(u64::from_le_bytes))
}

fn skip_summary(reader: &mut ByteReader) -> Option<()> {
    let field_count = read_word(reader)?;
    let cutoff_count = read_word(reader)?;
    reader.read_bytes(field_count.checked_mul(8)?)?;
    reader.read_bytes(cutoff_count.checked_mul(24)?).map(drop)
}

fn read_entry(
    reader: &mut ByteReader,
    format_version: u32,
    profile: &mut IndexedProfile,
) -> Option<()> {
    let name_ref = read_word(reader)?;
    let name_size = read_word(reader)?;
    let data_size = read_word(reader)?;
    let name = Arc::<[u8]>::from(reader.read_bytes(name_size)?);
    if compute_name_ref(&name) != name_ref || data_size == 0 {
        return None;
    }
    let mut data = ByteReader::new(reader.read_bytes(data_size)?);
    while !data.is_at_end() {
        let hash = read_word(&mut data)?;
        let counters = read_word_list(&mut data)?.collect();
        let mut bitmap = Box::default();
        if format_version >= format::BITMAP_VERSION {
            bitmap = read_word_list(&mut data)?.map(|bits| bits as u8).collect();
        }
        let function = FunctionCounts {
            hash,
            counters,
            bitmap,
        };
        // A count above the maximum, which marks a hot or warm function, gives a warning.
        if read_word(&mut data)? != format::EMPTY_VALUE_DATA
            || profile
                .add_function(name_ref, || name.clone(), function, 1)
                .is_some()
        {
            return None;
        }
    }
    Some(())
}
