//! The native MLIR reducer, on real crashes and with a user's interestingness test.

mod llvm;

use std::collections::HashSet;
use std::process::Command;

use serde_json::json;

use crate::support::{read_file, run_checked};
use crate::triage_support::{
    CRASHING_MLIR, CRASHING_PASS, CrashFixture, TriageFixture, find_mlir_opt, find_tool,
    get_reproducer_status,
};

/// Diagnoses the crash `name`, checks the result against `case.json`, and returns the signature key.
/// The result may have `extra_op_count` operations more than the smallest known input.
fn check_reduction(name: &str, extra_op_count: u64) -> String {
    let (fixture, case) = (TriageFixture::new(), CrashFixture::load(name));
    let run = case.run_triage(&fixture, &[], "input.mlir").assert_ok();
    assert_eq!(
        run.result["bisect"]["failingPass"], case.metadata["failing_pass"],
        "{name}"
    );
    assert_eq!(
        run.result["reducer"]["ops"]["before"], case.metadata["input_ops"],
        "{name}"
    );
    let reduced = run.read_file("minimized.mlir");
    assert!(
        run.get_number("/reducer/ops/after")
            <= case.metadata["smallest_ops"].as_u64().unwrap() + extra_op_count,
        "{reduced}"
    );
    assert!(
        !reduced.contains(" loc(") && run.get_args().len() <= 1,
        "{reduced}"
    );
    assert_eq!(
        get_reproducer_status(&run.output_directory) as u64,
        128 + case.metadata["signal"].as_u64().unwrap(),
        "{name}"
    );
    let other = case
        .run_triage(&fixture, &["parse"], "smallest.mlir")
        .assert_ok();
    assert_eq!(other.get_key(), run.get_key(), "{name}");
    assert_eq!(
        other.result["crash"]["signature"]["site"],
        run.result["crash"]["signature"]["site"]
    );
    run.get_key()
}

#[test]
fn fixture_crashes_reduce_and_have_distinct_keys() {
    let names = [
        "affine-unroll-zero-step",
        "bufferize-self-use-overflow",
        "delinearize-promoted-zero",
        "gpu-launch-verifier",
        "math-expand-ctlz-index",
        "promote-stack-nested-memref",
        "sparse-codegen-dense-convert",
    ];
    let keys: HashSet<String> = names.iter().map(|name| check_reduction(name, 2)).collect();
    assert_eq!(keys.len(), names.len());
}

#[test]
fn parser_overflow_is_reduced_as_text() {
    assert!(check_reduction("nested-regions-parser-overflow", 0).starts_with("stack-overflow|"));
}

#[test]
fn result_does_not_depend_on_job_count() {
    let (fixture, case) = (
        TriageFixture::new(),
        CrashFixture::load("sparse-codegen-dense-convert"),
    );
    let run_with = |jobs| {
        let run = case
            .run_triage(&fixture, &["--jobs", jobs], "input.mlir")
            .assert_ok();
        (run.read_file("minimized.mlir"), run.read_file("reduce.log"))
    };
    assert_eq!(run_with("1"), run_with("4"));
}

#[test]
fn smaller_crash_with_other_signature_is_rejected() {
    let fixture = TriageFixture::new();
    // The second function crashes too, with fewer ops, but only after the first is removed.
    let other = "func.func @other(%a: index) -> index {\n  %0 = math.ctlz %a : index\n  return %0 : index\n}\n";
    let first = read_file(
        CrashFixture::load("affine-unroll-zero-step")
            .directory
            .join("smallest.mlir"),
    );
    fixture.write_file("a.mlir", first + other);
    let pipeline = "--pass-pipeline=builtin.module(func.func(affine-loop-unroll),math-expand-ops)";
    let run = fixture
        .run_triage(&["reduce"], &[&find_mlir_opt(), "a.mlir", pipeline])
        .assert_ok();
    assert_eq!(
        (run.get_args(), get_reproducer_status(&run.output_directory)),
        (vec![pipeline.into()], 136)
    );
}

#[test]
fn iteration_limit_keeps_last_checkpoint() {
    let fixture = TriageFixture::new();
    let run = fixture.send_request(json!({"action": "reduce", "irPath": "a.mlir", "runnerArgs": [CRASHING_PASS], "reduce": {"maxIterations": 1}}));
    run.assert_error("REDUCE_TIMEOUT", 3);
    assert_eq!(
        (
            run.read_file("reduce.log").lines().count(),
            get_reproducer_status(&run.output_directory)
        ),
        (1, 139)
    );
}

