//! What a path alone indicates about a file.

use std::path::Path;

use super::lexer::Language;

/// The directories of the operating system and of installed toolchains.
const SYSTEM_DIRECTORIES: [&str; 11] = [
    "/Applications",
    "/Library",
    "/bin",
    "/rustc",
    "/sbin",
    "/usr/bin",
    "/usr/include",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/include",
    "/usr/sbin",
];

/// The extensions of assembly files and of the inputs of common code generators.
const GENERATOR_INPUT_EXTENSIONS: [&str; 9] =
    ["S", "fbs", "in", "l", "pdll", "proto", "s", "td", "y"];

/// Returns whether `path` belongs to the operating system, a toolchain or cargo's registry.
pub fn is_system_path(path: &Path) -> bool {
    let is_below = |directory: &&str| path.starts_with(directory);
    SYSTEM_DIRECTORIES.iter().any(is_below)
        || path
            .iter()
            .any(|part| part == ".cargo" || part == ".rustup")
}

/// Returns whether `path` is a C-family file that is compiled by itself.
pub fn is_translation_unit(path: &Path) -> bool {
    Language::from_path(&path.to_string_lossy()) == Some(Language::TranslationUnit)
}

/// Returns whether `path` is a C-family or Rust file.
pub fn is_source_file(path: &str) -> bool {
    Language::from_path(path).is_some()
}

/// Returns whether a build is likely to compile `path` or to generate code from it.
pub fn is_possible_build_input(path: &str) -> bool {
    let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
    is_source_file(path) || GENERATOR_INPUT_EXTENSIONS.contains(&extension)
}

/// Returns the directories above the relative `path`, nearest first. The last is the empty string.
pub fn iter_parent_directories(path: &str) -> impl Iterator<Item = &str> {
    let separators = path.rmatch_indices('/');
    separators.map(|(offset, _)| &path[..offset]).chain([""])
}

/// Returns the last component of `path`.
pub fn get_file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// Removes `.`, `NAME/..` and repeated separators, without resolving symbolic links.
pub fn normalize_path_bytes(path: &[u8]) -> Vec<u8> {
    let is_absolute = path.starts_with(b"/");
    let mut parts: Vec<&[u8]> = Vec::new();
    for part in path.split(|&byte| byte == b'/') {
        match part {
            b"" | b"." => {}
            b".." if parts.last().is_some_and(|last| last != b"..") => {
                parts.pop();
            }
            b".." if is_absolute => {}
            _ => parts.push(part),
        }
    }
    let mut normalized = parts.join(&b'/');
    if is_absolute {
        normalized.insert(0, b'/');
    } else if normalized.is_empty() {
        normalized.push(b'.');
    }
    normalized
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalize_resolves_parent_components_lexically() {
        for (path, expected) in [
            ("/a/./b//../c/", "/a/c"),
            ("../../a/../b", "../../b"),
            ("/../a", "/a"),
            ("a/..", "."),
        ] {
            assert_eq!(normalize_path_bytes(path.as_bytes()), expected.as_bytes());
        }
    }

    #[test]
    fn parent_directories_end_with_root() {
        let directories: Vec<_> = iter_parent_directories("a/b/c.c").collect();
        assert_eq!(directories, ["a/b", "a", ""]);
    }
}
