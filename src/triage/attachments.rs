//! Copies the files that a command names, so that the tool never runs on the user's own files.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;

use super::artifact_directory;
use super::error::{ErrorCode, Result, TriageError};
use super::options::CrashCommand;
use super::path_arguments::{PathCandidate, contains_separator, is_directory_flag, replace_paths};
use super::test_case::Attachment;
use crate::toolchain::locator::is_executable;

/// A larger file that an argument names is an external path.
const MAX_NAMED_FILE_BYTES: u64 = 8 << 20;
/// The limits for all files that are found by listing directories.
const MAX_LISTED_ENTRY_COUNT: usize = 1000;
const MAX_LISTED_BYTES: u64 = 16 << 20;
const SYSTEM_DIRECTORIES: [&str; 3] = ["/dev", "/proc", "/sys"];

/// The files of a command.
pub struct CollectedFiles {
    pub attachments: Arc<[Attachment]>,
    /// Programs, shared libraries, and files and directories above the limits. The arguments name
    /// them by these absolute paths.
    pub external_paths: Vec<PathBuf>,
}

pub struct AttachmentCollector<'a> {
    command: &'a CrashCommand,
    attachments: IndexMap<PathBuf, Attachment>,
    /// The `fileN-NAME` of each path that has one.
    local_names: BTreeMap<PathBuf, String>,
    external_paths: Vec<PathBuf>,
    listed_entry_count: usize,
    listed_byte_count: u64,
    first_error: Option<TriageError>,
}

/// The entries of a directory tree that fit the limits, breadth first.
#[derive(Default)]
struct Listing {
    /// Relative paths, with the size of each file, and `None` for a directory.
    entries: Vec<(PathBuf, Option<u64>)>,
    is_truncated: bool,
}

impl<'a> AttachmentCollector<'a> {
    pub fn new(command: &'a CrashCommand) -> Self {
        Self {
            command,
            attachments: IndexMap::new(),
            local_names: BTreeMap::new(),
            external_paths: Vec::new(),
            listed_entry_count: 0,
            listed_byte_count: 0,
            first_error: None,
        }
    }

    /// Copies the files that `argument` names, and returns it with the paths of the copies.
    pub fn rewrite_argument(&mut self, argument: &str) -> String {
        replace_paths(argument, &mut |candidate| self.collect_path(candidate))
    }

    /// [`Self::rewrite_argument`] for an argument that is known to be a path.
    pub fn rewrite_path(&mut self, text: &str) -> String {
        let path = self.collect_path(PathCandidate {
            text,
            is_certain: true,
        });
        path.unwrap_or_else(|| text.to_owned())
    }

    /// [`Self::rewrite_argument`] for each of `args`.
    pub fn rewrite_arguments(&mut self, args: &[String]) -> Vec<String> {
        let mut rewritten = Vec::with_capacity(args.len());
        let mut is_path = false;
        for argument in args {
            rewritten.push(if is_path {
                self.rewrite_path(argument)
            } else {
                self.rewrite_argument(argument)
            });
            is_path = is_directory_flag(argument);
        }
        rewritten
    }

    /// Copies the files beside `input_path` and those of the working directory, for a tool that
    /// opens files which no argument names.
    pub fn add_surrounding_files(&mut self, input_path: Option<&Path>) {
        let working_directory = &self.command.working_directory;
        let input_directory = input_path
            .and_then(Path::parent)
            .filter(|parent| !parent.is_empty());
        let input_directory = input_directory.map(|directory| working_directory.join(directory));
        for directory in input_directory.iter().chain([working_directory]) {
            // The first directory must leave room for the second.
            let listing = self.list_directory(directory, self.get_remaining_entry_count() / 2);
            self.add_listing(directory, Path::new(""), listing);
        }
    }

    fn get_remaining_entry_count(&self) -> usize {
        MAX_LISTED_ENTRY_COUNT.saturating_sub(self.listed_entry_count)
    }

    pub fn finish(self) -> Result<CollectedFiles> {
        match self.first_error {
            Some(error) => Err(error),
            None => Ok(CollectedFiles {
                attachments: self.attachments.into_values().collect(),
                external_paths: self.external_paths,
            }),
        }
    }

