//! `litguard gate`, and the flags that other commands share with it.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::cli::context::Context;
use crate::cli::exit_status::ExitStatus;
use crate::cli::output::{self, OutputFormat};
use crate::config::Config;
use crate::report::escape::to_printable;
use crate::report::gate::{format_details, format_headline};
use crate::run::finalize::store_gate_result;
use crate::run::gate::Gate;

/// Check the coverage of the lines changed since the merge base
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  litguard gate --base origin/main
  litguard gate --base origin/main --min-patch 90 --min-patch-branches 70 --ignore 'third_party/**'
  litguard gate --base origin/main --baseline base-out --max-lost-lines 0

The result is also written to the output directory's summary.md, junit.xml and HTML report.")]
pub struct Args {
    /// The output directory of the run [default: litguard-out]
    #[arg(long, value_name = "DIR")]
    run: Option<PathBuf>,
    #[command(flatten)]
    change: ChangeArgs,
    #[command(flatten)]
    thresholds: ThresholdArgs,
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
}

/// The flags that identify a change.
#[derive(clap::Args)]
pub struct ChangeArgs {
    /// The branch or commit that the change will be merged into
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// Files whose changes do not count; `*` does not match `/`
    #[arg(long, value_name = "GLOB")]
    ignore: Vec<String>,
    /// The checkout, if the working directory is outside it
    #[arg(long, value_name = "DIR")]
    source_root: Option<PathBuf>,
}

#[derive(clap::Args, Default, PartialEq)]
pub struct ThresholdArgs {
    /// The minimum coverage of the changed lines [default: 80]
    #[arg(long, value_name = "PCT")]
    min_patch: Option<f64>,
    /// The minimum coverage of the branch outcomes on changed lines
    #[arg(long, value_name = "PCT")]
    min_patch_branches: Option<f64>,
    /// The minimum MC/DC coverage of the decisions on changed lines; needs -fcoverage-mcdc
    #[arg(long, value_name = "PCT")]
    min_patch_mcdc: Option<f64>,
    /// The minimum coverage of all lines
    #[arg(long, value_name = "PCT")]
    min_total: Option<f64>,
    /// A run of the base branch; reports unchanged lines that lost their coverage
    #[arg(long, value_name = "DIR")]
    baseline: Option<PathBuf>,
    /// The maximum number of unchanged lines that may lose their coverage; needs --baseline
    #[arg(long, value_name = "N")]
    max_lost_lines: Option<u64>,
}

impl ChangeArgs {
    pub fn has_base(&self) -> bool {
        self.base.is_some()
    }

    pub fn apply(self, config: &mut Config) {
        config.base = self.base.or(config.base.take());
        config.source_root = self.source_root.or(config.source_root.take());
        config.ignore.extend(self.ignore);
    }
}

impl ThresholdArgs {
    /// Must be called after [`ChangeArgs::apply`].
    pub fn apply(self, config: &mut Config) -> Result<()> {
        ensure!(
            config.base.is_some() || self == Self::default(),
            "thresholds and --baseline need --base, the branch that the change will be merged into"
        );
        config.min_patch = self.min_patch.or(config.min_patch);
        config.min_patch_branches = self.min_patch_branches.or(config.min_patch_branches);
        config.min_patch_mcdc = self.min_patch_mcdc.or(config.min_patch_mcdc);
        config.min_total = self.min_total.or(config.min_total);
        config.baseline = self.baseline.or(config.baseline.take());
        config.max_lost_lines = self.max_lost_lines.or(config.max_lost_lines);
        Ok(())
    }
}

pub fn execute(args: Args, context: &Context) -> Result<ExitStatus> {
    let mut config = context.load_config()?;
    args.change.apply(&mut config);
    args.thresholds.apply(&mut config)?;
    let directory = config.get_output_directory(args.run);
    let result = Gate::new(&config)?.evaluate_directory(&directory, |run, index, result| {
        if let Err(error) = store_gate_result(run, index, result) {
            output::print_warning(&format!("cannot store the gate result: {error:#}"));
        }
    })?;
    match args.format {
        OutputFormat::Json => output::print_json(&result)?,
        OutputFormat::Text => {
            let text = format!(
                "{}gate {}\n",
                format_details(&result),
                format_headline(&result)
            );
            output::print_result(&to_printable(&text))?;
        }
    }
    for reason in &result.missing {
        output::print_error(reason);
    }
    Ok(result.compute_outcome().into())
}
