//! Validates the profiles of a finished test, accumulates them, and removes their files.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustix::fs::{FlockOperation, fcntl_lock};

use super::binary_registry::{BinaryKey, BinaryRegistry, Correlation, Correlator};
use super::finalize::{CollectedCoverage, Finalizer};
use super::merge_queue::MergeQueue;
use super::module_table::ModuleTable;
use super::raw_profile_store::{RawProfileStore, Retention, UNMERGED_DIRECTORY};
use super::test_context::{CollectionPass, ProfileFile, ProfileOutcome, TestContext};
use super::test_counters::TestCounterSums;
use crate::coverage::binaries::BinaryLocator;
use crate::coverage::index::IndexBuilder;
use crate::coverage::profile::{
    MetadataCache, ProfdataMerger, ProfileAccumulator, RawProfile, ReadError, ReadScope, ToolInput,
    describe_unknown_version,
};
use crate::lit::observation::{KnownModule, ModuleKey};
use crate::llvm::object_file::Section;
use crate::llvm::profraw::{self, ProfileCounts, SparseCounters};
use crate::llvm::validation::{Check, ValidationError};
use crate::sys::cancellation::Cancellation;
use crate::sys::fs;
use crate::toolchain::llvm_profdata::{LlvmProfdata, ProfdataError, WeightedInput};
use crate::toolchain::locator::ToolLocator;

pub struct CollectorOptions {
    /// Receives `raw/`, `quarantine/`, `unmerged/` and the merged profile.
    pub output_directory: PathBuf,
    /// Receives intermediate files, and must outlive the final merge.
    pub temp_directory: PathBuf,
    pub working_directory: PathBuf,
    /// The values of `--object`.
    pub object_paths: Vec<PathBuf>,
    pub keeps_raw: bool,
    pub tool_locator: ToolLocator,
    pub llvm_profdata: Option<PathBuf>,
    pub tool_timeout: Duration,
    pub cancellation: Cancellation,
}

/// No method holds two locks at once, or runs a tool while it holds one.
pub struct ProfileCollector {
    options: CollectorOptions,
    tool_directories: Mutex<Vec<PathBuf>>,
    merger: OnceLock<Arc<ProfdataMerger>>,
    locator: BinaryLocator,
    metadata_cache: MetadataCache,
    registry: BinaryRegistry,
    modules: ModuleTable,
    accumulator: ProfileAccumulator,
    index: IndexBuilder,
    store: RawProfileStore,
    merge_queue: MergeQueue,
    notes: Mutex<BTreeSet<String>>,
    has_profiles: AtomicBool,
    /// A binary that is instrumented for gcov, found while no test had written a profile.
    gcov_binary: OnceLock<PathBuf>,
}

impl ProfileCollector {
    /// Fails if the configured llvm-profdata does not exist, so that no test runs in vain.
    pub fn new(options: CollectorOptions) -> Result<Self> {
        if let Some(tool) = &options.llvm_profdata {
            options
                .tool_locator
                .list_candidates("llvm-profdata", Some(tool))?;
        }
        options.tool_locator.get_toolchain_entry("llvm-profdata")?;
        let CollectorOptions {
            output_directory,
            temp_directory,
            ..
        } = &options;
        Ok(Self {
            tool_directories: Mutex::default(),
            merger: OnceLock::new(),
            locator: BinaryLocator::new(
                options.object_paths.clone(),
                options.working_directory.clone(),
            ),
            metadata_cache: MetadataCache::default(),
            registry: BinaryRegistry::default(),
            modules: ModuleTable::default(),
            accumulator: ProfileAccumulator::default(),
            index: IndexBuilder::default(),
            store: RawProfileStore::new(output_directory, temp_directory, options.keeps_raw),
            merge_queue: MergeQueue::new(output_directory),
            notes: Mutex::default(),
            has_profiles: AtomicBool::new(false),
            gcov_binary: OnceLock::new(),
            options,
        })
    }

    pub fn get_binary_locator(&self) -> &BinaryLocator {
        &self.locator
    }

