//! Parses the numbered entries that LLVM prints after `Stack dump:`, and the messages around them.

use std::sync::LazyLock;

use regex::Regex;

/// The innermost `Running pass` entry of a stack dump.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunningPass {
    /// The pipeline text of the new pass manager, or the description of a legacy pass.
    pub name: String,
    pub is_legacy: bool,
}

/// Matches the entries of the new and of the legacy pass manager:
///
/// ```text
/// 2.  Running pass "scalarizer" on function "f"
/// 2.  Running pass 'Legalizer' on function '@f'
/// ```
static RUNNING_PASS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?m)[0-9]\.\tRunning pass (["'])(.*?)["'] on ([a-z ]+) ["'](.*)["']\.?$"#)
        .unwrap()
});

pub fn find_running_pass(stderr: &str) -> Option<RunningPass> {
    let (_, dump) = stderr.split_once("Stack dump:")?;
    let captures = RUNNING_PASS.captures_iter(dump).last()?;
    Some(RunningPass {
        name: captures[2].to_owned(),
        is_legacy: &captures[1] == "'",
    })
}

/// Finds the LLVM IR function in which the crash occurred, without `@` or quotes.
pub fn find_function(stderr: &str) -> Option<String> {
    static FATAL_ERROR_SUFFIX: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^In function: (.+)$|\(in function: (.+)\)$|^- function: +(.+)$").unwrap()
    });
    let dump = stderr
        .split_once("Stack dump:")
        .map_or("", |(_, dump)| dump);
    let entries = RUNNING_PASS.captures_iter(dump);
    if let Some(captures) = entries.filter(|captures| &captures[3] == "function").last() {
        return Some(captures[4].trim_prefix("@").trim_matches('"').to_owned());
    }
    let captures = FATAL_ERROR_SUFFIX.captures(stderr)?;
    let name = captures.iter().skip(1).flatten().next()?;
    Some(name.as_str().to_owned())
}

/// Finds the path of the program that printed the stack dump, if its file name is `file_name`.
pub fn find_program_path<'a>(stderr: &'a str, file_name: &str) -> Option<&'a str> {
    let (_, rest) = stderr.split_once("0.\tProgram arguments: ")?;
    let command = rest.lines().next()?;
    let suffix = format!("/{file_name} ");
    Some(&command[..command.find(&suffix)? + suffix.len() - 1])
}

/// Finds the exit code of a crashed `clang -cc1`. The clang driver itself exits with 1.
pub fn find_clang_exit_code(stderr: &str) -> Option<i32> {
    const SIGNAL_DESCRIPTIONS: [(&str, i32); 6] = [
        ("Illegal instruction", 4),
        ("Trace/breakpoint trap", 5),
        ("Aborted", 6),
        ("Bus error", 7),
        ("Floating point exception", 8),
        ("Segmentation fault", 11),
    ];
    // With several jobs or -fno-integrated-cc1, the front end is a process of its own.
    if let Some((before, _)) = stderr.rsplit_once("clang frontend command failed due to signal") {
        let (_, description) = before.rsplit_once("unable to execute command: ")?;
        let (_, signal) = SIGNAL_DESCRIPTIONS
            .iter()
            .find(|(text, _)| description.starts_with(text))?;
        return Some(128 + signal);
    }
    let (_, rest) = stderr.rsplit_once("clang frontend command failed with exit code ")?;
    rest.split(' ').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPT_DUMP: &str = "Stack dump:\n\
        0.\tProgram arguments: /my tools/opt -passes=scalarizer a.ll\n\
        1.\tRunning pass \"function(scalarizer,dce)\" on module \"a.ll\"\n\
        2.\tRunning pass \"scalarizer\" on function \"f\"\n";
    const LLC_DUMP: &str = "Stack dump:\n\
        1.\tRunning pass 'Function Pass Manager' on module 'a.ll'.\n\
        2.\tRunning pass 'X86 DAG->DAG Instruction Selection' on function '@\"a b\"'\n";

    #[test]
    fn running_pass_is_innermost_entry() {
        let pass = find_running_pass(OPT_DUMP).unwrap();
        assert_eq!((pass.name.as_str(), pass.is_legacy), ("scalarizer", false));
        let pass = find_running_pass(LLC_DUMP).unwrap();
        assert_eq!(
            (pass.name.as_str(), pass.is_legacy),
            ("X86 DAG->DAG Instruction Selection", true)
        );
    }

    #[test]
    fn function_has_no_sigil_or_quotes() {
        assert_eq!(find_function(OPT_DUMP).unwrap(), "f");
        assert_eq!(find_function(LLC_DUMP).unwrap(), "a b");
    }

    #[test]
    fn function_falls_back_to_fatal_error() {
        assert_eq!(
            find_function("LLVM ERROR: x\nIn function: g\n").unwrap(),
            "g"
        );
    }

    #[test]
    fn clang_exit_code_is_derived_from_signal_description() {
        let stderr = "clang: error: unable to execute command: Aborted (core dumped)\n\
                      clang: error: clang frontend command failed due to signal (use -v)\n";
        assert_eq!(find_clang_exit_code(stderr), Some(134));
    }

    #[test]
    fn program_path_can_contain_spaces() {
        assert_eq!(find_program_path(OPT_DUMP, "opt"), Some("/my tools/opt"));
        assert_eq!(find_program_path(OPT_DUMP, "llc"), None);
    }
}
