//! Decodes the MC/DC bitmap of a decision, and finds the conditions that have an independence pair.

use std::cmp::Reverse;
use std::collections::VecDeque;

use crate::llvm::covmap::{Decision, FunctionMapping};

/// Indexes into `Condition::successors`.
const TRUE: usize = 0;
const FALSE: usize = 1;
/// clang 18 instruments no larger decision.
const MAX_CLANG_18_CONDITIONS: usize = 6;

/// One path through a decision.
struct TestVector {
    /// The outcome of each condition, or `None` if it was not evaluated.
    outcomes: Vec<Option<usize>>,
    /// The outcome of the decision, which is that of the last condition.
    result: usize,
}

/// Returns for each condition ID whether two executed test vectors differ in their result and, of
/// the conditions that both evaluate, only in that one.
pub fn find_covered_conditions(
    function: &FunctionMapping,
    decision: &Decision,
    bitmap: &[u8],
) -> Vec<bool> {
    // From clang 19, the index is the end of a range that is not empty.
    let is_clang_18_layout = function
        .decisions
        .iter()
        .any(|other| other.bitmap_index == 0);
    let vectors = if is_clang_18_layout {
        decode_clang_18_vectors(decision, bitmap)
    } else {
        PathNumbering::new(decision).map_or_default(|numbering| numbering.decode(decision, bitmap))
    };
    let (true_vectors, false_vectors): (Vec<_>, Vec<_>) =
        vectors.iter().partition(|vector| vector.result == TRUE);
    let mut is_covered = vec![false; decision.conditions.len()];
    for first in &true_vectors {
        for second in &false_vectors {
            let mut differences = (0..is_covered.len()).filter(|&id| {
                matches!((first.outcomes[id], second.outcomes[id]), (Some(a), Some(b)) if a != b)
            });
            if let (Some(id), None) = (differences.next(), differences.next()) {
                is_covered[id] = true;
            }
        }
    }
    is_covered
}

fn is_bit_set(bitmap: &[u8], index: u64) -> bool {
    bitmap
        .get((index / 8) as usize)
        .is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}

/// The number of a test vector has bit N set if condition N was true.
fn decode_clang_18_vectors(decision: &Decision, bitmap: &[u8]) -> Vec<TestVector> {
    let condition_count = decision.conditions.len();
    if condition_count > MAX_CLANG_18_CONDITIONS {
        return Vec::new();
    }
    let follow_path = |number: u64| {
        let mut outcomes = vec![None; condition_count];
        let mut id = 0;
        for _ in 0..condition_count {
            let outcome = if number >> id & 1 == 1 { TRUE } else { FALSE };
            outcomes[id] = Some(outcome);
            match decision.conditions[id].successors[outcome] {
                Some(successor) => id = successor as usize,
                None => {
                    return Some(TestVector {
                        outcomes,
                        result: outcome,
                    });
                }
            }
        }
        None
    };
    (0..1 << condition_count)
        .filter(|number| is_bit_set(bitmap, u64::from(decision.bitmap_index) * 8 + number))
        .filter_map(follow_path)
        .collect()
}

/// An outcome of a condition. The paths through it get consecutive numbers from `first_number`.
#[derive(Clone, Copy)]
struct Edge {
    condition: usize,
    outcome: usize,
    first_number: u64,
}

/// The numbering of paths that clang uses from release 19.
struct PathNumbering {
    /// The edges that lead to each condition, sorted by number.
    incoming_edges: Vec<Vec<Edge>>,
    /// The edges that end the decision, sorted by number.
    final_edges: Vec<Edge>,
    path_count: u64,
}

