//! The entries of the Actions cache that contain baselines.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::inputs::{Inputs, Task};
use crate::source::digest::compute_digest;
use crate::store::file_names::{INDEX_DIRECTORY, MANIFEST_FILE};
use crate::sys::fs;

/// One lookup accepts 10 keys. The last is the prefix that matches the newest baseline.
pub const MAX_COMMIT_KEYS: usize = 9;

pub struct BaselineCache {
    key_prefix: String,
    /// actions/cache restores an entry only to the path that it was saved from.
    directory: PathBuf,
}

impl BaselineCache {
    pub fn from_environment(inputs: &Inputs, working_directory: &Path) -> Result<Self> {
        let temp_directory = std::env::var_os("RUNNER_TEMP")
            .context("baselines need RUNNER_TEMP, which is set only in GitHub Actions")?;
        let read_variable = |name: &str| std::env::var(name).unwrap_or_default();
        let name = derive_name(inputs, working_directory, read_variable);
        let key_prefix = format!("litguard-baseline-{:.16}", compute_digest(name.as_bytes()));
        Ok(Self {
            directory: Path::new(&temp_directory).join(&key_prefix),
            key_prefix,
        })
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn format_key(&self, commit: &str) -> String {
        format!("{}-{commit}", self.key_prefix)
    }

    /// Returns the keys to look up, best first.
    pub fn list_keys(&self, commits: &[String]) -> Vec<String> {
        let commits = commits.iter().take(MAX_COMMIT_KEYS).map(String::as_str);
        commits
            .chain([""])
            .map(|commit| self.format_key(commit))
            .collect()
    }

    /// Deletes the baseline that an earlier step of this job restored or stored.
    pub fn clear_directory(&self) -> Result<()> {
        if self.directory.exists() {
            fs_err::remove_dir_all(&self.directory)?;
        }
        Ok(())
    }

    /// Copies the files that `gate` and `select` read to the directory that actions/cache saves.
    pub fn store_run(&self, output_directory: &Path) -> Result<()> {
        self.clear_directory()?;
        fs::copy_directory(
            &output_directory.join(INDEX_DIRECTORY),
            &self.directory.join(INDEX_DIRECTORY),
        )?;
        fs_err::copy(
            output_directory.join(MANIFEST_FILE),
            self.directory.join(MANIFEST_FILE),
        )?;
        Ok(())
    }
}

/// Returns a text that is equal for the jobs that measure the same suite in the same configuration.
fn derive_name(
    inputs: &Inputs,
    working_directory: &Path,
    read_variable: impl Fn(&str) -> String,
) -> String {
    let workspace = read_variable("GITHUB_WORKSPACE");
    let relative_directory = working_directory
        .strip_prefix(&workspace)
        .unwrap_or(working_directory);
    let mut parts = vec![read_variable("RUNNER_OS"), read_variable("RUNNER_ARCH")];
    match (&inputs.baseline_name, &inputs.task) {
        (Some(name), _) => parts.push(name.clone()),
        (
            None,
            Task::Run {
                command,
                shard: None,
            },
        ) => {
            parts.push(relative_directory.display().to_string());
            parts.extend(["GITHUB_JOB", "ACTION_MATRIX"].map(&read_variable));
            parts.extend(
                command
                    .iter()
                    .map(|argument| argument.display().to_string()),
            );
        }
        // The shards restore the baseline that their `combine` job saves.
        (None, _) => parts.extend([relative_directory.display().to_string(), "shards".into()]),
    }
    parts.join("\0")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::github::inputs::{BaseInput, ShardInput};

    fn derive_job_name(task: Task, matrix: &str) -> String {
        let inputs = Inputs {
            task,
            base: BaseInput::Automatic,
            uses_baseline: true,
            selects_tests: false,
            baseline_name: None,
        };
        let read_variable = |name: &str| if name == "ACTION_MATRIX" { matrix } else { "" }.into();
        derive_name(&inputs, Path::new("/w"), read_variable)
    }

    fn create_run_task(shard: Option<ShardInput>) -> Task {
        Task::Run {
            command: vec!["lit".into()],
            shard,
        }
    }

    #[test]
    fn matrix_entries_have_separate_baselines() {
        let [first, second] =
            ["a", "b"].map(|matrix| derive_job_name(create_run_task(None), matrix));
        assert_ne!(first, second);
    }

    #[test]
    fn shard_shares_baseline_with_combine_job() {
        let shard_task = create_run_task(Some(ShardInput { index: 1, total: 2 }));
        let combine_task = Task::Combine("shards".into());
        assert_eq!(
            derive_job_name(shard_task, "1"),
            derive_job_name(combine_task, "null")
        );
    }
}
