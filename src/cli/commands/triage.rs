//! `litguard triage`, and the hidden entry points that the triaged tools call.

use std::io::BufRead;
use std::path::PathBuf;

use anyhow::Result;

use crate::cli::context::Context;
use crate::cli::exit_status::ExitStatus;
use crate::cli::output::{self, OutputFormat};
use crate::cli::progress::ProgressReporter;
use crate::config::Config;
use crate::report::triage::{format_text, write_reports};
use crate::toolchain::symbolizer::{SYMBOLIZER_ARGUMENT, format_unresolved_answers};
use crate::triage::{
    self, Action, CrashCommand, ErrorCode, ReducerKind, RejectedOptions, SanitizerMode, ToolPaths,
    TriageConfig, TriageContext, TriageError, TriageOptions, TriagePlan, TriageResult,
};

const EXAMPLES: &str = "\
Examples:
  litguard triage -- mlir-opt big.mlir --canonicalize --cse
  litguard triage -- llc -mtriple=sparc big.ll
  litguard triage -- clang -O2 -c big.c
  litguard triage bisect -- opt -O2 big.bc
  litguard triage --timeout 5 -- iree-opt hangs.mlir --inline
  litguard triage reduce --test ./is-miscompiled.sh -- mlir-opt big.mlir
  litguard triage parse --sanitizer-report asan.log
  echo '{\"irPath\": \"big.mlir\", \"passList\": [\"cse\"]}' | litguard triage --request -

Exit status: 0 triaged, 1 no crash, 2 usage error, 3 unstable or incomplete.";

/// Turn a crashing command into a signature, the failing pass, a small input and a report.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(value_enum, default_value_t)]
    action: Action,
    /// The output directory [default: a new one below litguard-triage/]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The program that reduces the input [default: native]
    #[arg(long, value_enum)]
    reducer: Option<ReducerKind>,
    /// Reduce for exit status 0 of this program instead of a crash; it receives each candidate's path
    #[arg(long, value_name = "SCRIPT")]
    test: Option<PathBuf>,
    /// The number of parallel processes [default: the number of cores, at most 8]
    #[arg(long, short, value_name = "N")]
    jobs: Option<usize>,
    /// The time after which a run of the tool is a hang [default: 120]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds_as_milliseconds)]
    timeout: Option<u64>,
    /// The time limit of the whole triage [default: 900]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds_as_milliseconds)]
    budget: Option<u64>,
    /// Which sanitizer reports count as a crash [default: auto]
    #[arg(long, value_enum, value_name = "MODE")]
    sanitizer: Option<SanitizerMode>,
    /// A file that contains a sanitizer's report of the crash
    #[arg(long, value_name = "FILE")]
    sanitizer_report: Option<PathBuf>,
    /// The program for a request, and for a command that starts with mlir-opt
    #[arg(long, value_name = "PATH")]
    mlir_opt: Option<PathBuf>,
    /// The program for --reducer mlir-reduce
    #[arg(long, value_name = "PATH")]
    mlir_reduce: Option<PathBuf>,
    /// The program for --reducer llvm-reduce
    #[arg(long, value_name = "PATH")]
    llvm_reduce: Option<PathBuf>,
    /// The output format
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
    /// Read the options from a JSON request (- is standard input), and print JSON
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    request: Option<PathBuf>,
    /// The crashing command, as you ran it
    #[arg(last = true, value_name = "TOOL ARG", required_unless_present_any = ["request", "sanitizer_report"])]
    command: Vec<String>,
}

fn parse_seconds_as_milliseconds(text: &str) -> Result<u64, &'static str> {
    match text.parse::<f64>() {
        Ok(seconds) if seconds > 0.0 => Ok((seconds * 1000.0).ceil() as u64),
        _ => Err("expected a number of seconds above 0"),
    }
}

pub fn execute(args: Args, context: &Context) -> Result<ExitStatus> {
    let options = match context.load_config() {
        Ok(config) => match &args.request {
            Some(path) => triage::load_request(path, args.create_options(config)),
            None => Ok(args.create_options(config)),
        },
        Err(error) => {
            let config = Config {
                working_directory: std::env::current_dir()?,
                ..Config::default()
            };
            let error = ErrorCode::InvalidArgument.with_message(error);
            Err(Box::new(RejectedOptions {
                options: args.create_options(config),
                error,
            }))
        }
    };
    context.supervise_children()?;
    let result = match options {
        Ok(options) => {
            let triage_context = TriageContext::new(context.cancellation().clone());
            let outcome = triage::run_triage(&options, &triage_context, &ProgressReporter::new());
            write_reports(outcome, options.config.keep_work_dir)
        }
        Err(rejected) => write_reports(
            triage::reject_triage(&rejected.options, rejected.error),
            true,
        ),
    };
    if args.format == OutputFormat::Json || args.request.is_some() {
        output::print_json(&result)?;
    } else {
        print_result(&result)?;
    }
    Ok(result.error.map_or(ExitStatus::Success, |error| {
        get_exit_status(&error, context)
    }))
}

