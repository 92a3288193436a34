//! The JUnit and the Cobertura report of real runs.

use std::collections::BTreeMap;
use std::process::Command;

use quick_xml::events::{BytesStart, Event};

use crate::example::{Checkout, DCE_SOURCE, create_search_path};
use crate::project::assert_contains;
use crate::support::{
    create_litguard_command, create_temp_directory, get_repository_path, read_file, read_json,
    run_checked, write_file,
};

const LIT_CONFIG: &str = r#"import lit, lit.formats
config.name = "suite"
config.suffixes = [".test"]
config.test_format = lit.formats.ShTest()
"#;
const EXTERNAL_SHELL_CONFIG: &str = r#"import lit, lit.formats
options = {"force_execute_external": True} if lit.__versioninfo__[0] >= 23 else {}
config.test_format = lit.formats.ShTest(True, **options)
"#;

/// The name, the content, and the expected parts of the failure message.
const FAILING_TESTS: [(&str, &str, [&str; 2]); 6] = [
    (
        "diff",
        "RUN: echo a > %t.a && echo 'error: b' > %t.b && diff %t.a %t.b",
        ["diff diff.test.tmp.a", "the files differ"],
    ),
    (
        "not",
        "RUN: not true",
        ["not true: ", "the command succeeded"],
    ),
    (
        "missing",
        "RUN: nosuch a | FileCheck %s\nCHECK: a",
        ["nosuch a", "command not found"],
    ),
    (
        "unresolved",
        "no commands",
        ["UNRESOLVED: ", "no 'RUN:' line"],
    ),
    (
        "xpass",
        "RUN: true\nXFAIL: *",
        ["XPASS: true: ", "expected to fail"],
    ),
    (
        "late",
        "RUN: sh -c 'echo error: early >&2'\nRUN: echo a | FileCheck %s\nCHECK: b",
        [
            "FAIL: ",
            "late.test:3:8: error: CHECK: expected string not found",
        ],
    ),
];

fn get_attribute(element: &BytesStart, name: &str) -> Option<String> {
    let attribute = element.try_get_attribute(name).unwrap()?;
    Some(
        attribute
            .normalized_value(quick_xml::XmlVersion::Implicit1_0)
            .unwrap()
            .into_owned(),
    )
}

fn visit_elements(xml: &str, mut visit: impl FnMut(&str, &BytesStart)) {
    let mut reader = quick_xml::Reader::from_str(xml);
    loop {
        match reader.read_event().unwrap() {
            Event::Start(element) | Event::Empty(element) => {
                visit(element.name().as_ref(), &element)
            }
            Event::Eof => return,
            _ => {}
        }
    }
}

fn assert_first_errors(lit_major: u32) {
    let directory = create_temp_directory();
    write_file(directory.path().join("test/lit.cfg"), LIT_CONFIG);
    write_file(
        directory.path().join("test/external/lit.local.cfg"),
        EXTERNAL_SHELL_CONFIG,
    );
    for shell in ["internal", "external"] {
        for (name, content, _) in FAILING_TESTS {
            write_file(
                directory.path().join(format!("test/{shell}/{name}.test")),
                format!("{content}\n"),
            );
        }
    }
    let lit_prefix = get_repository_path(&format!("target/tools/lit-{lit_major}"));
    let mut command = create_litguard_command(directory.path());
    command
        .env("PYTHONPATH", &lit_prefix)
        .env("PATH", create_search_path());
    command
        .args(["run", "--"])
        .arg(lit_prefix.join("bin/lit"))
        .arg("test")
        .assert()
        .code(1);

    let (mut messages, mut test_name) = (BTreeMap::new(), String::new());
    visit_elements(
        &read_file(directory.path().join("litguard-out/junit.xml")),
        |tag, element| match tag {
            "testcase" => {
                test_name = ["classname", "name"]
                    .map(|name| get_attribute(element, name).unwrap())
                    .join("/")
            }
            "failure" => drop(messages.insert(
                test_name.clone(),
                get_attribute(element, "message").unwrap(),
            )),
            _ => {}
        },
    );
    for shell in ["internal", "external"] {
        for (name, _, expected_parts) in FAILING_TESTS {
            let message = &messages[&format!("suite.{shell}/{name}.test")];
            for part in expected_parts {
                assert_contains(message, part);
            }
        }
    }
}

