//! Shows progress on standard error: a bar on a terminal, and periodic lines elsewhere.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;

use super::output::print_message;
use crate::report::escape::to_printable;
use crate::report::terminal::Severity;
use crate::sys::progress::Progress;

/// An operation that finishes within this delay shows no progress.
const BAR_DELAY: Duration = Duration::from_millis(300);
const LINE_INTERVAL: Duration = Duration::from_secs(5);

pub struct ProgressReporter {
    bar: ProgressBar,
    /// The time of the first update, or of the last printed line.
    interval_start: Mutex<Option<Instant>>,
}

impl ProgressReporter {
    pub fn new() -> Self {
        Self {
            bar: ProgressBar::hidden(),
            interval_start: Mutex::new(None),
        }
    }

    fn refresh_display(&self) {
        let mut interval_start = self.interval_start.lock();
        let elapsed = interval_start.get_or_insert_with(Instant::now).elapsed();
        if elapsed < BAR_DELAY || !self.bar.is_hidden() {
            return;
        }
        if io::stderr().is_terminal() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
            self.bar.enable_steady_tick(Duration::from_millis(100));
        } else if elapsed >= LINE_INTERVAL {
            let text = match self.bar.length() {
                Some(step_count @ 1..) => {
                    format!(
                        "{}/{step_count} {}",
                        self.bar.position(),
                        self.bar.message()
                    )
                }
                _ => self.bar.message(),
            };
            print_message(Severity::Info, &self.bar.prefix(), &text);
            *interval_start = Some(Instant::now());
        }
    }
}

impl Progress for ProgressReporter {
    fn start_stage(&self, name: &str, step_count: u64) {
        let template = if step_count > 0 {
            "{prefix} [{bar:30}] {pos}/{len} {wide_msg}"
        } else {
            "{spinner} {prefix} {wide_msg}"
        };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        self.bar.set_style(style.progress_chars("=> "));
        self.bar.set_prefix(name.to_owned());
        self.bar.set_message("");
        self.bar.set_length(step_count);
        self.bar.set_position(0);
        self.refresh_display();
    }

    fn complete_step(&self) {
        self.bar.inc(1);
        self.refresh_display();
    }

    fn set_detail(&self, text: &str) {
        self.bar.set_message(to_printable(text));
        self.refresh_display();
    }
}

impl Drop for ProgressReporter {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
