//! Reduces preprocessed C and C++ by declarations, balanced brackets and tokens.
//!
//! Each candidate needs a process of its own, and headers make that slow. The first passes
//! therefore keep only the declarations that the crashing code depends on.

mod dependencies;
mod edits;
mod schedule;
mod source_tester;

use std::sync::LazyLock;

use regex::Regex;
use schedule::SourceInput;
use source_tester::SourceTester;

use super::engine::run_engine;
use super::tester::{Conversion, decode_input};
use super::text::reduce_text;
use crate::source::c_syntax::{TokenEdit, TokenKind, TokenTree};
use crate::triage::error::Result;
use crate::triage::reduction::{
    Reducer, Reduction, ReductionContext, ReductionObserver, Trial, TrialOutcome,
};

/// Makes the rest of the file a system header, without changing its line numbers.
const SYSTEM_HEADER_MARKER: &str = "# 2 \"input\" 3\n";

pub struct SourceReducer;

impl Reducer for SourceReducer {
    fn reduce(
        &self,
        input: &[u8],
        context: ReductionContext,
        observer: &mut dyn ReductionObserver,
    ) -> Reduction {
        run_engine(context, observer, |engine| {
            let (source, conversion) = decode_input(input);
            let Some((text, trial)) = normalize_source(source, context, conversion)? else {
                return reduce_text(engine, input, context);
            };
            let source = SourceInput::new(text, &find_crash_lines(&trial.stderr));
            engine.run_to_fixpoint(source, &SourceTester::new(context, conversion, &trial))?;
            Ok(())
        })
    }
}

/// Removes comments and line markers. Returns the text and its run, if it is interesting.
fn normalize_source(
    source: String,
    context: ReductionContext,
    conversion: Conversion,
) -> Result<Option<(String, Trial)>> {
    let tree = TokenTree::new(source);
    let is_line_marker = |&index: &usize| {
        let directive = tree.get_text(index).trim_start_matches(['#', ' ']);
        tree.has_kind(index, TokenKind::Directive)
            && directive.starts_with(|first: char| first.is_ascii_digit())
    };
    let removals: Vec<_> = (0..tree.token_count())
        .filter(is_line_marker)
        .map(|index| TokenEdit::remove(index..index + 1))
        .collect();
    let (text, _) = tree.print_with_edits(&removals);
    // System headers rely on extensions that are errors in other files.
    let as_system_header = (!removals.is_empty()).then(|| format!("{SYSTEM_HEADER_MARKER}{text}"));
    for text in [text].into_iter().chain(as_system_header) {
        let trial = context.test.run_trial(&conversion.encode_text(&text))?;
        if trial.outcome == TrialOutcome::Interesting {
            return Ok(Some((text, trial)));
        }
    }
    Ok(None)
}

/// Lists the line numbers in clang's stack dump, such as that of `2.\ta.c:7:1: parsing body`.
fn find_crash_lines(stderr: &str) -> Vec<usize> {
    static LOCATION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^[0-9]+\.\t.*?:([0-9]+):[0-9]+").unwrap());
    LOCATION
        .captures_iter(stderr)
        .filter_map(|captures| captures[1].parse().ok())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::triage::reduce::mock::MockTool;

    #[test]
    fn expression_is_isolated_from_function() {
        let source = "# 1 \"a.c\"\nnamespace n { int f(int a, int b) { if (a) { return g(a, crash[b + 1]) * 2; } } }";
        let run = MockTool::new(|text| text.contains("crash[")).run_reducer(&SourceReducer, source);
        assert_eq!(run.get_result(), "crash[]\n");
    }

    #[test]
    fn unused_headers_cost_few_tests() {
        let mut source: String = (0..2000)
            .map(|index| format!("int unused{index}(int a);\n"))
            .collect();
        source.insert_str(
            source.len() / 2 + source[source.len() / 2..].find("int u").unwrap(),
            "typedef int T;\n",
        );
        source += "T crash;\n";
        let tool =
            MockTool::new(|text| text.contains("typedef int T;") && text.contains("T crash;"));
        let run = tool.run_reducer(&SourceReducer, source);
        assert_eq!(run.get_result(), "typedef int T;\nT crash;\n");
        assert_eq!(
            run.tested_inputs
                .iter()
                .filter(|text| text.contains("unused"))
                .count(),
            1
        );
    }

    #[test]
    fn valid_source_stays_free_of_errors() {
        let mut tool = MockTool::new(|text| text.contains("crash"));
        tool.is_valid = |text| text.contains("int crash;");
        assert_eq!(
            tool.run_reducer(&SourceReducer, "int a; int crash;")
                .get_result(),
            "int crash;\n"
        );
    }

    #[test]
    fn crash_lines_come_from_stack_dump() {
        let stderr = "a.c:1:2: warning\n1.\t<eof> parser at end of file\n2.\ta.c:70:15: parsing function body 'f'";
        assert_eq!(find_crash_lines(stderr), [70]);
    }
}
