//! Runs llvm-profdata, and selects the installed release that reads a given raw version.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;
use regex::Regex;

use super::locator::{self, ToolLocator};
use super::rust_sysroot::find_sysroot_tool;
use crate::sys::cancellation::Cancellation;
use crate::sys::process::{Command, Exit, Output};

/// More inputs than this are passed in a list file, because a command line has a size limit.
const MAX_INPUT_ARGUMENTS: usize = 200;
/// The number of stderr lines that an error message includes.
const MAX_MESSAGE_LINES: usize = 20;

#[derive(Debug, thiserror::Error)]
pub enum ProfdataError {
    #[error(
        "{}; install it, or name it with --llvm-profdata",
        describe_required_tool(*.raw_version, .tried)
    )]
    NoCompatibleTool {
        raw_version: Option<u32>,
        tried: Vec<PathBuf>,
    },
    #[error("{} {exit}{}{stderr}", .tool.display(), if .stderr.is_empty() { "" } else { ": " })]
    Failed {
        tool: PathBuf,
        exit: Exit,
        stderr: String,
    },
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

fn describe_required_tool(raw_version: Option<u32>, tried: &[PathBuf]) -> String {
    let mut message = match raw_version {
        None => "found no llvm-profdata that reads the input".to_owned(),
        Some(version) if let Some(majors) = get_llvm_versions(version) => {
            let majors = [majors.start(), majors.end()]
                .into_iter()
                .dedup()
                .join(" to ");
            format!("raw version {version} needs the llvm-profdata of LLVM {majors}")
        }
        Some(version) => format!("found no llvm-profdata that reads raw version {version}"),
    };
    if !tried.is_empty() {
        message += &format!(
            " (tried {})",
            tried.iter().map(|tool| tool.display()).join(", ")
        );
    }
    message
}

/// Returns the major versions of LLVM that write and read `raw_version`.
pub fn get_llvm_versions(raw_version: u32) -> Option<RangeInclusive<u32>> {
    match raw_version {
        8 => Some(14..=17),
        9 => Some(18..=18),
        10 => Some(19..=22),
        11 => Some(23..=23),
        _ => None,
    }
}

/// Returns the major version in a path such as `llvm-profdata-22` or `llvm-22/bin/llvm-profdata`.
fn parse_major_from_path(tool: &Path) -> Option<u32> {
    let path = tool.canonicalize().ok()?;
    let path = path.to_str()?;
    let (prefix, major) = path.trim_suffix("/bin/llvm-profdata").rsplit_once('-')?;
    let is_versioned = prefix.ends_with("llvm") || prefix.ends_with("llvm-profdata");
    major.parse().ok().filter(|_| is_versioned)
}

/// An input file whose counts are multiplied by `weight`.
#[derive(Clone, Debug, PartialEq)]
pub struct WeightedInput {
    pub path: PathBuf,
    pub weight: u64,
}

/// The arguments of `llvm-profdata merge`.
pub struct MergeCommand<'a> {
    /// The version of the raw profiles among `inputs`, if there are any.
    pub raw_version: Option<u32>,
    pub flags: &'a [OsString],
    pub inputs: &'a [WeightedInput],
    pub output: &'a Path,
    /// An unused path at which a list of the inputs may be written.
    pub list_path: &'a Path,
}

impl MergeCommand<'_> {
    fn build_args(&self) -> std::io::Result<Vec<OsString>> {
        let mut args = [
            &["merge".into()],
            self.flags,
            &["-o".into(), self.output.into()],
        ]
        .concat();
        if self.inputs.len() > MAX_INPUT_ARGUMENTS {
            let mut list = Vec::new();
            for WeightedInput { path, weight } in self.inputs {
                list.extend(format!("{weight},").bytes());
                list.extend(path.as_os_str().as_bytes());
                list.push(b'\n');
            }
            fs_err::write(self.list_path, list)?;
            args.extend(["-f".into(), self.list_path.into()]);
            return Ok(args);
        }
        for WeightedInput { path, weight } in self.inputs {
            let mut arg = OsString::new();
            if *weight != 1 {
                arg.push(format!("--weighted-input={weight},"));
            }
            // An absolute path cannot be mistaken for a flag.
            arg.push(std::path::absolute(path)?);
            args.push(arg);
        }
        Ok(args)
    }
}

