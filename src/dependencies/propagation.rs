//! Follows changed symbols back to the functions whose executions the index records.
//!
//! A test can observe a changed table, vtable or uninstrumented function only after it executes a
//! function that references it, directly or through other such symbols. The baseline's references
//! suffice, because a function whose references changed has a new fingerprint itself.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::catalog::{BinaryId, ObjectId};
use super::comparison::{BuildChanges, ChangeKind, ChangedObject};
use super::dependency_file::DependencyFile;
use super::fingerprint::{Linkage, ObjectFingerprints, SymbolFingerprint, SymbolId};
use crate::llvm::demangle::demangle;

/// A measured function, every execution of which may behave differently.
#[derive(Debug, PartialEq)]
pub struct ChangedFunction {
    pub binaries: BTreeSet<BinaryId>,
    /// The changed symbol that the function references, unless its own code changed.
    pub referenced_symbol: Option<Arc<str>>,
}

#[derive(Debug, Default)]
pub struct CodeChanges {
    /// Keyed by `name_ref`.
    pub functions: BTreeMap<u64, ChangedFunction>,
    /// The `name_ref` of each edited function in a changed object that the diff fully explains.
    pub explained_functions: FxHashSet<u64>,
    /// The binaries in which any code may behave differently, with the reason.
    pub binaries: BTreeMap<BinaryId, String>,
    /// For a binary, a changed symbol without coverage that another binary may use.
    pub exported_symbols: BTreeMap<BinaryId, Arc<str>>,
}

/// `edited_functions` has the `name_ref` of each function whose body the diff edits.
/// `is_explained` tells whether such edits are the only differences in an object's inputs.
pub fn propagate_changes(
    file: &DependencyFile,
    build_changes: BuildChanges,
    edited_functions: &FxHashSet<u64>,
    is_explained: impl Fn(&ChangedObject) -> bool,
) -> Result<CodeChanges> {
    let object_binaries = file.get_catalog().map_objects_to_binaries();
    Propagator::new(file, object_binaries, edited_functions).run(build_changes, is_explained)
}

/// The baseline's symbols, which are loaded on demand.
trait SymbolStore {
    fn load_fingerprints(&self, object: ObjectId) -> Result<ObjectFingerprints>;
    fn load_imports(&self) -> Result<Vec<Vec<SymbolId>>>;
    /// Whether the references of `object` are unknown.
    fn is_opaque(&self, object: ObjectId) -> bool;
}

impl SymbolStore for DependencyFile {
    fn load_fingerprints(&self, object: ObjectId) -> Result<ObjectFingerprints> {
        Ok(self.read_fingerprints(object)?.unwrap_or_default())
    }

    fn load_imports(&self) -> Result<Vec<Vec<SymbolId>>> {
        self.read_imports()
    }

    fn is_opaque(&self, object: ObjectId) -> bool {
        !self.has_fingerprints(object)
    }
}

/// The symbols of one object, indexed in both directions.
struct ReferenceGraph {
    symbols: Vec<SymbolFingerprint>,
    definitions: FxHashMap<SymbolId, Vec<usize>>,
    users: FxHashMap<SymbolId, Vec<SymbolId>>,
}

impl ReferenceGraph {
    fn new(object: ObjectFingerprints) -> Self {
        let mut definitions = FxHashMap::<_, Vec<_>>::default();
        let mut users = FxHashMap::<_, Vec<_>>::default();
        for (index, symbol) in object.symbols.iter().enumerate() {
            definitions.entry(symbol.id).or_default().push(index);
            for &target in symbol.references.iter().filter(|&&id| id != symbol.id) {
                users.entry(target).or_default().push(symbol.id);
            }
        }
        Self {
            symbols: object.symbols,
            definitions,
            users,
        }
    }
}

/// A symbol of the baseline that may behave differently.
#[derive(Clone)]
struct PendingSymbol {
    object: ObjectId,
    id: SymbolId,
    /// The name of the symbol whose change led here.
    origin_name: Arc<str>,
    is_origin: bool,
    /// Whether the diff explains the change of the origin, which is in the same object.
    is_explained: bool,
}

