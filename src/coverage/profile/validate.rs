//! Validates and accumulates a list of files, for `verify` and `merge`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::accumulator::{ProfileAccumulator, ProfileGroup};
use super::counters_only::CorrelationSource;
use super::majority::MajorityCheck;
use super::merge_set::{MergeSet, ToolInput};
use super::merger::ProfdataMerger;
use super::metadata::{MetadataId, ReadScope};
use super::metadata_cache::{MetadataCache, ReadError};
use crate::llvm::profdata;
use crate::llvm::profraw::{self, FunctionRecord, flags};
use crate::llvm::validation::{Check, ValidationError};
use crate::sys::cancellation::Cancellation;
use crate::sys::fs;
use crate::sys::process::Exit;
use crate::sys::progress::Progress;
use crate::toolchain::llvm_profdata::{ProfdataError, WeightedInput};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum RejectionKind {
    Damaged,
    Empty,
    /// A counters-only profile without a binary that fits it.
    Unmatched,
    Unreadable,
    Unsupported,
}

/// A file that must not be merged. The field names are the keys of `verify --format json`.
#[derive(Debug, Serialize, thiserror::Error)]
#[error("{file}: {kind}: {message} (check {check}, offset {offset})")]
pub struct RejectedFile {
    file: String,
    kind: RejectionKind,
    check: Check,
    offset: usize,
    #[serde(rename = "fault")]
    message: String,
}

pub struct Validator<'a> {
    pub inputs: &'a [WeightedInput],
    /// Without it, a counters-only profile is validated on its own and left to llvm-profdata.
    pub correlation_source: Option<&'a CorrelationSource>,
    /// The flags with which llvm-profdata reads a file that litguard cannot read.
    pub tool_flags: &'a [OsString],
    pub merger: &'a ProfdataMerger,
    pub cancellation: &'a Cancellation,
}

/// The result of reading a file that is not in the accumulator.
enum ReadOutcome {
    /// An indexed profile that litguard merges itself.
    Indexed,
    /// Only llvm-profdata can tell whether the file is valid.
    Unknown {
        raw_version: Option<u32>,
        error: ValidationError,
    },
    /// llvm-profdata has read the file without an error.
    ValidForTool {
        raw_version: Option<u32>,
    },
    Rejected(RejectionKind, ValidationError),
}

/// Valid inputs that litguard merges itself.
enum NativeInput {
    Group(ProfileGroup),
    Indexed {
        input: WeightedInput,
        input_index: usize,
    },
}

#[derive(Default)]
pub struct ValidationReport {
    /// With the index of each input, in ascending order.
    rejected_files: Vec<(usize, RejectedFile)>,
    notes: BTreeSet<String>,
    metadata_cache: MetadataCache,
    correlated_records: FxHashMap<MetadataId, Result<Vec<FunctionRecord>, ValidationError>>,
    native_inputs: Vec<NativeInput>,
    tool_inputs: Vec<ToolInput>,
    has_uncorrelated_profiles: bool,
}

