//! `litguard stamp`.

use std::path::PathBuf;

use anyhow::Result;

use crate::cli::context::Context;
use crate::cli::exit_status::ExitStatus;
use crate::cli::output;
use crate::run::source_snapshot::{ResolverOptions, parse_path_map, stamp_build};

/// Record which source a build directory's binaries were built from
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  ninja -C build && litguard stamp build && tar -cf build.tar build

Run it after the build if the tests run in another checkout, such as the shard jobs of a CI
workflow. It writes litguard-stamp.json into the directory, and refuses an outdated build.")]
pub struct Args {
    /// The directory that contains the instrumented binaries
    build_directory: PathBuf,
    /// The checkout, if the working directory is outside it
    #[arg(long, value_name = "DIR")]
    source_root: Option<PathBuf>,
}

pub fn execute(args: Args, context: &Context) -> Result<ExitStatus> {
    let config = context.load_config()?;
    let options = ResolverOptions {
        source_root: args
            .source_root
            .as_deref()
            .or(config.source_root.as_deref()),
        path_map: &parse_path_map(&config.path_map)?,
        working_directory: &config.working_directory,
        suite_roots: &[],
    };
    let summary = stamp_build(&args.build_directory, &options)?;
    output::print_result(&format!(
        "wrote {} (binaries: {}, source files: {})\n",
        summary.path.display(),
        summary.binary_count,
        summary.source_count
    ))?;
    Ok(ExitStatus::Success)
}
