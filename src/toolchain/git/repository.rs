//! Repository discovery and revision queries.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::source::patch::GitPath;
use crate::sys::cancellation::Cancellation;
use crate::sys::process::{Command, Exit, Output};

/// Variables that redirect git to another repository or index, or that change its diff output.
/// git exports several of them to hooks.
const REMOVED_VARIABLES: [&str; 9] = [
    "GIT_COMMON_DIR",
    "GIT_DIFF_OPTS",
    "GIT_DIR",
    "GIT_GLOB_PATHSPECS",
    "GIT_ICASE_PATHSPECS",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_PREFIX",
    "GIT_WORK_TREE",
];

/// A git working tree.
#[derive(Clone, Debug)]
pub struct Repository {
    root: PathBuf,
    /// Set if the working tree has no `.git` entry.
    detached_git_directory: Option<PathBuf>,
}

impl Repository {
    /// Returns the repository whose working tree contains `directory`.
    pub fn discover(directory: &Path) -> Result<Self> {
        let candidate = Self::from_root(directory.into());
        match candidate.read_path(&["rev-parse", "--show-toplevel"]) {
            Ok(root) => Ok(Self::from_root(root)),
            Err(_) if let Some(repository) = Self::from_environment(directory) => Ok(repository),
            Err(error) => Err(error.context(format!(
                "{} is not in a git checkout; run litguard in the measured checkout, or set \
                 source-root",
                directory.display()
            ))),
        }
    }

    /// Returns the repository at `root`, which must contain a `.git` entry.
    pub fn from_root(root: PathBuf) -> Self {
        Self {
            root,
            detached_git_directory: None,
        }
    }

    /// Returns the working tree that `GIT_WORK_TREE` and `GIT_DIR` name, if it contains `directory`.
    fn from_environment(directory: &Path) -> Option<Self> {
        let read_variable = |name| Path::new(&std::env::var_os(name)?).canonicalize().ok();
        let root = read_variable("GIT_WORK_TREE")?;
        let git_directory = read_variable("GIT_DIR")?;
        directory.starts_with(&root).then_some(Self {
            root,
            detached_git_directory: Some(git_directory),
        })
    }

    pub fn get_root(&self) -> &Path {
        &self.root
    }

    /// Returns the submodule at `path`, if it is checked out.
    pub(super) fn open_submodule(&self, path: &Path) -> Option<Self> {
        let root = self.root.join(path);
        root.join(".git").exists().then(|| Self::from_root(root))
    }

    /// Returns the commit that `commit` records for the submodule at `path`.
    pub(super) fn find_submodule_commit(
        &self,
        commit: &str,
        path: &Path,
    ) -> Result<Option<String>> {
        let args = ["ls-tree", "--end-of-options", commit].map(OsString::from);
        let entry = self.read_output(&[&args[..], &[path.into()]].concat())?;
        let entry = String::from_utf8_lossy(&entry);
        let rest = entry.strip_prefix("160000 commit ");
        Ok(rest
            .and_then(|rest| rest.split('\t').next())
            .map(String::from))
    }

    /// Returns a git command for this repository, without a subcommand.
    pub fn create_command(&self) -> Command {
        let mut command = Command::new("git")
            .args(["--no-pager", "--no-optional-locks", "--literal-pathspecs"])
            // Otherwise `git diff --raw` lists files of which only the time changed.
            .args(["-c", "diff.autoRefreshIndex=true"])
            .current_dir(&self.root);
        for name in REMOVED_VARIABLES {
            command = command.env_remove(name);
        }
        match &self.detached_git_directory {
            Some(directory) => command
                .env("GIT_DIR", directory)
                .env("GIT_WORK_TREE", &self.root),
            None => command,
        }
    }

    /// Returns the standard output of a command that must succeed.
    pub(super) fn read_output(&self, args: &[impl AsRef<OsStr>]) -> Result<Vec<u8>> {
        let command = self.create_command().args(args.iter().map(AsRef::as_ref));
        run_checked(&command, &args[0].as_ref().to_string_lossy())
    }

