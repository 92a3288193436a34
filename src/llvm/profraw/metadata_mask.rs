//! Separates the metadata of a profile, which is equal in all profiles of one binary, from its
//! counters and load addresses.

use std::hash::Hasher;
use std::ops::Range;

use super::header::ProfileLayout;

/// A mask covers this many items, so that the comparison loop is long enough to vectorize.
const ITEMS_PER_MASK: usize = 64;

/// A part of a profile. No segment contains padding or value data.
pub struct Segment {
    pub range: Range<usize>,
    pub kind: SegmentKind,
}

pub enum SegmentKind {
    Metadata(MetadataMask),
    Counters,
    Bitmap,
}

/// A repeating mask in which 0 marks a byte of an address. An empty mask compares all bytes.
#[derive(Default)]
pub struct MetadataMask(Vec<u8>);

impl MetadataMask {
    fn new(section_size: usize, item_size: usize, address_bytes: Range<usize>) -> Self {
        let mut item_mask = vec![0xff; item_size];
        item_mask[address_bytes].fill(0);
        Self(item_mask.repeat((section_size / item_size).min(ITEMS_PER_MASK)))
    }

    /// Creates the mask of the function records, in the profile or in its binary.
    pub fn for_records(layout: &ProfileLayout) -> Self {
        Self::new(
            layout.records.len(),
            layout.get_record_size(),
            layout.locate_record_addresses(),
        )
    }

    /// Compares two slices that start at the same multiple of the mask's length.
    pub fn is_equal(&self, left: &[u8], right: &[u8]) -> bool {
        let mask = &self.0;
        if left == right {
            return true;
        }
        if mask.is_empty() || left.len() != right.len() {
            return false;
        }
        left.chunks(mask.len())
            .zip(right.chunks(mask.len()))
            .all(|(left, right)| {
                let mut difference = 0;
                for ((left, right), mask) in left.iter().zip(right).zip(mask) {
                    difference |= (left ^ right) & mask;
                }
                difference == 0
            })
    }

    /// Returns the index of the first metadata byte that differs.
    pub fn find_difference(&self, left: &[u8], right: &[u8]) -> Option<usize> {
        let mask = self
            .0
            .iter()
            .copied()
            .cycle()
            .chain(std::iter::repeat(0xff));
        itertools::izip!(left, right, mask)
            .position(|(left, right, mask)| (left ^ right) & mask != 0)
    }
}

impl Segment {
    /// The segment may be read in chunks whose size is a multiple of this value.
    pub fn get_chunk_alignment(&self) -> usize {
        match &self.kind {
            SegmentKind::Metadata(MetadataMask(mask)) if !mask.is_empty() => mask.len(),
            _ => 64,
        }
    }
}

/// Lists the non-empty segments of a profile in file order.
pub fn list_segments(layout: &ProfileLayout) -> Vec<Segment> {
    use SegmentKind::{Bitmap, Counters, Metadata};
    let header_size = layout.build_ids.start;
    let header_mask = MetadataMask::new(header_size, header_size, layout.address_fields.clone());
    let vtable_address = 8..8 + layout.pointer_size;
    let vtable_mask = MetadataMask::new(
        layout.vtables.len(),
        layout.get_vtable_size(),
        vtable_address,
    );
    let sections = [
        (&(0..header_size), Metadata(header_mask)),
        (&layout.build_ids, Metadata(MetadataMask::default())),
        (&layout.records, Metadata(MetadataMask::for_records(layout))),
        (&layout.counters, Counters),
        (&layout.bitmap, Bitmap),
        (&layout.names, Metadata(MetadataMask::default())),
        (&layout.vtables, Metadata(vtable_mask)),
        (&layout.vtable_names, Metadata(MetadataMask::default())),
    ];
    sections
        .into_iter()
        .filter(|(range, _)| !range.is_empty())
        .map(|(range, kind)| Segment {
            range: range.clone(),
            kind,
        })
        .collect()
}

/// Hashes a part of the metadata that distinguishes nearly all binaries.
pub fn compute_metadata_hash(layout: &ProfileLayout, bytes: &[u8]) -> u64 {
    let mut hasher = rustc_hash::FxHasher::default();
    hasher.write_usize(layout.value_data_offset);
    hasher.write(&bytes[layout.build_ids.clone()]);
    for record in bytes[layout.records.clone()].chunks(layout.get_record_size()) {
        // NameRef and FuncHash.
        hasher.write(&record[..16]);
    }
    hasher.finish()
}
