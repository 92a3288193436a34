//! The order of the C and C++ passes, and the part of the source to which each applies.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::rc::Rc;

use super::dependencies::DependencyGraph;
use super::edits::{self, Change};
use crate::source::c_syntax::{TokenTree, split_statements};
use crate::triage::reduce::candidate::{Candidate, Edit, Reducible, ReductionPass};

/// Above this size, most of the source is assumed to come from headers.
const SMALL_TOKEN_COUNT: usize = 1000;
/// The number of tokens at the end of a large source that are reduced before its headers.
const TAIL_TOKEN_COUNT: usize = 400;
/// The number of tokens on each side of an edit that are part of its key.
const CONTEXT_TOKEN_COUNT: usize = 2;

type ListChanges = fn(&TokenTree, Range<usize>) -> Vec<Change>;

const DETAIL_PASSES: [(&str, ListChanges); 5] = [
    ("remove statements", remove_statements),
    ("simplify expressions", edits::simplify_expressions),
    ("remove parameters", edits::remove_parameters),
    ("simplify brackets", edits::simplify_brackets),
    ("remove tokens", edits::remove_groups),
];

pub struct SourceInput {
    graph: DependencyGraph,
    current: Candidate,
    /// The names of the declarations in which the compiler crashes.
    crash_names: Rc<[String]>,
}

impl SourceInput {
    pub fn new(source: String, crash_lines: &[usize]) -> Self {
        let mut input = Self::with_crash_names(source, Rc::default());
        let graph = &input.graph;
        let mut crash_names = Vec::new();
        for &line in crash_lines {
            let lines = graph.tree().source().split_inclusive('\n');
            let next_token = graph
                .tree()
                .find_token(lines.take(line).map(str::len).sum());
            if let Some(declaration) = graph
                .declarations()
                .iter()
                .rfind(|declaration| declaration.range.start < next_token)
            {
                crash_names.extend(graph.list_names(declaration).map(String::from));
            }
        }
        input.crash_names = crash_names.into();
        input
    }

    fn with_crash_names(source: String, crash_names: Rc<[String]>) -> Self {
        let tree = TokenTree::new(source);
        let current = Candidate::new(tree.source().into(), tree.token_count());
        Self {
            graph: DependencyGraph::new(tree),
            current,
            crash_names,
        }
    }

    fn list_crashing_declarations(&self) -> Vec<usize> {
        self.crash_names
            .iter()
            .flat_map(|name| self.graph.find_declarations(name))
            .copied()
            .collect()
    }

    fn print_candidate(&self, mut change: Change) -> Candidate {
        change.sort_by_key(|edit| edit.range.start);
        let (text, token_count) = self.graph.tree().print_with_edits(&change);
        Candidate::new(text, token_count)
    }

