//! The result of a selection: for each test, whether to run it and why.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexSet;
use roaring::RoaringBitmap;

use crate::lit::discovery::DiscoveredTest;
use crate::lit::result_code::ResultCode;
use crate::store::manifest::{RunManifest, TestRecord};

#[derive(Default)]
struct UnitState {
    reason: Option<Arc<str>>,
    was_unsupported: bool,
}

/// Only the first reason for each test is kept.
#[derive(Default)]
pub struct Selection {
    reason_for_all: Option<String>,
    /// The test units of the baseline by name.
    units: BTreeMap<String, UnitState>,
    /// Each entry selects the tests below an absolute directory.
    directories: Vec<(PathBuf, String)>,
    /// A GoogleTest program may have run only in part.
    has_missing_shards: bool,
    notes: IndexSet<String>,
    /// The units that were added by their ID in the coverage index.
    added_unit_ids: RoaringBitmap,
}

impl Selection {
    /// Selects the tests whose record in `baseline` says nothing about a complete execution.
    pub(super) fn new(baseline: &RunManifest) -> Self {
        let mut selection = Self {
            has_missing_shards: !baseline.list_missing_shards().is_empty(),
            ..Self::default()
        };
        for test in &baseline.tests {
            let unit = selection.units.entry(test.unit_name().into()).or_default();
            unit.was_unsupported |= test.verdict == ResultCode::Unsupported;
            if unit.reason.is_none() {
                unit.reason = find_incomplete_reason(test).map(Arc::from);
            }
        }
        selection
    }

    /// Returns a selection of every test.
    pub fn from_reason_for_all(reason: String) -> Self {
        let mut selection = Self::default();
        selection.add_all(reason);
        selection
    }

    pub(super) fn add_all(&mut self, reason: String) {
        self.notes.insert(format!("all tests: {reason}"));
        self.reason_for_all.get_or_insert(reason);
    }

    pub(super) fn add_units<'a>(&mut self, names: impl IntoIterator<Item = &'a str>, reason: &str) {
        let reason = Arc::from(reason);
        for name in names {
            if let Some(unit) = self.units.get_mut(name) {
                unit.reason.get_or_insert_with(|| Arc::clone(&reason));
            }
        }
    }

    /// Records `unit_ids`, and returns those that no earlier call had. Most units execute many of
    /// the changed functions, and only their first reason is kept.
    pub(super) fn filter_new_unit_ids(&mut self, unit_ids: RoaringBitmap) -> RoaringBitmap {
        let new_unit_ids = unit_ids - &self.added_unit_ids;
        self.added_unit_ids |= &new_unit_ids;
        new_unit_ids
    }

    pub(super) fn add_directory(&mut self, directory: PathBuf, reason: String) {
        self.directories.push((directory, reason));
    }

    pub(super) fn add_note(&mut self, note: String) {
        self.notes.insert(note);
    }

    /// Whether every test is selected for one reason.
    pub fn is_everything(&self) -> bool {
        self.reason_for_all.is_some()
    }

    /// Returns the reasons why the selection is wider than the tests that execute the change.
    pub fn get_notes(&self) -> impl Iterator<Item = &str> {
        self.notes.iter().map(String::as_str)
    }

    /// Returns why `test` must run, or `None` if the change cannot affect it. The shards of a
    /// GoogleTest program all have the same result.
    pub fn get_reason(&self, test: &DiscoveredTest) -> Option<&str> {
        let name = test.get_selection_name();
        let mut units = Vec::from_iter(self.units.get(&name));
        if test.program.is_some() {
            let shard_prefix = format!("{name}/");
            let shards = (self.units)
                .range::<str, _>((Bound::Included(shard_prefix.as_str()), Bound::Unbounded))
                .take_while(|(name, _)| name.starts_with(&shard_prefix));
            units.extend(shards.map(|(_, unit)| unit));
        }
        if let Some(reason) = units.iter().find_map(|unit| unit.reason.as_deref()) {
            return Some(reason);
        }
        if let Some(reason) = &self.reason_for_all {
            return Some(reason);
        }
        let mut directories = self.directories.iter();
        if let Some((_, reason)) = directories.find(|(path, _)| test.source_path.starts_with(path))
        {
            Some(reason)
        } else if units.is_empty() {
            Some("it is not in the baseline")
        } else if test.program.is_some() && self.has_missing_shards {
            Some("the baseline lacks shards that may contain a part of it")
        } else if units.iter().any(|unit| unit.was_unsupported) && !test.is_unsupported {
            Some("it was unsupported in the baseline")
        } else {
            None
        }
    }
}

