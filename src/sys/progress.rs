//! Progress reporting from the library to `cli`, which alone prints.

/// Receives the progress of a long operation.
pub trait Progress: Sync {
    /// Starts a stage of `step_count` steps. 0 means that the count is unknown.
    fn start_stage(&self, _name: &str, _step_count: u64) {}
    /// Counts one step of the current stage.
    fn complete_step(&self) {}
    /// Replaces the text beside the stage name, such as "412 ops".
    fn set_detail(&self, _text: &str) {}
}

/// Discards all progress.
pub struct NoProgress;

impl Progress for NoProgress {}
