//! Binds a command to the interfaces of the reducers, which vary only its input.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::artifact_directory::INPUT_STEM;
use super::budget::Budget;
use super::crash_test::SameCrashTest;
use super::driver::Driver;
use super::error::{ErrorCode, Result, TriageError};
use super::executor::ToolRunner;
use super::options::TriageOptions;
use super::reduction::{
    BatchMode, BatchResult, InterestingnessTest, IrForm, IrPrinter, Trial, TrialOutcome,
};
use super::split_input::{test_batch, verify_batch};
use super::test_case::TestCase;
use crate::llvm::crash_output::stack_dump;
use crate::sys::process::Exit;
use crate::toolchain::locator::resolve_program;

/// A trial can contain many candidates, so it gets this multiple of the adaptive timeout.
const TRIAL_TIMEOUT_FACTOR: u32 = 10;

/// Accepts the inputs on which `case` crashes with the expected signature.
pub struct CrashInterestingness<'a> {
    test: &'a SameCrashTest<'a>,
    case: &'a TestCase,
    batch_mode: BatchMode,
}

impl<'a> CrashInterestingness<'a> {
    pub fn new(test: &'a SameCrashTest<'a>, case: &'a TestCase, batch_mode: BatchMode) -> Self {
        Self {
            test,
            case,
            batch_mode,
        }
    }
}

impl InterestingnessTest for CrashInterestingness<'_> {
    fn is_interesting(&self, input: &[u8]) -> Result<bool> {
        self.test.is_interesting(&self.case.with_input(input))
    }

    fn run_trial(&self, input: &[u8]) -> Result<Trial> {
        let case = self.case.with_input(input);
        let runner = self.test.runner();
        let factor = if self.test.is_hang() {
            1
        } else {
            TRIAL_TIMEOUT_FACTOR
        };
        let timeout = (self.test.compute_timeout(&case) * factor).min(runner.timeout());
        let output = runner.with_timeout(timeout).run_case(&case)?;
        let outcome = match runner.classify(&case, &output) {
            Some(crash) if self.test.expected().matches(&crash.signature) => {
                TrialOutcome::Interesting
            }
            Some(_) => TrialOutcome::OtherCrash,
            None if output.exit == Exit::Code(0) => TrialOutcome::Passed,
            None => TrialOutcome::Rejected,
        };
        if self.test.is_decided_by_one_run(&case) {
            self.test
                .record_verdict(&case, outcome == TrialOutcome::Interesting);
        }
        Ok(Trial {
            outcome,
            function: stack_dump::find_function(&output.stderr),
            stderr: output.stderr,
        })
    }

    fn get_batch_mode(&self) -> BatchMode {
        self.batch_mode
    }

    fn run_batch(&self, inputs: &[&[u8]]) -> Result<BatchResult> {
        test_batch(self.test, self.case, inputs)
    }
}

/// Accepts the inputs for which the user's script exits with status 0.
pub struct ScriptInterestingness<'a> {
    runner: ToolRunner<'a>,
    options: &'a TriageOptions,
    script: PathBuf,
    case: TestCase,
    batch_mode: BatchMode,
    verdicts: Mutex<FxHashMap<u64, bool>>,
}

impl<'a> ScriptInterestingness<'a> {
    /// Fails unless `script` accepts the input of `case` and rejects an empty file.
    pub fn new(
        runner: ToolRunner<'a>,
        options: &'a TriageOptions,
        script: &Path,
        case: &TestCase,
        batch_mode: BatchMode,
    ) -> Result<Self> {
        let path = resolve_program(&options.command.working_directory.join(script))
            .or_else(|| resolve_program(script));
        let Some(script) = path else {
            let message = format!("--test: {} is not an executable", script.display());
            return Err(ErrorCode::ToolNotFound.with_message(message));
        };
        let test = Self {
            runner,
            options,
            script,
            case: case.clone(),
            batch_mode,
            verdicts: Mutex::default(),
        };
        if !test.is_interesting(&case.input)? {
            let message = "the test script does not exit with status 0 for the original input";
            return Err(ErrorCode::NotReproduced.with_message(message));
        }
        if test.is_interesting(b"")? {
            let message = "the test script accepts an empty file; it must check the file that its last argument names";
            return Err(ErrorCode::ReduceTesterProtocol.with_message(message));
        }
        Ok(test)
    }

    pub fn with_budget(self, budget: Budget) -> Self {
        Self {
            runner: self.runner.with_budget(budget),
            ..self
        }
    }

    /// The script is the user's own, so it runs in the user's working directory.
    fn run_script(&self, input: &[u8]) -> Result<bool> {
        let executor = self.runner.executor();
        let directory = executor.create_temp_directory()?;
        let path = directory.path().join(self.case.get_input_name(INPUT_STEM));
        fs_err::write(&path, input).map_err(TriageError::from_write_error)?;
        let original = &self.options.command;
        let command = executor
            .create_command(&self.script, directory.path())
            .args(&self.options.plan.test_args)
            .arg(path)
            .envs(&original.variables)
            .env("PWD", &original.working_directory)
            .current_dir(&original.working_directory)
            .with_purpose("to test a candidate");
        Ok(self.runner.run_command(command)?.is_success())
    }
}

impl InterestingnessTest for ScriptInterestingness<'_> {
    fn is_interesting(&self, input: &[u8]) -> Result<bool> {
        let mut hasher = DefaultHasher::new();
        input.hash(&mut hasher);
        let key = hasher.finish();
        if let Some(&verdict) = self.verdicts.lock().get(&key) {
            return Ok(verdict);
        }
        let verdict = self.run_script(input)?;
        self.verdicts.lock().insert(key, verdict);
        Ok(verdict)
    }

    fn run_trial(&self, input: &[u8]) -> Result<Trial> {
        let outcome = if self.is_interesting(input)? {
            TrialOutcome::Interesting
        } else {
            TrialOutcome::Rejected
        };
        Ok(Trial {
            outcome,
            function: None,
            stderr: String::new(),
        })
    }

    fn get_batch_mode(&self) -> BatchMode {
        self.batch_mode
    }

    fn run_batch(&self, inputs: &[&[u8]]) -> Result<BatchResult> {
        verify_batch(&self.runner, &self.case, inputs)
    }
}

/// Prints inputs with the tool and the flags of a case.
pub struct DriverPrinter<'a> {
    driver: &'a dyn Driver,
    runner: ToolRunner<'a>,
    case: TestCase,
}

impl<'a> DriverPrinter<'a> {
    pub fn new(driver: &'a dyn Driver, runner: ToolRunner<'a>, case: &TestCase) -> Self {
        Self {
            driver,
            runner,
            case: case.without_passes(),
        }
    }
}

impl IrPrinter for DriverPrinter<'_> {
    fn print_ir(&self, input: &[u8], form: IrForm) -> Result<Option<Vec<u8>>> {
        self.driver
            .print_ir(&self.runner, &self.case.with_input(input), form)
    }
}
