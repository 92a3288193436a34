//! Builds the test results of a run from lit's events.

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::test_unit::TestUnit;
use crate::lit::discovery::{DiscoveredTest, LitInvocation, format_test_name};
use crate::lit::events::{
    self, Discovery, Finish, LitId, LitTestId, Plan, Start, Suite, TestEntry, TestResult,
};
use crate::lit::result_code::ResultCode;
use crate::store::manifest::{RunManifest, Shard, SuiteRecord, TestRecord};

#[derive(Default)]
pub struct TestRegistry {
    invocations: IndexMap<LitId, Invocation>,
    /// The index of a unit is also its ID in the coverage index.
    units: Vec<TestUnit>,
}

/// One call of lit's main function.
#[derive(Default)]
struct Invocation {
    start: Start,
    suites: Vec<Arc<Suite>>,
    /// Indexed by [`LitTestId`].
    tests: Vec<(TestEntry, Disposition)>,
    shard: Option<Shard>,
    requires_coverage: bool,
    ignores_failures: bool,
    finish: Option<Finish>,
}

/// Whether a discovered test is to run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Disposition {
    /// A filter of lit or a shard boundary removed it.
    Filtered,
    /// `--select-from` removed it.
    Deselected,
    Planned {
        unit_index: usize,
    },
}

impl TestRegistry {
    fn get_invocation(&mut self, lit_id: &LitId) -> &mut Invocation {
        self.invocations.entry(lit_id.clone()).or_default()
    }

    pub fn record_start(&mut self, lit_id: &LitId, start: Start) {
        self.get_invocation(lit_id).start = start;
    }

    pub fn record_discovery(&mut self, lit_id: &LitId, discovery: Discovery) {
        let invocation = self.get_invocation(lit_id);
        invocation.suites = discovery.suites.into_iter().map(Arc::new).collect();
        let entries = discovery.tests.into_iter();
        invocation.tests = entries
            .map(|entry| (entry, Disposition::Filtered))
            .collect();
    }

    pub fn record_shard(&mut self, lit_id: &LitId, shard: events::Shard) {
        let events::Shard {
            digest,
            total,
            index,
        } = shard;
        self.get_invocation(lit_id).shard = Some(Shard {
            test_set_digest: digest,
            total,
            index,
        });
    }

    pub fn find_discovered_test(&self, lit_id: &LitId, id: LitTestId) -> Option<DiscoveredTest> {
        let invocation = self.invocations.get(lit_id)?;
        let (entry, _) = invocation.tests.get(id.0)?;
        Some(entry.to_discovered_test(&invocation.get_suite(entry)))
    }

    /// Creates a unit for each planned test that is not in `deselected_ids`.
    pub fn record_plan(&mut self, lit_id: &LitId, plan: &Plan, deselected_ids: &[LitTestId]) {
        let invocation = self.invocations.entry(lit_id.clone()).or_default();
        invocation.requires_coverage = plan.requires_coverage;
        invocation.ignores_failures = plan.ignores_failures;
        for id in deselected_ids {
            invocation.tests[id.0].1 = Disposition::Deselected;
        }
        let mut units = Vec::new();
        for id in &plan.test_ids {
            if let Some((entry, Disposition::Filtered)) = invocation.tests.get(id.0) {
                units.push((id, TestUnit::new(invocation.get_suite(entry), entry)));
            }
        }
        // The index stores its tests in name order, so it need not renumber them.
        units.sort_by(|left, right| left.1.name().cmp(right.1.name()));
        for (id, unit) in units {
            invocation.tests[id.0].1 = Disposition::Planned {
                unit_index: self.units.len(),
            };
            self.units.push(unit);
        }
    }

    pub fn record_finish(&mut self, lit_id: &LitId, finish: Finish) {
        self.get_invocation(lit_id).finish = Some(finish);
    }

    pub fn find_unit_index(&self, lit_id: &LitId, id: LitTestId) -> Option<usize> {
        match self.invocations.get(lit_id)?.tests.get(id.0)?.1 {
            Disposition::Planned { unit_index } => Some(unit_index),
            Disposition::Filtered | Disposition::Deselected => None,
        }
    }

    pub fn units(&self) -> &[TestUnit] {
        &self.units
    }

    pub fn get_unit_mut(&mut self, unit_index: usize) -> &mut TestUnit {
        &mut self.units[unit_index]
    }

    pub fn list_suites(&self) -> impl Iterator<Item = &Arc<Suite>> {
        self.invocations
            .values()
            .flat_map(|invocation| &invocation.suites)
    }

    pub fn list_invocations(&self) -> Vec<LitInvocation> {
        self.invocations
            .values()
            .map(|invocation| invocation.start.invocation.clone())
            .collect()
    }

