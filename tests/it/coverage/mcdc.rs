//! MC/DC results, compared with `llvm-cov show -show-mcdc`.

use std::collections::BTreeMap;
use std::process::Command;

use itertools::Itertools;
use litguard::internals::coverage::model::OutcomeStatus;

use super::support::{compile, read_coverage};
use crate::project::Project;
use crate::support::{find_llvm_tool, get_repository_path, read_file, run_checked};

/// llvm-cov shows the decision of `EITHER` at the definition, and litguard at the invocation.
const MACRO_DEFINITION_LINE: u32 = 2;
const MACRO_INVOCATION_LINE: u32 = 17;

/// The status of each condition, by the line of its decision.
type Results = BTreeMap<u32, Vec<OutcomeStatus>>;

fn parse_llvm_cov_output(text: &str) -> Results {
    let mut results = Results::new();
    let mut decision_line = 0;
    for line in text.lines() {
        if let Some((_, position)) = line.split_once("Decision Region (") {
            decision_line = match position.split(':').next().unwrap().parse().unwrap() {
                MACRO_DEFINITION_LINE => MACRO_INVOCATION_LINE,
                number => number,
            };
            results.insert(decision_line, Vec::new());
        } else if let Some((_, result)) = line.split_once("-Pair: ") {
            results.get_mut(&decision_line).unwrap().push(match result {
                "not covered" => OutcomeStatus::Uncovered,
                "constant folded" => OutcomeStatus::Excluded,
                _ => OutcomeStatus::Covered,
            });
        }
    }
    results
}

fn read_results(project: &Project) -> Results {
    let mut results = Results::new();
    for decision in &read_coverage(project)["decisions.c"].decisions {
        let statuses = decision.conditions.iter().map(|condition| condition.status);
        results.insert(decision.range.start.line, statuses.collect());
    }
    results
}

fn create_project() -> Project {
    let project = Project::empty();
    project.write(
        "decisions.c",
        read_file(get_repository_path("fixtures/mcdc/decisions.c")),
    );
    project
}

#[test]
fn conditions_of_combined_shards_equal_llvm_cov() {
    for major in [19, 22] {
        let project = create_project();
        compile(
            &project,
            major,
            &["-fcoverage-mcdc", "-xc", "decisions.c", "-o", "build/tool"],
        );
        let mut random = fastrand::Rng::with_seed(major.into());
        for shard in ["1", "2"] {
            let inputs = (0..3).map(|_| random.u8(..64)).join(" ");
            project.write(
                &format!("test/{shard}.test"),
                format!("RUN: tool {inputs}\n"),
            );
        }
        for shard in ["1", "2"] {
            project
                .run(&["--out", shard], &["--num-shards=2", "--run-shard", shard])
                .success();
        }
        project.run_litguard(&["combine", "1", "2"]).success();
        let shown = run_checked(
            Command::new(find_llvm_tool("llvm-cov", major))
                .current_dir(&project.root)
                .args([
                    "show",
                    "-show-mcdc",
                    "-instr-profile=litguard-out/coverage.profdata",
                    "build/tool",
                ]),
        );
        let expected = parse_llvm_cov_output(&shown);
        assert_eq!(expected.len(), 12);
        assert_eq!(read_results(&project), expected, "clang {major}");
    }
}

#[test]
fn conditions_equal_llvm_cov_18() {
    let project = create_project();
    run_checked(
        Command::new("install")
            .arg(get_repository_path("fixtures/mcdc/clang-18.elf"))
            .arg(project.path("build/tool")),
    );
    project.write("test/a.test", "RUN: tool 0 3 13 22 41 60\n");
    project.run(&[], &[]).success();
    let expected = parse_llvm_cov_output(&read_file(get_repository_path(
        "fixtures/mcdc/clang-18.txt",
    )));
    assert_eq!(read_results(&project), expected);
}
