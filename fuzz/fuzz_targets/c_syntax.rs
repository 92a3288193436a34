//! Splits C or C++ source into declarations, and prints it without them.

#![no_main]

use litguard::internals::source::c_syntax::{TokenEdit, TokenTree, list_declarations};

libfuzzer_sys::fuzz_target!(|source: String| {
    let tree = TokenTree::new(source);
    let mut edits = Vec::new();
    let mut removed_count = 0;
    for declaration in list_declarations(&tree) {
        removed_count += declaration.range.len();
        edits.push(TokenEdit::remove(declaration.range));
    }
    let (_, token_count) = tree.print_with_edits(&edits);
    assert_eq!(token_count + removed_count, tree.token_count());
});