    /// Adds the result of `SuitePaths::list_build_directories` to the search for tools.
    pub fn add_tool_directories(&self, directories: impl IntoIterator<Item = PathBuf>) {
        self.tool_directories.lock().extend(directories);
    }

    /// Returns the search for tools, with the suites' own builds in it.
    pub fn create_tool_locator(&self) -> ToolLocator {
        let mut locator = self.options.tool_locator.clone();
        locator.add_build_directories(self.tool_directories.lock().clone());
        locator
    }

    pub fn find_known_module(&self, key: &ModuleKey) -> Option<Arc<KnownModule>> {
        Some(self.modules.find_entry(key)?.module)
    }

    /// Collects `files` and `copied_counts`. Returns the outcome of each in order, and then one
    /// `Unmatched` if that applies. Call it also for a test without files, and never from a rayon
    /// thread: it may wait for another caller that uses rayon.
    pub fn collect_test(
        &self,
        test: &TestContext,
        files: &[ProfileFile],
        copied_counts: Vec<(ModuleKey, ProfileCounts)>,
        pass: CollectionPass,
    ) -> Vec<ProfileOutcome> {
        if !files.is_empty() {
            self.has_profiles.store(true, Ordering::Relaxed);
        } else if !self.has_profiles.load(Ordering::Relaxed) && self.gcov_binary.get().is_none() {
            self.detect_gcov(test);
        }
        let mut sums = TestCounterSums::default();
        let mut outcomes = Vec::new();
        for file in files {
            outcomes.push(
                self.collect_file(test, file, pass, &mut sums)
                    .unwrap_or_else(|error| {
                        let (name, path) = (&test.name, file.path.display());
                        ProfileOutcome::Failed(format!(
                            "cannot process profile {path} of {name}: {error:#}"
                        ))
                    }),
            );
        }
        for (key, counts) in copied_counts {
            let entry = self
                .modules
                .find_entry(&key)
                .expect("only the counts of a known module are copied");
            let profile = RawProfile {
                metadata: entry.metadata,
                counts,
            };
            self.accumulator
                .add_file(test.id.0 as usize, 1, std::slice::from_ref(&profile));
            sums.add_counters(entry.correlation, profile.counts.counters);
            outcomes.push(ProfileOutcome::Merged {
                raw_directory: None,
            });
        }
        sums.record_in_index(test.id, &self.index);
        if sums.has_unmatched_profile() {
            outcomes.push(ProfileOutcome::Unmatched);
        }
        outcomes
    }

    /// Runs the checks that need all profiles, and completes the sums and the index builder.
    pub fn finish(self) -> Result<CollectedCoverage> {
        let merger = self.get_merger()?.clone();
        let finalizer = Finalizer {
            correlations: self.registry.into_correlations(),
            index: self.index,
            names: self.metadata_cache.get_names(),
            inspector: self.locator.get_inspector(),
            store: &self.store,
            object_paths: &self.options.object_paths,
            output_directory: self.options.output_directory.clone(),
            merger,
        };
        let groups = self.accumulator.into_groups();
        let mut coverage = finalizer.finalize(groups, self.merge_queue.into_inputs());
        coverage.notes.extend(self.notes.into_inner());
        if !self.has_profiles.into_inner() {
            coverage.gcov_binary = self.gcov_binary.into_inner();
        }
        Ok(coverage)
    }

    fn detect_gcov(&self, test: &TestContext) {
        let binaries = self.locator.find_test_binaries(&test.commands, &test.suite);
        if let Some(binary) = binaries
            .iter()
            .find(|binary| binary.has_gcov_instrumentation())
        {
            self.gcov_binary.get_or_init(|| binary.get_path().into());
        }
    }

