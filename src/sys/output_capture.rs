//! Reads the stdout and stderr pipes of a child process into bounded buffers.

use std::io::{self, PipeReader, Read};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Keeps the first and the last `limit / 2` bytes of a stream.
struct BoundedBuffer {
    bytes: Vec<u8>,
    limit: usize,
    dropped_count: usize,
}

impl BoundedBuffer {
    fn new(limit: usize) -> Self {
        Self {
            bytes: Vec::new(),
            limit,
            dropped_count: 0,
        }
    }

    fn append(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        if self.bytes.len() / 2 > self.limit {
            self.drop_excess();
        }
    }

    fn drop_excess(&mut self) {
        let excess = self.bytes.len().saturating_sub(self.limit);
        if excess > 0 {
            let start = self.limit / 2;
            self.bytes.drain(start..start + excess);
            self.dropped_count += excess;
        }
    }

    /// Also drops the partial words beside the gap: a truncated secret could not be redacted.
    fn into_bytes(mut self) -> Vec<u8> {
        self.drop_excess();
        if self.dropped_count == 0 {
            return self.bytes;
        }
        let (head, tail) = self.bytes.split_at(self.limit / 2);
        let start = head
            .iter()
            .rposition(u8::is_ascii_whitespace)
            .unwrap_or(head.len());
        let end = head.len() + tail.iter().position(u8::is_ascii_whitespace).unwrap_or(0);
        let marker = format!("\n[{} bytes cut]\n", self.dropped_count + end - start);
        self.bytes.splice(start..end, marker.bytes());
        self.bytes
    }
}

struct Stream {
    /// `None` after end of file.
    pipe: Option<PipeReader>,
    buffer: BoundedBuffer,
}

pub(super) struct OutputCapture {
    streams: [Stream; 2],
}

impl OutputCapture {
    pub fn new(pipes: [PipeReader; 2], limit: usize) -> Self {
        let create_stream = |pipe| Stream {
            pipe: Some(pipe),
            buffer: BoundedBuffer::new(limit),
        };
        Self {
            streams: pipes.map(create_stream),
        }
    }

    pub fn is_open(&self) -> bool {
        self.streams.iter().any(|stream| stream.pipe.is_some())
    }

    /// Reads from the pipes that become ready within `timeout`. Returns whether any did.
    pub fn read_ready_pipes(&mut self, timeout: Duration) -> io::Result<bool> {
        let open_pipes = self.streams.iter().flat_map(|stream| &stream.pipe);
        let mut poll_fds: Vec<_> = open_pipes
            .map(|pipe| PollFd::new(pipe, PollFlags::IN))
            .collect();
        let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
        match poll(&mut poll_fds, Some(&timeout)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let readiness: Vec<bool> = poll_fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        let open_streams = self
            .streams
            .iter_mut()
            .filter(|stream| stream.pipe.is_some());
        for (stream, &is_ready) in open_streams.zip(&readiness) {
            if is_ready && let Some(pipe) = &mut stream.pipe {
                let mut chunk = [0; 1 << 16];
                match pipe.read(&mut chunk)? {
                    0 => stream.pipe = None,
                    byte_count => stream.buffer.append(&chunk[..byte_count]),
                }
            }
        }
        Ok(readiness.contains(&true))
    }

    pub fn into_bytes(self) -> [Vec<u8>; 2] {
        self.streams.map(|stream| stream.buffer.into_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capture_text(text: &str, limit: usize) -> String {
        let mut buffer = BoundedBuffer::new(limit);
        for chunk in text.as_bytes().chunks(3) {
            buffer.append(chunk);
        }
        String::from_utf8(buffer.into_bytes()).unwrap()
    }

    #[test]
    fn output_within_limit_is_unchanged() {
        assert_eq!(capture_text("one two", 7), "one two");
    }

    #[test]
    fn truncation_keeps_only_complete_words() {
        let text = "one secret-a and many more words secret-b two";
        assert_eq!(capture_text(text, 14), "one\n[38 bytes cut]\n two");
    }
}
