//! Runs `mlir-reduce` or `llvm-reduce`, with litguard as the interestingness test.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::artifact_directory::{
    ArtifactDirectory, LAST_GOOD_STEM, REDUCE_LOG, TESTER_LOG, append_line,
};
use super::budget::Budget;
use super::config::{ReducerKind, TriageConfig};
use super::context::TriageContext;
use super::crash_test::{RepeatPolicy, SameCrashTest};
use super::error::{ErrorCode, Result, TriageError};
use super::executor::{Executor, decode_and_redact};
use super::mirror::PathMirror;
use super::reduction::{Reducer, Reduction, ReductionContext, ReductionObserver};
use super::signature::Signature;
use super::test_case::TestCase;
use crate::sys::fs;
use crate::sys::process::Output;
use crate::sys::redaction::Redactor;

/// The hidden subcommand that calls [`run_tester`].
pub const TESTER_SUBCOMMAND: &str = "internal-tester";

/// The options of `mlir-reduce` end at a space, so the files have short names in its directory.
const TESTER_LINK: &str = "./tester";
const TESTER_CONFIG_FILE: &str = "tester.json";

/// What the tester needs to know. It inherits the other variables of the tool.
#[derive(Serialize, Deserialize)]
struct TesterConfig {
    /// The passes are among the flags.
    case: TestCase,
    expected: Signature,
    policy: RepeatPolicy,
    config: TriageConfig,
    mirror: PathMirror,
    log_path: PathBuf,
    last_good_path: PathBuf,
}

pub struct ExternalReducer<'a> {
    kind: ReducerKind,
    program: PathBuf,
    test: &'a SameCrashTest<'a>,
    case: &'a TestCase,
    directory: &'a ArtifactDirectory,
}

impl<'a> ExternalReducer<'a> {
    pub fn new(
        kind: ReducerKind,
        program: PathBuf,
        test: &'a SameCrashTest<'a>,
        case: &'a TestCase,
        directory: &'a ArtifactDirectory,
    ) -> Self {
        Self {
            kind,
            program,
            test,
            case,
            directory,
        }
    }

    fn write_tester_files(&self, input: &[u8], working_directory: &Path) -> Result<()> {
        let executor = self.test.runner().executor();
        let config = TesterConfig {
            case: TestCase {
                flags: self.case.get_args_without_input(),
                ..self.case.with_input([])
            },
            expected: self.test.expected().clone(),
            policy: self.test.policy(),
            config: executor.config().clone(),
            mirror: executor.mirror().clone(),
            log_path: self.directory.reserve_file(TESTER_LOG)?,
            last_good_path: self
                .directory
                .reserve_file(&self.case.get_input_name(LAST_GOOD_STEM))?,
        };
        let write_files = || {
            fs_err::write(
                working_directory.join(TESTER_CONFIG_FILE),
                serde_json::to_vec(&config)?,
            )?;
            fs_err::write(
                working_directory.join(self.case.get_input_name("start")),
                input,
            )?;
            fs_err::os::unix::fs::symlink(
                std::env::current_exe()?,
                working_directory.join(TESTER_LINK),
            )
        };
        write_files().map_err(TriageError::from_write_error)
    }

    fn run_program(&self, working_directory: &Path, budget: &Budget) -> Result<Output> {
        let tester_args = [
            TESTER_SUBCOMMAND,
            &self.kind.to_string(),
            TESTER_CONFIG_FILE,
        ]
        .map(|argument| format!("test-arg={argument}"));
        let mut args = vec![self.case.get_input_name("start")];
        if self.kind == ReducerKind::MlirReduce {
            args.push(format!(
                "-reduction-tree=traversal-mode=0 test={TESTER_LINK} {}",
                tester_args.join(" ")
            ));
            args.extend(["-o".to_owned(), self.case.get_input_name("reduced")]);
        } else {
            // Every version writes reduced.ll by default.
            args.push(format!("--test={TESTER_LINK}"));
            args.extend(tester_args.map(|argument| format!("--{argument}")));
        }
        let runner = self.test.runner().with_timeout(budget.get_remaining_time());
        let command = runner
            .executor()
            .create_command(&self.program, working_directory)
            .args(args)
            .env("LLVM_DISABLE_SYMBOLIZATION", "1")
            .with_output_limit(runner.executor().config().max_output_bytes)
            .with_purpose("to reduce the input");
        runner.run_command(command)
    }

