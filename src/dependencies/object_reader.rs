//! Fingerprints the object files of a baseline.

use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::catalog::ObjectId;
use super::fingerprint::{Linkage, ObjectFingerprints, fingerprint_object};

pub struct ObjectReader {
    paths: Vec<PathBuf>,
    /// Local functions with equal names in files with equal names have one `name_ref`, and the
    /// linker keeps only one of their coverage mappings.
    ambiguous_name_refs: FxHashSet<u64>,
}

impl ObjectReader {
    /// `paths` is indexed by [`ObjectId`].
    pub fn new(paths: Vec<PathBuf>) -> Result<Self> {
        let groups = paths.iter().into_group_map_by(|path| path.file_name());
        let candidates = groups.into_values().filter(|group| group.len() > 1);
        let list_local_name_refs = |path: &PathBuf| {
            let symbols = fingerprint_file(path)?
                .unwrap_or_default()
                .symbols
                .into_iter();
            let local_symbols = symbols.filter(|symbol| symbol.linkage == Linkage::Local);
            Ok(local_symbols
                .filter_map(|symbol| symbol.name_ref)
                .unique()
                .collect())
        };
        let name_refs: Vec<Vec<u64>> = (candidates.flatten().collect_vec().into_par_iter())
            .map(list_local_name_refs)
            .collect::<Result<_>>()?;
        Ok(Self {
            ambiguous_name_refs: name_refs.into_iter().flatten().duplicates().collect(),
            paths,
        })
    }

    /// Returns `None` if the format of the object is not supported.
    pub fn read_fingerprints(&self, object: ObjectId) -> Result<Option<ObjectFingerprints>> {
        let mut fingerprints = fingerprint_file(&self.paths[object.0])?;
        for symbol in fingerprints
            .iter_mut()
            .flat_map(|object| &mut object.symbols)
        {
            // A change of such a function is then found through its callers.
            let is_ambiguous = |name_ref: &mut u64| self.ambiguous_name_refs.contains(name_ref);
            let name_ref = symbol.name_ref.take_if(is_ambiguous);
            symbol.inlined_name_refs.extend(name_ref);
        }
        Ok(fingerprints)
    }
}

/// Returns `None` if the format of the object at `path` is not supported.
pub fn fingerprint_file(path: &Path) -> Result<Option<ObjectFingerprints>> {
    let result = fingerprint_object(&fs_err::read(path)?);
    if let Err(error) = &result {
        log::debug!("{} is compared as a whole: {error}", path.display());
    }
    Ok(result.ok())
}
