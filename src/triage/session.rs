//! One triage, from its options to its result.

use std::path::Path;
use std::time::Instant;

use super::artifact_directory::ArtifactDirectory;
use super::budget::Budget;
use super::classify::{Crash, CrashClassifier};
use super::command_parser::{PreparedCommand, prepare_command};
use super::config::{ReducerKind, SanitizerMode};
use super::context::TriageContext;
use super::crash_logs::{CrashLogger, describe_crash};
use super::crash_test::SameCrashTest;
use super::diagnosis::Diagnosis;
use super::driver::{Driver, detect_driver};
use super::error::{ErrorCode, Result, TriageError};
use super::executor::ToolRunner;
use super::options::{Action, InputSource, TriageOptions};
use super::output_path::open_output_directory;
use super::reduce_command::reduce_surroundings;
use super::reduce_input::InputReduction;
use super::reproduce::{Baseline, ReproductionGoal, reproduce_crash};
use super::reproducer::ReproducerWriter;
use super::result::{CrashResult, InputResult, ReducerResult, TriageResult};
use super::test_case::compute_sha256_hex;
use super::test_case::{InputMode, TestCase};
use crate::llvm::crash_output::SanitizerReport;
use crate::sys::process::Exit;
use crate::sys::progress::Progress;
use crate::sys::redaction::Redactor;
use crate::toolchain::locator::parse_llvm_version;

/// A redacted result, and the directory in which its reports are still to be written.
pub struct TriageOutcome {
    pub result: TriageResult,
    /// `None` only if no directory could be created.
    pub directory: Option<ArtifactDirectory>,
}

/// Triages the command of `options`.
pub fn run_triage(
    options: &TriageOptions,
    context: &TriageContext,
    progress: &dyn Progress,
) -> TriageOutcome {
    let redactor = Redactor::with_variables(&options.command.variables);
    match open_output_directory(options, &redactor) {
        Ok(directory) => {
            let budget = Budget::new(
                "max-total-ms",
                options.config.max_total_ms,
                context.cancellation().clone(),
            );
            let result = Session::new(options, context, &directory, progress).run(&budget);
            TriageOutcome {
                result,
                directory: Some(directory),
            }
        }
        Err(error) => reject_triage(options, error),
    }
}

/// Returns the outcome of a triage that cannot start because of `error`.
pub fn reject_triage(options: &TriageOptions, error: TriageError) -> TriageOutcome {
    let redactor = Redactor::with_variables(&options.command.variables);
    let mut default_options = options.clone();
    default_options.plan.output_directory = None;
    // `error` is reported either way, so a second error only costs the report files.
    let directory = match error.code() {
        ErrorCode::WorkdirFailed => None,
        _ => [options, &default_options]
            .iter()
            .find_map(|options| open_output_directory(options, &redactor).ok()),
    };
    let mut result = TriageResult {
        action: options.plan.action,
        ..TriageResult::default()
    };
    result.finalize(Err(error), directory.as_ref());
    result.redact(&redactor);
    TriageOutcome { result, directory }
}

pub(super) struct Session<'a> {
    options: &'a TriageOptions,
    context: &'a TriageContext,
    directory: &'a ArtifactDirectory,
    progress: &'a dyn Progress,
    logger: CrashLogger<'a>,
}

/// A crash of clang, reproduced with `opt` or `llc`.
struct LoweredCrash {
    driver: Box<dyn Driver>,
    baseline: Baseline,
    crash: Crash,
}

impl<'a> Session<'a> {
    pub fn new(
        options: &'a TriageOptions,
        context: &'a TriageContext,
        directory: &'a ArtifactDirectory,
        progress: &'a dyn Progress,
    ) -> Self {
        Self {
            options,
            context,
            directory,
            progress,
            logger: CrashLogger::new(options, context, directory),
        }
    }

    pub fn run(&self, budget: &Budget) -> TriageResult {
        let start_time = Instant::now();
        let mut result = TriageResult {
            action: self.options.plan.action,
            ..TriageResult::default()
        };
        let outcome = self.run_plan(budget, &mut result);
        result.duration_ms = start_time.elapsed().as_millis();
        result.finalize(outcome, Some(self.directory));
        result.redact(self.directory.redactor());
        result
    }

