//! Bounds-checked reads from untrusted bytes.

/// A cursor whose reads return `None` instead of passing the end of its bytes.
pub struct ByteReader<'a> {
    bytes: &'a [u8],
    offset: usize,
}

impl<'a> ByteReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self::at_offset(bytes, 0)
    }

    /// Starts at `offset`, or at the end if `bytes` is shorter.
    pub fn at_offset(bytes: &'a [u8], offset: usize) -> Self {
        let offset = offset.min(bytes.len());
        Self { bytes, offset }
    }

    pub fn get_offset(&self) -> usize {
        self.offset
    }

    pub fn count_remaining(&self) -> usize {
        self.bytes.len() - self.offset
    }

    pub fn is_at_end(&self) -> bool {
        self.count_remaining() == 0
    }

    pub fn read_bytes(&mut self, byte_count: u64) -> Option<&'a [u8]> {
        let bytes = self.bytes[self.offset..].get(..usize::try_from(byte_count).ok()?)?;
        self.offset += bytes.len();
        Some(bytes)
    }

    /// Reads an unsigned integer of `byte_count` bytes, at most 8.
    #[inline]
    pub fn read_uint(&mut self, byte_count: usize, is_big_endian: bool) -> Option<u64> {
        let bytes = self.read_bytes(byte_count as u64)?;
        Some(decode_uint(bytes, is_big_endian))
    }

    /// Reads a ULEB128 number that fits in 64 bits.
    #[inline]
    pub fn read_uleb(&mut self) -> Option<u64> {
        match self.bytes.get(self.offset) {
            Some(&byte) if byte < 0x80 => {
                self.offset += 1;
                Some(byte.into())
            }
            _ => self.read_long_uleb(),
        }
    }

    fn read_long_uleb(&mut self) -> Option<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.bytes.get(self.offset)?;
            self.offset += 1;
            let bits = u64::from(byte & 0x7f);
            if bits << shift >> shift != bits {
                return None;
            }
            value |= bits << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    pub fn skip_zeros(&mut self) {
        while self.bytes.get(self.offset) == Some(&0) {
            self.offset += 1;
        }
    }

    /// Advances to the next multiple of 8, or to the end.
    pub fn align_to_8(&mut self) {
        self.offset = self.offset.next_multiple_of(8).min(self.bytes.len());
    }
}

/// Decodes an unsigned integer of at most 8 bytes.
#[inline]
pub fn decode_uint(bytes: &[u8], is_big_endian: bool) -> u64 {
    let mut padded = [0; 8];
    if is_big_endian {
        padded[8 - bytes.len()..].copy_from_slice(bytes);
        u64::from_be_bytes(padded)
    } else {
        padded[..bytes.len()].copy_from_slice(bytes);
        u64::from_le_bytes(padded)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decode_uint_follows_the_byte_order() {
        assert_eq!(decode_uint(&[1, 2], false), 0x0201);
        assert_eq!(decode_uint(&[1, 2], true), 0x0102);
    }

    #[test]
    fn read_uleb_rejects_a_truncated_number() {
        assert_eq!(ByteReader::new(&[0x80]).read_uleb(), None);
    }

    #[test]
    fn read_uleb_rejects_more_than_64_bits() {
        let encode = |last_byte| [vec![0xff; 9], vec![last_byte]].concat();
        assert_eq!(ByteReader::new(&encode(1)).read_uleb(), Some(u64::MAX));
        assert_eq!(ByteReader::new(&encode(2)).read_uleb(), None);
    }
}
