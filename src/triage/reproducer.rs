//! Stores the smallest crashing case as files and a command that work wherever the directory is.

use std::collections::BTreeSet;
use std::path::Path;

use super::artifact_directory::{
    ArtifactDirectory, INPUT_STEM, LAST_GOOD_STEM, MINIMIZED_STEM, REPRODUCER_FILE,
};
use super::crash_test::SameCrashTest;
use super::error::Result;
use super::path_arguments::replace_paths;
use super::result::Reproducer;
use super::test_case::{Attachment, InputMode, TestCase, get_flag_name};
use crate::mlir::pass_pipeline::Pipeline;
use crate::sys::redaction::Redactor;

const MAX_HISTORY_LENGTH: usize = 12;

/// Whether the stored reproducer crashes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verification {
    Confirmed,
    /// It crashes only with a value that was redacted.
    NeedsSecret,
    Failed,
}

pub struct ReproducerWriter<'a> {
    directory: &'a ArtifactDirectory,
    /// The smallest case so far.
    best: TestCase,
    /// The stem of the file that contains the input of `best`.
    input_stem: &'static str,
    /// Larger cases to fall back on: the first ones, then the most recent ones.
    history: Vec<TestCase>,
    stored_attachments: BTreeSet<String>,
}

impl<'a> ReproducerWriter<'a> {
    /// Stores the input of `case`, and the files that its arguments name.
    pub fn new(directory: &'a ArtifactDirectory, case: &TestCase) -> Result<Self> {
        if case.input_mode != InputMode::None {
            directory.write_file(&case.get_input_name(INPUT_STEM), &case.input)?;
        }
        let mut writer = Self {
            directory,
            best: case.clone(),
            input_stem: INPUT_STEM,
            history: Vec::new(),
            stored_attachments: BTreeSet::new(),
        };
        writer.write_attachments(case)?;
        Ok(writer)
    }

    pub fn directory(&self) -> &'a ArtifactDirectory {
        self.directory
    }

    pub fn best(&self) -> &TestCase {
        &self.best
    }

    pub fn get_input_name(&self) -> String {
        self.best.get_input_name(self.input_stem)
    }

    /// Writes `reproducer.txt` for `case`, which has the input of the previous case.
    pub fn save_command(&mut self, case: &TestCase) -> Result<()> {
        self.write_attachments(case)?;
        self.best = case.clone();
        self.directory.write_file(
            REPRODUCER_FILE,
            format!("{}\n", self.create_reproducer().text),
        )
    }

    /// Stores a case that is known to crash as the minimized one.
    pub fn save_checkpoint(&mut self, case: &TestCase) -> Result<()> {
        if self.best != *case {
            if self.history.len() == MAX_HISTORY_LENGTH {
                self.history.remove(MAX_HISTORY_LENGTH / 2);
            }
            self.history.push(self.best.clone());
        } else if self.input_stem == MINIMIZED_STEM {
            return Ok(());
        }
        self.write_case(case)
    }

    /// Prevents a rollback to the cases before the current one.
    pub fn clear_history(&mut self) {
        self.history.clear();
    }

    fn write_case(&mut self, case: &TestCase) -> Result<()> {
        if case.input_mode == InputMode::None {
            return self.save_command(case);
        }
        let previous_case = self.best.clone();
        for stem in [LAST_GOOD_STEM, MINIMIZED_STEM] {
            self.directory
                .write_file(&case.get_input_name(stem), &case.input)?;
        }
        self.input_stem = MINIMIZED_STEM;
        self.save_command(case)?;
        if previous_case.input_extension != case.input_extension {
            for stem in [LAST_GOOD_STEM, MINIMIZED_STEM] {
                self.directory
                    .remove_file(&previous_case.get_input_name(stem))?;
            }
        }
        Ok(())
    }

    fn write_attachments(&mut self, case: &TestCase) -> Result<()> {
        for attachment in case
            .attachments
            .iter()
            .filter(|attachment| !attachment.is_optional)
        {
            let name = attachment.path.to_string_lossy().into_owned();
            if self.stored_attachments.contains(&name) {
                continue;
            }
            match &attachment.content {
                None => self.directory.create_directory(&attachment.path)?,
                Some(content) => {
                    self.directory
                        .create_directory(attachment.path.parent().unwrap_or(Path::new("")))?;
                    self.directory.write_file(&name, content)?;
                    if attachment.is_executable {
                        self.directory.make_executable(&name)?;
                    }
                }
            }
            self.stored_attachments.insert(name);
        }
        Ok(())
    }

    /// Runs the reproducer on copies of its stored files. `single_thread_flag` is removed if the
    /// crash does not need it.
    pub fn verify(
        &mut self,
        test: &SameCrashTest,
        single_thread_flag: Option<&str>,
    ) -> Result<Verification> {
        let test = test.with_runner(test.runner().with_input_stem(self.input_stem));
        let threaded_case = self
            .best
            .without_flags(|name| Some(name) == single_thread_flag.map(get_flag_name));
        if threaded_case != self.best
            && test.verify_case(&self.load_stored_case(&threaded_case)?)?
        {
            self.save_command(&threaded_case)?;
            return Ok(Verification::Confirmed);
        }
        let stored_case = self.load_stored_case(&self.best)?;
        if test.verify_case(&stored_case)? {
            return Ok(Verification::Confirmed);
        }
        let is_redacted = stored_case != flatten_pipeline(&self.best);
        Ok(if is_redacted && test.verify_case(&self.best)? {
            Verification::NeedsSecret
        } else {
            Verification::Failed
        })
    }

    /// Restores the most recent earlier case that passes `test`, or else the first one.
    pub fn roll_back(&mut self, test: &SameCrashTest) -> Result<()> {
        while let Some(case) = self.history.pop() {
            self.write_case(&case)?;
            if self.verify(test, None)? != Verification::Failed {
                break;
            }
        }
        Ok(())
    }

    /// Returns `case` as someone who has only the directory would run it.
    fn load_stored_case(&self, case: &TestCase) -> Result<TestCase> {
        let mut stored_case = redact_command(case, self.directory.redactor());
        if case.input_mode != InputMode::None {
            stored_case.input = self.directory.read_file(&self.get_input_name())?.into();
        }
        let mut attachments = Vec::new();
        for attachment in case
            .attachments
            .iter()
            .filter(|attachment| !attachment.is_optional)
        {
            let content = match attachment.content {
                Some(_) => Some(
                    self.directory
                        .read_file(&attachment.path.to_string_lossy())?
                        .into(),
                ),
                None => None,
            };
            attachments.push(Attachment {
                content,
                ..attachment.clone()
            });
        }
        stored_case.attachments = attachments.into();
        Ok(stored_case)
    }

    /// Lists the files and directories outside the output directory that the arguments name.
    pub fn list_external_paths(&self) -> BTreeSet<String> {
        let mut paths = BTreeSet::new();
        for argument in self.best.get_args_without_input() {
            replace_paths(&argument, &mut |candidate| {
                let path = Path::new(candidate.text);
                let is_external = path.is_absolute()
                    && path.parent().is_some()
                    && (path.is_file() || path.is_dir());
                is_external.then(|| {
                    paths.insert(candidate.text.to_owned());
                    String::new()
                })
            });
        }
        paths
    }

    pub fn create_reproducer(&self) -> Reproducer {
        format_reproducer(
            &self.best,
            &self.get_input_name(),
            self.directory.redactor(),
        )
    }
}