    fn run_plan(&self, budget: &Budget, result: &mut TriageResult) -> Result<()> {
        let TriageOptions {
            command,
            plan,
            config,
            ..
        } = self.options;
        config.validate()?;
        let is_reduction = matches!(plan.action, Action::Diagnose | Action::Reduce);
        if plan.test_script.is_some() && (config.reducer != ReducerKind::Native || !is_reduction) {
            let message = "--test requires the native reducer, and the action reduce or diagnose";
            return Err(ErrorCode::InvalidArgument.with_message(message));
        }
        let given_report = self.logger.load_given_report()?;
        result.crash.sanitizer = given_report.clone();
        let has_input = !matches!(
            command.input,
            InputSource::Arguments | InputSource::ArgumentsOrStdin
        );
        let outcome = if has_input || command.program.is_some() {
            self.run_command(budget, given_report.as_ref(), result)
        } else if plan.action == Action::Parse && given_report.is_some() {
            Ok(())
        } else {
            let message = "there is no command to run; only the action parse works without one";
            return Err(ErrorCode::InvalidArgument.with_message(message));
        };
        let Some(report) =
            given_report.filter(|_| plan.action == Action::Parse && !result.crash.reproduced)
        else {
            return outcome;
        };
        match outcome {
            Err(error)
                if matches!(
                    error.code(),
                    ErrorCode::NotReproduced | ErrorCode::NotACrash
                ) =>
            {
                result
                    .warnings
                    .push(format!("{error}; the crash is that of the given report"));
            }
            outcome => outcome?,
        }
        result.crash = CrashResult {
            attempt_count: result.crash.attempt_count,
            ..self.describe_report(report)
        };
        Ok(())
    }

    fn describe_report(&self, report: SanitizerReport) -> CrashResult {
        let config = &self.options.config;
        let classifier = CrashClassifier::new(config, self.context.symbolizer());
        // The sanitizers exit with 1 by default.
        let crash = classifier.classify(Path::new(""), Exit::Code(1), &report.text);
        let result = describe_crash(Exit::Code(1), crash.as_ref(), &report.text, config);
        CrashResult {
            exit_code: None,
            sanitizer: Some(report),
            ..result
        }
    }

    fn run_command(
        &self,
        budget: &Budget,
        given_report: Option<&SanitizerReport>,
        result: &mut TriageResult,
    ) -> Result<()> {
        self.progress.start_stage("reproducing", 0);
        let PreparedCommand {
            executor,
            driver,
            case,
            input_path,
        } = prepare_command(
            self.options,
            self.context,
            self.directory.redactor(),
            budget,
        )?;
        result.tool.path = Some(case.program.clone());
        let mut writer = ReproducerWriter::new(self.directory, &case)?;
        result.input = InputResult {
            ir_path: input_path,
            sha256: (case.input_mode != InputMode::None).then(|| compute_sha256_hex(&case.input)),
            byte_count: case.input.len(),
            pipeline: Some(case.pipeline.to_text()).filter(|text| !text.is_empty()),
            command: Some(writer.create_reproducer().text),
            chunk_number: None,
        };
        let runner = executor.create_runner(budget.clone());
        let outcome = match &self.options.plan.test_script {
            Some(script) => {
                result.reducer =
                    self.reduce_for_script(&runner, driver.as_ref(), script, &mut writer);
                result.reducer.error.clone().map_or(Ok(()), Err)
            }
            None => {
                self.diagnose_crash(&runner, driver.as_ref(), given_report, &mut writer, result)
            }
        };
        if result.crash.reproduced || result.reducer.attempted {
            result.reproducer = Some(writer.create_reproducer());
        }
        result.tool.run_count = executor.get_run_count();
        outcome
    }

    fn reduce_for_script(
        &self,
        runner: &ToolRunner,
        driver: &dyn Driver,
        script: &Path,
        writer: &mut ReproducerWriter,
    ) -> ReducerResult {
        self.progress.start_stage("reducing", 0);
        let original = writer.best().clone();
        let budget = runner.budget().with_error_code(ErrorCode::ReduceTimeout);
        let runner = runner.with_budget(
            budget.restrict("max-reduce-time-ms", self.options.config.max_reduce_time_ms),
        );
        let initial_run_count = runner.executor().get_run_count();
        let mut reduction = InputReduction::new(self.options, driver, self.progress, false);
        let outcome = reduction.reduce_for_script(&runner, script, writer);
        let sizes = reduction.create_result(&runner.extend_budget(), &original, &original, writer);
        ReducerResult {
            ok: outcome.is_ok(),
            error: outcome.err(),
            run_count: runner.executor().get_run_count() - initial_run_count,
            ..sizes
        }
    }

