//! The unevaluated data of a run. Line counts do not add up, so `combine` starts from these.
//!
//! The index stores these types, so the order of their fields is part of format 2.

use std::sync::Arc;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use crate::coverage::model::TestSetId;
use crate::llvm::covmap::{FunctionMapping, PathId};
use crate::llvm::profraw::FunctionRecord;
use crate::source::macro_summary::MacroSummary;

/// An index into [`Measurements::functions`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionId(pub u32);

impl FunctionId {
    pub fn to_index(self) -> usize {
        self.0 as usize
    }
}

/// What identifies a function in a profile.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProfileKey {
    pub name_ref: u64,
    pub hash: u64,
}

impl ProfileKey {
    pub fn from_record(record: &FunctionRecord) -> Self {
        Self {
            name_ref: record.name_ref,
            hash: record.hash,
        }
    }

    pub fn from_mapping(mapping: &FunctionMapping) -> Self {
        Self {
            name_ref: mapping.name_ref,
            hash: mapping.hash,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Measurements {
    /// Indexed by [`PathId`].
    pub paths: Vec<String>,
    pub binaries: Vec<MeasuredBinary>,
    /// The counters as llvm-profdata merges them, without those that are all 0. Sorted.
    pub merged_counters: Vec<(ProfileKey, Vec<u64>)>,
    /// For the files whose text is not stored.
    pub macro_summaries: Vec<(PathId, MacroSummary)>,
    /// These are stored in blocks of their own.
    #[serde(skip)]
    pub functions: Vec<MeasuredFunction>,
    /// Indexed by [`TestSetId`].
    #[serde(skip)]
    pub test_sets: Vec<RoaringBitmap>,
}

#[derive(Serialize, Deserialize)]
pub struct MeasuredBinary {
    pub path: String,
    pub clang_major: Option<u32>,
    /// In the order of its mapping.
    pub functions: Vec<FunctionId>,
    pub tests: TestSetId,
}

/// The vectors are empty for a function that never ran.
#[derive(Serialize, Deserialize)]
pub struct MeasuredFunction {
    pub mapping: Arc<FunctionMapping>,
    /// Its own profile counters, without those of other functions that have its [`ProfileKey`].
    pub counters: Vec<u64>,
    pub bitmap: Vec<u8>,
    /// One for each of `mapping.region_counters`.
    pub evidence: Vec<CounterEvidence>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct CounterEvidence {
    /// The tests in which the counter was not 0.
    pub tests: TestSetId,
    /// Whether a test had a positive value that no race can explain.
    pub is_proven: bool,
}

impl Measurements {
    /// Returns whether every index is in range.
    pub fn is_valid(&self) -> bool {
        let is_valid_set = |set: TestSetId| set.to_index() < self.test_sets.len();
        let is_valid_function = |function: &MeasuredFunction| {
            function.mapping.is_valid(self.paths.len())
                && [0, function.mapping.region_counters.len()].contains(&function.evidence.len())
                && function
                    .evidence
                    .iter()
                    .all(|evidence| is_valid_set(evidence.tests))
        };
        let is_valid_binary = |binary: &MeasuredBinary| {
            let mut functions = binary.functions.iter();
            is_valid_set(binary.tests) && functions.all(|id| id.to_index() < self.functions.len())
        };
        let mut summaries = self.macro_summaries.iter();
        self.functions.iter().all(is_valid_function)
            && self.binaries.iter().all(is_valid_binary)
            && summaries.all(|(path, _)| path.to_index() < self.paths.len())
    }
}
