//! The steps after the last test: the checks that need all profiles, and the final merge.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use object::ReadRef;
use object::read::archive::ArchiveFile;
use rustc_hash::FxHashMap;

use super::binary_registry::{BinaryKey, Correlation};
use super::index_feed::register_object;
use super::raw_profile_store::{RawProfileStore, UNMERGED_DIRECTORY};
use super::test_context::ProfileOutcome;
use crate::coverage::binaries::{BinaryInfo, BinaryInspector};
use crate::coverage::index::IndexBuilder;
use crate::coverage::model::TestUnitId;
use crate::coverage::profile::{
    MajorityCheck, MergeOptions, MergeReport, MergeSet, PROFDATA_FILE, ProfdataMerger,
    ProfileGroup, ProfileMetadata, ToolInput,
};
use crate::llvm::correlation;
use crate::llvm::name_table::NameCache;
use crate::llvm::object_file::ObjectFile;
use crate::llvm::validation::{Check, ValidationError};
use crate::sys::fs;

pub struct CollectedCoverage {
    pub index_builder: IndexBuilder,
    /// The binaries in the index, as they were when a test first ran them.
    pub binaries: Vec<Arc<BinaryInfo>>,
    /// The binaries whose coverage mapping litguard cannot read.
    pub unreadable_binaries: Vec<PathBuf>,
    pub pending_merge: PendingMerge,
    /// The profiles that failed a check after they were reported as merged.
    pub late_outcomes: Vec<(TestUnitId, ProfileOutcome)>,
    /// The reasons for which the coverage is incomplete.
    pub missing: Vec<String>,
    pub notes: Vec<String>,
    /// If no test wrote a profile, a binary of a test that is instrumented for gcov.
    pub gcov_binary: Option<PathBuf>,
}

/// The merged profile, before it is written.
pub struct PendingMerge {
    set: MergeSet,
    compiler_major: Option<u32>,
    merger: Arc<ProfdataMerger>,
    output_directory: PathBuf,
}

impl PendingMerge {
    /// Writes `coverage.profdata`, unless there is no profile. If that fails, the inputs of the
    /// merge are moved to `unmerged/`.
    pub fn write_profdata(self) -> Result<MergeReport> {
        if self.set.is_empty() {
            return Ok(MergeReport::default());
        }
        let compiler_major = self.compiler_major;
        let options = MergeOptions {
            is_sparse: true,
            compiler_major,
            ..MergeOptions::default()
        };
        let output = self.output_directory.join(PROFDATA_FILE);
        self.merger
            .merge_atomically(&self.set, &options, &output)
            .map_err(|error| {
                let recovery = match self.keep_inputs() {
                    Ok(()) => {
                        format!("Its inputs are in {UNMERGED_DIRECTORY}/, for `litguard merge`")
                    }
                    Err(error) => format!("Its inputs could not be kept: {error:#}"),
                };
                anyhow!("cannot write {PROFDATA_FILE}: {error:#}. {recovery}")
            })
    }

    fn keep_inputs(&self) -> Result<()> {
        let directory = self.output_directory.join(UNMERGED_DIRECTORY);
        for ToolInput { input, .. } in self.merger.list_unmerged_files(&self.set)? {
            if !input.path.starts_with(&self.output_directory) {
                let name = input.path.file_name().unwrap_or_default();
                fs::move_file(&input.path, &directory.join(name))?;
            }
        }
        Ok(())
    }
}

pub(super) struct Finalizer<'a> {
    pub correlations: FxHashMap<BinaryKey, Arc<Correlation>>,
    pub index: IndexBuilder,
    pub names: &'a NameCache,
    pub inspector: &'a BinaryInspector,
    pub store: &'a RawProfileStore,
    pub object_paths: &'a [PathBuf],
    pub output_directory: PathBuf,
    pub merger: Arc<ProfdataMerger>,
}

