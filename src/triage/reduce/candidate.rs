//! The interface between the engine and a representation of the input.

use std::cmp::Ordering;
use std::ops::Range;

/// An input to test. Candidates are ordered by preference: the least is the best.
#[derive(Clone, Debug)]
pub struct Candidate {
    text: String,
    /// The number of operations, instructions or tokens. It is 0 for plain text.
    unit_count: usize,
    /// Whether the candidate ranks after every candidate without a penalty.
    has_penalty: bool,
    /// See [`with_edit_key`](Self::with_edit_key).
    edit_key: Option<u64>,
}

impl Candidate {
    pub fn new(text: String, unit_count: usize) -> Self {
        Self {
            text,
            unit_count,
            has_penalty: false,
            edit_key: None,
        }
    }

    pub fn with_penalty(self, has_penalty: bool) -> Self {
        Self {
            has_penalty,
            ..self
        }
    }

    /// Returns a candidate of the same rank with another text.
    pub fn with_text(&self, text: String) -> Self {
        Self {
            text,
            edit_key: None,
            ..*self
        }
    }

    /// Identifies the candidate by its edit instead of by its text, so that an edit that failed is
    /// not retried after an unrelated part of the input has changed.
    pub fn with_edit_key(self, edit_key: u64) -> Self {
        Self {
            edit_key: Some(edit_key),
            ..self
        }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn unit_count(&self) -> usize {
        self.unit_count
    }

    pub fn has_penalty(&self) -> bool {
        self.has_penalty
    }

    pub fn edit_key(&self) -> Option<u64> {
        self.edit_key
    }

    fn get_sort_key(&self) -> (bool, usize, usize, &str) {
        (
            self.has_penalty,
            self.unit_count,
            self.text.len(),
            &self.text,
        )
    }
}

impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        self.get_sort_key().cmp(&other.get_sort_key())
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Candidate {}

/// Creates a candidate on demand, or returns `None` if the edit does not apply.
pub type Edit<'a> = Box<dyn Fn() -> Option<Candidate> + 'a>;

/// A lazily created list of edits of one kind.
pub struct ReductionPass<'a> {
    name: &'static str,
    create_edits: Box<dyn FnOnce() -> Vec<Edit<'a>> + 'a>,
    is_enabled: bool,
    is_sorted: bool,
}

impl<'a> ReductionPass<'a> {
    pub fn new(name: &'static str, create_edits: impl FnOnce() -> Vec<Edit<'a>> + 'a) -> Self {
        Self {
            name,
            create_edits: Box::new(create_edits),
            is_enabled: true,
            is_sorted: false,
        }
    }

    /// A disabled pass has no edits, but keeps its index in the schedule.
    pub fn enable_if(self, is_enabled: bool) -> Self {
        Self { is_enabled, ..self }
    }

    /// A sorted pass creates all its candidates at once, tests the smallest first, and restarts
    /// after each accepted one. Any other pass resumes at the index of the accepted edit.
    pub fn sort_if(self, is_sorted: bool) -> Self {
        Self { is_sorted, ..self }
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn is_sorted(&self) -> bool {
        self.is_sorted
    }

    pub fn into_edits(self) -> Vec<Edit<'a>> {
        if self.is_enabled {
            (self.create_edits)()
        } else {
            Vec::new()
        }
    }
}

/// A parsed input, with the passes that apply to it.
pub trait Reducible: Sized {
    /// The plural name of what [`Candidate::unit_count`] counts, for logs.
    const UNIT_NAME: &'static str;

    /// Returns the input. Only a candidate that is less than it is tested.
    fn get_current(&self) -> &Candidate;

    /// Returns the size by which the engine decides when to rerun the coarse passes.
    fn get_size(&self) -> usize;

    /// Lists the passes, coarse ones first.
    fn list_passes(&self) -> Vec<ReductionPass<'_>>;

    /// Parses an accepted candidate, with the options of `self`.
    fn parse_candidate(&self, text: &str) -> Option<Self>;
}

/// Lists the chunk lengths for delta debugging: half of `item_count`, a quarter, and so on to 1.
pub fn list_chunk_lengths(item_count: usize) -> Vec<usize> {
    let mut length = item_count.div_ceil(2).max(1);
    let mut lengths = vec![length];
    while length > 1 {
        length = length.div_ceil(2);
        lengths.push(length);
    }
    lengths
}

/// Splits `0..item_count` into chunks. The last comes first, because uses follow definitions.
pub fn list_chunks(item_count: usize, length: usize) -> impl Iterator<Item = Range<usize>> {
    (0..item_count)
        .step_by(length)
        .rev()
        .map(move |start| start..item_count.min(start + length))
}