    /// Keeps the crashing declarations and the last 0, 1, 4, 16, ... others, with their dependencies.
    fn keep_dependencies(&self) -> Vec<Edit<'_>> {
        let declaration_count = self.graph.declarations().len();
        let tail_lengths = std::iter::successors(Some(0), |length| Some(1.max(length * 4)));
        let mut edits: Vec<Edit> = Vec::new();
        for tail_length in tail_lengths.take_while(|&length| length < declaration_count) {
            for keeps_unnamed in [false, true] {
                edits.push(Box::new(move || {
                    let mut roots = self.list_crashing_declarations();
                    roots.extend(declaration_count - tail_length..declaration_count);
                    Some(self.print_candidate(self.graph.remove_unreachable(
                        &roots,
                        &[],
                        keeps_unnamed,
                    )))
                }));
            }
        }
        edits
    }

    /// Returns the last top-level declarations, which usually follow all headers.
    fn find_tail(&self) -> Range<usize> {
        let token_count = self.graph.tree().token_count();
        let starts = self
            .graph
            .declarations()
            .iter()
            .map(|declaration| declaration.range.start);
        let last_start = starts.clone().next_back().unwrap_or(0);
        starts
            .into_iter()
            .find(|start| token_count - start <= TAIL_TOKEN_COUNT)
            .unwrap_or(last_start)..token_count
    }

    /// Creates the edits for `changes`. Each also removes the declarations that only the changed
    /// tokens depended on, if `removes_dependencies`.
    fn create_edits(&self, changes: Vec<Change>, removes_dependencies: bool) -> Vec<Edit<'_>> {
        let mut roots = self.list_crashing_declarations();
        if removes_dependencies {
            roots.extend(self.graph.list_unreferenced());
            roots.extend(self.graph.declarations().len().checked_sub(1));
        }
        let roots: Rc<[usize]> = roots.into();
        let create_edit = |change: Change| -> Edit {
            let roots = roots.clone();
            Box::new(move || {
                let key = self.compute_edit_key(&change, removes_dependencies);
                let mut all_edits = change.clone();
                if removes_dependencies {
                    all_edits.extend(self.graph.remove_unreachable(&roots, &change, true));
                }
                Some(self.print_candidate(all_edits).with_edit_key(key))
            })
        };
        changes.into_iter().map(create_edit).collect()
    }

    /// Hashes the tokens in and around `change`, and how often each of its names occurs. A failed
    /// edit is thus retried only after a nearby change, or after one of its names has lost a use.
    fn compute_edit_key(&self, change: &Change, removes_dependencies: bool) -> u64 {
        let tree = self.graph.tree();
        let mut hasher = DefaultHasher::new();
        removes_dependencies.hash(&mut hasher);
        for edit in change {
            (edit.replacement, edit.range.len()).hash(&mut hasher);
            for index in edit.range.start.saturating_sub(CONTEXT_TOKEN_COUNT)
                ..edit.range.end + CONTEXT_TOKEN_COUNT
            {
                let text = tree.get_text(index);
                let occurrence_count = edit
                    .range
                    .contains(&index)
                    .then(|| self.graph.count_occurrences(text));
                (text, occurrence_count).hash(&mut hasher);
            }
        }
        hasher.finish()
    }
}

/// Removes chunks of statements, one nesting level after the other.
fn remove_statements(tree: &TokenTree, range: Range<usize>) -> Vec<Change> {
    edits::list_statement_levels(tree, range)
        .iter()
        .flat_map(|level| edits::remove_chunks(level))
        .collect()
}

fn remove_function_bodies(tree: &TokenTree, range: Range<usize>) -> Vec<Change> {
    edits::remove_chunks(&edits::list_function_bodies(tree, range))
}

/// Removes the top-level statements that contain no declaration, such as empty namespaces.
fn remove_empty_namespaces(graph: &DependencyGraph) -> Vec<Change> {
    let mut statements = split_statements(graph.tree(), 0..graph.tree().token_count());
    statements.retain(|statement| {
        let index = graph
            .declarations()
            .partition_point(|declaration| declaration.range.start < statement.start);
        graph
            .declarations()
            .get(index)
            .is_none_or(|declaration| declaration.range.start >= statement.end)
    });
    edits::remove_chunks(&statements)
}

impl Reducible for SourceInput {
    const UNIT_NAME: &'static str = "tokens";

    fn get_current(&self) -> &Candidate {
        &self.current
    }

    fn get_size(&self) -> usize {
        self.current.unit_count()
    }

    fn list_passes(&self) -> Vec<ReductionPass<'_>> {
        let is_large = self.get_size() > SMALL_TOKEN_COUNT;
        let create_pass = |name, list_changes: ListChanges, is_for_tail: bool| {
            ReductionPass::new(name, move || {
                let range = if is_for_tail {
                    self.find_tail()
                } else {
                    0..self.get_size()
                };
                self.create_edits(list_changes(self.graph.tree(), range), is_for_tail)
            })
        };
        let mut passes = vec![
            ReductionPass::new("keep dependencies", || self.keep_dependencies()),
            ReductionPass::new("remove empty namespaces", || {
                self.create_edits(remove_empty_namespaces(&self.graph), false)
            }),
        ];
        for (name, list_changes) in &DETAIL_PASSES[..2] {
            passes.push(create_pass(*name, *list_changes, true).enable_if(is_large));
        }
        passes.push(
            create_pass("remove function bodies", remove_function_bodies, false)
                .enable_if(is_large),
        );
        for (name, list_changes) in DETAIL_PASSES {
            passes.push(create_pass(name, list_changes, false));
        }
        passes
    }

    fn parse_candidate(&self, text: &str) -> Option<Self> {
        Some(Self::with_crash_names(
            text.into(),
            self.crash_names.clone(),
        ))
    }
}
