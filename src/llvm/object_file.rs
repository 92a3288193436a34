//! The coverage sections of ELF, Mach-O and COFF files.

use std::borrow::Cow;
use std::ops::Range;

use object::{CompressionFormat, Object, ObjectSection, ObjectSymbol, ReadRef};

use super::byte_reader::decode_uint;
use super::zlib;

const DT_NEEDED: u64 = 1;
const DT_RPATH: u64 = 15;
const DT_RUNPATH: u64 = 29;

/// A section of the profile runtime or of the coverage mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    Records,
    Counters,
    Bitmap,
    Names,
    /// The function records under `-profile-correlate=binary`.
    CorrelatedRecords,
    /// The names under `-profile-correlate=binary`.
    CorrelatedNames,
    /// The file table of each translation unit.
    Units,
    /// The regions of each function.
    Functions,
}

impl Section {
    /// Returns the name in ELF and Mach-O, and the name in COFF without its `$M` suffix.
    fn get_names(self) -> [&'static str; 2] {
        match self {
            Self::Records => ["__llvm_prf_data", ".lprfd"],
            Self::Counters => ["__llvm_prf_cnts", ".lprfc"],
            Self::Bitmap => ["__llvm_prf_bits", ".lprfb"],
            Self::Names => ["__llvm_prf_names", ".lprfn"],
            Self::CorrelatedRecords => ["__llvm_covdata", ".lcovd"],
            Self::CorrelatedNames => ["__llvm_covnames", ".lcovn"],
            Self::Units => ["__llvm_covmap", ".lcovmap"],
            Self::Functions => ["__llvm_covfun", ".lcovfun"],
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read section {name}: {reason}")]
pub struct SectionError {
    name: &'static str,
    reason: String,
}

impl SectionError {
    fn new(name: &'static str, reason: impl ToString) -> Self {
        Self {
            name,
            reason: reason.to_string(),
        }
    }
}

/// Where a section is in its file and, before relocation, in memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct SectionLocation {
    pub address: u64,
    pub size: u64,
    file_offset: u64,
}

impl SectionLocation {
    /// Returns the addresses in a module that is loaded `load_bias` bytes above its link address.
    pub fn get_addresses(self, load_bias: u64) -> Range<u64> {
        let start = self.address.wrapping_add(load_bias);
        start..start.saturating_add(self.size)
    }

    pub fn get_file_range(self) -> Range<u64> {
        self.file_offset..self.file_offset.saturating_add(self.size)
    }
}

/// The link-time addresses of the profile data of an ELF executable or shared library.
#[derive(Clone)]
pub struct MemoryLayout {
    pub build_id: Vec<u8>,
    pub build_id_address: u64,
    pub entry_address: u64,
    pub counters: SectionLocation,
    pub bitmap: SectionLocation,
}

/// The `DT_NEEDED`, `DT_RPATH` and `DT_RUNPATH` entries of an ELF file.
#[derive(Default)]
pub struct DynamicDependencies {
    pub library_names: Vec<String>,
    pub search_directories: Vec<String>,
}

/// An executable, a shared library or a relocatable object.
pub struct ObjectFile<'a, R: ReadRef<'a>>(object::File<'a, R>);

impl<'a, R: ReadRef<'a>> ObjectFile<'a, R> {
    /// Returns `None` if `data` is not an object file.
    pub fn parse(data: R) -> Option<Self> {
        object::File::parse(data).ok().map(Self)
    }

    pub fn as_object(&self) -> &object::File<'a, R> {
        &self.0
    }

    /// A relocatable object can have several sections of one name.
    fn find_sections(&self, section: Section) -> impl Iterator<Item = object::Section<'a, '_, R>> {
        let has_name = move |name: &str| {
            let prefix = name.split_once('$').map_or(name, |(prefix, _)| prefix);
            section.get_names().contains(&prefix)
        };
        self.0
            .sections()
            .filter(move |candidate| candidate.name().is_ok_and(has_name))
    }

    /// Returns the size of a section without reading it, or 0 if there is none.
    pub fn get_section_size(&self, section: Section) -> u64 {
        self.find_sections(section)
            .fold(0, |size, part| size.saturating_add(part.size()))
    }

    pub fn locate_section(&self, section: Section) -> Option<SectionLocation> {
        let section = self.find_sections(section).next()?;
        Some(SectionLocation {
            address: section.address(),
            size: section.size(),
            // A separate debug file has only the addresses of the sections.
            file_offset: section.file_range().map_or(u64::MAX, |(offset, _)| offset),
        })
    }

    /// Reads a section. The result is empty if there is none.
    pub fn read_section(&self, section: Section) -> Result<Cow<'a, [u8]>, SectionError> {
        let mut bytes = Cow::default();
        for part in self.find_sections(section) {
            let data = part
                .data()
                .map_err(|error| SectionError::new(section.get_names()[0], error))?;
            if <[u8]>::is_empty(&bytes) {
                bytes = Cow::Borrowed(data);
            } else {
                let joined: &mut Vec<u8> = bytes.to_mut();
                joined.resize(joined.len().next_multiple_of(8), 0);
                joined.extend_from_slice(data);
            }
        }
        if section == Section::Names && self.0.format() == object::BinaryFormat::Pe {
            // The runtime marks both ends of the section with a zero byte.
            let marker_size = bytes.iter().take_while(|&&byte| byte == 0).count();
            bytes.to_mut().drain(..marker_size);
        }
        Ok(bytes)
    }

