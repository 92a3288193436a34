//! The output of a crashed program: frames, stack dumps, sanitizer reports and abort messages.

#![no_main]

use litguard::internals::llvm::crash_output::stack_dump;
use litguard::internals::llvm::{backtrace, crash_output};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = crash_output::decode_output(bytes);
    let trace = backtrace::parse_first_trace(&text);
    assert!(backtrace::find_interrupted_frame(&trace).is_none_or(|index| index <= trace.len()));
    for frame in &trace {
        let _ = (
            frame.get_short_name(),
            frame.to_string(),
            frame.is_runtime(),
        );
    }
    if let Some(report) = crash_output::find_sanitizer_report(&text, |_| true) {
        assert!(text.ends_with(&report.text));
        report.parse_previous_access();
    }
    crash_output::find_abort_message(&text);
    crash_output::mask_variable_parts(&text);
    crash_output::describe_selection_failure(&text);
    crash_output::describe_verifier_failure("Broken module found", &text);
    stack_dump::find_running_pass(&text);
    stack_dump::find_function(&text);
    stack_dump::find_program_path(&text, "opt");
});
