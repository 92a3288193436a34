//! Decides whether a run crashed, and computes the signature of the crash.

use std::path::Path;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::config::TriageConfig;
use super::frames::{
    filter_runtime_frames, find_recursive_functions, identify_function, select_signature_frames,
};
use super::signature::{CrashKind, Signature, SignatureParts};
use crate::llvm::backtrace::{Frame, get_file_name, parse_first_trace};
use crate::llvm::crash_output::stack_dump;
use crate::llvm::crash_output::{self, AbortMessage, SanitizerReport};
use crate::sys::cancellation::format_signal;
use crate::sys::fs;
use crate::sys::process::Exit;
use crate::toolchain::symbolizer::Symbolizer;

/// LLVM prints at most 256 frames, and the sanitizers about 250.
const FULL_TRACE_LENGTH: usize = 240;
/// With frames, this many words of a message are part of the key.
const KEY_WORD_COUNT: usize = 6;
const SIGNAL_EXIT_BASE: i32 = 128;

/// One crashed run.
#[derive(Clone)]
pub struct Crash {
    pub signature: Signature,
    /// The whole trace, including the frames of the runtime.
    pub trace: Vec<Frame>,
    /// The line in which the tool reports the crash.
    pub message: Option<String>,
}

#[derive(Clone, Copy)]
pub struct CrashClassifier<'a> {
    config: &'a TriageConfig,
    symbolizer: &'a Symbolizer,
}

impl<'a> CrashClassifier<'a> {
    pub fn new(config: &'a TriageConfig, symbolizer: &'a Symbolizer) -> Self {
        Self { config, symbolizer }
    }

    /// Classifies a run by a sanitizer's report, then by its exit, then by `crash-patterns`.
    /// `stderr` must be redacted, because the key contains only parts of it.
    pub fn classify(&self, program: &Path, exit: Exit, stderr: &str) -> Option<Crash> {
        let report = crash_output::find_sanitizer_report(stderr, |sanitizer| {
            self.config.sanitizer_mode.accepts(sanitizer)
        });
        let exit_code = self.find_exit_code(program, exit, stderr);
        let crash_exit_code = exit_code.filter(|&code| self.is_crash_exit_code(code));
        // After heap corruption, the signal handler itself can deadlock.
        let is_hang = exit == Exit::TimedOut && !stderr.contains("Stack dump:");
        if !is_hang
            && report.is_none()
            && crash_exit_code.is_none()
            && !self.has_crash_pattern(stderr)
        {
            return None;
        }
        let trace = match &report {
            Some(report) => self.get_sanitizer_trace(report),
            None if is_hang => Vec::new(),
            None => self.symbolize(parse_first_trace(stderr)),
        };
        let frames = filter_runtime_frames(&trace);
        let selection = select_signature_frames(&frames);
        let mut parts = SignatureParts {
            kind: CrashKind::Hang,
            error_type: "timeout".into(),
            frames: selection.functions,
            caller_frames: select_signature_frames(frames.get(1..).unwrap_or_default()).functions,
            exit_code,
            site: frames.first().map(|frame| format_site(frame)),
            is_ambiguous: selection.is_ambiguous,
            program_name: program
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
        };
        let message = match report {
            Some(report) => Some(apply_sanitizer_report(&mut parts, report)),
            None if is_hang => None,
            None => self.apply_error_type(&mut parts, crash_exit_code, stderr),
        };
        let may_be_overflow =
            parts.error_type == "SIGSEGV" || parts.error_type.ends_with("stack-overflow");
        if may_be_overflow && trace.len() >= FULL_TRACE_LENGTH {
            let recursion = find_recursive_functions(&frames);
            if !recursion.is_empty() {
                parts.kind = CrashKind::StackOverflow;
                parts.frames = recursion;
                parts.site = None;
                parts.is_ambiguous = false;
            }
        }
        Some(Crash {
            signature: Signature::new(parts),
            trace,
            message,
        })
    }

    /// Returns the shell status of the process that crashed, which can be a child of `program`.
    fn find_exit_code(&self, program: &Path, exit: Exit, stderr: &str) -> Option<i32> {
        let code = get_shell_status(exit)?;
        // `sys.exit(subprocess.call(...))` in a Python launcher exits with 256 - signal.
        let signal_code = SIGNAL_EXIT_BASE + (256 - code);
        if !self.is_crash_exit_code(code)
            && self.is_crash_exit_code(signal_code)
            && is_script(program)
        {
            return Some(signal_code);
        }
        match stack_dump::find_clang_exit_code(stderr) {
            Some(frontend_code) if code == 1 => Some(frontend_code),
            _ => Some(code),
        }
    }

    fn is_crash_exit_code(&self, code: i32) -> bool {
        self.config.crash_exit_codes.contains(&code.into())
    }

    fn has_crash_pattern(&self, text: &str) -> bool {
        self.config
            .crash_patterns
            .iter()
            .any(|pattern| !pattern.is_empty() && text.contains(pattern))
    }

