//! `combine` and `report`.

use crate::coverage::support::read_coverage;
use crate::project::{Project, assert_contains, get_stderr, get_stdout, list_files};
use crate::support::{read_json, write_file};

/// Runs each of `shard_count` shards into a directory that is named after its number.
fn run_shards(project: &Project, shard_count: u32) {
    for shard in (1..=shard_count).map(|shard| shard.to_string()) {
        let lit_arguments = [
            &format!("--num-shards={shard_count}"),
            "--run-shard",
            &shard,
        ];
        project.run(&["--out", &shard], &lit_arguments).success();
    }
}

fn list_junit_cases(xml: &[u8]) -> Vec<String> {
    let report = quick_junit::Report::deserialize_from_str(str::from_utf8(xml).unwrap()).unwrap();
    let cases = report
        .test_suites
        .iter()
        .flat_map(|suite| &suite.test_cases);
    cases.map(|case| case.name.to_string()).collect()
}

#[test]
fn combined_shards_equal_single_run() {
    let project = Project::new();
    project.write("test/zero.test", "RUN: calc divide 1 0\n");
    for name in ["a", "b"] {
        project.write(
            &format!("test/crash-{name}.test"),
            "XFAIL: *\nRUN: calc abort 0 0\n",
        );
    }
    project.commit();
    run_shards(&project, 3);
    project.run(&["--out", "single"], &[]).success();
    std::fs::remove_dir_all(project.path("build")).unwrap();
    let partial = project
        .run_litguard(&["combine", "-o", "partial", "3", "1"])
        .code(3);
    assert_contains(&get_stderr(&partial), "shard 2 of 3 is missing");
    project.run_litguard(&["combine", "partial", "2"]).success();

    let read_both = |name: &str| {
        ["single", "litguard-out"]
            .map(|directory| std::fs::read(project.path(directory).join(name)).unwrap())
    };
    for name in ["coverage.profdata", "coverage.lcov"] {
        let [single, combined] = read_both(name);
        assert!(single == combined, "{name}");
    }
    for line in 1..28 {
        let location = format!("calc.c:{line}");
        let expected = get_stdout(&project.run_litguard(&["who", "--run", "single", &location]));
        assert_eq!(
            project.list_covering_tests(&location),
            expected.lines().collect::<Vec<_>>()
        );
    }
    let [single_cases, combined_cases] = read_both("junit.xml").map(|xml| list_junit_cases(&xml));
    assert_eq!((single_cases.len(), &single_cases), (5, &combined_cases));
    let manifest = project.read_manifest();
    assert_eq!(
        manifest["coverage"],
        read_json(project.path("single/run.json"))["coverage"]
    );
    assert_eq!(manifest["crashes"].as_array().unwrap().len(), 1);
    assert_eq!(manifest["crashes"][0]["tests"].as_array().unwrap().len(), 2);
    assert_eq!(
        list_files(&project.path("litguard-out"), "crashes/*/reproducer.txt").len(),
        1
    );
}

#[test]
fn combine_rejects_repeated_shard() {
    let project = Project::new();
    run_shards(&project, 2);
    let output = project.run_litguard(&["combine", "1", "2", "1"]).code(2);
    assert_contains(&get_stderr(&output), "given twice");
}

#[test]
fn combine_rejects_shard_of_other_source() {
    let project = Project::new();
    project
        .run(&["--out", "1"], &["--num-shards=2", "--run-shard=1"])
        .success();
    project.edit("src/calc.c", "a + b", "b + a");
    project.build(&[]);
    project
        .run(&["--out", "2"], &["--num-shards=2", "--run-shard=2"])
        .success();
    let output = project.run_litguard(&["combine", "1", "2"]).code(2);
    assert_contains(&get_stderr(&output), "other source");
    assert!(!project.path("litguard-out").exists());
}

#[test]
fn combine_keeps_verdicts_if_coverage_is_corrupt() {
    let project = Project::new();
    run_shards(&project, 2);
    for name in ["1/index/coverage.idx", "1/coverage.profdata"] {
        project.write(name, "corrupt");
    }
    let output = project.run_litguard(&["combine", "1", "2"]).code(3);
    assert_contains(&get_stderr(&output), "coverage.idx is corrupt");
    assert_contains(&get_stderr(&output), "cannot write coverage.profdata");
    assert_eq!(
        project.read_manifest()["tests"].as_array().unwrap().len(),
        2
    );
    assert_contains(&project.read_output_file("junit.xml"), "add.test");
    assert_eq!(
        project.list_covering_tests("--function=divide"),
        ["calc :: divide.test"]
    );
}

#[test]
fn combine_keeps_macro_rules_without_text_of_dependency() {
    let project = Project::empty();
    write_file(
        project.get_sibling_path("sdk/sdk.h"),
        "#define WHEN(condition, body) if (condition) body\n",
    );
    project.write(
        "src/calc.c",
        "#include \"../../sdk/sdk.h\"\nint main(int count, char **arguments) {\n  WHEN(count > 1, {\n    count = 0;\n  })\n}\n",
    );
    project.write("test/a.test", "RUN: calc\n");
    project.build(&[]);
    project.run(&["--out", "1"], &[]).success();
    std::fs::remove_dir_all(project.get_sibling_path("sdk")).unwrap();
    project.run_litguard(&["combine", "1"]).success();
    assert_eq!(
        read_coverage(&project)["src/calc.c"].get_lines_in(4, 4)[0].count,
        0
    );
}

#[test]
fn shards_built_in_different_directories_share_files() {
    let project = Project::new();
    for shard in ["1", "2"] {
        project.build(&[&format!("-fcoverage-compilation-dir=/runner-{shard}")]);
        project
            .run(&["--out", shard], &["--num-shards=2", "--run-shard", shard])
            .success();
    }
    project.run_litguard(&["combine", "1", "2"]).success();
    let lcov = project.read_output_file("coverage.lcov");
    assert_eq!(lcov.matches("SF:").count(), 1);
    assert_contains(&lcov, "FNDA:1,add\nFNDA:1,divide\nFNDA:2,main");
}

#[test]
fn configured_base_gates_combined_run_and_not_shards() {
    let project = Project::new();
    project.write("litguard.toml", "base = 'main'\n");
    project.edit("src/calc.c", "by zero", "by 0");
    project.build(&[]);
    run_shards(&project, 2);
    project.run_litguard(&["combine", "1", "2"]).code(1);
    assert_eq!(
        project.read_manifest()["gate"]["files"][0]["uncovered"],
        serde_json::json!([14])
    );
}

#[test]
fn report_reproduces_reports_without_sources() {
    let project = Project::new();
    project.run(&[], &[]).success();
    let names = [
        "junit.xml",
        "summary.md",
        "coverage.lcov",
        "html/index.html",
    ];
    let expected = names.map(|name| project.read_output_file(name));
    for name in names {
        std::fs::remove_file(project.path("litguard-out").join(name)).unwrap();
    }
    std::fs::remove_dir_all(project.path("src")).unwrap();
    project.run_litguard(&["report"]).success();
    assert_eq!(names.map(|name| project.read_output_file(name)), expected);
}
