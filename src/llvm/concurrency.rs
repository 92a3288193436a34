//! Whether threads can race on the profile counters of a binary.

use std::ops::Range;

use object::{Architecture, BinaryFormat, Object, ObjectSection, ReadRef};

/// Parts of the names of functions that start threads, in libc and in common libraries.
const THREAD_SYMBOLS: [&str; 10] = [
    "pthread_create",
    "thrd_create",
    "_beginthread",
    "_M_start_thread",
    "__kmpc_fork",
    "GOMP_parallel",
    "_ZN3tbb",
    "ThreadPool",
    "llvm_execute_on_thread",
    "_ZN4llvm11parallelFor",
];

/// The code is read in windows of this size.
const WINDOW_SIZE: u64 = 64 << 10;
/// Of larger code, this many evenly spaced windows are read.
const MAX_WINDOW_COUNT: u64 = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Concurrency {
    /// Whether the binary refers to a function that starts threads.
    pub starts_threads: bool,
    /// Whether its machine code shows `-fprofile-update=atomic`. Only x86-64 and AArch64 are read.
    pub has_atomic_counters: bool,
}

pub fn detect_concurrency<'a, R: ReadRef<'a>>(file: &object::File<'a, R>) -> Concurrency {
    Concurrency {
        starts_threads: starts_threads(file),
        has_atomic_counters: has_atomic_counters(file).unwrap_or(false),
    }
}

/// Returns true if the symbols cannot be read.
fn starts_threads<'a, R: ReadRef<'a>>(file: &object::File<'a, R>) -> bool {
    let has_thread_symbol = |names: &[u8]| {
        THREAD_SYMBOLS
            .iter()
            .any(|symbol| memchr::memmem::find(names, symbol.as_bytes()).is_some())
    };
    if file.format() != BinaryFormat::Elf {
        return true;
    }
    // A statically linked program has no dynamic symbols, or only the empty one.
    let names = [".dynstr", ".strtab"]
        .into_iter()
        .filter_map(|name| file.section_by_name(name))
        .find(|section| section.size() > 1);
    names
        .and_then(|section| section.data().ok())
        .is_none_or(has_thread_symbol)
}

/// Returns `None` if the code cannot be read.
fn has_atomic_counters<'a, R: ReadRef<'a>>(file: &object::File<'a, R>) -> Option<bool> {
    let find_updates = match file.architecture() {
        Architecture::X86_64 => find_x86_64_updates,
        Architecture::Aarch64 => find_aarch64_updates,
        _ => return None,
    };
    let counters = file.section_by_name("__llvm_prf_cnts")?;
    let counters = counters.address()..counters.address().checked_add(counters.size())?;
    let code = file.section_by_name(".text")?;
    let (file_offset, size) = code.file_range()?;
    let stride = WINDOW_SIZE.max((size / MAX_WINDOW_COUNT).next_multiple_of(4));
    let mut updates = CounterUpdates::default();
    for offset in (0..size).step_by(stride as usize) {
        let window = read_window(
            file,
            file_offset.checked_add(offset)?,
            WINDOW_SIZE.min(size - offset),
        )?;
        find_updates(
            window,
            code.address().wrapping_add(offset),
            &counters,
            &mut updates,
        );
        if updates.has_plain {
            return Some(false);
        }
    }
    Some(updates.has_atomic)
}

/// `ObjectSection::data_range` would read the whole section.
fn read_window<'a, R: ReadRef<'a>>(
    file: &object::File<'a, R>,
    offset: u64,
    size: u64,
) -> Option<&'a [u8]> {
    match file {
        object::File::Elf64(elf) => elf.data().read_bytes_at(offset, size).ok(),
        _ => None,
    }
}

#[derive(Default)]
struct CounterUpdates {
    has_atomic: bool,
    has_plain: bool,
}

/// Looks for `inc`, `add`, `xadd` and `mov` with a RIP-relative destination in `counters`.
fn find_x86_64_updates(
    code: &[u8],
    address: u64,
    counters: &Range<u64>,
    updates: &mut CounterUpdates,
) {
    const LOCK_PREFIX: u8 = 0xf0;
    for (offset, bytes) in code.array_windows::<9>().enumerate() {
        let [prefix_bytes @ .., mod_rm, d0, d1, d2, d3] = *bytes;
        if mod_rm & 0xc7 != 0x05 {
            continue;
        }
        let (prefix, immediate_size) = match prefix_bytes {
            [_, prefix, 0x48 | 0x4c, 0xff | 0x01 | 0x89] | [prefix, 0x48 | 0x4c, 0x0f, 0xc1] => {
                (prefix, 0)
            }
            [_, prefix, 0x48, 0x83] => (prefix, 1),
            _ => continue,
        };
        let instruction_end = address.wrapping_add((offset + bytes.len() + immediate_size) as u64);
        let target =
            instruction_end.wrapping_add_signed(i32::from_le_bytes([d0, d1, d2, d3]).into());
        if counters.contains(&target) {
            updates.has_atomic |= prefix == LOCK_PREFIX;
            updates.has_plain |= prefix != LOCK_PREFIX;
        }
    }
}

/// After `adrp`, a plain update stores to the counter directly. An atomic one needs the counter's
/// address in a register, from `add`.
fn find_aarch64_updates(
    code: &[u8],
    address: u64,
    counters: &Range<u64>,
    updates: &mut CounterUpdates,
) {
    /// The scheduler can put other instructions after `adrp`.
    const MAX_DISTANCE: usize = 8;
    const OPCODE_MASK: u32 = 0xffc0_0000;
    const STORE: u32 = 0xf900_0000;
    const ADD: u32 = 0x9100_0000;
    const ADR: u32 = 0x1000_0000;
    const ADRP: u32 = 0x9000_0000;
    let (words, _) = code.as_chunks::<4>();
    for (index, &word) in words.iter().enumerate() {
        let word = u32::from_le_bytes(word);
        let word_address = address.wrapping_add(index as u64 * 4);
        // A signed 21-bit value in two fields.
        let distance = i64::from(((((word >> 5) << 2) | ((word >> 29) & 3)) << 11) as i32 >> 11);
        let page = match word & 0x9f00_0000 {
            ADRP => (word_address & !0xfff).wrapping_add_signed(distance << 12),
            // The linker shortens `adrp` and `add` to `adr`.
            ADR => {
                updates.has_atomic |=
                    counters.contains(&word_address.wrapping_add_signed(distance));
                continue;
            }
            _ => continue,
        };
        let page_register = word & 31;
        for &next_word in words[index + 1..].iter().take(MAX_DISTANCE) {
            let next_word = u32::from_le_bytes(next_word);
            let immediate = u64::from((next_word >> 10) & 0xfff);
            match next_word & OPCODE_MASK {
                _ if (next_word >> 5) & 31 != page_register => {}
                STORE => updates.has_plain |= counters.contains(&page.wrapping_add(immediate * 8)),
                ADD => updates.has_atomic |= counters.contains(&page.wrapping_add(immediate)),
                _ => {}
            }
            if next_word & 31 == page_register && next_word & OPCODE_MASK != STORE {
                break;
            }
        }
    }
}
