//! The configuration: `litguard.toml`, overridden by `LITGUARD_*` variables. Each command applies
//! its flags on top.

mod variable;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::coverage::profile::ProfdataMerger;
use crate::sys::cancellation::Cancellation;
use crate::sys::fs;
use crate::toolchain::llvm_profdata::LlvmProfdata;
use crate::toolchain::locator::ToolLocator;
use crate::triage::TriageConfig;

const CONFIG_FILE: &str = "litguard.toml";
const VARIABLE_PREFIX: &str = "LITGUARD_";
/// Variables that litguard sets for its child processes.
const INTERNAL_PREFIXES: [&str; 2] = ["LITGUARD_INTERNAL_", "LITGUARD_PROFILE_DIR"];
const DEFAULT_OUTPUT_DIRECTORY: &str = "litguard-out";
const DEFAULT_TOOL_TIMEOUT_SECONDS: f64 = 1800.0;

/// Every setting. `docs/settings.md` describes them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    #[serde(rename = "out")]
    pub output_directory: Option<PathBuf>,
    #[serde(rename = "object")]
    pub objects: Vec<PathBuf>,
    pub keep_raw: bool,
    pub no_triage: bool,
    pub process_monitor: Option<bool>,
    pub record_dependencies: bool,
    pub select_from: Option<PathBuf>,
    pub source_root: Option<PathBuf>,
    pub path_map: Vec<String>,
    pub base: Option<String>,
    pub baseline: Option<PathBuf>,
    pub min_patch: Option<f64>,
    pub min_patch_branches: Option<f64>,
    pub min_patch_mcdc: Option<f64>,
    pub min_total: Option<f64>,
    pub max_lost_lines: Option<u64>,
    pub ignore: Vec<String>,
    pub llvm_profdata: Option<PathBuf>,
    pub llvm_cov: Option<PathBuf>,
    pub llvm_reduce: Option<PathBuf>,
    pub mlir_opt: Option<PathBuf>,
    pub mlir_reduce: Option<PathBuf>,
    pub toolchain_json: Option<PathBuf>,
    pub tool_timeout: Option<f64>,
    pub triage: TriageConfig,
    /// The absolute directory that relative paths start from. It is not a setting.
    #[serde(skip)]
    pub working_directory: PathBuf,
}

