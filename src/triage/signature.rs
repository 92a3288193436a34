//! The part of a crash that is the same each time that one bug occurs.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::frames::is_function_name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum CrashKind {
    Sanitizer,
    Assertion,
    Unreachable,
    FatalError,
    StackOverflow,
    Signal,
    /// Only a text of `crash-patterns` indicates the crash.
    Pattern,
    Hang,
}

/// The observations from which a [`Signature`] is built.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SignatureParts {
    pub kind: CrashKind,
    pub error_type: String,
    /// The functions that identify the crash, innermost first, or those of a recursion.
    pub frames: Vec<String>,
    /// What `frames` would be without the innermost frame.
    pub caller_frames: Vec<String>,
    pub exit_code: Option<i32>,
    /// The faulting instruction. One bug can have several, so it is not part of the key. A
    /// reduction must preserve it, because two bugs can share a function.
    pub site: Option<String>,
    /// Whether crashes of different passes could have these frames.
    pub is_ambiguous: bool,
    /// It replaces the frames if there are none.
    pub program_name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    parts: SignatureParts,
    /// The running pass, if the frames are ambiguous.
    pass: Option<String>,
    ignores_top_frame: bool,
}

/// `crash.signature` in `result.json`.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SignatureResult {
    pub key: String,
    pub kind: CrashKind,
    pub error_type: String,
    pub top_frame: Option<String>,
    pub frames: Vec<String>,
    pub pass: Option<String>,
    pub exit_code: Option<i32>,
    pub site: Option<String>,
}

impl Signature {
    pub fn new(parts: SignatureParts) -> Self {
        Self {
            parts,
            pass: None,
            ignores_top_frame: false,
        }
    }

    pub fn kind(&self) -> CrashKind {
        self.parts.kind
    }

    pub fn pass(&self) -> Option<&str> {
        self.pass.as_deref()
    }

    pub fn is_ambiguous(&self) -> bool {
        self.parts.is_ambiguous
    }

    /// Whether LLVM's IR verifier rejected the output of a pass.
    pub fn is_verifier_failure(&self) -> bool {
        self.parts.error_type.starts_with("Broken IR")
    }

    pub fn with_pass(&self, pass: Option<String>) -> Self {
        Self {
            pass,
            ..self.clone()
        }
    }

    pub fn without_site(&self) -> Self {
        let mut signature = self.clone();
        signature.parts.site = None;
        signature
    }

    /// Returns the signature of a crash whose innermost frame changes between runs.
    pub fn without_top_frame(&self) -> Self {
        Self {
            ignores_top_frame: true,
            ..self.without_site()
        }
    }

    fn get_frames(&self) -> &[String] {
        if self.ignores_top_frame {
            &self.parts.caller_frames
        } else {
            &self.parts.frames
        }
    }

    /// Returns `kind|errorType|frames|exitCode`.
    pub fn compute_key(&self) -> String {
        let SignatureParts {
            kind,
            error_type,
            exit_code,
            program_name,
            ..
        } = &self.parts;
        let frame_count = if *kind == CrashKind::StackOverflow {
            2
        } else {
            usize::MAX
        };
        let mut locations: Vec<&String> = self.get_frames().iter().take(frame_count).collect();
        locations.extend(&self.pass);
        if self.get_frames().is_empty() {
            locations.push(program_name);
        }
        let fields = [
            kind.to_string(),
            error_type.clone(),
            locations.iter().join(" < "),
            exit_code.map_or_default(|code| code.to_string()),
        ];
        fields.iter().map(|field| field.replace('|', "¦")).join("|")
    }

    /// Whether `observed` is another occurrence of this crash.
    pub fn matches(&self, observed: &Self) -> bool {
        let (expected, observed) = (&self.parts, &observed.parts);
        if expected.kind != observed.kind
            || expected.error_type != observed.error_type
            || expected.exit_code != observed.exit_code
        {
            return false;
        }
        if expected.kind == CrashKind::StackOverflow {
            // A smaller input takes fewer paths through the same recursion.
            let shared_count = observed
                .frames
                .iter()
                .filter(|frame| expected.frames.contains(frame))
                .count();
            return shared_count * 4 >= observed.frames.len() * 3
                && observed.frames.first() == expected.frames.first();
        }
        if self.ignores_top_frame {
            return !expected.caller_frames.is_empty()
                && [&observed.caller_frames, &observed.frames].contains(&&expected.caller_frames);
        }
        expected.frames == observed.frames
            && (expected.site.is_none() || expected.site == observed.site)
    }

    /// Whether `observed` is the same bug in another executable, where offsets and exit codes
    /// differ.
    pub fn matches_across_tools(&self, observed: &Self) -> bool {
        let list_names = |signature: &Self| {
            signature
                .parts
                .frames
                .iter()
                .filter(|frame| is_function_name(frame))
                .cloned()
                .collect_vec()
        };
        self.parts.kind == observed.parts.kind
            && self.parts.error_type == observed.parts.error_type
            && list_names(self) == list_names(observed)
    }

    pub fn to_result(&self) -> SignatureResult {
        SignatureResult {
            key: self.compute_key(),
            kind: self.parts.kind,
            error_type: self.parts.error_type.clone(),
            top_frame: self.get_frames().first().cloned(),
            frames: self.get_frames().to_vec(),
            pass: self.pass.clone(),
            exit_code: self.parts.exit_code,
            site: self.parts.site.clone(),
        }
    }
}

impl SignatureResult {
    /// Returns a few words, such as `SIGSEGV` or `stack overflow`.
    pub fn describe_kind(&self) -> &str {
        match self.kind {
            CrashKind::Sanitizer | CrashKind::Signal => &self.error_type,
            CrashKind::Assertion => "assertion failure",
            CrashKind::Unreachable => "UNREACHABLE",
            CrashKind::FatalError => "LLVM ERROR",
            CrashKind::StackOverflow => "stack overflow",
            CrashKind::Pattern => "crash",
            CrashKind::Hang => "hang",
        }
    }
}
