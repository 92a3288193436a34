//! Runs a reducer on the input, alternating with the reduction of the command.

use std::path::Path;

use super::artifact_directory::{REDUCE_LOG, TESTER_LOG};
use super::config::ReducerKind;
use super::crash_test::{RepeatPolicy, SameCrashTest};
use super::driver::Driver;
use super::error::{ErrorCode, Result};
use super::executor::ToolRunner;
use super::external_reducer::ExternalReducer;
use super::interestingness::{CrashInterestingness, DriverPrinter, ScriptInterestingness};
use super::options::TriageOptions;
use super::reduce::create_reducer;
use super::reduce_command::{reduce_flags, reduce_pass_options, reduce_passes};
use super::reduction::{
    BatchMode, InputLanguage, InterestingnessTest, IrForm, IrPrinter, Reducer, Reduction,
    ReductionContext, ReductionHints, ReductionLimits, ReductionObserver,
};
use super::reproducer::ReproducerWriter;
use super::result::{ReducerResult, SizeChange};
use super::signature::CrashKind;
use super::split_input::test_batch;
use super::test_case::{InputMode, TestCase};
use crate::llvm::crash_output::stack_dump;
use crate::sys::progress::Progress;

/// The depth that overflows a stack varies between runs, so candidates must overflow a larger one.
const EXTRA_STACK_BYTES: u64 = 64 << 10;

/// The reductions of one triage.
pub struct InputReduction<'a> {
    options: &'a TriageOptions,
    driver: &'a dyn Driver,
    progress: &'a dyn Progress,
    /// Whether the pipeline is reduced along with the input.
    reduces_pipeline: bool,
    has_started: bool,
    iteration_count: usize,
    candidate_count: usize,
}

/// Saves the checkpoints of a reducer.
struct CheckpointWriter<'a, 'w> {
    writer: &'a mut ReproducerWriter<'w>,
    progress: &'a dyn Progress,
}

impl ReductionObserver for CheckpointWriter<'_, '_> {
    fn save_checkpoint(&mut self, input: &[u8], pass_name: &str, size: &str) -> Result<()> {
        self.writer
            .save_checkpoint(&self.writer.best().with_input(input))?;
        self.progress.set_detail(size);
        self.writer
            .directory()
            .append_log(REDUCE_LOG, &format!("{pass_name}: {size}"))
    }

    fn log_test(&mut self, line: &str) -> Result<()> {
        self.writer.directory().append_log(TESTER_LOG, line)
    }
}

impl<'a> InputReduction<'a> {
    pub fn new(
        options: &'a TriageOptions,
        driver: &'a dyn Driver,
        progress: &'a dyn Progress,
        reduces_pipeline: bool,
    ) -> Self {
        Self {
            options,
            driver,
            progress,
            reduces_pipeline,
            has_started: false,
            iteration_count: 0,
            candidate_count: 0,
        }
    }

    /// Reduces the best case of `writer` for the crash of `test`. `stderr` is the output of that
    /// case, if it is known.
    pub fn reduce_for_crash(
        &mut self,
        test: &SameCrashTest,
        writer: &mut ReproducerWriter,
        stderr: Option<&str>,
    ) -> Result<()> {
        self.check_input(writer.best())?;
        let test_args = &self.options.plan.test_args;
        if !test_args.is_empty() {
            let Some(case) = test.filter_case(writer.best().with_flags(test_args))? else {
                return Err(
                    ErrorCode::ReduceFailed.with_message("the crash does not occur with testArgs")
                );
            };
            writer.save_checkpoint(&case)?;
        }
        if self.options.config.reducer != ReducerKind::Native {
            self.run_external_reducer(test, writer)?;
            return self.reduce_command(test, writer);
        }
        let outcome = self.run_native_reducer(test, writer, stderr);
        if self.iteration_count == 0 || is_cancellation(&outcome) {
            return outcome;
        }
        let test = test.with_runner(test.runner().extend_budget());
        let case = writer.best().clone();
        let interestingness = CrashInterestingness::new(&test, &case, BatchMode::Unsupported);
        outcome.and(self.format_result(&interestingness, &test.create_helper_runner(&case), writer))
    }

