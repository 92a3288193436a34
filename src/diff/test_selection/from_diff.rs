//! Selects tests from the diff, for the changes that no fingerprint covers.

use std::cell::OnceCell;
use std::path::Path;

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::baseline_coverage::BaselineCoverage;
use super::changed_files::ChangedFile;
use super::selection::Selection;
use super::source_changes::SourceChange;
use crate::build_system::is_object_file;
use crate::dependencies::{BuildGraphs, read_binary_properties};
use crate::diff::context::DiffContext;
use crate::source::lexer::Language;

pub struct DiffAnalysis<'a> {
    context: &'a DiffContext<'a>,
    coverage: &'a BaselineCoverage<'a>,
    graphs: &'a BuildGraphs,
    /// The result of [`Self::find_generated_source`], which lists every tracked file.
    generated_source: OnceCell<Option<String>>,
}

impl<'a> DiffAnalysis<'a> {
    pub fn new(
        context: &'a DiffContext<'a>,
        coverage: &'a BaselineCoverage<'a>,
        graphs: &'a BuildGraphs,
    ) -> Self {
        Self {
            context,
            coverage,
            graphs,
            generated_source: OnceCell::new(),
        }
    }

    /// Adds the tests that `file` can affect as an input of the build.
    pub fn add_affected_tests(
        &self,
        selection: &mut Selection,
        file: &ChangedFile,
        change: Option<&SourceChange>,
    ) -> Result<()> {
        let path = file.get_path();
        let Some(change) = change.filter(|change| change.is_measured || change.is_empty()) else {
            selection.add_all(format!(
                "{path} changed, and coverage does not show which tests depend on it; use \
                 --record-dependencies, or add it to `ignore` if it affects no test"
            ));
            return Ok(());
        };
        if let Some(reason) = self.find_unmeasured_use(path.as_path(), change)? {
            selection.add_all(format!("{path} {reason}"));
        }
        if change.is_empty() {
            return Ok(());
        }
        for function in &change.functions {
            let reason = function.describe_reason(path);
            self.coverage
                .select_sets(selection, &function.test_sets, &reason)?;
        }
        let declaration = (change.impact.first_declaration_line)
            .map(|line| format!("line {line} changes a macro, a declaration or a global"));
        let Some(cause) = change.limitation.map(String::from).or(declaration) else {
            return Ok(());
        };
        match Language::from_path(path) {
            Some(Language::TranslationUnit | Language::Rust) => {
                selection.add_note(format!(
                    "every test that executes a binary with {path}: {cause}"
                ));
                let reason = format!("it executes a binary with {path}, and {cause}");
                self.coverage
                    .select_sets(selection, &change.binary_tests, &reason)?;
            }
            _ => selection.add_all(format!("any binary may include {path}, and {cause}")),
        }
        Ok(())
    }

    /// Adds the tests that may execute changed code without the index showing it.
    pub fn add_unmeasured_tests(&self, selection: &mut Selection) {
        let tests = self.context.manifest.tests.iter();
        let mut names: FxHashSet<&str> = (tests.clone())
            .filter(|test| !test.is_skipped())
            .map(|test| test.unit_name())
            .collect();
        for test in tests.filter(|test| test.profile_count > 0) {
            names.remove(test.unit_name());
        }
        names.extend(&self.coverage.units_with_losses);
        if !names.is_empty() {
            selection.add_note(format!(
                "tests whose coverage in the baseline is missing or incomplete: {}",
                names.len()
            ));
        }
        selection.add_units(
            names,
            "its coverage in the baseline is missing or incomplete",
        );
    }

    /// Returns a clause that says how the source file `path` reaches tests other than through the
    /// code that they execute: a generator runs during the build, where nothing is measured.
    fn find_unmeasured_use(&self, path: &Path, change: &SourceChange) -> Result<Option<String>> {
        let source_root = self.context.repository.get_root();
        let absolute_path = source_root.join(path);
        if !self.graphs.contains_source(&absolute_path) {
            let may_be_generator = !change.is_empty() && self.coverage.list_binaries().count() > 1;
            let generated_file = may_be_generator.then(|| self.find_generated_source());
            return Ok(generated_file
                .transpose()?
                .flatten()
                .map(|generated| format!("may be part of the tool that generates {generated}")));
        }
        let is_built = self.coverage.list_binaries().any(Path::exists);
        let describe = |verb: &str, output: &Path| {
            let output = output.strip_prefix(source_root).unwrap_or(output);
            Ok(Some(format!("is {verb} {}", output.display())))
        };
        // A custom target such as `check` creates no file, and a link has no content of its own.
        let is_product = |output: &&Path| {
            let is_pending = !is_built && !output.iter().any(|part| part == "CMakeFiles");
            !output.is_symlink() && (output.is_file() || is_pending)
        };
        for output in self.graphs.list_dependents(&absolute_path) {
            if is_intermediate(output) || !is_product(&output) {
                continue;
            }
            let properties = read_binary_properties(output);
            let is_instrumented = self.coverage.contains_binary(output)
                || properties
                    .as_ref()
                    .is_some_and(|binary| binary.has_coverage_mapping);
            if !is_instrumented && (properties.is_none() || !change.is_empty()) {
                return describe("built into a file without coverage,", output);
            }
            if !properties.is_some_and(|binary| binary.is_shared_library)
                && let Some(graph) = self.graphs.find_producer(output)
                && let Some(generated) = graph.list_dependents(output).into_iter().find(is_product)
            {
                return describe("part of a tool that the build runs to create", generated);
            }
        }
        Ok(None)
    }

    /// Returns a measured file in the checkout that git does not track.
    fn find_generated_source(&self) -> Result<Option<String>> {
        if let Some(path) = self.generated_source.get() {
            return Ok(path.clone());
        }
        let tracked_files = self.context.repository.list_tracked_files()?;
        let tracked_paths: FxHashSet<&str> =
            tracked_files.iter().map(|path| path.as_str()).collect();
        let files = self
            .context
            .index
            .into_iter()
            .flat_map(|index| index.files());
        let mut paths = files.map(|file| file.source.path.as_str());
        let is_generated = |path: &&str| {
            Path::new(path).is_relative()
                && !tracked_paths.contains(path)
                && !path.contains("/Output/")
                && !self.context.manifest.source.uncommitted.contains_key(*path)
        };
        let path = paths.find(is_generated).map(String::from);
        Ok(self.generated_source.get_or_init(|| path).clone())
    }
}

/// Whether `output` is read only by the compiler or the linker.
fn is_intermediate(output: &Path) -> bool {
    let extension = output.extension().unwrap_or_default();
    is_object_file(output)
        || ["a", "pch", "gch", "pcm"]
            .iter()
            .any(|&name| extension == name)
}
