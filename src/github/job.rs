//! One use of the Action: resolves the base and the baseline, then runs or combines.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::baseline_cache::{BaselineCache, MAX_COMMIT_KEYS};
use super::checkout::Checkout;
use super::event::Event;
use super::inputs::{BaseInput, Inputs, ShardInput, Task};
use super::outputs::set_outputs;
use super::workflow_command::{Annotation, Level};
use crate::config::Config;
use crate::run::gate::Gate;
use crate::run::pipeline::{self, RunRequest};
use crate::store::RunDirectory;
use crate::store::file_names::MANIFEST_FILE;
use crate::store::manifest::RunManifest;
use crate::sys::cancellation::Cancellation;
use crate::sys::progress::Progress;

pub struct Job<'a> {
    inputs: Inputs,
    event: &'a Event,
    config: Config,
    cancellation: &'a Cancellation,
}

pub struct JobResult {
    /// `None` if lit only listed its tests.
    pub manifest: Option<RunManifest>,
    /// What the job could not do although the inputs request it.
    pub messages: Vec<Annotation>,
}

struct ResolvedBase<'a> {
    checkout: Checkout<'a>,
    commit: String,
    merge_base: String,
}

impl<'a> Job<'a> {
    pub fn new(
        inputs: Inputs,
        event: &'a Event,
        mut config: Config,
        cancellation: &'a Cancellation,
    ) -> Self {
        match &inputs.base {
            BaseInput::Automatic => {}
            BaseInput::Disabled => config.base = None,
            BaseInput::Revision(revision) => config.base = Some(revision.clone()),
        }
        Self {
            inputs,
            event,
            config,
            cancellation,
        }
    }

    /// Sets the outputs `key`, `restore-keys` and `path` for actions/cache/restore, unless the job
    /// does not compare with a baseline.
    pub fn publish_baseline_keys(&self) -> Result<()> {
        let cache = self.open_cache()?;
        cache.clear_directory()?;
        if !self.compares_with_baseline() {
            return Ok(());
        }
        let base = match self.resolve_base() {
            Ok(Some(base)) => base,
            Ok(None) => return Ok(()),
            Err(error) => {
                // `execute` reports the error, with the severity that the gate's settings imply.
                log::debug!("{error:#}");
                return Ok(());
            }
        };
        let keys = cache.list_keys(
            &base
                .checkout
                .list_ancestors(&base.merge_base, MAX_COMMIT_KEYS)?,
        );
        set_outputs(&[
            ("key", keys[0].clone()),
            ("restore-keys", keys[1..].join("\n")),
            ("path", cache.directory().display().to_string()),
        ])
    }

    pub fn execute(mut self, progress: &dyn Progress) -> Result<JobResult> {
        let mut messages = Vec::new();
        let is_shard = self.inputs.task.is_shard();
        // As on the command line, the gate is enforced if the user set a base or a threshold.
        let is_enforced = Gate::is_requested(&self.config);
        let base = match self.resolve_base() {
            Ok(base) => base,
            Err(error) if is_enforced && !is_shard => return Err(error),
            Err(error) => {
                messages.push(Annotation::new(
                    Level::Warning,
                    "No base",
                    format!("{error:#}"),
                ));
                None
            }
        };
        if let Some(base) = &base
            && self.compares_with_baseline()
        {
            messages.extend(self.apply_baseline(&base.checkout)?);
        }
        let creates_baseline = self.inputs.uses_baseline && *self.event == Event::Branch;
        self.config.record_dependencies |= creates_baseline;
        if self.inputs.uses_baseline && self.config.baseline.is_none() {
            self.config.max_lost_lines = None;
        }

        let base_commit = base.map(|base| base.commit);
        self.config.base = if is_enforced {
            base_commit.clone()
        } else {
            None
        };
        let gate = match &base_commit {
            Some(commit) if !is_shard => Gate::from_config(&self.config, Some(commit))?,
            _ => None,
        };
        // Test selection needs the base even if the gate is informational.
        self.config.base = base_commit;

        let notes = messages
            .iter()
            .map(|message| message.message.clone())
            .collect();
        let manifest = self.run_task(gate, notes, progress)?;
        if let Some(manifest) = &manifest
            && creates_baseline
            && !is_shard
        {
            messages.extend(self.store_baseline(manifest).err().map(|error| {
                Annotation::new(Level::Warning, "Baseline not saved", format!("{error:#}"))
            }));
        }
        Ok(JobResult { manifest, messages })
    }

    fn compares_with_baseline(&self) -> bool {
        self.inputs.uses_baseline && self.event.get_base_commit().is_some()
    }

    fn open_cache(&self) -> Result<BaselineCache> {
        BaselineCache::from_environment(&self.inputs, &self.config.working_directory)
    }

