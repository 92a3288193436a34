//! `litguard verify`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::cli::context::Context;
use crate::cli::exit_status::ExitStatus;
use crate::cli::output::{self, OutputFormat};
use crate::cli::progress::ProgressReporter;
use crate::coverage::profile::{CorrelationSource, Validator, input_paths};
use crate::report::escape::{format_count, to_single_line};
use crate::sys::fs::TempDirectory;
use crate::toolchain::llvm_profdata::WeightedInput;

/// Validate profiles; report each invalid file with its error and byte offset
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  litguard verify build/test
  litguard verify --format json 'profiles/**/*.profraw'
  litguard verify --object build/bin/opt build/profiles")]
pub struct Args {
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    /// A binary against which counters-only profiles are validated, with its shared libraries
    #[arg(long, value_name = "PATH")]
    object: Vec<PathBuf>,
    /// The llvm-profdata that validates the formats that litguard cannot read
    #[arg(long, value_name = "PATH")]
    llvm_profdata: Option<PathBuf>,
    /// Files, directories or globs
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
}

pub fn execute(args: Args, context: &Context) -> Result<ExitStatus> {
    let mut config = context.load_config()?;
    config.llvm_profdata = args.llvm_profdata.or(config.llvm_profdata);
    let mut inputs = Vec::new();
    for input in &args.inputs {
        let paths = input_paths::expand_input(input)?;
        inputs.extend(
            paths
                .into_iter()
                .map(|path| WeightedInput { path, weight: 1 }),
        );
    }
    ensure!(
        !inputs.is_empty(),
        "the inputs contain no profile; check the paths"
    );
    let correlation_source = CorrelationSource::new(&args.object, "--object")?;

    context.supervise_children()?;
    let temp_directory = TempDirectory::new()?;
    let validator = Validator {
        inputs: &inputs,
        correlation_source: (!args.object.is_empty()).then_some(&correlation_source),
        tool_flags: &[],
        merger: &config.create_profdata_merger(temp_directory.path(), context.cancellation())?,
        cancellation: context.cancellation(),
    };
    let report = validator.validate_inputs(&ProgressReporter::new())?;
    for note in report.get_notes() {
        output::print_note(note);
    }
    if report.has_uncorrelated_profiles() && args.object.is_empty() {
        output::print_note(
            "some profiles contain only counters; add --object to validate them against their binary",
        );
    }

    let rejected_files = report.list_rejected_files();
    let is_valid = rejected_files.is_empty();
    match args.format {
        OutputFormat::Json => output::print_json(
            &serde_json::json!({"ok": is_valid, "checked": inputs.len(), "bad": rejected_files}),
        )?,
        OutputFormat::Text => {
            let mut text = String::new();
            for file in &rejected_files {
                text += &to_single_line(&file.to_string());
                text.push('\n');
            }
            let file_count = format_count(inputs.len(), "file");
            text += &format!("{file_count} checked, {} bad\n", rejected_files.len());
            output::print_result(&text)?;
        }
    }
    Ok(if is_valid {
        ExitStatus::Success
    } else {
        ExitStatus::Failure
    })
}
