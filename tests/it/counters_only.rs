//! Builds whose profiles contain only counters, compared with the default build of the same source.

use std::path::PathBuf;
use std::process::Command;

use crate::project::*;
use crate::support::*;

const BINARY_CORRELATION: [&str; 2] = ["-mllvm", "-profile-correlate=binary"];
const DEBUG_INFO_CORRELATION: [&str; 4] =
    ["-g", "-gz=zlib", "-mllvm", "-profile-correlate=debug-info"];

/// `twice` is emitted in two translation units, and `unused` in none.
const HEADER: &str = "inline int twice(int x) {\n  return x > 9 ? 0 : 2 * x;\n}\n\
    inline int unused() {\n  return 1;\n}\nint step(int x);\nint scale(int x);\n";

/// Creates a program of two translation units that calls a shared library.
fn create_project() -> Project {
    let project = Project::empty();
    project.write("src/api.h", HEADER);
    project.write(
        "src/step.cpp",
        "#include \"api.h\"\nint step(int x) {\n  return twice(x) + 1;\n}\n",
    );
    project.write(
        "src/scale.cpp",
        "int scale(int x) {\n  if (x > 1)\n    return 3;\n  return 0;\n}\n",
    );
    project.write(
        "src/main.cpp",
        "#include \"api.h\"\nint main(int argc, char **) {\n  return step(twice(scale(argc))) > 99;\n}\n",
    );
    project.write("test/one.test", "RUN: tool\nRUN: tool\n");
    project.write("test/two.test", "RUN: tool x\n");
    project
}

fn build(project: &Project, flags: &[&str]) {
    let library = [
        "-shared",
        "-fPIC",
        "src/scale.cpp",
        "-o",
        "build/libscale.so",
    ];
    let program = [
        "src/main.cpp",
        "src/step.cpp",
        "-Lbuild",
        "-lscale",
        "-Wl,-rpath,$ORIGIN",
        "-o",
        "build/tool",
    ];
    for args in [&library[..], &program] {
        project.run_clang(&[&COVERAGE_FLAGS, flags, args].concat());
    }
}

/// Runs the program once, so that it appends the profiles of both modules to one file.
fn write_profile(project: &Project) -> PathBuf {
    let path = project.path("build/both.profraw");
    run_checked(Command::new(project.path("build/tool")).env("LLVM_PROFILE_FILE", &path));
    path
}

#[test]
fn run_gives_the_coverage_of_the_default_build() {
    let project = create_project();
    build(&project, &[]);
    project.run(&[], &[]).success();
    let expected = project.read_output_file("coverage.lcov");
    for flags in [&BINARY_CORRELATION[..], &DEBUG_INFO_CORRELATION] {
        build(&project, flags);
        project.run(&[], &[]).success();
        assert_eq!(
            project.read_output_file("coverage.lcov"),
            expected,
            "{flags:?}"
        );
        assert_eq!(
            project.list_covering_tests("src/scale.cpp:3"),
            ["calc :: two.test"]
        );
        assert_eq!(project.read_manifest()["tools"].get("llvm-profdata"), None);
    }
}

#[test]
fn run_writes_the_profdata_of_llvm_profdata() {
    let project = Project::new();
    project.build(&[&BINARY_CORRELATION[..], &["-fcoverage-mcdc"]].concat());
    project.run(&["--keep-raw"], &[]).success();
    let binary = project.path("build/calc");
    let profiles = list_files(&project.path("litguard-out/raw"), "*/*");
    let expected = merge_with_llvm_profdata(
        22,
        &["-sparse", "--binary-file", binary.to_str().unwrap()],
        &profiles,
    );
    assert!(std::fs::read(project.path("litguard-out/coverage.profdata")).unwrap() == expected);
}

#[test]
fn run_without_a_build_id_keeps_the_profiles_and_names_the_linker_flag() {
    let project = Project::new();
    project.build(&[&BINARY_CORRELATION[..], &["-Wl,--build-id=none"]].concat());
    assert_contains(
        &get_stderr(&project.run(&[], &[]).code(3)),
        "link with -Wl,--build-id",
    );
    let merge = [
        "merge",
        "--text",
        "--binary-file=build/calc",
        "litguard-out/unmerged",
    ];
    assert_contains(
        &get_stdout(&project.run_litguard(&merge).success()),
        "divide",
    );
}

#[test]
fn merge_finds_the_shared_libraries_of_the_given_binary() {
    let project = create_project();
    build(&project, &[]);
    let expected = merge_with_llvm_profdata(22, &["--text"], &[write_profile(&project)]);
    for (flags, merge_flag) in [
        (&BINARY_CORRELATION[..], "--binary-file"),
        (&DEBUG_INFO_CORRELATION, "--debug-info"),
    ] {
        build(&project, flags);
        write_profile(&project);
        let merge = [
            "merge",
            "--text",
            merge_flag,
            "build/tool",
            "build/both.profraw",
        ];
        assert_eq!(
            get_stdout(&project.run_litguard(&merge).success()).as_bytes(),
            expected,
            "{flags:?}"
        );
    }
}
