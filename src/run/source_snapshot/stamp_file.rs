//! The record that `litguard stamp` stores in a build directory.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::source::digest::encode_hex;
use crate::sys::fs;

/// Not a hidden file, which CI services omit from artifacts by default.
pub(super) const STAMP_FILE: &str = "litguard-stamp.json";
pub(super) const STAMP_FORMAT: u32 = 1;

/// States that `binaries` were built from `inputs`.
#[derive(Serialize, Deserialize)]
pub(super) struct Stamp {
    pub format: u32,
    /// `HEAD` at the time of the build.
    pub revision: String,
    /// The tracked files that differed from `revision`, and the untracked inputs.
    pub uncommitted: BTreeSet<String>,
    /// The SHA-256 of each binary, by its path in the build directory.
    pub binaries: BTreeMap<String, String>,
    /// The digest of each project file that the binaries were built from.
    pub inputs: BTreeMap<String, String>,
    /// The same for the other source files, if the build recorded no dependencies.
    pub possible_inputs: BTreeMap<String, String>,
}

impl Stamp {
    pub fn read(path: &Path) -> Result<Self> {
        let stamp: Self = serde_json::from_str(&fs::read_text(path)?)
            .with_context(|| format!("{} is corrupt", path.display()))?;
        ensure!(
            stamp.format == STAMP_FORMAT,
            "{} has format {}, and this litguard reads format {STAMP_FORMAT}",
            path.display(),
            stamp.format
        );
        Ok(stamp)
    }
}

/// Returns the SHA-256 of the file at `path`, in hexadecimal.
pub(super) fn digest_binary(path: &Path) -> Result<String> {
    let mut file = fs_err::File::open(path)?;
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 1 << 16];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(encode_hex(&hasher.finalize())),
            length => hasher.update(&buffer[..length]),
        }
    }
}
