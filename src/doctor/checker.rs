//! Runs every check.

use std::path::Path;

use anyhow::{Result, ensure};

use super::check::{Check, Severity};
use super::compiler::Compiler;
use super::llvm_tools::{ToolChecker, ToolSpec};
use super::prerequisites::{check_git, check_lit, check_python};
use crate::config::Config;
use crate::llvm::profraw::SUPPORTED_VERSIONS;
use crate::sys::cancellation::Cancellation;
use crate::sys::fs::TempDirectory;
use crate::toolchain::sample::Sample;

pub struct DoctorOptions<'a> {
    pub build_directory: Option<&'a Path>,
    pub compiler_path: Option<&'a Path>,
}

/// A check that cannot be completed is returned as an error entry.
pub fn run_checks(
    config: &Config,
    options: &DoctorOptions,
    cancellation: &Cancellation,
) -> Result<Vec<Check>> {
    let mut locator = config.create_tool_locator()?;
    let mut bin_directory = None;
    if let Some(directory) = options.build_directory {
        ensure!(
            directory.is_dir(),
            "--build: {} is not a directory; correct the path",
            directory.display()
        );
        bin_directory = Some(std::path::absolute(directory.join("bin"))?);
        locator.add_build_directories(bin_directory.clone());
    }

    let mut checks = vec![
        unwrap_check("lit", check_lit(&locator, cancellation)),
        unwrap_check("python3", check_python(cancellation)),
        unwrap_check("git", check_git(&config.working_directory, cancellation)),
    ];
    let temp_directory = match TempDirectory::new() {
        Ok(directory) => directory,
        Err(error) => {
            checks.push(Check::from_error("TMPDIR", &error));
            return Ok(checks);
        }
    };

    let mut sample = None;
    let compiler = Compiler::find(&locator, options.compiler_path, cancellation);
    match &compiler {
        Err(error) => checks.push(Check::from_error("clang", error)),
        Ok(None) => {
            let hint = "coverage needs clang or rustc; install one, or name it with --cc";
            checks.push(Check::not_found("clang", Severity::Warning, hint));
        }
        Ok(Some(compiler)) => {
            let check;
            (check, sample) = compiler.check(&temp_directory.join("default"), cancellation);
            checks.push(check);
            if sample.is_some() {
                checks.push(
                    compiler.recommend_flags(&temp_directory.join("counters-only"), cancellation),
                );
                let thread_check = compiler.check_threads(bin_directory.as_deref()).transpose();
                checks.extend(thread_check.map(|result| unwrap_check("threads", result)));
            }
        }
    }
    let checker = ToolChecker::new(
        &locator,
        compiler.as_ref().ok().and_then(Option::as_ref),
        cancellation,
    );
    checks.extend(check_llvm_tools(
        &checker,
        config,
        sample.as_ref(),
        &temp_directory,
    ));
    Ok(checks)
}

fn unwrap_check(name: &'static str, result: Result<Check>) -> Check {
    result.unwrap_or_else(|error| Check::from_error(name, &error))
}

fn check_llvm_tools(
    checker: &ToolChecker,
    config: &Config,
    sample: Option<&Sample>,
    temp_directory: &TempDirectory,
) -> Vec<Check> {
    let create_spec = |name, configured_path, purpose| ToolSpec {
        name,
        configured_path,
        is_required: false,
        purpose,
    };
    let check_tool = |spec: ToolSpec, test: &dyn Fn(&Path, &Sample) -> Result<()>| {
        let result = match sample {
            Some(sample) => checker.check_compatibility(&spec, Some(&|tool| test(tool, sample))),
            None => checker.check_compatibility(&spec, None),
        };
        unwrap_check(spec.name, result)
    };

    let tool_output = temp_directory.join("tool.profdata");
    let mut profdata_spec = create_spec(
        "llvm-profdata",
        config.llvm_profdata.as_deref(),
        "only value profiles and raw versions that are newer than litguard need it",
    );
    profdata_spec.is_required =
        sample.is_some_and(|sample| !SUPPORTED_VERSIONS.contains(&sample.raw_version));
    let cov_purpose = "only a coverage mapping that is newer than litguard needs it";
    let symbolizer_purpose = "only the source lines in a crash's stack need it";
    let mut checks = vec![
        check_tool(profdata_spec, &|tool, sample| {
            checker.test_llvm_profdata(tool, sample, &tool_output)
        }),
        check_tool(
            create_spec("llvm-cov", config.llvm_cov.as_deref(), cov_purpose),
            &|tool, sample| checker.test_llvm_cov(tool, sample, temp_directory.path()),
        ),
        check_tool(
            create_spec("llvm-symbolizer", None, symbolizer_purpose),
            &|tool, sample| checker.test_llvm_symbolizer(tool, sample),
        ),
    ];
    for spec in [
        create_spec(
            "mlir-opt",
            config.mlir_opt.as_deref(),
            "only `triage --request` needs it; a suite's crash is triaged with the suite's tool",
        ),
        create_spec(
            "mlir-reduce",
            config.mlir_reduce.as_deref(),
            "only `triage --reducer mlir-reduce` needs it",
        ),
    ] {
        checks.push(unwrap_check(spec.name, checker.check_presence(&spec)));
    }
    checks
}
