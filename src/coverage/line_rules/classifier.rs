//! Applies all rules to one file.

use super::compile_time::{ConstantEvaluation, exclude_compile_time_functions};
use super::line_table::LineTable;
use super::macro_arguments::{MacroCatalog, count_argument_lines};
use super::unmapped::UnmappedCode;
use crate::coverage::evaluate::branches::{evaluate_branches, evaluate_decisions};
use crate::coverage::evaluate::constexpr_if::list_constexpr_branches;
use crate::coverage::evaluate::function::EvaluatedFunction;
use crate::coverage::evaluate::lines::{evaluate_lines, list_functions};
use crate::coverage::evaluate::set_unions::SetUnions;
use crate::coverage::model::{FileCoverage, LineReason, LineStatus, OutcomeStatus};
use crate::llvm::covmap::{PathId, RegionKind};
use crate::source::definitions::{FunctionDefinition, find_function_definitions};
use crate::source::directives::Directives;
use crate::source::exclusion_markers::ExclusionMarkers;
use crate::source::lexer::TokenKind;
use crate::source::macro_summary::MacroSummary;
use crate::source::position::{Position, SourceRange};
use crate::source::token_stream::TokenStream;
use crate::source::unreachable::{
    TokenRole, assign_token_roles, is_assertion_macro, is_debug_output_macro,
};

pub struct FileInput<'a> {
    pub path_id: PathId,
    /// The path in the binaries.
    pub path: &'a str,
    /// The text that was compiled. Without it, only the mapping decides.
    pub text: Option<&'a str>,
    /// The functions that have regions in the file.
    pub functions: &'a [&'a EvaluatedFunction<'a>],
    /// The local functions that are mapped in other files of the same name.
    pub duplicate_symbols: &'a [&'a str],
}

pub struct ClassifiedFile {
    pub coverage: FileCoverage,
    /// The input for [`exclude_compile_time_functions`], which completes `coverage`.
    pub constant_evaluation: ConstantEvaluation,
}

/// Classifies the functions of a file that was compiled and that no mapping names.
pub fn classify_unmapped_file(path: &str, text: &str) -> FileCoverage {
    let input = FileInput {
        path_id: PathId(0),
        path,
        text: Some(text),
        functions: &[],
        duplicate_symbols: &[],
    };
    let catalog = MacroCatalog::new(vec![Some(MacroSummary::new(text, path))]);
    let mut file = classify_file(&input, &catalog, &mut SetUnions::new(1));
    exclude_compile_time_functions([(&mut file.coverage, &file.constant_evaluation)]);
    file.coverage
}

/// The test sets in the result are IDs of `unions`.
pub fn classify_file(
    input: &FileInput,
    catalog: &MacroCatalog,
    unions: &mut SetUnions,
) -> ClassifiedFile {
    let FileInput {
        path_id, functions, ..
    } = *input;
    let stream = input.text.map(|text| TokenStream::new(text, input.path));
    let constexpr_branches = stream.as_ref().map_or_default(list_constexpr_branches);
    let mut coverage = FileCoverage {
        lines: evaluate_lines(
            path_id,
            functions,
            stream.as_ref(),
            &constexpr_branches,
            unions,
        ),
        decisions: evaluate_decisions(path_id, functions),
        functions: list_functions(path_id, input.path, functions),
        ..FileCoverage::default()
    };
    // Text that is shorter than the mapping is not what was compiled.
    let last_line = coverage.lines.last().map_or(0, |line| line.number);
    let stream = stream.filter(|stream| last_line <= stream.source_text().get_line_count());
    let Some(stream) = &stream else {
        coverage.branches = evaluate_branches(path_id, functions, |_| false);
        return ClassifiedFile {
            coverage,
            constant_evaluation: ConstantEvaluation::default(),
        };
    };

    let directives = Directives::new(stream);
    let definitions = find_function_definitions(stream);
    let mut lines = LineTable::new(&coverage.lines, stream);
    count_argument_lines(path_id, functions, stream, catalog, &mut lines, unions);
    let unmapped_code = UnmappedCode {
        stream,
        directives: &directives,
        definitions: &definitions,
        duplicate_symbols: input.duplicate_symbols,
    };
    unmapped_code.add_to(&mut lines, &mut coverage.functions);
    for branch in &constexpr_branches {
        let numbers = branch.condition.start.line..=branch.condition.end.line;
        lines.add_missing_lines(
            stream,
            numbers,
            LineStatus::Excluded,
            Some(LineReason::NoStatement),
        );
    }
    add_skipped_lines(input, stream, &mut lines);
    for branch in &constexpr_branches {
        let numbers = branch.body.start.line..=branch.body.end.line;
        lines.add_missing_lines(stream, numbers, LineStatus::NotCompiled, None);
    }

    let rules = ExclusionRules::new(stream, &directives, catalog);
    coverage.branches = evaluate_branches(path_id, functions, |position| {
        rules.starts_unreachable(position)
    });
    coverage.unclosed_marker_line = rules.markers.find_unclosed_line();
    rules.apply_to_functions(&definitions, &mut coverage, &mut lines);
    rules.apply_to_lines(&mut lines);
    rules.apply_to_branches(&mut coverage);
    coverage.lines = lines.into_lines();
    // C can neither define nor call a `constexpr` function.
    let constant_evaluation = if input.path.ends_with(".c") {
        ConstantEvaluation::default()
    } else {
        ConstantEvaluation::new(stream, &definitions, &list_emitted_lines(input))
    };
    ClassifiedFile {
        coverage,
        constant_evaluation,
    }
}

