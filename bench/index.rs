//! Creates a checkout and an output directory of LLVM's size, and times the commands that read them.
//!
//! `cargo bench --bench index [-- SCALE]`. At scale 1 there are 60,000 tests, 20 binaries, 5,000
//! files, 2 million lines and a change to 1,000 files. No compiler is involved. The checkout stays
//! in `target/tmp/bench-index`, for `bench/pages.py`.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use fastrand::Rng;
use litguard::internals::coverage::index::{
    BinaryMetadata, CounterLayout, INDEX_PATH, IndexBuilder, SourceContent, SourceMetadata,
    TestCounters, write_index,
};
use litguard::internals::coverage::model::{TestUnit, TestUnitId};
use litguard::internals::lit::result_code::ResultCode;
use litguard::internals::llvm::covmap::{
    Counter, FunctionMapping, Mapping, PathId, Region, RegionKind,
};
use litguard::internals::llvm::profraw::FunctionRecord;
use litguard::internals::source::digest::compute_digest;
use litguard::internals::source::position::SourceRange;
use litguard::internals::store::manifest::{FORMAT_VERSION, RunManifest, SuiteRecord, TestRecord};
use litguard::internals::store::source_state::SourceState;
use litguard::internals::store::write_manifest;

const FUNCTIONS_PER_FILE: u32 = 40;
const COUNTERS_PER_FUNCTION: u32 = 3;
const BINARY_COUNT: u32 = 20;
/// The first files are in every binary, and every test executes them.
const COMMON_FILE_COUNT: u32 = 40;
const TESTS_PER_DIRECTORY: u32 = 100;
/// Ten lines, with two blocks that not every call enters.
const BODY: &str = "(int x) {\n  if (x & 1) {\n    x += 2;\n  }\n  if (x & 2) {\n    x *= 3;\n  }\n  x--;\n  return x;\n}\n";

fn create_function(file: u32, index: u32) -> FunctionMapping {
    let line = index * 10 + 1;
    let create_region = |counter_index, start, end| Region {
        kind: RegionKind::Code,
        file_id: 0,
        range: SourceRange::new(start, end),
        counter_index,
    };
    let name = format!("visit{}Op{}", encode_letters(file), encode_letters(index));
    FunctionMapping {
        name: format!("_ZN4llvm{}{name}Ei", name.len()).into(),
        name_ref: u64::from(file * FUNCTIONS_PER_FILE + index),
        hash: 1,
        paths: vec![PathId(file)],
        region_counters: (0..COUNTERS_PER_FUNCTION).map(Counter::Profile).collect(),
        regions: vec![
            create_region(0, (line, 1), (line + 9, 2)),
            create_region(1, (line + 1, 14), (line + 3, 4)),
            create_region(2, (line + 4, 14), (line + 6, 4)),
        ],
        counter_count: COUNTERS_PER_FUNCTION,
        ..FunctionMapping::default()
    }
}

/// Writes the digits of `number` as the letters `a` to `j`.
fn encode_letters(number: u32) -> String {
    let digits = number.to_string();
    digits
        .bytes()
        .map(|digit| char::from(digit - b'0' + b'a'))
        .collect()
}

