//! Converts a crash that the lit plugin captured into the inputs of a triage.

use std::sync::Arc;

use super::attachments::AttachmentCollector;
use super::budget::Budget;
use super::classify::{Crash, CrashClassifier};
use super::config::TriageConfig;
use super::context::TriageContext;
use super::environment::{create_environment, list_inherited_variables};
use super::error::{ErrorCode, Result};
use super::executor::{Executor, OUTPUT_FILE, decode_and_redact};
use super::options::{CrashCommand, InputSource, TriageOptions};
use super::test_case::{InputMode, TestCase};
use crate::lit::captured_crash::{CapturedCommand, CapturedCrash};
use crate::sys::process::Exit;
use crate::sys::redaction::Redactor;

/// Returns a redactor for the secrets of every command of `capture`.
pub fn create_redactor(capture: &CapturedCrash) -> Redactor {
    let commands = capture.producers.iter().chain([&capture.command]);
    Redactor::with_variables(commands.flat_map(|command| &command.environment))
}

pub fn get_exit(capture: &CapturedCrash) -> Exit {
    match capture.signal {
        Some(signal) => Exit::Signal(signal),
        None => Exit::Code(capture.exit_code.unwrap_or(1)),
    }
}

/// Returns `config` with the signal of `capture` as a crash.
fn extend_config(config: &TriageConfig, capture: &CapturedCrash) -> TriageConfig {
    let mut config = config.clone();
    config
        .crash_exit_codes
        .extend(capture.signal.map(|signal| i64::from(128 + signal)));
    config
}

pub fn get_redacted_stderr(capture: &CapturedCrash) -> String {
    decode_and_redact(capture.stderr.as_bytes(), &create_redactor(capture))
}

/// Classifies the output that the test itself produced.
pub fn classify_capture(
    capture: &CapturedCrash,
    config: &TriageConfig,
    context: &TriageContext,
) -> Option<Crash> {
    let config = extend_config(config, capture);
    let classifier = CrashClassifier::new(&config, context.symbolizer());
    classifier.classify(
        &capture.command.program,
        get_exit(capture),
        &get_redacted_stderr(capture),
    )
}

/// Returns `base` with the command of `capture`, whose standard input is `stdin`.
pub fn create_options(
    base: &TriageOptions,
    capture: &CapturedCrash,
    stdin: Option<Arc<[u8]>>,
) -> TriageOptions {
    TriageOptions {
        command: CrashCommand {
            input: stdin.map_or(InputSource::Arguments, InputSource::ArgumentsOr),
            ..convert_command(&capture.command)
        },
        config: extend_config(&base.config, capture),
        ..base.clone()
    }
}

fn convert_command(command: &CapturedCommand) -> CrashCommand {
    CrashCommand {
        program: Some(command.program.clone()),
        args: command.args.clone(),
        working_directory: command.working_directory.clone(),
        variables: command.environment.clone(),
        clears_environment: true,
        limits: command.limits.clone(),
        file_copies: command.input_copies.clone(),
        ..CrashCommand::default()
    }
}

/// Returns the standard input of the crashed command. The commands that were piped into it run
/// again, on copies of their files.
pub fn recreate_stdin(
    capture: &CapturedCrash,
    config: &TriageConfig,
    context: &TriageContext,
    budget: &Budget,
) -> Result<Option<Arc<[u8]>>> {
    let redactor = create_redactor(capture);
    let mut stdin = None;
    for producer in &capture.producers {
        stdin = read_stdin_copy(producer)?.or(stdin);
        stdin = Some(replay_producer(
            producer, stdin, config, context, &redactor, budget,
        )?);
    }
    Ok(read_stdin_copy(&capture.command)?.or(stdin))
}

fn read_stdin_copy(command: &CapturedCommand) -> Result<Option<Arc<[u8]>>> {
    let content = command.stdin_copy.as_ref().map(fs_err::read).transpose();
    Ok(content
        .map_err(|error| ErrorCode::IrReadFailed.with_message(error))?
        .map(Arc::from))
}

fn replay_producer(
    producer: &CapturedCommand,
    stdin: Option<Arc<[u8]>>,
    config: &TriageConfig,
    context: &TriageContext,
    redactor: &Redactor,
    budget: &Budget,
) -> Result<Arc<[u8]>> {
    let command = convert_command(producer);
    let mut collector = AttachmentCollector::new(&command);
    let inherited_variables = list_inherited_variables(&command, context.process_variables());
    // `head` ends a producer such as `yes`.
    let redirection = if producer.merges_stderr { "2>&1" } else { "" };
    let script = format!(
        "\"$0\" \"$@\" {redirection} | head -c {} > {OUTPUT_FILE}",
        config.max_ir_bytes.saturating_add(1)
    );
    let mut flags = vec![
        "-c".to_owned(),
        script,
        producer.program.to_string_lossy().into_owned(),
    ];
    flags.extend(collector.rewrite_arguments(&producer.args));
    let environment = create_environment(&command, &inherited_variables, &mut collector);
    let first_file = producer
        .args
        .iter()
        .find(|argument| producer.input_copies.contains_key(*argument));
    collector.add_surrounding_files(first_file.map(AsRef::as_ref));
    let files = collector.finish()?;
    let case = TestCase {
        program: "/bin/sh".into(),
        flags,
        input_extension: "txt".into(),
        input_mode: if stdin.is_some() {
            InputMode::Stdin
        } else {
            InputMode::None
        },
        input: stdin.unwrap_or_default(),
        attachments: files.attachments,
        environment,
        ..TestCase::default()
    };
    let executor = Executor::new(config, context.symbolizer(), redactor, inherited_variables)?;
    let executor = executor.with_external_paths(&files.external_paths)?;
    let output = executor.create_runner(budget.clone()).run_case(&case)?;
    match output.output_file {
        Some(content) => Ok(content.into()),
        None => Err(ErrorCode::IrReadFailed.with_message(format!(
            "{}, which produced the input, {}",
            producer.program.display(),
            output.exit
        ))),
    }
}
