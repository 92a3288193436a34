//! Encodes an indexed profile: header, summary, hash table of functions, build IDs, vtable names.

use super::format::{self, WriterVersion};
use super::hash_order::{ChainedTable, compute_dense_map_order, compute_string_map_order};
use super::profile::{FunctionCounts, IndexedProfile, NameEntry};
use super::summary::SummaryBuilder;

#[derive(Clone, Copy)]
pub struct WriteOptions {
    pub version: WriterVersion,
    /// Omits the functions that never ran, as `-sparse` does.
    pub is_sparse: bool,
}

impl WriteOptions {
    fn includes_entry(self, entry: &NameEntry) -> bool {
        !self.is_sparse || entry.has_nonzero_data()
    }
}

/// Returns the bytes of a `.profdata` file.
pub fn encode_indexed_profile(profile: &IndexedProfile, options: WriteOptions) -> Vec<u8> {
    let (name_refs, entries): (Vec<u64>, Vec<&NameEntry>) =
        list_entries(profile, options).into_iter().unzip();
    let format_version = options.version.get_format_version();
    let mut encoder = Encoder {
        bytes: format::MAGIC.into(),
        version: options.version,
    };
    encoder.write_word(u64::from(format_version) | profile.flags);
    encoder.write_word(0); // Unused.
    encoder.write_word(0); // The hash type, MD5.
    let mut reserve_since =
        |first_version| (format_version >= first_version).then(|| encoder.reserve_word());
    let table_field = reserve_since(0);
    reserve_since(format::MEMORY_PROFILE_VERSION);
    let build_ids_field = reserve_since(format::BUILD_IDS_VERSION);
    reserve_since(format::TEMPORAL_TRACES_VERSION);
    let vtable_names_field = reserve_since(format::VTABLE_NAMES_VERSION);

    // In insertion order, the functions are adjacent in memory.
    let mut summary = SummaryBuilder::default();
    for entry in profile
        .entries
        .values()
        .filter(|entry| options.includes_entry(entry))
    {
        entry
            .functions
            .iter()
            .for_each(|function| summary.add_function(function));
    }
    for word in summary.finish() {
        encoder.write_word(word);
    }

    let bucket_offsets = encoder.write_buckets(&name_refs, &entries);
    encoder.align_to_8();
    if encoder.start_section(table_field) {
        encoder.write_word(bucket_offsets.len() as u64);
        encoder.write_word(entries.len() as u64);
        for offset in bucket_offsets {
            encoder.write_word(offset);
        }
    }
    if encoder.start_section(build_ids_field) {
        let size_field = encoder.reserve_word();
        for build_id in &profile.build_ids {
            encoder.write_word(build_id.len() as u64);
            encoder.bytes.extend_from_slice(build_id);
            encoder.align_to_8();
        }
        encoder.patch_word(size_field, encoder.bytes.len() - size_field - 8);
    }
    if encoder.start_section(vtable_names_field) {
        encoder.write_word(0); // The size of the names.
    }
    encoder.bytes
}

/// Lists the entries, with their `NameRef`s, in the order in which llvm-profdata inserts them.
fn list_entries(profile: &IndexedProfile, options: WriteOptions) -> Vec<(u64, &NameEntry)> {
    let mut entries: Vec<(u64, &NameEntry)> = profile
        .entries
        .iter()
        .map(|(&name_ref, entry)| (name_ref, entry))
        .collect();
    if !options.version.sorts_names() {
        let order = compute_string_map_order(entries.iter().map(|(_, entry)| &*entry.name));
        entries = order.into_iter().map(|index| entries[index]).collect();
    }
    entries.retain(|(_, entry)| options.includes_entry(entry));
    if options.version.sorts_names() {
        entries.sort_by_cached_key(|(_, entry)| &*entry.name);
    }
    entries
}

struct Encoder {
    bytes: Vec<u8>,
    version: WriterVersion,
}

impl Encoder {
    fn write_word(&mut self, word: u64) {
        self.bytes.extend_from_slice(&word.to_le_bytes());
    }

    /// Writes a zero, and returns its offset for [`Self::patch_word`].
    fn reserve_word(&mut self) -> usize {
        self.write_word(0);
        self.bytes.len() - 8
    }

    fn patch_word(&mut self, offset: usize, value: usize) {
        self.bytes[offset..offset + 8].copy_from_slice(&(value as u64).to_le_bytes());
    }

    fn align_to_8(&mut self) {
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
    }

    /// Stores the current offset in `header_field`. Returns false if the version has no such field.
    fn start_section(&mut self, header_field: Option<usize>) -> bool {
        if let Some(offset) = header_field {
            self.patch_word(offset, self.bytes.len());
        }
        header_field.is_some()
    }

    /// Writes each non-empty bucket. Returns the offset of each bucket, or 0 for an empty one.
    fn write_buckets(&mut self, name_refs: &[u64], entries: &[&NameEntry]) -> Vec<u64> {
        let table = ChainedTable::new(name_refs);
        let mut bucket_offsets = vec![0; table.count_buckets()];
        for (bucket, offset) in bucket_offsets.iter_mut().enumerate() {
            let entry_count = table.list_keys(bucket).count();
            if entry_count == 0 {
                continue;
            }
            *offset = self.bytes.len() as u64;
            self.bytes
                .extend_from_slice(&(entry_count as u16).to_le_bytes());
            for index in table.list_keys(bucket) {
                self.write_entry(name_refs[index], entries[index]);
            }
        }
        bucket_offsets
    }

    fn write_entry(&mut self, name_ref: u64, entry: &NameEntry) {
        self.write_word(name_ref);
        self.write_word(entry.name.len() as u64);
        let size_field = self.reserve_word();
        self.bytes.extend_from_slice(&entry.name);
        let data_offset = self.bytes.len();
        if let [function] = entry.functions.as_slice() {
            self.write_function(function);
        } else {
            let hashes = entry.functions.iter().map(|function| function.hash);
            for index in compute_dense_map_order(hashes, self.version) {
                self.write_function(&entry.functions[index]);
            }
        }
        self.patch_word(size_field, self.bytes.len() - data_offset);
    }

    fn write_function(&mut self, function: &FunctionCounts) {
        self.write_word(function.hash);
        self.write_word(function.counters.len() as u64);
        for &count in &function.counters {
            self.write_word(count);
        }
        if self.version.get_format_version() >= format::BITMAP_VERSION {
            self.write_word(function.bitmap.len() as u64);
            for &bits in &function.bitmap {
                self.write_word(bits.into());
            }
        }
        self.write_word(format::EMPTY_VALUE_DATA);
    }
}
