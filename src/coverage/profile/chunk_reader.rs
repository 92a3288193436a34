//! Reads a profile in chunks that fit in the CPU cache.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

pub(super) const CHUNK_SIZE: usize = 128 << 10;
const PAGE_SIZE: usize = 4096;
/// A smaller read is extended to this size, so that it also serves the next small segments.
const MIN_READ_SIZE: usize = 8 << 10;
/// The buffer size that a [`FileChunkReader`] requires.
pub(super) const BUFFER_SIZE: usize = CHUNK_SIZE + PAGE_SIZE;

pub(super) trait ChunkReader {
    /// Returns the bytes in `range`, at most `CHUNK_SIZE`, or `None` if it extends past the end.
    fn read_chunk(&mut self, range: Range<usize>) -> io::Result<Option<&[u8]>>;
}

impl ChunkReader for &[u8] {
    fn read_chunk(&mut self, range: Range<usize>) -> io::Result<Option<&[u8]>> {
        Ok(self.get(range))
    }
}

pub(super) struct FileChunkReader<'a> {
    file: &'a File,
    file_size: usize,
    buffer: &'a mut [u8],
    /// The part of the file that is in `buffer`.
    buffered_range: Range<usize>,
}

impl<'a> FileChunkReader<'a> {
    pub fn new(file: &'a File, file_size: usize, buffer: &'a mut [u8]) -> Self {
        Self {
            file,
            file_size,
            buffer,
            buffered_range: 0..0,
        }
    }

    /// Returns the buffer index at which `file_offset` has the same offset within a page. On AMD
    /// processors the kernel copies five times more slowly if the destination is a few bytes later.
    fn get_buffer_index(&self, file_offset: usize) -> usize {
        file_offset.wrapping_sub(self.buffer.as_ptr().addr()) % PAGE_SIZE
    }
}

impl ChunkReader for FileChunkReader<'_> {
    fn read_chunk(&mut self, range: Range<usize>) -> io::Result<Option<&[u8]>> {
        if range.end > self.file_size {
            return Ok(None);
        }
        if range.start < self.buffered_range.start || range.end > self.buffered_range.end {
            let size = range
                .len()
                .max(MIN_READ_SIZE)
                .min(self.file_size - range.start);
            let index = self.get_buffer_index(range.start);
            self.file
                .read_exact_at(&mut self.buffer[index..index + size], range.start as u64)?;
            self.buffered_range = range.start..range.start + size;
        }
        let start = self.buffered_range.start;
        let index = self.get_buffer_index(start) + (range.start - start);
        Ok(Some(&self.buffer[index..index + range.len()]))
    }
}
