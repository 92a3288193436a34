//! Runs the original command, and determines whether, how and how often it crashes.

use std::time::Duration;

use itertools::Itertools;

use super::classify::Crash;
use super::crash_test::{RepeatPolicy, SameCrashTest};
use super::driver::Driver;
use super::error::{ErrorCode, Result, TriageError};
use super::executor::{ToolOutput, ToolRunner};
use super::parallel::map_in_parallel;
use super::pass_tracing::{PassTracing, find_pass_in_stack_dump};
use super::signature::{CrashKind, Signature};
use super::test_case::{TestCase, get_flag_name};
use crate::sys::process::Exit;

/// The number of runs that must agree for a crash to be stable.
const STABLE_ATTEMPT_COUNT: usize = 3;
/// The same for a crash that has been seen to vary.
const STABILIZED_ATTEMPT_COUNT: usize = 10;
/// The number of runs from which the rate of an intermittent crash is computed.
pub const RATE_ATTEMPT_COUNT: usize = 20;
/// A crash that occurs less often in [`RATE_ATTEMPT_COUNT`] runs cannot be reduced.
const MIN_CRASH_COUNT: usize = 2;
const PERTURB_VARIABLE: &str = "MALLOC_PERTURB_";

/// How much work to spend on the baseline.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReproductionGoal {
    /// Only the key is needed, so the first crash suffices.
    Key,
    Signature,
    /// The last pass that starts is needed too.
    SignatureAndPass,
}

/// What the runs of the original command showed.
pub struct Baseline {
    /// The command, with the settings that make the crash stable.
    pub case: TestCase,
    /// The output of the first run that showed the crash, or else of the first run.
    pub output: ToolOutput,
    pub crash: Option<Crash>,
    pub attempt_count: usize,
    /// The number of attempts that showed `crash`.
    pub crash_count: usize,
    /// Why the crash cannot be triaged.
    pub error: Option<TriageError>,
    /// The settings without which the crash is intermittent.
    pub stabilizer: Option<&'static str>,
    pub tracing: Option<PassTracing>,
    /// The last pass that started before the crash.
    pub last_pass: Option<String>,
    /// The duration of the slowest run, unless it was a hang.
    pub duration: Option<Duration>,
}

struct Attempt {
    output: ToolOutput,
    crash: Option<Crash>,
}

impl Baseline {
    pub fn get_crash_rate(&self) -> f64 {
        self.crash_count as f64 / self.attempt_count as f64
    }

    pub fn is_stable(&self) -> bool {
        self.crash_count == self.attempt_count
    }

    /// Creates the test for `crash`, which must be the crash of this baseline.
    pub fn create_test<'a>(&self, runner: ToolRunner<'a>, crash: &Crash) -> SameCrashTest<'a> {
        let policy = if self.is_stable() {
            RepeatPolicy::ONCE
        } else {
            RepeatPolicy::for_crash_rate(self.get_crash_rate())
        };
        let test = SameCrashTest::new(
            runner,
            crash.signature.clone(),
            self.tracing,
            policy,
            self.duration,
        );
        test.record_verdict(&self.case, true);
        test
    }

    /// Selects the most frequent crash of `attempts`.
    fn from_attempts(case: &TestCase, attempts: &[Attempt]) -> Self {
        let crashes = || attempts.iter().filter_map(|attempt| attempt.crash.as_ref());
        let count_matches = |signature: &Signature| {
            crashes()
                .filter(|crash| signature.matches(&crash.signature))
                .count()
        };
        let mut best: Option<(&Attempt, Crash, usize)> = None;
        for attempt in attempts {
            let Some(crash) = &attempt.crash else {
                continue;
            };
            let exact = &crash.signature;
            for signature in [
                exact.clone(),
                exact.without_site(),
                exact.without_top_frame(),
            ] {
                let count = count_matches(&signature);
                if best
                    .as_ref()
                    .is_none_or(|(.., best_count)| count > *best_count)
                {
                    best = Some((
                        attempt,
                        Crash {
                            signature,
                            ..crash.clone()
                        },
                        count,
                    ));
                }
            }
        }
        let output = best
            .as_ref()
            .map_or(&attempts[0], |(attempt, ..)| attempt)
            .output
            .clone();
        Self {
            case: case.clone(),
            attempt_count: attempts.len(),
            crash_count: best.as_ref().map_or(0, |(.., count)| *count),
            crash: best.map(|(_, crash, _)| crash),
            error: None,
            stabilizer: None,
            tracing: None,
            last_pass: find_pass_in_stack_dump(&output.stderr),
            duration: (output.exit != Exit::TimedOut).then_some(output.elapsed),
            output,
        }
    }

    fn is_hang(&self) -> bool {
        self.crash
            .as_ref()
            .is_some_and(|crash| crash.signature.kind() == CrashKind::Hang)
    }

    /// A worker thread prints nothing when its stack overflows, and a second crashing thread
    /// truncates the trace of the first.
    fn has_unreliable_trace(&self) -> bool {
        self.crash.as_ref().is_some_and(|crash| {
            let reaches_thread_start = crash
                .trace
                .last()
                .is_some_and(|frame| frame.index > 8 && frame.is_runtime());
            let is_complete =
                crash.signature.kind() == CrashKind::StackOverflow || reaches_thread_start;
            !self.is_hang() && (!self.is_stable() || !is_complete)
        })
    }
}

