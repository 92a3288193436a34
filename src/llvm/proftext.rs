//! The counters in the output of `llvm-profdata merge --text`.

use super::name_table::compute_name_ref;
use super::profraw::FunctionRecord;

#[derive(Default)]
pub struct TextProfile {
    pub records: Vec<FunctionRecord>,
    /// The counters that `records` index.
    pub counters: Vec<u64>,
}

/// Returns `None` if `text` is not a valid text profile.
pub fn parse_text_profile(text: &[u8]) -> Option<TextProfile> {
    let parse_number = |line: Option<&[u8]>| str::from_utf8(line?).ok()?.parse::<u64>().ok();
    let mut profile = TextProfile::default();
    let mut lines = text.split(|&byte| byte == b'\n');
    let mut previous_line: &[u8] = b"";
    while let Some(line) = lines.next() {
        // NAME, "# Func Hash:", HASH, "# Num Counters:", N, "# Counter Values:", N lines.
        if line == b"# Func Hash:" {
            let hash = parse_number(lines.next())?;
            let counter_count = parse_number(lines.nth(1))?;
            lines.next();
            let first_counter = profile.counters.len();
            for _ in 0..counter_count {
                profile.counters.push(parse_number(lines.next())?);
            }
            profile.records.push(FunctionRecord {
                name_ref: compute_name_ref(previous_line),
                hash,
                counters: first_counter..profile.counters.len(),
                bitmap: 0..0,
            });
        }
        previous_line = line;
    }
    Some(profile)
}