impl Config {
    /// Reads the nearest `litguard.toml`, up to the root of the repository, and the environment.
    pub fn load(working_directory: &Path) -> Result<Self> {
        let mut config = Self::read_nearest_file(working_directory)?;
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy();
            let is_internal = INTERNAL_PREFIXES
                .iter()
                .any(|prefix| name.starts_with(prefix));
            if name.starts_with(VARIABLE_PREFIX) && !value.is_empty() && !is_internal {
                config
                    .apply_variable(&name, &value.to_string_lossy())
                    .with_context(|| format!("invalid value for {name}"))?;
            }
        }
        config.working_directory = working_directory.into();
        Ok(config)
    }

    fn read_nearest_file(working_directory: &Path) -> Result<Self> {
        for directory in working_directory.ancestors() {
            let path = directory.join(CONFIG_FILE);
            if path.exists() {
                log::debug!("reading {}", path.display());
                let mut config: Self = toml::from_str(&fs::read_text(&path)?)
                    .with_context(|| format!("cannot use {}", path.display()))?;
                if directory != working_directory {
                    config.resolve_paths(directory);
                }
                return Ok(config);
            }
            if directory.join(".git").exists() {
                break;
            }
        }
        Ok(Self::default())
    }

    /// Makes the paths relative to `directory`. A bare tool name is still looked up in `PATH`.
    fn resolve_paths(&mut self, directory: &Path) {
        let tools = [
            &mut self.llvm_profdata,
            &mut self.llvm_cov,
            &mut self.llvm_reduce,
            &mut self.mlir_opt,
            &mut self.mlir_reduce,
        ];
        for tool in tools.into_iter().flatten() {
            if tool.components().count() > 1 {
                *tool = directory.join(&tool);
            }
        }
        let paths = [
            &mut self.output_directory,
            &mut self.select_from,
            &mut self.source_root,
            &mut self.baseline,
            &mut self.toolchain_json,
        ];
        for path in paths.into_iter().flatten().chain(&mut self.objects) {
            *path = directory.join(&path);
        }
    }

    fn apply_variable(&mut self, name: &str, value: &str) -> Result<()> {
        let key = name
            .trim_prefix(VARIABLE_PREFIX)
            .to_ascii_lowercase()
            .replace('_', "-");
        if !variable::set_field(self, &key, value)?
            && !variable::set_field(&mut self.triage, key.trim_prefix("triage-"), value)?
        {
            log::warn!("{name} is not a setting, and is ignored; docs/settings.md lists them");
        }
        Ok(())
    }

    pub fn create_tool_locator(&self) -> Result<ToolLocator> {
        ToolLocator::new(&self.working_directory, self.toolchain_json.as_deref())
    }

    /// Returns `flag`, or else the configured or the default output directory.
    pub fn get_output_directory(&self, flag: Option<PathBuf>) -> PathBuf {
        flag.or(self.output_directory.clone())
            .unwrap_or(DEFAULT_OUTPUT_DIRECTORY.into())
    }

    /// Returns the timeout for one invocation of llvm-profdata or llvm-cov.
    pub fn get_tool_timeout(&self) -> Result<Duration> {
        let seconds = self.tool_timeout.unwrap_or(DEFAULT_TOOL_TIMEOUT_SECONDS);
        Duration::try_from_secs_f64(seconds)
            .ok()
            .filter(|timeout| !timeout.is_zero())
            .with_context(|| {
                format!("invalid value {seconds} for tool-timeout: expected seconds above 0")
            })
    }

    /// `temp_directory` receives intermediate files, and must outlive the merger.
    pub fn create_profdata_merger(
        &self,
        temp_directory: &Path,
        cancellation: &Cancellation,
    ) -> Result<ProfdataMerger> {
        let tool = LlvmProfdata::new(
            &self.create_tool_locator()?,
            self.llvm_profdata.as_deref(),
            self.get_tool_timeout()?,
            cancellation,
        )?;
        Ok(ProfdataMerger::new(tool, temp_directory))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load_variable(name: &str, value: &str) -> Result<serde_json::Value> {
        let mut config = Config::default();
        config.apply_variable(name, value)?;
        Ok(serde_json::to_value(config)?)
    }

    #[test]
    fn variable_is_parsed_by_type_of_setting() {
        for (name, value, pointer, expected) in [
            ("LITGUARD_BASE", "1234", "/base", r#""1234""#),
            ("LITGUARD_MIN_PATCH", "90", "/min-patch", "90.0"),
            ("LITGUARD_KEEP_RAW", "1", "/keep-raw", "true"),
            ("LITGUARD_IGNORE", "a/**, 7", "/ignore", r#"["a/**","7"]"#),
            (
                "LITGUARD_TRIAGE_CRASH_EXIT_CODES",
                "3,4",
                "/triage/crash-exit-codes",
                "[3,4]",
            ),
            (
                "LITGUARD_TRIAGE_REDUCER",
                "mlir-reduce",
                "/triage/reducer",
                r#""mlir-reduce""#,
            ),
            ("LITGUARD_IGNORE", r#"["a,b"]"#, "/ignore", r#"["a,b"]"#),
        ] {
            let config = load_variable(name, value).unwrap();
            assert_eq!(config.pointer(pointer).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn variable_of_wrong_type_is_rejected() {
        assert!(load_variable("LITGUARD_MIN_PATCH", "high").is_err());
        assert!(load_variable("LITGUARD_KEEP_RAW", "maybe").is_err());
    }

    #[test]
    fn paths_are_relative_to_config_file_except_bare_tool_names() {
        let mut config: Config =
            toml::from_str("out = 'out'\nllvm-cov = 'bin/cov'\nmlir-opt = 'opt'").unwrap();
        config.resolve_paths(Path::new("/project"));
        assert_eq!(config.output_directory.unwrap(), Path::new("/project/out"));
        assert_eq!(config.llvm_cov.unwrap(), Path::new("/project/bin/cov"));
        assert_eq!(config.mlir_opt.unwrap(), Path::new("opt"));
    }
}
