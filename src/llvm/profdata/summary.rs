//! The profile summary, from which a compiler derives its hot and cold thresholds.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::profile::FunctionCounts;

/// The percentiles of the total count, in millionths, that have an entry.
const CUTOFFS: [u64; 16] = [
    10_000, 100_000, 200_000, 300_000, 400_000, 500_000, 600_000, 700_000, 800_000, 900_000,
    950_000, 990_000, 999_000, 999_900, 999_990, 999_999,
];
const CUTOFF_SCALE: u128 = 1_000_000;
const FIELD_COUNT: usize = 6;
/// A function with this bit in its hash belongs to the context-sensitive summary. llvm-profdata
/// tests the bit even if the profile has no such summary.
const CONTEXT_SENSITIVE_HASH_BIT: u64 = 1 << 60;

#[derive(Default)]
pub(super) struct SummaryBuilder {
    function_count: u64,
    counter_count: u64,
    max_entry_count: u64,
    max_internal_count: u64,
    total_count: u64,
    /// The number of counters that have each non-zero value.
    frequencies: FxHashMap<u64, u64>,
}

impl SummaryBuilder {
    pub fn add_function(&mut self, function: &FunctionCounts) {
        let Some((&entry_count, internal_counts)) = function.counters.split_first() else {
            return;
        };
        if function.hash & CONTEXT_SENSITIVE_HASH_BIT != 0 {
            return;
        }
        self.function_count += 1;
        self.counter_count += function.counters.len() as u64;
        self.max_entry_count = self.max_entry_count.max(entry_count);
        for &count in internal_counts {
            self.max_internal_count = self.max_internal_count.max(count);
        }
        for &count in function.counters.iter().filter(|&&count| count != 0) {
            self.total_count = self.total_count.wrapping_add(count);
            *self.frequencies.entry(count).or_default() += 1;
        }
    }

    /// Returns the summary as 64-bit words.
    pub fn finish(self) -> Vec<u64> {
        let fields: [u64; FIELD_COUNT] = [
            self.function_count,
            self.counter_count,
            self.max_entry_count,
            self.max_entry_count.max(self.max_internal_count),
            self.max_internal_count,
            self.total_count,
        ];
        let mut words = vec![FIELD_COUNT as u64, CUTOFFS.len() as u64];
        words.extend(fields);

        // Each entry describes the largest counters whose sum reaches its cutoff.
        let mut descending_counts = self.frequencies.into_iter().sorted_unstable().rev();
        let (mut sum, mut min_count, mut counter_count) = (0u64, 0, 0);
        for cutoff in CUTOFFS {
            let required_sum = u128::from(self.total_count) * u128::from(cutoff) / CUTOFF_SCALE;
            while u128::from(sum) < required_sum
                && let Some((count, frequency)) = descending_counts.next()
            {
                sum = sum.wrapping_add(count.wrapping_mul(frequency));
                min_count = count;
                counter_count += frequency;
            }
            words.extend([cutoff, min_count, counter_count]);
        }
        words
    }
}
