//! `--baseline` and `--max-lost-lines`.

use serde_json::json;

use super::fixture::*;

const NO_LOST_LINES: [&str; 4] = ["--baseline", "../baseline", "--max-lost-lines", "0"];

/// Records a baseline in which only `large.test` executes line 4.
fn create_project_with_baseline() -> GateProject {
    let project = GateProject::new(BuildSystem::Ninja);
    project.add_large_test();
    project.commit_base();
    project.build_program();
    project.run(&["--out", "../baseline"], &["-j1"]).success();
    project
}

#[test]
fn deleted_test_loses_lines_at_their_new_position() {
    let project = create_project_with_baseline();
    project.remove_file("test/large.test");
    project.run_git(&["mv", "src/main.c", "src/calc.c"]);
    project.write("src/calc.c", format!("// Clamps.\n{MAIN}"));
    project.configure(&["src/calc.c"], "");
    project.build_and_test();
    let result = project.check_gate(&NO_LOST_LINES, 1);
    let group = json!({"lines": [5], "tests": ["calc :: large.test"], "test_count": 1});
    assert_eq!(
        result["lost_lines"],
        json!([{"path": "src/calc.c", "lines": [5], "groups": [group]}])
    );
    let get_covered_count = |run: &str| {
        result["baseline"][run]["lines"]["covered"]
            .as_u64()
            .unwrap()
    };
    assert_eq!(get_covered_count("before") - get_covered_count("after"), 1);
    project.check_gate(&["--baseline", "../baseline", "--max-lost-lines", "1"], 0);
}

#[test]
fn filtered_run_draws_no_conclusion_about_lost_lines() {
    let project = create_project_with_baseline();
    project.run(&[], &["--filter", "small"]).success();
    let result = project.check_gate(&NO_LOST_LINES, 3);
    assert_eq!(result["lost_lines"], json!([]));
    assert_eq!(result["baseline"]["is_partial"], true);
}

#[test]
fn missing_baseline_is_incomplete_only_with_threshold() {
    let project = GateProject::new(BuildSystem::Script);
    project.build_and_test();
    project.check_gate(&["--baseline", "../baseline"], 0);
    project.assert_incomplete(&NO_LOST_LINES, "cannot use the baseline");
    project.assert_incomplete(&["--max-lost-lines", "0"], "there is no baseline");
}

#[test]
fn selected_run_checks_patch_and_lost_lines_but_not_total() {
    let project = create_project_with_baseline();
    project.edit("test/large.test", "1 2 3", "1");
    project
        .run(&["--select-from", "../baseline", "--base", "main"], &[])
        .success();
    assert_eq!(project.read_manifest()["selection"]["selected"], 1);
    let result = project.check_gate(&NO_LOST_LINES, 1);
    assert_eq!(result["lost_lines"][0]["lines"], json!([4]));
    assert_eq!(result["baseline"]["is_partial"], true);
    project.assert_incomplete(&["--min-total", "100"], "min-total cannot be checked");
}

#[test]
fn empty_selection_passes_without_losing_lines() {
    let project = create_project_with_baseline();
    project.edit("src/main.c", "int clamp", "// Clamps.\nint clamp");
    project.build_program();
    project
        .run(&["--select-from", "../baseline", "--base", "main"], &[])
        .success();
    assert_eq!(project.read_manifest()["selection"]["selected"], 0);
    project.check_gate(&NO_LOST_LINES, 0);
}
