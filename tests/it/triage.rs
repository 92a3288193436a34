//! `litguard triage` on crashes of `mlir-opt`: passes, inputs, signatures and reports.

use std::process::Command;

use serde_json::json;

use crate::support::{create_litguard_command, read_file, run_checked};
use crate::triage_support::{
    CRASHING_MLIR, CRASHING_PASS, CrashFixture, TriageFixture, VALID_MLIR, find_mlir_opt,
    find_tool, get_reproducer_status,
};

#[test]
fn pasted_command_produces_bug_report() {
    let fixture = TriageFixture::new();
    fixture.write_file("result.mlir", "user data");
    let mut command = create_litguard_command(fixture.path());
    command.args([
        "triage",
        "--",
        "env",
        "TOKEN=s3cret",
        "ASAN_OPTIONS=a=1 b",
        &find_mlir_opt(),
        "a.mlir",
    ]);
    let assertion = command
        .args(["-cse", CRASHING_PASS, "-o", "result.mlir", "-mlir-timing"])
        .assert()
        .success();
    let stdout = String::from_utf8_lossy(&assertion.get_output().stdout).into_owned();
    assert!(
        stdout.starts_with("mlir-opt: SIGSEGV in math-expand-ops\n"),
        "{stdout}"
    );
    assert_eq!(read_file(fixture.path().join("result.mlir")), "user data");

    let directory = fixture
        .path()
        .join("litguard-triage")
        .read_dir()
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    assert!(directory.to_str().unwrap().ends_with("-a"));
    let report = read_file(directory.join("report.md"));
    for part in [
        "LLVM 22.",
        "(pass 2 of 2)",
        "minimized.mlir --math-expand-ops\n",
        "math.ctlz",
        "#0 mlir::FloatType::getWidth()",
    ] {
        assert!(report.contains(part), "{part} in {report}");
    }
    assert!(read_file(directory.join("reproducer.txt")).starts_with("ASAN_OPTIONS='a=1 b' "));
    for file in directory.read_dir().unwrap() {
        assert!(!read_file(file.unwrap().path()).contains("s3cret"));
    }
    let junit =
        quick_junit::Report::deserialize_from_str(&read_file(directory.join("junit.xml"))).unwrap();
    assert_eq!((junit.tests, junit.failures), (1, 1));
}

