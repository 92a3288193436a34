//! The event that triggered the workflow.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::sys::fs;

/// The events whose checkout is the tip of the branch in `GITHUB_REF`.
const BRANCH_EVENT_NAMES: [&str; 3] = ["push", "schedule", "workflow_dispatch"];

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    PullRequest {
        base_commit: String,
        head_commit: String,
    },
    MergeGroup {
        base_commit: String,
    },
    /// A run on the tip of a branch, which can be the baseline of later pull requests.
    Branch,
    Other,
}

#[derive(Default, Deserialize)]
struct Payload {
    pull_request: Option<PullRequestPayload>,
    merge_group: Option<MergeGroupPayload>,
}

#[derive(Deserialize)]
struct PullRequestPayload {
    base: CommitPayload,
    head: CommitPayload,
}

#[derive(Deserialize)]
struct CommitPayload {
    sha: String,
}

#[derive(Deserialize)]
struct MergeGroupPayload {
    base_sha: String,
}

impl Event {
    /// Reads the runner's variables and its event file. Outside a workflow, returns `Other`.
    pub fn from_environment() -> Result<Self> {
        let read_variable = |name| std::env::var(name).unwrap_or_default();
        let path = read_variable("GITHUB_EVENT_PATH");
        let payload = if path.is_empty() {
            Payload::default()
        } else {
            serde_json::from_str(&fs::read_text(Path::new(&path))?)
                .with_context(|| format!("GITHUB_EVENT_PATH: {path} is not a valid event"))?
        };
        Ok(Self::classify(
            &read_variable("GITHUB_EVENT_NAME"),
            &read_variable("GITHUB_REF"),
            payload,
        ))
    }

    fn classify(event_name: &str, git_ref: &str, payload: Payload) -> Self {
        if let Some(PullRequestPayload { base, head }) = payload.pull_request {
            Self::PullRequest {
                base_commit: base.sha,
                head_commit: head.sha,
            }
        } else if let Some(group) = payload.merge_group {
            Self::MergeGroup {
                base_commit: group.base_sha,
            }
        } else if BRANCH_EVENT_NAMES.contains(&event_name) && git_ref.starts_with("refs/heads/") {
            Self::Branch
        } else {
            Self::Other
        }
    }

    pub fn get_base_commit(&self) -> Option<&str> {
        match self {
            Self::PullRequest { base_commit, .. } | Self::MergeGroup { base_commit } => {
                Some(base_commit)
            }
            Self::Branch | Self::Other => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tag_push_is_not_a_baseline() {
        assert_eq!(
            Event::classify("push", "refs/tags/v1", Payload::default()),
            Event::Other
        );
    }

    #[test]
    fn pull_request_on_branch_ref_is_not_a_baseline() {
        let payload = r#"{"pull_request": {"base": {"sha": "a"}, "head": {"sha": "b"}}}"#;
        let payload = serde_json::from_str(payload).unwrap();
        let event = Event::classify("pull_request_target", "refs/heads/main", payload);
        assert_eq!(event.get_base_commit(), Some("a"));
    }
}