    fn symbolize(&self, mut trace: Vec<Frame>) -> Vec<Frame> {
        self.symbolizer.name_functions(&mut trace);
        trace
    }

    /// Either access of a data race can be reported first, so the order must not matter.
    fn get_sanitizer_trace(&self, report: &SanitizerReport) -> Vec<Frame> {
        let traces = [Some(report.frames.clone()), report.parse_previous_access()];
        let traces = traces
            .into_iter()
            .flatten()
            .map(|trace| self.symbolize(trace));
        let get_sort_key = |trace: &Vec<Frame>| {
            let frames = filter_runtime_frames(trace);
            (
                select_signature_frames(&frames).functions,
                frames.first().map(|frame| format_site(frame)),
            )
        };
        traces.min_by_key(get_sort_key).unwrap_or_default()
    }

    /// Sets the kind and the error type of a crash without a sanitizer, and returns its message.
    fn apply_error_type(
        &self,
        parts: &mut SignatureParts,
        crash_exit_code: Option<i32>,
        stderr: &str,
    ) -> Option<String> {
        let has_frames = !parts.frames.is_empty();
        if let Some((abort_message, line)) = crash_output::find_abort_message(stderr) {
            (parts.kind, parts.error_type) = match abort_message {
                AbortMessage::Assertion(condition) => (CrashKind::Assertion, condition),
                AbortMessage::Unreachable(location) => (CrashKind::Unreachable, location),
                AbortMessage::FatalError(reason) => {
                    let diagnostic = crash_output::describe_verifier_failure(&reason, stderr);
                    if diagnostic.is_some() {
                        // The frames are those of the verifier, whichever pass broke the IR.
                        parts.frames.clear();
                        parts.caller_frames.clear();
                        parts.site = None;
                        parts.is_ambiguous = true;
                    }
                    let error_type =
                        diagnostic.unwrap_or_else(|| normalize_message(&reason, has_frames));
                    (CrashKind::FatalError, error_type)
                }
            };
            return Some(line.to_owned());
        }
        if let Some(code) = crash_exit_code {
            parts.kind = CrashKind::Signal;
            parts.error_type = if code > SIGNAL_EXIT_BASE {
                format_signal(code - SIGNAL_EXIT_BASE)
            } else {
                format!("exit {code}")
            };
            return None;
        }
        let line = stderr.lines().find(|line| self.has_crash_pattern(line));
        parts.kind = CrashKind::Pattern;
        parts.error_type = normalize_message(line.unwrap_or_default(), has_frames);
        line.map(String::from)
    }
}

/// Sets the kind and the error type from `report`, and returns its summary.
fn apply_sanitizer_report(parts: &mut SignatureParts, report: SanitizerReport) -> String {
    parts.kind = CrashKind::Sanitizer;
    parts.error_type = format!("{} {}", report.kind, report.error_type);
    if parts.frames.is_empty() {
        parts.frames.extend(
            report
                .location
                .map(|location| get_file_name(&location).to_owned()),
        );
    }
    report.summary
}

/// Returns the status as a shell reports it: 128 + N for signal N.
pub fn get_shell_status(exit: Exit) -> Option<i32> {
    match exit {
        Exit::Code(code) => Some(code),
        Exit::Signal(signal) => Some(SIGNAL_EXIT_BASE + signal),
        Exit::TimedOut | Exit::Cancelled => None,
    }
}

pub fn is_script(program: &Path) -> bool {
    program.is_file() && fs::read_prefix(program, 2).is_ok_and(|prefix| prefix == b"#!")
}

fn format_site(frame: &Frame) -> String {
    match (frame.offset, &frame.source) {
        (Some(offset), _) => format!("{}+{offset:#x}", frame.get_module_name()),
        (None, Some(source)) => get_file_name(source).to_owned(),
        (None, None) => identify_function(frame),
    }
}

