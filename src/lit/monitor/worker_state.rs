//! The state that a worker's notification thread shares with its event thread.

use std::os::fd::OwnedFd;

use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::process_table::ProcessTable;
use super::profile_pattern::{ProfilePattern, SlotId, TestSequence};
use super::profile_pool::ProfilePool;
use super::seccomp;

/// A process raises these signals itself, so they do not interrupt its write of a profile. After
/// `SIGXFSZ` the file is truncated, which the collector detects.
const SYNCHRONOUS_SIGNALS: [i32; 7] = [
    libc::SIGABRT,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGSEGV,
    libc::SIGTRAP,
    libc::SIGXFSZ,
];

#[derive(Default)]
pub struct WorkerState {
    pub current_test: TestSequence,
    pub processes: ProcessTable,
    pub pool: ProfilePool,
    pool_writers: Vec<PoolWriter>,
}

/// A process that has started to overwrite a reused profile, and whose exit status is unknown.
struct PoolWriter {
    pid: u32,
    pidfd: OwnedFd,
    test: TestSequence,
    slot: SlotId,
}

impl WorkerState {
    /// Returns the test that a process with `pattern` belongs to.
    pub fn find_test(&self, pattern: ProfilePattern) -> TestSequence {
        match pattern {
            ProfilePattern::PerProcess(test) | ProfilePattern::Continuous(test) => {
                test.min(self.current_test)
            }
            ProfilePattern::Pooled(slot) => {
                self.pool.get_last_test(slot).unwrap_or(self.current_test)
            }
        }
    }

    pub fn track_pool_writer(&mut self, pid: u32, test: TestSequence, slot: SlotId) {
        self.check_pool_writers();
        if self.pool_writers.iter().all(|writer| writer.pid != pid)
            && let Some(pidfd) = open_pidfd(pid)
        {
            self.pool_writers.push(PoolWriter {
                pid,
                pidfd,
                test,
                slot,
            });
        }
    }

    /// Finds the writers that were killed. An interrupted overwrite leaves a profile that is valid
    /// but inconsistent.
    pub fn check_pool_writers(&mut self) {
        self.pool_writers
            .retain(|writer| match seccomp::get_wait_status(&writer.pidfd) {
                Ok(None) => true,
                Ok(Some(status)) => {
                    if libc::WIFSIGNALED(status)
                        && !SYNCHRONOUS_SIGNALS.contains(&libc::WTERMSIG(status))
                    {
                        self.processes
                            .get_activity(writer.test)
                            .damaged_slots
                            .insert(writer.slot);
                    }
                    false
                }
                // On an older kernel, only lit's own report of the signal remains.
                Err(_) => false,
            });
    }
}

/// Returns `None` if `thread_id` is not the main thread of an existing process.
pub fn open_pidfd(thread_id: u32) -> Option<OwnedFd> {
    pidfd_open(Pid::from_raw(thread_id as i32)?, PidfdFlags::empty()).ok()
}
