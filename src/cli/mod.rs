//! The command line. Only this module prints and chooses an exit status.

mod commands;
mod context;
mod exit_status;
mod logger;
mod output;
mod progress;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use self::commands::{
    combine, doctor, gate, github, lit_plugin, merge, report, run, select, stamp, triage, verify,
    who,
};
use self::context::Context;
use self::exit_status::ExitStatus;
use crate::sys::watchdog;

const EXAMPLES: &str = "\
Examples:
  litguard run -- lit build/test          Run a suite; write coverage and reports to litguard-out/
  litguard who lib/Parser.cpp:120         List the tests that execute a line
  litguard gate --base origin/main        Check the coverage of a change
  litguard triage -- mlir-opt in.mlir --canonicalize

Exit status: 0 success, 1 test, gate or validation failure, 2 usage error, 3 incomplete data,
128+N interrupted by signal N.";

/// Exact coverage, a pre-merge gate and crash triage for lit test suites.
#[derive(Parser)]
#[command(version, max_term_width = 100, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Log each tool that is chosen and each command that is started
    #[arg(long, global = true, display_order = 100)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Args>),
    Verify(verify::Args),
    Merge(merge::Args),
    Triage(Box<triage::Args>),
    Who(who::Args),
    Gate(gate::Args),
    Stamp(stamp::Args),
    Select(select::Args),
    Combine(combine::Args),
    Report(report::Args),
    Doctor(doctor::Args),
    Github(github::Args),
    LitPlugin(lit_plugin::Args),
    /// Print the completions for a shell
    #[command(after_help = "Example:\n  source <(litguard completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
    #[command(name = watchdog::SUBCOMMAND, hide = true)]
    Watchdog,
    #[command(name = crate::triage::TESTER_SUBCOMMAND, hide = true)]
    Tester(triage::TesterArgs),
}

/// Runs the program.
pub fn main() -> ExitCode {
    if triage::serve_as_symbolizer() {
        return ExitStatus::Success.into();
    }
    let cli = Cli::parse();
    logger::install_logger(cli.verbose);
    let context = Context::default();
    match execute_command(cli.command, &context) {
        Ok(status) => status.into(),
        Err(error) => {
            output::print_error(&format!("{error:#}"));
            ExitStatus::from_error(&error, context.cancellation()).into()
        }
    }
}

fn execute_command(command: Command, context: &Context) -> Result<ExitStatus> {
    match command {
        Command::Run(args) => run::execute(*args, context),
        Command::Verify(args) => verify::execute(args, context),
        Command::Merge(args) => merge::execute(args, context),
        Command::Triage(args) => triage::execute(*args, context),
        Command::Who(args) => who::execute(args, context),
        Command::Gate(args) => gate::execute(args, context),
        Command::Stamp(args) => stamp::execute(args, context),
        Command::Select(args) => select::execute(args, context),
        Command::Combine(args) => combine::execute(args, context),
        Command::Report(args) => report::execute(args, context),
        Command::Doctor(args) => doctor::execute(args, context),
        Command::Github(args) => github::execute(args, context),
        Command::LitPlugin(_) => lit_plugin::execute(),
        Command::Completions { shell } => print_completions(shell),
        Command::Watchdog => {
            watchdog::serve_requests();
            Ok(ExitStatus::Success)
        }
        Command::Tester(args) => Ok(triage::execute_tester(&args, context)),
    }
}

fn print_completions(shell: clap_complete::Shell) -> Result<ExitStatus> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "litguard", &mut script);
    output::print_result(&String::from_utf8_lossy_owned(script))?;
    Ok(ExitStatus::Success)
}
