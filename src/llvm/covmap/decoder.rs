//! Decodes the regions of one function record.

use super::decisions::{ConditionRecord, DecisionRecord, assign_conditions};
use super::function_mapping::{
    Counter, CounterExpression, FunctionMapping, PathId, Region, RegionKind,
};
use crate::llvm::byte_reader::ByteReader;
use crate::source::position::SourceRange;

/// The bit of the end column that marks a gap region.
const GAP_BIT: u32 = 1 << 31;

const MAX_LINEAR_SEARCH_LENGTH: usize = 16;

// The low bits of an encoded counter. The rest is an index.
const TAG_BITS: u32 = 2;
const TAG_MASK: u32 = 3;
const TAG_ZERO: u32 = 0;
const TAG_PROFILE: u32 = 1;
const TAG_SUBTRACTION: u32 = 2;

// A region header with `TAG_ZERO` has this bit and a file ID above it, or a kind above it.
const EXPANSION_BIT: u32 = 4;
const KIND_CODE: u32 = 0;
const KIND_SKIPPED: u32 = 2;
const KIND_BRANCH: u32 = 4;
const KIND_DECISION: u32 = 5;
const KIND_CONDITION: u32 = 6;

/// Returns whether `data` has one file, no expression and one region whose count is 0.
pub fn is_dummy_data(data: &[u8]) -> bool {
    let mut reader = ByteReader::new(data);
    let numbers = [(); 5].map(|()| reader.read_uleb());
    matches!(numbers, [Some(1), Some(_), Some(0), Some(1), Some(header)]
        if header as u32 & TAG_MASK == TAG_ZERO)
}

#[derive(Clone, Copy)]
enum ExpressionState {
    Unvisited,
    InProgress,
    /// Its index in `FunctionMapping::expressions`.
    Converted(u32),
}

/// The result of looking up an encoded counter.
enum Operand {
    Converted(Counter),
    /// An encoded reference to an expression that has not been converted.
    Pending(u32),
}

/// Keeps its buffers between functions.
#[derive(Default)]
pub struct FunctionDecoder {
    function: FunctionMapping,
    /// The two encoded operands of each expression.
    operands: Vec<[u32; 2]>,
    /// Two entries for each expression, because the operator is in the reference to it.
    states: Vec<ExpressionState>,
    counter_indexes: rustc_hash::FxHashMap<Counter, u32>,
    stack: Vec<u32>,
    decisions: Vec<DecisionRecord>,
    conditions: Vec<ConditionRecord>,
}

#[inline]
fn read_u32(reader: &mut ByteReader) -> Option<u32> {
    reader.read_uleb()?.try_into().ok()
}

impl FunctionDecoder {
    /// Returns all but the name and the hashes, or `None` if `data` is malformed. `file_table` has
    /// the paths of the function's translation unit.
    pub fn decode(&mut self, data: &[u8], file_table: &[PathId]) -> Option<FunctionMapping> {
        self.clear();
        let reader = &mut ByteReader::new(data);
        for _ in 0..read_u32(reader)? {
            let path = file_table.get(read_u32(reader)? as usize)?;
            self.function.paths.push(*path);
        }
        for _ in 0..read_u32(reader)? {
            self.operands.push([read_u32(reader)?, read_u32(reader)?]);
        }
        self.states
            .resize(self.operands.len() * 2, ExpressionState::Unvisited);
        for file_id in 0..self.function.paths.len() as u32 {
            let mut line = 0;
            for _ in 0..read_u32(reader)? {
                self.read_region(reader, file_id, &mut line)?;
            }
        }
        if !self.function.is_valid(usize::MAX) {
            return None;
        }
        // The clone has no spare capacity.
        let mut function = self.function.clone();
        if function.paths.len() > 1 {
            assign_expansion_counters(&mut function);
        }
        function.decisions = assign_conditions(&function, &self.decisions, &self.conditions);
        Some(function)
    }

