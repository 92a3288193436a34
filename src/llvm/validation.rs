//! The validation checks of a raw profile. `docs/profiles.md` describes each one.

use serde::{Serialize, Serializer};

/// The public code of a check. F is the file, H the header, N the names, R a function record,
/// V value data, C a counter, and S consistency with other profiles or with the binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Check {
    #[strum(serialize = "F0")]
    Readable,
    #[strum(serialize = "F1")]
    NotEmpty,
    #[strum(serialize = "F2")]
    Magic,
    #[strum(serialize = "F3")]
    SupportedVersion,
    #[strum(serialize = "F4")]
    TrailingBytes,
    #[strum(serialize = "F5")]
    SingleVersion,
    #[strum(serialize = "H1")]
    HeaderSize,
    #[strum(serialize = "H2")]
    SectionBounds,
    #[strum(serialize = "H3")]
    SectionAlignment,
    #[strum(serialize = "H4")]
    LastValueKind,
    #[strum(serialize = "H5")]
    CountersOnlyHeader,
    #[strum(serialize = "H6")]
    BuildIdSize,
    #[strum(serialize = "N1")]
    NameSizeEncoding,
    #[strum(serialize = "N2")]
    PlainNamesBounds,
    #[strum(serialize = "N3")]
    CompressedNamesBounds,
    #[strum(serialize = "N4")]
    CompressionRatio,
    #[strum(serialize = "N5")]
    ZlibStream,
    #[strum(serialize = "N6")]
    NameNotEmpty,
    #[strum(serialize = "R1")]
    RecordName,
    #[strum(serialize = "R2")]
    CounterCount,
    #[strum(serialize = "R3")]
    CounterBounds,
    #[strum(serialize = "R4")]
    CounterAlignment,
    #[strum(serialize = "R5")]
    BitmapBounds,
    #[strum(serialize = "V1")]
    ValueBlockSize,
    #[strum(serialize = "V2")]
    ValueSites,
    #[strum(serialize = "V3")]
    VtableName,
    #[strum(serialize = "C1")]
    CounterValue,
    #[strum(serialize = "S1")]
    MajorityMetadata,
    #[strum(serialize = "S2")]
    MatchingBinary,
}

impl Serialize for Check {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A failed check.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message} (check {check}, offset {offset})")]
pub struct ValidationError {
    pub check: Check,
    /// The byte offset at which the check failed.
    pub offset: usize,
    pub message: String,
}

impl ValidationError {
    pub fn new(check: Check, offset: usize, message: impl Into<String>) -> Self {
        Self {
            check,
            offset,
            message: message.into(),
        }
    }

    /// Converts an offset in a part of the file that starts at `base` to an offset in the file.
    pub fn add_offset(mut self, base: usize) -> Self {
        self.offset += base;
        self
    }
}
