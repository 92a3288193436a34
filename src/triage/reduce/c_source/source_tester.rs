//! Keeps a crash on valid code from turning into a crash during error recovery.

use std::sync::LazyLock;

use regex::Regex;

use crate::triage::error::Result;
use crate::triage::reduce::tester::{
    BatchLimits, CandidateTester, Conversion, InterestingCandidate, IsolatedTester,
};
use crate::triage::reduction::{InterestingnessTest, ReductionContext, Trial, TrialOutcome};

/// Rejects a candidate for which the compiler reports an error, unless it does for the input too.
pub struct SourceTester<'a> {
    test: &'a dyn InterestingnessTest,
    isolated: IsolatedTester<'a>,
    conversion: Conversion,
    allows_errors: bool,
}

impl<'a> SourceTester<'a> {
    pub fn new(context: ReductionContext<'a>, conversion: Conversion, input_trial: &Trial) -> Self {
        Self {
            test: context.test,
            isolated: IsolatedTester::new(context, conversion),
            conversion,
            allows_errors: reports_error(input_trial),
        }
    }
}

impl CandidateTester for SourceTester<'_> {
    fn get_batch_limits(&self) -> BatchLimits {
        self.isolated.get_batch_limits()
    }

    fn find_first_interesting(&self, batch: &[&str]) -> Result<Option<InterestingCandidate>> {
        let mut to_confirm = Vec::new();
        for (index, text) in batch.iter().enumerate() {
            if !self.allows_errors {
                let trial = self.test.run_trial(&self.conversion.encode_text(text))?;
                if trial.outcome != TrialOutcome::Interesting || reports_error(&trial) {
                    continue;
                }
            }
            to_confirm.push(index);
        }
        self.isolated.confirm_first(batch, to_confirm)
    }
}

fn reports_error(trial: &Trial) -> bool {
    static DIAGNOSTIC: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r":[0-9]+:[0-9]+: (?:fatal )?error: ").unwrap());
    DIAGNOSTIC.is_match(&trial.stderr)
}