    fn clear(&mut self) {
        self.function.paths.clear();
        self.function.expressions.clear();
        self.function.region_counters.clear();
        self.function.regions.clear();
        self.function.counter_count = 0;
        self.operands.clear();
        self.states.clear();
        if !self.counter_indexes.is_empty() {
            // Clearing takes time in proportion to the capacity.
            self.counter_indexes = Default::default();
        }
        self.stack.clear();
        self.decisions.clear();
        self.conditions.clear();
    }

    /// `line` is the start line of the previous region of `file_id`.
    fn read_region(&mut self, reader: &mut ByteReader, file_id: u32, line: &mut u32) -> Option<()> {
        let header = read_u32(reader)?;
        let (kind, encoded_counter) = match header >> (TAG_BITS + 1) {
            _ if header & TAG_MASK != TAG_ZERO => (RegionKind::Code, header),
            file_id if header & EXPANSION_BIT != 0 => (RegionKind::Expansion { file_id }, TAG_ZERO),
            KIND_CODE => (RegionKind::Code, TAG_ZERO),
            KIND_SKIPPED => (RegionKind::Skipped, TAG_ZERO),
            kind @ (KIND_BRANCH | KIND_CONDITION) => {
                let (true_counter, false_counter) = (read_u32(reader)?, read_u32(reader)?);
                if kind == KIND_CONDITION {
                    // The IDs are stored plus one, so that 0 means none.
                    let mut read_id = || Some(read_u32(reader)?.checked_sub(1));
                    self.conditions.push(ConditionRecord {
                        region_index: self.function.regions.len() as u32,
                        id: read_id()??,
                        successors: [read_id()?, read_id()?],
                    });
                }
                let kind = RegionKind::Branch {
                    false_counter_index: self.intern_counter(false_counter)?,
                };
                (kind, true_counter)
            }
            KIND_DECISION => {
                self.decisions.push(DecisionRecord {
                    file_id,
                    bitmap_index: read_u32(reader)?,
                    condition_count: read_u32(reader)?,
                    range: read_range(reader, line)?.0,
                });
                return Some(());
            }
            _ => return None,
        };
        let (range, is_gap) = read_range(reader, line)?;
        let counter_index = self.intern_counter(encoded_counter)?;
        self.function.regions.push(Region {
            kind: if is_gap { RegionKind::Gap } else { kind },
            file_id,
            range,
            counter_index,
        });
        Some(())
    }

    /// Returns the index of an encoded counter in `region_counters`.
    fn intern_counter(&mut self, encoded: u32) -> Option<u32> {
        let counter = self.convert_counter(encoded)?;
        let region_counters = &mut self.function.region_counters;
        // Only the counters after the first few are in the hash table.
        let mut first_counters = region_counters.iter().take(MAX_LINEAR_SEARCH_LENGTH);
        if let Some(index) = first_counters.position(|&known| known == counter) {
            return Some(index as u32);
        }
        if region_counters.len() < MAX_LINEAR_SEARCH_LENGTH {
            region_counters.push(counter);
            return Some(region_counters.len() as u32 - 1);
        }
        Some(*self.counter_indexes.entry(counter).or_insert_with(|| {
            region_counters.push(counter);
            region_counters.len() as u32 - 1
        }))
    }

