//! `litguard doctor`.

use std::path::PathBuf;

use anyhow::Result;

use crate::cli::context::Context;
use crate::cli::exit_status::ExitStatus;
use crate::cli::output::{self, OutputFormat};
use crate::doctor::check::{Check, format_checks};
use crate::doctor::checker::{DoctorOptions, run_checks};

/// List the tools that were found, whether they are compatible, and what to fix
///
/// Builds and runs a small instrumented program, and checks each LLVM tool against its output. The
/// exit status is 2 if there is an error. A tool that only some commands need gives a warning.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  litguard doctor\n  litguard doctor --build build --cc clang-19"
)]
pub struct Args {
    /// A build directory, whose bin/ is searched before PATH
    #[arg(long, value_name = "DIR")]
    build: Option<PathBuf>,
    /// The clang or rustc that builds the project [default: CC if it is a clang, or else clang]
    #[arg(long, value_name = "PATH")]
    cc: Option<PathBuf>,
    /// Check this llvm-profdata and no other
    #[arg(long, value_name = "PATH")]
    llvm_profdata: Option<PathBuf>,
    /// Check this llvm-cov and no other
    #[arg(long, value_name = "PATH")]
    llvm_cov: Option<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
}

pub fn execute(args: Args, context: &Context) -> Result<ExitStatus> {
    let mut config = context.load_config()?;
    config.llvm_profdata = args.llvm_profdata.or(config.llvm_profdata);
    config.llvm_cov = args.llvm_cov.or(config.llvm_cov);
    let options = DoctorOptions {
        build_directory: args.build.as_deref(),
        compiler_path: args.cc.as_deref(),
    };
    context.supervise_children()?;
    let checks = run_checks(&config, &options, context.cancellation())?;
    if let Some(signal) = context.cancellation().get_signal() {
        return Ok(ExitStatus::Signal(signal));
    }
    match args.format {
        OutputFormat::Text => output::print_result(&format_checks(&checks))?,
        OutputFormat::Json => output::print_json(&checks)?,
    }
    Ok(if checks.iter().any(Check::is_error) {
        ExitStatus::Usage
    } else {
        ExitStatus::Success
    })
}
