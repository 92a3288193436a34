//! Parses the arguments of `clang` and of `clang -cc1`.

use std::path::Path;

use super::interface::{FlagGroup, ParsedArguments, get_extension, get_language_by_extension};
use crate::triage::options::CrashCommand;
use crate::triage::reduction::InputLanguage;

/// Flags whose value is a path at which the preprocessor reads files. A longer flag precedes its
/// prefix.
const INCLUDE_FLAGS: [&str; 10] = [
    "-internal-externc-isystem",
    "-internal-isystem",
    "-idirafter",
    "-imacros",
    "-include",
    "-iquote",
    "-isysroot",
    "-isystem",
    "-F",
    "-I",
];
/// Other flags whose value is a directory that clang only reads.
const TOOLCHAIN_FLAGS: [&str; 6] = [
    "--gcc-toolchain=",
    "--sysroot=",
    "--sysroot",
    "-resource-dir",
    "-B",
    "-L",
];
const MACRO_FLAGS: [&str; 2] = ["-D", "-U"];
/// Other flags whose value is the next argument, and can look like a flag or like a source file.
const SEPARATE_VALUE_FLAGS: [&str; 15] = [
    "-MF",
    "-MQ",
    "-MT",
    "-Xassembler",
    "-Xclang",
    "-Xlinker",
    "-Xpreprocessor",
    "-dependency-file",
    "-include-pch",
    "-main-file-name",
    "-mllvm",
    "-o",
    "-target-feature",
    "-x",
    "--output",
];
/// Flags that name an output, or that write a dependency file.
const OUTPUT_FLAGS: [&str; 8] = [
    "-o",
    "--output",
    "-MD",
    "-MMD",
    "-MF",
    "-MT",
    "-MQ",
    "-dependency-file",
];
/// Keeps the driver from preprocessing the source again after a crash.
const NO_CRASH_DIAGNOSTICS: &str = "-fno-crash-diagnostics";

pub fn is_cc1(flags: &[String]) -> bool {
    flags.first().is_some_and(|flag| flag == "-cc1")
}

/// Whether `flag` selects the last step of the compilation.
pub fn is_action_flag(flag: &str) -> bool {
    matches!(
        flag,
        "-c" | "-S" | "-E" | "-fsyntax-only" | "-analyze" | "--analyze"
    ) || flag.starts_with("-emit-")
        || flag.starts_with("-ast-")
}

pub fn is_include_flag(flag: &str) -> bool {
    flag != "-include-pch" && INCLUDE_FLAGS.iter().any(|name| flag.starts_with(name))
}

pub fn is_macro_flag(flag: &str) -> bool {
    MACRO_FLAGS.iter().any(|name| flag.starts_with(name))
}

fn takes_next_argument(flag: &str) -> bool {
    let names = INCLUDE_FLAGS
        .iter()
        .chain(&TOOLCHAIN_FLAGS)
        .chain(&MACRO_FLAGS)
        .chain(&SEPARATE_VALUE_FLAGS);
    !flag.ends_with('=') && names.into_iter().any(|name| *name == flag)
}

/// Splits `args` after each flag and its value, if that is known to follow it.
fn split_options(args: &[String]) -> Vec<&[String]> {
    let mut options = Vec::new();
    let mut rest = args;
    while let Some(first) = rest.first() {
        let length = if takes_next_argument(first) { 2 } else { 1 };
        let (option, remainder) = rest.split_at(length.min(rest.len()));
        options.push(option);
        rest = remainder;
    }
    options
}

pub fn parse_clang_arguments(args: &[String], command: &CrashCommand) -> ParsedArguments {
    let options = split_options(args);
    let input_index = find_input(&options, command);
    let mut parsed = ParsedArguments {
        input_index: usize::MAX,
        ..ParsedArguments::default()
    };
    for (index, option) in options.iter().enumerate() {
        let flag = option[0].as_str();
        let is_attached_output = flag.starts_with("--output=")
            || flag.starts_with("-o") && !flag.starts_with("-obj") && !flag.starts_with("-op");
        if Some(index) == input_index {
            parsed.input = Some(flag.to_owned());
        } else if OUTPUT_FLAGS.contains(&flag) || is_attached_output || flag == NO_CRASH_DIAGNOSTICS
        {
            continue;
        } else if is_macro_flag(flag) {
            parsed.verbatim_flags.extend_from_slice(option);
        } else if let Some(absolute_option) = make_path_absolute(option, command) {
            parsed.verbatim_flags.extend(absolute_option);
        } else {
            parsed.flags.extend_from_slice(option);
        }
    }
    // The copy of the source must find the headers beside the original.
    if let Some(input) = parsed.input.as_ref().filter(|input| *input != "-") {
        let path = command.working_directory.join(input);
        let directory = path
            .parent()
            .unwrap_or(&path)
            .to_string_lossy()
            .into_owned();
        parsed
            .verbatim_flags
            .splice(0..0, ["-iquote".to_owned(), directory]);
    }
    if !is_cc1(args) {
        parsed.flags.push(NO_CRASH_DIAGNOSTICS.into());
    }
    // clang rejects -o for several outputs.
    if list_sources(&parsed.flags).is_empty() {
        parsed.flags.extend(["-o".into(), "/dev/null".into()]);
    }
    parsed
}

