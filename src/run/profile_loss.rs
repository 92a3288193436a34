//! Explains why counts of a test are missing, from what lit and the process monitor saw.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use crate::lit::events::ProcessTermination;
use crate::lit::observation::{MissingProfile, MissingReason};
use crate::store::manifest::LossKind;
use crate::sys::cancellation::format_signal;

/// The facts about one test that has ended.
#[derive(Default)]
pub struct LossEvidence<'a> {
    pub timed_out: bool,
    /// Whether `missing_profiles` is complete.
    pub is_monitored: bool,
    pub command_lines: &'a [String],
    pub terminations: &'a [ProcessTermination],
    pub missing_profiles: &'a [MissingProfile],
    /// The programs that wrote a reused profile, in which an interrupted write is not detectable.
    pub pooled_programs: &'a [PathBuf],
    /// Whether the test left any profile, valid or not.
    pub has_profile: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Loss {
    pub kind: LossKind,
    pub reason: String,
}

pub fn list_losses(evidence: &LossEvidence) -> Vec<Loss> {
    let mut losses = Vec::new();
    let mut add_loss = |kind, reason: String| losses.push(Loss { kind, reason });
    let mut exited_programs = Vec::new();
    for missing in evidence.missing_profiles {
        let name = get_program_name(missing.program.as_deref());
        match missing.reason {
            MissingReason::Exited => exited_programs.push(name),
            MissingReason::ForkExited => exited_programs.push(format!("a forked child of {name}")),
            MissingReason::ReplacedByExec => {
                add_loss(
                    LossKind::NoProfile,
                    format!("{name} called exec before it wrote a profile"),
                );
            }
            MissingReason::Leaked => add_loss(
                LossKind::Daemon,
                "a process outlived the command and was terminated".into(),
            ),
            MissingReason::Redirected => add_loss(
                LossKind::Redirected,
                format!("{name} ran with an LLVM_PROFILE_FILE that the test set or removed"),
            ),
            MissingReason::BuiltByTest => add_loss(
                LossKind::Redirected,
                format!("{name} was built by a test and keeps its own profile path"),
            ),
        }
    }

    // A wrapper script or a symbolic link can make the two names of a process differ, so the
    // terminations without a match by name explain any remaining process.
    let mut unmatched_terminations = Vec::new();
    for termination in evidence.terminations {
        let name = get_program_name(Some(&termination.program));
        let cause = match termination.signal {
            Some(signal) => format!("died by {}", format_signal(signal)),
            None if termination.is_expected => "crashed under `not --crash`".into(),
            None => continue,
        };
        let is_pooled = |path: &PathBuf| path.file_name() == termination.program.file_name();
        if let Some(index) = exited_programs.iter().position(|exited| *exited == name) {
            exited_programs.remove(index);
            add_loss(
                LossKind::Signal,
                format!("{name} {cause} and wrote no profile"),
            );
        } else if evidence.pooled_programs.iter().any(is_pooled) {
            add_loss(
                LossKind::Signal,
                format!("{name} {cause}, so its profile can be incomplete"),
            );
        } else {
            unmatched_terminations.push(format!("{name} {cause} and wrote no profile"));
        }
    }
    for reason in unmatched_terminations {
        if exited_programs.pop().is_some() || !evidence.is_monitored {
            add_loss(LossKind::Signal, reason);
        }
    }
    if evidence.timed_out {
        add_loss(
            LossKind::Timeout,
            "the test timed out, and a killed process writes no profile".into(),
        );
    } else {
        for name in exited_programs {
            add_loss(
                LossKind::NoProfile,
                format!("{name} called _exit or was killed, and wrote no profile"),
            );
        }
    }
    if !evidence.is_monitored {
        add_unmonitored_losses(&mut losses, evidence);
    }
    losses
}

