//! Content digests that are equal for LF and CRLF line endings.

use std::io::{self, Write};

use sha2::{Digest, Sha256};

/// The number of SHA-256 bytes that a digest keeps.
const DIGEST_SIZE: usize = 16;

/// Computes a digest incrementally.
#[derive(Default)]
pub struct DigestWriter {
    hasher: Sha256,
    /// The last chunk ended with CR, which is dropped if the next one starts with LF.
    has_pending_cr: bool,
}

impl DigestWriter {
    fn update(&mut self, chunk: &[u8]) {
        let Some(&first_byte) = chunk.first() else {
            return;
        };
        if self.has_pending_cr && first_byte != b'\n' {
            self.hasher.update(b"\r");
        }
        self.has_pending_cr = chunk.ends_with(b"\r");
        let chunk = &chunk[..chunk.len() - usize::from(self.has_pending_cr)];
        let mut start = 0;
        for offset in memchr::memmem::find_iter(chunk, b"\r\n") {
            self.hasher.update(&chunk[start..offset]);
            start = offset + 1;
        }
        self.hasher.update(&chunk[start..]);
    }

    /// Returns the digest in hexadecimal.
    pub fn finish(mut self) -> String {
        if self.has_pending_cr {
            self.hasher.update(b"\r");
        }
        encode_hex(&self.hasher.finalize()[..DIGEST_SIZE])
    }
}

impl Write for DigestWriter {
    fn write(&mut self, chunk: &[u8]) -> io::Result<usize> {
        self.update(chunk);
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn compute_digest(content: &[u8]) -> String {
    let mut writer = DigestWriter::default();
    writer.update(content);
    writer.finish()
}

pub fn encode_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digest_is_truncated_sha256_of_lf_form() {
        let expected = encode_hex(&Sha256::digest(b"a\nb\r")[..16]);
        assert_eq!(compute_digest(b"a\r\nb\r"), expected);
    }

    #[test]
    fn digest_is_independent_of_chunk_size() {
        let content = b"a\r\r\n\rb\r\n\r";
        for chunk_size in 1..content.len() {
            let mut writer = DigestWriter::default();
            for chunk in content.chunks(chunk_size) {
                writer.update(chunk);
            }
            assert_eq!(writer.finish(), compute_digest(content));
        }
    }
}
