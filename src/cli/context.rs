//! The process state that every subcommand receives.

use anyhow::{Context as _, Result};

use crate::config::Config;
use crate::sys::cancellation::Cancellation;
use crate::sys::watchdog;

#[derive(Default)]
pub struct Context {
    cancellation: Cancellation,
}

impl Context {
    /// The token that SIGINT and SIGTERM cancel after [`Self::supervise_children`].
    pub fn cancellation(&self) -> &Cancellation {
        &self.cancellation
    }

    /// Loads the configuration of the working directory.
    pub fn load_config(&self) -> Result<Config> {
        let working_directory = std::env::current_dir()
            .context("cannot read the working directory; change to one that exists")?;
        Config::load(&working_directory)
    }

    /// Ensures that no child process and no temporary directory outlives litguard.
    pub fn supervise_children(&self) -> Result<()> {
        self.cancellation.catch_signals()?;
        watchdog::start_watchdog().context("cannot start the watchdog process")
    }
}
