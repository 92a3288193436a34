//! The dependency graph of one build directory.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::sync::OnceLock;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::source::paths::{is_translation_unit, normalize_path_bytes};

/// A modification time in nanoseconds since the Unix epoch.
pub(super) type Timestamp = i64;

/// A file in the graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct NodeId(u32);

/// A build step.
#[derive(Default)]
pub(super) struct Edge {
    pub outputs: Vec<NodeId>,
    /// The inputs that the build rules declare. Order-only inputs are omitted.
    pub declared_inputs: Vec<NodeId>,
    /// The inputs that the command reported, such as headers. `None` if it reports none.
    pub discovered_inputs: Option<Vec<NodeId>>,
    pub history: EdgeHistory,
    pub flags_hash: Option<u64>,
}

/// What the build system recorded about the last execution of an edge.
#[derive(Clone, Copy, Default)]
pub(super) enum EdgeHistory {
    /// An alias for its inputs, with no command.
    Phony,
    /// Nothing is recorded, so only the modification times of the files apply.
    #[default]
    Unrecorded,
    /// The log has no execution that produced the current outputs.
    NotBuilt,
    CommandChanged,
    Built {
        time: Timestamp,
        /// The command may leave an unchanged output untouched.
        is_restat: bool,
    },
}

impl Edge {
    pub fn iter_inputs(&self) -> impl Iterator<Item = NodeId> {
        let discovered = self.discovered_inputs.iter().flatten();
        self.declared_inputs.iter().chain(discovered).copied()
    }

    pub fn is_phony(&self) -> bool {
        matches!(self.history, EdgeHistory::Phony)
    }
}

/// Files and build steps. All paths are absolute and lexically normalized.
#[derive(Default)]
pub struct BuildGraph {
    paths: IndexSet<OsString, FxBuildHasher>,
    edges: Vec<Edge>,
    /// The index in `edges` of the step that writes each output.
    producers: FxHashMap<NodeId, usize>,
    /// For each node, the indices in `edges` of the steps that read it. Computed on first use.
    consumers: OnceLock<Vec<Vec<usize>>>,
    /// The file that the build system regenerates when its configuration changes.
    configuration: Option<NodeId>,
}

impl BuildGraph {
    /// Returns the node of `path`, which is absolute or relative to `base_directory`.
    pub(super) fn intern_path(&mut self, base_directory: &Path, path: &[u8]) -> NodeId {
        let joined = base_directory.join(OsStr::from_bytes(path));
        let normalized = normalize_path_bytes(joined.as_os_str().as_bytes());
        NodeId(self.paths.insert_full(OsString::from_vec(normalized)).0 as u32)
    }

    pub(super) fn add_edge(&mut self, edge: Edge) {
        for &output in &edge.outputs {
            self.producers.insert(output, self.edges.len());
        }
        self.edges.push(edge);
    }

    /// Returns the edge that writes `output`, adding one if necessary.
    pub(super) fn get_or_add_edge(&mut self, output: NodeId) -> &mut Edge {
        if !self.producers.contains_key(&output) {
            self.add_edge(Edge {
                outputs: vec![output],
                ..Edge::default()
            });
        }
        &mut self.edges[self.producers[&output]]
    }

    pub(super) fn set_configuration(&mut self, node: NodeId) {
        self.configuration = Some(node);
    }

    pub(super) fn get_path(&self, node: NodeId) -> &Path {
        Path::new(&self.paths[node.0 as usize])
    }

    pub(super) fn get_producer(&self, node: NodeId) -> Option<&Edge> {
        Some(&self.edges[*self.producers.get(&node)?])
    }

    fn find_node(&self, path: &Path) -> Option<NodeId> {
        Some(NodeId(self.paths.get_index_of(path.as_os_str())? as u32))
    }

    /// Returns `roots` and the nodes reachable from them, in breadth-first order.
    fn traverse<I: IntoIterator<Item = NodeId>>(
        &self,
        roots: impl IntoIterator<Item = NodeId>,
        get_successors: impl Fn(NodeId) -> I,
    ) -> IndexSet<NodeId, FxBuildHasher> {
        let mut nodes: IndexSet<_, _> = roots.into_iter().collect();
        let mut next_index = 0;
        while let Some(&node) = nodes.get_index(next_index) {
            nodes.extend(get_successors(node));
            next_index += 1;
        }
        nodes
    }

