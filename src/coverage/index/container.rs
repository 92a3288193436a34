//! A file of compressed blocks that can be read one at a time.
//!
//! The file has a header with a magic string and a version, the blocks, and a footer with the
//! location of the root block. A block is in LZ4's block format, and is followed by the XXH3 hash of
//! its compressed bytes.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::llvm::zlib;
use crate::sys::error::IncompleteDataError;
use crate::sys::fs;

const MAGIC_SIZE: usize = 12;
const HEADER_SIZE: usize = MAGIC_SIZE + 4;
const FOOTER_SIZE: usize = 24;
const CHECKSUM_SIZE: usize = 8;
/// The highest compression ratio that LZ4 can reach.
const MAX_COMPRESSION_RATIO: u64 = 255;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct BlockLocation {
    offset: u64,
    /// Includes the checksum.
    stored_size: u64,
    size: u64,
}

/// Bytes in LZ4's block format.
pub struct Block {
    compressed: Vec<u8>,
    size: u64,
}

impl Block {
    /// Serializes `value` with postcard.
    pub fn encode(value: &(impl Serialize + ?Sized)) -> Self {
        thread_local!(static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let mut buffer = BUFFER.take();
        buffer.clear();
        let buffer = postcard::serialize_with_flavor(value, buffer)
            .expect("blocks contain only plain values");
        let block = Self::compress(&buffer);
        BUFFER.set(buffer);
        block
    }

    pub fn compress(bytes: &[u8]) -> Self {
        Self {
            compressed: lz4_flex::block::compress(bytes),
            size: bytes.len() as u64,
        }
    }

    pub fn compressed(&self) -> &[u8] {
        &self.compressed
    }

    /// Returns the number of bytes before compression.
    pub fn size(&self) -> u64 {
        self.size
    }

    fn decompress(&self) -> Option<Vec<u8>> {
        let bytes = lz4_flex::block::decompress(&self.compressed, self.size as usize).ok()?;
        (bytes.len() as u64 == self.size).then_some(bytes)
    }
}

pub struct ContainerWriter<W> {
    output: W,
    offset: u64,
}

impl<W: Write> ContainerWriter<W> {
    pub fn new(mut output: W, magic: &[u8; MAGIC_SIZE], version: u32) -> io::Result<Self> {
        output.write_all(magic)?;
        output.write_all(&version.to_le_bytes())?;
        Ok(Self {
            output,
            offset: HEADER_SIZE as u64,
        })
    }

    pub fn write_block(&mut self, block: &Block) -> io::Result<BlockLocation> {
        let location = BlockLocation {
            offset: self.offset,
            stored_size: (block.compressed.len() + CHECKSUM_SIZE) as u64,
            size: block.size,
        };
        self.output.write_all(&block.compressed)?;
        self.output
            .write_all(&xxh3_64(&block.compressed).to_le_bytes())?;
        self.offset += location.stored_size;
        Ok(location)
    }

    /// Writes the root block and the footer.
    pub fn finish(mut self, root: &impl Serialize) -> io::Result<()> {
        let location = self.write_block(&Block::encode(root))?;
        for field in [location.offset, location.stored_size, location.size] {
            self.output.write_all(&field.to_le_bytes())?;
        }
        Ok(())
    }
}

enum Storage {
    File(File),
    Memory(Vec<u8>),
}

/// Every error about the content is an [`IncompleteDataError`].
pub struct ContainerReader {
    path: PathBuf,
    storage: Storage,
    size: u64,
    version: u32,
    has_zlib_blocks: bool,
}

impl ContainerReader {
    pub fn open(path: &Path, magic: &[u8; MAGIC_SIZE]) -> Result<Self> {
        let file = fs::open_regular_file(path).with_context(|| create_read_error(path))?;
        let size = file
            .metadata()
            .with_context(|| create_read_error(path))?
            .len();
        Self::new(path, Storage::File(file), size, magic)
    }

    /// Reads a container in memory. Errors name `path`.
    pub fn from_bytes(path: &Path, bytes: Vec<u8>, magic: &[u8; MAGIC_SIZE]) -> Result<Self> {
        let size = bytes.len() as u64;
        Self::new(path, Storage::Memory(bytes), size, magic)
    }

    fn new(path: &Path, storage: Storage, size: u64, magic: &[u8; MAGIC_SIZE]) -> Result<Self> {
        let mut reader = Self {
            path: path.into(),
            storage,
            size,
            version: 0,
            has_zlib_blocks: false,
        };
        let header = reader.read_range(0, HEADER_SIZE as u64)?;
        let version = header
            .strip_prefix(magic)
            .and_then(|version| version.try_into().ok())
            .ok_or_else(|| reader.create_corruption_error())?;
        reader.version = u32::from_le_bytes(version);
        Ok(reader)
    }

