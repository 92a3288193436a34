//! Corrects the regions of `if constexpr`. Before release 18, clang gives a discarded statement the
//! count of the code around it. From release 18, it ignores that the kept statement can return.

use std::ops::Range;

use super::function::{CounterValue, EvaluatedFunction};
use crate::llvm::covmap::RegionKind;
use crate::source::position::{Position, SourceRange};
use crate::source::token_stream::TokenStream;
use crate::source::unreachable::{is_assertion_macro, is_label};

/// The statement after the condition of an `if constexpr`, or after its `else`.
pub struct ConstexprBranch {
    pub condition: SourceRange,
    pub body: SourceRange,
    first_token_end: Position,
    /// The statements after the `if` in its block, up to the next label.
    following: Option<SourceRange>,
    /// Whether the last statement of `body` is or contains a jump.
    ends_with_jump: bool,
    is_single_keyword: bool,
}

/// The statements after an `if constexpr` that control can leave, with their real count.
pub struct Continuation {
    pub range: SourceRange,
    /// `None` if control never reaches them.
    pub value: Option<CounterValue>,
}

/// Returns the branches sorted by their conditions.
pub fn list_constexpr_branches(stream: &TokenStream) -> Vec<ConstexprBranch> {
    let mut branches = Vec::new();
    if memchr::memmem::find(stream.source_text().as_str().as_bytes(), b"constexpr").is_none() {
        return branches;
    }
    let get_range = |first: usize, last: usize| SourceRange {
        start: stream.get_range(first).start,
        end: stream.get_range(last).end,
    };
    for (index, token) in stream.tokens().iter().enumerate() {
        if stream.get_text(index) != "if"
            || stream.get_text(index + 1) != "constexpr"
            || token.is_in_directive
        {
            continue;
        }
        let Some(closing) = stream.find_closing_bracket(index + 2) else {
            continue;
        };
        let then_end = find_body_end(stream, closing + 1);
        let mut bodies = Vec::from_iter(std::iter::once(closing + 1..then_end));
        if stream.get_text(then_end) == "else" {
            bodies.push(then_end + 1..find_body_end(stream, then_end + 1));
        }
        let statement_end = bodies[bodies.len() - 1].end;
        let block_end = find_block_end(stream, statement_end);
        let is_block_statement = matches!(stream.get_previous_text(index), ";" | "{" | "}" | ":");
        let following = (is_block_statement && statement_end < block_end)
            .then(|| get_range(statement_end, block_end - 1));
        // For these statements, the regions do not show whether they were discarded.
        bodies.retain(|body| !body.is_empty() && !is_assertion_macro(stream.get_text(body.start)));
        for body in bodies {
            branches.push(ConstexprBranch {
                condition: get_range(index + 2, closing),
                body: get_range(body.start, body.end - 1),
                first_token_end: stream.get_range(body.start).end,
                following,
                is_single_keyword: body.len() <= 2,
                ends_with_jump: ends_with_jump(stream, body),
            });
        }
    }
    branches
}

/// Returns the index of the first label or closing brace at the level of `start`.
fn find_block_end(stream: &TokenStream, start: usize) -> usize {
    let mut index = start;
    while index < stream.tokens().len()
        && stream.get_symbol(index) != b'}'
        && !is_label(stream, index)
    {
        index = stream.skip_group(index);
    }
    index
}

fn ends_with_jump(stream: &TokenStream, body: Range<usize>) -> bool {
    let is_block = stream.get_symbol(body.start) == b'{';
    let mut index = body.start + usize::from(is_block);
    let mut last_statement = index..index;
    while index < body.end - usize::from(is_block) {
        last_statement = index..find_body_end(stream, index);
        index = last_statement.end.max(index + 1);
    }
    match stream.get_text(last_statement.start) {
        "return" | "throw" | "goto" | "break" | "continue" => true,
        "if" | "switch" | "{" => {
            last_statement.any(|index| matches!(stream.get_text(index), "return" | "throw"))
        }
        _ => false,
    }
}

