//! `coverage.lcov` and the mapping reader, compared with llvm-cov on generated programs.

use std::collections::BTreeSet;
use std::process::Command;

use fastrand::Rng;
use litguard::internals::coverage::index::CoverageIndex;
use litguard::internals::llvm::covmap::{Mapping, MappingError, Sections, parse_mapping};
use litguard::internals::llvm::object_file::{ObjectFile, Section};

use crate::project::{
    COVERAGE_FLAGS, Project, export_with_llvm_cov, list_files, merge_with_llvm_profdata,
};
use crate::support::{find_llvm_tool, get_repository_path, read_file, run_checked, write_file};

const HEADER: &str = "#pragma once
#define BIT(x, n) (((x) >> (n)) & 1)
#define EITHER(x) (BIT(x, 1) || BIT(x, 2))
#define BUMP(x) do { if (EITHER(x)) \\\n  x += 3; } while (0)
#define LEAVE(x) if (BIT(x, 4) && BIT(x, 0)) return x
template <class T> T twice(T x) {
  if (sizeof(T) > 4 && x > 3)
    return x;
  return x > 9 ? x : x + x;
}
inline unsigned unused(unsigned x) { return x ? 1 : 2; }
inline unsigned shared(unsigned x) { return x % 3 ? x : 1; }
unsigned in_library(unsigned x);
";

fn generate_condition(random: &mut Rng) -> String {
    match random.u8(..7) {
        0 => format!(
            "{} &&\n {}",
            generate_condition(random),
            generate_condition(random)
        ),
        1 => format!(
            "({} || {})",
            generate_condition(random),
            generate_condition(random)
        ),
        2 => "EITHER(x)".into(),
        3 => ["1", "0"][random.usize(..2)].into(),
        _ => format!("x % {} == 1", random.u8(2..6)),
    }
}

fn generate_block(random: &mut Rng, depth: u32) -> String {
    let generate_statement = |_| {
        let separator = [" ", "\n", "\n\n", " // note\n", "\n/* a\n b */ "][random.usize(..5)];
        let text = match random.u8(..if depth == 0 { 6 } else { 13 }) {
            0 => "BUMP(x);".into(),
            1 => "LEAVE(x);".into(),
            2 => format!(
                "x += twice<{}>(x % 16);",
                ["int", "long", "short"][random.usize(..3)]
            ),
            3 => format!("x = {} ? shared(x) : x + 7;", generate_condition(random)),
            4 => "\n#if 0\nx = 0;\n#endif\n".into(),
            5 => format!("if ({}){separator}return x;", generate_condition(random)),
            6 | 7 => format!(
                "if ({}){separator}{}{separator}else {}",
                generate_condition(random),
                generate_block(random, depth - 1),
                generate_block(random, depth - 1)
            ),
            8 => format!(
                "for (int i = 0; i < 3; i++){separator}{{ if ({}) continue; {} if ({}) break; }}",
                generate_condition(random),
                generate_block(random, depth - 1),
                generate_condition(random)
            ),
            9 => format!(
                "switch (x % 4) {{{separator}case 0: {}{separator}case 1:\n{} break;{separator}default: x++; }}",
                generate_block(random, depth - 1),
                generate_block(random, depth - 1)
            ),
            10 => format!(
                "x = [](unsigned x) -> unsigned {{{separator}{} return x; }}(x);",
                generate_block(random, depth - 1)
            ),
            11 => format!(
                "try {{ if ({}) throw 1; }}{separator}catch (int) {}",
                generate_condition(random),
                generate_block(random, depth - 1)
            ),
            _ => format!("while (x % 8 > 5){separator}x++;"),
        };
        text + separator
    };
    format!("{{{}}}", (0..3).map(generate_statement).collect::<String>())
}

fn generate_unit(random: &mut Rng, last_function: &str) -> String {
    let functions: String = (0..4)
        .map(|index| {
            format!(
                "static unsigned f{index}(unsigned x) {{\n{}\n  return x;\n}}\n",
                generate_block(random, 2)
            )
        })
        .collect();
    format!("#include \"common.h\"\n{functions}{last_function}\n")
}

