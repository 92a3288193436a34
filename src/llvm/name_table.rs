//! The names section of raw profiles and binaries: one chunk of names for each object file,
//! usually compressed with zlib.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use md5::{Digest, Md5};
use parking_lot::{Mutex, RwLock};
use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_128;

use super::byte_reader::{ByteReader, decode_uint};
use super::validation::{Check, ValidationError};
use super::zlib;

const NAME_SEPARATOR: u8 = 1;
/// The highest compression ratio that zlib can reach.
const MAX_COMPRESSION_RATIO: u64 = 1032;
/// The limit on the uncompressed size of a chunk. LLVM's largest object files are far below it.
const MAX_CHUNK_SIZE: u64 = 256 << 20;

/// Computes LLVM's `NameRef`: the first 8 bytes of the MD5 digest.
pub fn compute_name_ref(name: &[u8]) -> u64 {
    decode_uint(&Md5::digest(name)[..8], false)
}

/// Encodes `names` as one uncompressed chunk of a names section.
pub fn encode_chunk(names: &[&[u8]]) -> Vec<u8> {
    let text = names.join(&NAME_SEPARATOR);
    let mut chunk = Vec::new();
    let mut size = text.len();
    while size >= 0x80 {
        chunk.push(size as u8 | 0x80);
        size >>= 7;
    }
    // A compressed size of 0 marks plain text.
    chunk.extend([size as u8, 0]);
    chunk.extend(text);
    chunk
}

/// The distinct `NameRef`s of one chunk.
type NameRefs = Arc<[u64]>;
/// Filled by the first thread that needs the chunk.
type ChunkCell = Arc<OnceLock<Result<NameRefs, ValidationError>>>;

/// The names of all validated sections. A binary shares its chunks with its profiles and with
/// other binaries that link the same object files, so each chunk is inflated only once.
#[derive(Default)]
pub struct NameCache {
    /// By the hash of the chunk's encoded bytes.
    chunks: Mutex<FxHashMap<u128, ChunkCell>>,
    names: RwLock<InternedNames>,
}

#[derive(Default)]
struct InternedNames {
    /// By the hash of the name. Avoids an MD5 digest for each repetition of an inline function.
    name_refs: FxHashMap<u128, u64>,
    by_name_ref: FxHashMap<u64, Name>,
}

enum Name {
    Text(Arc<str>),
    /// The path in the name of a local function can have any encoding.
    Bytes(Arc<[u8]>),
}

impl NameCache {
    /// Validates `section` and returns its `NameRef`s. An error's offset is relative to `section`.
    pub fn read_name_refs(&self, section: &[u8]) -> Result<FxHashSet<u64>, ValidationError> {
        let chunks = self.add_section(section)?;
        let total_count: usize = chunks.iter().map(|chunk| chunk.len()).sum();
        let mut name_refs = FxHashSet::default();
        name_refs.reserve(total_count.min(self.names.read().by_name_ref.len()));
        for chunk in &chunks {
            name_refs.extend(chunk.iter());
        }
        Ok(name_refs)
    }

    /// Validates `section` and returns the name for each of `name_refs`.
    pub fn find_names(
        &self,
        section: &[u8],
        name_refs: &[u64],
    ) -> Result<Vec<Option<Arc<str>>>, ValidationError> {
        self.add_section(section)?;
        let names = self.names.read();
        let find_name = |name_ref| match names.by_name_ref.get(name_ref)? {
            Name::Text(text) => Some(text.clone()),
            Name::Bytes(bytes) => Some(String::from_utf8_lossy(bytes).into()),
        };
        Ok(name_refs.iter().map(find_name).collect())
    }

    /// Returns the exact bytes of a name from any section that was validated before.
    pub fn get_name(&self, name_ref: u64) -> Option<Arc<[u8]>> {
        match self.names.read().by_name_ref.get(&name_ref)? {
            Name::Text(text) => Some(text.clone().into()),
            Name::Bytes(bytes) => Some(bytes.clone()),
        }
    }

    /// Validates `section`, interns its names, and returns the `NameRef`s of each chunk.
    fn add_section(&self, section: &[u8]) -> Result<Vec<NameRefs>, ValidationError> {
        let mut reader = ByteReader::new(section);
        let mut chunks = Vec::new();
        while !reader.is_at_end() {
            let offset = reader.get_offset();
            let chunk = Chunk::read(&mut reader).map_err(|error| error.add_offset(offset))?;
            let hash = xxh3_128(&section[offset..reader.get_offset()]);
            let cell = self.chunks.lock().entry(hash).or_default().clone();
            let name_refs = cell.get_or_init(|| self.intern_chunk(&chunk)).clone();
            chunks.push(name_refs.map_err(|error| error.add_offset(offset))?);
            reader.skip_zeros();
        }
        Ok(chunks)
    }