/// Without the process monitor, the command lines are the only evidence for these losses.
fn add_unmonitored_losses(losses: &mut Vec<Loss>, evidence: &LossEvidence) {
    static REDIRECTION_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"LLVM_PROFILE_FILE=|(?:-u|unset) +LLVM_PROFILE_FILE|env +-i? ").unwrap()
    });
    if evidence
        .command_lines
        .iter()
        .any(|line| REDIRECTION_PATTERN.is_match(line))
    {
        let reason = "a command sets or removes LLVM_PROFILE_FILE".into();
        losses.push(Loss {
            kind: LossKind::Redirected,
            reason,
        });
    }
    if losses.is_empty() && !evidence.has_profile && !evidence.command_lines.is_empty() {
        let reason = "the test ran commands and left no profile".into();
        losses.push(Loss {
            kind: LossKind::NoProfile,
            reason,
        });
    }
}

fn get_program_name(path: Option<&Path>) -> String {
    match path.and_then(Path::file_name) {
        Some(name) => name.display().to_string(),
        None => "an instrumented process".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_exited(program: &str) -> MissingProfile {
        MissingProfile {
            program: Some(program.into()),
            reason: MissingReason::Exited,
        }
    }

    fn create_termination(program: &str) -> ProcessTermination {
        ProcessTermination {
            program: program.into(),
            signal: Some(libc::SIGSEGV),
            ..Default::default()
        }
    }

    fn list_kinds(evidence: LossEvidence) -> Vec<LossKind> {
        list_losses(&evidence)
            .into_iter()
            .map(|loss| loss.kind)
            .collect()
    }

    fn create_monitored_evidence<'a>(
        terminations: &'a [ProcessTermination],
        missing_profiles: &'a [MissingProfile],
    ) -> LossEvidence<'a> {
        LossEvidence {
            is_monitored: true,
            terminations,
            missing_profiles,
            ..Default::default()
        }
    }

    #[test]
    fn signal_explains_only_its_own_process() {
        let terminations = [create_termination("/bin/opt")];
        let missing_profiles = [create_exited("/bin/opt"), create_exited("/bin/llc")];
        let losses = list_losses(&create_monitored_evidence(&terminations, &missing_profiles));
        let reasons: Vec<_> = losses.iter().map(|loss| &loss.reason).collect();
        assert_eq!(
            reasons,
            [
                "opt died by SIGSEGV and wrote no profile",
                "llc called _exit or was killed, and wrote no profile"
            ]
        );
    }

    #[test]
    fn signal_of_wrapper_explains_its_program() {
        let (terminations, missing) = ([create_termination("run.sh")], [create_exited("opt")]);
        assert_eq!(
            list_kinds(create_monitored_evidence(&terminations, &missing)),
            [LossKind::Signal]
        );
    }

    #[test]
    fn signal_of_uninstrumented_program_is_no_loss() {
        assert_eq!(
            list_kinds(create_monitored_evidence(&[create_termination("yes")], &[])),
            []
        );
    }

    #[test]
    fn signal_after_start_of_pooled_write_is_a_loss() {
        let terminations = [create_termination("opt")];
        let evidence = LossEvidence {
            pooled_programs: &["/bin/opt".into()],
            ..create_monitored_evidence(&terminations, &[])
        };
        assert_eq!(list_kinds(evidence), [LossKind::Signal]);
    }

    #[test]
    fn timeout_explains_every_exited_process() {
        let missing = [create_exited("opt"), create_exited("llc")];
        let evidence = LossEvidence {
            timed_out: true,
            ..create_monitored_evidence(&[], &missing)
        };
        assert_eq!(list_kinds(evidence), [LossKind::Timeout]);
    }

    #[test]
    fn every_signal_is_a_loss_without_monitor() {
        let evidence = LossEvidence {
            terminations: &[create_termination("yes")],
            ..Default::default()
        };
        assert_eq!(list_kinds(evidence), [LossKind::Signal]);
    }

    #[test]
    fn test_without_profile_is_a_loss_only_without_monitor() {
        let command_lines = &["true".into()];
        let create_evidence = |is_monitored| LossEvidence {
            command_lines,
            is_monitored,
            ..Default::default()
        };
        assert_eq!(list_kinds(create_evidence(false)), [LossKind::NoProfile]);
        assert_eq!(list_kinds(create_evidence(true)), []);
    }
}
