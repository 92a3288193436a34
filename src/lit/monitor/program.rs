//! Identifies the program that a process runs.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use crate::lit::observation::{Instrumentation, ProgramInspector};
use crate::sys::fs::{self, FileIdentity};

const ELF32_MAGIC: &[u8] = b"\x7fELF\x01";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProgramId(pub usize);

/// An executable file.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub id: ProgramId,
    pub path: PathBuf,
    pub identity: FileIdentity,
    pub instrumentation: Instrumentation,
    /// The filter sees only the start of a 32-bit program.
    pub is_32_bit: bool,
}

/// Inspects each executable once.
#[derive(Default)]
pub struct ProgramCache {
    /// The key includes `LD_LIBRARY_PATH`, which selects the libraries.
    programs: FxHashMap<(FileIdentity, String), Program>,
}

impl ProgramCache {
    /// Returns `None` if `path` is not an executable file.
    pub fn find_program(
        &mut self,
        path: &Path,
        library_path: &str,
        inspector: &dyn ProgramInspector,
    ) -> io::Result<Option<Program>> {
        let identity = match path.metadata() {
            Ok(metadata) if metadata.is_file() && metadata.mode() & 0o111 != 0 => {
                FileIdentity::new(&metadata)
            }
            _ => return Ok(None),
        };
        let key = (identity, library_path.to_owned());
        if let Some(program) = self.programs.get(&key) {
            return Ok(Some(Program {
                path: path.into(),
                ..*program
            }));
        }
        let program = Program {
            id: ProgramId(self.programs.len()),
            path: path.into(),
            identity,
            instrumentation: inspector.inspect_program(path, library_path),
            is_32_bit: fs::read_prefix(path, ELF32_MAGIC.len() as u64)? == ELF32_MAGIC,
        };
        self.programs.insert(key, program.clone());
        Ok(Some(program))
    }
}
