//! What each test of a baseline depends on: the files that it accesses, and the fingerprints of
//! the code that it executes.
//!
//! [`DependencyRecorder`] writes `index/dependencies.idx` during `run --record-dependencies`.
//! [`DependencyFile`] reads it, and [`compare_objects`] and [`propagate_changes`] find the
//! functions that a later build changed.

mod build_graphs;
mod catalog;
mod combine;
mod comparison;
mod dependency_file;
mod file_state;
pub mod fingerprint;
mod link_record;
mod object_reader;
mod propagation;
mod recorder;

pub use build_graphs::{BuildGraphs, resolve_links};
pub use catalog::{BinaryId, Catalog, FileDependency, StoredPath, Usage};
pub use combine::combine_dependencies;
pub use comparison::{ChangedObject, compare_objects};
pub use dependency_file::DependencyFile;
pub use file_state::FileState;
pub use link_record::read_binary_properties;
pub use propagation::{CodeChanges, propagate_changes};
pub use recorder::DependencyRecorder;
