//! Turns SIGINT and SIGTERM into a token that long operations poll, so that they stop at a safe
//! point.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};

/// A cancellation token. Clones share their state. The default token is cancelled only after
/// [`Cancellation::catch_signals`].
#[derive(Clone, Debug, Default)]
pub struct Cancellation {
    /// The number of the received signal, or 0.
    signal: Arc<AtomicUsize>,
}

impl Cancellation {
    /// Makes SIGINT and SIGTERM cancel this token instead of terminating the process.
    pub fn catch_signals(&self) -> io::Result<()> {
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register_usize(signal, self.signal.clone(), signal as usize)?;
        }
        Ok(())
    }

    pub fn is_requested(&self) -> bool {
        self.get_signal().is_some()
    }

    /// Returns the signal that requested the cancellation.
    pub fn get_signal(&self) -> Option<i32> {
        to_signal(self.signal.load(Ordering::Relaxed))
    }

    /// Returns the signal and resets the token, so that the reports can be written until the next
    /// signal arrives.
    pub fn take_signal(&self) -> Option<i32> {
        to_signal(self.signal.swap(0, Ordering::Relaxed))
    }
}

fn to_signal(value: usize) -> Option<i32> {
    (value != 0).then_some(value as i32)
}

/// Returns a name such as `SIGSEGV`.
pub fn format_signal(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal)
        .map_or_else(|| format!("signal {signal}"), String::from)
}
