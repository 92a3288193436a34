//! The instrumented processes of one worker's tests, and whether each has written its profile.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use rustc_hash::{FxHashMap, FxHashSet};

use super::profile_pattern::{ProfilePattern, SlotId, TestSequence};
use super::program::Program;
use crate::lit::file_access::FileAccess;
use crate::lit::observation::{MissingProfile, MissingReason};
use crate::llvm::profraw::ProfileCounts;
use crate::sys::fs::FileIdentity;

/// Where a process writes its profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Pattern(ProfilePattern),
    /// A path that litguard does not read.
    Elsewhere(MissingReason),
}

#[derive(Clone, Debug)]
pub struct InstrumentedProcess {
    pub pid: u32,
    pub program: Program,
    pub destination: Destination,
    is_fork: bool,
    has_written: bool,
    was_replaced: bool,
}

/// What the processes of one test have counted for one file of a slot.
#[derive(Debug, Default)]
pub struct SlotFile {
    /// Whether the profile runtime may have written the file.
    pub is_written: bool,
    /// The counts that were copied from the memory of processes, and are not in the file.
    pub copied_counts: Option<ProfileCounts>,
}

/// What one test has done since its last observation was delivered.
#[derive(Debug, Default)]
pub struct TestActivity {
    pub processes: Vec<InstrumentedProcess>,
    pub slot_files: BTreeMap<SlotId, BTreeMap<PathBuf, SlotFile>>,
    /// The slots in which a writer was killed.
    pub damaged_slots: BTreeSet<SlotId>,
    pub executed_programs: BTreeSet<PathBuf>,
    pub file_accesses: FxHashSet<FileAccess>,
    /// The sizes of the suite's tools that the test has copied.
    pub copied_tool_sizes: Vec<u64>,
    pub has_unobserved_process: bool,
    pub has_unobserved_access: bool,
    pub leaked_pids: Vec<u32>,
}

/// A process that has called `execve` or was forked from an instrumented process.
struct KnownProcess {
    test: TestSequence,
    /// Whether the C library of a new program has yet to call `set_robust_list`.
    is_starting: bool,
}

#[derive(Default)]
pub struct ProcessTable {
    activities: BTreeMap<TestSequence, TestActivity>,
    known_processes: FxHashMap<u32, KnownProcess>,
}

impl ProcessTable {
    pub fn get_activity(&mut self, test: TestSequence) -> &mut TestActivity {
        self.activities.entry(test).or_default()
    }

    pub fn take_activity(&mut self, test: TestSequence) -> TestActivity {
        let mut activity = self.activities.remove(&test).unwrap_or_default();
        activity.discard_damaged_slots();
        activity
    }

    pub fn list_tests_before(&self, end: TestSequence) -> Vec<TestSequence> {
        self.activities
            .range(..end)
            .map(|(&test, _)| test)
            .collect()
    }

    pub fn find_test(&self, pid: u32) -> Option<TestSequence> {
        self.known_processes.get(&pid).map(|process| process.test)
    }

    fn find_process(&mut self, pid: u32) -> Option<&mut InstrumentedProcess> {
        let test = self.find_test(pid)?;
        let processes = &mut self.activities.get_mut(&test)?.processes;
        processes
            .iter_mut()
            .rfind(|process| process.pid == pid)
            .filter(|process| !process.was_replaced)
    }

    /// Records that `pid` runs `program` from now on.
    pub fn record_exec(
        &mut self,
        pid: u32,
        test: TestSequence,
        program: Program,
        destination: Destination,
    ) {
        if let Some(process) = self.find_process(pid) {
            process.was_replaced = true;
        }
        self.known_processes.insert(
            pid,
            KnownProcess {
                test,
                is_starting: true,
            },
        );
        let activity = self.get_activity(test);
        activity.executed_programs.insert(program.path.clone());
        if program.is_32_bit {
            activity.has_unobserved_process = true;
        } else if program.instrumentation.module_count > 0 {
            activity.processes.push(InstrumentedProcess {
                pid,
                program,
                destination,
                is_fork: false,
                has_written: false,
                was_replaced: false,
            });
        }
    }