    /// Returns `targets`, the build configuration and all their transitive inputs.
    pub(super) fn collect_closure(&self, targets: &[&Path]) -> IndexSet<NodeId, FxBuildHasher> {
        let roots = targets.iter().filter_map(|target| self.find_node(target));
        self.traverse(roots.chain(self.configuration), |node| {
            let producer = self.get_producer(node);
            producer.into_iter().flat_map(Edge::iter_inputs)
        })
    }

    /// Returns `binary` and the objects, static archives and aliases that are linked into it.
    fn collect_linked_nodes(&self, binary: &Path) -> IndexSet<NodeId, FxBuildHasher> {
        let is_linked = |&input: &NodeId| {
            let path = self.get_path(input);
            is_object_file(path)
                || has_extension(path, &["a", "lib"])
                || self.get_producer(input).is_some_and(Edge::is_phony)
        };
        self.traverse(self.find_node(binary), |node| {
            let producer = self.get_producer(node).into_iter();
            producer.flat_map(|edge| edge.declared_inputs.iter().copied().filter(is_linked))
        })
    }

    /// Returns whether a command of the build writes `path`.
    pub fn contains_output(&self, path: &Path) -> bool {
        let producer = self
            .find_node(path)
            .and_then(|node| self.get_producer(node));
        producer.is_some_and(|edge| !edge.is_phony())
    }

    /// Returns every file that `targets` are built from, directly or transitively: objects,
    /// generated files, sources, headers and the inputs of the build configuration.
    pub fn list_inputs(&self, targets: &[&Path]) -> Vec<&Path> {
        let closure = self.collect_closure(targets).into_iter();
        let paths = closure.map(|node| self.get_path(node));
        let mut paths: Vec<&Path> = paths.collect();
        // Only the leading entries can be targets.
        let target_count = paths
            .iter()
            .take_while(|path| targets.contains(path))
            .count();
        paths.drain(..target_count);
        paths
    }

    /// Returns every file in the graph that no command writes.
    pub fn list_source_files(&self) -> Vec<&Path> {
        let nodes = (0..self.paths.len() as u32).map(NodeId);
        let is_source = |&node: &NodeId| self.get_producer(node).is_none_or(Edge::is_phony);
        let mut is_input = vec![false; self.paths.len()];
        for input in self.edges.iter().flat_map(Edge::iter_inputs) {
            is_input[input.0 as usize] = true;
        }
        // The logs also name files that the current rules no longer use.
        let inputs = nodes.filter(|node| is_input[node.0 as usize]);
        inputs
            .filter(is_source)
            .map(|node| self.get_path(node))
            .collect()
    }

    /// Returns the object files that are linked into `binary`, directly or through static archives.
    pub fn list_object_files(&self, binary: &Path) -> Vec<&Path> {
        let nodes = self.collect_linked_nodes(binary).into_iter();
        let paths = nodes.map(|node| self.get_path(node));
        paths.filter(|path| is_object_file(path)).collect()
    }

    /// Returns every output that is built from `input`, directly or transitively.
    pub fn list_dependents(&self, input: &Path) -> Vec<&Path> {
        let consumers = self.consumers.get_or_init(|| {
            let mut consumers = vec![Vec::new(); self.paths.len()];
            for (edge_index, edge) in self.edges.iter().enumerate() {
                for input in edge.iter_inputs() {
                    consumers[input.0 as usize].push(edge_index);
                }
            }
            consumers
        });
        let dependents = self.traverse(self.find_node(input), |node| {
            let edge_indices = consumers[node.0 as usize].iter();
            edge_indices.flat_map(|&index| self.edges[index].outputs.iter().copied())
        });
        let outputs = dependents.into_iter().skip(1);
        outputs.map(|node| self.get_path(node)).collect()
    }

