//! Reads the files in a crash's directory that its page embeds.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::report::{crash, escape};
use crate::store::crash_record::CrashRecord;
use crate::sys::fs;

/// A larger input is not embedded, and a larger log is truncated.
const MAX_EMBEDDED_BYTES: usize = 8 << 20;
const REPORT_FILE: &str = "report.md";
/// The input's name without its extension, best first, for a record that has no `input_file`.
const DEFAULT_INPUT_STEMS: [&str; 2] = ["minimized", "input"];

pub struct CrashFiles<'a> {
    crash: &'a CrashRecord,
    directory: PathBuf,
    /// The sorted names of the regular files. A symbolic link could point to any local file.
    names: Vec<String>,
}

pub struct LogFile {
    pub name: String,
    pub text: String,
}

impl<'a> CrashFiles<'a> {
    pub fn open(crash: &'a CrashRecord, run_directory: &Path) -> Result<Self> {
        let directory = run_directory.join(crash::get_directory(crash));
        let mut names = Vec::new();
        match fs_err::read_dir(&directory) {
            // A crash that was not triaged has no directory.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            entries => {
                for entry in entries? {
                    let entry = entry?;
                    if entry.file_type()?.is_file() {
                        names.extend(entry.file_name().into_string());
                    }
                }
            }
        }
        names.sort();
        Ok(Self {
            crash,
            directory,
            names,
        })
    }

    /// Returns the complete input, of which the record has only an excerpt. Returns `None` if the
    /// file is missing, too large or not UTF-8.
    pub fn read_input(&self) -> Result<Option<String>> {
        let find_by_stem = |stem| {
            self.names
                .iter()
                .find(|name| name.split('.').next() == Some(stem))
        };
        let name = match &self.crash.input_file {
            Some(input_file) => self.names.iter().find(|name| *name == input_file),
            None if self.crash.input.is_some() => {
                DEFAULT_INPUT_STEMS.into_iter().find_map(find_by_stem)
            }
            None => None,
        };
        let Some(name) = name else {
            return Ok(None);
        };
        let bytes = fs::read_prefix(&self.directory.join(name), MAX_EMBEDDED_BYTES as u64 + 1)?;
        if bytes.len() > MAX_EMBEDDED_BYTES {
            return Ok(None);
        }
        Ok(String::from_utf8(bytes).ok())
    }

    pub fn read_report(&self) -> Result<Option<String>> {
        let name = self.names.iter().find(|name| *name == REPORT_FILE);
        name.map(|name| self.read_printable_text(name)).transpose()
    }

    /// Returns the logs that are not empty.
    pub fn read_logs(&self) -> Result<Vec<LogFile>> {
        let mut logs = Vec::new();
        for name in self.names.iter().filter(|name| name.ends_with(".log")) {
            let text = self.read_printable_text(name)?;
            if !text.trim().is_empty() {
                logs.push(LogFile {
                    name: name.clone(),
                    text,
                });
            }
        }
        Ok(logs)
    }

    fn read_printable_text(&self, name: &str) -> Result<String> {
        let text = fs::read_text(&self.directory.join(name))?;
        Ok(escape::to_printable(&escape::truncate_middle(
            &text,
            MAX_EMBEDDED_BYTES,
        )))
    }
}
