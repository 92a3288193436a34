//! Turns the processes and the profile files of one worker into an observation for each test.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, PipeReader};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use rustix::process::{Pid, test_kill_process};

use super::context::{MonitorContext, WorkerSettings};
use super::notification_handler::NotificationHandler;
use super::process_table::{Destination, InstrumentedProcess, SlotFile, TestActivity};
use super::profile_directory::{ProcessDirectory, list_process_directories, parse_writer_pid};
use super::profile_pattern::{ProfilePattern, SlotId, TestSequence, create_module_key};
use super::program::Program;
use super::seccomp::{self, Listener};
use super::worker_state::WorkerState;
use crate::lit::events::LitTestId;
use crate::lit::observation::{MissingProfile, MissingReason, TestObservation, WrittenProfile};

/// A process that outlived the wrapped command.
pub struct LeakedProcess {
    pub pid: u32,
    /// Its value of `LLVM_PROFILE_FILE`.
    pub profile_pattern: String,
}

pub struct WorkerMonitor {
    settings: WorkerSettings,
    state: Mutex<WorkerState>,
    /// Indexed by [`TestSequence`].
    ended_tests: Mutex<Vec<EndedTest>>,
    is_attached: AtomicBool,
    has_run_ended: AtomicBool,
}

#[derive(Clone, Copy)]
struct EndedTest {
    id: LitTestId,
    is_monitored: bool,
}

/// The files that one process and its forked children have opened in a slot.
#[derive(Default)]
struct SlotUsage {
    files: Vec<PathBuf>,
    /// Those of `files` that the handler does not receive.
    unwritten_files: Vec<PathBuf>,
    program: Option<Program>,
    is_reusable: bool,
}

impl WorkerMonitor {
    pub fn new(context: &MonitorContext) -> Self {
        Self {
            settings: context.create_worker_settings(),
            state: Mutex::default(),
            ended_tests: Mutex::default(),
            is_attached: AtomicBool::new(false),
            has_run_ended: AtomicBool::new(false),
        }
    }

    /// Enables the handling of notifications, if the memory of the worker `pid` is readable.
    pub fn attach(&self, pid: u32) -> io::Result<()> {
        // The kernel checks the permission before the address.
        match seccomp::read_memory(pid, 0, &mut [0]) {
            Err(error) if error.raw_os_error() != Some(libc::EFAULT) => return Err(error),
            _ => self.is_attached.store(true, Ordering::Relaxed),
        }
        Ok(())
    }

    /// Answers notifications until the worker and its descendants have exited, or `stop_pipe` is
    /// readable.
    pub fn serve_listener(
        &self,
        descriptor: OwnedFd,
        stop_pipe: &PipeReader,
        context: &MonitorContext,
    ) -> io::Result<()> {
        let listener = Listener::new(descriptor);
        // The processes must be resumed even if they cannot be observed.
        let mut handler = NotificationHandler::new(&listener, &self.settings, &self.state, context);
        while let Some(notification) = listener.receive(stop_pipe)? {
            if let Ok(handler) = &mut handler
                && self.is_attached.load(Ordering::Relaxed)
            {
                handler.handle_notification(&notification);
            }
            listener.resume(&notification)?;
        }
        handler.map(drop)
    }

    /// Returns the value of `LLVM_PROFILE_FILE` for the worker's next test.
    pub fn get_profile_pattern(&self) -> String {
        let pattern = ProfilePattern::PerProcess(self.state.lock().current_test);
        format!("{}/{}", self.settings.directory.display(), pattern.format())
    }

    pub fn end_test(&self, id: LitTestId, has_unfiltered_process: bool) {
        let is_monitored = self.is_attached.load(Ordering::Relaxed) && !has_unfiltered_process;
        self.ended_tests.lock().push(EndedTest { id, is_monitored });
        let mut state = self.state.lock();
        let test = state.current_test;
        state.processes.get_activity(test);
        state.current_test.0 += 1;
    }

