//! Runs a program in its own process group, with a timeout and bounded output.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fmt, io};

use rustix::process::{Pid, Rlimit, Signal, getrlimit, kill_process_group, prlimit, setrlimit};

use super::cancellation::{Cancellation, format_signal};
use super::output_capture::OutputCapture;
use super::watchdog::{self, Resource};

/// How often a running program is checked for a timeout or a cancellation.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long to read output that arrives after the exit.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// A builder for one child process.
///
/// `LLVM_PROFILE_FILE` defaults to `/dev/null`, because any tool may be instrumented. The child
/// writes no core file.
#[derive(Clone, Debug)]
pub struct Command {
    program: PathBuf,
    args: Vec<OsString>,
    working_directory: Option<PathBuf>,
    /// `None` removes the variable.
    environment: BTreeMap<OsString, Option<OsString>>,
    inherits_environment: bool,
    stdin_path: Option<PathBuf>,
    timeout: Option<Duration>,
    idle_timeout: Option<Duration>,
    grace_period: Duration,
    output_limit: usize,
    stack_limit: Option<u64>,
    disables_aslr: bool,
    purpose: Option<&'static str>,
}

/// How a program terminated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    TimedOut,
    /// litguard received SIGINT or SIGTERM.
    Cancelled,
}

#[derive(Debug)]
pub struct Output {
    pub exit: Exit,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub elapsed: Duration,
}

impl Command {
    pub fn new(program: impl Into<PathBuf>) -> Self {
        let command = Self {
            program: program.into(),
            args: Vec::new(),
            working_directory: None,
            environment: BTreeMap::new(),
            inherits_environment: true,
            stdin_path: None,
            timeout: None,
            idle_timeout: None,
            grace_period: Duration::from_secs(1),
            output_limit: usize::MAX,
            stack_limit: None,
            disables_aslr: false,
            purpose: None,
        };
        command.env("LLVM_PROFILE_FILE", "/dev/null")
    }

    pub fn arg(self, arg: impl Into<OsString>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    pub fn current_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.working_directory = Some(directory.into());
        self
    }

    pub fn env(self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.envs([(name, value)])
    }

    pub fn envs(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        for (name, value) in variables {
            self.environment.insert(name.into(), Some(value.into()));
        }
        self
    }

    pub fn env_remove(mut self, name: impl Into<OsString>) -> Self {
        self.environment.insert(name.into(), None);
        self
    }

    /// Passes only the variables that are set on this builder.
    pub fn without_inherited_env(mut self) -> Self {
        self.inherits_environment = false;
        self
    }

    /// Connects a file to standard input, which is otherwise empty.
    pub fn with_stdin(mut self, path: impl Into<PathBuf>) -> Self {
        self.stdin_path = Some(path.into());
        self
    }

    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Sets the longest time without any output.
    pub fn with_idle_timeout(mut self, timeout: Duration) -> Self {
        self.idle_timeout = Some(timeout);
        self
    }

    /// Sets the time between SIGTERM and SIGKILL.
    pub fn with_grace_period(mut self, grace_period: Duration) -> Self {
        self.grace_period = grace_period;
        self
    }

    /// Keeps only the first and the last `byte_count / 2` bytes of stdout and of stderr.
    pub fn with_output_limit(mut self, byte_count: usize) -> Self {
        self.output_limit = byte_count;
        self
    }

    /// Sets the child's soft `RLIMIT_STACK`, up to the hard limit.
    pub fn with_stack_limit(mut self, byte_count: u64) -> Self {
        self.stack_limit = Some(byte_count);
        self
    }

    /// Disables address space layout randomization, if the kernel permits it.
    pub fn without_aslr(mut self) -> Self {
        self.disables_aslr = true;
        self
    }

    /// Sets the reason that `--verbose` logs, such as "to merge the profiles".
    pub fn with_purpose(mut self, purpose: &'static str) -> Self {
        self.purpose = Some(purpose);
        self
    }

    /// Runs the program until it exits, times out or is cancelled.
    pub fn run(&self, cancellation: &Cancellation) -> io::Result<Output> {
        match self.purpose {
            Some(purpose) => log::debug!("running {self} {purpose}"),
            None => log::debug!("running {self}"),
        }
        let start_time = Instant::now();
        let (stdout, stdout_writer) = io::pipe()?;
        let (stderr, stderr_writer) = io::pipe()?;
        let handle = self
            .create_expression()
            .stdout_file(stdout_writer)
            .stderr_file(stderr_writer)
            .start()
            .map_err(|error| {
                let message = format!("cannot start {}: {error}", self.program.display());
                io::Error::new(error.kind(), message)
            })?;
        let raw_pid = handle.pids()[0];
        let _cleanup_guard = watchdog::register_resource(Resource::Process(raw_pid));
        let pid = Pid::from_raw(raw_pid as i32).ok_or(io::ErrorKind::InvalidData)?;
        // Setting the limit after the start keeps the fast `posix_spawn` path. This call and those
        // of `kill_process_group` fail if the process has already exited.
        let core_limit = Rlimit {
            current: Some(0),
            maximum: Some(0),
        };
        let _ = prlimit(Some(pid), rustix::process::Resource::Core, core_limit);

        let mut capture = OutputCapture::new([stdout, stderr], self.output_limit);
        let exit = self.wait_for_exit(&handle, pid, &mut capture, cancellation);
        // Descendants can outlive the program and keep its pipes open.
        let _ = kill_process_group(pid, Signal::KILL);
        let exit = exit?;
        let drain_deadline = Instant::now() + DRAIN_TIMEOUT;
        while capture.read_ready_pipes(Duration::ZERO)? && Instant::now() < drain_deadline {}
        let [stdout, stderr] = capture.into_bytes();
        Ok(Output {
            exit,
            stdout,
            stderr,
            elapsed: start_time.elapsed(),
        })
    }

