//! Records the source that a run measured, and checks that its binaries were built from it.

mod build_check;
mod capture;
mod depfile_inputs;
mod resolver;
mod stamp;
mod stamp_file;
mod suite_layout;
mod working_tree;

pub use build_check::MeasuredBinary;
pub use capture::{SnapshotRequest, SourceSnapshot};
pub use resolver::{ResolverOptions, parse_path_map};
pub use stamp::stamp_build;