    /// Makes the next delivery include every remaining profile.
    pub fn end_run(&self, leaked_processes: &[LeakedProcess]) -> io::Result<()> {
        self.has_run_ended.store(true, Ordering::Relaxed);
        let mut state = self.state.lock();
        for process in leaked_processes {
            let value = process.profile_pattern.as_bytes();
            if let Some(pattern) = ProfilePattern::parse_below(value, &self.settings.directory) {
                let test = state.find_test(pattern);
                state
                    .processes
                    .get_activity(test)
                    .leaked_pids
                    .push(process.pid);
            }
        }
        if self.settings.directory.exists() {
            for entry in fs_err::read_dir(&self.settings.directory)? {
                if let Some(test) = entry?.file_name().to_str().and_then(TestSequence::parse) {
                    state.processes.get_activity(test);
                }
            }
        }
        Ok(())
    }

    /// Calls `deliver` for each ended test whose instrumented processes have all exited.
    pub fn deliver_observations(
        &self,
        deliver: &mut dyn FnMut(LitTestId, TestObservation),
    ) -> io::Result<()> {
        let tests = {
            let mut state = self.state.lock();
            state.processes.retain_processes(|pid| self.is_alive(pid));
            state.check_pool_writers();
            state.processes.list_tests_before(state.current_test)
        };
        let mut result = Ok(());
        for test in tests {
            let path = self.settings.directory.join(test.to_directory_name());
            let directories = list_process_directories(&path).unwrap_or_else(|error| {
                result = Err(error);
                Vec::new()
            });
            let mut pids = directories.iter().filter_map(|directory| directory.pid);
            let mut state = self.state.lock();
            if !state.processes.has_live_process(test) && !pids.any(|pid| self.is_alive(pid)) {
                let mut activity = state.processes.take_activity(test);
                drop(state);
                if activity.has_unobserved_process {
                    result = result.and(self.add_unobserved_slot_files(&mut activity));
                }
                self.deliver_observation(test, activity, &directories, deliver);
            }
        }
        result
    }

    /// Finds the files of processes whose descriptors were not readable.
    fn add_unobserved_slot_files(&self, activity: &mut TestActivity) -> io::Result<()> {
        let slots: BTreeSet<SlotId> = activity
            .processes
            .iter()
            .filter_map(InstrumentedProcess::find_written_slot)
            .collect();
        for entry in fs_err::read_dir(fs_err::canonicalize(&self.settings.directory)?)? {
            let entry = entry?;
            if let Some(slot) = entry.file_name().to_str().and_then(SlotId::parse)
                && slots.contains(&slot)
            {
                let files = activity.slot_files.entry(slot).or_default();
                let file = files.entry(entry.path()).or_default();
                // A process whose counts were copied can leave an empty file.
                file.is_written |= file.copied_counts.is_none() || entry.metadata()?.len() > 0;
            }
        }
        Ok(())
    }

    fn deliver_observation(
        &self,
        test: TestSequence,
        mut activity: TestActivity,
        directories: &[ProcessDirectory],
        deliver: &mut dyn FnMut(LitTestId, TestObservation),
    ) {
        let EndedTest { id, is_monitored } = self.ended_tests.lock()[test.0 as usize];
        let is_monitored = is_monitored && !activity.has_unobserved_process;
        let slots = list_slot_usages(&activity);
        let mut observation = TestObservation {
            missing_profiles: activity.list_missing_profiles(),
            is_monitored,
            is_final: is_monitored
                || !slots.is_empty()
                || self.has_run_ended.load(Ordering::Relaxed),
            ..TestObservation::default()
        };
        for (id, files) in std::mem::take(&mut activity.slot_files) {
            add_slot_files(&mut observation, &slots[&id], files);
        }
        add_process_directories(&mut observation, &activity, directories);
        observation.executed_programs = activity.executed_programs.into_iter().collect();
        if self.settings.options.records_dependencies
            && is_monitored
            && !activity.has_unobserved_access
        {
            observation.file_accesses = Some(activity.file_accesses.into_iter().collect());
        }
        deliver(id, observation);

        for directory in directories {
            // This fails if a file is left, which `end_run` then finds.
            let _ = std::fs::remove_dir(&directory.path);
        }
        self.release_slots(slots);
    }

