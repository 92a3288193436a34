//! The JSON request of `litguard triage --request`.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::config::{ReducerKind, SanitizerMode, TriageConfig};
use super::error::{ErrorCode, Result, TriageError};
use super::options::{
    Action, CrashCommand, InputSource, RequestedPipeline, ToolPaths, TriageOptions, TriagePlan,
};
use crate::mlir::pass_pipeline::Pipeline;
use crate::sys::fs;

const ROOT_GROUP: &str = "builtin.module(";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Request {
    action: Option<Action>,
    ir_path: Option<PathBuf>,
    stdin: Option<String>,
    pipeline: Option<String>,
    pass_list: Option<serde_json::Value>,
    runner_args: Option<Vec<String>>,
    /// Read by `apply_directories`, like `outputDir`.
    #[serde(rename = "cwd")]
    _cwd: Option<PathBuf>,
    env: Option<BTreeMap<String, String>>,
    #[serde(rename = "outputDir")]
    _output_dir: Option<PathBuf>,
    sanitizer: Option<SanitizerSection>,
    reduce: Option<ReduceSection>,
    bisect: Option<BisectSection>,
    report: Option<ReportSection>,
    tool_path: Option<PathBuf>,
    mlir_opt_path: Option<PathBuf>,
    mlir_reduce_path: Option<PathBuf>,
    llvm_reduce_path: Option<PathBuf>,
    toolchain_json: Option<PathBuf>,
    timeout_ms: Option<u64>,
    grace_ms: Option<u64>,
    max_total_ms: Option<u64>,
    max_ir_bytes: Option<u64>,
    max_output_bytes: Option<usize>,
    keep_work_dir: Option<bool>,
    crash_exit_codes: Option<Vec<i64>>,
    crash_patterns: Option<Vec<String>>,
    jobs: Option<usize>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct SanitizerSection {
    mode: Option<SanitizerMode>,
    report_path: Option<PathBuf>,
    inline: Option<String>,
    max_frames: Option<usize>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ReduceSection {
    enabled: Option<bool>,
    reducer: Option<ReducerKind>,
    max_iterations: Option<usize>,
    max_time_ms: Option<u64>,
    max_candidates: Option<usize>,
    test: Option<PathBuf>,
    test_args: Option<Vec<String>>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct BisectSection {
    enabled: Option<bool>,
    max_runs: Option<usize>,
    strategy: Option<SearchStrategy>,
    /// The search always ends at the first pass that crashes, because no later pass runs.
    #[serde(rename = "stopAtFirst")]
    _stop_at_first: Option<bool>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
enum SearchStrategy {
    #[serde(alias = "auto", alias = "prefix", alias = "print-ir")]
    Binary,
    Linear,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct ReportSection {
    /// Every format is always written.
    #[serde(rename = "format")]
    _format: IgnoredAny,
    include_stderr: Option<bool>,
}

/// Options that cannot be used, with enough of them to choose a directory for the error report.
pub struct RejectedOptions {
    pub options: TriageOptions,
    pub error: TriageError,
}

/// Reads the request at `path` (`-` is standard input), and applies it on top of `base`.
pub fn load_request(
    path: &Path,
    base: TriageOptions,
) -> std::result::Result<TriageOptions, Box<RejectedOptions>> {
    let reject = |options: &TriageOptions, error| {
        Box::new(RejectedOptions {
            options: options.clone(),
            error,
        })
    };
    let text =
        read_request(path, base.config.max_ir_bytes).map_err(|error| reject(&base, error))?;
    let base = apply_directories(&text, &base).map_err(|error| reject(&base, error))?;
    let request: Request = parse_json(&text).map_err(|error| reject(&base, error))?;
    request
        .apply_to(&base)
        .map_err(|error| reject(&base, error))
}

fn read_request(path: &Path, max_ir_bytes: u64) -> Result<String> {
    // JSON escapes make inline IR longer.
    let limit = max_ir_bytes.saturating_mul(2).saturating_add(1 << 20);
    let mut bytes = Vec::new();
    let result = if path == "-" {
        std::io::stdin().take(limit).read_to_end(&mut bytes)
    } else {
        fs_err::File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes))
    };
    let byte_count = result.map_err(|error| ErrorCode::InvalidArgument.with_message(error))?;
    if byte_count as u64 == limit {
        let message = format!("the request is larger than {limit} bytes");
        return Err(ErrorCode::IrTooLarge.with_message(message));
    }
    Ok(fs::decode_text(&bytes))
}

fn parse_json<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        ErrorCode::InvalidArgument.with_message(format!("invalid request: {error}"))
    })
}

