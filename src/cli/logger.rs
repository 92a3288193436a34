//! Prints litguard's `log` records: warnings always, and the rest with `--verbose`.

use std::sync::LazyLock;

use log::{Level, LevelFilter, Metadata, Record};

use super::output::{print_message, print_warning};
use crate::report::terminal::Severity;
use crate::sys::redaction::Redactor;

struct Logger {
    redactor: LazyLock<Redactor>,
}

static LOGGER: Logger = Logger {
    redactor: LazyLock::new(Redactor::from_environment),
};

impl log::Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("litguard")
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let text = record.args().to_string();
        let text = self.redactor.redact(&text);
        if record.level() <= Level::Warn {
            print_warning(&text);
        } else {
            print_message(Severity::Info, "debug", &text);
        }
    }

    fn flush(&self) {}
}

pub fn install_logger(is_verbose: bool) {
    if log::set_logger(&LOGGER).is_ok() {
        log::set_max_level(if is_verbose {
            LevelFilter::Debug
        } else {
            LevelFilter::Warn
        });
    }
}