const BRANCHING_MLIR: &str = r#"
func.func private @helper(%a: i32, %unused: f32) -> i32 {
  %0 = arith.shli %a, %a : i32
  return %0 : i32
}
func.func @main(%a: i32, %c: i1, %n: index, %m: memref<8x8xi32>, %f: f32) -> i32 {
  %k = arith.constant dense<[1, 2, 3]> : tensor<3xi32>
  %0 = tensor.extract %k[%n] : tensor<3xi32>
  cf.cond_br %c, ^left(%0 : i32), ^right
^left(%x: i32):
  %1:2 = scf.for %i = %n to %n step %n iter_args(%p = %x, %q = %a) -> (i32, i32) {
    %2 = func.call @helper(%p, %f) : (i32, f32) -> i32
    %3 = "private.thing"(%2) {note = "unused"} : (i32) -> i32
    memref.store %3, %m[%i, %i] : memref<8x8xi32>
    scf.yield %3, %q : i32, i32
  }
  cf.br ^end(%1#0 : i32)
^right:
  cf.br ^end(%a : i32)
^end(%r: i32):
  return %r : i32
}
"#;

#[test]
fn script_decides_and_receives_no_candidate_twice() {
    let fixture = TriageFixture::new();
    fixture.write_file("a.mlir", BRANCHING_MLIR);
    // Only the custom form has `shli %`.
    let test = r#"cksum <"$1" >>"$HERE/seen"; grep -q 'shli %' "$1" && grep -q private.thing "$1" && grep -q memref.store "$1""#;
    let (script, flag) = (
        fixture.write_script("test.sh", test),
        "--allow-unregistered-dialect",
    );
    let run = fixture
        .run_triage(
            &["reduce", "--test", &script],
            &[&find_mlir_opt(), "a.mlir", flag],
        )
        .assert_ok();
    let reduced = run.read_file("minimized.mlir");
    assert!(
        run.get_number("/reducer/ops/after") <= 5
            && !reduced.contains("note")
            && !reduced.contains("8x8"),
        "{reduced}"
    );
    run_checked(
        Command::new(find_mlir_opt())
            .arg(run.output_directory.join("minimized.mlir"))
            .arg(flag),
    );
    let checksums = read_file(fixture.path().join("seen"));
    assert_eq!(
        checksums.lines().count(),
        checksums.lines().collect::<HashSet<_>>().len()
    );
}

#[test]
fn script_with_constant_status_is_rejected() {
    let fixture = TriageFixture::new();
    let run_with = |body| {
        fixture.run_triage(
            &["reduce", "--test", &fixture.write_script("test.sh", body)],
            &[&find_mlir_opt(), "a.mlir"],
        )
    };
    run_with("exit 1").assert_error("NOT_REPRODUCED", 1);
    run_with("exit 0").assert_error("REDUCE_TESTER_PROTOCOL", 3);
}

/// Returns a few hundred operations that do not crash, followed by `op` at the top level.
fn append_to_large_module(op: &str) -> String {
    let module = read_file(
        CrashFixture::load("affine-unroll-zero-step")
            .directory
            .join("input.mlir"),
    );
    let end = module.rfind('}').unwrap();
    format!("{}{op}\n}}\n", &module[..end])
}

#[test]
fn hang_is_bisected_and_reduced() {
    let fixture = TriageFixture::new();
    let cyclic_ops =
        "%c = arith.constant 0 : i32\n%h = arith.addi %h, %c : i32\nvector.print %h : i32";
    fixture.write_file("a.mlir", format!("{CRASHING_MLIR}{cyclic_ops}\n"));
    let run = fixture
        .run_triage(
            &["--timeout=1.5"],
            &[
                &find_mlir_opt(),
                "a.mlir",
                "--cse",
                "--canonicalize",
                "--sccp",
            ],
        )
        .assert_ok();
    assert_eq!(
        (
            run.get_text("/crash/kind"),
            run.get_text("/bisect/failingPass")
        ),
        ("hang", "canonicalize")
    );
    assert!(
        run.get_number("/reducer/ops/after") <= 3
            && run.read_file("minimized.mlir").contains("addi")
    );
}

#[test]
fn crash_in_op_parser_reduces_to_one_line() {
    let fixture = TriageFixture::new();
    let text = append_to_large_module("%z = vector.outerproduct %q, %q : vector<f32>, vector<f32>");
    for text in [text.replace('\n', " "), text] {
        fixture.write_file("a.mlir", text);
        let run = fixture
            .run_triage(&[], &[&find_mlir_opt(), "a.mlir", "--cse"])
            .assert_ok();
        assert_eq!(
            (run.get_text("/crash/phase"), run.get_args().len()),
            ("parser", 0)
        );
        assert!(
            run.read_file("minimized.mlir").len() < 70,
            "{}",
            run.read_file("minimized.mlir")
        );
        assert_eq!(get_reproducer_status(&run.output_directory), 139);
    }
}

#[test]
fn verifier_crash_reduces_if_verifier_cannot_be_disabled() {
    let fixture = TriageFixture::new();
    let input = CrashFixture::load("gpu-launch-verifier")
        .directory
        .join("input.mlir");
    let run = fixture
        .run_triage(
            &[],
            &[&find_tool("mlir-opt", 19), input.to_str().unwrap(), "--cse"],
        )
        .assert_ok();
    assert_eq!(
        (
            run.get_text("/crash/phase"),
            run.get_number("/reducer/ops/after")
        ),
        ("verifier", 2)
    );
}

#[test]
fn tensor_rank_is_lowered_with_its_indices() {
    let fixture = TriageFixture::new();
    let module = "func.func @f(%t: tensor<2x?x4xf32>, %i: index) -> f32 {
        %0 = tensor.extract %t[%i, %i, %i] : tensor<2x?x4xf32>
        return %0 : f32
    }";
    fixture.write_file("a.mlir", module);
    let script = fixture.write_script("test.sh", r#"grep -q 'tensor.extract.*?' "$1""#);
    let run = fixture
        .run_triage(
            &["reduce", "--test", &script],
            &[&find_mlir_opt(), "a.mlir"],
        )
        .assert_ok();
    let reduced = run.read_file("minimized.mlir");
    assert!(reduced.contains("tensor<?xf32>"), "{reduced}");
}
