#![no_main]

use litguard::internals::coverage::profile::MetadataCache;
use litguard::internals::llvm::correlation;
use litguard::internals::llvm::object_file::ObjectFile;
use litguard::internals::llvm::profdata::{self, WriteOptions};
use litguard::internals::llvm::proftext;

fn check_raw_profile(data: &[u8]) {
    let cache = MetadataCache::default();
    let Ok(profiles) = cache.parse_bytes(data.into()) else {
        return;
    };
    let cached_profiles = cache.parse_bytes(data.into()).unwrap();
    assert_eq!(cached_profiles.len(), profiles.len());
    for profile in profiles {
        let mut counters = vec![0; profile.metadata.get_layout().count_counters()];
        profile.counters.add_to(&mut counters);
        for record in profile.metadata.read_records() {
            assert!(record.counters.end <= counters.len());
            assert!(record.bitmap.end <= profile.bitmap.len());
            assert!(cache.get_names().get_name(record.name_ref).is_some());
        }
    }
}

fn check_indexed_profile(data: &[u8]) {
    if let Some(file) = profdata::read_indexed_file(data) {
        let options = WriteOptions {
            version: file.version,
            is_sparse: false,
        };
        let encoded = profdata::encode_indexed_profile(&file.profile, options);
        assert!(profdata::read_indexed_file(&encoded).is_some());
    }
}

/// Correlates stored counters-only profiles with `data` as their binary.
fn check_correlation(data: &[u8]) {
    const PROFILES: [&[u8]; 2] = [
        include_bytes!("../../fixtures/profiles/good/v10-correlate-binary/run1.profraw"),
        include_bytes!("../../fixtures/profiles/good/v10-correlate-debug/run1.profraw"),
    ];
    let Some(binary) = ObjectFile::parse(data) else {
        return;
    };
    let cache = MetadataCache::default();
    for bytes in PROFILES {
        let profiles = cache.parse_bytes(bytes.into()).unwrap();
        let layout = profiles[0].metadata.get_layout();
        if let Ok(metadata) = correlation::correlate(&binary, layout, cache.get_names()) {
            for record in metadata.records {
                assert!(record.counters.end <= layout.count_counters());
                assert!(record.bitmap.end <= layout.bitmap.len());
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    proftext::parse_text_profile(data);
    check_raw_profile(data);
    check_indexed_profile(data);
    check_correlation(data);
});
