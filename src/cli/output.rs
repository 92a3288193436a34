//! Prints results to standard output and messages to standard error.

use std::io::{self, Write};
use std::path::Path;

use anstyle::AnsiColor;
use anyhow::{Context, Result};

use crate::report::escape::to_printable;
use crate::report::terminal::{self, Severity};
use crate::store::manifest::RunManifest;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum OutputFormat {
    #[default]
    Text,
    Json,
}

/// Prints `text` to standard output. A closed pipe, as after `head`, is not an error.
pub fn print_result(text: &str) -> Result<()> {
    match io::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print_result(&(serde_json::to_string_pretty(value)? + "\n"))
}

/// Prints `text` to standard error, after a label in the color of `severity`.
pub fn print_message(severity: Severity, label: &str, text: &str) {
    let color = match severity {
        Severity::Info => AnsiColor::Cyan,
        Severity::Success => AnsiColor::Green,
        Severity::Warning => AnsiColor::Yellow,
        Severity::Error => AnsiColor::Red,
    };
    let style = color.on_default().bold();
    let text = to_printable(text).trim_end().replace('\n', "\n  ");
    // An error on standard error cannot be reported.
    let _ = writeln!(anstream::stderr(), "{style}{label}:{style:#} {text}");
}

pub fn print_note(text: &str) {
    print_message(Severity::Info, "note", text);
}

pub fn print_warning(text: &str) {
    print_message(Severity::Warning, "warning", text);
}

pub fn print_error(text: &str) {
    print_message(Severity::Error, "error", text);
}

pub fn print_run_summary(manifest: &RunManifest, output_directory: &Path) {
    for message in terminal::summarize_run(manifest, output_directory) {
        print_message(message.severity, message.label, &message.text);
    }
}
