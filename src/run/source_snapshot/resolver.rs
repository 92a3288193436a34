//! Finds the checkout, and the files in it that the coverage mappings name.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;

use crate::source::paths::{is_system_path, is_translation_unit};

/// The number of mapped files whose repositories are considered as the checkout.
const MAX_ROOT_CANDIDATE_COUNT: usize = 20;
/// The number of directories above a binary from which a relative path may start.
const BINARY_ANCESTOR_COUNT: usize = 3;

pub struct ResolverOptions<'a> {
    pub source_root: Option<&'a Path>,
    /// Prefix replacements `(from, to)` for the paths in the mappings.
    pub path_map: &'a [(String, String)],
    pub working_directory: &'a Path,
    /// The absolute source roots of the lit suites.
    pub suite_roots: &'a [PathBuf],
}

/// Parses the `FROM=TO` entries of `path-map`.
pub fn parse_path_map(entries: &[String]) -> Result<Vec<(String, String)>> {
    let mut mappings = Vec::new();
    for entry in entries {
        let (from, to) = entry
            .split_once('=')
            .with_context(|| format!("invalid value `{entry}` for path-map: expected FROM=TO"))?;
        mappings.push((from.into(), to.into()));
    }
    Ok(mappings)
}

impl ResolverOptions<'_> {
    pub(super) fn apply_path_map(&self, path: &str) -> String {
        for (from, to) in self.path_map {
            if let Ok(rest) = Path::new(path).strip_prefix(from) {
                return Path::new(to).join(rest).to_string_lossy().into_owned();
            }
        }
        path.to_owned()
    }
}

pub(super) struct SourceResolver {
    /// Canonical.
    root: PathBuf,
    /// The directories from which a relative path may start, besides `root`.
    base_directories: Vec<PathBuf>,
}

impl SourceResolver {
    /// Chooses the root: the configured one, the repository that contains measured files, or the
    /// directory that contains the translation units and the suites.
    pub fn new(
        options: &ResolverOptions,
        recorded_paths: &[String],
        binaries: &[&Path],
    ) -> Result<Self> {
        let above_binaries = binaries
            .iter()
            .flat_map(|binary| binary.ancestors().skip(1).take(BINARY_ANCESTOR_COUNT));
        let base_directories = [options.working_directory]
            .into_iter()
            .chain(above_binaries);
        let mut resolver = Self {
            root: PathBuf::new(),
            base_directories: base_directories.unique().map(Path::to_owned).collect(),
        };
        if let Some(root) = options.source_root {
            let root = fs_err::canonicalize(options.working_directory.join(root))
                .context("invalid source-root")?;
            resolver.root = find_repository_root(&root).unwrap_or(root);
            return Ok(resolver);
        }

        let paths = recorded_paths.iter().map(Path::new);
        let project_paths: Vec<&Path> = paths.filter(|path| !is_system_path(path)).collect();
        let candidates: Vec<PathBuf> = [options.working_directory]
            .into_iter()
            .chain(options.suite_roots.iter().map(PathBuf::as_path))
            .chain(project_paths.iter().copied().take(MAX_ROOT_CANDIDATE_COUNT))
            .filter_map(find_repository_root)
            .unique()
            .collect();
        for candidate in &candidates {
            resolver.root.clone_from(candidate);
            if resolver.contains_any(&project_paths) {
                return Ok(resolver);
            }
        }
        resolver.root = match candidates.into_iter().next() {
            Some(root) => root,
            None => find_common_directory(&project_paths, options.suite_roots)
                .unwrap_or_else(|| options.working_directory.to_owned()),
        };
        Ok(resolver)
    }

    pub fn get_root(&self) -> &Path {
        &self.root
    }

    fn contains_any(&self, recorded_paths: &[&Path]) -> bool {
        let is_inside = |path: &&Path| {
            self.locate_file(path)
                .is_some_and(|found| found.starts_with(&self.root))
        };
        recorded_paths.iter().any(is_inside)
    }

    /// Returns the canonical path of the file that a mapping records as `recorded_path`.
    ///
    /// The build may have run in another directory, or have recorded relative or remapped paths,
    /// so the longest suffix of the path that exists below the root also counts.
    pub fn locate_file(&self, recorded_path: &Path) -> Option<PathBuf> {
        let direct = if recorded_path.is_absolute() {
            canonicalize_file(recorded_path)
        } else {
            let mut directories = [&self.root].into_iter().chain(&self.base_directories);
            directories.find_map(|directory| canonicalize_file(&directory.join(recorded_path)))
        };
        if is_system_path(recorded_path)
            || direct
                .as_ref()
                .is_some_and(|path| path.starts_with(&self.root))
        {
            return direct;
        }
        let components: Vec<_> = recorded_path.iter().collect();
        let by_suffix = (1..components.len()).find_map(|start| {
            canonicalize_file(
                &self
                    .root
                    .join(components[start..].iter().collect::<PathBuf>()),
            )
        });
        match (by_suffix, direct) {
            (Some(inside), Some(outside)) if !have_equal_content(&inside, &outside) => {
                Some(outside)
            }
            (by_suffix, direct) => by_suffix.or(direct),
        }
    }
}

