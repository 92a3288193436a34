//! Loads the graph of a ninja build from `build.ninja`, `.ninja_log` and `.ninja_deps`.

pub mod build_log;
pub mod deps_log;
mod lexer;
pub mod manifest;
mod variables;

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};

use self::build_log::BuildLog;
use self::deps_log::DepsLog;
use self::manifest::{BuildStatement, Manifest};
use super::depfile::parse_rules;
use super::graph::{BuildGraph, Edge, EdgeHistory, NodeId};
use super::outdated::read_modification_time;

pub(super) const MANIFEST_FILE: &str = "build.ninja";

/// Adds every build statement of the ninja build in `directory`.
pub(super) fn add_directory(graph: &mut BuildGraph, directory: &Path) -> Result<()> {
    let resolve = |path: &[u8]| directory.join(OsStr::from_bytes(path));
    let text = fs_err::read(directory.join(MANIFEST_FILE))?;
    let manifest = Manifest::parse(&text, &|path| Ok(fs_err::read(resolve(path))?))
        .context("invalid build.ninja")?;
    let log_directory = resolve(&manifest.log_directory);
    let build_log_content = read_if_exists(&log_directory.join(".ninja_log"))?;
    let deps_log_content = read_if_exists(&log_directory.join(".ninja_deps"))?;
    let deps_log = DepsLog::parse(&deps_log_content).context("invalid .ninja_deps")?;
    let mut loader = EdgeLoader {
        directory,
        build_log: BuildLog::parse(&build_log_content).context("invalid .ninja_log")?,
        deps_log_nodes: vec![None; deps_log.get_path_count()],
        deps_log,
        graph,
    };
    for statement in &manifest.statements {
        loader.add_statement(statement)?;
    }
    let configuration = graph.intern_path(directory, MANIFEST_FILE.as_bytes());
    graph.set_configuration(configuration);
    Ok(())
}

fn read_if_exists(path: &Path) -> Result<Vec<u8>> {
    match fs_err::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        result => Ok(result?),
    }
}

struct EdgeLoader<'a> {
    graph: &'a mut BuildGraph,
    directory: &'a Path,
    build_log: BuildLog<'a>,
    deps_log: DepsLog<'a>,
    /// The node of each path in the deps log, interned on first use.
    deps_log_nodes: Vec<Option<NodeId>>,
}

impl EdgeLoader<'_> {
    fn add_statement(&mut self, statement: &BuildStatement) -> Result<()> {
        let mut history = self.get_history(statement);
        let mut discovered_inputs = None;
        if statement.uses_deps_log {
            discovered_inputs = self.read_logged_inputs(&statement.outputs[0])?;
            if discovered_inputs.is_none() {
                history = EdgeHistory::NotBuilt;
            }
        } else if !statement.depfile.is_empty() {
            let path = self.directory.join(OsStr::from_bytes(&statement.depfile));
            for rule in parse_rules(&read_if_exists(&path)?) {
                let inputs: &mut Vec<NodeId> = discovered_inputs.get_or_insert_default();
                inputs.extend(self.intern_paths(&rule.prerequisites));
            }
        }
        let edge = Edge {
            outputs: self.intern_paths(&statement.outputs),
            declared_inputs: self.intern_paths(&statement.inputs),
            discovered_inputs,
            history,
            flags_hash: statement.flags_hash,
        };
        self.graph.add_edge(edge);
        Ok(())
    }

    fn get_history(&self, statement: &BuildStatement) -> EdgeHistory {
        let Some(command) = &statement.command else {
            return EdgeHistory::Phony;
        };
        match self.build_log.find_entry(&statement.outputs[0]) {
            None if statement.is_generator => EdgeHistory::Unrecorded,
            None => EdgeHistory::NotBuilt,
            Some(entry)
                if !statement.is_generator && self.build_log.is_command_changed(entry, command) =>
            {
                EdgeHistory::CommandChanged
            }
            Some(entry) => EdgeHistory::Built {
                time: entry.time,
                is_restat: statement.is_restat,
            },
        }
    }

    /// Returns `None` if the deps log has no record for the current version of `output`.
    fn read_logged_inputs(&mut self, output: &[u8]) -> Result<Option<Vec<NodeId>>> {
        let Some(record) = self.deps_log.find_record(output) else {
            return Ok(None);
        };
        let modified = read_modification_time(&self.directory.join(OsStr::from_bytes(output)))?;
        if modified.is_some_and(|modified| modified > record.time) {
            return Ok(None);
        }
        let mut inputs = Vec::new();
        for path_index in record.iter_path_indices() {
            inputs.push(*self.deps_log_nodes[path_index].get_or_insert_with(|| {
                let path = self.deps_log.get_path(path_index);
                self.graph.intern_path(self.directory, path)
            }));
        }
        Ok(Some(inputs))
    }

    fn intern_paths(&mut self, paths: &[Vec<u8>]) -> Vec<NodeId> {
        let intern = |path: &Vec<u8>| self.graph.intern_path(self.directory, path);
        paths.iter().map(intern).collect()
    }
}
