//! Converts a run to JUnit suites, with the names that lit's own report uses.

use rustc_hash::FxHashMap;

use super::crash::{self, CrashesByTest};
use super::escape::truncate_middle;
use super::first_error::summarize_failure;
use super::junit::{TestCase, TestStatus, TestSuite};
use super::{gate, run_summary};
use crate::lit::result_code::ResultCode;
use crate::store::crash_record::CrashRecord;
use crate::store::gate_result::{GateResult, GateVerdict};
use crate::store::manifest::{LossKind, RunManifest, TestRecord};

/// GitLab rejects a file of 30 MB or more.
const MAX_FILE_BYTES: usize = 28_000_000;

pub fn build_suites(manifest: &RunManifest) -> Vec<TestSuite> {
    let crashes = CrashesByTest::new(manifest);
    let mut corruption_reasons = FxHashMap::default();
    for loss in &manifest.profile_losses {
        if loss.kind == LossKind::Corrupt {
            corruption_reasons.insert(loss.test.as_str(), loss.reason.as_str());
        }
    }

    let mut suites = Vec::new();
    for suite in &manifest.suites {
        suites.push(TestSuite {
            name: suite.name.replace('.', "-"),
            cases: Vec::new(),
        });
    }
    for test in &manifest.tests {
        let suite = &mut suites[test.suite_index];
        let mut case = build_test_case(&suite.name, test, crashes.get(test));
        if let Some(reason) = corruption_reasons.get(test.unit_name()) {
            case.text += &format!("\nlitguard: corrupt profile: {reason}\n");
        }
        suite.cases.push(case);
    }
    suites.retain(|suite| !suite.cases.is_empty());
    suites.sort_by(|left, right| left.name.cmp(&right.name));

    let mut own_cases = Vec::from_iter(manifest.gate.as_ref().map(build_gate_case));
    own_cases.extend(build_run_case(manifest));
    if !own_cases.is_empty() {
        suites.push(TestSuite {
            name: "litguard".into(),
            cases: own_cases,
        });
    }
    truncate_to_limit(&mut suites);
    suites
}

fn build_test_case(suite_name: &str, test: &TestRecord, crashes: &[&CrashRecord]) -> TestCase {
    let (name, directories) = match test.path.split_last() {
        Some((name, directories)) => (name.clone(), directories),
        None => (String::new(), &[][..]),
    };
    let directory = directories.join("/").replace('.', "_");
    let class = if directory.is_empty() {
        suite_name
    } else {
        &directory
    };

    // Debian patches lit 22 so that XPASS does not fail the run. The report still shows it.
    let status = if test.failed || test.verdict == ResultCode::XPass {
        let reason = summarize_failure(test, crashes);
        TestStatus::Failed(format!("{}: {reason}", test.verdict))
    } else if test.is_skipped() {
        TestStatus::Skipped(format!("{} {}", test.verdict, test.output).trim().into())
    } else {
        TestStatus::Passed
    };

    let mut text = String::new();
    for crash in crashes {
        text += &format!(
            "Crash: {}\n{}\n",
            crash.title,
            crash::format_plain_text(crash)
        );
    }
    if test.failed {
        text += &test.output;
    }
    TestCase {
        classname: format!("{suite_name}.{class}"),
        name,
        seconds: test.seconds,
        status,
        text,
    }
}

fn build_gate_case(result: &GateResult) -> TestCase {
    let headline = gate::format_headline(result);
    let mut text = format!("{headline}\n{}", gate::format_details(result));
    for reason in &result.missing {
        text += &format!("missing: {reason}\n");
    }
    let status = match result.verdict {
        GateVerdict::Passed => TestStatus::Passed,
        _ if result.informational => TestStatus::Skipped(headline),
        GateVerdict::Failed => TestStatus::Failed(headline),
        GateVerdict::Incomplete => TestStatus::Error(headline),
    };
    TestCase {
        classname: "litguard.gate".into(),
        name: "patch coverage".into(),
        seconds: 0.0,
        status,
        text,
    }
}

/// Returns a case for a failed command or an incomplete run, which would otherwise appear to have
/// passed.
fn build_run_case(manifest: &RunManifest) -> Option<TestCase> {
    if manifest.tests.iter().any(|test| test.fails_run) {
        return None;
    }
    let reasons = run_summary::list_run_errors(manifest);
    Some(TestCase {
        classname: "litguard.run".into(),
        name: "completeness".into(),
        seconds: 0.0,
        status: TestStatus::Error(reasons.first()?.clone()),
        text: reasons.join("\n"),
    })
}

/// Halves the maximum length of a case's text until the document fits in [`MAX_FILE_BYTES`].
fn truncate_to_limit(suites: &mut [TestSuite]) {
    for max_text_bytes in (6..20).rev().map(|exponent| 1 << exponent) {
        let cases = suites.iter().flat_map(|suite| &suite.cases);
        if cases.map(estimate_size).sum::<usize>() <= MAX_FILE_BYTES {
            return;
        }
        for case in suites.iter_mut().flat_map(|suite| &mut suite.cases) {
            case.text = truncate_middle(&case.text, max_text_bytes).into_owned();
            if let TestStatus::Failed(message) = &mut case.status {
                *message = truncate_middle(message, max_text_bytes).into_owned();
            }
        }
    }
}

fn estimate_size(case: &TestCase) -> usize {
    const MARKUP_BYTES: usize = 200;
    // An entity is up to 5 bytes longer than its character.
    let estimate_escaped_size =
        |text: &str| text.len() + 5 * text.matches(['<', '>', '&', '"', '\'']).count();
    let message = match &case.status {
        TestStatus::Passed => "",
        TestStatus::Skipped(message) | TestStatus::Failed(message) | TestStatus::Error(message) => {
            message
        }
    };
    let texts = [&case.classname, &case.name, message, &case.text];
    MARKUP_BYTES + texts.into_iter().map(estimate_escaped_size).sum::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_only_status(manifest: &RunManifest) -> TestStatus {
        build_suites(manifest).remove(0).cases.remove(0).status
    }

    #[test]
    fn incomplete_run_is_an_error_case() {
        let manifest = RunManifest {
            missing: vec!["no index".into()],
            ..RunManifest::default()
        };
        assert!(
            matches!(get_only_status(&manifest), TestStatus::Error(text) if text == "no index")
        );
    }

    #[test]
    fn informational_gate_is_not_a_failure() {
        let gate = GateResult {
            verdict: GateVerdict::Failed,
            informational: true,
            ..Default::default()
        };
        let manifest = RunManifest {
            gate: Some(gate),
            ..RunManifest::default()
        };
        assert!(matches!(get_only_status(&manifest), TestStatus::Skipped(_)));
    }
}
