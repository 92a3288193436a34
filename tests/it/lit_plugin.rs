//! How the plugin gets into lit, and what it reports there.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::project::*;
use crate::support::*;

/// Returns the directory that contains the package of lit `major`.
pub fn get_lit_package_directory(major: u32) -> PathBuf {
    let directory = if major == 22 {
        let script = find_llvm_tool("lit", 22).canonicalize().unwrap();
        script.ancestors().nth(2).unwrap().join("utils/lit")
    } else {
        get_repository_path(&format!("target/tools/lit-{major}"))
    };
    assert!(
        directory.join("lit").is_dir(),
        "lit {major} is missing; run ci/setup --all"
    );
    directory
}

/// Writes a script that runs lit with a multiprocessing start method, and returns its path. It
/// must be a file, because `spawn` imports it again.
pub fn write_lit_script(directory: &Path, major: u32, start_method: &str) -> String {
    let package_directory = get_lit_package_directory(major);
    let psutil_directory = get_lit_package_directory(23);
    let path = directory.join("run_lit.py");
    write_file(
        &path,
        format!(
            "import multiprocessing, sys\n\
             sys.path[:0] = [{package_directory:?}, {psutil_directory:?}]\n\
             from lit.main import main\n\
             if __name__ == '__main__':\n    \
             multiprocessing.set_start_method({start_method:?})\n    \
             main()\n"
        ),
    );
    path.to_str().unwrap().into()
}

#[test]
fn lit_invocations_below_ninja_add_up() {
    let project = Project::new();
    let rule = format!(
        "rule lit\n  command = python3 $python_flags {} test --filter $filter\n",
        get_lit_path()
    );
    let targets =
        "build a: lit\n  filter = add\nbuild b: lit a\n  filter = .\n  python_flags = -E\n";
    project.write("build.ninja", rule + targets);
    project.run_litguard(&["run", "--", "ninja"]).success();
    assert_contains(
        &project.read_output_file("coverage.lcov"),
        "FNDA:2,add\nFNDA:1,divide\nFNDA:3,main",
    );
    assert_eq!(
        project.list_covering_tests("src/calc.c:9"),
        ["calc :: add.test"]
    );
}

#[test]
fn plugin_loads_in_isolated_python() {
    let project = Project::new();
    project.write(
        "test/nested/env.test",
        "RUN: sh -c 'test \"$LIT_OPTS\" = --show-xfail'\n",
    );
    project.edit(
        "test/lit.cfg",
        "binaries =",
        "config.environment = dict(os.environ)\nbinaries =",
    );
    for (major, start_method) in [(14, "fork"), (23, "spawn")] {
        let script = write_lit_script(&project.get_sibling_path(""), major, start_method);
        // The first input is not the directory of the suite, and an option follows the inputs.
        let assert = create_litguard_command(&project.root)
            .args([
                "run",
                "--",
                "python3",
                "-I",
                &script,
                "test/nested",
                "test/add.test",
                "-j1",
            ])
            .env("LIT_OPTS", "--show-xfail")
            .assert()
            .success();
        assert!(
            !get_stderr(&assert).contains("warning"),
            "{}",
            get_stderr(&assert)
        );
        assert_eq!(
            project.read_manifest()["tests"].as_array().unwrap().len(),
            2
        );
        assert_eq!(
            project.list_covering_tests("src/calc.c:9"),
            ["calc :: add.test"]
        );
    }
}

#[test]
fn config_prefix_of_user_applies_in_isolated_python() {
    let project = Project::new();
    std::fs::rename(project.path("test/lit.cfg"), project.path("test/own.cfg")).unwrap();
    project
        .run_litguard(&[
            "run",
            "--",
            "python3",
            "-E",
            &get_lit_path(),
            "--config-prefix=own",
            "test",
        ])
        .success();
    assert_eq!(
        project.list_covering_tests("src/calc.c:9"),
        ["calc :: add.test"]
    );
}

#[test]
fn run_without_tests_keeps_previous_output() {
    let project = Project::new();
    project.run(&[], &[]).success();
    let previous_manifest = project.read_output_file("run.json");
    let command = [
        "run",
        "--",
        "env",
        "-u",
        "PYTHONPATH",
        "-u",
        "LIT_OPTS",
        &get_lit_path(),
        "test",
    ];
    assert_contains(
        &get_stderr(&project.run_litguard(&command).code(2)),
        "never loaded",
    );
    project.run(&[], &["--show-tests"]).success();
    project.run(&[], &["--no-such-flag"]).code(2);
    assert_eq!(project.read_output_file("run.json"), previous_manifest);
}

