//! Names unions of test sets without computing them.

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::coverage::model::TestSetId;

/// Gives each distinct union an ID above those of the base sets.
pub struct SetUnions {
    base_set_count: u32,
    /// Each entry has at least two base sets, sorted.
    unions: IndexSet<Box<[TestSetId]>, FxBuildHasher>,
    buffer: Vec<TestSetId>,
}

impl SetUnions {
    pub fn new(base_set_count: usize) -> Self {
        Self {
            base_set_count: base_set_count.max(1) as u32,
            unions: IndexSet::default(),
            buffer: Vec::new(),
        }
    }

    /// Returns the ID of the union of `sets`, which are base sets or earlier unions.
    pub fn intern_union(&mut self, sets: impl IntoIterator<Item = TestSetId>) -> TestSetId {
        let mut sets = sets.into_iter().filter(|&set| set != TestSetId::EMPTY);
        let first = sets.next().unwrap_or_default();
        let Some(second) = sets.find(|&set| set != first) else {
            return first;
        };
        self.buffer.clear();
        for set in [first, second].into_iter().chain(sets) {
            match set.0.checked_sub(self.base_set_count) {
                Some(index) => self.buffer.extend(&self.unions[index as usize]),
                None if self.buffer.last() == Some(&set) => {}
                None => self.buffer.push(set),
            }
        }
        self.buffer.sort_unstable();
        self.buffer.dedup();
        let index = match self.unions.get_index_of(&self.buffer[..]) {
            Some(index) => index,
            None => self.unions.insert_full(self.buffer[..].into()).0,
        };
        TestSetId(self.base_set_count + index as u32)
    }

    /// Returns the base sets whose union `set` is.
    pub fn get_members<'a>(&'a self, set: &'a TestSetId) -> &'a [TestSetId] {
        match set.0.checked_sub(self.base_set_count) {
            Some(index) => &self.unions[index as usize],
            None => std::slice::from_ref(set),
        }
    }

    /// Returns the number of base sets and unions.
    pub fn get_set_count(&self) -> usize {
        self.base_set_count as usize + self.unions.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_union_equals_flat_union() {
        let mut unions = SetUnions::new(4);
        let pair = unions.intern_union([2, 0, 1].map(TestSetId));
        let nested = unions.intern_union([pair, TestSetId(3)]);
        assert_eq!(nested, unions.intern_union([3, 2, 1, 1].map(TestSetId)));
        assert_eq!(unions.intern_union([0, 3, 3].map(TestSetId)), TestSetId(3));
    }
}
