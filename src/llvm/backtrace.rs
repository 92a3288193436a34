//! Stack frames as LLVM's signal handler and the sanitizers print them.

use std::fmt;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;
use serde::Serialize;

/// One frame. Which parts are known depends on the build and on the symbolizer.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Frame {
    pub index: usize,
    pub function: Option<String>,
    /// `FILE:LINE` or `FILE:LINE:COLUMN`.
    pub source: Option<String>,
    /// The path of the executable or shared library.
    pub module: Option<String>,
    pub offset: Option<u64>,
    /// The offset at which the function starts, which identifies a function without a name.
    #[serde(skip)]
    pub function_start: Option<u64>,
}

impl Frame {
    /// Parses a line in one of these forms. The last one is ThreadSanitizer's.
    ///
    /// ```text
    ///  #4 0x00007f307e2db7d8 mlir::Type::getWidth() (/lib/libMLIR.so+0x60db7d8)
    ///     #0 0x55d0c3 in main /src/a b.c:5:10
    /// 8  libMLIR.so 0x00007f2ae238f937 mlir::Type::getWidth() + 983
    ///     #0 worker /src/a.c:2:27 (tool+0xe9284)
    /// ```
    pub fn parse(line: &str) -> Option<Self> {
        let line = line.trim();
        let Some(address_start) = line.find(" 0x") else {
            return Self::parse_without_address(line);
        };
        // lit and CI services put a prefix or a timestamp before each line of a log.
        match line[..address_start].rfind('#') {
            Some(hash) => {
                let (mut frame, rest) = Self::parse_index(&line[hash + 1..])?;
                let rest = skip_address(rest)?;
                let function = match frame.take_module(rest) {
                    Some(function) => function,
                    None => frame.take_source(rest),
                };
                Some(frame.with_function(function))
            }
            None => {
                let (mut frame, rest) = Self::parse_index(line)?;
                let (module, rest) = rest.split_at(rest.find(" 0x")?);
                frame.module = Some(module.trim().to_owned());
                let rest = skip_address(rest)?;
                let function = rest.rsplit_once(" + ").map_or(rest, |(name, _)| name);
                Some(frame.with_function(function))
            }
        }
    }

    fn parse_without_address(line: &str) -> Option<Self> {
        if !line.ends_with(')') {
            return None;
        }
        let (mut frame, rest) = line
            .match_indices('#')
            .find_map(|(hash, _)| Self::parse_index(&line[hash + 1..]))?;
        let rest = frame.take_module(rest)?.trim_end();
        let function = match rest.strip_suffix(" <null>") {
            Some(function) => function,
            None => frame.take_source(rest),
        };
        Some(frame.with_function(function))
    }

    fn parse_index(text: &str) -> Option<(Self, &str)> {
        let (index, rest) = text.split_once(' ')?;
        let frame = Self {
            index: index.parse().ok()?,
            ..Self::default()
        };
        Some((frame, rest))
    }

    fn with_function(mut self, function: &str) -> Self {
        let function = function.trim_prefix("in ").trim();
        if !matches!(function, "" | "??" | "<null>") {
            self.function = Some(function.to_owned());
        }
        self
    }