    /// Creates the merger on first use, when the suites' tool directories are known.
    fn get_merger(&self) -> Result<&Arc<ProfdataMerger>> {
        if let Some(merger) = self.merger.get() {
            return Ok(merger);
        }
        let CollectorOptions {
            llvm_profdata,
            tool_timeout,
            cancellation,
            ..
        } = &self.options;
        let locator = self.create_tool_locator();
        let tool = LlvmProfdata::new(
            &locator,
            llvm_profdata.as_deref(),
            *tool_timeout,
            cancellation,
        )?;
        let merger = ProfdataMerger::new(tool, &self.options.temp_directory);
        Ok(self.merger.get_or_init(|| Arc::new(merger)))
    }

    fn collect_file(
        &self,
        test: &TestContext,
        file: &ProfileFile,
        pass: CollectionPass,
        sums: &mut TestCounterSums,
    ) -> Result<ProfileOutcome> {
        anyhow::ensure!(
            !self.store.is_already_merged(&file.path),
            "it was merged before, but could not be removed"
        );
        let may_be_incomplete = pass == CollectionPass::TestEnd && !file.is_reused;
        let handle = fs::open_regular_file(&file.path)?;
        // The profile runtime holds a write lock while it writes.
        if may_be_incomplete
            && fcntl_lock(&handle, FlockOperation::NonBlockingLockShared)
                == Err(rustix::io::Errno::AGAIN)
        {
            return Ok(ProfileOutcome::Deferred);
        }
        let scope = if file.is_reused {
            ReadScope::HeaderAndCounts
        } else {
            ReadScope::Complete
        };
        match self.metadata_cache.read_file(&handle, scope) {
            Ok(profiles) => self.collect_profiles(test, file, profiles, sums),
            Err(ReadError::Invalid(error))
                if error.check == Check::SupportedVersion
                    && let Some(version) = read_raw_version(&file.path)?
                    && profraw::may_have_newer_reader(version) =>
            {
                self.collect_with_tool(test, file, version, sums)
            }
            Err(_) if may_be_incomplete => Ok(ProfileOutcome::Deferred),
            Err(ReadError::Invalid(error)) if error.check == Check::NotEmpty => {
                fs_err::remove_file(&file.path)?;
                Ok(ProfileOutcome::Empty)
            }
            Err(ReadError::Invalid(error)) => {
                Ok(self.store.quarantine_file(test, &file.path, &error))
            }
            Err(ReadError::Io(error)) => Err(error.into()),
        }
    }

    fn collect_profiles(
        &self,
        test: &TestContext,
        file: &ProfileFile,
        profiles: Vec<RawProfile>,
        sums: &mut TestCounterSums,
    ) -> Result<ProfileOutcome> {
        let correlator = self.create_correlator(test, file);
        let mut correlations = Vec::new();
        let mut retention = Retention::None;
        for RawProfile { metadata, .. } in &profiles {
            let key = BinaryKey::Metadata(metadata.get_id());
            let correlation = self
                .registry
                .get_or_correlate(key, || correlator.correlate_metadata(metadata));
            match &*correlation {
                Correlation::Matched(_) => {}
                Correlation::Mismatch {
                    message,
                    has_same_build_id: true,
                } => {
                    let offset = metadata.get_layout().records.start;
                    let error = ValidationError::new(Check::MatchingBinary, offset, message);
                    return Ok(self.store.quarantine_file(test, &file.path, &error));
                }
                Correlation::Failed(message) if metadata.get_layout().is_counters_only() => {
                    return self.keep_unmerged(test, file, message);
                }
                _ => retention = Retention::UntilMajorityCheck(metadata.get_id()),
            }
            correlations.push(correlation);
        }
        let is_summable = profiles
            .iter()
            .all(|profile| profile.metadata.is_summable());
        if !is_summable {
            retention = Retention::UntilFinalMerge;
        }

        if let (Some(key), [profile]) = (&file.module_key, &profiles[..]) {
            self.modules
                .add_module(key, &profile.metadata, &correlations[0]);
        }
        let stored = self.store.store_file(test, file, &profiles, retention);
        self.accumulator.add_file(test.id.0 as usize, 1, &profiles);
        let layout = profiles[0].metadata.get_layout().clone();
        let first_correlation = correlations[0].clone();
        for (profile, correlation) in profiles.into_iter().zip(correlations) {
            sums.add_counters(correlation, profile.counts.counters);
        }
        let stored = stored?;
        if !is_summable && let Some(path) = stored.path {
            let mut input = create_tool_input(test, path, layout.version);
            let merger = self.get_merger()?;
            if layout.is_counters_only() {
                input =
                    merger.convert_to_indexed(&[input], &build_tool_flags(&first_correlation)?)?;
            }
            self.merge_queue.enqueue(input, merger)?;
        }
        Ok(ProfileOutcome::Merged {
            raw_directory: stored.raw_directory,
        })
    }

