//! Lists and terminates the descendants of a process.
//!
//! A process group is not sufficient: ninja, bash and daemons start groups of their own. Errors
//! about a single process are ignored here, because it can exit at any time.

use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

/// How long to wait after SIGKILL. A process in uninterruptible sleep survives it.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);

struct ProcessEntry {
    pid: u32,
    parent_pid: u32,
}

/// Makes this process the parent of its orphaned descendants, so that [`list_descendants`] still
/// finds them.
pub fn adopt_orphans() {
    if let Err(error) = rustix::process::set_child_subreaper(Some(rustix::process::getpid())) {
        log::debug!("cannot become a subreaper: {error}");
    }
}

/// Reaps the adopted orphans that have exited, because a test may wait for its daemon to
/// disappear. Orphans become children of the main thread, as are `excluded_pids`.
pub fn reap_orphans(excluded_pids: &[u32]) {
    let path = format!("/proc/self/task/{}/children", std::process::id());
    for field in std::fs::read_to_string(path)
        .unwrap_or_default()
        .split_whitespace()
    {
        if let Ok(pid) = field.parse::<u32>()
            && !excluded_pids.contains(&pid)
            && let Some(pid) = Pid::from_raw(pid as i32)
        {
            let _ = waitpid(Some(pid), WaitOptions::NOHANG);
        }
    }
}

/// Returns `None` for a zombie, and for an entry of `/proc` that is not a process.
fn read_process_entry(entry: std::fs::DirEntry) -> Option<ProcessEntry> {
    let pid = entry.file_name().to_str()?.parse().ok()?;
    let stat = std::fs::read(entry.path().join("stat")).ok()?;
    // The format is "PID (NAME) STATE PARENT ...", and NAME can contain any byte.
    let name_end = memchr::memrchr(b')', &stat)?;
    let mut fields = str::from_utf8(&stat[name_end + 1..])
        .ok()?
        .split_whitespace();
    if fields.next()? == "Z" {
        return None;
    }
    Some(ProcessEntry {
        pid,
        parent_pid: fields.next()?.parse().ok()?,
    })
}

/// Lists the live processes among `root_pids`, followed by all their live descendants.
pub fn list_descendants(root_pids: &[u32]) -> Vec<u32> {
    let roots: FxHashSet<u32> = root_pids.iter().copied().collect();
    let mut pids = Vec::new();
    let mut children = FxHashMap::<u32, Vec<u32>>::default();
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    for process in entries.filter_map(read_process_entry) {
        if roots.contains(&process.pid) {
            pids.push(process.pid);
        } else {
            children
                .entry(process.parent_pid)
                .or_default()
                .push(process.pid);
        }
    }
    let mut index = 0;
    while let Some(pid) = pids.get(index) {
        pids.extend(children.remove(pid).unwrap_or_default());
        index += 1;
    }
    pids
}

/// Returns the value that the environment variable `name` had when the process started.
pub fn read_environment_variable(pid: u32, name: &str) -> Option<String> {
    let environment = std::fs::read(format!("/proc/{pid}/environ")).ok()?;
    let value = environment
        .split(|&byte| byte == 0)
        .find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    Some(String::from_utf8_lossy(value).into_owned())
}

pub fn send_signal(pid: u32, signal: Signal) {
    if let Some(pid) = Pid::from_raw(pid as i32) {
        let _ = kill_process(pid, signal);
    }
}

/// Sends SIGTERM to `root_pids` and their descendants, and SIGKILL after `grace_period`.
pub fn terminate_tree(root_pids: &[u32], grace_period: Duration) {
    let mut live_pids = list_descendants(root_pids);
    for &pid in &live_pids {
        send_signal(pid, Signal::TERM);
    }
    let start_time = Instant::now();
    while !live_pids.is_empty() && start_time.elapsed() < grace_period + KILL_TIMEOUT {
        std::thread::sleep(Duration::from_millis(5));
        live_pids = list_descendants(&live_pids);
        if start_time.elapsed() >= grace_period {
            for &pid in &live_pids {
                send_signal(pid, Signal::KILL);
            }
        }
    }
}