/// Builds two programs and a shared library, and runs three tests.
fn run_generated_project(major: u32, seed: u64, flags: &[&str]) -> Project {
    let (project, mut random) = (Project::empty(), Rng::with_seed(seed));
    let main = "int main(int n, char **) { unsigned x = n * 5; return f0(x) + f1(x + 1) + (n > 2 ? f2(x) : in_library(x)) == 12345; }\nvoid *keep = (void *)f3;";
    let in_library = "unsigned in_library(unsigned x) { return f0(x) + f1(x) + f2(x) + f3(x); }";
    let compile = |arguments: &str| {
        run_checked(
            Command::new(find_llvm_tool("clang++", major))
                .current_dir(project.path("build"))
                .args(COVERAGE_FLAGS)
                .arg("-w")
                .args(flags)
                .args(arguments.split(' ')),
        )
    };
    project.write("src/common.h", HEADER);
    project.write("src/library.cpp", generate_unit(&mut random, in_library));
    compile("-shared -fPIC ../src/library.cpp -o libgenerated.so");
    for name in ["one", "two"] {
        project.write(&format!("src/{name}.cpp"), generate_unit(&mut random, main));
        compile(&format!(
            "../src/{name}.cpp -L. -lgenerated -Wl,-rpath,$ORIGIN -o {name}"
        ));
    }
    project.write("test/a.test", "RUN: one\nRUN: two a b c\n");
    project.write("test/b.test", "RUN: one a b\nRUN: one a b c d e f\n");
    project.write("test/c.test", "RUN: two a\n");
    project.commit();
    project.run(&["--keep-raw"], &[]).success();
    project
}

/// Before release 21, llvm-cov lists the branches of one position in no fixed order. llvm-cov 14
/// also leaves `..` in paths.
fn normalize_lcov(lcov: &str, major: u32) -> Vec<String> {
    if major >= 21 {
        return lcov.lines().map(String::from).collect();
    }
    let mut lines: Vec<String> = lcov
        .replace("/build/..", "")
        .lines()
        .map(String::from)
        .collect();
    let groups = lines.chunk_by_mut(|a, b| a.starts_with("BRDA") && b.starts_with("BRDA"));
    for branches in groups.filter(|group| group.len() > 1) {
        for outcomes in branches.chunks_mut(2) {
            let fields: Vec<Vec<&str>> = outcomes
                .iter()
                .map(|line| line.split(',').collect())
                .collect();
            outcomes.fill(format!(
                "{},{},{}",
                fields[0][0], fields[0][3], fields[1][3]
            ));
        }
        branches.sort();
    }
    lines
}

#[track_caller]
fn assert_lcov_equals_llvm_cov(project: &Project, major: u32) {
    let directory = project.path("litguard-out");
    let actual = normalize_lcov(&project.read_output_file("coverage.lcov"), major);
    let expected = normalize_lcov(
        &export_with_llvm_cov(major, &directory, &directory.join("coverage.profdata")),
        major,
    );
    for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        assert_eq!(actual, expected, "clang {major}, line {index}");
    }
    assert_eq!(actual.len(), expected.len());
    assert!(actual.len() > 20);
}

#[test]
fn lcov_and_profdata_equal_llvm_for_each_clang() {
    for (major, seed) in [(14, 1), (19, 2), (22, 3), (22, 4)] {
        let project = run_generated_project(major, seed, &[]);
        assert_lcov_equals_llvm_cov(&project, major);
        let directory = project.path("litguard-out");
        let expected =
            merge_with_llvm_profdata(major, &["-sparse"], &list_files(&directory, "raw/*/*"));
        assert!(std::fs::read(directory.join("coverage.profdata")).unwrap() == expected);
    }
}

/// Returns the path and the number of each line whose count is not 0.
fn list_covered_lines(lcov: &str) -> BTreeSet<(String, u32)> {
    let mut covered_lines = BTreeSet::new();
    let mut path = "";
    for line in lcov.lines() {
        match line.split_once(':') {
            Some(("SF", value)) => path = value,
            Some(("DA", value))
                if let Some((number, count)) = value.split_once(',')
                    && count != "0" =>
            {
                covered_lines.insert((path.to_owned(), number.parse().unwrap()));
            }
            _ => {}
        }
    }
    covered_lines
}

fn list_lines_of_test(index: &CoverageIndex, test_name: &str) -> BTreeSet<(String, u32)> {
    let mut lines = BTreeSet::new();
    for file in index.files() {
        for line in index.read_coverage(file).unwrap().lines {
            let units = index.find_tests([line.tests]).unwrap();
            if units.iter().any(|unit| unit.name == test_name) {
                lines.insert((file.source.recorded_path.clone(), line.number));
            }
        }
    }
    lines
}

