//! The interface between a triage session and the reducers.
//!
//! A reducer sees only the bytes of the input. The tool, its flags and its passes are fixed for
//! one call of [`Reducer::reduce`], and are hidden behind [`InterestingnessTest`] and
//! [`IrPrinter`].

use super::budget::Budget;
use super::error::{Result, TriageError};

/// The language of an input, which selects the native reducer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputLanguage {
    /// Textual MLIR. The session converts bytecode first.
    Mlir,
    /// Textual LLVM IR. The session converts bitcode first.
    LlvmIr,
    /// C or C++ source, preprocessed if the crash permits it.
    CSource,
    /// Any other input, which may not be UTF-8.
    Text,
}

/// Decides whether an input still shows the crash, or satisfies the user's script.
///
/// Every method fails if the budget is exhausted or the triage is cancelled.
pub trait InterestingnessTest: Sync {
    /// Tests `input` in a process of its own. Verdicts are cached, and the test of an intermittent
    /// crash is repeated. Only this method confirms a candidate.
    fn is_interesting(&self, input: &[u8]) -> Result<bool>;

    /// Runs the tool once on `input`, for a reducer that packs several candidates into one input.
    /// An `Interesting` outcome is cached for [`is_interesting`](Self::is_interesting).
    fn run_trial(&self, input: &[u8]) -> Result<Trial>;

    /// Returns what a process that receives several candidates can tell about them.
    fn get_batch_mode(&self) -> BatchMode;

    /// Runs `inputs` in one `--split-input-file` process. Requires `BatchMode::SplitInput` or
    /// `BatchMode::ValidityOnly`.
    fn run_batch(&self, inputs: &[&[u8]]) -> Result<BatchResult>;
}

/// How several candidates can share one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BatchMode {
    /// Each candidate needs a process of its own.
    Unsupported,
    /// `run_batch` stops at the first candidate that crashes.
    SplitInput,
    /// A script decides, and `run_batch` only reports which candidates pass the verifier.
    ValidityOnly,
    /// The tool processes the functions of an LLVM module in order, and `run_trial` names the one
    /// that crashes.
    PerFunction,
}

/// The result of [`InterestingnessTest::run_batch`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BatchResult {
    /// One entry for each input that the tool finished: whether it reported no error for it.
    pub passed: Vec<bool>,
    /// Whether the tool stopped in input `passed.len()`, possibly with the expected crash.
    pub next_may_be_interesting: bool,
}

/// The result of [`InterestingnessTest::run_trial`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trial {
    pub outcome: TrialOutcome,
    /// The LLVM IR function that the stack dump or the fatal error names, without `@` or quotes.
    pub function: Option<String>,
    pub stderr: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrialOutcome {
    /// The expected crash occurred, or the script exited with status 0.
    Interesting,
    /// The tool exited with status 0.
    Passed,
    /// The tool reported an ordinary error, or the script exited with another status.
    Rejected,
    /// The tool crashed with another signature, or timed out.
    OtherCrash,
}

/// Parses an input with the tool and prints it again, without running a pass.
pub trait IrPrinter: Sync {
    /// Returns `None` if the tool rejects `input` or cannot print `form`.
    fn print_ir(&self, input: &[u8], form: IrForm) -> Result<Option<Vec<u8>>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IrForm {
    /// MLIR's generic form. The input need not pass the verifier.
    Generic { with_locations: bool },
    /// MLIR's custom form, or the output of `opt -S`. The input must pass the verifier.
    Custom { with_locations: bool },
}

/// What is known about the crash before the reduction starts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReductionHints {
    /// Whether the crash is a stack overflow, which can need most of the input.
    pub is_stack_overflow: bool,
    /// The LLVM IR function that the crash names, without `@` or quotes.
    pub function: Option<String>,
    /// The tool's standard error for the input, which can name a value or a source position.
    pub stderr: String,
}

/// The limits of one reduction, other than its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReductionLimits {
    /// The number of processes that may run in parallel.
    pub job_count: usize,
    /// The maximum number of accepted candidates.
    pub max_iterations: Option<usize>,
    /// The maximum number of tested candidates.
    pub max_candidates: Option<usize>,
}

/// Everything that a reducer may use besides the input.
#[derive(Clone, Copy)]
pub struct ReductionContext<'a> {
    pub test: &'a dyn InterestingnessTest,
    pub printer: &'a dyn IrPrinter,
    pub budget: &'a Budget,
    pub hints: &'a ReductionHints,
    pub limits: ReductionLimits,
}

/// Receives the progress of a reduction.
pub trait ReductionObserver {
    /// Saves an input that `is_interesting` accepted. `pass_name` and `size` (such as
    /// `12 ops, 480 bytes`) go to `reduce.log`.
    fn save_checkpoint(&mut self, input: &[u8], pass_name: &str, size: &str) -> Result<()>;

    /// Appends a line to `tester.log`.
    fn log_test(&mut self, line: &str) -> Result<()>;
}

/// The result of a reduction. Its input is the last checkpoint.
#[derive(Debug, Default)]
pub struct Reduction {
    /// The number of accepted candidates.
    pub iteration_count: usize,
    /// The number of tested candidates.
    pub candidate_count: usize,
    /// Why the reduction stopped before a fixpoint.
    pub error: Option<TriageError>,
}

/// Makes an interesting input smaller.
pub trait Reducer {
    /// Reduces `input`, which is interesting, and saves each smaller input through `observer`.
    fn reduce(
        &self,
        input: &[u8],
        context: ReductionContext,
        observer: &mut dyn ReductionObserver,
    ) -> Reduction;

    /// Returns a more readable form of the final `input` if that is interesting too. It has a
    /// budget of its own, so it also follows a reduction that ran out of time.
    fn format_result(&self, _input: &[u8], _context: ReductionContext) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// Counts the MLIR operations or LLVM IR instructions of `input`.
    fn count_operations(&self, _input: &[u8], _printer: &dyn IrPrinter) -> Result<Option<usize>> {
        Ok(None)
    }
}
