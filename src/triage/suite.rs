//! Groups the crashes of a test run by signature, and triages each group once.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;

use super::artifact_directory::ArtifactDirectory;
use super::budget::Budget;
use super::capture::{
    classify_capture, create_options, create_redactor, get_exit, get_redacted_stderr,
    recreate_stdin,
};
use super::classify::Crash;
use super::command_parser::prepare_command;
use super::context::TriageContext;
use super::crash_logs::describe_crash;
use super::error::Result;
use super::frames::{contains_function, filter_runtime_frames, identify_function};
use super::options::TriageOptions;
use super::output_path::open_output_directory;
use super::parallel::map_in_parallel;
use super::reproduce::{ReproductionGoal, reproduce_crash};
use super::reproducer::ReproducerWriter;
use super::result::{Reproducer, TriageResult};
use super::session::{Session, TriageOutcome};
use super::signature::CrashKind;
use super::test_case::compute_sha256_hex;
use crate::lit::captured_crash::{CapturedCommand, CapturedCrash};
use crate::sys::progress::{NoProgress, Progress};

const ID_LENGTH: usize = 12;
/// The rerun of one crash may take this fraction of the remaining time.
const RERUN_TIME_DIVISOR: usize = 4;

/// The captures of one crash.
pub struct CrashGroup {
    key: String,
    test_names: BTreeSet<String>,
    /// The capture with the smallest input.
    sample: CapturedCrash,
    /// The standard input of `sample`, once it is recreated.
    stdin: Option<Arc<[u8]>>,
    /// Why the crash is known only from the output of its test.
    unconfirmed_reason: Option<String>,
}

/// The result of running the sample of a group again.
struct Rerun {
    key: String,
    stdin: Option<Arc<[u8]>>,
    unconfirmed_reason: Option<String>,
}

pub struct SuiteTriage<'a> {
    /// The configuration and the tools.
    base: &'a TriageOptions,
    context: &'a TriageContext,
    /// `None` if no program may be started.
    budget: Option<Budget>,
}

impl CrashGroup {
    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn test_names(&self) -> &BTreeSet<String> {
        &self.test_names
    }

    /// Returns the name of the group's directory.
    pub fn compute_id(&self) -> String {
        compute_sha256_hex(self.key.as_bytes())[..ID_LENGTH].to_owned()
    }

    /// Is lower for a sample that crashes again, and then for a smaller one.
    fn compute_rank(&self) -> (bool, u64, Option<String>) {
        let commands = self.sample.producers.iter().chain([&self.sample.command]);
        let paths =
            commands.flat_map(|command| command.input_copies.values().chain(&command.stdin_copy));
        let byte_count = paths
            .filter_map(|path| path.metadata().ok())
            .map(|metadata| metadata.len())
            .sum();
        (
            self.unconfirmed_reason.is_some(),
            byte_count,
            self.test_names.first().cloned(),
        )
    }
}

impl<'a> SuiteTriage<'a> {
    /// Unless `runs_commands` is set, the triage starts no program and writes nothing.
    pub fn new(base: &'a TriageOptions, context: &'a TriageContext, runs_commands: bool) -> Self {
        let budget = Budget::new(
            "max-suite-ms",
            base.config.max_suite_ms,
            context.cancellation().clone(),
        );
        Self {
            base,
            context,
            budget: runs_commands.then_some(budget),
        }
    }

    /// Returns the fraction `1 / divisor` of the remaining time, if programs may be started.
    fn allocate_budget(&self, divisor: usize) -> Option<Budget> {
        let budget = self
            .budget
            .as_ref()
            .filter(|budget| !budget.cancellation().is_requested())?;
        let milliseconds = budget.get_remaining_time().as_millis() as u64 / divisor as u64;
        let share = budget.restrict("its share of max-suite-ms", milliseconds);
        Some(share.restrict("max-total-ms", self.base.config.max_total_ms))
    }

    /// Groups pairs of a test name and a capture. Of evidently equal captures, only one runs again.
    pub fn group_crashes(
        &self,
        captures: Vec<(String, CapturedCrash)>,
        progress: &dyn Progress,
    ) -> Vec<CrashGroup> {
        let groups = merge_groups(captures.into_iter().map(|(test_name, sample)| CrashGroup {
            key: self.compute_dedup_key(&sample),
            test_names: [test_name].into(),
            sample,
            stdin: None,
            unconfirmed_reason: None,
        }));
        progress.start_stage("grouping crashes", groups.len() as u64);
        let reruns = map_in_parallel(&groups, self.base.config.get_job_count(), |group| {
            let rerun = self.identify_crash(&group.sample);
            progress.complete_step();
            rerun
        });
        merge_groups(groups.into_iter().zip(reruns).filter_map(|(group, rerun)| {
            let Rerun {
                key,
                stdin,
                unconfirmed_reason,
            } = rerun?;
            Some(CrashGroup {
                key,
                stdin,
                unconfirmed_reason,
                ..group
            })
        }))
    }

