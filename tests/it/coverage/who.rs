//! `litguard who`.

use serde_json::Value;

use crate::project::{CALC_SOURCE, Project, assert_contains, get_stderr, get_stdout};

/// Returns a measured project without its binaries, whose checkout has moved since the run.
fn create_moved_project() -> Project {
    let mut project = Project::new();
    project.run(&[], &[]).success();
    std::fs::remove_dir_all(project.path("build")).unwrap();
    std::fs::rename(&project.root, project.get_sibling_path("moved")).unwrap();
    project.root = project.get_sibling_path("moved");
    project
}

#[test]
fn who_finds_tests_by_line_range_and_function() {
    let project = create_moved_project();
    let absolute_location = format!("{}:18", project.path("src/calc.c").display());
    assert_eq!(
        project.list_covering_tests("src/calc.c:9"),
        ["calc :: add.test"]
    );
    assert_eq!(
        project.list_covering_tests("calc.c:8-13"),
        ["calc :: add.test", "calc :: divide.test"]
    );
    assert_eq!(
        project.list_covering_tests(&absolute_location),
        ["calc :: divide.test"]
    );
    assert_eq!(
        project.list_covering_tests("--function=divide"),
        ["calc :: divide.test"]
    );
}

#[test]
fn who_distinguishes_four_states() {
    let project = create_moved_project();
    project.write("other/src/calc.c", CALC_SOURCE);
    for (query, expected_state, expected_status) in [
        ("src/calc.c:9", "covered", 0),
        ("src/calc.c:14", "uncovered", 0),
        ("src/calc.c:16", "not-executable", 0),
        ("src/calc.c:17", "not-executable", 0),
        ("other/src/calc.c:9", "not-measured", 3),
        ("--function=subtract", "not-measured", 3),
    ] {
        let output = project
            .run_litguard(&["who", "--format=json", query])
            .code(expected_status);
        let result: Value = serde_json::from_str(&get_stdout(&output)).unwrap();
        assert_eq!(result["state"], expected_state, "{query}");
    }
}

#[test]
fn who_rejects_invalid_location() {
    let output = Project::empty().run_litguard(&["who", "calc.c"]).code(2);
    assert_contains(&get_stderr(&output), "invalid location `calc.c`");
}