impl PathNumbering {
    /// Returns `None` if the conditions form a cycle through condition 0, or too many paths.
    fn new(decision: &Decision) -> Option<Self> {
        let conditions = &decision.conditions;
        let mut unvisited_edge_counts = vec![0; conditions.len()];
        for successor in conditions
            .iter()
            .flat_map(|condition| condition.successors)
            .flatten()
        {
            unvisited_edge_counts[successor as usize] += 1;
        }
        if unvisited_edge_counts[0] != 0 {
            return None;
        }
        let mut numbering = Self {
            incoming_edges: vec![Vec::new(); conditions.len()],
            final_edges: Vec::new(),
            path_count: 0,
        };
        // The number of paths that reach each condition.
        let mut path_counts = vec![0u64; conditions.len()];
        path_counts[0] = 1;
        let mut queue = VecDeque::from([0]);
        while let Some(condition) = queue.pop_front() {
            for outcome in [FALSE, TRUE] {
                let mut edge = Edge {
                    condition,
                    outcome,
                    first_number: 0,
                };
                let Some(successor) = conditions[condition].successors[outcome] else {
                    numbering.final_edges.push(edge);
                    continue;
                };
                let successor = successor as usize;
                edge.first_number = path_counts[successor];
                numbering.incoming_edges[successor].push(edge);
                path_counts[successor] = edge.first_number.checked_add(path_counts[condition])?;
                unvisited_edge_counts[successor] -= 1;
                if unvisited_edge_counts[successor] == 0 {
                    queue.push_back(successor);
                }
            }
        }
        numbering
            .final_edges
            .sort_by_key(|edge| Reverse(path_counts[edge.condition]));
        for edge in &mut numbering.final_edges {
            edge.first_number = numbering.path_count;
            numbering.path_count = edge.first_number.checked_add(path_counts[edge.condition])?;
        }
        Some(numbering)
    }

    fn decode(&self, decision: &Decision, bitmap: &[u8]) -> Vec<TestVector> {
        let end = u64::from(decision.bitmap_index);
        let Some(start) = end.checked_sub(self.path_count) else {
            return Vec::new();
        };
        (start..end.min(bitmap.len() as u64 * 8))
            .filter(|&bit| is_bit_set(bitmap, bit))
            .map(|bit| self.decode_path(bit - start))
            .collect()
    }

    /// Follows path `number` from its end back to condition 0.
    fn decode_path(&self, mut number: u64) -> TestVector {
        let mut outcomes = vec![None; self.incoming_edges.len()];
        let mut result = None;
        let mut edges = &self.final_edges;
        while let Some(edge) =
            edges[..edges.partition_point(|edge| edge.first_number <= number)].last()
        {
            outcomes[edge.condition] = Some(edge.outcome);
            result.get_or_insert(edge.outcome);
            number -= edge.first_number;
            edges = &self.incoming_edges[edge.condition];
        }
        TestVector {
            outcomes,
            result: result.unwrap_or(FALSE),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::llvm::covmap::Condition;

    /// Evaluates `a && b`.
    fn evaluate_conjunction(bitmap_index: u32, bitmap: u8) -> Vec<bool> {
        let conditions = [[Some(1), None], [None, None]].map(|successors| Condition {
            region_index: 0,
            successors,
        });
        let function = FunctionMapping {
            decisions: vec![Decision {
                file_id: 0,
                range: Default::default(),
                bitmap_index,
                conditions: conditions.into(),
            }],
            ..FunctionMapping::default()
        };
        find_covered_conditions(&function, &function.decisions[0], &[bitmap])
    }

    #[test]
    fn numbered_paths_give_independence_pairs() {
        // The paths are (false, -), (true, false) and (true, true).
        assert_eq!(evaluate_conjunction(3, 0b101), [true, false]);
        assert_eq!(evaluate_conjunction(3, 0b110), [false, true]);
        assert_eq!(evaluate_conjunction(3, 0b011), [false, false]);
    }

    #[test]
    fn clang_18_bit_masks_give_independence_pairs() {
        assert_eq!(evaluate_conjunction(0, 0b1001), [true, false]);
        assert_eq!(evaluate_conjunction(0, 0b1010), [false, true]);
    }
}
