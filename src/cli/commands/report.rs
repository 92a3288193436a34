//! `litguard report`.

use std::path::PathBuf;

use anyhow::Result;

use crate::cli::context::Context;
use crate::cli::exit_status::ExitStatus;
use crate::cli::output;
use crate::run::finalize;
use crate::store::file_names::HTML_INDEX_FILE;

/// Regenerate the reports of an output directory
#[derive(clap::Args)]
#[command(after_help = "Example:\n  litguard report --run litguard-out")]
pub struct Args {
    /// The output directory of the run [default: litguard-out]
    #[arg(long, value_name = "DIR")]
    run: Option<PathBuf>,
}

pub fn execute(args: Args, context: &Context) -> Result<ExitStatus> {
    let directory = context.load_config()?.get_output_directory(args.run);
    finalize::regenerate_reports(&directory)?;
    output::print_note(&format!(
        "wrote {}",
        directory.join(HTML_INDEX_FILE).display()
    ));
    Ok(ExitStatus::Success)
}
