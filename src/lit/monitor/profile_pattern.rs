//! The values of `LLVM_PROFILE_FILE`, relative to the directory of a worker.
//!
//! All patterns have the same length, so that the monitor can overwrite one with another.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::lit::observation::ModuleKey;
use crate::sys::fs::FileIdentity;

/// The variable that the profile runtime reads, and the name of equal length that hides it.
pub const PROFILE_VARIABLES: [&str; 2] = ["LLVM_PROFILE_FILE", "LLVM_PROFILE_NONE"];

/// Numbers the tests of one worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TestSequence(pub u32);

/// Names a set of reusable profile files, one for each module of a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SlotId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProfilePattern {
    /// A new file in a new directory for each process. This is what the plugin sets.
    PerProcess(TestSequence),
    /// The process updates its file while it runs, so that a crash loses nothing.
    Continuous(TestSequence),
    /// The process merges into existing files, which is cheaper than creating them.
    Pooled(SlotId),
}

impl TestSequence {
    pub fn to_directory_name(self) -> String {
        format!("{:08x}", self.0)
    }

    pub fn parse(name: &str) -> Option<Self> {
        u32::from_str_radix(name, 16).ok().map(Self)
    }
}

impl SlotId {
    /// Parses the start of a pooled pattern or of a file name that it expands to.
    pub fn parse(name: &str) -> Option<Self> {
        let digits = name.strip_prefix("slot-")?.get(..8)?;
        u32::from_str_radix(digits, 16).ok().map(Self)
    }
}

/// Returns the key of the module of `program` that writes the pooled file at `path`.
pub fn create_module_key(program: FileIdentity, path: &Path) -> Option<ModuleKey> {
    let (_, signature) = path.file_stem()?.to_str()?.rsplit_once('-')?;
    Some(ModuleKey {
        program,
        signature: signature.into(),
    })
}

impl ProfilePattern {
    pub fn format(self) -> String {
        match self {
            Self::PerProcess(test) => format!("{:08x}/%p/%p-%m.profraw", test.0),
            Self::Continuous(test) => format!("{:08x}/%c/%p-%m.profraw", test.0),
            Self::Pooled(slot) => format!("slot-{:08x}-%1m.profraw", slot.0),
        }
    }

    /// Parses a value of `LLVM_PROFILE_FILE` that litguard has set below `worker_directory`.
    pub fn parse_below(value: &[u8], worker_directory: &Path) -> Option<Self> {
        let suffix = value.strip_prefix(worker_directory.as_os_str().as_bytes())?;
        Self::parse(str::from_utf8(suffix.strip_prefix(b"/")?).ok()?)
    }

    fn parse(text: &str) -> Option<Self> {
        let candidates = match SlotId::parse(text) {
            Some(slot) => [Self::Pooled(slot); 2],
            None => {
                let test = TestSequence::parse(text.get(..8)?)?;
                [Self::PerProcess(test), Self::Continuous(test)]
            }
        };
        candidates
            .into_iter()
            .find(|pattern| pattern.format() == text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATTERNS: [ProfilePattern; 3] = [
        ProfilePattern::PerProcess(TestSequence(0)),
        ProfilePattern::Continuous(TestSequence(u32::MAX)),
        ProfilePattern::Pooled(SlotId(42)),
    ];

    #[test]
    fn patterns_and_variable_names_have_equal_lengths() {
        for pattern in PATTERNS {
            assert_eq!(pattern.format().len(), PATTERNS[0].format().len());
        }
        assert_eq!(PROFILE_VARIABLES[0].len(), PROFILE_VARIABLES[1].len());
    }

    #[test]
    fn patterns_round_trip() {
        for pattern in PATTERNS {
            assert_eq!(ProfilePattern::parse(&pattern.format()), Some(pattern));
        }
    }

    #[test]
    fn pattern_edited_by_test_is_rejected() {
        for text in [
            "",
            "slot-1",
            "0000000\u{e9}",
            "00000001/%p/%p-%m.profraw.child",
        ] {
            assert_eq!(ProfilePattern::parse(text), None);
        }
    }
}
