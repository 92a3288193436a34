//! Splits sections into atoms, and resolves relocations to atoms.

use std::collections::BTreeSet;
use std::ops::Range;

use super::elf_object::{Architecture, ElfObject, Relocation, Section, SectionRole};
use super::machine_code::{OperandUse, classify_operand};

/// An indivisible range of a section.
pub struct Atom {
    pub section_index: usize,
    pub start: u64,
    pub end: u64,
    /// The symbols with a stable name that are defined in it. Empty for an anonymous atom.
    pub symbol_indices: Vec<usize>,
    /// The atom of the function's exception table.
    pub exception_table: Option<usize>,
}

/// What a relocation refers to.
pub struct Target {
    /// The atoms that the relocation may refer to; usually one.
    pub atom_indices: Range<usize>,
    /// Relative to the first of them.
    pub offset: i64,
}

pub struct AtomTable {
    pub atoms: Vec<Atom>,
    /// For each section, the indices of its atoms, which are sorted and cover it.
    section_ranges: Vec<Range<usize>>,
}

impl AtomTable {
    pub fn new(object: &ElfObject) -> Self {
        let mut section_symbols = vec![Vec::new(); object.sections.len()];
        for (symbol_index, symbol) in object.symbols.iter().enumerate() {
            if let Some(section_index) = symbol.section_index
                && symbol.defines_atom()
            {
                section_symbols[section_index].push(symbol_index);
            }
        }
        let mut table = Self {
            atoms: Vec::new(),
            section_ranges: Vec::new(),
        };
        let referenced_offsets = find_referenced_offsets(object);
        for (section_index, section) in object.sections.iter().enumerate() {
            let first_atom = table.atoms.len();
            let symbol_indices = &section_symbols[section_index];
            if section.role.has_atoms() {
                let referenced = &referenced_offsets[section_index];
                let boundaries = find_boundaries(object, section, symbol_indices, referenced);
                for &[start, end] in boundaries.array_windows() {
                    table.atoms.push(Atom {
                        section_index,
                        start,
                        end,
                        symbol_indices: Vec::new(),
                        exception_table: None,
                    });
                }
            }
            table.section_ranges.push(first_atom..table.atoms.len());
            for &symbol_index in symbol_indices {
                let symbol = &object.symbols[symbol_index];
                if let Some(atom_index) = table.find_atom(section_index, symbol.value)
                    && symbol.has_stable_name()
                {
                    table.atoms[atom_index].symbol_indices.push(symbol_index);
                }
            }
        }
        table.attach_exception_tables(object);
        table
    }

    pub fn get_section_atoms(&self, section_index: usize) -> Range<usize> {
        self.section_ranges[section_index].clone()
    }

    /// Returns the atom that contains `offset`, or the last one if `offset` is past the end.
    pub fn find_atom(&self, section_index: usize, offset: u64) -> Option<usize> {
        let range = self.get_section_atoms(section_index);
        let count = self.atoms[range.clone()].partition_point(|atom| atom.start <= offset);
        Some(range.start + count.checked_sub(1)?)
    }

    /// Resolves a relocation in `source`. Returns `None` if its symbol is in no atom.
    pub fn resolve(
        &self,
        object: &ElfObject,
        source: &Atom,
        relocation: &Relocation,
    ) -> Option<Target> {
        let symbol = object.get_target_symbol(relocation);
        let section_index = symbol.section_index?;
        if !symbol.is_section {
            let atom_index = self.find_atom(section_index, symbol.value)?;
            let offset = (symbol.value - self.atoms[atom_index].start).cast_signed();
            return Some(Target {
                atom_indices: atom_index..atom_index + 1,
                offset: offset.wrapping_add(relocation.addend),
            });
        }
        let source_section = &object.sections[source.section_index];
        let (mut offset, operand_use) = decode_addend(object, source_section, relocation);
        if source_section.role == SectionRole::Data && relocation.is_pc_relative {
            // An entry of a jump table is relative to the start of the table.
            offset = offset.wrapping_sub_unsigned(relocation.offset - source.start);
        }
        let clamped_offset = offset.max(0).cast_unsigned();
        let first = self.find_atom(section_index, clamped_offset)?;
        let atom = &self.atoms[first];
        let section = &object.sections[section_index];
        let last_offset = match operand_use {
            OperandUse::Unknown => clamped_offset + 4,
            // The compiler folds `table[index - 1]` into an address before the table.
            OperandUse::Address
                if section.role == SectionRole::Data
                    && (clamped_offset != atom.start || atom.is_padding(section)) =>
            {
                atom.end
            }
            _ => clamped_offset,
        };
        Some(Target {
            atom_indices: first..self.find_atom(section_index, last_offset)?.max(first) + 1,
            offset: offset.wrapping_sub_unsigned(atom.start),
        })
    }

