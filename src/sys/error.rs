//! Distinguishes corrupt or missing data (exit status 3) from usage errors (exit status 2).

use std::io;

/// Marks an error as corrupt or missing data. Return it, or attach it with `anyhow`'s `context`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct IncompleteDataError(pub String);

/// Whether `error` means that data is corrupt, missing or could not be stored.
pub fn is_incomplete_data(error: &anyhow::Error) -> bool {
    error.is::<IncompleteDataError>()
        || error.chain().any(|cause| {
            cause.is::<IncompleteDataError>() || cause.downcast_ref().is_some_and(is_storage_error)
        })
}

/// Whether `error` is a full disk, an exceeded quota or an exceeded file size limit.
pub fn is_storage_error(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge
    )
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn full_disk_is_incomplete_data() {
        let error = anyhow!(io::Error::from(io::ErrorKind::StorageFull)).context("cannot write");
        assert!(is_incomplete_data(&error));
    }

    #[test]
    fn marker_is_found_below_other_context() {
        let error = anyhow!("EOF").context(IncompleteDataError("corrupt".into()));
        assert!(is_incomplete_data(&error.context("cannot combine")));
    }

    #[test]
    fn missing_file_is_a_usage_error() {
        assert!(!is_incomplete_data(
            &io::Error::from(io::ErrorKind::NotFound).into()
        ));
    }
}