/// Adds the code that clang recorded as skipped in every instantiation.
fn add_skipped_lines(input: &FileInput, stream: &TokenStream, lines: &mut LineTable) {
    for function in input.functions {
        for region in function.list_line_regions(input.path_id) {
            if region.kind == RegionKind::Skipped {
                let numbers = region.range.start.line..=region.range.end.line;
                lines.add_missing_lines(stream, numbers, LineStatus::NotCompiled, None);
            }
        }
    }
}

fn list_emitted_lines(input: &FileInput) -> Vec<u32> {
    let emitted = input.functions.iter().filter(|function| {
        function.is_listed_in(input.path_id) && !function.mapping.has_no_counters()
    });
    let entries = emitted.filter_map(|function| function.mapping.find_entry_region());
    itertools::sorted(entries.map(|entry| entry.range.start.line)).collect()
}

/// Excludes what markers name, and what never ran and no test is expected to execute.
struct ExclusionRules<'a> {
    stream: &'a TokenStream<'a>,
    markers: ExclusionMarkers,
    roles: Vec<TokenRole>,
    has_unreachable_tokens: bool,
}

impl<'a> ExclusionRules<'a> {
    fn new(stream: &'a TokenStream<'a>, directives: &Directives, catalog: &MacroCatalog) -> Self {
        let roles = assign_token_roles(stream, directives, catalog.unreachable_macros());
        Self {
            stream,
            markers: ExclusionMarkers::new(stream.source_text()),
            has_unreachable_tokens: roles.contains(&TokenRole::Unreachable),
            roles,
        }
    }

    /// Returns whether the first statement at or after `position` is unreachable.
    fn starts_unreachable(&self, position: Position) -> bool {
        if !self.has_unreachable_tokens {
            return false;
        }
        let mut index = self.stream.find_token(position);
        while self.stream.get_symbol(index) == b'{' {
            index += 1;
        }
        self.roles.get(index) == Some(&TokenRole::Unreachable)
    }

    fn apply_to_functions(
        &self,
        definitions: &[FunctionDefinition],
        coverage: &mut FileCoverage,
        lines: &mut LineTable,
    ) {
        for function in &mut coverage.functions {
            let SourceRange { start, end } = function.range;
            function.is_excluded = self.markers.excludes_line(start.line);
            if function.count > 0 || !self.has_unreachable_tokens {
                continue;
            }
            // The range of a constructor starts at its member initializers.
            let first_token = self.stream.find_token(start);
            let following_index =
                definitions.partition_point(|definition| *definition.body.start() < first_token);
            let body_start = match definitions.get(following_index) {
                Some(definition) if definition.name < first_token => {
                    self.stream.get_range(*definition.body.start()).start
                }
                _ => start,
            };
            if !self.starts_unreachable(body_start) {
                continue;
            }
            function.is_excluded = true;
            for number in start.line..=end.line {
                if let Some(line) = lines.get_mut(number)
                    && line.status == LineStatus::Uncovered
                {
                    (line.status, line.reason) =
                        (LineStatus::Excluded, Some(LineReason::Unreachable));
                }
            }
        }
    }

    fn apply_to_lines(&self, lines: &mut LineTable) {
        for line in lines.iter_mut() {
            let reason = match line.status {
                _ if self.markers.excludes_line(line.number) => Some(LineReason::Marker),
                LineStatus::Uncovered | LineStatus::Unmeasured => {
                    self.find_exclusion_reason(line.number)
                }
                _ => None,
            };
            if reason.is_some() {
                (line.status, line.reason) = (LineStatus::Excluded, reason);
            }
        }
    }

