//! The arguments and the environment of a process that has just started a program.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use super::seccomp;

pub struct ProcessImage {
    pid: u32,
    layout: StackLayout,
    /// The `NAME=VALUE` strings, each with its terminator.
    environment: Vec<u8>,
}

/// An environment variable.
pub struct Variable<'a> {
    /// The address of the `NAME=VALUE` string.
    pub address: u64,
    pub value: &'a [u8],
}

/// The fields of `/proc/PID/stat` that locate the strings on the stack.
#[derive(Debug, PartialEq, Eq)]
struct StackLayout {
    thread_count: u64,
    arguments: Range<u64>,
    environment: Range<u64>,
}

impl ProcessImage {
    /// Returns `None` if the process already has several threads, and thus is not starting.
    pub fn read(pid: u32) -> io::Result<Option<Self>> {
        let mut stat = [0; 2048];
        let length = std::fs::File::open(format!("/proc/{pid}/stat"))?.read(&mut stat)?;
        let layout = parse_stat(&stat[..length]).ok_or(io::ErrorKind::InvalidData)?;
        if layout.thread_count > 1 {
            return Ok(None);
        }
        // The kernel shows zeros for a process that the reader may not trace.
        if layout.environment.start == 0 {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let environment = read_range(pid, &layout.environment)?;
        Ok(Some(Self {
            pid,
            layout,
            environment,
        }))
    }

    pub fn find_variable(&self, name: &str) -> Option<Variable<'_>> {
        let mut address = self.layout.environment.start;
        for entry in self.environment.split(|&byte| byte == 0) {
            if let Some([b'=', value @ ..]) = entry.strip_prefix(name.as_bytes()) {
                return Some(Variable { address, value });
            }
            address += entry.len() as u64 + 1;
        }
        None
    }

    /// Returns `argv` without its first element.
    pub fn read_arguments(&self) -> io::Result<Vec<String>> {
        let bytes = read_range(self.pid, &self.layout.arguments)?;
        let arguments = bytes
            .split(|&byte| byte == 0)
            .skip(1)
            .filter(|argument| !argument.is_empty());
        Ok(arguments
            .map(|argument| OsStr::from_bytes(argument).display().to_string())
            .collect())
    }
}

fn read_range(pid: u32, addresses: &Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; addresses.end.saturating_sub(addresses.start) as usize];
    seccomp::read_memory(pid, addresses.start, &mut bytes)?;
    Ok(bytes)
}

fn parse_stat(stat: &[u8]) -> Option<StackLayout> {
    // Field 2 is the name in parentheses, which can contain any byte.
    let text = str::from_utf8(&stat[memchr::memrchr(b')', stat)? + 1..]).ok()?;
    let fields: Vec<&str> = text.split_ascii_whitespace().collect();
    let parse_field = |number: usize| fields.get(number - 3)?.parse().ok();
    Some(StackLayout {
        thread_count: parse_field(20)?,
        arguments: parse_field(48)?..parse_field(49)?,
        environment: parse_field(50)?..parse_field(51)?,
    })
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn stat_fields_are_counted_after_last_parenthesis() {
        let stat = format!("1 (a) 2 (b) {}\n", (3..=52).join(" "));
        let expected = StackLayout {
            thread_count: 20,
            arguments: 48..49,
            environment: 50..51,
        };
        assert_eq!(parse_stat(stat.as_bytes()), Some(expected));
        assert_eq!(parse_stat(b"1 (a) R 2"), None);
    }

    #[test]
    fn first_definition_of_exact_name_is_found() {
        let image = ProcessImage {
            pid: 0,
            layout: StackLayout {
                thread_count: 1,
                arguments: 0..0,
                environment: 100..127,
            },
            environment: b"LANGUAGE=de\0LANG=C\0LANG=fr\0".into(),
        };
        let variable = image.find_variable("LANG").unwrap();
        assert_eq!((variable.address, variable.value), (112, &b"C"[..]));
        assert!(image.find_variable("LC_ALL").is_none());
    }
}
