//! The lines of one file while the rules change them.

use std::ops::RangeInclusive;

use crate::coverage::model::{LineCoverage, LineReason, LineStatus, TestSetId};
use crate::source::token_stream::TokenStream;

/// Has an entry for each line of the text, indexed by line number.
pub struct LineTable(Vec<Option<LineCoverage>>);

impl LineTable {
    /// Drops the lines that have no token, such as comments. No line may exceed the text.
    pub fn new(lines: &[LineCoverage], stream: &TokenStream) -> Self {
        let mut entries = vec![None; stream.source_text().get_line_count() as usize + 1];
        for line in lines {
            if !stream.get_line_tokens(line.number).is_empty() {
                entries[line.number as usize] = Some(*line);
            }
        }
        Self(entries)
    }

    pub fn get_mut(&mut self, number: u32) -> Option<&mut LineCoverage> {
        self.0.get_mut(number as usize)?.as_mut()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut LineCoverage> {
        self.0.iter_mut().flatten()
    }

    pub fn has_entry_in(&self, numbers: RangeInclusive<u32>) -> bool {
        numbers
            .into_iter()
            .any(|number| matches!(self.0.get(number as usize), Some(Some(_))))
    }

    /// Adds an entry for each line in `numbers` that has none and has a token outside directives.
    pub fn add_missing_lines(
        &mut self,
        stream: &TokenStream,
        numbers: RangeInclusive<u32>,
        status: LineStatus,
        reason: Option<LineReason>,
    ) {
        let last_number = (*numbers.end()).min(self.0.len() as u32 - 1);
        for number in *numbers.start()..=last_number {
            let tokens = &stream.tokens()[stream.get_line_tokens(number)];
            if tokens.first().is_some_and(|token| !token.is_in_directive) {
                self.0[number as usize].get_or_insert(LineCoverage {
                    number,
                    count: 0,
                    tests: TestSetId::EMPTY,
                    status,
                    reason,
                });
            }
        }
    }

    pub fn into_lines(self) -> Vec<LineCoverage> {
        self.0.into_iter().flatten().collect()
    }
}