    /// Returns `None` if the line has a token that a test could execute.
    fn find_exclusion_reason(&self, number: u32) -> Option<LineReason> {
        let tokens = self.stream.get_line_tokens(number);
        let is_directive = self.stream.tokens()[tokens.start].kind == TokenKind::Directive;
        if is_directive && self.stream.get_text(tokens.start + 1) != "define" {
            return Some(LineReason::NoStatement);
        }
        let mut strongest_role = TokenRole::Ordinary;
        for index in tokens {
            let is_delimiter = matches!(
                self.stream.get_symbol(index),
                b'{' | b'}' | b';' | b')' | b','
            );
            if self.roles[index] == TokenRole::Ordinary && !is_delimiter {
                return None;
            }
            strongest_role = strongest_role.max(self.roles[index]);
        }
        Some(match strongest_role {
            TokenRole::Ordinary => LineReason::NoStatement,
            TokenRole::DebugOutput => LineReason::DebugOutput,
            TokenRole::Unreachable => LineReason::Unreachable,
        })
    }

    fn apply_to_branches(&self, coverage: &mut FileCoverage) {
        for branch in &mut coverage.branches {
            self.apply_to_condition(&mut branch.range, &mut branch.outcomes);
            // The other labels of the `switch` stand for the false outcome of a label.
            let first_token = self.stream.find_token(branch.range.start);
            if matches!(self.stream.get_text(first_token), "case" | "default") {
                branch.outcomes[1] = OutcomeStatus::Excluded;
            }
        }
        for decision in &mut coverage.decisions {
            self.apply_to_condition(&mut decision.range, &mut []);
            for condition in &mut decision.conditions {
                self.apply_to_condition(
                    &mut condition.range,
                    std::slice::from_mut(&mut condition.status),
                );
            }
        }
    }

    /// Also extends `range` from the name of a macro to its arguments.
    fn apply_to_condition(&self, range: &mut SourceRange, statuses: &mut [OutcomeStatus]) {
        let stream = self.stream;
        if self.markers.excludes_branches(range.start.line) {
            statuses.fill(OutcomeStatus::Excluded);
        }
        let index = stream.find_token(range.start);
        let Some(&role) = self.roles.get(index) else {
            return;
        };
        let mut is_optional = role != TokenRole::Ordinary;
        let is_one_token =
            stream.source_text().get_offset(range.end) <= stream.tokens()[index].end as usize;
        if is_one_token
            && stream.is_identifier(index)
            && stream.get_symbol(index + 1) == b'('
            && let Some(closing) = stream.find_closing_bracket(index + 1)
        {
            let name = stream.get_text(index);
            is_optional |= is_assertion_macro(name) || is_debug_output_macro(name);
            range.end = stream.get_range(closing).end;
        }
        for status in statuses {
            if is_optional && *status == OutcomeStatus::Uncovered {
                *status = OutcomeStatus::Excluded;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the numbers of the lines that have `status`.
    fn list_lines(text: &str, status: LineStatus) -> Vec<u32> {
        let lines = classify_unmapped_file("a.h", text).lines;
        let matching = lines.iter().filter(|line| line.status == status);
        matching.map(|line| line.number).collect()
    }

    #[test]
    fn template_in_include_guard_is_uncovered() {
        let text = "#ifndef A_H\n#define A_H\ntemplate <class T> T f(T a) {\n  // note\n  return a;\n}\n#endif\n";
        assert_eq!(list_lines(text, LineStatus::Uncovered), [3, 5]);
    }

    #[test]
    fn conditional_with_plain_function_is_not_compiled() {
        let text = "#ifdef GPU\nint f() {\n  return 1;\n}\n#endif\n#ifdef GPU\ntemplate <class T> void g() { h(); }\n#endif\n";
        assert_eq!(list_lines(text, LineStatus::NotCompiled), [2, 3, 4, 7]);
    }

    #[test]
    fn conditional_with_only_templates_is_uncovered() {
        let text = "#ifdef GPU\ntemplate <class T> void g() { h(); }\n#endif\n";
        assert_eq!(list_lines(text, LineStatus::Uncovered), [2]);
    }

    #[test]
    fn constexpr_function_needs_use_in_constant_expression() {
        let text = "constexpr int used() { return 1; }\nconstexpr int size() { return size(); }\n\
            static_assert(used() == 1);\nvoid f(V v) { const int n = v.size(); }\n";
        assert_eq!(list_lines(text, LineStatus::Uncovered), [2, 4]);
    }

    #[test]
    fn function_that_is_only_a_marker_is_excluded() {
        let text = "template <class T> T f() {\n  llvm_unreachable(\"no\");\n}\n";
        assert_eq!(list_lines(text, LineStatus::Excluded), [1, 2, 3]);
        assert_eq!(
            classify_unmapped_file("a.h", text)
                .compute_totals()
                .functions
                .total,
            0
        );
    }
}
