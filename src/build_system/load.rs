//! Detects the build system of a directory and loads its graph.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::graph::BuildGraph;
use super::{make, ninja};

impl BuildGraph {
    /// Returns the nearest ninja or CMake build directory that contains `binary`.
    pub fn find_directory(binary: &Path) -> Option<PathBuf> {
        let is_build_directory = |directory: &&Path| {
            directory.join(ninja::MANIFEST_FILE).is_file()
                || directory.join("CMakeCache.txt").is_file()
        };
        let directory = binary.ancestors().skip(1).find(is_build_directory)?;
        Some(directory.to_owned())
    }

    /// Loads ninja's files in `directory` if it has them, and otherwise every depfile and every
    /// CMake makefile below it.
    pub fn load(directory: &Path) -> Result<Self> {
        let directory = fs_err::canonicalize(directory)?;
        let mut graph = Self::default();
        let result = if directory.join(ninja::MANIFEST_FILE).is_file() {
            log::debug!("reading the ninja build in {}", directory.display());
            ninja::add_directory(&mut graph, &directory)
        } else {
            log::debug!("reading the depfiles below {}", directory.display());
            make::add_directory(&mut graph, &directory)
        };
        result.with_context(|| format!("failed to read the build in {}", directory.display()))?;
        Ok(graph)
    }

    /// Loads one depfile, such as the dep-info file that cargo writes beside a binary.
    pub fn load_depfile(path: &Path) -> Result<Self> {
        let mut graph = Self::default();
        make::add_depfile(&mut graph, path)?;
        Ok(graph)
    }
}