#[test]
fn lines_of_each_test_equal_llvm_cov_on_its_profiles() {
    let project = run_generated_project(22, 5, &[]);
    let directory = project.path("litguard-out");
    let index = CoverageIndex::open_required(&directory).unwrap();
    for test in project.read_manifest()["tests"].as_array().unwrap() {
        let name = test["name"].as_str().unwrap();
        let raw_profiles = list_files(&directory.join(test["raw"].as_str().unwrap()), "*");
        let profile = project.get_sibling_path("test.profdata");
        write_file(&profile, merge_with_llvm_profdata(22, &[], &raw_profiles));
        let expected = list_covered_lines(&export_with_llvm_cov(22, &directory, &profile));
        let actual = list_lines_of_test(&index, name);
        assert!(actual.len() > 20);
        // llvm-cov gives each `main` the counts of both. It also gives the statement after a
        // macro with a jump the count 0, here the function's last.
        let get_text = |(path, number): &(String, u32)| {
            read_file(path)
                .lines()
                .nth(*number as usize - 1)
                .unwrap()
                .to_owned()
        };
        for line in expected.difference(&actual) {
            assert!(
                get_text(line).contains("main"),
                "{name}: {line:?} is missing"
            );
        }
        for line in actual.difference(&expected) {
            assert_eq!(get_text(line), "  return x;", "{name}: {line:?} is extra");
        }
    }
}

#[test]
fn relative_and_remapped_paths_resolve_to_checkout() {
    for flag in [
        "-fcoverage-compilation-dir=.",
        "-fcoverage-compilation-dir=/elsewhere/build",
    ] {
        let project = run_generated_project(22, 6, &[flag]);
        assert_lcov_equals_llvm_cov(&project, 22);
        assert_eq!(
            project.list_covering_tests("src/one.cpp:2"),
            ["calc :: a.test", "calc :: b.test"]
        );
    }
}

const RUST_PROGRAM: &str = r#"fn larger<T: PartialOrd>(a: T, b: T) -> T {
    if a > b { a } else { b }
}

fn unused() {
    println!("never");
}

fn main() {
    let count = std::env::args().count();
    // A comment.
    match count {
        1 => println!("{}", larger(1, 2)),
        2 => println!("{}", (0..3).map(|n| larger(f64::from(n), 1.0)).sum::<f64>()),
        _ => unused(),
    }
}
"#;

#[test]
fn lcov_equals_llvm_cov_for_rustc() {
    let project = Project::empty();
    project.write("src/main.rs", RUST_PROGRAM);
    let arguments = [
        "-C",
        "instrument-coverage",
        "src/main.rs",
        "-o",
        "build/tool",
    ];
    run_checked(
        Command::new("rustc")
            .current_dir(&project.root)
            .args(arguments),
    );
    project.write("test/one.test", "RUN: tool\n");
    project.write("test/two.test", "RUN: tool x\n");
    project.run(&[], &[]).success();
    assert_lcov_equals_llvm_cov(&project, 22);
    assert_eq!(
        project.list_covering_tests("src/main.rs:14"),
        ["calc :: two.test"]
    );
    assert_eq!(
        project.list_covering_tests("--function=larger"),
        ["calc :: one.test", "calc :: two.test"]
    );
}

fn read_sections(bytes: &[u8]) -> [Vec<u8>; 3] {
    let object = ObjectFile::parse(bytes).unwrap();
    [Section::Units, Section::Functions, Section::Names]
        .map(|section| object.read_section(section).unwrap().into())
}

fn parse_sections([units, functions, names]: &[Vec<u8>; 3]) -> Result<Mapping, MappingError> {
    let sections = Sections {
        units,
        functions,
        names,
        big_endian: false,
    };
    parse_mapping(&sections, &Default::default())
}

#[test]
fn mach_o_and_coff_mappings_equal_elf() {
    let project = Project::empty();
    project.write(
        "a.c",
        "int f(int x) {\n  return x > 1 ? 2 : 3;\n}\nint g(void) { return f(1); }\n",
    );
    let read_functions = |target: &str| {
        project.run_clang(&[
            COVERAGE_FLAGS[0],
            COVERAGE_FLAGS[1],
            "-c",
            "a.c",
            "-target",
            target,
        ]);
        let object = std::fs::read(project.path("a.o")).unwrap();
        parse_sections(&read_sections(&object)).unwrap().functions
    };
    let expected = read_functions("x86_64-linux-gnu");
    assert_eq!(expected.len(), 2);
    assert_eq!(read_functions("arm64-apple-macos"), expected);
    assert_eq!(read_functions("x86_64-pc-windows-msvc"), expected);
}

#[test]
fn corrupt_mapping_is_rejected_or_valid() {
    let original =
        read_sections(&std::fs::read(get_repository_path("fixtures/mcdc/clang-18.elf")).unwrap());
    let mut random = Rng::with_seed(9);
    let mut rejected_count = 0;
    for _ in 0..1000 {
        let mut corrupt = original.clone();
        let section = &mut corrupt[random.usize(..4).min(1)];
        let offset = random.usize(..section.len());
        section[offset] = random.u8(..);
        let Ok(mapping) = parse_sections(&corrupt) else {
            rejected_count += 1;
            continue;
        };
        assert!(
            mapping
                .functions
                .iter()
                .all(|function| function.is_valid(mapping.paths.len()))
        );
    }
    assert!(rejected_count > 300);
}
