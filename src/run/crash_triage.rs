//! Triages the crashes of a run.

use std::path::Path;

use crate::config::Config;
use crate::lit::captured_crash::CapturedCrash;
use crate::report::triage::{format_frames, format_input, write_reports};
use crate::store::crash_record::CrashRecord;
use crate::sys::cancellation::Cancellation;
use crate::sys::progress::Progress;
use crate::toolchain::locator::ToolLocator;
use crate::triage::{
    CrashGroup, SuiteTriage, ToolPaths, TriageContext, TriageOptions, TriageOutcome,
};

/// The size to which the input is truncated in `run.json`.
const MAX_INPUT_BYTES: usize = 4000;

/// Groups pairs of a test name and a capture by signature, and triages each group in
/// `crashes_directory/ID/`. Without that directory, it starts no program and writes nothing.
pub fn triage_crashes(
    captures: Vec<(String, CapturedCrash)>,
    config: &Config,
    locator: &ToolLocator,
    crashes_directory: Option<&Path>,
    cancellation: &Cancellation,
    progress: &dyn Progress,
) -> Vec<CrashRecord> {
    let base = TriageOptions {
        tools: ToolPaths {
            mlir_reduce: config.mlir_reduce.clone(),
            llvm_reduce: config.llvm_reduce.clone(),
            locator: Some(locator.clone()),
            ..ToolPaths::default()
        },
        config: config.triage.clone(),
        ..TriageOptions::default()
    };
    let context = TriageContext::new(cancellation.clone());
    let suite = SuiteTriage::new(&base, &context, crashes_directory.is_some());
    let groups = suite.group_crashes(captures, progress);
    progress.start_stage("triaging crashes", groups.len() as u64);
    let parent = config
        .working_directory
        .join(crashes_directory.unwrap_or(Path::new("")));
    let mut records = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        records.push(store_crash(
            group,
            suite.triage_group(group, groups.len() - index, &parent),
        ));
        progress.complete_step();
    }
    records
}

fn store_crash(group: &CrashGroup, outcome: TriageOutcome) -> CrashRecord {
    let result = write_reports(outcome, true);
    let error = result
        .error
        .iter()
        .map(|error| format!("{}: {error}", error.code()));
    CrashRecord {
        id: group.compute_id(),
        signature: group.key().to_owned(),
        title: result.title.clone(),
        tests: group.test_names().iter().cloned().collect(),
        failing_pass: result.bisect.failing_pass.clone(),
        reproducer: result
            .reproducer
            .as_ref()
            .map(|reproducer| reproducer.text.clone()),
        input: format_input(&result, MAX_INPUT_BYTES),
        stack: format_frames(&result),
        notes: error.chain(result.warnings.iter().cloned()).collect(),
        tool_version: result.tool.version.clone(),
        input_file: result
            .reproducer
            .as_ref()
            .and_then(|reproducer| reproducer.input.clone()),
    }
}
