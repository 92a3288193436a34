//! The overall verdict of a run. The exit status and every report derive from it.

use super::gate_result::{GateResult, GateVerdict};
use super::manifest::{CommandFailureKind, RunManifest};

/// If several outcomes apply, the greatest is the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RunOutcome {
    Passed,
    /// The run or the gate lacks data.
    Incomplete,
    GateFailed,
    CommandFailed,
    TestsFailed,
    /// The command rejected its arguments or its configuration.
    InvalidUsage,
    /// Contains the signal number.
    Interrupted(i32),
}

impl RunManifest {
    pub fn compute_outcome(&self) -> RunOutcome {
        let mut outcome = RunOutcome::Passed;
        if !self.list_incomplete_reasons().is_empty() {
            outcome = RunOutcome::Incomplete;
        }
        if let Some(gate) = &self.gate {
            outcome = outcome.max(gate.compute_outcome());
        }
        if let Some(failure) = &self.command_failure {
            outcome = outcome.max(match failure.kind {
                CommandFailureKind::Failed => RunOutcome::CommandFailed,
                CommandFailureKind::InvalidUsage => RunOutcome::InvalidUsage,
                CommandFailureKind::Aborted => RunOutcome::Incomplete,
            });
        }
        if self.tests.iter().any(|test| test.fails_run) {
            outcome = outcome.max(RunOutcome::TestsFailed);
        }
        self.signal.map_or(outcome, RunOutcome::Interrupted)
    }
}

impl GateResult {
    /// Returns the gate's contribution to the outcome.
    pub fn compute_outcome(&self) -> RunOutcome {
        match self.verdict {
            _ if self.informational => RunOutcome::Passed,
            GateVerdict::Passed => RunOutcome::Passed,
            GateVerdict::Failed => RunOutcome::GateFailed,
            GateVerdict::Incomplete => RunOutcome::Incomplete,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::manifest::{Shard, TestRecord};

    fn create_manifest(fails_run: bool) -> RunManifest {
        let test = TestRecord {
            failed: true,
            fails_run,
            ..TestRecord::default()
        };
        RunManifest {
            tests: vec![test],
            ..RunManifest::default()
        }
    }

    #[test]
    fn ignored_failure_passes() {
        assert_eq!(create_manifest(false).compute_outcome(), RunOutcome::Passed);
    }

    #[test]
    fn failed_test_overrides_missing_data() {
        let mut manifest = create_manifest(true);
        manifest.missing.push("no profile".into());
        assert_eq!(manifest.compute_outcome(), RunOutcome::TestsFailed);
    }

    #[test]
    fn signal_overrides_failed_test() {
        let mut manifest = create_manifest(true);
        manifest.signal = Some(15);
        assert_eq!(manifest.compute_outcome(), RunOutcome::Interrupted(15));
    }

    #[test]
    fn missing_shard_makes_only_combined_run_incomplete() {
        let mut manifest = create_manifest(false);
        manifest.shards.push(Shard {
            test_set_digest: String::new(),
            total: 2,
            index: 1,
        });
        assert_eq!(manifest.compute_outcome(), RunOutcome::Passed);
        manifest.is_combined = true;
        assert_eq!(manifest.compute_outcome(), RunOutcome::Incomplete);
    }
}
