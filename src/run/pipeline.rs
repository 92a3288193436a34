//! The entry points of `run` and `combine`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::gate::Gate;
use super::selection::TestFilter;
use super::session::{SessionOptions, SessionOutput, run_session};
use super::session_handler::SessionHooks;
use super::source_snapshot::parse_path_map;
use super::{combine, crash_triage, finalize};
use crate::config::Config;
use crate::dependencies::{DependencyRecorder, combine_dependencies};
use crate::lit::SessionDirectory;
use crate::lit::discovery::DiscoveredTest;
use crate::store::StagingDirectory;
use crate::store::file_names::CRASHES_DIRECTORY;
use crate::store::manifest::RunManifest;
use crate::sys::cancellation::Cancellation;
use crate::sys::fs::TempDirectory;
use crate::sys::progress::Progress;

pub struct RunRequest {
    /// A command that runs lit, directly or indirectly.
    pub command: Vec<OsString>,
    pub gate: Option<Gate>,
    /// Whether to evaluate `gate` even if the command ran only one shard. A configured base is
    /// meant for the whole suite, so only an explicit `--base` sets this.
    pub gates_single_shard: bool,
    /// Added to the notes of the run.
    pub notes: Vec<String>,
}

/// Runs the tests and writes the output directory. Returns `None` if lit only listed its tests.
pub fn run_suite(
    config: &Config,
    request: RunRequest,
    cancellation: &Cancellation,
    progress: &dyn Progress,
) -> Result<Option<RunManifest>> {
    if let Some(root) = &config.source_root {
        ensure!(
            root.is_dir(),
            "the source root {} is not a directory",
            root.display()
        );
    }
    let recorder = config.record_dependencies.then(DependencyRecorder::default);
    let test_filter = TestFilter::from_config(config)?;
    let is_selected =
        (test_filter.as_ref()).map(|filter| |test: &DiscoveredTest| filter.is_selected(test));
    let options = SessionOptions {
        command: &request.command,
        object_paths: &config.objects,
        keeps_raw: config.keep_raw,
        uses_process_monitor: config.process_monitor.unwrap_or(true),
        requires_coverage: request
            .gate
            .as_ref()
            .is_some_and(|gate| !gate.is_informational())
            || !config.objects.is_empty(),
        source_root: config.source_root.as_deref(),
        path_map: parse_path_map(&config.path_map)?,
        tool_locator: config.create_tool_locator()?,
        llvm_profdata: config.llvm_profdata.as_deref(),
        llvm_cov: config.llvm_cov.as_deref(),
        tool_timeout: config.get_tool_timeout()?,
        working_directory: &config.working_directory,
        cancellation,
        hooks: SessionHooks {
            dependency_sink: recorder.as_ref().map(|recorder| recorder as _),
            test_filter: is_selected.as_ref().map(|is_selected| is_selected as _),
        },
    };
    let staging = StagingDirectory::new(&config.get_output_directory(None))?;
    let session_directory = SessionDirectory::new()?;
    staging.record_temp_directory(session_directory.path())?;
    let Some(SessionOutput {
        mut manifest,
        crashes,
        tool_locator,
        lit_invocations,
    }) = run_session(&options, &session_directory, &staging.path())?
    else {
        return Ok(None);
    };
    manifest.lit_invocations = lit_invocations;
    manifest.selection = test_filter.as_ref().and_then(TestFilter::summarize);
    if let Some(recorder) = &recorder
        && let Err(error) = recorder.write(&manifest, &staging.path())
    {
        let reason = format!("cannot record the dependencies: {error:#}");
        manifest.missing.push(reason);
    }
    if !crashes.is_empty() {
        let reduces_crashes = !config.no_triage && manifest.signal.is_none();
        let directory = staging.path().join(CRASHES_DIRECTORY);
        manifest.crashes = crash_triage::triage_crashes(
            crashes,
            config,
            &tool_locator,
            reduces_crashes.then_some(&directory),
            cancellation,
            progress,
        );
    }
    manifest.notes.extend(request.notes);
    manifest.signal = manifest.signal.or(cancellation.take_signal());
    let is_gated = request.gates_single_shard || manifest.list_missing_shards().is_empty();
    let gate = if is_gated {
        request.gate.as_ref()
    } else {
        None
    };
    finalize::finalize_run(manifest, gate, staging).map(Some)
}

/// Merges `shard_directories` into the output directory.
pub fn combine_shards(
    config: &Config,
    shard_directories: &[PathBuf],
    gate: Option<&Gate>,
    notes: Vec<String>,
    cancellation: &Cancellation,
    progress: &dyn Progress,
) -> Result<RunManifest> {
    let temp_directory = TempDirectory::new()?;
    let merger = config.create_profdata_merger(temp_directory.path(), cancellation)?;
    let staging = StagingDirectory::new(&config.get_output_directory(None))?;
    let mut manifest = combine::combine(
        shard_directories,
        &staging.path(),
        &merger,
        cancellation,
        progress,
    )?;
    manifest.notes.extend(notes);
    if let Err(error) = combine_dependencies(shard_directories, &staging.path()) {
        let reason = format!("cannot merge the recorded dependencies: {error:#}");
        manifest.missing.push(reason);
    }
    finalize::finalize_run(manifest, gate, staging)
}
