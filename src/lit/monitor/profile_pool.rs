//! The reusable profile files of one worker.
//!
//! A slot belongs to one program, because the runtime fails to merge different programs whose
//! signatures collide. It has one writer per test, so that a failed write damages only the counts
//! of that process.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::profile_pattern::{SlotId, TestSequence};
use super::program::ProgramId;

#[derive(Default)]
pub struct ProfilePool {
    slots: BTreeMap<SlotId, Slot>,
    idle_slots: BTreeSet<(ProgramId, SlotId)>,
    next_id: u32,
    byte_count: u64,
}

struct Slot {
    program_id: ProgramId,
    /// The test that acquired the slot last.
    test: TestSequence,
    /// The size of each file.
    files: BTreeMap<PathBuf, u64>,
}

impl ProfilePool {
    pub fn acquire_slot(&mut self, program_id: ProgramId, test: TestSequence) -> SlotId {
        let candidates = (program_id, SlotId(0))..=(program_id, SlotId(u32::MAX));
        if let Some(&(_, id)) = self.idle_slots.range(candidates).next()
            && let Some(slot) = self.slots.get_mut(&id)
        {
            self.idle_slots.remove(&(program_id, id));
            slot.test = test;
            return id;
        }
        let id = SlotId(self.next_id);
        self.next_id += 1;
        self.slots.insert(
            id,
            Slot {
                program_id,
                test,
                files: BTreeMap::new(),
            },
        );
        id
    }

    pub fn get_last_test(&self, id: SlotId) -> Option<TestSequence> {
        self.slots.get(&id).map(|slot| slot.test)
    }

    /// Makes the slot available again.
    pub fn release_slot(&mut self, id: SlotId, files: Vec<PathBuf>, get_size: fn(&PathBuf) -> u64) {
        let Some(slot) = self.slots.get_mut(&id) else {
            return;
        };
        self.idle_slots.insert((slot.program_id, id));
        for path in files {
            let size = get_size(&path);
            self.byte_count += size;
            self.byte_count -= slot.files.insert(path, size).unwrap_or(0);
        }
    }

    /// Removes the slot permanently, and returns the files to delete.
    pub fn remove_slot(&mut self, id: SlotId) -> Vec<PathBuf> {
        let Some(slot) = self.slots.remove(&id) else {
            return Vec::new();
        };
        self.idle_slots.remove(&(slot.program_id, id));
        self.byte_count -= slot.files.values().sum::<u64>();
        slot.files.into_keys().collect()
    }

    /// Removes the least recently used idle slots until at most `max_byte_count` remain, and
    /// returns the files to delete.
    pub fn evict_slots(&mut self, max_byte_count: u64) -> Vec<PathBuf> {
        let mut files = Vec::new();
        if self.byte_count > max_byte_count {
            let mut ids: Vec<SlotId> = self.idle_slots.iter().map(|&(_, id)| id).collect();
            ids.sort_by_key(|&id| Reverse(self.get_last_test(id)));
            while self.byte_count > max_byte_count
                && let Some(id) = ids.pop()
            {
                files.extend(self.remove_slot(id));
            }
        }
        files
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs `program` in `test`, where it writes 10 bytes to a file named after it.
    fn use_slot(pool: &mut ProfilePool, program: usize, test: u32) -> SlotId {
        let id = pool.acquire_slot(ProgramId(program), TestSequence(test));
        pool.release_slot(id, vec![program.to_string().into()], |_| 10);
        id
    }

    #[test]
    fn idle_slot_is_reused_by_same_program_only() {
        let mut pool = ProfilePool::default();
        let first = use_slot(&mut pool, 1, 0);
        assert_ne!(use_slot(&mut pool, 2, 1), first);
        assert_eq!(use_slot(&mut pool, 1, 2), first);
    }

    #[test]
    fn processes_of_one_test_get_different_slots() {
        let mut pool = ProfilePool::default();
        let first = pool.acquire_slot(ProgramId(1), TestSequence(0));
        assert_ne!(pool.acquire_slot(ProgramId(1), TestSequence(0)), first);
    }

    #[test]
    fn eviction_removes_least_recently_used_slot() {
        let mut pool = ProfilePool::default();
        for (test, program) in [1, 2, 3, 1].into_iter().enumerate() {
            use_slot(&mut pool, program, test as u32);
        }
        assert_eq!(pool.evict_slots(20), [PathBuf::from("2")]);
    }

    #[test]
    fn eviction_keeps_slot_in_use() {
        let mut pool = ProfilePool::default();
        use_slot(&mut pool, 1, 0);
        pool.acquire_slot(ProgramId(1), TestSequence(1));
        assert!(pool.evict_slots(0).is_empty());
    }
}
