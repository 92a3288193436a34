//! The state that the monitors of all workers share.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use super::file_observer::FileObserver;
use super::privileged_programs::find_privileged_programs;
use super::program::Program;
use super::syscalls::FilterSettings;
use crate::lit::events::{Discovery, Plan};
use crate::lit::observation::ProgramInspector;

/// The limit for the reusable profiles of all workers together.
const MAX_POOL_SIZE: u64 = 2 << 30;

#[derive(Clone, Copy, Debug)]
pub struct MonitorOptions {
    /// Whether the workers install the seccomp filter.
    pub uses_seccomp: bool,
    pub reuses_profiles: bool,
    pub records_dependencies: bool,
}

pub struct MonitorContext<'a> {
    inspector: &'a dyn ProgramInspector,
    session_directory: PathBuf,
    options: MonitorOptions,
    worker_count: AtomicU64,
    pool_size_per_worker: AtomicU64,
    collects_test_programs: AtomicBool,
    /// The exec root of each suite.
    exec_roots: Mutex<Vec<PathBuf>>,
    /// The directories on the `PATH` of each suite.
    search_directories: Mutex<Vec<PathBuf>>,
}

/// The parameters of one worker's monitor.
pub struct WorkerSettings {
    pub directory: PathBuf,
    pub options: MonitorOptions,
    pub max_pool_size: u64,
    /// Whether programs that a test builds are measured like the suite's tools.
    pub collects_test_programs: bool,
    /// On the clock of file timestamps, in seconds and nanoseconds.
    start_time: (i64, i64),
    exec_roots: Vec<PathBuf>,
}

impl<'a> MonitorContext<'a> {
    pub fn new(
        inspector: &'a dyn ProgramInspector,
        session_directory: &Path,
        options: MonitorOptions,
    ) -> Self {
        Self {
            inspector,
            session_directory: session_directory.into(),
            options,
            worker_count: AtomicU64::new(0),
            pool_size_per_worker: AtomicU64::new(0),
            collects_test_programs: AtomicBool::new(false),
            exec_roots: Mutex::default(),
            search_directories: Mutex::new(vec!["/usr/bin".into(), "/usr/sbin".into()]),
        }
    }

    pub fn inspector(&self) -> &dyn ProgramInspector {
        self.inspector
    }

    pub fn create_file_observer(&self) -> FileObserver {
        FileObserver::new(&self.session_directory)
    }

    /// Records the directories of the suites, and resolves the paths of the configuration files.
    pub fn prepare_discovery(&self, discovery: &mut Discovery) {
        for suite in &discovery.suites {
            // `/proc` shows programs by their canonical paths. A new exec root has no programs.
            self.exec_roots
                .lock()
                .extend(suite.exec_root.canonicalize());
            self.search_directories
                .lock()
                .extend(std::env::split_paths(&suite.search_path));
        }
        let mut observer = self.create_file_observer();
        for access in std::mem::take(&mut discovery.config_accesses) {
            discovery
                .config_accesses
                .extend(observer.list_accesses(&access.path, access.kind));
        }
    }

    /// Returns the filter for the workers of one lit invocation.
    pub fn prepare_workers(&self, plan: &Plan) -> Option<FilterSettings> {
        self.collects_test_programs
            .fetch_or(plan.collects_test_programs, Ordering::Relaxed);
        if !self.options.uses_seccomp {
            return None;
        }
        // If the free space is unknown, no profile is kept for reuse.
        let free_size = rustix::fs::statvfs(&self.session_directory)
            .map_or(0, |status| status.f_bavail.saturating_mul(status.f_frsize));
        let pool_size = MAX_POOL_SIZE.min(free_size / 8) / plan.worker_count.max(1);
        self.pool_size_per_worker
            .store(pool_size, Ordering::Relaxed);
        let privileged_programs = if rustix::process::geteuid().is_root() {
            Vec::new()
        } else {
            find_privileged_programs(&self.search_directories.lock())
        };
        FilterSettings::new(self.options.records_dependencies, privileged_programs)
    }

    pub fn create_worker_settings(&self) -> WorkerSettings {
        let worker_index = self.worker_count.fetch_add(1, Ordering::Relaxed);
        let now = clock_gettime(ClockId::RealtimeCoarse);
        WorkerSettings {
            directory: self
                .session_directory
                .join(format!("worker-{worker_index}")),
            options: self.options,
            max_pool_size: self.pool_size_per_worker.load(Ordering::Relaxed),
            collects_test_programs: self.collects_test_programs.load(Ordering::Relaxed),
            start_time: (now.tv_sec, now.tv_nsec),
            exec_roots: self.exec_roots.lock().clone(),
        }
    }
}

impl WorkerSettings {
    /// Whether a test has written `program`: since the worker started, or in an earlier run into
    /// one of lit's `Output` directories.
    pub fn is_test_output(&self, program: &Program) -> bool {
        let now = clock_gettime(ClockId::Realtime);
        // An archive or a network file system can give a tool a time in the future.
        let run_time = self.start_time..=(now.tv_sec, now.tv_nsec);
        run_time.contains(&program.identity.modified)
            || self.exec_roots.iter().any(|root| {
                let relative_path = program.path.strip_prefix(root);
                relative_path.is_ok_and(|path| path.iter().any(|name| name == "Output"))
            })
    }
}
