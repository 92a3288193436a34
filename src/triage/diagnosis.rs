//! The steps after a crash is reproduced: isolation, bisection, reduction and verification.

use std::path::Path;

use itertools::Itertools;

use super::artifact_directory::PASSES_LOG;
use super::bisect::{CrashEvidence, PassSearch};
use super::classify::{Crash, is_script};
use super::config::ReducerKind;
use super::crash_test::{RepeatPolicy, SameCrashTest};
use super::driver::Driver;
use super::error::{ErrorCode, Result, TriageError};
use super::executor::ToolRunner;
use super::options::{Action, TriageOptions};
use super::reduce_command::{reduce_flags, reduce_passes};
use super::reduce_input::{InputReduction, is_binary, is_cancellation};
use super::reduction::InputLanguage;
use super::reproduce::{Baseline, RATE_ATTEMPT_COUNT};
use super::reproducer::{ReproducerWriter, Verification};
use super::result::{BisectResult, Phase, ReducerResult, TriageResult};
use super::test_case::TestCase;
use super::verify::verify_or_roll_back;
use crate::llvm::crash_output::stack_dump;
use crate::sys::progress::Progress;

/// The runs that a bisection may spend on removing the passes before the failing one.
const PASS_REMOVAL_RUN_COUNT: usize = 9;

/// A reproduced crash, with the driver of its tool.
pub struct Diagnosis<'a> {
    pub options: &'a TriageOptions,
    pub progress: &'a dyn Progress,
    pub driver: &'a dyn Driver,
    /// The command as the user gave it. It has another tool than `baseline` if it was lowered.
    pub original: &'a TestCase,
    pub baseline: &'a Baseline,
    pub crash: &'a Crash,
    pub test: SameCrashTest<'a>,
}

