//! Compares the object files of the current build with those of the baseline.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::build_graphs::{BuildGraphs, resolve_links};
use super::catalog::{BinaryId, BinaryRecord, ObjectId, StoredPath};
use super::dependency_file::DependencyFile;
use super::fingerprint::{Linkage, ObjectFingerprints, SymbolFingerprint, SymbolId};
use super::link_record::{list_link_inputs, read_binary_properties};
use super::object_reader::fingerprint_file;
use crate::build_system::BuildGraph;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChangeKind {
    Added,
    Modified,
    Removed,
}

#[derive(Debug, PartialEq)]
pub struct ChangedSymbol {
    pub id: SymbolId,
    pub kind: ChangeKind,
    /// Empty for a removed symbol.
    pub name: String,
    /// The functions that are inlined into the new definition.
    pub inlined_name_refs: Vec<u64>,
}

pub struct ChangedObject {
    pub path: PathBuf,
    /// `None` for a new object.
    pub(super) baseline_id: Option<ObjectId>,
    pub binaries: Vec<BinaryId>,
    /// Whether the compiler and its command line are those of the baseline.
    pub has_same_flags: bool,
    pub(super) old_fingerprints: ObjectFingerprints,
    pub(super) symbols: Vec<ChangedSymbol>,
}

#[derive(Default)]
pub struct BuildChanges {
    /// The binaries in which any code may behave differently, with the reason.
    pub binaries: BTreeMap<BinaryId, String>,
    pub objects: Vec<ChangedObject>,
}

/// An object in the baseline, in the current build, or in both. The lists are sorted.
#[derive(Default)]
struct ObjectUse {
    baseline_id: Option<ObjectId>,
    old_binaries: Vec<BinaryId>,
    new_binaries: Vec<BinaryId>,
}

/// Fingerprints the objects whose content changed. The build must be up to date.
/// `is_in_diff` tells whether a tracked file changed.
pub fn compare_objects(
    file: &DependencyFile,
    graphs: &BuildGraphs,
    source_root: &Path,
    is_in_diff: impl Fn(&StoredPath) -> bool,
) -> Result<BuildChanges> {
    let catalog = file.get_catalog();
    let mut changes = BuildChanges::default();
    let mut objects = BTreeMap::<PathBuf, ObjectUse>::new();
    for (index, old_binaries) in catalog.map_objects_to_binaries().into_iter().enumerate() {
        let object = objects.entry(catalog.objects[index].path.resolve(source_root));
        *object.or_default() = ObjectUse {
            baseline_id: Some(ObjectId(index)),
            old_binaries,
            new_binaries: Vec::new(),
        };
    }
    for (index, binary) in catalog.binaries.iter().enumerate() {
        let path = binary.path.resolve(source_root);
        let Some(graph) = graphs.find_producer(&path) else {
            let reason = "the build no longer produces it".into();
            changes.binaries.insert(BinaryId(index), reason);
            continue;
        };
        if let Some(reason) = find_link_change(binary, graph, source_root, &is_in_diff) {
            changes.binaries.insert(BinaryId(index), reason);
        }
        for object in graph.list_object_files(&path) {
            let object = objects.entry(object.into()).or_default();
            object.new_binaries.push(BinaryId(index));
        }
    }

    let compare =
        |(path, object): (&PathBuf, _)| compare_object(file, graphs, source_root, path, object);
    for object_changes in objects
        .par_iter()
        .map(compare)
        .collect::<Result<Vec<_>>>()?
    {
        changes.binaries.extend(object_changes.binaries);
        changes.objects.extend(object_changes.objects);
    }
    Ok(changes)
}

fn find_link_change(
    binary: &BinaryRecord,
    graph: &BuildGraph,
    source_root: &Path,
    is_in_diff: impl Fn(&StoredPath) -> bool,
) -> Option<String> {
    for (input, state) in &binary.link_inputs {
        if is_in_diff(input) || state.differs_from(&input.resolve(source_root)) {
            let input = input.as_path().display();
            return Some(format!("its link input {input} changed"));
        }
    }
    let path = binary.path.resolve(source_root);
    let inputs = (list_link_inputs(graph, &path).into_iter())
        .map(|input| StoredPath::new(&resolve_links(input), source_root));
    let link_hash =
        read_binary_properties(&path).map(|properties| properties.compute_link_hash(graph, &path));
    let is_same = link_hash == Some(binary.link_hash)
        && inputs.eq(binary.link_inputs.iter().map(|(input, _)| input.clone()));
    (!is_same).then(|| "its link command or its static initializers changed".into())
}

