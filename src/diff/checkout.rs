//! The files of the working tree, as the gate sees them.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::build_artifacts::ArtifactDetector;
use super::context::DiffContext;
use super::file_classifier::FileClassifier;
use crate::coverage::index::{CoverageIndex, FileEntry};
use crate::sys::fs::decode_text;

pub(super) struct Checkout<'a> {
    pub context: &'a DiffContext<'a>,
    pub classifier: FileClassifier<'a>,
    pub artifacts: ArtifactDetector<'a>,
    /// A file has several entries if the binaries record it under several paths.
    entries: BTreeMap<&'a str, Vec<&'a FileEntry>>,
}

impl<'a> Checkout<'a> {
    pub fn new(context: &'a DiffContext<'a>) -> Self {
        let entries = context
            .index
            .map_or_default(CoverageIndex::group_files_by_path);
        Self {
            context,
            classifier: FileClassifier::new(context.manifest, entries.keys().copied()),
            artifacts: ArtifactDetector::new(&context.repository),
            entries,
        }
    }

    /// Returns the index entries of `path`. There are none if the file was not measured.
    pub fn get_entries(&self, path: &str) -> &[&'a FileEntry] {
        self.entries.get(path).map_or(&[], Vec::as_slice)
    }

    pub fn is_test_file(&self, path: &str) -> Result<bool> {
        self.classifier.is_test_file(path, &|path| {
            let content = self.context.repository.read_file(Path::new(path))?;
            Ok(decode_text(&content.unwrap_or_default()))
        })
    }

    /// Returns whether the run found `path` among the inputs of its binaries but in no mapping.
    pub fn is_unmapped_input(&self, path: &str) -> bool {
        let build = self.context.manifest.source.build.as_ref();
        build.is_some_and(|build| build.unmapped_inputs.contains(path))
    }
}
