//! Computes the fingerprint and the references of each atom.

use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_64;

use super::atoms::{Atom, AtomTable};
use super::elf_object::{ElfObject, Relocation, SectionRole, Symbol};
use super::machine_code::{extract_resolved_references, is_assertion_handler, mask_line_argument};
use super::model::{FingerprintError, Linkage, ObjectFingerprints, SymbolFingerprint, SymbolId};
use crate::llvm::name_table::compute_name_ref;

const MAX_NESTING_DEPTH: usize = 200;

/// Fingerprints every symbol that the relocatable object file in `bytes` defines.
pub fn fingerprint_object(bytes: &[u8]) -> Result<ObjectFingerprints, FingerprintError> {
    let object = ElfObject::parse(bytes)?;
    let table = AtomTable::new(&object);
    let mut hasher = AtomHasher {
        object: &object,
        table: &table,
        symbol_ids: (object.symbols.iter())
            .map(|symbol| SymbolId::from_name(symbol.name))
            .collect(),
        counter_owners: find_counter_owners(&object),
        anonymous_atoms: FxHashMap::default(),
        depth: 0,
        symbols: Vec::new(),
    };
    let mapped_name_refs = find_mapped_name_refs(&object);
    hasher.add_startup_symbol()?;
    let destructors = hasher.list_destructors()?;
    for atom in &table.atoms {
        hasher.add_named_atom(atom, &mapped_name_refs)?;
    }
    for symbol in &mut hasher.symbols {
        // A destructor function can run after the profile has been written.
        if symbol.name_ref.is_some() && destructors.contains(&symbol.id) {
            symbol.name_ref = None;
        }
    }

    let mut imports = Vec::new();
    for (symbol, &id) in object.symbols.iter().zip(&hasher.symbol_ids) {
        if symbol.is_local || symbol.name.is_empty() {
            continue;
        }
        let linkage = get_linkage(&object, symbol);
        if symbol.section_index.is_none() || symbol.is_weak && linkage == Linkage::Global {
            imports.push(id);
        }
        if symbol.section_index.is_none() && !symbol.is_undefined {
            // A common or absolute symbol has no bytes.
            let mut content = Content::default();
            (symbol.size, symbol.value).hash(&mut content);
            let name = String::from_utf8_lossy(symbol.name).into_owned();
            hasher.symbols.push(content.to_symbol(id, name, linkage));
        }
    }
    imports.sort_unstable();
    let comment = (object.sections.iter()).find(|section| section.name == b".comment");
    Ok(ObjectFingerprints {
        compiler: comment.map_or(0, |section| xxh3_64(section.data)),
        symbols: hasher.symbols,
        imports,
    })
}

/// The normalized content of an atom.
#[derive(Default)]
struct Content {
    bytes: Vec<u8>,
    references: Vec<SymbolId>,
    /// The functions whose counters the atom increments.
    counter_name_refs: Vec<u64>,
}

impl Hasher for Content {
    fn write(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        xxh3_64(&self.bytes)
    }
}

impl Content {
    fn add_reference(&mut self, id: SymbolId) {
        self.write_u64(id.0);
        self.references.push(id);
    }

    fn to_symbol(&self, id: SymbolId, name: String, linkage: Linkage) -> SymbolFingerprint {
        SymbolFingerprint {
            id,
            has_c_name: !name.starts_with("_Z"),
            name,
            linkage,
            fingerprint: self.finish(),
            name_ref: None,
            inlined_name_refs: sort_unique(self.counter_name_refs.clone()),
            references: sort_unique(self.references.clone()),
        }
    }
}

/// The hash of an anonymous atom.
#[derive(Clone, Copy, Default)]
struct AnonymousAtom {
    hash: u64,
    /// If it references nothing, the graph needs no node for it.
    has_references: bool,
}

struct AtomHasher<'a> {
    object: &'a ElfObject<'a>,
    table: &'a AtomTable,
    symbol_ids: Vec<SymbolId>,
    /// The `name_ref` of the function that owns each counter section.
    counter_owners: FxHashMap<usize, u64>,
    anonymous_atoms: FxHashMap<usize, AnonymousAtom>,
    depth: usize,
    symbols: Vec<SymbolFingerprint>,
}

