//! The output directories of each released format open completely, and corrupt ones are rejected.

use std::path::Path;
use std::process::Command;

use litguard::internals::coverage::index::container::ContainerReader;
use litguard::internals::coverage::index::{CoverageIndex, INDEX_PATH};

use crate::project::{Project, assert_contains, get_stderr, get_stdout};
use crate::support::{
    create_litguard_command, create_temp_directory, get_repository_path, read_file, read_json,
    run_checked, write_file,
};

#[track_caller]
fn run_subcommand(directory: &Path, arguments: &str) -> String {
    get_stdout(
        &create_litguard_command(directory)
            .args(arguments.split(' '))
            .assert()
            .success(),
    )
}

/// Copies each of `fixtures/stored` into a temporary directory.
fn copy_stored_runs() -> tempfile::TempDir {
    let directory = create_temp_directory();
    // The tests modify the copies, so these must not be hard links.
    run_checked(
        Command::new("cp")
            .arg("-r")
            .arg(get_repository_path("fixtures/stored/."))
            .arg(directory.path()),
    );
    directory
}

#[test]
fn every_format_answers_queries_and_writes_reports() {
    let directory = copy_stored_runs();
    let root = directory.path();
    for (name, version) in [("format-1", 1), ("format-2", 2)] {
        let reader = ContainerReader::open(&root.join(name).join(INDEX_PATH), b"litguard-idx");
        assert_eq!(reader.unwrap().version(), version);
        let expected_lcov = read_file(root.join(name).join("coverage.lcov"));
        run_subcommand(root, &format!("report --run {name}"));
        run_subcommand(root, &format!("combine -o combined {name}"));
        for run in [name, "combined"] {
            assert_eq!(
                run_subcommand(root, &format!("who --run {run} calc.c:9")),
                "calc :: add.test\n"
            );
            assert_eq!(
                read_file(root.join(run).join("coverage.lcov")),
                expected_lcov
            );
            assert_contains(
                &read_file(root.join(run).join("junit.xml")),
                "calc: SIGABRT",
            );
        }
    }
}

#[test]
fn format_1_combines_with_format_2() {
    let directory = copy_stored_runs();
    let root = directory.path();
    // The fixtures have the same source text, in two commits.
    let mut manifest = read_json(root.join("format-2/run.json"));
    manifest["source"]["revision"] =
        read_json(root.join("format-1/run.json"))["source"]["revision"].take();
    write_file(root.join("format-2/run.json"), manifest.to_string());
    run_subcommand(root, "combine -o combined format-1 format-2");
    let lcov = read_file(root.join("combined/coverage.lcov"));
    assert_eq!(lcov.matches("SF:").count(), 1);
    assert_contains(&lcov, "FNDA:2,add\n");
    assert_eq!(
        run_subcommand(root, "who --run combined calc.c:9"),
        "calc :: add.test\n"
    );
}

#[test]
fn combine_drops_text_that_format_1_stored_from_outside_project() {
    let directory = copy_stored_runs();
    let root = directory.path();
    run_subcommand(root, "combine -o combined format-1-dependency");
    let index = CoverageIndex::open_required(&root.join("combined")).unwrap();
    let has_text = |file| index.read_text(file).unwrap().is_some();
    let files: Vec<_> = index
        .files()
        .iter()
        .map(|file| (file.source.path.as_str(), has_text(file)))
        .collect();
    assert_eq!(files, [("src/main.c", true), ("/tmp/sdk/sdk.h", false)]);
}

#[test]
fn corrupt_index_is_status_3_in_every_command() {
    let project = Project::new();
    project.edit("src/calc.c", "a + b", "b + a");
    project.build(&[]);
    project.run(&[], &[]).success();
    let path = project.path("litguard-out").join(INDEX_PATH);
    let original = std::fs::read(&path).unwrap();
    let mut corrupt_blocks = original.clone();
    // The root block at the end stays valid.
    corrupt_blocks[16..original.len() / 2].fill(0xaa);
    for bytes in [&original[..original.len() / 2], &corrupt_blocks] {
        for command in [
            "who src/calc.c:9",
            "select --base main",
            "gate --base main",
            "combine -o all litguard-out",
            "report",
        ] {
            std::fs::write(&path, bytes).unwrap();
            let arguments: Vec<_> = command.split(' ').collect();
            // The run saw the edit, so `select` needs no line of the file.
            if arguments[0] == "select" && bytes.len() == original.len() {
                continue;
            }
            let output = project.run_litguard(&arguments).code(3);
            assert_contains(
                &(get_stderr(&output) + &get_stdout(&output)),
                "coverage.idx is corrupt",
            );
        }
    }
}

#[test]
fn newer_format_asks_for_upgrade() {
    let directory = copy_stored_runs();
    let path = &directory.path().join("format-2").join(INDEX_PATH);
    let mut bytes = std::fs::read(path).unwrap();
    bytes[12] = 3;
    std::fs::write(path, bytes).unwrap();
    let output = create_litguard_command(directory.path())
        .args(["who", "--run=format-2", "calc.c:9"])
        .assert()
        .code(2);
    assert_contains(&get_stderr(&output), "upgrade litguard");
}