    /// In `.eh_frame`, the relocation for a function precedes the one for its exception table.
    fn attach_exception_tables(&mut self, object: &ElfObject) {
        for section in &object.sections {
            if section.role != SectionRole::UnwindTable {
                continue;
            }
            let mut function = None;
            for relocation in &section.relocations {
                let symbol = object.get_target_symbol(relocation);
                let Some(section_index) = symbol.section_index else {
                    continue;
                };
                let offset = symbol.value.wrapping_add_signed(relocation.addend);
                let target = self.find_atom(section_index, offset);
                match (object.sections[section_index].role, function) {
                    (SectionRole::Code, _) => function = target,
                    (SectionRole::ExceptionTable, Some(function)) => {
                        self.atoms[function].exception_table = target;
                    }
                    _ => {}
                }
            }
        }
    }
}

impl Atom {
    /// Returns the initialized bytes. Those of anonymous data exclude trailing zeros, which may be
    /// padding that depends on the alignment of the next atom.
    pub fn get_bytes<'data>(&self, section: &Section<'data>) -> &'data [u8] {
        let range = self.start as usize..self.end as usize;
        let bytes = section.data.get(range).unwrap_or_default();
        let is_padded = matches!(
            section.role,
            SectionRole::Data | SectionRole::ExceptionTable
        );
        if !is_padded || !self.symbol_indices.is_empty() {
            return bytes;
        }
        let last_non_zero = bytes.iter().rposition(|&byte| byte != 0);
        &bytes[..last_non_zero.map_or(0, |index| index + 1)]
    }

    fn is_padding(&self, section: &Section) -> bool {
        self.symbol_indices.is_empty()
            && self.get_bytes(section).is_empty()
            && self.get_relocations(section).is_empty()
    }

    pub fn get_relocations<'a>(&self, section: &'a Section) -> &'a [Relocation] {
        let relocations = &section.relocations;
        let first = relocations.partition_point(|relocation| relocation.offset < self.start);
        let end = relocations.partition_point(|relocation| relocation.offset < self.end);
        &relocations[first..end]
    }
}

/// Returns the offset that a relocation against a section symbol refers to, and how it is used.
fn decode_addend(
    object: &ElfObject,
    section: &Section,
    relocation: &Relocation,
) -> (i64, OperandUse) {
    if section.role != SectionRole::Code {
        return (relocation.addend, OperandUse::Move);
    }
    if object.architecture == Architecture::X86_64 && relocation.is_pc_relative {
        let operand_use = classify_operand(section.data, relocation.offset);
        return (relocation.addend.wrapping_add(4), operand_use);
    }
    (relocation.addend, OperandUse::Address)
}

/// The offsets in one section that relocations against its section symbol refer to.
#[derive(Clone, Default)]
struct ReferencedOffsets {
    all: BTreeSet<u64>,
    /// A constant or jump table that has no symbol starts where an address is taken.
    addresses: Vec<u64>,
}

