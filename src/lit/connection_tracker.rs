//! Tracks the connected processes of each lit invocation, to detect when one dies.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::events::{LitId, LitTestId};

/// How long lit may be idle after the death of a worker before it counts as stalled.
const STALL_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct ConnectionTracker {
    invocations: BTreeMap<LitId, Invocation>,
}

#[derive(Default)]
struct Invocation {
    main_pid: Option<u32>,
    /// The test that each worker is running, by its pid.
    workers: BTreeMap<u32, Option<LitTestId>>,
    is_finished: bool,
    /// The time of the last event, once a worker has died during a test.
    idle_since: Option<Instant>,
    abandoned_tests: Vec<LitTestId>,
    interrupt_sent: bool,
}

/// A lit that waits indefinitely for the tests of dead workers.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct StalledLit {
    pub lit_id: LitId,
    pub main_pid: u32,
    pub abandoned_tests: Vec<LitTestId>,
    /// SIGINT makes lit print its results and exit. SIGKILL follows if it does not.
    pub signal: Signal,
}

impl ConnectionTracker {
    fn get_invocation(&mut self, lit_id: &LitId) -> &mut Invocation {
        self.invocations.entry(lit_id.clone()).or_default()
    }

    pub fn record_start(&mut self, lit_id: &LitId, pid: u32) {
        self.get_invocation(lit_id).main_pid = Some(pid);
    }

    pub fn record_finish(&mut self, lit_id: &LitId) {
        self.get_invocation(lit_id).is_finished = true;
    }

    pub fn set_running_test(&mut self, lit_id: &LitId, pid: u32, test_id: Option<LitTestId>) {
        let invocation = self.get_invocation(lit_id);
        invocation.workers.insert(pid, test_id);
        if invocation.idle_since.is_some() {
            invocation.idle_since = Some(Instant::now());
        }
    }

    /// Records a closed connection, and returns the workers that have lost their main process.
    pub fn record_disconnect(&mut self, lit_id: &LitId, pid: u32) -> Vec<u32> {
        let invocation = self.get_invocation(lit_id);
        if let Some(Some(test_id)) = invocation.workers.remove(&pid) {
            invocation.abandoned_tests.push(test_id);
            invocation.idle_since = Some(Instant::now());
        }
        let was_main_process = invocation.main_pid.take_if(|main| *main == pid).is_some();
        if was_main_process && !invocation.is_finished {
            invocation.workers.keys().copied().collect()
        } else {
            Vec::new()
        }
    }

    pub fn take_stalled_lits(&mut self, now: Instant) -> Vec<StalledLit> {
        let mut stalled_lits = Vec::new();
        for (lit_id, invocation) in &mut self.invocations {
            if let (Some(main_pid), Some(idle_since)) = (invocation.main_pid, invocation.idle_since)
                && !invocation.is_finished
                && invocation.workers.values().all(Option::is_none)
                && now.duration_since(idle_since) > STALL_TIMEOUT
            {
                stalled_lits.push(StalledLit {
                    lit_id: lit_id.clone(),
                    main_pid,
                    abandoned_tests: std::mem::take(&mut invocation.abandoned_tests),
                    signal: if invocation.interrupt_sent {
                        Signal::KILL
                    } else {
                        Signal::INT
                    },
                });
                invocation.interrupt_sent = true;
                invocation.idle_since = Some(now);
            }
        }
        stalled_lits
    }

    pub fn list_connected_pids(&self) -> Vec<u32> {
        let mut pids = Vec::new();
        for invocation in self.invocations.values() {
            pids.extend(invocation.workers.keys());
            pids.extend(invocation.main_pid);
        }
        pids
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAIN_PID: u32 = 1;

    /// Workers 2 and 3 run the tests with the same numbers.
    fn create_tracker() -> (ConnectionTracker, LitId) {
        let (mut tracker, lit_id) = (ConnectionTracker::default(), LitId::default());
        tracker.record_start(&lit_id, MAIN_PID);
        for pid in [2, 3] {
            tracker.set_running_test(&lit_id, pid, Some(LitTestId(pid as usize)));
        }
        (tracker, lit_id)
    }

    #[test]
    fn lit_is_not_stalled_while_another_test_runs() {
        let (mut tracker, lit_id) = create_tracker();
        tracker.record_disconnect(&lit_id, 2);
        assert_eq!(
            tracker.take_stalled_lits(Instant::now() + 2 * STALL_TIMEOUT),
            []
        );
    }

    #[test]
    fn stalled_lit_is_interrupted_and_then_killed() {
        let (mut tracker, lit_id) = create_tracker();
        tracker.record_disconnect(&lit_id, 2);
        tracker.set_running_test(&lit_id, 3, None);
        let first = tracker.take_stalled_lits(Instant::now() + 2 * STALL_TIMEOUT);
        assert_eq!(first[0].abandoned_tests, [LitTestId(2)]);
        assert_eq!(first[0].signal, Signal::INT);
        let second = tracker.take_stalled_lits(Instant::now() + 4 * STALL_TIMEOUT);
        assert_eq!(second[0].signal, Signal::KILL);
    }

    #[test]
    fn death_of_main_process_orphans_its_workers() {
        let (mut tracker, lit_id) = create_tracker();
        assert_eq!(tracker.record_disconnect(&lit_id, MAIN_PID), [2, 3]);
    }
}
