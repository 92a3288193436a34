//! The annotations of a run.

use std::cmp::Reverse;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::workflow_command::{Annotation, Level, Location};
use crate::report::crash::{self, CrashesByTest};
use crate::report::escape::format_count;
use crate::report::first_error::find_first_error;
use crate::report::{gate, run_summary, uncovered};
use crate::source::line_map::LineMap;
use crate::store::gate_result::{FileResult, GateResult, GateVerdict};
use crate::store::manifest::{RunManifest, TestRecord};

/// The runner drops a step's annotations beyond this number for each level.
const MAX_PER_LEVEL: usize = 10;
/// Uncovered lines up to this distance apart, as around a short comment, form one range.
const MAX_LINE_DISTANCE: u32 = 3;

/// Returns the annotations, most important first. `head_map` maps the measured source to the pull
/// request's head. If it is `None`, the mapping is unknown and no annotation has a location.
pub fn list_annotations(manifest: &RunManifest, head_map: Option<&LineMap>) -> Vec<Annotation> {
    let mut list = AnnotationList {
        manifest,
        head_map,
        entries: Vec::new(),
    };
    list.add_run_status();
    list.add_crashes();
    list.add_failed_tests();
    if let Some(result) = &manifest.gate {
        list.add_uncovered_lines(result);
        list.add_lost_lines(result);
        for file in &result.files {
            list.add_uncovered_conditions(file);
            list.add_not_compiled_lines(file);
        }
    }
    list.apply_limits()
}

struct AnnotationList<'a> {
    manifest: &'a RunManifest,
    head_map: Option<&'a LineMap>,
    /// Each annotation, with the noun that counts it if it exceeds the limit.
    entries: Vec<(&'static str, Annotation)>,
}

/// Consecutive lines of one file, in the numbering of the pull request's head.
struct LineRange {
    location: Option<Location>,
    /// Such as "lines 3 to 5 of a.c".
    description: String,
}

