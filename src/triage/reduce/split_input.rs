//! Tests many candidates in one `--split-input-file` process.

use super::tester::{
    BatchLimits, CandidateTester, Conversion, InterestingCandidate, IsolatedTester,
};
use crate::triage::error::Result;
use crate::triage::reduction::{BatchMode, InterestingnessTest, ReductionContext};

/// Either limit costs several times as much as the start of a process.
const CRASH_BATCH_LIMITS: BatchLimits = BatchLimits {
    candidate_count: 400,
    byte_count: 400_000,
    shares_process: true,
};
/// A script runs once for each candidate, so a batch only saves the verifier's processes.
const VALIDITY_BATCH_LIMITS: BatchLimits = BatchLimits {
    candidate_count: 12,
    byte_count: 400_000,
    shares_process: false,
};

/// Selects candidates in a shared process if the tool supports that, and confirms each in isolation.
#[derive(Clone, Copy)]
pub struct SplitInputTester<'a> {
    test: &'a dyn InterestingnessTest,
    isolated: IsolatedTester<'a>,
    mode: BatchMode,
}

impl<'a> SplitInputTester<'a> {
    pub fn new(context: ReductionContext<'a>, conversion: Conversion) -> Self {
        let mode = match conversion {
            Conversion::Latin1 => BatchMode::Unsupported,
            _ => context.test.get_batch_mode(),
        };
        Self {
            test: context.test,
            isolated: IsolatedTester::new(context, conversion),
            mode,
        }
    }
}

impl CandidateTester for SplitInputTester<'_> {
    fn get_batch_limits(&self) -> BatchLimits {
        match self.mode {
            BatchMode::SplitInput => CRASH_BATCH_LIMITS,
            BatchMode::ValidityOnly => VALIDITY_BATCH_LIMITS,
            BatchMode::Unsupported | BatchMode::PerFunction => self.isolated.get_batch_limits(),
        }
    }

    fn find_first_interesting(&self, batch: &[&str]) -> Result<Option<InterestingCandidate>> {
        let inputs: Vec<&[u8]> = batch.iter().map(|text| text.as_bytes()).collect();
        let mut start = 0;
        while start < batch.len() {
            // The last candidate that this iteration decides.
            let mut last = start;
            let mut to_confirm = Vec::new();
            match self.mode {
                BatchMode::ValidityOnly => {
                    let passed = self.test.run_batch(&inputs[start..])?.passed;
                    last += passed.len();
                    to_confirm.extend((start..last).filter(|index| passed[index - start]));
                }
                BatchMode::SplitInput if start + 1 < batch.len() => {
                    let result = self.test.run_batch(&inputs[start..])?;
                    last += result.passed.len();
                    if result.next_may_be_interesting && last < batch.len() {
                        to_confirm.push(last);
                    }
                }
                _ => to_confirm.push(start),
            }
            if let Some(interesting) = self.isolated.confirm_first(batch, to_confirm)? {
                return Ok(Some(interesting));
            }
            start = last + 1;
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::triage::reduce::mock::MockTool;
    use crate::triage::reduction::Reduction;

    /// Returns the inputs of the processes that find the candidate `c`, of which `b` is invalid.
    fn list_processes(batch_mode: BatchMode) -> Vec<String> {
        let mut tool = MockTool::new(|text| text == "c");
        tool.batch_mode = batch_mode;
        tool.is_valid = |text| text != "b";
        let run = tool.run_with(|context, _| {
            let tester = SplitInputTester::new(context, Conversion::Identity);
            let interesting = tester.find_first_interesting(&["a", "b", "c", "d"]);
            assert_eq!(interesting.unwrap().unwrap().index_in_batch, 2);
            Reduction::default()
        });
        run.tested_inputs
    }

    #[test]
    fn crash_in_batch_is_confirmed_in_isolation() {
        assert_eq!(list_processes(BatchMode::SplitInput), ["abcd", "c"]);
    }

    #[test]
    fn script_receives_only_valid_candidates() {
        assert_eq!(list_processes(BatchMode::ValidityOnly), ["abcd", "a", "c"]);
    }
}
