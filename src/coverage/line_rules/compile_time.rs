//! Finds the `constexpr` functions that are used only in constant expressions.

use std::ops::RangeInclusive;

use rustc_hash::FxHashSet;

use crate::coverage::model::{FileCoverage, LineReason, LineStatus};
use crate::source::definitions::FunctionDefinition;
use crate::source::token_stream::TokenStream;

/// A `constexpr` function for which the compiler emitted no code.
struct Candidate {
    name: String,
    lines: RangeInclusive<u32>,
}

/// What one file contributes to the decision, which needs all files.
#[derive(Default)]
pub struct ConstantEvaluation {
    candidates: Vec<Candidate>,
    /// The names that the file calls in constant expressions.
    callees: FxHashSet<String>,
}

impl ConstantEvaluation {
    /// `emitted_lines` has the first line of each function with counters, sorted.
    pub fn new(
        stream: &TokenStream,
        definitions: &[FunctionDefinition],
        emitted_lines: &[u32],
    ) -> Self {
        let mut evaluation = Self::default();
        let mut previous_end = 0;
        for definition in definitions {
            let (start, end) = definition.body.clone().into_inner();
            evaluation.add_callees(stream, previous_end..=start, Context::Declarations);
            previous_end = end;
            if !definition.is_constexpr(stream) {
                evaluation.add_callees(stream, start..=end, Context::Statements);
                continue;
            }
            let name = stream.get_text(definition.name);
            evaluation.add_callees(stream, start..=end, Context::ConstexprBody { name });
            let lines = definition.get_body_lines(stream);
            let next_emitted = emitted_lines.partition_point(|line| line < lines.start());
            if emitted_lines
                .get(next_emitted)
                .is_none_or(|line| line > lines.end())
            {
                evaluation.candidates.push(Candidate {
                    name: name.to_owned(),
                    lines,
                });
            }
        }
        evaluation.add_callees(
            stream,
            previous_end..=stream.tokens().len(),
            Context::Declarations,
        );
        evaluation
    }

    fn add_callees(
        &mut self,
        stream: &TokenStream,
        tokens: RangeInclusive<usize>,
        context: Context,
    ) {
        // Whether the rest of the statement is a constant expression, or will be after `=`.
        let (mut is_constant, mut is_constant_declaration) = (false, false);
        let mut has_constexpr_keyword = false;
        for index in tokens {
            let is_file_scope = context == Context::Declarations;
            match stream.get_symbol(index) {
                b';' => {
                    (is_constant, is_constant_declaration, has_constexpr_keyword) =
                        (false, false, false)
                }
                b'=' => is_constant |= is_constant_declaration || is_file_scope,
                b'{' if has_constexpr_keyword => is_constant = true,
                b'{' if !is_constant => is_constant_declaration = false,
                _ => {}
            }
            if !stream.is_identifier(index) {
                continue;
            }
            let name = stream.get_text(index);
            match name {
                "static_assert" | "_Static_assert" => {
                    (is_constant, has_constexpr_keyword) = (true, true)
                }
                "constexpr" | "constinit" => {
                    (is_constant_declaration, has_constexpr_keyword) = (true, true)
                }
                "const" | "enum" | "using" | "static" => is_constant_declaration = true,
                _ if matches!(stream.get_symbol(index + 1), b'(' | b'<' | b'{') => {
                    let is_member = matches!(stream.get_previous_text(index), "." | "->");
                    let is_callee = match context {
                        Context::ConstexprBody { name: own_name } => name != own_name,
                        _ if is_constant => has_constexpr_keyword || !is_member,
                        _ => is_constant_operand(stream, index),
                    };
                    if is_callee && !self.callees.contains(name) {
                        self.callees.insert(name.to_owned());
                    }
                }
                // The type of a `constexpr` variable, whose constructor is called.
                _ if stream.get_previous_text(index) == "constexpr"
                    && stream.is_identifier(index + 1) =>
                {
                    self.callees.insert(name.to_owned());
                }
                _ => {}
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Context<'a> {
    Declarations,
    Statements,
    ConstexprBody { name: &'a str },
}

/// Returns whether the call at `name` is a `case` value, an array bound, a template argument, or
/// the operand of `if constexpr`, `alignas`, `noexcept` or `requires`.
fn is_constant_operand(stream: &TokenStream, name: usize) -> bool {
    let mut start = name;
    while stream.get_previous_text(start) == "::" && stream.is_identifier(start.wrapping_sub(2)) {
        start -= 2;
    }
    if stream.get_previous_text(start) == "!" {
        start -= 1;
    }
    match stream.get_previous_text(start) {
        "case" | "requires" | "[" => true,
        "(" => matches!(
            stream.get_previous_text(start - 1),
            "constexpr" | "alignas" | "noexcept" | "requires"
        ),
        "<" | "," => stream.get_symbol(stream.skip_group(name + 1)) == b'>',
        _ => false,
    }
}

/// Excludes each candidate that some file calls in a constant expression.
pub fn exclude_compile_time_functions<'a>(
    files: impl IntoIterator<Item = (&'a mut FileCoverage, &'a ConstantEvaluation)>,
) {
    let files: Vec<_> = files.into_iter().collect();
    let callees: FxHashSet<&str> = files
        .iter()
        .flat_map(|(_, evaluation)| &evaluation.callees)
        .map(String::as_str)
        .collect();
    for (coverage, evaluation) in files {
        let excluded_lines: Vec<_> = evaluation
            .candidates
            .iter()
            .filter(|candidate| callees.contains(candidate.name.as_str()))
            .map(|candidate| &candidate.lines)
            .collect();
        if excluded_lines.is_empty() {
            continue;
        }
        let is_excluded = |number: u32| {
            let index = excluded_lines.partition_point(|lines| *lines.end() < number);
            excluded_lines
                .get(index)
                .is_some_and(|lines| lines.contains(&number))
        };
        for line in &mut coverage.lines {
            if line.status == LineStatus::Uncovered && is_excluded(line.number) {
                line.status = LineStatus::Excluded;
                line.reason = Some(LineReason::CompileTimeOnly);
            }
        }
        for function in &mut coverage.functions {
            function.is_excluded |= is_excluded(function.range.start.line);
        }
    }
}