/// Returns one entry for each section.
fn find_referenced_offsets(object: &ElfObject) -> Vec<ReferencedOffsets> {
    let mut offsets = vec![ReferencedOffsets::default(); object.sections.len()];
    for section in &object.sections {
        for relocation in &section.relocations {
            let symbol = object.get_target_symbol(relocation);
            let (offset, operand_use) = decode_addend(object, section, relocation);
            let takes_address = match section.role {
                SectionRole::Code => operand_use == OperandUse::Address,
                SectionRole::Data => !relocation.is_pc_relative,
                SectionRole::ExceptionTable | SectionRole::UnwindTable => true,
                _ => false,
            };
            if let Some(section_index) = symbol.section_index
                && symbol.is_section
                && is_shared_section(object.sections[section_index].name)
            {
                offsets[section_index].all.insert(offset.cast_unsigned());
                if takes_address {
                    offsets[section_index]
                        .addresses
                        .push(offset.cast_unsigned());
                }
            }
        }
    }
    offsets
}

/// Returns the sorted offsets at which the atoms of `section` start, followed by its size.
fn find_boundaries(
    object: &ElfObject,
    section: &Section,
    symbol_indices: &[usize],
    referenced_offsets: &ReferencedOffsets,
) -> Vec<u64> {
    let mut extents = Vec::new();
    for &symbol_index in symbol_indices {
        let symbol = &object.symbols[symbol_index];
        extents.push((symbol.value, symbol.value.saturating_add(symbol.size)));
    }
    // Assembly can fall through a label, and AArch64 addresses several variables from one base.
    let has_code_label =
        section.role == SectionRole::Code && extents.iter().any(|(start, end)| start == end);
    let is_indivisible = has_code_label
        || object.architecture == Architecture::Aarch64
            && section.is_writable
            && !extents.is_empty()
        || section.is_used_at_startup();
    if is_indivisible {
        return vec![0, section.size];
    }

    let mut candidates = Vec::new();
    let entry_size = section.entry_size as usize;
    match section.role {
        SectionRole::Constants => {
            candidates.extend((0..section.data.len() as u64).step_by(entry_size));
        }
        SectionRole::Strings => {
            for (index, character) in section.data.chunks_exact(entry_size).enumerate() {
                if character.iter().all(|&byte| byte == 0) {
                    candidates.push(((index + 1) * entry_size) as u64);
                }
            }
        }
        // With -fdata-sections, a section contains one constant or the tables of one function.
        _ if is_shared_section(section.name) => {
            candidates.extend(&referenced_offsets.addresses);
            let symbol_ends = extents.iter().map(|&(_, end)| end);
            for end in symbol_ends.chain(find_jump_table_ends(object, section)) {
                // The bytes up to the next referenced offset are padding.
                candidates.push(end);
                candidates.extend(referenced_offsets.all.range(end..).next());
            }
        }
        _ => {}
    }
    candidates.extend(extents.iter().flat_map(|&(start, end)| [start, end]));
    candidates.sort_unstable();
    candidates.dedup();
    extents.sort_unstable();

    let mut boundaries = vec![0];
    let (mut remaining_extents, mut covered_end) = (extents.iter().peekable(), 0);
    for offset in candidates {
        while let Some(&(_, end)) = remaining_extents.next_if(|(start, _)| *start < offset) {
            covered_end = covered_end.max(end);
        }
        if offset > 0 && offset >= covered_end && offset < section.size {
            boundaries.push(offset);
        }
    }
    boundaries.push(section.size);
    boundaries
}

/// Returns the offset after each run of 4-byte relative references to code.
fn find_jump_table_ends(object: &ElfObject, section: &Section) -> Vec<u64> {
    let mut ends = Vec::new();
    for relocation in &section.relocations {
        let symbol = object.get_target_symbol(relocation);
        let target_role = symbol
            .section_index
            .map(|index| object.sections[index].role);
        if relocation.is_pc_relative && symbol.is_section && target_role == Some(SectionRole::Code)
        {
            ends.pop_if(|end| *end == relocation.offset);
            ends.push(relocation.offset.saturating_add(4));
        }
    }
    ends
}

fn is_shared_section(name: &[u8]) -> bool {
    matches!(
        name,
        b".rodata" | b".data" | b".data.rel.ro" | b".gcc_except_table"
    )
}
