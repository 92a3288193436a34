//! The binaries and the run must belong to the source in the working tree.

use super::fixture::*;
use crate::project::*;
use crate::support::*;

/// Replaces the checkout with a newer clone that has the old build directory.
const CLONE_WITH_BUILD: &str = "rm -rf src test; git checkout -q -- .";

#[test]
fn header_edit_without_build_is_incomplete() {
    for build_system in [BuildSystem::Ninja, BuildSystem::Make, BuildSystem::Script] {
        let project = GateProject::new(build_system);
        project.build_program();
        project.edit("src/limit.h", "2", "0");
        project.run_tests();
        project.assert_incomplete(&[], "src/limit.h");
    }
}

#[test]
fn source_deleted_without_build_is_incomplete() {
    let project = GateProject::new(BuildSystem::Script);
    project.write("src/extra.c", UNTESTED_FUNCTION);
    project.configure(&["src/*.c"], "");
    project.build_program();
    project.remove_file("src/extra.c");
    project.run_tests();
    project.assert_incomplete(&[], "src/extra.c, which does not exist");
}

#[test]
fn outdated_object_in_new_binary_is_incomplete() {
    let project = GateProject::new(BuildSystem::Make);
    project.edit("build/Makefile", "-include *.d", "");
    project.build_program();
    project.edit("src/limit.h", "2", "0");
    project.remove_file("build/calc");
    project.build_and_test();
    project.assert_incomplete(&[], "src/limit.h was modified after build/0.o was built");
}

#[test]
fn test_edited_during_run_is_incomplete() {
    let project = GateProject::new(BuildSystem::Script);
    project.write(
        "test/small.test",
        "RUN: calc 1 2 3\nRUN: echo RUN: calc 1 > '%s'\n",
    );
    project.build_and_test();
    project.assert_incomplete(&[], "test/small.test changed during the run");
}

#[test]
fn changed_compiler_flags_without_build_are_incomplete() {
    let project = GateProject::new(BuildSystem::Ninja);
    project.build_program();
    project.configure(&["src/main.c"], "-DNDEBUG");
    project.run_tests();
    project.assert_incomplete(&[], "the command for build/0.o changed");
}

#[test]
fn edit_of_file_that_build_does_not_use_passes() {
    for build_system in [BuildSystem::Ninja, BuildSystem::Make] {
        let project = GateProject::new(build_system);
        project.build_program();
        project.write("src/unused.h", "enum { UNUSED };\n");
        project.run_tests();
        project.check_gate(&[], 0);
    }
}

/// The generated header is older than its input whenever its content stays the same.
#[test]
fn cmake_build_tracks_generator_input_and_configuration() {
    let project = GateProject::new(BuildSystem::Script);
    project.write("src/table.txt", "enum { SIZE = 1 };\n");
    project.edit("src/limit.h", "enum", "#include \"table.inc\"\nenum");
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)\nproject(calc C)\n\
         add_custom_command(OUTPUT table.inc DEPENDS src/table.txt VERBATIM COMMAND\n\
           ${CMAKE_COMMAND} -E copy_if_different ${CMAKE_SOURCE_DIR}/src/table.txt table.inc)\n\
         add_executable(calc src/main.c table.inc)\n\
         target_include_directories(calc PRIVATE ${CMAKE_BINARY_DIR})\n",
    );
    for generator in ["Ninja", "Unix Makefiles"] {
        project.run_shell(&format!(
            "rm -r build; cmake -B build -G '{generator}' -DCMAKE_C_COMPILER={} -DCMAKE_C_FLAGS='{}' \
             -DCMAKE_C_COMPILER_FORCED=ON; cmake --build build",
            find_llvm_tool("clang", 22).display(),
            COVERAGE_FLAGS.join(" ")
        ));
        if generator == "Ninja" {
            project.run_shell("touch src/table.txt; ninja -C build");
        }
        project.run_litguard(&["stamp", "build"]).success();
        for input in ["src/table.txt", "CMakeLists.txt"] {
            project.run_shell(&format!("cp -p {input} ../saved; touch {input}"));
            assert_contains(
                &get_stderr(&project.run_litguard(&["stamp", "build"]).code(3)),
                input,
            );
            project.run_shell(&format!("cp -p ../saved {input}"));
        }
    }
}