fn have_equal_content(left: &Path, right: &Path) -> bool {
    matches!((std::fs::read(left), std::fs::read(right)), (Ok(left), Ok(right)) if left == right)
}

/// Returns `None` unless `path` is a regular file.
fn canonicalize_file(path: &Path) -> Option<PathBuf> {
    let canonical = path.canonicalize().ok().or_else(|| find_lossy_match(path));
    canonical.filter(|path| path.is_file())
}

/// A mapping's paths are decoded lossily. Finds the file whose name is not UTF-8.
fn find_lossy_match(path: &Path) -> Option<PathBuf> {
    if !path.to_str()?.contains(char::REPLACEMENT_CHARACTER) {
        return path.canonicalize().ok();
    }
    let name = path.file_name()?.to_str()?;
    let mut entries = find_lossy_match(path.parent()?)?.read_dir().ok()?.flatten();
    let entry = entries.find(|entry| entry.file_name().to_string_lossy() == name)?;
    entry.path().canonicalize().ok()
}

fn find_repository_root(path: &Path) -> Option<PathBuf> {
    let is_root = |directory: &&Path| directory.is_absolute() && directory.join(".git").exists();
    path.ancestors().find(is_root)?.canonicalize().ok()
}

/// Headers are not considered, because those of a dependency would widen the root to include it.
fn find_common_directory(paths: &[&Path], suite_roots: &[PathBuf]) -> Option<PathBuf> {
    let is_compiled =
        |path: &&&Path| is_translation_unit(path) || path.extension() == Some("rs".as_ref());
    let directories: Vec<PathBuf> = (paths.iter().filter(is_compiled))
        .filter_map(|path| path.parent())
        .chain(suite_roots.iter().map(PathBuf::as_path))
        .filter_map(|directory| directory.canonicalize().ok())
        .collect();
    let mut ancestors = directories.first()?.ancestors();
    let common = ancestors.find(|ancestor| {
        directories
            .iter()
            .all(|directory| directory.starts_with(ancestor))
    })?;
    common.parent().map(|_| common.to_owned())
}

/// Returns `path` as the manifest stores it: relative to `root` if it is below it.
pub(super) fn format_path(root: &Path, path: &Path) -> String {
    path.strip_prefix(root)
        .unwrap_or(path)
        .to_string_lossy()
        .into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Creates `project/src/main.c` and `sdk/main.c`, without a repository.
    fn create_resolver(directory: &Path) -> SourceResolver {
        let directory = directory.canonicalize().unwrap();
        for path in [
            "project/src/main.c",
            "project/test/lit.cfg",
            "sdk/sdk.h",
            "sdk/src/main.c",
        ] {
            std::fs::create_dir_all(directory.join(path).parent().unwrap()).unwrap();
            std::fs::write(directory.join(path), path).unwrap();
        }
        let options = ResolverOptions {
            source_root: None,
            path_map: &[],
            working_directory: &directory,
            suite_roots: &[directory.join("project/test")],
        };
        let paths = ["project/src/main.c", "sdk/sdk.h"]
            .map(|path| directory.join(path).display().to_string());
        SourceResolver::new(&options, &paths, &[]).unwrap()
    }

    #[test]
    fn root_without_repository_excludes_dependency_headers() {
        let directory = tempfile::tempdir().unwrap();
        assert!(
            create_resolver(directory.path())
                .get_root()
                .ends_with("project")
        );
    }

    #[test]
    fn path_from_other_machine_is_located_by_suffix() {
        let directory = tempfile::tempdir().unwrap();
        let resolver = create_resolver(directory.path());
        let located = resolver.locate_file(Path::new("/builder/work/src/main.c"));
        assert_eq!(located, Some(resolver.get_root().join("src/main.c")));
    }

    #[test]
    fn outside_file_with_other_content_is_not_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let resolver = create_resolver(directory.path());
        let outside = resolver.get_root().with_file_name("sdk/src/main.c");
        assert_eq!(resolver.locate_file(&outside), Some(outside));
    }
}
