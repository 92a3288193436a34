//! The reduction loop, for any representation of the input.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use rustc_hash::FxHashSet;

use super::candidate::{Candidate, Reducible, ReductionPass};
use super::tester::{BatchLimits, CandidateTester};
use crate::triage::budget::Budget;
use crate::triage::error::{ErrorCode, Result};
use crate::triage::parallel::map_in_parallel;
use crate::triage::reduction::{Reduction, ReductionContext, ReductionLimits, ReductionObserver};

pub struct Engine<'a> {
    budget: &'a Budget,
    limits: ReductionLimits,
    observer: &'a mut dyn ReductionObserver,
    /// The keys of the candidates that have a verdict or are in a pending batch.
    seen_keys: FxHashSet<u64>,
    iteration_count: usize,
    candidate_count: usize,
    last_checkpoint: Option<Vec<u8>>,
}

/// A candidate, with the index of its edit in the pass.
struct Proposal {
    candidate: Candidate,
    edit_index: usize,
}

/// Calls `reduce` with a new engine, and returns the engine's statistics.
pub fn run_engine(
    context: ReductionContext,
    observer: &mut dyn ReductionObserver,
    reduce: impl FnOnce(&mut Engine) -> Result<()>,
) -> Reduction {
    let mut engine = Engine {
        budget: context.budget,
        limits: context.limits,
        observer,
        seen_keys: FxHashSet::default(),
        iteration_count: 0,
        candidate_count: 0,
        last_checkpoint: None,
    };
    let error = reduce(&mut engine).err();
    Reduction {
        iteration_count: engine.iteration_count,
        candidate_count: engine.candidate_count,
        error,
    }
}