    pub fn has_invocation(&self) -> bool {
        !self.invocations.is_empty()
    }

    /// Whether every lit only listed its tests.
    pub fn lists_only(&self) -> bool {
        self.invocations
            .values()
            .all(|invocation| invocation.start.lists_only)
    }

    pub fn requires_coverage(&self) -> bool {
        self.invocations
            .values()
            .any(|invocation| invocation.requires_coverage)
    }

    /// Adds the suites, tests, shards and profile losses to `manifest`. `format_path` makes a path
    /// relative to the source root.
    pub fn write_results(&self, manifest: &mut RunManifest, format_path: impl Fn(&Path) -> String) {
        for invocation in self.invocations.values() {
            if !invocation.start.lists_only {
                invocation.write_results(&self.units, manifest, &format_path);
            }
        }
        manifest
            .tests
            .sort_by(|left, right| left.name.cmp(&right.name));
        manifest.shards.sort();
        // If nothing is instrumented, a crash or a timeout loses nothing.
        if self.units.iter().any(TestUnit::has_instrumented_process) {
            manifest
                .profile_losses
                .extend(self.units.iter().flat_map(TestUnit::list_profile_losses));
            manifest.profile_losses.sort();
            manifest.profile_losses.dedup();
        }
    }
}

impl Invocation {
    fn get_suite(&self, entry: &TestEntry) -> Arc<Suite> {
        self.suites
            .get(entry.suite_index)
            .cloned()
            .unwrap_or_default()
    }

