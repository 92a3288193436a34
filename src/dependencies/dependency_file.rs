//! Reads and writes `index/dependencies.idx`.

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::catalog::{Catalog, ObjectId};
use super::fingerprint::{ObjectFingerprints, SymbolId};
use crate::coverage::index::container::{Block, BlockLocation, ContainerReader, ContainerWriter};
use crate::sys::error::IncompleteDataError;
use crate::sys::fs::create_sibling_temp_file;

const DEPENDENCY_PATH: &str = "index/dependencies.idx";
const MAGIC: &[u8; 12] = b"litguard-dep";
/// Increase it whenever a fingerprint is computed differently, too.
const FORMAT_VERSION: u32 = 1;
/// Bounds the number of encoded objects in memory.
const OBJECT_BATCH_SIZE: usize = 256;

#[derive(Serialize, Deserialize)]
struct Root {
    catalog: Catalog,
    /// For each object, its [`ObjectFingerprints`]. `None` if its format is not supported.
    fingerprints: Vec<Option<BlockLocation>>,
    /// The imports of all objects, as one list for each.
    imports: BlockLocation,
}

pub struct DependencyFile {
    reader: ContainerReader,
    root: Root,
}

impl DependencyFile {
    /// Returns `None` if the run in `run_directory` recorded no dependencies in this format.
    pub fn open(run_directory: &Path) -> Result<Option<Self>> {
        let path = run_directory.join(DEPENDENCY_PATH);
        if !fs_err::exists(&path)? {
            return Ok(None);
        }
        let reader = ContainerReader::open(&path, MAGIC)?;
        if reader.version() != FORMAT_VERSION {
            log::warn!(
                "ignoring {}: it has format {}, and this litguard reads format {FORMAT_VERSION}; \
                 record the baseline again",
                path.display(),
                reader.version()
            );
            return Ok(None);
        }
        let root: Root = reader.read_root()?;
        ensure!(
            root.catalog.has_valid_indices()
                && root.fingerprints.len() == root.catalog.objects.len(),
            IncompleteDataError(format!(
                "{} is corrupt; record the baseline again",
                path.display()
            ))
        );
        Ok(Some(Self { reader, root }))
    }

    pub fn get_catalog(&self) -> &Catalog {
        &self.root.catalog
    }

    pub(super) fn has_fingerprints(&self, object: ObjectId) -> bool {
        self.root.fingerprints[object.0].is_some()
    }

    pub(super) fn read_fingerprints(&self, object: ObjectId) -> Result<Option<ObjectFingerprints>> {
        let location = self.root.fingerprints[object.0];
        location
            .map(|location| self.reader.read_block(location))
            .transpose()
    }

    /// Returns the sorted imports of each object.
    pub(super) fn read_imports(&self) -> Result<Vec<Vec<SymbolId>>> {
        let mut imports: Vec<_> = self.reader.read_block(self.root.imports)?;
        imports.truncate(self.root.fingerprints.len());
        Ok(imports)
    }
}

/// Writes the dependency file. `get_fingerprints` is called in parallel, once for each object.
pub(super) fn write_dependency_file(
    run_directory: &Path,
    catalog: Catalog,
    get_fingerprints: impl Fn(ObjectId) -> Result<Option<ObjectFingerprints>> + Sync,
) -> Result<()> {
    let path = run_directory.join(DEPENDENCY_PATH);
    fs_err::create_dir_all(path.parent().unwrap_or(run_directory))?;
    let file = create_sibling_temp_file(&path)?;
    let write_blocks = || -> Result<()> {
        let mut output = BufWriter::new(file.as_file());
        let mut writer = ContainerWriter::new(&mut output, MAGIC, FORMAT_VERSION)?;
        let (mut locations, mut imports) = (Vec::new(), Vec::new());
        let objects: Vec<ObjectId> = (0..catalog.objects.len()).map(ObjectId).collect();
        for batch in objects.chunks(OBJECT_BATCH_SIZE) {
            let encode = |&object| Ok(get_fingerprints(object)?.map(encode_object));
            for encoded in batch.par_iter().map(encode).collect::<Result<Vec<_>>>()? {
                let (block, object_imports) = encoded.unzip();
                locations.push(block.map(|block| writer.write_block(&block)).transpose()?);
                imports.push(object_imports.unwrap_or_default());
            }
        }
        let imports = writer.write_block(&Block::encode(&imports))?;
        writer.finish(&Root {
            catalog,
            fingerprints: locations,
            imports,
        })?;
        Ok(output.flush()?)
    };
    write_blocks().with_context(|| format!("cannot write {}", path.display()))?;
    file.persist(&path)?;
    Ok(())
}

/// Drops the references to the object's own measured functions. A change of such a function is
/// found through its coverage, so it never propagates to its callers.
fn encode_object(mut object: ObjectFingerprints) -> (Block, Vec<SymbolId>) {
    let measured_functions: FxHashSet<SymbolId> = (object.symbols.iter())
        .filter(|symbol| symbol.name_ref.is_some())
        .map(|symbol| symbol.id)
        .collect();
    for symbol in &mut object.symbols {
        symbol
            .references
            .retain(|target| !measured_functions.contains(target));
    }
    (Block::encode(&object), object.imports)
}
