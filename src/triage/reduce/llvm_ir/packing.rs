//! Tests many candidates in one process, as the functions of one module.
//!
//! Each candidate's symbols get a suffix with its index, so the function that the crash output
//! names identifies the candidate. If the output names none, a binary search finds it.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use regex::Regex;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::llvm::ir::lexer::{TokenKind, tokenize};
use crate::triage::error::Result;
use crate::triage::reduce::tester::{
    BatchLimits, CandidateTester, InterestingCandidate, IsolatedTester,
};
use crate::triage::reduction::{InterestingnessTest, ReductionContext, Trial, TrialOutcome};

const SYMBOL_SUFFIX: &str = ".candidate";
/// Either limit costs a few times as much as the start of a process.
const BATCH_LIMITS: BatchLimits = BatchLimits {
    candidate_count: 128,
    byte_count: 40_000,
    shares_process: true,
};

/// The number of consecutive other crashes after which a speculative batch is abandoned.
const MAX_OTHER_CRASH_COUNT: usize = 12;

pub struct PackingTester<'a> {
    test: &'a dyn InterestingnessTest,
    isolated: IsolatedTester<'a>,
    /// The pass in which the expected crash occurs.
    crashing_pass: Option<&'a str>,
    /// Whether a packed module has shown the expected crash.
    has_reproduced: AtomicBool,
    /// See [`set_speculative`](Self::set_speculative).
    is_speculative: bool,
}

/// What a run of a packed module shows about its candidates.
#[derive(Debug, PartialEq)]
enum PackOutcome {
    AllPassed,
    /// The tool stopped in the candidate `index`.
    Stopped {
        index: usize,
        have_earlier_passed: bool,
    },
    StoppedAtUnknownCandidate,
}

impl<'a> PackingTester<'a> {
    pub fn new(context: ReductionContext<'a>, isolated: IsolatedTester<'a>) -> Self {
        Self {
            test: context.test,
            isolated,
            crashing_pass: find_running_pass(&context.hints.stderr),
            has_reproduced: AtomicBool::new(false),
            is_speculative: false,
        }
    }

    /// If every candidate triggers another bug, each costs a process. A speculative batch is then
    /// abandoned, because the later passes do not depend on it.
    pub fn set_speculative(&mut self, is_speculative: bool) {
        self.is_speculative = is_speculative;
    }

    /// Whether the interesting `text` is still interesting as part of a packed module.
    pub fn preserves_crash(&self, text: &str) -> Result<bool> {
        if self.has_reproduced.load(Ordering::Relaxed) {
            return Ok(true);
        }
        let pack = PackedModule::new([text, text]);
        Ok(pack.get_candidate_count() < 2
            || self.test.run_trial(pack.text.as_bytes())?.outcome == TrialOutcome::Interesting)
    }
}

impl CandidateTester for PackingTester<'_> {
    fn get_batch_limits(&self) -> BatchLimits {
        BATCH_LIMITS
    }

    fn find_first_interesting(&self, batch: &[&str]) -> Result<Option<InterestingCandidate>> {
        let mut pending: Vec<usize> = (0..batch.len()).collect();
        // If nonzero, one of the first `suspect_count` pending candidates stops the tool.
        let mut suspect_count = 0usize;
        let mut other_crash_count = 0;
        while !pending.is_empty()
            && !(self.is_speculative && other_crash_count >= MAX_OTHER_CRASH_COUNT)
        {
            let mut max_count = pending.len();
            if suspect_count > 0 {
                // Early candidates are the likeliest, so the search doubles its range from the front.
                max_count = suspect_count
                    .div_ceil(2)
                    .min(batch.len() - pending.len() + 1);
            }
            let pack = PackedModule::new(pending.iter().take(max_count).map(|&index| batch[index]));
            let count = pack.get_candidate_count();
            let mut to_confirm = None;
            if count < 2 {
                to_confirm = Some(pending.remove(0));
                suspect_count = suspect_count.saturating_sub(1);
            } else {
                let trial = self.test.run_trial(pack.text.as_bytes())?;
                self.has_reproduced.fetch_or(
                    trial.outcome == TrialOutcome::Interesting,
                    Ordering::Relaxed,
                );
                match pack.interpret_trial(&trial, self.crashing_pass) {
                    PackOutcome::AllPassed => {
                        pending.drain(..count);
                        suspect_count = suspect_count.saturating_sub(count);
                    }
                    PackOutcome::StoppedAtUnknownCandidate => suspect_count = count,
                    PackOutcome::Stopped {
                        index,
                        have_earlier_passed,
                    } => {
                        let is_consecutive_crash =
                            trial.outcome == TrialOutcome::OtherCrash && index == 0;
                        other_crash_count = if is_consecutive_crash {
                            other_crash_count + 1
                        } else {
                            0
                        };
                        let stopped = pending.remove(index);
                        to_confirm =
                            (trial.outcome == TrialOutcome::Interesting).then_some(stopped);
                        if have_earlier_passed {
                            pending.drain(..index);
                        }
                        suspect_count = 0;
                    }
                }
            }
            if let Some(interesting) = self.isolated.confirm_first(batch, to_confirm)? {
                return Ok(Some(interesting));
            }
        }
        Ok(None)
    }
}

