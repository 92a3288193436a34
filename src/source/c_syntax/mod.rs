//! The approximate syntax of preprocessed C and C++: tokens, brackets and declarations.
//!
//! Every text parses. Without name lookup the result is a heuristic, which is enough for a reducer
//! that tests each candidate with the compiler.

mod declarations;
mod tokens;

pub use declarations::{Declaration, list_declarations, split_statements};
pub use tokens::{TokenEdit, TokenKind, TokenTree};
