//! `litguard combine`.

use std::path::PathBuf;

use anyhow::Result;

use super::gate::{ChangeArgs, ThresholdArgs};
use crate::cli::context::Context;
use crate::cli::exit_status::ExitStatus;
use crate::cli::output;
use crate::cli::progress::ProgressReporter;
use crate::run::gate::Gate;
use crate::run::pipeline;

/// Merge the output directories of shards into one
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  litguard run --out shard-1 -- lit --num-shards 2 --run-shard 1 build/test
  litguard run --out shard-2 -- lit --num-shards 2 --run-shard 2 build/test
  litguard combine -o litguard-out shard-1 shard-2")]
pub struct Args {
    /// The output directory; its previous results are replaced [default: litguard-out]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    change: ChangeArgs,
    #[command(flatten)]
    thresholds: ThresholdArgs,
    /// The llvm-profdata to use
    #[arg(long, value_name = "PATH")]
    llvm_profdata: Option<PathBuf>,
    /// The output directories of the shards
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
}

pub fn execute(args: Args, context: &Context) -> Result<ExitStatus> {
    let mut config = context.load_config()?;
    config.output_directory = args.out.or(config.output_directory);
    config.llvm_profdata = args.llvm_profdata.or(config.llvm_profdata);
    args.change.apply(&mut config);
    args.thresholds.apply(&mut config)?;
    let gate = Gate::from_config(&config, None)?;
    context.supervise_children()?;
    let manifest = pipeline::combine_shards(
        &config,
        &args.runs,
        gate.as_ref(),
        Vec::new(),
        context.cancellation(),
        &ProgressReporter::new(),
    )?;
    output::print_run_summary(&manifest, &config.get_output_directory(None));
    Ok(manifest.compute_outcome().into())
}
