//! Locates the LLVM tools that `rustup component add llvm-tools` installs.

use std::path::{Path, PathBuf};

use super::locator::is_executable;
use super::sample::run_checked;
use crate::sys::cancellation::Cancellation;
use crate::sys::process::Command;

/// Returns the tool `name` from the sysroot of `RUSTC`, or else of `rustc`. It starts that
/// compiler, so call it only if the other candidates are unsuitable.
pub fn find_sysroot_tool(name: &str, cancellation: &Cancellation) -> Option<PathBuf> {
    let rustc = std::env::var_os("RUSTC").unwrap_or("rustc".into());
    find_tool_of_compiler(Path::new(&rustc), name, cancellation)
}

/// Returns the tool `name` from the sysroot of the compiler `rustc`.
pub fn find_tool_of_compiler(
    rustc: &Path,
    name: &str,
    cancellation: &Cancellation,
) -> Option<PathBuf> {
    // rustup would otherwise download a toolchain that `rust-toolchain.toml` names.
    let command = Command::new(rustc)
        .args(["--print", "target-libdir"])
        .env("RUSTUP_AUTO_INSTALL", "0");
    let library_directory = run_checked(command, cancellation)
        .inspect_err(|error| log::debug!("cannot query rustc's sysroot: {error:#}"))
        .ok()?;
    let path = Path::new(&library_directory)
        .with_file_name("bin")
        .join(name);
    is_executable(&path).then_some(path)
}
