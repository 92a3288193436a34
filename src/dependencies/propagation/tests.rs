use itertools::Itertools;

use super::*;
use crate::dependencies::comparison::find_changed_symbols;

impl SymbolStore for Vec<ObjectFingerprints> {
    fn load_fingerprints(&self, object: ObjectId) -> Result<ObjectFingerprints> {
        Ok(self[object.0].clone())
    }

    fn load_imports(&self) -> Result<Vec<Vec<SymbolId>>> {
        Ok(self.iter().map(|object| object.imports.clone()).collect())
    }

    fn is_opaque(&self, _: ObjectId) -> bool {
        false
    }
}

fn get_id(name: &str) -> SymbolId {
    match name {
        "startup" => SymbolId::STARTUP,
        _ => SymbolId::from_name(name.as_bytes()),
    }
}

/// Parses symbols of the form `NAME FINGERPRINT REFERENCE...`, separated by commas. A symbol named
/// `f1` is a measured function with `name_ref` 1.
fn parse_object(text: &str) -> ObjectFingerprints {
    let mut object = ObjectFingerprints::default();
    for definition in text.split(", ") {
        let words: Vec<&str> = definition.split(' ').collect();
        object.symbols.push(SymbolFingerprint {
            id: get_id(words[0]),
            name: words[0].into(),
            has_c_name: true,
            linkage: Linkage::Global,
            fingerprint: words[1].parse().unwrap(),
            name_ref: words[0]
                .strip_prefix('f')
                .map(|digits| digits.parse().unwrap()),
            inlined_name_refs: Vec::new(),
            references: words[2..].iter().map(|name| get_id(name)).collect(),
        });
    }
    let references = object.symbols.iter().flat_map(|symbol| &symbol.references);
    let is_import = |id: &&SymbolId| object.symbols.iter().all(|symbol| symbol.id != **id);
    object.imports = references.filter(is_import).copied().sorted().collect();
    object
}

/// All objects are in one binary, and the diff edits `edited_functions` and explains every object.
fn compare_builds(old: &[&str], new: &[&str], edited_functions: &[u64]) -> CodeChanges {
    let store: Vec<_> = old.iter().map(|text| parse_object(text)).collect();
    let mut build_changes = BuildChanges::default();
    for (index, text) in new.iter().enumerate() {
        build_changes.objects.push(ChangedObject {
            path: "a.o".into(),
            baseline_id: Some(ObjectId(index)),
            binaries: vec![BinaryId(0)],
            has_same_flags: true,
            old_fingerprints: store[index].clone(),
            symbols: find_changed_symbols(&store[index], &parse_object(text)),
        });
    }
    let edited_functions = edited_functions.iter().copied().collect();
    Propagator::new(
        &store,
        vec![vec![BinaryId(0)]; old.len()],
        &edited_functions,
    )
    .run(build_changes, |_| true)
    .unwrap()
}

#[track_caller]
fn assert_changed_functions(changes: &CodeChanges, expected: &[u64]) {
    assert_eq!(changes.functions.keys().copied().collect_vec(), expected);
    assert!(changes.binaries.is_empty());
}

#[test]
fn measured_function_does_not_affect_callers() {
    let changes = compare_builds(&["f1 0, f2 0 f1"], &["f1 1, f2 0 f1"], &[]);
    assert_changed_functions(&changes, &[1]);
}

#[test]
fn table_affects_users_in_other_objects() {
    let changes = compare_builds(&["table 0", "f1 0 table, f2 0"], &["table 1"], &[]);
    assert_changed_functions(&changes, &[1]);
    assert_eq!(
        changes.functions[&1].referenced_symbol.as_deref(),
        Some("`table`")
    );
}

#[test]
fn change_propagates_through_cycle() {
    let changes = compare_builds(&["a 0 b, b 0 a, f1 0 b"], &["a 1 b, b 0 a, f1 0 b"], &[]);
    assert_changed_functions(&changes, &[1]);
}

#[test]
fn initializer_affects_whole_binary() {
    let changes = compare_builds(
        &["init 0, startup 0 init"],
        &["init 1, startup 0 init"],
        &[],
    );
    assert!(changes.binaries[&BinaryId(0)].contains("used at startup"));
}

#[test]
fn unreferenced_entry_point_affects_whole_binary() {
    let changes = compare_builds(&["hook 0"], &["hook 1"], &[]);
    assert!(changes.binaries[&BinaryId(0)].contains("entry point"));
}

#[test]
fn new_unused_function_affects_nothing() {
    assert_changed_functions(&compare_builds(&["f1 0"], &["f1 0, f2 0"], &[]), &[]);
}

#[test]
fn new_definition_of_library_symbol_affects_importers() {
    let changes = compare_builds(&["f1 0", "f2 0 malloc"], &["f1 0, malloc 0"], &[]);
    assert_changed_functions(&changes, &[2]);
}

#[test]
fn edited_function_is_explained() {
    let changes = compare_builds(&["f1 0, f2 0"], &["f1 1, f2 1"], &[1]);
    assert_changed_functions(&changes, &[2]);
    assert_eq!(changes.explained_functions, FxHashSet::from_iter([1]));
}

#[test]
fn edit_does_not_explain_change_in_other_object() {
    let changes = compare_builds(&["table 0", "f1 0 table"], &["table 1", "f1 1 table"], &[1]);
    assert_changed_functions(&changes, &[1]);
}
