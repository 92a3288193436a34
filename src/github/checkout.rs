//! Fetches the commits that a shallow checkout lacks.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::config::Config;
use crate::sys::cancellation::Cancellation;
use crate::toolchain::git::Repository;

/// Each step is fetched only if the previous one did not reach the merge base.
const DEEPEN_FLAGS: [&str; 5] = [
    "--deepen=1",
    "--deepen=30",
    "--deepen=300",
    "--deepen=3000",
    "--unshallow",
];
const GIT_TIMEOUT: Duration = Duration::from_mins(30);

pub struct Checkout<'a> {
    repository: Repository,
    cancellation: &'a Cancellation,
}

impl<'a> Checkout<'a> {
    pub fn open(config: &Config, cancellation: &'a Cancellation) -> Result<Self> {
        let source_root = config.source_root.as_deref().unwrap_or(Path::new("."));
        let repository = Repository::discover(&config.working_directory.join(source_root)).context(
            "git cannot read the checkout. Run actions/checkout first; in a container, install git \
             before it and set safe.directory",
        )?;
        Ok(Self {
            repository,
            cancellation,
        })
    }

    pub fn repository(&self) -> &Repository {
        &self.repository
    }

    /// Returns the first parent of `HEAD`, if `HEAD` is GitHub's merge of `head_commit`. That is
    /// the tip of the target branch, which can be newer than the event's base.
    pub fn find_merge_target(&self, head_commit: &str) -> Result<Option<String>> {
        // rev-parse hides the parents of a shallow commit.
        let commit = self.run_git(&["cat-file", "commit", "HEAD"])?;
        let headers = commit.lines().take_while(|line| !line.is_empty());
        let parents = Vec::from_iter(headers.filter_map(|line| line.strip_prefix("parent ")));
        Ok(match parents[..] {
            [target, head] if head == head_commit => Some(target.into()),
            _ => None,
        })
    }

    /// Returns the commit that `revision` names here or in `origin`, and fetches it if necessary.
    pub fn fetch_commit(&self, revision: &str) -> Result<String> {
        for name in [revision, &format!("origin/{revision}")] {
            if let Some(commit) = self.repository.resolve_commit(name)? {
                return Ok(commit);
            }
        }
        // --depth would make a complete clone shallow.
        let depth_flag = self.repository.is_shallow()?.then_some("--depth=1");
        self.fetch(depth_flag, &[revision.trim_prefix("origin/")])?;
        let commit = self.repository.resolve_commit("FETCH_HEAD")?;
        commit.with_context(|| format!("{revision} is not a commit"))
    }

    /// Deepens the history until it contains the merge base of `base_commit` and `HEAD`.
    pub fn fetch_merge_base(&self, base_commit: &str) -> Result<String> {
        let head_commit = self.fetch_commit("HEAD")?;
        for flag in DEEPEN_FLAGS {
            match self.repository.find_merge_base(base_commit) {
                Err(_) if self.repository.is_shallow()? => {
                    self.fetch(Some(flag), &[&head_commit, base_commit])?;
                }
                result => return result,
            }
        }
        self.repository.find_merge_base(base_commit)
    }

    /// Returns `commit` and its first-parent ancestors, nearest first, up to `max_count` in total.
    pub fn list_ancestors(&self, commit: &str, max_count: usize) -> Result<Vec<String>> {
        let count_flag = format!("--max-count={max_count}");
        let args = ["rev-list", "--first-parent", &count_flag, commit, "--"];
        let mut list = self.run_git(&args)?;
        let missing_count = max_count - list.lines().count();
        if missing_count > 0 && self.repository.is_shallow()? {
            match self.fetch(Some(&format!("--deepen={missing_count}")), &[commit]) {
                Ok(()) => list = self.run_git(&args)?,
                Err(error) => log::warn!("cannot fetch the ancestors of {commit}: {error:#}"),
            }
        }
        Ok(list.lines().map(String::from).collect())
    }

    fn fetch(&self, depth_flag: Option<&str>, revisions: &[&str]) -> Result<()> {
        let mut args = vec!["fetch", "--quiet", "--no-tags", "--no-recurse-submodules"];
        args.extend(depth_flag);
        args.extend(["--", "origin"]);
        args.extend(revisions);
        self.run_git(&args)?;
        Ok(())
    }

    fn run_git(&self, args: &[&str]) -> Result<String> {
        let command = self
            .repository
            .create_command()
            .args(args)
            .env("GIT_TERMINAL_PROMPT", "0");
        let output = command.with_timeout(GIT_TIMEOUT).run(self.cancellation)?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.is_success(),
            "git {} {}: {}",
            args[0],
            output.exit,
            stderr.trim()
        );
        Ok(String::from_utf8_lossy_owned(output.stdout))
    }
}
