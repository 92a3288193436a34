//! Snapshots of the public interface. Most of its names derive from Rust field names, so a rename
//! would change them without a compile error.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::Value;

use crate::project::*;
use crate::support::*;

const SUBCOMMANDS: [&str; 14] = [
    "run",
    "verify",
    "merge",
    "triage",
    "who",
    "gate",
    "stamp",
    "select",
    "combine",
    "report",
    "doctor",
    "github",
    "lit-plugin",
    "completions",
];

/// Returns the path of every key in `value`, sorted, one per line.
fn list_keys(value: &Value) -> String {
    fn collect_keys(value: &Value, prefix: &str, keys: &mut BTreeSet<String>) {
        match value {
            Value::Object(members) => {
                for (name, member) in members {
                    let path = format!("{prefix}.{name}");
                    collect_keys(member, &path, keys);
                    keys.insert(path);
                }
            }
            Value::Array(items) => {
                for item in items {
                    collect_keys(item, &format!("{prefix}[]"), keys);
                }
            }
            _ => {}
        }
    }
    let mut keys = BTreeSet::new();
    collect_keys(value, "", &mut keys);
    keys.iter().join("\n")
}

fn list_output_keys(project: &Project, args: &[&str]) -> String {
    list_keys(&serde_json::from_str(&get_stdout(&project.run_litguard(args))).unwrap())
}

#[test]
fn help_matches_snapshots() {
    let get_help = |args: &[&str]| {
        get_stdout(
            &create_litguard_command(&get_repository_path(""))
                .args(args)
                .assert()
                .success(),
        )
    };
    insta::assert_snapshot!("help", get_help(&["--help"]));
    for subcommand in SUBCOMMANDS {
        insta::assert_snapshot!(
            format!("help-{subcommand}"),
            get_help(&["help", subcommand])
        );
    }
}

#[test]
fn coverage_json_keys_match_snapshots() {
    let project = Project::new();
    project.write("test/abort.test", "RUN: calc abort 1 2\n");
    project.edit("src/calc.c", "return a + b;", "return b + a;");
    project.write("corrupt.profraw", "corrupt");
    project.build(&[]);
    let lit_flags = ["--num-shards=1", "--run-shard=1"];
    project
        .run(&["--no-triage", "--keep-raw", "--base", "main"], &lit_flags)
        .code(1);

    let mut manifest = project.read_manifest();
    // The keys of these maps are data.
    manifest["tools"].take();
    manifest["source"]["uncommitted"].take();
    insta::assert_snapshot!("keys-run", list_keys(&manifest));
    for args in [
        &["gate", "--base", "main"][..],
        &["select", "--base", "main"],
        &["who", "calc.c:9"],
        &["verify", "corrupt.profraw"],
        &["doctor"],
    ] {
        let keys = list_output_keys(&project, &[args, &["--format=json"]].concat());
        insta::assert_snapshot!(format!("keys-{}", args[0]), keys);
    }
}

#[test]
fn triage_json_keys_match_snapshots() {
    let project = Project::empty();
    let input = get_repository_path("fixtures/crashes/math-expand-ctlz-index/smallest.mlir");
    let tool = find_llvm_tool("mlir-opt", 22);
    for (name, pass) in [
        ("keys-triage", "--math-expand-ops"),
        ("keys-triage-error", "--cse"),
    ] {
        let command = [tool.to_str().unwrap(), input.to_str().unwrap(), pass];
        let args = [&["triage", "--format=json", "--"][..], &command].concat();
        insta::assert_snapshot!(name, list_output_keys(&project, &args));
    }
}

#[test]
fn config_keys_match_snapshot() {
    let project = Project::empty();
    let mut keys = Vec::new();
    for (prefix, config) in [
        ("", "unknown = 1\n"),
        ("triage.", "[triage]\nunknown = 1\n"),
    ] {
        project.write("litguard.toml", config);
        let message = get_stderr(&project.run_litguard(&["report"]).code(2));
        let (_, expected) = message.split_once("expected one of").unwrap();
        keys.extend(
            expected
                .split('`')
                .skip(1)
                .step_by(2)
                .map(|key| format!("{prefix}{key}")),
        );
    }
    insta::assert_snapshot!("keys-config", keys.iter().sorted().join("\n"));
}

#[test]
fn signature_keys_match_snapshot() {
    let project = Project::empty();
    let tool = find_llvm_tool("mlir-opt", 22);
    let mut keys = Vec::new();
    for case_path in list_files(&get_repository_path("fixtures/crashes"), "*/case.json") {
        let input = case_path.with_file_name("input.mlir");
        let case = read_json(&case_path);
        // A stack overflow faults in a different frame on each run.
        if case_path
            .parent()
            .unwrap()
            .to_str()
            .unwrap()
            .ends_with("overflow")
        {
            continue;
        }
        let mut args = vec!["triage", "parse", "--format=json", "--"];
        args.extend([tool.to_str().unwrap(), input.to_str().unwrap()]);
        args.extend(
            case["args"]
                .as_array()
                .unwrap()
                .iter()
                .map(|arg| arg.as_str().unwrap()),
        );
        let result: Value =
            serde_json::from_str(&get_stdout(&project.run_litguard(&args))).unwrap();
        keys.push(
            result["crash"]["signature"]["key"]
                .as_str()
                .unwrap()
                .to_owned(),
        );
    }
    insta::assert_snapshot!("signature-keys", keys.join("\n"));
}
