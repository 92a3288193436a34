//! Runs the wrapped command, and turns its results into a manifest and the coverage files.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};

use super::coverage_output::CoverageOutput;
use super::session_handler::{SessionHandler, SessionHooks, SessionResults};
use super::test_registry::TestRegistry;
use super::test_unit::TestUnit;
use crate::coverage::collector::{CollectorOptions, ProfileCollector};
use crate::coverage::model;
use crate::lit::captured_crash::CapturedCrash;
use crate::lit::discovery::LitInvocation;
use crate::lit::result_code::ResultCode;
use crate::lit::{MonitorOptions, SessionDirectory, supervise_command};
use crate::source::digest::compute_digest;
use crate::store::manifest::{CommandFailure, CommandFailureKind, FORMAT_VERSION, RunManifest};
use crate::sys::cancellation::Cancellation;
use crate::sys::process::Exit;
use crate::toolchain::locator::ToolLocator;

pub struct SessionOptions<'a> {
    pub command: &'a [OsString],
    pub object_paths: &'a [PathBuf],
    pub keeps_raw: bool,
    pub uses_process_monitor: bool,
    pub requires_coverage: bool,
    pub source_root: Option<&'a Path>,
    /// Prefixes of the binaries' source paths, each with its replacement.
    pub path_map: Vec<(String, String)>,
    pub tool_locator: ToolLocator,
    pub llvm_profdata: Option<&'a Path>,
    pub llvm_cov: Option<&'a Path>,
    pub tool_timeout: Duration,
    pub working_directory: &'a Path,
    pub cancellation: &'a Cancellation,
    pub hooks: SessionHooks<'a>,
}

/// The input of the triage and the reports.
pub struct SessionOutput {
    pub manifest: RunManifest,
    /// Each crash with the name of its test. Its files are in the session directory.
    pub crashes: Vec<(String, CapturedCrash)>,
    /// Also searches the build directories of the suites.
    pub tool_locator: ToolLocator,
    pub lit_invocations: Vec<LitInvocation>,
}

/// Runs the command and writes the coverage into `output_directory`. Returns `None` if lit only
/// listed its tests.
pub fn run_session(
    options: &SessionOptions,
    session_directory: &SessionDirectory,
    output_directory: &Path,
) -> Result<Option<SessionOutput>> {
    let start_time = Instant::now();
    let started_at = SystemTime::now();
    // An invalid tool path must be reported before the tests run.
    options
        .tool_locator
        .list_candidates("llvm-cov", options.llvm_cov)?;
    let collector = ProfileCollector::new(CollectorOptions {
        output_directory: output_directory.into(),
        temp_directory: session_directory.path().into(),
        working_directory: options.working_directory.into(),
        object_paths: options.object_paths.into(),
        keeps_raw: options.keeps_raw,
        tool_locator: options.tool_locator.clone(),
        llvm_profdata: options.llvm_profdata.map(PathBuf::from),
        tool_timeout: options.tool_timeout,
        cancellation: options.cancellation.clone(),
    })?;
    let (exit, mut results) = run_tests(options, session_directory, &collector)?;
    let signal = options.cancellation.take_signal();
    let program = options.command[0].display().to_string();
    if signal.is_none() {
        check_tests_started(&results, &program, exit)?;
        if results.registry.lists_only() {
            return Ok(None);
        }
    }

    let mut manifest = create_manifest(options.command, session_directory.path(), signal);
    let tool_locator = collector.create_tool_locator();
    write_coverage(
        options,
        collector,
        &tool_locator,
        output_directory,
        started_at,
        &mut results,
        &mut manifest,
    );
    let source_root = PathBuf::from(&manifest.source.root);
    results.registry.write_results(&mut manifest, |path| {
        // A suite's directory can have been removed.
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        path.strip_prefix(&source_root)
            .unwrap_or(&path)
            .display()
            .to_string()
    });
    manifest.notes.extend(results.notes);
    manifest.missing.sort();
    manifest.missing.dedup();
    manifest.command_failure = classify_exit(exit, &manifest).map(|kind| CommandFailure {
        reason: format!("{program} {exit}"),
        kind,
    });
    manifest.seconds = start_time.elapsed().as_secs_f64();
    results.crashes.sort_by(|left, right| left.0.cmp(&right.0));
    Ok(Some(SessionOutput {
        manifest,
        crashes: results.crashes,
        tool_locator,
        lit_invocations: results.registry.list_invocations(),
    }))
}

fn run_tests(
    options: &SessionOptions,
    session_directory: &SessionDirectory,
    collector: &ProfileCollector,
) -> Result<(Exit, SessionResults)> {
    let records_dependencies = options.hooks.dependency_sink.is_some();
    let monitor_options = MonitorOptions {
        uses_seccomp: options.uses_process_monitor,
        reuses_profiles: !options.keeps_raw,
        records_dependencies,
    };
    let SessionOptions {
        command,
        cancellation,
        ..
    } = *options;
    let handler = SessionHandler::new(collector, options.hooks, cancellation);
    let exit = supervise_command(
        command,
        session_directory,
        monitor_options,
        &handler,
        cancellation,
    )?;
    let mut results = handler.into_results();
    if records_dependencies && !options.uses_process_monitor {
        results
            .notes
            .insert("process-monitor is false, so no dependencies are recorded".into());
    }
    Ok((exit, results))
}

