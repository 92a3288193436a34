//! Counts the lines inside macro arguments. clang attributes an argument to the parameter in the
//! macro body, and leaves its lines with the count of the code around the invocation.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashSet;

use super::line_table::LineTable;
use crate::coverage::evaluate::function::{CounterValue, EvaluatedFunction};
use crate::coverage::evaluate::set_unions::SetUnions;
use crate::coverage::model::{LineReason, LineStatus, TestSetId};
use crate::llvm::covmap::{PathId, Region, RegionKind};
use crate::source::macro_summary::MacroSummary;
use crate::source::position::Position;
use crate::source::token_stream::{Invocation, TokenStream};
use crate::source::unreachable::is_debug_output_macro;

/// An argument is followed through at most this many nested macros.
const MAX_EXPANSION_DEPTH: usize = 32;

/// The macros of all files.
#[derive(Default)]
pub struct MacroCatalog {
    /// Indexed by [`PathId`].
    summaries: Vec<Option<MacroSummary>>,
    unreachable_macros: FxHashSet<String>,
}

impl MacroCatalog {
    pub fn new(summaries: Vec<Option<MacroSummary>>) -> Self {
        let names = summaries
            .iter()
            .flatten()
            .flat_map(|summary| &summary.unreachable_macros);
        Self {
            unreachable_macros: names.cloned().collect(),
            summaries,
        }
    }

    pub fn get_summary(&self, path: PathId) -> Option<&MacroSummary> {
        self.summaries.get(path.to_index())?.as_ref()
    }

    pub fn unreachable_macros(&self) -> &FxHashSet<String> {
        &self.unreachable_macros
    }
}

/// The executions of one argument, over all uses of its parameter and all instantiations.
#[derive(Clone, Default)]
struct ArgumentCounts {
    /// Whether a macro body uses the argument at all.
    is_used: bool,
    may_be_used_elsewhere: bool,
    /// The regions inside one argument share a position, so only their extremes are known.
    highest_count: u64,
    lowest_count: u64,
    tests: Vec<TestSetId>,
}

/// Follows arguments through the expansions of one function.
struct ArgumentTracer<'a> {
    function: &'a EvaluatedFunction<'a>,
    catalog: &'a MacroCatalog,
}

impl ArgumentTracer<'_> {
    fn get_regions(&self, file_id: u32) -> &[Region] {
        // Regions are sorted by file ID.
        let regions = &self.function.mapping.regions;
        let rest = &regions[regions.partition_point(|region| region.file_id < file_id)..];
        &rest[..rest.partition_point(|region| region.file_id == file_id)]
    }

    /// Adds the executions of an argument of the expansion `file_id`. Returns `None` if the
    /// definition of the macro is not known.
    fn trace(
        &self,
        file_id: u32,
        argument_index: u32,
        depth: usize,
        counts: &mut ArgumentCounts,
    ) -> Option<()> {
        let regions = self.get_regions(file_id);
        let summary = self
            .catalog
            .get_summary(self.function.mapping.get_path(file_id))?;
        let definition = summary.find_macro(regions.first()?.range.start.line)?;
        for parameter_use in definition.list_uses(argument_index) {
            let nested = parameter_use.enclosing_calls.iter().find_map(|call| {
                Some((
                    find_expansion(regions, call.name_position)?,
                    call.argument_index,
                ))
            });
            if let Some((nested_file_id, nested_index)) = nested
                && depth < MAX_EXPANSION_DEPTH
                && self
                    .trace(nested_file_id, nested_index, depth + 1, counts)
                    .is_some()
            {
                continue;
            }
            let values = self.list_counters_at(regions, parameter_use.position);
            let use_counts = values.iter().map(|value| value.count);
            counts.is_used = true;
            counts.highest_count = counts
                .highest_count
                .saturating_add(use_counts.clone().max()?);
            counts.lowest_count = counts.lowest_count.saturating_add(use_counts.min()?);
            counts.tests.extend(values.iter().map(|value| value.tests));
        }
        Some(())
    }

    /// Returns the counters of the regions that start at `position`, or else of the innermost
    /// region that contains it.
    fn list_counters_at(&self, regions: &[Region], position: Position) -> Vec<CounterValue> {
        let mut enclosing = regions
            .iter()
            .filter(|region| region.kind == RegionKind::Code && region.range.contains(position));
        let mut values: Vec<CounterValue> = enclosing
            .clone()
            .filter(|region| region.range.start == position)
            .filter(|region| {
                !self
                    .function
                    .mapping
                    .is_constant_zero(region.counter_index as usize)
            })
            .map(|region| self.function.get_counter(region))
            .collect();
        if values.is_empty() {
            let innermost = enclosing.rfind(|region| region.range.start < position);
            values.extend(innermost.map(|region| self.function.get_counter(region)));
        }
        values
    }
}

/// Returns the file ID of the expansion that starts at `position`.
fn find_expansion(regions: &[Region], position: Position) -> Option<u32> {
    regions.iter().find_map(|region| match region.kind {
        RegionKind::Expansion { file_id } if region.range.start == position => Some(file_id),
        _ => None,
    })
}

/// Parses the invocation at token `name`, if it spans lines.
fn parse_multiline_invocation(stream: &TokenStream, name: usize) -> Option<Invocation> {
    let closing = stream.find_closing_bracket(name + 1)?;
    if stream.tokens()[closing].line == stream.tokens()[name].line {
        return None;
    }
    stream.parse_invocation(name)
}

