//! Lists the tests that exist now.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use itertools::Itertools;

use crate::diff::context::DiffContext;
use crate::diff::file_classifier::get_test_path;
use crate::lit::discovery::{DiscoveredTest, LitInvocation};
use crate::lit::result_code::ResultCode;
use crate::lit::{self, ListRequest};
use crate::source::patch::GitPath;
use crate::store::manifest::{SuiteRecord, TestRecord};
use crate::sys::cancellation::Cancellation;

/// Returns all tests of the baseline's suites, as lit discovers them now. If lit cannot be run,
/// returns the baseline's tests and the other files in its suites that have a `RUN:` line.
pub fn list_current_tests(
    context: &DiffContext,
    cancellation: &Cancellation,
) -> Result<Vec<DiscoveredTest>> {
    match discover_with_lit(context, cancellation) {
        Ok(tests) => Ok(tests),
        Err(error) if cancellation.is_requested() => Err(error),
        Err(error) => {
            log::warn!("finding the tests by their file names: {error:#}");
            discover_by_suffix(context)
        }
    }
}

fn discover_with_lit(
    context: &DiffContext,
    cancellation: &Cancellation,
) -> Result<Vec<DiscoveredTest>> {
    let (manifest, source_root) = (context.manifest, context.repository.get_root());
    let invocations = manifest.lit_invocations.iter();
    let mut invocations = invocations
        .unique_by(|invocation| list_parameters(invocation))
        .peekable();
    invocations
        .peek()
        .context("the baseline does not record how lit was started")?;
    let suites = manifest
        .suites
        .iter()
        .filter(|suite| !suite.discovery_root.is_empty() || !suite.suffixes.is_empty());
    let unsupported_tests = manifest
        .tests
        .iter()
        .filter(|test| test.verdict == ResultCode::Unsupported);
    let request = ListRequest {
        test_paths: suites
            .map(|suite| source_root.join(&suite.discovery_root))
            .collect(),
        check_supported: unsupported_tests.map(|test| test.name.clone()).collect(),
    };
    let mut tests = IndexMap::new();
    for invocation in invocations {
        let mut invocation = invocation.clone();
        // The checkout may have moved since the baseline.
        if let Ok(directory) = invocation
            .working_directory
            .strip_prefix(&manifest.source.root)
        {
            invocation.working_directory = source_root.join(directory);
        }
        for test in lit::list_tests(&invocation, &request, cancellation)? {
            tests
                .entry((test.get_full_name(), test.lit_argument.clone()))
                .or_insert(test);
        }
    }
    Ok(tests.into_values().collect())
}

/// Returns the arguments that can change which tests exist. Shards have the same.
fn list_parameters(invocation: &LitInvocation) -> Vec<&str> {
    let mut parameters = Vec::new();
    for [previous, argument] in invocation.arguments.array_windows() {
        let is_parameter = |text: &str| text.starts_with("-D") || text.starts_with("--param");
        if is_parameter(argument) || previous == "-D" || previous == "--param" {
            parameters.push(argument.as_str());
        }
    }
    parameters
}

fn discover_by_suffix(context: &DiffContext) -> Result<Vec<DiscoveredTest>> {
    let (manifest, source_root) = (context.manifest, context.repository.get_root());
    let mut tests = IndexMap::new();
    for record in &manifest.tests {
        let suite = &manifest.suites[record.suite_index];
        let test = describe_baseline_test(source_root, suite, record);
        if test.program.is_some() || test.source_path.exists() {
            tests.insert(test.source_path.clone(), test);
        }
    }
    let mut paths = context.repository.list_tracked_files()?;
    for change in context
        .repository
        .list_modified_and_untracked_files("HEAD")?
    {
        paths.extend(change.new_path);
    }
    for path in paths {
        let source_path = source_root.join(path.as_path());
        if !tests.contains_key(&source_path)
            && let Some(suite) = find_suite_of_test(context, &path)?
        {
            let path_in_suite = path.as_path().strip_prefix(&suite.source_root)?;
            let test = DiscoveredTest {
                suite: suite.name.clone(),
                path: split_components(&path_in_suite.to_string_lossy()),
                lit_argument: source_root.join(&suite.discovery_root).join(path_in_suite),
                source_path: source_path.clone(),
                ..DiscoveredTest::default()
            };
            tests.insert(source_path, test);
        }
    }
    Ok(tests.into_values().collect())
}

fn describe_baseline_test(
    source_root: &Path,
    suite: &SuiteRecord,
    record: &TestRecord,
) -> DiscoveredTest {
    let discovery_root = source_root.join(&suite.discovery_root);
    let mut test = DiscoveredTest {
        suite: suite.name.clone(),
        path: record.path.clone(),
        source_path: source_root.join(get_test_path(suite, record)),
        lit_argument: discovery_root.join(record.path.join("/")),
        ..DiscoveredTest::default()
    };
    if let Some(directory) = &record.program_directory {
        // The unit is a shard, which then stands for its program.
        let unit_path = record
            .unit_name()
            .split_once(" :: ")
            .map_or_default(|(_, path)| path);
        test.path = split_components(unit_path);
        test.source_path = discovery_root.join(unit_path);
        test.program = Some(PathBuf::new());
        test.lit_argument = discovery_root.join(directory);
    }
    test
}

fn split_components(path: &str) -> Vec<String> {
    path.split('/').map(String::from).collect()
}

/// Returns the innermost suite of the file at `path`, if the file has the form of a test.
pub(super) fn find_suite_of_test<'a>(
    context: &DiffContext<'a>,
    path: &GitPath,
) -> Result<Option<&'a SuiteRecord>> {
    let suites = context.manifest.suites.iter().filter(|suite| {
        let path_in_suite = path.as_path().strip_prefix(&suite.source_root);
        path_in_suite.is_ok_and(|path| path.iter().all(|component| component != "Inputs"))
            && suite.suffixes.iter().any(|suffix| path.ends_with(suffix))
    });
    let Some(suite) = suites.max_by_key(|suite| suite.source_root.len()) else {
        return Ok(None);
    };
    let content = context
        .repository
        .read_file(path.as_path())?
        .unwrap_or_default();
    Ok(memchr::memmem::find(&content, b"RUN:").map(|_| suite))
}
