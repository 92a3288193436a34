//! Removes secrets from text before it is stored. CI services mask secrets in logs, but not in
//! uploaded artifacts.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use base64::Engine;
use itertools::Itertools;
use regex::bytes::Regex;

/// Replaces each secret.
pub const MASK: &str = "***";

/// Shorter values, such as `1` or `true`, also occur in text that is not secret.
const MIN_SECRET_LENGTH: usize = 6;
/// The minimum length of a number, a plain word or one line of a secret that counts by itself.
const MIN_WEAK_SECRET_LENGTH: usize = 8;
/// The minimum length of a random string that is a secret whatever its variable is named.
const MIN_RANDOM_LENGTH: usize = 20;

/// A variable whose name contains one of these is secret.
const SECRET_SUBSTRINGS: [&str; 9] = [
    "TOKEN",
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "CREDENTIAL",
    "APIKEY",
    "WEBHOOK",
    "CONNECTION_STRING",
];
/// A variable whose name has one of these between underscores is secret.
const SECRET_WORDS: [&str; 13] = [
    "KEY",
    "KEYS",
    "AUTH",
    "AUTHORIZATION",
    "COOKIE",
    "CREDS",
    "DSN",
    "JWT",
    "PAT",
    "PIN",
    "PRIVATE",
    "PW",
    "SAS",
];
/// A random string is not secret if its variable's name has one of these between underscores.
const IDENTIFIER_WORDS: [&str; 16] = [
    "BASE", "BRANCH", "COMMIT", "DIGEST", "HASH", "HEAD", "HOSTNAME", "ID", "NAME", "REF", "REV",
    "REVISION", "SEED", "SHA", "SHA256", "VERSION",
];
const SWITCH_VALUES: [&str; 6] = [
    "default", "disable", "disabled", "enable", "enabled", "required",
];

/// Secrets that are recognizable without the environment: an assignment to a secret variable or
/// flag, the password in a URL, and the tokens of GitHub and GitLab. Group 1, 2 or 3 is the secret.
const SECRET_PATTERN: &str = r#"(?x-u)
    (?: (?:TOKEN|SECRET|PASSWORD|PASSWD|API_?KEY|ACCESS_KEY|PRIVATE_KEY) | -(?:token|secret|password|api-key) )
        = (?:\\?["'])? ([^\s"'\\$%][^\s"'\\]{7,})
    | :// [^\s/:@"]* : ([^\s/@"]+) @
    | ( (?:gh[opsur]_|github_pat_|glpat-) [\w-]{20,} )"#;

/// Replaces secrets with [`MASK`].
#[derive(Clone, Debug)]
pub struct Redactor {
    /// Every secret value, in each encoding.
    values: AhoCorasick,
}

impl Redactor {
    /// Takes the secrets from the environment of this process.
    pub fn from_environment() -> Self {
        Self::with_variables::<&str>([])
    }

    /// Takes the secrets from the environment of this process and from `variables`, such as the
    /// environment of a crashed command.
    pub fn with_variables<T: Into<String>>(variables: impl IntoIterator<Item = (T, T)>) -> Self {
        let own_variables = std::env::vars_os()
            .map(|(name, value)| (name.display().to_string(), value.display().to_string()));
        let variables = variables
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()));
        Self::new(own_variables.chain(variables))
    }

    fn new(variables: impl Iterator<Item = (String, String)>) -> Self {
        let mut values = BTreeSet::new();
        for (name, value) in variables {
            if is_secret(&name, &value) {
                values.extend(list_encodings(value.trim()));
            }
        }
        let values = AhoCorasick::new(values).expect("an environment is below the size limit");
        Self { values }
    }

    pub fn contains_secret(&self, bytes: &[u8]) -> bool {
        !self.find_secrets(bytes).is_empty()
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.redact_bytes(text.as_bytes()) {
            Cow::Borrowed(_) => text.into(),
            Cow::Owned(bytes) => String::from_utf8_lossy_owned(bytes).into(),
        }
    }

    pub fn redact_bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        let ranges = self.find_secrets(bytes);
        if ranges.is_empty() {
            return bytes.into();
        }
        let mut redacted = Vec::with_capacity(bytes.len());
        let mut offset = 0;
        for range in ranges {
            // A range that overlaps the previous one shares its mask.
            if range.start >= offset {
                redacted.extend(&bytes[offset..range.start]);
                redacted.extend(MASK.as_bytes());
            }
            offset = offset.max(range.end);
        }
        redacted.extend(&bytes[offset..]);
        redacted.into()
    }

    /// Returns the byte ranges of all secrets, sorted by their start. They can overlap.
    fn find_secrets(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(SECRET_PATTERN).unwrap());
        let mut ranges = Vec::new();
        for found in self.values.find_overlapping_iter(bytes) {
            ranges.push(found.range());
        }
        for captures in PATTERN.captures_iter(bytes) {
            ranges.extend(captures.iter().skip(1).flatten().map(|group| group.range()));
        }
        ranges.sort_unstable_by_key(|range| range.start);
        ranges
    }
}