fn run_git(root: &Path, arguments: &str) -> String {
    let output = Command::new("git")
        .args([
            "-c",
            "user.name=litguard bench",
            "-c",
            "user.email=bench@example.invalid",
        ])
        .args(arguments.split(' '))
        .current_dir(root)
        .output()
        .unwrap();
    assert!(output.status.success(), "git {arguments}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

fn write_file(path: &Path, text: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, text).unwrap();
}

/// Binary N contains the common files and every twentieth other file. All binaries number their
/// counters alike.
fn register_binaries(builder: &IndexBuilder, paths: &[String]) -> Vec<CounterLayout> {
    let register = |binary: u32| {
        let functions: Vec<FunctionMapping> = (0..paths.len() as u32)
            .filter(|&file| file < COMMON_FILE_COUNT || file % BINARY_COUNT == binary)
            .flat_map(|file| (0..FUNCTIONS_PER_FILE).map(move |index| create_function(file, index)))
            .collect();
        let create_record = |function: &FunctionMapping| {
            let start = function.name_ref as usize * COUNTERS_PER_FUNCTION as usize;
            FunctionRecord {
                name_ref: function.name_ref,
                hash: function.hash,
                counters: start..start + COUNTERS_PER_FUNCTION as usize,
                bitmap: 0..0,
            }
        };
        let records: Vec<_> = functions.iter().map(create_record).collect();
        let metadata = BinaryMetadata {
            path: format!("/build/tool{binary}"),
            ..BinaryMetadata::default()
        };
        let mapping = Mapping {
            paths: paths.to_vec(),
            functions,
        };
        builder
            .register_mapping(metadata, mapping)
            .bind_records(&records)
    };
    (0..BINARY_COUNT).map(register).collect()
}

/// Each test runs one binary. It executes part of the common files, of 20 files that its directory
/// shares and of 5 files of its own: about 15,000 lines.
fn record_tests(paths: &[String], test_count: u32) -> IndexBuilder {
    let builder = IndexBuilder::default();
    let layouts = register_binaries(&builder, paths);
    let file_count = paths.len() as u32;
    let counter_count = file_count * FUNCTIONS_PER_FILE * COUNTERS_PER_FUNCTION;
    let mut totals = vec![vec![0; counter_count as usize]; layouts.len()];
    let mut test_random = Rng::with_seed(1);
    for test in 0..test_count {
        let directory = test / TESTS_PER_DIRECTORY;
        let binary = directory % BINARY_COUNT;
        let mut directory_random = Rng::with_seed(directory.into());
        let mut files: Vec<u32> = (0..COMMON_FILE_COUNT).collect();
        for index in 0..25 {
            let random = if index < 20 {
                &mut directory_random
            } else {
                &mut test_random
            };
            files.push(random.u32(..file_count / BINARY_COUNT) * BINARY_COUNT + binary);
        }
        let mut counters = Vec::new();
        for function in files
            .iter()
            .flat_map(|file| file * FUNCTIONS_PER_FILE..(file + 1) * FUNCTIONS_PER_FILE)
        {
            let is_executed = [
                function % 4 != 3 || test_random.bool(),
                function % 2 == 0 && directory_random.bool(),
                function % 8 == 0 && test_random.u8(..) < 16,
            ];
            for block in (0..3).filter(|&block| is_executed[0] && is_executed[block]) {
                counters.push((function * COUNTERS_PER_FUNCTION + block as u32, 1));
            }
        }
        counters.sort();
        counters.dedup();
        for (index, _) in &counters {
            totals[binary as usize][*index as usize] += 1;
        }
        let layout = &layouts[binary as usize];
        builder.record_test(
            TestUnitId(test),
            &[TestCounters {
                layout,
                counters: &counters,
            }],
        );
    }
    for (layout, totals) in layouts.iter().zip(&totals) {
        builder.add_totals(layout, totals, &[]);
    }
    builder
}

fn create_tests(root: &Path, test_count: u32) -> Vec<TestRecord> {
    let create_test = |index: u32| {
        let path = vec![
            format!("Area{:03}", index / TESTS_PER_DIRECTORY),
            format!("regression-case-{index:05}.ll"),
        ];
        write_file(&root.join("test").join(path.join("/")), "");
        TestRecord {
            name: format!("LLVM :: {}", path.join("/")),
            path,
            verdict: ResultCode::Pass,
            profile_count: 1,
            ..TestRecord::default()
        }
    };
    (0..test_count).map(create_test).collect()
}

/// Commits the sources on `main`, and a change to every fifth file on `topic`.
fn create_sources(root: &Path, paths: &[String]) -> BTreeMap<String, SourceContent> {
    let format_file = |changed_body: &str| {
        (0..FUNCTIONS_PER_FILE)
            .map(|index| {
                format!(
                    "int f{index}{}",
                    if index == 7 { changed_body } else { BODY }
                )
            })
            .collect::<String>()
    };
    for path in paths {
        write_file(&root.join(path), &format_file(BODY));
    }
    write_file(&root.join(".gitignore"), "litguard-out\n");
    for arguments in [
        "init -q -b main",
        "add -A",
        "commit -q -m Base",
        "checkout -q -b topic",
    ] {
        run_git(root, arguments);
    }
    for path in paths.iter().step_by(5) {
        write_file(
            &root.join(path),
            &format_file(&BODY.replace("x--", "x -= 1")),
        );
    }
    run_git(root, "commit -q -a -m Change");
    let read_source = |path: &String| {
        let text = std::fs::read_to_string(root.join(path)).unwrap();
        let metadata = SourceMetadata {
            recorded_path: path.clone(),
            path: path.clone(),
            is_in_project: true,
            digest: compute_digest(text.as_bytes()),
            is_stale: false,
        };
        (
            path.clone(),
            SourceContent {
                metadata,
                text: Some(text),
            },
        )
    };
    paths.iter().map(read_source).collect()
}

fn print_duration(label: &str, duration: Duration) {
    println!("{label:50} {:8.3} s", duration.as_secs_f64());
}

/// Prints the median wall time of `round_count` runs.
fn time_command(root: &Path, command: &str, round_count: usize) {
    let run_once = |_| {
        let start = Instant::now();
        let output = Command::new(env!("CARGO_BIN_EXE_litguard"))
            .args(command.split(' '))
            .current_dir(root)
            .stdout(Stdio::null())
            .output()
            .unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(
            matches!(output.status.code(), Some(0 | 1)),
            "{command}: {errors}"
        );
        start.elapsed()
    };
    let mut durations: Vec<_> = (0..round_count).map(run_once).collect();
    durations.sort();
    print_duration(command, durations[round_count / 2]);
}

fn main() {
    let scale = std::env::args()
        .find_map(|argument| argument.parse().ok())
        .unwrap_or(1.0);
    let (file_count, test_count) = ((5000.0 * scale) as u32, (60_000.0 * scale) as u32);
    let root = &Path::new(env!("CARGO_TARGET_TMPDIR")).join("bench-index");
    if root.exists() {
        std::fs::remove_dir_all(root).unwrap();
    }
    std::fs::create_dir_all(root).unwrap();
    let root = &root.canonicalize().unwrap();
    let output_directory = root.join("litguard-out");
    let paths: Vec<String> = (0..file_count)
        .map(|file| format!("lib/part{}/file{file}.cpp", file / 50))
        .collect();
    let tests = create_tests(root, test_count);
    let sources = create_sources(root, &paths);

    let start = Instant::now();
    let builder = record_tests(&paths, test_count);
    print_duration("generating and recording the counters", start.elapsed());

    let start = Instant::now();
    let units = tests.iter().map(|test| TestUnit {
        name: test.name.clone(),
        members: Vec::new(),
    });
    let summary = write_index(&output_directory, builder, units.collect(), &sources).unwrap();
    let megabytes = output_directory.join(INDEX_PATH).metadata().unwrap().len() as f64 / 1e6;
    let line_count = summary.totals.lines.total;
    print_duration(
        &format!("writing the index: {line_count} lines, {megabytes:.1} MB"),
        start.elapsed(),
    );

    let manifest = RunManifest {
        format: FORMAT_VERSION,
        tools: [("litguard".into(), env!("CARGO_PKG_VERSION").into())].into(),
        source: SourceState {
            root: root.to_string_lossy().into(),
            revision: Some(run_git(root, "rev-parse HEAD")),
            ..SourceState::default()
        },
        suites: vec![SuiteRecord {
            name: "LLVM".into(),
            source_root: "test".into(),
            discovery_root: "test".into(),
            suffixes: [".ll".into()].into(),
        }],
        tests,
        coverage: Some(summary.totals),
        ..RunManifest::default()
    };
    write_manifest(&output_directory, &manifest).unwrap();
    for command in [
        "who lib/part0/file1.cpp:2",
        "who file77.cpp:1-400",
        "who --function llvm::visithhOpd",
        "gate --base main",
        "select --base main",
    ] {
        time_command(root, command, 5);
    }
    time_command(root, "report", 1);
}
