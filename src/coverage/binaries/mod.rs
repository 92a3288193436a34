//! Inspects instrumented binaries, and finds the one that wrote a profile.

mod info;
mod inspector;
mod locator;
mod test_paths;

pub use info::{BinaryInfo, OpenObjectFile};
pub use inspector::{BinaryInspector, BinaryQuery};
pub use locator::BinaryLocator;
pub use test_paths::{SuitePaths, TestCommands};