impl Diagnosis<'_> {
    /// Runs the steps of the plan on the best case of `writer`, and adds their results to `result`.
    pub fn run_steps(
        &self,
        writer: &mut ReproducerWriter,
        result: &mut TriageResult,
    ) -> Result<()> {
        let plan = &self.options.plan;
        if !plan.includes_bisection() && !plan.includes_reduction() {
            return self.verify_unreduced(writer, result, ErrorCode::FlakyCrash);
        }
        let test = self.test.with_runner(self.bypass_launcher(writer.best())?);
        result.input.chunk_number = self.isolate_input(&test, writer)?;
        let isolated_case = writer.best().clone();
        if plan.includes_bisection() {
            (result.bisect, result.crash.phase) = self.bisect_passes(&test, writer);
            self.warn_about_other_last_pass(result);
            self.downgrade_to_warning(result.bisect.error.clone(), result)?;
        }
        if !plan.includes_reduction() {
            let outcome = self.verify_unreduced(writer, result, ErrorCode::BisectInconclusive);
            if let Err(error) = &outcome {
                result.bisect.ok = false;
                result.bisect.error = Some(error.clone());
            }
            return self.downgrade_to_warning(outcome.err(), result);
        }
        result.reducer = self.reduce_input(&test, &isolated_case, writer, result);
        let is_unchanged = result
            .reducer
            .byte_counts
            .is_some_and(|counts| counts.after >= counts.before)
            && result
                .reducer
                .operation_counts
                .is_none_or(|counts| counts.after >= counts.before);
        // Reduced IR or preprocessed source can still be longer than the source that it came from.
        let is_smaller_than_isolated = writer.best().input.len() < isolated_case.input.len();
        if result.reducer.ok && is_unchanged && !is_smaller_than_isolated {
            result.mark_partial(
                "nothing is reduced, because no smaller input reproduces the crash".into(),
            );
        }
        self.downgrade_to_warning(result.reducer.error.clone(), result)
    }

    /// A Python launcher takes ten times as long to start as the executable behind it.
    fn bypass_launcher(&self, case: &TestCase) -> Result<ToolRunner<'_>> {
        let runner = self.test.runner();
        let path =
            stack_dump::find_program_path(&self.baseline.output.stderr, &case.get_program_name());
        if let Some(path) = path.map(Path::new)
            && path.is_absolute()
            && path.is_file()
            && is_script(&case.program)
        {
            let direct_runner = runner.with_launcher_bypass(case.program.clone(), path.to_owned());
            if self
                .test
                .with_runner(direct_runner.clone())
                .verify_case(case)?
            {
                log::debug!("using {} instead of its launcher", path.display());
                return Ok(direct_runner);
            }
        }
        Ok(runner.clone())
    }

    /// Selects the crashing chunk, converts binary IR to text, and returns the number of the chunk.
    fn isolate_input(
        &self,
        test: &SameCrashTest,
        writer: &mut ReproducerWriter,
    ) -> Result<Option<usize>> {
        writer.save_checkpoint(&writer.best().clone())?;
        let isolated = self.driver.isolate_input(test, writer.best())?;
        writer.save_checkpoint(&isolated.case)?;
        // Flags can interfere with MLIR batches. Elsewhere they are cheaper to remove after the
        // input is reduced.
        let is_mlir = self.driver.get_language(&isolated.case) == InputLanguage::Mlir;
        if is_mlir || !self.options.plan.includes_reduction() {
            writer.save_checkpoint(&reduce_flags(self.driver, test, &isolated.case)?)?;
        }
        Ok(isolated.chunk_number)
    }

    fn bisect_passes(
        &self,
        test: &SameCrashTest,
        writer: &mut ReproducerWriter,
    ) -> (BisectResult, Option<Phase>) {
        self.progress.start_stage("finding the failing pass", 0);
        let evidence = CrashEvidence {
            last_pass: self.baseline.last_pass.as_deref(),
            trace: &self.crash.trace,
            stderr: &self.baseline.output.stderr,
        };
        let mut search = PassSearch::new(test, evidence, self.options.plan.uses_linear_search);
        let (mut result, phase, outcome) = match self.driver.locate_pass(&mut search, writer.best())
        {
            Ok(location) => {
                let outcome = writer.save_checkpoint(&location.case).and_then(|()| {
                    let case =
                        reduce_passes(self.driver, test, &location.case, PASS_REMOVAL_RUN_COUNT)?;
                    writer.save_checkpoint(&case)
                });
                (location.result, Some(location.phase), outcome)
            }
            Err(error) => (BisectResult::default(), None, Err(error)),
        };
        result.attempted = true;
        result.run_count = search.run_count();
        result.evidence = search.into_log();
        let log_outcome = match result.evidence.as_slice() {
            [] => Ok(()),
            lines => writer.directory().append_log(PASSES_LOG, &lines.join("\n")),
        };
        result.error = log_outcome.and(outcome).err().or(result.error.take());
        result.ok = result.error.is_none();
        (result, phase)
    }

    fn warn_about_other_last_pass(&self, result: &mut TriageResult) {
        // LLVM 14 prints class names, which do not occur in a pipeline.
        if let (Some(last_pass), Some(failing_pass)) =
            (&self.baseline.last_pass, &result.bisect.failing_pass)
            && last_pass != failing_pass
            && !last_pass.contains(char::is_uppercase)
        {
            result.warnings.push(format!(
                "the pipeline first crashes with {failing_pass}, but the last pass that started was {last_pass}"
            ));
        }
    }

    fn reduce_input(
        &self,
        test: &SameCrashTest,
        isolated_case: &TestCase,
        writer: &mut ReproducerWriter,
        result: &mut TriageResult,
    ) -> ReducerResult {
        self.progress.start_stage("reducing", 0);
        let config = &self.options.config;
        if config.reducer != ReducerKind::Native
            && config
                .max_reduce_iterations
                .or(config.max_reduce_candidates)
                .is_some()
        {
            let name = config.reducer;
            result.warnings.push(format!(
                "{name} has no limit on iterations or candidates; only max-reduce-time-ms applies"
            ));
        }
        let executor = test.runner().executor();
        let initial_run_count = executor.get_run_count();
        let budget = test
            .runner()
            .budget()
            .with_error_code(ErrorCode::ReduceTimeout);
        let budget = budget.restrict("max-reduce-time-ms", config.max_reduce_time_ms);
        let test = test.with_runner(test.runner().with_budget(budget));
        let mut reduction =
            InputReduction::new(self.options, self.driver, self.progress, result.bisect.ok);
        let outcome = self.reduce_and_verify(&mut reduction, test.clone(), writer, result);

        let is_same_language = self.original.program == isolated_case.program
            && (self.original.input_extension == isolated_case.input_extension
                || !is_binary(&self.original.input));
        let counted_case = if is_same_language {
            self.original
        } else {
            isolated_case
        };
        let test = test.with_runner(test.runner().extend_budget());
        let runner = test.create_helper_runner(counted_case);
        let sizes = reduction.create_result(&runner, self.original, counted_case, writer);
        ReducerResult {
            ok: outcome.is_ok(),
            error: outcome.err(),
            run_count: executor.get_run_count() - initial_run_count,
            ..sizes
        }
    }

    /// Reduces and verifies. If verdicts turn out to be random, it reduces once more with repeated
    /// runs.
    fn reduce_and_verify(
        &self,
        reduction: &mut InputReduction,
        mut test: SameCrashTest,
        writer: &mut ReproducerWriter,
        result: &mut TriageResult,
    ) -> Result<()> {
        loop {
            let has_baseline_input = writer.best().input == self.baseline.case.input;
            let stderr = has_baseline_input.then_some(self.baseline.output.stderr.as_str());
            let outcome = reduction.reduce_for_crash(&test, writer, stderr);
            if is_cancellation(&outcome) {
                return outcome;
            }
            let budget = test.runner().budget().clone();
            let final_test =
                test.with_runner(self.test.runner().with_budget(budget).extend_budget());
            let (is_verified, revised_policy) =
                self.verify_reproducer(&final_test, writer, result)?;
            match revised_policy {
                Some(policy)
                    if outcome.is_ok() && self.options.config.reducer == ReducerKind::Native =>
                {
                    test = test.with_policy(policy);
                }
                _ if is_verified => return outcome,
                _ => {
                    let message = "the reduced input does not reproduce the crash in every run";
                    return outcome.and(Err(ErrorCode::ReduceUnstable.with_message(message)));
                }
            }
        }
    }

    fn verify_unreduced(
        &self,
        writer: &mut ReproducerWriter,
        result: &mut TriageResult,
        code: ErrorCode,
    ) -> Result<()> {
        let test = self.test.with_runner(self.test.runner().extend_budget());
        match self.verify_reproducer(&test, writer, result)? {
            (true, _) => Ok(()),
            (false, _) => Err(code
                .with_message("the reproducer does not crash in a copy of the output directory")),
        }
    }

    /// Returns whether the reproducer crashed, and the policy for a second reduction.
    fn verify_reproducer(
        &self,
        test: &SameCrashTest,
        writer: &mut ReproducerWriter,
        result: &mut TriageResult,
    ) -> Result<(bool, Option<RepeatPolicy>)> {
        // One run cannot show that a stabilized crash is also stable with threads.
        let flag = self
            .driver
            .get_single_thread_flag()
            .filter(|_| self.baseline.stabilizer.is_none());
        let outcome = verify_or_roll_back(test, &self.baseline.case, flag, writer)?;
        if let Some(rate) = outcome.crash_rate {
            result.crash.stable = false;
            result.crash.rate = Some(rate);
            result.crash.attempt_count = RATE_ATTEMPT_COUNT;
        } else if outcome.revised_policy.is_some() {
            result
                .warnings
                .push("some smaller inputs crash intermittently (possible use-after-free)".into());
        }
        if outcome.verification == Verification::NeedsSecret {
            result.mark_partial(
                "the reproducer crashes only with a secret value, which is stored as ***".into(),
            );
        }
        let external_paths = writer.list_external_paths();
        let warning = format!(
            "the reproducer needs files outside its directory: {}",
            external_paths.iter().format(", ")
        );
        if !external_paths.is_empty() && !result.warnings.contains(&warning) {
            result.warnings.push(warning);
        }
        Ok((
            outcome.verification != Verification::Failed,
            outcome.revised_policy,
        ))
    }

    /// Lets the action `diagnose` continue after `error` in one of its steps.
    fn downgrade_to_warning(
        &self,
        error: Option<TriageError>,
        result: &mut TriageResult,
    ) -> Result<()> {
        let Some(error) = error else {
            return Ok(());
        };
        let is_fatal = matches!(
            error.code(),
            ErrorCode::Cancelled | ErrorCode::WorkdirFailed | ErrorCode::ReduceUnstable
        );
        if is_fatal || self.options.plan.action != Action::Diagnose {
            return Err(error);
        }
        result.mark_partial(format!("{}: {error}", error.code()));
        result.hints.push(error.hint().to_owned());
        Ok(())
    }
}