    /// Reduces the best case of `writer` for the user's script.
    pub fn reduce_for_script(
        &mut self,
        runner: &ToolRunner,
        script: &Path,
        writer: &mut ReproducerWriter,
    ) -> Result<()> {
        let mut case = writer.best().clone();
        let printer = DriverPrinter::new(self.driver, runner.clone(), &case);
        let text = printer.print_ir(
            &case.input,
            IrForm::Custom {
                with_locations: true,
            },
        )?;
        // Candidates must be valid only if the input is.
        let batch_mode = match self.driver.get_batch_mode() {
            BatchMode::SplitInput if text.is_some() => BatchMode::ValidityOnly,
            _ => BatchMode::Unsupported,
        };
        if let Some(text) = text.filter(|_| case.input_extension == "bc") {
            case = TestCase {
                input_extension: "ll".into(),
                ..case.with_input(text)
            };
        }
        if case.input_mode == InputMode::None {
            self.check_input(&case)?;
        }
        let test =
            ScriptInterestingness::new(runner.clone(), self.options, script, &case, batch_mode)?;
        writer.save_checkpoint(&case)?;
        let reducer = create_reducer(self.driver.get_language(&case));
        let outcome = self.run_reducer(
            reducer.as_ref(),
            &test,
            runner,
            &ReductionHints::default(),
            writer,
        );
        if self.iteration_count == 0 || is_cancellation(&outcome) {
            return outcome;
        }
        let runner = runner.extend_budget();
        outcome.and(self.format_result(&test.with_budget(runner.budget().clone()), &runner, writer))
    }

    fn check_input(&self, case: &TestCase) -> Result<()> {
        let is_ir = matches!(
            self.driver.get_language(case),
            InputLanguage::Mlir | InputLanguage::LlvmIr
        );
        let message = if case.input_mode == InputMode::None {
            "nothing is reduced, because the command has no input file and no standard input"
        } else if is_ir && is_binary(&case.input) {
            "nothing is reduced, because the binary input does not reproduce the crash as text"
        } else {
            return Ok(());
        };
        Err(ErrorCode::ReduceFailed.with_message(message))
    }

    fn run_native_reducer(
        &mut self,
        test: &SameCrashTest,
        writer: &mut ReproducerWriter,
        stderr: Option<&str>,
    ) -> Result<()> {
        let is_stack_overflow = test.expected().kind() == CrashKind::StackOverflow;
        let extra_stack_bytes = if is_stack_overflow {
            EXTRA_STACK_BYTES
        } else {
            0
        };
        let test = test.with_runner(test.runner().with_extra_stack(extra_stack_bytes));
        let language = self.driver.get_language(writer.best());
        let reducer = create_reducer(language);
        let mut known_stderr = stderr.map(String::from);
        let mut batch_mode = self.driver.get_batch_mode();
        loop {
            let case = writer.best().clone();
            let stderr = match known_stderr.take() {
                Some(stderr) => stderr,
                None if language == InputLanguage::Mlir || test.is_hang() => String::new(),
                None => test.run_case(&case)?.stderr,
            };
            let hints = ReductionHints {
                is_stack_overflow,
                function: stack_dump::find_function(&stderr),
                stderr,
            };
            let is_batch_usable = match batch_mode {
                BatchMode::PerFunction => {
                    language == InputLanguage::LlvmIr
                        && hints.function.is_some()
                        && test.policy() == RepeatPolicy::ONCE
                }
                _ => language == InputLanguage::Mlir,
            };
            if !is_batch_usable {
                batch_mode = BatchMode::Unsupported;
            }
            let interestingness = CrashInterestingness::new(&test, &case, batch_mode);
            self.run_reducer(
                reducer.as_ref(),
                &interestingness,
                &test.create_helper_runner(&case),
                &hints,
                writer,
            )?;
            self.reduce_command(&test, writer)?;

            let best = writer.best();
            if best.count_passes() < case.count_passes() {
                continue;
            }
            // A crash that depends on the heap or on chance can vanish in a batch.
            let needs_single_runs = batch_mode == BatchMode::SplitInput
                && (matches!(test.policy(), RepeatPolicy::Any(_))
                    || !test_batch(&test, best, &[&best.input])?.next_may_be_interesting);
            if !needs_single_runs {
                return Ok(());
            }
            batch_mode = BatchMode::Unsupported;
        }
    }

    fn run_external_reducer(
        &mut self,
        test: &SameCrashTest,
        writer: &mut ReproducerWriter,
    ) -> Result<()> {
        let kind = self.options.config.reducer;
        let case = writer.best().clone();
        let required_language = if kind == ReducerKind::MlirReduce {
            InputLanguage::Mlir
        } else {
            InputLanguage::LlvmIr
        };
        if self.driver.get_language(&case) != required_language {
            let message = format!(
                "{kind} cannot read a .{} input; use --reducer native",
                case.input_extension
            );
            return Err(ErrorCode::ReduceFailed.with_message(message));
        }
        let program = self
            .options
            .find_tool(&kind.to_string(), Some(&case.program))?;
        let reducer = ExternalReducer::new(kind, program, test, &case, writer.directory());
        let interestingness = CrashInterestingness::new(test, &case, BatchMode::Unsupported);
        self.run_reducer(
            &reducer,
            &interestingness,
            test.runner(),
            &ReductionHints::default(),
            writer,
        )
    }