/// Gives each line that starts inside a macro argument the count of that argument.
pub fn count_argument_lines(
    path: PathId,
    functions: &[&EvaluatedFunction],
    stream: &TokenStream,
    catalog: &MacroCatalog,
    lines: &mut LineTable,
    unions: &mut SetUnions,
) {
    // By the token of the macro name. `None` if an instantiation could not be traced.
    let mut invocations = BTreeMap::<usize, Option<Vec<ArgumentCounts>>>::new();
    for function in functions
        .iter()
        .filter(|function| function.mapping.paths.len() > 1)
    {
        let tracer = ArgumentTracer { function, catalog };
        for region in function.list_line_regions(path) {
            let RegionKind::Expansion { file_id } = region.kind else {
                continue;
            };
            let name = stream.find_token(region.range.start);
            let Some(invocation) = parse_multiline_invocation(stream, name) else {
                continue;
            };
            let entry = invocations.entry(name).or_insert_with(|| {
                Some(vec![ArgumentCounts::default(); invocation.arguments.len()])
            });
            // A file that a function includes can also be included where no function records it.
            if Some(region.file_id) != function.main_file_id
                && let Some(arguments) = entry
            {
                for counts in arguments {
                    counts.may_be_used_elsewhere = true;
                }
            }
            let mut arguments = entry.iter_mut().flatten().zip(0..);
            if !arguments.all(|(counts, index)| tracer.trace(file_id, index, 0, counts).is_some()) {
                *entry = None;
            }
        }
    }
    for (&name, counts) in &invocations {
        if let (Some(counts), Some(invocation)) = (counts, stream.parse_invocation(name)) {
            apply_counts(stream, name, &invocation, counts, lines, unions);
        }
    }
    // A macro from a system header has no regions. Debug output is off unless shown otherwise.
    for name in 0..stream.tokens().len() {
        if stream.get_symbol(name + 1) == b'('
            && is_debug_output_macro(stream.get_text(name))
            && let Some(invocation) = parse_multiline_invocation(stream, name)
            && !matches!(invocations.get(&name), Some(Some(_)))
        {
            let last_line = stream.tokens()[invocation.closing_parenthesis].line;
            for number in stream.tokens()[name].line + 1..=last_line {
                if let Some(line) = lines.get_mut(number) {
                    (line.count, line.status) = (0, LineStatus::Uncovered);
                }
            }
        }
    }
}

fn apply_counts(
    stream: &TokenStream,
    name: usize,
    invocation: &Invocation,
    counts: &[ArgumentCounts],
    lines: &mut LineTable,
    unions: &mut SetUnions,
) {
    // The line of the macro name keeps its count. Any other takes the best of its arguments.
    let mut line_counts = BTreeMap::<u32, ArgumentCounts>::new();
    for (tokens, counts) in invocation.arguments.iter().zip(counts) {
        if counts.may_be_used_elsewhere && !counts.is_used {
            continue;
        }
        let tests = unions.intern_union(counts.tests.iter().copied());
        let is_conditional = mark_conditional_tokens(stream, tokens.clone());
        for (token, is_conditional) in stream.tokens()[tokens.clone()].iter().zip(is_conditional) {
            if token.line == stream.tokens()[name].line {
                continue;
            }
            let count = if is_conditional {
                counts.lowest_count
            } else {
                counts.highest_count
            };
            let best = line_counts.entry(token.line).or_default();
            best.is_used |= counts.is_used;
            best.highest_count = best.highest_count.max(count);
            best.tests.push(tests);
        }
    }
    for (number, best) in line_counts {
        // A line that is not covered is so because of the code around the invocation.
        let Some(line) = lines
            .get_mut(number)
            .filter(|line| line.status == LineStatus::Covered)
        else {
            continue;
        };
        line.count = best.highest_count;
        line.tests = unions.intern_union(best.tests);
        if !best.is_used {
            line.status = LineStatus::NotCompiled;
        } else if line.count == 0 {
            (line.status, line.reason) = (LineStatus::Uncovered, Some(LineReason::MacroArgument));
        }
    }
}

/// Returns for each of `tokens` whether control flow within `tokens` can bypass it.
fn mark_conditional_tokens(stream: &TokenStream, tokens: Range<usize>) -> Vec<bool> {
    let mut is_conditional = vec![false; tokens.len()];
    let mut index = tokens.start;
    while index < tokens.end {
        let body_start = match stream.get_text(index) {
            "if" | "for" | "while" | "switch" | "catch" => stream.skip_group(index + 1),
            "else" => index + 1,
            _ => {
                index += 1;
                continue;
            }
        };
        let body_start = body_start.min(tokens.end);
        let mut body_end = match stream.get_symbol(body_start) {
            b'{' => stream.skip_group(body_start),
            _ => stream.find_statement_end(body_start),
        };
        body_end = body_end.min(tokens.end);
        let has_jump = (body_start..body_end).any(|index| {
            matches!(
                stream.get_text(index),
                "return" | "break" | "continue" | "goto" | "throw"
            )
        });
        if has_jump {
            body_end = tokens.end;
        }
        is_conditional[body_start - tokens.start..body_end - tokens.start].fill(true);
        index = body_end.max(index + 1);
    }
    is_conditional
}