    fn classify(&self, capture: &CapturedCrash) -> Option<Crash> {
        classify_capture(capture, &self.base.config, self.context)
    }

    /// Returns a key that is equal only for captures of one crash: their trace, or else their
    /// command.
    fn compute_dedup_key(&self, capture: &CapturedCrash) -> String {
        let crash = self.classify(capture);
        let has_one_trace =
            capture.signal.is_some() && capture.stderr.matches("Stack dump:").count() <= 1;
        if has_one_trace && let Some(crash) = &crash {
            let frames = filter_runtime_frames(&crash.trace);
            let is_exact = frames
                .iter()
                .all(|frame| frame.offset.is_some() || frame.function.is_some());
            if is_exact
                && frames.len() > 3
                && !contains_function(&frames, "mlir::verify")
                && !crash.signature.is_verifier_failure()
            {
                let frame_count = if crash.signature.is_ambiguous() {
                    frames.len()
                } else {
                    0
                };
                let functions = frames[..frame_count]
                    .iter()
                    .map(|frame| identify_function(frame));
                return format!(
                    "{} {}",
                    crash.signature.compute_key(),
                    functions.format(" ")
                );
            }
        }
        let commands = capture
            .producers
            .iter()
            .chain([&capture.command])
            .map(describe_command);
        let key = crash.map(|crash| crash.signature.compute_key());
        format!("{key:?} {:?} {}", capture.signal, commands.format(" | "))
    }

    /// Returns `None` for a failure that only mentions a crash pattern, and does not recur.
    fn identify_crash(&self, capture: &CapturedCrash) -> Option<Rerun> {
        let mut stdin = None;
        let mut rerun_command = |budget: Budget| -> Result<Option<Crash>> {
            stdin = recreate_stdin(capture, &self.base.config, self.context, &budget)?;
            let options = create_options(self.base, capture, stdin.clone());
            let redactor = create_redactor(capture);
            let command = prepare_command(&options, self.context, &redactor, &budget)?;
            let runner = command.executor.create_runner(budget);
            Ok(reproduce_crash(
                &runner,
                command.driver.as_ref(),
                &command.case,
                ReproductionGoal::Key,
            )?
            .crash)
        };
        let rerun = self
            .allocate_budget(RERUN_TIME_DIVISOR)
            .map(&mut rerun_command);
        if let Some(Ok(Some(crash))) = &rerun
            && crash.signature.kind() != CrashKind::Hang
        {
            return Some(Rerun {
                key: crash.signature.compute_key(),
                stdin,
                unconfirmed_reason: None,
            });
        }
        let crash = self.classify(capture)?;
        let is_certain = capture.signal.is_some()
            || !crash.trace.is_empty()
            || matches!(
                crash.signature.kind(),
                CrashKind::Sanitizer | CrashKind::Signal
            );
        let reason = match rerun {
            Some(Ok(_)) if !is_certain => return None,
            Some(Ok(_)) => "the command did not crash when it was run again".into(),
            Some(Err(error)) => format!("the command could not be run again: {error}"),
            None if self.budget.is_some() => "the run was interrupted before the triage".into(),
            None => "triage is disabled (--no-triage)".into(),
        };
        Some(Rerun {
            key: crash.signature.compute_key(),
            stdin,
            unconfirmed_reason: Some(reason),
        })
    }

    /// Triages `group` in its directory below `parent`. `remaining_count` groups, including this
    /// one, share the remaining time.
    pub fn triage_group(
        &self,
        group: &CrashGroup,
        remaining_count: usize,
        parent: &Path,
    ) -> TriageOutcome {
        let Some(budget) = self.allocate_budget(remaining_count) else {
            return self.describe_capture(group, None, None);
        };
        let mut options = create_options(self.base, &group.sample, group.stdin.clone());
        options.plan.output_directory = Some(parent.join(group.compute_id()));
        let directory = match open_output_directory(&options, &create_redactor(&group.sample)) {
            Ok(directory) => directory.with_relative_paths(),
            Err(error) => return self.describe_capture(group, Some(error.to_string()), None),
        };
        let mut warning = None;
        if group.unconfirmed_reason.is_none() {
            let result = Session::new(&options, self.context, &directory, &NoProgress).run(&budget);
            if result.crash.reproduced {
                return TriageOutcome {
                    result,
                    directory: Some(directory),
                };
            }
            warning = result.error.map(|error| error.to_string());
        }
        let reproducer = self.store_command(&options, &directory, &budget);
        let warning = warning.or_else(|| {
            reproducer
                .as_ref()
                .err()
                .map(|error| format!("there is no reproducer: {error}"))
        });
        let mut outcome = self.describe_capture(group, warning, Some(directory));
        outcome.result.reproducer = reproducer.ok();
        outcome
    }

