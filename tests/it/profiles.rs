//! `verify`, `merge` and the `.profdata` writer, with llvm-profdata as the oracle.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use assert_cmd::assert::Assert;
use litguard::internals::coverage::profile::{MetadataCache, ReadScope};
use litguard::internals::llvm::name_table::{NameCache, compute_name_ref};
use litguard::internals::llvm::profdata::{
    self, FunctionCounts, IndexedProfile, WriteOptions, WriterVersion,
};
use litguard::internals::llvm::profraw::{self, FunctionRecord};
use litguard::internals::llvm::proftext;
use litguard::internals::source::digest::compute_digest;
use serde_json::Value;

use crate::project::*;
use crate::support::*;

/// A row of a `MANIFEST.tsv`, by column name.
type ManifestRow = BTreeMap<String, String>;

fn read_manifest(directory: &str) -> Vec<ManifestRow> {
    let text = read_file(get_repository_path(&format!(
        "fixtures/profiles/{directory}/MANIFEST.tsv"
    )));
    let mut rows = text.lines().map(|line| line.split('\t').map(String::from));
    let columns = rows.next().unwrap();
    rows.map(|row| columns.clone().zip(row).collect()).collect()
}

fn get_set_directory(set: &str) -> PathBuf {
    get_repository_path("fixtures/profiles/good").join(set)
}

fn list_profiles(set: &str) -> Vec<PathBuf> {
    list_files(&get_set_directory(set), "*.profraw")
}

fn get_invalid_profile(name: &str) -> PathBuf {
    get_repository_path("fixtures/profiles/bad").join(name)
}

fn to_str(path: &Path) -> &str {
    path.to_str().unwrap()
}

struct MergeResult {
    assert: Assert,
    output: Option<Vec<u8>>,
}

fn run_merge(flags: &[&str], inputs: &[PathBuf]) -> MergeResult {
    let directory = create_temp_directory();
    let mut command = create_litguard_command(directory.path());
    let assert = command
        .args(["merge", "-o", "out"])
        .args(flags)
        .args(inputs)
        .assert();
    MergeResult {
        assert,
        output: std::fs::read(directory.path().join("out")).ok(),
    }
}

/// Returns the output of a merge in the format of LLVM `major`.
#[track_caller]
fn merge_as(major: u32, flags: &[&str], inputs: &[PathBuf]) -> Vec<u8> {
    let tool = find_llvm_tool("llvm-profdata", major);
    let result = run_merge(
        &[flags, &["--llvm-profdata", to_str(&tool)]].concat(),
        inputs,
    );
    result.assert.success();
    result.output.unwrap()
}

#[track_caller]
fn assert_merge_equals_llvm_profdata(major: u32, flags: &[&str], inputs: &[PathBuf]) {
    let expected = merge_with_llvm_profdata(major, &[flags, &["-j=1"]].concat(), inputs);
    assert!(
        merge_as(major, flags, inputs) == expected,
        "LLVM {major}: {flags:?} {inputs:?}"
    );
}

/// Returns the invalid files that `verify` reports.
fn run_verify(flags: &[&str], inputs: &[PathBuf]) -> Vec<Value> {
    let directory = create_temp_directory();
    let mut command = create_litguard_command(directory.path());
    let assert = command
        .args(["verify", "--format", "json"])
        .args(flags)
        .args(inputs)
        .assert();
    let result: Value = serde_json::from_str(&get_stdout(&assert)).unwrap();
    let invalid_files = result["bad"].as_array().unwrap().clone();
    assert.code(i32::from(!invalid_files.is_empty()));
    invalid_files
}

#[test]
fn merge_equals_llvm_profdata_for_each_profile_kind() {
    for row in read_manifest("good") {
        let major = match row["raw_version"].as_str() {
            "8" => 14,
            "10" => 22,
            _ => continue,
        };
        let set = row["directory"].as_str();
        let binary = get_set_directory(set).join("prog.elf");
        let correlation_flags = match set {
            "v10-correlate-binary" => vec!["--binary-file", to_str(&binary)],
            "v10-correlate-debug" => vec!["--debug-info", to_str(&binary)],
            _ => Vec::new(),
        };
        for sparse_flag in [&[][..], &["-sparse"]] {
            let flags = [sparse_flag, &correlation_flags].concat();
            assert_merge_equals_llvm_profdata(major, &flags, &list_profiles(set));
        }
    }
}