/// Applies `cwd` and `outputDir`, which are also needed to report an error in another key.
fn apply_directories(text: &str, base: &TriageOptions) -> Result<TriageOptions> {
    let object: serde_json::Map<_, _> = parse_json(text)?;
    let get_path = |key| object.get(key)?.as_str().filter(|path| !path.is_empty());
    let mut options = base.clone();
    options.plan.restricts_output_directory = true;
    if let Some(path) = get_path("cwd") {
        options.command.working_directory.push(path);
        if !options.command.working_directory.is_dir() {
            let message = format!("cwd {path} is not a directory");
            return Err(ErrorCode::InvalidArgument.with_message(message));
        }
    }
    if let Some(path) = get_path("outputDir") {
        options.plan.output_directory = Some(path.into());
    }
    Ok(options)
}

fn filter_path(path: &Option<PathBuf>) -> Option<PathBuf> {
    path.clone().filter(|path| !path.is_empty())
}

impl Request {
    fn apply_to(&self, base: &TriageOptions) -> Result<TriageOptions> {
        let plan = self.create_plan(&base.plan);
        let command = CrashCommand {
            program: filter_path(&self.tool_path),
            args: self.runner_args.clone().unwrap_or_default(),
            pipeline: self.create_pipeline()?,
            input: self.create_input_source(&plan)?,
            variables: self.env.clone().unwrap_or_default(),
            ..base.command.clone()
        };
        Ok(TriageOptions {
            tools: self.create_tool_paths(&base.tools, &command.working_directory),
            config: self.create_config(base.config.clone()),
            command,
            plan,
        })
    }

    fn create_plan(&self, base: &TriagePlan) -> TriagePlan {
        let sanitizer = self.sanitizer.clone().unwrap_or_default();
        let reduce = self.reduce.clone().unwrap_or_default();
        let bisect = self.bisect.unwrap_or_default();
        let base = base.clone();
        TriagePlan {
            action: self.action.unwrap_or(base.action),
            sanitizer_report_path: filter_path(&sanitizer.report_path)
                .or(base.sanitizer_report_path),
            sanitizer_report_text: sanitizer.inline,
            test_script: reduce.test.or(base.test_script),
            test_args: reduce.test_args.unwrap_or_default(),
            skips_reduction: reduce.enabled == Some(false),
            skips_bisection: bisect.enabled == Some(false),
            uses_linear_search: bisect.strategy == Some(SearchStrategy::Linear),
            omits_stderr: self.report.unwrap_or_default().include_stderr == Some(false),
            ..base
        }
    }

    fn create_tool_paths(&self, base: &ToolPaths, working_directory: &Path) -> ToolPaths {
        // A bare name is looked up in PATH.
        let resolve = |path| {
            let path = filter_path(path)?;
            Some(if path.components().count() > 1 {
                working_directory.join(path)
            } else {
                path
            })
        };
        let base = base.clone();
        ToolPaths {
            mlir_opt: resolve(&self.mlir_opt_path).or(base.mlir_opt),
            mlir_reduce: resolve(&self.mlir_reduce_path).or(base.mlir_reduce),
            llvm_reduce: resolve(&self.llvm_reduce_path).or(base.llvm_reduce),
            toolchain_json: filter_path(&self.toolchain_json).or(base.toolchain_json),
            ..base
        }
    }

