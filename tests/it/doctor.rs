//! `litguard doctor`, with real toolchains that are and are not compatible.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::example::create_search_path;
use crate::project::{COVERAGE_FLAGS, assert_contains};
use crate::support::{
    create_litguard_command, create_temp_directory, find_llvm_tool, run_checked, write_file,
    write_script,
};

struct Diagnosis {
    exit_status: i32,
    checks: Vec<Value>,
}

impl Diagnosis {
    #[track_caller]
    fn assert_check(&self, name: &str, expected_health: &str, expected_text: &str) {
        let check = self
            .checks
            .iter()
            .find(|check| check["name"] == name)
            .unwrap();
        assert_eq!(check["health"], expected_health, "{check}");
        assert_contains(&check.to_string(), expected_text);
    }
}

fn create_doctor_command(directory: &Path, clang_major: u32) -> assert_cmd::Command {
    let mut command = create_litguard_command(directory);
    command
        .args(["doctor", "--format=json"])
        .env("CC", find_llvm_tool("clang", clang_major));
    command.env("PATH", create_search_path());
    command
}

fn run_doctor(command: &mut assert_cmd::Command) -> Diagnosis {
    let output = command.output().unwrap();
    let checks = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    Diagnosis {
        exit_status: output.status.code().unwrap(),
        checks,
    }
}

fn write_wrapper(path: &Path, tool: &Path, extra_flags: &str) {
    write_script(
        path,
        &format!("exec '{}' {extra_flags} \"$@\"", tool.display()),
    );
}

#[test]
fn outdated_tools_are_reported_with_compatible_replacements() {
    let directory = create_temp_directory();
    for name in ["llvm-profdata", "llvm-cov"] {
        write_wrapper(
            &directory.path().join("b é/bin").join(name),
            &find_llvm_tool(name, 14),
            "",
        );
    }
    let diagnosis = run_doctor(create_doctor_command(directory.path(), 22).arg("--build=b é"));
    assert_eq!(diagnosis.exit_status, 0);
    for name in ["llvm-profdata", "llvm-cov"] {
        diagnosis.assert_check(name, "warning", "cannot read the output of clang");
        diagnosis.assert_check(name, "warning", find_llvm_tool(name, 22).to_str().unwrap());
    }
    diagnosis.assert_check("llvm-symbolizer", "ok", "reads the output of clang");
    diagnosis.assert_check("flags", "ok", "-mllvm -profile-correlate=binary");
}

#[test]
fn incompatible_configured_tool_is_an_error() {
    let directory = create_temp_directory();
    let mut command = create_doctor_command(directory.path(), 22);
    let diagnosis = run_doctor(command.env(
        "LITGUARD_LLVM_PROFDATA",
        find_llvm_tool("llvm-profdata", 14),
    ));
    assert_eq!(diagnosis.exit_status, 2);
    diagnosis.assert_check("llvm-profdata", "error", "set llvm-profdata to");
    diagnosis.assert_check("llvm-cov", "ok", "reads the output of clang");
}

#[test]
fn counters_only_flag_is_not_recommended_for_old_clang() {
    let directory = create_temp_directory();
    let diagnosis = run_doctor(&mut create_doctor_command(directory.path(), 14));
    diagnosis.assert_check("flags", "ok", r#""advice":null"#);
}

#[test]
fn rustc_needs_no_matching_llvm_profdata() {
    let directory = create_temp_directory();
    let diagnosis = run_doctor(create_doctor_command(directory.path(), 22).arg("--cc=rustc"));
    assert_eq!(diagnosis.exit_status, 0, "{:#?}", diagnosis.checks);
    diagnosis.assert_check("rustc", "ok", "writes raw version");
}

#[test]
fn tool_is_found_in_rustc_sysroot() {
    let directory = create_temp_directory();
    // rustup's llvm-tools component is optional, so the sysroot is a mock.
    let target_directory = directory.path().join("sysroot/lib/rustlib/host");
    let sysroot_tool = write_script(
        &target_directory.join("bin/llvm-profdata"),
        "echo LLVM version 99",
    );
    let rustc = directory.path().join("bin/rustc");
    let real_rustc =
        litguard::internals::toolchain::locator::resolve_program(Path::new("rustc")).unwrap();
    let script = format!(
        "[ \"$1\" = --print ] || exec '{}' \"$@\"\necho '{}/lib'",
        real_rustc.display(),
        target_directory.display()
    );
    write_script(&rustc, &script);
    let mut command = create_doctor_command(directory.path(), 22);
    let diagnosis = run_doctor(command.arg("--cc").arg(&rustc));
    diagnosis.assert_check("llvm-profdata", "ok", &sysroot_tool);
}

#[test]
fn threaded_binary_without_atomic_counters_is_reported() {
    let directory = create_temp_directory();
    let source = "#include <pthread.h>\nvoid *run(void *p) { return p; }\n\
                  int main(void) { pthread_t t; return pthread_create(&t, 0, run, 0); }\n";
    write_file(directory.path().join("build/bin/main.c"), source);
    for (name, update_mode) in [("racy", "single"), ("safe", "atomic")] {
        let mut clang = Command::new(find_llvm_tool("clang", 22));
        clang
            .args(COVERAGE_FLAGS)
            .arg(format!("-fprofile-update={update_mode}"))
            .args(["main.c", "-o", name]);
        run_checked(clang.current_dir(directory.path().join("build/bin")));
    }
    let diagnosis = run_doctor(create_doctor_command(directory.path(), 22).arg("--build=build"));
    diagnosis.assert_check("threads", "warning", "counters in racy\"");
    diagnosis.assert_check("threads", "warning", "-fprofile-update=atomic");
}

#[test]
fn clang_without_profile_runtime_is_an_error() {
    let directory = create_temp_directory();
    write_wrapper(
        &directory.path().join("clang"),
        &find_llvm_tool("clang", 19),
        "-resource-dir=/absent",
    );
    let diagnosis = run_doctor(create_doctor_command(directory.path(), 22).arg("--cc=./clang"));
    assert_eq!(diagnosis.exit_status, 2);
    diagnosis.assert_check("clang", "error", "install compiler-rt");
}

#[test]
fn outdated_lit_and_missing_temp_directory_are_errors() {
    let directory = create_temp_directory();
    write_script(
        &directory.path().join("build/bin/llvm-lit"),
        "echo lit 13.0.1",
    );
    let mut command = create_doctor_command(directory.path(), 22);
    let diagnosis = run_doctor(
        command
            .arg("--build=build")
            .env("TMPDIR", directory.path().join("absent")),
    );
    assert_eq!(diagnosis.exit_status, 2);
    diagnosis.assert_check("lit", "error", "needs lit 14 or newer");
    diagnosis.assert_check("TMPDIR", "error", "set TMPDIR");
}