#[test]
fn tests_see_neither_plugin_nor_its_variables() {
    let project = Project::empty();
    project.edit(
        "test/lit.cfg",
        "binaries =",
        "config.environment = dict(os.environ)\nbinaries =",
    );
    project.write(
        "test/env.test",
        "RUN: sh -c 'env | grep -E \"^(LITGUARD|BASH_ENV|LIT_OPTS)\"; \
         test $? = 1 -a \"$PYTHONPATH,$SEEN\" = mine,yes'\n",
    );
    project.write(
        "mine/sitecustomize.py",
        "import os\nos.environ['SEEN'] = 'yes'\n",
    );
    for shell in ["-Dbash=", "-Dbash=1"] {
        create_litguard_command(&project.root)
            .args(["run", "--", &get_lit_path(), "-v", shell, "test"])
            .env("PYTHONPATH", "mine")
            .assert()
            .success();
    }
}

#[test]
fn executable_test_and_custom_format_get_coverage() {
    let project = Project::new();
    project.write("test/executable/lit.local.cfg", "import lit.formats\nconfig.test_format = lit.formats.ExecutableTest()\nconfig.suffixes = ['.sh']\n");
    project.write_script("test/executable/add.sh", "build/calc add 1 2");
    project.write(
        "test/custom/own_format.py",
        "import subprocess, lit.formats, lit.Test\n\
         class Format(lit.formats.FileBasedTest):\n  \
         def execute(self, test, lit_config):\n    \
         subprocess.check_call(['build/calc', 'add', '1', '2'], env={})\n    \
         return lit.Test.PASS, ''\n",
    );
    project.write(
        "test/custom/lit.local.cfg",
        "import os, sys\nsys.path.append(os.path.dirname(__file__))\nimport own_format\n\
         config.test_format = own_format.Format()\n",
    );
    project.write("test/custom/add.test", "");
    project.run(&[], &[]).success();
    assert_eq!(
        project.list_covering_tests("src/calc.c:9"),
        [
            "calc :: add.test",
            "calc :: custom/add.test",
            "calc :: executable/add.sh"
        ]
    );
}

#[test]
fn loader_in_lit_cfg_gives_profiles_for_merge() {
    let project = Project::new();
    let loader =
        format!("exec(__import__('subprocess').check_output([{LITGUARD_PATH:?}, 'lit-plugin']))\n");
    project.write("test/lit.cfg", format!("{LIT_CONFIG}{loader}"));
    let script = write_lit_script(&project.get_sibling_path(""), 22, "spawn");
    run_checked(
        Command::new("python3")
            .args([&script, "test"])
            .current_dir(&project.root),
    );
    assert_eq!(
        list_files(&project.root, "litguard-profiles/*/*/*.profraw").len(),
        2
    );
    let merged = project
        .run_litguard(&["merge", "--text", "litguard-profiles"])
        .success();
    assert_contains(&get_stdout(&merged), "divide");
    project.run(&[], &[]).success();
    assert_eq!(
        project.list_covering_tests("src/calc.c:9"),
        ["calc :: add.test"]
    );
}

#[test]
fn commands_without_crash_run_once() {
    let project = Project::empty();
    project.write_script("build/fail", "echo entry >> \"$1\"; exit 1");
    project.write(
        "test/merged.test",
        "XFAIL: *\nRUN: fail ../merged.log 2>&1 | cat\n",
    );
    project.write(
        "test/piped.test",
        "RUN: fail ../piped.log | grep warning 2>&1 || true\n",
    );
    project.write(
        "test/negated.test",
        format!(
            "XFAIL: *\nRUN: {} bash -c 'echo entry >> ../negated.log'\n",
            find_llvm_tool("not", 22).display()
        ),
    );
    project.run(&[], &[]).success();
    project.run(&[], &["-Dbash=1"]).success();
    for name in ["merged.log", "piped.log", "negated.log"] {
        assert_eq!(read_file(project.path(name)), "entry\nentry\n", "{name}");
    }
}

