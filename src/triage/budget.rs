//! The deadline of a triage or of one of its steps.

use std::time::{Duration, Instant};

use super::error::{ErrorCode, Result};
use crate::sys::cancellation::{self, Cancellation};

/// An immutable deadline, and the error that reports its expiry.
#[derive(Clone, Debug)]
pub struct Budget {
    deadline: Instant,
    /// The setting that determines `deadline`, with its value.
    setting: String,
    error_code: ErrorCode,
    cancellation: Cancellation,
}

impl Budget {
    /// Starts a budget of `milliseconds`, which is the value of the setting `setting_name`.
    pub fn new(setting_name: &str, milliseconds: u64, cancellation: Cancellation) -> Self {
        Self {
            deadline: Instant::now() + convert_milliseconds(milliseconds),
            setting: format!("{setting_name} ({milliseconds})"),
            error_code: ErrorCode::CrashTimeout,
            cancellation,
        }
    }

    /// Returns a budget that ends after `milliseconds`, or with this one if that is earlier.
    pub fn restrict(&self, setting_name: &str, milliseconds: u64) -> Self {
        let restricted = Self::new(setting_name, milliseconds, self.cancellation.clone());
        if restricted.deadline < self.deadline {
            restricted.with_error_code(self.error_code)
        } else {
            self.clone()
        }
    }

    /// Returns a budget with at least `duration` left, for a step that must follow an expiry.
    pub fn extend_to(&self, duration: Duration) -> Self {
        Self {
            deadline: self.deadline.max(Instant::now() + duration),
            ..self.clone()
        }
    }

    /// Returns the same deadline, whose expiry is reported as `error_code`.
    pub fn with_error_code(&self, error_code: ErrorCode) -> Self {
        Self {
            error_code,
            ..self.clone()
        }
    }

    pub fn get_remaining_time(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    pub fn cancellation(&self) -> &Cancellation {
        &self.cancellation
    }

    /// Fails if the triage is cancelled or the deadline has passed.
    pub fn check(&self) -> Result<()> {
        if let Some(signal) = self.cancellation.get_signal() {
            let signal_name = cancellation::format_signal(signal);
            return Err(ErrorCode::Cancelled.with_message(format!("cancelled by {signal_name}")));
        }
        if self.get_remaining_time().is_zero() {
            let message = format!("exceeded {}", self.setting);
            return Err(self.error_code.with_message(message));
        }
        Ok(())
    }
}

/// Converts a setting to a duration that can be added to any instant without overflow.
pub fn convert_milliseconds(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds.min(1 << 40))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_budget(milliseconds: u64) -> Budget {
        Budget::new("max-total-ms", milliseconds, Cancellation::default())
    }

    #[test]
    fn expired_budget_names_its_setting() {
        let budget = create_budget(u64::MAX)
            .with_error_code(ErrorCode::ReduceTimeout)
            .restrict("max-reduce-time-ms", 0);
        let error = budget.check().unwrap_err();
        assert_eq!(error.code(), ErrorCode::ReduceTimeout);
        assert_eq!(error.to_string(), "exceeded max-reduce-time-ms (0)");
    }

    #[test]
    fn restrict_keeps_earlier_deadline() {
        let budget = create_budget(0).restrict("max-reduce-time-ms", u64::MAX);
        let error = budget.check().unwrap_err();
        assert_eq!(error.to_string(), "exceeded max-total-ms (0)");
    }

    #[test]
    fn extend_to_renews_expired_budget() {
        let budget = create_budget(0).extend_to(Duration::from_hours(1));
        assert!(budget.check().is_ok());
    }
}