fn compare_object(
    file: &DependencyFile,
    graphs: &BuildGraphs,
    source_root: &Path,
    path: &Path,
    object: &ObjectUse,
) -> Result<BuildChanges> {
    let mut changes = BuildChanges::default();
    let shown_path = path.strip_prefix(source_root).unwrap_or(path).display();
    let is_removed = object.new_binaries.is_empty();
    let record = (object.baseline_id).map(|id| &file.get_catalog().objects[id.0]);
    if let Some(record) = record.filter(|_| !is_removed) {
        for &binary in object.old_binaries.iter().chain(&object.new_binaries) {
            let is_in = |binaries: &[BinaryId]| binaries.binary_search(&binary).is_ok();
            if !is_in(&object.old_binaries) || !is_in(&object.new_binaries) {
                let reason = format!("{shown_path} was added to or removed from its link");
                changes.binaries.insert(binary, reason);
            }
        }
        if !record.state.differs_from(path) {
            return Ok(changes);
        }
    }
    let old_fingerprints = match object.baseline_id {
        Some(id) => file.read_fingerprints(id)?,
        None => Some(ObjectFingerprints::default()),
    };
    let (new_fingerprints, binaries) = if is_removed {
        (Some(ObjectFingerprints::default()), &object.old_binaries)
    } else {
        (fingerprint_file(path)?, &object.new_binaries)
    };
    let (Some(old), Some(new)) = (old_fingerprints, new_fingerprints) else {
        for &binary in binaries {
            let reason = format!("the changed object {shown_path} has no function fingerprints");
            changes.binaries.insert(binary, reason);
        }
        return Ok(changes);
    };
    let flags_hash = (graphs.find_producer(path)).and_then(|graph| graph.get_flags_hash(path));
    let symbols = find_changed_symbols(&old, &new);
    log::debug!("{shown_path}: {} symbols changed", symbols.len());
    if !symbols.is_empty() {
        changes.objects.push(ChangedObject {
            path: path.into(),
            baseline_id: object.baseline_id,
            binaries: binaries.clone(),
            has_same_flags: old.compiler == new.compiler
                && record.is_some_and(|record| record.flags_hash == flags_hash),
            old_fingerprints: old,
            symbols,
        });
    }
    Ok(changes)
}

/// Returns the symbols whose definition may now behave differently. An added or removed local or
/// COMDAT symbol is none by itself, since the code that uses it has changed too.
pub(super) fn find_changed_symbols(
    old: &ObjectFingerprints,
    new: &ObjectFingerprints,
) -> Vec<ChangedSymbol> {
    let is_named = |symbol: &&SymbolFingerprint| symbol.linkage != Linkage::Anonymous;
    let old_ids: FxHashSet<SymbolId> = old.symbols.iter().map(|symbol| symbol.id).collect();
    let old_definitions: FxHashSet<(SymbolId, u64)> = (old.symbols.iter())
        .map(|symbol| (symbol.id, symbol.fingerprint))
        .collect();
    let is_external = |symbol: &SymbolFingerprint| {
        symbol.linkage == Linkage::Global || symbol.id == SymbolId::STARTUP
    };
    let mut changed = Vec::new();
    let new_ids: FxHashSet<SymbolId> = new.symbols.iter().map(|symbol| symbol.id).collect();
    for symbol in new.symbols.iter().filter(is_named) {
        let kind = match old_ids.contains(&symbol.id) {
            true if !old_definitions.contains(&(symbol.id, symbol.fingerprint)) => {
                ChangeKind::Modified
            }
            false if is_external(symbol) => ChangeKind::Added,
            _ => continue,
        };
        changed.push(ChangedSymbol {
            id: symbol.id,
            kind,
            name: symbol.name.clone(),
            inlined_name_refs: symbol.inlined_name_refs.clone(),
        });
    }
    for symbol in old.symbols.iter().filter(is_named) {
        // An unchanged caller can now reach a definition in another object.
        let is_imported = new.imports.binary_search(&symbol.id).is_ok();
        if !new_ids.contains(&symbol.id) && (is_external(symbol) || is_imported) {
            changed.push(ChangedSymbol {
                id: symbol.id,
                kind: ChangeKind::Removed,
                name: String::new(),
                inlined_name_refs: Vec::new(),
            });
        }
    }
    changed
}
