#![no_main]

use litguard::internals::diff::impact::SourceDiff;
use litguard::internals::source::position::Position;

// The input is two versions of a file, separated by its first NUL byte or cut in the middle.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let separator = data.iter().position(|&byte| byte == 0);
    let (old, new) = data.split_at(separator.unwrap_or(data.len() / 2));
    let line_count = old.split(|&byte| byte == b'\n').count() as u32;
    let function_ends: Vec<_> = (1..=line_count)
        .map(|line| Position::new(line, 2))
        .collect();
    SourceDiff::new("a.cpp", old, new.trim_prefix(b"\0"), &[]).analyze(&function_ends);
    let unchanged = SourceDiff::new("a.cpp", old, old, &[]).analyze(&function_ends);
    assert!(unchanged.functions.is_empty() && unchanged.first_declaration_line.is_none());
});