    fn intern_chunk(&self, chunk: &Chunk) -> Result<NameRefs, ValidationError> {
        let text = chunk.decompress()?;
        let mut names = self.names.write();
        let mut name_refs = FxHashSet::default();
        let mut start = 0;
        for end in memchr::memchr_iter(NAME_SEPARATOR, &text).chain([text.len()]) {
            if start == end {
                let message = "a function name is empty";
                return Err(ValidationError::new(Check::NameNotEmpty, 0, message));
            }
            name_refs.insert(names.intern(&text[start..end]));
            start = end + 1;
        }
        Ok(name_refs.into_iter().collect())
    }
}

impl InternedNames {
    fn intern(&mut self, name: &[u8]) -> u64 {
        *self.name_refs.entry(xxh3_128(name)).or_insert_with(|| {
            let name_ref = compute_name_ref(name);
            let name = match str::from_utf8(name) {
                Ok(text) => Name::Text(text.into()),
                Err(_) => Name::Bytes(name.into()),
            };
            self.by_name_ref.insert(name_ref, name);
            name_ref
        })
    }
}

/// The names of one object file. The offset of an error is relative to the chunk.
struct Chunk<'a> {
    payload: &'a [u8],
    /// The size of the text, if `payload` is compressed.
    inflated_size: Option<u64>,
}

impl<'a> Chunk<'a> {
    fn read(reader: &mut ByteReader<'a>) -> Result<Self, ValidationError> {
        let (Some(text_size), Some(compressed_size)) = (reader.read_uleb(), reader.read_uleb())
        else {
            let message = "truncated ULEB in the names: a size is incomplete or exceeds 64 bits";
            return Err(ValidationError::new(Check::NameSizeEncoding, 0, message));
        };
        let remaining_size = reader.count_remaining();
        let (check, size_kind, payload_size) = match compressed_size {
            0 => (Check::PlainNamesBounds, "uncompressed", text_size),
            _ => (Check::CompressedNamesBounds, "compressed", compressed_size),
        };
        let Some(payload) = reader.read_bytes(payload_size) else {
            let message = format!(
                "oversized {size_kind} size in the names: a chunk declares {payload_size} bytes, \
                 but {remaining_size} remain"
            );
            return Err(ValidationError::new(check, 0, message));
        };
        let inflated_size = (compressed_size > 0).then_some(text_size);
        if inflated_size > Some((compressed_size * MAX_COMPRESSION_RATIO).min(MAX_CHUNK_SIZE)) {
            let message = format!(
                "oversized uncompressed size in the names: {compressed_size} compressed bytes \
                 cannot inflate to the declared {text_size}"
            );
            return Err(ValidationError::new(Check::CompressionRatio, 0, message));
        }
        Ok(Self {
            payload,
            inflated_size,
        })
    }

    fn decompress(&self) -> Result<Cow<'a, [u8]>, ValidationError> {
        let Some(size) = self.inflated_size else {
            return Ok(self.payload.into());
        };
        zlib::inflate(self.payload, size).map(Cow::from).ok_or_else(|| {
            let message = format!(
                "a zlib stream in the names is corrupt or does not inflate to the declared {size} \
                 bytes"
            );
            ValidationError::new(Check::ZlibStream, 0, message)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encoded_chunk_is_read_back() {
        let long_name = "x".repeat(300);
        let section = encode_chunk(&[b"main", long_name.as_bytes()]);
        let name_refs = [compute_name_ref(long_name.as_bytes()), 1];
        let names = NameCache::default()
            .find_names(&section, &name_refs)
            .unwrap();
        assert_eq!(names, [Some(long_name.into()), None]);
    }

    #[test]
    fn get_name_preserves_bytes_that_are_not_utf8() {
        let name = b"caf\xe9.c:f";
        let cache = NameCache::default();
        cache.read_name_refs(&encode_chunk(&[name])).unwrap();
        assert_eq!(
            cache.get_name(compute_name_ref(name)).as_deref(),
            Some(&name[..])
        );
    }
}
