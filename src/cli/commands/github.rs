//! `litguard github`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use itertools::Itertools;

use crate::cli::context::Context;
use crate::cli::exit_status::ExitStatus;
use crate::cli::output;
use crate::cli::progress::ProgressReporter;
use crate::config::Config;
use crate::github::event::Event;
use crate::github::inputs::{Inputs, Task};
use crate::github::job::Job;
use crate::github::workflow_command::{self, Annotation, Level};
use crate::github::{annotations, head_map, outputs};
use crate::store::RunDirectory;
use crate::store::manifest::RunManifest;

/// Report a run in GitHub Actions
///
/// Prints annotations for failed tests, crashes and uncovered changed lines, at the lines of the
/// pull request's head. Appends the summary to the file GITHUB_STEP_SUMMARY, and the totals to the
/// file GITHUB_OUTPUT. Without a subcommand, the exit status is 0 for any outcome of the run.
#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "\
Examples:
  litguard github --run litguard-out
  litguard github run --min-patch 80 -- ninja -C build check"
)]
pub struct Args {
    /// The output directory of a finished run [default: litguard-out]
    #[arg(long, value_name = "DIR")]
    run: Option<PathBuf>,
    #[command(subcommand)]
    subcommand: Option<Subcommand>,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    /// Fetch the base, run the tests, evaluate the gate and report the result, as the Action does
    Run(Box<ActionArgs>),
    /// Write the cache keys of the nearest baselines to GITHUB_OUTPUT
    #[command(hide = true)]
    BaselineKeys(Box<ActionArgs>),
}

/// The runner passes an unset input as an empty string. The values are parsed after clap, so that
/// an error becomes an annotation.
#[derive(clap::Args)]
struct ActionArgs {
    /// The minimum coverage of the changed lines
    #[arg(
        long,
        env = "INPUT_MIN_PATCH",
        hide_env_values = true,
        value_name = "PCT"
    )]
    min_patch: Option<String>,
    /// The revision to compare with, or `none` [default: the pull request's base]
    #[arg(long, env = "INPUT_BASE", hide_env_values = true, value_name = "REV")]
    base: Option<String>,
    /// Run one shard of the suite
    #[arg(
        long,
        env = "INPUT_SHARD",
        hide_env_values = true,
        value_name = "INDEX/TOTAL"
    )]
    shard: Option<String>,
    /// Run no tests, and merge the output directories in DIR
    #[arg(
        long,
        env = "INPUT_COMBINE",
        hide_env_values = true,
        value_name = "DIR"
    )]
    combine: Option<String>,
    /// The output directory [default: litguard-out]
    #[arg(long, env = "INPUT_OUT", hide_env_values = true, value_name = "DIR")]
    out: Option<String>,
    // These need the Action's cache steps.
    #[arg(long, env = "INPUT_BASELINE", hide = true)]
    baseline: Option<String>,
    #[arg(long, env = "INPUT_SELECT", hide = true)]
    select: Option<String>,
    #[arg(long, env = "INPUT_BASELINE_NAME", hide = true)]
    baseline_name: Option<String>,
    #[arg(long, env = "INPUT_COMMAND", hide = true)]
    script: Option<String>,
    /// A command that runs lit, directly or indirectly
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl ActionArgs {
    /// Returns the inputs, after moving those that are settings into `config`.
    fn apply(self, config: &mut Config) -> Result<Inputs> {
        if let Some(value) = get_value(&self.min_patch) {
            let percent = value
                .parse()
                .ok()
                .filter(|percent| (0.0..=100.0).contains(percent));
            config.min_patch = Some(percent.with_context(|| {
                format!("invalid value '{value}' for the input 'min-patch': expected 0 to 100")
            })?);
        }
        if let Some(directory) = get_value(&self.out) {
            config.output_directory = Some(directory.into());
        }
        let command = match get_value(&self.script) {
            Some(script) if self.command.is_empty() => ["bash", "-eo", "pipefail", "-c", script]
                .map(OsString::from)
                .into(),
            _ => self.command,
        };
        let shard = get_value(&self.shard).map(str::parse).transpose()?;
        let task = match get_value(&self.combine) {
            None if command.is_empty() => {
                bail!("the input 'command' is missing; set it to the command that runs lit")
            }
            None => Task::Run { command, shard },
            Some(directory) if command.is_empty() && shard.is_none() => {
                Task::Combine(directory.into())
            }
            Some(_) => {
                bail!("'combine' runs no tests; move 'command' and 'shard' to an earlier job")
            }
        };
        let selects_tests = parse_boolean("select", &self.select)?;
        Ok(Inputs {
            task,
            base: get_value(&self.base).unwrap_or_default().into(),
            uses_baseline: parse_boolean("baseline", &self.baseline)? || selects_tests,
            selects_tests,
            baseline_name: get_value(&self.baseline_name).map(String::from),
        })
    }
}

