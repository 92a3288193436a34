//! Finds the programs that the seccomp filter would break.
//!
//! An unprivileged process must set `no_new_privs` to install a filter, and then cannot gain
//! privileges through `sudo` or a similar program.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const SET_USER_OR_GROUP_ID: u32 = 0o6000;

/// Returns the names of the set-user-ID, set-group-ID and capability programs in `directories`.
pub fn find_privileged_programs(directories: &[PathBuf]) -> Vec<String> {
    // A directory on PATH does not have to exist or be readable.
    let directories: BTreeSet<PathBuf> = directories
        .iter()
        .filter_map(|directory| directory.canonicalize().ok())
        .collect();
    let mut names = BTreeSet::new();
    for directory in directories {
        for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
            if is_privileged(&entry.path()) {
                names.insert(entry.file_name().to_string_lossy().into_owned());
            }
        }
    }
    names.into_iter().collect()
}

fn is_privileged(path: &Path) -> bool {
    match path.metadata() {
        Ok(metadata) if metadata.is_file() => {
            metadata.mode() & SET_USER_OR_GROUP_ID != 0
                || rustix::fs::getxattr(path, "security.capability", &mut [0_u8; 64]).is_ok()
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn only_set_user_id_file_is_listed() {
        let directory = tempfile::tempdir().unwrap();
        for (name, mode) in [("plain", 0o700), ("privileged", 0o4700)] {
            let file = std::fs::File::create(directory.path().join(name)).unwrap();
            file.set_permissions(Permissions::from_mode(mode)).unwrap();
        }
        let directories = [directory.path().into(), directory.path().join("absent")];
        assert_eq!(find_privileged_programs(&directories), ["privileged"]);
    }
}
