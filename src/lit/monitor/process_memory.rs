//! Reads the arguments of a suspended system call from its process.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::seccomp;
use super::syscalls::PathArguments;

/// Reads end at multiples of this size, so that none crosses into an unmapped page.
const CHUNK_SIZE: usize = 256;

pub fn read_u64(thread_id: u32, address: u64) -> io::Result<u64> {
    let mut bytes = [0; 8];
    seccomp::read_memory(thread_id, address, &mut bytes)?;
    Ok(u64::from_ne_bytes(bytes))
}

/// Reads a string of at most `PATH_MAX` bytes. The kernel rejects a longer path.
fn read_string(thread_id: u32, address: u64) -> io::Result<Vec<u8>> {
    let mut string = Vec::new();
    let mut buffer = [0; CHUNK_SIZE];
    while string.len() < libc::PATH_MAX as usize {
        let chunk_address = address.wrapping_add(string.len() as u64);
        let chunk = &mut buffer[chunk_address as usize % CHUNK_SIZE..];
        seccomp::read_memory(thread_id, chunk_address, chunk)?;
        let terminator = memchr::memchr(0, chunk);
        string.extend(&chunk[..terminator.unwrap_or(chunk.len())]);
        if terminator.is_some() {
            break;
        }
    }
    Ok(string)
}

/// Returns the absolute path that a system call names.
pub fn read_path(thread_id: u32, args: &[u64; 6], indexes: PathArguments) -> io::Result<PathBuf> {
    let path = PathBuf::from(OsString::from_vec(read_string(
        thread_id,
        args[indexes.path],
    )?));
    let descriptor = indexes
        .directory
        .map_or(libc::AT_FDCWD, |index| args[index] as i32);
    if descriptor == libc::AT_FDCWD || path.is_absolute() {
        make_absolute(thread_id, &path)
    } else {
        Ok(read_descriptor_path(thread_id, descriptor)?.join(path))
    }
}

/// Joins a relative `path` to the working directory of the process.
pub fn make_absolute(thread_id: u32, path: &Path) -> io::Result<PathBuf> {
    if path.is_absolute() {
        return Ok(path.into());
    }
    Ok(std::fs::read_link(format!("/proc/{thread_id}/cwd"))?.join(path))
}

pub fn read_descriptor_path(thread_id: u32, descriptor: i32) -> io::Result<PathBuf> {
    std::fs::read_link(format!("/proc/{thread_id}/fd/{descriptor}"))
}

#[cfg(test)]
mod tests {
    use std::ffi::CString;

    use super::*;

    #[test]
    fn string_is_read_across_chunks() {
        let string = CString::new("x".repeat(3 * CHUNK_SIZE)).unwrap();
        let bytes = read_string(std::process::id(), string.as_ptr() as u64).unwrap();
        assert_eq!(bytes, string.as_bytes());
    }

    #[test]
    fn invalid_address_is_an_error() {
        assert!(read_string(std::process::id(), 0).is_err());
    }
}
