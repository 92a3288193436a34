//! Writes the manifest and the reports into an output directory.

use std::path::Path;

use anyhow::{Result, bail};

use super::gate::Gate;
use crate::coverage::index::CoverageIndex;
use crate::report::writer::ReportWriter;
use crate::store::file_names::HTML_DIRECTORY;
use crate::store::gate_result::GateResult;
use crate::store::manifest::RunManifest;
use crate::store::{RunDirectory, StagingDirectory, redact_manifest, write_manifest};
use crate::sys::error::IncompleteDataError;
use crate::sys::redaction::Redactor;

/// Evaluates the gate, writes the reports and commits `staging`. A step that fails adds to
/// `missing` and does not stop the others, so that the test verdicts are never discarded.
pub fn finalize_run(
    mut manifest: RunManifest,
    gate: Option<&Gate>,
    staging: StagingDirectory,
) -> Result<RunManifest> {
    let directory = staging.path();
    let index = manifest.open_index(&directory).unwrap_or_else(|error| {
        manifest.missing.push(format!("{error:#}"));
        manifest.coverage = None;
        None
    });
    if let Some(gate) = gate
        && manifest.signal.is_none()
    {
        let result = gate
            .evaluate(&manifest, index.as_ref())
            .unwrap_or_else(|error| gate.create_incomplete_result(&error));
        manifest.gate = Some(result);
    }
    redact_manifest(&mut manifest, &Redactor::from_environment())?;

    // The manifest goes first: on a full disk it matters most.
    let mut errors = Vec::from_iter(write_manifest(&directory, &manifest).err());
    errors.extend(
        ReportWriter::new(&manifest, index.as_ref(), &directory).write_all_reports(&directory),
    );
    if !errors.is_empty() {
        manifest
            .missing
            .extend(errors.iter().map(|error| format!("{error:#}")));
        for error in write_results(&directory, &directory, &manifest, index.as_ref()) {
            log::warn!("{error:#}");
        }
    }
    if let Err(error) = staging.commit_run() {
        manifest.missing.push(format!("{error:#}"));
    }
    Ok(manifest)
}

/// Stores a new gate result in the manifest and the reports of `run`.
pub fn store_gate_result(
    run: &RunDirectory,
    index: Option<&CoverageIndex>,
    result: &GateResult,
) -> Result<()> {
    let mut manifest = RunManifest {
        gate: Some(result.clone()),
        ..run.manifest().clone()
    };
    redact_manifest(&mut manifest, &Redactor::from_environment())?;
    let staging = StagingDirectory::new(run.path())?;
    check_errors(write_results(&staging.path(), run.path(), &manifest, index))?;
    staging.commit_update(&[])
}

/// Rewrites every report of the output directory at `path`.
pub fn regenerate_reports(path: &Path) -> Result<()> {
    let run = RunDirectory::open(path)?;
    let index = run.open_index()?;
    let staging = StagingDirectory::new(path)?;
    let mut manifest = run.into_manifest();
    redact_manifest(&mut manifest, &Redactor::from_environment())?;
    write_manifest(&staging.path(), &manifest)?;
    let errors =
        ReportWriter::new(&manifest, index.as_ref(), path).write_all_reports(&staging.path());
    staging.commit_update(if errors.is_empty() {
        &[HTML_DIRECTORY]
    } else {
        &[]
    })?;
    check_errors(errors)
}

/// Writes the manifest, and the reports of `run_directory` that show the outcome, to `destination`.
fn write_results(
    destination: &Path,
    run_directory: &Path,
    manifest: &RunManifest,
    index: Option<&CoverageIndex>,
) -> Vec<anyhow::Error> {
    let mut errors = Vec::from_iter(write_manifest(destination, manifest).err());
    errors.extend(
        ReportWriter::new(manifest, index, run_directory).write_outcome_reports(destination),
    );
    errors
}

fn check_errors(errors: Vec<anyhow::Error>) -> Result<()> {
    if errors.is_empty() {
        return Ok(());
    }
    let messages: Vec<String> = errors.iter().map(|error| format!("{error:#}")).collect();
    bail!(IncompleteDataError(messages.join("\n")))
}