struct Propagator<'a, Store> {
    store: &'a Store,
    object_binaries: Vec<Vec<BinaryId>>,
    edited_functions: &'a FxHashSet<u64>,
    graphs: BTreeMap<ObjectId, ReferenceGraph>,
    importers: Option<FxHashMap<SymbolId, Vec<ObjectId>>>,
    queue: VecDeque<PendingSymbol>,
    visited: FxHashSet<(ObjectId, SymbolId, bool)>,
    exported_ids: FxHashSet<SymbolId>,
    changes: CodeChanges,
}

impl<'a, Store: SymbolStore> Propagator<'a, Store> {
    fn new(
        store: &'a Store,
        object_binaries: Vec<Vec<BinaryId>>,
        edited_functions: &'a FxHashSet<u64>,
    ) -> Self {
        Self {
            store,
            object_binaries,
            edited_functions,
            graphs: BTreeMap::new(),
            importers: None,
            queue: VecDeque::new(),
            visited: FxHashSet::default(),
            exported_ids: FxHashSet::default(),
            changes: CodeChanges::default(),
        }
    }

    fn run(
        mut self,
        build_changes: BuildChanges,
        is_explained: impl Fn(&ChangedObject) -> bool,
    ) -> Result<CodeChanges> {
        self.changes.binaries = build_changes.binaries;
        let removed_ids: FxHashSet<SymbolId> = (build_changes.objects.iter())
            .flat_map(|object| &object.symbols)
            .filter(|symbol| symbol.kind == ChangeKind::Removed)
            .map(|symbol| symbol.id)
            .collect();
        for object in build_changes.objects {
            let is_explained = is_explained(&object);
            self.add_object(object, is_explained, &removed_ids)?;
        }
        while let Some(symbol) = self.queue.pop_front() {
            if (self.visited).insert((symbol.object, symbol.id, symbol.is_explained)) {
                self.visit_symbol(&symbol)?;
            }
        }
        Ok(self.changes)
    }

    fn add_object(
        &mut self,
        object: ChangedObject,
        is_explained: bool,
        removed_ids: &FxHashSet<SymbolId>,
    ) -> Result<()> {
        let file_name = object.path.file_name().unwrap_or_default().display();
        if is_explained {
            for symbol in &object.old_fingerprints.symbols {
                let edited = list_name_refs(symbol).filter(|name_ref| self.is_edited(name_ref));
                let edited: Vec<u64> = edited.collect();
                self.changes.explained_functions.extend(edited);
            }
        }
        for symbol in &object.symbols {
            let origin_name: Arc<str> = match symbol.kind {
                _ if symbol.id == SymbolId::STARTUP => format!("an initializer in {file_name}"),
                ChangeKind::Removed => format!("a symbol that {file_name} no longer defines"),
                _ => format!("`{}`", demangle(&symbol.name, false)),
            }
            .into();
            match (symbol.kind, object.baseline_id) {
                (ChangeKind::Modified | ChangeKind::Removed, Some(baseline_id)) => {
                    let mut inlined = symbol.inlined_name_refs.iter();
                    if !(is_explained && inlined.any(|name_ref| self.is_edited(name_ref))) {
                        self.queue.push_back(PendingSymbol {
                            object: baseline_id,
                            id: symbol.id,
                            origin_name,
                            is_origin: true,
                            is_explained,
                        });
                    }
                }
                _ if symbol.id == SymbolId::STARTUP => {
                    self.mark_binaries(&object.binaries, format!("{origin_name} was added"));
                }
                // The symbol moved between objects, and its removal is followed.
                _ if removed_ids.contains(&symbol.id) => {}
                // The new definition may override a weak one, or one in a library.
                _ => drop(self.queue_importers(symbol.id, &origin_name)?),
            }
        }
        if let Some(baseline_id) = object.baseline_id {
            let graph = ReferenceGraph::new(object.old_fingerprints);
            self.graphs.insert(baseline_id, graph);
        }
        Ok(())
    }

    fn is_edited(&self, name_ref: &u64) -> bool {
        self.edited_functions.contains(name_ref)
    }