impl Engine<'_> {
    pub fn last_checkpoint(&self) -> Option<&[u8]> {
        self.last_checkpoint.as_deref()
    }

    /// Lets every candidate be tested again, for a change of the tester.
    pub fn forget_verdicts(&mut self) {
        self.seen_keys.clear();
    }

    /// Discards all progress and verdicts, and makes `input` the checkpoint again.
    pub fn restart_from(&mut self, input: &[u8]) -> Result<()> {
        self.forget_verdicts();
        self.last_checkpoint = None;
        self.observer
            .save_checkpoint(input, "restart", &format!("{} bytes", input.len()))
    }

    /// Applies the passes of `input` until none of them has an interesting candidate. Returns the
    /// last input.
    pub fn run_to_fixpoint<R: Reducible>(
        &mut self,
        mut input: R,
        tester: &dyn CandidateTester,
    ) -> Result<R> {
        loop {
            let initial_size = input.get_size();
            let mut has_changed = false;
            let mut pass_index = 0;
            let mut edit_index = 0;
            // Below half the size, the coarse passes are likely to apply again.
            while input.get_size() * 2 >= initial_size {
                let Some(pass) = input.list_passes().into_iter().nth(pass_index) else {
                    break;
                };
                let Some(accepted) = self.run_pass(&input, pass, edit_index, tester)? else {
                    pass_index += 1;
                    edit_index = 0;
                    continue;
                };
                let Some(smaller) = input.parse_candidate(accepted.candidate.text()) else {
                    return Ok(input);
                };
                input = smaller;
                edit_index = accepted.edit_index;
                has_changed = true;
            }
            if !has_changed {
                return Ok(input);
            }
        }
    }

    /// Accepts the first interesting candidate of `passes`, and returns it parsed.
    pub fn reduce_once<R: Reducible>(
        &mut self,
        input: &R,
        passes: Vec<ReductionPass>,
        tester: &dyn CandidateTester,
    ) -> Result<Option<R>> {
        for pass in passes {
            if let Some(accepted) = self.run_pass(input, pass, 0, tester)? {
                return Ok(input.parse_candidate(accepted.candidate.text()));
            }
        }
        Ok(None)
    }

    /// Saves and returns the first interesting candidate of `pass`.
    fn run_pass<R: Reducible>(
        &mut self,
        input: &R,
        pass: ReductionPass,
        first_edit_index: usize,
        tester: &dyn CandidateTester,
    ) -> Result<Option<Proposal>> {
        if let Some(limit) = self.limits.max_iterations
            && self.iteration_count >= limit
        {
            let message = format!("reached max-reduce-iterations ({limit})");
            return Err(ErrorCode::ReduceTimeout.with_message(message));
        }
        let pass_name = pass.name();
        let mut proposals =
            list_proposals(pass, first_edit_index, input.get_current(), self.budget);
        let Some((accepted, bytes)) = self.find_first_interesting(&mut proposals, tester)? else {
            // An expired budget ends `proposals` early.
            self.budget.check()?;
            return Ok(None);
        };
        self.iteration_count += 1;
        let size = match accepted.candidate.unit_count() {
            0 => format!("{} bytes", bytes.len()),
            count => format!("{count} {}, {} bytes", R::UNIT_NAME, bytes.len()),
        };
        self.observer.save_checkpoint(&bytes, pass_name, &size)?;
        self.last_checkpoint = Some(bytes);
        Ok(Some(accepted))
    }

    /// Tests rounds of parallel batches until one has an interesting candidate.
    ///
    /// The batches do not depend on the job count, and the verdicts that follow the first
    /// interesting candidate are discarded. The result is therefore the same for any job count.
    fn find_first_interesting(
        &mut self,
        proposals: &mut dyn Iterator<Item = Proposal>,
        tester: &dyn CandidateTester,
    ) -> Result<Option<(Proposal, Vec<u8>)>> {
        let batch_limits = tester.get_batch_limits();
        // A large first batch usually contains an interesting candidate, so it runs alone.
        let mut batch_count = if batch_limits.shares_process {
            1
        } else {
            self.limits.job_count
        };
        loop {
            let batches = self.collect_batches(proposals, batch_limits, batch_count)?;
            if batches.is_empty() {
                return Ok(None);
            }
            let verdicts = map_in_parallel(&batches, batch_count, |batch| {
                let texts: Vec<&str> = batch
                    .iter()
                    .map(|proposal| proposal.candidate.text())
                    .collect();
                tester.find_first_interesting(&texts)
            });
            let mut tested_count = 0;
            for (batch, verdict) in batches.iter().zip(verdicts) {
                let Some(interesting) = verdict? else {
                    self.record_batch(batch.len(), "none is interesting")?;
                    tested_count += batch.len();
                    continue;
                };
                self.record_batch(interesting.index_in_batch + 1, "the last is interesting")?;
                let mut rest = batches
                    .into_iter()
                    .flatten()
                    .skip(tested_count + interesting.index_in_batch);
                let accepted = rest
                    .next()
                    .expect("the tester returns an index in its batch");
                for untested in rest {
                    self.seen_keys.remove(&compute_key(&untested.candidate));
                }
                return Ok(Some((accepted, interesting.input)));
            }
            batch_count = self.limits.job_count;
        }
    }

    /// Takes up to `batch_count` batches of untested candidates from `proposals`.
    fn collect_batches(
        &mut self,
        proposals: &mut dyn Iterator<Item = Proposal>,
        batch_limits: BatchLimits,
        batch_count: usize,
    ) -> Result<Vec<Vec<Proposal>>> {
        let limit = self.limits.max_candidates.unwrap_or(usize::MAX);
        let mut remaining_count = limit.saturating_sub(self.candidate_count);
        if remaining_count == 0 {
            let message = format!("reached max-reduce-candidates ({limit})");
            return Err(ErrorCode::ReduceTimeout.with_message(message));
        }
        let mut batches = Vec::new();
        for _ in 0..batch_count {
            let mut batch = Vec::new();
            let mut byte_count = 0;
            while batch.len() < batch_limits.candidate_count.min(remaining_count)
                && byte_count < batch_limits.byte_count
                && let Some(proposal) = proposals.next()
            {
                if self.seen_keys.insert(compute_key(&proposal.candidate)) {
                    byte_count += proposal.candidate.text().len();
                    batch.push(proposal);
                }
            }
            if batch.is_empty() {
                break;
            }
            remaining_count -= batch.len();
            batches.push(batch);
        }
        Ok(batches)
    }

    fn record_batch(&mut self, candidate_count: usize, verdict: &str) -> Result<()> {
        self.candidate_count += candidate_count;
        self.observer
            .log_test(&format!("{candidate_count} candidates: {verdict}"))
    }
}

/// Lists the candidates of `pass` that are less than `current`, until `budget` expires.
fn list_proposals<'a, 'edit: 'a>(
    pass: ReductionPass<'edit>,
    first_edit_index: usize,
    current: &'a Candidate,
    budget: &'a Budget,
) -> Box<dyn Iterator<Item = Proposal> + 'a> {
    let is_sorted = pass.is_sorted();
    let proposals = pass
        .into_edits()
        .into_iter()
        .enumerate()
        .skip(if is_sorted { 0 } else { first_edit_index })
        .take_while(|_| budget.check().is_ok())
        .filter_map(move |(edit_index, edit)| {
            let candidate = edit()?;
            (candidate < *current).then_some(Proposal {
                candidate,
                edit_index,
            })
        });
    if !is_sorted {
        return Box::new(proposals);
    }
    let sorted: BTreeMap<_, _> = proposals
        .map(|proposal| (proposal.candidate, proposal.edit_index))
        .collect();
    Box::new(sorted.into_iter().map(|(candidate, edit_index)| Proposal {
        candidate,
        edit_index,
    }))
}