    /// Returns whether every compilation that is linked into `binary` reported its headers.
    pub fn has_header_dependencies(&self, binary: &Path) -> bool {
        let is_compiled = |&input: &NodeId| is_translation_unit(self.get_path(input));
        let nodes = self.collect_linked_nodes(binary).into_iter();
        nodes
            .filter_map(|node| self.get_producer(node))
            .filter(|edge| !edge.is_phony() && edge.discovered_inputs.is_none())
            .all(|edge| !edge.declared_inputs.iter().any(is_compiled))
    }

    /// Returns each object file with the source file that it is compiled from.
    pub fn list_compilations(&self) -> Vec<Compilation<'_>> {
        let mut compilations = Vec::new();
        for edge in &self.edges {
            if let Some(&output) = edge.outputs.first()
                && let Some(input) = edge.iter_inputs().next()
                && is_object_file(self.get_path(output))
            {
                compilations.push(Compilation {
                    object: self.get_path(output),
                    source: self.get_path(input),
                });
            }
        }
        compilations
    }

    /// Returns the declared and discovered inputs of the step that writes `output`.
    pub fn list_direct_inputs(&self, output: &Path) -> Vec<&Path> {
        let producer = self
            .find_node(output)
            .and_then(|node| self.get_producer(node));
        let inputs = producer.into_iter().flat_map(Edge::iter_inputs);
        inputs.map(|node| self.get_path(node)).collect()
    }

    /// Returns a hash of the command that writes `output`, without its list of inputs. Only ninja
    /// builds have one.
    pub fn get_flags_hash(&self, output: &Path) -> Option<u64> {
        self.get_producer(self.find_node(output)?)?.flags_hash
    }
}

/// An object file and its main source file.
pub struct Compilation<'a> {
    pub object: &'a Path,
    pub source: &'a Path,
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    let extension = path.extension().and_then(OsStr::to_str);
    extension.is_some_and(|extension| extensions.contains(&extension))
}

pub fn is_object_file(path: &Path) -> bool {
    has_extension(path, &["o", "obj"])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Builds a graph below `/b` from rules of the form `(output, "input input")`.
    fn create_graph(rules: &[(&str, &str)]) -> BuildGraph {
        let mut graph = BuildGraph::default();
        for (output, inputs) in rules {
            let output = graph.intern_path(Path::new("/b"), output.as_bytes());
            for input in inputs.split(' ') {
                let input = graph.intern_path(Path::new("/b"), input.as_bytes());
                graph.get_or_add_edge(output).declared_inputs.push(input);
            }
        }
        graph
    }

    fn create_generator_graph() -> BuildGraph {
        create_graph(&[
            ("gen", "gen.o"),
            ("table.inc", "gen ../table.td"),
            ("a.o", "../a.c table.inc"),
            ("liba.a", "a.o"),
            ("libb.so", "b.o"),
            ("tool", "main.o liba.a libb.so"),
        ])
    }

    #[test]
    fn list_object_files_excludes_generators_and_shared_libraries() {
        let graph = create_generator_graph();
        let objects = graph.list_object_files(Path::new("/b/tool"));
        assert_eq!(objects, ["/b/main.o", "/b/a.o"].map(Path::new));
    }

    #[test]
    fn list_inputs_follows_generated_files() {
        let graph = create_generator_graph();
        let inputs = graph.list_inputs(&[Path::new("/b/a.o")]);
        let expected = ["/a.c", "/b/table.inc", "/b/gen", "/table.td", "/b/gen.o"];
        assert_eq!(inputs, expected.map(Path::new));
    }

    #[test]
    fn list_dependents_is_transitive() {
        let graph = create_generator_graph();
        let expected = ["/b/table.inc", "/b/a.o", "/b/liba.a", "/b/tool"];
        assert_eq!(
            graph.list_dependents(Path::new("/b/gen")),
            expected.map(Path::new)
        );
    }

    #[test]
    fn list_inputs_terminates_on_cycle() {
        let graph = create_graph(&[("a", "b"), ("b", "a")]);
        assert_eq!(graph.list_inputs(&[Path::new("/b/a")]), [Path::new("/b/b")]);
    }

    #[test]
    fn compilation_without_depfile_lacks_header_dependencies() {
        assert!(!create_generator_graph().has_header_dependencies(Path::new("/b/tool")));
    }
}