/// Returns the index after the statement at `start`, including any chain of `else if`.
fn find_body_end(stream: &TokenStream, start: usize) -> usize {
    let mut index = start;
    let mut open_if_count = 0;
    loop {
        match stream.get_text(index) {
            keyword @ ("if" | "for" | "while" | "switch") => {
                open_if_count += usize::from(keyword == "if");
                let is_constexpr = stream.get_text(index + 1) == "constexpr";
                index = stream.skip_group(index + 1 + usize::from(is_constexpr));
                continue;
            }
            "{" => index = stream.skip_group(index),
            _ => index = stream.find_statement_end(index),
        }
        if open_if_count == 0 || stream.get_text(index) != "else" {
            return index.min(stream.tokens().len());
        }
        open_if_count -= 1;
        index += 1;
    }
}

/// Returns the bodies of the `branches` whose condition `function` has, and whose body it lacks.
pub fn list_discarded_bodies(
    function: &EvaluatedFunction,
    branches: &[ConstexprBranch],
) -> Vec<SourceRange> {
    let mut bodies = Vec::new();
    if branches.is_empty() {
        return bodies;
    }
    for condition in function.list_main_regions() {
        let start = condition.range.start;
        let first_index = branches.partition_point(|branch| branch.condition.end <= start);
        let candidates = branches[first_index..].iter();
        for branch in candidates.take_while(|branch| branch.condition.contains(start)) {
            // A discarded statement has no region, or one for its first token. So has `return;`.
            let is_kept = branch.is_single_keyword
                || function.list_main_regions().any(|region| {
                    region.range.start == branch.body.start
                        && (region.range.end > branch.first_token_end
                            || matches!(region.kind, RegionKind::Expansion { .. }))
                });
            if !is_kept && !bodies.contains(&branch.body) {
                bodies.push(branch.body);
            }
        }
    }
    bodies
}

/// Returns a continuation for each of `branches` that `function` keeps, and in which clang 18 or later
/// saw a jump.
pub fn list_continuations(
    function: &EvaluatedFunction,
    branches: &[ConstexprBranch],
) -> Vec<Continuation> {
    let (Some(entry), false) = (function.mapping.find_entry_region(), branches.is_empty()) else {
        return Vec::new();
    };
    let find_region = |kind: RegionKind, position: Position| {
        let regions = function.list_main_regions();
        regions
            .filter(|region| region.kind == kind && region.range.contains(position))
            .last()
    };
    let find_continuation = |branch: &ConstexprBranch| {
        let following = branch.following?;
        find_region(RegionKind::Skipped, branch.condition.start)?;
        if find_region(RegionKind::Skipped, branch.body.start).is_some() {
            return None;
        }
        let gap = function
            .list_main_regions()
            .find(|region| region.kind == RegionKind::Gap && region.range.end == following.start)?;
        // A gap with the constant count 0 shows only that the body has a jump somewhere.
        let value = if !function
            .mapping
            .is_constant_zero(gap.counter_index as usize)
        {
            Some(function.get_counter(gap))
        } else if branch.ends_with_jump {
            None
        } else {
            let Position { line, column } = branch.body.end;
            let last_byte = Position::new(line, column.saturating_sub(1));
            Some(function.get_counter(find_region(RegionKind::Code, last_byte)?))
        };
        let range = SourceRange {
            start: gap.range.start,
            end: following.end,
        };
        Some(Continuation { range, value })
    };
    let first_index = branches.partition_point(|branch| branch.condition.start < entry.range.start);
    let function_end = function
        .list_main_regions()
        .map(|region| region.range.end)
        .max();
    let mut continuations: Vec<Continuation> = Vec::new();
    for branch in branches[first_index..]
        .iter()
        .take_while(|branch| Some(branch.condition.start) < function_end)
    {
        continuations.extend(find_continuation(branch));
    }
    continuations
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn else_branch_includes_rest_of_chain() {
        let text = "if constexpr (a) f(1); else if constexpr (b) { g(); } else h(2); i();";
        let stream = TokenStream::new(text, "a.cpp");
        let bodies: Vec<String> = list_constexpr_branches(&stream)
            .iter()
            .map(|branch| stream.source_text().get_snippet(branch.body))
            .collect();
        assert_eq!(
            bodies,
            [
                "f(1);",
                "if constexpr (b) { g(); } else h(2);",
                "{ g(); }",
                "h(2);"
            ]
        );
    }
}
