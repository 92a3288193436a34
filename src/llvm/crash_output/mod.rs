//! Parses what a crashing program prints: sanitizer reports, assertions and fatal errors.

pub mod stack_dump;

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use serde::Serialize;

use super::backtrace::{Frame, get_file_name, parse_first_trace};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Sanitizer {
    Asan,
    Ubsan,
    Lsan,
    Msan,
    Tsan,
    Hwasan,
}

/// The first report of a sanitizer.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SanitizerReport {
    pub kind: Sanitizer,
    /// Such as `heap-use-after-free`. It contains no value or address.
    pub error_type: String,
    /// The first line of the report.
    pub summary: String,
    /// The source location that UBSan prints.
    pub location: Option<String>,
    pub frames: Vec<Frame>,
    /// The output from the first line of the report on.
    #[serde(skip)]
    pub text: String,
}

/// The message of a program that aborted itself.
#[derive(Clone, Debug, PartialEq)]
pub enum AbortMessage {
    /// The file name and the condition.
    Assertion(String),
    /// The file name and the line number.
    Unreachable(String),
    /// The argument of `report_fatal_error`.
    FatalError(String),
}

/// Decodes a program's output, and removes ANSI escape sequences and carriage returns.
pub fn decode_output(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    if memchr::memchr2(b'\x1b', b'\r', bytes).is_none() {
        return text.into_owned();
    }
    anstream::adapter::strip_str(&text)
        .to_string()
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}

/// Finds the first report of a sanitizer that `filter` accepts.
pub fn find_sanitizer_report(
    text: &str,
    filter: impl Fn(Sanitizer) -> bool,
) -> Option<SanitizerReport> {
    if !text.contains("Sanitizer: ") && !text.contains(": runtime error: ") {
        return None;
    }
    let mut offset = 0;
    for line in text.split_inclusive('\n') {
        if let Some(report) = parse_sanitizer_report(line, &text[offset..], &filter) {
            return Some(report);
        }
        offset += line.len();
    }
    None
}

/// Parses `text` if `first_line` has one of these forms:
///
/// ```text
/// ==12==ERROR: AddressSanitizer: heap-use-after-free on address 0x602 at pc 0x55
/// a.c:3:12: runtime error: signed integer overflow: 2147483647 + 1 cannot be represented
/// ```
fn parse_sanitizer_report(
    first_line: &str,
    text: &str,
    filter: impl Fn(Sanitizer) -> bool,
) -> Option<SanitizerReport> {
    static HEADER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:ERROR|WARNING): ([A-Za-z]+)Sanitizer: |: runtime error: ").unwrap()
    });
    let captures = HEADER.captures(first_line)?;
    let header = captures.get(0)?;
    let name = captures.get(1).map(|name| name.as_str());
    let kind = match name {
        None | Some("UndefinedBehavior") => Sanitizer::Ubsan,
        Some("Address") => Sanitizer::Asan,
        Some("Leak") => Sanitizer::Lsan,
        Some("Memory") => Sanitizer::Msan,
        Some("Thread") => Sanitizer::Tsan,
        Some("HWAddress") => Sanitizer::Hwasan,
        Some(_) => return None,
    };
    if !filter(kind) {
        return None;
    }
    let (location, summary) = match name {
        Some(_) => (None, &first_line[header.start()..]),
        None => (
            Some(first_line[..header.start()].trim().to_owned()),
            first_line,
        ),
    };
    // UBSan continues after a report, so a distant trace can belong to another fault.
    let has_trace = name.is_some()
        || text
            .lines()
            .skip(1)
            .take(5)
            .any(|line| Frame::parse(line).is_some());
    Some(SanitizerReport {
        kind,
        error_type: extract_error_type(first_line[header.end()..].trim()),
        summary: summary.trim().to_owned(),
        location,
        frames: if has_trace {
            parse_first_trace(text)
        } else {
            Vec::new()
        },
        text: text.to_owned(),
    })
}

impl SanitizerReport {
    /// Parses the trace of the earlier access of a data race.
    pub fn parse_previous_access(&self) -> Option<Vec<Frame>> {
        if self.kind != Sanitizer::Tsan {
            return None;
        }
        let report = self.text.split("SUMMARY: ").next()?;
        let (_, rest) = report.split_once("  Previous ")?;
        Some(parse_first_trace(rest)).filter(|trace| !trace.is_empty())
    }
}

/// Returns the words of a sanitizer's message that do not depend on the values involved.
fn extract_error_type(message: &str) -> String {
    const TERMINATORS: [&str; 7] = [":", " on ", " (", " of type", " for type", " to type", "'"];
    let message = message.trim_prefix("attempting ");
    let end = TERMINATORS
        .iter()
        .filter_map(|terminator| message.find(terminator))
        .min();
    let words = message[..end.unwrap_or(message.len())].split(' ');
    words
        .filter(|word| !word.contains(char::is_numeric))
        .join(" ")
        .trim()
        .to_owned()
}

