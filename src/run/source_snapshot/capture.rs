//! Reads the measured source files, and records the state of the checkout and of the build.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::build_check::{
    BinarySources, BuildCheck, MeasuredBinary, check_binaries, read_modification_time,
};
use super::resolver::{ResolverOptions, SourceResolver};
use super::stamp::apply_stamps;
use super::suite_layout::SuiteLayout;
use super::working_tree::WorkingTree;
use crate::coverage::index::{MappedFile, SourceContent, SourceMetadata};
use crate::coverage::model::TestUnit;
use crate::diff::build_artifacts::is_lit_temp_file;
use crate::source::digest::compute_digest;
use crate::source::patch::GitPath;
use crate::source::paths::{is_possible_build_input, is_source_file, is_system_path};
use crate::source::position::Position;
use crate::store::source_state::{BuildState, SourceState};
use crate::sys::fs::decode_text;
use crate::toolchain::git::Repository;

pub struct SnapshotRequest<'a> {
    pub options: ResolverOptions<'a>,
    /// When the test command was started.
    pub started_at: SystemTime,
    pub test_units: &'a [TestUnit],
    pub mapped_files: &'a [MappedFile],
    pub binaries: &'a [MeasuredBinary],
}

pub struct SourceSnapshot {
    pub state: SourceState,
    /// Keyed by the path in the mappings.
    pub files: BTreeMap<String, SourceContent>,
}

/// A mapped file and its location on this machine.
struct LocatedFile<'a> {
    mapped: &'a MappedFile,
    recorded_path: String,
    /// Canonical. `None` if the file was not found.
    path: Option<PathBuf>,
}

impl SourceSnapshot {
    /// A failure of git or of the build check does not fail the run. It is stored in
    /// `state.build.errors`, where it makes the gate incomplete.
    pub fn capture(request: &SnapshotRequest) -> Result<Self> {
        let mapped_files = request.mapped_files;
        let recorded_paths: Vec<String> = mapped_files
            .iter()
            .map(|file| request.options.apply_path_map(&file.path))
            .collect();
        let binary_paths: Vec<&Path> = request
            .binaries
            .iter()
            .map(|binary| binary.path.as_path())
            .collect();
        let resolver = SourceResolver::new(&request.options, &recorded_paths, &binary_paths)?;
        let root = resolver.get_root();
        log::debug!("the source root is {}", root.display());
        let located_files: Vec<LocatedFile> = (mapped_files.par_iter().zip(recorded_paths))
            .map(|(mapped, recorded_path)| LocatedFile {
                mapped,
                path: resolver.locate_file(Path::new(&recorded_path)),
                recorded_path,
            })
            .collect();

        let mut state = SourceState {
            root: root.to_string_lossy().into_owned(),
            build: Some(BuildState::default()),
            ..SourceState::default()
        };
        let (result, (files, mut errors)) = rayon::join(
            || record_checkout(&mut state, root, request, &located_files),
            || read_files(root, &located_files),
        );
        if let Err(error) = result {
            errors.push(format!("cannot check the source of the binaries: {error:#}; fix this and run the tests again"));
        }
        for error in errors {
            log::warn!("{error}");
            state.build.get_or_insert_default().errors.insert(error);
        }
        Ok(Self { state, files })
    }
}

/// Returns the content of each file, and the errors for the project's files that are unreadable.
fn read_files(
    root: &Path,
    files: &[LocatedFile],
) -> (BTreeMap<String, SourceContent>, Vec<String>) {
    let is_inside = |file: &LocatedFile| {
        file.path
            .as_ref()
            .is_some_and(|path| path.starts_with(root))
    };
    let root_has_measured_files = files.iter().any(is_inside);
    let read_file = |file: &LocatedFile| {
        let relative_path = file
            .path
            .as_ref()
            .and_then(|path| path.strip_prefix(root).ok());
        let is_system = is_system_path(relative_path.unwrap_or(Path::new(&file.recorded_path)));
        // If the checkout has measured files, those outside it are dependencies.
        let is_in_project = !is_system && (relative_path.is_some() || !root_has_measured_files);
        let (content, error) = match file.path.as_ref().filter(|_| !is_system).map(fs_err::read) {
            Some(Ok(content)) => (Some(content), None),
            Some(Err(error)) if is_in_project => (
                None,
                Some(format!("{error}; make it readable and run the tests again")),
            ),
            _ => (None, None),
        };
        let metadata = SourceMetadata {
            recorded_path: file.recorded_path.clone(),
            path: relative_path.map_or(file.recorded_path.clone(), |path| {
                path.to_string_lossy().into_owned()
            }),
            is_in_project,
            digest: content.as_deref().map_or_default(compute_digest),
            is_stale: is_in_project
                && content
                    .as_ref()
                    .is_some_and(|content| !contains_position(content, file.mapped.last_position)),
        };
        // The index stores the text of project files, and must not store text from outside the root.
        let is_text_allowed = relative_path.is_some() || !is_in_project;
        let text = content
            .filter(|_| is_text_allowed)
            .as_deref()
            .map(decode_text);
        (
            (file.mapped.path.clone(), SourceContent { metadata, text }),
            error,
        )
    };
    let (contents, errors): (_, Vec<Option<String>>) = files.par_iter().map(read_file).unzip();
    (contents, errors.into_iter().flatten().collect())
}

