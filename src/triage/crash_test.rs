//! Tests whether a case still crashes with the expected signature.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::error::Result;
use super::executor::{ToolOutput, ToolRunner};
use super::pass_tracing::PassTracing;
use super::signature::{CrashKind, Signature};
use super::test_case::TestCase;
use crate::sys::process::Exit;

/// The accepted probability of missing an intermittent crash in one series of attempts.
const MISS_PROBABILITY: f64 = 0.02;
const MAX_ATTEMPT_COUNT: usize = 40;
/// The adaptive timeout is this multiple of a recent duration, plus a minimum.
const TIMEOUT_FACTOR: u32 = 8;

/// How many runs decide whether a case crashes.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum RepeatPolicy {
    /// All of this many runs must crash.
    All(usize),
    /// One of this many runs must crash, twice in a row. The second series keeps a reduction from
    /// drifting to inputs that crash ever more rarely.
    Any(usize),
}

impl RepeatPolicy {
    pub const ONCE: Self = Self::All(1);

    /// Returns the policy for a crash that occurs in the fraction `rate` of all runs.
    pub fn for_crash_rate(rate: f64) -> Self {
        // The measured rate is an estimate from few runs.
        let attempt_count = MISS_PROBABILITY.ln() / (1.0 - rate.min(0.8)).ln();
        Self::Any((attempt_count.ceil() as usize).min(MAX_ATTEMPT_COUNT))
    }

    pub fn evaluate(self, mut crashes: impl FnMut() -> Result<bool>) -> Result<bool> {
        let (series_count, attempt_count) = match self {
            Self::All(count) => (count, 1),
            Self::Any(count) => (2, count),
        };
        'series: for _ in 0..series_count {
            for _ in 0..attempt_count {
                if crashes()? {
                    continue 'series;
                }
            }
            return Ok(false);
        }
        Ok(true)
    }
}

/// Clones share their cache and their adaptive timeout.
#[derive(Clone)]
pub struct SameCrashTest<'a> {
    runner: ToolRunner<'a>,
    expected: Signature,
    tracing: Option<PassTracing>,
    policy: RepeatPolicy,
    verdicts: Arc<Mutex<FxHashMap<u64, bool>>>,
    /// The duration of recent runs that terminated by themselves.
    recent_duration: Arc<Mutex<Option<Duration>>>,
}

impl<'a> SameCrashTest<'a> {
    pub fn new(
        runner: ToolRunner<'a>,
        expected: Signature,
        tracing: Option<PassTracing>,
        policy: RepeatPolicy,
        recent_duration: Option<Duration>,
    ) -> Self {
        let recent_duration = Arc::new(Mutex::new(recent_duration));
        Self {
            runner,
            expected,
            tracing,
            policy,
            verdicts: Arc::default(),
            recent_duration,
        }
    }

