//! A step's outputs and its summary, which the runner reads from files.

use std::io::Write;

use anyhow::Result;

use super::workflow_command::create_random_token;
use crate::coverage::model::Ratio;
use crate::report::{markdown, run_summary};
use crate::store::gate_result::GateVerdict;
use crate::store::manifest::RunManifest;

/// Appends each pair of name and value to the file `GITHUB_OUTPUT`.
pub fn set_outputs(outputs: &[(&str, String)]) -> Result<()> {
    let mut text = String::new();
    for (name, value) in outputs {
        if value.contains(['\n', '\r']) {
            let delimiter = create_random_token();
            text += &format!("{name}<<{delimiter}\n{value}\n{delimiter}\n");
        } else {
            text += &format!("{name}={value}\n");
        }
    }
    append_to_runner_file("GITHUB_OUTPUT", &text)
}

/// Writes the step summary, and the outputs that describe the run.
pub fn publish_run(manifest: &RunManifest) -> Result<()> {
    set_outputs(&list_run_outputs(manifest))?;
    append_to_runner_file("GITHUB_STEP_SUMMARY", &markdown::render_summary(manifest))
}

fn list_run_outputs(manifest: &RunManifest) -> Vec<(&'static str, String)> {
    let format_percent = |ratio: Option<Ratio>| {
        ratio
            .and_then(Ratio::round_percent)
            .map_or_default(|percent| format!("{percent:.1}"))
    };
    let gate = manifest.gate.as_ref();
    let verdict = gate.map_or_default(|result| match result.verdict {
        GateVerdict::Passed => "passed",
        GateVerdict::Failed => "failed",
        GateVerdict::Incomplete => "incomplete",
    });
    let compared_gate = gate.filter(|result| result.baseline.is_some());
    let omitted_count = run_summary::count_omitted_tests(manifest);
    let complete_totals = manifest.coverage.filter(|_| omitted_count == 0);
    let tests = || manifest.tests.iter();
    vec![
        (
            "tests",
            tests()
                .filter(|test| !test.is_skipped())
                .count()
                .to_string(),
        ),
        ("omitted", omitted_count.to_string()),
        (
            "failed",
            tests().filter(|test| test.failed).count().to_string(),
        ),
        ("crashes", manifest.crashes.len().to_string()),
        (
            "line-coverage",
            format_percent(complete_totals.map(|totals| totals.lines)),
        ),
        (
            "patch-coverage",
            format_percent(gate.map(|result| result.patch)),
        ),
        (
            "lost-lines",
            compared_gate.map_or_default(|result| result.count_lost_lines().to_string()),
        ),
        ("gate", verdict.into()),
    ]
}

fn append_to_runner_file(variable: &str, text: &str) -> Result<()> {
    let Some(path) = std::env::var_os(variable).filter(|path| !path.is_empty()) else {
        log::debug!("{variable} is not set, so that file is not written");
        return Ok(());
    };
    let mut file = fs_err::OpenOptions::new()
        .create(true)
        .append(true)
        .open(path)?;
    Ok(file.write_all(text.as_bytes())?)
}
