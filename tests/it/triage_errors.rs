//! Each error code of `litguard triage`, and the files that remain after an error.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::json;

use crate::support::{
    LITGUARD_PATH, create_litguard_command, create_litguard_process, read_file, read_json,
};
use crate::triage_support::{
    CRASHING_MLIR, CRASHING_PASS, CrashFixture, TriageFixture, TriageRun, VALID_MLIR,
    find_mlir_opt, get_reproducer_status,
};

#[test]
fn invalid_request_has_status_2() {
    let fixture = TriageFixture::new();
    assert!(
        fixture
            .send_request(json!({"irPath": "a.mlir", "pipline": ""}))
            .assert_error("INVALID_ARGUMENT", 2)
            .contains("pipline")
    );
    fixture
        .send_request(json!({"irPath": "a.mlir", "timeoutMs": 0}))
        .assert_error("INVALID_ARGUMENT", 2);
    fixture
        .send_request(json!({}))
        .assert_error("INVALID_ARGUMENT", 2);
    fixture
        .run_command(
            create_litguard_command(fixture.path())
                .args(["triage", "--request=-"])
                .write_stdin("{"),
        )
        .assert_error("INVALID_ARGUMENT", 2);
    for pipeline in ["builtin.module(cse", "builtin.module(no-such-pass)"] {
        fixture
            .send_request(json!({"irPath": "a.mlir", "pipeline": pipeline}))
            .assert_error("PIPELINE_INVALID", 2);
    }
    for list in [
        json!([]),
        json!("cse"),
        json!(["cse", ""]),
        json!(["func.func(cse"]),
    ] {
        fixture
            .send_request(json!({"irPath": "a.mlir", "passList": list}))
            .assert_error("PASS_LIST_INVALID", 2);
    }
}

#[test]
fn invalid_input_has_status_2() {
    let fixture = TriageFixture::new();
    assert!(
        fixture
            .run_triage(&[], &[&find_mlir_opt(), "b.mlir", CRASHING_PASS])
            .assert_error("IR_NOT_FOUND", 2)
            .contains("b.mlir")
    );
    fixture
        .run_triage(&[], &[&find_mlir_opt(), CRASHING_PASS])
        .assert_error("IR_NOT_FOUND", 2);
    fixture
        .send_request(json!({"irPath": "."}))
        .assert_error("IR_READ_FAILED", 2);
    fixture
        .send_request(json!({"irPath": "/dev/zero"}))
        .assert_error("IR_TOO_LARGE", 2);
    fixture
        .run_command(
            fixture
                .create_command(&[], &[&find_mlir_opt(), "a.mlir"])
                .env("LITGUARD_MAX_IR_BYTES", "10"),
        )
        .assert_error("IR_TOO_LARGE", 2);
    for sanitizer in [
        json!({"reportPath": "none.log"}),
        json!({"inline": "no report"}),
        json!({"mode": "asan"}),
    ] {
        let request = json!({"action": "parse", "irPath": "a.mlir", "runnerArgs": [CRASHING_PASS], "sanitizer": sanitizer});
        fixture
            .send_request(request)
            .assert_error("SANITIZER_NOT_FOUND", 2);
    }
}

