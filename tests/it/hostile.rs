//! The suite in fixtures/hostile, whose verdicts and execution counts are known, under each lit.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::lit_plugin::write_lit_script;
use crate::project::*;
use crate::support::*;

const SECRET: &str = "hunter2hunter2";

struct Configuration {
    lit_major: u32,
    start_method: &'static str,
    lit_flags: &'static [&'static str],
    keeps_raw: bool,
    uses_process_monitor: bool,
}

const DEFAULT_CONFIGURATION: Configuration = Configuration {
    lit_major: 23,
    start_method: "fork",
    lit_flags: &[],
    keeps_raw: false,
    uses_process_monitor: true,
};

fn check_hostile_suite(configuration: Configuration) {
    let directory = create_temp_directory();
    let build_directory = directory.path().join("build");
    let output_directory = directory.path().join("litguard-out");
    let clang_directory = find_llvm_tool("clang", 22).with_file_name("");
    let search_path = format!(
        "{}:{}",
        clang_directory.display(),
        std::env::var("PATH").unwrap()
    );
    run_checked(
        Command::new(get_repository_path("fixtures/hostile/build.sh"))
            .arg(&build_directory)
            .arg("22")
            .env("PATH", search_path),
    );
    let script = write_lit_script(
        directory.path(),
        configuration.lit_major,
        configuration.start_method,
    );
    create_litguard_command(directory.path())
        .args(["run", "--", "python3", &script, "-j4"])
        .args(configuration.lit_flags)
        .arg(build_directory.join("suite"))
        .env("LITGUARD_KEEP_RAW", configuration.keeps_raw.to_string())
        .env(
            "LITGUARD_PROCESS_MONITOR",
            configuration.uses_process_monitor.to_string(),
        )
        .env("CI_SECRET", SECRET)
        .assert()
        .code(1);

    let profdata_path = output_directory.join("coverage.profdata");
    let score = run_checked(
        Command::new(get_repository_path("fixtures/hostile/check.py"))
            .args([&build_directory, &profdata_path])
            .arg("--junit")
            .arg(output_directory.join("junit.xml")),
    );
    assert_eq!(score, "206 of 206 right\n");
    if configuration.keeps_raw {
        let expected = merge_with_llvm_profdata(
            22,
            &["-sparse"],
            &list_files(&output_directory, "raw/*/*.profraw"),
        );
        assert!(std::fs::read(&profdata_path).unwrap() == expected);
    }
    let lcov = read_file(output_directory.join("coverage.lcov"));
    assert_eq!(
        lcov,
        export_with_llvm_cov(22, &output_directory, &profdata_path)
    );
    assert_contains(&lcov, "FNDA:2,int_each_attempt");
    assert!(list_files(directory.path(), "*.profraw").is_empty());

    let manifest = read_json(output_directory.join("run.json"));
    check_losses(&manifest, configuration.uses_process_monitor);
    check_crashes(&manifest);
    check_reports(&output_directory);
}

fn check_losses(manifest: &Value, uses_process_monitor: bool) {
    let mut expected_kinds = vec![
        ("crash", "signal"),
        // daemon(3) calls _exit in the parent.
        ("daemon", "no-profile"),
        ("env-i", "own-name"),
        ("full-disk", "damaged"),
        ("no-pipefail/hidden-crash", "signal"),
        ("not-crash", "signal"),
        ("own-env", "own-name"),
        ("own-export", "own-name"),
        ("timeout/hang", "timeout"),
        ("underscore-exit", "no-profile"),
        ("xfail-crash", "signal"),
    ];
    if uses_process_monitor {
        expected_kinds.push(("exec", "no-profile"));
    }
    let mut expected = Vec::new();
    for shell in ["ext", "int"] {
        for (test, kind) in &expected_kinds {
            expected.push(format!("{shell} :: {test}.test {kind}"));
        }
    }
    let mut actual = Vec::new();
    for loss in manifest["lost"].as_array().unwrap() {
        actual.push(format!(
            "{} {}",
            loss["test"].as_str().unwrap(),
            loss["kind"].as_str().unwrap()
        ));
    }
    if uses_process_monitor {
        expected.sort();
        assert_eq!(actual, expected);
    } else {
        // Without the monitor, a daemon that has exited when its test ends hides its parent.
        expected.retain(|loss| !loss.contains("daemon") && !actual.contains(loss));
        assert!(expected.is_empty(), "{expected:?} is not in {actual:#?}");
    }
}

fn check_crashes(manifest: &Value) {
    let crashes = manifest["crashes"].as_array().unwrap();
    let test_count: usize = crashes
        .iter()
        .map(|crash| crash["tests"].as_array().unwrap().len())
        .sum();
    assert_eq!(test_count, 8, "{crashes:#?}");
    let pass_crash = crashes
        .iter()
        .find(|crash| crash["failing_pass"] == "test-pass-crash");
    assert_eq!(
        pass_crash.unwrap()["tests"],
        json!(["mlir :: from-file.mlir", "mlir :: from-pipe.mlir"])
    );
}

fn check_reports(output_directory: &Path) {
    let junit = read_file(output_directory.join("junit.xml"));
    quick_junit::Report::deserialize_from_str(&junit).unwrap();
    assert_contains(&junit, "test-pass-crash");
    assert_eq!(list_files(output_directory, "quarantine/*/*").len(), 2);
    let grep = Command::new("grep")
        .args(["-r", SECRET])
        .arg(output_directory)
        .output()
        .unwrap();
    assert_eq!(grep.status.code(), Some(1));
}

#[test]
fn suite_is_correct_under_lit_14() {
    check_hostile_suite(Configuration {
        lit_major: 14,
        ..DEFAULT_CONFIGURATION
    });
}

#[test]
fn suite_is_correct_under_lit_18_with_spawn_and_raw_profiles() {
    check_hostile_suite(Configuration {
        lit_major: 18,
        start_method: "spawn",
        lit_flags: &["--per-test-coverage"],
        keeps_raw: true,
        ..DEFAULT_CONFIGURATION
    });
}

#[test]
fn suite_is_correct_under_lit_22_with_forkserver_without_monitor() {
    check_hostile_suite(Configuration {
        lit_major: 22,
        start_method: "forkserver",
        keeps_raw: true,
        uses_process_monitor: false,
        ..DEFAULT_CONFIGURATION
    });
}

#[test]
fn suite_is_correct_under_lit_23() {
    check_hostile_suite(Configuration {
        lit_flags: &["--per-test-coverage"],
        ..DEFAULT_CONFIGURATION
    });
}