#[test]
fn merge_of_version_9_equals_the_stored_output_of_llvm_18() {
    for set in ["v9-cov", "v9-mcdc"] {
        for (flags, name) in [(&[][..], "expected"), (&["-sparse"], "expected-sparse")] {
            let expected = std::fs::read(get_set_directory(set).join(format!("{name}.profdata")));
            assert!(
                run_merge(flags, &list_profiles(set)).output == expected.ok(),
                "{set} {name}"
            );
        }
    }
}

/// A profile whose names collide in each hash table, and whose functions have up to 60 hashes.
struct CollidingProfile {
    text: String,
    profile: IndexedProfile,
}

impl CollidingProfile {
    fn generate(name_count: u64) -> Self {
        let mut text = String::new();
        let mut profile = IndexedProfile::default();
        let mut state = 1u64;
        let mut next_number = || {
            state = state
                .wrapping_mul(6364136223846793005)
                .wrapping_add(1442695040888963407);
            state.rotate_left(23)
        };
        for index in 0..name_count {
            // llvm-profdata recognizes a text profile by the ASCII characters at its start.
            let prefix = if index < 200 { "size" } else { "größe" };
            let name = format!("{prefix}{}_{index}", next_number() % 1000);
            let hash_count = if index % 100 == 50 {
                60
            } else {
                1 + next_number() % 4
            };
            let count_limit = [1, 4, 100_000][index as usize % 3];
            for _ in 0..hash_count {
                let hash = next_number();
                let counters: Box<[u64]> = (0..=index % 5)
                    .map(|_| next_number() % count_limit)
                    .collect();
                write!(text, "{name}\n{hash}\n{}\n", counters.len()).unwrap();
                for count in &counters {
                    writeln!(text, "{count}").unwrap();
                }
                let function = FunctionCounts {
                    hash,
                    counters,
                    bitmap: Box::default(),
                };
                let name = name.as_bytes();
                profile.add_function(compute_name_ref(name), || name.into(), function, 1);
            }
        }
        Self { text, profile }
    }

    fn encode(&self, major: u32, is_sparse: bool) -> Vec<u8> {
        let version = WriterVersion::from_llvm_major(major).unwrap();
        profdata::encode_indexed_profile(&self.profile, WriteOptions { version, is_sparse })
    }

    fn encode_with_llvm_profdata(&self, major: u32, is_sparse: bool) -> Vec<u8> {
        let directory = create_temp_directory();
        let path = directory.path().join("input.proftext");
        write_file(&path, &self.text);
        merge_with_llvm_profdata(major, if is_sparse { &["-sparse"] } else { &[] }, &[path])
    }
}

#[test]
fn writer_equals_installed_llvm_profdata() {
    for name_count in [0, 2, 3, 47, 48, 400] {
        let profile = CollidingProfile::generate(name_count);
        for (major, is_sparse) in itertools::iproduct!([14, 19, 22], [false, true]) {
            let expected = profile.encode_with_llvm_profdata(major, is_sparse);
            let actual = profile.encode(major, is_sparse);
            assert!(
                actual == expected,
                "LLVM {major}, {name_count} names, sparse: {is_sparse}"
            );
        }
    }
}

const DIGESTS_FILE: &str = "fixtures/profiles/indexed-digests.tsv";

fn list_digests(encode: impl Fn(&CollidingProfile, u32, bool) -> Vec<u8>) -> String {
    let profile = CollidingProfile::generate(400);
    let mut table = "llvm\tdigest\tsparse_digest\n".to_owned();
    for major in WriterVersion::SUPPORTED_MAJORS {
        let [dense, sparse] = [false, true].map(|it| compute_digest(&encode(&profile, major, it)));
        writeln!(table, "{major}\t{dense}\t{sparse}").unwrap();
    }
    table
}

#[test]
fn writer_equals_the_stored_digest_of_each_llvm_release() {
    assert_eq!(
        list_digests(CollidingProfile::encode),
        read_file(get_repository_path(DIGESTS_FILE))
    );
}

#[test]
#[ignore = "rewrites a fixture, and needs llvm-profdata 14 to 22"]
fn update_indexed_digests() {
    write_file(
        get_repository_path(DIGESTS_FILE),
        list_digests(CollidingProfile::encode_with_llvm_profdata),
    );
}

