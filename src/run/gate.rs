//! Configures the gate, and decides whether it applies.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::config::Config;
use crate::coverage::index::CoverageIndex;
use crate::diff::context::{DiffContext, DiffOptions};
use crate::diff::gate::{GateCriteria, evaluate_gate};
use crate::diff::ignore::IgnoreSet;
use crate::store::RunDirectory;
use crate::store::file_names::MANIFEST_FILE;
use crate::store::gate_result::GateResult;
use crate::store::manifest::RunManifest;
use crate::sys::error::is_incomplete_data;

const DEFAULT_MIN_PATCH: f64 = 80.0;

/// Returns the settings that identify the change. `config` must have a base.
pub fn get_diff_options(config: &Config) -> Result<DiffOptions> {
    let base = config.base.clone().context(
        "--base is missing: name the branch that the change will be merged into, such as origin/main",
    )?;
    Ok(DiffOptions {
        base,
        ignore_patterns: config.ignore.clone(),
        source_root: config.source_root.clone(),
        working_directory: config.working_directory.clone(),
    })
}

/// A gate with validated settings.
pub struct Gate {
    diff_options: DiffOptions,
    criteria: GateCriteria,
    is_informational: bool,
}

impl Gate {
    /// Returns the gate that `config` describes. `config` must have a base.
    pub fn new(config: &Config) -> Result<Self> {
        for (setting, value) in list_percentages(config) {
            if let Some(value) = value {
                ensure!(
                    (0.0..=100.0).contains(&value),
                    "invalid value {value} for {setting}: expected 0 to 100"
                );
            }
        }
        IgnoreSet::new(&config.ignore, Path::new(""))?;
        Ok(Self {
            diff_options: get_diff_options(config)?,
            criteria: GateCriteria {
                min_patch: config.min_patch.unwrap_or(DEFAULT_MIN_PATCH),
                min_patch_branches: config.min_patch_branches,
                min_patch_mcdc: config.min_patch_mcdc,
                min_total: config.min_total,
                baseline: config.baseline.clone(),
                max_lost_lines: config.max_lost_lines,
            },
            is_informational: false,
        })
    }

    /// Returns the gate for a command that also works without one, or `None` if there is no base.
    ///
    /// `inferred_base` is the target of a pull request, and applies if `config` has no base. The
    /// gate affects the exit status if the user set a base or a threshold, and is otherwise
    /// informational.
    pub fn from_config(config: &Config, inferred_base: Option<&str>) -> Result<Option<Self>> {
        let Some(base) = config.base.as_deref().or(inferred_base) else {
            return Ok(None);
        };
        let mut gate = Self::new(&Config {
            base: Some(base.to_owned()),
            ..config.clone()
        })?;
        gate.is_informational = !Self::is_requested(config);
        gate.check_base()?;
        Ok(Some(gate))
    }

    /// Returns whether the user set a base or any threshold.
    pub fn is_requested(config: &Config) -> bool {
        let has_percentage = list_percentages(config)
            .iter()
            .any(|(_, value)| value.is_some());
        config.base.is_some() || config.max_lost_lines.is_some() || has_percentage
    }

    pub fn is_informational(&self) -> bool {
        self.is_informational
    }

    /// Rejects an invalid base before the tests run. Outside a checkout, only the run can tell
    /// which repository is meant.
    fn check_base(&self) -> Result<()> {
        if let Ok(repository) = self.diff_options.find_repository() {
            repository.find_merge_base(&self.diff_options.base)?;
        }
        Ok(())
    }

    pub fn evaluate(
        &self,
        manifest: &RunManifest,
        index: Option<&CoverageIndex>,
    ) -> Result<GateResult> {
        let context = DiffContext::new(&self.diff_options, manifest, index)?;
        let mut result = evaluate_gate(&context, &self.criteria)
            .unwrap_or_else(|error| self.create_incomplete_result(&error));
        result.informational = self.is_informational;
        if result.max_lost_lines.is_some() && self.criteria.baseline.is_none() {
            result.missing.push(
                "max-lost-lines is set, but there is no baseline; name a run of the base branch \
                 with --baseline"
                    .into(),
            );
            result.verdict = result.compute_verdict();
        }
        Ok(result)
    }

    /// Returns the result for a gate that `error` prevented from being evaluated.
    pub fn create_incomplete_result(&self, error: &anyhow::Error) -> GateResult {
        GateResult {
            informational: self.is_informational,
            missing: vec![format!("{error:#}")],
            ..self.criteria.create_empty_result(&self.diff_options.base)
        }
    }

    /// Evaluates the run in `directory`, and passes the result to `store_result`. A run that is
    /// missing or corrupt gives an incomplete result.
    pub fn evaluate_directory(
        &self,
        directory: &Path,
        store_result: impl FnOnce(&RunDirectory, Option<&CoverageIndex>, &GateResult),
    ) -> Result<GateResult> {
        match RunDirectory::open(directory).and_then(|run| Ok((run.open_index()?, run))) {
            Ok((index, run)) => {
                let result = self.evaluate(run.manifest(), index.as_ref())?;
                store_result(&run, index.as_ref(), &result);
                Ok(result)
            }
            Err(error) if is_incomplete_data(&error) || !directory.join(MANIFEST_FILE).exists() => {
                self.check_base()?;
                Ok(self.create_incomplete_result(&error))
            }
            Err(error) => Err(error),
        }
    }
}

fn list_percentages(config: &Config) -> [(&'static str, Option<f64>); 4] {
    [
        ("min-patch", config.min_patch),
        ("min-patch-branches", config.min_patch_branches),
        ("min-patch-mcdc", config.min_patch_mcdc),
        ("min-total", config.min_total),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The working directory does not exist, so the base is not checked.
    fn is_informational(base: Option<&str>, min_total: Option<f64>) -> bool {
        let config = Config {
            base: base.map(String::from),
            min_total,
            working_directory: "/nonexistent".into(),
            ..Config::default()
        };
        Gate::from_config(&config, Some("main"))
            .unwrap()
            .unwrap()
            .is_informational()
    }

    #[test]
    fn inferred_base_alone_is_informational() {
        assert!(is_informational(None, None));
    }

    #[test]
    fn configured_base_or_threshold_enforces_gate() {
        assert!(!is_informational(Some("main"), None));
        assert!(!is_informational(None, Some(50.0)));
    }

    #[test]
    fn percentage_above_100_is_rejected() {
        let config = Config {
            min_patch_mcdc: Some(150.0),
            ..Config::default()
        };
        let error = Gate::new(&config).err().unwrap();
        assert_eq!(
            error.to_string(),
            "invalid value 150 for min-patch-mcdc: expected 0 to 100"
        );
    }
}
