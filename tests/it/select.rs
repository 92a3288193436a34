//! `select`, `run --record-dependencies` and `run --select-from`, on a project built with ninja.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use serde_json::Value;

use crate::project::*;
use crate::support::*;

const MAIN: &str = r#"#include <stdio.h>
#include "ops.h"
#include "step.inc"
static int factors[] = {1, 2};
int add(int value) {
  return value + STEP;
}
int multiply(int value) {
  return value * factors[1] * SCALE;
}
int main(int argc, char **argv) {
  int result = 0;
  switch (argv[1][0]) {
  case 'a':
    result = add(5);
    break;
  case 'm':
    result = multiply(5) + OFFSET;
    break;
  default:
    result = get_fallback();
  }
  printf("%d\n", result);
  return 0;
}
"#;

/// Implements the protocol between lit and a GoogleTest program with one test.
const GOOGLE_TEST_PROGRAM: &str = r#"#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) {
  if (argc > 1)
    return puts("Suite.\n  Test") < 0;
  fputs("{\"testsuites\": [{\"name\": \"Suite\", \"testsuite\": "
        "[{\"name\": \"Test\", \"result\": \"RESULT\", \"time\": \"0s\"}]}]}",
        fopen(getenv("GTEST_OUTPUT") + sizeof "json", "w"));
  return 0;
}
"#;

const HEADER: &str = "#define SCALE 1\nenum { OFFSET };\nint get_fallback(void);\n";
const ALL: [&str; 4] = ["add", "golden", "multiply", "other"];

/// `tool` is instrumented, except for `plain.c`. `generator` writes `step.inc` during the build.
fn write_build_rules(project: &Project, flags: &str) {
    let rules = format!(
        "cc = {clang}\nflags = {coverage} {flags}\n\
         rule compile\n  command = $cc $flags -I. -MD -MF $out.d -c $in -o $out\n  \
         depfile = $out.d\n  deps = gcc\n\
         rule link\n  command = $cc {coverage} $in -o $out\n\
         rule generate\n  command = ./generator > $out\n\
         rule lit\n  command = {lit} ../test\n  pool = console\n\
         build generator.o: compile ../src/generator.c\n\
         build generator: link generator.o\n\
         build step.inc: generate generator\n\
         build main.o: compile ../src/main.c || step.inc\n\
         build plain.o: compile ../src/plain.c\n  flags =\n\
         build tool: link main.o plain.o\n\
         build check: lit tool\n\
         default tool\n",
        clang = find_llvm_tool("clang", 22).display(),
        coverage = COVERAGE_FLAGS.join(" "),
        lit = get_lit_path(),
    );
    project.write("build/build.ninja", rules);
}

fn build_project(project: &Project) {
    run_checked(
        Command::new("ninja")
            .current_dir(project.path("build"))
            .env("LLVM_PROFILE_FILE", "/dev/null"),
    );
}

fn create_project() -> Project {
    let project = Project::empty();
    for (path, content) in [
        (".gitignore", "build\nOutput\n.lit_test_times.txt\n"),
        ("README.md", "Manual\n"),
        ("src/main.c", MAIN),
        ("src/ops.h", HEADER),
        ("src/plain.c", "int get_fallback(void) { return 9; }\n"),
        (
            "src/generator.c",
            "int puts(const char *);\nint main(void) {\n  return !puts(\"#define STEP 2\");\n}\n",
        ),
        ("test/add.test", "RUN: tool a | grep -x 7\n"),
        ("test/multiply.test", "RUN: tool m | grep -x 10\n"),
        (
            "test/other.test",
            "RUN: tool x | grep -x 9\nRUN: grep tool '%S/multiply.test'\n",
        ),
        (
            "test/golden.test",
            "RUN: tool a | diff - '%S/Inputs/expected.txt'\n",
        ),
        (
            "test/unsupported.test",
            "REQUIRES: missing-feature\nRUN: false\n",
        ),
        ("test/Inputs/expected.txt", "7\n"),
    ] {
        project.write(path, content);
    }
    project.commit();
    write_build_rules(&project, "");
    build_project(&project);
    project
}

fn create_baseline(flags: &[&str]) -> Project {
    let project = create_project();
    project.run(flags, &[]).success();
    project
}

fn run_select(project: &Project, flags: &[&str]) -> String {
    let arguments = [&["select", "--base", "main"], flags].concat();
    get_stdout(&project.run_litguard(&arguments).success())
}

/// Returns the selected tests without their directory and suffix.
fn list_selected(project: &Project) -> Vec<String> {
    let paths = run_select(project, &[]);
    let names = paths
        .lines()
        .map(|path| path.trim_prefix("test/").trim_suffix(".test"));
    // A selection of all tests includes this one.
    names
        .filter(|&name| name != "unsupported" || paths.lines().count() <= ALL.len())
        .map(String::from)
        .collect()
}