impl Validator<'_> {
    pub fn validate_inputs(&self, progress: &dyn Progress) -> Result<ValidationReport> {
        let mut report = ValidationReport::default();
        let accumulator = ProfileAccumulator::default();
        progress.start_stage("validating profiles", self.inputs.len() as u64);
        let read_input = |index: usize| {
            if self.cancellation.is_requested() {
                return None;
            }
            let outcome = self.read_input(index, &report.metadata_cache, &accumulator);
            progress.complete_step();
            Some((index, outcome?))
        };
        // The first file is read alone, so that the threads do not all validate its metadata.
        let mut outcomes: Vec<_> = (0..self.inputs.len())
            .take(1)
            .filter_map(read_input)
            .collect();
        outcomes.par_extend(
            (1..self.inputs.len())
                .into_par_iter()
                .filter_map(read_input),
        );
        outcomes
            .par_iter_mut()
            .try_for_each(|(index, outcome)| self.validate_with_tool(*index, outcome))?;
        ensure!(
            !self.cancellation.is_requested(),
            "cancelled before all profiles were validated"
        );

        for (index, outcome) in outcomes {
            self.record_outcome(index, outcome, &mut report);
        }
        let groups = accumulator.into_groups();
        report.note_mixed_instrumentation(&groups);
        let majority_check = MajorityCheck::new(&groups);
        for group in groups {
            self.record_group(group, &majority_check, &mut report);
        }
        report.rejected_files.sort_by_key(|(index, _)| *index);
        Ok(report)
    }

    /// Adds a valid raw profile to `accumulator`, and classifies any other file.
    fn read_input(
        &self,
        index: usize,
        metadata_cache: &MetadataCache,
        accumulator: &ProfileAccumulator,
    ) -> Option<ReadOutcome> {
        let WeightedInput { path, weight } = &self.inputs[index];
        let file = fs::open_regular_file(path).map_err(ReadError::Io);
        let result =
            match file.and_then(|file| metadata_cache.read_file(&file, ReadScope::Complete)) {
                Ok(profiles) => {
                    accumulator.add_file(index, *weight, &profiles);
                    return None;
                }
                Err(ReadError::Invalid(error)) => classify_invalid_file(path, error),
                Err(ReadError::Io(error)) => Err(error),
            };
        Some(result.unwrap_or_else(|error| {
            let error = ValidationError::new(Check::Readable, 0, ReadError::Io(error).to_string());
            ReadOutcome::Rejected(RejectionKind::Unreadable, error)
        }))
    }

    /// Replaces [`ReadOutcome::Unknown`] with the verdict of llvm-profdata.
    fn validate_with_tool(&self, index: usize, outcome: &mut ReadOutcome) -> Result<()> {
        let ReadOutcome::Unknown {
            raw_version,
            ref error,
        } = *outcome
        else {
            return Ok(());
        };
        let input = self.create_tool_input(index, raw_version);
        *outcome = match self.merger.convert_to_indexed(&[input], self.tool_flags) {
            Ok(converted) => {
                fs_err::remove_file(converted.input.path)?;
                ReadOutcome::ValidForTool { raw_version }
            }
            Err(ProfdataError::Io(error)) => return Err(error.into()),
            Err(tool_error) => {
                let kind = match tool_error {
                    ProfdataError::Failed {
                        exit: Exit::Code(_) | Exit::Signal(_),
                        ..
                    } if raw_version.is_none() => RejectionKind::Damaged,
                    _ => RejectionKind::Unsupported,
                };
                let message = format!("{}; {tool_error}", error.message);
                ReadOutcome::Rejected(kind, ValidationError { message, ..*error })
            }
        };
        Ok(())
    }

    fn record_outcome(&self, index: usize, outcome: ReadOutcome, report: &mut ValidationReport) {
        match outcome {
            ReadOutcome::Indexed => {
                let input = self.inputs[index].clone();
                report.native_inputs.push(NativeInput::Indexed {
                    input,
                    input_index: index,
                });
            }
            ReadOutcome::ValidForTool { raw_version } => {
                report
                    .notes
                    .extend(raw_version.map(describe_unknown_version));
                report.has_uncorrelated_profiles |= raw_version.is_some();
                report
                    .tool_inputs
                    .push(self.create_tool_input(index, raw_version));
            }
            ReadOutcome::Rejected(kind, error) => self.reject(index, kind, error, report),
            ReadOutcome::Unknown { .. } => unreachable!("validate_with_tool replaces this outcome"),
        }
    }

    fn record_group(
        &self,
        group: ProfileGroup,
        majority_check: &MajorityCheck,
        report: &mut ValidationReport,
    ) {
        let rejection = match majority_check.find_error(&group) {
            Some(error) => Some((RejectionKind::Damaged, error)),
            None => self
                .correlate(&group, report)
                .map(|error| (RejectionKind::Unmatched, error)),
        };
        if let Some((kind, error)) = rejection {
            for &index in group.get_input_indices() {
                self.reject(index, kind, error.clone(), report);
            }
            return;
        }
        let mut layouts = group
            .get_sums()
            .iter()
            .map(|sum| sum.get_metadata().get_layout());
        let raw_version = layouts.clone().next().map(|layout| layout.version);
        let is_counters_only = layouts.any(|layout| layout.is_counters_only());
        if group.is_summable() && (!is_counters_only || self.correlation_source.is_some()) {
            report.native_inputs.push(NativeInput::Group(group));
            return;
        }
        report.has_uncorrelated_profiles |= is_counters_only;
        for &index in group.get_input_indices() {
            report
                .tool_inputs
                .push(self.create_tool_input(index, raw_version));
        }
    }

    /// Reads the records of each counters-only profile in `group`, and returns the first error.
    fn correlate(
        &self,
        group: &ProfileGroup,
        report: &mut ValidationReport,
    ) -> Option<ValidationError> {
        let source = self.correlation_source?;
        let mut profile_offset = 0;
        for metadata in group.get_sums().iter().map(|sum| sum.get_metadata()) {
            let read_records = || source.read_records(metadata, report.metadata_cache.get_names());
            if metadata.get_layout().is_counters_only()
                && let Err(error) = report
                    .correlated_records
                    .entry(metadata.get_id())
                    .or_insert_with(read_records)
            {
                return Some(error.clone().add_offset(profile_offset));
            }
            profile_offset += metadata.get_profile_size();
        }
        None
    }

    fn reject(
        &self,
        index: usize,
        kind: RejectionKind,
        error: ValidationError,
        report: &mut ValidationReport,
    ) {
        let ValidationError {
            check,
            offset,
            message,
        } = error;
        let file = self.inputs[index].path.to_string_lossy().into_owned();
        report.rejected_files.push((
            index,
            RejectedFile {
                file,
                kind,
                check,
                offset,
                message,
            },
        ));
    }

    fn create_tool_input(&self, input_index: usize, raw_version: Option<u32>) -> ToolInput {
        ToolInput {
            input: self.inputs[input_index].clone(),
            raw_version,
            input_index,
        }
    }
}

