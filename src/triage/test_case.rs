//! A complete description of one run of a tool.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::mlir::pass_pipeline::Pipeline;
use crate::source::digest::encode_hex;

/// A command and all files that it reads. Its relative paths refer to those files.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct TestCase {
    pub program: PathBuf,
    /// The arguments other than the input and the passes.
    pub flags: Vec<String>,
    #[serde(skip)]
    pub pipeline: Pipeline,
    pub input: Arc<[u8]>,
    /// Some tools choose the language by the extension of the input.
    pub input_extension: String,
    pub input_mode: InputMode,
    pub attachments: Arc<[Attachment]>,
    pub environment: ProcessEnvironment,
}

/// How the tool receives its input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub enum InputMode {
    #[default]
    None,
    Stdin,
    /// As a path at this index of the arguments, or last if the index is out of range.
    Argument(usize),
}

/// A file or a directory in the working directory of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub path: PathBuf,
    /// `None` for a directory.
    pub content: Option<Arc<[u8]>>,
    pub is_executable: bool,
    /// Whether the file was only found near the command. It is stored only if the crash needs it.
    pub is_optional: bool,
}

/// How the process differs from one that litguard would start by default.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct ProcessEnvironment {
    /// The variables that the reproducer sets.
    pub variables: BTreeMap<String, String>,
    /// Other variables of the original command. They are never stored.
    pub hidden_variables: BTreeMap<String, String>,
    /// `ulimit` commands, such as `ulimit -s 64`.
    pub limit_commands: Vec<String>,
    pub disables_aslr: bool,
}

impl Hash for Attachment {
    /// Within one triage, the path determines the content.
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.path.hash(hasher);
    }
}

impl TestCase {
    pub fn get_program_name(&self) -> String {
        self.program
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    /// Returns a name such as `minimized.ll`.
    pub fn get_input_name(&self, stem: &str) -> String {
        format!("{stem}.{}", self.input_extension)
    }

    pub fn get_args_without_input(&self) -> Vec<String> {
        [self.flags.clone(), self.pipeline.to_args()].concat()
    }

    pub fn get_args(&self, input_name: &str) -> Vec<String> {
        let mut args = self.get_args_without_input();
        if let InputMode::Argument(index) = self.input_mode {
            args.insert(index.min(args.len()), input_name.to_owned());
        }
        args
    }

    pub fn count_passes(&self) -> usize {
        self.pipeline.passes().len()
    }

    pub fn compute_hash(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish()
    }

    /// Returns a command of the same program and environment that has only `flag`.
    pub fn to_query(&self, flag: &str) -> Self {
        Self {
            program: self.program.clone(),
            flags: vec![flag.to_owned()],
            environment: self.environment.clone(),
            ..Self::default()
        }
    }

    pub fn with_input(&self, input: impl Into<Arc<[u8]>>) -> Self {
        Self {
            input: input.into(),
            ..self.clone()
        }
    }

    pub fn with_pipeline(&self, pipeline: Pipeline) -> Self {
        Self {
            pipeline,
            ..self.clone()
        }
    }

    pub fn with_pass_range(&self, range: Range<usize>) -> Self {
        self.with_pipeline(self.pipeline.with_passes(&self.pipeline.passes()[range]))
    }

    pub fn without_passes(&self) -> Self {
        self.with_pass_range(0..0)
    }

    /// Appends `flags`, each of which replaces any flag of the same name.
    pub fn with_flags(&self, flags: &[impl AsRef<str>]) -> Self {
        let mut case = self.without_flags(|name| {
            flags
                .iter()
                .any(|flag| get_flag_name(flag.as_ref()) == name)
        });
        case.flags
            .extend(flags.iter().map(|flag| flag.as_ref().to_owned()));
        case
    }

    /// Removes the flags whose names satisfy `predicate`.
    pub fn without_flags(&self, predicate: impl Fn(&str) -> bool) -> Self {
        let mut case = self.clone();
        case.flags
            .retain(|flag| !flag.starts_with('-') || !predicate(get_flag_name(flag)));
        case
    }

    pub fn find_flag(&self, name: &str) -> Option<&str> {
        self.flags
            .iter()
            .map(String::as_str)
            .find(|flag| get_flag_name(flag) == name)
    }
}

pub fn compute_sha256_hex(content: &[u8]) -> String {
    encode_hex(&Sha256::digest(content))
}

/// Returns `a` for `-a` and for `--a=b`.
pub fn get_flag_name(flag: &str) -> &str {
    let name = flag.trim_start_matches('-');
    name.split_once('=').map_or(name, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_case(flags: &[&str], input_mode: InputMode) -> TestCase {
        TestCase {
            input_mode,
            ..TestCase::default()
        }
        .with_flags(flags)
    }

    #[test]
    fn with_flags_replaces_flag_of_same_name() {
        let case = create_case(&["--o=a", "-x"], InputMode::None).with_flags(&["-o=b"]);
        assert_eq!(case.flags, ["-x", "-o=b"]);
    }

    #[test]
    fn input_index_is_clamped() {
        let case = create_case(&["-c"], InputMode::Argument(usize::MAX));
        assert_eq!(case.get_args("input.c"), ["-c", "input.c"]);
    }
}
