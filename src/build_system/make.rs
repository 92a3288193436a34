//! Loads the graph of a build that make, cargo or a script drives.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, ensure};
use walkdir::{DirEntry, WalkDir};

use super::depfile::{MakeRule, parse_rules};
use super::graph::{BuildGraph, NodeId};

/// The maximum number of directory entries to visit. An LLVM build has about 100,000.
const MAX_ENTRY_COUNT: usize = 2_000_000;

/// Adds the rules of every depfile and of every CMake `build.make` below `directory`.
pub(super) fn add_directory(graph: &mut BuildGraph, directory: &Path) -> Result<()> {
    let is_cmake_build = directory.join("CMakeCache.txt").exists();
    let is_git_directory = |entry: &DirEntry| entry.file_name() == ".git";
    let entries = WalkDir::new(directory).sort_by_file_name().into_iter();
    for (entry_index, entry) in entries
        .filter_entry(|entry| !is_git_directory(entry))
        .enumerate()
    {
        ensure!(
            entry_index < MAX_ENTRY_COUNT,
            "{} has more than {MAX_ENTRY_COUNT} entries",
            directory.display()
        );
        let entry = entry?;
        if !entry.file_type().is_file() {
            continue;
        }
        if entry.path().extension() == Some(OsStr::new("d")) {
            add_depfile(graph, entry.path())?;
        } else if is_cmake_build && entry.file_name() == "build.make" {
            for rule in parse_rules(&fs_err::read(entry.path())?) {
                let inputs = intern_paths(graph, directory, &rule.prerequisites);
                for output in intern_paths(graph, directory, &rule.targets) {
                    graph
                        .get_or_add_edge(output)
                        .declared_inputs
                        .extend(&inputs);
                }
            }
        }
    }
    add_cmake_configuration(graph, directory)
}

/// Adds the rules of one depfile. A rule whose target does not exist is left over from an earlier
/// build, and is skipped.
pub(super) fn add_depfile(graph: &mut BuildGraph, path: &Path) -> Result<()> {
    for rule in parse_rules(&fs_err::read(path)?) {
        let Some(base_directory) = find_base_directory(path, &rule) else {
            log::debug!(
                "skipping a rule in {}: its files do not exist",
                path.display()
            );
            continue;
        };
        let inputs = intern_paths(graph, base_directory, &rule.prerequisites);
        for output in intern_paths(graph, base_directory, &rule.targets) {
            let edge = graph.get_or_add_edge(output);
            edge.discovered_inputs
                .get_or_insert_default()
                .extend(&inputs);
        }
    }
    Ok(())
}

/// A depfile does not record the compiler's working directory. Returns the nearest ancestor of
/// `depfile_path` from which the target and the main source file exist.
fn find_base_directory<'a>(depfile_path: &'a Path, rule: &MakeRule) -> Option<&'a Path> {
    let paths = [rule.targets.first()?, rule.prerequisites.first()?];
    depfile_path.ancestors().skip(1).find(|directory| {
        let exists = |path: &&Vec<u8>| directory.join(OsStr::from_bytes(path)).exists();
        paths.iter().all(exists)
    })
}

/// Adds the step that reruns CMake, if `directory` has CMake's list of that step's inputs.
fn add_cmake_configuration(graph: &mut BuildGraph, directory: &Path) -> Result<()> {
    let list_path = directory.join("CMakeFiles/Makefile.cmake");
    if !list_path.exists() {
        return Ok(());
    }
    let content = fs_err::read(list_path)?;
    let lines = content.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let paths: Vec<Vec<u8>> = lines
        .skip_while(|line| *line != b"set(CMAKE_MAKEFILE_DEPENDS")
        .skip(1)
        .map_while(|line| Some(line.strip_prefix(b"\"")?.strip_suffix(b"\"")?.to_vec()))
        .collect();
    let inputs = intern_paths(graph, directory, &paths);
    let output = graph.intern_path(directory, b"CMakeFiles/cmake.check_cache");
    graph.get_or_add_edge(output).declared_inputs = inputs;
    graph.set_configuration(output);
    Ok(())
}

fn intern_paths(graph: &mut BuildGraph, base_directory: &Path, paths: &[Vec<u8>]) -> Vec<NodeId> {
    let intern = |path: &Vec<u8>| graph.intern_path(base_directory, path);
    paths.iter().map(intern).collect()
}
