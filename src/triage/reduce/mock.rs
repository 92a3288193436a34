//! An in-memory tool for the unit tests of the reducers.

use parking_lot::Mutex;

use crate::sys::cancellation::Cancellation;
use crate::triage::budget::Budget;
use crate::triage::error::Result;
use crate::triage::reduction::{
    BatchMode, BatchResult, InterestingnessTest, IrForm, IrPrinter, Reducer, Reduction,
    ReductionContext, ReductionHints, ReductionLimits, ReductionObserver, Trial, TrialOutcome,
};

type Predicate = Box<dyn Fn(&str) -> bool + Sync>;

/// Accepts the inputs that satisfy a predicate, and prints each valid input unchanged.
pub struct MockTool {
    predicate: Predicate,
    pub is_valid: fn(&str) -> bool,
    pub batch_mode: BatchMode,
    pub hints: ReductionHints,
    pub limits: ReductionLimits,
    pub budget_milliseconds: u64,
    tested_inputs: Mutex<Vec<String>>,
}

#[derive(Default)]
pub struct MockRun {
    pub reduction: Reduction,
    pub checkpoints: Vec<Vec<u8>>,
    /// The input of each simulated process.
    pub tested_inputs: Vec<String>,
}

impl MockTool {
    pub fn new(predicate: impl Fn(&str) -> bool + Sync + 'static) -> Self {
        Self {
            predicate: Box::new(predicate),
            is_valid: |_| true,
            batch_mode: BatchMode::Unsupported,
            hints: ReductionHints::default(),
            limits: ReductionLimits {
                job_count: 1,
                max_iterations: None,
                max_candidates: None,
            },
            budget_milliseconds: u64::MAX,
            tested_inputs: Mutex::default(),
        }
    }

    pub fn run_reducer(self, reducer: &dyn Reducer, input: impl AsRef<[u8]>) -> MockRun {
        self.run_with(|context, observer| reducer.reduce(input.as_ref(), context, observer))
    }

    pub fn run_with(
        self,
        reduce: impl FnOnce(ReductionContext, &mut dyn ReductionObserver) -> Reduction,
    ) -> MockRun {
        let budget = Budget::new(
            "max-total-ms",
            self.budget_milliseconds,
            Cancellation::default(),
        );
        let context = ReductionContext {
            test: &self,
            printer: &self,
            budget: &budget,
            hints: &self.hints,
            limits: self.limits,
        };
        let mut run = MockRun::default();
        run.reduction = reduce(context, &mut run);
        run.tested_inputs = self.tested_inputs.into_inner();
        run
    }
}

impl MockRun {
    pub fn get_result(&self) -> &str {
        str::from_utf8(self.checkpoints.last().expect("no candidate was accepted")).unwrap()
    }
}

impl InterestingnessTest for MockTool {
    fn is_interesting(&self, input: &[u8]) -> Result<bool> {
        let text = String::from_utf8_lossy(input);
        self.tested_inputs.lock().push(text.to_string());
        Ok((self.predicate)(&text))
    }

    fn run_trial(&self, input: &[u8]) -> Result<Trial> {
        let outcome = if self.is_interesting(input)? {
            TrialOutcome::Interesting
        } else {
            TrialOutcome::Passed
        };
        let is_valid = (self.is_valid)(&String::from_utf8_lossy(input));
        let stderr = if is_valid {
            ""
        } else {
            "input:1:1: error: invalid"
        };
        Ok(Trial {
            outcome,
            function: None,
            stderr: stderr.into(),
        })
    }

    fn get_batch_mode(&self) -> BatchMode {
        self.batch_mode
    }

    fn run_batch(&self, inputs: &[&[u8]]) -> Result<BatchResult> {
        self.tested_inputs
            .lock()
            .push(String::from_utf8_lossy_owned(inputs.concat()));
        let mut result = BatchResult::default();
        for input in inputs {
            let text = String::from_utf8_lossy(input);
            if self.batch_mode == BatchMode::SplitInput && (self.predicate)(&text) {
                result.next_may_be_interesting = true;
                break;
            }
            result.passed.push((self.is_valid)(&text));
        }
        Ok(result)
    }
}

impl IrPrinter for MockTool {
    fn print_ir(&self, input: &[u8], _form: IrForm) -> Result<Option<Vec<u8>>> {
        Ok((self.is_valid)(&String::from_utf8_lossy(input)).then(|| input.to_vec()))
    }
}

impl ReductionObserver for MockRun {
    fn save_checkpoint(&mut self, input: &[u8], _pass_name: &str, _size: &str) -> Result<()> {
        self.checkpoints.push(input.to_vec());
        Ok(())
    }

    fn log_test(&mut self, _line: &str) -> Result<()> {
        Ok(())
    }
}
