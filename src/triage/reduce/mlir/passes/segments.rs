//! The attribute that divides the operands of an operation into groups.

use itertools::Itertools;

use crate::mlir::Op;

/// The attribute's name in current and in older MLIR versions.
pub const SEGMENT_SIZE_ATTRIBUTES: [&str; 2] = ["operandSegmentSizes", "operand_segment_sizes"];

/// Removes operand `index` of `op`, and shrinks its segment. Returns `false` if it does not exist.
pub fn remove_operand(op: &mut Op, index: usize) -> bool {
    if index >= op.operands.len() {
        return false;
    }
    op.operands.remove(index);
    for name in SEGMENT_SIZE_ATTRIBUTES {
        let Some(mut sizes) = parse_sizes(op, name) else {
            continue;
        };
        let mut segment_end = 0usize;
        for size in &mut sizes {
            segment_end = segment_end.saturating_add(*size);
            if index < segment_end {
                *size -= 1;
                break;
            }
        }
        op.set_attribute(name, &format!("array<i32: {}>", sizes.iter().join(", ")));
    }
    true
}

fn parse_sizes(op: &Op, name: &str) -> Option<Vec<usize>> {
    let list = op
        .get_attribute(name)?
        .strip_circumfix("array<i32: ", '>')?;
    list.split(", ").map(|size| size.parse().ok()).collect()
}