impl AtomHasher<'_> {
    fn add_named_atom(
        &mut self,
        atom: &Atom,
        mapped_name_refs: &FxHashSet<u64>,
    ) -> Result<(), FingerprintError> {
        let Some(&first_index) = atom.symbol_indices.first() else {
            return Ok(());
        };
        let mut content = self.normalize_atom(atom)?;
        content.write_u64(atom.end - atom.start);
        let name_ref = self.find_name_ref(atom, mapped_name_refs);
        content
            .counter_name_refs
            .retain(|&other| Some(other) != name_ref);
        for &symbol_index in &atom.symbol_indices {
            let symbol = &self.object.symbols[symbol_index];
            (symbol.value - atom.start, symbol.is_weak).hash(&mut content);
            let entry = content.to_symbol(
                self.symbol_ids[symbol_index],
                String::from_utf8_lossy(symbol.name).into_owned(),
                get_linkage(self.object, symbol),
            );
            // An alias stores a hash and one reference in place of a copy of the content.
            content = Content::default();
            content.write_u64(entry.fingerprint);
            content.references.push(self.symbol_ids[first_index]);
            self.symbols.push(SymbolFingerprint { name_ref, ..entry });
        }
        Ok(())
    }

    fn add_startup_symbol(&mut self) -> Result<(), FingerprintError> {
        let mut content = Content::default();
        for (section_index, section) in self.object.sections.iter().enumerate() {
            if section.is_used_at_startup() {
                // The name contains the priority of a constructor.
                content.write(section.name);
                for atom_index in self.table.get_section_atoms(section_index) {
                    self.add_atom_reference(&mut content, atom_index)?;
                }
            }
        }
        if !content.bytes.is_empty() {
            let name = "the static initializers".to_owned();
            let symbol = content.to_symbol(SymbolId::STARTUP, name, Linkage::Local);
            self.symbols.push(symbol);
        }
        Ok(())
    }

    fn list_destructors(&mut self) -> Result<FxHashSet<SymbolId>, FingerprintError> {
        let mut destructors = FxHashSet::default();
        for atom in &self.table.atoms {
            let name = self.object.sections[atom.section_index].name;
            if name.starts_with(b".fini_array") || name.starts_with(b".dtors") {
                destructors.extend(self.normalize_atom(atom)?.references);
            }
        }
        Ok(destructors)
    }

    /// Returns the profile name hash of `atom`, if it is one function with a coverage mapping.
    fn find_name_ref(&self, atom: &Atom, mapped_name_refs: &FxHashSet<u64>) -> Option<u64> {
        let symbols = || (atom.symbol_indices.iter()).map(|&index| &self.object.symbols[index]);
        let is_code = self.object.sections[atom.section_index].role == SectionRole::Code;
        if !is_code || symbols().any(|symbol| symbol.value != atom.start) {
            return None;
        }
        for symbol in symbols() {
            let name_ref = if symbol.is_local {
                compute_name_ref(&[self.object.file_name, b":", symbol.name].concat())
            } else {
                compute_name_ref(symbol.name)
            };
            if mapped_name_refs.contains(&name_ref) {
                return Some(name_ref);
            }
        }
        None
    }

    fn normalize_atom(&mut self, atom: &Atom) -> Result<Content, FingerprintError> {
        let (object, table) = (self.object, self.table);
        let section = &object.sections[atom.section_index];
        let relocations = atom.get_relocations(section);
        let mut bytes = atom.get_bytes(section).to_vec();
        let mut content = Content::default();
        let is_code = section.role == SectionRole::Code;
        if is_code && table.get_section_atoms(atom.section_index).len() > 1 {
            let find_function = |offset| {
                let atom_index = table.find_atom(atom.section_index, offset)?;
                let is_start = table.atoms[atom_index].start == offset;
                (is_start && offset != atom.start).then_some(atom_index)
            };
            let is_function = |offset| find_function(offset).is_some();
            for reference in extract_resolved_references(
                object.architecture,
                &mut bytes,
                atom.start,
                is_function,
            ) {
                if let Some(atom_index) = find_function(reference.target_offset) {
                    content.write_usize(reference.index);
                    self.add_atom_reference(&mut content, atom_index)?;
                }
            }
        }
        for relocation in relocations {
            if is_code && is_assertion_handler(object.get_target_symbol(relocation).name) {
                mask_line_argument(
                    object.architecture,
                    &mut bytes,
                    atom.start,
                    relocations,
                    relocation.offset,
                );
            }
            self.add_relocation(&mut content, atom, relocation)?;
        }
        if let Some(atom_index) = atom.exception_table {
            self.add_atom_reference(&mut content, atom_index)?;
        }
        content.write_u8(u8::from(section.is_writable));
        content.write(&bytes);
        Ok(content)
    }

    fn add_relocation(
        &mut self,
        content: &mut Content,
        source: &Atom,
        relocation: &Relocation,
    ) -> Result<(), FingerprintError> {
        (relocation.offset - source.start, relocation.r_type).hash(content);
        let symbol = self.object.get_target_symbol(relocation);
        if let Some(section_index) = symbol.section_index
            && !self.object.sections[section_index].role.has_atoms()
        {
            let owner = self.counter_owners.get(&section_index);
            content.counter_name_refs.extend(owner);
        } else if !symbol.has_stable_name()
            && let Some(target) = self.table.resolve(self.object, source, relocation)
        {
            content.write_i64(target.offset);
            for atom_index in target.atom_indices {
                self.add_atom_reference(content, atom_index)?;
            }
        } else {
            content.write_i64(relocation.addend);
            content.add_reference(self.symbol_ids[relocation.symbol_index]);
        }
        Ok(())
    }

    fn add_atom_reference(
        &mut self,
        content: &mut Content,
        atom_index: usize,
    ) -> Result<(), FingerprintError> {
        if let Some(&symbol_index) = self.table.atoms[atom_index].symbol_indices.first() {
            content.add_reference(self.symbol_ids[symbol_index]);
            return Ok(());
        }
        let atom = self.hash_anonymous_atom(atom_index)?;
        if atom.has_references {
            content.add_reference(SymbolId(atom.hash));
        } else {
            content.write_u64(atom.hash);
        }
        Ok(())
    }

    fn hash_anonymous_atom(
        &mut self,
        atom_index: usize,
    ) -> Result<AnonymousAtom, FingerprintError> {
        if let Some(&atom) = self.anonymous_atoms.get(&atom_index) {
            return Ok(atom);
        }
        if self.depth == MAX_NESTING_DEPTH {
            return Err(FingerprintError::NestingLimit(MAX_NESTING_DEPTH));
        }
        // The placeholder ends a reference cycle.
        self.anonymous_atoms
            .insert(atom_index, AnonymousAtom::default());
        self.depth += 1;
        let content = self.normalize_atom(&self.table.atoms[atom_index])?;
        self.depth -= 1;
        let atom = AnonymousAtom {
            hash: content.finish(),
            has_references: !content.references.is_empty(),
        };
        if atom.has_references {
            let symbol = content.to_symbol(SymbolId(atom.hash), String::new(), Linkage::Anonymous);
            self.symbols.push(symbol);
        }
        self.anonymous_atoms.insert(atom_index, atom);
        Ok(atom)
    }
}

