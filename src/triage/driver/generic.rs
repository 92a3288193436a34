//! Any other program.

use std::path::Path;

use super::arguments::parse_pipeline;
use super::interface::{Driver, FlagGroup, ParsedArguments, get_extension};
use crate::mlir::pass_pipeline::PipelineSyntax;
use crate::toolchain::locator::is_executable;
use crate::triage::bisect::{PassLocation, PassSearch};
use crate::triage::error::{ErrorCode, Result};
use crate::triage::options::CrashCommand;
use crate::triage::result::Phase;
use crate::triage::test_case::{TestCase, get_flag_name};

pub struct GenericDriver;

impl Driver for GenericDriver {
    fn get_name(&self) -> &'static str {
        "generic"
    }

    /// The input is the first argument that names a file, other than an output or a program.
    fn parse_arguments(
        &self,
        args: Vec<String>,
        command: &CrashCommand,
    ) -> Result<ParsedArguments> {
        let mut parsed = ParsedArguments::default();
        let mut pipeline_text = command
            .pipeline
            .as_ref()
            .map(|pipeline| pipeline.mlir_text.clone());
        let mut args = args.into_iter();
        while let Some(argument) = args.next() {
            let is_flag = argument.starts_with('-');
            let name = get_flag_name(&argument);
            let is_output = is_flag && matches!(name, "o" | "output" | "MF");
            match argument.split_once('=') {
                Some((flag, _)) if is_output => parsed.flags.push(format!("{flag}=/dev/null")),
                None if is_output => {
                    parsed.flags.push(argument);
                    parsed
                        .flags
                        .extend(args.next().map(|_| "/dev/null".to_owned()));
                }
                Some((_, text)) if is_flag && name == "pass-pipeline" => {
                    pipeline_text = Some(text.to_owned())
                }
                _ if parsed.input.is_none()
                    && !is_flag
                    && command.resolve_path(&argument).is_file()
                    && !is_executable(&command.working_directory.join(&argument)) =>
                {
                    parsed.input_index = parsed.flags.len();
                    parsed.input = Some(argument);
                }
                _ => {
                    if argument == "-" && parsed.input.is_none() {
                        parsed.input = Some(argument.clone());
                    }
                    parsed.flags.push(argument);
                }
            }
        }
        if let Some(text) = pipeline_text {
            parsed.pipeline = parse_pipeline(&text, PipelineSyntax::Mlir)?;
        }
        Ok(parsed)
    }

    fn is_known_tool(&self) -> bool {
        false
    }

    fn get_input_extension(&self, path: Option<&Path>, _content: &[u8]) -> String {
        get_extension(path, "txt")
    }

    /// An unknown flag could be what makes the command harmless, such as `--dry-run`.
    fn group_flags(&self, flags: &[String]) -> Vec<FlagGroup> {
        vec![FlagGroup {
            args: flags.to_vec(),
            is_removable: false,
        }]
    }

    fn locate_pass(&self, search: &mut PassSearch, case: &TestCase) -> Result<PassLocation> {
        if case.count_passes() == 0 {
            return match search.evidence().last_pass {
                Some(name) => Ok(PassLocation::from_name(case.clone(), Phase::Pass, name)),
                None => Err(ErrorCode::BisectFailed.with_message(format!(
                    "no pass is named, because {} has no pass pipeline and prints no running pass",
                    case.get_program_name()
                ))),
            };
        }
        let prefix_length = search.find_shortest_prefix(case)?;
        let phase = if prefix_length > 0 {
            Phase::Pass
        } else {
            Phase::Parser
        };
        Ok(PassLocation::from_prefix(
            case,
            prefix_length,
            prefix_length.checked_sub(1),
            phase,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn existing_output_file_is_not_input() {
        let working_directory = env!("CARGO_MANIFEST_DIR").into();
        let command = CrashCommand {
            working_directory,
            ..CrashCommand::default()
        };
        let args = ["check", "-o", "Cargo.lock", "Cargo.toml", "-v"]
            .map(String::from)
            .into();
        let parsed = GenericDriver.parse_arguments(args, &command).unwrap();
        assert_eq!(parsed.flags, ["check", "-o", "/dev/null", "-v"]);
        assert_eq!(
            (parsed.input.unwrap().as_str(), parsed.input_index),
            ("Cargo.toml", 3)
        );
    }
}
