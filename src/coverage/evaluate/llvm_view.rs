//! The coverage of a file exactly as `llvm-cov export` computes it.
//!
//! The index stores these types, so the order of their fields is part of format 2.

use serde::{Deserialize, Serialize};

use super::function::{EvaluatedFunction, LlvmCovVersion};
use super::segments::{CountedRegion, LineEvaluator};
use crate::coverage::model::{Ratio, Totals};
use crate::llvm::covmap::{PathId, Region};
use crate::source::line_deltas::{self, impl_has_lines};
use crate::source::position::Position;

#[derive(Serialize, Deserialize)]
pub struct LlvmCovFile {
    /// Sorted by number.
    #[serde(with = "line_deltas")]
    pub lines: Vec<LlvmCovLine>,
    /// Sorted by line.
    #[serde(with = "line_deltas")]
    pub branches: Vec<LlvmCovBranch>,
    /// The count of each of `FileCoverage::functions`, or `None` if llvm-cov omits the function.
    pub function_counts: Vec<Option<u64>>,
    /// llvm-cov adds up these totals function by function.
    pub summary: Totals,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LlvmCovLine {
    pub number: u32,
    pub count: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LlvmCovBranch {
    pub line: u32,
    /// How often it was true and false.
    pub counts: [u64; 2],
}

impl_has_lines!(LlvmCovLine: number);
impl_has_lines!(LlvmCovBranch: line);

/// `functions` are those that have regions in `path`. Returns `None` if llvm-cov omits them all.
pub fn evaluate_llvm_view(
    path: PathId,
    functions: &[&EvaluatedFunction],
    version: LlvmCovVersion,
) -> Option<LlvmCovFile> {
    let function_counts = functions
        .iter()
        .filter(|function| function.is_listed_in(path))
        .map(|function| function.is_in_llvm_view.then(|| get_entry_count(function)))
        .collect();
    let mut functions = functions.to_vec();
    functions.retain(|function| function.is_in_llvm_view);
    if functions.is_empty() {
        return None;
    }
    let mut evaluator = LineEvaluator::default();
    let mut lines = Vec::new();
    for function in &functions {
        for region in function.list_line_regions(path) {
            evaluator.add_region(count_region(function, region));
        }
    }
    evaluator.for_each_line(version, |line| {
        lines.push(LlvmCovLine {
            number: line.number,
            count: line.count,
        });
    });
    Some(LlvmCovFile {
        summary: compute_summary(path, &functions, version, &lines, &mut evaluator),
        lines,
        branches: list_branches(path, &functions, version),
        function_counts,
    })
}

fn count_region(function: &EvaluatedFunction, region: &Region) -> CountedRegion {
    CountedRegion::new(region, function.get_counter(region).llvm_count)
}

fn get_entry_count(function: &EvaluatedFunction) -> u64 {
    let entry = function.mapping.find_entry_region();
    entry.map_or(0, |entry| function.get_counter(entry).llvm_count)
}

/// Returns the counter indexes of a branch, unless both of its outcomes are constant-folded.
fn get_unfolded_branch(function: &EvaluatedFunction, region: &Region) -> Option<[usize; 2]> {
    region.get_outcome_counters().filter(|counters| {
        !counters
            .iter()
            .all(|&index| function.mapping.is_constant_zero(index))
    })
}

struct LocatedBranch {
    /// The start of the branch, or of the outermost macro invocation that contains it.
    position: Position,
    /// The starts of the nested macro invocations that lead to it.
    nested_invocations: Vec<Position>,
    is_in_macro: bool,
    column: u32,
    counts: [u64; 2],
}

/// A branch in a macro is listed at the line that invokes the macro.
fn list_branches(
    path: PathId,
    functions: &[&EvaluatedFunction],
    version: LlvmCovVersion,
) -> Vec<LlvmCovBranch> {
    let mut branches = Vec::new();
    for function in functions {
        locate_branches(path, function, version, &mut branches);
    }
    let convert = |group: &[LocatedBranch]| LlvmCovBranch {
        line: group[0].position.line,
        counts: [0, 1].map(|outcome| {
            let counts = group.iter().map(|branch| branch.counts[outcome]);
            counts.fold(0, u64::wrapping_add)
        }),
    };
    if !version.merges_instantiation_branches() {
        branches.sort_by_key(|branch| (branch.position.line, branch.column, branch.is_in_macro));
        return branches.chunks(1).map(convert).collect();
    }
    let compare = |a: &LocatedBranch, b: &LocatedBranch| {
        (a.position, &a.nested_invocations).cmp(&(b.position, &b.nested_invocations))
    };
    branches.sort_by(compare);
    branches
        .chunk_by(|a, b| compare(a, b).is_eq())
        .map(convert)
        .collect()
}

fn locate_branches(
    path: PathId,
    function: &EvaluatedFunction,
    version: LlvmCovVersion,
    branches: &mut Vec<LocatedBranch>,
) {
    let mapping = function.mapping;
    let main_file_id = function.find_main_file_id_in(path);
    let expansions = if main_file_id.is_some() && mapping.paths.len() > 1 {
        mapping.list_expansions()
    } else {
        Vec::new()
    };
    for region in &mapping.regions {
        let Some(counters) = get_unfolded_branch(function, region) else {
            continue;
        };
        let create_branch = || LocatedBranch {
            position: region.range.start,
            nested_invocations: Vec::new(),
            is_in_macro: false,
            column: region.range.start.column,
            counts: counters.map(|index| function.counters[index].llvm_count),
        };
        if mapping.get_path(region.file_id) == path
            && (region.file_id == 0 || version.has_one_sided_branches())
        {
            branches.push(create_branch());
        }
        if expansions.is_empty() {
            continue;
        }
        let find_invocation = |region: &Region| *expansions.get(region.file_id as usize)?;
        let mut invocations: Vec<&Region> =
            std::iter::successors(find_invocation(region), |region| find_invocation(region))
                .take(expansions.len())
                .collect();
        if let Some(outermost) = invocations.pop()
            && Some(outermost.file_id) == main_file_id
        {
            let nested = invocations.iter().rev();
            branches.push(LocatedBranch {
                position: outermost.range.start,
                nested_invocations: nested.map(|region| region.range.start).collect(),
                is_in_macro: true,
                ..create_branch()
            });
        }
    }
}

/// The instantiations that start at one position count as the best of them.
fn compute_summary(
    path: PathId,
    functions: &[&EvaluatedFunction],
    version: LlvmCovVersion,
    file_lines: &[LlvmCovLine],
    evaluator: &mut LineEvaluator,
) -> Totals {
    let mut instantiations = Vec::new();
    for (function, own_lines) in functions
        .iter()
        .zip(find_own_lines(path, functions, file_lines))
    {
        if function.find_main_file_id_in(path).is_some()
            && let Some(first_region) = function.list_main_regions().next()
        {
            let totals = compute_function_totals(function, own_lines, version, evaluator);
            instantiations.push((first_region.range.start, totals));
        }
    }
    instantiations.sort_by_key(|(start, _)| *start);
    let mut summary = Totals::default();
    for group in instantiations.chunk_by(|a, b| a.0 == b.0) {
        let find_best = |get_ratio: fn(&Totals) -> Ratio| {
            let ratios = group.iter().map(|(_, totals)| get_ratio(totals));
            ratios.fold(Ratio::default(), |best, ratio| Ratio {
                covered: best.covered.max(ratio.covered),
                total: best.total.max(ratio.total),
            })
        };
        summary.lines += find_best(|totals| totals.lines);
        summary.functions += find_best(|totals| totals.functions);
        summary.branches += find_best(|totals| totals.branches);
    }
    summary
}

/// Returns for each function its part of `file_lines`, if evaluating the function alone would give
/// the same lines. That is so if no other function has a region on them, all its regions in `path`
/// are of its own text, and none is empty: llvm-cov treats an empty last region differently.
fn find_own_lines<'a>(
    path: PathId,
    functions: &[&EvaluatedFunction],
    mut file_lines: &'a [LlvmCovLine],
) -> Vec<Option<&'a [LlvmCovLine]>> {
    let mut extents = Vec::with_capacity(functions.len());
    for (index, function) in functions.iter().enumerate() {
        let (mut first_line, mut last_line, mut is_plain) = (u32::MAX, 0, true);
        for Region { range, file_id, .. } in function.list_line_regions(path) {
            first_line = first_line.min(range.start.line);
            last_line = last_line.max(range.end.line);
            is_plain &= range.start != range.end && Some(*file_id) == function.main_file_id;
        }
        extents.push((first_line, last_line, is_plain, index));
    }
    extents.sort_unstable();
    let mut own_lines = vec![None; functions.len()];
    let mut last_used_line = None;
    for (position, &(first_line, last_line, is_plain, index)) in extents.iter().enumerate() {
        let next_extent = extents.get(position + 1);
        if is_plain
            && last_used_line < Some(first_line)
            && next_extent.is_none_or(|next| last_line < next.0)
        {
            let start = file_lines
                .iter()
                .take_while(|line| line.number < first_line)
                .count();
            file_lines = &file_lines[start..];
            let count = file_lines
                .iter()
                .take_while(|line| line.number <= last_line)
                .count();
            own_lines[index] = file_lines.split_off(..count);
        }
        last_used_line = last_used_line.max(Some(last_line));
    }
    own_lines
}

fn compute_function_totals(
    function: &EvaluatedFunction,
    own_lines: Option<&[LlvmCovLine]>,
    version: LlvmCovVersion,
    evaluator: &mut LineEvaluator,
) -> Totals {
    let mut totals = Totals::default();
    totals.functions.add_item(get_entry_count(function) > 0);
    if let Some(lines) = own_lines {
        totals.lines = lines.iter().map(|line| line.count > 0).collect();
    } else {
        for region in function.list_main_regions() {
            evaluator.add_region(count_region(function, region));
        }
        evaluator.for_each_line(version, |line| {
            totals.lines.add_item(line.count > 0);
        });
    }
    for region in &function.mapping.regions {
        for index in get_unfolded_branch(function, region).into_iter().flatten() {
            if !version.has_one_sided_branches() || !function.mapping.is_constant_zero(index) {
                totals
                    .branches
                    .add_item(function.counters[index].llvm_count > 0);
            }
        }
    }
    totals
}