/// Fails if there is nothing to report, so that the previous output directory is kept.
fn check_tests_started(results: &SessionResults, program: &str, exit: Exit) -> Result<()> {
    let has_failed = exit != Exit::Code(0);
    if results.registry.units().is_empty()
        && let Some(error) = results.missing.first()
    {
        bail!("{error}");
    }
    if !results.registry.has_invocation() && has_failed {
        bail!("{program} {exit} before litguard's plugin had loaded in a lit; see its output");
    }
    if !results.registry.has_invocation() {
        bail!(
            "{program} ended, but litguard's plugin never loaded in a lit, so nothing was \
             measured; check that the command runs lit and passes LIT_OPTS or PYTHONPATH to it"
        );
    }
    if results.registry.units().is_empty() && has_failed {
        bail!("{program} {exit} before it had run a test; see lit's output");
    }
    Ok(())
}

fn create_manifest(
    command: &[OsString],
    session_directory: &Path,
    signal: Option<i32>,
) -> RunManifest {
    let seed = format!("{}{:?}", session_directory.display(), SystemTime::now());
    RunManifest {
        format: FORMAT_VERSION,
        invocation_ids: vec![compute_digest(seed.as_bytes())],
        command: command
            .iter()
            .map(|word| word.display().to_string())
            .collect(),
        signal,
        tools: [("litguard".into(), env!("CARGO_PKG_VERSION").into())].into(),
        ..RunManifest::default()
    }
}

/// An error makes the run incomplete, and keeps the verdicts.
fn write_coverage(
    options: &SessionOptions,
    collector: ProfileCollector,
    tool_locator: &ToolLocator,
    output_directory: &Path,
    started_at: SystemTime,
    results: &mut SessionResults,
    manifest: &mut RunManifest,
) {
    let mut coverage = collector.finish();
    match &mut coverage {
        Ok(coverage) => {
            for (test_id, outcome) in std::mem::take(&mut coverage.late_outcomes) {
                results.record_profile_outcome(test_id.0 as usize, outcome);
            }
        }
        Err(error) => results
            .missing
            .push(format!("cannot finish the coverage: {error:#}")),
    }
    manifest.missing.append(&mut results.missing);
    let Ok(coverage) = coverage else {
        return;
    };
    let registry = &results.registry;
    let suite_roots: Vec<PathBuf> = registry
        .list_suites()
        .map(|suite| suite.source_root.clone())
        .collect();
    let output = CoverageOutput {
        output_directory,
        started_at,
        working_directory: options.working_directory,
        source_root: options.source_root,
        path_map: &options.path_map,
        suite_roots: &suite_roots,
        is_coverage_required: (options.requires_coverage || registry.requires_coverage())
            && registry.units().iter().any(TestUnit::has_started_process),
        has_profiles: registry.units().iter().any(TestUnit::has_merged_profile),
        tool_locator,
        llvm_cov: options.llvm_cov,
        tool_timeout: options.tool_timeout,
        cancellation: options.cancellation,
    };
    output.write(coverage, list_index_units(registry), manifest);
}

fn list_index_units(registry: &TestRegistry) -> Vec<model::TestUnit> {
    let mut units = Vec::new();
    for unit in registry.units() {
        units.push(model::TestUnit {
            name: unit.name().into(),
            members: unit.list_case_names(),
        });
    }
    units
}

/// Returns `None` if the command succeeded, or if a test verdict or a signal explains its exit.
fn classify_exit(exit: Exit, manifest: &RunManifest) -> Option<CommandFailureKind> {
    match exit {
        _ if manifest.signal.is_some() => None,
        Exit::Code(0) | Exit::Cancelled => None,
        Exit::Code(_) if manifest.tests.iter().any(|test| test.fails_run) => None,
        Exit::Code(2) => Some(CommandFailureKind::InvalidUsage),
        _ if manifest
            .tests
            .iter()
            .any(|test| test.verdict == ResultCode::Skipped && test.process.is_none()) =>
        {
            Some(CommandFailureKind::Aborted)
        }
        _ => Some(CommandFailureKind::Failed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::manifest::TestRecord;

    fn classify(exit: Exit, verdict: ResultCode) -> Option<CommandFailureKind> {
        let test = TestRecord {
            fails_run: verdict == ResultCode::Fail,
            verdict,
            ..TestRecord::default()
        };
        classify_exit(
            exit,
            &RunManifest {
                tests: vec![test],
                ..RunManifest::default()
            },
        )
    }

    #[test]
    fn failed_test_explains_exit_code() {
        assert_eq!(classify(Exit::Code(1), ResultCode::Fail), None);
    }

    #[test]
    fn failure_after_passing_tests_is_command_failure() {
        assert_eq!(
            classify(Exit::Code(1), ResultCode::Pass),
            Some(CommandFailureKind::Failed)
        );
    }

    #[test]
    fn failure_before_last_test_is_abort() {
        assert_eq!(
            classify(Exit::Signal(9), ResultCode::Skipped),
            Some(CommandFailureKind::Aborted)
        );
    }
}
