//! The inputs of a merge: profiles that are merged in memory, and files for llvm-profdata.

use indexmap::IndexMap;

use super::accumulator::ProfileSum;
use crate::llvm::name_table::NameCache;
use crate::llvm::profdata::{
    self, FunctionCounts, IndexedFile, IndexedProfile, MergeWarning, WriterVersion,
};
use crate::llvm::profraw::FunctionRecord;
use crate::toolchain::llvm_profdata::WeightedInput;

/// A validated file that only llvm-profdata can merge.
#[derive(Clone, Debug)]
pub struct ToolInput {
    pub input: WeightedInput,
    /// `None` for an indexed or text profile.
    pub raw_version: Option<u32>,
    /// The position in the merge order.
    pub input_index: usize,
}

/// Add the inputs in merge order, which decides conflicts and the order of colliding hashes.
#[derive(Default)]
pub struct MergeSet {
    /// By variant flags. llvm-profdata decides whether different flags can be merged.
    pub(super) profiles: IndexMap<u64, IndexedProfile>,
    pub(super) tool_inputs: Vec<ToolInput>,
    /// The newest versions among the inputs in `profiles`.
    pub(super) raw_version: Option<u32>,
    pub(super) indexed_version: Option<WriterVersion>,
    pub(super) warnings: Vec<String>,
}

impl MergeSet {
    pub fn is_empty(&self) -> bool {
        self.profiles.is_empty() && self.tool_inputs.is_empty()
    }

    /// Adds a summable `sum`. `names` must contain the name of each of its validated `records`.
    pub fn add_sum(
        &mut self,
        sum: &ProfileSum,
        weight: u64,
        records: &[FunctionRecord],
        names: &NameCache,
    ) {
        let layout = sum.get_metadata().get_layout();
        self.raw_version = self.raw_version.max(Some(layout.version));
        let flags = layout.flags & profdata::SUPPORTED_FLAGS;
        let profile = self
            .profiles
            .entry(flags)
            .or_insert_with(|| IndexedProfile::new(flags));
        for build_id in sum.get_metadata().list_build_ids() {
            profile.add_build_id(build_id);
        }
        for record in records {
            // llvm-profdata discards the MC/DC bitmaps of a counters-only profile.
            let bitmap = if layout.is_counters_only() {
                0..0
            } else {
                record.bitmap.clone()
            };
            let function = FunctionCounts {
                hash: record.hash,
                counters: sum.get_counters()[record.counters.clone()].into(),
                bitmap: sum.get_bitmap()[bitmap].into(),
            };
            let get_name = || {
                names
                    .get_name(record.name_ref)
                    .expect("the record is validated")
            };
            if let Some(warning) = profile.add_function(record.name_ref, get_name, function, weight)
            {
                self.warnings.push(format_warning(&get_name(), warning));
            }
        }
    }

    pub fn add_indexed_file(&mut self, file: IndexedFile, weight: u64) {
        self.indexed_version = self.indexed_version.max(Some(file.version));
        let flags = file.profile.get_flags();
        let profile = self
            .profiles
            .entry(flags)
            .or_insert_with(|| IndexedProfile::new(flags));
        profile.merge_from(file.profile, weight, |name, warning| {
            self.warnings.push(format_warning(name, warning));
        });
    }

    pub fn add_tool_inputs(&mut self, inputs: impl IntoIterator<Item = ToolInput>) {
        self.tool_inputs.extend(inputs);
    }
}

fn format_warning(name: &[u8], warning: MergeWarning) -> String {
    format!("{}: {warning}", String::from_utf8_lossy(name))
}
