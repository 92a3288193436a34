//! The result of one check.

use std::path::Path;

use serde::Serialize;

use crate::report::escape::{format_count, to_single_line};

#[derive(Serialize)]
pub struct Check {
    name: &'static str,
    #[serde(rename = "health")]
    severity: Severity,
    #[serde(rename = "found")]
    description: String,
    #[serde(rename = "advice")]
    hint: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    Ok,
    /// An optional tool is not installed.
    Unneeded,
    Warning,
    Error,
}

impl Check {
    pub fn new(name: &'static str, severity: Severity, description: impl Into<String>) -> Self {
        Self {
            name,
            severity,
            description: description.into(),
            hint: None,
        }
    }

    pub fn not_found(name: &'static str, severity: Severity, hint: impl Into<String>) -> Self {
        Self::new(name, severity, "not found").with_hint(hint)
    }

    pub fn from_error(name: &'static str, error: &anyhow::Error) -> Self {
        Self::new(name, Severity::Error, format!("{error:#}"))
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self {
            hint: Some(hint.into()),
            ..self
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

/// Returns a text such as "22.1.8 at /usr/bin/clang".
pub fn describe_tool(version: Option<&str>, path: &Path) -> String {
    format!(
        "{} at {}",
        version.unwrap_or("an unknown version"),
        path.display()
    )
}

/// Returns the number before the first dot of `version`.
pub fn parse_major_version(version: &str) -> Option<u32> {
    version.split('.').next()?.parse().ok()
}

/// Returns one line for each check, with its hint below it.
pub fn format_checks(checks: &[Check]) -> String {
    let mut text = String::new();
    for check in checks {
        let label = match check.severity {
            Severity::Ok => "ok",
            Severity::Unneeded => "-",
            Severity::Warning => "warning",
            Severity::Error => "error",
        };
        text += &format!(
            "{label:8}{:17}{}\n",
            check.name,
            to_single_line(&check.description)
        );
        if let Some(hint) = &check.hint {
            text += &format!("{:25}{}\n", "", to_single_line(hint));
        }
    }
    match checks.iter().filter(|check| check.is_error()).count() {
        0 => {
            text + "\nNo errors. Build with coverage, then run `litguard run -- lit build/test`.\n"
        }
        error_count => format!("{text}\n{} to fix.\n", format_count(error_count, "error")),
    }
}
