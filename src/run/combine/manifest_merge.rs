//! Merges the manifests of shards, and copies the files that they refer to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::lit::result_code::ResultCode;
use crate::store::RunDirectory;
use crate::store::crash_record::CrashRecord;
use crate::store::file_names::CRASHES_DIRECTORY;
use crate::store::manifest::{FORMAT_VERSION, RunManifest, TestRecord};
use crate::sys::fs::copy_directory;

/// The directories of raw profiles. The file names in them are unique across shards.
const PROFILE_DIRECTORIES: [&str; 3] = ["quarantine", "raw", "unmerged"];

/// Returns the merged manifest without coverage. `runs` must not be empty.
pub fn merge_manifests(runs: Vec<RunDirectory>, output_directory: &Path) -> RunManifest {
    let mut merged = RunManifest {
        format: FORMAT_VERSION,
        is_combined: true,
        command: runs[0].manifest().command.clone(),
        source: runs[0].manifest().source.clone(),
        ..RunManifest::default()
    };
    // Pairs of a shard directory and a directory below it.
    let mut copies: Vec<(PathBuf, PathBuf)> = Vec::new();
    // By signature: the record with the best reproducer, and its shard directory.
    let mut crashes = BTreeMap::<String, (CrashRecord, PathBuf)>::new();
    for run in runs {
        let shard_directory = run.path().to_owned();
        let mut manifest = run.into_manifest();
        for crash in std::mem::take(&mut manifest.crashes) {
            let best = match crashes.remove(&crash.signature) {
                Some(known) => merge_crashes(known, (crash, shard_directory.clone())),
                None => (crash, shard_directory.clone()),
            };
            crashes.insert(best.0.signature.clone(), best);
        }
        copies.extend(PROFILE_DIRECTORIES.map(|name| (shard_directory.clone(), name.into())));
        add_manifest(&mut merged, manifest);
    }
    for (mut crash, shard_directory) in crashes.into_values() {
        copies.push((
            shard_directory,
            Path::new(CRASHES_DIRECTORY).join(&crash.id),
        ));
        sort_and_deduplicate(&mut crash.tests);
        merged.crashes.push(crash);
    }
    for (shard_directory, name) in copies {
        let source = shard_directory.join(&name);
        if let Err(error) = copy_directory(&source, &output_directory.join(name)) {
            merged
                .missing
                .push(format!("cannot copy {}: {error:#}", source.display()));
        }
    }
    remove_redundant_exclusions(&mut merged.tests);
    merged.tests.sort_by(|a, b| a.name.cmp(&b.name));
    sort_and_deduplicate(&mut merged.shards);
    sort_and_deduplicate(&mut merged.binaries);
    sort_and_deduplicate(&mut merged.profile_losses);
    sort_and_deduplicate(&mut merged.missing);
    sort_and_deduplicate(&mut merged.notes);
    merged
}

fn add_manifest(merged: &mut RunManifest, shard: RunManifest) {
    merged.source.merge_from(&shard.source);
    let suite_indexes: Vec<usize> = shard
        .suites
        .into_iter()
        .map(|suite| merged.add_suite(suite))
        .collect();
    merged
        .tests
        .extend(shard.tests.into_iter().map(|test| TestRecord {
            suite_index: suite_indexes[test.suite_index],
            ..test
        }));
    if merged.command_failure.is_none() {
        merged.command_failure = shard.command_failure;
    }
    merged.lit_invocations.extend(shard.lit_invocations);
    merged.seconds = merged.seconds.max(shard.seconds);
    if let Some(signal) = shard.signal {
        merged
            .missing
            .push(format!("a shard was stopped by signal {signal}"));
    }
    match (&mut merged.selection, shard.selection) {
        (Some(known), Some(selection)) => known.merge(&selection),
        (None, selection) => merged.selection = selection,
        (Some(_), None) => {}
    }
    merged.missing.extend(shard.missing);
    merged.tools.extend(shard.tools);
    merged.invocation_ids.extend(shard.invocation_ids);
    merged.shards.extend(shard.shards);
    merged.binaries.extend(shard.binaries);
    merged.profile_losses.extend(shard.profile_losses);
    merged.notes.extend(shard.notes);
}

/// Keeps the record that has a reproducer and the shorter input, with the tests of both.
fn merge_crashes(
    first: (CrashRecord, PathBuf),
    second: (CrashRecord, PathBuf),
) -> (CrashRecord, PathBuf) {
    let rank = |crash: &CrashRecord| {
        let input_size = crash.input.as_ref().map_or(usize::MAX, String::len);
        (crash.reproducer.is_none(), input_size)
    };
    let (mut best, other) = if rank(&second.0) < rank(&first.0) {
        (second, first)
    } else {
        (first, second)
    };
    best.0.tests.extend(other.0.tests);
    best
}

/// Keeps an `EXCLUDED` record only once, and only for a test that no shard ran.
fn remove_redundant_exclusions(tests: &mut Vec<TestRecord>) {
    let mut listed_names: BTreeSet<String> = tests
        .iter()
        .filter(|test| test.verdict != ResultCode::Excluded)
        .map(|test| test.name.clone())
        .collect();
    tests.retain(|test| {
        test.verdict != ResultCode::Excluded || listed_names.insert(test.name.clone())
    });
}

fn sort_and_deduplicate<T: Ord>(items: &mut Vec<T>) {
    items.sort();
    items.dedup();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_that_one_shard_ran_is_not_excluded() {
        let records = [("a", true), ("a", false), ("b", true), ("b", true)];
        let mut tests = Vec::from(records.map(|(name, is_excluded)| TestRecord {
            name: name.into(),
            verdict: if is_excluded {
                ResultCode::Excluded
            } else {
                ResultCode::Pass
            },
            ..TestRecord::default()
        }));
        remove_redundant_exclusions(&mut tests);
        let verdicts: Vec<_> = tests.into_iter().map(|test| test.verdict).collect();
        assert_eq!(verdicts, [ResultCode::Pass, ResultCode::Excluded]);
    }
}
