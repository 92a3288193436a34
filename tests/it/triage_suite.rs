//! The triage of the crashes of `litguard run`.

use serde_json::Value;

use crate::project::{Project, list_files};
use crate::support::read_file;
use crate::triage_support::{
    CRASHING_MLIR, CRASHING_PASS, CrashFixture, UNSELECTABLE_IR, find_mlir_opt, find_tool,
    get_reproducer_status,
};

/// A suite with four tests of one crash, one of another, and one that crashes only once.
fn create_project() -> Project {
    let project = Project::empty();
    let tool = project.write_script(
        "build/my-opt",
        &format!(r#"echo >>"$0.runs"; exec '{}' "$@""#, find_mlir_opt()),
    );
    let runs = [
        format!("'{tool}' '%s' {CRASHING_PASS}"),
        format!("cat '%s' | '{tool}' -cse {CRASHING_PASS} -o '%t'"),
        format!(
            "cp '%s' '%t' && env CI_SECRET=s3cret! '{tool}' '%t' {CRASHING_PASS} -split-input-file -verify-diagnostics"
        ),
        format!("'{tool}' -pass-pipeline='builtin.module(func.func(math-expand-ops))' < '%s'"),
    ];
    for (number, run) in runs.iter().enumerate() {
        project.write(
            &format!("test/same{number}.test"),
            format!("// RUN: {run}\n{CRASHING_MLIR}"),
        );
    }
    let other = read_file(
        CrashFixture::load("gpu-launch-verifier")
            .directory
            .join("smallest.mlir"),
    );
    project.write("test/other.test", format!("// RUN: '{tool}' '%s'\n{other}"));
    project.write_script("build/once", r#"mkdir "$0.done" && kill -SEGV $$"#);
    project.write("test/once.test", "RUN: once\n");
    project
}

fn find_crash<'a>(manifest: &'a Value, test: &str) -> &'a Value {
    let name = Value::from(format!("calc :: {test}.test"));
    let crashes = manifest["crashes"].as_array().unwrap();
    crashes
        .iter()
        .find(|crash| crash["tests"].as_array().unwrap().contains(&name))
        .expect(test)
}

#[test]
fn each_distinct_crash_gets_one_movable_directory() {
    let project = create_project();
    project.run(&[], &[]).code(1);
    let manifest = project.read_manifest();
    assert_eq!(
        manifest["crashes"].as_array().unwrap().len(),
        3,
        "{manifest:#}"
    );
    let same = find_crash(&manifest, "same0");
    assert_eq!(
        (
            same["tests"].as_array().unwrap().len(),
            &same["failing_pass"]
        ),
        (4, &"math-expand-ops".into())
    );
    assert_eq!(
        find_crash(&manifest, "other")["title"],
        "my-opt: SIGSEGV in the verifier"
    );
    assert!(
        find_crash(&manifest, "once")["notes"]
            .to_string()
            .contains("did not crash")
    );

    let crashes = project.path("litguard-out/crashes");
    assert_eq!(
        get_reproducer_status(&crashes.join(same["id"].as_str().unwrap())),
        139
    );
    for file in list_files(&crashes, "*/*") {
        let text = read_file(&file);
        assert!(
            !text.contains("s3cret") && !text.contains("/crashes/"),
            "{}",
            file.display()
        );
    }
}

#[test]
fn no_triage_runs_no_tool_again() {
    let project = create_project();
    project.run(&["--no-triage"], &[]).code(1);
    assert_eq!(read_file(project.path("build/my-opt.runs")).len(), 5);
    assert_eq!(
        find_crash(&project.read_manifest(), "same0")["tests"]
            .as_array()
            .unwrap()
            .len(),
        4
    );
    assert!(!project.path("litguard-out/crashes").exists());
}

#[test]
fn expired_budget_reports_every_crash() {
    let project = create_project();
    project.write("litguard.toml", "[triage]\nmax-suite-ms = 1\n");
    project.run(&[], &[]).code(1);
    let manifest = project.read_manifest();
    assert!(
        find_crash(&manifest, "other")["notes"]
            .to_string()
            .contains("max-suite-ms"),
        "{manifest:#}"
    );
    assert!(
        find_crash(&manifest, "same1")["stack"]
            .to_string()
            .contains("getWidth")
    );
}

#[test]
fn sanitizer_report_is_listed_although_it_does_not_recur() {
    let project = Project::empty();
    let report = "==1==ERROR: AddressSanitizer: heap-use-after-free on address 0x1";
    project.write_script(
        "build/once",
        &format!(r#"mkdir "$0.done" || exit 0; echo '{report}' >&2; exit 1"#),
    );
    project.write("test/once.test", "RUN: once 2>&1 | cat\n");
    project.run(&[], &[]).code(1);
    let manifest = project.read_manifest();
    assert_eq!(
        find_crash(&manifest, "once")["signature"],
        "sanitizer|asan heap-use-after-free|once|1"
    );
}

#[test]
fn piped_llc_crash_is_reduced() {
    let project = Project::empty();
    let [opt, llc] = ["opt", "llc"].map(|name| find_tool(name, 22));
    let run_line =
        format!("; RUN: '{opt}' -passes=dce < '%s' | env -u UNUSED '{llc}' -mtriple=x86_64");
    project.write("test/llc.test", format!("{run_line}\n{UNSELECTABLE_IR}"));
    project.run(&[], &[]).code(1);
    let manifest = project.read_manifest();
    let crash = find_crash(&manifest, "llc");
    assert_eq!(
        crash["failing_pass"], "X86 DAG->DAG Instruction Selection",
        "{crash:#}"
    );
    assert_eq!(crash["input_file"], "minimized.ll");
    assert!(!crash["input"].as_str().unwrap().contains("@other"));
}

#[test]
fn crash_behind_ulimit_keeps_its_limit() {
    let project = Project::empty();
    project.write_script(
        "build/limited",
        r#"[ "$(ulimit -S -n)" = 77 ] && kill -SEGV $$"#,
    );
    project.write("test/limited.test", "RUN: ulimit -n 77\nRUN: limited\n");
    project.run(&[], &[]).code(1);
    let manifest = project.read_manifest();
    let crash = find_crash(&manifest, "limited");
    assert!(
        crash["reproducer"]
            .as_str()
            .unwrap()
            .starts_with("ulimit -S -n 77; "),
        "{crash:#}"
    );
    assert!(
        !crash["notes"].to_string().contains("did not crash"),
        "{crash:#}"
    );
}
