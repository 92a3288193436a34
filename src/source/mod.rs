//! Parsers for source files and patches. No I/O.

pub mod c_syntax;
pub mod definitions;
pub mod digest;
pub mod directives;
pub mod exclusion_markers;
pub mod lexer;
pub mod line_deltas;
pub mod line_map;
pub mod macro_summary;
pub mod masked;
pub mod patch;
pub mod paths;
pub mod position;
pub mod token_stream;
pub mod unreachable;