    fn create_config(&self, base: TriageConfig) -> TriageConfig {
        let sanitizer = self.sanitizer.clone().unwrap_or_default();
        let reduce = self.reduce.clone().unwrap_or_default();
        let bisect = self.bisect.unwrap_or_default();
        TriageConfig {
            timeout_ms: self.timeout_ms.unwrap_or(base.timeout_ms),
            grace_ms: self.grace_ms.unwrap_or(base.grace_ms),
            max_total_ms: self.max_total_ms.unwrap_or(base.max_total_ms),
            max_ir_bytes: self.max_ir_bytes.unwrap_or(base.max_ir_bytes),
            max_output_bytes: self.max_output_bytes.unwrap_or(base.max_output_bytes),
            max_reduce_iterations: reduce.max_iterations.or(base.max_reduce_iterations),
            max_reduce_candidates: reduce.max_candidates.or(base.max_reduce_candidates),
            max_reduce_time_ms: reduce.max_time_ms.unwrap_or(base.max_reduce_time_ms),
            max_bisect_runs: bisect.max_runs.unwrap_or(base.max_bisect_runs),
            keep_work_dir: self.keep_work_dir.unwrap_or(base.keep_work_dir),
            sanitizer_mode: sanitizer.mode.unwrap_or(base.sanitizer_mode),
            max_frames: sanitizer.max_frames.unwrap_or(base.max_frames),
            crash_exit_codes: self
                .crash_exit_codes
                .clone()
                .unwrap_or(base.crash_exit_codes),
            crash_patterns: self.crash_patterns.clone().unwrap_or(base.crash_patterns),
            reducer: reduce.reducer.unwrap_or(base.reducer),
            jobs: self.jobs.or(base.jobs),
            ..base
        }
    }

    fn create_pipeline(&self) -> Result<Option<RequestedPipeline>> {
        let pass_list = self.pass_list.clone().map(join_pass_list).transpose()?;
        if let Some(text) = self
            .pipeline
            .as_ref()
            .filter(|text| !text.trim().is_empty())
        {
            return Ok(Some(RequestedPipeline {
                mlir_text: add_root_group(text),
                llvm_text: text.clone(),
            }));
        }
        Ok(pass_list.map(|text| RequestedPipeline {
            mlir_text: if text.starts_with(ROOT_GROUP) {
                add_root_group(&text)
            } else {
                format!("{ROOT_GROUP}{text})")
            },
            llvm_text: text,
        }))
    }

    fn create_input_source(&self, plan: &TriagePlan) -> Result<InputSource> {
        let has_report =
            plan.sanitizer_report_path.is_some() || plan.sanitizer_report_text.is_some();
        match (filter_path(&self.ir_path), &self.stdin) {
            (Some(path), None) => Ok(InputSource::File(path)),
            (None, Some(text)) => Ok(InputSource::Text(text.clone())),
            (None, None) if has_report => Ok(InputSource::Arguments),
            _ => Err(ErrorCode::InvalidArgument
                .with_message("the request must contain exactly one of irPath and stdin")),
        }
    }
}

fn join_pass_list(list: serde_json::Value) -> Result<String> {
    let invalid =
        |reason: String| ErrorCode::PassListInvalid.with_message(format!("passList: {reason}"));
    let entries: Vec<String> =
        serde_json::from_value(list).map_err(|error| invalid(error.to_string()))?;
    if entries.is_empty() {
        return Err(invalid("the list is empty".into()));
    }
    for entry in &entries {
        Pipeline::parse_mlir(entry).map_err(|error| invalid(format!("{error} of `{entry}`")))?;
    }
    Ok(entries.join(","))
}

/// Wraps `text` in `builtin.module(...)`, unless it is one group on a top-level operation.
fn add_root_group(text: &str) -> String {
    match Pipeline::parse_mlir(text) {
        Ok(pipeline)
            if !pipeline.has_single_root() || text.trim_start().starts_with("func.func(") =>
        {
            format!("{ROOT_GROUP}{text})")
        }
        _ => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn root_group_is_added_only_where_missing() {
        assert_eq!(add_root_group("cse,sccp"), "builtin.module(cse,sccp)");
        assert_eq!(
            add_root_group("func.func(cse)"),
            "builtin.module(func.func(cse))"
        );
        assert_eq!(add_root_group("hw.design(cse)"), "hw.design(cse)");
    }
}
