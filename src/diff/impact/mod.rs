//! Which lines a test must have executed for an edit of a source file to affect it.
//!
//! The analysis compares tokens, so comments and indentation have no impact. It does not
//! preprocess: an edit that it cannot confine to a function body is reported as a declaration
//! change, which the caller treats as affecting every user of the file.

mod analysis;
mod body_edit;
mod declaration_edit;
mod outline;
mod token_diff;

pub use analysis::{FunctionImpact, SourceDiff, SourceImpact};