    fn list_units<'a>(&self, units: &'a [TestUnit]) -> Vec<&'a TestUnit> {
        let mut own_units = Vec::new();
        for (_, disposition) in &self.tests {
            if let Disposition::Planned { unit_index } = disposition {
                own_units.push(&units[*unit_index]);
            }
        }
        own_units
    }

    fn write_results(
        &self,
        units: &[TestUnit],
        manifest: &mut RunManifest,
        format_path: impl Fn(&Path) -> String,
    ) {
        manifest
            .tools
            .insert("lit".into(), self.start.version.clone());
        manifest.shards.extend(self.shard.clone());
        let mut suite_indexes = Vec::new();
        for suite in &self.suites {
            suite_indexes.push(manifest.add_suite(SuiteRecord {
                name: suite.name.clone(),
                source_root: format_path(&suite.source_root),
                discovery_root: format_path(&suite.discovery_root),
                suffixes: suite.suffixes.iter().cloned().collect(),
            }));
        }
        self.write_test_records(units, &suite_indexes, manifest);
        let own_units = self.list_units(units);
        self.write_case_records(&own_units, &suite_indexes, manifest);

        let unfinished_count = own_units.iter().filter(|unit| unit.end().is_none()).count();
        if unfinished_count > 0 && manifest.signal.is_none() {
            manifest.missing.push(format!(
                "lit stopped before it had run {unfinished_count} of its {} tests",
                own_units.len()
            ));
        }
    }

    fn write_test_records(
        &self,
        units: &[TestUnit],
        suite_indexes: &[usize],
        manifest: &mut RunManifest,
    ) {
        // Without lit's final list, every planned test is reported.
        let mut is_in_final_list = vec![self.finish.is_none(); self.tests.len()];
        for id in self.finish.iter().flat_map(|finish| &finish.test_ids) {
            if let Some(is_listed) = is_in_final_list.get_mut(id.0) {
                *is_listed = true;
            }
        }
        let excluded = TestResult {
            code: ResultCode::Excluded,
            ..TestResult::default()
        };
        let skipped = TestResult::default();
        for ((entry, disposition), is_listed) in self.tests.iter().zip(is_in_final_list) {
            let create_record =
                |result| self.create_record(entry.suite_index, suite_indexes, &entry.path, result);
            match *disposition {
                Disposition::Planned { unit_index } if is_listed => {
                    let unit = &units[unit_index];
                    let mut record = create_record(unit.get_result().unwrap_or(&skipped));
                    unit.add_to_record(&mut record);
                    manifest.tests.push(record);
                }
                Disposition::Deselected => manifest.tests.push(create_record(&excluded)),
                // A shard does not report the tests of the other shards.
                Disposition::Filtered
                    if is_listed && self.finish.is_some() && self.shard.is_none() =>
                {
                    manifest.tests.push(create_record(&excluded));
                }
                Disposition::Planned { .. } | Disposition::Filtered => {}
            }
        }
    }

    fn write_case_records(
        &self,
        own_units: &[&TestUnit],
        suite_indexes: &[usize],
        manifest: &mut RunManifest,
    ) {
        let mut shards_by_case = FxHashMap::default();
        for &unit in own_units {
            for case_name in unit.list_case_names() {
                shards_by_case.insert((case_name, unit.program()), unit);
            }
        }
        for case in self.finish.iter().flat_map(|finish| &finish.cases) {
            let key = (
                format_test_name(&case.suite, &case.path),
                case.program.as_ref(),
            );
            let shard = shards_by_case.get(&key);
            // Suite names are not unique.
            let is_case_suite = |suite: &Arc<Suite>| match shard {
                Some(shard) => Arc::ptr_eq(suite, shard.suite()),
                None => suite.name == case.suite,
            };
            let suite_index = self
                .suites
                .iter()
                .position(is_case_suite)
                .unwrap_or_default();
            let mut record =
                self.create_record(suite_index, suite_indexes, &case.path, &case.result);
            if let Some(shard) = shard {
                shard.add_to_record(&mut record);
            }
            manifest.tests.push(record);
        }
    }

    /// `suite_indexes` maps an index into `self.suites` to one into the manifest's suites.
    fn create_record(
        &self,
        suite_index: usize,
        suite_indexes: &[usize],
        path: &[String],
        result: &TestResult,
    ) -> TestRecord {
        TestRecord {
            name: format_test_name(&self.suites[suite_index].name, path),
            suite_index: suite_indexes[suite_index],
            path: path.to_vec(),
            verdict: result.code.clone(),
            failed: result.is_failure,
            fails_run: result.is_failure && !self.ignores_failures,
            seconds: result.seconds,
            output: result.output.clone(),
            ..TestRecord::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lit::events::TestEnd;

    /// Discovers `a`, `b` and `c`, of which lit's filter removes `c`.
    fn create_registry(deselected_ids: &[LitTestId]) -> TestRegistry {
        let (mut registry, lit_id) = (TestRegistry::default(), LitId::default());
        let create_entry = |name: &str| TestEntry {
            path: vec![name.into()],
            ..TestEntry::default()
        };
        let discovery = Discovery {
            suites: vec![Suite::default()],
            tests: ["a", "b", "c"].map(create_entry).into(),
            ..Discovery::default()
        };
        registry.record_discovery(&lit_id, discovery);
        let plan = Plan {
            test_ids: vec![LitTestId(1), LitTestId(0)],
            ..Plan::default()
        };
        registry.record_plan(&lit_id, &plan, deselected_ids);
        registry
    }

    fn pass_all_units(registry: &mut TestRegistry) {
        for unit in &mut registry.units {
            let result = TestResult {
                code: ResultCode::Pass,
                ..TestResult::default()
            };
            unit.record_end(TestEnd {
                result,
                ..TestEnd::default()
            });
        }
        let test_ids = (0..3).map(LitTestId).collect();
        registry.record_finish(
            &LitId::default(),
            Finish {
                test_ids,
                cases: Vec::new(),
            },
        );
    }

    fn create_manifest(registry: &TestRegistry) -> (RunManifest, Vec<String>) {
        let mut manifest = RunManifest::default();
        registry.write_results(&mut manifest, |_| String::new());
        let verdicts = manifest
            .tests
            .iter()
            .map(|test| test.verdict.to_string())
            .collect();
        (manifest, verdicts)
    }

    #[test]
    fn units_are_in_name_order() {
        let registry = create_registry(&[]);
        assert_eq!(
            registry.find_unit_index(&LitId::default(), LitTestId(0)),
            Some(0)
        );
    }

    #[test]
    fn filtered_test_is_excluded() {
        let mut registry = create_registry(&[]);
        pass_all_units(&mut registry);
        assert_eq!(create_manifest(&registry).1, ["PASS", "PASS", "EXCLUDED"]);
    }

    #[test]
    fn shard_reports_deselected_test_but_not_other_shards() {
        let mut registry = create_registry(&[LitTestId(0)]);
        let shard = events::Shard {
            digest: String::new(),
            total: 2,
            index: 1,
        };
        registry.record_shard(&LitId::default(), shard);
        pass_all_units(&mut registry);
        let (manifest, verdicts) = create_manifest(&registry);
        assert_eq!(verdicts, ["EXCLUDED", "PASS"]);
        assert!(manifest.missing.is_empty());
    }

    #[test]
    fn planned_test_without_result_makes_run_incomplete() {
        let (manifest, verdicts) = create_manifest(&create_registry(&[]));
        assert_eq!(verdicts, ["SKIPPED", "SKIPPED"]);
        assert_eq!(
            manifest.missing,
            ["lit stopped before it had run 2 of its 2 tests"]
        );
    }
}