    /// Collects a file of an unknown `raw_version` through llvm-profdata's text output.
    fn collect_with_tool(
        &self,
        test: &TestContext,
        file: &ProfileFile,
        raw_version: u32,
        sums: &mut TestCounterSums,
    ) -> Result<ProfileOutcome> {
        let merger = self.get_merger()?;
        let input = create_tool_input(test, file.path.clone(), raw_version);
        let indexed = match merger.convert_to_indexed(&[input], &[]) {
            Ok(indexed) => indexed,
            Err(error @ ProfdataError::Failed { .. }) => {
                let error = ValidationError::new(Check::SupportedVersion, 8, error.to_string());
                return Ok(self.store.quarantine_file(test, &file.path, &error));
            }
            Err(error) => return self.keep_unmerged(test, file, &error.to_string()),
        };
        self.notes
            .lock()
            .insert(describe_unknown_version(raw_version));
        let stored = self.store.store_file(test, file, &[], Retention::None);
        let text_profile = merger.read_as_text(&indexed);
        self.merge_queue.enqueue(indexed, merger)?;
        let profile = text_profile?.context("cannot parse the text output of llvm-profdata")?;

        let key = BinaryKey::Records(profile.records.as_slice().into());
        let correlate = || {
            self.create_correlator(test, file)
                .correlate_records(&profile.records)
        };
        let correlation = self.registry.get_or_correlate(key, correlate);
        if let Some(layout) = correlation.get_counter_layout() {
            self.index.add_totals(layout, &profile.counters, &[]);
        }
        sums.add_counters(correlation, SparseCounters::from_dense(&profile.counters));
        Ok(ProfileOutcome::Merged {
            raw_directory: stored?.raw_directory,
        })
    }

    fn keep_unmerged(
        &self,
        test: &TestContext,
        file: &ProfileFile,
        reason: &str,
    ) -> Result<ProfileOutcome> {
        self.store.keep_unmerged(test, &file.path)?;
        let message = format!("{reason}. The profiles are kept in {UNMERGED_DIRECTORY}/");
        Ok(ProfileOutcome::Failed(message))
    }

    fn create_correlator<'a>(
        &'a self,
        test: &'a TestContext,
        file: &'a ProfileFile,
    ) -> Correlator<'a> {
        Correlator {
            locator: &self.locator,
            index: &self.index,
            names: self.metadata_cache.get_names(),
            test,
            program: file.program.as_deref(),
        }
    }
}

fn create_tool_input(test: &TestContext, path: PathBuf, raw_version: u32) -> ToolInput {
    let input = WeightedInput { path, weight: 1 };
    ToolInput {
        input,
        raw_version: Some(raw_version),
        input_index: test.id.0 as usize,
    }
}

/// Returns the flag with which llvm-profdata correlates a counters-only profile.
fn build_tool_flags(correlation: &Correlation) -> Result<[OsString; 2]> {
    let binary = &correlation
        .get_match()
        .context("its binary is unknown")?
        .binary;
    let records_size = binary.read(|it| Ok(it.get_section_size(Section::CorrelatedRecords)))?;
    let flag = if records_size > 0 {
        "--binary-file"
    } else {
        "--debug-info"
    };
    Ok([flag.into(), binary.get_path().into()])
}

fn read_raw_version(path: &Path) -> Result<Option<u32>> {
    Ok(profraw::read_version(&fs::read_prefix(
        path,
        profraw::PREFIX_SIZE as u64,
    )?))
}
