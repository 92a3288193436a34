//! Chooses the output directory of a triage.

use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use super::artifact_directory::ArtifactDirectory;
use super::attachments::list_named_files;
use super::error::{ErrorCode, Result, TriageError};
use super::options::{InputSource, TriageOptions};
use crate::sys::redaction::Redactor;

const MAX_SYMLINK_COUNT: usize = 40;
const MAX_STEM_LENGTH: usize = 50;

/// Opens `--out`, or else a new dated directory below `work-dir`.
pub fn open_output_directory(
    options: &TriageOptions,
    redactor: &Redactor,
) -> Result<ArtifactDirectory> {
    let TriageOptions {
        command,
        plan,
        config,
        ..
    } = options;
    let working_directory = &command.working_directory;
    let requested_path =
        working_directory.join(plan.output_directory.as_ref().unwrap_or(&config.work_dir));
    let mut path = resolve_symlinks(&requested_path);
    if plan.restricts_output_directory && !path.starts_with(resolve_symlinks(working_directory)) {
        let message = format!(
            "{} is outside of {}",
            requested_path.display(),
            working_directory.display()
        );
        return Err(ErrorCode::OutputDirEscape.with_message(message));
    }

    let mut input_paths = list_named_files(command);
    if let InputSource::File(input_path) = &command.input {
        input_paths.insert(0, working_directory.join(input_path));
    }
    input_paths.extend(
        plan.sanitizer_report_path
            .iter()
            .map(|path| working_directory.join(path)),
    );
    if plan.output_directory.is_none() {
        let stem = input_paths
            .first()
            .and_then(|path| path.file_stem())
            .map(|stem| stem.to_string_lossy());
        path = create_dated_directory(&path, &redactor.redact(stem.as_deref().unwrap_or("input")))?;
    }
    let input_paths: Vec<PathBuf> = input_paths
        .iter()
        .map(|path| resolve_symlinks(path))
        .collect();
    ArtifactDirectory::open(path, &input_paths, redactor.clone())
}

/// Canonicalizes a path whose last components need not exist.
fn resolve_symlinks(path: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    let mut remainder = path.to_owned();
    let mut symlink_count = 0;
    loop {
        let mut components = remainder.components();
        match components.next() {
            None => return resolved,
            Some(Component::ParentDir) => _ = resolved.pop(),
            Some(Component::CurDir) => {}
            Some(component) => resolved.push(component),
        }
        remainder = components.as_path().to_owned();
        if symlink_count < MAX_SYMLINK_COUNT
            && let Ok(target) = resolved.read_link()
        {
            resolved.pop();
            remainder = target.join(remainder);
            symlink_count += 1;
        }
    }
}

/// Creates `PARENT/YYYYMMDD-HHMMSS-STEM` (UTC), with a numeric suffix if that exists.
fn create_dated_directory(parent: &Path, stem: &str) -> Result<PathBuf> {
    fs_err::create_dir_all(parent).map_err(TriageError::from_write_error)?;
    let stem: String = stem.chars().take(MAX_STEM_LENGTH).collect();
    let name = format!(
        "{}-{stem}",
        jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S")
    );
    let mut path = parent.join(&name);
    let mut suffix = 1;
    while let Err(error) = fs_err::create_dir(&path) {
        if error.kind() != ErrorKind::AlreadyExists {
            return Err(TriageError::from_write_error(error));
        }
        suffix += 1;
        path = parent.join(format!("{name}-{suffix}"));
    }
    Ok(path)
}
