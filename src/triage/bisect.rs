//! Finds the failing pass: the last one of the shortest prefix of the pipeline that crashes.

use super::crash_test::SameCrashTest;
use super::error::{ErrorCode, Result, TriageError};
use super::result::{BisectResult, Phase};
use super::test_case::TestCase;
use crate::llvm::backtrace::Frame;

/// What the baseline run says about the failing pass.
#[derive(Clone, Copy)]
pub struct CrashEvidence<'a> {
    /// The last pass that started, according to the stack dump or to a traced run.
    pub last_pass: Option<&'a str>,
    pub trace: &'a [Frame],
    pub stderr: &'a str,
}

/// Runs the tests of one search, within `max-bisect-runs`, and logs them.
pub struct PassSearch<'a> {
    test: &'a SameCrashTest<'a>,
    evidence: CrashEvidence<'a>,
    is_linear: bool,
    run_count: usize,
    log: Vec<String>,
}

/// The result of a search.
pub struct PassLocation {
    /// A crashing case without the passes after the failing one.
    pub case: TestCase,
    pub phase: Phase,
    pub result: BisectResult,
}

impl PassLocation {
    /// Attributes the crash to no pass.
    pub fn without_pass(case: TestCase, phase: Phase) -> Self {
        Self {
            case,
            phase,
            result: BisectResult::default(),
        }
    }

    /// Attributes the crash to a pass that is not on the command line.
    pub fn from_name(case: TestCase, phase: Phase, name: &str) -> Self {
        let result = BisectResult {
            failing_pass: Some(name.to_owned()),
            ..BisectResult::default()
        };
        Self {
            case,
            phase,
            result,
        }
    }

    /// Attributes the crash of the first `prefix_length` passes of `case` to pass `failing_index`.
    pub fn from_prefix(
        case: &TestCase,
        prefix_length: usize,
        failing_index: Option<usize>,
        phase: Phase,
    ) -> Self {
        let format_pass = |index: usize| case.with_pass_range(index..index + 1).pipeline.to_text();
        let result = BisectResult {
            failing_pass: failing_index
                .map(|index| case.pipeline.passes()[index].name().to_owned()),
            failing_pipeline: failing_index.map(format_pass),
            failing_index,
            passing_prefix: (0..failing_index.unwrap_or(0)).map(format_pass).collect(),
            pass_count: case.count_passes(),
            ..BisectResult::default()
        };
        Self {
            case: case.with_pass_range(0..prefix_length),
            phase,
            result,
        }
    }
}

/// Returns the error for a registered pipeline that crashes only as a whole.
pub fn create_nested_pipeline_error(name: &str) -> TriageError {
    ErrorCode::PassNested.with_message(format!(
        "{name} is a pipeline, and its passes do not crash when listed individually"
    ))
}

impl<'a> PassSearch<'a> {
    pub fn new(test: &'a SameCrashTest<'a>, evidence: CrashEvidence<'a>, is_linear: bool) -> Self {
        let log = evidence
            .last_pass
            .iter()
            .map(|name| format!("the last pass that started: {name}"));
        Self {
            test,
            evidence,
            is_linear,
            run_count: 0,
            log: log.collect(),
        }
    }

    pub fn test(&self) -> &'a SameCrashTest<'a> {
        self.test
    }

    pub fn evidence(&self) -> CrashEvidence<'a> {
        self.evidence
    }

    pub fn run_count(&self) -> usize {
        self.run_count
    }

    pub fn into_log(self) -> Vec<String> {
        self.log
    }

    pub fn add_log_line(&mut self, line: String) {
        self.log.push(line);
    }

    /// Tests `case`, and logs the verdict under `label`.
    pub fn test_case(&mut self, case: &TestCase, label: &str) -> Result<bool> {
        let limit = self.test.runner().executor().config().max_bisect_runs;
        if self.run_count >= limit {
            let message = format!("exceeded max-bisect-runs ({limit})");
            return Err(ErrorCode::BisectInconclusive.with_message(message));
        }
        self.run_count += 1;
        let crashes = self.test.is_interesting(case)?;
        let verdict = if crashes {
            "the same crash"
        } else {
            "not this crash"
        };
        self.log.push(format!("{label}: {verdict}"));
        Ok(crashes)
    }

    /// Returns the length of the shortest prefix of the passes of `case` that crashes.
    pub fn find_shortest_prefix(&mut self, case: &TestCase) -> Result<usize> {
        let names: Vec<&str> = case
            .pipeline
            .passes()
            .iter()
            .map(|pass| pass.name())
            .collect();
        let suspected_name = self.evidence.last_pass;
        let is_linear = self.is_linear;
        search_prefix(&names, suspected_name, is_linear, |length| {
            let label = match length.checked_sub(1) {
                None => "no pass".to_owned(),
                Some(index) => format!("up to pass {length} of {}, {}", names.len(), names[index]),
            };
            self.test_case(&case.with_pass_range(0..length), &label)
        })
    }
}

/// Returns the smallest length for which `crashes` holds. It holds for `names.len()`.
fn search_prefix(
    names: &[&str],
    suspected_name: Option<&str>,
    is_linear: bool,
    mut crashes: impl FnMut(usize) -> Result<bool>,
) -> Result<usize> {
    // Every prefix shorter than `low` passes, and the prefix of length `high` crashes.
    let (mut low, mut high) = (0, names.len());
    while low < high {
        let suspected_indices: Vec<usize> = (low.saturating_sub(1)..high)
            .filter(|&index| Some(names[index]) == suspected_name)
            .collect();
        let length = match suspected_indices.get(suspected_indices.len().saturating_sub(1) / 2) {
            _ if is_linear => low,
            // The prefix before the suspected pass comes first. Its duration sets the adaptive timeout.
            Some(&index) => index.max(low),
            None if suspected_name.is_none() && low == 0 => 0,
            None => low.midpoint(high),
        };
        if crashes(length)? {
            high = length;
        } else {
            low = length + 1;
        }
    }
    Ok(high)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 8] = ["a", "b", "c", "b", "d", "e", "b", "f"];

    /// Returns the result of a search, and the number of tests.
    fn run_search(
        expected: usize,
        suspected_name: Option<&str>,
        is_linear: bool,
    ) -> (usize, usize) {
        let mut test_count = 0;
        let length = search_prefix(&NAMES, suspected_name, is_linear, |length| {
            test_count += 1;
            Ok(length >= expected)
        });
        (length.unwrap(), test_count)
    }

    #[test]
    fn search_finds_prefix_whichever_pass_is_suspected() {
        for expected in 0..=NAMES.len() {
            for suspected_name in [None, Some("b"), Some("f"), Some("unknown")] {
                for is_linear in [false, true] {
                    assert_eq!(run_search(expected, suspected_name, is_linear).0, expected);
                }
            }
        }
    }

    #[test]
    fn correct_suspicion_needs_two_tests() {
        assert_eq!(run_search(5, Some("d"), false), (5, 2));
    }
}
