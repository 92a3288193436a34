//! The counters of one profile. Most are zero, so only blocks with a non-zero counter are stored.

use std::ops::Range;

use itertools::{EitherOrBoth, Itertools};

use super::header::ProfileLayout;

const BLOCK_LENGTH: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Block {
    /// The index of the first counter, a multiple of `BLOCK_LENGTH`.
    start: usize,
    values: [u64; BLOCK_LENGTH],
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SparseCounters {
    /// Sorted by `start`.
    blocks: Vec<Block>,
    /// The bitwise OR of all counters.
    upper_bound: u64,
}

/// What one or more processes have counted in one module.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProfileCounts {
    pub counters: SparseCounters,
    /// The MC/DC bitmap. Bytes beyond its end are zero.
    pub bitmap: Vec<u8>,
}

impl ProfileCounts {
    pub fn merge_from(&mut self, other: &Self) {
        self.counters.merge_from(&other.counters);
        self.bitmap
            .resize(self.bitmap.len().max(other.bitmap.len()), 0);
        for (bits, other_bits) in self.bitmap.iter_mut().zip(&other.bitmap) {
            *bits |= other_bits;
        }
    }
}

impl SparseCounters {
    pub const CHUNK_ALIGNMENT: usize = 8 * BLOCK_LENGTH;

    pub fn from_dense(counters: &[u64]) -> Self {
        let mut sparse = Self::default();
        for (index, block) in counters.chunks(BLOCK_LENGTH).enumerate() {
            sparse.decode_block(index * BLOCK_LENGTH, block, |&value| value);
        }
        sparse
    }

    /// Appends `chunk`, which starts `offset` bytes into the counters section of a profile.
    /// `offset` must be a multiple of [`Self::CHUNK_ALIGNMENT`].
    pub fn append_chunk(&mut self, layout: &ProfileLayout, offset: usize, chunk: &[u8]) {
        if layout.get_counter_size() == 1 {
            for (index, block) in chunk.chunks(BLOCK_LENGTH).enumerate() {
                // A single-byte counter is cleared when its code runs.
                self.decode_block(offset + index * BLOCK_LENGTH, block, |&byte| {
                    u64::from(byte == 0)
                });
            }
        } else if layout.is_big_endian {
            self.append_words(offset / 8, chunk, |&word| u64::from_be_bytes(word));
        } else {
            self.append_words(offset / 8, chunk, |&word| u64::from_le_bytes(word));
        }
    }

    fn append_words(&mut self, first_index: usize, bytes: &[u8], decode: impl Fn(&[u8; 8]) -> u64) {
        // Most of a profile is long runs of zeros, which memcmp skips fastest.
        static ZEROS: [u8; 64 * BLOCK_LENGTH * 8] = [0; _];
        let mut run_start = first_index;
        for run in bytes.chunks(ZEROS.len()) {
            let (words, _) = run.as_chunks();
            if run != &ZEROS[..run.len()] {
                let (blocks, remainder) = words.as_chunks::<BLOCK_LENGTH>();
                for (index, block) in blocks.iter().enumerate() {
                    self.decode_block(run_start + index * BLOCK_LENGTH, block, &decode);
                }
                self.decode_block(run_start + blocks.len() * BLOCK_LENGTH, remainder, &decode);
            }
            run_start += words.len();
        }
    }

    /// `items` has at most `BLOCK_LENGTH` elements.
    #[inline(always)]
    fn decode_block<T>(&mut self, start: usize, items: &[T], decode: impl Fn(&T) -> u64) {
        let mut values = [0; BLOCK_LENGTH];
        for (value, item) in values.iter_mut().zip(items) {
            *value = decode(item);
        }
        self.push_block(start, values);
    }

    #[inline(always)]
    fn push_block(&mut self, start: usize, values: [u64; BLOCK_LENGTH]) {
        let set_bits = values.iter().fold(0, |bits, value| bits | value);
        if set_bits != 0 {
            self.upper_bound |= set_bits;
            self.blocks.push(Block { start, values });
        }
    }

    /// Returns a value that no counter exceeds.
    pub fn get_upper_bound(&self) -> u64 {
        self.upper_bound
    }

    /// Adds the counters of another profile of the same binary.
    pub fn merge_from(&mut self, other: &Self) {
        if other.blocks.is_empty() {
            return;
        }
        if self.blocks.is_empty() {
            return self.clone_from(other);
        }
        let own = std::mem::take(self);
        self.blocks
            .reserve(own.blocks.len().max(other.blocks.len()));
        for pair in own
            .blocks
            .iter()
            .merge_join_by(&other.blocks, |a, b| a.start.cmp(&b.start))
        {
            match pair {
                EitherOrBoth::Left(block) | EitherOrBoth::Right(block) => {
                    self.push_block(block.start, block.values);
                }
                EitherOrBoth::Both(left, right) => {
                    let add = |index: usize| left.values[index].saturating_add(right.values[index]);
                    self.push_block(left.start, std::array::from_fn(add));
                }
            }
        }
    }

    /// Adds each counter to its element of `sums`.
    pub fn add_to(&self, sums: &mut [u64]) {
        for block in &self.blocks {
            for (sum, value) in sums[block.start..].iter_mut().zip(block.values) {
                *sum = sum.saturating_add(value);
            }
        }
    }

    /// Lists the index and the value of each non-zero counter, in ascending order.
    pub fn list_nonzero(&self) -> Vec<(u32, u64)> {
        let mut counters = Vec::with_capacity(self.blocks.len() * BLOCK_LENGTH / 2);
        for block in &self.blocks {
            for (index, value) in (block.start as u32..).zip(block.values) {
                if value != 0 {
                    counters.push((index, value));
                }
            }
        }
        counters
    }

    /// Lists index ranges that contain all non-zero counters. Ranges that are at most `max_gap`
    /// counters apart are joined. The last one may extend past the last counter.
    pub fn list_nonzero_ranges(&self, max_gap: usize) -> Vec<Range<usize>> {
        let mut ranges: Vec<Range<usize>> = Vec::new();
        for block in &self.blocks {
            let end = block.start + BLOCK_LENGTH;
            match ranges.last_mut() {
                Some(last) if block.start - last.end <= max_gap => last.end = end,
                _ => ranges.push(block.start..end),
            }
        }
        ranges
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merge_equals_the_dense_sum() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in 0..100 {
            let mut generate = || -> Vec<u64> {
                (0..length)
                    .map(|_| random.u64(..20).saturating_sub(17))
                    .collect()
            };
            let (mut dense, other) = (generate(), SparseCounters::from_dense(&generate()));
            let mut sparse = SparseCounters::from_dense(&dense);
            sparse.merge_from(&other);
            other.add_to(&mut dense);
            assert_eq!(sparse, SparseCounters::from_dense(&dense));
        }
    }

    #[test]
    fn list_nonzero_omits_zeros_inside_a_block() {
        let counters = SparseCounters::from_dense(&[0, 5, 0, 0, 0, 0, 0, 0, 0, 7]);
        assert_eq!(counters.list_nonzero(), [(1, 5), (9, 7)]);
    }

    #[test]
    fn list_nonzero_ranges_joins_across_small_gaps() {
        let mut dense = vec![0; 100];
        (dense[0], dense[16], dense[90]) = (1, 1, 1);
        assert_eq!(
            SparseCounters::from_dense(&dense).list_nonzero_ranges(8),
            [0..24, 88..96]
        );
    }
}