/// An edit of one file: its path, the old text and the new text.
type Edit<'a> = (&'a str, &'a str, &'a str);

/// Applies each list of edits to a clean checkout, and asserts the selection.
#[track_caller]
fn assert_selections(project: &Project, builds: bool, cases: &[(&[Edit], &[&str])]) {
    for (edits, expected) in cases {
        for (path, from, to) in *edits {
            project.edit(path, from, to);
        }
        if builds {
            build_project(project);
        }
        assert_eq!(list_selected(project), *expected, "{edits:?}");
        project.run_git(&["checkout", "-q", "."]);
    }
}

fn list_passed_tests(manifest: &Value) -> Vec<&str> {
    let tests = manifest["tests"].as_array().unwrap().iter();
    let passed_tests = tests.filter(|test| test["verdict"] == "PASS");
    passed_tests
        .map(|test| test["name"].as_str().unwrap())
        .collect()
}

#[test]
fn diff_selects_tests_that_reach_edited_statements() {
    let case = "  case 'x':\n    break;\n  case 'm':";
    assert_selections(
        &create_baseline(&[]),
        false,
        &[
            (&[], &[]),
            (&[("src/main.c", "int add", "// Adds.\nint add")], &[]),
            (&[("src/main.c", "+ OFFSET", "- OFFSET")], &["multiply"]),
            (&[("src/main.c", "  case 'm':", case)], &["other"]),
            (
                &[("test/multiply.test", "10", "11")],
                &["multiply", "other"],
            ),
        ],
    );
}

#[test]
fn diff_selects_all_tests_for_changes_that_coverage_cannot_locate() {
    assert_selections(
        &create_baseline(&[]),
        false,
        &[
            (&[("src/main.c", "{1, 2}", "{1, 3}")], &ALL),
            (&[("src/ops.h", "SCALE 1", "SCALE 2")], &ALL),
            (&[("src/generator.c", "STEP 2", "STEP 3")], &ALL),
            (&[("test/Inputs/expected.txt", "\n", "\r\n")], &ALL),
            (&[("test/lit.cfg", "import os", "import os, sys")], &ALL),
        ],
    );
}

#[test]
fn ignored_file_selects_nothing() {
    let project = create_baseline(&[]);
    project.edit("README.md", "Manual", "Guide");
    assert_eq!(list_selected(&project), ALL);
    assert_eq!(run_select(&project, &["--ignore", "*.md"]), "");
}

#[test]
fn tests_missing_from_baseline_are_selected() {
    let project = create_project();
    project.write("test/sub/extra.txt", "RUN: true\n");
    project.commit();
    project
        .run_litguard(&[
            "run",
            "--",
            &get_lit_path(),
            "test/add.test",
            "test/golden.test",
        ])
        .success();
    project.write("test/sub/lit.local.cfg", "config.suffixes = ['.txt']\n");
    assert_eq!(
        list_selected(&project),
        ["multiply", "other", "sub/extra.txt", "unsupported"]
    );
}

#[test]
fn baseline_may_be_older_or_newer_than_base() {
    let project = create_baseline(&[]);
    project.edit(
        "src/main.c",
        "#include",
        "// One\n// Two\n// Three\n#include",
    );
    project.commit();
    project.run_git(&["checkout", "-q", "-b", "topic"]);
    project.edit("src/main.c", "value + STEP", "STEP + value");
    project.commit();
    assert_eq!(list_selected(&project), ["add", "golden"]);
    build_project(&project);
    project.run(&["--record-dependencies"], &[]).success();
    assert_eq!(list_selected(&project), ["add", "golden"]);
}

#[test]
fn fingerprints_select_tests_of_changed_code() {
    let statement = ("src/main.c", "add(5)", "add(6)");
    assert_selections(
        &create_baseline(&["--record-dependencies"]),
        true,
        &[
            (&[], &[]),
            (
                &[
                    ("README.md", "Manual", "Guide"),
                    ("src/ops.h", "T }", "T, NEW }"),
                ],
                &[],
            ),
            (&[("src/ops.h", "SCALE 1", "SCALE 2")], &["multiply"]),
            (&[("src/main.c", "{1, 2}", "{1, 3}")], &["multiply"]),
            (
                &[("src/generator.c", "STEP 2", "STEP 3")],
                &["add", "golden"],
            ),
            (&[statement], &["add", "golden"]),
            // `main` references the uninstrumented function.
            (&[("src/plain.c", "9", "8")], &ALL),
            // The new value of OFFSET changes a line of `main` that the diff does not show.
            (
                &[statement, ("src/ops.h", "{ OFFSET", "{ FIRST, OFFSET")],
                &ALL,
            ),
        ],
    );
}

