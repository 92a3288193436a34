//! The paths of a test and of its suite, from which the search for a binary starts.

use std::path::PathBuf;

use itertools::Itertools;

use crate::source::paths::is_system_path;

#[derive(Clone, Debug, Default)]
pub struct SuitePaths {
    pub exec_root: PathBuf,
    /// The directories that the suite's configuration names, such as `llvm_tools_dir`.
    pub tool_directories: Vec<PathBuf>,
    /// The value of `PATH`.
    pub search_path: String,
    /// The value of `LD_LIBRARY_PATH`.
    pub library_path: String,
}

#[derive(Clone, Debug, Default)]
pub struct TestCommands {
    /// The RUN lines after substitution.
    pub lines: Vec<String>,
    pub working_directory: PathBuf,
    /// The value of `PATH`.
    pub search_path: String,
    /// The executables that the test started, if they were observed.
    pub executed_programs: Vec<PathBuf>,
}

impl SuitePaths {
    /// Lists the directories that may contain the suite's own build of an LLVM tool.
    pub fn list_build_directories(&self) -> Vec<PathBuf> {
        let search_directories = self
            .search_path
            .split(':')
            .map(PathBuf::from)
            .filter(|path| !is_system_path(path));
        self.tool_directories
            .iter()
            .cloned()
            .chain(search_directories)
            .collect()
    }
}

impl TestCommands {
    /// Returns the distinct tokens of the RUN lines that can be a program name or a path.
    pub(super) fn tokenize_lines(&self) -> Vec<String> {
        let is_separator = |it: char| it.is_whitespace() || "|&;()<>=,\"'`".contains(it);
        let mut tokens = Vec::new();
        for line in &self.lines {
            let shell_words = shlex::split(line).unwrap_or_default();
            tokens.extend(shell_words.into_iter().filter(|word| word.contains(' ')));
            let words = line
                .split(is_separator)
                .filter(|it| !it.is_empty() && !it.starts_with('-'));
            tokens.extend(words.map(String::from));
        }
        tokens.into_iter().unique().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tokenize(line: &str) -> Vec<String> {
        TestCommands {
            lines: vec![line.into()],
            ..TestCommands::default()
        }
        .tokenize_lines()
    }

    #[test]
    fn tokens_include_flag_values_and_pipeline_stages() {
        assert_eq!(
            tokenize("opt --load=lib/p.so<in|opt"),
            ["opt", "lib/p.so", "in"]
        );
    }

    #[test]
    fn quoted_path_with_a_space_is_one_token() {
        assert_eq!(tokenize("'my tools/opt' -S")[0], "my tools/opt");
    }
}
