//! Decides which outputs the build system would rebuild.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::graph::{BuildGraph, Edge, EdgeHistory, NodeId, Timestamp};

/// An output that is not up to date.
#[derive(Clone, Debug, PartialEq)]
pub struct OutdatedOutput {
    pub output: PathBuf,
    /// The input that causes it, for `InputModified` and `InputMissing`.
    pub input: Option<PathBuf>,
    pub reason: OutdatedReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutdatedReason {
    InputModified,
    InputMissing,
    NotBuilt,
    CommandChanged,
}

impl BuildGraph {
    /// Returns the outdated steps among those that `targets` and the build configuration depend
    /// on. The result is empty if `targets` are up to date.
    ///
    /// A step that runs in every build counts as up to date once it is newer than its inputs.
    pub fn find_outdated(&self, targets: &[&Path]) -> Result<Vec<OutdatedOutput>> {
        let nodes: Vec<NodeId> = self.collect_closure(targets).into_iter().collect();
        let times = nodes
            .par_iter()
            .map(|&node| Ok((node, read_modification_time(self.get_path(node))?)))
            .collect::<Result<_>>()?;
        let checker = EdgeChecker { graph: self, times };
        let mut outdated = Vec::new();
        for node in nodes {
            if let Some(edge) = self.get_producer(node) {
                outdated.extend(checker.check_output(node, edge));
            }
        }
        Ok(outdated)
    }
}

/// Returns `None` if `path` does not exist.
pub(super) fn read_modification_time(path: &Path) -> Result<Option<Timestamp>> {
    match path.metadata() {
        Ok(metadata) => {
            let nanoseconds = metadata.mtime().saturating_mul(1_000_000_000);
            Ok(Some(nanoseconds.saturating_add(metadata.mtime_nsec())))
        }
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(error).with_context(|| format!("failed to stat {}", path.display())),
    }
}

struct EdgeChecker<'a> {
    graph: &'a BuildGraph,
    times: FxHashMap<NodeId, Option<Timestamp>>,
}

impl EdgeChecker<'_> {
    fn check_output(&self, output: NodeId, edge: &Edge) -> Vec<OutdatedOutput> {
        let describe = |input: Option<NodeId>, reason| OutdatedOutput {
            output: self.graph.get_path(output).into(),
            input: input.map(|input| self.graph.get_path(input).into()),
            reason,
        };
        let built_at = match (edge.history, self.times[&output]) {
            (EdgeHistory::Phony, _) => return Vec::new(),
            // ninja logs time 0 for a command that creates no file, and runs it in every build.
            (EdgeHistory::Built { time: 0, .. }, None) => return Vec::new(),
            (EdgeHistory::CommandChanged, _) => {
                return vec![describe(None, OutdatedReason::CommandChanged)];
            }
            (EdgeHistory::NotBuilt, _) | (EdgeHistory::Unrecorded, None) => {
                return vec![describe(None, OutdatedReason::NotBuilt)];
            }
            (EdgeHistory::Unrecorded, Some(modified)) => modified,
            (EdgeHistory::Built { time, is_restat }, Some(modified)) if !is_restat => {
                time.min(modified)
            }
            (EdgeHistory::Built { time, .. }, _) => time,
        };

        let mut outdated = Vec::new();
        let mut pending: Vec<NodeId> = edge.iter_inputs().collect();
        let mut visited_aliases = FxHashSet::default();
        while let Some(input) = pending.pop() {
            let producer = self.graph.get_producer(input);
            if let Some(alias) = producer.filter(|edge| edge.is_phony())
                && visited_aliases.insert(input)
            {
                pending.extend(alias.iter_inputs());
            }
            let reason = match self.get_input_time(input, producer) {
                Some(modified) if modified > built_at => OutdatedReason::InputModified,
                None if producer.is_none() => OutdatedReason::InputMissing,
                _ => continue,
            };
            // A version header depends on files in `.git`, which a commit touches.
            if !self.graph.get_path(input).iter().any(|part| part == ".git") {
                outdated.push(describe(Some(input), reason));
            }
        }
        outdated
    }

    /// An intermediate file may have been deleted to save space; its logged time then applies.
    fn get_input_time(&self, input: NodeId, producer: Option<&Edge>) -> Option<Timestamp> {
        match (self.times[&input], producer.map(|edge| edge.history)) {
            (None, Some(EdgeHistory::Built { time, .. })) => Some(time),
            (modified, _) => modified,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the reasons for an edge with one input. Each time is `None` for a missing file.
    fn check_edge(
        history: EdgeHistory,
        output_time: Option<Timestamp>,
        input_time: Option<Timestamp>,
    ) -> Vec<OutdatedReason> {
        let mut graph = BuildGraph::default();
        let output = graph.intern_path(Path::new("/"), b"a.o");
        let input = graph.intern_path(Path::new("/"), b"a.c");
        let edge = Edge {
            outputs: vec![output],
            declared_inputs: vec![input],
            discovered_inputs: None,
            history,
            flags_hash: None,
        };
        let checker = EdgeChecker {
            graph: &graph,
            times: FxHashMap::from_iter([(output, output_time), (input, input_time)]),
        };
        let outdated = checker.check_output(output, &edge);
        outdated.iter().map(|entry| entry.reason).collect()
    }

    fn create_history(time: Timestamp, is_restat: bool) -> EdgeHistory {
        EdgeHistory::Built { time, is_restat }
    }

    #[test]
    fn output_as_old_as_input_is_current() {
        assert_eq!(check_edge(EdgeHistory::Unrecorded, Some(5), Some(5)), []);
    }

    #[test]
    fn newer_input_outdates_output() {
        let reasons = check_edge(EdgeHistory::Unrecorded, Some(5), Some(6));
        assert_eq!(reasons, [OutdatedReason::InputModified]);
    }

    #[test]
    fn touched_output_keeps_its_logged_time() {
        let reasons = check_edge(create_history(5, false), Some(9), Some(6));
        assert_eq!(reasons, [OutdatedReason::InputModified]);
    }

    #[test]
    fn restat_output_may_be_older_than_input() {
        assert_eq!(check_edge(create_history(6, true), Some(1), Some(6)), []);
    }

    #[test]
    fn deleted_input_outdates_output() {
        let reasons = check_edge(create_history(5, false), Some(5), None);
        assert_eq!(reasons, [OutdatedReason::InputMissing]);
    }

    #[test]
    fn command_without_output_file_is_current() {
        assert_eq!(check_edge(create_history(0, false), None, Some(6)), []);
    }
}
