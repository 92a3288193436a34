//! Selects the tests that executed code whose fingerprint changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use parking_lot::Mutex;
use roaring::RoaringBitmap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::baseline_coverage::BaselineCoverage;
use super::changed_files::ChangedFile;
use super::observed_files::{DiffPaths, list_unit_names};
use super::selection::Selection;
use super::source_changes::SourceChange;
use crate::dependencies::{
    BinaryId, BuildGraphs, Catalog, ChangedObject, CodeChanges, DependencyFile, FileState,
    StoredPath, compare_objects, propagate_changes, resolve_links,
};
use crate::diff::context::DiffContext;
use crate::llvm::demangle::demangle;

/// Returns why the current build cannot be compared with the baseline's, if so.
pub fn find_unbuilt_reason(
    catalog: &Catalog,
    graphs: &BuildGraphs,
    source_root: &Path,
) -> Result<Option<String>> {
    if graphs.get_directories().len() < catalog.build_directories.len() {
        return Ok(Some("the baseline's build directory is missing".into()));
    }
    let files = catalog
        .files
        .iter()
        .filter(|file| file.state != FileState::Missing);
    let paths =
        (files.map(|file| &file.path)).chain(catalog.binaries.iter().map(|binary| &binary.path));
    let paths: Vec<PathBuf> = paths.map(|path| path.resolve(source_root)).collect();
    for graph in graphs.iter() {
        let targets: Vec<&Path> = (paths.iter().map(PathBuf::as_path))
            .filter(|path| graph.contains_output(path))
            .collect();
        if let Some(outdated) = graph.find_outdated(&targets)?.first() {
            let output = StoredPath::new(&outdated.output, source_root);
            return Ok(Some(format!(
                "{} is out of date",
                output.as_path().display()
            )));
        }
    }
    Ok(None)
}

/// Describes a change of the compiler's input that no diff shows: a command line, or a header
/// that is neither tracked nor generated.
pub fn find_untracked_build_change(
    catalog: &Catalog,
    graphs: &BuildGraphs,
    source_root: &Path,
) -> Option<String> {
    for object in &catalog.objects {
        let path = object.path.resolve(source_root);
        let graph = graphs.find_producer(&path);
        if graph.is_some_and(|graph| graph.get_flags_hash(&path) != object.flags_hash) {
            let object = object.path.as_path().display();
            return Some(format!("the compile command of {object} changed"));
        }
    }
    for (input, state) in &catalog.untracked_inputs {
        let path = input.resolve(source_root);
        if graphs.contains_source(&path) && state.differs_from(&path) {
            return Some(format!(
                "{} changed, and git does not track it",
                path.display()
            ));
        }
    }
    None
}

pub struct BuildComparison<'a> {
    pub context: &'a DiffContext<'a>,
    pub coverage: &'a BaselineCoverage<'a>,
    pub dependencies: &'a DependencyFile,
    pub graphs: &'a BuildGraphs,
    pub files: &'a [ChangedFile],
    /// One for each of `files`.
    pub source_changes: &'a [Option<SourceChange>],
}

