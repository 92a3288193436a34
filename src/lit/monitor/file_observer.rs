//! Converts the paths in system calls to [`FileAccess`] values.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::lit::file_access::{AccessKind, FileAccess};

/// The kernel's limit for the symbolic links in one path.
const MAX_SYMLINK_COUNT: usize = 40;
/// Tests create temporary files without bound, so the cache is cleared at this size.
const MAX_CACHE_SIZE: usize = 50_000;
const VIRTUAL_DIRECTORIES: [&str; 3] = ["/proc", "/sys", "/dev"];

#[derive(Clone, Default)]
struct ResolvedPath {
    path: PathBuf,
    /// The symbolic links that were traversed.
    symlinks: Vec<PathBuf>,
}

/// Resolves symbolic links, also in paths that do not exist.
pub struct FileObserver {
    session_directory: PathBuf,
    cache: FxHashMap<OsString, Arc<ResolvedPath>>,
}

impl FileObserver {
    pub fn new(session_directory: &Path) -> Self {
        Self {
            session_directory: session_directory.into(),
            cache: FxHashMap::default(),
        }
    }

    /// Call this when a process creates or moves a symbolic link.
    pub fn clear_cache(&mut self) {
        self.cache.clear();
    }

    /// Lists the accesses that an access to the absolute `path` implies.
    pub fn list_accesses(&mut self, path: &Path, kind: AccessKind) -> Vec<FileAccess> {
        // A checkout can be in /dev/shm.
        let is_virtual = VIRTUAL_DIRECTORIES
            .iter()
            .any(|directory| path.starts_with(directory))
            && !path.starts_with("/dev/shm");
        if is_virtual || path.starts_with(&self.session_directory) {
            return Vec::new();
        }
        if self.cache.len() > MAX_CACHE_SIZE {
            self.clear_cache();
        }
        let resolved = self.resolve_path(path, 0);
        let mut accesses = vec![FileAccess {
            path: resolved.path.clone(),
            kind,
        }];
        for symlink in &resolved.symlinks {
            accesses.push(FileAccess {
                path: symlink.clone(),
                kind: AccessKind::Stat,
            });
        }
        accesses
    }

    fn resolve_path(&mut self, path: &Path, symlink_depth: usize) -> Arc<ResolvedPath> {
        if let Some(resolved) = self.cache.get(path.as_os_str()) {
            return resolved.clone();
        }
        let mut components = path.components();
        let last_component = components.next_back();
        let mut resolved = match components.as_path() {
            parent if parent.is_empty() => ResolvedPath::default(),
            parent => Arc::unwrap_or_clone(self.resolve_path(parent, symlink_depth)),
        };
        match last_component {
            Some(Component::ParentDir) => _ = resolved.path.pop(),
            Some(component) => {
                resolved.path.push(component);
                if symlink_depth.max(resolved.symlinks.len()) < MAX_SYMLINK_COUNT
                    && let Ok(target) = resolved.path.read_link()
                {
                    let target_path = resolved.path.with_file_name(target);
                    let target = self.resolve_path(&target_path, symlink_depth + 1);
                    resolved.symlinks.push(resolved.path);
                    resolved
                        .symlinks
                        .extend(target.symlinks.iter().take(MAX_SYMLINK_COUNT).cloned());
                    resolved.path = target.path.clone();
                }
            }
            None => {}
        }
        let resolved = Arc::new(resolved);
        self.cache.insert(path.into(), resolved.clone());
        resolved
    }
}

/// Classifies a call of `open` by its flags.
pub fn classify_open(flags: i32) -> AccessKind {
    if flags & libc::O_TMPFILE == libc::O_TMPFILE || flags & libc::O_PATH != 0 {
        AccessKind::Stat
    } else if flags & libc::O_DIRECTORY != 0 {
        AccessKind::List
    } else if flags & libc::O_ACCMODE == libc::O_WRONLY
        || flags & (libc::O_TRUNC | libc::O_EXCL) != 0
    {
        AccessKind::Write
    } else {
        AccessKind::Read
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    /// Creates `links`, accesses `path`, and returns the accessed paths. All are relative.
    fn list_paths(links: &[(&str, &str)], path: &str) -> Vec<String> {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        for (link, target) in links {
            symlink(target, root.join(link)).unwrap();
        }
        let mut observer = FileObserver::new(&root.join("session"));
        let accesses = observer.list_accesses(&root.join(path), AccessKind::Read);
        let to_relative = |access: FileAccess| {
            access
                .path
                .strip_prefix(&root)
                .unwrap()
                .display()
                .to_string()
        };
        accesses.into_iter().map(to_relative).collect()
    }

    #[test]
    fn parent_component_applies_to_symlink_target() {
        assert_eq!(
            list_paths(&[("link", "a/b")], "link/.././input"),
            ["a/input", "link"]
        );
    }

    #[test]
    fn each_link_of_chain_is_listed() {
        let links = [("first", "second"), ("second", "input")];
        assert_eq!(list_paths(&links, "first"), ["input", "first", "second"]);
    }

    #[test]
    fn symlink_cycle_terminates() {
        assert_eq!(list_paths(&[("cycle", "cycle")], "cycle")[0], "cycle");
    }

    #[test]
    fn session_directory_is_ignored() {
        assert!(list_paths(&[], "session/1.profraw").is_empty());
    }

    #[test]
    fn open_is_classified_by_flags() {
        assert_eq!(
            classify_open(libc::O_RDWR | libc::O_CREAT),
            AccessKind::Read
        );
        assert_eq!(
            classify_open(libc::O_RDWR | libc::O_TRUNC),
            AccessKind::Write
        );
        assert_eq!(
            classify_open(libc::O_RDONLY | libc::O_DIRECTORY),
            AccessKind::List
        );
    }
}