/// Finds the last assertion failure, `UNREACHABLE` or fatal error, and the line that contains it.
pub fn find_abort_message(text: &str) -> Option<(AbortMessage, &str)> {
    for line in text.lines().rev() {
        let fatal_error = line
            .split_once("LLVM ERROR: ")
            .or_else(|| line.split_once("error in backend: "));
        let message = if let Some((_, reason)) = fatal_error {
            AbortMessage::FatalError(reason.trim().to_owned())
        } else if let Some(location) = line.strip_prefix("UNREACHABLE executed") {
            AbortMessage::Unreachable(get_file_name(location).trim_matches([' ', '!']).to_owned())
        } else if let Some(assertion) = parse_assertion(line) {
            AbortMessage::Assertion(assertion)
        } else {
            continue;
        };
        return Some((message, line.trim()));
    }
    None
}

/// Parses the message of glibc, or that of macOS, musl and Windows:
///
/// ```text
/// opt: /src/Casting.h:566: T cast(U): Assertion `isa<T>(V)' failed.
/// Assertion failed: (isa<T>(V)), function cast, file Casting.h, line 566.
/// ```
fn parse_assertion(line: &str) -> Option<String> {
    if let Some((_, rest)) = line.split_once("Assertion failed: ") {
        let end = [", function ", ", file "]
            .iter()
            .filter_map(|suffix| rest.find(suffix))
            .min();
        return Some(rest[..end.unwrap_or(rest.len())].trim().to_owned());
    }
    let (prefix, rest) = line.split_once(": Assertion ")?;
    let condition = rest
        .trim_end()
        .strip_suffix("' failed.")?
        .trim_start_matches(['`', '\'']);
    let path = prefix.split(": ").find_map(|field| {
        let (path, line_number) = field.rsplit_once(':')?;
        line_number.parse::<u32>().is_ok().then_some(path)
    });
    Some(format!(
        "{}: {condition}",
        get_file_name(path.unwrap_or_default())
    ))
}

/// Replaces what differs between runs: paths, addresses and other numbers.
pub fn mask_variable_parts(text: &str) -> String {
    static VARIABLE_PART: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?:[A-Z]:\\|/)[^ \t]+|0x[0-9a-fA-F]+|[0-9]+").unwrap());
    VARIABLE_PART.replace_all(text.trim(), "_").into_owned()
}

/// Returns the reason and the opcode or intrinsic of an instruction selection failure, such as
/// `Cannot select extract_vector_elt`.
pub fn describe_selection_failure(message: &str) -> Option<String> {
    static OPERATION: LazyLock<[Regex; 4]> = LazyLock::new(|| {
        [
            r"intrinsic(?: %|\(@)([A-Za-z0-9_.]+)",
            r"(?:^| )(G_[A-Z0-9_]+)",
            r"= ([A-Za-z_][A-Za-z0-9_:]*)",
            r"^([A-Za-z_][A-Za-z0-9_]*)",
        ]
        .map(|pattern| Regex::new(pattern).unwrap())
    });
    let (reason, instruction) = message.split_once(": ")?;
    let is_selection_failure = reason.eq_ignore_ascii_case("cannot select")
        || reason.starts_with("unable to ") && reason.ends_with(" instruction");
    if !is_selection_failure {
        return None;
    }
    let captures = OPERATION
        .iter()
        .find_map(|pattern| pattern.captures(instruction))?;
    Some(format!("{reason} {}", &captures[1]))
}