fn flatten_pipeline(case: &TestCase) -> TestCase {
    TestCase {
        flags: case.get_args_without_input(),
        pipeline: Pipeline::default(),
        ..case.clone()
    }
}

/// Returns `case` without secrets in its arguments and variables, and without hidden variables.
fn redact_command(case: &TestCase, redactor: &Redactor) -> TestCase {
    let mut case = flatten_pipeline(case);
    for text in case
        .flags
        .iter_mut()
        .chain(case.environment.variables.values_mut())
    {
        *text = redactor.redact(text).into_owned();
    }
    case.environment.hidden_variables.clear();
    case
}

fn format_reproducer(case: &TestCase, input_name: &str, redactor: &Redactor) -> Reproducer {
    let case = redact_command(case, redactor);
    let environment = &case.environment;
    let mut command = vec![
        redactor
            .redact(&case.program.to_string_lossy())
            .into_owned(),
    ];
    command.extend(case.get_args(input_name));

    let mut words: Vec<String> = environment
        .limit_commands
        .iter()
        .map(|limit| format!("{limit};"))
        .collect();
    words.extend(
        environment
            .variables
            .iter()
            .map(|(name, value)| format!("{name}={}", quote_word(value))),
    );
    if environment.disables_aslr {
        words.push("setarch -R".into());
    }
    words.extend(command.iter().map(|argument| quote_argument(argument)));
    if case.input_mode == InputMode::Stdin {
        words.push(format!("< {}", quote_word(input_name)));
    }
    let has_input = case.input_mode != InputMode::None;
    let input_text = std::str::from_utf8(&case.input)
        .ok()
        .filter(|text| has_input && !text.contains('\0'));
    Reproducer {
        command,
        text: words.join(" "),
        input: has_input.then(|| input_name.to_owned()),
        input_text: input_text.map(|text| redactor.redact(text).into_owned()),
        args: case.flags.clone(),
    }
}

/// Quotes an argument for a POSIX shell. Of a flag, only the value is quoted.
fn quote_argument(argument: &str) -> String {
    match argument.split_once('=') {
        Some((flag, value)) if flag.starts_with('-') => {
            format!("{}={}", quote_word(flag), quote_word(value))
        }
        _ => quote_word(argument),
    }
}

fn quote_word(word: &str) -> String {
    shlex::Quoter::new()
        .allow_nul(true)
        .quote(word)
        .unwrap_or_default()
        .into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_command(case: &TestCase) -> String {
        let redactor = Redactor::with_variables([("DEPLOY_TOKEN", "it's \"$ecret\"")]);
        format_reproducer(case, "input.txt", &redactor).text
    }

    fn create_case(flags: &[&str]) -> TestCase {
        TestCase {
            program: "/bin/tool".into(),
            input_mode: InputMode::Stdin,
            ..TestCase::default()
        }
        .with_flags(flags)
    }

    #[test]
    fn secret_is_redacted_before_quoting() {
        let case = create_case(&["--login=it's \"$ecret\""]);
        assert_eq!(format_command(&case), "/bin/tool --login='***' < input.txt");
    }

    #[test]
    fn command_sets_limits_and_shown_variables_only() {
        let mut case = create_case(&[]);
        case.environment
            .limit_commands
            .push("ulimit -S -s 64".into());
        case.environment.variables.insert("A".into(), "1 2".into());
        case.environment
            .hidden_variables
            .insert("B".into(), "3".into());
        case.environment.disables_aslr = true;
        assert_eq!(
            format_command(&case),
            "ulimit -S -s 64; A='1 2' setarch -R /bin/tool < input.txt"
        );
    }
}