fn get_linkage(object: &ElfObject, symbol: &Symbol) -> Linkage {
    let is_in_group = |index: usize| object.sections[index].is_in_group;
    if symbol.is_local {
        Linkage::Local
    } else if symbol.is_weak && symbol.section_index.is_some_and(is_in_group) {
        Linkage::Comdat
    } else {
        Linkage::Global
    }
}

/// Each used function's coverage mapping has the symbol `__covrec_<name_ref in hex>u`.
fn find_mapped_name_refs(object: &ElfObject) -> FxHashSet<u64> {
    let parse_name_ref = |symbol: &Symbol| {
        let digits = symbol.name.strip_circumfix(b"__covrec_", b"u")?;
        u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    object.symbols.iter().filter_map(parse_name_ref).collect()
}

/// A profile record starts with the function's `name_ref`, and references its counters first.
fn find_counter_owners(object: &ElfObject) -> FxHashMap<usize, u64> {
    let mut owners = FxHashMap::default();
    for section in &object.sections {
        if section.role == SectionRole::ProfileRecord
            && let Some(&name_ref) = section.data.first_chunk()
            && let Some(relocation) = section.relocations.first()
            && let Some(section_index) = object.get_target_symbol(relocation).section_index
            && object.sections[section_index].role == SectionRole::Counters
        {
            owners.insert(section_index, u64::from_le_bytes(name_ref));
        }
    }
    owners
}

fn sort_unique<T: Ord>(mut values: Vec<T>) -> Vec<T> {
    values.sort_unstable();
    values.dedup();
    values
}