fn find_incomplete_reason(test: &TestRecord) -> Option<&'static str> {
    // A GoogleTest test that calls GTEST_SKIP has run in a process.
    let has_skipped_itself = test.verdict == ResultCode::Skipped && test.process.is_some();
    if test.failed {
        Some("it failed in the baseline")
    } else if test.was_not_run() && !has_skipped_itself {
        Some("it did not run in the baseline")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_selection(records: &[(&str, ResultCode, Option<&str>)]) -> Selection {
        let tests = records.iter().map(|(name, verdict, process)| TestRecord {
            name: format!("s :: {name}"),
            failed: *verdict == ResultCode::Fail,
            verdict: verdict.clone(),
            process: process.map(|process| format!("s :: {process}")),
            ..TestRecord::default()
        });
        Selection::new(&RunManifest {
            tests: tests.collect(),
            ..RunManifest::default()
        })
    }

    fn create_test(path: &str, program: Option<&str>) -> DiscoveredTest {
        DiscoveredTest {
            suite: "s".into(),
            path: path.split('/').map(String::from).collect(),
            program: program.map(PathBuf::from),
            source_path: format!("/t/{path}").into(),
            ..DiscoveredTest::default()
        }
    }

    #[test]
    fn incomplete_baseline_results_are_selected() {
        let selection = create_selection(&[
            ("pass", ResultCode::Pass, None),
            ("xfail", ResultCode::XFail, None),
            ("fail", ResultCode::Fail, None),
            ("skipped", ResultCode::Skipped, None),
            ("excluded", ResultCode::Excluded, None),
        ]);
        let is_selected = |name| selection.get_reason(&create_test(name, None)).is_some();
        let names = ["pass", "xfail", "fail", "skipped", "excluded", "new"];
        assert_eq!(
            names.map(is_selected),
            [false, false, true, true, true, true]
        );
    }

    #[test]
    fn unsupported_test_is_selected_once_supported() {
        let selection = create_selection(&[("a", ResultCode::Unsupported, None)]);
        let mut test = create_test("a", None);
        assert!(selection.get_reason(&test).is_some());
        test.is_unsupported = true;
        assert_eq!(selection.get_reason(&test), None);
    }

    #[test]
    fn google_test_that_skips_itself_is_not_selected() {
        let selection = create_selection(&[("P/A/B", ResultCode::Skipped, Some("P/0/1"))]);
        assert_eq!(selection.get_reason(&create_test("P/0/1", Some("P"))), None);
    }

    #[test]
    fn one_shard_selects_whole_google_test_program() {
        let mut selection = create_selection(&[
            ("P/A/B", ResultCode::Pass, Some("P/1/2")),
            ("P2/A/B", ResultCode::Pass, Some("P2/0/1")),
        ]);
        selection.add_units(["s :: P/1/2"], "changed");
        assert_eq!(
            selection.get_reason(&create_test("P/0/8", Some("P"))),
            Some("changed")
        );
        assert_eq!(
            selection.get_reason(&create_test("P2/0/8", Some("P2"))),
            None
        );
    }

    #[test]
    fn directory_selects_only_tests_below_it() {
        let mut selection = create_selection(&[
            ("a/x", ResultCode::Pass, None),
            ("ab/x", ResultCode::Pass, None),
        ]);
        selection.add_directory("/t/a".into(), "changed".into());
        assert!(selection.get_reason(&create_test("a/x", None)).is_some());
        assert_eq!(selection.get_reason(&create_test("ab/x", None)), None);
    }
}
