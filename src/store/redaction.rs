//! Removes secrets from a manifest. All reports derive from the manifest, so this covers them too.

use anyhow::Result;
use serde_json::Value;

use super::manifest::RunManifest;
use crate::sys::redaction::Redactor;

/// Members that identify a test, a file or a commit, and must equal their counterparts in the index
/// and the checkout. Every other string is redacted, also in members that are added later.
const IDENTIFIER_KEYS: [&str; 17] = [
    "binaries",
    "file",
    "id",
    "kind",
    "merge_base",
    "name",
    "parts",
    "path",
    "process",
    "program_folder",
    "raw",
    "shards",
    "source",
    "suites",
    "test",
    "tools",
    "verdict",
];

pub fn redact_manifest(manifest: &mut RunManifest, redactor: &Redactor) -> Result<()> {
    // Scanning the serialized form is much faster than building a JSON tree.
    if redactor.contains_secret(&serde_json::to_vec(manifest)?) {
        let mut json = serde_json::to_value(&*manifest)?;
        redact_value(&mut json, redactor);
        *manifest = serde_json::from_value(json)?;
    }
    Ok(())
}

fn redact_value(value: &mut Value, redactor: &Redactor) {
    match value {
        Value::String(text) => *text = redactor.redact(text).into_owned(),
        Value::Array(items) => {
            for item in items {
                redact_value(item, redactor);
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                if !IDENTIFIER_KEYS.contains(&key.as_str()) {
                    redact_value(member, redactor);
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::manifest::TestRecord;

    #[test]
    fn text_is_redacted_and_test_name_is_kept() {
        let test = TestRecord {
            name: "suite :: se\"cret1".into(),
            output: "got se\"cret1".into(),
            ..TestRecord::default()
        };
        let mut manifest = RunManifest {
            command: vec!["-Dx=se\"cret1".into()],
            tests: vec![test],
            ..RunManifest::default()
        };
        let redactor = Redactor::with_variables([("A_TOKEN", "se\"cret1")]);
        redact_manifest(&mut manifest, &redactor).unwrap();
        assert_eq!(manifest.command, ["-Dx=***"]);
        assert_eq!(manifest.tests[0].output, "got ***");
        assert_eq!(manifest.tests[0].name, "suite :: se\"cret1");
    }
}
