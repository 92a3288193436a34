//! The line, branch and MC/DC thresholds.

use serde_json::json;

use super::fixture::*;
use crate::project::*;

#[test]
fn run_with_base_fails_below_each_line_threshold() {
    let project = GateProject::new(BuildSystem::Script);
    project.edit_covered_line();
    project.edit_uncovered_line();
    project.build_program();
    assert_contains(
        &get_stderr(&project.run(&["--base", "main"], &[]).code(1)),
        "uncovered lines: 4",
    );
    assert_contains(
        &project.read_output_file("junit.xml"),
        "failed: patch coverage 50.0% (1/2), minimum 80%",
    );
    project.check_gate(&["--min-patch", "50"], 0);
    project.check_gate(&["--min-patch", "50", "--min-total", "99"], 1);
}

#[test]
fn branch_threshold_reports_text_and_missing_outcome() {
    let project = GateProject::new(BuildSystem::Script);
    project.edit(
        "src/main.c",
        "return value;",
        "return value > 7 ? 7 : value;",
    );
    project.build_and_test();
    project.check_gate(
        &["--min-patch-branches", "50", "--min-patch-mcdc", "100"],
        0,
    );
    let result = project.check_gate(&["--min-patch-branches", "51"], 1);
    let expected = json!([{"line": 5, "column": 10, "text": "value > 7", "missing": "true"}]);
    assert_eq!(result["files"][0]["uncovered_branches"], expected);
    let text = get_stdout(&project.run_litguard(&["gate", "--base", "main"]).success());
    assert_contains(&text, "branch at 5:10: `value > 7` is never true");
}

#[test]
fn mcdc_threshold_needs_independence_pair_for_each_condition() {
    let project = GateProject::new(BuildSystem::Script);
    project.configure(&["src/main.c"], "-fcoverage-mcdc");
    project.edit(
        "src/main.c",
        "return value;",
        "return value > 0 && value < 2;",
    );
    project.write("test/one.test", "RUN: calc 1\n");
    project.build_and_test();
    let result = project.check_gate(&["--min-patch-mcdc", "100"], 1);
    let expected = json!([{"line": 5, "column": 23, "text": "value < 2", "missing": "false"}]);
    assert_eq!(result["files"][0]["uncovered_conditions"], expected);

    project.write("test/two.test", "RUN: calc 1 2\n");
    project.run_tests();
    let result = project.check_gate(&["--min-patch-mcdc", "100"], 0);
    assert_eq!(result["patch_mcdc"], json!({"covered": 2, "total": 2}));
}

#[test]
fn mcdc_threshold_without_mcdc_build_is_incomplete() {
    let project = GateProject::new(BuildSystem::Script);
    project.edit(
        "src/main.c",
        "return value;",
        "return value > 0 && value < 2;",
    );
    project.build_and_test();
    project.assert_incomplete(&["--min-patch-mcdc", "100"], "-fcoverage-mcdc");
}