#[test]
fn bisect_names_nested_pass_within_twenty_runs() {
    let fixture = TriageFixture::new();
    let counting = fixture.write_script("counting-opt", r#"echo >>"$HERE/runs"; exec "$OPT" "$@""#);
    let pipeline = "builtin.module(cse,func.func(cse,sccp,canonicalize{top-down=false}),symbol-dce,sccp,\
                    func.func(cse,math-expand-ops{ops=ctlz},cse),canonicalize,cse,symbol-dce)";
    let run = fixture
        .run_triage(
            &["bisect"],
            &[&counting, "-pass-pipeline", pipeline, "a.mlir"],
        )
        .assert_ok();
    assert_eq!(run.get_text("/bisect/failingPass"), "math-expand-ops");
    assert_eq!(
        (
            run.get_number("/bisect/failingIndex"),
            run.get_number("/bisect/passes")
        ),
        (7, 12)
    );
    assert_eq!(
        run.get_args(),
        ["--pass-pipeline=builtin.module(func.func(math-expand-ops{ops=ctlz}))"]
    );
    let runs = read_file(fixture.path().join("runs")).len() as u64;
    assert!(runs <= 20 && runs == run.get_number("/tool/runs"), "{runs}");
    assert_eq!(get_reproducer_status(&run.output_directory), 139);
}

#[test]
fn bisect_applies_earlier_passes_to_input() {
    let fixture = TriageFixture::new();
    let run = CrashFixture::load("delinearize-promoted-zero")
        .run_triage(&fixture, &["bisect"], "input.mlir")
        .assert_ok();
    assert_eq!(
        (run.get_number("/bisect/failingIndex"), run.get_args()),
        (6, vec!["--canonicalize".into()])
    );
    assert_eq!(get_reproducer_status(&run.output_directory), 136);
}

#[test]
fn pass_list_and_pipeline_are_equivalent() {
    let fixture = TriageFixture::new();
    let listed = json!({
        "action": "bisect", "stdin": CRASHING_MLIR, "passList": ["func.func(cse)", "math-expand-ops", "cse"],
        "bisect": {"strategy": "linear", "stopAtFirst": true}, "report": {"includeStderr": false},
    });
    let listed = fixture.send_request(listed).assert_ok();
    assert_eq!(
        listed.result["bisect"]["passingPrefix"],
        json!(["builtin.module(func.func(cse))"])
    );
    assert!(!listed.read_file("report.md").contains("Stack dump"));

    let request = json!({"irPath": "a.mlir", "pipeline": "cse,math-expand-ops", "reduce": {"enabled": false}, "keepWorkDir": false});
    let piped = fixture.send_request(request).assert_ok();
    assert_eq!(
        (piped.get_key(), piped.get_text("/bisect/failingPass")),
        (listed.get_key(), "math-expand-ops")
    );
    assert!(piped.result["reducer"]["attempted"] == false && !piped.output_directory.exists());
}

#[test]
fn result_is_independent_of_input_form() {
    let fixture = TriageFixture::new();
    let plain = fixture
        .run_triage(&[], &[&find_mlir_opt(), "a.mlir", CRASHING_PASS])
        .assert_ok();
    let expected = (
        plain.get_key(),
        plain.read_file("minimized.mlir"),
        plain.get_args(),
    );
    let assert_same_result = |run: crate::triage_support::TriageRun| {
        let run = run.assert_ok();
        assert_eq!(
            (
                run.get_key(),
                run.read_file("minimized.mlir"),
                run.get_args()
            ),
            expected
        );
        run
    };
    assert_same_result(
        fixture.run_command(
            fixture
                .create_command(&[], &[&find_mlir_opt(), CRASHING_PASS])
                .write_stdin(CRASHING_MLIR),
        ),
    );

    run_checked(
        Command::new(find_mlir_opt())
            .args(["a.mlir", "--emit-bytecode", "-o", "a.mlirbc"])
            .current_dir(fixture.path()),
    );
    assert_same_result(fixture.run_triage(&[], &[&find_mlir_opt(), "a.mlirbc", CRASHING_PASS]));

    fixture.write_file(
        "my été.mlir",
        format!("\u{feff}\r\n{}", CRASHING_MLIR.replace('\n', "\r\n")),
    );
    assert_same_result(fixture.run_triage(&[], &[&find_mlir_opt(), "my été.mlir", CRASHING_PASS]));

    let rejected = "// expected-error@+1 {{unknown}}\nno.such_op\n";
    fixture.write_file(
        "split.mlir",
        [VALID_MLIR, rejected, CRASHING_MLIR, VALID_MLIR].join("// -----\n"),
    );
    let flags = [
        "-split-input-file",
        "-verify-diagnostics",
        "-allow-unregistered-dialect",
    ];
    let split = assert_same_result(
        fixture.run_triage(
            &[],
            &[
                &[&*find_mlir_opt(), "split.mlir", CRASHING_PASS],
                &flags[..],
            ]
            .concat(),
        ),
    );
    assert_eq!(split.get_number("/input/chunk"), 3);
}

#[test]
fn run_reproducer_uses_embedded_pipeline() {
    let fixture = TriageFixture::new();
    let mut recover = Command::new(find_mlir_opt());
    recover.args([
        "a.mlir",
        "--cse",
        CRASHING_PASS,
        "--mlir-pass-pipeline-crash-reproducer=r.mlir",
    ]);
    recover.current_dir(fixture.path()).output().unwrap();
    let run = fixture
        .run_triage(
            &["bisect"],
            &[&find_mlir_opt(), "r.mlir", "--run-reproducer"],
        )
        .assert_ok();
    assert_eq!(run.get_text("/bisect/failingPass"), "math-expand-ops");
}

#[test]
fn pass_is_named_for_older_and_stripped_tools() {
    let fixture = TriageFixture::new();
    for major in [16, 19] {
        let run = fixture
            .run_triage(
                &[],
                &[
                    &find_tool("mlir-opt", major),
                    "a.mlir",
                    "-cse",
                    "-test-pass-crash",
                    "-sccp",
                ],
            )
            .assert_ok();
        assert_eq!(
            (
                run.get_text("/bisect/failingPass"),
                run.get_text("/crash/signal")
            ),
            ("test-pass-crash", "SIGABRT")
        );
        assert!(run.get_number("/reducer/ops/after") <= 1);
        assert_eq!(get_reproducer_status(&run.output_directory), 134);
    }
}

#[test]
fn reproducer_includes_file_named_by_flag() {
    let fixture = TriageFixture::new();
    fixture.write_file(
        "sub/d.irdl",
        "irdl.dialect @mine {\n  irdl.operation @op {\n  }\n}\n",
    );
    fixture.write_file(
        "a.mlir",
        format!("\"mine.op\"() : () -> ()\n{CRASHING_MLIR}"),
    );
    let run = fixture
        .run_triage(
            &["parse"],
            &[
                &find_mlir_opt(),
                "--irdl-file",
                "sub/d.irdl",
                "a.mlir",
                CRASHING_PASS,
            ],
        )
        .assert_ok();
    std::fs::remove_dir_all(fixture.path().join("sub")).unwrap();
    assert_eq!(get_reproducer_status(&run.output_directory), 139);
}

#[test]
fn printer_crash_has_no_failing_pass() {
    let fixture = TriageFixture::new();
    // No op of the real tool is known to crash its printer alone.
    let printing =
        r#"case "$*" in *--help*|*--emit-bytecode*) exec "$OPT" "$@" ;; esac; kill -SEGV $$"#;
    let run = fixture
        .run_triage(
            &["bisect"],
            &[&fixture.write_script("my-opt", printing), "a.mlir", "--cse"],
        )
        .assert_ok();
    assert_eq!(
        (
            run.get_text("/crash/phase"),
            &run.result["bisect"]["failingPass"]
        ),
        ("printer", &json!(null))
    );
}

#[test]
fn mlir_reduce_runs_with_internal_tester() {
    let fixture = TriageFixture::new();
    let run = fixture
        .run_triage(
            &["--reducer=mlir-reduce"],
            &[&find_mlir_opt(), "a.mlir", CRASHING_PASS],
        )
        .assert_ok();
    assert!(run.get_number("/reducer/ops/after") < run.get_number("/reducer/ops/before"));
    assert!(
        run.read_file("tester.log")
            .lines()
            .any(|line| line == "interesting")
    );
    assert_eq!(get_reproducer_status(&run.output_directory), 139);
}

#[test]
fn run_reproducer_keeps_further_passes() {
    let fixture = TriageFixture::new();
    let resources = "{-#\n  external_resources: {\n    mlir_reproducer: {\n      pipeline: \"builtin.module(cse)\"\n    }\n  }\n#-}\n";
    fixture.write_file("a.mlir", format!("{CRASHING_MLIR}{resources}"));
    let command = [
        &*find_mlir_opt(),
        "a.mlir",
        "--run-reproducer",
        CRASHING_PASS,
    ];
    let run = fixture.run_triage(&["bisect"], &command).assert_ok();
    assert_eq!(
        run.get_text("/input/pipeline"),
        "builtin.module(cse,math-expand-ops)"
    );
    assert_eq!(run.get_number("/bisect/failingIndex"), 1);
}

#[test]
fn diagnose_removes_irrelevant_pass_options() {
    let fixture = TriageFixture::new();
    let command = [&*find_mlir_opt(), "a.mlir", "--math-expand-ops=ops=ctlz"];
    assert_eq!(
        fixture.run_triage(&[], &command).assert_ok().get_args(),
        [CRASHING_PASS]
    );
}

#[test]
fn minimal_input_is_partial() {
    let fixture = TriageFixture::new();
    let first_run = fixture
        .run_triage(&[], &[&find_mlir_opt(), "a.mlir", CRASHING_PASS])
        .assert_ok();
    fixture.write_file("a.mlir", first_run.read_file("minimized.mlir"));
    fixture
        .run_triage(&[], &[&find_mlir_opt(), "a.mlir", CRASHING_PASS])
        .assert_partial("no smaller input");
}
