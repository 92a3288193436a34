//! The iteration orders of the three hash tables that determine the layout of an indexed profile.
//! Each function takes keys in insertion order and returns their indices in iteration order.

use super::format::WriterVersion;

/// A table with open addressing, triangular probing and a power-of-two capacity.
struct ProbingTable<'a> {
    hashes: &'a [u64],
    slots: Vec<Option<usize>>,
}

impl<'a> ProbingTable<'a> {
    fn new(hashes: &'a [u64], capacity: usize) -> Self {
        Self {
            hashes,
            slots: vec![None; capacity],
        }
    }

    fn insert(&mut self, key_index: usize) {
        let mask = self.slots.len() - 1;
        let mut slot = self.hashes[key_index] as usize & mask;
        let mut step = 0;
        while self.slots[slot].is_some() {
            step += 1;
            slot = (slot + step) & mask;
        }
        self.slots[slot] = Some(key_index);
    }

    fn grow(&mut self, capacity: usize) {
        let old_slots = std::mem::replace(&mut self.slots, vec![None; capacity]);
        for key_index in old_slots.into_iter().flatten() {
            self.insert(key_index);
        }
    }

    fn into_order(self) -> Vec<usize> {
        self.slots.into_iter().flatten().collect()
    }
}

/// Returns the order of a `StringMap` up to LLVM 16, which uses Bernstein's hash with seed 0.
pub(super) fn compute_string_map_order<'a>(names: impl Iterator<Item = &'a [u8]>) -> Vec<usize> {
    let compute_hash = |name: &[u8]| {
        name.iter().fold(0u32, |hash, &byte| {
            hash.wrapping_mul(33).wrapping_add(byte.into())
        })
    };
    let hashes: Vec<u64> = names.map(|name| compute_hash(name).into()).collect();
    let mut table = ProbingTable::new(&hashes, 16);
    for key_index in 0..hashes.len() {
        table.insert(key_index);
        if (key_index + 1) * 4 > table.slots.len() * 3 {
            table.grow(table.slots.len() * 2);
        }
    }
    table.into_order()
}

/// Returns the order of a `SmallDenseMap` with 4 inline buckets.
pub(super) fn compute_dense_map_order(
    keys: impl Iterator<Item = u64>,
    version: WriterVersion,
) -> Vec<usize> {
    let compute_hash = |key: u64| {
        if version.mixes_integer_keys() {
            let product = key.wrapping_mul(0xbf58_476d_1ce4_e5b9);
            product ^ product >> 31
        } else {
            key.wrapping_mul(37)
        }
    };
    let hashes: Vec<u64> = keys.map(compute_hash).collect();
    let mut table = ProbingTable::new(&hashes, 4);
    for key_index in 0..hashes.len() {
        if (key_index + 1) * 4 >= table.slots.len() * 3 {
            table.grow((table.slots.len() * 2).max(64));
        }
        table.insert(key_index);
    }
    table.into_order()
}

/// LLVM's on-disk table: each bucket is a list, and a new key becomes its head.
pub(super) struct ChainedTable<'a> {
    hashes: &'a [u64],
    heads: Vec<Option<usize>>,
    successors: Vec<Option<usize>>,
}

impl<'a> ChainedTable<'a> {
    pub fn new(hashes: &'a [u64]) -> Self {
        let key_count = hashes.len();
        let mut table = Self {
            hashes,
            heads: vec![None; 64],
            successors: vec![None; key_count],
        };
        for key_index in 0..key_count {
            if (key_index + 1) * 4 >= table.count_buckets() * 3 {
                table.resize(table.count_buckets() * 2);
            }
            table.insert(key_index);
        }
        let final_bucket_count = match key_count {
            ..=2 => 1,
            _ => (key_count * 4 / 3 + 1).next_power_of_two(),
        };
        if final_bucket_count != table.count_buckets() {
            table.resize(final_bucket_count);
        }
        table
    }

    pub fn count_buckets(&self) -> usize {
        self.heads.len()
    }

    pub fn list_keys(&self, bucket: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(self.heads[bucket], |&key_index| self.successors[key_index])
    }

    fn insert(&mut self, key_index: usize) {
        let bucket = self.hashes[key_index] as usize & (self.count_buckets() - 1);
        self.successors[key_index] = self.heads[bucket].replace(key_index);
    }

    fn resize(&mut self, bucket_count: usize) {
        for mut next_key in std::mem::replace(&mut self.heads, vec![None; bucket_count]) {
            while let Some(key_index) = next_key {
                next_key = self.successors[key_index];
                self.insert(key_index);
            }
        }
    }
}
