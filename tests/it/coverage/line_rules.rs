//! Which lines count. The expected statuses are comments in `fixtures/line_rules`.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;

use litguard::internals::coverage::model::{FileCoverage, LineStatus};
use litguard::internals::source::position::SourceText;

use super::support::{compile, get_line_status, read_coverage};
use crate::project::{Project, list_files};
use crate::support::{get_repository_path, read_file, run_checked};

const CLANG_MAJORS: [u32; 3] = [14, 19, 22];

/// The coverage of the C++ fixtures for each of `CLANG_MAJORS`.
static RUNS: LazyLock<[BTreeMap<String, FileCoverage>; 3]> = LazyLock::new(|| {
    CLANG_MAJORS.map(|major| {
        let project = Project::empty();
        let mut script = String::new();
        for source in list_files(&get_repository_path("fixtures/line_rules"), "*.cpp") {
            let name = source.file_stem().unwrap().to_str().unwrap();
            let (path, program) = (format!("src/{name}.cpp"), format!("build/{name}"));
            project.write(&path, read_file(&source));
            compile(&project, major, &["-std=c++17", &path, "-o", &program]);
            script += &format!("RUN: {name}\n");
        }
        project.write("test/all.test", script);
        project.run(&[], &[]).success();
        read_coverage(&project)
    })
});

fn read_fixture(name: &str) -> String {
    read_file(get_repository_path(&format!("fixtures/line_rules/{name}")))
}

#[track_caller]
fn assert_expected_statuses(name: &str, coverage: &FileCoverage, compiler: &str) {
    for (text, number) in read_fixture(name).lines().zip(1..) {
        let status = match get_line_status(coverage, number) {
            Some(LineStatus::Covered) => "covered",
            Some(LineStatus::Uncovered) => "uncovered",
            Some(LineStatus::Excluded) => "excluded",
            Some(LineStatus::NotCompiled) => "not-compiled",
            Some(LineStatus::Unmeasured) => "unmeasured",
            None => "absent",
        };
        let is_expected = match text.split_once("expect: ") {
            Some((_, "not-covered")) => matches!(status, "uncovered" | "excluded"),
            Some((_, expected)) => expected.split(' ').next() == Some(status),
            None => matches!(status, "covered" | "excluded" | "absent"),
        };
        assert!(
            is_expected,
            "{compiler}: {name}:{number} is {status}: {text}"
        );
    }
}

#[track_caller]
fn check_fixture(name: &str) {
    for (major, run) in CLANG_MAJORS.iter().zip(&*RUNS) {
        assert_expected_statuses(
            name,
            &run[&format!("src/{name}")],
            &format!("clang {major}"),
        );
    }
}

/// Returns the text and the missing outcome of each uncovered branch, with clang 22.
fn list_missing_outcomes(name: &str) -> Vec<String> {
    let text = read_fixture(name);
    let text = SourceText::new(&text);
    let branches = RUNS[2][&format!("src/{name}")].branches.iter();
    branches
        .filter_map(|branch| {
            Some(format!(
                "{}: {}",
                text.get_snippet(branch.range),
                branch.describe_missing()?
            ))
        })
        .collect()
}

#[test]
fn braces_and_dead_statements_are_never_uncovered() {
    check_fixture("braces.cpp");
}

#[test]
fn unreachable_markers_are_never_uncovered() {
    check_fixture("unreachable.cpp");
}

#[test]
fn statement_after_macro_is_covered_if_control_continues() {
    check_fixture("after_macro.cpp");
}

#[test]
fn function_used_only_in_constant_expressions_is_excluded() {
    check_fixture("compile_time.cpp");
}

#[test]
fn template_that_is_never_instantiated_is_uncovered() {
    check_fixture("templates.cpp");
}

#[test]
fn code_that_preprocessor_skipped_is_not_compiled() {
    check_fixture("preprocessor.cpp");
}

#[test]
fn macro_argument_has_its_own_count() {
    check_fixture("macro_arguments.cpp");
}

#[test]
fn markers_exclude_lines() {
    check_fixture("markers.cpp");
}

#[test]
fn markers_apply_to_totals_and_branches() {
    let totals = RUNS[2]["src/markers.cpp"].compute_totals();
    assert_eq!((totals.functions.covered, totals.functions.total), (1, 1));
    assert_eq!(totals.lines.total - totals.lines.covered, 1);
    assert_eq!(
        list_missing_outcomes("markers.cpp"),
        ["count > 3: never true"]
    );
}

#[test]
fn outcome_that_leads_only_to_unreachable_marker_is_excluded() {
    assert_eq!(
        list_missing_outcomes("unreachable.cpp"),
        ["case 4: never true"]
    );
}

#[test]
fn branch_in_macro_is_shown_at_invocation_unless_it_is_assertion() {
    assert_eq!(
        list_missing_outcomes("after_macro.cpp"),
        ["LEAVE(value): never false"]
    );
}

#[test]
fn rules_apply_to_rust() {
    let project = Project::empty();
    project.write("src/main.rs", read_fixture("unreachable.rs"));
    let arguments = [
        "-C",
        "instrument-coverage",
        "src/main.rs",
        "-o",
        "build/tool",
    ];
    run_checked(
        Command::new("rustc")
            .current_dir(&project.root)
            .args(arguments),
    );
    project.write("test/a.test", "RUN: tool\n");
    project.run(&[], &[]).success();
    assert_expected_statuses(
        "unreachable.rs",
        &read_coverage(&project)["src/main.rs"],
        "rustc",
    );
}
