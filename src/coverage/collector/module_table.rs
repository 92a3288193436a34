//! The modules whose counts the process monitor may copy from memory, in place of a file.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::binary_registry::Correlation;
use crate::coverage::profile::ProfileMetadata;
use crate::lit::observation::{KnownModule, ModuleKey};

#[derive(Default)]
pub(super) struct ModuleTable {
    entries: Mutex<FxHashMap<ModuleKey, ModuleEntry>>,
}

#[derive(Clone)]
pub(super) struct ModuleEntry {
    pub module: Arc<KnownModule>,
    pub metadata: Arc<ProfileMetadata>,
    pub correlation: Arc<Correlation>,
}

impl ModuleTable {
    /// Adds the module that wrote a profile, if that has plain source coverage and its binary
    /// confirms it. An entry never changes, because copied counts refer to it by `key`.
    pub fn add_module(
        &self,
        key: &ModuleKey,
        metadata: &Arc<ProfileMetadata>,
        correlation: &Arc<Correlation>,
    ) {
        let mut entries = self.entries.lock();
        if !entries.contains_key(key)
            && metadata.get_layout().flags == 0
            && metadata.is_summable()
            && let Some(matched) = correlation.get_match()
            && let Some(memory_layout) = matched.binary.get_memory_layout()
            && metadata.get_build_id() == Some(&memory_layout.build_id)
        {
            let module = KnownModule {
                profile_layout: metadata.get_layout().clone(),
                memory_layout: memory_layout.clone(),
            };
            let entry = ModuleEntry {
                module: Arc::new(module),
                metadata: metadata.clone(),
                correlation: correlation.clone(),
            };
            entries.insert(key.clone(), entry);
        }
    }

    pub fn find_entry(&self, key: &ModuleKey) -> Option<ModuleEntry> {
        self.entries.lock().get(key).cloned()
    }
}
