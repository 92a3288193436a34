//! The order of the text passes, and the sizes at which each applies.

use super::analysis::TextAnalysis;
use super::{bracket_edits, line_edits};
use crate::triage::reduce::candidate::{Candidate, Reducible, ReductionPass, list_chunk_lengths};

/// Up to these sizes, edits of single statements and edits inside lines are tried.
const SMALL_LINE_COUNT: usize = 150;
const SMALL_BYTE_COUNT: usize = 3000;
/// Up to this many lines, edits inside lines are tried at any byte count.
const TINY_LINE_COUNT: usize = 20;
/// A sorted pass keeps all its candidates in memory, so it needs an input of at most this size.
const MAX_SORTED_BYTE_COUNT: usize = 10_000;

pub struct TextInput {
    analysis: TextAnalysis,
    /// Nesting depth alone can cause a stack overflow, and then single lines do not matter.
    is_stack_overflow: bool,
}

impl TextInput {
    pub fn new(text: &str, is_stack_overflow: bool) -> Self {
        Self {
            analysis: TextAnalysis::new(text),
            is_stack_overflow,
        }
    }
}

impl Reducible for TextInput {
    const UNIT_NAME: &'static str = "lines";

    fn get_current(&self) -> &Candidate {
        self.analysis.current()
    }

    fn get_size(&self) -> usize {
        self.analysis.line_count()
    }

    fn list_passes(&self) -> Vec<ReductionPass<'_>> {
        let analysis = &self.analysis;
        let line_count = analysis.line_count();
        let byte_count = analysis.text().len();
        let statement_count = if self.is_stack_overflow { 8 } else { 2000 };
        let mut passes = vec![
            ReductionPass::new("normalize layout", || {
                line_edits::normalize_layout(analysis)
            }),
            ReductionPass::new("truncate", || line_edits::truncate_text(analysis)),
            ReductionPass::new("remove statements", move || {
                line_edits::remove_compound_statements(analysis, statement_count)
            }),
        ];
        for length in list_chunk_lengths(line_count) {
            let pass = ReductionPass::new("remove lines", move || {
                line_edits::remove_chunks(analysis, length)
            });
            passes.push(pass.enable_if(!self.is_stack_overflow || length * 256 >= line_count));
        }
        let statement_pass = ReductionPass::new("unwrap statements and replace values", || {
            let mut edits = line_edits::unwrap_statements(analysis);
            edits.extend(line_edits::replace_values(analysis));
            edits
        });
        passes.push(statement_pass.enable_if(line_count <= SMALL_LINE_COUNT));
        let includes_details = !self.is_stack_overflow || byte_count <= SMALL_BYTE_COUNT;
        let bracket_pass = ReductionPass::new("remove brackets and words", move || {
            bracket_edits::remove_brackets_and_words(analysis.text(), includes_details)
        });
        passes.push(
            bracket_pass.enable_if(byte_count <= SMALL_BYTE_COUNT || line_count <= TINY_LINE_COUNT),
        );
        let is_sorted = line_count <= SMALL_LINE_COUNT && byte_count <= MAX_SORTED_BYTE_COUNT;
        passes
            .into_iter()
            .map(|pass| pass.sort_if(is_sorted))
            .collect()
    }

    fn parse_candidate(&self, text: &str) -> Option<Self> {
        Some(Self::new(text, self.is_stack_overflow))
    }
}
