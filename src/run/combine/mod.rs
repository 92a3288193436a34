//! Merges the output directories of shards. Line counts do not add up, so it adds the counters and
//! evaluates the lines again.

mod manifest_merge;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use manifest_merge::merge_manifests;

use crate::coverage::index::{CoverageIndex, IndexBuilder, MergedSources, write_index};
use crate::coverage::model::{TestUnit, TestUnitId};
use crate::coverage::profile::{PROFDATA_FILE, ProfdataMerger, combine_indexed_profiles};
use crate::store::RunDirectory;
use crate::store::manifest::RunManifest;
use crate::sys::cancellation::Cancellation;
use crate::sys::error::is_incomplete_data;
use crate::sys::progress::Progress;

/// Writes the merged coverage of `shard_directories` into `output_directory`, and returns the merged
/// manifest. Coverage that cannot be merged makes it incomplete, and does not discard the verdicts.
pub fn combine(
    shard_directories: &[PathBuf],
    output_directory: &Path,
    merger: &ProfdataMerger,
    cancellation: &Cancellation,
    progress: &dyn Progress,
) -> Result<RunManifest> {
    let runs: Vec<RunDirectory> = shard_directories
        .iter()
        .map(|directory| RunDirectory::open(directory))
        .collect::<Result<_>>()?;
    check_compatibility(&runs)?;
    let (profdata_result, index_result) = std::thread::scope(|scope| {
        let profdata_thread = scope.spawn(|| merge_profdata(&runs, output_directory, merger));
        let index_result = merge_indexes(&runs, cancellation, progress);
        let profdata_result = profdata_thread.join().expect("merging does not panic");
        (profdata_result, index_result)
    });
    let mut merged_index = index_result?;
    let mut manifest = merge_manifests(runs, output_directory);
    if let Err(error) = profdata_result {
        manifest
            .missing
            .push(format!("cannot write {PROFDATA_FILE}: {error:#}"));
    }
    manifest.missing.append(&mut merged_index.missing);
    if !merged_index.builder.is_empty() {
        let MergedIndex {
            builder,
            test_units,
            sources,
            ..
        } = merged_index;
        match write_index(output_directory, builder, test_units, sources.files()) {
            Ok(summary) => {
                manifest.coverage = Some(summary.totals);
                manifest.mismatched_functions = summary.mismatched;
            }
            Err(error) => manifest
                .missing
                .push(format!("cannot write the index: {error:#}")),
        }
    }
    Ok(manifest)
}

/// Rejects runs that are not distinct parts of one test run.
fn check_compatibility(runs: &[RunDirectory]) -> Result<()> {
    let mut shard_paths = BTreeMap::new();
    let mut invocation_paths = BTreeMap::new();
    let mut shard_counts = BTreeMap::new();
    for run in runs {
        let path = run.path().display();
        let (source, first_source) = (&run.manifest().source, &runs[0].manifest().source);
        ensure!(
            source.revision == first_source.revision
                && source.uncommitted == first_source.uncommitted,
            "{path} was made from other source than {}; combine only the shards of one commit",
            runs[0].path().display()
        );
        // A run that starts lit twice can list one shard twice.
        for shard in run.manifest().shards.iter().collect::<BTreeSet<_>>() {
            if let Some(other_path) = shard_paths.insert(shard, run.path()) {
                bail!(
                    "shard {} of {} is given twice, in {} and {path}; give each shard once",
                    shard.index,
                    shard.total,
                    other_path.display()
                );
            }
            let shard_count = *shard_counts
                .entry(&shard.test_set_digest)
                .or_insert(shard.total);
            ensure!(
                shard_count == shard.total,
                "the same tests are split into {} shards in {path} and into {shard_count} in another \
                 run; give the shards of one split",
                shard.total
            );
        }
        for id in &run.manifest().invocation_ids {
            if let Some(other_path) = invocation_paths.insert(id, run.path()) {
                bail!(
                    "the same run is given twice, in {} and {path}; give each shard once",
                    other_path.display()
                );
            }
        }
    }
    Ok(())
}

fn merge_profdata(
    runs: &[RunDirectory],
    output_directory: &Path,
    merger: &ProfdataMerger,
) -> Result<()> {
    let mut inputs = Vec::new();
    for run in runs {
        let path = run.path().join(PROFDATA_FILE);
        if path.exists() {
            inputs.push(path);
        } else if run
            .manifest()
            .tests
            .iter()
            .any(|test| test.profile_count > 0)
        {
            bail!("{} is missing", path.display());
        }
    }
    if inputs.is_empty() {
        return Ok(());
    }
    combine_indexed_profiles(&inputs, &output_directory.join(PROFDATA_FILE), merger)
}

#[derive(Default)]
struct MergedIndex {
    builder: IndexBuilder,
    /// Sorted.
    test_units: Vec<TestUnit>,
    sources: MergedSources,
    /// A reason for each shard whose index is corrupt or missing.
    missing: Vec<String>,
}

fn merge_indexes(
    runs: &[RunDirectory],
    cancellation: &Cancellation,
    progress: &dyn Progress,
) -> Result<MergedIndex> {
    let mut merged = MergedIndex::default();
    let mut shards = Vec::new();
    for run in runs.iter().filter(|run| run.manifest().coverage.is_some()) {
        let opened = CoverageIndex::open_required(run.path())
            .and_then(|index| Ok((run.path(), index.read_test_units()?, index)));
        shards.extend(merged.record_incomplete_data(opened, run.path())?);
    }
    let all_units: BTreeSet<&TestUnit> = shards.iter().flat_map(|(_, units, _)| units).collect();
    merged.test_units = all_units.into_iter().cloned().collect();

    progress.start_stage("combining", shards.len() as u64);
    for (path, units, index) in shards {
        ensure!(
            !cancellation.is_requested(),
            "interrupted before all shards were read"
        );
        let result = merged.add_shard(&index, &units);
        merged.record_incomplete_data(result, path)?;
        progress.complete_step();
    }
    Ok(merged)
}

impl MergedIndex {
    fn add_shard(&mut self, index: &CoverageIndex, units: &[TestUnit]) -> Result<()> {
        let measurements = index.read_measurements()?;
        let renamed_paths = self.sources.add_index(index)?;
        let find_id =
            |unit| TestUnitId(self.test_units.partition_point(|other| other < unit) as u32);
        let test_ids: Vec<TestUnitId> = units.iter().map(find_id).collect();
        self.builder
            .merge_from(measurements, &test_ids, &renamed_paths);
        Ok(())
    }

    /// Moves an error about corrupt or missing data into `missing`. Any other error is returned.
    fn record_incomplete_data<T>(
        &mut self,
        result: Result<T>,
        shard_path: &Path,
    ) -> Result<Option<T>> {
        match result {
            Err(error) if is_incomplete_data(&error) => {
                self.missing.push(format!("{error:#}"));
                Ok(None)
            }
            result => result
                .map(Some)
                .with_context(|| format!("cannot use {}", shard_path.display())),
        }
    }
}
