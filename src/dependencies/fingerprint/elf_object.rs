//! The sections, symbols and relocations of a relocatable ELF file.

use object::read::elf::{ElfFile64, ElfSection64, SectionHeader};
use object::{
    LittleEndian, Object, ObjectKind, ObjectSection, ObjectSymbol, RelocationFlags, RelocationKind,
    RelocationTarget, SymbolKind, SymbolSection, elf,
};

use super::model::FingerprintError;

#[derive(Clone, Copy, PartialEq)]
pub enum Architecture {
    X86_64,
    Aarch64,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum SectionRole {
    Code,
    Data,
    /// NUL-terminated strings that the linker merges.
    Strings,
    /// Fixed-size constants that the linker merges.
    Constants,
    /// `.gcc_except_table`, which only `.eh_frame` references.
    ExceptionTable,
    UnwindTable,
    /// Profile counters and MC/DC bitmaps.
    Counters,
    /// The profile record of one function.
    ProfileRecord,
    #[default]
    Ignored,
}

#[derive(Default)]
pub struct Section<'data> {
    pub name: &'data [u8],
    pub role: SectionRole,
    /// Empty for a zero-initialized section.
    pub data: &'data [u8],
    pub size: u64,
    pub entry_size: u64,
    pub is_writable: bool,
    pub is_in_group: bool,
    /// Sorted by offset.
    pub relocations: Vec<Relocation>,
}

#[derive(Clone, Copy)]
pub struct Relocation {
    pub offset: u64,
    pub symbol_index: usize,
    pub addend: i64,
    pub r_type: elf::RelocationType,
    pub is_pc_relative: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Symbol<'data> {
    pub name: &'data [u8],
    pub section_index: Option<usize>,
    pub value: u64,
    pub size: u64,
    pub is_section: bool,
    pub is_undefined: bool,
    pub is_local: bool,
    pub is_weak: bool,
}

/// `sections` and `symbols` are indexed as in the file.
pub struct ElfObject<'data> {
    pub architecture: Architecture,
    pub sections: Vec<Section<'data>>,
    pub symbols: Vec<Symbol<'data>>,
    /// The name of the main source file, which prefixes the profile name of a local function.
    pub file_name: &'data [u8],
}

impl<'data> ElfObject<'data> {
    pub fn parse(bytes: &'data [u8]) -> Result<Self, FingerprintError> {
        let file = ElfFile64::<LittleEndian>::parse(bytes)
            .map_err(|_| FingerprintError::UnsupportedFormat)?;
        let architecture = match (file.kind(), file.architecture()) {
            (ObjectKind::Relocatable, object::Architecture::X86_64) => Architecture::X86_64,
            (ObjectKind::Relocatable, object::Architecture::Aarch64) => Architecture::Aarch64,
            _ => return Err(FingerprintError::UnsupportedFormat),
        };
        let mut sections = vec![Section::default()];
        for section in file.sections() {
            sections.push(parse_section(&section, file.elf_symbol_table().len())?);
        }
        let mut symbols = vec![Symbol::default()];
        let mut file_name: &[u8] = b"";
        for symbol in file.symbols() {
            if symbol.kind() == SymbolKind::File {
                file_name = symbol.name_bytes()?;
            }
            let section_index = symbol.section_index().map(|index| index.0);
            symbols.push(Symbol {
                name: symbol.name_bytes()?,
                section_index: section_index.filter(|&index| index < sections.len()),
                value: symbol.elf_symbol().st_value.get(LittleEndian),
                size: symbol.size(),
                is_section: symbol.kind() == SymbolKind::Section,
                is_undefined: symbol.section() == SymbolSection::Undefined,
                is_local: symbol.is_local(),
                is_weak: symbol.is_weak(),
            });
        }
        Ok(Self {
            architecture,
            sections,
            symbols,
            file_name,
        })
    }

    pub fn get_target_symbol(&self, relocation: &Relocation) -> &Symbol<'data> {
        &self.symbols[relocation.symbol_index]
    }
}

