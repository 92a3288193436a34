//! zlib decompression of untrusted data with a declared size.

use flate2::{Decompress, FlushDecompress, Status};

/// Inflates `compressed`, which must be exactly one stream of exactly `expected_size` bytes.
/// Memory grows with the bytes that the stream produces, not with `expected_size`.
pub fn inflate(compressed: &[u8], expected_size: u64) -> Option<Vec<u8>> {
    let mut stream = Decompress::new(true);
    let mut output = Vec::new();
    while output.len() as u64 <= expected_size {
        let progress_before = (stream.total_in(), output.len());
        let growth = output.len().max(compressed.len() * 8).max(64) as u64;
        let remaining_size = (expected_size - output.len() as u64).saturating_add(1);
        output.reserve_exact(growth.min(remaining_size) as usize);
        let remaining_input = &compressed[stream.total_in() as usize..];
        let status = stream
            .decompress_vec(remaining_input, &mut output, FlushDecompress::None)
            .ok()?;
        if status == Status::StreamEnd {
            let has_expected_sizes = stream.total_in() == compressed.len() as u64
                && output.len() as u64 == expected_size;
            return has_expected_sizes.then_some(output);
        }
        if progress_before == (stream.total_in(), output.len()) {
            break;
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn compress(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn inflate_returns_the_original_bytes() {
        let original = b"name\x01".repeat(10_000);
        assert_eq!(inflate(&compress(&original), 50_000), Some(original));
    }

    #[test]
    fn inflate_rejects_a_wrong_declared_size() {
        for declared_size in [0, 3, 5, u64::MAX] {
            assert_eq!(inflate(&compress(b"main"), declared_size), None);
        }
    }

    #[test]
    fn inflate_rejects_trailing_input() {
        assert_eq!(inflate(&[compress(b"main"), vec![0]].concat(), 4), None);
    }
}
