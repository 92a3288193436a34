//! Computes a count for each line from overlapping regions, as llvm-cov does.

use std::cmp::Reverse;
use std::ops::Range;

use super::function::{CounterValue, LlvmCovVersion};
use crate::coverage::model::TestSetId;
use crate::llvm::covmap::{Region, RegionKind};
use crate::source::position::{Position, SourceRange};

/// Of the regions with one range, only those of the lowest kind count.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SpanKind {
    Code,
    Expansion,
    Skipped,
    Gap,
}

pub struct CountedRegion {
    range: SourceRange,
    kind: SpanKind,
    pub count: u64,
    pub tests: TestSetId,
    pub is_raced: bool,
    /// Whether the compiler has proved that it never executes.
    pub is_dead: bool,
}

impl CountedRegion {
    /// `region` must not be a branch.
    pub fn new(region: &Region, count: u64) -> Self {
        Self {
            range: region.range,
            kind: match region.kind {
                RegionKind::Code | RegionKind::Branch { .. } => SpanKind::Code,
                RegionKind::Expansion { .. } => SpanKind::Expansion,
                RegionKind::Skipped => SpanKind::Skipped,
                RegionKind::Gap => SpanKind::Gap,
            },
            count,
            tests: TestSetId::EMPTY,
            is_raced: false,
            is_dead: false,
        }
    }

    pub fn from_range(range: SourceRange, kind: RegionKind) -> Self {
        let region = Region {
            kind,
            file_id: 0,
            range,
            counter_index: 0,
        };
        Self::new(&region, 0)
    }

    pub fn set_value(&mut self, value: CounterValue) {
        self.count = value.count;
        self.tests = value.tests;
        self.is_raced = value.is_raced;
    }

    pub fn is_gap(&self) -> bool {
        self.kind == SpanKind::Gap
    }
}

/// The regions that have one range, with the sum of their counts.
struct Span {
    range: SourceRange,
    kind: SpanKind,
    count: u64,
    regions: Range<usize>,
}

#[derive(Clone, Copy)]
struct OpenSpan {
    index: usize,
    end: Position,
}

/// A position from which the count of a span applies, up to the next segment.
struct Segment {
    line: u32,
    /// `None` if no count applies.
    span: Option<u32>,
    is_region_entry: bool,
    /// llvm-cov omits a segment that repeats the previous count. It is kept for its tests.
    is_redundant: bool,
}

impl Segment {
    fn get_span(&self) -> Option<usize> {
        self.span.map(|span| span as usize)
    }
}

pub struct EvaluatedLine<'a> {
    pub number: u32,
    pub count: u64,
    evaluator: &'a LineEvaluator,
    spans: &'a [usize],
}

impl EvaluatedLine<'_> {
    pub fn has_several_spans(&self) -> bool {
        self.spans.len() > 1
    }

    /// Ignores the span that continues from the previous line, if another starts by `first_token`.
    pub fn drop_wrapped_span(&mut self, first_token: Position) {
        let spans = &self.evaluator.spans;
        let line_start = Position::new(self.number, 0);
        if let [wrapped, rest @ ..] = self.spans
            && spans[*wrapped].range.start < line_start
            && rest
                .iter()
                .any(|&span| (line_start..=first_token).contains(&spans[span].range.start))
        {
            self.spans = rest;
            self.count = rest
                .iter()
                .map(|&span| spans[span].count)
                .max()
                .unwrap_or(0);
        }
    }

    /// Returns the regions that the count was taken from.
    pub fn list_regions(&self) -> impl Iterator<Item = &CountedRegion> {
        let LineEvaluator { regions, spans, .. } = self.evaluator;
        self.spans
            .iter()
            .flat_map(|&span| &regions[spans[span].regions.clone()])
    }
}

/// Keeps its buffers between calls.
#[derive(Default)]
pub struct LineEvaluator {
    regions: Vec<CountedRegion>,
    spans: Vec<Span>,
    segments: Vec<Segment>,
    open_spans: Vec<OpenSpan>,
    /// Whether one of `open_spans` ends after one that was opened before it.
    has_overlap: bool,
    /// The count of the last segment, unless that is a region entry.
    repeatable_count: Option<Option<u64>>,
    line_spans: Vec<usize>,
}

impl LineEvaluator {
    pub fn add_region(&mut self, region: CountedRegion) {
        self.regions.push(region);
    }

    /// Calls `visit` for each line that has a count, in order, and then removes all regions.
    pub fn for_each_line(&mut self, version: LlvmCovVersion, mut visit: impl FnMut(EvaluatedLine)) {
        self.merge_regions();
        self.build_segments();

        let mut line_spans = std::mem::take(&mut self.line_spans);
        let mut report = |number: u32, spans: &[usize]| {
            let counts = spans.iter().map(|&span| self.spans[span].count);
            visit(EvaluatedLine {
                number,
                count: counts.max().unwrap_or(0),
                evaluator: self,
                spans,
            });
        };
        let mut wrapped_span = None;
        let mut next_line = 0;
        for segments in self.segments.chunk_by(|a, b| a.line == b.line) {
            let line = segments[0].line;
            line_spans.clear();
            if let Some(span) = wrapped_span {
                line_spans.push(span);
                for number in next_line..line {
                    report(number, &line_spans);
                }
            }
            let mut has_entry = false;
            for segment in segments.iter().filter(|segment| segment.is_region_entry) {
                if let Some(span) = segment.get_span() {
                    has_entry = true;
                    if self.spans[span].kind != SpanKind::Gap {
                        line_spans.push(span);
                    }
                }
            }
            let starts_skipped = segments
                .iter()
                .find(|segment| !segment.is_redundant)
                .is_some_and(|first| first.is_region_entry && first.span.is_none());
            if !starts_skipped && !line_spans.is_empty()
                || has_entry && version.counts_line_after_skipped_region()
            {
                report(line, &line_spans);
            }
            wrapped_span = segments[segments.len() - 1].get_span();
            next_line = line + 1;
        }
        self.line_spans = line_spans;
        self.regions.clear();
    }