/// Removes from a message what it quotes from the input.
fn normalize_message(message: &str, has_frames: bool) -> String {
    static FUNCTION_NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(in function:?) [^ ]+").unwrap());
    if let Some(description) = crash_output::describe_selection_failure(message) {
        return description;
    }
    let message = FUNCTION_NAME.replace_all(message, "$1 _");
    if !has_frames {
        return crash_output::mask_variable_parts(&message);
    }
    let is_word = |word: &&str| word.bytes().all(|byte| byte.is_ascii_alphabetic());
    message
        .split(' ')
        .filter(is_word)
        .take(KEY_WORD_COUNT)
        .join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classify_output(program: &Path, exit: Exit, stderr: &str) -> Option<Signature> {
        let (config, symbolizer) = (TriageConfig::default(), Symbolizer::default());
        let stderr = crash_output::decode_output(stderr.as_bytes());
        let crash = CrashClassifier::new(&config, &symbolizer).classify(program, exit, &stderr);
        crash.map(|crash| crash.signature)
    }

    fn compute_key(exit: Exit, stderr: &str) -> String {
        classify_output(Path::new("tool"), exit, stderr)
            .unwrap()
            .compute_key()
    }

    fn format_trace(functions: &[&str]) -> String {
        let handler = ["llvm::sys::PrintStackTrace()", "__restore_rt"];
        let frames = handler.iter().chain(functions).enumerate();
        frames
            .map(|(index, function)| format!("#{index} 0x1 {function}\n"))
            .collect()
    }

    #[test]
    fn key_extends_past_shared_utility() {
        let trace = format_trace(&[
            "mlir::Value::getType() const",
            "\x1b[1mA::matchAndRewrite(Op) const\x1b[0m",
            "mlir::PatternApplicator::matchAndRewrite()",
        ]);
        assert_eq!(
            compute_key(Exit::Signal(11), &trace),
            "signal|SIGSEGV|mlir::Value::getType < A::matchAndRewrite|139"
        );
    }

    #[test]
    fn sanitizer_report_takes_precedence() {
        let stderr = "LLVM ERROR: x\n==7==ERROR: AddressSanitizer: SEGV on unknown address 0x1\n";
        assert_eq!(
            compute_key(Exit::Code(134), stderr),
            "sanitizer|asan SEGV|tool|134"
        );
    }

    #[test]
    fn fatal_error_is_crash_despite_status_0() {
        let stderr = "LLVM ERROR: no /tmp/x1/a in 77";
        assert_eq!(
            compute_key(Exit::Code(0), stderr),
            "fatal-error|no _ in _|tool|0"
        );
    }

    #[test]
    fn ordinary_error_is_not_crash() {
        assert!(
            classify_output(Path::new("tool"), Exit::Code(1), "a.mlir:1:1: error: bad").is_none()
        );
    }

    #[test]
    fn status_256_minus_signal_is_crash_only_for_script() {
        let script = tempfile::NamedTempFile::new().unwrap();
        assert!(classify_output(script.path(), Exit::Code(245), "").is_none());
        std::fs::write(&script, "#!/usr/bin/python3\n").unwrap();
        let key = classify_output(script.path(), Exit::Code(245), "")
            .unwrap()
            .compute_key();
        assert!(
            key.starts_with("signal|SIGSEGV|") && key.ends_with("|139"),
            "{key}"
        );
    }

    #[test]
    fn clang_driver_and_frontend_have_one_key() {
        let frontend = format_trace(&["clang::Sema::f()", "clang::Sema::g()"]);
        let driver = frontend.replace("__restore_rt", "CrashRecoverySignalHandler(int)")
            + "Stack dump:\nclang: error: clang frontend command failed with exit code 139 (use -v)";
        assert_eq!(
            compute_key(Exit::Code(1), &driver),
            compute_key(Exit::Signal(11), &frontend)
        );
    }

    #[test]
    fn fatal_error_handler_frames_are_skipped() {
        let stderr = "LLVM ERROR: bad\n#0 0x1 (/lib/l.so+0x10)\n#1 0x1 (/bin/clang+0x20)\n\
                      #2 0x1 llvm::report_fatal_error(Twine)\n#3 0x1 A::f()\n#4 0x1 B::g()\n";
        assert_eq!(
            compute_key(Exit::Code(70), stderr),
            "fatal-error|bad|A::f < B::g|70"
        );
    }

    #[test]
    fn frame_outside_any_module_is_ignored() {
        assert_eq!(
            compute_key(Exit::Signal(11), &format_trace(&["", "A::f()", "B::g()"])),
            "signal|SIGSEGV|A::f < B::g|139"
        );
    }

    #[test]
    fn signature_without_top_frame_matches_any_top_frame() {
        let classify_trace = |functions: &[&str]| {
            classify_output(
                Path::new("tool"),
                Exit::Signal(11),
                &format_trace(functions),
            )
            .unwrap()
        };
        let expected = classify_trace(&["X::a()", "A::f()", "B::g()"]).without_top_frame();
        assert!(expected.matches(&classify_trace(&["Y::b()", "A::f()", "B::g()"])));
        assert!(!expected.matches(&classify_trace(&["X::a()", "A::f()", "C::h()"])));
    }

    #[test]
    fn data_race_key_does_not_depend_on_order_of_accesses() {
        let format_race = |first: &str, second: &str| {
            format!(
                "WARNING: ThreadSanitizer: data race (pid=1)\n  Write of size 4:\n\
                 #0 {first} /a.c:1:1 (t+0x1)\n\n  Previous write of size 4:\n\
                 #0 {second} /a.c:1:1 (t+0x1)\n"
            )
        };
        for stderr in [
            format_race("produce", "consume"),
            format_race("consume", "produce"),
        ] {
            assert_eq!(
                compute_key(Exit::Code(66), &stderr),
                "sanitizer|tsan data race|consume|66"
            );
        }
    }
}
