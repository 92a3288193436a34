//! Evaluates the counters of one test. The cost depends only on the functions that it executed.

use std::hint::black_box;
use std::ops::Range;

use super::counter_layout::{BoundRecord, CounterLayout, RegisteredFunction};
use super::test_sets::CounterId;
use crate::llvm::covmap::Counter;

/// Threads lose an update only if they increment a counter within nanoseconds of each other. A
/// difference is trusted if its minuend in one test is lower than this and no other difference in
/// its function is negative.
const MIN_RACED_COUNT: u64 = 1000;

/// What one test did in one binary.
pub struct TestCounters<'a> {
    pub layout: &'a CounterLayout,
    /// The index and the value of each counter that is not 0, sorted by index.
    pub counters: &'a [(u32, u64)],
}

pub(super) struct Hit {
    pub counter: CounterId,
    /// Whether the value is positive, and no race can explain that.
    pub is_proven: bool,
}

/// Returns the region counters whose value is not 0.
pub(super) fn list_hits(binaries: &[TestCounters]) -> Vec<Hit> {
    let starts_threads = binaries
        .iter()
        .any(|binary| binary.layout.concurrency.starts_threads);
    let mut evaluator = HitEvaluator::default();
    for binary in binaries {
        evaluator.hits.push(Hit {
            counter: binary.layout.binary_counter,
            is_proven: true,
        });
        let may_race = starts_threads && !binary.layout.concurrency.has_atomic_counters;
        evaluator.add_binary(binary, may_race);
    }
    evaluator.hits
}

/// Returns the record of each function that has a counter in `binary`, with those counters.
fn list_executed_functions<'a>(
    binary: &TestCounters<'a>,
) -> Vec<(&'a BoundRecord, &'a [(u32, u64)])> {
    let CounterLayout {
        function_records,
        counter_ranges,
        ..
    } = binary.layout;
    let mut functions = Vec::new();
    let (mut position, mut counters) = (0, binary.counters);
    while let Some(&(index, _)) = counters.first() {
        position += count_ranges_before(&counter_ranges[position..], index);
        let Some(range) = counter_ranges.get(position) else {
            break;
        };
        let count = counters
            .iter()
            .take_while(|(index, _)| range.contains(index))
            .count();
        if count > 0 {
            functions.push((&function_records[position], &counters[..count]));
            position += 1;
        }
        counters = &counters[count.max(1)..];
    }
    functions
}

/// Counts the ranges that end at or before `index`. The search is exponential, because the result
/// is usually small.
fn count_ranges_before(ranges: &[Range<u32>], index: u32) -> usize {
    let is_before = |range: &Range<u32>| range.end <= index;
    let mut limit = 1;
    while ranges.get(limit - 1).is_some_and(is_before) {
        limit *= 2;
    }
    limit / 2 + ranges[limit / 2..ranges.len().min(limit - 1)].partition_point(is_before)
}

#[derive(Clone, Copy)]
struct Certainty {
    /// Whether the value depends on a difference that a lost update can have changed.
    is_inexact: bool,
    is_proven: bool,
}

#[derive(Default)]
struct HitEvaluator {
    hits: Vec<Hit>,
    profile_counters: Vec<u64>,
    expression_values: Vec<u64>,
    certainties: Vec<Certainty>,
}

impl HitEvaluator {
    fn add_binary(&mut self, binary: &TestCounters, may_race: bool) {
        let functions = list_executed_functions(binary);
        // The test has evicted the mappings from the cache. In this loop their loads overlap.
        for (record, _) in functions
            .iter()
            .filter(|(record, _)| !record.function.is_branchless)
        {
            let mapping = &record.function.mapping;
            black_box((
                mapping.expressions.first().copied(),
                mapping.region_counters.first().copied(),
            ));
        }
        for (record, counters) in functions {
            let (index, value) = counters[0];
            if record.function.is_branchless && index as usize == record.counters.start {
                self.hits.push(Hit {
                    counter: record.function.first_counter,
                    is_proven: value as i64 > 0,
                });
                continue;
            }
            self.profile_counters.clear();
            self.profile_counters.resize(record.counters.len(), 0);
            for &(index, value) in counters {
                self.profile_counters[index as usize - record.counters.start] = value;
            }
            self.add_function(&record.function, may_race);
        }
    }

    fn add_function(&mut self, function: &RegisteredFunction, may_race: bool) {
        let mapping = &function.mapping;
        mapping.evaluate_expressions(&self.profile_counters, &mut self.expression_values);
        self.certainties.clear();
        if may_race {
            self.assess_expressions(function);
        }
        for (index, &counter) in mapping.region_counters.iter().enumerate() {
            // A process that was forked inside a function can run it without entering it.
            if self.get_value(counter) != 0 || Some(index as u32) == function.entry_index {
                self.hits.push(Hit {
                    counter: function.first_counter.add_offset(index),
                    is_proven: self.get_certainty(counter).is_proven,
                });
            }
        }
    }

    fn assess_expressions(&mut self, function: &RegisteredFunction) {
        let mapping = &function.mapping;
        let has_raced = mapping
            .region_counters
            .iter()
            .any(|&counter| self.get_value(counter) < 0);
        for (expression, &value) in mapping.expressions.iter().zip(&self.expression_values) {
            let left = self.get_certainty(expression.left);
            let right = self.get_certainty(expression.right);
            let can_lose_update = expression.is_subtraction
                && self.get_value(expression.right) != 0
                && (has_raced || self.get_value(expression.left) as u64 >= MIN_RACED_COUNT);
            let is_inexact = left.is_inexact || right.is_inexact || can_lose_update;
            let has_proven_addend =
                !expression.is_subtraction && (left.is_proven || right.is_proven);
            self.certainties.push(Certainty {
                is_inexact,
                is_proven: has_proven_addend || !is_inexact && value as i64 > 0,
            });
        }
    }

    fn get_value(&self, counter: Counter) -> i64 {
        counter.get_value(&self.profile_counters, &self.expression_values) as i64
    }

    fn get_certainty(&self, counter: Counter) -> Certainty {
        match counter {
            Counter::Expression(index)
                if let Some(certainty) = self.certainties.get(index as usize) =>
            {
                *certainty
            }
            _ => Certainty {
                is_inexact: false,
                is_proven: self.get_value(counter) > 0,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exponential_search_equals_linear_search() {
        for range_count in 0..20 {
            let ranges = Vec::from_iter((0..range_count).map(|index| 3 * index..3 * index + 2));
            for index in 0..64 {
                let expected = ranges.iter().filter(|range| range.end <= index).count();
                assert_eq!(count_ranges_before(&ranges, index), expected);
            }
        }
    }
}