#[test]
fn indexed_inputs_merge_as_in_llvm_profdata() {
    let directory = create_temp_directory();
    for major in [14, 19, 22] {
        let inputs = [100, 300].map(|name_count| {
            let path = directory.path().join(format!("{name_count}.profdata"));
            write_file(
                &path,
                CollidingProfile::generate(name_count).encode(major, false),
            );
            path
        });
        assert_merge_equals_llvm_profdata(major, &["-sparse"], &inputs);
    }
}

#[test]
fn truncated_indexed_profile_is_never_decoded() {
    let bytes = merge_with_llvm_profdata(22, &[], &list_profiles("v10-mcdc"));
    assert!(profdata::read_indexed_file(&bytes).is_some());
    for size in 0..bytes.len() {
        assert!(
            profdata::read_indexed_file(&bytes[..size]).is_none(),
            "{size} bytes"
        );
    }
}

fn group_counters_by_name(records: &[FunctionRecord], counters: &[u64]) -> BTreeMap<u64, Vec<u64>> {
    records
        .iter()
        .map(|it| (it.name_ref, counters[it.counters.clone()].to_vec()))
        .collect()
}

#[test]
fn version_11_has_the_counters_of_version_10() {
    for kind in ["cov", "mcdc", "ir-values", "vtable"] {
        let cache = MetadataCache::default();
        let mut profiles = Vec::new();
        for path in list_profiles(&format!("v11-{kind}")) {
            profiles.extend(cache.parse_bytes(std::fs::read(path).unwrap()).unwrap());
        }
        let metadata = &profiles[0].metadata;
        let mut sums = vec![0; metadata.get_layout().count_counters()];
        for profile in &profiles {
            profile.counts.counters.add_to(&mut sums);
        }
        let text = read_file(get_set_directory(&format!("v10-{kind}")).join("expected.proftext"));
        let expected = proftext::parse_text_profile(text.as_bytes()).unwrap();
        assert_eq!(
            group_counters_by_name(&metadata.read_records(), &sums),
            group_counters_by_name(&expected.records, &expected.counters),
            "{kind}"
        );
    }
}

#[test]
fn version_11_is_written_in_a_format_that_llvm_22_reads() {
    let text = merge_as(22, &["--text"], &list_profiles("v11-mcdc"));
    assert_contains(&String::from_utf8(text).unwrap(), "# Bitmap Byte Values:");
}

#[test]
fn verify_reports_the_check_of_each_invalid_file_in_any_position() {
    for row in read_manifest("bad") {
        let invalid = vec![get_invalid_profile(&row["file"])];
        let valid = list_profiles(&row["base"]);
        let mut input_lists = vec![
            [&invalid[..], &valid].concat(),
            [&valid[..], &invalid].concat(),
        ];
        match row["detectable"].as_str() {
            "alone" => input_lists.push(invalid.clone()),
            "siblings" => {}
            _ => continue,
        }
        for inputs in input_lists {
            let reported = run_verify(&[], &inputs);
            assert_eq!(reported.len(), 1, "{}: {reported:?}", row["file"]);
            assert_eq!(reported[0]["file"], to_str(&invalid[0]));
            assert_eq!(reported[0]["check"], row["check"], "{}", row["file"]);
        }
    }
}

#[test]
fn verify_rejects_both_groups_on_tie() {
    let invalid = get_invalid_profile("record-func-hash-zeroed.profraw");
    assert_eq!(
        run_verify(&[], &[invalid, list_profiles("v10-cov").remove(0)]).len(),
        2
    );
}

#[test]
fn verify_rejects_a_fifo_without_blocking() {
    let directory = create_temp_directory();
    run_checked(std::process::Command::new("mkfifo").arg(directory.path().join("a.profraw")));
    assert_eq!(
        run_verify(&[], &[directory.path().into()])[0]["kind"],
        "unreadable"
    );
}

fn list_invalid_inputs() -> Vec<PathBuf> {
    let names = [
        "names-oversized-uncompressed-size.profraw",
        "empty.profraw",
        "absent.profraw",
    ];
    names.map(get_invalid_profile).into()
}