#[test]
fn tool_flag_takes_precedence_over_toolchain_file() {
    let fixture = TriageFixture::new();
    let listed = fixture.write_script("listed-opt", r#"exec "$OPT" "$@""#);
    fixture.write_file(
        "toolchain.json",
        json!({"mlir-opt": "listed-opt"}).to_string(),
    );
    let command = ["mlir-opt", "a.mlir", CRASHING_PASS];
    assert_eq!(
        fixture
            .run_triage(&["parse"], &command)
            .assert_ok()
            .get_text("/tool/path"),
        listed
    );
    fixture
        .run_triage(&["--mlir-opt=./none"], &command)
        .assert_error("TOOL_NOT_FOUND", 2);
    fixture
        .run_triage(&[], &["./none", "a.mlir"])
        .assert_error("TOOL_NOT_FOUND", 2);

    let missing = ["--reducer=mlir-reduce", "--mlir-reduce=./none"];
    fixture
        .run_triage(&[&["reduce"], &missing[..]].concat(), &command)
        .assert_error("TOOL_NOT_FOUND", 2);
    let diagnosed = fixture.run_triage(&missing, &command);
    assert_eq!(
        (diagnosed.status, diagnosed.get_text("/status")),
        (0, "partial")
    );
    assert!(
        diagnosed
            .get_text("/warnings/0")
            .starts_with("TOOL_NOT_FOUND")
    );
}

#[test]
fn output_directory_of_request_cannot_leave_cwd() {
    let fixture = TriageFixture::new();
    fixture.write_file("inner/a.mlir", CRASHING_MLIR);
    std::os::unix::fs::symlink("..", fixture.path().join("inner/up")).unwrap();
    std::os::unix::fs::symlink("../escaped", fixture.path().join("inner/dangling")).unwrap();
    let absolute = fixture.path().join("escaped");
    for out in [
        "../escaped",
        "up/escaped",
        "new/../../escaped",
        "dangling",
        absolute.to_str().unwrap(),
    ] {
        fixture
            .send_request(json!({"cwd": "inner", "irPath": "a.mlir", "outputDir": out}))
            .assert_error("OUTPUT_DIR_ESCAPE", 2);
        assert!(!absolute.exists());
    }
}

#[test]
fn user_file_in_output_directory_is_not_overwritten() {
    let fixture = TriageFixture::new();
    fixture.write_file("out/report.md", "user data");
    fixture
        .run_triage(&[], &[&find_mlir_opt(), "a.mlir", CRASHING_PASS])
        .assert_error("WORKDIR_FAILED", 2);
    fixture
        .send_request(json!({"irPath": "a.mlir", "outputDir": "a.mlir/out"}))
        .assert_error("WORKDIR_FAILED", 2);

    std::fs::rename(
        fixture.path().join("out/report.md"),
        fixture.path().join("out/notes.md"),
    )
    .unwrap();
    fixture
        .run_triage(&["bisect"], &[&find_mlir_opt(), "a.mlir", CRASHING_PASS])
        .assert_ok();
    fixture
        .run_triage(
            &[],
            &[&find_mlir_opt(), "out/minimized.mlir", CRASHING_PASS],
        )
        .assert_error("WORKDIR_FAILED", 2);
    let again = fixture
        .run_triage(
            &["parse"],
            &[&find_mlir_opt(), "out/input.mlir", CRASHING_PASS],
        )
        .assert_ok();
    assert!(!again.output_directory.join("minimized.mlir").exists());
    assert_eq!(
        (again.read_file("notes.md"), again.read_file("input.mlir")),
        ("user data".into(), CRASHING_MLIR.into())
    );
}

#[test]
fn full_disk_has_status_3_and_leaves_no_partial_file() {
    let fixture = TriageFixture::new();
    fixture.write_file("a.mlir", "// padding\n".repeat(10_000) + CRASHING_MLIR);
    let limited = fixture.write_script(
        "limited",
        &format!(r#"trap '' XFSZ; ulimit -f 64; exec '{LITGUARD_PATH}' "$@""#),
    );
    let mut command = assert_cmd::Command::new(limited);
    command.current_dir(fixture.path()).args([
        "triage",
        "--format=json",
        "--out=out",
        "--",
        &find_mlir_opt(),
        "a.mlir",
        CRASHING_PASS,
    ]);
    let run = fixture.run_command(&mut command);
    assert!(run.assert_error("WORKDIR_FAILED", 3).contains("input.mlir"));
    assert!(
        !run.output_directory.join("input.mlir").exists()
            && run.read_file("report.md").contains("WORKDIR_FAILED")
    );
}

#[test]
fn missing_crash_has_status_1() {
    let fixture = TriageFixture::new();
    fixture
        .run_triage(&[], &[&find_mlir_opt(), "a.mlir", "--cse"])
        .assert_error("NOT_REPRODUCED", 1);
    fixture.write_file("a.mlir", "func.func @f() -> i32 {\n  return\n}\n");
    assert!(
        fixture
            .run_triage(&[], &[&find_mlir_opt(), "a.mlir"])
            .assert_error("NOT_A_CRASH", 1)
            .contains("has 0 operands")
    );
    let request =
        json!({"action": "parse", "irPath": "a.mlir", "crashPatterns": ["has 0 operands"]});
    assert_eq!(
        fixture
            .send_request(request)
            .assert_ok()
            .get_text("/crash/kind"),
        "pattern"
    );
}

#[test]
fn crash_that_occurs_once_has_status_3() {
    let fixture = TriageFixture::new();
    let once = |fault: &str| {
        fixture.write_script(
            "tool",
            &format!(r#"mkdir "$HERE/{}" 2>/dev/null && {fault}"#, &fault[..4]),
        )
    };
    let flaky = fixture.run_triage(&[], &[&once("kill -SEGV $$")]);
    flaky.assert_error("FLAKY_CRASH", 3);
    assert!(
        flaky.result["crash"]["reproduced"] == true && flaky.result["crash"]["stable"] == false
    );
    fixture
        .run_triage(&["--timeout=0.5"], &[&once("sleep 60")])
        .assert_error("CRASH_TIMEOUT", 3);
    fixture
        .run_triage(&["--budget=0.2"], &["sleep", "60"])
        .assert_error("CRASH_TIMEOUT", 3);
}

#[test]
fn incomplete_bisection_has_status_3() {
    let fixture = TriageFixture::new();
    fixture
        .run_triage(
            &["bisect"],
            &[&fixture.write_script("tool", "kill -SEGV $$")],
        )
        .assert_error("BISECT_FAILED", 3);
    let request = json!({"action": "bisect", "irPath": "a.mlir", "runnerArgs": ["--cse", CRASHING_PASS, "--cse"], "bisect": {"maxRuns": 1}});
    fixture
        .send_request(request)
        .assert_error("BISECT_INCONCLUSIVE", 3);

    // The real tool can always write a registered pipeline out.
    let opaque =
        r#"case "$*" in *-deallocation-pipeline*) kill -SEGV $$ ;; esac; exec "$OPT" "$@""#;
    let command = [
        &*fixture.write_script("my-opt", opaque),
        "a.mlir",
        "--buffer-deallocation-pipeline",
    ];
    fixture
        .run_triage(&["bisect"], &command)
        .assert_error("PASS_NESTED", 3);
}

/// Reduces with a script instead of `mlir-reduce`, which gets the tester and its arguments as
/// `$TESTER`.
fn run_mock_reducer(fixture: &TriageFixture, body: &str, max_time_ms: u64) -> TriageRun {
    let tester = r#"TESTER=$(echo "$2" | sed 's/.* test=//; s/test-arg=//g')"#;
    let program = fixture.write_script("reducer", &format!("{tester}\n{body}"));
    let run = fixture.send_request(json!({
        "action": "reduce", "irPath": "a.mlir", "runnerArgs": [CRASHING_PASS],
        "reduce": {"reducer": "mlir-reduce", "maxTimeMs": max_time_ms}, "mlirReducePath": program,
    }));
    assert_eq!(get_reproducer_status(&run.output_directory), 139);
    run
}

#[test]
fn incorrect_result_of_external_reducer_is_replaced_by_last_good_input() {
    let body =
        format!(r#"tail -n +5 "$1" >half.mlir; $TESTER half.mlir; echo '{VALID_MLIR}' >"$4""#);
    let fixture = TriageFixture::new();
    let run = run_mock_reducer(&fixture, &body, 600_000);
    run.assert_error("REDUCE_UNSTABLE", 3);
    assert!(
        run.read_file("minimized.mlir")
            .starts_with("func.func @faulty")
    );
}

#[test]
fn tester_error_is_reported() {
    run_mock_reducer(&TriageFixture::new(), "$TESTER missing.mlir", 600_000)
        .assert_error("REDUCE_TESTER_PROTOCOL", 3);
}

#[test]
fn hanging_external_reducer_is_terminated() {
    let fixture = TriageFixture::new();
    let body = r#"sleep 600 & echo $! >"$HERE/p"; mv "$HERE/p" "$HERE/pid"; wait"#;
    run_mock_reducer(&fixture, body, 1000).assert_error("REDUCE_TIMEOUT", 3);
    // On a busy machine, the limit can expire before the script starts its child.
    let pid_path = fixture.path().join("pid");
    if pid_path.exists() {
        wait_for_termination(&pid_path);
    }
}

#[test]
fn crash_of_external_reducer_is_reported() {
    let fixture = TriageFixture::new();
    let options = ["reduce", "--reducer=mlir-reduce"];
    let run =
        CrashFixture::load("gpu-launch-verifier").run_triage(&fixture, &options, "input.mlir");
    assert!(run.assert_error("REDUCE_FAILED", 3).contains("SIGSEGV"));
}

fn wait_until(description: &str, condition: impl Fn() -> bool) {
    let is_met = (0..6000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        condition()
    });
    assert!(is_met, "{description}");
}

fn wait_for_termination(pid_file: &Path) {
    let pid: i32 = read_file(pid_file).trim().parse().unwrap();
    let zombie = || {
        std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") Z "))
    };
    wait_until("the child ends", || {
        test_kill_process(Pid::from_raw(pid).unwrap()).is_err() || zombie()
    });
}

#[test]
fn signal_leaves_best_result_and_no_process() {
    for signal in [Signal::INT, Signal::KILL] {
        let fixture = TriageFixture::new();
        let stalling = r#"if [ -s "$HERE/out/reduce.log" ]; then sleep 600 & echo $! >"$HERE/p"; mv "$HERE/p" "$HERE/pid"; wait; fi; exec "$OPT" "$@""#;
        let mut command = create_litguard_process(fixture.path());
        command.args([
            "triage",
            "--out=out",
            "--",
            &fixture.write_script("my-opt", stalling),
            "a.mlir",
            CRASHING_PASS,
        ]);
        let mut child = command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let (pid, out) = (fixture.path().join("pid"), fixture.path().join("out"));
        wait_until("the reducer takes a step", || pid.exists());
        kill_process(Pid::from_child(&child), signal).unwrap();
        let status = child.wait().unwrap();
        wait_for_termination(&pid);
        if signal == Signal::INT {
            let result = read_json(out.join("result.json"));
            TriageRun {
                status: status.code().unwrap(),
                result,
                output_directory: out.clone(),
            }
            .assert_error("CANCELLED", 130);
        }
        assert!(!read_file(out.join("minimized.mlir")).contains("addf"));
        // The script stalls only while this log has content.
        std::fs::remove_file(out.join("reduce.log")).unwrap();
        assert_eq!(get_reproducer_status(&out), 139);
    }
}

#[test]
fn bisect_fails_if_reproducer_does_not_crash() {
    let fixture = TriageFixture::new();
    let body = r#"case "$*" in *minimized.mlir*) exit 0 ;; esac; exec "$OPT" "$@""#;
    let command = [
        &*fixture.write_script("my-opt", body),
        "a.mlir",
        CRASHING_PASS,
    ];
    let run = fixture.run_triage(&["bisect"], &command);
    assert!(
        run.assert_error("BISECT_INCONCLUSIVE", 3)
            .contains("reproducer")
    );
}

#[test]
fn reduce_fails_if_reproducer_cannot_be_verified() {
    let fixture = TriageFixture::new();
    // The tool deletes itself before the final run.
    let body = r#"case "$*" in *minimized.txt*) rm "$0"; exit 0 ;; esac; grep -q bad "$1" && kill -SEGV $$"#;
    fixture.write_file("a.txt", "good\nbad\n");
    let run = fixture.run_triage(&["reduce"], &[&fixture.write_script("tool", body), "a.txt"]);
    run.assert_error("TOOL_NOT_FOUND", 2);
}
