//! `litguard who`.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use itertools::Itertools;

use crate::cli::context::Context;
use crate::cli::exit_status::ExitStatus;
use crate::cli::output::{self, OutputFormat};
use crate::coverage::index::CoverageIndex;
use crate::coverage::index::query::{self, QueryResult, QueryState};
use crate::coverage::model::{LineStatus, TestUnit};
use crate::store::RunDirectory;
use crate::sys::error::IncompleteDataError;

/// A note lists at most this many of the matching functions.
const MAX_LISTED_FUNCTIONS: usize = 5;

/// Print the tests that execute a line or a function
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  litguard who lib/Parser.cpp:120
  litguard who Parser.cpp:120-135
  litguard who --function Parser::parseType")]
pub struct Args {
    /// The output directory of the run [default: litguard-out]
    #[arg(long, value_name = "DIR")]
    run: Option<PathBuf>,
    /// A line, or a range such as FILE:10-20
    #[arg(value_name = "FILE:LINE", required_unless_present = "function")]
    location: Option<String>,
    /// A function, by its name in the source or its symbol
    #[arg(long, value_name = "NAME", conflicts_with = "location")]
    function: Option<String>,
    #[arg(long, value_enum, default_value_t)]
    format: OutputFormat,
}

#[derive(Debug, PartialEq)]
struct Location<'a> {
    file: &'a str,
    first_line: u32,
    last_line: u32,
}

fn parse_location(text: &str) -> Option<Location<'_>> {
    let (file, lines) = text.rsplit_once(':')?;
    let (first, last) = lines.split_once('-').unwrap_or((lines, lines));
    let location = Location {
        file,
        first_line: first.trim().parse().ok()?,
        last_line: last.trim().parse().ok()?,
    };
    (!file.is_empty() && (1..=location.last_line).contains(&location.first_line))
        .then_some(location)
}

pub fn execute(args: Args, context: &Context) -> Result<ExitStatus> {
    let config = context.load_config()?;
    let directory = config.get_output_directory(args.run);
    let query_text = args
        .location
        .as_deref()
        .or(args.function.as_deref())
        .unwrap_or_default();
    let location = match &args.location {
        Some(text) => Some(parse_location(text).with_context(|| {
            format!("invalid location `{text}`: expected FILE:LINE or FILE:FIRST-LAST, with lines from 1")
        })?),
        None => None,
    };
    // The manifest is large, and is needed only to explain a missing index.
    let Some(index) = CoverageIndex::open(&directory)? else {
        RunDirectory::open(&directory)?.open_index()?;
        return Err(IncompleteDataError(format!(
            "{} contains no coverage data; build with -fprofile-instr-generate -fcoverage-mapping and run again",
            directory.display()
        ))
        .into());
    };
    let result = match &location {
        Some(location) => {
            let files = query::find_file(&index, location.file, &config.working_directory)?;
            query::find_tests_by_lines(&index, &files, location.first_line, location.last_line)?
        }
        None => query::find_tests_by_function(&index, query_text)?,
    };

    let test_names = result.test_units.iter().flat_map(TestUnit::get_test_names);
    let tests = test_names.sorted_unstable().dedup().collect_vec();
    match args.format {
        OutputFormat::Json => output::print_json(&serde_json::json!({
            "query": query_text,
            "state": result.state,
            "functions": result.functions,
            "tests": tests,
        }))?,
        OutputFormat::Text => output::print_result(
            &tests
                .iter()
                .flat_map(|test| [test, "\n"])
                .collect::<String>(),
        )?,
    }
    for note in list_notes(query_text, location.as_ref(), &result) {
        output::print_note(&note);
    }
    Ok(match result.state {
        QueryState::NotMeasured => ExitStatus::Incomplete,
        _ => ExitStatus::Success,
    })
}

fn list_notes(query_text: &str, location: Option<&Location>, result: &QueryResult) -> Vec<String> {
    let mut notes = Vec::new();
    if result.functions.len() > 1 {
        let names = result
            .functions
            .iter()
            .take(MAX_LISTED_FUNCTIONS)
            .join("; ");
        notes.push(format!(
            "{} functions match: {names}",
            result.functions.len()
        ));
    }
    if result.test_units.iter().any(|unit| unit.members.len() > 1) {
        notes.push("GoogleTest tests that shared a process share their coverage".into());
    }
    let reason = match result.line {
        Some(line) if let Some(reason) = line.reason => format!(": {reason}"),
        Some(line) if line.status == LineStatus::NotCompiled => ": it was not compiled".into(),
        _ => String::new(),
    };
    notes.extend(match (result.state, location) {
        (QueryState::Covered, _) => None,
        (QueryState::Uncovered, _) => Some(format!("no test executes {query_text}{reason}")),
        (QueryState::NotExecutable, _) => {
            Some(format!("{query_text} is not executable code{reason}"))
        }
        (QueryState::NotMeasured, _) if result.line.is_some() => {
            Some(format!("{query_text} was never measured{reason}"))
        }
        (QueryState::NotMeasured, Some(Location { file, .. })) => Some(format!(
            "{file} was never measured: no binary of the run contains it"
        )),
        (QueryState::NotMeasured, None) => Some(format!(
            "a function named {query_text} was never measured: no binary of the run contains it"
        )),
    });
    notes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn location_accepts_range_and_colon_in_path() {
        let expected = Location {
            file: "a:b.c",
            first_line: 3,
            last_line: 7,
        };
        assert_eq!(parse_location("a:b.c:3-7"), Some(expected));
    }

    #[test]
    fn location_rejects_line_zero_and_reversed_range() {
        for text in ["a.c", "a.c:0", "a.c:7-3", ":3", "a.c:x"] {
            assert_eq!(parse_location(text), None, "{text}");
        }
    }
}
