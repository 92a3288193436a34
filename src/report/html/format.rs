//! Formats values for the templates.

use crate::coverage::model::Ratio;
use crate::report::escape;
use crate::store::crash_record::CrashRecord;

/// Groups the digits: "12,345".
pub fn format_number(value: impl std::fmt::Display) -> String {
    let mut digits = value.to_string();
    for index in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(index, ',');
    }
    digits
}

/// Returns a text such as "1,024 tests".
pub fn format_count(count: usize, noun: &str) -> String {
    escape::format_count(count, noun).replacen(&count.to_string(), &format_number(count), 1)
}

/// Returns a text such as "0.5 s" or "12 min 3 s".
pub fn format_duration(seconds: &f64) -> String {
    match *seconds as u64 {
        ..60 => format!("{seconds:.1} s"),
        whole_seconds => format!("{} min {} s", whole_seconds / 60, whole_seconds % 60),
    }
}

/// Returns a text such as "81.5%", or a dash if the ratio's total is 0.
pub fn format_percent(ratio: &Ratio) -> String {
    ratio
        .round_percent()
        .map_or("–".into(), |percent| format!("{percent:.1}%"))
}

/// Abbreviates `revision` if it is a commit ID.
pub fn abbreviate_revision(revision: &str) -> &str {
    let is_commit_id =
        revision.len() >= 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_commit_id {
        &revision[..10]
    } else {
        revision
    }
}

/// Returns the path of the crash's page, relative to the HTML directory.
pub fn get_crash_page_path(crash: &CrashRecord) -> String {
    format!("crashes/{}.html", crash.id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_are_grouped_by_thousands() {
        let formatted = [0, 999, 1000, 123_456, 1_234_567].map(format_number);
        assert_eq!(formatted, ["0", "999", "1,000", "123,456", "1,234,567"]);
    }
}
