//! What `run`, `combine`, `gate` and `report` store: no secret, and no loss of the user's files or
//! of the test verdicts.

use litguard::internals::sys::fs::copy_directory;

use crate::project::*;
use crate::support::*;

const SECRET: &str = "tok-5d1c0e9a7b3f42c8";

#[test]
fn every_command_keeps_user_files() {
    let project = Project::new();
    project.run(&["--keep-raw"], &[]).success();
    let user_paths = [
        "notes.txt",
        "html/files/notes.html",
        "raw/mine.profraw",
        "new/a/b",
    ];
    for path in user_paths {
        project.write(&format!("litguard-out/{path}"), path);
    }
    project.run(&[], &[]).success();
    project.run_litguard(&["report"]).success();
    project.run_litguard(&["gate", "--base", "main"]).success();
    project.run_litguard(&["combine", "litguard-out"]).success();
    for path in user_paths {
        assert_eq!(project.read_output_file(path), path);
    }
    assert_eq!(list_files(&project.path("litguard-out"), "raw/*").len(), 1);
}

#[test]
fn run_keeps_user_files_in_directory_of_initial_release() {
    let project = Project::new();
    let output_directory = project.path("litguard-out");
    copy_directory(
        &get_repository_path("fixtures/stored/format-1"),
        &output_directory,
    )
    .unwrap();
    project.write("litguard-out/index/notes.txt", "notes");
    project.run(&[], &[]).success();
    assert_eq!(project.read_output_file("index/notes.txt"), "notes");
    assert!(list_files(&output_directory, "**/*.backup-*").is_empty());
    assert_eq!(
        project.read_manifest()["tests"].as_array().unwrap().len(),
        2
    );
}

#[test]
fn secret_reaches_no_stored_file() {
    let project = Project::new();
    project.write(
        "test/lit.local.cfg",
        "import os\nconfig.environment['DEPLOY_TOKEN'] = os.environ['DEPLOY_TOKEN']\n",
    );
    project.write(
        "test/print.test",
        "RUN: printenv DEPLOY_TOKEN\nRUN: false\n",
    );
    project.write_script(
        "build/crash",
        "echo \"LLVM ERROR: $DEPLOY_TOKEN expired\" >&2; kill -ABRT $$",
    );
    project.write("test/crash.test", "RUN: crash %s\n");
    let parameter = format!("--param=login={SECRET}");
    create_litguard_command(&project.root)
        .env("DEPLOY_TOKEN", SECRET)
        .args(["run", "--", &get_lit_path(), &parameter, "test"])
        .assert()
        .code(1);
    for path in list_files(&project.path("litguard-out"), "**/*") {
        if path.is_file() {
            let content = String::from_utf8_lossy_owned(std::fs::read(&path).unwrap());
            assert!(
                !content.contains(SECRET),
                "{} contains the secret",
                path.display()
            );
        }
    }
    assert_contains(&project.read_output_file("junit.xml"), "***");
    assert_eq!(
        project.read_manifest()["crashes"].as_array().unwrap().len(),
        1
    );
}

#[test]
fn failed_report_keeps_verdicts_and_exits_with_3() {
    let project = Project::new();
    // A directory with the name of a report makes that report fail.
    let script = format!(
        "mkdir litguard-out/.litguard-staging/new/summary.md; {} test",
        get_lit_path()
    );
    let assert = project
        .run_litguard(&["run", "--", "sh", "-c", &script])
        .code(3);
    assert_contains(&get_stderr(&assert), "summary.md");
    assert_contains(
        &project.read_manifest()["missing"].to_string(),
        "summary.md",
    );
    assert_contains(&project.read_output_file("junit.xml"), "add.test");
    assert_eq!(
        project.list_covering_tests("calc.c:9"),
        ["calc :: add.test"]
    );
}

#[test]
fn corrupt_file_exits_with_3_in_every_command() {
    let project = Project::new();
    project.run(&[], &[]).success();
    project.edit("src/calc.c", "a + b", "b + a");
    for path in ["litguard-out/index/coverage.idx", "litguard-out/run.json"] {
        let content = std::fs::read(project.path(path)).unwrap();
        project.write(path, &content[..40]);
        for args in [
            &["gate", "--base", "main"][..],
            &["select", "--base", "main"],
            &["report"],
            &["combine", "-o", "combined", "litguard-out"],
        ] {
            project.run_litguard(args).code(3);
        }
        project.write(path, content);
    }
}

#[test]
fn verbose_logs_started_commands() {
    let project = Project::new();
    let assert = project.run(&["--verbose"], &[]).success();
    assert_contains(&get_stderr(&assert), "debug: running git ");
    assert!(!get_stderr(&project.run(&[], &[])).contains("debug:"));
}
