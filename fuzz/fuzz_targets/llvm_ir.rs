//! Parses and prints textual LLVM IR, and parses the output again.

#![no_main]

use litguard::internals::llvm::ir::{Module, Naming};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(module) = Module::parse(text) {
        for naming in [Naming::Canonical, Naming::Original] {
            // The reducer stops at a candidate that it cannot parse, so only a panic is a failure.
            if let Ok(reparsed) = Module::parse(&module.print(naming)) {
                reparsed.print(naming);
            }
        }
    }
});