    fn collect_path(
        &mut self,
        PathCandidate { text, is_certain }: PathCandidate,
    ) -> Option<String> {
        let path = self.command.resolve_path(text);
        let is_system_path = SYSTEM_DIRECTORIES
            .iter()
            .any(|name| Path::new(text).starts_with(name));
        if is_system_path || path.parent().is_none() {
            return None;
        }
        let Ok(metadata) = path.metadata() else {
            // The tool may create this file.
            return self
                .is_in_existing_directory(text)
                .then(|| self.assign_local_name(&path));
        };
        if !is_certain && !text.contains(['/', '.']) {
            // A word such as `build` may not be meant as a path, so it keeps its name.
            if metadata.is_dir() {
                let listing = self.list_directory(&path, self.get_remaining_entry_count());
                self.add_entry(&path, text.into(), true);
                self.add_listing(&path, Path::new(text), listing);
                return Some(text.to_owned());
            }
            if metadata.is_file() && metadata.len() <= MAX_NAMED_FILE_BYTES {
                self.add_entry(&path, text.into(), true);
                return Some(text.to_owned());
            }
        }
        if let Some(name) = self.local_names.get(&path) {
            return Some(name.clone());
        }
        if metadata.is_dir() {
            let listing = self.list_directory(&path, self.get_remaining_entry_count());
            if !listing.is_truncated {
                let name = self.assign_local_name(&path);
                self.add_entry(&path, name.as_str().into(), false);
                self.add_listing(&path, Path::new(&name), listing);
                return Some(name);
            }
        } else if metadata.is_file() && metadata.len() <= MAX_NAMED_FILE_BYTES && !is_code(&path) {
            let name = self.assign_local_name(&path);
            self.add_entry(&path, name.as_str().into(), false);
            return Some(name);
        }
        let path: PathBuf = path.components().collect();
        if (metadata.is_dir() || metadata.is_file()) && !self.external_paths.contains(&path) {
            self.external_paths.push(path.clone());
        }
        Some(path.to_string_lossy().into_owned())
    }

    /// Whether `text` is a new path below a directory that it names and that exists.
    fn is_in_existing_directory(&self, text: &str) -> bool {
        for ancestor in Path::new(text).ancestors().skip(1) {
            if ancestor.is_empty() || ancestor == "/" {
                break;
            }
            if self.command.working_directory.join(ancestor).is_dir() {
                return !contains_separator(&text[ancestor.as_os_str().len()..]);
            }
        }
        false
    }

    fn assign_local_name(&mut self, path: &Path) -> String {
        let number = self.local_names.len() + 1;
        let name = self.local_names.entry(path.to_owned()).or_insert_with(|| {
            let file_name = path.file_name().unwrap_or_default().to_string_lossy();
            format!(
                "file{number}-{}",
                file_name.replace([' ', ',', ':', '=', '\n'], "_")
            )
        });
        name.clone()
    }

    fn list_directory(&self, root: &Path, max_entry_count: usize) -> Listing {
        let mut listing = Listing::default();
        let mut byte_count = self.listed_byte_count;
        let mut queue = VecDeque::from([PathBuf::new()]);
        while let Some(directory) = queue.pop_front() {
            // The tool could not read an entry that cannot be listed either.
            let Ok(entries) = std::fs::read_dir(root.join(&directory)) else {
                continue;
            };
            for entry in entries.flatten() {
                if listing.entries.len() >= max_entry_count {
                    listing.is_truncated = true;
                    return listing;
                }
                let Ok(metadata) = entry.path().metadata() else {
                    continue;
                };
                let path = directory.join(entry.file_name());
                if metadata.is_file() && byte_count + metadata.len() > MAX_LISTED_BYTES {
                    listing.is_truncated = true;
                } else if metadata.is_file() {
                    byte_count += metadata.len();
                    listing.entries.push((path, Some(metadata.len())));
                } else if metadata.is_dir()
                    && !entry.file_name().as_encoded_bytes().starts_with(b".")
                    && !artifact_directory::is_artifact_directory(&entry.path())
                {
                    listing.entries.push((path.clone(), None));
                    queue.push_back(path);
                }
            }
        }
        listing
    }