    fn visit_symbol(&mut self, pending: &PendingSymbol) -> Result<()> {
        let origin_name = &pending.origin_name;
        let binaries = self.object_binaries[pending.object.0].clone();
        if pending.id == SymbolId::STARTUP {
            self.mark_binaries(
                &binaries,
                format!("{origin_name} changed, and is used at startup"),
            );
            return Ok(());
        }
        let graph = match self.graphs.entry(pending.object) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(ReferenceGraph::new(
                self.store.load_fingerprints(pending.object)?,
            )),
        };
        let users = graph.users.get(&pending.id).cloned().unwrap_or_default();
        let definitions: Vec<SymbolFingerprint> = (graph.definitions.get(&pending.id))
            .map_or_default(|indices| {
                indices
                    .iter()
                    .map(|&index| graph.symbols[index].clone())
                    .collect()
            });
        let mut reaches_users = definitions.is_empty();
        for symbol in definitions {
            let mut name_refs = list_name_refs(&symbol);
            if pending.is_explained && name_refs.any(|name_ref| self.is_edited(&name_ref)) {
                continue;
            }
            if let Some(name_ref) = symbol.name_ref {
                let function = self.changes.functions.entry(name_ref);
                let function = function.or_insert_with(|| ChangedFunction {
                    binaries: BTreeSet::new(),
                    referenced_symbol: (!pending.is_origin).then(|| origin_name.clone()),
                });
                function.binaries.extend(&binaries);
                continue;
            }
            reaches_users = true;
            if matches!(symbol.linkage, Linkage::Global | Linkage::Comdat) {
                let is_used = self.queue_importers(symbol.id, origin_name)? || !users.is_empty();
                self.add_external_uses(&symbol, is_used, &binaries, origin_name);
            }
        }
        if reaches_users {
            self.queue.extend(users.into_iter().map(|id| PendingSymbol {
                id,
                is_origin: false,
                ..pending.clone()
            }));
        }
        Ok(())
    }

    /// Accounts for the users of a changed global symbol that are in no fingerprinted object.
    fn add_external_uses(
        &mut self,
        symbol: &SymbolFingerprint,
        is_used: bool,
        binaries: &[BinaryId],
        origin_name: &Arc<str>,
    ) {
        if symbol.has_c_name && !is_used || symbol.id == SymbolId::from_name(b"main") {
            let reason =
                format!("{origin_name} changed, and an entry point without coverage uses it");
            self.mark_binaries(binaries, reason);
        } else if symbol.linkage == Linkage::Global {
            for &binary in binaries {
                let entry = self.changes.exported_symbols.entry(binary);
                entry.or_insert_with(|| origin_name.clone());
            }
        }
    }

    /// Queues the symbol in each object that imports it, and returns whether there is any.
    fn queue_importers(&mut self, id: SymbolId, origin_name: &Arc<str>) -> Result<bool> {
        if self.importers.is_none() {
            self.load_importers(origin_name)?;
        }
        let Some(objects) = self
            .importers
            .as_ref()
            .and_then(|importers| importers.get(&id))
        else {
            return Ok(false);
        };
        if self.exported_ids.insert(id) {
            self.queue
                .extend(objects.iter().map(|&object| PendingSymbol {
                    object,
                    id,
                    origin_name: origin_name.clone(),
                    is_origin: false,
                    is_explained: false,
                }));
        }
        Ok(true)
    }

    fn load_importers(&mut self, origin_name: &str) -> Result<()> {
        let mut importers = FxHashMap::<_, Vec<_>>::default();
        for (index, imports) in self.store.load_imports()?.into_iter().enumerate() {
            if self.store.is_opaque(ObjectId(index)) {
                let reason = format!("an object without fingerprints may use {origin_name}");
                self.mark_binaries(&self.object_binaries[index].clone(), reason);
            }
            for id in imports {
                importers.entry(id).or_default().push(ObjectId(index));
            }
        }
        self.importers = Some(importers);
        Ok(())
    }

    fn mark_binaries(&mut self, binaries: &[BinaryId], reason: String) {
        for &binary in binaries {
            let entry = self.changes.binaries.entry(binary);
            entry.or_insert_with(|| reason.clone());
        }
    }
}

/// Returns the functions whose code `symbol` contains.
fn list_name_refs(symbol: &SymbolFingerprint) -> impl Iterator<Item = u64> {
    let inlined = symbol.inlined_name_refs.iter().copied();
    symbol.name_ref.into_iter().chain(inlined)
}

#[cfg(test)]
mod tests;
