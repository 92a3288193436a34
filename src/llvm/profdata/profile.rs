//! The content of an indexed profile, with llvm-profdata's merge rules.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::format::MAX_COUNT;

/// The counts of one function. Two functions can have the same name and different hashes.
#[derive(Clone, Debug, PartialEq)]
pub struct FunctionCounts {
    pub hash: u64,
    pub counters: Box<[u64]>,
    pub bitmap: Box<[u8]>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct NameEntry {
    pub name: Arc<[u8]>,
    /// In insertion order.
    pub functions: Vec<FunctionCounts>,
}

/// A merge that lost data, as it does in llvm-profdata.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum MergeWarning {
    #[error("two functions have the same name and hash but different sizes; the first is kept")]
    SizeMismatch,
    #[error("counter overflow")]
    CounterOverflow,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct IndexedProfile {
    /// The variant flags, which must be within `SUPPORTED_FLAGS`.
    pub(super) flags: u64,
    pub(super) build_ids: BTreeSet<Vec<u8>>,
    /// By `NameRef`, in insertion order.
    pub(super) entries: IndexMap<u64, NameEntry, FxBuildHasher>,
}

impl IndexedProfile {
    pub fn new(flags: u64) -> Self {
        Self {
            flags,
            ..Self::default()
        }
    }

    pub fn get_flags(&self) -> u64 {
        self.flags
    }

    pub fn add_build_id(&mut self, build_id: &[u8]) {
        self.build_ids.insert(build_id.into());
    }

    /// Adds `weight` times the counts of `function`. `get_name` is called if `name_ref` is new.
    pub fn add_function(
        &mut self,
        name_ref: u64,
        get_name: impl FnOnce() -> Arc<[u8]>,
        mut function: FunctionCounts,
        weight: u64,
    ) -> Option<MergeWarning> {
        let mut warning = None;
        let mut saturate = |count: Option<u64>| {
            count
                .filter(|&count| count <= MAX_COUNT)
                .unwrap_or_else(|| {
                    warning = Some(MergeWarning::CounterOverflow);
                    MAX_COUNT
                })
        };
        for count in &mut function.counters {
            *count = saturate(count.checked_mul(weight));
        }
        let create_entry = || NameEntry {
            name: get_name(),
            functions: Vec::with_capacity(1),
        };
        let functions = &mut self
            .entries
            .entry(name_ref)
            .or_insert_with(create_entry)
            .functions;
        let Some(total) = functions
            .iter_mut()
            .find(|total| total.hash == function.hash)
        else {
            functions.push(function);
            return warning;
        };
        if total.counters.len() != function.counters.len() {
            return Some(MergeWarning::SizeMismatch);
        }
        for (sum, count) in total.counters.iter_mut().zip(function.counters) {
            *sum = saturate(sum.checked_add(count));
        }
        if total.bitmap.len() != function.bitmap.len() {
            return Some(MergeWarning::SizeMismatch);
        }
        for (bits, other_bits) in total.bitmap.iter_mut().zip(function.bitmap) {
            *bits |= other_bits;
        }
        warning
    }

    /// Adds `weight` times the counts of `other`, and calls `on_warning` with a function's name.
    pub fn merge_from(
        &mut self,
        other: Self,
        weight: u64,
        mut on_warning: impl FnMut(&[u8], MergeWarning),
    ) {
        self.build_ids.extend(other.build_ids);
        for (name_ref, NameEntry { name, functions }) in other.entries {
            for function in functions {
                if let Some(warning) =
                    self.add_function(name_ref, || name.clone(), function, weight)
                {
                    on_warning(&name, warning);
                }
            }
        }
    }
}

impl NameEntry {
    /// Whether `-sparse` keeps the entry.
    pub fn has_nonzero_data(&self) -> bool {
        self.functions.iter().any(|function| {
            function.counters.iter().any(|&count| count != 0)
                || function.bitmap.iter().any(|&bits| bits != 0)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add(profile: &mut IndexedProfile, counters: &[u64], weight: u64) -> Option<MergeWarning> {
        let bitmap = [weight as u8].into();
        let function = FunctionCounts {
            hash: 7,
            counters: counters.into(),
            bitmap,
        };
        profile.add_function(1, || b"f".as_slice().into(), function, weight)
    }

    #[test]
    fn add_function_sums_weighted_counters_and_unites_bitmaps() {
        let mut profile = IndexedProfile::default();
        assert_eq!(add(&mut profile, &[1, 2], 1), None);
        assert_eq!(add(&mut profile, &[10, 0], 2), None);
        let expected = FunctionCounts {
            hash: 7,
            counters: [21, 2].into(),
            bitmap: [3].into(),
        };
        assert_eq!(profile.entries[0].functions, [expected]);
    }

    #[test]
    fn add_function_keeps_the_first_on_size_mismatch() {
        let mut profile = IndexedProfile::default();
        add(&mut profile, &[1, 2], 1);
        assert_eq!(add(&mut profile, &[5], 1), Some(MergeWarning::SizeMismatch));
        assert_eq!(*profile.entries[0].functions[0].counters, [1, 2]);
    }

    #[test]
    fn add_function_saturates_on_overflow() {
        let mut profile = IndexedProfile::default();
        assert_eq!(
            add(&mut profile, &[1 << 63], 2),
            Some(MergeWarning::CounterOverflow)
        );
        assert_eq!(*profile.entries[0].functions[0].counters, [MAX_COUNT]);
    }
}
