//! Parses the output that lit 14 to 23 record for a test, with the internal or the external shell.

use std::sync::LazyLock;

use regex::Regex;

/// The part of a test's output that belongs to the last RUN line that started. lit stops at the
/// first RUN line that fails.
#[derive(Debug, Default)]
pub struct LastRunLine<'a> {
    /// `None` if the output has no markers, as with the external shell of lit 17 or older.
    pub line_number: Option<u32>,
    /// The RUN line's text, after substitutions.
    pub script: Option<&'a str>,
    /// The commands that the internal shell executed.
    pub commands: Vec<ExecutedCommand<'a>>,
    /// The output that is not attributed to one of `commands`.
    pub output: Vec<&'a str>,
    /// The external shell's standard output for all RUN lines, if lit printed both streams.
    pub script_stdout: Vec<&'a str>,
    /// The last command that the external shell traced.
    pub last_trace: Option<&'a str>,
    /// The exit status of the whole script.
    pub exit_status: Option<&'a str>,
    /// The number of commands in lit's `Script:` section.
    pub script_length: usize,
}

#[derive(Debug)]
pub struct ExecutedCommand<'a> {
    pub text: &'a str,
    pub output: Vec<&'a str>,
    /// `None` if the command succeeded.
    pub failure_status: Option<&'a str>,
}

/// Matches the line that lit prints before a RUN line, in each version's format.
static RUN_MARKER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"(?x) ^ (?:
            (?: \#\  | \$\ ":"\ " | \+\ :\ ' )? RUN:\ at\ line\ (?<number>[0-9]+)
                (?: ["'] | :\ (?<script>.*) )?
            | (?<script_before>[^\#].*)\ \#\ RUN:\ at\ line\ (?<number_after>[0-9]+)
        ) $"#,
    )
    .unwrap()
});

/// Prefixes of the lines that lit and bash add around the commands' output.
const FRAME_PREFIXES: [&str; 11] = [
    "Command Output (",
    "++ ",
    "# .---",
    "# `---",
    "# command output:",
    "# command stderr:",
    "# redirected output from",
    "# note: command had no output",
    "note: command had no output",
    "# error: command reached timeout",
    "error: command reached timeout",
];

pub fn parse_last_run_line(output: &str) -> LastRunLine<'_> {
    let mut run_line = LastRunLine::default();
    let mut lines = output.lines().peekable();
    let mut script_section = Vec::new();
    if lines
        .next_if(|line| line.starts_with("Script") && line.ends_with(':'))
        .is_some()
    {
        lines.next();
        script_section.extend(lines.by_ref().take_while(|line| *line != "--"));
    }

    let mut is_in_input_dump = false;
    while let Some(line) = lines.next() {
        if line.contains("RUN: at line ")
            && let Some(marker) = RUN_MARKER.captures(line)
        {
            let number = marker.name("number").or(marker.name("number_after"));
            let script = marker.name("script").or(marker.name("script_before"));
            run_line = LastRunLine {
                line_number: number.and_then(|number| number.as_str().parse().ok()),
                script: match script {
                    Some(script) => Some(script.as_str()),
                    None if line.starts_with('#') => lines.next(),
                    None => None,
                },
                exit_status: run_line.exit_status,
                script_stdout: run_line.script_stdout,
                ..LastRunLine::default()
            };
            is_in_input_dump = false;
            continue;
        }
        // FileCheck's annotated input repeats its errors and the errors of the checked tool.
        match line.trim_prefix("# | ") {
            "<<<<<<" => is_in_input_dump = true,
            ">>>>>>" => is_in_input_dump = false,
            _ if is_in_input_dump && !line.contains("command failed with exit status") => {}
            _ => run_line.add_line(line),
        }
    }

    run_line.script_length = script_section.len();
    if run_line.script.is_none() {
        run_line.script = find_script_line(&script_section, run_line.line_number);
    }
    run_line
}

impl<'a> LastRunLine<'a> {
    fn add_line(&mut self, line: &'a str) {
        let failure_status = line
            .trim_prefix("# ")
            .strip_prefix("error: command failed with exit status: ");
        if let Some(text) = line.strip_prefix("# executed command: ") {
            self.add_command(text);
        } else if line.starts_with("$ \"") {
            self.add_command(&line[2..]);
        } else if let (Some(_), Some(command)) = (failure_status, self.commands.last_mut()) {
            command.failure_status = failure_status;
        } else if line == "Command Output (stderr):" && self.commands.is_empty() {
            self.script_stdout = std::mem::take(&mut self.output);
        } else if line.starts_with("+ ") && self.commands.is_empty() {
            self.last_trace = Some(&line[2..]);
        } else if let Some(status) = line.strip_prefix("Exit Code: ") {
            self.exit_status.get_or_insert(status);
        } else if line != "--" && !FRAME_PREFIXES.iter().any(|prefix| line.starts_with(prefix)) {
            let text = line.trim_prefix("# |").trim();
            let output = match self.commands.last_mut() {
                Some(command) => &mut command.output,
                None => &mut self.output,
            };
            if !text.is_empty() {
                output.push(text);
            }
        }
    }

    fn add_command(&mut self, text: &'a str) {
        self.commands.push(ExecutedCommand {
            text,
            output: Vec::new(),
            failure_status: None,
        });
    }
}

/// Returns the command of RUN line `line_number` in lit's `Script:` section, or its only command.
fn find_script_line<'a>(script_section: &[&'a str], line_number: Option<u32>) -> Option<&'a str> {
    let line = match (script_section, line_number) {
        ([line], _) => line,
        (_, Some(line_number)) => {
            let prefix = format!(": 'RUN: at line {line_number}';");
            script_section
                .iter()
                .find(|line| line.starts_with(&prefix))?
        }
        _ => return None,
    };
    match line.strip_prefix(": 'RUN: at line ") {
        Some(rest) => Some(rest.split_once(';')?.1.trim()),
        None => Some(line),
    }
}
