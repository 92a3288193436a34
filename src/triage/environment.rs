//! Derives the environment of a test case from that of the crashing command.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::{Captures, Regex};

use super::attachments::AttachmentCollector;
use super::options::CrashCommand;
use super::test_case::ProcessEnvironment;

/// The variables that a reproducer always sets. It sets another only if the crash needs that.
const REPRODUCER_VARIABLES: [&str; 12] = [
    "ASAN_OPTIONS",
    "HWASAN_OPTIONS",
    "LSAN_OPTIONS",
    "MSAN_OPTIONS",
    "TSAN_OPTIONS",
    "UBSAN_OPTIONS",
    "LD_LIBRARY_PATH",
    "DYLD_LIBRARY_PATH",
    "MALLOC_CHECK_",
    "MALLOC_PERTURB_",
    "GLIBC_TUNABLES",
    "SDKROOT",
];

/// Variables that name a location which the executor replaces, or which may no longer exist.
const LOCATION_VARIABLES: [&str; 6] = [
    "LLVM_PROFILE_FILE",
    "PWD",
    "TMPDIR",
    "TMP",
    "TEMP",
    "TEMPDIR",
];

/// Returns the variables of litguard that `command` inherits.
pub fn list_inherited_variables(
    command: &CrashCommand,
    process_variables: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let mut variables = process_variables.clone();
    variables.retain(|name, _| {
        command.variables.contains_key(name)
            || !command.clears_environment && !command.removed_variables.contains(name)
    });
    variables
}

/// Returns how `command` differs from `inherited_variables`, and copies the files that its
/// sanitizer options name.
pub fn create_environment(
    command: &CrashCommand,
    inherited_variables: &BTreeMap<String, String>,
    collector: &mut AttachmentCollector,
) -> ProcessEnvironment {
    let mut environment = ProcessEnvironment::default();
    for name in REPRODUCER_VARIABLES {
        let Some(value) = command
            .variables
            .get(name)
            .or(inherited_variables.get(name))
        else {
            continue;
        };
        let value = if name.ends_with("SAN_OPTIONS") {
            copy_sanitizer_files(value, collector)
        } else if name.ends_with("LIBRARY_PATH") {
            let directories = value.split(':').filter(|directory| !directory.is_empty());
            directories
                .map(|directory| {
                    command
                        .working_directory
                        .join(directory)
                        .display()
                        .to_string()
                })
                .join(":")
        } else {
            value.clone()
        };
        if !value.is_empty() {
            environment.variables.insert(name.to_owned(), value);
        }
    }
    for (name, value) in &command.variables {
        if inherited_variables.get(name) != Some(value)
            && !environment.variables.contains_key(name)
            && !LOCATION_VARIABLES.contains(&name.as_str())
        {
            environment
                .hidden_variables
                .insert(name.clone(), value.clone());
        }
    }
    let limits = command.limits.iter();
    environment.limit_commands = limits
        .filter_map(|(name, value)| format_ulimit(name, *value))
        .collect();
    environment
}

fn copy_sanitizer_files(options: &str, collector: &mut AttachmentCollector) -> String {
    static FILE_OPTION: LazyLock<Regex> = LazyLock::new(|| {
        let names = "suppressions|include|include_if_exists";
        Regex::new(&format!(
            r#"\b((?:{names})=)(?:(["'])([^"']+)|([^:, "']+))"#
        ))
        .unwrap()
    });
    let replaced = FILE_OPTION.replace_all(options, |captures: &Captures| {
        let get_group = |index| captures.get(index).map(|group| group.as_str());
        let path = collector.rewrite_path(get_group(3).or(get_group(4)).unwrap_or_default());
        format!("{}{}{path}", &captures[1], get_group(2).unwrap_or_default())
    });
    replaced.into_owned()
}

/// Returns the shell command that sets the soft limit `name` to `value`.
fn format_ulimit(name: &str, value: u64) -> Option<String> {
    let (flag, unit) = match name {
        "RLIMIT_AS" => ('v', 1024),
        "RLIMIT_DATA" => ('d', 1024),
        "RLIMIT_STACK" => ('s', 1024),
        "RLIMIT_FSIZE" => ('f', 512),
        "RLIMIT_NOFILE" => ('n', 1),
        "RLIMIT_CPU" => ('t', 1),
        _ => return None,
    };
    let value = if value >= i64::MAX as u64 {
        "unlimited".to_owned()
    } else {
        (value / unit).to_string()
    };
    Some(format!("ulimit -S -{flag} {value}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn convert_command(text: &str) -> (BTreeMap<String, String>, ProcessEnvironment) {
        let words = text.split(' ').map(String::from).collect();
        let command = CrashCommand::from_arguments(words, env!("CARGO_MANIFEST_DIR").into());
        let process_variables = [("A".into(), "1".into()), ("B".into(), "2".into())].into();
        let inherited = list_inherited_variables(&command, &process_variables);
        let environment = create_environment(
            &command,
            &inherited,
            &mut AttachmentCollector::new(&command),
        );
        (inherited, environment)
    }

    #[test]
    fn removed_variable_is_not_inherited() {
        assert_eq!(
            convert_command("env -u A tool").0.keys().collect_vec(),
            ["B"]
        );
    }

    #[test]
    fn only_changed_variable_is_hidden() {
        let (_, environment) = convert_command("A=1 B=3 TMPDIR=/gone MALLOC_CHECK_=3 tool");
        assert_eq!(environment.hidden_variables.keys().collect_vec(), ["B"]);
        assert_eq!(
            environment.variables.keys().collect_vec(),
            ["MALLOC_CHECK_"]
        );
    }

    #[test]
    fn suppression_file_is_copied() {
        let (_, environment) =
            convert_command("ASAN_OPTIONS=a=1:suppressions='Cargo.toml':b=2 tool");
        assert_eq!(
            environment.variables["ASAN_OPTIONS"],
            "a=1:suppressions='file1-Cargo.toml':b=2"
        );
    }

    #[test]
    fn stack_limit_is_converted_to_kibibytes() {
        assert_eq!(
            format_ulimit("RLIMIT_STACK", 65536).unwrap(),
            "ulimit -S -s 64"
        );
    }
}