/// Whether a candidate can share a module. Debug info cannot, since each function would need a
/// compile unit that `!llvm.dbg.cu` lists.
pub fn is_packable(text: &str) -> bool {
    !text.contains("!DICompileUnit(") && text.lines().any(|line| line.starts_with("define "))
}

/// Returns the innermost pass of a stack dump.
fn find_running_pass(stderr: &str) -> Option<&str> {
    let (_, rest) = stderr.rsplit_once("Running pass ")?;
    Some(rest.split_once(" on ")?.0)
}

/// The longest compatible prefix of a list of printed modules, merged into one.
#[derive(Default)]
struct PackedModule<'a> {
    text: String,
    /// The number of lines up to the end of each candidate.
    line_counts: Vec<usize>,
    /// The directives and the named metadata, which must be equal in all candidates.
    module_lines: Vec<&'a str>,
    /// The line of each type and declaration, by its name. All candidates share them.
    shared_lines: FxHashMap<&'a str, &'a str>,
    /// The new number of each attribute group and metadata node, by candidate and old name.
    numbers: FxHashMap<(usize, &'a str), usize>,
}

impl<'a> PackedModule<'a> {
    fn new(candidates: impl IntoIterator<Item = &'a str>) -> Self {
        let mut pack = Self::default();
        for candidate in candidates {
            if !pack.is_compatible(candidate) {
                break;
            }
            pack.add_candidate(candidate);
        }
        pack
    }

    fn get_candidate_count(&self) -> usize {
        self.line_counts.len()
    }

    fn is_compatible(&self, candidate: &str) -> bool {
        let module_lines = candidate.lines().filter(|line| is_module_line(line));
        let has_conflict = |line| {
            let existing = get_shared_name(line).and_then(|name| self.shared_lines.get(name));
            existing.is_some_and(|&existing| existing != line)
        };
        is_packable(candidate)
            && (self.line_counts.is_empty() || module_lines.eq(self.module_lines.iter().copied()))
            && !candidate.lines().any(has_conflict)
    }

    fn add_candidate(&mut self, candidate: &'a str) {
        let private_lines = candidate.lines().filter(|line| {
            (line.starts_with("define ") || line.starts_with('@'))
                && get_shared_name(line).is_none()
        });
        let private_names: FxHashSet<&str> = private_lines.filter_map(find_symbol_name).collect();
        let mut line_count = self.line_counts.last().copied().unwrap_or(0);
        for line in candidate.lines() {
            if is_module_line(line) {
                if !self.line_counts.is_empty() {
                    continue;
                }
                self.module_lines.push(line);
            } else if let Some(name) = get_shared_name(line)
                && self.shared_lines.insert(name, line).is_some()
            {
                continue;
            }
            self.append_renamed(line, &private_names);
            line_count += 1;
        }
        self.line_counts.push(line_count);
    }

    fn append_renamed(&mut self, line: &'a str, private_names: &FxHashSet<&str>) {
        let candidate_index = self.get_candidate_count();
        let mut copied_length = 0;
        for token in tokenize(line) {
            let new_name = match token.kind {
                TokenKind::Hash | TokenKind::Metadata if token.is_numbered() => {
                    let next_number = self.numbers.len();
                    let number = self
                        .numbers
                        .entry((candidate_index, token.text))
                        .or_insert(next_number);
                    format!("{}{number}", &token.text[..1])
                }
                TokenKind::Global if !private_names.contains(token.text) => continue,
                TokenKind::Global | TokenKind::Comdat => {
                    let stem = token.text.trim_suffix('"');
                    format!(
                        "{stem}{SYMBOL_SUFFIX}{candidate_index}{}",
                        &token.text[stem.len()..]
                    )
                }
                _ => continue,
            };
            self.text
                .extend([&line[copied_length..token.offset], &new_name]);
            copied_length = token.get_end_offset();
        }
        self.text.extend([&line[copied_length..], "\n"]);
    }