    fn diagnose_crash(
        &self,
        runner: &ToolRunner,
        driver: &dyn Driver,
        given_report: Option<&SanitizerReport>,
        writer: &mut ReproducerWriter,
        result: &mut TriageResult,
    ) -> Result<()> {
        let original = writer.best().clone();
        let baseline = reproduce_crash(runner, driver, &original, self.get_goal())?;
        result.crash = self.logger.record_baseline(&baseline, given_report)?;
        if matches!(
            self.options.config.sanitizer_mode,
            SanitizerMode::Asan | SanitizerMode::Ubsan
        ) && result.crash.sanitizer.is_none()
        {
            let message = "the tool's output contains no report of the sanitizer that sanitizer-mode requires";
            return Err(ErrorCode::SanitizerNotFound.with_message(message));
        }
        if baseline.crash.is_some() {
            writer.save_command(&baseline.case)?;
            if driver.is_known_tool()
                || baseline
                    .output
                    .stderr
                    .contains("PLEASE submit a bug report")
            {
                let output = runner
                    .extend_budget()
                    .run_case(&original.to_query("--version"))?;
                result.tool.version = parse_llvm_version(&String::from_utf8_lossy(&output.stdout));
            }
        }
        let (Some(crash), None) = (&baseline.crash, &baseline.error) else {
            return baseline.error.map_or(Ok(()), Err);
        };
        if let Some(stabilizer) = baseline.stabilizer {
            result.warnings.push(format!(
                "the crash is stable only with {stabilizer} (possible use-after-free)"
            ));
        }

        let runner = runner.with_budget(
            runner
                .budget()
                .with_error_code(ErrorCode::BisectInconclusive),
        );
        let test = baseline.create_test(runner.clone(), crash);
        writer.save_command(&reduce_surroundings(&test, &baseline.case)?)?;
        let case = driver.make_self_contained(&test, writer.best())?;
        if case.input == original.input {
            writer.save_command(&case)?;
        } else {
            writer.save_checkpoint(&case)?;
        }
        let (options, progress) = (self.options, self.progress);
        let Some(lowered) = self.lower_crash(driver, &test, &case)? else {
            let diagnosis = Diagnosis {
                options,
                progress,
                driver,
                original: &original,
                baseline: &baseline,
                crash,
                test,
            };
            return diagnosis.run_steps(writer, result);
        };
        let LoweredCrash {
            driver,
            baseline,
            crash,
        } = &lowered;
        writer.save_checkpoint(&baseline.case)?;
        writer.clear_history();
        let test = baseline.create_test(runner, crash);
        Diagnosis {
            options,
            progress,
            driver: driver.as_ref(),
            original: &original,
            baseline,
            crash,
            test,
        }
        .run_steps(writer, result)
    }

    fn get_goal(&self) -> ReproductionGoal {
        let plan = &self.options.plan;
        if plan.includes_bisection() || plan.includes_reduction() {
            ReproductionGoal::SignatureAndPass
        } else {
            ReproductionGoal::Signature
        }
    }

    /// Finds a command of another tool that has the crash of `test`.
    fn lower_crash(
        &self,
        driver: &dyn Driver,
        test: &SameCrashTest,
        case: &TestCase,
    ) -> Result<Option<LoweredCrash>> {
        if self.get_goal() != ReproductionGoal::SignatureAndPass {
            return Ok(None);
        }
        for case in driver.list_lowered_cases(test, case)? {
            let driver = detect_driver(&case, test.runner(), self.options, self.context)?;
            let baseline = reproduce_crash(test.runner(), driver.as_ref(), &case, self.get_goal())?;
            if let (Some(crash), None) = (baseline.crash.clone(), &baseline.error)
                && test.expected().matches_across_tools(&crash.signature)
            {
                return Ok(Some(LoweredCrash {
                    driver,
                    baseline,
                    crash,
                }));
            }
            log::debug!("{} does not reproduce the crash", case.program.display());
        }
        Ok(None)
    }
}
