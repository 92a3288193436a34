//! The accounting of instrumented processes, and the profile path that each one gets.

use crate::project::*;
use crate::support::*;

/// `tool MODE [COMMAND]`
const TOOL: &str = r#"#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
__attribute__((weak)) int __llvm_profile_write_file(void);
static void *exit_thread(void *unused) { exit(0); }

int main(int argc, char **argv) {
  pthread_t thread;
  switch (argv[1][0]) {
  case 'a':
    abort();
  case 'f':
    if (!fork())
      _exit(0);
    return wait(0) < 0;
  case 'q':
    _exit(0);
  case 's':
    return system(argv[2]) != 0;
  case 't':
    pthread_create(&thread, 0, exit_thread, 0);
    pause();
  case 'k':
    __llvm_profile_write_file();
    raise(SIGKILL);
  case 'p':
    return prctl(PR_SET_DUMPABLE, 0);
  }
  return 0;
}
"#;
const ABORT_LOCATION: &str = "src/tool.c:14";
const CONTINUOUS_FLAGS: [&str; 2] = ["-mllvm", "-runtime-counter-relocation"];

fn create_project(tests: &[(&str, &str)]) -> Project {
    let project = Project::empty();
    project.write("src/tool.c", TOOL);
    build_tool(&project, "build/tool", &[]);
    for (name, line) in tests {
        project.write(&format!("test/{name}.test"), format!("RUN: {line}\n"));
    }
    project
}

fn build_tool(project: &Project, path: &str, flags: &[&str]) {
    project.run_clang(
        &[
            &COVERAGE_FLAGS,
            flags,
            &["-pthread", "src/tool.c", "-o", path],
        ]
        .concat(),
    );
}

/// Lists each loss as `TEST KIND`.
fn list_losses(project: &Project) -> Vec<String> {
    let mut losses = Vec::new();
    for loss in project.read_manifest()["lost"].as_array().unwrap() {
        let name = loss["test"]
            .as_str()
            .unwrap()
            .strip_circumfix("calc :: ", ".test")
            .unwrap();
        losses.push(format!("{name} {}", loss["kind"].as_str().unwrap()));
    }
    losses
}

fn run_without_monitor(project: &Project, lit_flag: &str) {
    create_litguard_command(&project.root)
        .args(["run", "--", &get_lit_path(), "-v", lit_flag, "test"])
        .env("LITGUARD_PROCESS_MONITOR", "false")
        .assert()
        .success();
}

#[test]
fn every_process_without_profile_is_reported() {
    let project = create_project(&[
        ("child", "tool system 'tool quit'"),
        ("complete", "tool system 'tool thread' && tool return"),
        ("direct", "tool return && tool quit"),
        ("fork", "tool fork"),
        ("uninstrumented", "true"),
        ("wrapper", "sh -c 'tool return; tool abort; true'"),
    ]);
    project.run(&[], &[]).success();
    let expected = ["child", "direct", "fork", "wrapper"].map(|name| format!("{name} no-profile"));
    assert_eq!(list_losses(&project), expected);
}

#[test]
fn empty_directory_reveals_lost_profile_without_monitor() {
    let project = create_project(&[
        ("complete", "tool return && tool return"),
        ("wrapper", "sh -c 'tool return; tool abort; true'"),
    ]);
    run_without_monitor(&project, "-Dbash=");
    assert_eq!(list_losses(&project), ["wrapper no-profile"]);
}

#[test]
fn reused_profile_credits_each_test_with_its_own_counts() {
    let project = create_project(&[
        ("a", "tool system true"),
        ("b", "tool return"),
        ("c", "tool system true"),
    ]);
    project.run(&[], &["-j1", "--order=lexical"]).success();
    assert_eq!(
        project.list_covering_tests("src/tool.c:22"),
        ["calc :: a.test", "calc :: c.test"]
    );
    assert_contains(&project.read_output_file("coverage.lcov"), "FNDA:3,main");
}

#[test]
fn truncated_write_into_reused_profile_is_corrupt() {
    let project = create_project(&[
        ("a", "tool return"),
        (
            "b",
            "sh -c 'trap \"\" XFSZ; exec prlimit --fsize=100 tool return'",
        ),
        ("c", "tool return"),
    ]);
    project.run(&[], &["-j1", "--order=lexical"]).code(3);
    assert_eq!(list_losses(&project), ["b damaged"]);
    assert_contains(&project.read_output_file("coverage.lcov"), "FNDA:2,main");
}

#[test]
fn reused_profile_of_killed_writer_is_discarded() {
    let project = create_project(&[
        ("a", "tool return"),
        ("b", "sh -c 'tool kill; true'"),
        ("c", "tool return"),
    ]);
    project.run(&[], &["-j1", "--order=lexical"]).success();
    assert_contains(
        &project.read_output_file("coverage.lcov"),
        if supports_pidfd_exit_status() {
            "FNDA:2,main"
        } else {
            "FNDA:3,main"
        },
    );
    assert_eq!(
        list_losses(&project).is_empty(),
        !supports_pidfd_exit_status()
    );
}

