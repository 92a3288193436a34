//! Reads an output directory.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::file_names::MANIFEST_FILE;
use super::manifest::{FORMAT_VERSION, RunManifest};
use crate::coverage::index::CoverageIndex;
use crate::sys::error::IncompleteDataError;
use crate::sys::fs;

/// An output directory whose manifest has been read and validated.
pub struct RunDirectory {
    path: PathBuf,
    manifest: RunManifest,
}

impl RunDirectory {
    /// A missing directory and a newer format are usage errors. A corrupt manifest is an
    /// [`IncompleteDataError`].
    pub fn open(path: &Path) -> Result<Self> {
        let manifest_path = path.join(MANIFEST_FILE);
        let text = fs::read_text(&manifest_path).with_context(|| {
            format!(
                "{} is not an output directory of litguard; create one with `litguard run`, or \
                 name it with --run",
                path.display()
            )
        })?;
        Ok(Self {
            path: path.into(),
            manifest: parse_manifest(&text, &manifest_path)?,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn manifest(&self) -> &RunManifest {
        &self.manifest
    }

    pub fn into_manifest(self) -> RunManifest {
        self.manifest
    }

    /// Returns `None` if the run measured no coverage.
    pub fn open_index(&self) -> Result<Option<CoverageIndex>> {
        self.manifest.open_index(&self.path)
    }
}

impl RunManifest {
    /// Opens the index in `directory`. Returns `None` if the run measured no coverage.
    pub fn open_index(&self, directory: &Path) -> Result<Option<CoverageIndex>> {
        self.coverage
            .as_ref()
            .map(|_| CoverageIndex::open_required(directory))
            .transpose()
    }
}

fn parse_manifest(text: &str, path: &Path) -> Result<RunManifest> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let create_corruption_error = || {
        IncompleteDataError(format!(
            "{} is corrupt; run the tests again",
            path.display()
        ))
    };
    let parsed = serde_json::from_str::<RunManifest>(text);
    let format = match &parsed {
        Ok(manifest) => manifest.format,
        Err(_) => {
            serde_json::from_str::<Header>(text)
                .with_context(create_corruption_error)?
                .format
        }
    };
    ensure!(
        format == FORMAT_VERSION,
        "{} has format {format}, and this litguard reads format {FORMAT_VERSION}; upgrade litguard",
        path.display()
    );
    let manifest = parsed.with_context(create_corruption_error)?;
    ensure!(is_valid_manifest(&manifest), create_corruption_error());
    Ok(manifest)
}

/// Checks the values that are used as an index or as a file name.
fn is_valid_manifest(manifest: &RunManifest) -> bool {
    let is_file_name = |id: &str| {
        !id.is_empty()
            && id
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    let suite_count = manifest.suites.len();
    manifest
        .tests
        .iter()
        .all(|test| test.suite_index < suite_count && !test.path.is_empty())
        && manifest.crashes.iter().all(|crash| is_file_name(&crash.id))
}

/// Writes `run.json` into `directory`.
pub fn write_manifest(directory: &Path, manifest: &RunManifest) -> Result<()> {
    let mut json = serde_json::to_vec_pretty(manifest)?;
    json.push(b'\n');
    fs::write_atomically(&directory.join(MANIFEST_FILE), json)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::error::is_incomplete_data;

    #[test]
    fn truncated_manifest_is_incomplete_data() {
        let error = parse_manifest(r#"{"format": 1, "par"#, Path::new("run.json")).unwrap_err();
        assert!(is_incomplete_data(&error));
    }

    #[test]
    fn newer_format_is_usage_error() {
        let error = parse_manifest(r#"{"format": 99}"#, Path::new("run.json")).unwrap_err();
        assert!(!is_incomplete_data(&error));
        assert!(error.to_string().ends_with("upgrade litguard"));
    }
}
