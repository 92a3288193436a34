//! The few instruction encodings that fingerprints depend on.

use super::elf_object::{Architecture, Relocation};

const X86_CALL: u8 = 0xE8;
const X86_JUMP: u8 = 0xE9;
const X86_SHORT_JUMP: u8 = 0xEB;
const X86_LEA: u8 = 0x8D;
const X86_MOV_EDX: u8 = 0xBA;

/// The handlers of `assert` and `llvm_unreachable`. The third argument is the line number.
pub fn is_assertion_handler(name: &[u8]) -> bool {
    name == b"__assert_fail" || name == b"_ZN4llvm25llvm_unreachable_internalEPKcS1_j"
}

/// How an x86-64 instruction uses a RIP-relative operand.
#[derive(Clone, Copy, PartialEq)]
pub enum OperandUse {
    /// `lea`, a call or a jump.
    Address,
    /// A `mov` between a register and memory.
    Move,
    /// Any other instruction. An immediate of up to 4 bytes may follow the displacement, and
    /// then the addend is lower by that size.
    Unknown,
}

/// Classifies the x86-64 instruction whose displacement starts at `offset` in `code`.
pub fn classify_operand(code: &[u8], offset: u64) -> OperandUse {
    match code.get(..offset as usize).unwrap_or_default() {
        [.., X86_CALL | X86_JUMP] | [.., X86_LEA, _] | [.., 0x0F, 0x80..=0x8F] => {
            OperandUse::Address
        }
        [.., 0x88..=0x8B, _] => OperandUse::Move,
        _ => OperandUse::Unknown,
    }
}

/// Zeroes the line number that is passed to the assertion handler called at `call_offset`.
/// `code` starts at `code_offset` in its section, and `relocations` are those within it. Leaves
/// `code` unchanged if the instructions before the call are not plain argument setup.
pub fn mask_line_argument(
    architecture: Architecture,
    code: &mut [u8],
    code_offset: u64,
    relocations: &[Relocation],
    call_offset: u64,
) {
    let Some(before_call) = code.get_mut(..(call_offset - code_offset) as usize) else {
        return;
    };
    let is_relocated = |index: usize| {
        relocations
            .binary_search_by_key(&(code_offset + index as u64), |entry| entry.offset)
            .is_ok()
    };
    match architecture {
        Architecture::X86_64 => mask_x86_line_argument(before_call, is_relocated),
        Architecture::Aarch64 => mask_aarch64_line_argument(before_call),
    }
}

fn mask_x86_line_argument(code: &mut [u8], is_relocated: impl Fn(usize) -> bool) {
    let call_size = if code.ends_with(&[X86_CALL]) { 1 } else { 2 };
    let mut end = code.len().saturating_sub(call_size);
    // Up to three instructions that load a string address follow `mov edx, LINE`.
    for _ in 0..4 {
        if end < 5 {
            return;
        }
        if is_relocated(end - 4) {
            let is_lea = end >= 7 && code[end - 6] == X86_LEA;
            end -= if is_lea { 7 } else { 5 };
        } else if end >= 10 && is_relocated(end - 8) && code[end - 10] == 0x48 {
            end -= 10;
        } else {
            if code[end - 5] == X86_MOV_EDX {
                code[end - 4..end].fill(0);
            }
            return;
        }
    }
}

fn mask_aarch64_line_argument(code: &mut [u8]) {
    const MOV_W2: u32 = 0x5280_0002;
    const IMMEDIATE_MASK: u32 = 0xFFFF << 5;
    for bytes in code.as_rchunks_mut::<4>().1.iter_mut().rev().take(12) {
        let instruction = u32::from_le_bytes(*bytes);
        if instruction & !IMMEDIATE_MASK == MOV_W2 {
            *bytes = MOV_W2.to_le_bytes();
            return;
        }
        let is_branch = instruction >> 26 & 0b111 == 0b101;
        if is_branch {
            return;
        }
    }
}

/// A reference to another function of the same section, which has no relocation because the
/// assembler resolved it.
pub struct ResolvedReference {
    /// The index in the code of the displacement.
    pub index: usize,
    /// The offset in the section of the referenced function.
    pub target_offset: u64,
}

