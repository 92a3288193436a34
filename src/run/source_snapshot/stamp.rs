//! Writes and applies stamps, which tie binaries to their source where modification times cannot.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use object::ReadCache;
use rayon::prelude::*;
use walkdir::{DirEntry, WalkDir};

use super::build_check::{
    BinarySources, BuildCheck, MeasuredBinary, check_binaries, read_modification_time,
};
use super::resolver::{ResolverOptions, SourceResolver, format_path};
use super::stamp_file::{STAMP_FILE, STAMP_FORMAT, Stamp, digest_binary};
use super::working_tree::WorkingTree;
use crate::build_system::BuildGraph;
use crate::llvm::covmap::{EncodedMapping, Sections};
use crate::llvm::object_file::{ObjectFile, Section};
use crate::source::patch::GitPath;
use crate::store::source_state::{OutdatedCause, OutdatedFile};
use crate::sys::error::IncompleteDataError;
use crate::sys::fs;
use crate::toolchain::git::Repository;

pub struct StampSummary {
    pub path: PathBuf,
    pub binary_count: usize,
    pub source_count: usize,
}

/// An instrumented binary with the paths that its coverage mapping records.
struct InstrumentedBinary {
    binary: MeasuredBinary,
    recorded_paths: Vec<String>,
}

/// Stores the digests of the instrumented binaries below `directory` and of their sources. An
/// outdated build is an [`IncompleteDataError`].
pub fn stamp_build(directory: &Path, options: &ResolverOptions) -> Result<StampSummary> {
    let directory = fs_err::canonicalize(directory).context("invalid build directory")?;
    let binaries = find_instrumented_binaries(&directory)?;
    ensure!(
        !binaries.is_empty(),
        "{} contains no binary with a coverage mapping; build with -fprofile-instr-generate \
         -fcoverage-mapping first",
        directory.display()
    );
    let all_paths = binaries.iter().flat_map(|binary| &binary.recorded_paths);
    let unique_paths: Vec<&String> = all_paths.collect::<BTreeSet<_>>().into_iter().collect();
    let remapped_paths: Vec<String> = unique_paths
        .iter()
        .map(|path| options.apply_path_map(path))
        .collect();
    let binary_paths: Vec<&Path> = binaries
        .iter()
        .map(|binary| binary.binary.path.as_path())
        .collect();
    let resolver = SourceResolver::new(options, &remapped_paths, &binary_paths)?;
    let located_files: BTreeMap<&String, PathBuf> = (unique_paths.into_iter().zip(&remapped_paths))
        .filter_map(|(path, remapped)| Some((path, resolver.locate_file(Path::new(remapped))?)))
        .collect();
    let binary_sources: Vec<BinarySources> = (binaries.iter())
        .map(
            |InstrumentedBinary {
                 binary,
                 recorded_paths,
             }| BinarySources {
                binary,
                sources: recorded_paths
                    .iter()
                    .filter_map(|path| Some(located_files.get(path)?.as_path()))
                    .collect(),
            },
        )
        .collect();

    let tree = WorkingTree::read(Repository::discover(resolver.get_root())?)?
        .context("the repository has no commit")?;
    let check = check_binaries(
        &tree,
        &binary_sources.iter().collect::<Vec<_>>(),
        BuildCheck::default(),
    )?;
    reject_outdated_build(&check)?;
    let digest = |path: &Path| Ok((format_path(&directory, path), digest_binary(path)?));
    let untracked_inputs = tree
        .list_untracked_files()
        .iter()
        .filter(|path| check.inputs.contains(path));
    let stamp = Stamp {
        format: STAMP_FORMAT,
        revision: tree.get_revision().to_owned(),
        uncommitted: tree
            .list_modified_files()
            .iter()
            .chain(untracked_inputs)
            .map(GitPath::to_string)
            .collect(),
        binaries: binary_paths
            .into_par_iter()
            .map(digest)
            .collect::<Result<_>>()?,
        inputs: tree.digest_files(check.inputs.iter().copied())?,
        possible_inputs: tree
            .digest_files(check.possible_inputs.difference(&check.inputs).copied())?,
    };
    let path = directory.join(STAMP_FILE);
    if path.exists() {
        Stamp::read(&path)
            .context("refusing to overwrite a file that is not a stamp; delete it")?;
    }
    fs::write_atomically(&path, serde_json::to_vec_pretty(&stamp)?)?;
    Ok(StampSummary {
        path,
        binary_count: stamp.binaries.len(),
        source_count: stamp.inputs.len() + stamp.possible_inputs.len(),
    })
}

