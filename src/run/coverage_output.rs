//! Writes the merged profile and the index of a run, and records the result in its manifest. An
//! error becomes an entry of `missing`, so that the verdicts of the tests are still written.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};

use super::source_snapshot::{MeasuredBinary, ResolverOptions, SnapshotRequest, SourceSnapshot};
use crate::coverage::collector::CollectedCoverage;
use crate::coverage::index;
use crate::coverage::model::TestUnit;
use crate::coverage::profile::PROFDATA_FILE;
use crate::store::file_names::LCOV_FILE;
use crate::store::manifest::RunManifest;
use crate::sys::cancellation::Cancellation;
use crate::sys::fs;
use crate::sys::process::Command;
use crate::toolchain::locator::{self, ToolLocator};
use crate::toolchain::rust_sysroot::find_sysroot_tool;

const COVERAGE_FLAGS: &str = "-fprofile-instr-generate -fcoverage-mapping";

pub struct CoverageOutput<'a> {
    pub output_directory: &'a Path,
    pub started_at: SystemTime,
    pub working_directory: &'a Path,
    pub source_root: Option<&'a Path>,
    pub path_map: &'a [(String, String)],
    /// The source root of each suite.
    pub suite_roots: &'a [PathBuf],
    /// Whether a test ran commands, and a flag or a setting requires their coverage.
    pub is_coverage_required: bool,
    /// Whether any profile was merged.
    pub has_profiles: bool,
    pub tool_locator: &'a ToolLocator,
    pub llvm_cov: Option<&'a Path>,
    pub tool_timeout: Duration,
    pub cancellation: &'a Cancellation,
}

impl CoverageOutput<'_> {
    /// `units` is indexed by `TestUnitId`. The caller records `coverage.late_outcomes`.
    pub fn write(
        &self,
        coverage: CollectedCoverage,
        units: Vec<TestUnit>,
        manifest: &mut RunManifest,
    ) {
        let CollectedCoverage {
            index_builder,
            binaries,
            pending_merge,
            ..
        } = coverage;
        manifest.missing.extend(coverage.missing);
        manifest.notes.extend(coverage.notes);
        manifest.binaries = index_builder.list_binaries();

        let write_index = || -> Result<()> {
            let measured_binaries = binaries.iter().map(|binary| MeasuredBinary {
                path: binary.get_path().to_owned(),
                modified: binary.get_modified_time(),
            });
            let snapshot = SourceSnapshot::capture(&SnapshotRequest {
                options: ResolverOptions {
                    source_root: self.source_root,
                    path_map: self.path_map,
                    working_directory: self.working_directory,
                    suite_roots: self.suite_roots,
                },
                started_at: self.started_at,
                test_units: &units,
                mapped_files: &index_builder.list_files(),
                binaries: &measured_binaries.collect::<Vec<_>>(),
            })?;
            manifest.source = snapshot.state;
            if !index_builder.is_empty() {
                let summary = index::write_index(
                    self.output_directory,
                    index_builder,
                    units,
                    &snapshot.files,
                )?;
                manifest.coverage = Some(summary.totals);
                manifest.mismatched_functions = summary.mismatched;
            }
            Ok(())
        };
        // The merge may wait for llvm-profdata, so it does not run on one of rayon's threads.
        let (merge_result, index_result) = std::thread::scope(|scope| {
            let merge = scope.spawn(|| pending_merge.write_profdata());
            let index_result = write_index();
            (
                merge.join().expect("the merge does not panic"),
                index_result,
            )
        });
        if let Err(error) = index_result {
            manifest
                .missing
                .push(format!("cannot write the coverage index: {error:#}"));
        }
        match merge_result {
            Ok(report) => {
                for warning in &report.warnings {
                    log::info!("{PROFDATA_FILE}: {warning}");
                }
                let query_version = |tool| locator::query_llvm_version(tool, self.cancellation);
                if let Some(version) = report.tool.as_deref().and_then(query_version) {
                    manifest.tools.insert("llvm-profdata".into(), version);
                }
            }
            Err(error) => manifest.missing.push(format!("{error:#}")),
        }

        if !coverage.unreadable_binaries.is_empty() {
            let result =
                self.export_with_llvm_cov(&coverage.unreadable_binaries, &manifest.binaries);
            manifest.lcov_from_llvm_cov = result.is_ok();
            manifest.notes.push(match result {
                Ok(()) => format!("{LCOV_FILE} comes from llvm-cov"),
                Err(error) => format!("{error:#}"),
            });
        }
        if manifest.coverage.is_none() && manifest.missing.is_empty() {
            self.explain_absent_coverage(coverage.gcov_binary.as_deref(), manifest);
        }
    }

    fn explain_absent_coverage(&self, gcov_binary: Option<&Path>, manifest: &mut RunManifest) {
        let explanation = if let Some(binary) = gcov_binary {
            format!(
                "{} is built with --coverage, whose gcov data litguard does not read; build with \
                 clang and {COVERAGE_FLAGS} instead",
                binary.display()
            )
        } else if self.has_profiles {
            "the binaries have no coverage mapping; build with -fcoverage-mapping".to_owned()
        } else if self.is_coverage_required {
            format!("no test wrote a profile; build with {COVERAGE_FLAGS}")
        } else {
            return;
        };
        if self.is_coverage_required {
            manifest.missing.push(format!(
                "coverage is required by --base, --object or --per-test-coverage, but {explanation}"
            ));
        } else {
            manifest.notes.push(explanation);
        }
    }

    /// The only use of llvm-cov: a coverage mapping that is newer than litguard.
    fn export_with_llvm_cov(&self, unreadable: &[PathBuf], indexed: &[String]) -> Result<()> {
        let export = |tool: Option<PathBuf>| match tool {
            Some(tool) => self.run_llvm_cov(tool, unreadable, indexed),
            None => bail!("llvm-cov could write {LCOV_FILE}; name it with --llvm-cov"),
        };
        let result = export(self.tool_locator.find_tool("llvm-cov", self.llvm_cov)?);
        // rustc's LLVM can be newer than any other that is installed.
        if result.is_err()
            && self.llvm_cov.is_none()
            && let Some(tool) = find_sysroot_tool("llvm-cov", self.cancellation)
        {
            return export(Some(tool));
        }
        result
    }

    fn run_llvm_cov(
        &self,
        tool: PathBuf,
        unreadable: &[PathBuf],
        indexed: &[String],
    ) -> Result<()> {
        let binaries = unreadable
            .iter()
            .map(PathBuf::as_path)
            .chain(indexed.iter().map(Path::new));
        let output = Command::new(tool)
            .args(["export", "-format=lcov", "-instr-profile"])
            .arg(self.output_directory.join(PROFDATA_FILE))
            .args(itertools::intersperse(binaries, Path::new("-object")))
            .with_timeout(self.tool_timeout)
            .with_purpose("to read a coverage mapping that litguard does not support")
            .run(self.cancellation)?;
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.is_success(), "llvm-cov {}: {stderr}", output.exit);
        fs::write_atomically(&self.output_directory.join(LCOV_FILE), output.stdout)
    }
}
