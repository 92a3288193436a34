//! Connects `--record-dependencies` to a lit session.

use super::session_handler::DependencySink;
use crate::dependencies::DependencyRecorder;
use crate::lit::file_access::FileAccess;

impl DependencySink for DependencyRecorder {
    fn record_test(&self, unit_name: &str, accesses: Option<&[FileAccess]>) {
        self.add_test_accesses(unit_name, accesses);
    }

    fn record_configuration(&self, accesses: &[FileAccess]) {
        self.add_configuration_accesses(accesses);
    }
}
