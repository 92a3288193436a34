//! Runs test cases, each in a temporary working directory of its own.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};

use super::artifact_directory::INPUT_STEM;
use super::budget::{Budget, convert_milliseconds};
use super::classify::{Crash, CrashClassifier};
use super::config::TriageConfig;
use super::error::{ErrorCode, Result, TriageError};
use super::mirror::PathMirror;
use super::test_case::{InputMode, TestCase};
use crate::llvm::crash_output::decode_output;
use crate::sys::fs::TempDirectory;
use crate::sys::process::{Command, Exit, Output};
use crate::sys::redaction::Redactor;
use crate::toolchain::symbolizer::Symbolizer;

/// The file in the working directory whose content a run returns.
pub const OUTPUT_FILE: &str = "litguard-output";

/// Of a longer output, only the start and the end are kept.
const OUTPUT_LIMIT_BYTES: usize = 16 << 20;

/// Starts the processes of one triage, and counts them.
pub struct Executor<'a> {
    config: &'a TriageConfig,
    symbolizer: &'a Symbolizer,
    redactor: &'a Redactor,
    /// The variables that the tool inherits from litguard.
    inherited_variables: BTreeMap<String, String>,
    mirror: PathMirror,
    temp_directory: TempDirectory,
    run_count: AtomicUsize,
}

/// An executor with the limits for a series of runs.
#[derive(Clone)]
pub struct ToolRunner<'a> {
    executor: &'a Executor<'a>,
    budget: Budget,
    timeout: Duration,
    idle_timeout: Option<Duration>,
    extra_stack_bytes: u64,
    input_stem: &'static str,
    /// A launcher script, and the executable to run instead of it.
    launcher_bypass: Option<(PathBuf, PathBuf)>,
}

/// One finished run.
#[derive(Clone)]
pub struct ToolOutput {
    /// `TimedOut` refers to the timeout of the run, never to the budget.
    pub exit: Exit,
    pub stdout: Vec<u8>,
    /// Decoded and redacted.
    pub stderr: String,
    pub elapsed: Duration,
    /// The content of [`OUTPUT_FILE`], if the tool wrote it and exited with status 0.
    pub output_file: Option<Vec<u8>>,
}

impl<'a> Executor<'a> {
    pub fn new(
        config: &'a TriageConfig,
        symbolizer: &'a Symbolizer,
        redactor: &'a Redactor,
        inherited_variables: BTreeMap<String, String>,
    ) -> Result<Self> {
        Ok(Self {
            config,
            symbolizer,
            redactor,
            inherited_variables,
            mirror: PathMirror::default(),
            temp_directory: TempDirectory::new().map_err(TriageError::from_file_error)?,
            run_count: AtomicUsize::new(0),
        })
    }

    /// Makes every run use copies of `paths`.
    pub fn with_external_paths(self, paths: &[PathBuf]) -> Result<Self> {
        let mirror = PathMirror::create(paths, self.temp_directory.path());
        Ok(self.with_mirror(mirror.map_err(TriageError::from_write_error)?))
    }

    pub fn with_mirror(self, mirror: PathMirror) -> Self {
        Self { mirror, ..self }
    }

    pub fn config(&self) -> &'a TriageConfig {
        self.config
    }

    pub fn mirror(&self) -> &PathMirror {
        &self.mirror
    }

    pub fn get_run_count(&self) -> usize {
        self.run_count.load(Ordering::Relaxed)
    }

    /// Counts runs of the tool that another process started.
    pub fn add_run_count(&self, count: usize) {
        self.run_count.fetch_add(count, Ordering::Relaxed);
    }

    /// Creates a directory that is deleted when the result is dropped.
    pub fn create_temp_directory(&self) -> Result<tempfile::TempDir> {
        let directory = tempfile::Builder::new()
            .prefix("run-")
            .tempdir_in(self.temp_directory.path());
        directory.map_err(TriageError::from_write_error)
    }

    /// Returns a runner with the configured timeout.
    pub fn create_runner(&'a self, budget: Budget) -> ToolRunner<'a> {
        ToolRunner {
            executor: self,
            budget,
            timeout: self.config.get_timeout(),
            idle_timeout: None,
            extra_stack_bytes: 0,
            input_stem: INPUT_STEM,
            launcher_bypass: None,
        }
    }

    /// Creates a command with the inherited variables, whose temporary files go to `directory`.
    pub fn create_command(&self, program: &Path, directory: &Path) -> Command {
        Command::new(program)
            .without_inherited_env()
            .envs(&self.inherited_variables)
            .env("LLVM_PROFILE_FILE", "/dev/null")
            .env("TMPDIR", directory)
            .env("PWD", directory)
            .current_dir(directory)
            .with_grace_period(convert_milliseconds(self.config.grace_ms))
            .with_output_limit(OUTPUT_LIMIT_BYTES)
    }
}