    pub(super) fn read_line(&self, args: &[&str]) -> Result<String> {
        Ok(self.read_path(args)?.to_string_lossy().into_owned())
    }

    fn read_path(&self, args: &[&str]) -> Result<PathBuf> {
        let mut output = self.read_output(args)?;
        output.pop_if(|byte| *byte == b'\n');
        Ok(OsString::from_vec(output).into())
    }

    /// Runs a command that exits with 1 if there is no result, and returns its output line.
    pub(super) fn read_optional_line(&self, args: &[impl AsRef<OsStr>]) -> Result<Option<String>> {
        let command = self.create_command().args(args.iter().map(AsRef::as_ref));
        let output = run_to_completion(&command)?;
        if output.exit == Exit::Code(1) {
            return Ok(None);
        }
        let stdout = check_output(output, &args[0].as_ref().to_string_lossy())?;
        Ok(Some(String::from_utf8_lossy(&stdout).trim_end().to_owned()))
    }

    pub(super) fn read_paths(&self, args: &[impl AsRef<OsStr>]) -> Result<Vec<GitPath>> {
        let output = self.read_output(args)?;
        let names = output
            .split(|&byte| byte == 0)
            .filter(|name| !name.is_empty());
        Ok(names.map(GitPath::from_bytes).collect())
    }

    /// Returns the ID of the commit that `revision` names, or `None` if the clone lacks it.
    pub fn resolve_commit(&self, revision: &str) -> Result<Option<String>> {
        let name = format!("{revision}^{{commit}}");
        self.read_optional_line(&[
            "rev-parse",
            "--quiet",
            "--verify",
            "--end-of-options",
            &name,
        ])
    }

    pub fn is_ancestor(&self, ancestor: &str, descendant: &str) -> Result<bool> {
        let args = [
            "merge-base",
            "--is-ancestor",
            "--end-of-options",
            ancestor,
            descendant,
        ];
        Ok(self.read_optional_line(&args)?.is_some())
    }

    pub fn is_shallow(&self) -> Result<bool> {
        Ok(self.read_line(&["rev-parse", "--is-shallow-repository"])? == "true")
    }

    /// Returns the merge base of `base` and `HEAD`.
    pub fn find_merge_base(&self, base: &str) -> Result<String> {
        let base_commit = self.resolve_commit(base)?;
        if let Some(commit) = &base_commit
            && let Some(merge_base) = self.read_optional_line(&["merge-base", commit, "HEAD"])?
        {
            return Ok(merge_base);
        }
        ensure!(
            !self.is_shallow()?,
            "this shallow clone does not contain the merge base with {base}; run `git fetch \
             --unshallow` and fetch {base}, or check out with `fetch-depth: 0`"
        );
        ensure!(
            base_commit.is_some(),
            "{base} is not a revision in {}; check the name, or fetch it",
            self.root.display()
        );
        bail!(
            "{base} and HEAD have no common history; name the branch that the change started from"
        )
    }

    /// Returns the tracked files, including those of submodules.
    pub fn list_tracked_files(&self) -> Result<Vec<GitPath>> {
        self.read_paths(&["ls-files", "-z", "--recurse-submodules"])
    }

    /// Returns the tracked files below `directory`, including those of submodules.
    pub fn list_tracked_files_in(&self, directory: &str) -> Result<Vec<GitPath>> {
        self.read_paths(&["ls-files", "-z", "--recurse-submodules", "--", directory])
    }
}

/// Ignores cancellation: an interrupted run still records its source, and queries are short.
fn run_to_completion(command: &Command) -> Result<Output> {
    command
        .run(&Cancellation::default())
        .context("failed to start git")
}

pub(super) fn run_checked(command: &Command, subcommand: &str) -> Result<Vec<u8>> {
    check_output(run_to_completion(command)?, subcommand)
}

fn check_output(output: Output, subcommand: &str) -> Result<Vec<u8>> {
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.is_success(),
        "git {subcommand} {}: {}",
        output.exit,
        stderr.trim()
    );
    Ok(output.stdout)
}
