//! The schema of `result.json`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use super::artifact_directory::ArtifactDirectory;
use super::config::ReducerKind;
use super::error::{Result, TriageError};
use super::frames::is_function_name;
use super::options::Action;
use super::signature::{CrashKind, SignatureResult};
use crate::llvm::crash_output::SanitizerReport;
use crate::sys::redaction::Redactor;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TriageResult {
    pub ok: bool,
    pub status: TriageStatus,
    pub action: Action,
    /// One line, such as "mlir-opt: SIGFPE in affine-loop-unroll".
    pub title: String,
    pub tool: ToolResult,
    pub input: InputResult,
    pub crash: CrashResult,
    pub reducer: ReducerResult,
    pub bisect: BisectResult,
    pub reproducer: Option<Reproducer>,
    /// `workDir`, and a key such as `reportPath` for each file in it.
    pub artifacts: BTreeMap<String, PathBuf>,
    pub warnings: Vec<String>,
    pub hints: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<TriageError>,
    pub duration_ms: u128,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TriageStatus {
    #[default]
    Ok,
    /// A step produced no result, and `warnings` has the reason.
    Partial,
    Failed,
}

#[derive(Debug, Default, Serialize)]
pub struct ToolResult {
    pub path: Option<PathBuf>,
    pub version: Option<String>,
    /// The number of processes that all steps started.
    #[serde(rename = "runs")]
    pub run_count: usize,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InputResult {
    pub ir_path: Option<PathBuf>,
    pub sha256: Option<String>,
    #[serde(rename = "bytes")]
    pub byte_count: usize,
    pub pipeline: Option<String>,
    /// The unreduced command, on the copy of the input.
    pub command: Option<String>,
    /// The crashing chunk of a `--split-input-file` input, counted from 1.
    #[serde(rename = "chunk")]
    pub chunk_number: Option<usize>,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CrashResult {
    pub reproduced: bool,
    pub stable: bool,
    #[serde(rename = "attempts")]
    pub attempt_count: usize,
    /// The fraction of the attempts that showed this crash.
    pub rate: Option<f64>,
    /// As a shell reports it: 128 + N for signal N.
    pub exit_code: Option<i32>,
    pub signal: Option<String>,
    pub kind: Option<CrashKind>,
    pub phase: Option<Phase>,
    /// The line in which the tool reports the crash.
    pub message: Option<String>,
    pub signature: Option<SignatureResult>,
    /// The frames other than the runtime's, innermost first.
    pub stack: Vec<String>,
    pub sanitizer: Option<SanitizerReport>,
    /// The end of the tool's standard error, without its frames.
    pub stderr: String,
}

/// What the tool was doing when it crashed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Parser,
    /// Anything in clang before its first LLVM pass.
    Frontend,
    /// Of the input, or of the output of the failing pass.
    Verifier,
    Pass,
    Printer,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReducerResult {
    pub attempted: bool,
    pub ok: bool,
    pub name: Option<ReducerKind>,
    /// The percentage of the input's bytes that was removed.
    pub reduction_percent: Option<f64>,
    pub output_path: Option<PathBuf>,
    #[serde(rename = "toolRuns")]
    pub run_count: usize,
    #[serde(rename = "candidates")]
    pub candidate_count: usize,
    /// MLIR operations or LLVM IR instructions.
    #[serde(rename = "ops")]
    pub operation_counts: Option<SizeChange>,
    #[serde(rename = "bytes")]
    pub byte_counts: Option<SizeChange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<TriageError>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct SizeChange {
    pub before: usize,
    pub after: usize,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BisectResult {
    pub attempted: bool,
    pub ok: bool,
    pub failing_pass: Option<String>,
    /// The LLVM IR function on which the failing pass ran.
    pub failing_function: Option<String>,
    /// The failing pass with its nesting and options.
    pub failing_pipeline: Option<String>,
    /// Its index among all passes, including nested ones.
    pub failing_index: Option<usize>,
    /// The passes before it, each with its nesting and options.
    pub passing_prefix: Vec<String>,
    #[serde(rename = "passes")]
    pub pass_count: usize,
    #[serde(rename = "runs")]
    pub run_count: usize,
    pub evidence: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<TriageError>,
}

/// The smallest command that is known to crash. It runs in the output directory.
#[derive(Clone, Debug, Serialize)]
pub struct Reproducer {
    /// The program and all its arguments.
    pub command: Vec<String>,
    /// The content of `reproducer.txt`.
    pub text: String,
    /// The arguments without the input.
    pub args: Vec<String>,
    /// The name of the input file.
    pub input: Option<String>,
    /// Its content, unless that is binary.
    #[serde(skip)]
    pub input_text: Option<String>,
}

impl TriageResult {
    /// Records why a step produced no result.
    pub(super) fn mark_partial(&mut self, reason: String) {
        self.status = TriageStatus::Partial;
        self.warnings.push(reason);
    }

    /// Sets the verdict, the title and the artifacts.
    pub fn finalize(&mut self, outcome: Result<()>, directory: Option<&ArtifactDirectory>) {
        self.ok = outcome.is_ok();
        if let Err(error) = outcome {
            self.status = TriageStatus::Failed;
            self.hints.push(error.hint().to_owned());
            self.error = Some(error);
        }
        self.title = self.format_title();
        self.artifacts = directory.map_or_default(ArtifactDirectory::list_artifacts);
    }

    /// Removes the paths of files that were deleted.
    pub fn clear_artifact_paths(&mut self) {
        self.artifacts.clear();
        self.reducer.output_path = None;
    }

    /// Redacts the texts that derive from the command. The executor redacts the tool's output, and
    /// the reproducer is redacted before it is quoted.
    pub(super) fn redact(&mut self, redactor: &Redactor) {
        let bisect = &mut self.bisect;
        let texts = std::iter::once(&mut self.title)
            .chain(&mut self.warnings)
            .chain(&mut self.input.pipeline)
            .chain(&mut bisect.failing_pipeline)
            .chain(&mut bisect.passing_prefix)
            .chain(&mut bisect.evidence);
        for text in texts {
            *text = redactor.redact(text).into_owned();
        }
        for path in self.tool.path.iter_mut().chain(&mut self.input.ir_path) {
            *path = redactor.redact(&path.to_string_lossy()).into_owned().into();
        }
        for error in [&mut self.error, &mut bisect.error, &mut self.reducer.error]
            .into_iter()
            .flatten()
        {
            *error = error.map_message(|message| redactor.redact(message).into_owned());
        }
    }

    fn format_title(&self) -> String {
        let tool_name = self.tool.path.as_ref().and_then(|path| path.file_name());
        let prefix = tool_name.map_or_default(|name| format!("{}: ", name.display()));
        let Some(signature) = &self.crash.signature else {
            return match &self.error {
                Some(error) => error
                    .to_string()
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .to_owned(),
                None => format!("{prefix}the test script accepts the input"),
            };
        };
        let location = match (&self.bisect.failing_pass, self.crash.phase) {
            (Some(pass), Some(Phase::Verifier)) => Some(format!("the verifier after {pass}")),
            (Some(pass), _) => Some(pass.clone()),
            (None, Some(Phase::Parser)) => Some("the parser".into()),
            (None, Some(Phase::Verifier)) => Some("the verifier".into()),
            (None, Some(Phase::Printer)) => Some("the printer".into()),
            (None, _) => {
                let function = signature
                    .frames
                    .iter()
                    .find(|frame| is_function_name(frame));
                signature.pass.as_ref().or(function).cloned()
            }
        };
        let suffix = location.map_or_default(|location| format!(" in {location}"));
        format!("{prefix}{}{suffix}", signature.describe_kind())
    }
}