    fn wait_for_exit(
        &self,
        handle: &duct::Handle,
        pid: Pid,
        capture: &mut OutputCapture,
        cancellation: &Cancellation,
    ) -> io::Result<Exit> {
        let start_time = Instant::now();
        let mut last_output_time = start_time;
        let mut sleep_duration = Duration::from_micros(50);
        let mut termination: Option<(Exit, Instant)> = None;
        loop {
            if !capture.is_open() {
                // The pipes close shortly before the exit status is available.
                std::thread::sleep(sleep_duration);
                sleep_duration = (sleep_duration * 3 / 2).min(POLL_INTERVAL);
            } else if capture.read_ready_pipes(POLL_INTERVAL)? {
                last_output_time = Instant::now();
            }
            if let Some(output) = handle.try_wait()? {
                return Ok(match (termination, output.status.signal()) {
                    (Some((exit, _)), _) => exit,
                    (None, Some(signal)) => Exit::Signal(signal),
                    (None, None) => Exit::Code(output.status.code().unwrap_or_default()),
                });
            }
            let timed_out = self
                .timeout
                .is_some_and(|limit| start_time.elapsed() > limit)
                || self
                    .idle_timeout
                    .is_some_and(|limit| last_output_time.elapsed() > limit);
            match termination {
                Some((_, sigterm_time)) if sigterm_time.elapsed() >= self.grace_period => {
                    let _ = kill_process_group(pid, Signal::KILL);
                }
                None if timed_out || cancellation.is_requested() => {
                    let exit = if timed_out {
                        Exit::TimedOut
                    } else {
                        Exit::Cancelled
                    };
                    termination = Some((exit, Instant::now()));
                    let _ = kill_process_group(pid, Signal::TERM);
                }
                _ => {}
            }
        }
    }

    fn create_expression(&self) -> duct::Expression {
        let settings = self.clone();
        // duct looks a bare name up in PATH only if it is passed as a string.
        let expression = duct::cmd(self.program.as_os_str(), &self.args)
            .unchecked()
            .before_spawn(move |command| {
                settings.configure_child(command);
                Ok(())
            });
        let expression = match &self.working_directory {
            Some(directory) => expression.dir(directory),
            None => expression,
        };
        match &self.stdin_path {
            Some(path) => expression.stdin_path(path),
            None => expression.stdin_null(),
        }
    }

    fn configure_child(&self, command: &mut std::process::Command) {
        command.process_group(0);
        if !self.inherits_environment {
            command.env_clear();
        }
        for (name, value) in &self.environment {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if self.stack_limit.is_some() || self.disables_aslr {
            configure_address_space(command, self.stack_limit, self.disables_aslr);
        }
    }
}

#[expect(
    unsafe_code,
    reason = "both settings must be applied between fork and exec"
)]
fn configure_address_space(
    command: &mut std::process::Command,
    stack_limit: Option<u64>,
    disables_aslr: bool,
) {
    let apply_settings = move || {
        if let Some(byte_count) = stack_limit {
            let maximum = getrlimit(rustix::process::Resource::Stack).maximum;
            let current = Some(byte_count.min(maximum.unwrap_or(u64::MAX)));
            setrlimit(
                rustix::process::Resource::Stack,
                Rlimit { current, maximum },
            )?;
        }
        if disables_aslr {
            // SAFETY: `personality` takes no pointer. A seccomp policy may refuse it, in which case
            // the program runs with ASLR.
            unsafe { libc::personality(libc::ADDR_NO_RANDOMIZE as _) };
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(apply_settings) };
}

impl fmt::Display for Command {
    /// Formats the command line with shell quoting.
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.program.display())?;
        for arg in &self.args {
            let arg = arg.to_string_lossy();
            write!(
                formatter,
                " {}",
                shlex::try_quote(&arg).unwrap_or(arg.clone())
            )?;
        }
        Ok(())
    }
}

impl Output {
    pub fn is_success(&self) -> bool {
        self.exit == Exit::Code(0)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Code(code) => write!(formatter, "exited with status {code}"),
            Self::Signal(signal) => write!(formatter, "died by {}", format_signal(*signal)),
            Self::TimedOut => write!(formatter, "timed out"),
            Self::Cancelled => write!(formatter, "was cancelled"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_shell_command(script: &str) -> Command {
        Command::new("/bin/sh").args(["-c", script])
    }

    fn read_stdout(command: Command) -> String {
        String::from_utf8(command.run(&Cancellation::default()).unwrap().stdout).unwrap()
    }

    #[test]
    fn child_discards_profiles_by_default() {
        let command = create_shell_command("echo $LLVM_PROFILE_FILE $HOME");
        assert_eq!(read_stdout(command.without_inherited_env()), "/dev/null\n");
    }

    #[test]
    fn stack_limit_applies_to_child() {
        let command = create_shell_command("ulimit -s").with_stack_limit(1 << 20);
        assert_eq!(read_stdout(command), "1024\n");
    }

    #[test]
    fn timeout_terminates_child() {
        let command = create_shell_command("sleep 60").with_timeout(Duration::from_millis(1));
        assert_eq!(
            command.run(&Cancellation::default()).unwrap().exit,
            Exit::TimedOut
        );
    }
}
