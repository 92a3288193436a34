//! Relates the counters in the profiles of a binary to its functions.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::measurements::{FunctionId, ProfileKey};
use super::test_sets::CounterId;
use crate::llvm::concurrency::Concurrency;
use crate::llvm::covmap::{Counter, FunctionMapping, PathId};
use crate::llvm::profraw::FunctionRecord;

#[derive(Clone)]
pub(super) struct RegisteredFunction {
    pub id: FunctionId,
    pub mapping: Arc<FunctionMapping>,
    /// Its region counters have consecutive IDs.
    pub first_counter: CounterId,
    /// The region counter of its entry.
    pub entry_index: Option<u32>,
    /// Whether its only region counter is its first profile counter. Most functions in C++ have no
    /// branch, and are evaluated without a cache miss for their mapping.
    pub is_branchless: bool,
}

impl RegisteredFunction {
    pub fn new(id: FunctionId, mapping: Arc<FunctionMapping>, first_counter: CounterId) -> Self {
        Self {
            id,
            first_counter,
            entry_index: mapping.find_entry_region().map(|entry| entry.counter_index),
            is_branchless: mapping.region_counters == [Counter::Profile(0)],
            mapping,
        }
    }
}

/// A binary whose functions are in an `IndexBuilder`.
pub struct RegisteredBinary {
    pub(super) counter: CounterId,
    pub(super) concurrency: Concurrency,
    pub(super) functions: Vec<RegisteredFunction>,
    /// The paths whose file name another path of the binary has too.
    pub(super) ambiguous_paths: FxHashSet<PathId>,
}

pub(super) struct BoundRecord {
    pub function: RegisteredFunction,
    pub counters: Range<usize>,
    pub bitmap: Range<usize>,
}

/// The position of each function's counters in the profiles of one binary.
pub struct CounterLayout {
    pub(super) binary_counter: CounterId,
    pub(super) concurrency: Concurrency,
    pub(super) records: Vec<FunctionRecord>,
    /// The records that belong to a mapped function, sorted by their first counter.
    pub(super) function_records: Vec<BoundRecord>,
    /// The counters of each of `function_records`, in a form that is faster to search.
    pub(super) counter_ranges: Vec<Range<u32>>,
}

impl RegisteredBinary {
    /// `records` must be in the order of the profile, which is link order.
    ///
    /// The linker keeps one mapping for each name: that of the first object file. A later record of
    /// that name belongs to another function, unless both come from one local function in a header.
    pub fn bind_records(&self, records: &[FunctionRecord]) -> CounterLayout {
        let mut unbound: FxHashMap<ProfileKey, &RegisteredFunction> = self
            .functions
            .iter()
            .map(|function| (ProfileKey::from_mapping(&function.mapping), function))
            .collect();
        let mut shared = FxHashMap::default();
        let mut function_records = Vec::with_capacity(records.len());
        for record in records {
            let key = ProfileKey::from_record(record);
            let function = match unbound.remove(&key) {
                Some(function) => {
                    if self.can_have_several_records(&function.mapping) {
                        shared.insert(key, function);
                    }
                    function
                }
                None if let Some(function) = shared.get(&key) => function,
                None => continue,
            };
            if record.counters.len() >= function.mapping.counter_count as usize {
                function_records.push(BoundRecord {
                    function: function.clone(),
                    counters: record.counters.clone(),
                    bitmap: record.bitmap.clone(),
                });
            }
        }
        function_records.sort_by_key(|record| record.counters.start);
        CounterLayout {
            binary_counter: self.counter,
            concurrency: self.concurrency,
            records: records.to_vec(),
            counter_ranges: function_records
                .iter()
                .map(|record| record.counters.start as u32..record.counters.end as u32)
                .collect(),
            function_records,
        }
    }

    fn can_have_several_records(&self, function: &FunctionMapping) -> bool {
        let is_local = memchr::memchr2(b':', b';', function.name.as_bytes()).is_some();
        is_local
            && function
                .paths
                .first()
                .is_some_and(|path| !self.ambiguous_paths.contains(path))
    }
}