impl ValidationReport {
    pub fn list_rejected_files(&self) -> Vec<&RejectedFile> {
        self.rejected_files.iter().map(|(_, file)| file).collect()
    }

    pub fn get_notes(&self) -> &BTreeSet<String> {
        &self.notes
    }

    /// Whether a file that is left to llvm-profdata may contain only counters.
    pub fn has_uncorrelated_profiles(&self) -> bool {
        self.has_uncorrelated_profiles
    }

    fn note_mixed_instrumentation(&mut self, groups: &[ProfileGroup]) {
        let sums = groups.iter().flat_map(ProfileGroup::get_sums);
        let is_ir: BTreeSet<bool> = sums
            .map(|sum| sum.get_metadata().get_layout().has_flag(flags::IR))
            .collect();
        if is_ir.len() > 1 {
            let note = "the inputs mix IR PGO profiles with source coverage, whose counters have \
                        different meanings";
            self.notes.insert(note.into());
        }
    }

    /// Merges the valid inputs, as far as litguard can do so itself.
    pub fn into_merge_set(mut self) -> Result<MergeSet> {
        self.native_inputs.sort_by_key(|input| match input {
            NativeInput::Group(group) => group.get_input_indices()[0],
            NativeInput::Indexed { input_index, .. } => *input_index,
        });
        let mut set = MergeSet::default();
        for native_input in self.native_inputs {
            match native_input {
                NativeInput::Group(group) => {
                    for sum in group.get_sums() {
                        let metadata = sum.get_metadata();
                        let records = match self.correlated_records.get(&metadata.get_id()) {
                            Some(Ok(records)) => records,
                            _ => &metadata.read_records(),
                        };
                        let names = self.metadata_cache.get_names();
                        set.add_sum(sum, group.get_weight(), records, names);
                    }
                }
                NativeInput::Indexed { input, .. } => {
                    let file = profdata::read_indexed_file(&fs_err::read(&input.path)?);
                    let file = file.with_context(|| {
                        format!("{} was modified during the merge", input.path.display())
                    })?;
                    set.add_indexed_file(file, input.weight);
                }
            }
        }
        set.add_tool_inputs(self.tool_inputs);
        Ok(set)
    }
}

/// Returns the note that explains why profiles of an unknown raw `version` take longer.
pub fn describe_unknown_version(version: u32) -> String {
    format!(
        "raw version {version} or its flags are unknown to this litguard, so llvm-profdata \
         validated and merged each such file, which is slower"
    )
}

/// Classifies a file that is not a valid raw profile of a supported version.
fn classify_invalid_file(path: &Path, error: ValidationError) -> std::io::Result<ReadOutcome> {
    let prefix = fs::read_prefix(path, profraw::PREFIX_SIZE as u64)?;
    let raw_version = profraw::read_version(&prefix);
    let is_indexed = prefix.starts_with(&profdata::MAGIC);
    // A corrupt raw profile is recognized by its extension, its magic, or zeros in their place.
    let may_be_raw = path
        .extension()
        .is_some_and(|extension| extension == "profraw")
        || raw_version.is_some()
        || prefix.starts_with(b"\x81")
        || prefix.iter().all(|&byte| byte == 0);
    Ok(match error.check {
        Check::NotEmpty => ReadOutcome::Rejected(RejectionKind::Empty, error),
        Check::SupportedVersion if raw_version.is_some_and(profraw::may_have_newer_reader) => {
            ReadOutcome::Unknown { raw_version, error }
        }
        Check::SupportedVersion => ReadOutcome::Rejected(RejectionKind::Unsupported, error),
        _ if is_indexed && profdata::read_indexed_file(&fs_err::read(path)?).is_some() => {
            ReadOutcome::Indexed
        }
        _ if is_indexed || !may_be_raw => {
            let error = ValidationError {
                message: "not a raw profile".into(),
                ..error
            };
            ReadOutcome::Unknown {
                raw_version: None,
                error,
            }
        }
        _ => ReadOutcome::Rejected(RejectionKind::Damaged, error),
    })
}
