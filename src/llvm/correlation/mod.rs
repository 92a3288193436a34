//! Reads the function records of a counters-only profile from its binary, as LLVM's
//! `InstrProfCorrelator` does for `-profile-correlate=binary` and `=debug-info`.

mod debug_info;

use object::ReadRef;
use rustc_hash::FxHashSet;

use super::name_table::{self, NameCache};
use super::object_file::{ObjectFile, Section, SectionError};
use super::profraw::{self, FunctionRecord, PointerBase, ProfileLayout, UncheckedRecord};
use super::validation::{Check, ValidationError};

#[derive(Debug, thiserror::Error)]
pub enum CorrelationError {
    #[error(transparent)]
    Section(#[from] SectionError),
    #[error(transparent)]
    DebugInfo(#[from] debug_info::DebugInfoError),
    #[error(
        "it has no function records in __llvm_covdata or in its debug info; use the unstripped \
         binary, built without -gsplit-dwarf"
    )]
    NoRecords,
    #[error("its names section is corrupt: {0}")]
    Names(ValidationError),
    /// The profile does not fit the binary.
    #[error("{}", .0.message)]
    Mismatch(ValidationError),
}

/// The metadata that a counters-only profile omits.
pub struct CorrelatedMetadata {
    /// Validated against the bounds of the profile's sections.
    pub records: Vec<FunctionRecord>,
    /// A names section for the records and for the binary's coverage mapping.
    pub names: Vec<u8>,
}

/// Reads from `binary` the records of the profile that `layout` describes.
pub fn correlate<'a>(
    binary: &ObjectFile<'a, impl ReadRef<'a>>,
    layout: &ProfileLayout,
    name_cache: &NameCache,
) -> Result<CorrelatedMetadata, CorrelationError> {
    let get_addresses = |section| {
        binary
            .locate_section(section)
            .unwrap_or_default()
            .get_addresses(0)
    };
    let counters = get_addresses(Section::Counters);
    let counters_size = counters.end - counters.start;
    if counters_size != layout.counters.len() as u64 {
        let message = format!(
            "the profile has {} bytes of counters, but the binary has {counters_size}",
            layout.counters.len()
        );
        let error = ValidationError::new(Check::MatchingBinary, layout.counters.start, message);
        return Err(CorrelationError::Mismatch(error));
    }

    let mut names = Vec::new();
    let mut records = Vec::new();
    let records_section = binary.read_section(Section::CorrelatedRecords)?;
    if records_section.is_empty() {
        let functions = debug_info::read_functions(binary)?;
        // The debug info of a function that the linker discarded has an address outside.
        for function in functions
            .iter()
            .filter(|it| counters.contains(&it.counters_address))
        {
            records.push(UncheckedRecord {
                name_ref: name_table::compute_name_ref(&function.name),
                hash: function.hash,
                counter_offset: function.counters_address - counters.start,
                counter_count: function.counter_count,
                ..UncheckedRecord::default()
            });
        }
        names.extend(encode_function_names(&functions));
    } else {
        let bitmap = get_addresses(Section::Bitmap);
        let base = PointerBase::Sections {
            counters: counters.start,
            bitmap: bitmap.start,
        };
        records.extend(profraw::decode_records(layout, &records_section, base));
        names.extend_from_slice(&binary.read_section(Section::CorrelatedNames)?);
    }
    if records.is_empty() {
        return Err(CorrelationError::NoRecords);
    }
    names.extend_from_slice(&binary.read_section(Section::Names)?);

    let name_refs = name_cache
        .read_name_refs(&names)
        .map_err(CorrelationError::Names)?;
    let records = validate_records(&records, layout, &name_refs)?;
    Ok(CorrelatedMetadata { records, names })
}

/// Returns a names section for the coverage mapping of `binary`, with or without correlation.
pub fn read_mapping_names<'a>(
    binary: &ObjectFile<'a, impl ReadRef<'a>>,
) -> Result<Vec<u8>, CorrelationError> {
    let mut names = binary.read_section(Section::CorrelatedNames)?.into_owned();
    names.extend_from_slice(&binary.read_section(Section::Names)?);
    let is_correlated_by_debug_info = binary.get_section_size(Section::Counters) > 0
        && binary.get_section_size(Section::Records) == 0
        && binary.get_section_size(Section::CorrelatedRecords) == 0;
    if is_correlated_by_debug_info {
        names.extend(encode_function_names(&debug_info::read_functions(binary)?));
    }
    Ok(names)
}

fn encode_function_names(functions: &[debug_info::AnnotatedFunction]) -> Vec<u8> {
    let names: Vec<&[u8]> = functions
        .iter()
        .map(|function| function.name.as_slice())
        .collect();
    if names.is_empty() {
        Vec::new()
    } else {
        name_table::encode_chunk(&names)
    }
}

/// Validates `records`, and keeps the first for each counter offset. An inline function has one in
/// each translation unit that emits it.
fn validate_records(
    records: &[UncheckedRecord],
    layout: &ProfileLayout,
    name_refs: &FxHashSet<u64>,
) -> Result<Vec<FunctionRecord>, CorrelationError> {
    let mut counter_offsets = FxHashSet::default();
    let mut valid_records = Vec::with_capacity(records.len());
    for (index, record) in records.iter().enumerate() {
        if !counter_offsets.insert(record.counter_offset) {
            continue;
        }
        let record = record.validate(layout, name_refs).map_err(|error| {
            let message = format!("record {index} of the binary {}", error.message);
            let offset = layout.counters.start;
            CorrelationError::Mismatch(ValidationError::new(error.check, offset, message))
        })?;
        valid_records.push(record);
    }
    Ok(valid_records)
}