#[test]
fn merge_reports_each_invalid_input_and_writes_nothing_by_default() {
    let result = run_merge(
        &[],
        &[list_invalid_inputs(), list_profiles("v10-cov")].concat(),
    );
    assert_eq!(result.output, None);
    let messages = get_stderr(&result.assert.code(1));
    for expected in [
        "oversized uncompressed size",
        "empty.profraw",
        "absent.profraw",
    ] {
        assert_contains(&messages, expected);
    }
}

#[test]
fn failure_mode_all_skips_invalid_inputs() {
    let inputs = [list_invalid_inputs(), list_profiles("v10-cov")].concat();
    let expected = merge_with_llvm_profdata(22, &[], &list_profiles("v10-cov"));
    assert_eq!(merge_as(22, &["-failure-mode", "all"], &inputs), expected);
}

#[test]
fn only_failure_mode_warn_succeeds_without_a_valid_input() {
    run_merge(&["--failure-mode=all"], &list_invalid_inputs())
        .assert
        .code(1);
    run_merge(&["--failure-mode=warn"], &list_invalid_inputs())
        .assert
        .success();
}

#[test]
fn lists_and_weights_work_as_in_llvm_profdata() {
    let directory = create_temp_directory();
    let [indexed, list, saved_list] =
        ["old.profdata", "list", "saved list"].map(|name| directory.path().join(name));
    write_file(
        &indexed,
        merge_with_llvm_profdata(22, &[], &list_profiles("v10-cxx")),
    );
    let profiles = list_profiles("v10-cov");
    let [first, second, third] = [0, 1, 2].map(|index| to_str(&profiles[index]));
    write_file(&list, format!("# comment\n{first}\n7,{second}\n"));
    write_file(
        &saved_list,
        format!("\u{feff}{first}\r\n\r\n  7,{second} \r\n"),
    );
    let weighted_input = format!("-weighted-input=3,{third}");
    let mut inputs = vec![indexed];
    inputs.extend(
        ["v10-twin-a", "v10-twin-b", "v10-shared"]
            .into_iter()
            .flat_map(list_profiles),
    );
    let expected =
        merge_with_llvm_profdata(22, &[&weighted_input, "-j=1", "-f", to_str(&list)], &inputs);
    for list in [&list, &saved_list] {
        assert!(merge_as(22, &[&weighted_input, "-f", to_str(list)], &inputs) == expected);
    }
}

#[test]
fn merge_of_a_directory_includes_indexed_profiles() {
    let directory = create_temp_directory();
    let profiles = list_profiles("v10-cov");
    std::fs::copy(&profiles[0], directory.path().join("a.profraw")).unwrap();
    write_file(
        directory.path().join("b.profdata"),
        merge_with_llvm_profdata(22, &[], &profiles[1..]),
    );
    assert_eq!(
        merge_as(22, &[], &[directory.path().into()]),
        merge_with_llvm_profdata(22, &[], &profiles)
    );
}

#[test]
fn repeated_merge_of_a_directory_skips_its_own_output() {
    let directory = create_temp_directory();
    std::fs::copy(
        &list_profiles("v10-cov")[0],
        directory.path().join("a.profraw"),
    )
    .unwrap();
    let merge_directory = || {
        create_litguard_command(directory.path())
            .args(["merge", "-o", "all.profdata", "."])
            .assert()
            .success();
        std::fs::read(directory.path().join("all.profdata")).unwrap()
    };
    assert_eq!(merge_directory(), merge_directory());
    assert_eq!(list_files(directory.path(), "*").len(), 2);
}

#[test]
fn merge_writes_through_a_dangling_symlink() {
    let directory = create_temp_directory();
    std::os::unix::fs::symlink("target", directory.path().join("link")).unwrap();
    let mut command = create_litguard_command(directory.path());
    command
        .args(["merge", "-o", "link"])
        .args(list_profiles("v10-cov"))
        .assert()
        .success();
    assert!(directory.path().join("link").is_symlink());
    assert!(directory.path().join("target").is_file());
}

#[test]
fn merge_accepts_mixed_raw_versions() {
    let directory = create_temp_directory();
    let indexed = directory.path().join("old.profdata");
    write_file(
        &indexed,
        merge_with_llvm_profdata(14, &[], &list_profiles("v8-weak")),
    );
    let inputs = [list_profiles("v8-weak"), list_profiles("v10-cxx")].concat();
    let expected = merge_with_llvm_profdata(
        22,
        &["--text"],
        &[vec![indexed], list_profiles("v10-cxx")].concat(),
    );
    assert_eq!(run_merge(&["--text"], &inputs).output, Some(expected));
}