/// Returns whether `content` is long enough for the end of its last function, which is exclusive.
fn contains_position(content: &[u8], position: Position) -> bool {
    let Some(line_index) = position.line.checked_sub(1) else {
        return true;
    };
    // A line ends with LF, CRLF or CR.
    let is_line_break = |&offset: &usize| !content[offset..].starts_with(b"\r\n");
    let line_breaks = memchr::memchr2_iter(b'\n', b'\r', content).filter(is_line_break);
    let mut line_starts = std::iter::once(0).chain(line_breaks.map(|offset| offset + 1));
    line_starts.nth(line_index as usize).is_some_and(|start| {
        let rest = &content[start..];
        let length = memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
        position.column == u32::MAX || position.column as usize <= length + 2
    })
}

/// Fills `state` from git and from the build system. Does nothing outside a repository.
fn record_checkout(
    state: &mut SourceState,
    root: &Path,
    request: &SnapshotRequest,
    files: &[LocatedFile],
) -> Result<()> {
    let repository = match Repository::discover(root) {
        Ok(repository) => repository,
        Err(_) if !root.join(".git").exists() => return Ok(()),
        Err(error) => return Err(error),
    };
    let Some(tree) = WorkingTree::read(repository)? else {
        return Ok(());
    };
    let (untracked_sources, other_untracked_files): (Vec<&GitPath>, Vec<&GitPath>) = tree
        .list_untracked_files()
        .iter()
        .partition(|path| is_source_file(path));
    state.uncommitted =
        tree.digest_files(tree.list_modified_files().iter().chain(untracked_sources))?;
    state.revision = Some(tree.get_revision().to_owned());

    let check = check_build(&tree, request.binaries, files)?;
    let layout = SuiteLayout::new(root, request.options.suite_roots, request.test_units);
    let is_relevant = |path: &&GitPath| {
        check.inputs.contains(path)
            || is_possible_build_input(path)
            || layout.is_read_by_tests(path)
    };
    state.untracked = tree.digest_files(other_untracked_files.into_iter().filter(is_relevant))?;

    let mapped_files: BTreeSet<&GitPath> = files
        .iter()
        .filter_map(|file| tree.find_project_file(file.path.as_ref()?))
        .collect();
    let unused_sources = check
        .graph_sources
        .difference(&check.inputs)
        .filter(|path| layout.is_in_suite(path));
    let compiled_tests = check
        .inputs
        .iter()
        .filter(|path| layout.is_test(path) && is_source_file(path));
    state.build = Some(BuildState {
        unmapped_inputs: check
            .inputs
            .difference(&mapped_files)
            .map(ToString::to_string)
            .collect(),
        suite_sources: unused_sources
            .chain(compiled_tests)
            .map(ToString::to_string)
            .collect(),
        errors: check_tests_unmodified(&tree, &layout, request.started_at)?,
        ..check.state
    });
    Ok(())
}

/// Returns an error message for each tracked test that was edited or deleted while the tests ran.
/// Its recorded digest may not be that of the version that ran.
fn check_tests_unmodified(
    tree: &WorkingTree,
    layout: &SuiteLayout,
    started_at: SystemTime,
) -> Result<BTreeSet<String>> {
    let mut errors = BTreeSet::new();
    for path in tree
        .list_modified_files()
        .iter()
        .filter(|path| layout.is_test(path))
    {
        let modified =
            read_modification_time(&tree.get_repository().get_root().join(path.as_path()))?;
        if modified.is_none_or(|modified| modified > started_at) {
            errors.insert(format!(
                "{path} changed during the run; run the tests again"
            ));
        }
    }
    Ok(errors)
}

/// Checks each binary against its stamp, or else against the modification times of its inputs.
fn check_build<'a>(
    tree: &'a WorkingTree,
    binaries: &[MeasuredBinary],
    files: &[LocatedFile],
) -> Result<BuildCheck<'a>> {
    let mut sources_by_binary: FxHashMap<&str, Vec<&Path>> = FxHashMap::default();
    for file in files {
        // The check reports a file that was deleted after the build.
        let recorded_path = Path::new(&file.recorded_path);
        let path = match &file.path {
            Some(path) => path,
            None if tree.is_in_project_directory(recorded_path) => recorded_path,
            None => continue,
        };
        for binary in &file.mapped.binaries {
            sources_by_binary.entry(binary).or_default().push(path);
        }
    }
    let mut binary_sources = Vec::new();
    for binary in binaries {
        let path = binary.path.to_string_lossy();
        // A program that a test built is not part of the build.
        if let Some(sources) = sources_by_binary.remove(&*path)
            && !is_lit_temp_file(&path)
        {
            binary_sources.push(BinarySources { binary, sources });
        }
    }
    let mut check = BuildCheck::default();
    let unstamped = apply_stamps(tree, &binary_sources, &mut check)?;
    check_binaries(tree, &unstamped, check)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_shorter_than_its_mapping_lacks_position() {
        let position = Position { line: 3, column: 2 };
        assert!(contains_position(b"f() {\r\n\r}", position));
        assert!(!contains_position(b"f() {\r\n}", position));
    }
}