fn get_value(input: &Option<String>) -> Option<&str> {
    input
        .as_deref()
        .map(str::trim)
        .filter(|value| !value.is_empty())
}

/// Ignores case, as the comparisons in `action.yml` do.
fn parse_boolean(name: &str, input: &Option<String>) -> Result<bool> {
    let value = get_value(input).unwrap_or("false");
    let parsed = value.to_ascii_lowercase().parse().ok();
    parsed.with_context(|| {
        format!("invalid value '{value}' for the input '{name}': expected true or false")
    })
}

pub fn execute(args: Args, context: &Context) -> Result<ExitStatus> {
    let Some(subcommand) = args.subcommand else {
        let config = context.load_config()?;
        let run = RunDirectory::open(&config.get_output_directory(args.run))?;
        let annotations = report_run(
            run.manifest(),
            &Event::from_environment()?,
            &config,
            context,
        )?;
        output::print_result(&annotations.iter().join(""))?;
        return Ok(ExitStatus::Success);
    };

    // The runner reads the two streams concurrently, so `stop-commands` protects only its own.
    rustix::stdio::dup2_stderr(std::io::stdout())?;
    let token = workflow_command::create_random_token();
    output::print_result(&workflow_command::format_stop_command(&token))?;
    let mut annotations = Vec::new();
    let result = match subcommand {
        Subcommand::Run(args) => run_job(*args, context, &mut annotations),
        Subcommand::BaselineKeys(args) => publish_baseline_keys(*args, context),
    };
    output::print_result(&workflow_command::format_resume_command(&token))?;

    let status = result.unwrap_or_else(|error| {
        annotations.insert(
            0,
            Annotation::new(Level::Error, "litguard", format!("{error:#}")),
        );
        ExitStatus::from_error(&error, context.cancellation())
    });
    output::print_result(&annotations.iter().join(""))?;
    outputs::set_outputs(&[("status", status.code().to_string())])?;
    Ok(status)
}

fn publish_baseline_keys(args: ActionArgs, context: &Context) -> Result<ExitStatus> {
    let mut config = context.load_config()?;
    let inputs = Inputs {
        uses_baseline: true,
        ..args.apply(&mut config)?
    };
    context.supervise_children()?;
    Job::new(
        inputs,
        &Event::from_environment()?,
        config,
        context.cancellation(),
    )
    .publish_baseline_keys()?;
    Ok(ExitStatus::Success)
}

fn run_job(
    args: ActionArgs,
    context: &Context,
    annotations: &mut Vec<Annotation>,
) -> Result<ExitStatus> {
    let mut config = context.load_config()?;
    let inputs = args.apply(&mut config)?;
    let event = Event::from_environment()?;
    context.supervise_children()?;
    let job = Job::new(inputs, &event, config.clone(), context.cancellation());
    let result = job.execute(&ProgressReporter::new())?;
    annotations.extend(result.messages);
    let Some(manifest) = result.manifest else {
        return Ok(ExitStatus::Success);
    };

    let output_directory = config.get_output_directory(None);
    output::print_run_summary(&manifest, &output_directory);
    let absolute_directory = std::path::absolute(output_directory)?;
    outputs::set_outputs(&[("run-folder", absolute_directory.display().to_string())])?;
    annotations.extend(report_run(&manifest, &event, &config, context)?);
    Ok(manifest.compute_outcome().into())
}

/// Writes the step's summary and outputs, and returns the annotations.
fn report_run(
    manifest: &RunManifest,
    event: &Event,
    config: &Config,
    context: &Context,
) -> Result<Vec<Annotation>> {
    outputs::publish_run(manifest)?;
    Ok(
        match head_map::map_to_head(manifest, event, config, context.cancellation()) {
            Ok(head_map) => annotations::list_annotations(manifest, Some(&head_map)),
            Err(error) => {
                let message = format!("cannot map lines to the pull request's head: {error:#}");
                let mut annotations =
                    vec![Annotation::new(Level::Notice, "No line numbers", message)];
                annotations.extend(annotations::list_annotations(manifest, None));
                annotations
            }
        },
    )
}
