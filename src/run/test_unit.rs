//! What lit executes in one piece, and what is known about its execution.

use std::path::PathBuf;
use std::sync::Arc;

use super::profile_loss::{LossEvidence, list_losses};
use crate::lit::discovery::format_test_name;
use crate::lit::events::{Suite, TestEnd, TestEntry, TestResult};
use crate::lit::observation::{MissingProfile, TestObservation};
use crate::lit::result_code::ResultCode;
use crate::store::manifest::{LossKind, ProfileLoss, TestRecord};

/// A test, or a GoogleTest shard.
pub struct TestUnit {
    name: String,
    suite: Arc<Suite>,
    path: Vec<String>,
    /// The GoogleTest executable.
    program: Option<PathBuf>,
    end: Option<TestEnd>,
    profiles: ProfileSummary,
}

#[derive(Default)]
struct ProfileSummary {
    merged_count: u32,
    has_file: bool,
    is_monitored: bool,
    missing_profiles: Vec<MissingProfile>,
    pooled_programs: Vec<PathBuf>,
    raw_directory: Option<String>,
    collector_losses: Vec<ProfileLoss>,
}

impl TestUnit {
    pub fn new(suite: Arc<Suite>, entry: &TestEntry) -> Self {
        Self {
            name: format_test_name(&suite.name, &entry.path),
            suite,
            path: entry.path.clone(),
            program: entry.program.clone(),
            end: None,
            profiles: ProfileSummary::default(),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn suite(&self) -> &Arc<Suite> {
        &self.suite
    }

    pub fn program(&self) -> Option<&PathBuf> {
        self.program.as_ref()
    }

    /// `None` until the test has ended.
    pub fn end(&self) -> Option<&TestEnd> {
        self.end.as_ref()
    }

    pub fn has_started_process(&self) -> bool {
        self.end
            .as_ref()
            .is_some_and(|end| !end.command_lines.is_empty())
    }

    pub fn has_merged_profile(&self) -> bool {
        self.profiles.merged_count > 0
    }

    pub fn has_instrumented_process(&self) -> bool {
        self.profiles.has_file || !self.profiles.missing_profiles.is_empty()
    }

    /// Returns the directory in which lit runs the test's commands.
    pub fn get_working_directory(&self) -> PathBuf {
        let mut directory = self.suite.exec_root.clone();
        directory.extend(&self.path[..self.path.len().saturating_sub(1)]);
        directory
    }

    /// Returns the full names of a GoogleTest shard's cases. In lit's name for a case,
    /// `SUITE/NAME` replaces the last two components of the shard's path.
    pub fn list_case_names(&self) -> Vec<String> {
        let prefix = &self.path[..self.path.len().saturating_sub(2)];
        let mut names = Vec::new();
        for case_name in self.end.iter().flat_map(|end| &end.case_names) {
            let path = [prefix, std::slice::from_ref(case_name)].concat();
            names.push(format_test_name(&self.suite.name, &path));
        }
        names
    }

    pub fn record_end(&mut self, end: TestEnd) {
        self.end = Some(end);
        self.profiles.is_monitored = true;
    }

    /// Takes the missing profiles out of `observation`.
    pub fn record_observation(&mut self, observation: &mut TestObservation) {
        let profiles = &mut self.profiles;
        profiles.is_monitored &= observation.is_monitored;
        profiles.has_file |= !observation.profiles.is_empty();
        profiles
            .missing_profiles
            .append(&mut observation.missing_profiles);
        if self
            .end
            .as_ref()
            .is_some_and(|end| !end.terminations.is_empty())
        {
            let reused_profiles = observation
                .profiles
                .iter()
                .filter(|profile| profile.is_reused);
            profiles
                .pooled_programs
                .extend(reused_profiles.filter_map(|profile| profile.program.clone()));
        }
    }

    pub fn record_merged_profile(&mut self, raw_directory: Option<String>) {
        self.profiles.merged_count += 1;
        self.profiles.raw_directory = raw_directory;
    }

    /// Records a profile that the collector could not use. `file` is its quarantined copy.
    pub fn record_rejected_profile(
        &mut self,
        kind: LossKind,
        reason: String,
        file: Option<String>,
    ) {
        let test = self.name.clone();
        self.profiles.collector_losses.push(ProfileLoss {
            test,
            kind,
            reason,
            file,
        });
    }

    pub fn list_profile_losses(&self) -> Vec<ProfileLoss> {
        let mut losses = self.profiles.collector_losses.clone();
        let Some(end) = &self.end else {
            return losses;
        };
        let evidence = LossEvidence {
            timed_out: end.result.code == ResultCode::Timeout,
            is_monitored: self.profiles.is_monitored,
            command_lines: &end.command_lines,
            terminations: &end.terminations,
            missing_profiles: &self.profiles.missing_profiles,
            pooled_programs: &self.profiles.pooled_programs,
            has_profile: self.profiles.has_file,
        };
        for loss in list_losses(&evidence) {
            let test = self.name.clone();
            losses.push(ProfileLoss {
                test,
                kind: loss.kind,
                reason: loss.reason,
                file: None,
            });
        }
        losses
    }

    /// Sets the fields of `record` that describe the process which ran it.
    pub fn add_to_record(&self, record: &mut TestRecord) {
        record.profile_count = self.profiles.merged_count;
        record.raw_directory = self.profiles.raw_directory.clone();
        record.process = (record.name != self.name).then(|| self.name.clone());
        if let Some(program) = &self.program {
            let directory = self.suite.get_program_directory(program);
            record.program_directory = Some(directory.display().to_string());
        }
    }

    pub fn get_result(&self) -> Option<&TestResult> {
        self.end.as_ref().map(|end| &end.result)
    }
}