impl Args {
    fn create_options(&self, config: Config) -> TriageOptions {
        let base = config.triage;
        TriageOptions {
            command: CrashCommand::from_arguments(self.command.clone(), config.working_directory),
            plan: TriagePlan {
                action: self.action,
                output_directory: self.out.clone(),
                sanitizer_report_path: self.sanitizer_report.clone(),
                test_script: self.test.clone(),
                ..TriagePlan::default()
            },
            tools: ToolPaths {
                mlir_opt: self.mlir_opt.clone().or(config.mlir_opt),
                mlir_reduce: self.mlir_reduce.clone().or(config.mlir_reduce),
                llvm_reduce: self.llvm_reduce.clone().or(config.llvm_reduce),
                toolchain_json: config.toolchain_json,
                locator: None,
            },
            config: TriageConfig {
                reducer: self.reducer.unwrap_or(base.reducer),
                jobs: self.jobs.or(base.jobs),
                timeout_ms: self.timeout.unwrap_or(base.timeout_ms),
                max_total_ms: self.budget.unwrap_or(base.max_total_ms),
                sanitizer_mode: self.sanitizer.unwrap_or(base.sanitizer_mode),
                ..base
            },
        }
    }
}

fn print_result(result: &TriageResult) -> Result<()> {
    if result.ok || result.reproducer.is_some() {
        output::print_result(&format_text(result))?;
    }
    for warning in &result.warnings {
        output::print_warning(warning);
    }
    if let Some(error) = &result.error {
        let report = result
            .artifacts
            .get("reportPath")
            .map_or_default(|path| format!("\nReport: {}", path.display()));
        output::print_error(&format!(
            "{error} [{}]\n{}{report}",
            error.code(),
            error.hint()
        ));
    }
    Ok(())
}

fn get_exit_status(error: &TriageError, context: &Context) -> ExitStatus {
    use ErrorCode::*;
    match error.code() {
        NotACrash | NotReproduced => ExitStatus::Failure,
        Cancelled => context
            .cancellation()
            .get_signal()
            .map_or(ExitStatus::Incomplete, ExitStatus::Signal),
        WorkdirFailed if error.is_storage_failure() => ExitStatus::Incomplete,
        CrashTimeout | FlakyCrash | ReduceFailed | ReduceTimeout | ReduceUnstable
        | ReduceTesterProtocol | BisectFailed | BisectInconclusive | PassNested => {
            ExitStatus::Incomplete
        }
        InvalidArgument | PipelineInvalid | PassListInvalid | ToolNotFound | IrNotFound
        | IrReadFailed | IrTooLarge | OutputDirEscape | WorkdirFailed | SanitizerNotFound => {
            ExitStatus::Usage
        }
    }
}

/// The interestingness test that `mlir-reduce` and `llvm-reduce` call.
#[derive(clap::Args)]
pub struct TesterArgs {
    #[arg(value_enum)]
    reducer: ReducerKind,
    config_path: PathBuf,
    candidate_path: PathBuf,
}

/// Status 0 means "interesting" to `llvm-reduce`, and "not interesting" to `mlir-reduce`.
pub fn execute_tester(args: &TesterArgs, context: &Context) -> ExitStatus {
    let triage_context = TriageContext::new(context.cancellation().clone());
    let verdict = context.supervise_children().and_then(|()| {
        triage::run_tester(&args.config_path, &args.candidate_path, &triage_context)
    });
    let is_interesting = verdict
        .inspect_err(|error| output::print_error(&format!("{error:#}")))
        .unwrap_or(false);
    if is_interesting == (args.reducer == ReducerKind::LlvmReduce) {
        ExitStatus::Success
    } else {
        ExitStatus::Failure
    }
}

/// Answers a crashing tool that has started litguard as its symbolizer. Returns whether one has.
pub fn serve_as_symbolizer() -> bool {
    if std::env::args_os()
        .nth(1)
        .is_none_or(|argument| argument != SYMBOLIZER_ARGUMENT)
    {
        return false;
    }
    let query_count = std::io::stdin().lock().split(b'\n').count();
    // The crashing tool prints its trace without these answers too.
    let _ = output::print_result(&format_unresolved_answers(query_count));
    true
}
