//! The result of fingerprinting an object file. The dependency file stores these types, so the
//! order of their fields and variants is part of its format.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// The hash of a symbol's name, or of the content of an anonymous atom.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SymbolId(#[serde(with = "postcard::fixint::le")] pub(super) u64);

impl SymbolId {
    /// The pseudo-symbol that references what a process uses without a call: static constructors
    /// and destructors, and sections that are found through `__start_NAME`.
    pub const STARTUP: Self = Self(0);

    pub fn from_name(name: &[u8]) -> Self {
        Self(xxh3_64(name))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Linkage {
    /// Has no stable name. Its content is part of the fingerprint of each referencing symbol.
    Anonymous,
    Local,
    Global,
    /// An inline function, template instantiation or vtable, which each user defines again.
    Comdat,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SymbolFingerprint {
    pub id: SymbolId,
    /// Only for messages, and empty after deserialization.
    #[serde(skip)]
    pub name: String,
    /// The name is not mangled, so the C library or `dlsym` may look it up.
    pub has_c_name: bool,
    pub linkage: Linkage,
    #[serde(with = "postcard::fixint::le")]
    pub fingerprint: u64,
    /// For a function with a coverage mapping: LLVM's hash of its profile name.
    pub name_ref: Option<u64>,
    /// The `name_ref` of each instrumented function that was inlined into this one.
    pub inlined_name_refs: Vec<u64>,
    pub references: Vec<SymbolId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObjectFingerprints {
    /// The hash of the `.comment` section, which identifies the compiler.
    pub compiler: u64,
    pub symbols: Vec<SymbolFingerprint>,
    /// The symbols whose definition another object supplies or can override, sorted.
    pub imports: Vec<SymbolId>,
}

#[derive(Debug, thiserror::Error)]
pub enum FingerprintError {
    #[error("not a relocatable ELF file for x86-64 or AArch64")]
    UnsupportedFormat,
    #[error("malformed ELF file: {0}")]
    Malformed(#[from] object::Error),
    #[error("a relocation has an invalid symbol index or an implicit addend")]
    InvalidRelocation,
    #[error("anonymous constants are nested more than {0} levels deep")]
    NestingLimit(usize),
}