    /// Reads `(MODULE+0xOFFSET)` at the end of `text`, and returns the text before it.
    fn take_module<'a>(&mut self, text: &'a str) -> Option<&'a str> {
        let (rest, offset) = strip_build_id(text).strip_suffix(')')?.rsplit_once("+0x")?;
        let offset = u64::from_str_radix(offset, 16).ok()?;
        let open = rest.find("(/").or_else(|| rest.rfind('('))?;
        self.module = Some(rest[open + 1..].to_owned());
        self.offset = Some(offset);
        Some(&rest[..open])
    }

    /// Reads a source location at the end of `text`, and returns the text before it.
    fn take_source<'a>(&mut self, text: &'a str) -> &'a str {
        let text = strip_build_id(text);
        let has_line_number = text
            .rsplit_once(':')
            .is_some_and(|(_, number)| number.parse::<u32>().is_ok());
        // Both a path and the name of a function can contain spaces.
        let separator = match text.find(" /") {
            None if has_line_number => text.rfind(' '),
            separator => separator,
        };
        let Some(separator) = separator else {
            return text;
        };
        self.source = Some(text[separator + 1..].to_owned());
        &text[..separator]
    }

    pub fn get_module_name(&self) -> &str {
        self.module.as_deref().map_or_default(get_file_name)
    }

    /// Returns the function's name without its return type, template arguments and parameters.
    pub fn get_short_name(&self) -> Option<String> {
        let full_name = self
            .function
            .as_deref()?
            .replace("(anonymous namespace)::", "");
        let mut name = String::new();
        let mut depth = 0usize;
        for character in full_name.chars() {
            match character {
                '<' | '(' | '{' | '[' => depth += 1,
                '>' | ')' | '}' | ']' => depth = depth.saturating_sub(1),
                _ if depth == 0 => name.push(character),
                _ => {}
            }
        }
        let mut name = name.replace(" const::", "::");
        // The name of a conversion operator contains spaces.
        if let Some(start) = name.find("operator ") {
            name.truncate(start + "operator".len());
        }
        name.rsplit(' ')
            .find(|word| !matches!(*word, "" | "const" | "&" | "&&"))
            .map(String::from)
    }

    /// Whether the frame only reports or delivers a fault, or starts a thread.
    pub fn is_runtime(&self) -> bool {
        static MODULE: LazyLock<Regex> = LazyLock::new(|| {
            let names =
                r"c|m|pthread|stdc\+\+|c\+\+|c\+\+abi|gcc_s|[at]san|ubsan|clang_rt|system_\w+";
            Regex::new(&format!("^(?:lib(?:{names})[.-]|ld-|linux-vdso)")).unwrap()
        });
        let function = self.function.as_deref().unwrap_or_default();
        MODULE.is_match(self.get_module_name())
            || RUNTIME_FUNCTIONS.contains(&function)
            || RUNTIME_PREFIXES
                .iter()
                .any(|prefix| function.starts_with(prefix))
            || function.contains("CrashRecovery")
    }
}

const RUNTIME_FUNCTIONS: &[&str] = &[
    "abort",
    "raise",
    "gsignal",
    "_start",
    "_sigtramp",
    "start_thread",
    "clone",
    "clone3",
];

const RUNTIME_PREFIXES: &[&str] = &[
    "llvm::sys::PrintStackTrace",
    "llvm::sys::RunSignalHandlers",
    "llvm::sys::CleanupOnSignal",
    "llvm::sys::Process::Exit",
    "llvm::report_fatal_error",
    "llvm::reportFatal",
    "llvm::reportInvalidSizeRequest",
    "llvm::report_bad_alloc_error",
    "llvm::llvm_unreachable_internal",
    "PrintStackTraceSignalHandler",
    "SignalHandler",
    "__restore_rt",
    "__assert",
    "__GI_",
    "__cxa_",
    "std::__throw_",
    "__libc_",
    "__pthread_kill",
    "pthread_kill",
    "_nl_load_domain",
    "__asan",
    "__hwasan",
    "__lsan",
    "__msan",
    "__tsan",
    "__ubsan",
    "__sanitizer",
    "__interceptor_",
    "___interceptor_",
];

impl fmt::Display for Frame {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let module_name = self.get_module_name();
        let location = match (&self.source, &self.module, self.offset) {
            (Some(source), ..) => Some(source.clone()),
            (_, Some(_), Some(offset)) => Some(format!("({module_name}+{offset:#x})")),
            (_, Some(_), None) => Some(format!("({module_name})")),
            _ => None,
        };
        write!(
            formatter,
            "{}",
            self.function.iter().chain(&location).format(" ")
        )
    }
}

fn strip_build_id(text: &str) -> &str {
    text.rsplit_once(" (BuildId: ")
        .map_or(text, |(text, _)| text)
}

fn skip_address(text: &str) -> Option<&str> {
    let digits = text.trim_start().strip_prefix("0x")?;
    let rest = digits.trim_start_matches(|character: char| character.is_ascii_hexdigit());
    (rest.len() < digits.len()).then_some(rest.trim_start())
}

