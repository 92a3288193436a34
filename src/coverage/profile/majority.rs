//! Check S1: profiles with the same build ID must have the same metadata.

use std::cmp::Reverse;

use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::accumulator::ProfileGroup;
use super::metadata::{MetadataId, ProfileMetadata};
use crate::llvm::validation::{Check, ValidationError};

/// The metadata that conflicts with at least as many profiles of the same build ID.
pub struct MajorityCheck {
    errors: FxHashMap<MetadataId, ValidationError>,
}

struct Variant<'a> {
    metadata: &'a ProfileMetadata,
    profile_count: usize,
}

impl MajorityCheck {
    pub fn new(groups: &[ProfileGroup]) -> Self {
        let mut by_build_id = FxHashMap::<&[u8], IndexMap<MetadataId, Variant>>::default();
        for group in groups {
            for metadata in group.get_sums().iter().map(|sum| sum.get_metadata()) {
                let Some(build_id) = metadata.get_build_id() else {
                    continue;
                };
                let entry = by_build_id
                    .entry(build_id)
                    .or_default()
                    .entry(metadata.get_id());
                let variant = entry.or_insert(Variant {
                    metadata,
                    profile_count: 0,
                });
                variant.profile_count += group.get_input_indices().len();
            }
        }
        let mut errors = FxHashMap::default();
        for variants in by_build_id.into_values() {
            let mut variants: Vec<Variant> = variants.into_values().collect();
            variants.sort_by_key(|variant| Reverse(variant.profile_count));
            for variant in &variants {
                if let Some(error) = variant.find_conflict(&variants) {
                    errors.insert(variant.metadata.get_id(), error);
                }
            }
        }
        Self { errors }
    }

    /// Returns the error of the files in `group`, if they fail the check.
    pub fn find_error(&self, group: &ProfileGroup) -> Option<ValidationError> {
        let mut profile_offset = 0;
        for metadata in group.get_sums().iter().map(|sum| sum.get_metadata()) {
            if let Some(error) = self.errors.get(&metadata.get_id()) {
                return Some(error.clone().add_offset(profile_offset));
            }
            profile_offset += metadata.get_profile_size();
        }
        None
    }
}

impl Variant<'_> {
    /// `variants` are sorted by descending profile count.
    fn find_conflict(&self, variants: &[Variant]) -> Option<ValidationError> {
        let conflicting = variants
            .iter()
            .take_while(|other| other.profile_count >= self.profile_count)
            .find(|other| self.is_same_program(other))?;
        let message = if conflicting.profile_count > self.profile_count {
            format!(
                "the records or flags differ from those of {} other profiles with the same build ID",
                conflicting.profile_count
            )
        } else {
            "profiles with this build ID have conflicting records or flags, and no variant has a \
             majority"
                .to_owned()
        };
        let offset = self
            .metadata
            .find_difference(conflicting.metadata)
            .unwrap_or(0);
        Some(ValidationError::new(
            Check::MajorityMetadata,
            offset,
            message,
        ))
    }

    /// A linker can be told to give different programs one build ID. Those differ in both sections.
    fn is_same_program(&self, other: &Variant) -> bool {
        let (own, other) = (self.metadata, other.metadata);
        own.get_id() != other.get_id()
            && (own.get_names_section() == other.get_names_section()
                || own.get_records_section() == other.get_records_section())
    }
}
