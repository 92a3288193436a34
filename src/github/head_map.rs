//! Maps the measured source to the pull request's head, whose lines GitHub annotates. They differ
//! on GitHub's merge commit, where the target branch changed the same file.

use anyhow::Result;

use super::checkout::Checkout;
use super::event::Event;
use crate::config::Config;
use crate::source::line_map::LineMap;
use crate::store::manifest::RunManifest;
use crate::sys::cancellation::Cancellation;

/// Returns an identity map outside a pull request.
pub fn map_to_head(
    manifest: &RunManifest,
    event: &Event,
    config: &Config,
    cancellation: &Cancellation,
) -> Result<LineMap> {
    let (Event::PullRequest { head_commit, .. }, Some(revision)) =
        (event, &manifest.source.revision)
    else {
        return Ok(LineMap::new(Vec::new()));
    };
    if revision == head_commit {
        return Ok(LineMap::new(Vec::new()));
    }
    let checkout = Checkout::open(config, cancellation)?;
    let measured_commit = checkout.fetch_commit(revision)?;
    let head_commit = checkout.fetch_commit(head_commit)?;
    Ok(LineMap::new(
        checkout
            .repository()
            .list_changes(&measured_commit, Some(&head_commit))?,
    ))
}
