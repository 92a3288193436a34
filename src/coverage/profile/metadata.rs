//! The bytes that all raw profiles of one binary have in common.

use std::io;
use std::sync::Arc;

use super::chunk_reader::{CHUNK_SIZE, ChunkReader};
use crate::llvm::profdata;
use crate::llvm::profraw::{
    self, FunctionRecord, ProfileCounts, ProfileLayout, Segment, SegmentKind, flags,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MetadataId(pub(super) usize);

pub struct ProfileMetadata {
    id: MetadataId,
    layout: ProfileLayout,
    /// The first profile that had this metadata, completely validated.
    bytes: Vec<u8>,
    segments: Vec<Segment>,
}

/// One validated profile of a file.
pub struct RawProfile {
    pub metadata: Arc<ProfileMetadata>,
    pub counts: ProfileCounts,
}

/// The parts that are read from a profile whose metadata is already known.
#[derive(Clone, Copy, PartialEq)]
pub enum ReadScope {
    Complete,
    /// Skips the records and names if the build ID identifies the binary. Before the profile
    /// runtime updates a `%m` file in place, it compares the records with its own.
    HeaderAndCounts,
}

impl ProfileMetadata {
    pub(super) fn new(id: MetadataId, layout: ProfileLayout, bytes: Vec<u8>) -> Self {
        let segments = profraw::list_segments(&layout);
        Self {
            id,
            layout,
            bytes,
            segments,
        }
    }

    pub fn get_id(&self) -> MetadataId {
        self.id
    }

    pub fn get_layout(&self) -> &ProfileLayout {
        &self.layout
    }

    /// Returns the size of the first profile, with its value data.
    pub fn get_profile_size(&self) -> usize {
        self.bytes.len()
    }

    pub fn has_value_data(&self) -> bool {
        self.bytes.len() > self.layout.value_data_offset
    }

    /// Whether the sum of the counters is all that llvm-profdata would take from such profiles.
    pub fn is_summable(&self) -> bool {
        !self.has_value_data()
            && self.layout.vtables.is_empty()
            && self.layout.uniform_counters.is_empty()
            && !self
                .layout
                .has_flag(!(profdata::SUPPORTED_FLAGS | flags::DEBUG_INFO))
    }

    pub fn list_build_ids(&self) -> Vec<&[u8]> {
        self.layout
            .read_build_ids(&self.bytes)
            .expect("the profile is validated")
    }

    pub fn get_build_id(&self) -> Option<&[u8]> {
        self.list_build_ids().first().copied()
    }

    pub fn get_names_section(&self) -> &[u8] {
        &self.bytes[self.layout.names.clone()]
    }

    pub fn get_records_section(&self) -> &[u8] {
        &self.bytes[self.layout.records.clone()]
    }

    pub fn read_records(&self) -> Vec<FunctionRecord> {
        profraw::read_records(&self.layout, &self.bytes)
    }

    /// Returns the offset of the first metadata byte that differs in `other`.
    pub(super) fn find_difference(&self, other: &Self) -> Option<usize> {
        self.segments.iter().find_map(|Segment { range, kind }| {
            let SegmentKind::Metadata(mask) = kind else {
                return None;
            };
            let other_bytes = other.bytes.get(range.clone())?;
            Some(range.start + mask.find_difference(&self.bytes[range.clone()], other_bytes)?)
        })
    }

    /// Reads the profile that this metadata was taken from.
    pub(super) fn read_first_profile(self: &Arc<Self>) -> RawProfile {
        self.match_bytes(&self.bytes)
            .expect("a profile matches its own metadata")
    }

    /// Reads the profile at the start of `bytes` if it has this metadata.
    pub(super) fn match_bytes(self: &Arc<Self>, mut bytes: &[u8]) -> Option<RawProfile> {
        self.match_profile(&mut bytes, 0, ReadScope::Complete)
            .expect("a slice has no I/O errors")
    }

    /// Reads the profile at `offset` if it has this metadata.
    pub(super) fn match_profile(
        self: &Arc<Self>,
        reader: &mut impl ChunkReader,
        offset: usize,
        scope: ReadScope,
    ) -> io::Result<Option<RawProfile>> {
        let build_ids = &self.layout.build_ids;
        let compared_size = match scope {
            ReadScope::HeaderAndCounts if !build_ids.is_empty() => build_ids.end,
            _ => self.bytes.len(),
        };
        let mut counts = ProfileCounts::default();
        for segment in &self.segments {
            let Segment { range, kind } = segment;
            if matches!(kind, SegmentKind::Metadata(_)) && range.start >= compared_size {
                continue;
            }
            let chunk_size = CHUNK_SIZE - CHUNK_SIZE % segment.get_chunk_alignment();
            for start in range.clone().step_by(chunk_size) {
                let end = range.end.min(start + chunk_size);
                let Some(chunk) = reader.read_chunk(offset + start..offset + end)? else {
                    return Ok(None);
                };
                match kind {
                    SegmentKind::Metadata(mask) => {
                        if !mask.is_equal(&self.bytes[start..end], chunk) {
                            return Ok(None);
                        }
                    }
                    SegmentKind::Counters => {
                        counts
                            .counters
                            .append_chunk(&self.layout, start - range.start, chunk);
                    }
                    SegmentKind::Bitmap => counts.bitmap.extend_from_slice(chunk),
                }
            }
        }
        Ok(Some(RawProfile {
            metadata: self.clone(),
            counts,
        }))
    }
}