    /// Stores the command and its files without running it.
    fn store_command(
        &self,
        options: &TriageOptions,
        directory: &ArtifactDirectory,
        budget: &Budget,
    ) -> Result<Reproducer> {
        let case = prepare_command(options, self.context, directory.redactor(), budget)?.case;
        let mut writer = ReproducerWriter::new(directory, &case)?;
        writer.save_command(&case)?;
        Ok(writer.create_reproducer())
    }

    /// Returns what the output of the test says about the crash.
    fn describe_capture(
        &self,
        group: &CrashGroup,
        warning: Option<String>,
        directory: Option<ArtifactDirectory>,
    ) -> TriageOutcome {
        let capture = &group.sample;
        let crash = self.classify(capture);
        let mut result = TriageResult::default();
        result.tool.path = Some(capture.command.program.clone());
        result.crash = describe_crash(
            get_exit(capture),
            crash.as_ref(),
            &get_redacted_stderr(capture),
            &self.base.config,
        );
        // Under the external shell, this is the output of the whole script.
        result.crash.stderr.clear();
        for reason in group.unconfirmed_reason.iter().cloned().chain(warning) {
            result.mark_partial(reason);
        }
        result.finalize(Ok(()), directory.as_ref());
        result.redact(&create_redactor(capture));
        TriageOutcome { result, directory }
    }
}

/// Describes a command by its program, its arguments and the content of its files.
fn describe_command(command: &CapturedCommand) -> String {
    // A copy that cannot be read is equal to no other.
    let hash_file = |path: &Path| match std::fs::read(path) {
        Ok(content) => compute_sha256_hex(&content),
        Err(_) => path.display().to_string(),
    };
    let args = command
        .args
        .iter()
        .map(|argument| match command.input_copies.get(argument) {
            Some(copy) => hash_file(copy),
            None => argument.clone(),
        });
    let files = command
        .input_copies
        .values()
        .chain(&command.stdin_copy)
        .map(|path| hash_file(path));
    format!(
        "{:?} {:?} {:?}",
        command.program,
        args.collect_vec(),
        files.sorted().collect_vec()
    )
}

/// Merges the groups that have one key, and keeps the best sample of each.
fn merge_groups(groups: impl Iterator<Item = CrashGroup>) -> Vec<CrashGroup> {
    let mut merged = BTreeMap::<String, CrashGroup>::new();
    for group in groups.sorted_by_cached_key(CrashGroup::compute_rank) {
        match merged.entry(group.key.clone()) {
            Entry::Occupied(mut entry) => entry.get_mut().test_names.extend(group.test_names),
            Entry::Vacant(entry) => _ = entry.insert(group),
        }
    }
    merged.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::cancellation::Cancellation;

    fn group_without_rerun(outputs: &[&str]) -> Vec<CrashGroup> {
        let captures = outputs.iter().enumerate().map(|(index, stderr)| {
            let mut capture = CapturedCrash {
                signal: Some(6),
                stderr: (*stderr).into(),
                ..CapturedCrash::default()
            };
            capture.command.args.push(index.to_string());
            capture
                .command
                .environment
                .insert("DEPLOY_TOKEN".into(), "abc/123-secret".into());
            (format!("test {index}"), capture)
        });
        let (options, context) = (
            TriageOptions::default(),
            TriageContext::new(Cancellation::default()),
        );
        SuiteTriage::new(&options, &context, false).group_crashes(captures.collect(), &NoProgress)
    }

    #[test]
    fn captures_with_one_key_form_one_group() {
        let groups = group_without_rerun(&[
            "LLVM ERROR: size 1",
            "LLVM ERROR: other",
            "LLVM ERROR: size 2",
        ]);
        assert_eq!(
            groups
                .iter()
                .map(|group| group.test_names.len())
                .collect_vec(),
            [1, 2]
        );
    }

    #[test]
    fn secret_is_redacted_before_key_is_normalized() {
        let groups = group_without_rerun(&["LLVM ERROR: login abc/123-secret failed"]);
        assert_eq!(groups[0].key(), "fatal-error|login *** failed||134");
    }
}
