//! `litguard triage` on crashes of `opt`, `llc`, `clang` and IREE.

use std::process::Command;

use serde_json::json;

use crate::support::{get_repository_path, read_file, run_checked};
use crate::triage_support::{
    CrashFixture, TriageFixture, UNSELECTABLE_IR, find_tool, get_reproducer_status,
    run_copied_reproducer,
};

const X86_SELECTION: &str = "X86 DAG->DAG Instruction Selection";

fn create_ir_fixture() -> TriageFixture {
    let fixture = TriageFixture::new();
    fixture.write_file("a.ll", UNSELECTABLE_IR);
    fixture
}

fn find_iree_tool(name: &str) -> String {
    let path = get_repository_path("target/tools/iree/bin").join(name);
    assert!(path.exists(), "{name} is missing; run ci/setup");
    path.to_str().unwrap().into()
}

#[test]
fn llc_crash_is_named_and_reduced_from_bitcode() {
    for major_version in [14, 22] {
        let fixture = create_ir_fixture();
        let mut opt = Command::new(find_tool("opt", major_version));
        run_checked(opt.args(["a.ll", "-o", "a.bc"]).current_dir(fixture.path()));
        let command = [
            &*find_tool("llc", major_version),
            "-mtriple",
            "x86_64",
            "-O1",
            "a.bc",
        ];
        let run = fixture.run_triage(&[], &command).assert_ok();
        assert_eq!(run.get_text("/bisect/failingPass"), X86_SELECTION);
        assert_eq!(run.get_text("/bisect/failingFunction"), "faulty");
        assert!(
            run.get_key()
                .starts_with("fatal-error|Cannot select llvm.x86.sse42.crc32.32.8|")
        );
        assert_eq!(run.get_args(), ["-mtriple=x86_64", "-o=/dev/null"]);
        assert!(!run.read_file("minimized.ll").contains("mul"));
        assert_eq!(get_reproducer_status(&run.output_directory), 134);
    }
}

#[test]
fn opt_pipeline_is_reduced_to_failing_pass() {
    let fixture = create_ir_fixture();
    let request = json!({
        "toolPath": find_tool("opt", 22), "irPath": "a.ll",
        "passList": ["default<O1>", "function(sroa,trigger-crash-function,gvn)"],
    });
    let run = fixture.send_request(request).assert_ok();
    assert_eq!(
        run.get_text("/bisect/failingPass"),
        "trigger-crash-function"
    );
    assert!(run.get_number("/bisect/failingIndex") > 50);
    assert_eq!(
        run.get_args(),
        ["-o=/dev/null", "-passes=trigger-crash-function"]
    );
}

#[test]
fn pass_that_breaks_ir_is_failing_pass() {
    let fixture = create_ir_fixture();
    let command = [
        &*find_tool("opt", 19),
        "-passes=sroa,trigger-verifier-error,no-op-function",
        "a.ll",
    ];
    let run = fixture.run_triage(&["bisect"], &command).assert_ok();
    assert_eq!(
        run.get_text("/title"),
        "opt: LLVM ERROR in the verifier after trigger-verifier-error"
    );
    assert_eq!(
        run.get_key(),
        "fatal-error|Broken IR: Terminator found in the middle of a basic block!|trigger-verifier-error < opt|134"
    );
}

