//! The lines and functions of a file, each function with its own executions.

use std::collections::BTreeMap;

use super::constexpr_if::{
    ConstexprBranch, Continuation, list_continuations, list_discarded_bodies,
};
use super::function::{EvaluatedFunction, LlvmCovVersion};
use super::segments::{CountedRegion, EvaluatedLine, LineEvaluator};
use super::set_unions::SetUnions;
use crate::coverage::model::{FunctionCoverage, LineCoverage, LineReason, LineStatus};
use crate::llvm::covmap::{PathId, Region, RegionKind};
use crate::source::position::SourceRange;
use crate::source::token_stream::TokenStream;

/// Returns the lines of `path` that have a count. `functions` are those that have regions in it.
pub fn evaluate_lines(
    path: PathId,
    functions: &[&EvaluatedFunction],
    stream: Option<&TokenStream>,
    constexpr_branches: &[ConstexprBranch],
    unions: &mut SetUnions,
) -> Vec<LineCoverage> {
    let mut evaluator = LineEvaluator::default();
    let mut lines = Vec::new();
    for function in functions {
        let is_main_file = function.find_main_file_id_in(path).is_some();
        let branches = if is_main_file {
            constexpr_branches
        } else {
            &[]
        };
        add_regions(
            &mut evaluator,
            function,
            function.list_line_regions(path),
            branches,
        );
    }
    evaluator.for_each_line(LlvmCovVersion::LATEST, |mut line| {
        // A macro definition has no gap regions, so the line of a statement after `if (...)`
        // would have the count of the `if`.
        if let Some(stream) = stream
            && line.has_several_spans()
            && let Some(first_token) = stream.get_line_tokens(line.number).next()
            && stream.tokens()[first_token].is_in_directive
        {
            line.drop_wrapped_span(stream.get_range(first_token).start);
        }
        lines.push(convert_line(&line, unions));
    });
    let corrections = evaluate_diverging_instantiations(
        path,
        functions,
        constexpr_branches,
        &mut evaluator,
        unions,
    );
    if !corrections.is_empty() {
        lines.retain(|line| !corrections.contains_key(&line.number));
        lines.extend(corrections.into_values());
        lines.sort_by_key(|line| line.number);
    }
    lines
}

fn add_regions<'a>(
    evaluator: &mut LineEvaluator,
    function: &'a EvaluatedFunction,
    regions: impl Iterator<Item = &'a Region>,
    constexpr_branches: &[ConstexprBranch],
) {
    let mapping = function.mapping;
    let is_emitted = !mapping.has_no_counters();
    let discarded_bodies = list_discarded_bodies(function, constexpr_branches);
    let continuations = list_continuations(function, constexpr_branches);
    for &body in &discarded_bodies {
        evaluator.add_region(CountedRegion::from_range(body, RegionKind::Skipped));
    }
    for continuation in &continuations {
        let mut counted = CountedRegion::from_range(continuation.range, RegionKind::Code);
        counted.set_value(continuation.value.unwrap_or_default());
        counted.is_dead = continuation.value.is_none();
        apply_continuations(&mut counted, continuation.range, &continuations);
        evaluator.add_region(counted);
    }
    // An empty region stands for a system macro. If it comes last, llvm-cov omits its line.
    let mut regions = regions
        .filter(|region| region.kind != RegionKind::Code || region.range.start != region.range.end)
        .peekable();
    while let Some(region) = regions.next() {
        let is_zero = mapping.is_constant_zero(region.counter_index as usize);
        if is_zero && is_spurious_gap(region, regions.peek().copied())
            || discarded_bodies
                .iter()
                .any(|body| body.contains(region.range.start))
        {
            continue;
        }
        let mut counted = CountedRegion::new(region, 0);
        counted.set_value(function.get_counter(region));
        counted.is_dead = is_zero && is_emitted;
        if Some(region.file_id) == function.main_file_id {
            apply_continuations(&mut counted, region.range, &continuations);
        }
        evaluator.add_region(counted);
    }
}

/// Clears the count of a region at `range` if it starts in a continuation that never ran.
fn apply_continuations(
    counted: &mut CountedRegion,
    range: SourceRange,
    continuations: &[Continuation],
) {
    for continuation in continuations {
        if continuation.range.contains(range.start)
            && continuation.value.is_none_or(|value| value.count == 0)
        {
            counted.count = 0;
            counted.is_dead |= continuation.value.is_none();
        }
    }
}

/// After a macro that contains a jump, clang can emit a gap with count 0 although control
/// continues. A real one is followed by a region, because the count changes at its end.
fn is_spurious_gap(region: &Region, next_region: Option<&Region>) -> bool {
    region.kind == RegionKind::Gap
        && next_region.is_none_or(|next| {
            next.file_id != region.file_id || next.range.start > region.range.end
        })
}