impl BuildComparison<'_> {
    pub fn add_affected_tests(
        &self,
        selection: &mut Selection,
        diff_paths: &DiffPaths,
    ) -> Result<()> {
        let source_root = self.context.repository.get_root();
        let is_in_diff = |path: &StoredPath| diff_paths.contains(path);
        let build_changes =
            compare_objects(self.dependencies, self.graphs, source_root, is_in_diff)?;
        let mut changed_binaries: FxHashSet<BinaryId> = (build_changes.objects.iter())
            .flat_map(|object| object.binaries.iter().copied())
            .collect();
        let edited_functions = (self.list_new_source_changes())
            .flat_map(|(_, change)| &change.functions)
            .flat_map(|function| function.name_refs.iter().copied())
            .collect();
        let explainer = InputExplainer::new(self);
        let changes = propagate_changes(
            self.dependencies,
            build_changes,
            &edited_functions,
            |object| explainer.is_explained(object),
        )?;
        changed_binaries.extend(changes.binaries.keys());
        changed_binaries.extend(
            changes
                .functions
                .values()
                .flat_map(|function| &function.binaries),
        );

        for (file, change) in self.list_new_source_changes() {
            for function in &change.functions {
                let mut name_refs = function.name_refs.iter();
                if name_refs.any(|name_ref| changes.explained_functions.contains(name_ref)) {
                    let reason = function.describe_reason(file.get_path());
                    self.coverage
                        .select_sets(selection, &function.test_sets, &reason)?;
                }
            }
        }
        let mut binary_units = Vec::new();
        for binary in &self.dependencies.get_catalog().binaries {
            binary_units.push(
                self.coverage
                    .read_binary_units(&binary.path.resolve(source_root))?,
            );
        }
        self.add_function_tests(selection, &changes, &binary_units)?;
        self.add_binary_tests(selection, &changes, &binary_units, &changed_binaries);
        Ok(())
    }

    fn list_new_source_changes(&self) -> impl Iterator<Item = (&ChangedFile, &SourceChange)> {
        let pairs = self.files.iter().zip(self.source_changes);
        pairs
            .filter(|(file, _)| file.new_revision.is_none())
            .filter_map(|(file, change)| Some((file, change.as_ref()?)))
    }

    fn add_function_tests(
        &self,
        selection: &mut Selection,
        changes: &CodeChanges,
        binary_units: &[RoaringBitmap],
    ) -> Result<()> {
        let Some(index) = self.context.index.filter(|_| !changes.functions.is_empty()) else {
            return Ok(());
        };
        let mut selected_units = RoaringBitmap::new();
        for (entry, function) in
            index.find_functions(&changes.functions.keys().copied().collect())?
        {
            let changed = &changes.functions[&function.name_ref];
            let function_units = self.coverage.read_units([function.tests])? - &selected_units;
            let mut units = RoaringBitmap::new();
            for binary in &changed.binaries {
                units |= &function_units & &binary_units[binary.0];
            }
            if units.is_empty() {
                continue;
            }
            let subject = format!(
                "it executes `{}` ({}:{})",
                demangle(&function.name, false),
                entry.source.path,
                function.range.start.line
            );
            let reason = match &changed.referenced_symbol {
                Some(symbol) => format!("{subject}, which depends on a change of {symbol}"),
                None => format!("{subject}, whose compiled code changed"),
            };
            selection.add_units(self.coverage.list_names(&units), &reason);
            selected_units |= units;
        }
        Ok(())
    }

    /// Adds the tests of changed binaries for which function coverage does not decide.
    fn add_binary_tests(
        &self,
        selection: &mut Selection,
        changes: &CodeChanges,
        binary_units: &[RoaringBitmap],
        changed_binaries: &FxHashSet<BinaryId>,
    ) {
        let catalog = self.dependencies.get_catalog();
        let mut users = BTreeMap::<&StoredPath, Vec<&str>>::new();
        for file in catalog
            .files
            .iter()
            .filter(|file| file.state == FileState::Fingerprinted)
        {
            users
                .entry(&file.path)
                .or_default()
                .extend(list_unit_names(catalog, file));
        }
        let mut executable_units = RoaringBitmap::new();
        for (binary, units) in catalog.binaries.iter().zip(binary_units) {
            if !binary.is_shared_library {
                executable_units |= units;
            }
        }
        for (index, (binary, units)) in catalog.binaries.iter().zip(binary_units).enumerate() {
            let (id, path) = (BinaryId(index), binary.path.as_path().display());
            let user_names = users.remove(&binary.path).unwrap_or_default().into_iter();
            if let Some(reason) = changes.binaries.get(&id) {
                selection.add_note(format!("every test that executes {path}: {reason}"));
                let names = user_names.chain(self.coverage.list_names(units));
                selection.add_units(names, &format!("it executes {path}, and {reason}"));
                continue;
            }
            if let Some(symbol) = changes.exported_symbols.get(&id) {
                let reason =
                    format!("a program without fingerprints loads {path}, where {symbol} changed");
                selection.add_units(
                    self.coverage.list_names(&(units - &executable_units)),
                    &reason,
                );
            }
            if changed_binaries.contains(&id) {
                let mut complete_names: FxHashSet<&str> = self.coverage.list_names(units).collect();
                complete_names.retain(|name| !self.coverage.units_with_losses.contains(name));
                selection.add_units(
                    user_names.filter(|name| !complete_names.contains(name)),
                    &format!(
                        "{path} changed, and the test's coverage in the baseline is incomplete"
                    ),
                );
            }
        }
    }
}

/// Decides whether edits of function bodies account for every difference in an object's inputs.
struct InputExplainer<'a> {
    graphs: &'a BuildGraphs,
    source_root: &'a Path,
    /// For each file in the diff, whether its edits are confined to function bodies.
    diff_files: FxHashMap<&'a Path, bool>,
    untracked_inputs: FxHashMap<&'a StoredPath, FileState>,
    results: Mutex<FxHashMap<&'a Path, bool>>,
}

impl<'a> InputExplainer<'a> {
    fn new(comparison: &'a BuildComparison) -> Self {
        let is_used_name = |name: &Vec<u8>| {
            let mut changes = comparison.list_new_source_changes();
            changes.any(|(_, change)| change.old_identifiers.contains(name))
        };
        let mut diff_files = FxHashMap::default();
        for (file, change) in comparison.files.iter().zip(comparison.source_changes) {
            let is_confined = change.as_ref().is_some_and(|change| {
                change.limitation.is_none()
                    && !change.impact.modifies_declarations
                    && !change.impact.added_names.iter().any(is_used_name)
            });
            if file.new_revision.is_none() {
                diff_files.insert(file.get_path().as_path(), is_confined);
            }
        }
        let inputs = &comparison.dependencies.get_catalog().untracked_inputs;
        Self {
            graphs: comparison.graphs,
            source_root: comparison.context.repository.get_root(),
            diff_files,
            untracked_inputs: inputs.iter().map(|(path, state)| (path, *state)).collect(),
            results: Mutex::default(),
        }
    }

    fn is_explained(&self, object: &ChangedObject) -> bool {
        let Some(graph) = self.graphs.find_producer(&object.path) else {
            return false;
        };
        let mut results = self.results.lock();
        let mut inputs = graph.list_direct_inputs(&object.path).into_iter();
        let unexplained_input = inputs.find(|&input| {
            !*results
                .entry(input)
                .or_insert_with(|| self.is_input_explained(input))
        });
        if let Some(input) = unexplained_input {
            log::debug!(
                "{} is compared by function: {} changed outside function bodies",
                object.path.display(),
                input.display()
            );
        }
        object.has_same_flags && unexplained_input.is_none()
    }

    fn is_input_explained(&self, input: &Path) -> bool {
        let real_path = resolve_links(input);
        let path = StoredPath::new(&real_path, self.source_root);
        let mut ancestors = path.as_path().ancestors();
        if let Some(&is_confined) = ancestors.find_map(|ancestor| self.diff_files.get(ancestor)) {
            return is_confined;
        }
        match self.untracked_inputs.get(&path) {
            Some(state) => !state.differs_from(&real_path),
            // Any other input of the baseline is tracked, and the diff does not have it.
            None => path.as_path().is_relative() && self.graphs.find_producer(input).is_none(),
        }
    }
}