    /// Reads and decompresses a DWARF section. The result is empty if there is none.
    pub fn read_debug_section(&self, name: &'static str) -> Result<Cow<'a, [u8]>, SectionError> {
        let Some(section) = self.0.section_by_name(name) else {
            return Ok(Cow::default());
        };
        let stored = section
            .compressed_data()
            .map_err(|error| SectionError::new(name, error))?;
        match stored.format {
            CompressionFormat::None => Ok(stored.data.into()),
            CompressionFormat::Zlib => zlib::inflate(stored.data, stored.uncompressed_size)
                .map(Cow::from)
                .ok_or_else(|| SectionError::new(name, "its zlib stream is corrupt")),
            _ => Err(SectionError::new(
                name,
                "its compression is unsupported; link with -gz=zlib",
            )),
        }
    }

    pub fn is_big_endian(&self) -> bool {
        !self.0.is_little_endian()
    }

    pub fn read_build_id(&self) -> Option<Vec<u8>> {
        if let Ok(Some(build_id)) = self.0.build_id() {
            return Some(build_id.into());
        }
        self.0.mach_uuid().ok()?.map(Vec::from)
    }

    /// Returns `None` unless the file has counters and an ELF build ID.
    pub fn read_memory_layout(&self) -> Option<MemoryLayout> {
        let note = self.0.section_by_name(".note.gnu.build-id")?;
        Some(MemoryLayout {
            build_id: self.read_build_id()?,
            // The ID follows the note's header and its name, "GNU".
            build_id_address: note.address().checked_add(16)?,
            entry_address: self.0.entry(),
            counters: self.locate_section(Section::Counters)?,
            bitmap: self.locate_section(Section::Bitmap).unwrap_or_default(),
        })
    }

    /// Returns the highest major version of clang in the ELF `.comment` section.
    pub fn read_clang_major(&self) -> Option<u32> {
        let comment = String::from_utf8_lossy(self.0.section_by_name(".comment")?.data().ok()?);
        let versions = comment.split("clang version ").skip(1);
        versions
            .filter_map(|version| version.split('.').next()?.parse().ok())
            .max()
    }

    /// Whether the file was compiled with counter relocation, which continuous mode requires.
    /// Without it, the bias symbol is a weak alias of the runtime's default.
    pub fn has_counter_relocation(&self) -> bool {
        let (mut bias, mut default_bias) = (None, None);
        // Reading the names of the functions would take most of the time.
        for symbol in self
            .0
            .symbols()
            .filter(|symbol| symbol.size() <= 8 && symbol.is_definition())
        {
            match symbol.name_bytes() {
                Ok(b"__llvm_profile_counter_bias") => bias = Some(symbol.address()),
                Ok(b"__llvm_profile_counter_bias_default") => default_bias = Some(symbol.address()),
                _ => {}
            }
        }
        bias.is_some() && bias != default_bias
    }

    /// Whether the file was compiled with `--coverage`, by clang or by GCC.
    pub fn has_gcov_instrumentation(&self) -> bool {
        self.0.symbols().any(|symbol| {
            matches!(
                symbol.name_bytes(),
                Ok(b"llvm_gcda_start_file" | b"__gcov_init")
            )
        })
    }

    pub fn read_dynamic_dependencies(&self) -> DynamicDependencies {
        let read_section = |name| {
            let section = self.0.section_by_name(name);
            section
                .and_then(|section| section.data().ok())
                .unwrap_or_default()
        };
        let strings = read_section(".dynstr");
        let word_size = if self.0.is_64() { 8 } else { 4 };
        let mut dependencies = DynamicDependencies::default();
        for entry in read_section(".dynamic").chunks_exact(2 * word_size) {
            let tag = decode_uint(&entry[..word_size], self.is_big_endian());
            if !matches!(tag, DT_NEEDED | DT_RPATH | DT_RUNPATH) {
                continue;
            }
            let string_offset = decode_uint(&entry[word_size..], self.is_big_endian());
            let Some(string) = strings.get(string_offset as usize..) else {
                continue;
            };
            let length = memchr::memchr(0, string).unwrap_or(string.len());
            let value = String::from_utf8_lossy(&string[..length]);
            if tag == DT_NEEDED {
                dependencies.library_names.push(value.into_owned());
            } else {
                dependencies
                    .search_directories
                    .extend(value.split(':').map(String::from));
            }
        }
        dependencies
    }
}
