//! The `ignore` setting.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobSet};

/// Globs for the files whose changes do not count. `*` does not match `/`; `**` does.
#[derive(Default)]
pub struct IgnoreSet {
    globs: GlobSet,
    /// The working directory, relative to the repository root.
    working_directory: PathBuf,
}

impl IgnoreSet {
    /// `working_directory` is relative to the repository root.
    pub fn new(patterns: &[String], working_directory: &Path) -> Result<Self> {
        let mut builder = GlobSet::builder();
        for pattern in patterns {
            let glob = GlobBuilder::new(pattern.trim_start_matches("./").trim_matches('/'))
                .literal_separator(true)
                .build()
                .with_context(|| format!("invalid value `{pattern}` for ignore"))?;
            builder.add(glob);
        }
        Ok(Self {
            globs: builder.build()?,
            working_directory: working_directory.into(),
        })
    }

    /// Returns whether a glob matches the file name of `path`, or matches `path` or one of its
    /// directories relative to the repository root or to the working directory.
    pub fn matches(&self, path: &str) -> bool {
        if self.globs.is_empty() {
            return false;
        }
        let path = Path::new(path);
        let forms = [
            Some(path),
            path.strip_prefix(&self.working_directory).ok(),
            path.file_name().map(Path::new),
        ];
        let mut candidates = forms.into_iter().flatten().flat_map(Path::ancestors);
        candidates.any(|candidate| !candidate.is_empty() && self.globs.is_match(candidate))
    }

    /// Returns whether a glob such as `NAME` or `NAME/**` matches every file in `directory`.
    pub fn matches_directory(&self, directory: &str) -> bool {
        self.matches(&format!("{directory}/\0"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_set(pattern: &str) -> IgnoreSet {
        IgnoreSet::new(&[pattern.into()], Path::new("llvm")).unwrap()
    }

    #[test]
    fn star_does_not_match_separator() {
        assert!(create_set("src/*.c").matches("src/a.c"));
        assert!(!create_set("src/*.c").matches("src/core/a.c"));
    }

    #[test]
    fn double_star_matches_any_depth() {
        assert!(create_set("src/**/*.c").matches("src/core/x/a.c"));
    }

    #[test]
    fn glob_matches_file_name_in_any_directory() {
        assert!(create_set("*.md").matches("docs/gate.md"));
    }

    #[test]
    fn glob_matches_parent_directory() {
        assert!(create_set("./third_party/").matches("third_party/zlib/a.c"));
    }

    #[test]
    fn glob_may_start_at_working_directory() {
        assert!(create_set("utils/*.c").matches("llvm/utils/a.c"));
    }

    #[test]
    fn directory_matches_only_if_all_its_files_do() {
        assert!(create_set("vendor/**").matches_directory("vendor"));
        assert!(!create_set("vendor/*.c").matches_directory("vendor"));
    }

    #[test]
    fn malformed_glob_is_rejected() {
        assert!(IgnoreSet::new(&["[".into()], Path::new("")).is_err());
    }
}