    /// Chooses the input `base`, or else the event's base, or else the configured one, and fetches
    /// the history up to its merge base.
    fn resolve_base(&self) -> Result<Option<ResolvedBase<'a>>> {
        let revision = match &self.inputs.base {
            _ if self.inputs.task.is_shard() && !self.inputs.selects_tests => None,
            BaseInput::Automatic => self.event.get_base_commit().or(self.config.base.as_deref()),
            BaseInput::Revision(revision) => Some(revision.as_str()),
            BaseInput::Disabled => None,
        };
        let Some(revision) = revision else {
            return Ok(None);
        };
        let checkout = Checkout::open(&self.config, self.cancellation)?;
        let merge_target = match (&self.inputs.base, self.event) {
            (BaseInput::Automatic, Event::PullRequest { head_commit, .. }) => {
                checkout.find_merge_target(head_commit)?
            }
            _ => None,
        };
        let format_hint = || {
            format!(
                "cannot reach the merge base with '{revision}'. Check that name; if git cannot fetch \
                 here, check out with 'fetch-depth: 0'; or set 'base: none' to run without the gate"
            )
        };
        let commit = checkout
            .fetch_commit(merge_target.as_deref().unwrap_or(revision))
            .with_context(format_hint)?;
        let merge_base = checkout
            .fetch_merge_base(&commit)
            .with_context(format_hint)?;
        Ok(Some(ResolvedBase {
            checkout,
            commit,
            merge_base,
        }))
    }

    /// Configures the restored baseline. Returns a notice if there is none that can be used.
    fn apply_baseline(&mut self, checkout: &Checkout) -> Result<Option<Annotation>> {
        let directory = self.open_cache()?.directory().to_owned();
        // A merge queue decides what reaches the branch, so it runs every test.
        let selects_tests =
            self.inputs.selects_tests && matches!(self.event, Event::PullRequest { .. });
        if let Err(error) = validate_baseline(&directory, checkout) {
            let consequence = "Every test runs, and lost coverage is not checked.";
            let message = format!("No baseline: {error:#}. {consequence}");
            return Ok(Some(Annotation::new(Level::Notice, "No baseline", message)));
        }
        if selects_tests {
            self.config.select_from = Some(directory.clone());
        }
        self.config.baseline = Some(directory);
        Ok(None)
    }

    fn run_task(
        &self,
        gate: Option<Gate>,
        notes: Vec<String>,
        progress: &dyn Progress,
    ) -> Result<Option<RunManifest>> {
        match &self.inputs.task {
            Task::Run { command, shard } => {
                let mut full_command = shard.map_or_default(create_shard_prefix);
                full_command.extend(command.iter().cloned());
                let request = RunRequest {
                    command: full_command,
                    gate,
                    gates_single_shard: false,
                    notes,
                };
                pipeline::run_suite(&self.config, request, self.cancellation, progress)
            }
            Task::Combine(directory) => {
                let shards = list_shard_directories(directory)?;
                pipeline::combine_shards(
                    &self.config,
                    &shards,
                    gate.as_ref(),
                    notes,
                    self.cancellation,
                    progress,
                )
                .map(Some)
            }
        }
    }

    /// Prepares the baseline for actions/cache/save. An entry cannot be replaced, so an incomplete
    /// run is not stored.
    fn store_baseline(&self, manifest: &RunManifest) -> Result<()> {
        let is_complete = manifest.command_failure.is_none()
            && manifest.list_incomplete_reasons().is_empty()
            && manifest.list_missing_shards().is_empty();
        ensure!(
            is_complete,
            "the run is incomplete, so it is not cached as a baseline"
        );
        ensure!(
            manifest.coverage.is_some(),
            "the run measured no coverage, so it is not cached as a baseline"
        );
        let revision = manifest
            .source
            .revision
            .as_deref()
            .context("the run has no git revision")?;
        let cache = self.open_cache()?;
        cache.store_run(&self.config.get_output_directory(None))?;
        set_outputs(&[
            ("baseline-key", cache.format_key(revision)),
            ("baseline-path", cache.directory().display().to_string()),
        ])
    }
}

/// Checks that the baseline in `directory` opens, and fetches the commit that it measured.
fn validate_baseline(directory: &Path, checkout: &Checkout) -> Result<()> {
    ensure!(
        directory.exists(),
        "the cache has no run of the target branch; a push to it creates one"
    );
    let baseline = RunDirectory::open(directory)?;
    baseline.open_index()?;
    let revision = baseline.manifest().source.revision.as_deref();
    checkout.fetch_commit(revision.context("the cached run has no git revision")?)?;
    Ok(())
}

/// lit reads these variables, so they also take effect behind ninja.
fn create_shard_prefix(shard: ShardInput) -> Vec<OsString> {
    let variables = [
        format!("LIT_RUN_SHARD={}", shard.index),
        format!("LIT_NUM_SHARDS={}", shard.total),
    ];
    ["env".into()]
        .into_iter()
        .chain(variables.map(OsString::from))
        .collect()
}

/// actions/download-artifact extracts a single artifact into `directory` itself, and several into
/// its subdirectories.
fn list_shard_directories(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut directories = vec![directory.to_owned()];
    for entry in fs_err::read_dir(directory)? {
        directories.push(entry?.path());
    }
    directories.retain(|path| path.join(MANIFEST_FILE).is_file());
    directories.sort();
    ensure!(
        !directories.is_empty(),
        "no artifact of a shard matches the input 'combine'; compare it with their 'artifact-name'"
    );
    Ok(directories)
}
