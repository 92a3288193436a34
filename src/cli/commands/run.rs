//! `litguard run`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;

use super::gate::{ChangeArgs, ThresholdArgs};
use crate::cli::context::Context;
use crate::cli::exit_status::ExitStatus;
use crate::cli::output;
use crate::cli::progress::ProgressReporter;
use crate::run::gate::Gate;
use crate::run::pipeline::{self, RunRequest};

/// Run a lit suite, and write its coverage, index, crash triage and reports
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  litguard run -- lit -v build/test
  litguard run -- ninja -C build check-all
  litguard run --base origin/main --min-patch 90 -- lit build/test

Build the code with -fprofile-instr-generate -fcoverage-mapping (Rust: -C instrument-coverage).")]
pub struct Args {
    /// The output directory; its previous results are replaced [default: litguard-out]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// A binary that litguard cannot find by itself, or one to count although no test runs it
    #[arg(long, value_name = "PATH")]
    object: Vec<PathBuf>,
    /// Keep every raw profile, in raw/
    #[arg(long)]
    keep_raw: bool,
    /// Record the files that each test reads and the fingerprints of the code, for test selection
    #[arg(long)]
    record_dependencies: bool,
    /// Run only the tests that the change since --base can affect, according to this baseline
    #[arg(long, value_name = "DIR")]
    select_from: Option<PathBuf>,
    /// List crashes, but do not reproduce or reduce them
    #[arg(long)]
    no_triage: bool,
    /// Replace a prefix of the source paths that the binaries record
    #[arg(long, value_name = "FROM=TO")]
    path_map: Vec<String>,
    #[command(flatten)]
    change: ChangeArgs,
    #[command(flatten)]
    thresholds: ThresholdArgs,
    /// The llvm-profdata to use
    #[arg(long, value_name = "PATH")]
    llvm_profdata: Option<PathBuf>,
    /// The llvm-cov to use for a coverage mapping that is newer than litguard
    #[arg(long, value_name = "PATH")]
    llvm_cov: Option<PathBuf>,
    /// The mlir-reduce to use, if the configuration selects that reducer
    #[arg(long, value_name = "PATH")]
    mlir_reduce: Option<PathBuf>,
    /// A command that runs lit, directly or indirectly
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn execute(args: Args, context: &Context) -> Result<ExitStatus> {
    let mut config = context.load_config()?;
    config.output_directory = args.out.or(config.output_directory);
    if !args.object.is_empty() {
        config.objects = args.object;
    }
    config.keep_raw |= args.keep_raw;
    config.record_dependencies |= args.record_dependencies;
    config.select_from = args.select_from.or(config.select_from);
    config.no_triage |= args.no_triage;
    config.path_map.splice(0..0, args.path_map);
    config.llvm_profdata = args.llvm_profdata.or(config.llvm_profdata);
    config.llvm_cov = args.llvm_cov.or(config.llvm_cov);
    config.mlir_reduce = args.mlir_reduce.or(config.mlir_reduce);
    let gates_single_shard = args.change.has_base();
    args.change.apply(&mut config);
    args.thresholds.apply(&mut config)?;
    let request = RunRequest {
        command: args.command,
        gate: Gate::from_config(&config, None)?,
        gates_single_shard,
        notes: Vec::new(),
    };

    context.supervise_children()?;
    let manifest = pipeline::run_suite(
        &config,
        request,
        context.cancellation(),
        &ProgressReporter::new(),
    )?;
    let Some(manifest) = manifest else {
        return Ok(ExitStatus::Success);
    };
    output::print_run_summary(&manifest, &config.get_output_directory(None));
    Ok(manifest.compute_outcome().into())
}