impl<'a> ToolRunner<'a> {
    pub fn executor(&self) -> &'a Executor<'a> {
        self.executor
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub fn with_budget(&self, budget: Budget) -> Self {
        Self {
            budget,
            ..self.clone()
        }
    }

    /// Allows a few more runs, without which an expired budget would leave no verified result.
    pub fn extend_budget(&self) -> Self {
        self.with_budget(
            self.budget
                .extend_to(self.timeout * 4 + Duration::from_secs(1)),
        )
    }

    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self {
            timeout,
            ..self.clone()
        }
    }

    /// Sets the longest time without any output.
    pub fn with_idle_timeout(&self, timeout: Duration) -> Self {
        Self {
            idle_timeout: Some(timeout),
            ..self.clone()
        }
    }

    pub fn with_extra_stack(&self, extra_stack_bytes: u64) -> Self {
        Self {
            extra_stack_bytes,
            ..self.clone()
        }
    }

    pub fn with_input_stem(&self, input_stem: &'static str) -> Self {
        Self {
            input_stem,
            ..self.clone()
        }
    }

    /// Runs `executable` wherever a test case names `launcher`.
    pub fn with_launcher_bypass(&self, launcher: PathBuf, executable: PathBuf) -> Self {
        Self {
            launcher_bypass: Some((launcher, executable)),
            ..self.clone()
        }
    }

    pub fn run_case(&self, case: &TestCase) -> Result<ToolOutput> {
        let directory = self.executor.create_temp_directory()?;
        let input_name = case.get_input_name(self.input_stem);
        write_files(case, &input_name, directory.path()).map_err(TriageError::from_write_error)?;
        let output =
            self.run_command(self.create_tool_command(case, &input_name, directory.path()))?;
        let output_file = match fs_err::read(directory.path().join(OUTPUT_FILE)) {
            Ok(content) => output.is_success().then_some(content),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(TriageError::from_write_error(error)),
        };
        Ok(ToolOutput {
            exit: output.exit,
            stderr: decode_and_redact(&output.stderr, self.executor.redactor),
            stdout: output.stdout,
            elapsed: output.elapsed,
            output_file,
        })
    }

    /// Runs a command that writes to [`OUTPUT_FILE`], and returns that file if it succeeds.
    pub fn run_for_output(&self, case: &TestCase) -> Result<Option<Vec<u8>>> {
        Ok(self.run_case(case)?.output_file)
    }

    pub fn classify(&self, case: &TestCase, output: &ToolOutput) -> Option<Crash> {
        let classifier = CrashClassifier::new(self.executor.config, self.executor.symbolizer);
        classifier.classify(&case.program, output.exit, &output.stderr)
    }

    /// Runs `command` within the timeout and the budget.
    pub fn run_command(&self, mut command: Command) -> Result<Output> {
        self.budget.check()?;
        command = command.with_timeout(self.timeout.min(self.budget.get_remaining_time()));
        if let Some(timeout) = self.idle_timeout {
            command = command.with_idle_timeout(timeout);
        }
        self.executor.add_run_count(1);
        let output = command
            .run(self.budget.cancellation())
            .map_err(convert_spawn_error)?;
        if matches!(output.exit, Exit::TimedOut | Exit::Cancelled) {
            self.budget.check()?;
        }
        Ok(output)
    }