    /// Reads each block as a zlib stream, which is how format 1 of the index stores it.
    pub(super) fn with_zlib_blocks(self) -> Self {
        Self {
            has_zlib_blocks: true,
            ..self
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn version(&self) -> u32 {
        self.version
    }

    pub fn create_corruption_error(&self) -> anyhow::Error {
        let path = self.path.display();
        IncompleteDataError(format!(
            "{path} is corrupt; download the output directory again, or run the tests again"
        ))
        .into()
    }

    pub fn read_root<T: DeserializeOwned>(&self) -> Result<T> {
        let footer_size = FOOTER_SIZE as u64;
        let footer = self.read_range(self.size.saturating_sub(footer_size), footer_size)?;
        let (fields, _) = footer.as_chunks::<8>();
        let [offset, stored_size, size] = [0, 1, 2].map(|index| u64::from_le_bytes(fields[index]));
        self.read_block(BlockLocation {
            offset,
            stored_size,
            size,
        })
    }

    /// Reads a block of [`Block::encode`].
    pub fn read_block<T: DeserializeOwned>(&self, location: BlockLocation) -> Result<T> {
        postcard::from_bytes(&self.read_bytes(location)?)
            .map_err(|_| self.create_corruption_error())
    }

    /// Reads a block of [`Block::compress`].
    pub fn read_bytes(&self, location: BlockLocation) -> Result<Vec<u8>> {
        let bytes = if self.has_zlib_blocks {
            let stream = self.read_range(location.offset, location.stored_size)?;
            zlib::inflate(&stream, location.size)
        } else {
            self.read_compressed(location)?.decompress()
        };
        bytes.ok_or_else(|| self.create_corruption_error())
    }

    /// Returns a block whose checksum is verified, without decompressing it.
    pub fn read_compressed(&self, location: BlockLocation) -> Result<Block> {
        let BlockLocation {
            offset,
            stored_size,
            size,
        } = location;
        let mut compressed = self.read_range(offset, stored_size)?;
        let checksum = compressed.split_off(compressed.len().saturating_sub(CHECKSUM_SIZE));
        if checksum != xxh3_64(&compressed).to_le_bytes()
            || size > stored_size * MAX_COMPRESSION_RATIO
        {
            return Err(self.create_corruption_error());
        }
        Ok(Block { compressed, size })
    }

    fn read_range(&self, offset: u64, size: u64) -> Result<Vec<u8>> {
        if offset.checked_add(size).is_none_or(|end| end > self.size) {
            return Err(self.create_corruption_error());
        }
        match &self.storage {
            Storage::Memory(bytes) => Ok(bytes[offset as usize..][..size as usize].to_vec()),
            Storage::File(file) => {
                let mut bytes = vec![0; size as usize];
                file.read_exact_at(&mut bytes, offset)
                    .with_context(|| create_read_error(&self.path))?;
                Ok(bytes)
            }
        }
    }
}

fn create_read_error(path: &Path) -> IncompleteDataError {
    IncompleteDataError(format!("cannot read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::error::is_incomplete_data;

    const MAGIC: &[u8; MAGIC_SIZE] = b"litguard-tst";

    fn write_container(content: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut writer = ContainerWriter::new(&mut bytes, MAGIC, 7).unwrap();
        let location = writer.write_block(&Block::compress(content)).unwrap();
        writer.finish(&location).unwrap();
        bytes
    }

    fn read_container(bytes: Vec<u8>) -> Result<Vec<u8>> {
        let reader = ContainerReader::from_bytes(Path::new("test"), bytes, MAGIC)?;
        reader.read_bytes(reader.read_root()?)
    }

    #[test]
    fn incompressible_block_reads_back() {
        let mut content = vec![0; 100_000];
        fastrand::Rng::with_seed(1).fill(&mut content);
        assert_eq!(read_container(write_container(&content)).unwrap(), content);
    }

    #[test]
    fn block_above_256_mib_reads_back() {
        let content = vec![0; 257 << 20];
        assert!(read_container(write_container(&content)).unwrap() == content);
    }

    #[test]
    fn changed_or_truncated_container_is_incomplete_data() {
        let original = write_container(b"some content");
        for offset in
            (0..original.len()).filter(|offset| !(MAGIC_SIZE..HEADER_SIZE).contains(offset))
        {
            let mut changed = original.clone();
            changed[offset] ^= 0xff;
            for bytes in [changed, original[..offset].to_vec()] {
                assert!(
                    is_incomplete_data(&read_container(bytes).unwrap_err()),
                    "offset {offset}"
                );
            }
        }
    }
}
