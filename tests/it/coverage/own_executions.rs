//! A line is credited only with its own executions.

use std::collections::BTreeSet;

use fastrand::Rng;
use litguard::internals::coverage::model::{LineReason, LineStatus};
use litguard::internals::llvm::concurrency::detect_concurrency;

use super::support::{compile, get_line_status, read_coverage};
use crate::project::{Project, assert_contains, get_stderr};
use crate::support::read_file;

#[test]
fn main_functions_with_equal_hashes_are_distinguished() {
    let project = Project::empty();
    for name in ["first", "second"] {
        let path = format!("src/{name}.cpp");
        project.write(&path, "int main() {\n  return 0;\n}\n");
        compile(&project, 22, &[&path, "-o", &format!("build/{name}")]);
    }
    project.write("test/a.test", "RUN: first\n");
    project.run(&["--object", "build/second"], &[]).success();
    let coverage = read_coverage(&project);
    assert_eq!(
        get_line_status(&coverage["src/first.cpp"], 2),
        Some(LineStatus::Covered)
    );
    assert_eq!(
        get_line_status(&coverage["src/second.cpp"], 2),
        Some(LineStatus::Uncovered)
    );
    // llvm-cov credits both.
    assert_eq!(
        project
            .read_output_file("coverage.lcov")
            .matches("DA:2,1")
            .count(),
        2
    );
}

#[test]
fn static_functions_in_files_of_one_name_are_distinguished() {
    let project = Project::empty();
    let helper = "static int helper(int value) {\n  return value;\n}\n";
    project.write(
        "src/a/util.cpp",
        format!("{helper}int call() {{ return helper(0); }}\n"),
    );
    project.write(
        "src/b/util.cpp",
        format!("{helper}int main() {{ return helper(0); }}\n"),
    );
    compile(
        &project,
        22,
        &["src/a/util.cpp", "src/b/util.cpp", "-o", "build/tool"],
    );
    project.write("test/a.test", "RUN: tool\n");
    project.run(&[], &[]).success();
    assert!(project.list_covering_tests("src/a/util.cpp:2").is_empty());
    // The linker keeps only the first mapping.
    let output = project.run_litguard(&["who", "src/b/util.cpp:2"]).code(3);
    assert_contains(&get_stderr(&output), "rename the file or the function");
}

#[test]
fn static_function_in_shared_header_adds_up_its_copies() {
    let project = Project::empty();
    project.write(
        "src/helper.h",
        "static int helper(int value) {\n  return value;\n}\n",
    );
    project.write(
        "src/a/util.cpp",
        "#include \"../helper.h\"\nint call() { return helper(0); }\n",
    );
    project.write(
        "src/b/util.cpp",
        "#include \"../helper.h\"\nint main() { return helper(0); }\n",
    );
    compile(
        &project,
        22,
        &["src/a/util.cpp", "src/b/util.cpp", "-o", "build/tool"],
    );
    project.write("test/a.test", "RUN: tool\n");
    project.run(&[], &[]).success();
    assert_eq!(
        project.list_covering_tests("src/helper.h:2"),
        ["calc :: a.test"]
    );
}

/// Line 5 has the count `entry - then`. It runs once, while threads run line 4 often.
const THREADED_PROGRAM: &str = "#include <pthread.h>
int classify(int value) {
  if (value)
    return 1;
  return 0;
}
void *work(void *) {
  for (int index = 0; index < 5000; ++index)
    classify(1);
  return nullptr;
}
int main(int count, char **) {
  pthread_t thread;
  if (count > 1 && pthread_create(&thread, nullptr, work, nullptr) == 0)
    pthread_join(thread, nullptr);
  return classify(1) + classify(0) - 1;
}
";

/// Returns the status and the reason of line 5.
fn run_threaded_program(flags: &[&str], tests: &[&str]) -> (LineStatus, Option<LineReason>) {
    let project = Project::empty();
    project.write("src/tool.cpp", THREADED_PROGRAM);
    compile(
        &project,
        22,
        &[flags, &["src/tool.cpp", "-o", "build/tool"]].concat(),
    );
    for (index, command) in tests.iter().enumerate() {
        project.write(&format!("test/{index}.test"), format!("RUN: {command}\n"));
    }
    project.run(&[], &[]).success();
    let line = read_coverage(&project)["src/tool.cpp"].get_lines_in(5, 5)[0];
    (line.status, line.reason)
}

#[test]
fn difference_of_counters_that_may_have_raced_is_not_credited() {
    let expected = (LineStatus::Uncovered, Some(LineReason::RacedCounters));
    assert_eq!(run_threaded_program(&[], &["tool threads"]), expected);
}

#[test]
fn difference_is_credited_if_another_test_proves_it() {
    assert_eq!(
        run_threaded_program(&[], &["tool threads", "tool"]),
        (LineStatus::Covered, None)
    );
}

