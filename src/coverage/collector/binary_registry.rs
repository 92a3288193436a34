//! Correlates each profile metadata with the binary that wrote it, and registers the binary's
//! coverage mapping in the index.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use itertools::Itertools;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use super::index_feed::register_object;
use super::test_context::TestContext;
use crate::coverage::binaries::{BinaryInfo, BinaryLocator, BinaryQuery, OpenObjectFile};
use crate::coverage::index::{CounterLayout, IndexBuilder};
use crate::coverage::profile::{MetadataId, ProfileMetadata};
use crate::llvm::byte_reader::decode_uint;
use crate::llvm::correlation::{self, CorrelationError};
use crate::llvm::demangle::demangle;
use crate::llvm::name_table::NameCache;
use crate::llvm::object_file::Section;
use crate::llvm::profraw::{self, FunctionRecord, MetadataMask, PointerBase, flags};
use crate::source::digest::encode_hex;

/// The number of function names in an error message.
const MAX_LISTED_NAMES: usize = 5;

/// The result of the search for a profile's binary.
pub(super) enum Correlation {
    /// The profile has no source coverage, as with IR PGO, and is complete without its binary.
    NotRequired,
    Matched(MatchedBinary),
    /// A binary has the profile's build ID or names, but other records.
    Mismatch {
        message: String,
        has_same_build_id: bool,
    },
    /// The message names the next step.
    Failed(String),
}

pub(super) struct MatchedBinary {
    pub binary: Arc<BinaryInfo>,
    pub records: Vec<FunctionRecord>,
    /// `None` if the binary has no coverage mapping, and an error if that is unreadable.
    pub counter_layout: Result<Option<CounterLayout>>,
}

impl Correlation {
    pub fn get_match(&self) -> Option<&MatchedBinary> {
        match self {
            Self::Matched(matched) => Some(matched),
            _ => None,
        }
    }

    pub fn get_counter_layout(&self) -> Option<&CounterLayout> {
        self.get_match()?.counter_layout.as_ref().ok()?.as_ref()
    }

    /// Returns why the index lacks the profile's lines, if it does.
    pub fn describe_failure(&self) -> Option<String> {
        match self {
            Self::Matched(MatchedBinary {
                binary,
                counter_layout: Err(error),
                ..
            }) => Some(format!(
                "{} is not in the index: {error:#}",
                binary.get_path().display()
            )),
            Self::NotRequired | Self::Matched(_) => None,
            Self::Mismatch { message, .. } => Some(format!(
                "{message}; if it was rebuilt during the run, run again"
            )),
            Self::Failed(message) => Some(message.clone()),
        }
    }
}

/// Identifies the profiles of one binary.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum BinaryKey {
    Metadata(MetadataId),
    /// For a profile that only llvm-profdata can read.
    Records(Arc<[FunctionRecord]>),
}

/// The correlation of each binary, computed once.
#[derive(Default)]
pub(super) struct BinaryRegistry {
    correlations: Mutex<FxHashMap<BinaryKey, Arc<OnceLock<Arc<Correlation>>>>>,
}

impl BinaryRegistry {
    /// Returns the correlation of `key`. One thread computes it, and others that need it wait.
    pub fn get_or_correlate(
        &self,
        key: BinaryKey,
        correlate: impl FnOnce() -> Correlation,
    ) -> Arc<Correlation> {
        let cell = self.correlations.lock().entry(key).or_default().clone();
        cell.get_or_init(|| Arc::new(correlate())).clone()
    }

    pub fn into_correlations(self) -> FxHashMap<BinaryKey, Arc<Correlation>> {
        let cells = self.correlations.into_inner().into_iter();
        cells
            .filter_map(|(key, cell)| Some((key, cell.get()?.clone())))
            .collect()
    }
}

/// Searches for the binary of one profile of `test`.
pub(super) struct Correlator<'a> {
    pub locator: &'a BinaryLocator,
    pub index: &'a IndexBuilder,
    pub names: &'a NameCache,
    pub test: &'a TestContext,
    pub program: Option<&'a Path>,
}