#[test]
fn llvm_reduce_runs_with_internal_tester() {
    let fixture = create_ir_fixture();
    // llvm-reduce would call the tester about 50 times.
    let llvm_reduce = find_tool("llvm-reduce", 22);
    let wrapper = fixture.write_script(
        "reducer",
        &format!(r#"exec '{llvm_reduce}' --delta-passes=functions "$@""#),
    );
    let options = ["reduce", "--reducer=llvm-reduce", "--llvm-reduce", &wrapper];
    let run = fixture
        .run_triage(
            &options,
            &[&find_tool("llc", 22), "-mtriple=x86_64", "a.ll"],
        )
        .assert_ok();
    assert!(!run.read_file("minimized.ll").contains("@other"));
    assert!(
        run.read_file("tester.log")
            .lines()
            .any(|line| line == "interesting")
    );
}

#[test]
fn clang_frontend_crash_has_self_contained_reproducer() {
    let fixture = TriageFixture::new();
    fixture.write_file("src/a.c", "#include \"local.h\"\nint unrelated;\nCRASH\n");
    fixture.write_file(
        "src/local.h",
        "#include <pragma.h>\n#define CRASH PRAGMA(ACTION)\n",
    );
    fixture.write_file("include/pragma.h", "#define PRAGMA(text) _Pragma(text)\n");
    fixture.write_file(
        "action.h",
        "#define ACTION \"clang __debug parser_crash\"\n",
    );
    fixture.write_file("keep", "user data");
    let command = [
        &*find_tool("clang", 22),
        "-c",
        "-Wall",
        "-Iinclude",
        "-include",
        "action.h",
        "src/a.c",
        "-okeep",
    ];
    let run = fixture.run_triage(&[], &command).assert_ok();
    assert_eq!(
        (run.get_text("/crash/phase"), run.get_text("/crash/kind")),
        ("frontend", "signal")
    );
    assert_eq!(run.get_args(), ["-fno-crash-diagnostics", "-fsyntax-only"]);
    assert!(!run.read_file("minimized.c").contains("unrelated"));
    assert_eq!(fixture.read_file("keep"), "user data");
    let stderr = run_copied_reproducer(&run.output_directory).stderr;
    assert!(String::from_utf8_lossy(&stderr).contains("PLEASE submit a bug report"));
}

#[test]
fn clang_preprocessor_crash_has_self_contained_reproducer() {
    let fixture = TriageFixture::new();
    fixture.write_file("a.c", "#include \"a.h\"\n");
    fixture.write_file("a.h", "#include \"sub/../b.h\"\n");
    fixture.write_file("sub/unused.h", "");
    fixture.write_file("b.h", "#pragma clang __debug crash\n");
    let run = fixture
        .run_triage(
            &["parse"],
            &[&find_tool("clang", 22), "-cc1", "-emit-obj", "a.c"],
        )
        .assert_ok();
    std::fs::remove_file(fixture.path().join("a.h")).unwrap();
    assert!(
        run.result["crash"]["stack"]
            .to_string()
            .contains("HandlePragma")
    );
    assert_eq!(
        get_reproducer_status(&run.output_directory) as u64,
        run.get_number("/crash/exitCode")
    );
}

#[test]
fn clang_crash_in_second_source_is_reduced() {
    let fixture = TriageFixture::new();
    fixture.write_file(
        "a.c",
        "int first_source_has_no_crash_and_is_longer_than_the_second;\n",
    );
    fixture.write_file("b.c", "int b;\n#pragma clang __debug parser_crash\n");
    let run = fixture
        .run_triage(&["reduce"], &[&find_tool("clang", 22), "-c", "a.c", "b.c"])
        .assert_ok();
    assert_eq!(
        run.read_file("minimized.c").trim(),
        "#pragma clang __debug parser_crash"
    );
}

#[test]
fn default_pipeline_of_llvm_14_is_bisected() {
    let fixture = TriageFixture::new();
    fixture.write_file(
        "a.ll",
        "define i32 @f(i32 %a) {\n  %x = mul i32 %a, 2\n  ret i32 %x\n}\n",
    );
    let command = [
        &*find_tool("opt", 14),
        "-O2",
        "-instcombine-infinite-loop-threshold=1",
        "a.ll",
    ];
    let run = fixture.run_triage(&["bisect"], &command).assert_ok();
    assert_eq!(run.get_text("/bisect/failingPass"), "instcombine");
    assert_eq!(run.get_text("/bisect/failingFunction"), "f");
}

#[test]
fn clang_backend_crash_moves_to_llc() {
    let fixture = TriageFixture::new();
    fixture.write_file(
        "a.c",
        "register long frame asm(\"rbp\");\nlong get(void) { return frame; }\n",
    );
    let command = [
        &*find_tool("clang", 22),
        "--target=x86_64-linux-gnu",
        "-O2",
        "-c",
        "a.c",
    ];
    let run = fixture.run_triage(&[], &command).assert_ok();
    assert_eq!(
        (
            run.get_text("/crash/kind"),
            run.get_text("/bisect/failingPass")
        ),
        ("fatal-error", X86_SELECTION)
    );
    assert!(run.get_text("/reproducer/command/0").ends_with("/llc"));
    assert!(
        run.get_text("/artifacts/minimizedPath")
            .ends_with("minimized.ll")
    );
    assert_eq!(get_reproducer_status(&run.output_directory), 134);
}

#[test]
fn clang_optimizer_crash_moves_to_opt() {
    let fixture = TriageFixture::new();
    fixture.write_file("a.c", "int add(int a) { return a + 1; }\n");
    let invalid_sampling = [
        "-mllvm",
        "-sampled-instrumentation",
        "-mllvm",
        "-sampled-instr-period=0",
    ];
    let command = [
        &*find_tool("clang", 22),
        "-O1",
        "-fprofile-generate",
        "-c",
        "a.c",
    ];
    let run = fixture
        .run_triage(&["bisect"], &[&command[..], &invalid_sampling].concat())
        .assert_ok();
    assert_eq!(run.get_text("/bisect/failingPass"), "instrprof");
    assert!(run.get_text("/reproducer/command/0").ends_with("/opt"));
    assert_eq!(get_reproducer_status(&run.output_directory), 134);
}

#[test]
fn iree_opt_launcher_is_recognized() {
    let fixture = TriageFixture::new();
    let input = CrashFixture::load("delinearize-promoted-zero")
        .directory
        .join("smallest.mlir");
    let command = [
        &*find_iree_tool("iree-opt"),
        input.to_str().unwrap(),
        "--cse",
        "--canonicalize",
    ];
    let run = fixture.run_triage(&["bisect"], &command).assert_ok();
    assert_eq!(
        run.get_key(),
        "signal|SIGFPE|mlir::affine::AffineDelinearizeIndexOp::fold|136"
    );
    assert_eq!(run.get_args(), ["--canonicalize"]);
}

#[test]
fn iree_compile_crash_is_named_and_reduced() {
    let fixture = TriageFixture::new();
    let crash = read_file(
        CrashFixture::load("delinearize-promoted-zero")
            .directory
            .join("smallest.mlir"),
    );
    fixture.write_file(
        "a.mlir",
        format!("func.func @unrelated() {{\n  return\n}}\n{crash}"),
    );
    let command = [
        &*find_iree_tool("iree-compile"),
        "a.mlir",
        "--iree-hal-target-backends=vmvx",
        "-o",
        "a.vmfb",
    ];
    let run = fixture.run_triage(&[], &command).assert_ok();
    // It is the first pass that folds operations.
    assert_eq!(
        run.get_text("/bisect/failingPass"),
        "iree-global-opt-erase-unused-linalg-operands"
    );
    assert!(
        run.get_args()
            .contains(&"--compile-to=global-optimization".into())
    );
    assert!(!run.read_file("minimized.mlir").contains("unrelated"));
    assert_eq!(get_reproducer_status(&run.output_directory), 256 - 8);
}
