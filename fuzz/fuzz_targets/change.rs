#![no_main]

use litguard::internals::source::line_map::LineMap;
use litguard::internals::source::masked::MaskedSource;
use litguard::internals::source::patch::parse_diff;

// The output of `git diff`, and the source text of changed files.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Some(changes) = parse_diff(data) {
        let paths: Vec<String> = changes
            .iter()
            .map(|change| change.get_path().to_string())
            .collect();
        let line_map = LineMap::new(changes);
        for path in &paths {
            line_map.map_line(path, u32::MAX);
        }
    }
    let text = String::from_utf8_lossy(data);
    for path in ["a.cpp", "a.rs"] {
        let masked = MaskedSource::new(&text, path);
        assert_eq!(
            masked.mark_body_lines().len(),
            masked.get_line_count() as usize
        );
        for (line, number) in text.lines().zip(1..) {
            if masked.has_code(number) {
                masked.strip_comments(number, line);
            }
        }
    }
});