impl AnnotationList<'_> {
    fn add_message(&mut self, level: Level, title: &str, message: String) {
        if !message.is_empty() {
            self.entries
                .push(("message", Annotation::new(level, title, message)));
        }
    }

    fn add_run_status(&mut self) {
        let manifest = self.manifest;
        if let Some(failure) = &manifest.command_failure {
            self.add_message(Level::Error, "The command failed", failure.reason.clone());
        }
        let reasons = manifest.list_incomplete_reasons().join("\n");
        self.add_message(Level::Error, "The run is incomplete", reasons);
        if let Some(selection) = run_summary::describe_selection(manifest) {
            self.add_message(Level::Notice, "Test selection", selection);
        }
        let Some(result) = &manifest.gate else {
            return;
        };
        if result.verdict == GateVerdict::Failed && !result.informational {
            let message = format!("Gate {}", gate::format_headline(result));
            self.add_message(Level::Error, "The coverage gate failed", message);
        }
        let level = if result.informational {
            Level::Warning
        } else {
            Level::Error
        };
        let reasons = run_summary::list_gate_only_reasons(manifest).join("\n");
        self.add_message(level, "The gate lacks data", reasons);
        if let Some(changes) = run_summary::format_baseline_changes(manifest) {
            self.add_message(Level::Notice, "Change from the baseline", changes);
        }
    }

    fn add_crashes(&mut self) {
        if self.manifest.crashes.is_empty() {
            return;
        }
        let tests = self.manifest.tests.iter();
        let tests_by_unit = FxHashMap::from_iter(tests.map(|test| (test.unit_name(), test)));
        for crash in &self.manifest.crashes {
            let test = crash
                .tests
                .first()
                .and_then(|name| tests_by_unit.get(name.as_str()));
            let location =
                test.and_then(|test| self.locate_test(test, find_first_error(test).line_number));
            let annotation =
                Annotation::new(Level::Error, &crash.title, crash::format_plain_text(crash));
            self.entries
                .push(("crash", annotation.with_location(location)));
        }
    }

    fn add_failed_tests(&mut self) {
        let crashes = CrashesByTest::new(self.manifest);
        for test in &self.manifest.tests {
            if !test.failed || !crashes.get(test).is_empty() {
                continue;
            }
            // GitHub collapses a long message, so it starts with the error.
            let error = find_first_error(test);
            let message = format!("{error}\n\n{}", test.output.trim());
            let annotation = Annotation::new(
                Level::Error,
                format!("{}: {}", test.verdict, test.name),
                message,
            );
            let location = self.locate_test(test, error.line_number);
            self.entries
                .push(("failed test", annotation.with_location(location)));
        }
    }

    /// Returns `None` if the test has no file in the pull request's head.
    fn locate_test(&self, test: &TestRecord, line_number: Option<u32>) -> Option<Location> {
        let suite_root = &self.manifest.suites.get(test.suite_index)?.source_root;
        if suite_root.starts_with('/') || test.program_directory.is_some() {
            return None;
        }
        let root_components = suite_root
            .split('/')
            .filter(|component| !["", "."].contains(component));
        let path = root_components
            .chain(test.path.iter().map(String::as_str))
            .join("/");
        let head_map = self.head_map?;
        let mapped_line = line_number.and_then(|line| head_map.map_line(&path, line));
        let line = mapped_line.map_or(1, |(_, line)| line);
        Some(Location {
            path: head_map.map_path(&path)?.into(),
            first_line: line,
            last_line: line,
        })
    }

    /// `lines` must be sorted and not empty.
    fn locate_lines(&self, path: &str, lines: &[u32]) -> LineRange {
        let mut mapped_lines = lines
            .iter()
            .filter_map(|&line| self.head_map?.map_line(path, line));
        let Some((head_path, first_line)) = mapped_lines.next() else {
            let lines = describe_lines(lines[0], lines[lines.len() - 1]);
            return LineRange {
                location: None,
                description: format!("{lines} of {path} in the tested commit"),
            };
        };
        let last_line = mapped_lines
            .next_back()
            .map_or(first_line, |(_, line)| line);
        LineRange {
            location: Some(Location {
                path: head_path.into(),
                first_line,
                last_line,
            }),
            description: format!("{} of {head_path}", describe_lines(first_line, last_line)),
        }
    }

    /// Adds the longest ranges first.
    fn add_uncovered_lines(&mut self, result: &GateResult) {
        let mut ranges = Vec::new();
        for file in &result.files {
            ranges.extend(
                split_into_ranges(&file.uncovered, &file.covered).map(|lines| (&file.path, lines)),
            );
        }
        ranges.sort_by_key(|(_, lines)| Reverse(lines.len()));
        for (path, lines) in ranges {
            let range = self.locate_lines(path, lines);
            let message = format!("No test executes {}.", range.description);
            let annotation = Annotation::new(Level::Warning, "Not covered", message);
            self.entries
                .push(("uncovered range", annotation.with_location(range.location)));
        }
    }

    fn add_lost_lines(&mut self, result: &GateResult) {
        for file in &result.lost_lines {
            for group in &file.groups {
                for lines in split_into_ranges(&group.lines, &[]) {
                    let range = self.locate_lines(&file.path, lines);
                    let message = format!(
                        "No test executes {} any longer. In the baseline: {}.",
                        range.description,
                        gate::format_tests(group)
                    );
                    let annotation = Annotation::new(Level::Warning, "Coverage lost", message);
                    self.entries
                        .push(("lost range", annotation.with_location(range.location)));
                }
            }
        }
    }

    fn add_uncovered_conditions(&mut self, file: &FileResult) {
        let conditions = uncovered::list_conditions(file);
        for line_conditions in conditions.chunk_by(|(_, left), (_, right)| left.line == right.line)
        {
            let range = self.locate_lines(&file.path, &[line_conditions[0].1.line]);
            let mut message = format!("On {}:", range.description);
            for (kind, condition) in line_conditions {
                message += &format!("\n{kind} {}", gate::format_condition(condition));
            }
            let annotation = Annotation::new(Level::Warning, "Partially covered", message);
            self.entries.push((
                "partially covered line",
                annotation.with_location(range.location),
            ));
        }
    }

    fn add_not_compiled_lines(&mut self, file: &FileResult) {
        for lines in split_into_ranges(&file.not_compiled, &file.covered) {
            let range = self.locate_lines(&file.path, lines);
            let message = format!(
                "The preprocessor skipped {} in this build.",
                range.description
            );
            let annotation = Annotation::new(Level::Notice, "Not compiled", message);
            self.entries
                .push(("uncompiled range", annotation.with_location(range.location)));
        }
    }

    /// Keeps the annotations that GitHub displays, and counts the others in a final notice.
    fn apply_limits(self) -> Vec<Annotation> {
        let mut annotations: Vec<Annotation> = Vec::new();
        let mut omitted_nouns = Vec::new();
        for (noun, annotation) in self.entries {
            // The job's own notice and the final one count against the limit for notices.
            let limit = if annotation.level == Level::Notice {
                MAX_PER_LEVEL - 2
            } else {
                MAX_PER_LEVEL
            };
            if annotations
                .iter()
                .filter(|kept| kept.level == annotation.level)
                .count()
                < limit
            {
                annotations.push(annotation);
            } else {
                omitted_nouns.push(noun);
            }
        }
        if !omitted_nouns.is_empty() {
            omitted_nouns.sort_unstable();
            let counts = omitted_nouns.into_iter().dedup_with_count();
            let message = format!(
                "GitHub shows {MAX_PER_LEVEL} annotations of each level. Not annotated: {}. See the \
                 job summary, or html/index.html in the artifact.",
                counts
                    .map(|(count, noun)| format_count(count, noun))
                    .join(", ")
            );
            annotations.push(Annotation::new(Level::Notice, "More results", message));
        }
        annotations
    }
}

