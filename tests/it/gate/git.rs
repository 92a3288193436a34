//! The state and the settings of the git checkout do not affect the result.

use serde_json::{Value, json};

use super::fixture::*;
use crate::project::*;
use crate::support::*;

#[track_caller]
fn assert_only_uncovered_line(result: &Value, path: &str, line: u32) {
    assert_eq!(
        result["patch"],
        json!({"covered": 0, "total": 1}),
        "{result}"
    );
    assert_eq!(result["files"][0]["path"], path);
    assert_eq!(result["files"][0]["uncovered"], json!([line]));
}

#[test]
fn diff_settings_and_renamed_file_with_special_name_keep_result() {
    let project = GateProject::new(BuildSystem::Script);
    for (name, value) in [
        ("color.ui", "always"),
        ("diff.autoRefreshIndex", "false"),
        ("diff.external", "false"),
        ("diff.interHunkContext", "9"),
        ("diff.noprefix", "true"),
        ("diff.relative", "true"),
        ("diff.renames", "false"),
    ] {
        project.run_git(&["config", name, value]);
    }
    project.write(".gitattributes", "*.c -diff\n");
    project.edit_uncovered_line();
    let path = "src/größe \"x\".c";
    project.run_git(&["mv", "src/main.c", path]);
    project.run_clang(&[
        COVERAGE_FLAGS[0],
        COVERAGE_FLAGS[1],
        path,
        "-o",
        "build/calc",
    ]);
    project.run_tests();
    project.run_shell("touch test/small.test");
    assert_only_uncovered_line(&project.check_gate(&[], 1), path, 4);
}

#[test]
fn file_name_that_is_not_utf8_is_evaluated() {
    let project = GateProject::new(BuildSystem::Script);
    project.edit_uncovered_line();
    project.run_shell(r#"git mv src/main.c "$(printf 'src/caf\351.c')""#);
    project.configure(&["src/*.c"], "");
    project.build_and_test();
    assert_only_uncovered_line(&project.check_gate(&[], 1), "src/caf\u{fffd}.c", 4);
}

#[test]
fn conversion_to_crlf_changes_no_line() {
    let project = GateProject::new(BuildSystem::Script);
    project.edit_uncovered_line();
    project.write(
        "src/main.c",
        read_file(project.path("src/main.c")).replace('\n', "\r\n"),
    );
    project.build_and_test();
    assert_only_uncovered_line(&project.check_gate(&[], 1), "src/main.c", 4);
}

#[test]
fn untracked_copy_of_deleted_file_is_rename() {
    let project = GateProject::new(BuildSystem::Script);
    project.run_shell("mv src/main.c src/moved.c");
    project.configure(&["src/moved.c"], "");
    project.build_and_test();
    assert_eq!(project.check_gate(&[], 0)["files"], json!([]));
}

#[test]
fn hook_environment_keeps_result() {
    let project = GateProject::new(BuildSystem::Script);
    project.edit_uncovered_line();
    project.build_and_test();
    let gate = create_litguard_command(&project.path("test"))
        .args([
            "gate",
            "--run",
            "../litguard-out",
            "--base",
            "main",
            "--format=json",
        ])
        .env("GIT_DIR", project.path(".git"))
        .env("GIT_INDEX_FILE", ".git/index")
        .assert()
        .code(1);
    assert_only_uncovered_line(
        &serde_json::from_str(&get_stdout(&gate)).unwrap(),
        "src/main.c",
        4,
    );
}

#[test]
fn change_inside_submodule_is_evaluated() {
    let project = GateProject::new(BuildSystem::Ninja);
    let commit_library =
        || project.run_git(&["-C", "library", "commit", "-q", "-am", "Change the library"]);
    project.write("library/library.c", UNTESTED_FUNCTION);
    project.run_shell("git init -q library; git -C library add .");
    commit_library();
    project.run_git(&["submodule", "add", "-q", "./library", "library"]);
    project.commit_base();
    project.edit("library/library.c", "* 3", "* 4");
    project.configure(&["src/main.c", "library/library.c"], "");
    project.build_and_test();
    assert_only_uncovered_line(&project.check_gate(&[], 1), "library/library.c", 2);

    commit_library();
    project.commit();
    assert_only_uncovered_line(&project.check_gate(&[], 1), "library/library.c", 2);

    project.run_shell("rm -rf library; mkdir library");
    project.assert_incomplete(&[], "submodule library changed");
}

#[test]
fn file_outside_sparse_checkout_is_incomplete_only_if_code_changed() {
    let project = GateProject::new(BuildSystem::Ninja);
    project.write("other/comment.c", "// A comment.\n");
    project.write("other/code.c", UNTESTED_FUNCTION);
    project.commit();
    project.run_git(&["sparse-checkout", "set", "src", "test"]);
    project.configure(&["src/main.c"], "");
    project.build_and_test();
    project.assert_incomplete(&[], "other/code.c changed but is not in");
    project.check_gate(&["--ignore", "code.c"], 0);
}

#[test]
fn shallow_clone_without_merge_base_is_usage_error() {
    let project = GateProject::new(BuildSystem::Script);
    project.edit_covered_line();
    project.commit();
    let url = format!("file://{}", project.root.display());
    project.run_git(&[
        "clone",
        "-q",
        "--depth=1",
        "--no-single-branch",
        &url,
        "../clone",
    ]);
    let gate = create_litguard_command(&project.get_sibling_path("clone"))
        .args(["gate", "--base", "origin/main"])
        .assert();
    assert_contains(&get_stderr(&gate.code(2)), "git fetch --unshallow");
}