impl Correlator<'_> {
    pub fn correlate_metadata(&self, metadata: &ProfileMetadata) -> Correlation {
        let layout = metadata.get_layout();
        if layout.is_counters_only() {
            return self.correlate_counters_only(metadata);
        }
        if layout.has_flag(flags::IR) || layout.records.is_empty() {
            return Correlation::NotRequired;
        }
        let names_query = BinaryQuery::from_names_section(metadata.get_names_section());
        let queries = metadata
            .get_build_id()
            .map(BinaryQuery::BuildId)
            .into_iter();
        let candidates = queries
            .chain([names_query])
            .flat_map(|it| self.find_candidates(it));
        let mut first_mismatch = None;
        let mut errors = Vec::new();
        for binary in candidates {
            match binary.read(|object| self.compare_with_binary(metadata, &binary, object)) {
                Ok(Some(correlation @ Correlation::Matched(_))) => return correlation,
                Ok(mismatch) => first_mismatch = first_mismatch.or(mismatch),
                Err(error) => errors.push(format!("{}: {error:#}", binary.get_path().display())),
            }
        }
        first_mismatch.unwrap_or_else(|| {
            let build_id = metadata.get_build_id();
            let build_id =
                build_id.map_or_default(|id| format!("build ID {} and ", encode_hex(id)));
            let names = self.format_function_names(metadata.read_records().iter());
            self.report_not_found(&format!("with {build_id}the functions {names}"), errors)
        })
    }

    /// Returns `None` if `binary` is another program.
    fn compare_with_binary(
        &self,
        metadata: &ProfileMetadata,
        binary: &Arc<BinaryInfo>,
        object: &OpenObjectFile,
    ) -> Result<Option<Correlation>> {
        let layout = metadata.get_layout();
        let names_section = metadata.get_names_section();
        let build_ids = metadata.get_build_id().zip(binary.get_build_id());
        let has_same_build_id = build_ids.is_some_and(|(expected, actual)| expected == actual);
        let records_section = object.read_section(Section::Records)?;
        let has_same_records = MetadataMask::for_records(layout)
            .is_equal(metadata.get_records_section(), &records_section);
        // The names are most of a profile, and equal records contain the hashes of equal names.
        let is_confirmed = has_same_build_id && has_same_records;
        if !is_confirmed && object.read_section(Section::Names)? != names_section {
            return Ok(None);
        }
        let records = metadata.read_records();
        if is_confirmed || has_same_records && build_ids.is_none() {
            return Ok(Some(self.register_match(
                binary,
                object,
                names_section,
                records,
            )));
        }
        let binary_functions: FxHashSet<(u64, u64)> =
            profraw::decode_records(layout, &records_section, PointerBase::Record)
                .map(|record| (record.name_ref, record.hash))
                .collect();
        let differing_records = records
            .iter()
            .filter(|it| !binary_functions.contains(&(it.name_ref, it.hash)));
        let detail = match self.format_function_names(differing_records) {
            names if names.is_empty() => "it is from another build".to_owned(),
            names => format!("the hash differs for {names}"),
        };
        let message = format_mismatch(binary, &detail);
        Ok(Some(Correlation::Mismatch {
            message,
            has_same_build_id,
        }))
    }

    fn correlate_counters_only(&self, metadata: &ProfileMetadata) -> Correlation {
        let Some(build_id) = metadata.get_build_id() else {
            let message = "a profile contains only counters and has no build ID, so its binary \
                           cannot be identified; link with -Wl,--build-id";
            return Correlation::Failed(message.into());
        };
        let mut errors = Vec::new();
        // A stripped copy has the same build ID, but may lack the records.
        for binary in self.find_candidates(BinaryQuery::BuildId(build_id)) {
            let correlate = |object: &OpenObjectFile| match correlation::correlate(
                object,
                metadata.get_layout(),
                self.names,
            ) {
                Ok(it) => Ok(self.register_match(&binary, object, &it.names, it.records)),
                Err(error @ CorrelationError::Mismatch(_)) => {
                    let message = format_mismatch(&binary, &error.to_string());
                    Ok(Correlation::Mismatch {
                        message,
                        has_same_build_id: true,
                    })
                }
                Err(error) => Err(error.into()),
            };
            match binary.read(correlate) {
                Ok(correlation) => return correlation,
                Err(error) => errors.push(format!("{}: {error:#}", binary.get_path().display())),
            }
        }
        let description = format!(
            "with build ID {} for a counters-only profile",
            encode_hex(build_id)
        );
        self.report_not_found(&description, errors)
    }

    /// Searches for a binary that defines all `records` of a profile with an unknown layout.
    pub fn correlate_records(&self, records: &[FunctionRecord]) -> Correlation {
        let mut errors = Vec::new();
        for binary in self.find_candidates(BinaryQuery::Any) {
            let correlate = |object: &OpenObjectFile| {
                // In every version a record starts with its NameRef and hash, at a multiple of 8.
                let section = object.read_section(Section::Records)?;
                let words = section
                    .as_chunks::<8>()
                    .0
                    .iter()
                    .map(|it| decode_uint(it, object.is_big_endian()));
                let word_pairs: FxHashSet<(u64, u64)> = words.tuple_windows().collect();
                if !records
                    .iter()
                    .all(|it| word_pairs.contains(&(it.name_ref, it.hash)))
                {
                    return Ok(None);
                }
                let names_section = object.read_section(Section::Names)?;
                Ok(Some(self.register_match(
                    &binary,
                    object,
                    &names_section,
                    records.into(),
                )))
            };
            match binary.read(correlate) {
                Ok(Some(correlation)) => return correlation,
                Ok(None) => {}
                Err(error) => errors.push(format!("{}: {error:#}", binary.get_path().display())),
            }
        }
        self.report_not_found(
            &format!("with the {} functions of a profile", records.len()),
            errors,
        )
    }

    fn find_candidates<'a>(
        &'a self,
        query: BinaryQuery<'a>,
    ) -> impl Iterator<Item = Arc<BinaryInfo>> + 'a {
        self.locator
            .find_candidates(query, self.program, &self.test.commands, &self.test.suite)
    }

    fn register_match(
        &self,
        binary: &Arc<BinaryInfo>,
        object: &OpenObjectFile,
        names_section: &[u8],
        records: Vec<FunctionRecord>,
    ) -> Correlation {
        let path = binary.get_path();
        log::debug!("{} wrote a profile of {}", path.display(), self.test.name);
        let registered = register_object(self.index, path, object, names_section, self.names);
        let counter_layout = registered.map(|it| it.map(|binary| binary.bind_records(&records)));
        Correlation::Matched(MatchedBinary {
            binary: binary.clone(),
            records,
            counter_layout,
        })
    }

    fn report_not_found(&self, description: &str, mut errors: Vec<String>) -> Correlation {
        errors.extend(self.locator.list_search_errors());
        let errors = errors.iter().unique().take(3).join("; ");
        let errors = if errors.is_empty() {
            errors
        } else {
            format!(" ({errors})")
        };
        Correlation::Failed(format!(
            "cannot find the binary {description}{errors}; name it with --object"
        ))
    }

    fn format_function_names<'r>(
        &self,
        records: impl Iterator<Item = &'r FunctionRecord>,
    ) -> String {
        let mut name_refs = records.map(|record| record.name_ref).unique();
        let names = name_refs
            .by_ref()
            .take(MAX_LISTED_NAMES)
            .filter_map(|name_ref| self.names.get_name(name_ref))
            .map(|name| demangle(&String::from_utf8_lossy(&name), false).to_string())
            .join(", ");
        match name_refs.count() {
            0 => names,
            omitted_count => format!("{names} and {omitted_count} more"),
        }
    }
}

fn format_mismatch(binary: &BinaryInfo, detail: &str) -> String {
    format!(
        "the profile does not match {}: {detail}",
        binary.get_path().display()
    )
}
