//! `litguard merge`.

mod args;

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use args::{FailureMode, MergeArgs};

use crate::cli::context::Context;
use crate::cli::exit_status::ExitStatus;
use crate::cli::output;
use crate::cli::progress::ProgressReporter;
use crate::coverage::profile::{
    CorrelationSource, MergeOptions, MergeReport, MergeSet, ProfdataMerger, ValidationReport,
    Validator, input_paths,
};
use crate::report::escape::format_count;
use crate::sys::fs::TempDirectory;
use crate::toolchain::llvm_profdata::ProfdataError;

const MAX_THREAD_COUNT: usize = 256;

/// Replace `llvm-profdata merge`: the same output, validated and faster
#[derive(clap::Args)]
#[command(
    override_usage = "litguard merge [-sparse] [-f LIST] [--failure-mode any|all|warn] -o OUT INPUT...",
    after_help = "\
An INPUT is a file, a directory or a glob. Flags take one dash or two:
  -o, --output OUT             The merged profile
  -sparse                      Omit the functions that never ran
  -f, --input-files LIST       A file with one input per line, as PATH or WEIGHT,PATH
  --weighted-input WEIGHT,PATH An input whose counts are multiplied by WEIGHT
  --failure-mode MODE          any: write nothing if an input is invalid (default); all: skip
                               invalid inputs, unless all are invalid; warn: skip them
  --binary-file PATH           A binary that wrote counters-only profiles; may be repeated
  --debug-info PATH            The same, for -profile-correlate=debug-info
  -j, --num-threads N          The number of threads
  --llvm-profdata PATH         The llvm-profdata whose format is written
Any other flag is passed on to llvm-profdata.

Example:
  litguard merge -sparse -o coverage.profdata build/test"
)]
pub struct Args {
    #[arg(
        required = true,
        allow_hyphen_values = true,
        trailing_var_arg = true,
        hide = true
    )]
    args: Vec<OsString>,
}

pub fn execute(args: Args, context: &Context) -> Result<ExitStatus> {
    let mut config = context.load_config()?;
    let args = MergeArgs::parse(args.args)?;
    config.llvm_profdata = args.llvm_profdata.clone().or(config.llvm_profdata);
    let inputs = input_paths::expand_merge_inputs(&args.inputs, &args.output)?;
    ensure!(
        !inputs.is_empty(),
        "there is no profile to merge; check the inputs"
    );
    let mut optional_tool_flags = Vec::new();
    if let Some(thread_count) = args.thread_count {
        rayon::ThreadPoolBuilder::new()
            .num_threads(thread_count.min(MAX_THREAD_COUNT))
            .build_global()?;
        optional_tool_flags.push(format!("--num-threads={thread_count}").into());
    }
    let correlation_source = CorrelationSource::new(&args.correlated_binaries, "--binary-file")?;

    context.supervise_children()?;
    let temp_directory = TempDirectory::new()?;
    let merger = config.create_profdata_merger(temp_directory.path(), context.cancellation())?;
    let validator = Validator {
        inputs: &inputs,
        correlation_source: (!args.has_build_id_lookup).then_some(&correlation_source),
        tool_flags: &[&args.tool_flags[..], &args.correlation_flags].concat(),
        merger: &merger,
        cancellation: context.cancellation(),
    };
    let report = validator.validate_inputs(&ProgressReporter::new())?;
    if !print_validation_report(&report, inputs.len(), args.failure_mode) {
        return Ok(ExitStatus::Failure);
    }

    if report.has_uncorrelated_profiles() {
        optional_tool_flags.extend(args.correlation_flags);
    }
    let options = MergeOptions {
        is_sparse: args.is_sparse,
        compiler_major: correlation_source.get_compiler_major(),
        tool_flags: args.tool_flags,
        optional_tool_flags,
    };
    match write_output(&merger, &report.into_merge_set()?, &options, &args.output) {
        Ok(report) => {
            for warning in &report.warnings {
                output::print_warning(warning);
            }
            std::io::stderr().write_all(&report.tool_stderr)?;
            Ok(ExitStatus::Success)
        }
        Err(error)
            if matches!(error.downcast_ref(), Some(ProfdataError::Failed { .. }))
                && !context.cancellation().is_requested() =>
        {
            output::print_error(&error.to_string());
            Ok(ExitStatus::Failure)
        }
        Err(error) => Err(error),
    }
}

/// Prints the invalid inputs and the notes. Returns whether `failure_mode` permits the merge.
fn print_validation_report(
    report: &ValidationReport,
    input_count: usize,
    failure_mode: FailureMode,
) -> bool {
    let rejected_files = report.list_rejected_files();
    let has_valid_input = rejected_files.len() < input_count;
    let can_merge = match failure_mode {
        FailureMode::Any => rejected_files.is_empty(),
        FailureMode::All => has_valid_input,
        FailureMode::Warn => true,
    };
    let print_problem = if can_merge {
        output::print_warning
    } else {
        output::print_error
    };
    for file in &rejected_files {
        print_problem(&file.to_string());
    }
    for note in report.get_notes() {
        output::print_note(note);
    }
    let rejected_count = format_count(rejected_files.len(), "invalid file");
    if !can_merge {
        let hint = if has_valid_input {
            "; remove them, or merge the rest with --failure-mode=all"
        } else {
            ""
        };
        print_problem(&format!(
            "nothing was written, because of {rejected_count} among {input_count}{hint}"
        ));
    } else if !rejected_files.is_empty() {
        print_problem(&format!("skipped {rejected_count} of {input_count}"));
    }
    can_merge
}

/// Replaces a regular file atomically. A device, a pipe, a link or `-` is written to instead.
fn write_output(
    merger: &ProfdataMerger,
    set: &MergeSet,
    options: &MergeOptions,
    output: &Path,
) -> Result<MergeReport> {
    let target = output.canonicalize().unwrap_or_else(|_| output.into());
    let is_replaceable = target
        .symlink_metadata()
        .map_or(true, |metadata| metadata.is_file());
    if output != "-" && is_replaceable {
        return merger.merge_atomically(set, options, &target);
    }
    let temp_path = merger.allocate_temp_path("profdata");
    let report = merger.merge(set, options, &temp_path)?;
    let bytes = fs_err::read(temp_path)?;
    if output == "-" {
        std::io::stdout().write_all(&bytes)?;
    } else {
        fs_err::write(output, bytes)?;
    }
    Ok(report)
}