    fn create_tool_command(&self, case: &TestCase, input_name: &str, directory: &Path) -> Command {
        let executor = self.executor;
        let environment = &case.environment;
        let program = match &self.launcher_bypass {
            Some((launcher, executable)) if *launcher == case.program => executable,
            _ => &case.program,
        };
        let mut command = if environment.limit_commands.is_empty() {
            executor.create_command(program, directory)
        } else {
            let script = format!(
                "{}; exec \"$0\" \"$@\"",
                environment.limit_commands.join("; ")
            );
            executor
                .create_command("/bin/sh".as_ref(), directory)
                .args(["-c", &script])
                .arg(program)
        };
        let args = case.get_args(input_name);
        command = command
            .args(
                args.iter()
                    .map(|argument| executor.mirror.replace_paths(argument)),
            )
            .envs(&environment.hidden_variables)
            .envs(&environment.variables)
            // The tool can print the whole input several times.
            .with_output_limit(OUTPUT_LIMIT_BYTES + 8 * case.input.len());
        if case.input_mode == InputMode::Stdin {
            command = command.with_stdin(directory.join(input_name));
        }
        if environment.disables_aslr {
            command = command.without_aslr();
        }
        if self.extra_stack_bytes > 0
            && let Some(limit) = getrlimit(Resource::Stack).current
        {
            command = command.with_stack_limit(limit.saturating_add(self.extra_stack_bytes));
        }
        disable_symbolization(command, &environment.variables)
    }
}

/// Decodes the output of a tool. Removing escape sequences can split or join a secret, so the text
/// is redacted before and after.
pub fn decode_and_redact(bytes: &[u8], redactor: &Redactor) -> String {
    let bytes = redactor.redact_bytes(bytes);
    let text = decode_output(&bytes);
    if text.len() == bytes.len() {
        text
    } else {
        redactor.redact(&text).into_owned()
    }
}

/// Makes a crashing tool print its frames as modules and offsets, which takes no time.
fn disable_symbolization(mut command: Command, variables: &BTreeMap<String, String>) -> Command {
    command = command
        .env_remove("LLVM_DISABLE_SYMBOLIZATION")
        .env_remove("LLVM_ENABLE_SYMBOLIZER_MARKUP");
    if let Ok(litguard) = std::env::current_exe() {
        command = command.env("LLVM_SYMBOLIZER_PATH", litguard);
    }
    let sanitizers = [
        ("ASAN_OPTIONS", ""),
        ("MSAN_OPTIONS", ""),
        ("UBSAN_OPTIONS", ":print_stacktrace=1"),
        ("TSAN_OPTIONS", ":stack_trace_format=DEFAULT"),
    ];
    // A suppression matches on names. One runtime can read several of these variables.
    let needs_names = variables
        .values()
        .any(|options| options.contains("suppressions"));
    for (name, extra_options) in sanitizers {
        let options = variables.get(name).map_or_default(String::as_str);
        let symbolize = u8::from(needs_names);
        command = command.env(
            name,
            format!("{options}:log_path=stderr:symbolize={symbolize}{extra_options}"),
        );
    }
    command
}

fn write_files(case: &TestCase, input_name: &str, directory: &Path) -> io::Result<()> {
    for attachment in case.attachments.iter() {
        let path = directory.join(&attachment.path);
        let Some(content) = &attachment.content else {
            fs_err::create_dir_all(path)?;
            continue;
        };
        fs_err::create_dir_all(path.parent().unwrap_or(directory))?;
        fs_err::write(&path, content)?;
        if attachment.is_executable {
            fs_err::set_permissions(path, Permissions::from_mode(0o755))?;
        }
    }
    if case.input_mode != InputMode::None {
        fs_err::write(directory.join(input_name), &case.input)?;
    }
    Ok(())
}

/// Distinguishes a program that cannot be executed from a lack of system resources.
fn convert_spawn_error(error: io::Error) -> TriageError {
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::OutOfMemory | io::ErrorKind::StorageFull => {
            TriageError::from_write_error(error)
        }
        _ => ErrorCode::ToolNotFound.with_message(error),
    }
}
