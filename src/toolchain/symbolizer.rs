//! Names the functions of stack frames from the symbol tables of their ELF files.
//!
//! This takes milliseconds where `llvm-symbolizer` takes up to minutes on a debug build, so every
//! run of a reduction can afford it. Source lines come from `llvm-symbolizer`, once, for the report.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use object::read::ReadCache;
use object::read::elf::{ElfFile64, SectionHeader, Sym};
use object::{Endianness, Object, ObjectSection};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::llvm::backtrace::{Frame, find_interrupted_frame};
use crate::sys::cancellation::Cancellation;
use crate::sys::fs;
use crate::sys::process::Command;

/// The first argument that LLVM's signal handler passes to its symbolizer.
pub const SYMBOLIZER_ARGUMENT: &str = "--functions=linkage";

const MAX_SYMBOL_LENGTH: usize = 4096;

/// Returns the output of a symbolizer that resolves none of `query_count` addresses. It makes every
/// version of LLVM print each frame as a module and an offset.
pub fn format_unresolved_answers(query_count: usize) -> String {
    "??\n??:0:0\n\n".repeat(query_count)
}

/// Caches the symbol table of each module that occurs in a trace.
#[derive(Default)]
pub struct Symbolizer {
    /// `None` for a module that cannot be read.
    tables: Mutex<FxHashMap<String, Option<Arc<SymbolTable>>>>,
}

impl Symbolizer {
    /// Sets the function of each frame that has a module and an offset.
    pub fn name_functions(&self, trace: &mut [Frame]) {
        for (address, frame) in compute_addresses(trace).into_iter().zip(trace) {
            if let Some(address) = address
                && let Some(table) = self.load_table(frame)
            {
                frame.function_start = table.find_function_start(address);
                if let Some(name) = table.find_name(address) {
                    frame.function = Some(name);
                }
            }
        }
    }

    /// Whether the module of `frame` has a DWARF line table.
    pub fn has_line_table(&self, frame: &Frame) -> bool {
        self.load_table(frame)
            .is_some_and(|table| table.has_line_table)
    }

    /// Sets the source location of each frame whose module has a line table.
    pub fn add_source_locations(
        &self,
        trace: &mut [Frame],
        llvm_symbolizer: &Path,
        timeout: Duration,
        cancellation: &Cancellation,
    ) -> Result<()> {
        let mut queries = Vec::new();
        let mut frames = Vec::new();
        for (address, frame) in compute_addresses(trace).into_iter().zip(trace) {
            if let (Some(address), Some(module)) = (address, &frame.module)
                && self.has_line_table(frame)
            {
                queries.push(format!("\"{module}\" {address:#x}"));
                frames.push(frame);
            }
        }
        let output = Command::new(llvm_symbolizer)
            .arg("--no-inlines")
            .args(queries)
            // Otherwise it may download debug information.
            .env("DEBUGINFOD_URLS", "")
            .with_timeout(timeout)
            .with_purpose("to find the source lines of the stack trace")
            .run(cancellation)?;
        for (answer, frame) in String::from_utf8_lossy(&output.stdout)
            .split("\n\n")
            .zip(frames)
        {
            let location = answer.lines().nth(1).filter(|line| !line.starts_with("??"));
            frame.source = location.map(String::from);
        }
        Ok(())
    }

    fn load_table(&self, frame: &Frame) -> Option<Arc<SymbolTable>> {
        let module = frame.module.as_ref()?;
        let mut tables = self.tables.lock();
        let table = tables.entry(module.clone()).or_insert_with(|| {
            SymbolTable::read(Path::new(module))
                .inspect_err(|error| log::debug!("cannot read the symbols of {module}: {error}"))
                .ok()
                .map(Arc::new)
        });
        table.clone()
    }
}

