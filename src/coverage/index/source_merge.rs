//! Merges the source files of several runs. Shards can be built in different directories, so a
//! file is identified by its path in the checkout.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::reader::CoverageIndex;
use super::source_file::SourceContent;

#[derive(Default)]
pub struct MergedSources {
    /// By the path in the binaries of the first run that has the file.
    files: BTreeMap<String, SourceContent>,
    /// That path for each path in the checkout.
    mapped_paths: BTreeMap<String, String>,
}

impl MergedSources {
    pub fn files(&self) -> &BTreeMap<String, SourceContent> {
        &self.files
    }

    /// Adds the files of `index`, and returns the merged path for each path in its binaries.
    pub fn add_index(&mut self, index: &CoverageIndex) -> Result<BTreeMap<String, String>> {
        let mut renamed_paths = BTreeMap::new();
        for file in index.files() {
            let merged_path = match self.mapped_paths.get(&file.source.path) {
                Some(earlier_path) if !self.files.contains_key(&file.mapped_path) => earlier_path,
                _ => &file.mapped_path,
            };
            match self.files.get_mut(merged_path) {
                Some(known) if !known.metadata.digest.is_empty() => {
                    ensure!(
                        file.source.digest.is_empty()
                            || known.metadata.digest == file.source.digest,
                        "it was made from other source than the preceding shards: {} differs; \
                         combine only the shards of one commit",
                        file.source.path
                    );
                    known.metadata.is_stale |= file.source.is_stale;
                }
                _ => {
                    let content = SourceContent {
                        metadata: file.source.clone(),
                        text: index.read_text(file)?,
                    };
                    self.files.insert(merged_path.clone(), content);
                }
            }
            renamed_paths.insert(file.mapped_path.clone(), merged_path.clone());
        }
        // The entries of one index stay separate, even if they have one path in the checkout.
        for file in index.files() {
            self.mapped_paths
                .entry(file.source.path.clone())
                .or_insert_with(|| file.mapped_path.clone());
        }
        Ok(renamed_paths)
    }
}
