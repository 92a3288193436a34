//! Parses llvm-profdata's command line. clap cannot: a long flag may have one dash, and unknown
//! flags are passed on.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::sys::fs;
use crate::toolchain::llvm_profdata::WeightedInput;

/// The flags of `llvm-profdata merge` that are passed on, and whose value may be the next argument.
const TOOL_FLAGS_WITH_VALUE: [&str; 19] = [
    "correlate",
    "debug-file-directory",
    "function",
    "instr-prof-cold-threshold",
    "max-debug-info-correlation-warnings",
    "memprof-random-hotness-seed",
    "memprof-version",
    "no-function",
    "output-size-limit",
    "prof-sym-list",
    "profiled-binary",
    "r",
    "remapping-file",
    "sample-frame-depth-for-cold-context",
    "suppl-min-size-threshold",
    "supplement-instr-with-sample",
    "temporal-profile-max-trace-length",
    "temporal-profile-trace-reservoir-size",
    "zero-counter-threshold",
];

/// When invalid inputs make the merge fail.
#[derive(Clone, Copy, Debug, Default, PartialEq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum FailureMode {
    #[default]
    Any,
    All,
    Warn,
}

#[derive(Debug, Default)]
pub struct MergeArgs {
    pub output: PathBuf,
    /// Files, directories and globs, in llvm-profdata's order: positional, weighted, listed.
    pub inputs: Vec<WeightedInput>,
    pub failure_mode: FailureMode,
    pub is_sparse: bool,
    pub thread_count: Option<usize>,
    pub llvm_profdata: Option<PathBuf>,
    /// The values of `--binary-file` and `--debug-info`.
    pub correlated_binaries: Vec<PathBuf>,
    /// Those flags as llvm-profdata takes them.
    pub correlation_flags: Vec<OsString>,
    /// Whether llvm-profdata is asked to look up the binaries by their build IDs.
    pub has_build_id_lookup: bool,
    /// The flags that only llvm-profdata implements.
    pub tool_flags: Vec<OsString>,
}

#[derive(Default)]
struct Parser {
    remaining_args: VecDeque<OsString>,
    parsed: MergeArgs,
    weighted_inputs: Vec<WeightedInput>,
    listed_inputs: Vec<WeightedInput>,
}

impl MergeArgs {
    pub fn parse(args: Vec<OsString>) -> Result<Self> {
        let mut parser = Parser {
            remaining_args: expand_response_files(args)?,
            ..Parser::default()
        };
        while let Some(arg) = parser.remaining_args.pop_front() {
            match arg.to_str() {
                Some("--") => {
                    parser
                        .parsed
                        .inputs
                        .extend(parser.remaining_args.drain(..).map(create_input));
                }
                Some(flag) if flag.starts_with('-') => parser.parse_flag(flag)?,
                _ => parser.parsed.inputs.push(create_input(arg)),
            }
        }
        let Parser {
            mut parsed,
            weighted_inputs,
            listed_inputs,
            ..
        } = parser;
        if parsed.output.is_empty() {
            let is_text = parsed
                .tool_flags
                .iter()
                .any(|flag| flag == "-text" || flag == "--text");
            ensure!(is_text, "-o is missing: name the file to write");
            parsed.output = "-".into();
        }
        parsed
            .inputs
            .extend(weighted_inputs.into_iter().chain(listed_inputs));
        Ok(parsed)
    }
}

impl Parser {
    fn parse_flag(&mut self, flag: &str) -> Result<()> {
        let name = flag.trim_start_matches('-');
        let (name, attached_value) = match name.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (name, None),
        };
        let mut take_value = || {
            let value = attached_value.map(OsString::from);
            value
                .or_else(|| self.remaining_args.pop_front())
                .context(format!("{flag} needs a value"))
        };
        let parsed = &mut self.parsed;
        match name {
            "o" | "output" => parsed.output = take_value()?.into(),
            "f" | "input-files" => self
                .listed_inputs
                .extend(read_list(take_value()?.as_ref())?),
            "llvm-profdata" => parsed.llvm_profdata = Some(take_value()?.into()),
            "sparse" if matches!(attached_value, None | Some("1" | "true")) => {
                parsed.is_sparse = true
            }
            "sparse" if matches!(attached_value, Some("0" | "false")) => parsed.is_sparse = false,
            // These select the defaults.
            "instr" | "binary" if attached_value.is_none() => {}
            "binary-file" | "debug-info" => {
                let path = take_value()?;
                parsed
                    .correlation_flags
                    .extend([format!("--{name}").into(), path.clone()]);
                parsed.correlated_binaries.push(path.into());
            }
            "weighted-input" => {
                let value = take_value()?.to_string_lossy().into_owned();
                self.weighted_inputs
                    .push(parse_weighted_input(&value)?.with_context(|| {
                        format!(
                            "invalid value `{value}` for --weighted-input: expected WEIGHT,PATH"
                        )
                    })?);
            }
            "j" | "num-threads" => {
                let value = take_value()?.to_string_lossy().into_owned();
                parsed.thread_count = Some(value.parse().ok().with_context(|| {
                    format!("invalid value `{value}` for --num-threads: expected a number")
                })?);
            }
            "failure-mode" => {
                let value = take_value()?.to_string_lossy().into_owned();
                parsed.failure_mode = value.parse().ok().with_context(|| {
                    format!("invalid value `{value}` for --failure-mode: expected any, all or warn")
                })?;
            }
            _ => {
                parsed.has_build_id_lookup |= name == "correlate";
                parsed.tool_flags.push(flag.into());
                if attached_value.is_none() && TOOL_FLAGS_WITH_VALUE.contains(&name) {
                    parsed.tool_flags.push(take_value()?);
                }
            }
        }
        Ok(())
    }
}

