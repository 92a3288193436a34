#![no_main]

use litguard::internals::build_system::depfile::parse_rules;
use litguard::internals::build_system::ninja::build_log::BuildLog;
use litguard::internals::build_system::ninja::deps_log::DepsLog;
use litguard::internals::build_system::ninja::manifest::Manifest;

// Depfiles, and ninja's manifest and logs. The logs get a valid header.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for rule in parse_rules(data) {
        assert!(!rule.targets.is_empty() && !rule.prerequisites.is_empty());
    }
    if let Ok(manifest) = Manifest::parse(data, &|_| Ok(b"build included: phony\n".to_vec())) {
        assert!(
            manifest
                .statements
                .iter()
                .all(|statement| !statement.outputs.is_empty())
        );
    }
    let content = [b"# ninja log v5\n", data].concat();
    BuildLog::parse(&content).unwrap();
    let content = [&b"# ninjadeps\n"[..], &4u32.to_ne_bytes(), data].concat();
    let log = DepsLog::parse(&content).unwrap();
    for output_index in 0..log.get_path_count() {
        if let Some(record) = log.find_record(log.get_path(output_index)) {
            assert!(
                record
                    .iter_path_indices()
                    .all(|index| index < log.get_path_count())
            );
        }
    }
});