    pub fn runner(&self) -> &ToolRunner<'a> {
        &self.runner
    }

    pub fn expected(&self) -> &Signature {
        &self.expected
    }

    pub fn policy(&self) -> RepeatPolicy {
        self.policy
    }

    pub fn with_runner(&self, runner: ToolRunner<'a>) -> Self {
        Self {
            runner,
            ..self.clone()
        }
    }

    /// Returns a test with another policy and an empty cache.
    pub fn with_policy(&self, policy: RepeatPolicy) -> Self {
        Self {
            policy,
            verdicts: Arc::default(),
            ..self.clone()
        }
    }

    /// Whether `case` crashes as expected. Each case is evaluated once.
    pub fn is_interesting(&self, case: &TestCase) -> Result<bool> {
        if let Some(&verdict) = self.verdicts.lock().get(&case.compute_hash()) {
            return Ok(verdict);
        }
        let verdict = self.policy.evaluate(|| self.crashes_in_one_run(case))?;
        self.record_verdict(case, verdict);
        Ok(verdict)
    }

    /// Returns `case` if it is interesting.
    pub fn filter_case(&self, case: TestCase) -> Result<Option<TestCase>> {
        Ok(self.is_interesting(&case)?.then_some(case))
    }

    /// Evaluates `case` without the cache, and with the configured timeout.
    pub fn verify_case(&self, case: &TestCase) -> Result<bool> {
        self.policy
            .evaluate(|| Ok(self.shows_crash(case, &self.runner.run_case(case)?)))
    }

    pub fn record_verdict(&self, case: &TestCase, verdict: bool) {
        self.verdicts.lock().insert(case.compute_hash(), verdict);
    }

    /// Whether one plain run of `case` decides [`Self::is_interesting`].
    pub fn is_decided_by_one_run(&self, case: &TestCase) -> bool {
        self.policy == RepeatPolicy::ONCE && self.get_required_tracing(case).is_none()
    }

    pub fn shows_crash(&self, case: &TestCase, output: &ToolOutput) -> bool {
        self.runner
            .classify(case, output)
            .is_some_and(|crash| self.expected.matches(&crash.signature))
    }

    /// If the frames are ambiguous, another pass could take over the crash unnoticed.
    fn get_required_tracing(&self, case: &TestCase) -> Option<PassTracing> {
        self.tracing
            .filter(|_| self.expected.pass().is_some() && case.count_passes() != 1)
    }

    fn crashes_in_one_run(&self, case: &TestCase) -> Result<bool> {
        let Some(tracing) = self.get_required_tracing(case) else {
            return Ok(self.shows_crash(case, &self.run_case(case)?));
        };
        let output = self.run_case(&tracing.add_flags(case))?;
        Ok(self.shows_crash(case, &output)
            && tracing.find_last_pass(&output.stderr).as_deref() == self.expected.pass())
    }

    /// Runs `case` with the adaptive timeout, and updates that.
    pub fn run_case(&self, case: &TestCase) -> Result<ToolOutput> {
        let output = self
            .runner
            .with_timeout(self.compute_timeout(case))
            .run_case(case)?;
        let recent_duration = *self.recent_duration.lock();
        let elapsed = if output.exit != Exit::TimedOut {
            output.elapsed
        } else if recent_duration.is_none() && case.count_passes() == 0 {
            // No shorter pipeline is left that could terminate, so an empty input is measured.
            self.runner.run_case(&case.with_input([]))?.elapsed
        } else {
            return Ok(output);
        };
        // Inputs become smaller, so the effect of a slow run decays.
        *self.recent_duration.lock() =
            Some(elapsed.max(recent_duration.unwrap_or_default() * 3 / 4));
        Ok(output)
    }

    /// Returns a timeout that suffices for any run that terminates. A hang takes this long at each
    /// step of a reduction.
    pub fn compute_timeout(&self, case: &TestCase) -> Duration {
        let Some(recent_duration) = *self.recent_duration.lock() else {
            return self.runner.timeout();
        };
        let minimum = Duration::from_millis(if self.is_hang() { 300 } else { 1000 });
        let parse_duration = Duration::from_micros(case.input.len() as u64);
        (recent_duration * TIMEOUT_FACTOR + minimum + parse_duration).min(self.runner.timeout())
    }

    /// Returns a runner for a command that is expected to succeed. A crash can end a run much
    /// earlier than its passes would, so the adaptive timeout applies only to a hang.
    pub fn create_helper_runner(&self, case: &TestCase) -> ToolRunner<'a> {
        if self.is_hang() {
            self.runner.with_timeout(self.compute_timeout(case))
        } else {
            self.runner.clone()
        }
    }

    pub fn is_hang(&self) -> bool {
        self.expected.kind() == CrashKind::Hang
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evaluate_runs(policy: RepeatPolicy, runs: &[bool]) -> bool {
        let mut runs = runs.iter().copied();
        policy.evaluate(|| Ok(runs.next().unwrap())).unwrap()
    }

    #[test]
    fn all_policy_stops_at_first_run_without_crash() {
        assert!(!evaluate_runs(RepeatPolicy::All(5), &[true, false]));
    }

    #[test]
    fn any_policy_requires_second_crash() {
        assert!(evaluate_runs(
            RepeatPolicy::Any(2),
            &[false, true, false, true]
        ));
        assert!(!evaluate_runs(RepeatPolicy::Any(2), &[true, false, false]));
    }

    #[test]
    fn rarer_crash_gets_more_attempts() {
        assert_eq!(RepeatPolicy::for_crash_rate(0.5), RepeatPolicy::Any(6));
        assert_eq!(RepeatPolicy::for_crash_rate(0.1), RepeatPolicy::Any(38));
    }
}
