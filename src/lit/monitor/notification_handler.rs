//! Handles the suspended system calls of one worker's processes.

use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::context::{MonitorContext, WorkerSettings};
use super::counter_transfer::CounterTransfer;
use super::file_observer::{FileObserver, classify_open};
use super::process_memory::{read_descriptor_path, read_path, read_u64};
use super::profile_pattern::{ProfilePattern, SlotId, create_module_key};
use super::program_start::ProgramStartHandler;
use super::seccomp::{self, Listener, Notification};
use super::syscalls::{PathArguments, Syscall, find_syscall};
use super::worker_state::{WorkerState, open_pidfd};
use crate::lit::file_access::AccessKind;
use crate::lit::observation::ProgramInspector;
use crate::sys::fs::FileIdentity;

pub struct NotificationHandler<'a> {
    listener: &'a Listener,
    settings: &'a WorkerSettings,
    state: &'a Mutex<WorkerState>,
    inspector: &'a dyn ProgramInspector,
    start_handler: ProgramStartHandler<'a>,
    files: FileObserver,
    counter_transfer: CounterTransfer,
    /// The worker's directory as `/proc` shows it.
    canonical_directory: PathBuf,
}

impl<'a> NotificationHandler<'a> {
    pub fn new(
        listener: &'a Listener,
        settings: &'a WorkerSettings,
        state: &'a Mutex<WorkerState>,
        context: &'a MonitorContext,
    ) -> io::Result<Self> {
        fs_err::create_dir_all(&settings.directory)?;
        Ok(Self {
            listener,
            settings,
            state,
            inspector: context.inspector(),
            start_handler: ProgramStartHandler::new(settings, state, context.inspector()),
            files: context.create_file_observer(),
            counter_transfer: CounterTransfer::default(),
            canonical_directory: fs_err::canonicalize(&settings.directory)?,
        })
    }

    pub fn handle_notification(&mut self, notification: &Notification) {
        let Some(syscall) = find_syscall(notification.syscall_number) else {
            return;
        };
        let Err(error) = self.handle_syscall(syscall, notification) else {
            return;
        };
        // In these cases the process has exited, or the system call fails as well.
        if !matches!(
            error.raw_os_error(),
            Some(libc::ESRCH | libc::ENOENT | libc::EFAULT)
        ) {
            let thread_id = notification.thread_id;
            log::debug!("cannot observe a system call of process {thread_id}: {error}");
            let mut state = self.state.lock();
            let test = state
                .processes
                .find_test(thread_id)
                .unwrap_or(state.current_test);
            state.processes.get_activity(test).has_unobserved_process = true;
        }
    }

    fn handle_syscall(&mut self, syscall: Syscall, notification: &Notification) -> io::Result<()> {
        let Notification {
            thread_id,
            ref args,
            ..
        } = *notification;
        let (indexes, kind) = match syscall {
            Syscall::ProgramStart => {
                if let Some(path) = self.start_handler.handle_start(thread_id)? {
                    self.record_access(thread_id, &path, AccessKind::Execute);
                }
                return Ok(());
            }
            Syscall::SetRobustList => return self.handle_thread_start(thread_id),
            Syscall::Lock => return self.handle_lock(notification),
            Syscall::SetChildHandler => return make_shell_restart_syscalls(thread_id, args[1]),
            Syscall::CreateSymlink => {
                self.files.clear_cache();
                return Ok(());
            }
            Syscall::Unobservable => {
                let mut state = self.state.lock();
                let test = state.current_test;
                state.processes.get_activity(test).has_unobserved_access = true;
                return Ok(());
            }
            Syscall::Open(indexes) => (indexes, classify_open(args[indexes.path + 1] as i32)),
            Syscall::OpenWithStructure => {
                let indexes = PathArguments {
                    directory: Some(0),
                    path: 1,
                };
                (indexes, classify_open(read_u64(thread_id, args[2])? as i32))
            }
            Syscall::Access(indexes, kind) => (indexes, kind),
            Syscall::Rename(indexes) => (indexes, AccessKind::Read),
        };
        let path = read_path(thread_id, args, indexes)?;
        self.record_access(thread_id, &path, kind);
        // Most renames replace a regular file, which leaves the cache valid.
        if matches!(syscall, Syscall::Rename(_)) && (path.is_symlink() || path.is_dir()) {
            self.files.clear_cache();
        }
        Ok(())
    }