    fn run_reducer(
        &mut self,
        reducer: &dyn Reducer,
        test: &dyn InterestingnessTest,
        runner: &ToolRunner,
        hints: &ReductionHints,
        writer: &mut ReproducerWriter,
    ) -> Result<()> {
        self.has_started = true;
        let case = writer.best().clone();
        let printer = DriverPrinter::new(self.driver, runner.clone(), &case);
        let context = ReductionContext {
            test,
            printer: &printer,
            budget: runner.budget(),
            hints,
            limits: self.get_limits(),
        };
        let mut observer = CheckpointWriter {
            writer,
            progress: self.progress,
        };
        let Reduction {
            iteration_count,
            candidate_count,
            error,
        } = reducer.reduce(&case.input, context, &mut observer);
        self.iteration_count += iteration_count;
        self.candidate_count += candidate_count;
        error.map_or(Ok(()), Err)
    }

    fn reduce_command(&self, test: &SameCrashTest, writer: &mut ReproducerWriter) -> Result<()> {
        let mut case = reduce_flags(self.driver, test, writer.best())?;
        if self.reduces_pipeline {
            case = reduce_passes(
                self.driver,
                test,
                &case,
                self.options.config.max_bisect_runs,
            )?;
            case = reduce_pass_options(test, &case)?;
        }
        writer.save_checkpoint(&case)
    }

    fn format_result(
        &self,
        test: &dyn InterestingnessTest,
        runner: &ToolRunner,
        writer: &mut ReproducerWriter,
    ) -> Result<()> {
        let case = writer.best().clone();
        let context = ReductionContext {
            test,
            printer: &DriverPrinter::new(self.driver, runner.clone(), &case),
            budget: runner.budget(),
            hints: &ReductionHints::default(),
            limits: self.get_limits(),
        };
        match create_reducer(self.driver.get_language(&case)).format_result(&case.input, context)? {
            Some(input) => writer.save_checkpoint(&case.with_input(input)),
            None => Ok(()),
        }
    }

    fn get_limits(&self) -> ReductionLimits {
        let config = &self.options.config;
        ReductionLimits {
            job_count: config.get_job_count(),
            max_iterations: config
                .max_reduce_iterations
                .map(|limit| limit.saturating_sub(self.iteration_count)),
            max_candidates: config
                .max_reduce_candidates
                .map(|limit| limit.saturating_sub(self.candidate_count)),
        }
    }

    /// Compares the result with the user's input `original`. Operations are counted from
    /// `counted_case`, which is in the language of the result.
    pub fn create_result(
        &self,
        runner: &ToolRunner,
        original: &TestCase,
        counted_case: &TestCase,
        writer: &ReproducerWriter,
    ) -> ReducerResult {
        let mut result = ReducerResult {
            name: Some(self.options.config.reducer),
            ..ReducerResult::default()
        };
        if !self.has_started {
            return result;
        }
        let count_operations = |case: &TestCase| {
            let printer = DriverPrinter::new(self.driver, runner.clone(), case);
            let count = create_reducer(self.driver.get_language(case))
                .count_operations(&case.input, &printer);
            count
                .inspect_err(|error| log::debug!("cannot count the operations: {error}"))
                .ok()?
        };
        let (before, after) = (original.input.len(), writer.best().input.len());
        let permille = before.saturating_sub(after) * 1000 / before.max(1);
        result.attempted = true;
        result.candidate_count = self.candidate_count;
        result.byte_counts = Some(SizeChange { before, after });
        result.reduction_percent = Some(permille as f64 / 10.0);
        result.output_path = Some(
            writer
                .directory()
                .get_display_path(&writer.get_input_name()),
        );
        if let Some(before) = count_operations(counted_case)
            && let Some(after) = count_operations(writer.best())
        {
            result.operation_counts = Some(SizeChange { before, after });
        }
        result
    }
}

pub fn is_binary(input: &[u8]) -> bool {
    input.contains(&0)
}

pub fn is_cancellation(outcome: &Result<()>) -> bool {
    outcome
        .as_ref()
        .is_err_and(|error| error.code() == ErrorCode::Cancelled)
}