impl Finalizer<'_> {
    pub fn finalize(self, groups: Vec<ProfileGroup>, queued: Vec<ToolInput>) -> CollectedCoverage {
        let mut set = MergeSet::default();
        set.add_tool_inputs(queued);
        let mut late_outcomes = Vec::new();
        let mut used_correlations: Vec<&Correlation> = Vec::new();
        let majority_check = MajorityCheck::new(&groups);
        for group in groups {
            if let Some(error) = self.find_group_error(&group, &majority_check) {
                late_outcomes.extend(self.quarantine_group(&group, &error));
                continue;
            }
            self.add_group(&group, &mut set);
            let sums = group.get_sums().iter();
            used_correlations.extend(sums.map(|sum| self.get_correlation(sum.get_metadata())));
        }
        for (key, correlation) in &self.correlations {
            if matches!(key, BinaryKey::Records(_)) {
                used_correlations.push(correlation);
            }
        }

        let mut missing = Vec::new();
        let (mut binaries, mut unreadable_binaries) = (Vec::new(), Vec::new());
        let mut compiler_major = None;
        for correlation in used_correlations {
            missing.extend(correlation.describe_failure());
            let Some(matched) = correlation.get_match() else {
                continue;
            };
            compiler_major = compiler_major.max(matched.binary.get_clang_major());
            match matched.counter_layout {
                Ok(Some(_)) => binaries.push(matched.binary.clone()),
                Ok(None) => {}
                Err(_) => unreadable_binaries.push(matched.binary.get_path().to_owned()),
            }
        }
        binaries.sort_by(|left, right| left.get_path().cmp(right.get_path()));
        missing.extend(find_rebuilt_binaries(&binaries));
        for path in self.object_paths {
            match self.add_object(path, &binaries) {
                Ok(binary) => binaries.extend(binary),
                Err(error) => {
                    missing.push(format!("cannot use --object {}: {error:#}", path.display()));
                }
            }
        }

        let Self {
            merger,
            output_directory,
            index,
            ..
        } = self;
        CollectedCoverage {
            index_builder: index,
            binaries,
            unreadable_binaries,
            pending_merge: PendingMerge {
                set,
                compiler_major,
                merger,
                output_directory,
            },
            late_outcomes,
            missing,
            notes: Vec::new(),
            gcov_binary: None,
        }
    }

    fn get_correlation(&self, metadata: &ProfileMetadata) -> &Correlation {
        &self.correlations[&BinaryKey::Metadata(metadata.get_id())]
    }

    /// Returns why `group` is corrupt, unless binaries confirm all its metadata.
    fn find_group_error(
        &self,
        group: &ProfileGroup,
        majority_check: &MajorityCheck,
    ) -> Option<ValidationError> {
        let mut metadata = group.get_sums().iter().map(|sum| sum.get_metadata());
        let is_confirmed = metadata
            .clone()
            .all(|it| self.get_correlation(it).get_match().is_some());
        if is_confirmed || !group.is_summable() {
            return None;
        }
        // Without a build ID, one mismatching profile is treated as corrupt; several with equal
        // metadata indicate a different build.
        let is_single_file = group.get_input_indices().len() == 1;
        let find_mismatch = |metadata: &ProfileMetadata| match self.get_correlation(metadata) {
            Correlation::Mismatch { message, .. }
                if is_single_file && metadata.get_build_id().is_none() =>
            {
                let offset = metadata.get_layout().records.start;
                Some(ValidationError::new(Check::MatchingBinary, offset, message))
            }
            _ => None,
        };
        majority_check
            .find_error(group)
            .or_else(|| metadata.find_map(find_mismatch))
    }

    fn quarantine_group(
        &self,
        group: &ProfileGroup,
        error: &ValidationError,
    ) -> Vec<(TestUnitId, ProfileOutcome)> {
        let mut retained_files = Vec::new();
        for sum in group.get_sums() {
            retained_files.extend(self.store.take_retained_files(sum.get_metadata().get_id()));
        }
        let mut outcomes = Vec::new();
        for &index in group.get_input_indices() {
            let test_id = TestUnitId(index as u32);
            let outcome = match retained_files
                .iter()
                .position(|file| file.test_id == test_id)
            {
                Some(position) => self
                    .store
                    .quarantine_retained(&retained_files.swap_remove(position), error),
                None => ProfileOutcome::Quarantined {
                    reason: error.to_string(),
                    file: None,
                },
            };
            outcomes.push((test_id, outcome));
        }
        outcomes
    }

    /// Adds the sums of a valid `group` to the index, and to `set` unless its files are queued.
    fn add_group(&self, group: &ProfileGroup, set: &mut MergeSet) {
        for sum in group.get_sums() {
            let correlation = self.get_correlation(sum.get_metadata());
            if let Some(layout) = correlation.get_counter_layout() {
                self.index
                    .add_totals(layout, sum.get_counters(), sum.get_bitmap());
            }
            if group.is_summable() {
                let records = match correlation.get_match() {
                    Some(matched) => &matched.records,
                    None => &sum.get_metadata().read_records(),
                };
                set.add_sum(sum, group.get_weight(), records, self.names);
            }
        }
    }

    /// Adds the binary or archive at `path` to the index, unless it is one of `executed_binaries`.
    fn add_object(
        &self,
        path: &Path,
        executed_binaries: &[Arc<BinaryInfo>],
    ) -> Result<Option<Arc<BinaryInfo>>> {
        let binary = self.inspector.inspect_file(path)?;
        let has_mapping = match &binary {
            Some(binary)
                if executed_binaries
                    .iter()
                    .any(|it| it.get_path() == binary.get_path()) =>
            {
                return Ok(None);
            }
            Some(binary) => binary.read(|object| self.register(binary.get_path(), object))?,
            None => self.register_archive(&fs_err::canonicalize(path)?)?,
        };
        ensure!(
            has_mapping,
            "it has no coverage mapping; build it with -fprofile-instr-generate -fcoverage-mapping"
        );
        match binary {
            Some(binary) => Ok(Some(binary)),
            None => Ok(Some(Arc::new(BinaryInfo::for_archive(path)?))),
        }
    }

    /// Registers each member as a binary, as llvm-cov does. Returns whether any has a mapping.
    fn register_archive(&self, path: &Path) -> Result<bool> {
        let bytes = fs_err::read(path)?;
        let archive = ArchiveFile::parse(bytes.as_slice())
            .ok()
            .context("it is not an executable, a library or an archive")?;
        let mut has_mapping = false;
        for member in archive.members() {
            let member = member?;
            let member_bytes = if member.is_thin() {
                &fs_err::read(path.with_file_name("").join(str::from_utf8(member.name())?))?
            } else {
                member.data(bytes.as_slice())?
            };
            if let Some(object) = ObjectFile::parse(member_bytes) {
                has_mapping |= self.register(path, &object)?;
            }
        }
        Ok(has_mapping)
    }

    /// Registers a binary that no test ran. Returns whether it has a coverage mapping.
    fn register<'a>(&self, path: &Path, object: &ObjectFile<'a, impl ReadRef<'a>>) -> Result<bool> {
        let names_section = correlation::read_mapping_names(object)?;
        Ok(register_object(&self.index, path, object, &names_section, self.names)?.is_some())
    }
}

/// Returns a message for each path that `binaries`, which are sorted by path, have in two builds.
fn find_rebuilt_binaries(binaries: &[Arc<BinaryInfo>]) -> Vec<String> {
    let mut messages = Vec::new();
    for builds in binaries.chunk_by(|left, right| left.get_path() == right.get_path()) {
        let path = builds[0].get_path();
        // A test may build two programs under one name in lit's temporary directory.
        let is_test_output = path.iter().any(|component| component == "Output");
        let first_time = builds[0].get_modified_time();
        if !is_test_output
            && builds
                .iter()
                .any(|build| build.get_modified_time() != first_time)
        {
            messages.push(format!(
                "{} was rebuilt during the run, so the coverage mixes two builds; run again",
                path.display()
            ));
        }
    }
    messages
}