    fn record_access(&mut self, thread_id: u32, path: &Path, kind: AccessKind) {
        if !self.settings.options.records_dependencies {
            return;
        }
        let accesses = self.files.list_accesses(path, kind);
        let mut state = self.state.lock();
        let current_test = state.current_test;
        // A daemon can work for its own test and for the current one.
        if let Some(test) = state.processes.find_test(thread_id)
            && test != current_test
        {
            state
                .processes
                .get_activity(test)
                .file_accesses
                .extend(accesses.iter().cloned());
        }
        state
            .processes
            .get_activity(current_test)
            .file_accesses
            .extend(accesses);
    }

    fn handle_thread_start(&mut self, thread_id: u32) -> io::Result<()> {
        let mut state = self.state.lock();
        // Only a main thread has a pidfd.
        if state.processes.record_thread_start(thread_id) && open_pidfd(thread_id).is_some() {
            let executable =
                FileIdentity::new(&std::fs::metadata(format!("/proc/{thread_id}/exe"))?);
            if let Some((test, parent)) = state.processes.find_fork_parent(executable) {
                state.processes.record_fork(thread_id, test, parent);
            }
        }
        Ok(())
    }

    /// The profile runtime locks its file before it merges and writes its counters.
    fn handle_lock(&mut self, notification: &Notification) -> io::Result<()> {
        let thread_id = notification.thread_id;
        let path =
            &read_descriptor_path(thread_id, notification.args[0] as i32).inspect_err(|error| {
                // A process that is not dumpable hides its descriptors, so assume that it is a profile.
                if error.kind() == io::ErrorKind::PermissionDenied {
                    self.state.lock().processes.record_profile_write(thread_id);
                }
            })?;
        let Ok(relative_path) = path.strip_prefix(&self.canonical_directory) else {
            return Ok(());
        };
        let mut state = self.state.lock();
        let pid = match state.processes.find_test(thread_id) {
            Some(_) => thread_id,
            None => read_thread_group_id(thread_id)?,
        };
        state.processes.record_profile_write(pid);
        let Some(slot) = relative_path.to_str().and_then(SlotId::parse) else {
            return Ok(());
        };
        let test = state.find_test(ProfilePattern::Pooled(slot));
        state.track_pool_writer(pid, test, slot);
        let activity = state.processes.get_activity(test);
        let module = activity
            .find_slot_program(slot)
            .and_then(|program| create_module_key(program.identity, path))
            .and_then(|key| self.inspector.find_known_module(&key));
        let files = activity.slot_files.entry(slot).or_default();
        let file = files.entry(path.clone()).or_default();
        // The runtime also calls the lock function after it has written the file.
        if file.is_written {
            return Ok(());
        }
        if let Some(module) = module
            && let Some(counts) =
                self.counter_transfer
                    .take_counts(self.listener, notification, &module)
        {
            file.copied_counts
                .get_or_insert_default()
                .merge_from(&counts);
            return Ok(());
        }
        file.is_written = true;
        // An overwrite that fails would leave a valid profile. A new file ends up truncated.
        if seccomp::has_file_size_limit(pid)? {
            std::fs::File::create(path)?;
        }
        Ok(())
    }
}

/// Adds `SA_RESTART` to the `sigaction` at `address`, if the caller is dash or BusyBox.
///
/// These shells handle `SIGCHLD` without that flag, and do not expect `stat` to be interrupted.
/// Their `wait` is unaffected, because `sigsuspend` never restarts.
fn make_shell_restart_syscalls(thread_id: u32, address: u64) -> io::Result<()> {
    let program = std::fs::read_link(format!("/proc/{thread_id}/exe"))?;
    if address != 0
        && ["dash", "busybox", "ash", "sh"]
            .iter()
            .any(|name| program.ends_with(name))
    {
        // The flags follow the handler.
        let flags_address = address.wrapping_add(8);
        let flags = read_u64(thread_id, flags_address)? | libc::SA_RESTART as u64;
        seccomp::write_memory(thread_id, flags_address, &flags.to_ne_bytes())?;
    }
    Ok(())
}

fn read_thread_group_id(thread_id: u32) -> io::Result<u32> {
    let status = String::from_utf8_lossy_owned(std::fs::read(format!("/proc/{thread_id}/status"))?);
    let field = status.lines().find_map(|line| line.strip_prefix("Tgid:"));
    field
        .and_then(|text| text.trim().parse().ok())
        .ok_or(io::ErrorKind::InvalidData.into())
}