/// If `message` reports that the IR verifier or the machine verifier failed, returns the
/// verifier's first diagnostic in `stderr`.
pub fn describe_verifier_failure(message: &str, stderr: &str) -> Option<String> {
    if message.starts_with("Found ") && message.contains(" machine code error") {
        let (_, rest) = stderr.split_once("*** Bad machine code: ")?;
        let diagnostic = rest.lines().next()?.trim_suffix(" ***");
        return Some(format!(
            "Bad machine code: {}",
            mask_variable_parts(diagnostic)
        ));
    }
    if !message.starts_with("Broken module found") && !message.starts_with("Broken function found")
    {
        return None;
    }
    const TRACING_PREFIXES: [&str; 5] = [
        "Running ",
        "Skipping ",
        "Invalidating ",
        "Clearing ",
        "Verifying ",
    ];
    let diagnostic = stderr
        .lines()
        .take_while(|line| !line.contains(message))
        .find(|line| {
            line.starts_with(|character: char| character.is_ascii_alphabetic())
                && !line.contains("warning: ")
                && !TRACING_PREFIXES
                    .iter()
                    .any(|prefix| line.starts_with(prefix))
        });
    // Some diagnostics quote the name of a function or an attribute.
    let diagnostic = diagnostic.and_then(|line| line.split(['\'', '@', '%']).next());
    Some(format!(
        "Broken IR: {}",
        mask_variable_parts(diagnostic.unwrap_or_default())
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_abort_message(text: &str) -> AbortMessage {
        find_abort_message(text).unwrap().0
    }

    #[test]
    fn abort_message_omits_directories() {
        assert_eq!(
            parse_abort_message(
                "opt: /a b/Casting.h:566: T llvm::cast(U): Assertion `isa<T>(V)' failed.\n"
            ),
            AbortMessage::Assertion("Casting.h: isa<T>(V)".into())
        );
        assert_eq!(
            parse_abort_message(r"Assertion failed: x > 0, file D:\a.cpp, line 3"),
            AbortMessage::Assertion("x > 0".into())
        );
        assert_eq!(
            parse_abort_message("bad kind\nUNREACHABLE executed at /src/Ops.cpp:12!\n"),
            AbortMessage::Unreachable("Ops.cpp:12".into())
        );
    }

    #[test]
    fn clang_backend_error_is_fatal_error() {
        assert_eq!(
            parse_abort_message("fatal error: error in backend: register rbp is allocatable"),
            AbortMessage::FatalError("register rbp is allocatable".into())
        );
    }

    #[test]
    fn sanitizer_error_type_omits_values() {
        let get_error_type = |text| find_sanitizer_report(text, |_| true).unwrap().error_type;
        assert_eq!(
            get_error_type("==1==ERROR: AddressSanitizer: SEGV on unknown address 0x0"),
            "SEGV"
        );
        assert_eq!(
            get_error_type("a.c:1:2: runtime error: index 7 out of bounds for type 'int[4]'"),
            "index out of bounds"
        );
    }

    #[test]
    fn selection_failure_keeps_only_opcode_or_intrinsic() {
        let cases = [
            (
                "Cannot select: 0x5588: i32 = extract_vector_elt 0x55, 0x56",
                "extract_vector_elt",
            ),
            (
                "Cannot select: t7: i32,ch = load<(load (s8) from %ir.p)> t0, t2",
                "load",
            ),
            (
                "Cannot select: t5: v4i32 = X86ISD::PCMPGT t2, t4",
                "X86ISD::PCMPGT",
            ),
            (
                "Cannot select: intrinsic %llvm.x86.sse42.crc32.32.8",
                "llvm.x86.sse42.crc32.32.8",
            ),
            (
                "cannot select: %3:gpr(s32) = G_INTRINSIC intrinsic(@llvm.foo), %0",
                "llvm.foo",
            ),
            (
                "unable to legalize instruction: %1:_(s32) = nnan G_FSUB %2:_, %3:_",
                "G_FSUB",
            ),
            (
                "unable to legalize instruction: G_STORE %0:_(s96), %1:_(p0)",
                "G_STORE",
            ),
            (
                "unable to translate instruction: call (in function: f)",
                "call",
            ),
        ];
        for (message, operation) in cases {
            let reason = message.split(':').next().unwrap();
            assert_eq!(
                describe_selection_failure(message),
                Some(format!("{reason} {operation}"))
            );
        }
        assert_eq!(describe_selection_failure("unsupported alignment: 8"), None);
    }

    #[test]
    fn verifier_failure_is_described_by_first_diagnostic() {
        let message = "Broken function found after pass \"GVNPass\", compilation aborted!";
        let stderr = format!(
            "Running pass: GVNPass on f\nInstruction does not dominate all uses!\n  %a = add\n\
             LLVM ERROR: {message}\n"
        );
        assert_eq!(
            describe_verifier_failure(message, &stderr).unwrap(),
            "Broken IR: Instruction does not dominate all uses!"
        );
    }

    #[test]
    fn parsers_accept_random_fragments() {
        let fragments = [
            "#0 ",
            "#1 ",
            "0x1f",
            " in ",
            "(",
            ")",
            "+0x",
            "/é",
            ":3",
            " ",
            "\n",
            "\x1b[1m",
            "'",
            "ERROR: AddressSanitizer: ",
            ": runtime error: ",
            ": Assertion `",
            "' failed.",
            "1 ",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let text: String = (0..20)
                .map(|_| *random.choice(&fragments).unwrap())
                .collect();
            let text = decode_output(text.as_bytes());
            assert!(parse_first_trace(&text).is_sorted_by_key(|frame| frame.index));
            assert!(find_abort_message(&text).is_none_or(|(_, line)| text.contains(line)));
            let report = find_sanitizer_report(&text, |_| true);
            assert!(report.is_none_or(|report| text.ends_with(&report.text)));
        }
    }
}
