//! Locates a tool: its flag, then `toolchain.json`, then the suite's build, then `PATH`.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use serde_json::{Map, Value};

use crate::sys::cancellation::Cancellation;
use crate::sys::fs;
use crate::sys::process::Command;

const DEFAULT_TOOLCHAIN_FILES: [&str; 2] = ["mlir-lang/toolchain.json", "toolchain.json"];
/// The versions in names such as `llvm-cov-22` and `/usr/lib/llvm-22`.
const SEARCHED_MAJOR_VERSIONS: RangeInclusive<u32> = 10..=50;

/// The locations that are searched for a tool that has no flag.
#[derive(Clone, Debug, Default)]
pub struct ToolLocator {
    toolchain_file: Option<ToolchainFile>,
    build_directories: Vec<PathBuf>,
}

#[derive(Clone, Debug)]
struct ToolchainFile {
    directory: PathBuf,
    /// The keys are normalized with [`normalize_key`].
    entries: Map<String, Value>,
}

impl ToolLocator {
    /// Reads `toolchain_json`, or else a default toolchain file in `working_directory`.
    pub fn new(working_directory: &Path, toolchain_json: Option<&Path>) -> Result<Self> {
        let path = match toolchain_json {
            Some(path) => Some(working_directory.join(path)),
            None => DEFAULT_TOOLCHAIN_FILES
                .map(|name| working_directory.join(name))
                .into_iter()
                .find(|path| path.is_file()),
        };
        Ok(Self {
            toolchain_file: path.as_deref().map(ToolchainFile::read).transpose()?,
            build_directories: Vec::new(),
        })
    }

    /// Searches `directories` after the other build directories, and before `PATH`.
    pub fn add_build_directories(&mut self, directories: impl IntoIterator<Item = PathBuf>) {
        self.build_directories.extend(directories);
    }

    /// Searches `directories` before the other build directories.
    pub fn prepend_build_directories(&mut self, directories: impl IntoIterator<Item = PathBuf>) {
        self.build_directories.splice(0..0, directories);
    }

    /// Lists every executable that can be the tool `name`, best first. `flag` excludes all others.
    pub fn list_candidates(&self, name: &str, flag: Option<&Path>) -> Result<Vec<PathBuf>> {
        if let Some(flag) = flag {
            let path = resolve_program(flag).with_context(|| {
                format!(
                    "--{name}: {} is not an executable; correct the path",
                    flag.display()
                )
            })?;
            return Ok(vec![path]);
        }
        let search_path = read_search_path();
        let mut candidates = Vec::from_iter(self.get_toolchain_entry(name)?);
        for directory in self.build_directories.iter().chain(&search_path) {
            candidates.push(directory.join(name));
        }
        for major in SEARCHED_MAJOR_VERSIONS.rev() {
            for directory in &search_path {
                candidates.push(directory.join(format!("{name}-{major}")));
            }
            candidates.push(format!("/usr/lib/llvm-{major}/bin/{name}").into());
        }
        let mut canonical_paths = HashSet::new();
        candidates
            .retain(|path| is_executable(path) && canonical_paths.insert(path.canonicalize().ok()));
        Ok(candidates)
    }

    /// Returns the first of [`Self::list_candidates`].
    pub fn find_tool(&self, name: &str, flag: Option<&Path>) -> Result<Option<PathBuf>> {
        let tool = self.list_candidates(name, flag)?.into_iter().next();
        match &tool {
            Some(path) => {
                let reason = self.describe_origin(name, path, flag);
                log::debug!("using {} as {name}: {reason}", path.display());
            }
            None => log::debug!("{name} is not in toolchain.json, the build or PATH"),
        }
        Ok(tool)
    }

