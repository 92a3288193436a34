//! Checks the compiler, and recommends flags for it.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use object::Object;

use super::check::{Check, Severity, describe_tool, parse_major_version};
use crate::llvm::concurrency::detect_concurrency;
use crate::sys::cancellation::Cancellation;
use crate::sys::fs;
use crate::sys::process::Command;
use crate::toolchain::locator::{self, ToolLocator};
use crate::toolchain::sample::{CompilerKind, Sample, run_checked};

const MIN_CLANG_VERSION: u32 = 14;
const COUNTERS_ONLY_FLAGS: [&str; 2] = ["-mllvm", "-profile-correlate=binary"];
const MAX_LISTED_BINARIES: usize = 5;

pub struct Compiler {
    path: PathBuf,
    kind: CompilerKind,
    version: Option<String>,
}

impl Compiler {
    /// Returns `flag`, or else `CC` if it names a clang, or else clang, or else rustc.
    pub fn find(
        locator: &ToolLocator,
        flag: Option<&Path>,
        cancellation: &Cancellation,
    ) -> Result<Option<Self>> {
        let variable =
            std::env::var_os("CC").filter(|name| name.to_string_lossy().contains("clang"));
        let path = match flag {
            Some(_) => locator.find_tool("cc", flag)?,
            None => variable
                .and_then(|name| locator::resolve_program(Path::new(&name)))
                .or(locator.find_tool("clang", None)?)
                .or_else(|| locator::resolve_program(Path::new("rustc"))),
        };
        let Some(path) = path else {
            return Ok(None);
        };
        if let Ok(output) = run_checked(Command::new(&path).arg("--version"), cancellation)
            && let Some(version) = output.strip_prefix("rustc ")
        {
            let version = version.split(' ').next().map(String::from);
            return Ok(Some(Self {
                path,
                kind: CompilerKind::Rustc,
                version,
            }));
        }
        let version = locator::query_llvm_version(&path, cancellation);
        Ok(Some(Self {
            path,
            kind: CompilerKind::Clang,
            version,
        }))
    }

    pub fn get_rustc_path(&self) -> Option<&Path> {
        (self.kind == CompilerKind::Rustc).then_some(&self.path)
    }

    /// Returns `None` for rustc, whose version is not LLVM's.
    pub fn get_llvm_major(&self) -> Option<u32> {
        match self.kind {
            CompilerKind::Clang => parse_major_version(self.version.as_deref()?),
            CompilerKind::Rustc => None,
        }
    }

    fn get_name(&self) -> &'static str {
        match self.kind {
            CompilerKind::Clang => "clang",
            CompilerKind::Rustc => "rustc",
        }
    }

    /// Returns a text such as "clang 22.1.8".
    pub fn describe(&self) -> String {
        format!(
            "{} {}",
            self.get_name(),
            self.version.as_deref().unwrap_or("of unknown version")
        )
    }

    /// Builds the sample program in `directory`.
    pub fn check(&self, directory: &Path, cancellation: &Cancellation) -> (Check, Option<Sample>) {
        let description = describe_tool(self.version.as_deref(), &self.path);
        let major = self.get_llvm_major();
        let sample = Sample::build(&self.path, self.kind, &[], directory, cancellation);
        let hint = match (self.kind, major, sample) {
            (CompilerKind::Clang, Some(..MIN_CLANG_VERSION), _) => {
                format!("litguard needs clang {MIN_CLANG_VERSION} or newer")
            }
            (_, _, Ok(sample)) => {
                let description =
                    format!("{description}, writes raw version {}", sample.raw_version);
                return (
                    Check::new(self.get_name(), Severity::Ok, description),
                    Some(sample),
                );
            }
            (CompilerKind::Clang, Some(major), Err(error)) => format!(
                "it cannot build and run an instrumented program ({error:#}); install compiler-rt, \
                 which is libclang-rt-{major}-dev on Debian and Ubuntu"
            ),
            (CompilerKind::Clang, None, Err(_)) => {
                "this is not a working clang; name one with --cc".into()
            }
            (CompilerKind::Rustc, _, Err(error)) => {
                format!("it cannot build and run an instrumented program ({error:#})")
            }
        };
        (
            Check::new(self.get_name(), Severity::Error, description).with_hint(hint),
            None,
        )
    }

    /// Lists the flags for coverage, with counters-only profiles if a sample builds with them.
    pub fn recommend_flags(&self, directory: &Path, cancellation: &Cancellation) -> Check {
        let check = Check::new(
            "flags",
            Severity::Ok,
            self.kind.get_coverage_flags().join(" "),
        );
        let build_sample = || {
            Sample::build(
                &self.path,
                self.kind,
                &COUNTERS_ONLY_FLAGS,
                directory,
                cancellation,
            )
        };
        if self.kind != CompilerKind::Clang || build_sample().is_err() {
            return check;
        }
        check.with_hint(format!(
            "add `{}`: a profile then contains only counters, and is much smaller",
            COUNTERS_ONLY_FLAGS.join(" ")
        ))
    }

    /// Recommends atomic counters, and names the binaries in `bin_directory` that need them.
    pub fn check_threads(&self, bin_directory: Option<&Path>) -> Result<Option<Check>> {
        if self.kind != CompilerKind::Clang {
            return Ok(None);
        }
        let hint = "build tools that start threads with `-fprofile-update=atomic`; the gate does not \
                    credit a line whose count may come from a race";
        let Some(bin_directory) = bin_directory else {
            let check = Check::new("threads", Severity::Unneeded, "not checked without --build");
            return Ok(Some(check.with_hint(hint)));
        };
        let names = list_racy_binaries(bin_directory)?;
        if names.is_empty() {
            let description = format!(
                "no binary in {} has threads and non-atomic counters",
                bin_directory.display()
            );
            return Ok(Some(Check::new("threads", Severity::Ok, description)));
        }
        let mut description = format!(
            "threads and non-atomic counters in {}",
            names.iter().take(MAX_LISTED_BINARIES).join(", ")
        );
        if names.len() > MAX_LISTED_BINARIES {
            description += &format!(" and {} more", names.len() - MAX_LISTED_BINARIES);
        }
        Ok(Some(
            Check::new("threads", Severity::Warning, description).with_hint(hint),
        ))
    }
}

/// Returns the sorted names of the instrumented binaries whose threads can race on the counters.
fn list_racy_binaries(bin_directory: &Path) -> Result<Vec<String>> {
    let entries = match fs_err::read_dir(bin_directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut names = Vec::new();
    for entry in entries {
        let entry = entry?;
        if !entry.file_type()?.is_file() {
            continue;
        }
        let reader = object::ReadCache::new(fs::open_regular_file(&entry.path())?);
        if let Ok(file) = object::File::parse(&reader)
            && file.section_by_name("__llvm_prf_cnts").is_some()
        {
            let concurrency = detect_concurrency(&file);
            if concurrency.starts_threads && !concurrency.has_atomic_counters {
                names.push(entry.file_name().display().to_string());
            }
        }
    }
    names.sort();
    Ok(names)
}
