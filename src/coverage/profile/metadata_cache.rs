//! Validates raw profiles at the cost of reading them.
//!
//! The first profile of a binary is validated completely, and its metadata is cached. A later file
//! of the same size is only compared with that metadata.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use parking_lot::RwLock;
use rustc_hash::FxHashMap;

use super::chunk_reader::{BUFFER_SIZE, FileChunkReader};
use super::metadata::{MetadataId, ProfileMetadata, RawProfile, ReadScope};
use crate::llvm::name_table::NameCache;
use crate::llvm::profraw::{self, MAX_COUNTER_VALUE, ProfileLayout, ProfileLocation};
use crate::llvm::validation::{Check, ValidationError};

/// The number of cached candidates for one file size. A file that matches none is parsed.
const MAX_CANDIDATES_PER_SIZE: usize = 32;
/// The limit on a raw profile. That of a program as large as clang has about 100 MB.
const MAX_FILE_SIZE: u64 = 4 << 30;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Invalid(#[from] ValidationError),
    #[error("cannot be read: {0}")]
    Io(#[from] io::Error),
}

/// The metadata of each profile in a file, in file order.
type FileMetadata = Arc<[Arc<ProfileMetadata>]>;

#[derive(Default)]
pub struct MetadataCache {
    entries: RwLock<CacheEntries>,
    names: NameCache,
}

#[derive(Default)]
struct CacheEntries {
    metadata_count: usize,
    by_hash: FxHashMap<u64, Vec<Arc<ProfileMetadata>>>,
    /// The most recently parsed file first.
    candidates_by_size: FxHashMap<u64, Vec<FileMetadata>>,
}

impl MetadataCache {
    pub fn get_names(&self) -> &NameCache {
        &self.names
    }

    /// Validates `file` and returns its profiles.
    pub fn read_file(
        &self,
        mut file: &File,
        scope: ReadScope,
    ) -> Result<Vec<RawProfile>, ReadError> {
        let size = file.metadata()?.len();
        if let Some(profiles) = self.match_cached(file, size, scope)? {
            return Ok(profiles);
        }
        // The prefix suffices to reject a file of any size that is not a raw profile.
        let mut bytes = Vec::new();
        file.take(profraw::PREFIX_SIZE as u64)
            .read_to_end(&mut bytes)?;
        if profraw::read_version(&bytes).is_some() {
            if size > MAX_FILE_SIZE {
                let message = format!("the file has {size} bytes; the limit is {MAX_FILE_SIZE}");
                return Err(ValidationError::new(Check::SectionBounds, 0, message).into());
            }
            bytes.reserve_exact(size as usize);
            file.read_to_end(&mut bytes)?;
        }
        Ok(self.parse_bytes(bytes)?)
    }

    fn match_cached(
        &self,
        file: &File,
        size: u64,
        scope: ReadScope,
    ) -> io::Result<Option<Vec<RawProfile>>> {
        thread_local!(static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; BUFFER_SIZE]));
        let Some(candidates) = self.entries.read().candidates_by_size.get(&size).cloned() else {
            return Ok(None);
        };
        BUFFER.with_borrow_mut(|buffer| {
            let mut reader = FileChunkReader::new(file, size as usize, buffer);
            for candidate in candidates {
                if let Some(profiles) = match_file(&candidate, &mut reader, scope)? {
                    return Ok(Some(profiles));
                }
            }
            Ok(None)
        })
    }

    /// Validates a file that is in memory and returns its profiles.
    pub fn parse_bytes(&self, mut file: Vec<u8>) -> Result<Vec<RawProfile>, ValidationError> {
        let file_size = file.len();
        let mut cache_hits = Vec::new();
        let locations = profraw::parse_file(&file, &self.names, |layout, bytes| {
            cache_hits
                .push_mut(self.entries.read().find_profile(layout, bytes))
                .is_some()
        })?;
        let mut entries = self.entries.write();
        let mut profiles = Vec::new();
        for (ProfileLocation { layout, range }, cache_hit) in locations.into_iter().zip(cache_hits)
        {
            profiles.push(match cache_hit {
                Some(profile) => profile,
                None if range.len() == file_size => {
                    entries.add_profile(layout, std::mem::take(&mut file))
                }
                None => entries.add_profile(layout, file[range].to_vec()),
            });
        }
        entries.add_candidate(file_size, &profiles);
        Ok(profiles)
    }
}

fn match_file(
    candidate: &FileMetadata,
    reader: &mut FileChunkReader,
    scope: ReadScope,
) -> io::Result<Option<Vec<RawProfile>>> {
    let mut profiles = Vec::new();
    let mut offset = 0;
    for metadata in candidate.iter() {
        match metadata.match_profile(reader, offset, scope)? {
            Some(profile) if profile.counts.counters.get_upper_bound() <= MAX_COUNTER_VALUE => {
                profiles.push(profile);
            }
            _ => return Ok(None),
        }
        offset += metadata.get_profile_size();
    }
    Ok(Some(profiles))
}

impl CacheEntries {
    fn find_profile(&self, layout: &ProfileLayout, bytes: &[u8]) -> Option<RawProfile> {
        let candidates = self
            .by_hash
            .get(&profraw::compute_metadata_hash(layout, bytes))?;
        candidates
            .iter()
            .find_map(|metadata| metadata.match_bytes(bytes))
    }

    /// Caches the metadata of a validated profile, unless another thread has done so.
    fn add_profile(&mut self, layout: ProfileLayout, bytes: Vec<u8>) -> RawProfile {
        if let Some(profile) = self.find_profile(&layout, &bytes) {
            return profile;
        }
        let hash = profraw::compute_metadata_hash(&layout, &bytes);
        let metadata = ProfileMetadata::new(MetadataId(self.metadata_count), layout, bytes);
        self.metadata_count += 1;
        self.by_hash
            .entry(hash)
            .or_default()
            .push_mut(Arc::new(metadata))
            .read_first_profile()
    }

    /// Makes `profiles` the first candidate for files of `file_size` bytes. Files with value data
    /// or with padding between profiles are always parsed, because no comparison covers those.
    fn add_candidate(&mut self, file_size: usize, profiles: &[RawProfile]) {
        let file: FileMetadata = profiles
            .iter()
            .map(|profile| profile.metadata.clone())
            .collect();
        let total_size: usize = file
            .iter()
            .map(|metadata| metadata.get_profile_size())
            .sum();
        if total_size != file_size || file.iter().any(|metadata| metadata.has_value_data()) {
            return;
        }
        let candidates = self.candidates_by_size.entry(file_size as u64).or_default();
        candidates.retain(|other| {
            !other
                .iter()
                .map(Arc::as_ptr)
                .eq(file.iter().map(Arc::as_ptr))
        });
        candidates.insert(0, file);
        candidates.truncate(MAX_CANDIDATES_PER_SIZE);
    }
}
