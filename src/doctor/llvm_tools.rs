//! Checks LLVM's tools against the compiler's output.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::check::{Check, Severity, describe_tool};
use super::compiler::Compiler;
use crate::coverage::profile::{MergeOptions, ProfdataMerger, Validator};
use crate::sys::cancellation::Cancellation;
use crate::sys::process::Command;
use crate::sys::progress::NoProgress;
use crate::toolchain::llvm_profdata::{LlvmProfdata, WeightedInput};
use crate::toolchain::locator::{self, ToolLocator};
use crate::toolchain::rust_sysroot::find_tool_of_compiler;
use crate::toolchain::sample::{Sample, run_checked};

pub struct ToolSpec<'a> {
    pub name: &'static str,
    /// The path that a flag or a setting names.
    pub configured_path: Option<&'a Path>,
    /// Whether a run fails without a compatible version.
    pub is_required: bool,
    /// What the tool is needed for.
    pub purpose: &'static str,
}

/// Tests whether the tool at a path reads the compiler's output.
pub type CompatibilityTest<'a> = &'a dyn Fn(&Path) -> Result<()>;

pub struct ToolChecker<'a> {
    locator: &'a ToolLocator,
    compiler: Option<&'a Compiler>,
    cancellation: &'a Cancellation,
}

impl<'a> ToolChecker<'a> {
    pub fn new(
        locator: &'a ToolLocator,
        compiler: Option<&'a Compiler>,
        cancellation: &'a Cancellation,
    ) -> Self {
        Self {
            locator,
            compiler,
            cancellation,
        }
    }

    /// Checks a tool that does not read the compiler's output.
    pub fn check_presence(&self, spec: &ToolSpec) -> Result<Check> {
        Ok(
            match self.locator.find_tool(spec.name, spec.configured_path)? {
                Some(path) => Check::new(spec.name, Severity::Ok, self.describe(&path)),
                None => Check::not_found(spec.name, Severity::Unneeded, spec.purpose),
            },
        )
    }

    /// Checks the first candidate, which is the one that the user runs by name. If it is
    /// incompatible, the hint names one that is. Without `test`, the compatibility is unknown.
    pub fn check_compatibility(
        &self,
        spec: &ToolSpec,
        test: Option<CompatibilityTest>,
    ) -> Result<Check> {
        let mut candidates = self
            .locator
            .list_candidates(spec.name, spec.configured_path)?;
        if spec.configured_path.is_none()
            && let Some(rustc) = self.compiler.and_then(Compiler::get_rustc_path)
        {
            candidates.splice(
                0..0,
                find_tool_of_compiler(rustc, spec.name, self.cancellation),
            );
        }
        let Some((first, others)) = candidates.split_first() else {
            let severity = if spec.is_required {
                Severity::Error
            } else {
                Severity::Unneeded
            };
            return Ok(Check::not_found(spec.name, severity, spec.purpose));
        };
        let (description, compiler) = (
            self.describe(first),
            self.compiler.map_or_default(Compiler::describe),
        );
        let Some(test) = test else {
            let check = Check::new(spec.name, Severity::Warning, description);
            return Ok(check.with_hint("not checked, because there is no compiler output to read"));
        };
        let Err(error) = test(first) else {
            return Ok(Check::new(
                spec.name,
                Severity::Ok,
                format!("{description}, reads the output of {compiler}"),
            ));
        };
        log::debug!("{} {error:#}", first.display());

        let (is_error, hint) = match others.iter().find(|path| test(path).is_ok()) {
            Some(path) => (false, format!("use {}", self.describe(path))),
            None if spec.configured_path.is_some() => (
                true,
                format!(
                    "set {} to the one of that compiler's LLVM release, or unset it",
                    spec.name
                ),
            ),
            None => (
                spec.is_required,
                format!(
                    "install the one of that compiler's LLVM release; {}",
                    spec.purpose
                ),
            ),
        };
        let severity = if is_error {
            Severity::Error
        } else {
            Severity::Warning
        };
        let description = format!("{description}, cannot read the output of {compiler}");
        Ok(Check::new(spec.name, severity, description).with_hint(hint))
    }

    fn describe(&self, path: &Path) -> String {
        // llvm-profdata 14 accepts --version only after a subcommand.
        let query_subcommand_version = || {
            let command = Command::new(path).args(["merge", "--version"]);
            let output = run_checked(command, self.cancellation).ok()?;
            Some(
                output
                    .split_once("LLVM version ")?
                    .1
                    .lines()
                    .next()?
                    .to_owned(),
            )
        };
        let mut version = locator::query_llvm_version(path, self.cancellation);
        if version.is_none() && path.to_string_lossy().contains("llvm-profdata") {
            version = query_subcommand_version();
        }
        describe_tool(version.as_deref(), path)
    }

    pub fn test_llvm_profdata(
        &self,
        tool: &Path,
        sample: &Sample,
        output_path: &Path,
    ) -> Result<()> {
        let command = Command::new(tool)
            .args(["merge", "-o"])
            .args([output_path, &sample.profile_path]);
        run_checked(command, self.cancellation)?;
        Ok(())
    }

    pub fn test_llvm_cov(&self, tool: &Path, sample: &Sample, temp_directory: &Path) -> Result<()> {
        let indexed_profile = &self.write_indexed_profile(sample, temp_directory)?;
        let command = Command::new(tool).args(["export", "-format=lcov", "-instr-profile"]);
        let lcov = run_checked(
            command.args([indexed_profile, &sample.program_path]),
            self.cancellation,
        )?;
        ensure!(lcov.contains("\nFNDA:1,"), "reports no executed function");
        Ok(())
    }

    /// Converts the sample's profile as `litguard merge` does.
    fn write_indexed_profile(&self, sample: &Sample, temp_directory: &Path) -> Result<PathBuf> {
        let tool = LlvmProfdata::new(
            self.locator,
            None,
            Duration::from_mins(1),
            self.cancellation,
        )?;
        let merger = ProfdataMerger::new(tool, temp_directory);
        let validator = Validator {
            inputs: &[WeightedInput {
                path: sample.profile_path.clone(),
                weight: 1,
            }],
            correlation_source: None,
            tool_flags: &[],
            merger: &merger,
            cancellation: self.cancellation,
        };
        let merge_set = validator.validate_inputs(&NoProgress)?.into_merge_set()?;
        let compiler_major = self.compiler.and_then(Compiler::get_llvm_major);
        let output_path = temp_directory.join("sample.profdata");
        merger.merge(
            &merge_set,
            &MergeOptions {
                compiler_major,
                ..MergeOptions::default()
            },
            &output_path,
        )?;
        Ok(output_path)
    }

    pub fn test_llvm_symbolizer(&self, tool: &Path, sample: &Sample) -> Result<()> {
        let address = format!("{:#x}", sample.find_function_address()?);
        let command = Command::new(tool)
            .arg("--obj")
            .arg(&sample.program_path)
            .arg(address);
        let location = run_checked(command, self.cancellation)?;
        ensure!(
            location.contains(sample.source_name),
            "finds no source location"
        );
        Ok(())
    }
}