    fn release_slots(&self, slots: BTreeMap<SlotId, SlotUsage>) {
        let mut unused_files = Vec::new();
        let mut state = self.state.lock();
        for (id, usage) in slots {
            if usage.is_reusable {
                // The handler can have removed the file.
                let get_size =
                    |path: &PathBuf| path.metadata().map_or(0, |metadata| metadata.len());
                state.pool.release_slot(id, usage.files, get_size);
            } else {
                unused_files.extend(state.pool.remove_slot(id));
                unused_files.extend(usage.unwritten_files);
            }
        }
        unused_files.extend(state.pool.evict_slots(self.settings.max_pool_size));
        drop(state);
        for path in unused_files {
            // A file that remains is never read again, and is deleted with the session directory.
            let _ = std::fs::remove_file(path);
        }
    }

    /// A zombie counts as alive, which only delays the delivery.
    fn is_alive(&self, pid: u32) -> bool {
        !self.has_run_ended.load(Ordering::Relaxed)
            && Pid::from_raw(pid as i32)
                .is_some_and(|pid| test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
    }
}

fn list_slot_usages(activity: &TestActivity) -> BTreeMap<SlotId, SlotUsage> {
    let mut slots = BTreeMap::new();
    for (&id, files) in &activity.slot_files {
        let unwritten = files.iter().filter(|(_, file)| !file.is_written);
        let usage = SlotUsage {
            files: files.keys().cloned().collect(),
            unwritten_files: unwritten.map(|(path, _)| path.clone()).collect(),
            ..SlotUsage::default()
        };
        slots.insert(id, usage);
    }
    for process in &activity.processes {
        if let Destination::Pattern(ProfilePattern::Pooled(id)) = process.destination {
            let usage = slots.entry(id).or_default();
            usage.program = Some(process.program.clone());
            // An additional file belongs to a plugin. The next process can load another plugin
            // with the same signature, which the runtime would fail to merge.
            usage.is_reusable = usage.files.len() == process.program.instrumentation.module_count;
        }
    }
    slots
}

fn add_slot_files(
    observation: &mut TestObservation,
    usage: &SlotUsage,
    files: BTreeMap<PathBuf, SlotFile>,
) {
    let program = usage.program.as_ref();
    for (path, file) in files {
        let module_key = program.and_then(|program| create_module_key(program.identity, &path));
        observation
            .copied_counts
            .extend(module_key.clone().zip(file.copied_counts));
        if file.is_written {
            observation.profiles.push(WrittenProfile {
                path,
                is_reused: usage.is_reusable,
                program: program.map(|program| program.path.clone()),
                module_key: module_key.filter(|_| usage.is_reusable),
            });
        }
    }
}

fn add_process_directories(
    observation: &mut TestObservation,
    activity: &TestActivity,
    directories: &[ProcessDirectory],
) {
    // After `exec` a pid has several programs, and the last one is the likely writer.
    let programs: FxHashMap<u32, &PathBuf> = activity
        .processes
        .iter()
        .map(|process| (process.pid, &process.program.path))
        .collect();
    for directory in directories {
        if let Some(pid) = directory.pid
            && directory.files.is_empty()
            && !programs.contains_key(&pid)
            && !activity.leaked_pids.contains(&pid)
        {
            observation.missing_profiles.push(MissingProfile {
                program: None,
                reason: MissingReason::Exited,
            });
        }
        for path in directory.files.iter().cloned() {
            let program =
                parse_writer_pid(&path).and_then(|pid| programs.get(&pid).copied().cloned());
            observation.profiles.push(WrittenProfile {
                path,
                is_reused: false,
                program,
                module_key: None,
            });
        }
    }
}