pub fn reproduce_crash(
    runner: &ToolRunner,
    driver: &dyn Driver,
    case: &TestCase,
    goal: ReproductionGoal,
) -> Result<Baseline> {
    let attempts = run_initial_attempts(runner, case, goal)?;
    let mut baseline = Baseline::from_attempts(case, &attempts);
    let single_thread_case = match driver.get_single_thread_flag() {
        Some(flag) if case.find_flag(get_flag_name(flag)).is_none() => case.with_flags(&[flag]),
        _ => case.clone(),
    };
    if single_thread_case != *case && baseline.has_unreliable_trace() {
        let attempts = run_initial_attempts(runner, &single_thread_case, goal)?;
        let single_thread_baseline = Baseline::from_attempts(&single_thread_case, &attempts);
        if single_thread_baseline.is_stable() {
            baseline = single_thread_baseline;
        }
    }
    if !baseline.is_stable() && goal != ReproductionGoal::Key {
        baseline = resolve_instability(runner, baseline, attempts, &single_thread_case)?;
    }
    if baseline.crash.is_none() {
        baseline.error = Some(describe_missing_crash(case, &baseline.output));
    } else if baseline.error.is_none() {
        trace_passes(runner, driver, &mut baseline, goal)?;
    }
    Ok(baseline)
}

fn run_attempt(runner: &ToolRunner, case: &TestCase) -> Result<Attempt> {
    let output = runner.run_case(case)?;
    Ok(Attempt {
        crash: runner.classify(case, &output),
        output,
    })
}

fn run_initial_attempts(
    runner: &ToolRunner,
    case: &TestCase,
    goal: ReproductionGoal,
) -> Result<Vec<Attempt>> {
    let mut attempt = run_attempt(runner, case)?;
    if goal == ReproductionGoal::Key {
        for _ in 1..STABLE_ATTEMPT_COUNT {
            if attempt.crash.is_none() {
                attempt = run_attempt(runner, case)?;
            }
        }
        return Ok(vec![attempt]);
    }
    // Parallel runs could interfere through files outside their working directories, so only hangs
    // are awaited in parallel.
    let is_hang = attempt.output.exit == Exit::TimedOut;
    let job_count = if is_hang {
        runner.executor().config().get_job_count()
    } else {
        1
    };
    let other_attempts = map_in_parallel(&[(); STABLE_ATTEMPT_COUNT - 1], job_count, |()| {
        run_attempt(runner, case)
    });
    std::iter::once(Ok(attempt)).chain(other_attempts).collect()
}

/// Stabilizes a crash that `attempts` do not all show, or else measures its rate.
fn resolve_instability(
    runner: &ToolRunner,
    mut baseline: Baseline,
    mut attempts: Vec<Attempt>,
    single_thread_case: &TestCase,
) -> Result<Baseline> {
    if attempts
        .iter()
        .any(|attempt| attempt.output.exit == Exit::TimedOut)
    {
        baseline.error = Some(describe_disagreement(ErrorCode::CrashTimeout, &attempts));
        return Ok(baseline);
    }
    let stabilizers = [
        ("setarch -R", true, false),
        (PERTURB_VARIABLE, false, true),
        ("setarch -R and MALLOC_PERTURB_", true, true),
    ];
    for (name, disables_aslr, perturbs_heap) in stabilizers {
        // Without any crash so far, only a use of freed memory is worth one more run.
        if baseline.crash.is_none() && disables_aslr {
            continue;
        }
        let mut case = single_thread_case.clone();
        case.environment.disables_aslr = disables_aslr;
        if perturbs_heap {
            case.environment
                .variables
                .insert(PERTURB_VARIABLE.into(), "165".into());
        }
        if let Some(stable_baseline) = run_while_stable(runner, &case)? {
            return Ok(Baseline {
                stabilizer: Some(name),
                ..stable_baseline
            });
        }
    }
    if baseline.crash.is_none() {
        return Ok(baseline);
    }
    while attempts.len() < RATE_ATTEMPT_COUNT {
        attempts.push(run_attempt(runner, &baseline.case)?);
    }
    let mut baseline = Baseline::from_attempts(&baseline.case, &attempts);
    if baseline.crash_count < MIN_CRASH_COUNT {
        baseline.error = Some(describe_disagreement(ErrorCode::FlakyCrash, &attempts));
    }
    Ok(baseline)
}

