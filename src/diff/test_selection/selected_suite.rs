//! A selection applied to the tests that exist now.

use std::path::{Component, Path, PathBuf};

use super::selection::Selection;
use crate::dependencies::resolve_links;
use crate::lit::discovery::DiscoveredTest;

pub struct SelectedSuite {
    pub selection: Selection,
    /// All tests, selected or not.
    pub tests: Vec<DiscoveredTest>,
}

impl SelectedSuite {
    pub fn iter_selected_tests(&self) -> impl Iterator<Item = &DiscoveredTest> {
        let tests = self.tests.iter();
        tests.filter(|test| self.selection.get_reason(test).is_some())
    }

    /// Returns the sorted lines of a response file that makes lit run the selected tests.
    pub fn list_lit_arguments(&self, working_directory: &Path) -> Vec<String> {
        // Comparing bytes is several times faster than comparing the components of paths.
        let mut paths: Vec<PathBuf> = self
            .iter_selected_tests()
            .map(find_printable_ancestor)
            .collect();
        paths.sort_by_cached_key(|path| {
            let bytes = path.as_os_str().as_encoded_bytes().iter();
            Vec::from_iter(bytes.map(|&byte| if byte == b'/' { 0 } else { byte }))
        });
        // A test below a listed directory would run twice. It follows that directory in this order.
        paths.dedup_by(|path, outer| {
            path.as_os_str()
                .as_encoded_bytes()
                .starts_with(outer.as_os_str().as_encoded_bytes())
                && path.starts_with(outer)
        });
        (paths.iter())
            .map(|path| format_lit_argument(path, working_directory))
            .collect()
    }

    /// Returns the tests that `query` names: by lit name, by path in the suite, or by the path of
    /// the test or of a directory above it.
    pub fn find_tests(&self, query: &str, working_directory: &Path) -> Vec<&DiscoveredTest> {
        let path = resolve_links(&working_directory.join(query));
        let is_match = |test: &&DiscoveredTest| {
            let name = test.get_selection_name();
            let is_in_program = test.program.is_some() && query.starts_with(&format!("{name}/"));
            name == query
                || is_in_program
                || name
                    .split_once(" :: ")
                    .is_some_and(|(_, path)| path == query)
                || test.source_path.starts_with(&path)
                || test.lit_argument.starts_with(&path)
        };
        self.tests.iter().filter(is_match).collect()
    }
}

/// A line of a response file can contain neither a line break nor bytes that are not UTF-8, so
/// such a test is selected through its directory.
fn find_printable_ancestor(test: &DiscoveredTest) -> PathBuf {
    let is_printable = |component: &Component| {
        let name = component.as_os_str().to_string_lossy();
        // The lit plugin replaces a byte that is not UTF-8 with `?`.
        let is_replaced = name.contains('?') && !test.source_path.exists();
        !is_replaced && !name.contains(['\n', '\r', char::REPLACEMENT_CHARACTER])
    };
    test.lit_argument
        .components()
        .take_while(is_printable)
        .collect()
}

/// Formats `path` relative to `working_directory`, if it is below it.
pub fn format_lit_argument(path: &Path, working_directory: &Path) -> String {
    let relative_path = path.strip_prefix(working_directory).unwrap_or(path);
    let text = relative_path.to_string_lossy();
    // lit would read these as an option or as a response file.
    if text.is_empty() || text.starts_with(['-', '@']) {
        format!("./{text}")
    } else {
        text.into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_arguments(paths: &[&str]) -> Vec<String> {
        let tests = paths.iter().map(|path| DiscoveredTest {
            lit_argument: path.into(),
            ..DiscoveredTest::default()
        });
        let suite = SelectedSuite {
            selection: Selection::from_reason_for_all(String::new()),
            tests: tests.collect(),
        };
        suite.list_lit_arguments(Path::new("/w"))
    }

    #[test]
    fn path_below_listed_directory_is_omitted() {
        assert_eq!(
            list_arguments(&["/w/a/b", "/w/a-b", "/w/a/.", "/x/c", "/x/c"]),
            ["a", "a-b", "/x/c"]
        );
    }

    #[test]
    fn path_that_resembles_option_gets_prefix() {
        assert_eq!(list_arguments(&["/w/-a", "/w/@b"]), ["./-a", "./@b"]);
    }

    #[test]
    fn name_with_line_break_is_selected_through_directory() {
        assert_eq!(list_arguments(&["/w/a/b\nc.ll"]), ["a"]);
    }
}
