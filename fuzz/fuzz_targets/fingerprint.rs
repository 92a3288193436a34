#![no_main]

use litguard::internals::dependencies::fingerprint::fingerprint_object;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok(object) = fingerprint_object(data) {
        assert!(object.imports.is_sorted());
    }
});
