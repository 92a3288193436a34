//! The immutable inputs of a triage, from the command line, a request or a captured crash.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::config::TriageConfig;
use super::error::{ErrorCode, Result};
use crate::toolchain::locator::ToolLocator;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// Reproduce the crash, name the failing pass, and reduce the pipeline and the input
    #[default]
    Diagnose,
    /// Reduce the input and keep the pipeline
    Reduce,
    /// Name the failing pass and reduce the pipeline
    Bisect,
    /// Only reproduce and classify the crash, or parse a sanitizer report
    Parse,
}

#[derive(Clone, Debug, Default)]
pub struct TriageOptions {
    pub command: CrashCommand,
    pub plan: TriagePlan,
    pub tools: ToolPaths,
    pub config: TriageConfig,
}

/// The command that crashes.
#[derive(Clone, Debug, Default)]
pub struct CrashCommand {
    /// The tool as it was written. `None` means `mlir-opt`.
    pub program: Option<PathBuf>,
    pub args: Vec<String>,
    /// The pipeline of a request, which is not among `args`.
    pub pipeline: Option<RequestedPipeline>,
    pub input: InputSource,
    /// An absolute path, against which relative paths are resolved.
    pub working_directory: PathBuf,
    /// The variables to add, or the whole environment if `clears_environment` is set.
    pub variables: BTreeMap<String, String>,
    pub removed_variables: Vec<String>,
    pub clears_environment: bool,
    /// Resource limits, such as `("RLIMIT_STACK", 65536)`.
    pub limits: Vec<(String, u64)>,
    /// Copies to read instead of the files that `args` name, by the path as written.
    pub file_copies: BTreeMap<String, PathBuf>,
}

/// The pipeline of a request, for each kind of tool.
#[derive(Clone, Debug)]
pub struct RequestedPipeline {
    pub mlir_text: String,
    pub llvm_text: String,
}

/// Where the tool's input comes from.
#[derive(Clone, Debug, Default)]
pub enum InputSource {
    /// A file among the arguments, if there is one.
    #[default]
    Arguments,
    /// A file among the arguments, or else litguard's standard input.
    ArgumentsOrStdin,
    /// A file among the arguments, or else these bytes, which were the tool's standard input.
    ArgumentsOr(Arc<[u8]>),
    File(PathBuf),
    Text(String),
}

/// The steps to run, and where to write their results.
#[derive(Clone, Debug, Default)]
pub struct TriagePlan {
    pub action: Action,
    pub output_directory: Option<PathBuf>,
    /// Whether the output directory must be inside the working directory.
    pub restricts_output_directory: bool,
    pub sanitizer_report_path: Option<PathBuf>,
    pub sanitizer_report_text: Option<String>,
    /// A program whose exit status 0 replaces the crash as the interestingness test.
    pub test_script: Option<PathBuf>,
    /// Additional arguments for `test_script`, or else for the tool during the reduction.
    pub test_args: Vec<String>,
    pub skips_reduction: bool,
    pub skips_bisection: bool,
    /// Whether to test the prefixes of the pipeline in order instead of by binary search.
    pub uses_linear_search: bool,
    pub omits_stderr: bool,
}

/// The tools that flags or settings name.
#[derive(Clone, Debug, Default)]
pub struct ToolPaths {
    pub mlir_opt: Option<PathBuf>,
    pub mlir_reduce: Option<PathBuf>,
    pub llvm_reduce: Option<PathBuf>,
    pub toolchain_json: Option<PathBuf>,
    /// Replaces the locator that the working directory and `toolchain_json` determine.
    pub locator: Option<ToolLocator>,
}

impl TriagePlan {
    pub(super) fn includes_bisection(&self) -> bool {
        self.action == Action::Bisect || self.action == Action::Diagnose && !self.skips_bisection
    }

    pub(super) fn includes_reduction(&self) -> bool {
        self.action == Action::Reduce || self.action == Action::Diagnose && !self.skips_reduction
    }
}

impl TriageOptions {
    /// Finds an LLVM tool, preferably in the directory of `sibling`.
    pub(super) fn find_tool(&self, name: &str, sibling: Option<&Path>) -> Result<PathBuf> {
        let tools = &self.tools;
        let not_found = |error: anyhow::Error| ErrorCode::ToolNotFound.with_message(error);
        let mut locator = match &tools.locator {
            Some(locator) => locator.clone(),
            None => ToolLocator::new(
                &self.command.working_directory,
                tools.toolchain_json.as_deref(),
            )
            .map_err(not_found)?,
        };
        let sibling = sibling.and_then(|path| path.canonicalize().ok());
        locator
            .prepend_build_directories(sibling.as_deref().and_then(Path::parent).map(Into::into));
        let flag = match name {
            "mlir-opt" => tools.mlir_opt.as_deref(),
            "mlir-reduce" => tools.mlir_reduce.as_deref(),
            "llvm-reduce" => tools.llvm_reduce.as_deref(),
            _ => None,
        };
        let path = locator.find_tool(name, flag).map_err(not_found)?;
        path.ok_or_else(|| ErrorCode::ToolNotFound.with_message(format!("{name} was not found")))
    }
}

impl CrashCommand {
    /// Parses a command from a shell or a `RUN` line, which can start with `env`, variable
    /// assignments and `not --crash`.
    pub fn from_arguments(arguments: Vec<String>, working_directory: PathBuf) -> Self {
        let mut command = Self {
            input: InputSource::ArgumentsOrStdin,
            working_directory,
            ..Self::default()
        };
        let mut arguments = arguments.into_iter();
        while let Some(argument) = arguments.next() {
            match argument.as_str() {
                "env" | "/usr/bin/env" | "not" | "--crash" | "--" => {}
                "-" | "-i" | "--ignore-environment" => command.clears_environment = true,
                "-u" | "--unset" => command.removed_variables.extend(arguments.next()),
                "-C" | "--chdir" => command.working_directory.extend(arguments.next()),
                text if let Some(directory) = text.strip_prefix("--chdir=") => {
                    command.working_directory.push(directory);
                }
                text if let Some(name) =
                    text.strip_prefix("--unset=").or(text.strip_prefix("-u")) =>
                {
                    command.removed_variables.push(name.to_owned());
                }
                text if let Some((name, value)) = text.split_once('=')
                    && !name.contains(['/', '-']) =>
                {
                    command.variables.insert(name.to_owned(), value.to_owned());
                }
                _ => {
                    command.program = Some(argument.into());
                    break;
                }
            }
        }
        command.args = arguments.collect();
        command
    }

    /// Returns the path from which to read the file that an argument names.
    pub(super) fn resolve_path(&self, written_path: &str) -> PathBuf {
        match self.file_copies.get(written_path) {
            Some(copy) => copy.clone(),
            None => self.working_directory.join(written_path),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_command(text: &str) -> CrashCommand {
        CrashCommand::from_arguments(text.split(' ').map(String::from).collect(), "/src".into())
    }

    #[test]
    fn launcher_prefix_is_removed() {
        let command = parse_command("not --crash env A=1 opt -u B=2");
        assert_eq!(command.program.unwrap(), Path::new("opt"));
        assert_eq!(command.args, ["-u", "B=2"]);
        assert_eq!(command.variables, [("A".into(), "1".into())].into());
    }

    #[test]
    fn env_options_are_applied() {
        let command = parse_command("env -i -u A -uB --unset=C -C build opt");
        assert!(command.clears_environment);
        assert_eq!(command.removed_variables, ["A", "B", "C"]);
        assert_eq!(command.working_directory, Path::new("/src/build"));
    }
}
