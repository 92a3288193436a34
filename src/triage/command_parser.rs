//! Converts a crashing command into a driver, an executor and a self-contained test case.

use std::io::{ErrorKind, IsTerminal, Read};
use std::path::{Path, PathBuf};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::attachments::AttachmentCollector;
use super::budget::Budget;
use super::context::TriageContext;
use super::driver::{Driver, ParsedArguments, apply_embedded_pipeline, detect_driver};
use super::environment::{create_environment, list_inherited_variables};
use super::error::{ErrorCode, Result};
use super::executor::Executor;
use super::options::{CrashCommand, InputSource, TriageOptions};
use super::test_case::{InputMode, TestCase};
use crate::sys::fs;
use crate::sys::redaction::Redactor;
use crate::toolchain::locator::resolve_program;

/// How long to wait for standard input that the tool may not need.
const STDIN_TIMEOUT: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 200_000_000,
};

pub struct PreparedCommand<'a> {
    pub executor: Executor<'a>,
    pub driver: Box<dyn Driver>,
    pub case: TestCase,
    /// The path of the input as written.
    pub input_path: Option<PathBuf>,
}

pub fn prepare_command<'a>(
    options: &'a TriageOptions,
    context: &'a TriageContext,
    redactor: &'a Redactor,
    budget: &Budget,
) -> Result<PreparedCommand<'a>> {
    let command = &options.command;
    let mut collector = AttachmentCollector::new(command);
    let inherited_variables = list_inherited_variables(command, context.process_variables());
    let unparsed_case = TestCase {
        program: find_program(options)?,
        flags: expand_response_files(command),
        environment: create_environment(command, &inherited_variables, &mut collector),
        ..TestCase::default()
    };
    let executor = Executor::new(
        &options.config,
        context.symbolizer(),
        redactor,
        inherited_variables,
    )?;
    let driver = detect_driver(
        &unparsed_case,
        &executor.create_runner(budget.clone()),
        options,
        context,
    )?;
    let parsed = driver.parse_arguments(unparsed_case.flags.clone(), command)?;

    let input_path = match &command.input {
        InputSource::File(path) => Some(path.clone()),
        _ => parsed
            .input
            .as_ref()
            .filter(|path| *path != "-")
            .map(PathBuf::from),
    };
    let (input, input_mode) = read_input(options, driver.as_ref(), &parsed, input_path.as_deref())?;
    let mut flags = collector.rewrite_arguments(&parsed.flags);
    flags.extend(parsed.verbatim_flags);
    let mut case = apply_embedded_pipeline(TestCase {
        flags,
        pipeline: parsed.pipeline,
        input_extension: driver.get_input_extension(input_path.as_deref(), &input),
        input: input.into(),
        input_mode,
        ..unparsed_case
    });
    let passes = case.pipeline.passes().iter().map(|pass| {
        pass.with_options(
            pass.options()
                .map(|options| collector.rewrite_argument(options)),
        )
    });
    case.pipeline = case.pipeline.with_passes(passes.collect::<Vec<_>>());
    if !driver.is_known_tool() {
        collector.add_surrounding_files(input_path.as_deref());
    }
    let files = collector.finish()?;
    case.attachments = files.attachments;
    let executor = executor.with_external_paths(&files.external_paths)?;
    Ok(PreparedCommand {
        executor,
        driver,
        case,
        input_path,
    })
}

fn find_program(options: &TriageOptions) -> Result<PathBuf> {
    let command = &options.command;
    let program = match &command.program {
        Some(program) if program != "mlir-opt" => program,
        _ => return options.find_tool("mlir-opt", None),
    };
    if program.components().count() == 1 {
        return match resolve_program(program) {
            Some(path) => Ok(path),
            None => options.find_tool(&program.to_string_lossy(), None),
        };
    }
    resolve_program(&command.working_directory.join(program)).ok_or_else(|| {
        ErrorCode::ToolNotFound.with_message(format!("{} is not an executable", program.display()))
    })
}

/// Replaces each `@FILE` by its words. As in LLVM, one that cannot be read stays an argument.
fn expand_response_files(command: &CrashCommand) -> Vec<String> {
    let mut args = Vec::new();
    for argument in &command.args {
        if let Some(path) = argument.strip_prefix('@')
            && let Ok(text) = fs::read_text(&command.resolve_path(path))
            && let Some(words) = shlex::split(&text)
        {
            args.extend(words);
        } else {
            args.push(argument.clone());
        }
    }
    args
}

fn read_input(
    options: &TriageOptions,
    driver: &dyn Driver,
    parsed: &ParsedArguments,
    input_path: Option<&Path>,
) -> Result<(Vec<u8>, InputMode)> {
    let command = &options.command;
    let limit = options.config.max_ir_bytes;
    let argument_mode = InputMode::Argument(parsed.input_index);
    if let Some(path) = input_path {
        return Ok((
            read_file(&command.resolve_path(&path.to_string_lossy()), limit)?,
            argument_mode,
        ));
    }
    let expects_stdin = driver.is_known_tool() || parsed.input.is_some();
    let content = match &command.input {
        InputSource::Text(text) => {
            return Ok((
                read_bounded(text.as_bytes(), "the inline IR", limit)?,
                argument_mode,
            ));
        }
        InputSource::ArgumentsOr(bytes) => read_bounded(&**bytes, "standard input", limit)?,
        InputSource::ArgumentsOrStdin if is_stdin_readable(expects_stdin) => {
            read_bounded(std::io::stdin(), "standard input", limit)?
        }
        _ => Vec::new(),
    };
    let input_mode = match (content.is_empty(), driver.is_known_tool()) {
        (true, true) if matches!(command.input, InputSource::ArgumentsOrStdin) => {
            let message = "the command names no input file, and standard input is empty";
            return Err(ErrorCode::IrNotFound.with_message(message));
        }
        (_, true) => argument_mode,
        (true, false) => InputMode::None,
        (false, false) => InputMode::Stdin,
    };
    Ok((content, input_mode))
}

/// A pipe without a writer must not block a tool that may not read it.
fn is_stdin_readable(is_expected: bool) -> bool {
    let stdin = std::io::stdin();
    !stdin.is_terminal()
        && (is_expected
            || poll(
                &mut [PollFd::new(&stdin, PollFlags::IN)],
                Some(&STDIN_TIMEOUT),
            ) == Ok(1))
}

fn read_file(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let name = path.to_string_lossy();
    match std::fs::File::open(path) {
        Ok(file) => read_bounded(file, &name, limit),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(ErrorCode::IrNotFound.with_message(format!("{name} does not exist")))
        }
        Err(error) => {
            Err(ErrorCode::IrReadFailed.with_message(format!("cannot read {name}: {error}")))
        }
    }
}

/// Reads an input. It is decoded only if it has a byte order mark, which MLIR and LLVM reject.
fn read_bounded(source: impl Read, name: &str, limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Err(error) = source.take(limit.saturating_add(1)).read_to_end(&mut bytes) {
        return Err(ErrorCode::IrReadFailed.with_message(format!("cannot read {name}: {error}")));
    }
    if bytes.len() as u64 > limit {
        return Err(
            ErrorCode::IrTooLarge.with_message(format!("{name} exceeds max-ir-bytes ({limit})"))
        );
    }
    if encoding_rs::Encoding::for_bom(&bytes).is_some() {
        return Ok(fs::decode_text(&bytes).into());
    }
    Ok(bytes)
}
