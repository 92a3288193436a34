//! The native reducers of LLVM IR and of C++, with the real tools.

use std::process::Command;

use litguard::internals::sys::cancellation::Cancellation;
use litguard::internals::triage::budget::Budget;
use litguard::internals::triage::error::Result;
use litguard::internals::triage::reduce::create_reducer;
use litguard::internals::triage::reduction::{
    BatchMode, BatchResult, InputLanguage, InterestingnessTest, IrForm, IrPrinter,
    ReductionContext, ReductionHints, ReductionLimits, ReductionObserver, Trial, TrialOutcome,
};

use crate::support::{get_repository_path, read_file, run_checked};
use crate::triage_support::{TriageFixture, TriageRun, find_tool, run_copied_reproducer};

fn generate_module(major_version: u32, size: usize, seed: u32) -> String {
    let mut stress = Command::new(find_tool("llvm-stress", major_version));
    run_checked(stress.args([format!("-size={size}"), format!("-seed={seed}")]))
}

fn reduce_llc_crash(
    major_version: u32,
    module: &str,
    flags: &[&str],
) -> (TriageFixture, TriageRun) {
    let fixture = TriageFixture::new();
    fixture.write_file("a.ll", module);
    let llc = find_tool("llc", major_version);
    let command = [&[llc.as_str(), "a.ll", "-o", "/dev/null"], flags].concat();
    let run = fixture.run_triage(&[], &command).assert_ok();
    (fixture, run)
}

#[track_caller]
fn assert_reproducer_prints(run: &TriageRun, expected: &str) {
    let stderr = String::from_utf8_lossy_owned(run_copied_reproducer(&run.output_directory).stderr);
    assert!(stderr.contains(expected), "{stderr}");
}

#[test]
fn selection_failure_reduces_to_one_instruction_in_few_processes() {
    let (_fixture, run) = reduce_llc_crash(22, &generate_module(22, 2000, 1), &["-mtriple=sparc"]);
    assert_eq!(run.get_number("/reducer/ops/after"), 2);
    assert!(run.get_number("/reducer/toolRuns") < 30, "{:#}", run.result);
    assert_reproducer_prints(&run, "extract_vector_elt");
}

#[test]
fn typed_pointer_module_reduces() {
    let (_fixture, run) = reduce_llc_crash(14, &generate_module(14, 300, 21), &["-mtriple=amdgcn"]);
    assert!(
        run.get_number("/reducer/ops/after") <= 3,
        "{}",
        run.read_file("minimized.ll")
    );
    assert_reproducer_prints(&run, "Cannot select");
}

#[test]
fn unneeded_debug_info_and_attributes_are_removed() {
    let mut clang = Command::new(find_tool("clang", 19));
    clang.args(["-O2", "-g", "-S", "-emit-llvm", "-o-"]);
    let module = run_checked(clang.arg(get_repository_path("fixtures/example/src/parser.c")));
    let (_fixture, run) = reduce_llc_crash(19, &module, &["-mtriple=xcore"]);
    let reduced = run.read_file("minimized.ll");
    assert!(
        !reduced.contains(['!', '#']) && reduced.contains("alloca"),
        "{reduced}"
    );
}

#[test]
fn front_end_crash_loses_its_headers_and_stays_valid() {
    let fixture = TriageFixture::new();
    let crash = "#pragma clang __debug crash\n";
    fixture.write_file(
        "a.cpp",
        format!("#include <cstdio>\nint f() {{\n  std::puts(\"\");\n{crash}}}\n"),
    );
    let run = fixture
        .run_triage(
            &["reduce"],
            &[&find_tool("clang", 22), "-fsyntax-only", "a.cpp"],
        )
        .assert_ok();
    assert_eq!(
        read_file(fixture.path().join(run.get_text("/reducer/outputPath"))),
        crash
    );
}

/// Accepts the modules that contain all `fragments`, and requires that each one passes the verifier.
struct VerifyingTest {
    opt: String,
    fragments: &'static [&'static str],
}

impl InterestingnessTest for VerifyingTest {
    fn is_interesting(&self, input: &[u8]) -> Result<bool> {
        Ok(self.run_trial(input)?.outcome == TrialOutcome::Interesting)
    }

    fn run_trial(&self, input: &[u8]) -> Result<Trial> {
        let text = String::from_utf8_lossy(input);
        let output = assert_cmd::Command::new(&self.opt)
            .arg("-disable-output")
            .write_stdin(input)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}\n{text}",
            String::from_utf8_lossy(&output.stderr)
        );
        let function = text
            .split("define ")
            .find(|function| self.fragments.iter().all(|part| function.contains(part)));
        Ok(Trial {
            outcome: if function.is_some() {
                TrialOutcome::Interesting
            } else {
                TrialOutcome::Passed
            },
            function: function
                .and_then(|function| function.split(['@', '(']).nth(1))
                .map(String::from),
            stderr: String::new(),
        })
    }

    fn get_batch_mode(&self) -> BatchMode {
        BatchMode::PerFunction
    }

    fn run_batch(&self, _inputs: &[&[u8]]) -> Result<BatchResult> {
        unreachable!("BatchMode::PerFunction uses run_trial")
    }
}

impl IrPrinter for VerifyingTest {
    fn print_ir(&self, input: &[u8], _form: IrForm) -> Result<Option<Vec<u8>>> {
        Ok(Some(input.to_vec()))
    }
}

struct LastCheckpoint(Vec<u8>);

impl ReductionObserver for LastCheckpoint {
    fn save_checkpoint(&mut self, input: &[u8], _pass_name: &str, _size: &str) -> Result<()> {
        self.0 = input.to_vec();
        Ok(())
    }

    fn log_test(&mut self, _line: &str) -> Result<()> {
        Ok(())
    }
}

/// Reduces `module` while `opt` verifies every candidate. Returns the result's instruction count.
fn reduce_with_verifier(
    major_version: u32,
    module: &str,
    fragments: &'static [&'static str],
) -> usize {
    let test = VerifyingTest {
        opt: find_tool("opt", major_version),
        fragments,
    };
    let context = ReductionContext {
        test: &test,
        printer: &test,
        budget: &Budget::new("max-total-ms", u64::MAX, Cancellation::default()),
        hints: &ReductionHints::default(),
        limits: ReductionLimits {
            job_count: 1,
            max_iterations: None,
            max_candidates: None,
        },
    };
    let reducer = create_reducer(InputLanguage::LlvmIr);
    let mut result = LastCheckpoint(Vec::new());
    assert!(
        reducer
            .reduce(module.as_bytes(), context, &mut result)
            .error
            .is_none()
    );
    reducer.count_operations(&result.0, &test).unwrap().unwrap()
}

#[test]
fn every_candidate_with_exception_handling_is_valid() {
    let module = read_file(get_repository_path("fixtures/llvm_ir/constructs.ll"));
    let instruction_count =
        reduce_with_verifier(22, &module, &["invoke", "switch", "phi", "atomicrmw"]);
    assert!(instruction_count <= 10, "{instruction_count}");
}

#[test]
fn every_candidate_with_typed_pointers_is_valid() {
    let module = generate_module(14, 100, 5);
    let instruction_count =
        reduce_with_verifier(14, &module, &["br i1", "shufflevector", "load", "select"]);
    assert!(instruction_count <= 7, "{instruction_count}");
}