#[test]
fn first_error_names_command_and_reason_with_lit_14() {
    assert_first_errors(14);
}

#[test]
fn first_error_names_command_and_reason_with_lit_18() {
    assert_first_errors(18);
}

#[test]
fn first_error_names_command_and_reason_with_lit_23() {
    assert_first_errors(23);
}

/// The hit count, and the number of taken and of all branch outcomes, by path and line.
type LineTable = BTreeMap<(String, u32), [u64; 3]>;

fn parse_lcov(lcov: &str, source_root: &str) -> LineTable {
    let (mut table, mut path) = (LineTable::new(), "");
    for (key, value) in lcov.lines().filter_map(|line| line.split_once(':')) {
        let fields = Vec::from_iter(value.split(','));
        match key {
            "SF" => path = value.trim_prefix(source_root).trim_prefix('/'),
            "DA" | "BRDA" => {
                let counts = table
                    .entry((path.into(), fields[0].parse().unwrap()))
                    .or_default();
                if key == "DA" {
                    counts[0] = fields[1].parse().unwrap();
                } else {
                    counts[1] += u64::from(!["0", "-"].contains(&fields[3]));
                    counts[2] += 1;
                }
            }
            _ => {}
        }
    }
    table.retain(|(path, _), _| path.starts_with("src/"));
    table
}

fn parse_cobertura(xml: &str) -> LineTable {
    let (mut table, mut path) = (LineTable::new(), String::new());
    visit_elements(xml, |tag, element| match tag {
        "class" => path = get_attribute(element, "filename").unwrap(),
        "line" => {
            let [number, hits] =
                ["number", "hits"].map(|name| get_attribute(element, name).unwrap());
            let conditions = get_attribute(element, "condition-coverage").unwrap_or("(0/0)".into());
            let (taken, total) = conditions
                .split_once('(')
                .unwrap()
                .1
                .trim_suffix(')')
                .split_once('/')
                .unwrap();
            let counts = [hits.as_str(), taken, total].map(|count| count.parse().unwrap());
            table.insert((path.clone(), number.parse().unwrap()), counts);
        }
        _ => {}
    });
    table
}

#[test]
fn cobertura_equals_lcov_and_diff_cover_reads_it() {
    let directory = create_temp_directory();
    let checkout = Checkout::create(&directory.path().join("a & b"));
    checkout.write_file(
        "src/<é> & \"x\".c",
        "int unused(int a) { return a ? 1 : 2; }\n",
    );
    checkout.commit_all();
    checkout.add_uncovered_lines();
    checkout.build();
    checkout.run_suite(&[]).success();

    let output_directory = checkout.root.join("litguard-out");
    let source_root = read_json(output_directory.join("run.json"))["source"]["root"].clone();
    let expected = parse_lcov(
        &read_file(output_directory.join("coverage.lcov")),
        source_root.as_str().unwrap(),
    );
    assert!(expected.len() > 200);
    assert_eq!(
        parse_cobertura(&read_file(output_directory.join("coverage.cobertura.xml"))),
        expected
    );

    let mut diff_cover = Command::new(get_repository_path("target/tools/bin/diff-cover"));
    diff_cover.args([
        "litguard-out/coverage.cobertura.xml",
        "--compare-branch=main",
    ]);
    let report = run_checked(diff_cover.current_dir(&checkout.root));
    assert_contains(&report, &format!("{DCE_SOURCE} (33.3%): Missing lines 8-9"));
}
