//! The validated files that only llvm-profdata can merge.

use std::path::{Path, PathBuf};

use anyhow::Result;
use parking_lot::Mutex;

use crate::coverage::profile::{ProfdataMerger, ToolInput};

/// The queued files are merged into one whenever they have grown by this many bytes.
const MAX_QUEUED_BYTES: u64 = 512 << 20;

pub(super) struct MergeQueue {
    /// Files below this directory are kept.
    output_directory: PathBuf,
    state: Mutex<QueueState>,
}

#[derive(Default)]
struct QueueState {
    inputs: Vec<ToolInput>,
    added_bytes: u64,
}

impl MergeQueue {
    pub fn new(output_directory: &Path) -> Self {
        Self {
            output_directory: output_directory.into(),
            state: Mutex::default(),
        }
    }

    pub fn enqueue(&self, input: ToolInput, merger: &ProfdataMerger) -> Result<()> {
        let size = fs_err::metadata(&input.input.path)?.len();
        let mut state = self.state.lock();
        state.inputs.push(input);
        state.added_bytes += size;
        if state.added_bytes <= MAX_QUEUED_BYTES {
            return Ok(());
        }
        let inputs = std::mem::take(&mut *state).inputs;
        drop(state);
        match merger.convert_to_indexed(&inputs, &[]) {
            Ok(merged) => self.state.lock().inputs.push(merged),
            Err(error) => {
                // The final merge tries again, and reports the error.
                log::debug!("cannot merge the queued profiles: {error}");
                self.state.lock().inputs.extend(inputs);
                return Ok(());
            }
        }
        for path in inputs.iter().map(|input| &input.input.path) {
            if !path.starts_with(&self.output_directory) {
                fs_err::remove_file(path)?;
            }
        }
        Ok(())
    }

    pub fn into_inputs(self) -> Vec<ToolInput> {
        self.state.into_inner().inputs
    }
}
