//! The description of a crash, which every report of a run shares.

use std::path::Path;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::escape::format_count;
use crate::store::crash_record::CrashRecord;
use crate::store::file_names::CRASHES_DIRECTORY;
use crate::store::manifest::{RunManifest, TestRecord};

const MAX_LISTED_TESTS: usize = 5;

/// A property that fits on one line.
pub struct CrashField {
    pub label: &'static str,
    pub value: String,
}

/// Preformatted text.
pub struct CrashBlock {
    pub title: String,
    /// The info string of a Markdown code block.
    pub language: &'static str,
    pub text: String,
}

/// The crashes of a run, by the tests that trigger them.
pub struct CrashesByTest<'a>(FxHashMap<&'a str, Vec<&'a CrashRecord>>);

impl<'a> CrashesByTest<'a> {
    pub fn new(manifest: &'a RunManifest) -> Self {
        let mut crashes = FxHashMap::<_, Vec<_>>::default();
        for crash in &manifest.crashes {
            for unit_name in &crash.tests {
                crashes.entry(unit_name.as_str()).or_default().push(crash);
            }
        }
        Self(crashes)
    }

    pub fn get(&self, test: &TestRecord) -> &[&'a CrashRecord] {
        self.0.get(test.unit_name()).map_or_default(Vec::as_slice)
    }
}

/// Returns the path of the crash's files, relative to the output directory.
pub fn get_directory(crash: &CrashRecord) -> String {
    format!("{CRASHES_DIRECTORY}/{}", crash.id)
}

/// Returns the language of the reduced input, for syntax highlighting.
pub fn get_input_language(crash: &CrashRecord) -> &'static str {
    crash
        .input_file
        .as_deref()
        .map_or("mlir", get_file_language)
}

/// Returns the language of the file `name`, for syntax highlighting.
pub fn get_file_language(name: &str) -> &'static str {
    match Path::new(name)
        .extension()
        .and_then(|extension| extension.to_str())
    {
        Some("mlir") => "mlir",
        Some("ll") => "llvm",
        Some("c" | "i" | "h") => "c",
        Some("cc" | "cpp" | "cxx" | "ii") => "cpp",
        _ => "text",
    }
}

pub fn list_fields(crash: &CrashRecord) -> Vec<CrashField> {
    let mut names = crash.tests.iter().take(MAX_LISTED_TESTS).join(", ");
    if crash.tests.len() > MAX_LISTED_TESTS {
        names += ", …";
    }
    let tests = format!("{} ({names})", format_count(crash.tests.len(), "test"));
    let mut fields = vec![CrashField {
        label: "Triggered by",
        value: tests,
    }];
    if let Some(pass) = &crash.failing_pass {
        fields.push(CrashField {
            label: "Failing pass",
            value: pass.clone(),
        });
    }
    if let Some(version) = &crash.tool_version {
        fields.push(CrashField {
            label: "Tool version",
            value: version.clone(),
        });
    }
    for note in &crash.notes {
        fields.push(CrashField {
            label: "Note",
            value: note.clone(),
        });
    }
    fields
}

pub fn list_blocks(crash: &CrashRecord) -> Vec<CrashBlock> {
    let mut blocks = Vec::new();
    if let Some(command) = &crash.reproducer {
        let title = format!("Reproducer, in {}", get_directory(crash));
        blocks.push(CrashBlock {
            title,
            language: "sh",
            text: command.trim_end().into(),
        });
    }
    if let Some(input) = &crash.input {
        blocks.push(CrashBlock {
            title: "Smallest input".into(),
            language: get_input_language(crash),
            text: if input.trim().is_empty() {
                "(empty)"
            } else {
                input.trim_end()
            }
            .into(),
        });
    }
    if !crash.stack.is_empty() {
        let frames = crash.stack.iter().enumerate();
        let text = frames
            .map(|(index, frame)| format!("#{index} {frame}"))
            .join("\n");
        blocks.push(CrashBlock {
            title: "Stack".into(),
            language: "text",
            text,
        });
    }
    blocks
}

/// Formats everything but the title.
pub fn format_plain_text(crash: &CrashRecord) -> String {
    let mut text = String::new();
    for field in list_fields(crash) {
        text += &format!("{}: {}\n", field.label, field.value);
    }
    for block in list_blocks(crash) {
        text += &format!("\n{}:\n{}\n", block.title, block.text);
    }
    text + &format!("\nSignature: {}\n", crash.signature)
}
