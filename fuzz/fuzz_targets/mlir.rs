//! Parses, walks and prints MLIR's generic form, and parses the output again.

#![no_main]

use litguard::internals::mlir::{self, Module};

libfuzzer_sys::fuzz_target!(|text: &str| {
    mlir::estimate_op_count(text.as_bytes());
    if let Ok(module) = Module::parse(text) {
        let printed = module.print();
        assert!(printed.op_count <= module.walk_preorder().len());
        // The reducer stops at a candidate that it cannot parse, so only a panic is a failure.
        if let Ok(reparsed) = Module::parse(&printed.text) {
            reparsed.print();
        }
    }
});