/// Returns the last component of a Unix or Windows path.
pub fn get_file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// Parses the first trace in `text`, innermost frame first.
pub fn parse_first_trace(text: &str) -> Vec<Frame> {
    let mut trace: Vec<Frame> = Vec::new();
    for frame in text.lines().filter_map(Frame::parse) {
        match trace.last() {
            Some(previous) if frame.index <= previous.index => break,
            None if frame.index > 0 => {}
            _ => trace.push(frame),
        }
    }
    trace
}

/// Returns the index of the frame that a signal interrupted, if `trace` starts in a signal handler.
pub fn find_interrupted_frame(trace: &[Frame]) -> Option<usize> {
    const SYSTEM_MODULES: [&str; 5] = ["libc.", "libc-", "libpthread", "ld-musl", "linux-vdso"];
    const HANDLER_NAMES: [&str; 3] = ["Signal", "StackTrace", "backtrace"];
    const MAX_HANDLER_DEPTH: usize = 8;
    for (index, frame) in trace.iter().enumerate().take(MAX_HANDLER_DEPTH) {
        let function = frame.function.as_deref();
        if SYSTEM_MODULES
            .iter()
            .any(|name| frame.get_module_name().starts_with(name))
            || matches!(function, Some("__restore_rt" | "_sigtramp"))
        {
            return Some(index + 1);
        }
        if function.is_some_and(|name| !HANDLER_NAMES.iter().any(|part| name.contains(part))) {
            break;
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_frame(line: &str) -> Option<String> {
        Frame::parse(line).map(|frame| frame.to_string())
    }

    #[test]
    fn parse_reads_llvm_and_address_sanitizer_frames() {
        let cases = [
            (
                " #4 0x7f f(int (*)()) const (/a (b)/l.so+0x6d)",
                "f(int (*)()) const (l.so+0x6d)",
            ),
            ("#12 0x7f (/lib/l.so+0x1)", "(l.so+0x1)"),
            (
                "2025-01-01T10:00:00Z # |  #1 0x7f f (/l.so+0x1)",
                "f (l.so+0x1)",
            ),
            ("    #0 0x55  (/bin/x+0x2a) (BuildId: 12ab)", "(x+0x2a)"),
            (
                "    #1 0x55 in g(int, char) /my dir/a.c:5:10\r",
                "g(int, char) /my dir/a.c:5:10",
            ),
            (
                "#2 0x55 raise ./signal/raise.c:27:6",
                "raise ./signal/raise.c:27:6",
            ),
            (
                "8  l.so  0x00007f2a operator+(A, B) + 983",
                "operator+(A, B) (l.so)",
            ),
            ("2  l.so 0x00007f2a", "(l.so)"),
        ];
        for (line, expected) in cases {
            assert_eq!(format_frame(line).as_deref(), Some(expected));
        }
    }

    #[test]
    fn parse_reads_thread_sanitizer_frames() {
        let cases = [
            (
                "  #0 f(int) /src/a.c:2:27 (tool+0xe92) (BuildId: 0a09)",
                "f(int) /src/a.c:2:27",
            ),
            (
                "# |  #1 pthread_create <null> (tool+0x64)",
                "pthread_create (tool+0x64)",
            ),
            (
                "  #2 <null> <null> (libc.so.6+0x27249)",
                "(libc.so.6+0x27249)",
            ),
        ];
        for (line, expected) in cases {
            assert_eq!(format_frame(line).as_deref(), Some(expected));
        }
    }

    #[test]
    fn parse_rejects_other_lines() {
        assert_eq!(format_frame("0.\tProgram arguments: x 0x1"), None);
        assert_eq!(
            format_frame("operand #0 does not dominate (this use)"),
            None
        );
    }

    #[test]
    fn short_name_omits_types() {
        let name = "llvm::X<int> (anonymous namespace)::P<a::B<c>>::run(a::Op, bool) const";
        assert_eq!(
            Frame::default()
                .with_function(name)
                .get_short_name()
                .unwrap(),
            "P::run"
        );
    }

    #[test]
    fn first_trace_ends_where_numbering_restarts() {
        let trace = parse_first_trace("#3 0x1 cut\n#0 0x1 a\nnoise\n#1 0x2 b\n#0 0x3 c\n");
        assert_eq!(trace.iter().join(" "), "a b");
    }
}
