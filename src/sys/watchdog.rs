//! A second process that cleans up if litguard is killed.
//!
//! litguard registers each child process and temporary directory through a pipe. When the pipe
//! closes, the watchdog terminates or deletes every resource that is still registered. There is one
//! watchdog per process, so the pipe is a global.

use std::io::{self, BufRead, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::process_tree;

/// The hidden subcommand that calls [`serve_requests`].
pub const SUBCOMMAND: &str = "internal-watchdog";
const GRACE_PERIOD: Duration = Duration::from_millis(200);

static CONNECTION: OnceLock<Connection> = OnceLock::new();

struct Connection {
    pipe: Mutex<PipeWriter>,
    pid: u32,
}

/// Something that must not outlive litguard.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Resource {
    Process(u32),
    Directory(PathBuf),
}

#[derive(Serialize, Deserialize)]
enum Request {
    Register(Resource),
    Release(Resource),
}

/// Releases its resource when it is dropped.
pub struct CleanupGuard(Resource);

impl Drop for CleanupGuard {
    fn drop(&mut self) {
        send_request(&Request::Release(self.0.clone()));
    }
}

/// Starts the watchdog, unless it is running. Before that, [`register_resource`] has no effect.
pub fn start_watchdog() -> io::Result<()> {
    if CONNECTION.get().is_some() {
        return Ok(());
    }
    let (reader, writer) = io::pipe()?;
    let handle = duct::cmd(std::env::current_exe()?, [SUBCOMMAND])
        .stdin_file(reader)
        .stdout_null()
        .stderr_null()
        // The watchdog must survive a SIGKILL to litguard's process group.
        .before_spawn(|command| {
            command.process_group(0);
            Ok(())
        })
        .start()?;
    CONNECTION.get_or_init(|| Connection {
        pipe: Mutex::new(writer),
        pid: handle.pids()[0],
    });
    Ok(())
}

/// Lists the live descendants of this process, except the watchdog.
pub fn list_supervised_processes() -> Vec<u32> {
    let own_pid = std::process::id();
    let watchdog_pid = CONNECTION.get().map(|connection| connection.pid);
    let mut pids = process_tree::list_descendants(&[own_pid]);
    pids.retain(|&pid| pid != own_pid && Some(pid) != watchdog_pid);
    pids
}

pub fn register_resource(resource: Resource) -> CleanupGuard {
    send_request(&Request::Register(resource.clone()));
    CleanupGuard(resource)
}

fn send_request(request: &Request) {
    let Some(connection) = CONNECTION.get() else {
        return;
    };
    let result = serde_json::to_string(request)
        .map_err(io::Error::from)
        .and_then(|line| connection.pipe.lock().write_all((line + "\n").as_bytes()));
    if let Err(error) = result {
        log::debug!("cannot send a request to the watchdog: {error}");
    }
}

/// The main loop of the watchdog process.
pub fn serve_requests() {
    let mut resources = Vec::new();
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        match serde_json::from_str(&line) {
            Ok(Request::Register(resource)) => resources.push(resource),
            Ok(Request::Release(resource)) => resources.retain(|other| *other != resource),
            // The last line is truncated if litguard was killed while writing it.
            Err(_) => break,
        }
    }
    let mut pids = Vec::new();
    let mut directories = Vec::new();
    for resource in resources {
        match resource {
            Resource::Process(pid) => pids.push(pid),
            Resource::Directory(path) => directories.push(path),
        }
    }
    if !pids.is_empty() {
        process_tree::terminate_tree(&pids, GRACE_PERIOD);
    }
    for directory in directories {
        // No process is left to receive an error.
        let _ = std::fs::remove_dir_all(directory);
    }
}