    fn interpret_trial(&self, trial: &Trial, crashing_pass: Option<&str>) -> PackOutcome {
        static SYNTAX_ERROR: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r":([0-9]+):[0-9]+: error: ").unwrap());
        let stderr = &trial.stderr;
        let named_index = trial
            .function
            .as_deref()
            .and_then(find_last_candidate_index);
        let (index, have_earlier_passed) = match trial.outcome {
            TrialOutcome::Passed => return PackOutcome::AllPassed,
            TrialOutcome::Interesting => (named_index, true),
            // Another pass can run on every function before the crashing pass runs on any.
            TrialOutcome::OtherCrash => (named_index, find_running_pass(stderr) == crashing_pass),
            TrialOutcome::Rejected if let Some(captures) = SYNTAX_ERROR.captures(stderr) => {
                let line = captures[1].parse().ok();
                (
                    line.map(|line| self.line_counts.partition_point(|&count| count < line)),
                    false,
                )
            }
            // The verifier runs before every pass, unlike a diagnostic of the back end.
            TrialOutcome::Rejected => (
                find_last_candidate_index(stderr),
                !stderr.contains("input module"),
            ),
        };
        match index {
            Some(index) if index < self.get_candidate_count() => PackOutcome::Stopped {
                index,
                have_earlier_passed,
            },
            _ => PackOutcome::StoppedAtUnknownCandidate,
        }
    }
}

fn find_last_candidate_index(text: &str) -> Option<usize> {
    let (_, rest) = text.rsplit_once(SYMBOL_SUFFIX)?;
    rest.split(|character: char| !character.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

fn is_module_line(line: &str) -> bool {
    let is_named_metadata = line
        .strip_prefix('!')
        .is_some_and(|name| !name.starts_with(|first: char| first.is_ascii_digit()));
    is_named_metadata
        || ["source_filename ", "target ", "module asm "]
            .iter()
            .any(|prefix| line.starts_with(prefix))
}

/// Returns the name that `line` defines, if it is a type or a symbol whose name has a meaning.
fn get_shared_name(line: &str) -> Option<&str> {
    if line.starts_with('%') {
        Some(tokenize(line).next()?.text)
    } else if line.starts_with("declare ") || line.starts_with("@llvm.") {
        find_symbol_name(line)
    } else {
        None
    }
}

fn find_symbol_name(line: &str) -> Option<&str> {
    Some(
        tokenize(line)
            .find(|token| token.kind == TokenKind::Global)?
            .text,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const CANDIDATE: &str = "target triple = \"avr\"
define void @\"a b\"() #7 {
  call void @g(), !x !7
}
declare void @g()
attributes #7 = { cold }
!7 = !{}
";

    fn interpret(outcome: TrialOutcome, function: Option<&str>, stderr: &str) -> PackOutcome {
        let trial = Trial {
            outcome,
            function: function.map(String::from),
            stderr: stderr.into(),
        };
        PackedModule::new([CANDIDATE; 3]).interpret_trial(&trial, Some("'Legalizer'"))
    }

    #[test]
    fn pack_renames_definitions_and_shares_declarations() {
        let expected_end = "!1 = !{}
define void @\"a b.candidate1\"() #2 {
  call void @g(), !x !3
}
attributes #2 = { cold }
!3 = !{}
";
        assert!(
            PackedModule::new([CANDIDATE; 2])
                .text
                .ends_with(expected_end)
        );
    }

    #[test]
    fn pack_ends_before_conflicting_declaration() {
        let conflicting = CANDIDATE.replace("declare void", "declare i8");
        assert_eq!(
            PackedModule::new([CANDIDATE, &conflicting, CANDIDATE]).get_candidate_count(),
            1
        );
    }

    #[test]
    fn pack_ends_before_other_target() {
        let other_target = CANDIDATE.replace("avr", "bpf");
        assert_eq!(
            PackedModule::new([CANDIDATE, &other_target]).get_candidate_count(),
            1
        );
    }

    #[test]
    fn syntax_error_identifies_candidate_by_line() {
        let outcome = interpret(
            TrialOutcome::Rejected,
            None,
            "opt: a.ll:8:3: error: expected type",
        );
        assert_eq!(
            outcome,
            PackOutcome::Stopped {
                index: 1,
                have_earlier_passed: false
            }
        );
    }

    #[test]
    fn crash_in_other_pass_does_not_clear_earlier_candidates() {
        let stderr = "Running pass 'IRTranslator' on function";
        let outcome = interpret(TrialOutcome::OtherCrash, Some("f.candidate2"), stderr);
        assert_eq!(
            outcome,
            PackOutcome::Stopped {
                index: 2,
                have_earlier_passed: false
            }
        );
    }
}
