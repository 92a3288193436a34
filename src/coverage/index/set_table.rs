//! Computes the test sets that the index stores, and numbers them.

use indexmap::IndexSet;
use rayon::prelude::*;
use roaring::{MultiOps, RoaringBitmap};
use rustc_hash::FxBuildHasher;
use serde_bytes::ByteBuf;

use super::evaluation::EvaluatedFile;
use super::measurements::Measurements;
use crate::coverage::evaluate::set_unions::SetUnions;
use crate::coverage::model::{FileCoverage, TestSetId};

/// Replaces each set ID in `files` and `measurements` with an index into the result, which has each
/// distinct set once, in the portable Roaring format. The sets of one file get adjacent IDs, so
/// that a query reads few blocks.
pub fn number_test_sets(
    files: &mut [EvaluatedFile],
    measurements: &mut Measurements,
) -> Vec<ByteBuf> {
    let base_sets = std::mem::take(&mut measurements.test_sets);
    let mut unions = SetUnions::new(base_sets.len());
    let mut first_uses = FirstUses::default();
    first_uses.add(TestSetId::EMPTY);
    for file in files.iter_mut() {
        for set in list_set_ids(&mut file.classified.coverage) {
            if set.to_index() >= base_sets.len() {
                *set = unions.intern_union(file.unions.get_members(set).iter().copied());
            }
            first_uses.add(*set);
        }
    }
    for set in (0..base_sets.len() as u32).map(TestSetId) {
        first_uses.add(set);
    }

    let encode_union = |set: &TestSetId| {
        let members = unions.get_members(set).iter();
        let mut tests: RoaringBitmap = members
            .filter_map(|member| base_sets.get(member.to_index()))
            .union();
        tests.optimize();
        let mut bytes = Vec::with_capacity(tests.serialized_size());
        tests
            .serialize_into(&mut bytes)
            .expect("writing to memory does not fail");
        bytes
    };
    let encoded_sets: Vec<Vec<u8>> = first_uses.order.par_iter().map(encode_union).collect();
    let mut distinct_sets = IndexSet::<_, FxBuildHasher>::default();
    let mut new_ids = vec![TestSetId::EMPTY; unions.get_set_count()];
    for (set, bytes) in first_uses.order.iter().zip(encoded_sets) {
        new_ids[set.to_index()] = TestSetId(distinct_sets.insert_full(bytes).0 as u32);
    }

    let evidence = measurements
        .functions
        .iter_mut()
        .flat_map(|function| &mut function.evidence);
    let all_sets = files
        .iter_mut()
        .flat_map(|file| list_set_ids(&mut file.classified.coverage))
        .chain(evidence.map(|evidence| &mut evidence.tests))
        .chain(
            measurements
                .binaries
                .iter_mut()
                .map(|binary| &mut binary.tests),
        );
    all_sets.for_each(|set| *set = new_ids[set.to_index()]);
    distinct_sets.into_iter().map(ByteBuf::from).collect()
}

fn list_set_ids(coverage: &mut FileCoverage) -> impl Iterator<Item = &mut TestSetId> {
    let line_sets = coverage.lines.iter_mut().map(|line| &mut line.tests);
    let function_sets = coverage
        .functions
        .iter_mut()
        .map(|function| &mut function.tests);
    line_sets
        .chain(function_sets)
        .chain([&mut coverage.binary_tests])
}

#[derive(Default)]
struct FirstUses {
    order: Vec<TestSetId>,
    is_used: Vec<bool>,
}

impl FirstUses {
    fn add(&mut self, set: TestSetId) {
        if self.is_used.len() <= set.to_index() {
            self.is_used.resize(set.to_index() + 1, false);
        }
        if !std::mem::replace(&mut self.is_used[set.to_index()], true) {
            self.order.push(set);
        }
    }
}
