//! Accounts for code that has no coverage mapping: templates that are never instantiated, and
//! code that the preprocessor skipped.

use std::ops::RangeInclusive;

use rustc_hash::FxHashSet;

use super::line_table::LineTable;
use crate::coverage::model::{FunctionCoverage, LineReason, LineStatus, TestSetId};
use crate::source::definitions::{FunctionDefinition, find_named_lambdas};
use crate::source::directives::Directives;
use crate::source::position::SourceRange;
use crate::source::token_stream::TokenStream;

/// clang emits no mapping for a function with one of these.
const UNINSTRUMENTED_SPECIFIERS: [&str; 4] = [
    "no_profile_instrument_function",
    "__no_profile_instrument_function__",
    "__global__",
    "__device__",
];

pub struct UnmappedCode<'a> {
    pub stream: &'a TokenStream<'a>,
    pub directives: &'a Directives,
    pub definitions: &'a [FunctionDefinition],
    /// The local functions that are mapped in other files of the same name.
    pub duplicate_symbols: &'a [&'a str],
}

impl UnmappedCode<'_> {
    /// Adds the lines that have no mapping to `lines`, and their functions to `functions`.
    pub fn add_to(&self, lines: &mut LineTable, functions: &mut Vec<FunctionCoverage>) {
        let stream = self.stream;
        let (mapped, unmapped): (Vec<_>, Vec<_>) = self
            .definitions
            .iter()
            .partition(|definition| lines.has_entry_in(definition.get_body_lines(stream)));
        if !stream.is_rust() {
            self.mark_unused_lambdas(&mapped, lines, functions);
        }
        for branch_lines in self.list_skipped_branches(&unmapped, lines) {
            lines.add_missing_lines(stream, branch_lines, LineStatus::NotCompiled, None);
        }
        for definition in unmapped {
            let body_lines = definition.get_body_lines(stream);
            let first_line = lines.get_mut(*body_lines.start());
            if first_line.is_some_and(|line| line.status == LineStatus::NotCompiled)
                || definition.has_specifier(stream, &UNINSTRUMENTED_SPECIFIERS)
            {
                continue;
            }
            if stream.is_rust() {
                // rustc maps unused and generic functions too.
                lines.add_missing_lines(stream, body_lines, LineStatus::NotCompiled, None);
            } else if self.is_duplicate(definition) {
                let reason = Some(LineReason::DuplicateName);
                lines.add_missing_lines(stream, body_lines, LineStatus::Unmeasured, reason);
            } else {
                let reason = Some(LineReason::NotInstantiated);
                lines.add_missing_lines(stream, body_lines, LineStatus::Uncovered, reason);
                functions.push(FunctionCoverage {
                    name: stream.get_text(definition.name).to_owned(),
                    name_ref: 0,
                    range: SourceRange {
                        start: stream.get_range(*definition.body.start()).start,
                        end: stream.get_range(*definition.body.end()).end,
                    },
                    count: 0,
                    tests: TestSetId::EMPTY,
                    is_excluded: false,
                });
            }
        }
    }

    fn is_duplicate(&self, definition: &FunctionDefinition) -> bool {
        let name = self.stream.get_text(definition.name);
        let mangled_name = format!("{}{name}", name.len());
        self.duplicate_symbols
            .iter()
            .any(|symbol| *symbol == name || symbol.contains(&mangled_name))
    }

    /// A lambda that is never called has no mapping, so its lines have the count of the
    /// enclosing function.
    fn mark_unused_lambdas(
        &self,
        mapped: &[&FunctionDefinition],
        lines: &mut LineTable,
        functions: &[FunctionCoverage],
    ) {
        let tokens = self.stream.tokens();
        let mut start_lines: Option<FxHashSet<u32>> = None;
        for definition in mapped {
            let body = *definition.body.start()..*definition.body.end();
            for lambda in find_named_lambdas(self.stream, body) {
                let first_line = tokens[*lambda.start()].line;
                let start_lines = start_lines.get_or_insert_with(|| {
                    functions
                        .iter()
                        .map(|function| function.range.start.line)
                        .collect()
                });
                let is_constexpr = self
                    .stream
                    .get_line_tokens(first_line)
                    .any(|index| self.stream.get_text(index) == "constexpr");
                if start_lines.contains(&first_line) || is_constexpr {
                    continue;
                }
                for number in first_line + 1..tokens[*lambda.end()].line {
                    if let Some(line) = lines.get_mut(number) {
                        (line.count, line.status) = (0, LineStatus::Uncovered);
                        line.reason = Some(LineReason::NotInstantiated);
                    }
                }
            }
        }
    }

    /// clang records skipped ranges only inside functions. Elsewhere, a conditional branch without
    /// mapped lines was skipped if it defines a function that is not a template, if another branch
    /// of its conditional has mapped lines, or if a branch with the same condition was skipped.
    fn list_skipped_branches(
        &self,
        unmapped: &[&FunctionDefinition],
        lines: &LineTable,
    ) -> Vec<RangeInclusive<u32>> {
        let branches = &self.directives.branches;
        let tokens = self.stream.tokens();
        let get_lines = |index: usize| {
            let branch_tokens = &tokens[branches[index].tokens.clone()];
            Some(branch_tokens.first()?.line..=branch_tokens.last()?.line)
        };
        let is_compiled: Vec<bool> = (0..branches.len())
            .map(|index| {
                branches[index].is_include_guard
                    || get_lines(index).is_some_and(|numbers| lines.has_entry_in(numbers))
            })
            .collect();
        let compiled_conditionals: FxHashSet<usize> = (0..branches.len())
            .filter(|&index| is_compiled[index])
            .map(|index| branches[index].first_branch)
            .collect();

        let mut skipped_conditions = FxHashSet::from_iter(["if 0", "if false"]);
        for definition in unmapped {
            if !definition.is_template
                && !self.is_duplicate(definition)
                && !definition.has_specifier(self.stream, &["consteval"])
                && let Some(index) = self.directives.find_branch(*definition.body.start())
                && !is_compiled[index]
            {
                skipped_conditions.insert(&branches[index].condition);
            }
        }
        let mut is_skipped = vec![false; branches.len()];
        let mut skipped_lines = Vec::new();
        for (index, branch) in branches.iter().enumerate() {
            if branch.parent.is_some_and(|parent| is_skipped[parent]) {
                is_skipped[index] = true;
            } else if !is_compiled[index]
                && (compiled_conditionals.contains(&branch.first_branch)
                    || skipped_conditions.contains(branch.condition.as_str()))
            {
                is_skipped[index] = true;
                skipped_lines.extend(get_lines(index));
            }
        }
        skipped_lines
    }
}
