//! The tests that lit discovers.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// How a lit process was started. It suffices to repeat the discovery without the build system.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LitInvocation {
    /// The Python executable.
    pub interpreter: PathBuf,
    /// The script, its arguments, and the options from `LIT_OPTS`.
    pub arguments: Vec<String>,
    pub working_directory: PathBuf,
    /// The directory that contains the `lit` package.
    pub package_directory: PathBuf,
}

/// What lit executes as one unit: a test, or a GoogleTest shard.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DiscoveredTest {
    /// The name of the suite.
    pub suite: String,
    /// The components of the path in the suite.
    pub path: Vec<String>,
    /// The GoogleTest executable.
    pub program: Option<PathBuf>,
    /// The test file, or the GoogleTest executable.
    pub source_path: PathBuf,
    /// The absolute path that makes lit find the test. For GoogleTest it is a directory.
    pub lit_argument: PathBuf,
    /// Whether the configuration or a `REQUIRES` or `UNSUPPORTED` line excludes the test. It is
    /// evaluated only on request, and is false otherwise.
    pub is_unsupported: bool,
}

/// Returns lit's name for a test: `SUITE :: PATH`.
pub fn format_test_name(suite: &str, path: &[String]) -> String {
    format!("{suite} :: {}", path.join("/"))
}

impl DiscoveredTest {
    pub fn get_full_name(&self) -> String {
        format_test_name(&self.suite, &self.path)
    }

    /// Returns the full name, or for GoogleTest the name up to the program, because the number of
    /// shards depends on the machine.
    pub fn get_selection_name(&self) -> String {
        let program_name = self.program.as_ref().and_then(|path| path.file_name());
        let program_index = self
            .path
            .iter()
            .rposition(|component| program_name == Some(component.as_ref()));
        let length = program_index.map_or(self.path.len(), |index| index + 1);
        format_test_name(&self.suite, &self.path[..length])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_test(path: &str, program: Option<&str>) -> DiscoveredTest {
        DiscoveredTest {
            suite: "unit".into(),
            path: path.split('/').map(String::from).collect(),
            program: program.map(PathBuf::from),
            ..DiscoveredTest::default()
        }
    }

    #[test]
    fn selection_name_of_google_test_omits_shard() {
        let test = create_test("IR/./IRTests/3/8", Some("/build/IR/./IRTests"));
        assert_eq!(test.get_selection_name(), "unit :: IR/./IRTests");
    }

    #[test]
    fn selection_name_of_file_test_is_full_name() {
        let test = create_test("a/b.ll", None);
        assert_eq!(test.get_selection_name(), test.get_full_name());
    }
}