fn is_source_path(argument: &str) -> bool {
    let extension = get_extension(Some(Path::new(argument)), "");
    !argument.starts_with('-') && get_language_by_extension(&extension) != InputLanguage::Text
}

/// Lists the source files among `flags`.
pub fn list_sources(flags: &[String]) -> Vec<&str> {
    let arguments = split_options(flags)
        .into_iter()
        .map(|option| option[0].as_str());
    arguments
        .filter(|argument| is_source_path(argument))
        .collect()
}

/// Returns the index of the first source file, or else of the last other file.
fn find_input(options: &[&[String]], command: &CrashCommand) -> Option<usize> {
    let is_source = |option: &&[String]| option[0] == "-" || is_source_path(&option[0]);
    let is_file = |option: &&[String]| {
        !option[0].starts_with('-') && command.resolve_path(&option[0]).is_file()
    };
    options
        .iter()
        .position(is_source)
        .or_else(|| options.iter().rposition(is_file))
}

/// If the value of `option` is a path that clang only reads, returns it with an absolute path.
fn make_path_absolute(option: &[String], command: &CrashCommand) -> Option<Vec<String>> {
    let flag = option[0].as_str();
    let name = INCLUDE_FLAGS
        .iter()
        .chain(&TOOLCHAIN_FLAGS)
        .find(|name| flag.starts_with(**name))?;
    if flag == "-include-pch" {
        return None;
    }
    let value = option.get(1).map_or(&flag[name.len()..], String::as_str);
    let path = command.resolve_path(value);
    if value.is_empty() || !path.exists() {
        return Some(option.to_vec());
    }
    let path = path.to_string_lossy().into_owned();
    Some(if option.len() == 1 {
        vec![format!("{name}{path}")]
    } else {
        vec![flag.to_owned(), path]
    })
}

/// Replaces the absolute path of each include flag by the result of `replace`.
pub fn map_include_paths(
    flags: &[String],
    mut replace: impl FnMut(&Path) -> String,
) -> Vec<String> {
    let mut mapped_flags = Vec::new();
    for option in split_options(flags) {
        mapped_flags.extend_from_slice(option);
        if is_include_flag(&option[0])
            && let Some(argument) = mapped_flags.last_mut()
            && let Some((prefix, _)) = argument.split_once('/')
            && (prefix.is_empty() || INCLUDE_FLAGS.contains(&prefix))
        {
            *argument = format!("{prefix}{}", replace(Path::new(&argument[prefix.len()..])));
        }
    }
    mapped_flags
}

/// Groups each flag with its values.
pub fn group_clang_flags(flags: &[String]) -> Vec<FlagGroup> {
    let mut groups: Vec<FlagGroup> = Vec::new();
    for option in split_options(flags) {
        let flag = option[0].as_str();
        match groups.last_mut() {
            // The value of a flag of -cc1, such as `-triple x86_64`.
            Some(group) if !flag.starts_with('-') && group.is_removable => {
                group.args.push(flag.to_owned())
            }
            _ => {
                let is_fixed =
                    is_action_flag(flag) || matches!(flag, "-cc1" | "-o" | NO_CRASH_DIAGNOSTICS);
                groups.push(FlagGroup {
                    args: option.to_vec(),
                    is_removable: !is_fixed,
                });
            }
        }
    }
    groups
}

/// Removes the groups whose first argument satisfies `predicate`.
pub fn remove_flag_groups(flags: &[String], predicate: impl Fn(&str) -> bool) -> Vec<String> {
    let options = split_options(flags)
        .into_iter()
        .filter(|option| !predicate(&option[0]));
    options.flatten().cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split_words(text: &str) -> Vec<String> {
        text.split(' ').map(String::from).collect()
    }

    fn parse_text(text: &str) -> ParsedArguments {
        let working_directory = env!("CARGO_MANIFEST_DIR").into();
        parse_clang_arguments(
            &split_words(text),
            &CrashCommand {
                working_directory,
                ..CrashCommand::default()
            },
        )
    }

    #[test]
    fn outputs_are_replaced() {
        let parsed = parse_text("-c a.c -okeep -MD -MF a.d -O2");
        assert_eq!(
            parsed.flags,
            split_words("-c -O2 -fno-crash-diagnostics -o /dev/null")
        );
    }

    #[test]
    fn value_of_flag_is_not_input() {
        assert_eq!(
            parse_text("-cc1 -main-file-name b.c -include c.h a.c")
                .input
                .unwrap(),
            "a.c"
        );
    }

    #[test]
    fn include_paths_become_absolute() {
        let flags = parse_text("-Isrc -isystem tests -include missing.h src/a.c").verbatim_flags;
        assert_eq!(
            flags.join(" ").replace(env!("CARGO_MANIFEST_DIR"), "ROOT"),
            "-iquote ROOT/src -IROOT/src -isystem ROOT/tests -include missing.h"
        );
    }

    #[test]
    fn group_contains_values_of_flag() {
        let groups = group_clang_flags(&split_words("-cc1 -triple sparc -mllvm -debug -emit-obj"));
        let removable_groups = groups.iter().filter(|group| group.is_removable);
        let removable_groups: Vec<String> =
            removable_groups.map(|group| group.args.join(" ")).collect();
        assert_eq!(removable_groups, ["-triple sparc", "-mllvm -debug"]);
    }
}
