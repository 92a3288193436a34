//! The commands that the runner reads from a step's log.

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use crate::report::escape::{to_printable, to_single_line, truncate_end, truncate_middle};

/// The runner truncates a message to 4,096 characters.
const MAX_MESSAGE_BYTES: usize = 3900;
const MAX_TITLE_BYTES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Level {
    Error,
    Warning,
    Notice,
}

/// Displays as one command line.
#[derive(Debug)]
pub struct Annotation {
    pub level: Level,
    pub title: String,
    pub message: String,
    pub location: Option<Location>,
}

#[derive(Debug, PartialEq)]
pub struct Location {
    /// Relative to the repository root.
    pub path: String,
    pub first_line: u32,
    pub last_line: u32,
}

impl Annotation {
    pub fn new(level: Level, title: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            level,
            title: title.into(),
            message: message.into(),
            location: None,
        }
    }

    pub fn with_location(self, location: Option<Location>) -> Self {
        Self { location, ..self }
    }
}

impl fmt::Display for Annotation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "::{} ", self.level)?;
        if let Some(Location {
            path,
            first_line,
            last_line,
        }) = &self.location
        {
            let path = escape_property(path);
            write!(
                formatter,
                "file={path},line={first_line},endLine={last_line},"
            )?;
        }
        let title = escape_property(&to_single_line(&truncate_end(&self.title, MAX_TITLE_BYTES)));
        let message = escape_data(&truncate_middle(
            &to_printable(&self.message),
            MAX_MESSAGE_BYTES,
        ));
        writeln!(formatter, "title={title}::{message}")
    }
}

fn escape_data(text: &str) -> String {
    text.replace('%', "%25")
        .replace('\r', "%0D")
        .replace('\n', "%0A")
}

fn escape_property(text: &str) -> String {
    escape_data(text).replace(':', "%3A").replace(',', "%2C")
}

/// Returns 128 bits that a test cannot predict, in hexadecimal.
pub fn create_random_token() -> String {
    // The standard library takes the hasher's keys from the operating system.
    let state = RandomState::new();
    format!("{:016x}{:016x}", state.hash_one(0), state.hash_one(1))
}

/// Returns the command after which the runner ignores all commands until `token` resumes them.
pub fn format_stop_command(token: &str) -> String {
    format!("::stop-commands::{token}\n")
}

/// The preceding output may lack its final line break.
pub fn format_resume_command(token: &str) -> String {
    format!("\n::{token}::\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn annotation_escapes_delimiters() {
        let location = Location {
            path: "a,b:%.c".into(),
            first_line: 1,
            last_line: 2,
        };
        let annotation = Annotation::new(Level::Error, "x::\ny", "100%\n::warning::z");
        assert_eq!(
            annotation.with_location(Some(location)).to_string(),
            "::error file=a%2Cb%3A%25.c,line=1,endLine=2,title=x%3A%3A y::100%25%0A::warning::z\n"
        );
    }
}