fn parse_section<'data>(
    section: &ElfSection64<'data, '_, LittleEndian>,
    symbol_count: usize,
) -> Result<Section<'data>, FingerprintError> {
    let header = section.elf_section_header();
    let (name, flags) = (section.name_bytes()?, header.sh_flags(LittleEndian));
    let entry_size = header.sh_entsize(LittleEndian);
    let role = match name {
        b"__llvm_prf_cnts" | b"__llvm_prf_bits" => SectionRole::Counters,
        b"__llvm_prf_data" | b"__llvm_covdata" => SectionRole::ProfileRecord,
        b".eh_frame" => SectionRole::UnwindTable,
        _ if name.starts_with(b"__llvm_prf") || name.starts_with(b"__llvm_cov") => {
            SectionRole::Ignored
        }
        _ if !flags.contains(elf::SHF_ALLOC) => SectionRole::Ignored,
        _ if name.starts_with(b".gcc_except_table") => SectionRole::ExceptionTable,
        _ if flags.contains(elf::SHF_EXECINSTR) => SectionRole::Code,
        _ if !flags.contains(elf::SHF_MERGE) || entry_size == 0 => SectionRole::Data,
        _ if flags.contains(elf::SHF_STRINGS) => SectionRole::Strings,
        _ => SectionRole::Constants,
    };
    let mut relocations = Vec::new();
    if role != SectionRole::Ignored {
        for (offset, relocation) in section.relocations() {
            let symbol_index = match relocation.target() {
                RelocationTarget::Symbol(index) => index.0,
                _ => 0,
            };
            let RelocationFlags::Elf { r_type } = relocation.flags() else {
                return Err(FingerprintError::InvalidRelocation);
            };
            if symbol_index >= symbol_count || relocation.has_implicit_addend() {
                return Err(FingerprintError::InvalidRelocation);
            }
            relocations.push(Relocation {
                offset,
                symbol_index,
                addend: relocation.addend(),
                r_type,
                is_pc_relative: matches!(
                    relocation.kind(),
                    RelocationKind::Relative | RelocationKind::PltRelative
                ),
            });
        }
        relocations.sort_by_key(|relocation| relocation.offset);
    }
    Ok(Section {
        name,
        role,
        data: section.data()?,
        size: section.size(),
        entry_size,
        is_writable: flags.contains(elf::SHF_WRITE),
        is_in_group: flags.contains(elf::SHF_GROUP),
        relocations,
    })
}

impl SectionRole {
    /// Whether the content of such a section can affect what the program does.
    pub fn has_atoms(self) -> bool {
        matches!(
            self,
            Self::Code | Self::Data | Self::Strings | Self::Constants | Self::ExceptionTable
        )
    }
}

impl Section<'_> {
    /// Whether the loader or a `__start_NAME` symbol reaches the section without a relocation.
    pub fn is_used_at_startup(&self) -> bool {
        const PREFIXES: [&[u8]; 5] = [b".init", b".fini", b".preinit", b".ctors", b".dtors"];
        self.role.has_atoms()
            && (!self.name.starts_with(b".")
                || PREFIXES.iter().any(|prefix| self.name.starts_with(prefix)))
    }
}

impl Symbol<'_> {
    /// Whether the symbol marks the start of an atom. Assembler labels (`.L`) and the mapping
    /// symbols of AArch64 (`$x`, `$d`) do not.
    pub fn defines_atom(&self) -> bool {
        let is_label = self.name.starts_with(b".L") || self.name.starts_with(b"$");
        !(self.is_section || self.name.is_empty() || self.is_local && is_label)
    }

    /// Whether the name survives unrelated edits. The compiler numbers the others per file.
    pub fn has_stable_name(&self) -> bool {
        const NUMBERED_PREFIXES: [&[u8]; 5] = [
            b"GCC_except_table",
            b"__cxx_global_var_init",
            b"__cxx_global_array_dtor",
            b"__unnamed_",
            b"OUTLINED_FUNCTION_",
        ];
        let is_numbered = |prefix: &&[u8]| self.name.starts_with(prefix);
        self.defines_atom() && !(self.is_local && NUMBERED_PREFIXES.iter().any(is_numbered))
    }
}
