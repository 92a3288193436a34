//! Passes lit's events to the test registry, and the profiles of each test to the collector.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use indexmap::IndexSet;
use parking_lot::Mutex;

use super::test_registry::TestRegistry;
use super::test_unit::TestUnit;
use crate::coverage::collector::{
    CollectionPass, ProfileCollector, ProfileFile, ProfileOutcome, SuitePaths, TestCommands,
    TestContext,
};
use crate::coverage::model::TestUnitId;
use crate::lit::captured_crash::CapturedCrash;
use crate::lit::discovery::DiscoveredTest;
use crate::lit::events::{
    Discovery, Finish, LitId, LitTestId, Plan, Shard, Start, Suite, TestEnd, TestResult,
};
use crate::lit::file_access::FileAccess;
use crate::lit::handler::EventHandler;
use crate::lit::observation::{
    Instrumentation, KnownModule, ModuleKey, ProgramInspector, TestObservation,
};
use crate::lit::result_code::ResultCode;
use crate::store::manifest::LossKind;
use crate::sys::cancellation::Cancellation;
use crate::sys::redaction::Redactor;

/// The number of bytes of a test's output that the reports keep.
const MAX_OUTPUT_SIZE: usize = 64 << 10;

/// Receives the files that the tests and their configuration access.
pub trait DependencySink: Sync {
    /// `accesses` is `None` if a process was not observed. A daemon can cause further calls.
    fn record_test(&self, unit_name: &str, accesses: Option<&[FileAccess]>);
    fn record_configuration(&self, accesses: &[FileAccess]);
}

/// Returns whether a test must run. It is called after lit's discovery, filters and sharding.
pub type TestFilter<'a> = dyn Fn(&DiscoveredTest) -> bool + Sync + 'a;

#[derive(Clone, Copy, Default)]
pub struct SessionHooks<'a> {
    pub dependency_sink: Option<&'a dyn DependencySink>,
    pub test_filter: Option<&'a TestFilter<'a>>,
}

/// Everything that the events have established.
#[derive(Default)]
pub struct SessionResults {
    pub registry: TestRegistry,
    /// Each crash with the name of its test.
    pub crashes: Vec<(String, CapturedCrash)>,
    /// The reasons why the run is incomplete.
    pub missing: Vec<String>,
    pub notes: IndexSet<String>,
}

pub struct SessionHandler<'a> {
    collector: &'a ProfileCollector,
    hooks: SessionHooks<'a>,
    cancellation: &'a Cancellation,
    redactor: LazyLock<Redactor>,
    results: Mutex<SessionResults>,
}

impl<'a> SessionHandler<'a> {
    pub fn new(
        collector: &'a ProfileCollector,
        hooks: SessionHooks<'a>,
        cancellation: &'a Cancellation,
    ) -> Self {
        let redactor: LazyLock<Redactor> = LazyLock::new(Redactor::from_environment);
        Self {
            collector,
            hooks,
            cancellation,
            redactor,
            results: Mutex::default(),
        }
    }

    pub fn into_results(self) -> SessionResults {
        self.results.into_inner()
    }

    /// Redacts before it truncates, so that no part of a secret remains at the cut.
    fn limit_output(&self, result: &mut TestResult) {
        if result.output.len() > MAX_OUTPUT_SIZE {
            result.output = truncate_middle(&self.redactor.redact(&result.output), MAX_OUTPUT_SIZE);
        }
    }
}

impl ProgramInspector for SessionHandler<'_> {
    fn inspect_program(&self, path: &Path, library_path: &str) -> Instrumentation {
        let modules = self
            .collector
            .get_binary_locator()
            .inspect_program(path, library_path);
        Instrumentation {
            module_count: modules.len(),
            supports_continuous_mode: modules
                .iter()
                .all(|module| module.supports_continuous_mode()),
        }
    }

    fn find_known_module(&self, key: &ModuleKey) -> Option<Arc<KnownModule>> {
        self.collector.find_known_module(key)
    }
}

