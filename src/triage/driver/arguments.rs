//! Parses the arguments of a tool that uses LLVM's command-line library.

use super::interface::{FlagGroup, ParsedArguments};
use crate::llvm::option_table::{FlagKind, OptionTable};
use crate::mlir::pass_pipeline::{Pass, Pipeline, PipelineError, PipelineSyntax};
use crate::triage::error::{ErrorCode, Result};
use crate::triage::options::CrashCommand;
use crate::triage::test_case::get_flag_name;

pub const DISCARD_OUTPUT: &str = "-o=/dev/null";

/// Flags that write files, or that turn a crash into an ordinary error.
const DROPPED_FLAGS: [&str; 7] = [
    "o",
    "mlir-pass-pipeline-crash-reproducer",
    "mlir-pass-pipeline-local-reproducer",
    "mlir-generate-reproducer",
    "mlir-print-ir-tree-dir",
    "log-actions-to",
    "remarks-output-file",
];

/// Splits `args` into flags, passes and the input. A flag and its value become one argument.
/// `syntax` is that of the tool's pipeline flag, if it has one.
pub fn parse_tool_arguments(
    args: Vec<String>,
    command: &CrashCommand,
    table: &OptionTable,
    syntax: Option<PipelineSyntax>,
) -> Result<ParsedArguments> {
    let mut parsed = ParsedArguments::default();
    let mut pass_flags = Vec::new();
    let mut pipeline_text = None;
    let mut args = args.into_iter().peekable();
    while let Some(mut argument) = args.next() {
        if argument == "-" || !argument.starts_with('-') {
            if let Some(first) = parsed.input.replace(argument.clone()) {
                return Err(ErrorCode::InvalidArgument.with_message(format!(
                    "the command has two inputs, `{first}` and `{argument}`; pass one command, without pipes"
                )));
            }
            continue;
        }
        let name = get_flag_name(&argument).to_owned();
        let kind = table.get_kind(&name);
        // The flags of a plugin are not in the table.
        let is_plugin_value = |next: &String| {
            kind.is_none()
                && name.len() > 2
                && !next.starts_with('-')
                && !next.contains('.')
                && !command.resolve_path(next).exists()
        };
        let takes_value = kind == Some(FlagKind::TakesValue) || name == "p";
        if !argument.contains('=')
            && let Some(value) = args.next_if(|next| takes_value || is_plugin_value(next))
        {
            argument = format!("{argument}={value}");
        }
        let value = argument.split_once('=').map(|(_, value)| value);
        if syntax.is_some_and(|syntax| is_pipeline_flag(&name, syntax)) && pipeline_text.is_none() {
            pipeline_text = Some(value.unwrap_or_default().to_owned());
        } else if syntax.is_some() && is_pass_flag(&name, kind) {
            pass_flags.push(Pass::new(&name, value));
        } else if argument != "--" && !DROPPED_FLAGS.contains(&name.as_str()) {
            parsed.flags.push(argument);
        }
    }
    let requested_text = command.pipeline.as_ref().map(|pipeline| match syntax {
        Some(PipelineSyntax::Llvm) => pipeline.llvm_text.clone(),
        _ => pipeline.mlir_text.clone(),
    });
    parsed.pipeline = Pipeline::from_flags(pass_flags);
    if let Some(text) = pipeline_text.or(requested_text) {
        let Some(syntax) = syntax else {
            let message = "the request has a pipeline, but the tool takes none; use runnerArgs";
            return Err(ErrorCode::PipelineInvalid.with_message(message));
        };
        // The tool rejects this combination with a message of its own.
        parsed.flags.extend(parsed.pipeline.to_args());
        parsed.pipeline = parse_pipeline(&text, syntax)?;
    }
    Ok(parsed)
}

fn is_pipeline_flag(name: &str, syntax: PipelineSyntax) -> bool {
    name == "p"
        || name
            == if syntax == PipelineSyntax::Llvm {
                "passes"
            } else {
                "pass-pipeline"
            }
}

fn is_pass_flag(name: &str, kind: Option<FlagKind>) -> bool {
    matches!(kind, Some(FlagKind::Pass | FlagKind::Pipeline))
        || kind == Some(FlagKind::Switch) && is_optimization_level(name)
}

/// Whether `text` is `O0`, `O1`, `O2`, `O3`, `Os` or `Oz`.
pub fn is_optimization_level(text: &str) -> bool {
    matches!(text.as_bytes(), [b'O', b'0'..=b'3' | b's' | b'z'])
}

pub fn parse_pipeline(text: &str, syntax: PipelineSyntax) -> Result<Pipeline> {
    let pipeline = match syntax {
        PipelineSyntax::Llvm if text.is_empty() => Ok(Pipeline::default()),
        PipelineSyntax::Llvm => Pipeline::parse_llvm(text),
        PipelineSyntax::Mlir | PipelineSyntax::Flags => Pipeline::parse_mlir(text),
    };
    pipeline.map_err(|error: PipelineError| {
        ErrorCode::PipelineInvalid.with_message(format!("invalid pipeline: {error}"))
    })
}

/// Makes one group of each flag. The flags named in `fixed_names` cannot be removed.
pub fn group_single_flags(flags: &[String], fixed_names: &[&str]) -> Vec<FlagGroup> {
    let create_group = |flag: &String| FlagGroup {
        args: vec![flag.clone()],
        is_removable: !fixed_names.contains(&get_flag_name(flag)),
    };
    flags.iter().map(create_group).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const HELP_TEXT: &str = "  -o <filename> - x\n  --mtriple=<string> - x\n  --passes=<string> - x\n  \
                             --O2 - x\n  Optimizations available\n      --gvn - x\n";

    fn parse_opt_arguments(text: &str) -> Result<ParsedArguments> {
        let args = text.split(' ').map(String::from).collect();
        let table = OptionTable::parse(HELP_TEXT);
        parse_tool_arguments(
            args,
            &CrashCommand::default(),
            &table,
            Some(PipelineSyntax::Llvm),
        )
    }

    #[test]
    fn separate_value_is_joined_and_output_is_dropped() {
        let parsed = parse_opt_arguments("-mtriple sparc a.ll -o a.bc -plugin-depth 3").unwrap();
        assert_eq!(parsed.flags, ["-mtriple=sparc", "-plugin-depth=3"]);
        assert_eq!(parsed.input.unwrap(), "a.ll");
    }

    #[test]
    fn pass_flags_and_optimization_level_form_pipeline() {
        assert_eq!(
            parse_opt_arguments("-gvn -O2").unwrap().pipeline.to_args(),
            ["--gvn", "--O2"]
        );
    }

    #[test]
    fn pipeline_alias_is_recognized() {
        assert_eq!(
            parse_opt_arguments("-p sroa,gvn")
                .unwrap()
                .pipeline
                .to_args(),
            ["-passes=sroa,gvn"]
        );
    }

    #[test]
    fn second_input_is_rejected() {
        assert_eq!(
            parse_opt_arguments("a.ll b.ll").unwrap_err().code(),
            ErrorCode::InvalidArgument
        );
    }
}
