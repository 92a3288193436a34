//! Asks lit which tests exist, without running any.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::discovery::{DiscoveredTest, LitInvocation};
use super::events::Discovery;
use super::plugin::{PluginSettings, SessionDirectory};
use crate::sys::cancellation::Cancellation;
use crate::sys::process::{Command, Exit};

const MAX_OUTPUT_SIZE: usize = 4096;

#[derive(Clone, Debug, Default)]
pub struct ListRequest {
    /// Replaces the test paths of the invocation, unless it is empty.
    pub test_paths: Vec<PathBuf>,
    /// The full names of the tests for which to evaluate [`DiscoveredTest::is_unsupported`].
    pub check_supported: Vec<String>,
}

/// Repeats the test discovery of `invocation`. lit's filters and shards do not apply.
pub fn list_tests(
    invocation: &LitInvocation,
    request: &ListRequest,
    cancellation: &Cancellation,
) -> Result<Vec<DiscoveredTest>> {
    let directory = SessionDirectory::new()?;
    let output_path = directory.path().join("tests.json");
    let [(_, mut python_path), _] = directory.configure_plugin(&PluginSettings::List {
        output_path: &output_path,
        test_paths: &request.test_paths,
        check_supported: &request.check_supported,
    })?;
    if !invocation.package_directory.is_empty() {
        python_path.extend([":".as_ref(), invocation.package_directory.as_os_str()]);
    }
    let command = Command::new(&invocation.interpreter)
        .args(&invocation.arguments)
        .current_dir(&invocation.working_directory)
        .env("PYTHONPATH", python_path)
        .env_remove("LIT_OPTS")
        .with_output_limit(MAX_OUTPUT_SIZE)
        .with_purpose("to list the tests");
    let output = command.run(cancellation)?;
    if output.exit != Exit::Code(0) || !output_path.exists() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        bail!(
            "cannot list the tests: `{command}` {}: {}",
            output.exit,
            stderr.trim()
        );
    }
    let discovery: Discovery = serde_json::from_slice(&fs_err::read(&output_path)?)?;
    let mut tests = Vec::with_capacity(discovery.tests.len());
    for entry in &discovery.tests {
        let suite = discovery.suites.get(entry.suite_index);
        tests.push(entry.to_discovered_test(suite.context("a test has no suite")?));
    }
    Ok(tests)
}