fn reject_outdated_build(check: &BuildCheck) -> Result<()> {
    let reason = match (
        check.state.outdated.first(),
        check.state.newer_files.first_key_value(),
    ) {
        (Some(file), _) => file.to_string(),
        (None, Some((path, binary))) => format!("{path} is newer than {binary}"),
        (None, None) => return Ok(()),
    };
    bail!(IncompleteDataError(format!(
        "the build is out of date: {reason}; build again, or delete the binaries that are no longer built"
    )))
}

/// If `directory` has a build graph, only its outputs count: CMake's compiler checks and lit's
/// tests leave other binaries.
fn find_instrumented_binaries(directory: &Path) -> Result<Vec<InstrumentedBinary>> {
    let graph_directory = BuildGraph::find_directory(&directory.join(STAMP_FILE));
    let graph = graph_directory
        .as_deref()
        .map(BuildGraph::load)
        .transpose()?;
    // cargo hard-links each binary into the directory that has its complete dep-info file.
    let mut paths_by_inode = BTreeMap::new();
    for entry in WalkDir::new(directory).sort_by_file_name() {
        let entry = entry?;
        let metadata = fs_err::symlink_metadata(entry.path())?;
        // A shared library need not have the executable bit.
        let is_linked =
            metadata.mode() & 0o111 != 0 || entry.path().extension() == Some("so".as_ref());
        if metadata.is_file() && is_linked {
            let links: &mut Vec<_> = paths_by_inode
                .entry((metadata.dev(), metadata.ino()))
                .or_default();
            links.push(entry);
        }
    }
    let shallowest_links = paths_by_inode
        .into_values()
        .filter_map(|links| links.into_iter().min_by_key(DirEntry::depth));
    let mut candidates: Vec<PathBuf> = shallowest_links.map(DirEntry::into_path).collect();
    if let Some(graph) = graph
        && candidates.iter().any(|path| graph.contains_output(path))
    {
        candidates.retain(|path| graph.contains_output(path));
    }
    let binaries = candidates.into_par_iter().map(read_instrumented_binary);
    binaries.filter_map(Result::transpose).collect()
}

fn read_instrumented_binary(path: PathBuf) -> Result<Option<InstrumentedBinary>> {
    let modified = fs_err::metadata(&path)?.modified()?;
    let recorded_paths = read_mapped_paths(&path)
        .with_context(|| format!("failed to read the coverage mapping of {}", path.display()))?;
    let binary = MeasuredBinary { path, modified };
    Ok((!recorded_paths.is_empty()).then_some(InstrumentedBinary {
        binary,
        recorded_paths,
    }))
}

/// Returns no paths unless `path` is an object file with a coverage mapping.
fn read_mapped_paths(path: &Path) -> Result<Vec<String>> {
    let cache = ReadCache::new(fs_err::File::open(path)?.into_file());
    let Some(object) = ObjectFile::parse(&cache) else {
        return Ok(Vec::new());
    };
    let sections = Sections {
        units: &object.read_section(Section::Units)?,
        functions: &[],
        names: &[],
        big_endian: object.is_big_endian(),
    };
    let mapping = EncodedMapping::parse(&sections)?;
    Ok(mapping.list_paths().into_iter().map(String::from).collect())
}

