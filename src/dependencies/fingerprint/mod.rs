//! Address-independent fingerprints of the functions and data in a relocatable object file.
//!
//! Each section is split into atoms: a function, a variable, a string, a jump table. The
//! fingerprint of an atom covers its bytes and, for each relocation, the name of a named target
//! or the content of an anonymous one. Profile counters and the line numbers passed to assertion
//! handlers are excluded.

mod atoms;
mod elf_object;
mod hasher;
mod machine_code;
mod model;

pub use hasher::fingerprint_object;
pub use model::{Linkage, ObjectFingerprints, SymbolFingerprint, SymbolId};