impl EventHandler for SessionHandler<'_> {
    fn handle_start(&self, lit_id: &LitId, start: Start) {
        log::debug!(
            "the plugin has loaded in lit {} from {}",
            start.version,
            start.invocation.package_directory.display()
        );
        self.results.lock().registry.record_start(lit_id, start);
    }

    fn handle_discovery(&self, lit_id: &LitId, discovery: Discovery) {
        for suite in &discovery.suites {
            self.collector
                .add_tool_directories(get_suite_paths(suite).list_build_directories());
        }
        if let Some(sink) = self.hooks.dependency_sink {
            sink.record_configuration(&discovery.config_accesses);
        }
        self.results
            .lock()
            .registry
            .record_discovery(lit_id, discovery);
    }

    fn handle_shard(&self, lit_id: &LitId, shard: Shard) {
        self.results.lock().registry.record_shard(lit_id, shard);
    }

    fn handle_plan(&self, lit_id: &LitId, plan: Plan) -> Vec<LitTestId> {
        let mut deselected_ids = Vec::new();
        if let Some(must_run) = self.hooks.test_filter {
            for &id in &plan.test_ids {
                // The filter can be slow, and another lit may be running.
                let test = self
                    .results
                    .lock()
                    .registry
                    .find_discovered_test(lit_id, id);
                if test.is_some_and(|test| !must_run(&test)) {
                    deselected_ids.push(id);
                }
            }
        }
        self.results
            .lock()
            .registry
            .record_plan(lit_id, &plan, &deselected_ids);
        deselected_ids
    }

    fn handle_test_end(&self, lit_id: &LitId, mut end: TestEnd) {
        // After a signal, a failure is the effect of the signal.
        if self.cancellation.is_requested() {
            return;
        }
        self.limit_output(&mut end.result);
        let results = &mut *self.results.lock();
        let Some(unit_index) = results.registry.find_unit_index(lit_id, end.id) else {
            return;
        };
        let unit = results.registry.get_unit_mut(unit_index);
        for termination in &mut end.terminations {
            if let Some(crash) = termination.crash.take() {
                results.crashes.push((unit.name().into(), crash));
            }
            if let Some(error) = &termination.capture_error {
                let program = termination.program.display();
                let note = format!(
                    "cannot capture the crash of {program} in {}: {error}",
                    unit.name()
                );
                results.notes.insert(note);
            }
        }
        unit.record_end(end);
    }

    fn handle_observation(
        &self,
        lit_id: &LitId,
        test_id: LitTestId,
        mut observation: TestObservation,
    ) {
        let (unit_index, context) = {
            let registry = &mut self.results.lock().registry;
            let Some(unit_index) = registry.find_unit_index(lit_id, test_id) else {
                return;
            };
            let unit = registry.get_unit_mut(unit_index);
            unit.record_observation(&mut observation);
            let Some(context) = create_test_context(unit_index, unit, &mut observation) else {
                return;
            };
            (unit_index, context)
        };
        if let Some(sink) = self.hooks.dependency_sink {
            sink.record_test(&context.name, observation.file_accesses.as_deref());
        }
        let mut files = Vec::new();
        for profile in observation.profiles {
            files.push(ProfileFile {
                path: profile.path,
                is_reused: profile.is_reused,
                module_key: profile.module_key,
                program: profile.program,
            });
        }
        let pass = if observation.is_final {
            CollectionPass::Final
        } else {
            CollectionPass::TestEnd
        };
        let outcomes =
            self.collector
                .collect_test(&context, &files, observation.copied_counts, pass);
        let mut results = self.results.lock();
        for outcome in outcomes {
            results.record_profile_outcome(unit_index, outcome);
        }
    }

    fn handle_finish(&self, lit_id: &LitId, mut finish: Finish) {
        if !self.cancellation.is_requested() {
            for case in &mut finish.cases {
                self.limit_output(&mut case.result);
            }
            self.results.lock().registry.record_finish(lit_id, finish);
        }
    }

    fn handle_abandoned_test(&self, lit_id: &LitId, id: LitTestId) {
        let results = &mut *self.results.lock();
        let Some(unit_index) = results.registry.find_unit_index(lit_id, id) else {
            return;
        };
        let result = TestResult {
            code: ResultCode::Unresolved,
            is_failure: true,
            seconds: 0.0,
            output: "The lit worker that ran this test was killed, possibly for lack of memory."
                .into(),
        };
        let unit = results.registry.get_unit_mut(unit_index);
        unit.record_end(TestEnd {
            id,
            result,
            ..TestEnd::default()
        });
        results.missing.push(format!(
            "the lit worker that ran {} was killed; check the machine's memory, and run it again",
            unit.name()
        ));
    }

    fn handle_monitor_unavailable(&self, reason: String) {
        let consequence = match self.hooks.dependency_sink {
            Some(_) => "no dependencies are recorded",
            None => "a lost profile of a child process can go unnoticed",
        };
        let note = format!("the process monitor is unavailable ({reason}), so {consequence}");
        self.results.lock().notes.insert(note);
    }

    fn handle_error(&self, message: String) {
        self.results.lock().missing.push(message);
    }
}

