//! Checks lit, Python and git.

use std::path::Path;

use anyhow::Result;

use super::check::{Check, Severity, describe_tool, parse_major_version};
use crate::sys::cancellation::Cancellation;
use crate::sys::process::Command;
use crate::toolchain::git::Repository;
use crate::toolchain::locator::{self, ToolLocator};
use crate::toolchain::sample::run_checked;

const MIN_LIT_VERSION: u32 = 14;
const MAX_TESTED_LIT_VERSION: u32 = 23;
const MIN_PYTHON_MINOR_VERSION: u32 = 8;

pub fn check_lit(locator: &ToolLocator, cancellation: &Cancellation) -> Result<Check> {
    let Some(lit) = locator
        .find_tool("llvm-lit", None)?
        .or(locator.find_tool("lit", None)?)
    else {
        let hint = "if your build has its own, name the build with --build; otherwise run `pip install lit`";
        return Ok(Check::not_found("lit", Severity::Warning, hint));
    };
    let version = locator::query_llvm_version(&lit, cancellation);
    let create_check =
        |severity| Check::new("lit", severity, describe_tool(version.as_deref(), &lit));
    Ok(match version.as_deref().and_then(parse_major_version) {
        None => create_check(Severity::Error).with_hint(format!("`{} --version` fails; reinstall lit", lit.display())),
        Some(..MIN_LIT_VERSION) => create_check(Severity::Error)
            .with_hint(format!("litguard needs lit {MIN_LIT_VERSION} or newer; run `pip install -U lit`")),
        Some(..=MAX_TESTED_LIT_VERSION) => create_check(Severity::Ok),
        Some(_) => create_check(Severity::Warning).with_hint(format!(
            "litguard is tested with lit {MIN_LIT_VERSION} to {MAX_TESTED_LIT_VERSION}; if a run fails, upgrade litguard"
        )),
    })
}

pub fn check_python(cancellation: &Cancellation) -> Result<Check> {
    let hint = format!("the lit plugin needs Python 3.{MIN_PYTHON_MINOR_VERSION} or newer");
    let Some(python) = locator::resolve_program(Path::new("python3")) else {
        return Ok(Check::not_found("python3", Severity::Warning, hint));
    };
    let script = "import sys; print(*sys.version_info[:3], sep='.')";
    let version = run_checked(Command::new(&python).args(["-c", script]), cancellation)?;
    let description = describe_tool(Some(&version), &python);
    Ok(
        match version.strip_prefix("3.").and_then(parse_major_version) {
            Some(..MIN_PYTHON_MINOR_VERSION) => {
                Check::new("python3", Severity::Error, description).with_hint(hint)
            }
            _ => Check::new("python3", Severity::Ok, description),
        },
    )
}

pub fn check_git(working_directory: &Path, cancellation: &Cancellation) -> Result<Check> {
    let Ok(version) = run_checked(Command::new("git").arg("--version"), cancellation) else {
        return Ok(Check::not_found(
            "git",
            Severity::Warning,
            "gate and select need it; install git",
        ));
    };
    let version = version.trim_prefix("git version ");
    let Ok(repository) = Repository::discover(working_directory) else {
        let check = Check::new(
            "git",
            Severity::Warning,
            format!("{version}, outside a checkout"),
        );
        return Ok(check.with_hint("gate and select work only inside a checkout"));
    };
    let description = format!("{version}, in {}", repository.get_root().display());
    if repository.is_shallow()? {
        let hint = "this shallow clone may lack the gate's merge base; run `git fetch --unshallow`";
        return Ok(Check::new("git", Severity::Warning, description).with_hint(hint));
    }
    Ok(Check::new("git", Severity::Ok, description))
}