fn create_input(path: impl Into<PathBuf>) -> WeightedInput {
    WeightedInput {
        path: path.into(),
        weight: 1,
    }
}

/// Replaces each `@FILE` with the arguments in that file.
fn expand_response_files(args: Vec<OsString>) -> Result<VecDeque<OsString>> {
    let mut expanded = VecDeque::new();
    for arg in args {
        match arg
            .to_str()
            .and_then(|arg| arg.strip_prefix('@'))
            .map(Path::new)
        {
            Some(path) if path.is_file() => {
                let words = shlex::split(&fs::read_text(path)?.replace('\r', ""))
                    .with_context(|| format!("{} has an unclosed quote", path.display()))?;
                expanded.extend(words.into_iter().map(OsString::from));
            }
            _ => expanded.push_back(arg),
        }
    }
    Ok(expanded)
}

/// Returns `None` unless `text` has the form `WEIGHT,PATH`.
fn parse_weighted_input(text: &str) -> Result<Option<WeightedInput>> {
    if let Some((weight, path)) = text.split_once(',')
        && let Ok(weight) = weight.trim().parse()
    {
        ensure!(weight > 0, "the weight in `{text}` must be at least 1");
        return Ok(Some(WeightedInput {
            path: path.trim().trim_matches('"').into(),
            weight,
        }));
    }
    Ok(None)
}

fn read_list(path: &Path) -> Result<Vec<WeightedInput>> {
    parse_list(&fs::read_text(if path == "-" {
        Path::new("/dev/stdin")
    } else {
        path
    })?)
}

fn parse_list(text: &str) -> Result<Vec<WeightedInput>> {
    let mut inputs = Vec::new();
    for line in text.split(['\n', '\r']).map(str::trim) {
        if !line.is_empty() && !line.starts_with('#') {
            let input = parse_weighted_input(line)?;
            inputs.push(input.unwrap_or_else(|| create_input(line.trim_matches('"'))));
        }
    }
    Ok(inputs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(command_line: &str) -> Result<MergeArgs> {
        MergeArgs::parse(command_line.split(' ').map(OsString::from).collect())
    }

    #[test]
    fn long_flag_takes_one_dash_or_two() {
        let args = parse("-failure-mode all --sparse -output=out a").unwrap();
        assert_eq!(
            (args.failure_mode, args.is_sparse),
            (FailureMode::All, true)
        );
        assert_eq!(args.output, Path::new("out"));
    }

    #[test]
    fn unknown_flag_is_passed_on_with_its_value() {
        let args = parse("--function main --text a").unwrap();
        assert_eq!(args.tool_flags, ["--function", "main", "--text"]);
        assert_eq!(args.inputs, [create_input("a")]);
    }

    #[test]
    fn weighted_inputs_follow_positional_ones() {
        let args = parse("-o out --weighted-input=3,a -- -b").unwrap();
        assert_eq!(
            args.inputs,
            [
                create_input("-b"),
                WeightedInput {
                    path: "a".into(),
                    weight: 3
                }
            ]
        );
    }

    #[test]
    fn zero_weight_is_rejected() {
        assert!(parse("-o out --weighted-input=0,a").is_err());
    }

    #[test]
    fn missing_output_is_rejected() {
        assert!(
            parse("a")
                .unwrap_err()
                .to_string()
                .contains("-o is missing")
        );
    }

    #[test]
    fn list_ignores_comments_blank_lines_and_quotes() {
        let inputs = parse_list("# comment\r\n\r\n \"a,b\" \r\n7, c\n").unwrap();
        assert_eq!(
            inputs,
            [
                create_input("a,b"),
                WeightedInput {
                    path: "c".into(),
                    weight: 7
                }
            ]
        );
    }
}
