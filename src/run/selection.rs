//! The entry points of test selection: `select`, and the filter of `run --select-from`.

use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};

use super::gate::get_diff_options;
use crate::config::Config;
use crate::diff::context::{DiffContext, DiffOptions};
use crate::diff::test_selection::{SelectedSuite, Selection, list_current_tests, select_tests};
use crate::lit::discovery::DiscoveredTest;
use crate::store::RunDirectory;
use crate::store::manifest::SelectionSummary;
use crate::sys::cancellation::Cancellation;

/// Bounds the size of `run.json` for a change of many files.
const MAX_STORED_REASONS: usize = 20;

/// Discovers the tests that exist now, and selects among them.
pub fn select_current_tests(
    config: &Config,
    baseline_directory: &Path,
    cancellation: &Cancellation,
) -> Result<SelectedSuite> {
    let baseline = RunDirectory::open(baseline_directory)?;
    let index = baseline.open_index()?;
    let context = DiffContext::new(
        &get_diff_options(config)?,
        baseline.manifest(),
        index.as_ref(),
    )?;
    std::thread::scope(|scope| {
        let discovery = scope.spawn(|| list_current_tests(&context, cancellation));
        let selection = select_tests(&context, baseline_directory)?;
        let tests = discovery.join().expect("test discovery does not panic")?;
        Ok(SelectedSuite { selection, tests })
    })
}

/// Decides which tests lit runs. The selection is computed when lit asks for the first test,
/// because a command such as `ninja check` builds the change only just before that.
pub struct TestFilter {
    baseline: RunDirectory,
    diff_options: DiffOptions,
    selection: OnceLock<Selection>,
    selected_count: AtomicUsize,
    total_count: AtomicUsize,
}

impl TestFilter {
    /// Returns `None` unless `select-from` is set.
    pub fn from_config(config: &Config) -> Result<Option<Self>> {
        let Some(directory) = &config.select_from else {
            return Ok(None);
        };
        let baseline = RunDirectory::open(directory).context("invalid value for --select-from")?;
        Ok(Some(Self {
            baseline,
            diff_options: get_diff_options(config)?,
            selection: OnceLock::new(),
            selected_count: AtomicUsize::new(0),
            total_count: AtomicUsize::new(0),
        }))
    }

    pub fn is_selected(&self, test: &DiscoveredTest) -> bool {
        let selection = self.selection.get_or_init(|| {
            self.compute_selection().unwrap_or_else(|error| {
                log::warn!("running all tests: {error:#}");
                Selection::from_reason_for_all(format!("the selection failed: {error:#}"))
            })
        });
        let reason = selection.get_reason(test);
        if let Some(reason) = reason {
            log::debug!("selecting {}: {reason}", test.get_full_name());
            self.selected_count.fetch_add(1, Ordering::Relaxed);
        }
        self.total_count.fetch_add(1, Ordering::Relaxed);
        reason.is_some()
    }

    fn compute_selection(&self) -> Result<Selection> {
        let index = self.baseline.open_index()?;
        let context =
            DiffContext::new(&self.diff_options, self.baseline.manifest(), index.as_ref())?;
        select_tests(&context, self.baseline.path())
    }

    /// Returns `None` if lit never asked for a test.
    pub fn summarize(&self) -> Option<SelectionSummary> {
        let notes = self.selection.get()?.get_notes();
        Some(SelectionSummary {
            selected: self.selected_count.load(Ordering::Relaxed),
            total: self.total_count.load(Ordering::Relaxed),
            fallback_reasons: notes.take(MAX_STORED_REASONS).map(String::from).collect(),
        })
    }
}