/// Finds the resolved references in `code` and zeroes their displacements. `code` starts at
/// `code_offset` in its section. On x86-64 a byte sequence can be mistaken for a reference; the
/// target then replaces the displacement in the fingerprint, so no difference is lost.
pub fn extract_resolved_references(
    architecture: Architecture,
    code: &mut [u8],
    code_offset: u64,
    is_other_function: impl Fn(u64) -> bool,
) -> Vec<ResolvedReference> {
    let mut references = Vec::new();
    let step = match architecture {
        Architecture::X86_64 => 1,
        Architecture::Aarch64 => 4,
    };
    for index in (0..code.len()).step_by(step) {
        let field = match architecture {
            Architecture::X86_64 => decode_x86_displacement(code, index),
            Architecture::Aarch64 => decode_aarch64_displacement(code, index),
        };
        // The displacement of a relocated instruction is zero.
        let Some(field) = field.filter(|field| field.displacement != 0) else {
            continue;
        };
        let target_offset =
            (code_offset + index as u64).wrapping_add_signed(field.origin + field.displacement);
        if is_other_function(target_offset) {
            for (byte, mask) in code[index..].iter_mut().zip(field.mask.to_le_bytes()) {
                *byte &= !mask;
            }
            references.push(ResolvedReference {
                index,
                target_offset,
            });
        }
    }
    references
}

struct DisplacementField {
    displacement: i64,
    /// The distance from the field to the address that `displacement` is relative to.
    origin: i64,
    /// The bits of the field.
    mask: u32,
}

fn decode_x86_displacement(code: &[u8], index: usize) -> Option<DisplacementField> {
    if matches!(code[..index], [.., X86_SHORT_JUMP | 0x70..=0x7F]) {
        return Some(DisplacementField {
            displacement: i64::from(code[index].cast_signed()),
            origin: 1,
            mask: 0xFF,
        });
    }
    if classify_operand(code, index as u64) != OperandUse::Address {
        return None;
    }
    Some(DisplacementField {
        displacement: i64::from(i32::from_le_bytes(*code[index..].first_chunk()?)),
        origin: 4,
        mask: u32::MAX,
    })
}

fn decode_aarch64_displacement(code: &[u8], index: usize) -> Option<DisplacementField> {
    let instruction = u32::from_le_bytes(*code[index..].first_chunk()?);
    let is_branch = instruction & 0x7C00_0000 == 0x1400_0000;
    let is_adr = instruction & 0xFF00_0000 == 0x1000_0000;
    let (word_count, mask) = if is_branch {
        ((instruction << 6).cast_signed() >> 6, 0x03FF_FFFF)
    } else if is_adr {
        ((instruction << 8).cast_signed() >> 13, 0x00FF_FFE0)
    } else {
        return None;
    };
    Some(DisplacementField {
        displacement: i64::from(word_count) * 4,
        origin: 0,
        mask,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn x86_line_argument_is_masked_before_address_load() {
        let mut code = [
            0xBA, 42, 1, 0, 0, 0x48, 0x8D, 0x0D, 0, 0, 0, 0, X86_CALL, //
        ];
        mask_x86_line_argument(&mut code, |index| index == 8);
        assert_eq!(code[..5], [0xBA, 0, 0, 0, 0]);
    }

    #[test]
    fn x86_immediate_is_kept_before_other_instruction() {
        let original = [0xBA, 42, 1, 0, 0, 0x31, 0xC0, X86_CALL];
        let mut code = original;
        mask_x86_line_argument(&mut code, |_| false);
        assert_eq!(code, original);
    }

    #[test]
    fn aarch64_line_argument_is_masked() {
        let mut code = (0x5280_0002_u32 | 42 << 5).to_le_bytes();
        mask_aarch64_line_argument(&mut code);
        assert_eq!(code, 0x5280_0002_u32.to_le_bytes());
    }

    #[test]
    fn resolved_call_is_replaced_by_target() {
        let mut code = [X86_CALL, 0x1B, 0, 0, 0, 0xC3];
        let references =
            extract_resolved_references(Architecture::X86_64, &mut code, 16, |offset| offset == 48);
        assert_eq!(references.len(), 1);
        assert_eq!(references[0].target_offset, 48);
        assert_eq!(code, [X86_CALL, 0, 0, 0, 0, 0xC3]);
    }

    #[test]
    fn aarch64_backward_call_is_found() {
        let mut code = 0x97FF_FFFC_u32.to_le_bytes();
        let references =
            extract_resolved_references(Architecture::Aarch64, &mut code, 16, |offset| offset == 0);
        assert_eq!(references.len(), 1);
        assert_eq!(code, 0x9400_0000_u32.to_le_bytes());
    }
}
