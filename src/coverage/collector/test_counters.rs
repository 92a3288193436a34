//! The counters of one test, for each binary that it ran.

use std::sync::Arc;

use indexmap::IndexMap;
use indexmap::map::Entry;

use super::binary_registry::Correlation;
use crate::coverage::index::{IndexBuilder, TestCounters};
use crate::coverage::model::TestUnitId;
use crate::llvm::profraw::SparseCounters;

#[derive(Default)]
pub(super) struct TestCounterSums {
    /// By the address of the correlation, of which each binary has one.
    sums: IndexMap<usize, (Arc<Correlation>, SparseCounters)>,
}

impl TestCounterSums {
    pub fn add_counters(&mut self, correlation: Arc<Correlation>, counters: SparseCounters) {
        match self.sums.entry(Arc::as_ptr(&correlation).addr()) {
            Entry::Occupied(mut entry) => entry.get_mut().1.merge_from(&counters),
            Entry::Vacant(entry) => drop(entry.insert((correlation, counters))),
        }
    }

    /// Whether the index lacks lines that the test executed.
    pub fn has_unmatched_profile(&self) -> bool {
        self.sums
            .values()
            .any(|(correlation, _)| correlation.describe_failure().is_some())
    }

    pub fn record_in_index(&self, test_id: TestUnitId, index: &IndexBuilder) {
        let mut nonzero_counters = Vec::new();
        for (correlation, counters) in self.sums.values() {
            if let Some(layout) = correlation.get_counter_layout() {
                nonzero_counters.push((layout, counters.list_nonzero()));
            }
        }
        let binaries: Vec<TestCounters> = nonzero_counters
            .iter()
            .map(|(layout, counters)| TestCounters { layout, counters })
            .collect();
        if !binaries.is_empty() {
            index.record_test(test_id, &binaries);
        }
    }
}