#[test]
fn changed_flags_prevent_narrowing_to_lines() {
    let project = create_baseline(&["--record-dependencies"]);
    project.edit("src/main.c", "add(5)", "add(6)");
    write_build_rules(&project, "-ftrapv");
    assert_eq!(list_selected(&project), ALL);
    build_project(&project);
    assert_eq!(list_selected(&project), ALL);
}

#[test]
fn recorded_files_select_their_readers() {
    assert_selections(
        &create_baseline(&["--record-dependencies"]),
        false,
        &[
            (&[("test/Inputs/expected.txt", "7", "8")], &["golden"]),
            (
                &[("test/multiply.test", "10", "11")],
                &["multiply", "other"],
            ),
            (&[("test/lit.cfg", "import os", "import os, sys")], &ALL),
            // The build is out of date, so the diff decides.
            (&[("src/ops.h", "SCALE 1", "SCALE 2")], &ALL),
        ],
    );
}

#[test]
fn explain_and_json_give_reasons() {
    let project = create_baseline(&["--record-dependencies"]);
    project.edit("src/main.c", "{1, 2}", "{1, 3}");
    build_project(&project);
    let reason = "it executes `multiply` (src/main.c:8), which depends on a change of `factors`";
    assert_eq!(
        run_select(&project, &["--explain", "test/multiply.test"]),
        format!("calc :: multiply.test: selected: {reason}\n")
    );
    assert_contains(
        &run_select(&project, &["--explain", "calc :: add.test"]),
        "not selected",
    );
    let json: Value = serde_json::from_str(&run_select(&project, &["--format", "json"])).unwrap();
    assert_eq!(json["selected_tests"][0]["reason"], reason);
    project
        .run_litguard(&["select", "--base", "main", "--explain", "absent"])
        .code(2);
}

#[test]
fn select_from_builds_and_runs_affected_tests() {
    let project = create_project();
    for shard in ["1", "2"] {
        let flags = [
            "--record-dependencies",
            "--out",
            &format!("build/shard{shard}"),
        ];
        project
            .run(&flags, &["--num-shards=2", "--run-shard", shard])
            .success();
    }
    project
        .run_litguard(&[
            "combine",
            "-o",
            "build/baseline",
            "build/shard1",
            "build/shard2",
        ])
        .success();
    let run_selected = || {
        let selection = ["run", "--select-from", "build/baseline", "--base", "main"];
        project
            .run_litguard(&[&selection[..], &["--", "ninja", "-C", "build", "check"]].concat())
            .success();
        project.read_manifest()
    };
    assert_eq!(list_passed_tests(&run_selected()), [""; 0]);

    project.edit("src/main.c", "{1, 2}", "{3, 2}");
    let manifest = run_selected();
    assert_eq!(list_passed_tests(&manifest), ["calc :: multiply.test"]);
    assert_eq!(manifest["selection"]["total"], 5);
}

#[test]
fn test_with_latin1_name_is_selected_through_its_directory() {
    let project = create_project();
    let path = project
        .path("test/sub")
        .join(OsStr::from_bytes(b"caf\xE9.test"));
    write_file(&path, "RUN: true\n");
    project.commit();
    project.run(&[], &[]).success();
    write_file(&path, "RUN: false\n");
    assert_eq!(list_selected(&project), ["sub"]);
}

#[test]
fn google_test_programs_are_selected_separately() {
    let project = Project::empty();
    project.write(
        "build/unit/lit.cfg",
        "import lit.formats\nconfig.name = 'unit'\n\
         config.test_format = lit.formats.GoogleTest('.', 'Tests')\n",
    );
    for (name, result) in [("outer", "SKIPPED"), ("outer/inner", "COMPLETED")] {
        let source = format!("src/{name}/main.c");
        project.write(&source, GOOGLE_TEST_PROGRAM.replace("RESULT", result));
        project.write(&format!("build/unit/{name}/.keep"), "");
        let program = format!("build/unit/{name}/UnitTests");
        project.run_clang(&[&COVERAGE_FLAGS[..], &[&source, "-o", &program]].concat());
    }
    project.commit();
    project
        .run_litguard(&["run", "--", &get_lit_path(), "build/unit"])
        .success();
    let edit = ("src/outer/inner/main.c", "return 0", "return 1");
    assert_selections(
        &project,
        false,
        &[(&[], &[]), (&[edit], &["build/unit/outer/inner"])],
    );
}