/// Whether the value of the environment variable `name` must not be stored.
pub fn is_secret(name: &str, value: &str) -> bool {
    let (name, value) = (name.to_ascii_uppercase(), value.trim());
    let is_weak = value.bytes().all(|byte| byte.is_ascii_digit())
        || value.bytes().all(|byte| byte.is_ascii_lowercase());
    let min_length = if is_weak {
        MIN_WEAK_SECRET_LENGTH
    } else {
        MIN_SECRET_LENGTH
    };
    if value.len() < min_length || SWITCH_VALUES.contains(&value.to_ascii_lowercase().as_str()) {
        return false;
    }
    let has_word = |words: &[&str]| name.split('_').any(|word| words.contains(&word));
    let has_secret_name = SECRET_SUBSTRINGS.iter().any(|part| name.contains(part))
        || has_word(&SECRET_WORDS)
        || name.ends_with("_PWD")
        || name.ends_with("_PASS") && !is_pass_name(value);
    if has_secret_name {
        // SSH_AUTH_SOCK and GOOGLE_APPLICATION_CREDENTIALS contain the path of a file.
        return !(value.starts_with('/') && Path::new(value).exists());
    }
    is_random_string(value) && !has_word(&IDENTIFIER_WORDS)
}

/// Whether `value` looks like a compiler pass, as in `OPT_PASS=loop-unroll`.
fn is_pass_name(value: &str) -> bool {
    value
        .bytes()
        .all(|byte| byte.is_ascii_lowercase() || byte == b'-')
}

/// Whether `value` is one long word that alternates between letters and digits.
fn is_random_string(value: &str) -> bool {
    let is_token_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-_+=".contains(&byte);
    let digit_group_count = value
        .as_bytes()
        .array_windows()
        .filter(|[left, right]| left.is_ascii_digit() && right.is_ascii_alphabetic())
        .count();
    value.len() >= MIN_RANDOM_LENGTH
        && !value.starts_with('-')
        && value.bytes().all(is_token_byte)
        && digit_group_count >= 3
}

/// Lists the forms in which a secret can be printed.
fn list_encodings(value: &str) -> Vec<String> {
    let percent_encode = |byte: u8| {
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            char::from(byte).to_string()
        } else {
            format!("%{byte:02X}")
        }
    };
    let mut encodings = vec![
        value.to_owned(),
        value.bytes().map(percent_encode).join(""),
        value.replace('\'', r"'\''"),
        value.replace('\'', r#"'"'"'"#),
    ];
    // `echo $TOKEN | base64` appends a newline, which changes only the last group of 3 bytes.
    let engine = base64::engine::general_purpose::STANDARD_NO_PAD;
    encodings.push(engine.encode(value));
    encodings.push(engine.encode(&value.as_bytes()[..value.len() / 3 * 3]));
    for line in value.lines().map(str::trim) {
        if line.len() >= MIN_WEAK_SECRET_LENGTH {
            encodings.push(line.to_owned());
        }
    }
    for index in 0..encodings.len() {
        let json = serde_json::Value::from(encodings[index].as_str()).to_string();
        encodings.push(json[1..json.len() - 1].to_owned());
    }
    encodings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redact(variables: &[(&str, &str)], text: &str) -> String {
        let variables = variables
            .iter()
            .map(|&(name, value)| (name.into(), value.into()));
        Redactor::new(variables).redact(text).into_owned()
    }

    #[test]
    fn value_of_secret_variable_is_masked() {
        for name in [
            "DEPLOY_TOKEN",
            "db_password",
            "AWS_SECRET_ACCESS_KEY",
            "DB_PASS",
        ] {
            assert_eq!(redact(&[(name, "hunter2")], "login hunter2!"), "login ***!");
        }
    }

    #[test]
    fn short_values_and_switches_are_kept() {
        for value in ["1", "true", "false", "100000", "enabled", "Disabled"] {
            assert_eq!(redact(&[("USE_TOKEN", value)], value), value);
        }
    }

    #[test]
    fn ordinary_variables_are_kept() {
        for (name, value) in [
            ("GITHUB_SHA", "5d1c0e9a7b3f42c85d1c0e9a7b3f42c85d1c0e9a"),
            ("GIT_AUTHOR_NAME", "litguard tests"),
            ("SSH_AUTH_SOCK", "/dev/null"),
            ("OPT_PASS", "loop-unroll"),
            ("TARGET", "x86_64-unknown-linux-gnu"),
        ] {
            assert_eq!(redact(&[(name, value)], value), value);
        }
    }

    #[test]
    fn random_string_is_masked_under_any_name() {
        let value = "tok-5d1c0e9a7b3f42c8";
        assert_eq!(redact(&[("DEPLOY", value)], value), MASK);
    }

    #[test]
    fn overlapping_secrets_share_one_mask() {
        let variables = [("A_TOKEN", "abc123def"), ("B_TOKEN", "123def456")];
        assert_eq!(redact(&variables, "<abc123def456>"), "<***>");
    }

    #[test]
    fn each_line_of_secret_is_masked() {
        let variables = [("SSH_KEY", "first line\nsecond line\n")];
        assert_eq!(
            redact(&variables, "# | first line\n# | second line"),
            "# | ***\n# | ***"
        );
    }

    #[test]
    fn encoded_secret_is_masked() {
        let text = r#"p%40ss%22w0rd p@ss\"w0rd cEBzcyJ3MHJk"#;
        assert_eq!(redact(&[("PASSWORD", "p@ss\"w0rd")], text), "*** *** ***");
    }

    #[test]
    fn secret_outside_environment_is_masked_by_its_context() {
        let text = "API_TOKEN='0a1b2c3d4e' --password=0a1b2c3d4e https://ci:pw@localhost/";
        assert_eq!(
            redact(&[], text),
            "API_TOKEN='***' --password=*** https://ci:***@localhost/"
        );
    }
}
