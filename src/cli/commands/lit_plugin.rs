//! `litguard lit-plugin`.

use anyhow::Result;

use crate::cli::exit_status::ExitStatus;
use crate::cli::output;
use crate::lit::plugin;

/// Print Python code for lit.cfg that gives each process a unique profile path, without `litguard run`
#[derive(clap::Args)]
#[command(
    after_help = r#"Put this line in lit.cfg, run lit as usual, and pass the directory that it prints to `litguard merge`:
  exec(__import__("subprocess").check_output(["litguard", "lit-plugin"]))"#
)]
pub struct Args {}

pub fn execute() -> Result<ExitStatus> {
    output::print_result(&plugin::generate_loader()?).map(|()| ExitStatus::Success)
}
