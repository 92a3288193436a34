//! `litguard select`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use super::gate::ChangeArgs;
use crate::cli::context::Context;
use crate::cli::exit_status::ExitStatus;
use crate::cli::output::{self, OutputFormat};
use crate::diff::test_selection::{SelectedSuite, format_lit_argument};
use crate::lit::discovery::DiscoveredTest;
use crate::run::selection::select_current_tests;

/// The number of reasons for a wide selection that are printed.
const MAX_PRINTED_NOTES: usize = 20;

/// Print the tests that a change can affect, one path a line
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  litguard select --run baseline --base origin/main > /tmp/selected
  if [ -s /tmp/selected ]; then lit @/tmp/selected; fi
  litguard select --run baseline --base origin/main --explain test/fold.mlir

Record the baseline with `litguard run --record-dependencies`, and build the change first, for the
smallest selection. `litguard run --select-from` selects and runs in one step.")]
pub struct Args {
    /// The baseline: the output directory of a run at or near the base [default: litguard-out]
    #[arg(long, value_name = "DIR")]
    run: Option<PathBuf>,
    #[command(flatten)]
    change: ChangeArgs,
    /// Print why a test, given by its path or lit name, is or is not selected
    #[arg(long, value_name = "TEST")]
    explain: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
}

#[derive(Serialize)]
struct SelectionReport<'a> {
    tests: &'a [String],
    reasons: Vec<&'a str>,
    selected: usize,
    total: usize,
    selected_tests: Vec<TestReport<'a>>,
}

#[derive(Serialize)]
struct TestReport<'a> {
    name: String,
    path: String,
    selected: bool,
    reason: &'a str,
}

pub fn execute(args: Args, context: &Context) -> Result<ExitStatus> {
    let mut config = context.load_config()?;
    args.change.apply(&mut config);
    let baseline_directory = config.get_output_directory(args.run);
    let suite = select_current_tests(&config, &baseline_directory, context.cancellation())?;
    match &args.explain {
        Some(query) => print_explanation(&suite, query, &config.working_directory, args.format)?,
        None => print_selection(&suite, &config.working_directory, args.format)?,
    }
    Ok(ExitStatus::Success)
}

fn print_selection(
    suite: &SelectedSuite,
    working_directory: &Path,
    format: OutputFormat,
) -> Result<()> {
    let paths = suite.list_lit_arguments(working_directory);
    let selected_count = suite.iter_selected_tests().count();
    match format {
        OutputFormat::Json => output::print_json(&SelectionReport {
            tests: &paths,
            reasons: suite.selection.get_notes().collect(),
            selected: selected_count,
            total: suite.tests.len(),
            selected_tests: describe_tests(suite, suite.iter_selected_tests(), working_directory),
        })?,
        OutputFormat::Text => {
            output::print_result(&paths.iter().map(|path| format!("{path}\n")).join(""))?;
        }
    }
    for note in suite.selection.get_notes().take(MAX_PRINTED_NOTES) {
        output::print_note(note);
    }
    output::print_note(&match selected_count {
        0 => "the change affects no test".to_owned(),
        _ => format!("selected {selected_count} of {} tests", suite.tests.len()),
    });
    Ok(())
}

fn print_explanation(
    suite: &SelectedSuite,
    query: &str,
    working_directory: &Path,
    format: OutputFormat,
) -> Result<()> {
    let tests = suite.find_tests(query, working_directory);
    ensure!(
        !tests.is_empty(),
        "invalid value `{query}` for --explain: expected the path or the lit name of a test"
    );
    let reports = describe_tests(suite, tests, working_directory);
    match format {
        OutputFormat::Json => output::print_json(&reports),
        OutputFormat::Text => {
            let mut lines = reports.iter().map(|report| {
                let verdict = if report.selected {
                    "selected"
                } else {
                    "not selected"
                };
                format!("{}: {verdict}: {}\n", report.name, report.reason)
            });
            output::print_result(&lines.join(""))
        }
    }
}

/// Returns one entry for each test, or for each GoogleTest program.
fn describe_tests<'a>(
    suite: &'a SelectedSuite,
    tests: impl IntoIterator<Item = &'a DiscoveredTest>,
    working_directory: &Path,
) -> Vec<TestReport<'a>> {
    let mut reports = IndexMap::new();
    for test in tests {
        let reason = suite.selection.get_reason(test);
        let name = test.get_selection_name();
        reports.entry(name.clone()).or_insert_with(|| TestReport {
            name,
            path: format_lit_argument(&test.lit_argument, working_directory),
            selected: reason.is_some(),
            reason: reason.unwrap_or("it executes no changed code and reads no changed file"),
        });
    }
    reports.into_values().collect()
}