/// Returns an address inside the instruction of each frame. A return address can lie in the next
/// function, so it is decremented.
fn compute_addresses(trace: &[Frame]) -> Vec<Option<u64>> {
    let exact_index = find_interrupted_frame(trace).unwrap_or(0);
    let mut addresses = Vec::with_capacity(trace.len());
    for (index, frame) in trace.iter().enumerate() {
        let adjustment = u64::from(index != exact_index);
        addresses.push(
            frame
                .offset
                .and_then(|offset| offset.checked_sub(adjustment)),
        );
    }
    addresses
}

struct FunctionSymbol {
    address: u64,
    size: u64,
    /// The file offset of the mangled name.
    name_offset: u64,
}

struct SymbolTable {
    file: File,
    /// Sorted by address.
    symbols: Vec<FunctionSymbol>,
    /// The sorted addresses of all functions, including those without a symbol.
    function_starts: Vec<u64>,
    has_line_table: bool,
}

impl SymbolTable {
    fn read(path: &Path) -> Result<Self> {
        let cache = ReadCache::new(fs::open_regular_file(path)?);
        let elf = ElfFile64::<Endianness, _>::parse(&cache)?;
        let endian = elf.endian();
        let tables = [elf.elf_symbol_table(), elf.elf_dynamic_symbol_table()];
        let mut symbols = Vec::new();
        if let Some(table) = tables.into_iter().find(|table| !table.is_empty()) {
            let names = elf.elf_section_table().section(table.string_section())?;
            let names_offset = names.sh_offset(endian);
            for symbol in table.iter() {
                if symbol.st_type() == object::elf::STT_FUNC {
                    symbols.push(FunctionSymbol {
                        address: symbol.st_value(endian),
                        size: symbol.st_size(endian),
                        name_offset: names_offset.saturating_add(symbol.st_name(endian).into()),
                    });
                }
            }
            symbols.sort_unstable_by_key(|symbol| symbol.address);
        }
        let function_starts = match elf.section_by_name(".eh_frame_hdr") {
            Some(section) => parse_unwind_index(section.data()?, section.address()),
            None => Vec::new(),
        };
        let has_line_table = elf.section_by_name(".debug_line").is_some();
        Ok(Self {
            file: cache.into_inner(),
            symbols,
            function_starts,
            has_line_table,
        })
    }

    fn find_function_start(&self, address: u64) -> Option<u64> {
        let count = self
            .function_starts
            .partition_point(|&start| start <= address);
        self.function_starts[..count].last().copied()
    }

    fn find_name(&self, address: u64) -> Option<String> {
        let count = self
            .symbols
            .partition_point(|symbol| symbol.address <= address);
        let symbol = self.symbols[..count].last()?;
        if address - symbol.address >= symbol.size {
            return None;
        }
        let mut buffer = [0; MAX_SYMBOL_LENGTH];
        self.file.read_at(&mut buffer, symbol.name_offset).ok()?;
        let name = &buffer[..memchr::memchr(0, &buffer).unwrap_or(buffer.len())];
        if name.starts_with(b"_Z")
            && let Ok(symbol) = cpp_demangle::Symbol::new(name)
            && let Ok(demangled) = symbol.demangle()
        {
            return Some(demangled);
        }
        Some(String::from_utf8_lossy(name).into_owned())
    }
}

/// Returns the function addresses in the search table of `.eh_frame_hdr`, which `strip` keeps.
fn parse_unwind_index(section: &[u8], section_address: u64) -> Vec<u64> {
    // Version 1, then the encodings that every linker uses: 4-byte offsets from the section.
    const HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
    let table = section.strip_prefix(&HEADER).and_then(|rest| rest.get(8..));
    let (entries, _) = table.unwrap_or_default().as_chunks::<8>();
    let mut addresses = Vec::with_capacity(entries.len());
    for &[a, b, c, d, ..] in entries {
        let offset = i32::from_le_bytes([a, b, c, d]);
        addresses.push(section_address.wrapping_add_signed(offset.into()));
    }
    addresses
}
