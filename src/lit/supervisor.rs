//! Runs the wrapped command, from its start to the exit of its last process.

use std::ffi::OsString;
use std::os::unix::net::UnixListener;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use itertools::Itertools;

use super::event_server::EventServer;
use super::handler::EventHandler;
use super::monitor::{LeakedProcess, MonitorOptions, PROFILE_VARIABLES};
use super::plugin::{PluginSettings, SessionDirectory};
use crate::sys::cancellation::Cancellation;
use crate::sys::fs::TempDirectory;
use crate::sys::process::Exit;
use crate::sys::watchdog::Resource;
use crate::sys::{process_tree, watchdog};

/// How long a test's daemon may keep running after the command has exited.
const LEAK_TIMEOUT: Duration = Duration::from_secs(5);
/// The time between SIGTERM and SIGKILL.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// `sun_path` has 108 bytes.
const MAX_SOCKET_PATH_LENGTH: usize = 100;

/// Runs `command` on litguard's own terminal, and passes the events of each lit to `handler`.
pub fn supervise_command(
    command: &[OsString],
    directory: &SessionDirectory,
    options: MonitorOptions,
    handler: &dyn EventHandler,
    cancellation: &Cancellation,
) -> Result<Exit> {
    let mut socket_path = directory.path().join("socket");
    let mut socket_directory = None;
    if socket_path.as_os_str().len() > MAX_SOCKET_PATH_LENGTH {
        let short_directory = TempDirectory::new_in(Path::new("/tmp"))?;
        socket_path = socket_directory.insert(short_directory).join("socket");
    }
    let listener = UnixListener::bind(&socket_path)
        .with_context(|| format!("cannot listen on {}", socket_path.display()))?;
    let variables = directory.configure_plugin(&PluginSettings::Run {
        socket_path: &socket_path,
        crash_directory: &directory.path().join("crashes"),
        records_dependencies: options.records_dependencies,
    })?;
    let (stop_reader, stop_writer) = std::io::pipe()?;
    let server = EventServer::new(handler, directory.path(), options, stop_reader);

    process_tree::adopt_orphans();
    let child = start_command(command, variables)?;
    let _cleanup_guard = watchdog::register_resource(Resource::Process(child.pids()[0]));
    let (exit, leaked_processes) = std::thread::scope(|scope| {
        scope.spawn(|| server.accept_connections(listener, scope));
        let exit = wait_for_exit(&child, &server, cancellation);
        let leaked_processes = terminate_leaked_processes(directory.path(), cancellation);
        drop(stop_writer);
        server.drain_connections(GRACE_PERIOD);
        (exit, leaked_processes)
    });
    server.deliver_late_observations(&leaked_processes);
    exit
}

fn start_command(
    command: &[OsString],
    variables: impl IntoIterator<Item = (&'static str, OsString)>,
) -> Result<duct::Handle> {
    let (program, args) = command.split_first().context("the command is empty")?;
    log::debug!(
        "running {} with the lit plugin",
        command.iter().map(|word| word.display()).format(" ")
    );
    let mut expression = duct::cmd(program, args).unchecked();
    for (name, value) in variables {
        expression = expression.env(name, value);
    }
    expression.start().with_context(|| {
        format!(
            "cannot start {}; check that it is installed and on PATH",
            program.display()
        )
    })
}

fn wait_for_exit(
    child: &duct::Handle,
    server: &EventServer,
    cancellation: &Cancellation,
) -> Result<Exit> {
    loop {
        let output = child.wait_timeout(POLL_INTERVAL)?;
        if cancellation.is_requested() {
            process_tree::terminate_tree(&watchdog::list_supervised_processes(), GRACE_PERIOD);
            // Processes that were orphaned by the first pass have become children of this one.
            process_tree::terminate_tree(&watchdog::list_supervised_processes(), GRACE_PERIOD);
            return Ok(Exit::Cancelled);
        }
        if let Some(output) = output {
            return Ok(match output.status.signal() {
                Some(signal) => Exit::Signal(signal),
                None => Exit::Code(output.status.code().unwrap_or_default()),
            });
        }
        process_tree::reap_orphans(&child.pids());
        server.interrupt_stalled_lits();
    }
}

/// Waits up to [`LEAK_TIMEOUT`] for the processes that tests left running, and returns those that
/// it had to terminate.
fn terminate_leaked_processes(directory: &Path, cancellation: &Cancellation) -> Vec<LeakedProcess> {
    let deadline = Instant::now() + LEAK_TIMEOUT;
    let mut processes = find_leaked_processes(directory);
    while !processes.is_empty() && Instant::now() < deadline && !cancellation.is_requested() {
        std::thread::sleep(POLL_INTERVAL);
        processes = find_leaked_processes(directory);
    }
    if !processes.is_empty() {
        let pids = processes.iter().map(|process| process.pid).collect_vec();
        process_tree::terminate_tree(&pids, GRACE_PERIOD);
    }
    processes
}

/// Finds the processes whose profile pattern is below `directory`. That excludes the daemons of
/// the build, such as a compiler cache.
fn find_leaked_processes(directory: &Path) -> Vec<LeakedProcess> {
    let mut processes = Vec::new();
    for pid in watchdog::list_supervised_processes() {
        for name in PROFILE_VARIABLES {
            if let Some(profile_pattern) = process_tree::read_environment_variable(pid, name)
                && Path::new(&profile_pattern).starts_with(directory)
            {
                processes.push(LeakedProcess {
                    pid,
                    profile_pattern,
                });
            }
        }
    }
    processes
}
