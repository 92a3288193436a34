//! Reduces everything but the input: files, variables, flags, passes and pass options.

use itertools::Itertools;

use super::crash_test::SameCrashTest;
use super::ddmin::minimize;
use super::driver::{Driver, FlagGroup, apply_pass_prefix};
use super::error::Result;
use super::test_case::{Attachment, TestCase};
use crate::mlir::pass_pipeline::{Pass, PipelineSyntax};

/// The options of a longer pipeline are kept, because each one costs a run.
const MAX_PASS_COUNT_FOR_OPTIONS: usize = 4;

/// Removes the optional files and the hidden variables that the crash does not need. The others
/// become part of the reproducer.
pub fn reduce_surroundings(test: &SameCrashTest, case: &TestCase) -> Result<TestCase> {
    let (optional, named): (Vec<_>, Vec<_>) = case
        .attachments
        .iter()
        .cloned()
        .partition(|attachment| attachment.is_optional);
    let with_attachments = |attachments: &[Attachment]| {
        let required = attachments.iter().map(|attachment| Attachment {
            is_optional: false,
            ..attachment.clone()
        });
        TestCase {
            attachments: named.iter().cloned().chain(required).collect(),
            ..case.clone()
        }
    };
    let case = with_attachments(&minimize(optional, |attachments| {
        test.is_interesting(&with_attachments(attachments))
    })?);

    let with_variables = |variables: &[(String, String)]| {
        let mut case = case.clone();
        case.environment.hidden_variables.clear();
        case.environment.variables.extend(variables.iter().cloned());
        case
    };
    let variables = case
        .environment
        .hidden_variables
        .clone()
        .into_iter()
        .collect();
    Ok(with_variables(&minimize(variables, |variables| {
        test.is_interesting(&with_variables(variables))
    })?))
}

/// Removes the flags that the crash does not need.
pub fn reduce_flags(
    driver: &dyn Driver,
    test: &SameCrashTest,
    case: &TestCase,
) -> Result<TestCase> {
    let groups = driver.group_flags(&case.flags);
    let with_groups = |kept_indices: &[usize]| {
        let is_kept = |(index, group): &(usize, &FlagGroup)| {
            !group.is_removable || kept_indices.contains(index)
        };
        let flags = groups
            .iter()
            .enumerate()
            .filter(is_kept)
            .flat_map(|(_, group)| group.args.clone());
        TestCase {
            flags: flags.collect(),
            ..case.clone()
        }
    };
    let removable_indices = groups
        .iter()
        .positions(|group| group.is_removable)
        .collect();
    Ok(with_groups(&minimize(removable_indices, |indices| {
        test.is_interesting(&with_groups(indices))
    })?))
}

/// Eliminates the passes before the last one, by applying them to the input or by removing them.
/// It starts no further test after `max_run_count` runs.
pub fn reduce_passes(
    driver: &dyn Driver,
    test: &SameCrashTest,
    case: &TestCase,
    max_run_count: usize,
) -> Result<TestCase> {
    let Some((last_pass, earlier_passes @ [_, ..])) = case.pipeline.passes().split_last() else {
        return Ok(case.clone());
    };
    let executor = test.runner().executor();
    let run_limit = executor.get_run_count() + max_run_count;
    if let Some(case) = apply_pass_prefix(driver, test, case, earlier_passes.len())? {
        return Ok(case);
    }
    let with_passes = |passes: &[Pass]| {
        case.with_pipeline(
            case.pipeline
                .with_passes([passes, std::slice::from_ref(last_pass)].concat()),
        )
    };
    let required_passes = minimize(earlier_passes.to_vec(), |passes| {
        Ok(executor.get_run_count() < run_limit && test.is_interesting(&with_passes(passes))?)
    })?;
    let case = with_passes(&required_passes);
    // State that printed IR does not contain, such as a cached analysis, links the last passes.
    for pass_count in (1..required_passes.len()).rev() {
        if executor.get_run_count() < run_limit
            && let Some(case) = apply_pass_prefix(driver, test, &case, pass_count)?
        {
            return Ok(case);
        }
    }
    Ok(case)
}

/// Removes the pass options that the crash does not need, and the adaptors that `opt` can infer.
pub fn reduce_pass_options(test: &SameCrashTest, case: &TestCase) -> Result<TestCase> {
    let mut case = case.clone();
    if case.count_passes() > MAX_PASS_COUNT_FOR_OPTIONS {
        return Ok(case);
    }
    let pipeline = case.pipeline.clone();
    let separator = pipeline.get_option_separator().to_string();
    for (index, pass) in pipeline.passes().iter().enumerate() {
        let with_options = |options: &[&str]| {
            let mut passes = case.pipeline.passes().to_vec();
            passes[index] =
                pass.with_options((!options.is_empty()).then(|| options.join(&separator)));
            case.with_pipeline(pipeline.with_passes(passes))
        };
        let options = pipeline.split_options(pass);
        if !options.is_empty() {
            case = with_options(&minimize(options, |options| {
                test.is_interesting(&with_options(options))
            })?);
        }
    }
    if pipeline.syntax() == PipelineSyntax::Llvm {
        let passes = case
            .pipeline
            .passes()
            .iter()
            .map(Pass::without_nesting)
            .collect_vec();
        let flat_case = case.with_pipeline(pipeline.with_passes(passes));
        if flat_case != case && test.is_interesting(&flat_case)? {
            return Ok(flat_case);
        }
    }
    Ok(case)
}