fn supports_pidfd_exit_status() -> bool {
    let release = read_file("/proc/sys/kernel/osrelease");
    let version: Vec<u32> = release
        .split('.')
        .take(2)
        .map(|field| field.parse().unwrap())
        .collect();
    version >= vec![6, 15]
}

/// Each test builds a program and checks for its profile. `tool` has a compiled-in path too.
fn create_project_that_builds_programs(prefix: &str) -> Project {
    let build = format!(
        "{} ../src/tool.c -pthread -fprofile-instr-generate",
        find_llvm_tool("clang", 22).display()
    );
    let project = create_project(&[
        (
            "default",
            &format!("{build} -o a.exe && {prefix} ./a.exe r && rm default.profraw && tool r"),
        ),
        (
            "named",
            &format!(
                "{build}=own.profraw -o b.exe && {prefix} ./b.exe r && rm own.profraw && tool r"
            ),
        ),
    ]);
    build_tool(
        &project,
        "build/tool",
        &["-fprofile-instr-generate=tool-%4m.profraw"],
    );
    project
}

#[test]
fn program_built_by_test_keeps_its_profile_path() {
    let project = create_project_that_builds_programs("sh -c '\"$0\" r && tool r'");
    project.run(&[], &["-v"]).success();
    assert_eq!(
        list_losses(&project),
        ["default own-name", "named own-name"]
    );
    assert_contains(&project.read_output_file("coverage.lcov"), "FNDA:4,main");
}

#[test]
fn program_built_by_test_keeps_its_profile_path_without_monitor() {
    let project = create_project_that_builds_programs("env A=1");
    for lit_flag in ["-Dbash=", "-Dbash=1"] {
        run_without_monitor(&project, lit_flag);
        assert_contains(&project.read_output_file("coverage.lcov"), "FNDA:2,main");
    }
}

#[test]
fn program_built_by_test_is_measured_on_request() {
    let clang = format!(
        "{} {}",
        find_llvm_tool("clang", 22).display(),
        COVERAGE_FLAGS.join(" ")
    );
    let line = format!("{clang} ../src/tool.c -pthread -o built && ./built return");
    let project = create_project(&[("build", &line)]);
    project
        .run(&[], &["-Dlitguard_collect_test_programs"])
        .success();
    assert_eq!(
        project.list_covering_tests("--function=main"),
        ["calc :: build.test"]
    );
}

#[test]
fn process_that_is_not_dumpable_is_measured() {
    let project = create_project(&[("a", "tool private"), ("b", "tool private")]);
    project.run(&[], &["-j1"]).success();
    assert_contains(&project.read_output_file("coverage.lcov"), "FNDA:2,main");
    assert!(list_losses(&project).is_empty());
}

/// dash handles `SIGCHLD` without `SA_RESTART`, so a suspended call could fail with `EINTR`.
#[test]
fn child_signals_do_not_interrupt_system_calls_of_shell() {
    let project = create_project(&[("signals", "dash signals.sh")]);
    project.write(
        "test/signals.sh",
        "for round in $(seq 200); do\n\
           dash -c ': & exec true' || exit 1\n\
           : & for index in 1 2 3 4 5 6 7 8; do [ -f signals.sh ] || exit 1; done\n\
         done\n",
    );
    for records_dependencies in ["false", "true"] {
        create_litguard_command(&project.root)
            .args(["run", "--", &get_lit_path(), "-v", "test"])
            .env("LITGUARD_RECORD_DEPENDENCIES", records_dependencies)
            .assert()
            .success();
    }
}

#[test]
fn copy_of_suite_tool_is_measured() {
    let project = create_project(&[("copy", "cp ../build/tool renamed && ./renamed return")]);
    project.run(&[], &[]).success();
    assert_eq!(
        project.list_covering_tests("--function=main"),
        ["calc :: copy.test"]
    );
}

#[test]
fn continuous_mode_applies_to_each_process_that_supports_it() {
    let project = create_project(&[
        ("crash", "tool system 'continuous abort' || true"),
        (
            "helper",
            "continuous system 'tool return' 2> stderr.txt && test ! -s stderr.txt",
        ),
    ]);
    build_tool(&project, "build/continuous", &CONTINUOUS_FLAGS);
    project.run(&[], &["-v"]).success();
    assert_eq!(
        project.list_covering_tests(ABORT_LOCATION),
        ["calc :: crash.test"]
    );
    assert_contains(&project.read_output_file("coverage.lcov"), "FNDA:4,main");
    assert!(list_losses(&project).is_empty());
}

#[test]
fn gcov_build_is_diagnosed() {
    let project = create_project(&[("a", "tool return")]);
    project.run_clang(&["--coverage", "-pthread", "src/tool.c", "-o", "build/tool"]);
    let message = get_stderr(&project.run(&[], &[]).success());
    assert_contains(&message, "--coverage");
    assert_contains(&message, "-fprofile-instr-generate");
}