    fn describe_origin(&self, name: &str, path: &Path, flag: Option<&Path>) -> &'static str {
        if flag.is_some() {
            "a flag or a setting names it"
        } else if matches!(self.get_toolchain_entry(name), Ok(Some(entry)) if entry == path) {
            "toolchain.json names it"
        } else if self
            .build_directories
            .iter()
            .any(|directory| directory.join(name) == path)
        {
            "it is in the suite's build"
        } else if path.ends_with(name) && resolve_program(Path::new(name)).is_some() {
            "it is first in PATH"
        } else {
            "it is the newest installed version"
        }
    }

    /// Returns the path that `toolchain.json` sets for the tool `name`.
    pub fn get_toolchain_entry(&self, name: &str) -> Result<Option<PathBuf>> {
        let Some(file) = &self.toolchain_file else {
            return Ok(None);
        };
        let Some(path) = file.get_path(name) else {
            return Ok(file
                .get_path("bin-dir")
                .map(|directory| directory.join(name)));
        };
        ensure!(
            is_executable(&path),
            "toolchain.json sets {name} to {}, which is not an executable; correct the path",
            path.display()
        );
        Ok(Some(path))
    }
}

impl ToolchainFile {
    fn read(path: &Path) -> Result<Self> {
        let entries: Map<String, Value> = serde_json::from_str(&fs::read_text(path)?)
            .with_context(|| {
                let example = r#"{"mlir-opt": "build/bin/mlir-opt"}"#;
                format!("{} must be a JSON object such as {example}", path.display())
            })?;
        Ok(Self {
            directory: path.parent().map_or_default(Path::to_owned),
            entries: entries
                .into_iter()
                .map(|(key, value)| (normalize_key(&key), value))
                .collect(),
        })
    }

    fn get_path(&self, key: &str) -> Option<PathBuf> {
        let path = self.entries.get(&normalize_key(key))?.as_str()?;
        (!path.is_empty()).then(|| self.directory.join(path))
    }
}

/// Maps `mlir-opt`, `mlir_opt`, `mlirOpt` and `mlirOptPath` to the same key.
fn normalize_key(key: &str) -> String {
    let key: String = key.chars().filter(char::is_ascii_alphanumeric).collect();
    key.to_ascii_lowercase().trim_suffix("path").to_owned()
}

fn read_search_path() -> Vec<PathBuf> {
    std::env::var_os("PATH")
        .iter()
        .flat_map(std::env::split_paths)
        .collect()
}

pub fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

/// Returns the absolute path of the executable that a shell would run for `program`.
pub fn resolve_program(program: &Path) -> Option<PathBuf> {
    let candidates = if program.components().count() > 1 {
        vec![program.to_owned()]
    } else {
        read_search_path()
            .iter()
            .map(|directory| directory.join(program))
            .collect()
    };
    std::path::absolute(candidates.iter().find(|path| is_executable(path))?).ok()
}

/// Returns the LLVM version that `tool --version` prints, such as `22.1.8`.
pub fn query_llvm_version(tool: &Path, cancellation: &Cancellation) -> Option<String> {
    let output = Command::new(tool)
        .arg("--version")
        .with_timeout(Duration::from_secs(10))
        .with_output_limit(1 << 16)
        .with_purpose("to identify the tool")
        .run(cancellation)
        .inspect_err(|error| log::debug!("{error}"))
        .ok()?;
    parse_llvm_version(&String::from_utf8_lossy(&output.stdout))
}

/// Finds the LLVM version in the output of `--version`.
pub fn parse_llvm_version(text: &str) -> Option<String> {
    static VERSION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?:LLVM version|clang version|lit) ([0-9][!-~]*)").unwrap());
    Some(VERSION.captures(text)?[1].to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn key_spellings_are_equivalent() {
        for key in ["mlir-opt", "mlir_opt", "mlirOpt", "mlirOptPath"] {
            assert_eq!(normalize_key(key), "mliropt");
        }
    }

    #[test]
    fn flag_has_no_fallback() {
        let result = ToolLocator::default().find_tool("sh", Some(Path::new("/missing/sh")));
        assert!(
            result
                .unwrap_err()
                .to_string()
                .starts_with("--sh: /missing/sh")
        );
    }
}
