//! What was built from what, read from the build system's own files.
//!
//! [`BuildGraph`] is loaded from ninja's manifest and logs, from the makefiles that CMake
//! generates, or from the depfiles of a compiler or of cargo. No build tool is executed.

pub mod depfile;
mod graph;
mod load;
mod make;
pub mod ninja;
mod outdated;

pub use graph::{BuildGraph, is_object_file};
pub use outdated::{OutdatedOutput, OutdatedReason};