/// Splits sorted `lines` at each large gap and at each of the sorted `covered_lines`.
fn split_into_ranges<'a>(
    lines: &'a [u32],
    covered_lines: &'a [u32],
) -> impl Iterator<Item = &'a [u32]> {
    let count_covered_before = |line| covered_lines.partition_point(|&covered| covered < line);
    lines.chunk_by(move |&line, &next| {
        next.abs_diff(line) <= MAX_LINE_DISTANCE
            && count_covered_before(line) == count_covered_before(next)
    })
}

fn describe_lines(first_line: u32, last_line: u32) -> String {
    if first_line == last_line {
        format!("line {first_line}")
    } else {
        format!("lines {first_line} to {last_line}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::gate_result::{LostLineGroup, LostLines, MissingOutcome, UncoveredCondition};

    fn format_annotations(gate: GateResult, head_map: Option<&LineMap>) -> String {
        let gate = GateResult {
            verdict: GateVerdict::Passed,
            ..gate
        };
        let manifest = RunManifest {
            gate: Some(gate),
            ..RunManifest::default()
        };
        list_annotations(&manifest, head_map).iter().join("")
    }

    fn create_gate(file: FileResult) -> GateResult {
        GateResult {
            files: vec![FileResult {
                path: "a.c".into(),
                ..file
            }],
            ..GateResult::default()
        }
    }

    #[test]
    fn covered_line_splits_uncovered_range() {
        let ranges = Vec::from_iter(split_into_ranges(&[1, 3, 5, 20], &[4]));
        assert_eq!(ranges, [&[1, 3][..], &[5], &[20]]);
    }

    #[test]
    fn unknown_head_gives_no_location() {
        let gate = create_gate(FileResult {
            uncovered: vec![7],
            ..FileResult::default()
        });
        assert_eq!(
            format_annotations(gate, None),
            "::warning title=Not covered::No test executes line 7 of a.c in the tested commit.\n"
        );
    }

    #[test]
    fn every_gate_finding_is_annotated() {
        let condition = UncoveredCondition {
            line: 2,
            column: 1,
            text: "a < 7".into(),
            missing: MissingOutcome::False,
        };
        let mut gate = create_gate(FileResult {
            not_compiled: vec![5, 6],
            uncovered_branches: vec![condition],
            ..FileResult::default()
        });
        let group = LostLineGroup {
            lines: vec![9],
            tests: vec!["s :: t".into()],
            test_count: 1,
        };
        gate.lost_lines = vec![LostLines {
            path: "b.c".into(),
            lines: vec![9],
            groups: vec![group],
        }];
        let commands = format_annotations(gate, Some(&LineMap::new(Vec::new())));
        for expected in [
            "file=b.c,line=9,endLine=9,title=Coverage lost::No test executes line 9 of b.c any longer. In the baseline: s :: t.",
            "file=a.c,line=2,endLine=2,title=Partially covered::On line 2 of a.c:%0Abranch `a < 7` is never false",
            "::notice file=a.c,line=5,endLine=6,title=Not compiled::",
        ] {
            assert!(
                commands.contains(expected),
                "{expected} is not in:\n{commands}"
            );
        }
    }
}
