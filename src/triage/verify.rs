//! Verifies the stored reproducer, and falls back to an earlier one if it does not crash.

use super::crash_test::{RepeatPolicy, SameCrashTest};
use super::error::Result;
use super::reproduce::RATE_ATTEMPT_COUNT;
use super::reproducer::{ReproducerWriter, Verification};
use super::test_case::TestCase;

/// After a reproducer has failed, a case must crash this often in a row.
const STRICT_RUN_COUNT: usize = 5;

pub struct VerificationOutcome {
    /// `Failed` means that an earlier case was restored.
    pub verification: Verification,
    /// The policy for a second reduction, if the first one accepted or missed cases by chance.
    pub revised_policy: Option<RepeatPolicy>,
    /// The rate of a crash that appeared stable, but is intermittent.
    pub crash_rate: Option<f64>,
}

/// `baseline_case` is the unreduced case of `test`.
pub fn verify_or_roll_back(
    test: &SameCrashTest,
    baseline_case: &TestCase,
    single_thread_flag: Option<&str>,
    writer: &mut ReproducerWriter,
) -> Result<VerificationOutcome> {
    let verification = writer.verify(test, single_thread_flag)?;
    let mut outcome = VerificationOutcome {
        verification,
        revised_policy: None,
        crash_rate: None,
    };
    if verification != Verification::Failed {
        return Ok(outcome);
    }
    let mut policy = test.policy();
    if policy == RepeatPolicy::ONCE {
        policy = RepeatPolicy::All(if test.is_hang() { 2 } else { STRICT_RUN_COUNT });
        if !test.is_hang() {
            let rate = measure_crash_rate(test, baseline_case)?;
            if rate > 0.0 && rate < 1.0 {
                policy = RepeatPolicy::for_crash_rate(rate);
                outcome.crash_rate = Some(rate);
                outcome.verification = writer.verify(&test.with_policy(policy), None)?;
            }
        }
        outcome.revised_policy = Some(policy);
    }
    if outcome.verification == Verification::Failed {
        writer.roll_back(&test.with_policy(policy))?;
    }
    Ok(outcome)
}

fn measure_crash_rate(test: &SameCrashTest, case: &TestCase) -> Result<f64> {
    let mut crash_count = 0;
    for _ in 0..RATE_ATTEMPT_COUNT {
        crash_count += usize::from(test.verify_case(case)?);
    }
    Ok(crash_count as f64 / RATE_ATTEMPT_COUNT as f64)
}
