//! Format 2, which this release writes. Blocks are postcard values, so the order of fields and
//! variants, here and in the types that the blocks contain, must not change.

use serde::{Deserialize, Serialize};

use crate::coverage::index::container::BlockLocation;
use crate::coverage::index::source_file::SourceMetadata;
use crate::coverage::model::{TestSetId, Totals};

pub const VERSION: u32 = 2;

/// The root block.
#[derive(Default, Serialize, Deserialize)]
pub struct TableOfContents {
    /// Sorted by `mapped_path`.
    pub files: Vec<FileEntry>,
    /// `Vec<TestUnit>`, sorted.
    pub test_units: BlockLocation,
    pub set_blocks: Vec<SetBlock>,
    /// `Vec<BinaryEntry>`.
    pub binaries: BlockLocation,
    /// `Vec<String>`: for each file, the distinct tokens of its symbols.
    pub symbol_tokens: BlockLocation,
    /// `Vec<Vec<u32>>`: for each file, the low bits of the `name_ref` of each function.
    pub name_refs: BlockLocation,
    /// `Measurements`.
    pub measurements: BlockLocation,
    /// Each is a `Vec<MeasuredFunction>`.
    pub function_blocks: Vec<BlockLocation>,
}

/// A measured source file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileEntry {
    pub source: SourceMetadata,
    pub totals: Totals,
    /// Its path in the binaries.
    pub(in crate::coverage::index) mapped_path: String,
    pub(in crate::coverage::index) blocks: FileBlocks,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileBlocks {
    /// `FileCoverage` without its functions.
    pub coverage: BlockLocation,
    /// `Vec<FunctionCoverage>`.
    pub functions: BlockLocation,
    /// `LlvmCovFile`.
    pub llvm_view: Option<BlockLocation>,
    /// UTF-8 without framing.
    pub text: Option<BlockLocation>,
}

#[derive(Serialize, Deserialize)]
pub struct SetBlock {
    pub first_set: TestSetId,
    /// `Vec<ByteBuf>`: consecutive sets in the portable Roaring format.
    pub location: BlockLocation,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BinaryEntry {
    pub path: String,
    /// The tests that ran it.
    pub tests: TestSetId,
}

/// Splits `symbol` at its digits, since mangling puts a length before each name. Short tokens are
/// omitted: they are the mangling of types, and nearly every file has them.
pub fn split_symbol(symbol: &str) -> impl Iterator<Item = &str> {
    const MIN_TOKEN_LENGTH: usize = 4;
    symbol
        .split(|character: char| character.is_ascii_digit())
        .filter(|token| token.len() >= MIN_TOKEN_LENGTH)
}