#[test]
fn difference_of_atomic_counters_is_credited() {
    let result = run_threaded_program(&["-fprofile-update=atomic"], &["tool threads"]);
    assert_eq!(result, (LineStatus::Covered, None));
}

#[test]
fn atomic_updates_are_recognized_in_machine_code() {
    let project = Project::empty();
    project.write(
        "a.cpp",
        "int f(int a, int b) {\n  while (a > b) a /= 2;\n  return a && b;\n}\nvoid g() {}\n",
    );
    for target in ["--target=x86_64-linux-gnu", "--target=aarch64-linux-gnu"] {
        for level in ["-O0", "-O2"] {
            for (mode, is_atomic) in [
                ("-fprofile-update=single", false),
                ("-fprofile-update=atomic", true),
            ] {
                compile(&project, 22, &[target, level, mode, "-fPIC", "-c", "a.cpp"]);
                let link = [
                    target,
                    "-fuse-ld=lld",
                    "-shared",
                    "-nostdlib",
                    "a.o",
                    "-o",
                    "a.so",
                ];
                project.run_clang(&link);
                let bytes = std::fs::read(project.path("a.so")).unwrap();
                let concurrency = detect_concurrency(&object::File::parse(&*bytes).unwrap());
                assert_eq!(
                    concurrency.has_atomic_counters, is_atomic,
                    "{target} {level} {mode}"
                );
                assert!(!concurrency.starts_threads);
            }
        }
    }
}

const TRACE_PRELUDE: &str = r#"#include <assert.h>
#include <stdio.h>
#define WHEN(condition, statement) do { if (condition) { statement; } } while (0)
#define LEAVE(x) do { if (x % 5 == 4) return; } while (0)
static void trace(int line) { printf("%d\n", line); }
"#;

/// Returns statements in which each call of `trace` has a line of its own.
fn generate_statements(random: &mut Rng, depth: u32) -> String {
    let mut text = String::new();
    for _ in 0..3 {
        let condition = format!("x % {} == {}", random.u8(2..9), random.u8(..5));
        let kind = random.u8(..if depth == 0 { 5 } else { 11 });
        let mut generate_body = || generate_statements(random, depth - 1);
        text += &match kind {
            0 => "assert(x < 100 && \"small\");\n".into(),
            1 => "LEAVE(x);\n".into(),
            2 => format!("WHEN({condition}, {{\ntrace(__LINE__);\n}});\n"),
            3 => format!("if ({condition})\nreturn;\n"),
            4 => "#if 0\ntrace(__LINE__);\n#endif\n".into(),
            5 | 6 => format!(
                "if ({condition}) {{\n{}}} else {{\n{}}}\n",
                generate_body(),
                generate_body()
            ),
            7 => format!(
                "for (int i = 0; i < x % 3; i++) {{\nif ({condition})\nbreak;\n{}}}\n",
                generate_body()
            ),
            8 => format!(
                "switch (x % 7) {{\ncase 0: {{\n{}}}\ncase 1:\ntrace(__LINE__);\nbreak;\n}}\n",
                generate_body()
            ),
            9 => format!("[&] {{\n{}}}();\n", generate_body()),
            _ => format!("if constexpr (sizeof(T) == 4) {{\n{}}}\n", generate_body()),
        };
        text += "trace(__LINE__);\n";
    }
    text
}

#[test]
fn line_is_covered_exactly_if_program_reports_executing_it() {
    for major in [14, 19, 22] {
        let mut random = Rng::with_seed(major.into());
        let mut source = String::from(TRACE_PRELUDE);
        let mut calls = String::new();
        for index in 0..8 {
            let body = generate_statements(&mut random, 2);
            source += &format!("template <class T> void f{index}(T x) {{\n{body}}}\n");
            calls += &format!(
                "f{index}<int>({}); f{index}<long>({});",
                random.u8(..60),
                random.u8(..60)
            );
        }
        source += &format!("int main() {{ {calls} }}\n");
        let project = Project::empty();
        project.write("src/tool.cpp", &source);
        compile(
            &project,
            major,
            &["-std=c++17", "src/tool.cpp", "-o", "build/tool"],
        );
        project.write("test/a.test", "RUN: tool > '%S/../build/trace'\n");
        project.run(&[], &[]).success();

        let trace = read_file(project.path("build/trace"));
        let executed: BTreeSet<u32> = trace.lines().map(|line| line.parse().unwrap()).collect();
        let coverage = &read_coverage(&project)["src/tool.cpp"];
        assert!(executed.len() > 20);
        for (_, number) in source
            .lines()
            .zip(1..)
            .filter(|(text, _)| text.starts_with("trace("))
        {
            let status = get_line_status(coverage, number);
            assert_eq!(
                status == Some(LineStatus::Covered),
                executed.contains(&number),
                "clang {major}: line {number} is {status:?} in\n{source}"
            );
        }
    }
}
