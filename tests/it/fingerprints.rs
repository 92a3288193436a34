//! Function fingerprints of the objects that clang writes.

use std::collections::BTreeSet;
use std::process::Command;

use litguard::internals::dependencies::fingerprint::{
    Linkage, ObjectFingerprints, SymbolId, fingerprint_object,
};

use crate::project::COVERAGE_FLAGS;
use crate::support::*;

const SOURCE: &str = include_str!("../../fixtures/objects/symbols.cpp");

const CONFIGURATIONS: [&[&str]; 5] = [
    &["--target=x86_64-linux-gnu", "-O0"],
    &["--target=x86_64-linux-gnu", "-O0", "-fno-pic"],
    &["--target=x86_64-linux-gnu", "-O2", "-fPIC"],
    &[
        "--target=x86_64-linux-gnu",
        "-O2",
        "-ffunction-sections",
        "-fdata-sections",
    ],
    &["--target=aarch64-linux-gnu", "-O2"],
];

fn compile_object(source: &str, flags: &[&str]) -> Vec<u8> {
    let directory = create_temp_directory();
    write_file(directory.path().join("a.cpp"), source);
    run_checked(
        Command::new(find_llvm_tool("clang++", 22))
            .current_dir(directory.path())
            .args(COVERAGE_FLAGS)
            .args(flags)
            .args(["-c", "a.cpp"]),
    );
    std::fs::read(directory.path().join("a.o")).unwrap()
}

fn compute_fingerprints(source: &str, flags: &[&str]) -> ObjectFingerprints {
    fingerprint_object(&compile_object(source, flags)).unwrap()
}

/// Asserts, in each configuration, which existing symbols get a new fingerprint from `edits`.
#[track_caller]
fn assert_changed_symbols(edits: &[(&str, &str)], expected: &[&str]) {
    let mut source = SOURCE.to_owned();
    for (from, to) in edits {
        assert!(source.contains(from), "{from}");
        source = source.replace(from, to);
    }
    for flags in CONFIGURATIONS {
        let old = compute_fingerprints(SOURCE, flags);
        let new = compute_fingerprints(&source, flags);
        let mut changed = BTreeSet::new();
        for symbol in old
            .symbols
            .iter()
            .filter(|symbol| symbol.linkage != Linkage::Anonymous)
        {
            let mut others = new.symbols.iter();
            if !others.any(|other| (other.id, other.fingerprint) == (symbol.id, symbol.fingerprint))
            {
                changed.insert(symbol.name.as_str());
            }
        }
        assert_eq!(changed, expected.iter().copied().collect(), "{flags:?}");
    }
}

#[test]
fn inserted_code_and_data_change_no_other_fingerprint() {
    let function = "int added(int kind) {\n\
        static const int table[] = {9, 8, 7};\n\
        try { consume(table); } catch (char) { return puts(\"added\"); }\n\
        return table[kind] * 2.5;\n}\n";
    let other_function = "int also_added() { return puts(\"more\"); }\nint greet()";
    assert_changed_symbols(
        &[("// BEGIN", function), ("int greet()", other_function)],
        &[],
    );
}

#[test]
fn edited_data_changes_its_owner() {
    let edits = [
        ("hello", "hallo"),
        ("1.37", "1.38"),
        ("18, 19", "18, 20"),
        ("7, 8}", "7, 9}"),
        ("catch (int)", "catch (long)"),
    ];
    let expected = ["_ZL12second_table", "fill", "greet", "guard", "scale"];
    assert_changed_symbols(&edits, &expected);
}

#[test]
fn edited_code_does_not_change_callers() {
    assert_changed_symbols(&[("value * 3", "value * value * 77")], &["_ZL6helperi"]);
}

#[test]
fn swapped_case_labels_change_function() {
    let edits = [
        ("case 0", "case X"),
        ("case 3", "case 0"),
        ("case X", "case 3"),
    ];
    assert_changed_symbols(&edits, &["dispatch"]);
}

#[test]
fn references_include_local_tables_and_calls() {
    for flags in CONFIGURATIONS {
        let object = compute_fingerprints(SOURCE, flags);
        let find_symbol = |name| {
            object
                .symbols
                .iter()
                .find(|symbol| symbol.name == name)
                .unwrap()
        };
        let get_id = |name: &str| SymbolId::from_name(name.as_bytes());
        let references = &find_symbol("read_second").references;
        assert_eq!(references[..], [get_id("_ZL12second_table")], "{flags:?}");
        assert!(
            find_symbol("dispatch")
                .references
                .contains(&get_id("_ZL6helperi"))
        );
        assert!(find_symbol("_ZL6helperi").name_ref.is_some(), "{flags:?}");
    }
}

#[test]
fn inlined_function_is_identified_by_its_counters() {
    let source = "int inner(int value) { return value + 1; }\nint outer() { return inner(2); }";
    let object = compute_fingerprints(source, &["-O2"]);
    let [inner, outer] = &object.symbols[..] else {
        panic!("{:?}", object.symbols);
    };
    assert_eq!(outer.inlined_name_refs, [inner.name_ref.unwrap()]);
}

#[test]
fn corrupt_object_does_not_panic() {
    let original = compile_object(SOURCE, CONFIGURATIONS[0]);
    let mut random = fastrand::Rng::with_seed(1);
    let mut error_count = 0;
    for _ in 0..500 {
        let mut bytes = original.clone();
        for _ in 0..20 {
            bytes[random.usize(..original.len())] = random.u8(..);
        }
        error_count += usize::from(fingerprint_object(&bytes).is_err());
    }
    assert!((1..500).contains(&error_count));
}