fn compute_key(candidate: &Candidate) -> u64 {
    candidate.edit_key().unwrap_or_else(|| {
        let mut hasher = DefaultHasher::new();
        candidate.text().hash(&mut hasher);
        hasher.finish()
    })
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;
    use crate::triage::reduce::candidate::{Edit, list_chunk_lengths, list_chunks};
    use crate::triage::reduce::mock::{MockRun, MockTool};
    use crate::triage::reduce::tester::{Conversion, IsolatedTester};

    const ALPHABET: &str = "abcdefghijklmnopqrstuvwxyz";

    /// An ASCII string, reduced by removing chunks of characters.
    struct Characters(Candidate);

    impl Reducible for Characters {
        const UNIT_NAME: &'static str = "characters";

        fn get_current(&self) -> &Candidate {
            &self.0
        }

        fn get_size(&self) -> usize {
            self.0.text().len()
        }

        fn list_passes(&self) -> Vec<ReductionPass<'_>> {
            let text = self.0.text();
            let create_edit = move |chunk: std::ops::Range<usize>| -> Edit {
                Box::new(move || {
                    Some(Candidate::new(
                        [&text[..chunk.start], &text[chunk.end..]].concat(),
                        0,
                    ))
                })
            };
            let create_pass = |length| {
                ReductionPass::new("remove", move || {
                    list_chunks(text.len(), length).map(create_edit).collect()
                })
            };
            list_chunk_lengths(text.len())
                .into_iter()
                .map(create_pass)
                .collect()
        }

        fn parse_candidate(&self, text: &str) -> Option<Self> {
            Some(Self(Candidate::new(text.into(), 0)))
        }
    }

    fn reduce_alphabet(tool: MockTool) -> MockRun {
        tool.run_with(|context, observer| {
            let input = Characters(Candidate::new(ALPHABET.into(), 0));
            let tester = IsolatedTester::new(context, Conversion::Identity);
            run_engine(context, observer, |engine| {
                engine.run_to_fixpoint(input, &tester).map(drop)
            })
        })
    }

    fn create_tool() -> MockTool {
        MockTool::new(|text| "dkx".chars().all(|character| text.contains(character)))
    }

    #[test]
    fn fixpoint_is_minimal() {
        assert_eq!(reduce_alphabet(create_tool()).get_result(), "dkx");
    }

    #[test]
    fn no_candidate_is_tested_twice() {
        assert!(
            reduce_alphabet(create_tool())
                .tested_inputs
                .iter()
                .all_unique()
        );
    }

    #[test]
    fn checkpoints_do_not_depend_on_job_count() {
        let mut parallel_tool = create_tool();
        parallel_tool.limits.job_count = 4;
        assert_eq!(
            reduce_alphabet(parallel_tool).checkpoints,
            reduce_alphabet(create_tool()).checkpoints
        );
    }

    #[test]
    fn checkpoints_shrink_for_random_predicates() {
        for seed in 0..20 {
            let run = reduce_alphabet(MockTool::new(move |text| {
                compute_key(&Candidate::new(format!("{seed}{text}"), 0)).is_multiple_of(3)
            }));
            assert!(run.reduction.error.is_none());
            assert!(
                run.checkpoints
                    .is_sorted_by(|earlier, later| earlier.len() > later.len())
            );
        }
    }

    #[test]
    fn iteration_limit_keeps_last_checkpoint() {
        let mut tool = create_tool();
        tool.limits.max_iterations = Some(2);
        let run = reduce_alphabet(tool);
        assert_eq!(run.checkpoints.len(), 2);
        assert_eq!(
            run.reduction.error.unwrap().code(),
            ErrorCode::ReduceTimeout
        );
    }

    #[test]
    fn candidate_limit_bounds_parallel_tests() {
        let mut tool = MockTool::new(|_| false);
        tool.limits.job_count = 4;
        tool.limits.max_candidates = Some(5);
        let run = reduce_alphabet(tool);
        assert_eq!(run.tested_inputs.len(), 5);
        assert_eq!(
            run.reduction.error.unwrap().code(),
            ErrorCode::ReduceTimeout
        );
    }

    #[test]
    fn expired_budget_is_not_a_fixpoint() {
        let mut tool = create_tool();
        tool.budget_milliseconds = 0;
        assert!(reduce_alphabet(tool).reduction.error.is_some());
    }
}
