//! Merges the dependency files of shards.

use std::path::{Path, PathBuf};

use anyhow::Result;
use indexmap::map::Entry;
use indexmap::{IndexMap, IndexSet};

use super::catalog::{BinaryRecord, Catalog, FileDependency, ObjectId, StoredPath, Usage};
use super::dependency_file::{DependencyFile, write_dependency_file};
use super::file_state::FileState;

/// Writes the union of the dependencies in `shard_directories` into `output_directory`. The tests
/// of a shard that recorded none have no entry, so `select` always selects them.
pub fn combine_dependencies(shard_directories: &[PathBuf], output_directory: &Path) -> Result<()> {
    let mut shards = Vec::new();
    for directory in shard_directories {
        shards.extend(DependencyFile::open(directory)?);
    }
    if shards.is_empty() {
        return Ok(());
    }
    let mut merger = CatalogMerger::default();
    for shard in &shards {
        merger.add_catalog(shard.get_catalog());
    }
    let (catalog, origins) = merger.finish();
    write_dependency_file(output_directory, catalog, |object| {
        match origins[object.0] {
            Some(origin) => shards[origin.shard_index].read_fingerprints(origin.object),
            None => Ok(None),
        }
    })
}

/// Where the fingerprints of a merged object come from.
#[derive(Clone, Copy)]
struct ObjectOrigin {
    shard_index: usize,
    object: ObjectId,
}

#[derive(Default)]
struct CatalogMerger {
    shard_count: usize,
    has_incomplete_build_graph: bool,
    unit_names: IndexSet<String>,
    files: IndexMap<(StoredPath, Usage), FileDependency>,
    build_directories: IndexSet<StoredPath>,
    binaries: IndexMap<StoredPath, BinaryRecord>,
    /// The origin is `None` if the shards had different objects at the path.
    origins: IndexMap<StoredPath, Option<ObjectOrigin>>,
    catalog: Catalog,
    untracked_inputs: IndexMap<StoredPath, FileState>,
}

impl CatalogMerger {
    fn add_catalog(&mut self, shard: &Catalog) {
        self.add_files(shard);
        let objects = self.add_objects(shard);
        for binary in &shard.binaries {
            let binary = BinaryRecord {
                objects: binary.objects.iter().map(|id| objects[id.0]).collect(),
                ..binary.clone()
            };
            match self.binaries.entry(binary.path.clone()) {
                Entry::Vacant(entry) => drop(entry.insert(binary)),
                Entry::Occupied(entry) => merge_binary(entry.into_mut(), &binary),
            }
        }
        for (path, state) in &shard.untracked_inputs {
            let merged = self.untracked_inputs.entry(path.clone()).or_insert(*state);
            merge_state(merged, *state);
        }
        self.build_directories
            .extend(shard.build_directories.iter().cloned());
        self.has_incomplete_build_graph |=
            !shard.has_complete_build_graph && !shard.build_directories.is_empty();
        self.shard_count += 1;
    }

    fn add_files(&mut self, shard: &Catalog) {
        let unit_indices: Vec<u32> = (shard.unit_names.iter())
            .map(|name| self.unit_names.insert_full(name.clone()).0 as u32)
            .collect();
        for file in &shard.files {
            let entry = self.files.entry((file.path.clone(), file.usage));
            let merged = entry.or_insert_with(|| FileDependency {
                unit_indices: Vec::new(),
                ..file.clone()
            });
            merge_state(&mut merged.state, file.state);
            merged.is_configuration |= file.is_configuration;
            let indices = file.unit_indices.iter();
            (merged.unit_indices).extend(indices.map(|&index| unit_indices[index as usize]));
        }
    }

    /// Returns the merged ID of each object of `shard`.
    fn add_objects(&mut self, shard: &Catalog) -> Vec<ObjectId> {
        let mut merged_ids = Vec::new();
        for (index, object) in shard.objects.iter().enumerate() {
            let entry = self.origins.entry(object.path.clone());
            let merged_index = entry.index();
            let origin = entry.or_insert(Some(ObjectOrigin {
                shard_index: self.shard_count,
                object: ObjectId(index),
            }));
            match self.catalog.objects.get_mut(merged_index) {
                None => self.catalog.objects.push(object.clone()),
                Some(merged) if merged.state.is_equivalent(object.state) => {}
                Some(merged) => (merged.state, *origin) = (FileState::Unknown, None),
            }
            merged_ids.push(ObjectId(merged_index));
        }
        merged_ids
    }

    fn finish(self) -> (Catalog, Vec<Option<ObjectOrigin>>) {
        let catalog = Catalog {
            unit_names: self.unit_names.into_iter().collect(),
            files: self.files.into_values().collect(),
            has_complete_build_graph: !self.has_incomplete_build_graph
                && !self.build_directories.is_empty(),
            build_directories: self.build_directories.into_iter().collect(),
            binaries: self.binaries.into_values().collect(),
            untracked_inputs: self.untracked_inputs.into_iter().collect(),
            ..self.catalog
        };
        (catalog, self.origins.into_values().collect())
    }
}

fn merge_state(merged: &mut FileState, other: FileState) {
    if !merged.is_equivalent(other) {
        *merged = FileState::Unknown;
    }
}

fn merge_binary(merged: &mut BinaryRecord, other: &BinaryRecord) {
    let has_same_inputs = merged.link_inputs.len() == other.link_inputs.len()
        && (merged.link_inputs.iter().zip(&other.link_inputs))
            .all(|(left, right)| left.0 == right.0 && left.1.is_equivalent(right.1));
    if !has_same_inputs || merged.link_hash != other.link_hash || merged.objects != other.objects {
        let path = merged.path.clone();
        merged.link_inputs.push((path, FileState::Unknown));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dependencies::catalog::ObjectRecord;

    fn create_shard(unit_name: &str, digest: u128, metadata_hash: u64) -> Catalog {
        let path = StoredPath::new(Path::new("a"), Path::new("/"));
        let state = FileState::Content {
            size: 1,
            metadata_hash,
            digest,
        };
        Catalog {
            unit_names: vec![unit_name.into()],
            files: vec![FileDependency {
                path: path.clone(),
                usage: Usage::Read,
                state,
                unit_indices: vec![0],
                is_configuration: false,
            }],
            objects: vec![ObjectRecord {
                path,
                state,
                flags_hash: None,
            }],
            ..Catalog::default()
        }
    }

    fn merge_shards(shards: [Catalog; 2]) -> (Catalog, Vec<Option<ObjectOrigin>>) {
        let mut merger = CatalogMerger::default();
        for shard in &shards {
            merger.add_catalog(shard);
        }
        merger.finish()
    }

    #[test]
    fn equal_content_merges_despite_other_metadata() {
        let (catalog, origins) = merge_shards([create_shard("x", 7, 1), create_shard("y", 7, 2)]);
        assert_eq!(catalog.unit_names, ["x", "y"]);
        assert_eq!(catalog.files[0].unit_indices, [0, 1]);
        assert_ne!(catalog.files[0].state, FileState::Unknown);
        assert!(matches!(origins[..], [Some(_)]));
    }

    #[test]
    fn conflicting_content_always_counts_as_changed() {
        let (catalog, origins) = merge_shards([create_shard("x", 7, 1), create_shard("y", 8, 1)]);
        assert_eq!(catalog.files[0].state, FileState::Unknown);
        assert_eq!(catalog.objects[0].state, FileState::Unknown);
        assert!(matches!(origins[..], [None]));
    }
}
