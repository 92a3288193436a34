//! Builds and runs a small instrumented program, against whose output `doctor` checks the tools.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSymbol};

use crate::llvm::profraw;
use crate::sys::cancellation::Cancellation;
use crate::sys::process::Command;

const FUNCTION_NAME: &str = "sample_function";
const C_SOURCE: &str = "\
int sample_function(void) { return 0; }
int main(void) { return sample_function(); }
";
const RUST_SOURCE: &str = "\
#[unsafe(no_mangle)]
fn sample_function() {}
fn main() { sample_function() }
";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompilerKind {
    Clang,
    Rustc,
}

impl CompilerKind {
    pub fn get_coverage_flags(self) -> &'static [&'static str] {
        match self {
            Self::Clang => &["-fprofile-instr-generate", "-fcoverage-mapping"],
            Self::Rustc => &["-Cinstrument-coverage"],
        }
    }
}

pub struct Sample {
    pub source_name: &'static str,
    pub program_path: PathBuf,
    pub profile_path: PathBuf,
    pub raw_version: u32,
}

impl Sample {
    /// Compiles the program in `directory`, which is created, with coverage, debug information and
    /// `extra_flags`, and runs it.
    pub fn build(
        compiler: &Path,
        kind: CompilerKind,
        extra_flags: &[&str],
        directory: &Path,
        cancellation: &Cancellation,
    ) -> Result<Self> {
        let (source_name, source) = match kind {
            CompilerKind::Clang => ("sample.c", C_SOURCE),
            CompilerKind::Rustc => ("sample.rs", RUST_SOURCE),
        };
        let [source_path, program_path, profile_path] =
            [source_name, "sample", "sample.profraw"].map(|name| directory.join(name));
        fs_err::create_dir_all(directory)?;
        fs_err::write(&source_path, source)?;

        let mut args = Vec::from_iter(
            kind.get_coverage_flags()
                .iter()
                .chain(extra_flags)
                .map(OsString::from),
        );
        args.extend([
            "-g".into(),
            "-o".into(),
            program_path.clone().into(),
            source_path.into(),
        ]);
        run_checked(Command::new(compiler).args(args), cancellation)?;
        // A relative name keeps any `%` in `directory` from being expanded.
        let program = Command::new(&program_path).current_dir(directory);
        run_checked(
            program.env("LLVM_PROFILE_FILE", "sample.profraw"),
            cancellation,
        )?;
        let raw_version = profraw::read_version(&fs_err::read(&profile_path)?)
            .context("the program wrote no raw profile")?;
        Ok(Self {
            source_name,
            program_path,
            profile_path,
            raw_version,
        })
    }

    /// Returns the address of a function that is defined in `source_name`.
    pub fn find_function_address(&self) -> Result<u64> {
        let bytes = fs_err::read(&self.program_path)?;
        let file = object::File::parse(&*bytes).map_err(anyhow::Error::msg)?;
        let symbol = file.symbol_by_name(FUNCTION_NAME);
        Ok(symbol
            .with_context(|| format!("the program has no symbol {FUNCTION_NAME}"))?
            .address())
    }
}

/// Returns the trimmed standard output of a short command. If it fails, the error has the first
/// line of its standard error.
pub fn run_checked(command: Command, cancellation: &Cancellation) -> Result<String> {
    let command = command
        .with_timeout(Duration::from_mins(1))
        .with_output_limit(1 << 16);
    let output = command
        .with_purpose("to check the toolchain")
        .run(cancellation)?;
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.is_success(),
        "{}: {}",
        output.exit,
        stderr.lines().next().unwrap_or_default()
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}