    fn merge_regions(&mut self) {
        // The regions of each function are nearly sorted, which the stable sort exploits.
        self.regions
            .sort_by_key(|region| (region.range.start, Reverse(region.range.end), region.kind));
        self.spans.clear();
        self.spans.reserve(self.regions.len());
        let mut start = 0;
        for group in self.regions.chunk_by(|a, b| a.range == b.range) {
            let CountedRegion { range, kind, .. } = group[0];
            let members = &group[..group.partition_point(|region| region.kind == kind)];
            self.spans.push(Span {
                range,
                kind,
                count: members
                    .iter()
                    .fold(0, |sum, region| region.count.wrapping_add(sum)),
                regions: start..start + members.len(),
            });
            start += group.len();
        }
    }

    fn build_segments(&mut self) {
        self.segments.clear();
        self.segments.reserve(2 * self.spans.len());
        self.repeatable_count = None;
        for index in 0..self.spans.len() {
            let Span { range, kind, .. } = self.spans[index];
            self.close_spans(range.start);
            let next_start = self.spans.get(index + 1).map(|next| next.range.start);
            let is_region_entry = kind != SpanKind::Gap;
            let enclosing_span = self.get_innermost_span();
            if range.start != range.end {
                // Of the spans that start together, the innermost makes the segment.
                if next_start != Some(range.start) {
                    self.add_segment(range.start, Some(index), is_region_entry);
                }
                self.open_span(index, range.end);
            } else if next_start.is_none() || kind == SpanKind::Skipped {
                self.add_segment(range.start, None, is_region_entry);
                if enclosing_span.is_some() {
                    self.add_segment(range.start, enclosing_span, false);
                }
            } else {
                self.add_segment(range.start, enclosing_span.or(Some(index)), is_region_entry);
            }
        }
        self.close_spans(Position::new(u32::MAX, u32::MAX));
    }

    fn get_innermost_span(&self) -> Option<usize> {
        self.open_spans.last().map(|span| span.index)
    }

    fn open_span(&mut self, index: usize, end: Position) {
        self.has_overlap |= self.open_spans.last().is_some_and(|outer| outer.end < end);
        self.open_spans.push(OpenSpan { index, end });
    }

    /// Closes the spans that end at or before `limit`. Where one ends, the next to end resumes.
    #[inline(always)]
    fn close_spans(&mut self, limit: Position) {
        if self.has_overlap {
            self.move_closed_spans_to_top(limit);
        }
        while let Some(OpenSpan { end, .. }) = self.open_spans.pop_if(|span| span.end <= limit) {
            let next_span = self.open_spans.last();
            if next_span.is_none_or(|next| next.end != end) && end != limit {
                self.add_segment(end, self.get_innermost_span(), false);
            }
        }
    }

    /// Orders the spans that end at or before `limit` as if they were nested in all others.
    #[cold]
    fn move_closed_spans_to_top(&mut self, limit: Position) {
        self.open_spans
            .sort_by_key(|span| (span.end <= limit).then_some(Reverse(span.end)));
        let open_count = self.open_spans.partition_point(|span| span.end > limit);
        self.has_overlap =
            !self.open_spans[..open_count].is_sorted_by_key(|span| Reverse(span.end));
    }

    #[inline(always)]
    fn add_segment(&mut self, position: Position, span: Option<usize>, is_region_entry: bool) {
        let counted_span = span.filter(|&span| self.spans[span].kind != SpanKind::Skipped);
        let count = counted_span.map(|span| self.spans[span].count);
        self.segments.push(Segment {
            line: position.line,
            span: counted_span.map(|span| span as u32),
            is_region_entry,
            is_redundant: span.is_some()
                && !is_region_entry
                && self.repeatable_count == Some(count),
        });
        self.repeatable_count = (!is_region_entry).then_some(count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Takes the first line, the last line and the count of each region.
    fn evaluate_counts(regions: &[(u32, u32, u64)]) -> Vec<u64> {
        let mut evaluator = LineEvaluator::default();
        for &(first_line, last_line, count) in regions {
            let range = SourceRange::new((first_line, 1), (last_line, 9));
            let mut region = CountedRegion::from_range(range, RegionKind::Code);
            region.count = count;
            evaluator.add_region(region);
        }
        let mut counts = Vec::new();
        evaluator.for_each_line(LlvmCovVersion::LATEST, |line| counts.push(line.count));
        counts
    }

    #[test]
    fn enclosing_region_resumes_after_nested_region() {
        assert_eq!(evaluate_counts(&[(1, 5, 1), (2, 3, 7)]), [1, 7, 7, 1, 1]);
    }

    #[test]
    fn overlapping_region_continues_after_earlier_region() {
        assert_eq!(
            evaluate_counts(&[(1, 7, 1), (2, 4, 2), (3, 5, 7)]),
            [1, 2, 7, 7, 7, 1, 1]
        );
    }
}