#[test]
fn cargo_build_tracks_only_its_own_modules() {
    let project = GateProject::new(BuildSystem::Script);
    project.write(
        "Cargo.toml",
        "[package]\nname = 'calc'\nedition = '2021'\n[workspace]\n",
    );
    project.write(
        "src/main.rs",
        "mod limit;\nfn main() { assert_eq!(limit::LIMIT, 2); }\n",
    );
    project.write("src/limit.rs", "pub const LIMIT: u32 = 2;\n");
    project.run_shell(
        "RUSTFLAGS=-Cinstrument-coverage LLVM_PROFILE_FILE=/dev/null cargo build -q --offline --target-dir build",
    );
    project.write("src/unused.rs", "");
    project.run_litguard(&["stamp", "build"]).success();
    project.edit("src/limit.rs", "2", "3");
    assert_contains(
        &get_stderr(&project.run_litguard(&["stamp", "build"]).code(3)),
        "src/limit.rs",
    );
}

#[test]
fn build_in_newer_checkout_needs_stamp() {
    let project = GateProject::new(BuildSystem::Ninja);
    project.edit_covered_line();
    project.commit();
    project.build_program();
    project.run_litguard(&["stamp", "build"]).success();
    project.run_shell(CLONE_WITH_BUILD);
    project.run_tests();
    assert_eq!(project.check_gate(&[], 0)["patch"]["covered"], 1);

    project.remove_file("build/litguard-stamp.json");
    project.run_tests();
    project.assert_incomplete(&[], "litguard stamp BUILD_DIRECTORY");
}

/// An artifact download gives the binaries the current time.
#[test]
fn stamp_of_other_commit_overrides_newer_binaries() {
    let project = GateProject::new(BuildSystem::Script);
    project.build_program();
    project.run_litguard(&["stamp", "build"]).success();
    project.edit("src/limit.h", "2", "0");
    project.run_shell("touch build/*");
    project.run_tests();
    project.assert_incomplete(
        &[],
        "build/calc was built from another version of src/limit.h",
    );
}

#[test]
fn rebuild_with_identical_binary_supersedes_stamp() {
    let project = GateProject::new(BuildSystem::Ninja);
    project.build_program();
    project.run_litguard(&["stamp", "build"]).success();
    project.wait_for_next_timestamp();
    project.edit("src/limit.h", ";", "; // A comment.");
    project.build_and_test();
    project.check_gate(&[], 0);
}

#[test]
fn edit_after_run_is_stale_only_if_it_affects_coverage() {
    let project = GateProject::new(BuildSystem::Ninja);
    project.write("test/Inputs/data.txt", "1\n");
    project.write("README.md", "calc\n");
    project.commit();
    project.add_large_test();
    project.build_and_test();
    for path in [
        "src/main.c",
        "src/limit.h",
        "test/small.test",
        "test/large.test",
        "test/lit.cfg",
        "test/Inputs/data.txt",
    ] {
        let content = read_file(project.path(path));
        project.write(path, format!("{content}\n"));
        project.assert_incomplete(&[], &format!("{path} changed after the run"));
        project.remove_file(path);
        project.assert_incomplete(&[], &format!("{path} changed after the run"));
        project.write(path, content);
    }
    project.write("README.md", "changed\n");
    project.write("test/new.test", "RUN: calc\n");
    project.commit();
    project.check_gate(&[], 0);
}

#[test]
fn git_failure_during_run_is_incomplete() {
    let project = GateProject::new(BuildSystem::Script);
    project.build_program();
    project.run_shell("mv .git/index ../index; echo corrupt > .git/index");
    project.run_tests();
    project.run_shell("mv ../index .git/index");
    project.assert_incomplete(&[], "cannot check the source of the binaries");
}

#[test]
fn missing_run_is_incomplete() {
    GateProject::new(BuildSystem::Script).assert_incomplete(&[], "is not an output directory");
}

#[test]
fn corrupt_index_is_incomplete() {
    let project = GateProject::new(BuildSystem::Script);
    project.build_and_test();
    project.write("litguard-out/index/coverage.idx", "corrupt");
    project.assert_incomplete(&[], "coverage.idx");
}

#[test]
fn single_shard_is_incomplete() {
    let project = GateProject::new(BuildSystem::Script);
    project.add_large_test();
    project.build_program();
    project
        .run(&[], &["--num-shards=2", "--run-shard=1"])
        .success();
    project.assert_incomplete(&[], "shard 2 of 2 is missing");
}

#[test]
fn run_of_format_1_is_evaluated() {
    let project = Project::new();
    project.write("src/calc.c", CALC_SOURCE.replace("a + b", "b + a"));
    project.commit();
    project.write("src/calc.c", CALC_SOURCE);
    let run = project.get_sibling_path("run");
    litguard::internals::sys::fs::copy_directory(
        &get_repository_path("fixtures/stored/format-1"),
        &run,
    )
    .unwrap();
    let gate = project.run_litguard(&["gate", "--base", "main", "--run", run.to_str().unwrap()]);
    assert_contains(&get_stdout(&gate.success()), "patch coverage 100.0% (1/1)");
}