    /// Records a call of `set_robust_list`, and returns whether it can come from a forked child of
    /// an instrumented process.
    pub fn record_thread_start(&mut self, thread_id: u32) -> bool {
        if let Some(process) = self.known_processes.get_mut(&thread_id)
            && std::mem::take(&mut process.is_starting)
        {
            return false;
        }
        self.activities
            .values()
            .any(|activity| !activity.processes.is_empty())
    }

    /// Returns the process that most likely forked a child that runs `executable`. The parent's
    /// pid is not reliable, because the parent can have exited.
    pub fn find_fork_parent(
        &self,
        executable: FileIdentity,
    ) -> Option<(TestSequence, InstrumentedProcess)> {
        self.activities.iter().rev().find_map(|(&test, activity)| {
            let is_parent = |process: &&InstrumentedProcess| process.program.identity == executable;
            Some((test, activity.processes.iter().rfind(is_parent)?.clone()))
        })
    }

    pub fn record_fork(&mut self, pid: u32, test: TestSequence, parent: InstrumentedProcess) {
        self.known_processes.insert(
            pid,
            KnownProcess {
                test,
                is_starting: false,
            },
        );
        let child = InstrumentedProcess {
            pid,
            is_fork: true,
            has_written: false,
            was_replaced: false,
            ..parent
        };
        self.get_activity(test).processes.push(child);
    }

    pub fn record_profile_write(&mut self, pid: u32) {
        if let Some(process) = self.find_process(pid) {
            process.has_written = true;
        }
    }

    pub fn retain_processes(&mut self, is_alive: impl Fn(u32) -> bool) {
        self.known_processes.retain(|&pid, _| is_alive(pid));
    }

    /// Whether an instrumented process of `test` was alive at the last [`Self::retain_processes`].
    pub fn has_live_process(&self, test: TestSequence) -> bool {
        let processes = self
            .activities
            .get(&test)
            .map_or(&[][..], |activity| &activity.processes);
        processes
            .iter()
            .any(|process| !process.was_replaced && self.find_test(process.pid) == Some(test))
    }
}

impl TestActivity {
    /// Treats the processes that use a damaged slot as if they had written nothing.
    fn discard_damaged_slots(&mut self) {
        self.slot_files
            .retain(|slot, _| !self.damaged_slots.contains(slot));
        for process in &mut self.processes {
            if process
                .find_written_slot()
                .is_some_and(|slot| self.damaged_slots.contains(&slot))
            {
                process.has_written = false;
            }
        }
    }

    pub fn find_slot_program(&self, slot: SlotId) -> Option<&Program> {
        let destination = Destination::Pattern(ProfilePattern::Pooled(slot));
        let process = self
            .processes
            .iter()
            .rfind(|process| process.destination == destination)?;
        Some(&process.program)
    }

    pub fn list_missing_profiles(&self) -> Vec<MissingProfile> {
        let mut missing_profiles = Vec::new();
        for process in &self.processes {
            if let Some(reason) = process.find_missing_reason()
                && !self.leaked_pids.contains(&process.pid)
            {
                let program = Some(process.program.path.clone());
                missing_profiles.push(MissingProfile { program, reason });
            }
        }
        if !self.leaked_pids.is_empty() {
            missing_profiles.push(MissingProfile {
                program: None,
                reason: MissingReason::Leaked,
            });
        }
        missing_profiles
    }
}

impl InstrumentedProcess {
    /// Returns the slot that the process has written to.
    pub fn find_written_slot(&self) -> Option<SlotId> {
        match self.destination {
            Destination::Pattern(ProfilePattern::Pooled(slot)) if self.has_written => Some(slot),
            _ => None,
        }
    }