/// Checks the binaries that a stamp describes, records the findings in `check`, and returns the
/// other binaries.
pub(super) fn apply_stamps<'a, 'b>(
    tree: &'a WorkingTree,
    binaries: &'b [BinarySources<'b>],
    check: &mut BuildCheck<'a>,
) -> Result<Vec<&'b BinarySources<'b>>> {
    let mut groups: BTreeMap<Option<PathBuf>, Vec<&BinarySources>> = BTreeMap::new();
    for binary in binaries {
        let candidates = binary.binary.path.ancestors().skip(1);
        let stamp_path = candidates
            .map(|directory| directory.join(STAMP_FILE))
            .find(|path| path.exists());
        groups.entry(stamp_path).or_default().push(binary);
    }
    let mut unstamped = Vec::new();
    for (stamp_path, group) in groups {
        match stamp_path {
            Some(stamp_path) => unstamped.extend(apply_stamp(tree, &stamp_path, group, check)?),
            None => unstamped.extend(group),
        }
    }
    Ok(unstamped)
}

fn apply_stamp<'a, 'b>(
    tree: &'a WorkingTree,
    stamp_path: &Path,
    binaries: Vec<&'b BinarySources<'b>>,
    check: &mut BuildCheck<'a>,
) -> Result<Vec<&'b BinarySources<'b>>> {
    let root = tree.get_repository().get_root();
    let stamp = Stamp::read(stamp_path)?;
    let stamped_digests: BTreeSet<&String> = stamp.binaries.values().collect();
    let digests = binaries
        .par_iter()
        .map(|binary| digest_binary(&binary.binary.path));
    let digests: Vec<String> = digests.collect::<Result<_>>()?;
    let (stamped, unstamped): (Vec<_>, Vec<_>) = binaries
        .iter()
        .zip(digests)
        .partition(|(_, digest)| stamped_digests.contains(digest));
    let Some((first, _)) = stamped.first() else {
        return Ok(binaries);
    };

    let project_files: BTreeMap<&str, &GitPath> = tree
        .iter_project_files()
        .map(|file| (file.as_str(), file))
        .collect();
    let stamped_at = read_modification_time(stamp_path)?;
    let differences = list_differences(tree, &stamp, &project_files)?;
    for path in &differences {
        // After a later edit the stamp is obsolete, and a rebuild can produce identical binaries.
        if read_modification_time(&root.join(path))? <= stamped_at {
            check.state.add_outdated(OutdatedFile {
                cause: OutdatedCause::DiffersFromStamp,
                output: format_path(root, &first.binary.path),
                input: (*path).to_owned(),
            });
        }
    }
    if !differences.is_empty() {
        return Ok(binaries);
    }
    log::debug!(
        "{} matches the source of {} binaries",
        stamp_path.display(),
        stamped.len()
    );
    check.inputs.extend(
        stamp
            .inputs
            .keys()
            .filter_map(|path| project_files.get(path.as_str()).copied()),
    );
    Ok(unstamped.into_iter().map(|(&binary, _)| binary).collect())
}

/// Returns the inputs of `stamp` that have other content in `tree`.
fn list_differences<'a>(
    tree: &WorkingTree,
    stamp: &'a Stamp,
    project_files: &BTreeMap<&str, &GitPath>,
) -> Result<Vec<&'a str>> {
    let inputs = || stamp.inputs.iter().chain(&stamp.possible_inputs);
    let digests = tree
        .digest_files(inputs().filter_map(|(path, _)| project_files.get(path.as_str()).copied()))?;
    let modified_files: BTreeSet<&str> = tree
        .list_modified_files()
        .iter()
        .map(GitPath::as_str)
        .collect();
    let mut differences = Vec::new();
    for (path, stamped_digest) in inputs() {
        // A file that a sparse checkout omits is unchanged if the commit is.
        let is_same_commit = stamp.revision == tree.get_revision()
            && !stamp.uncommitted.contains(path)
            && !modified_files.contains(path.as_str());
        match digests.get(path) {
            Some(digest) if digest == stamped_digest || digest.is_empty() && is_same_commit => {}
            _ => differences.push(path.as_str()),
        }
    }
    Ok(differences)
}