impl SessionResults {
    pub fn record_profile_outcome(&mut self, unit_index: usize, outcome: ProfileOutcome) {
        let unit = self.registry.get_unit_mut(unit_index);
        match outcome {
            ProfileOutcome::Merged { raw_directory } => unit.record_merged_profile(raw_directory),
            ProfileOutcome::Deferred => {}
            ProfileOutcome::Empty => {
                unit.record_rejected_profile(
                    LossKind::Empty,
                    "a process left an empty profile".into(),
                    None,
                );
                // A timeout can kill a process just after it has created its file.
                if unit
                    .get_result()
                    .is_none_or(|result| result.code != ResultCode::Timeout)
                {
                    self.missing.push(format!(
                        "a profile of {} is empty; check the free space in TMPDIR",
                        unit.name()
                    ));
                }
            }
            ProfileOutcome::Quarantined { reason, file } => {
                unit.record_rejected_profile(LossKind::Corrupt, reason, file);
            }
            ProfileOutcome::Unmatched => {
                let reason = "a profile has no binary that litguard can read".into();
                unit.record_rejected_profile(LossKind::Unmatched, reason, None);
            }
            ProfileOutcome::Failed(message) => self.missing.push(message),
        }
    }
}

/// Returns `None` if the test's result was discarded.
fn create_test_context(
    unit_index: usize,
    unit: &TestUnit,
    observation: &mut TestObservation,
) -> Option<TestContext> {
    let end = unit.end()?;
    Some(TestContext {
        id: TestUnitId(unit_index as u32),
        name: unit.name().into(),
        commands: TestCommands {
            lines: end.command_lines.clone(),
            working_directory: unit.get_working_directory(),
            search_path: end.search_path.clone(),
            executed_programs: std::mem::take(&mut observation.executed_programs),
        },
        suite: Arc::new(get_suite_paths(unit.suite())),
    })
}

fn get_suite_paths(suite: &Suite) -> SuitePaths {
    SuitePaths {
        exec_root: suite.exec_root.clone(),
        tool_directories: suite.tool_directories.clone(),
        search_path: suite.search_path.clone(),
        library_path: suite.library_path.clone(),
    }
}

/// Keeps the first and the last `max_size / 2` bytes of `text`.
fn truncate_middle(text: &str, max_size: usize) -> String {
    if text.len() <= max_size {
        return text.into();
    }
    let head = &text[..text.floor_char_boundary(max_size / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - max_size / 2)..];
    format!(
        "{head}\n[{} bytes omitted]\n{tail}",
        text.len() - head.len() - tail.len()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncation_keeps_whole_characters() {
        assert_eq!(truncate_middle("aé123éb", 4), "a\n[7 bytes omitted]\nb");
    }
}