#[test]
fn crash_capture_runs_no_command_again() {
    let project = Project::empty();
    project.write_script("build/produce", "echo entry >> \"$1\"; echo input");
    project.write_script("build/crash", "cat; kill -SEGV $$");
    project.write(
        "test/crash.test",
        "RUN: produce ../log | crash \"$(produce ../log)\" || true\nRUN: test $(wc -l < ../log) = 2\n",
    );
    project.run(&["--no-triage"], &["-Dbash=1"]).success();
    assert_eq!(read_file(project.path("log")), "entry\nentry\n");
    assert_eq!(
        project.read_manifest()["crashes"][0]["tests"],
        json!(["calc :: crash.test"])
    );
}

/// Runs one test for each RUN line, and checks that they have one crash, which is triaged.
fn assert_one_triaged_crash(lit_flag: &str, lines: &[String]) {
    let project = Project::empty();
    project.write("test/input.txt", "func.func @f() {\n  return\n}\n");
    for (index, line) in lines.iter().enumerate() {
        project.write(&format!("test/{index}.test"), format!("RUN: {line}\n"));
    }
    project.run(&[], &[lit_flag]).code(1);
    let crashes = project.read_manifest()["crashes"].take();
    assert_eq!(crashes.as_array().unwrap().len(), 1, "{crashes:#}");
    assert_eq!(
        crashes[0]["tests"].as_array().unwrap().len(),
        lines.len(),
        "{crashes:#}"
    );
    assert_eq!(crashes[0]["failing_pass"], "test-pass-crash");
}

#[test]
fn external_shell_captures_hidden_crashes() {
    let crash = format!(
        "{} --test-pass-crash",
        find_llvm_tool("mlir-opt", 22).display()
    );
    let lines = [
        format!("cp input.txt deleted.mlir; {crash} deleted.mlir || true; rm deleted.mlir"),
        format!("cat input.txt | {crash} 2>&1 | cat || true; echo a | cat"),
        format!("f=input.txt; true && (cd . && {crash} < $f) || true"),
        format!("{} {crash} input.txt", find_llvm_tool("not", 22).display()),
        format!("ulimit -s 4000; {crash} $(echo input.txt)"),
    ];
    assert_one_triaged_crash("-Dbash=1", &lines);
}

#[test]
fn external_shell_finds_crash_among_plain_lines() {
    let tool = find_llvm_tool("mlir-opt", 22);
    let tool = tool.display();
    let lines = [
        format!(
            "{tool} input.txt | cat\nRUN: {tool} --test-pass-crash input.txt|cat\nRUN: {tool} input.txt | cat"
        ),
        format!("export PASS=--test-pass-crash\nRUN: cat 'input.txt' |& {tool} $PASS"),
        format!("true\nRUN: <input.txt {tool} 2>&1 --test-pass-crash | grep -v 'a | b'"),
    ];
    assert_one_triaged_crash("-Dbash=1", &lines);
}

#[test]
fn internal_shell_captures_crashes_behind_wrappers() {
    let crash = format!(
        "{} --test-pass-crash",
        find_llvm_tool("mlir-opt", 22).display()
    );
    let lines = [
        format!("ulimit -s 4000 && {crash} input.txt"),
        format!("/usr/bin/env -u HOME A=1 {crash} input.txt"),
        format!("cat input.txt | {crash} 2>&1 | cat"),
    ];
    assert_one_triaged_crash("-Dbash=", &lines);
}

#[test]
fn sanitizer_report_behind_redirection_is_captured() {
    let project = Project::empty();
    project.write(
        "src/overflow.c",
        "int main(int argc, char **argv) { return 2147483647 + argc; }\n",
    );
    project.run_clang(&[
        "-fsanitize=undefined",
        "-fno-sanitize-recover",
        "src/overflow.c",
        "-o",
        "build/overflow",
    ]);
    project.write("test/file.test", "RUN: overflow 2> stderr.txt\n");
    project.write("test/pipe.test", "RUN: overflow 2>&1 | cat\n");
    project.run(&["--no-triage"], &[]).code(1);
    let tests = project.read_manifest()["crashes"][0]["tests"].take();
    assert_eq!(tests, json!(["calc :: file.test", "calc :: pipe.test"]));
}

#[test]
fn python_unit_tests_pass() {
    run_checked(
        Command::new("python3")
            .arg("-B")
            .arg(get_repository_path("tests/plugin/test_plugin.py")),
    );
}