/// The installed copies of llvm-profdata.
pub struct LlvmProfdata {
    candidates: Vec<PathBuf>,
    /// Whether a flag, a setting or `toolchain.json` names the first candidate.
    is_configured: bool,
    /// The tool that has read each raw version. `None` stands for indexed and text profiles.
    compatible_tools: Mutex<BTreeMap<Option<u32>, PathBuf>>,
    preferred_major: Mutex<Option<u32>>,
    timeout: Duration,
    cancellation: Cancellation,
}

impl LlvmProfdata {
    pub fn new(
        locator: &ToolLocator,
        flag: Option<&Path>,
        timeout: Duration,
        cancellation: &Cancellation,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            candidates: locator.list_candidates("llvm-profdata", flag)?,
            is_configured: flag.is_some()
                || locator.get_toolchain_entry("llvm-profdata")?.is_some(),
            compatible_tools: Mutex::default(),
            preferred_major: Mutex::default(),
            timeout,
            cancellation: cancellation.clone(),
        })
    }

    /// Returns the tool that a flag, a setting or `toolchain.json` names.
    pub fn get_configured(&self) -> Option<&Path> {
        self.candidates
            .first()
            .filter(|_| self.is_configured)
            .map(PathBuf::as_path)
    }

    /// Returns the major version of `tool`, from its path or else from `--version`.
    pub fn identify_major(&self, tool: &Path) -> Option<u32> {
        parse_major_from_path(tool).or_else(|| {
            let version = locator::query_llvm_version(tool, &self.cancellation)?;
            version.split('.').next()?.parse().ok()
        })
    }

    /// Ranks the tools of release `major` before other compatible ones.
    pub fn prefer_major(&self, major: Option<u32>) {
        *self.preferred_major.lock() = major;
    }

    /// Returns the tool that has read the newest raw version.
    pub fn get_last_used(&self) -> Option<PathBuf> {
        self.compatible_tools.lock().values().next_back().cloned()
    }

    /// Returns the tools to try for `raw_version`, best first.
    pub fn rank_candidates(&self, raw_version: Option<u32>) -> Vec<PathBuf> {
        let mut known_tool = self.compatible_tools.lock().get(&raw_version).cloned();
        match (&known_tool, raw_version) {
            (Some(tool), Some(_)) => return vec![tool.clone()],
            (None, None) => known_tool = self.get_last_used(),
            _ => {}
        }
        let compatible_majors = raw_version.and_then(get_llvm_versions);
        let preferred_major = *self.preferred_major.lock();
        let mut tools = self.candidates.clone();
        tools.sort_by_cached_key(|tool| {
            let major = parse_major_from_path(tool);
            let is_incompatible = major
                .zip(compatible_majors.as_ref())
                .is_some_and(|(major, majors)| !majors.contains(&major));
            let is_other_release = self.get_configured() != Some(tool)
                && major
                    .zip(preferred_major)
                    .is_some_and(|(major, preferred)| major != preferred);
            (
                known_tool.as_ref() != Some(tool),
                is_incompatible,
                is_other_release,
            )
        });
        tools
    }

    /// Runs `command` with the first tool that reads its inputs.
    pub fn merge(&self, command: &MergeCommand) -> Result<Output, ProfdataError> {
        static VERSION_ERROR: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new("version mismatch|unsupported instrumentation profile format version")
                .unwrap()
        });
        let raw_version = command.raw_version;
        let args = command.build_args()?;
        // rustc's tool can be newer than any other, but finding it starts a process.
        let sysroot_tool = std::iter::once_with(|| match self.get_configured() {
            Some(_) => None,
            None => find_sysroot_tool("llvm-profdata", &self.cancellation),
        });
        let mut tried = Vec::new();
        for tool in self
            .rank_candidates(raw_version)
            .into_iter()
            .chain(sysroot_tool.flatten())
        {
            let tool: &PathBuf = tried.push_mut(tool);
            let output = Command::new(tool)
                .args(&args)
                .with_timeout(self.timeout)
                .with_purpose("to process profiles or flags that litguard does not handle itself")
                .run(&self.cancellation)?;
            let stderr = String::from_utf8_lossy(&output.stderr);
            if VERSION_ERROR.is_match(&stderr) {
                log::debug!("{} does not read the version of the inputs", tool.display());
                continue;
            }
            if !output.is_success() {
                let stderr = stderr.lines().take(MAX_MESSAGE_LINES).join("\n");
                return Err(ProfdataError::Failed {
                    tool: tool.clone(),
                    exit: output.exit,
                    stderr,
                });
            }
            self.compatible_tools
                .lock()
                .insert(raw_version, tool.clone());
            return Ok(output);
        }
        Err(ProfdataError::NoCompatibleTool { raw_version, tried })
    }
}
