//! The differences between the indexed formats of LLVM's releases.

use std::ops::RangeInclusive;

use crate::llvm::profraw::flags;

pub const MAGIC: [u8; 8] = *b"\xfflprofi\x81";
/// The variant flags that only describe the counters, and add no section to the file.
pub const SUPPORTED_FLAGS: u64 = flags::LOOP_ENTRIES
    | flags::IR
    | flags::ENTRY_BLOCK
    | flags::SINGLE_BYTE
    | flags::FUNCTION_ENTRY_ONLY;

// The format version that introduced each feature.
pub(super) const MEMORY_PROFILE_VERSION: u32 = 8;
pub(super) const BUILD_IDS_VERSION: u32 = 9;
pub(super) const TEMPORAL_TRACES_VERSION: u32 = 10;
pub(super) const BITMAP_VERSION: u32 = 11;
pub(super) const VTABLE_NAMES_VERSION: u32 = 12;

/// The value data of a record without value sites: its size, 8, and its kind count, 0.
pub(super) const EMPTY_VALUE_DATA: u64 = 8;
/// The two values above this one mark a hot or warm function in place of a count.
pub(super) const MAX_COUNT: u64 = u64::MAX - 2;

/// The LLVM release whose llvm-profdata the writer reproduces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WriterVersion(u32);

impl WriterVersion {
    pub const SUPPORTED_MAJORS: RangeInclusive<u32> = 14..=22;

    pub fn from_llvm_major(major: u32) -> Option<Self> {
        Self::SUPPORTED_MAJORS
            .contains(&major)
            .then_some(Self(major))
    }

    /// Returns the oldest release that writes `format_version`.
    pub(super) fn from_format_version(format_version: u32) -> Option<Self> {
        let mut versions = Self::SUPPORTED_MAJORS.map(Self);
        versions.find(|version| version.get_format_version() == format_version)
    }

    pub fn get_llvm_major(self) -> u32 {
        self.0
    }

    pub fn get_format_version(self) -> u32 {
        match self.0 {
            ..=14 => 7,
            15 => 8,
            16 => 9,
            17 => 10,
            18 => 11,
            19..=21 => 12,
            22.. => 13,
        }
    }

    /// Whether functions are sorted by name, instead of following the order of a `StringMap`.
    pub(super) fn sorts_names(self) -> bool {
        self.0 >= 17
    }

    /// Whether `DenseMap` mixes the bits of a 64-bit key, instead of multiplying it by 37.
    pub(super) fn mixes_integer_keys(self) -> bool {
        self.0 >= 19
    }
}
