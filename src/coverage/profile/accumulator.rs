//! Accumulates counters per (metadata IDs, weight), so that a group of files that fails a later
//! check can be discarded without affecting the others.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::metadata::{MetadataId, ProfileMetadata, RawProfile};

#[derive(Default)]
pub struct ProfileAccumulator {
    groups: Mutex<FxHashMap<GroupKey, Arc<Mutex<ProfileGroup>>>>,
}

#[derive(PartialEq, Eq, Hash)]
struct GroupKey {
    metadata_ids: Vec<MetadataId>,
    weight: u64,
}

/// The files that have the same weight and the same metadata in the same order.
#[derive(Default)]
pub struct ProfileGroup {
    weight: u64,
    input_indices: Vec<usize>,
    sums: Vec<ProfileSum>,
}

/// The sum of the profiles at one position in the files of a group.
pub struct ProfileSum {
    metadata: Arc<ProfileMetadata>,
    counters: Vec<u64>,
    bitmap: Vec<u8>,
}

impl ProfileAccumulator {
    /// Adds the profiles of one file. `input_index` identifies the file and orders the merge.
    pub fn add_file(&self, input_index: usize, weight: u64, profiles: &[RawProfile]) {
        let metadata_ids = profiles
            .iter()
            .map(|profile| profile.metadata.get_id())
            .collect();
        let group = self
            .groups
            .lock()
            .entry(GroupKey {
                metadata_ids,
                weight,
            })
            .or_default()
            .clone();
        let mut group = group.lock();
        if group.input_indices.is_empty() {
            group.weight = weight;
            group.sums = profiles
                .iter()
                .map(|profile| ProfileSum::new(&profile.metadata))
                .collect();
        }
        group.input_indices.push(input_index);
        for (sum, profile) in group.sums.iter_mut().zip(profiles) {
            profile.counts.counters.add_to(&mut sum.counters);
            for (bits, new_bits) in sum.bitmap.iter_mut().zip(&profile.counts.bitmap) {
                *bits |= new_bits;
            }
        }
    }

    /// Returns the groups in the order of their first files.
    pub fn into_groups(self) -> Vec<ProfileGroup> {
        let mut groups = Vec::new();
        for group in self.groups.into_inner().into_values() {
            let group = groups.push_mut(std::mem::take(&mut *group.lock()));
            group.input_indices.sort_unstable();
        }
        // The build ID orders the files of one test, whose order of arrival is arbitrary.
        groups.sort_by_cached_key(|group: &ProfileGroup| {
            let metadata = &group.sums[0].metadata;
            (
                group.input_indices[0],
                metadata.get_build_id().map(Vec::from),
                metadata.get_id(),
            )
        });
        groups
    }
}

impl ProfileGroup {
    pub fn get_weight(&self) -> u64 {
        self.weight
    }

    /// Returns the `input_index` of each file, in ascending order.
    pub fn get_input_indices(&self) -> &[usize] {
        &self.input_indices
    }

    pub fn get_sums(&self) -> &[ProfileSum] {
        &self.sums
    }

    pub fn is_summable(&self) -> bool {
        self.sums.iter().all(|sum| sum.metadata.is_summable())
    }
}

impl ProfileSum {
    fn new(metadata: &Arc<ProfileMetadata>) -> Self {
        let layout = metadata.get_layout();
        Self {
            metadata: metadata.clone(),
            counters: vec![0; layout.count_counters()],
            bitmap: vec![0; layout.bitmap.len()],
        }
    }

    pub fn get_metadata(&self) -> &ProfileMetadata {
        &self.metadata
    }

    pub fn get_counters(&self) -> &[u64] {
        &self.counters
    }

    pub fn get_bitmap(&self) -> &[u8] {
        &self.bitmap
    }
}
