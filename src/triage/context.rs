//! What the triages of one process share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::error::Result;
use crate::llvm::option_table::OptionTable;
use crate::sys::cancellation::Cancellation;
use crate::toolchain::symbolizer::Symbolizer;

pub struct TriageContext {
    cancellation: Cancellation,
    /// The environment of litguard itself.
    process_variables: BTreeMap<String, String>,
    symbolizer: Symbolizer,
    option_tables: Mutex<BTreeMap<PathBuf, Arc<OptionTable>>>,
}

impl TriageContext {
    pub fn new(cancellation: Cancellation) -> Self {
        let mut process_variables = BTreeMap::new();
        for (name, value) in std::env::vars_os() {
            if let (Ok(name), Ok(value)) = (name.into_string(), value.into_string()) {
                process_variables.insert(name, value);
            }
        }
        Self {
            cancellation,
            process_variables,
            symbolizer: Symbolizer::default(),
            option_tables: Mutex::default(),
        }
    }

    pub(super) fn cancellation(&self) -> &Cancellation {
        &self.cancellation
    }

    pub(super) fn process_variables(&self) -> &BTreeMap<String, String> {
        &self.process_variables
    }

    pub(super) fn symbolizer(&self) -> &Symbolizer {
        &self.symbolizer
    }

    /// Returns the option table of `program`, and calls `query` only the first time.
    pub(super) fn load_option_table(
        &self,
        program: &Path,
        query: impl FnOnce() -> Result<OptionTable>,
    ) -> Result<Arc<OptionTable>> {
        let mut tables = self.option_tables.lock();
        if !tables.contains_key(program) {
            tables.insert(program.to_owned(), Arc::new(query()?));
        }
        Ok(tables[program].clone())
    }
}