    /// Appends the expressions below `root` in post-order. They nest too deeply for recursion.
    fn convert_counter(&mut self, root: u32) -> Option<Counter> {
        match self.look_up_operand(root)? {
            Operand::Converted(counter) => return Some(counter),
            Operand::Pending(encoded) => self.stack.push(encoded),
        }
        while let Some(&encoded) = self.stack.last() {
            self.states[get_state_index(encoded)] = ExpressionState::InProgress;
            let [left, right] = self.operands[(encoded >> TAG_BITS) as usize];
            match (self.look_up_operand(left)?, self.look_up_operand(right)?) {
                (Operand::Converted(left), Operand::Converted(right)) => {
                    let index = self.function.expressions.len() as u32;
                    self.states[get_state_index(encoded)] = ExpressionState::Converted(index);
                    self.function.expressions.push(CounterExpression {
                        left,
                        right,
                        is_subtraction: encoded & TAG_MASK == TAG_SUBTRACTION,
                    });
                    self.stack.pop();
                }
                (Operand::Pending(operand), _) | (_, Operand::Pending(operand)) => {
                    self.stack.push(operand);
                }
            }
        }
        // The root was converted last.
        Some(Counter::Expression(
            self.function.expressions.len() as u32 - 1,
        ))
    }

    /// Returns `None` for a cycle and for an index that is out of range.
    fn look_up_operand(&mut self, encoded: u32) -> Option<Operand> {
        let counter = match encoded & TAG_MASK {
            TAG_ZERO => Counter::Zero,
            TAG_PROFILE => {
                let index = encoded >> TAG_BITS;
                self.function.counter_count = self.function.counter_count.max(index + 1);
                Counter::Profile(index)
            }
            _ => match self.states.get(get_state_index(encoded))? {
                ExpressionState::Converted(index) => Counter::Expression(*index),
                ExpressionState::Unvisited => return Some(Operand::Pending(encoded)),
                ExpressionState::InProgress => return None,
            },
        };
        Some(Operand::Converted(counter))
    }
}

fn get_state_index(encoded: u32) -> usize {
    (encoded >> TAG_BITS) as usize * 2 + (encoded & 1) as usize
}

/// Returns the range and whether it is a gap, and advances `line` to its start.
fn read_range(reader: &mut ByteReader, line: &mut u32) -> Option<(SourceRange, bool)> {
    *line = line.checked_add(read_u32(reader)?)?;
    let start_column = read_u32(reader)?;
    let end_line = line.checked_add(read_u32(reader)?)?;
    let encoded_end_column = read_u32(reader)?;
    let (start_column, end_column) = match (start_column, encoded_end_column & !GAP_BIT) {
        // The region consists of whole lines.
        (0, 0) => (1, u32::MAX),
        columns => columns,
    };
    let range = SourceRange::new((*line, start_column), (end_line, end_column));
    Some((range, encoded_end_column & GAP_BIT != 0))
}

/// Gives each expansion the counter of the first region that it expands, which can be another
/// expansion.
fn assign_expansion_counters(function: &mut FunctionMapping) {
    let regions = &mut function.regions;
    let mut first_regions = vec![None; function.paths.len()];
    for (index, region) in regions.iter().enumerate() {
        first_regions[region.file_id as usize].get_or_insert(index);
    }
    let mut is_assigned = vec![false; regions.len()];
    let mut chain = Vec::new();
    for start in 0..regions.len() {
        let mut index = start;
        while !is_assigned[index]
            && let RegionKind::Expansion { file_id } = regions[index].kind
        {
            is_assigned[index] = true;
            chain.push(index);
            index = first_regions[file_id as usize].unwrap_or(index);
        }
        for expansion in chain.drain(..) {
            regions[expansion].counter_index = regions[index].counter_index;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(data: &[u8]) -> Option<FunctionMapping> {
        FunctionDecoder::default().decode(data, &[PathId(0)])
    }

    #[test]
    fn subtraction_is_evaluated() {
        // One file, the expression (#0, #1), and one region that subtracts.
        let function = decode(&[1, 0, 1, 1, 5, 1, 2, 3, 1, 0, 9]).unwrap();
        assert_eq!(function.regions[0].range, SourceRange::new((3, 1), (3, 9)));
        assert_eq!(function.evaluate_region_counters(&[7, 2]), [5]);
    }

    #[test]
    fn cyclic_expression_is_rejected() {
        assert!(decode(&[1, 0, 1, 2, 5, 1, 2, 3, 1, 0, 9]).is_none());
    }
}