fn convert_line(line: &EvaluatedLine, unions: &mut SetUnions) -> LineCoverage {
    let is_dead = || {
        line.list_regions().all(|region| region.is_dead)
            && !line.list_regions().all(CountedRegion::is_gap)
    };
    let (status, reason) = if line.count > 0 {
        (LineStatus::Covered, None)
    } else if line.list_regions().any(|region| region.is_raced) {
        (LineStatus::Uncovered, Some(LineReason::RacedCounters))
    } else if is_dead() {
        (LineStatus::Excluded, Some(LineReason::Unreachable))
    } else {
        (LineStatus::Uncovered, None)
    };
    LineCoverage {
        number: line.number,
        count: line.count,
        tests: unions.intern_union(line.list_regions().map(|region| region.tests)),
        status,
        reason,
    }
}

/// llvm-cov adds up only regions with equal ranges, so a region that one instantiation has hides
/// the counts of the others. Such instantiations are evaluated one by one, and added up by line.
fn evaluate_diverging_instantiations(
    path: PathId,
    functions: &[&EvaluatedFunction],
    constexpr_branches: &[ConstexprBranch],
    evaluator: &mut LineEvaluator,
    unions: &mut SetUnions,
) -> BTreeMap<u32, LineCoverage> {
    let mut bodies: Vec<(SourceRange, &EvaluatedFunction)> = functions
        .iter()
        .filter(|function| function.find_main_file_id_in(path).is_some())
        .filter_map(|function| Some((find_body(function)?, *function)))
        .collect();
    bodies.sort_by_key(|(body, _)| body.start);

    let mut corrections = BTreeMap::new();
    let mut next_index = 0;
    for group in bodies.chunk_by(|a, b| a.0.start == b.0.start) {
        next_index += group.len();
        if group.len() == 1 {
            continue;
        }
        let emitted = group
            .iter()
            .map(|(_, function)| *function)
            .filter(|function| !function.mapping.has_no_counters());
        let Some(first) = emitted.clone().next() else {
            continue;
        };
        if emitted
            .clone()
            .skip(1)
            .all(|other| has_equal_regions(first, other))
        {
            continue;
        }
        let mut sums = BTreeMap::<u32, LineCoverage>::new();
        for function in emitted {
            add_regions(
                evaluator,
                function,
                function.list_main_regions(),
                constexpr_branches,
            );
            evaluator.for_each_line(LlvmCovVersion::LATEST, |line| {
                let line = convert_line(&line, unions);
                sums.entry(line.number)
                    .and_modify(|sum| *sum = add_lines(*sum, line, unions))
                    .or_insert(line);
            });
        }
        // The lines of a nested function, such as a lambda, are not the enclosing function's.
        let body = group[0].0;
        let following = bodies[next_index..].iter();
        for (nested, _) in following.take_while(|(nested, _)| nested.start < body.end) {
            let nested_lines = nested.start.line..=nested.end.line;
            sums.extract_if(nested_lines, |_, _| true).for_each(drop);
        }
        // The first line can have regions of an enclosing function.
        sums.remove(&body.start.line);
        corrections.append(&mut sums);
    }
    corrections
}

fn has_equal_regions(first: &EvaluatedFunction, second: &EvaluatedFunction) -> bool {
    let get_key = |region: &Region| (region.range, region.kind == RegionKind::Skipped);
    let second_keys = second.list_main_regions().map(get_key);
    first.list_main_regions().map(get_key).eq(second_keys)
}

fn add_lines(first: LineCoverage, second: LineCoverage, unions: &mut SetUnions) -> LineCoverage {
    let is_second_stronger =
        second.status == LineStatus::Covered || first.status == LineStatus::Excluded;
    LineCoverage {
        count: first.count.saturating_add(second.count),
        tests: unions.intern_union([first.tests, second.tests]),
        ..if is_second_stronger { second } else { first }
    }
}

fn find_body(function: &EvaluatedFunction) -> Option<SourceRange> {
    let entry = function.mapping.find_entry_region()?;
    // In rustc's mapping, the first region does not enclose the others.
    let regions = function.mapping.regions.iter();
    let ends = regions
        .filter(|region| region.file_id == entry.file_id && !region.is_branch())
        .map(|region| region.range.end);
    Some(SourceRange {
        start: entry.range.start,
        end: ends.max()?,
    })
}

/// Returns the functions whose text is in `path`. As in llvm-cov, a name loses the prefix
/// `path_text`.
pub fn list_functions(
    path: PathId,
    path_text: &str,
    functions: &[&EvaluatedFunction],
) -> Vec<FunctionCoverage> {
    let describe = |function: &&EvaluatedFunction| {
        let name = &*function.mapping.name;
        let local_name = name.strip_prefix(path_text).and_then(|rest| rest.get(1..));
        let entry = function.get_counter(function.mapping.find_entry_region()?);
        Some(FunctionCoverage {
            name: local_name.unwrap_or(name).to_owned(),
            name_ref: function.mapping.name_ref,
            range: find_body(function)?,
            count: entry.count,
            tests: entry.tests,
            is_excluded: false,
        })
    };
    functions
        .iter()
        .filter(|function| function.is_listed_in(path))
        .filter_map(describe)
        .collect()
}
