//! Reads source text with the lexer and the line rules, and as a function query.
#![no_main]

use litguard::internals::coverage::line_rules::classify_unmapped_file;
use litguard::internals::llvm::function_query::FunctionQuery;
use litguard::internals::source::masked::MaskedSource;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data);
    for path in ["a.cpp", "a.rs"] {
        classify_unmapped_file(path, &text).compute_totals();
        let source = MaskedSource::new(&text, path);
        for (line, number) in text.lines().zip(1..) {
            source.strip_comments(number, line);
        }
    }
    let query = FunctionQuery::new(&text);
    query.get_symbol_substring();
    query.matches("_ZNK3geo3Tri5sidesEv");
});