fn run_while_stable(runner: &ToolRunner, case: &TestCase) -> Result<Option<Baseline>> {
    let mut attempts = Vec::new();
    loop {
        attempts.push(run_attempt(runner, case)?);
        let baseline = Baseline::from_attempts(case, &attempts);
        if !baseline.is_stable() || baseline.is_hang() {
            return Ok(None);
        }
        if attempts.len() == STABILIZED_ATTEMPT_COUNT {
            return Ok(Some(baseline));
        }
    }
}

/// Finds the last pass that starts, and adds it to an ambiguous signature.
fn trace_passes(
    runner: &ToolRunner,
    driver: &dyn Driver,
    baseline: &mut Baseline,
    goal: ReproductionGoal,
) -> Result<()> {
    let Some(signature) = baseline.crash.as_ref().map(|crash| crash.signature.clone()) else {
        return Ok(());
    };
    baseline.tracing = driver.get_pass_tracing(&baseline.case, &signature);
    let is_needed = goal == ReproductionGoal::SignatureAndPass || signature.is_ambiguous();
    let Some(tracing) = baseline.tracing.filter(|_| is_needed) else {
        return Ok(());
    };
    let shows_crash = |attempt: &Attempt| {
        attempt
            .crash
            .as_ref()
            .is_some_and(|crash| signature.matches(&crash.signature))
    };
    let attempt_count = if baseline.is_stable() {
        1
    } else {
        RATE_ATTEMPT_COUNT
    };
    for _ in 0..attempt_count {
        let attempt = run_attempt(runner, &tracing.add_flags(&baseline.case))?;
        baseline.duration = baseline
            .duration
            .map(|duration| duration.max(attempt.output.elapsed));
        if shows_crash(&attempt) {
            baseline.case = baseline
                .case
                .with_flags(driver.get_single_thread_flag().as_slice());
            baseline.last_pass = tracing.find_last_pass(&attempt.output.stderr);
            break;
        }
    }
    // Tracing prints the IR before each pass, which would attribute a printer crash to a pass.
    if signature.is_ambiguous()
        && (baseline.case.count_passes() == 0
            || !shows_crash(&run_attempt(runner, &baseline.case.without_passes())?))
        && let Some(crash) = &mut baseline.crash
    {
        crash.signature = signature.with_pass(baseline.last_pass.clone());
    }
    Ok(())
}

fn describe_disagreement(code: ErrorCode, attempts: &[Attempt]) -> TriageError {
    let outcomes = attempts.iter().map(|attempt| match &attempt.crash {
        Some(crash) => crash.signature.compute_key(),
        None => attempt.output.exit.to_string(),
    });
    let lines = outcomes
        .sorted()
        .dedup_with_count()
        .map(|(count, outcome)| format!("{count} x {outcome}"));
    code.with_message(format!(
        "the {} runs disagree:\n{}",
        attempts.len(),
        lines.format("\n")
    ))
}

fn describe_missing_crash(case: &TestCase, output: &ToolOutput) -> TriageError {
    const PIPELINE_ERRORS: [&str; 7] = [
        "does not refer to a registered pass",
        "failed to add `",
        "expected pass pipeline to be wrapped",
        "can't be used with individual pass options",
        "unknown pass name '",
        ": unknown function pass '",
        ": unknown module pass '",
    ];
    const MAX_QUOTED_LENGTH: usize = 300;
    let name = case.get_program_name();
    if output.exit == Exit::Code(0) {
        return ErrorCode::NotReproduced.with_message(format!("{name} ran without a crash"));
    }
    let lines = || output.stderr.lines().filter(|line| !line.trim().is_empty());
    let pipeline_error =
        lines().find(|line| PIPELINE_ERRORS.iter().any(|text| line.contains(text)));
    let line = pipeline_error
        .or_else(|| lines().find(|line| line.contains("error")))
        .or_else(|| lines().next());
    let quote = line.map_or_default(|line| {
        format!(": {}", &line[..line.floor_char_boundary(MAX_QUOTED_LENGTH)])
    });
    match pipeline_error {
        Some(_) => {
            ErrorCode::PipelineInvalid.with_message(format!("{name} rejects the pipeline{quote}"))
        }
        None => ErrorCode::NotACrash.with_message(format!(
            "{name} {}, which is not a crash{quote}",
            output.exit
        )),
    }
}