#[test]
fn merge_rejects_a_configured_tool_that_is_too_old() {
    let tool = find_llvm_tool("llvm-profdata", 14);
    let result = run_merge(
        &["--llvm-profdata", to_str(&tool)],
        &list_profiles("v10-cov"),
    );
    assert_contains(&get_stderr(&result.assert.code(2)), "LLVM 19 to 22");
}

#[test]
fn merge_rejects_counters_only_profiles_without_their_binary() {
    let result = run_merge(&[], &list_profiles("v10-correlate-binary"));
    assert_eq!(result.output, None);
    assert_contains(&get_stderr(&result.assert.code(1)), "--binary-file");
}

#[test]
fn verify_rejects_a_counters_only_profile_whose_size_differs_from_its_binary() {
    let directory = create_temp_directory();
    let mut bytes = std::fs::read(&list_profiles("v10-correlate-binary")[0]).unwrap();
    // One counter fewer, in NumCounters and in the file.
    bytes[40] -= 1;
    bytes.truncate(bytes.len() - 8);
    let inputs = [directory.path().join("short.profraw")];
    write_file(&inputs[0], bytes);
    let binary = get_set_directory("v10-correlate-binary").join("prog.elf");
    assert_eq!(run_verify(&[], &inputs).len(), 0);
    assert_eq!(
        run_verify(&["--object", to_str(&binary)], &inputs)[0]["check"],
        "S2"
    );
}

#[test]
fn random_counters_up_to_the_limit_merge_as_in_llvm_profdata() {
    let mut random = fastrand::Rng::with_seed(7);
    let directory = create_temp_directory();
    for set in [
        "v10-cov",
        "v10-mcdc",
        "v10-shared",
        "v10-big-endian",
        "v10-32bit",
    ] {
        let original = std::fs::read(&list_profiles(set)[0]).unwrap();
        let profiles = profraw::parse_file(&original, &NameCache::default(), |_, _| false).unwrap();
        let layout = &profiles[0].layout;
        let encode = if layout.is_big_endian {
            u64::to_be_bytes
        } else {
            u64::to_le_bytes
        };
        let mut inputs = Vec::new();
        for index in 0..20 {
            let mut bytes = original.clone();
            for counter in bytes[layout.counters.clone()].chunks_mut(8) {
                let values = [
                    0,
                    random.u64(..1000),
                    random.u64(..=profraw::MAX_COUNTER_VALUE),
                ];
                counter.copy_from_slice(&encode(values[random.usize(..2 + index % 2)]));
            }
            bytes[layout.bitmap.clone()].fill_with(|| 1 << random.u8(..8));
            write_file(
                inputs.push_mut(directory.path().join(format!("{index}.profraw"))),
                bytes,
            );
        }
        assert_merge_equals_llvm_profdata(22, &["-sparse"], &inputs);
    }
}

#[test]
fn cached_metadata_does_not_change_the_validation_result() {
    let mut random = fastrand::Rng::with_seed(11);
    let directory = create_temp_directory();
    let path = directory.path().join("mutant");
    let mut rejected_count = 0;
    for row in read_manifest("good") {
        let original = std::fs::read(&list_profiles(&row["directory"])[0]).unwrap();
        for _ in 0..40 {
            let mut bytes = original.clone();
            let offset = random.usize(..bytes.len());
            match random.u8(..3) {
                0 => bytes.truncate(offset),
                1 => bytes[offset] ^= 1 << random.u8(..8),
                _ => bytes[offset..original.len().min(offset + 8)].fill(0xff),
            }
            write_file(&path, &bytes);
            let primed_cache = MetadataCache::default();
            primed_cache.parse_bytes(original.clone()).unwrap();
            let is_valid = MetadataCache::default().parse_bytes(bytes).is_ok();
            let cached_result =
                primed_cache.read_file(&std::fs::File::open(&path).unwrap(), ReadScope::Complete);
            assert_eq!(
                cached_result.is_ok(),
                is_valid,
                "{} at {offset}",
                row["directory"]
            );
            rejected_count += usize::from(!is_valid);
        }
    }
    assert!(
        rejected_count > 800,
        "only {rejected_count} mutants were rejected"
    );
}
