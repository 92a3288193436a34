//! Records which tests hit which counters. Most counters are hit by the same tests as many others,
//! so each distinct set of tests exists once.

use roaring::RoaringBitmap;
use rustc_hash::FxHashMap;

use crate::coverage::model::{TestSetId, TestUnitId};

/// A region counter of a function, or the counter that every test of a binary hits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CounterId(u32);

impl CounterId {
    pub fn add_offset(self, offset: usize) -> Self {
        Self(self.0 + offset as u32)
    }

    pub fn to_index(self) -> usize {
        self.0 as usize
    }
}

struct SharedSet {
    tests: RoaringBitmap,
    counter_count: u32,
}

/// Counters share a set of tests until a test distinguishes them.
pub struct TestPartition {
    /// Indexed by [`CounterId`].
    set_ids: Vec<TestSetId>,
    sets: Vec<SharedSet>,
    /// The tests that are not in the sets yet. The sets are refined once for 64 tests.
    pending_tests: Vec<TestUnitId>,
    /// For each counter, a bit for each of `pending_tests`.
    pending_bits: Vec<u64>,
    /// The counters whose `pending_bits` are not 0.
    pending_counters: Vec<CounterId>,
}

impl Default for TestPartition {
    fn default() -> Self {
        // The empty set starts with a count of 1, so that `refine` never modifies it in place.
        let empty_set = SharedSet {
            tests: RoaringBitmap::new(),
            counter_count: 1,
        };
        Self {
            set_ids: Vec::new(),
            sets: vec![empty_set],
            pending_tests: Vec::new(),
            pending_bits: Vec::new(),
            pending_counters: Vec::new(),
        }
    }
}

impl TestPartition {
    /// Adds `count` counters that no test has hit, and returns the first.
    pub fn add_counters(&mut self, count: usize) -> CounterId {
        let first = self.set_ids.len();
        self.set_ids.resize(first + count, TestSetId::EMPTY);
        self.pending_bits.resize(first + count, 0);
        self.sets[0].counter_count += count as u32;
        CounterId(first as u32)
    }

    pub fn record_test(&mut self, test: TestUnitId, counters: impl IntoIterator<Item = CounterId>) {
        let bit = 1 << self.pending_tests.len();
        for counter in counters {
            let bits = &mut self.pending_bits[counter.to_index()];
            if *bits == 0 {
                self.pending_counters.push(counter);
            }
            *bits |= bit;
        }
        self.pending_tests.push(test);
        if self.pending_tests.len() == u64::BITS as usize {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let tests = std::mem::take(&mut self.pending_tests);
        let mut hits = Vec::with_capacity(self.pending_counters.len());
        for counter in self.pending_counters.drain(..) {
            hits.push((
                counter,
                std::mem::take(&mut self.pending_bits[counter.to_index()]),
            ));
        }
        self.refine(&hits, |set, mut bits| {
            while bits != 0 {
                set.insert(tests[bits.trailing_zeros() as usize].0);
                bits &= bits - 1;
            }
        });
    }

    /// Takes pairs of a counter and a key, with each counter at most once. `add_tests` adds the
    /// tests that a key stands for to a set.
    pub fn refine(
        &mut self,
        hits: &[(CounterId, u64)],
        add_tests: impl Fn(&mut RoaringBitmap, u64),
    ) {
        struct Group {
            set: TestSetId,
            key: u64,
            counter_count: u32,
        }
        let mut groups = Vec::new();
        let mut group_indexes = FxHashMap::default();
        let mut hit_groups = Vec::with_capacity(hits.len());
        for &(counter, key) in hits {
            let set = self.set_ids[counter.to_index()];
            let index = *group_indexes.entry((set, key)).or_insert(groups.len());
            if index == groups.len() {
                groups.push(Group {
                    set,
                    key,
                    counter_count: 0,
                });
            }
            groups[index].counter_count += 1;
            hit_groups.push(index);
        }
        // The last group to leave a set modifies it in place. The others copy it.
        for group in &mut groups {
            let old_set = &mut self.sets[group.set.to_index()];
            if old_set.counter_count != group.counter_count {
                old_set.counter_count -= group.counter_count;
                let copy = SharedSet {
                    tests: old_set.tests.clone(),
                    counter_count: group.counter_count,
                };
                group.set = TestSetId(self.sets.len() as u32);
                self.sets.push(copy);
            }
            add_tests(&mut self.sets[group.set.to_index()].tests, group.key);
        }
        for (&(counter, _), index) in hits.iter().zip(hit_groups) {
            self.set_ids[counter.to_index()] = groups[index].set;
        }
    }

    /// Returns the set of each counter, and the sets.
    pub fn finish(mut self) -> (Vec<TestSetId>, Vec<RoaringBitmap>) {
        self.flush();
        let sets = self.sets.into_iter().map(|set| set.tests).collect();
        (self.set_ids, sets)
    }
}

/// Replaces each test in `set` with its entry in `new_ids`.
pub fn renumber_tests(set: &RoaringBitmap, new_ids: &[TestUnitId]) -> RoaringBitmap {
    let mut tests: Vec<u32> = set
        .iter()
        .filter_map(|test| Some(new_ids.get(test as usize)?.0))
        .collect();
    tests.sort_unstable();
    tests.dedup();
    RoaringBitmap::from_sorted_iter(tests).expect("the tests are sorted")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partition_equals_one_set_per_counter() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut partition = TestPartition::default();
        let mut expected = Vec::new();
        for test in 0..200 {
            if test % 50 == 0 {
                partition.add_counters(10);
                expected.resize(expected.len() + 10, RoaringBitmap::new());
            }
            let start = random.usize(..expected.len());
            let counters = start..expected.len().min(start + 5);
            for set in &mut expected[counters.clone()] {
                set.insert(test);
            }
            partition.record_test(TestUnitId(test), counters.map(|id| CounterId(id as u32)));
        }
        let (set_ids, sets) = partition.finish();
        let actual: Vec<_> = set_ids
            .iter()
            .map(|id| sets[id.to_index()].clone())
            .collect();
        assert_eq!(actual, expected);
        assert!(sets[0].is_empty());
    }
}
