//! Converts the output of a crashed run into symbolized logs and a [`CrashResult`].

use std::path::Path;

use super::artifact_directory::{ArtifactDirectory, SANITIZER_LOG, STDERR_LOG, STDOUT_LOG};
use super::classify::{Crash, get_shell_status};
use super::config::{SanitizerMode, TriageConfig};
use super::context::TriageContext;
use super::error::{ErrorCode, Result};
use super::executor::decode_and_redact;
use super::frames::filter_runtime_frames;
use super::options::TriageOptions;
use super::reproduce::Baseline;
use super::result::CrashResult;
use super::signature::CrashKind;
use crate::llvm::backtrace::Frame;
use crate::llvm::crash_output::{SanitizerReport, find_sanitizer_report};
use crate::sys::cancellation::format_signal;
use crate::sys::fs;
use crate::sys::process::Exit;

const MAX_SYMBOLIZED_FRAME_COUNT: usize = 1024;

pub struct CrashLogger<'a> {
    options: &'a TriageOptions,
    context: &'a TriageContext,
    directory: &'a ArtifactDirectory,
}

impl<'a> CrashLogger<'a> {
    pub fn new(
        options: &'a TriageOptions,
        context: &'a TriageContext,
        directory: &'a ArtifactDirectory,
    ) -> Self {
        Self {
            options,
            context,
            directory,
        }
    }

    /// Writes the logs of `baseline`. `given_report` takes precedence over a report in them.
    pub fn record_baseline(
        &self,
        baseline: &Baseline,
        given_report: Option<&SanitizerReport>,
    ) -> Result<CrashResult> {
        let output = &baseline.output;
        let stderr = self.symbolize_text(&output.stderr, Some(&baseline.case.program));
        self.directory.write_file(STDOUT_LOG, &output.stdout)?;
        self.directory.write_file(STDERR_LOG, &stderr)?;
        let mut result = describe_crash(
            output.exit,
            baseline.crash.as_ref(),
            &stderr,
            &self.options.config,
        );
        result.reproduced = baseline.crash.is_some();
        result.stable = baseline.is_stable();
        result.attempt_count = baseline.attempt_count;
        result.rate = result.reproduced.then(|| baseline.get_crash_rate());
        result.sanitizer = match given_report {
            Some(report) => Some(report.clone()),
            None => self.record_sanitizer_report(&stderr)?,
        };
        if self.options.plan.omits_stderr {
            result.stderr.clear();
        }
        Ok(result)
    }

    /// Reads the sanitizer report that the options contain or name.
    pub fn load_given_report(&self) -> Result<Option<SanitizerReport>> {
        let TriageOptions {
            command,
            plan,
            config,
            ..
        } = self.options;
        let text = match (&plan.sanitizer_report_path, &plan.sanitizer_report_text) {
            _ if config.sanitizer_mode == SanitizerMode::Off => return Ok(None),
            (Some(path), _) => fs::read_text(&command.working_directory.join(path))
                .map_err(|error| ErrorCode::SanitizerNotFound.with_message(error))?,
            (None, Some(text)) => text.clone(),
            (None, None) => return Ok(None),
        };
        let text = self.symbolize_text(
            &decode_and_redact(text.as_bytes(), self.directory.redactor()),
            None,
        );
        match self.record_sanitizer_report(&text)? {
            None => Err(ErrorCode::SanitizerNotFound
                .with_message("the given text contains no report that sanitizer-mode accepts")),
            report => Ok(report),
        }
    }

    fn record_sanitizer_report(&self, text: &str) -> Result<Option<SanitizerReport>> {
        let config = &self.options.config;
        let Some(mut report) =
            find_sanitizer_report(text, |sanitizer| config.sanitizer_mode.accepts(sanitizer))
        else {
            return Ok(None);
        };
        report.frames.truncate(config.max_frames);
        self.directory.write_file(SANITIZER_LOG, &report.text)?;
        Ok(Some(report))
    }

    /// Adds the function and the source line to each frame that has only a module and an offset.
    fn symbolize_text(&self, text: &str, program: Option<&Path>) -> String {
        let mut lines: Vec<String> = text.lines().map(String::from).collect();
        let mut line_indices = Vec::new();
        let mut frames = Vec::new();
        for (index, line) in lines.iter().enumerate() {
            if let Some(frame) = Frame::parse(line)
                && frame.function.is_none()
                && frame.offset.is_some()
                && frames.len() < MAX_SYMBOLIZED_FRAME_COUNT
            {
                line_indices.push(index);
                frames.push(frame);
            }
        }
        self.context.symbolizer().name_functions(&mut frames);
        if let Err(error) = self.add_source_locations(&mut frames, program) {
            log::debug!("the stack trace has no source lines: {error:#}");
        }
        for (index, frame) in line_indices.into_iter().zip(frames) {
            if let (Some(function), Some(module_start)) = (frame.function, lines[index].find('(')) {
                let (prefix, module) = lines[index].split_at(module_start);
                let location = frame.source.as_deref().unwrap_or(module);
                lines[index] = format!("{} {function} {location}", prefix.trim_end());
            }
        }
        lines.iter().flat_map(|line| [line, "\n"]).collect()
    }

    fn add_source_locations(
        &self,
        frames: &mut [Frame],
        program: Option<&Path>,
    ) -> anyhow::Result<()> {
        let symbolizer = self.context.symbolizer();
        if !frames.iter().any(|frame| symbolizer.has_line_table(frame)) {
            return Ok(());
        }
        let llvm_symbolizer = self.options.find_tool("llvm-symbolizer", program)?;
        let timeout = self.options.config.get_timeout();
        symbolizer.add_source_locations(
            frames,
            &llvm_symbolizer,
            timeout,
            self.context.cancellation(),
        )
    }
}

/// Returns what the exit and the redacted `stderr` of one run say about its crash.
pub fn describe_crash(
    exit: Exit,
    crash: Option<&Crash>,
    stderr: &str,
    config: &TriageConfig,
) -> CrashResult {
    let mut result = CrashResult {
        exit_code: get_shell_status(exit),
        ..CrashResult::default()
    };
    if let Exit::Signal(signal) = exit {
        result.signal = Some(format_signal(signal));
    }
    let mut frames_with_source = Vec::new();
    for line in stderr.lines() {
        match Frame::parse(line) {
            Some(frame) => frames_with_source.extend(frame.source.is_some().then_some(frame)),
            // The reproducer has the same information.
            None if line.contains("Program arguments: ") => {}
            None => result.stderr.extend([line, "\n"]),
        }
    }
    let excess = result.stderr.len().saturating_sub(config.max_output_bytes);
    result
        .stderr
        .drain(..result.stderr.ceil_char_boundary(excess));

    let Some(crash) = crash else {
        return result;
    };
    result.kind = Some(crash.signature.kind());
    result.signature = Some(crash.signature.to_result());
    result.message = match crash.signature.kind() {
        CrashKind::Hang => Some(format!(
            "timed out after {} s (--timeout)",
            config.timeout_ms as f64 / 1000.0
        )),
        _ => crash.message.clone(),
    };
    for frame in filter_runtime_frames(&crash.trace)
        .into_iter()
        .take(config.max_frames)
    {
        let is_same_frame =
            |other: &&Frame| other.index == frame.index && other.function == frame.function;
        result.stack.push(
            frames_with_source
                .iter()
                .find(is_same_frame)
                .unwrap_or(frame)
                .to_string(),
        );
    }
    result
}
