//! A function with the values of its counters.

use crate::coverage::model::TestSetId;
use crate::llvm::covmap::{FunctionMapping, PathId, Region};

/// The llvm-cov release whose behavior is reproduced.
#[derive(Clone, Copy)]
pub struct LlvmCovVersion(pub u32);

impl LlvmCovVersion {
    /// The newest release that the evaluation was compared with.
    pub const LATEST: Self = Self(22);

    /// Whether a line that starts with a skipped region has a count if another region starts on it.
    pub fn counts_line_after_skipped_region(self) -> bool {
        self.0 >= 18
    }

    /// Whether one outcome of a branch can be constant-folded.
    pub fn has_one_sided_branches(self) -> bool {
        self.0 >= 20
    }

    /// Whether the instantiations of a template share their branches.
    pub fn merges_instantiation_branches(self) -> bool {
        self.0 >= 21
    }
}

/// The value of one region counter.
#[derive(Clone, Copy, Default)]
pub struct CounterValue {
    /// The executions that the function is credited with.
    pub count: u64,
    /// What llvm-cov computes from the merged profile. A negative difference wraps.
    pub llvm_count: u64,
    pub tests: TestSetId,
    /// Whether `count` is 0 because its only evidence may come from a race.
    pub is_raced: bool,
}

pub struct EvaluatedFunction<'a> {
    pub mapping: &'a FunctionMapping,
    /// One for each of `mapping.region_counters`.
    pub counters: Vec<CounterValue>,
    /// The executed MC/DC test vectors.
    pub bitmap: &'a [u8],
    pub main_file_id: Option<u32>,
    /// False if llvm-cov omits it, for a hash mismatch or for another function of its name.
    pub is_in_llvm_view: bool,
}

impl<'a> EvaluatedFunction<'a> {
    pub fn get_counter(&self, region: &Region) -> CounterValue {
        self.counters[region.counter_index as usize]
    }

    /// Returns the file ID of the function's own text, if that text is in `path`.
    pub fn find_main_file_id_in(&self, path: PathId) -> Option<u32> {
        self.main_file_id
            .filter(|&file_id| self.mapping.get_path(file_id) == path)
    }

    /// Returns whether it is in the list of functions of `path`.
    pub fn is_listed_in(&self, path: PathId) -> bool {
        self.mapping.paths.first() == Some(&path) && self.mapping.find_entry_region().is_some()
    }

    /// Returns the regions in `path`, except for branches.
    pub fn list_line_regions(&self, path: PathId) -> impl Iterator<Item = &'a Region> {
        let mapping = self.mapping;
        mapping
            .regions
            .iter()
            .filter(move |region| !region.is_branch() && mapping.get_path(region.file_id) == path)
    }

    /// Returns the regions of the function's own text, except for branches.
    pub fn list_main_regions(&self) -> impl Iterator<Item = &'a Region> + use<'a> {
        let main_file_id = self.main_file_id;
        self.mapping
            .regions
            .iter()
            .filter(move |region| !region.is_branch() && Some(region.file_id) == main_file_id)
    }
}