    fn run_reduction(
        &self,
        input: &[u8],
        budget: &Budget,
        observer: &mut dyn ReductionObserver,
        reduction: &mut Reduction,
    ) -> Result<()> {
        let kind = self.kind;
        let executor = self.test.runner().executor();
        let working_directory = executor.create_temp_directory()?;
        self.write_tester_files(input, working_directory.path())?;
        let output = self.run_program(working_directory.path(), budget);

        let log = String::from_utf8_lossy_owned(read_if_exists(
            &self.directory.reserve_file(TESTER_LOG)?,
        )?);
        reduction.candidate_count = log.lines().count();
        executor.add_run_count(reduction.candidate_count);
        let mut save_checkpoint = |candidate: &[u8]| {
            reduction.iteration_count += 1;
            observer.save_checkpoint(
                candidate,
                &kind.to_string(),
                &format!("{} bytes", candidate.len()),
            )
        };
        // The tester has accepted this input, so it is valid even if the reducer failed.
        let last_good = self
            .directory
            .read_file(&self.case.get_input_name(LAST_GOOD_STEM))?;
        if last_good.len() < input.len() {
            save_checkpoint(&last_good)?;
        }

        let output = output?;
        let text = decode_and_redact(
            &[output.stdout.as_slice(), &output.stderr].concat(),
            self.directory.redactor(),
        );
        self.directory.append_log(REDUCE_LOG, &text)?;
        if let Some(error) = log.lines().find_map(|line| line.strip_prefix("error: ")) {
            return Err(
                ErrorCode::ReduceTesterProtocol.with_message(format!("the tester failed: {error}"))
            );
        }
        if !output.is_success() {
            return Err(ErrorCode::ReduceFailed.with_message(format!("{kind} {}", output.exit)));
        }
        if log.is_empty() {
            return Err(ErrorCode::ReduceTesterProtocol
                .with_message(format!("{kind} never called the tester")));
        }
        let reduced = read_if_exists(
            &working_directory
                .path()
                .join(self.case.get_input_name("reduced")),
        )?;
        if !self
            .test
            .verify_case(&self.case.with_input(reduced.as_slice()))?
        {
            let message = format!("the result of {kind} does not reproduce the crash");
            return Err(ErrorCode::ReduceUnstable.with_message(message));
        }
        // llvm-reduce prints attributes and comments that can make its simpler result longer.
        if kind == ReducerKind::LlvmReduce || reduced.len() < last_good.len() {
            save_checkpoint(&reduced)?;
        }
        Ok(())
    }
}

impl Reducer for ExternalReducer<'_> {
    fn reduce(
        &self,
        input: &[u8],
        context: ReductionContext,
        observer: &mut dyn ReductionObserver,
    ) -> Reduction {
        let mut reduction = Reduction::default();
        reduction.error = self
            .run_reduction(input, context.budget, observer, &mut reduction)
            .err();
        reduction
    }
}

fn read_if_exists(path: &Path) -> Result<Vec<u8>> {
    match fs_err::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        result => result.map_err(TriageError::from_write_error),
    }
}

/// Tests the candidate at `candidate_path`, and logs the verdict. An error counts as uninteresting.
pub fn run_tester(
    config_path: &Path,
    candidate_path: &Path,
    context: &TriageContext,
) -> anyhow::Result<bool> {
    let config: TesterConfig = serde_json::from_slice(&fs_err::read(config_path)?)?;
    let redactor = Redactor::with_variables(&config.case.environment.variables);
    let verdict = test_candidate(&config, candidate_path, context, &redactor);
    let line = match &verdict {
        Ok(true) => "interesting".to_owned(),
        Ok(false) => "not interesting".to_owned(),
        Err(error) => format!("error: {error:#}"),
    };
    append_line(&config.log_path, &redactor.redact(&line))?;
    Ok(verdict.unwrap_or(false))
}

fn test_candidate(
    config: &TesterConfig,
    candidate_path: &Path,
    context: &TriageContext,
    redactor: &Redactor,
) -> anyhow::Result<bool> {
    let variables = context.process_variables().clone();
    let executor = Executor::new(&config.config, context.symbolizer(), redactor, variables)?;
    let executor = executor.with_mirror(config.mirror.clone());
    let budget = Budget::new(
        "max-total-ms",
        config.config.max_total_ms,
        context.cancellation().clone(),
    );
    let test = SameCrashTest::new(
        executor.create_runner(budget),
        config.expected.clone(),
        None,
        config.policy,
        None,
    );
    let case = config.case.with_input(fs_err::read(candidate_path)?);
    let is_interesting = test.verify_case(&case)?;
    if is_interesting && fs_err::metadata(&config.last_good_path)?.len() > case.input.len() as u64 {
        fs::write_atomically(&config.last_good_path, redactor.redact_bytes(&case.input))?;
    }
    Ok(is_interesting)
}