    fn add_listing(&mut self, source: &Path, destination: &Path, mut listing: Listing) {
        listing.entries.sort();
        for (path, size) in listing.entries {
            let local_path = destination.join(&path);
            // The manifest of the output directory has one line of text for each file.
            let is_listable = local_path
                .to_str()
                .is_some_and(|text| !text.contains(['\n', '\r']));
            if is_listable && !artifact_directory::is_reserved_path(&local_path) {
                self.listed_entry_count += 1;
                self.listed_byte_count += size.unwrap_or(0);
                self.add_entry(&source.join(path), local_path, true);
            }
        }
    }

    fn add_entry(&mut self, source: &Path, path: PathBuf, is_optional: bool) {
        let is_below_file = path.ancestors().skip(1).any(|ancestor| {
            self.attachments
                .get(ancestor)
                .is_some_and(|parent| parent.content.is_some())
        });
        if is_below_file || self.attachments.contains_key(&path) {
            return;
        }
        let content = match fs_err::read(source) {
            Ok(content) => Some(content.into()),
            Err(_) if source.is_dir() => None,
            Err(error) if is_optional => return log::debug!("not copying a file: {error}"),
            Err(error) => {
                self.first_error
                    .get_or_insert(ErrorCode::IrReadFailed.with_message(error));
                return;
            }
        };
        let is_executable = is_executable(source);
        self.attachments.insert(
            path.clone(),
            Attachment {
                path,
                content,
                is_executable,
                is_optional,
            },
        );
    }
}

/// Whether `path` is a program or a shared library, which finds other files relative to itself.
pub fn is_code(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    is_executable(path)
        || name.ends_with(".so")
        || name.contains(".so.")
        || name.ends_with(".dylib")
}

/// Lists the existing files that the arguments of `command` name.
pub fn list_named_files(command: &CrashCommand) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for argument in &command.args {
        replace_paths(argument.trim_prefix("@"), &mut |candidate| {
            let path = command.working_directory.join(candidate.text);
            path.is_file().then(|| {
                paths.push(path);
                String::new()
            })
        });
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rewrites `argument` in a directory that contains `keep`, `inc/a.h` and `lib.so`.
    fn collect_argument(argument: &str) -> (String, Vec<String>) {
        let directory = tempfile::tempdir().unwrap();
        std::fs::create_dir(directory.path().join("inc")).unwrap();
        for name in ["keep", "inc/a.h", "lib.so"] {
            std::fs::write(directory.path().join(name), name).unwrap();
        }
        let root = directory.path().to_str().unwrap();
        let command = CrashCommand {
            working_directory: root.into(),
            ..CrashCommand::default()
        };
        let mut collector = AttachmentCollector::new(&command);
        let rewritten = collector.rewrite_argument(&argument.replace("ROOT", root));
        let files = collector.finish().unwrap();
        let paths = files
            .attachments
            .iter()
            .map(|attachment| attachment.path.display().to_string());
        (rewritten.replace(root, "ROOT"), paths.collect())
    }

    #[test]
    fn bare_word_keeps_its_name() {
        assert_eq!(
            collect_argument("-okeep"),
            ("-okeep".into(), vec!["keep".into()])
        );
    }

    #[test]
    fn absolute_path_is_replaced_by_copy() {
        assert_eq!(
            collect_argument("-oROOT/keep"),
            ("-ofile1-keep".into(), vec!["file1-keep".into()])
        );
    }

    #[test]
    fn include_directory_is_copied() {
        let (argument, paths) = collect_argument("-Iinc");
        assert_eq!(argument, "-Ifile1-inc");
        assert_eq!(paths, ["file1-inc", "file1-inc/a.h"]);
    }

    #[test]
    fn new_file_is_redirected_into_working_directory() {
        assert_eq!(
            collect_argument("--log=ROOT/new/a.log"),
            ("--log=file1-a.log".into(), vec![])
        );
        assert_eq!(collect_argument("--log=../a.log").0, "--log=file1-a.log");
    }

    #[test]
    fn shared_library_is_external() {
        assert_eq!(
            collect_argument("--load=./lib.so"),
            ("--load=ROOT/lib.so".into(), vec![])
        );
    }

    #[test]
    fn other_arguments_are_unchanged() {
        for argument in ["s/a/b/", "-o=/dev/null", "--pass=cse", "-mattr=+v,+d"] {
            assert_eq!(collect_argument(argument), (argument.into(), vec![]));
        }
    }
}
