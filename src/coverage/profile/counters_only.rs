//! Finds the records of counters-only profiles for `verify` and `merge`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::metadata::ProfileMetadata;
use crate::coverage::binaries::{BinaryInfo, BinaryInspector};
use crate::llvm::correlation::{self, CorrelationError};
use crate::llvm::name_table::NameCache;
use crate::llvm::profraw::FunctionRecord;
use crate::llvm::validation::{Check, ValidationError};
use crate::source::digest::encode_hex;

/// The binaries that the user named, followed by the shared libraries that they need.
pub struct CorrelationSource {
    binaries: Vec<Arc<BinaryInfo>>,
    /// The flag that names a binary, for messages.
    flag: &'static str,
}

impl CorrelationSource {
    pub fn new(paths: &[PathBuf], flag: &'static str) -> Result<Self> {
        let library_path = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
        let inspector = BinaryInspector::default();
        let mut binaries = Vec::new();
        for path in paths {
            let context = || format!("{flag}: cannot use {}", path.display());
            inspector
                .inspect_file(path)
                .with_context(context)?
                .with_context(|| {
                    format!(
                        "{flag}: {} is not an executable or a shared library",
                        path.display()
                    )
                })?;
            binaries.extend(inspector.inspect_program(path, &library_path));
        }
        Ok(Self { binaries, flag })
    }

    pub fn get_compiler_major(&self) -> Option<u32> {
        self.binaries
            .iter()
            .filter_map(|binary| binary.get_clang_major())
            .max()
    }

    /// Returns the validated records of the counters-only profile that has `metadata`.
    pub(super) fn read_records(
        &self,
        metadata: &ProfileMetadata,
        names: &NameCache,
    ) -> Result<Vec<FunctionRecord>, ValidationError> {
        let layout = metadata.get_layout();
        let create_error =
            |message| ValidationError::new(Check::MatchingBinary, layout.build_ids.start, message);
        let binary = self
            .find_binary(metadata.get_build_id())
            .map_err(create_error)?;
        let path = binary.get_path().display();
        match binary.read(|object| Ok(correlation::correlate(object, layout, names))) {
            Ok(Ok(correlated)) => Ok(correlated.records),
            Ok(Err(CorrelationError::Mismatch(error))) => {
                let message = format!("the profile does not match {path}: {}", error.message);
                Err(ValidationError { message, ..error })
            }
            Ok(Err(error)) => Err(create_error(format!("cannot use {path}: {error}"))),
            Err(error) => Err(create_error(format!("cannot use {path}: {error:#}"))),
        }
    }

    fn find_binary(&self, build_id: Option<&[u8]>) -> Result<&BinaryInfo, String> {
        let flag = self.flag;
        match (build_id, self.binaries.as_slice()) {
            (None, [binary]) => Ok(binary),
            (None, _) => Err(format!(
                "the profile contains only counters and has no build ID; name exactly one \
                 instrumented binary with {flag}, or link with -Wl,--build-id"
            )),
            (Some(id), binaries) => {
                match binaries.iter().find(|it| it.get_build_id() == build_id) {
                    Some(binary) => Ok(binary),
                    None => Err(format!(
                        "the profile contains only counters; name the binary with build ID {} with \
                     {flag}",
                        encode_hex(id)
                    )),
                }
            }
        }
    }
}