    fn find_missing_reason(&self) -> Option<MissingReason> {
        match self.destination {
            Destination::Elsewhere(_) if self.is_fork => None,
            Destination::Elsewhere(reason) => Some(reason),
            Destination::Pattern(ProfilePattern::Continuous(_)) => None,
            _ if self.has_written => None,
            // `fork` followed by `exec` is the usual way to start a program.
            _ if self.was_replaced && self.is_fork => None,
            _ if self.was_replaced => Some(MissingReason::ReplacedByExec),
            _ if self.is_fork => Some(MissingReason::ForkExited),
            _ => Some(MissingReason::Exited),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lit::observation::Instrumentation;

    const TEST: TestSequence = TestSequence(0);
    const PARENT_PID: u32 = 1;
    const CHILD_PID: u32 = 2;

    fn start_tool(table: &mut ProcessTable, pid: u32, pattern: ProfilePattern) {
        let instrumentation = Instrumentation {
            module_count: 1,
            ..Instrumentation::default()
        };
        let program = Program {
            instrumentation,
            ..Program::default()
        };
        table.record_exec(pid, TEST, program, Destination::Pattern(pattern));
    }

    fn create_table() -> ProcessTable {
        let mut table = ProcessTable::default();
        start_tool(&mut table, PARENT_PID, ProfilePattern::PerProcess(TEST));
        table
    }

    /// The parent forks and then writes its profile.
    fn create_table_with_fork() -> ProcessTable {
        let mut table = create_table();
        let (test, parent) = table.find_fork_parent(FileIdentity::default()).unwrap();
        table.record_fork(CHILD_PID, test, parent);
        table.record_profile_write(PARENT_PID);
        table
    }

    fn list_reasons(mut table: ProcessTable) -> Vec<MissingReason> {
        let missing_profiles = table.take_activity(TEST).list_missing_profiles();
        missing_profiles
            .into_iter()
            .map(|missing| missing.reason)
            .collect()
    }

    #[test]
    fn process_without_write_is_missing() {
        let mut table = create_table();
        start_tool(&mut table, CHILD_PID, ProfilePattern::PerProcess(TEST));
        table.record_profile_write(PARENT_PID);
        assert_eq!(list_reasons(table), [MissingReason::Exited]);
    }

    #[test]
    fn write_after_exec_does_not_count_for_previous_program() {
        let mut table = create_table();
        start_tool(&mut table, PARENT_PID, ProfilePattern::PerProcess(TEST));
        table.record_profile_write(PARENT_PID);
        assert_eq!(list_reasons(table), [MissingReason::ReplacedByExec]);
    }

    #[test]
    fn forked_child_without_write_is_missing() {
        assert_eq!(
            list_reasons(create_table_with_fork()),
            [MissingReason::ForkExited]
        );
    }

    #[test]
    fn later_write_to_damaged_slot_is_missing() {
        let (mut table, slot) = (ProcessTable::default(), SlotId(0));
        start_tool(&mut table, PARENT_PID, ProfilePattern::Pooled(slot));
        table.get_activity(TEST).damaged_slots.insert(slot);
        table.record_profile_write(PARENT_PID);
        assert_eq!(list_reasons(table), [MissingReason::Exited]);
    }

    #[test]
    fn forked_child_that_calls_exec_is_not_missing() {
        let mut table = create_table_with_fork();
        let destination = Destination::Pattern(ProfilePattern::PerProcess(TEST));
        table.record_exec(CHILD_PID, TEST, Program::default(), destination);
        assert_eq!(list_reasons(table), []);
    }

    #[test]
    fn continuous_process_is_never_missing() {
        let mut table = ProcessTable::default();
        start_tool(&mut table, PARENT_PID, ProfilePattern::Continuous(TEST));
        assert_eq!(list_reasons(table), []);
    }

    #[test]
    fn only_first_thread_start_belongs_to_exec() {
        let mut table = create_table();
        assert!(!table.record_thread_start(PARENT_PID));
        assert!(table.record_thread_start(CHILD_PID));
    }

    #[test]
    fn test_is_pending_while_forked_child_is_alive() {
        let mut table = create_table_with_fork();
        table.retain_processes(|pid| pid == CHILD_PID);
        assert!(table.has_live_process(TEST));
        table.retain_processes(|_| false);
        assert!(!table.has_live_process(TEST));
    }
}
