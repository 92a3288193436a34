//! A small C project in git with a lit suite, for the tests that need a real run.

use std::path::{Path, PathBuf};
use std::process::Command;

use assert_cmd::assert::Assert;
use serde_json::Value;

use crate::support::*;

pub const CALC_SOURCE: &str = r#"#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "calc.h"

int scale = 1;

int add(int a, int b) {
  return a + b;
}

int divide(int a, int b) {
  if (b == 0) {
    puts("division by zero");
    return 0;
  }
  // The usual case.
  return a / b;
}

int main(int argc, char **argv) {
  int a = atoi(argv[2]), b = atoi(argv[3]);
  if (!strcmp(argv[1], "abort"))
    abort();
  printf("%d\n", scale * (strcmp(argv[1], "add") ? divide(a, b) : add(a, b)));
  return 0;
}
"#;

pub const LIT_CONFIG: &str = r#"import os
import lit.formats

config.name = "calc"
config.suffixes = [".test", ".c"]
config.excludes = ["Inputs"]
config.test_format = lit.formats.ShTest(bool(lit_config.params.get("bash")))
binaries = os.path.join(os.path.dirname(os.path.dirname(__file__)), "build")
config.environment["PATH"] = binaries + os.pathsep + config.environment["PATH"]
"#;

pub const COVERAGE_FLAGS: [&str; 2] = ["-fprofile-instr-generate", "-fcoverage-mapping"];

pub struct Project {
    directory: tempfile::TempDir,
    pub root: PathBuf,
}

impl Project {
    /// Committed on `main`, and built.
    pub fn new() -> Self {
        let project = Self::empty();
        project.write("src/calc.c", CALC_SOURCE);
        project.write("src/calc.h", "int add(int a, int b);\n");
        project.write("test/add.test", "RUN: calc add 1 2 | grep 3\n");
        project.write("test/divide.test", "RUN: calc divide 6 2 | grep 3\n");
        project.commit();
        project.build(&[]);
        project
    }

    /// With a suite that has no tests yet.
    pub fn empty() -> Self {
        let directory = create_temp_directory();
        let project = Self {
            root: directory.path().canonicalize().unwrap().join("my prøject"),
            directory,
        };
        project.write("test/lit.cfg", LIT_CONFIG);
        project.write(".gitignore", "build\n");
        project.write("build/.keep", "");
        project.run_git(&["init", "-q", "-b", "main"]);
        project
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.join(path)
    }

    /// A path beside the checkout.
    pub fn get_sibling_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        write_file(self.path(path), content);
    }

    pub fn edit(&self, path: &str, from: &str, to: &str) {
        let text = read_file(self.path(path));
        assert!(text.contains(from), "{path} lacks {from}");
        self.write(path, text.replacen(from, to, 1));
    }

    /// Writes a shell script that can be run.
    pub fn write_script(&self, path: &str, body: &str) -> String {
        write_script(&self.path(path), body)
    }

    pub fn run_git(&self, args: &[&str]) -> String {
        let identity = [
            "-c",
            "user.name=litguard tests",
            "-c",
            "user.email=tests@example.invalid",
            "-c",
            "commit.gpgsign=false",
        ];
        run_checked(
            Command::new("git")
                .current_dir(&self.root)
                .args(identity)
                .args(args),
        )
    }

    pub fn commit(&self) {
        self.run_git(&[
            "add",
            "-A",
            "--",
            ".",
            ":!*Output*",
            ":!*.lit_test_times.txt",
        ]);
        self.run_git(&["commit", "-q", "-m", "A change"]);
    }

    pub fn run_clang(&self, args: &[&str]) {
        run_checked(
            Command::new(find_llvm_tool("clang", 22))
                .current_dir(&self.root)
                .args(args),
        );
    }

    pub fn build(&self, extra_flags: &[&str]) {
        self.run_clang(
            &[
                &COVERAGE_FLAGS,
                &["src/calc.c", "-o", "build/calc"][..],
                extra_flags,
            ]
            .concat(),
        );
    }

    pub fn run_litguard(&self, args: &[&str]) -> Assert {
        create_litguard_command(&self.root).args(args).assert()
    }

    /// `litguard run FLAGS -- lit LIT_FLAGS test`.
    pub fn run(&self, flags: &[&str], lit_flags: &[&str]) -> Assert {
        self.run_litguard(
            &[
                &["run"],
                flags,
                &["--", &get_lit_path()],
                lit_flags,
                &["test"],
            ]
            .concat(),
        )
    }

    pub fn read_manifest(&self) -> Value {
        read_json(self.path("litguard-out/run.json"))
    }

    pub fn read_output_file(&self, name: &str) -> String {
        read_file(self.path("litguard-out").join(name))
    }

    pub fn list_covering_tests(&self, location: &str) -> Vec<String> {
        get_stdout(&self.run_litguard(&["who", location]).success())
            .lines()
            .map(String::from)
            .collect()
    }
}

/// Debian's lit 22.
pub fn get_lit_path() -> String {
    find_llvm_tool("lit", 22).to_str().unwrap().into()
}

pub fn get_stdout(assert: &Assert) -> String {
    String::from_utf8_lossy(&assert.get_output().stdout).into_owned()
}

pub fn get_stderr(assert: &Assert) -> String {
    String::from_utf8_lossy(&assert.get_output().stderr).into_owned()
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// The files below a directory that match a glob.
pub fn list_files(directory: &Path, pattern: &str) -> Vec<PathBuf> {
    let directory = glob::Pattern::escape(directory.to_str().unwrap());
    glob::glob(&format!("{directory}/{pattern}"))
        .unwrap()
        .map(Result::unwrap)
        .collect()
}

/// Returns the bytes that llvm-profdata of version `major` writes for `inputs`.
pub fn merge_with_llvm_profdata(major: u32, flags: &[&str], inputs: &[PathBuf]) -> Vec<u8> {
    let directory = create_temp_directory();
    let out = directory.path().join("out");
    run_checked(
        Command::new(find_llvm_tool("llvm-profdata", major))
            .arg("merge")
            .args(flags)
            .args(inputs)
            .arg("-o")
            .arg(&out),
    );
    std::fs::read(out).unwrap()
}

/// llvm-cov's lcov export of a profile, over the binaries of an output directory.
pub fn export_with_llvm_cov(major: u32, output_directory: &Path, profile: &Path) -> String {
    let run = read_json(output_directory.join("run.json"));
    let binaries = run["binaries"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|binary| ["-object", binary.as_str().unwrap()]);
    run_checked(
        Command::new(find_llvm_tool("llvm-cov", major))
            .args(["export", "-format=lcov", "-instr-profile"])
            .arg(profile)
            .args(binaries.skip(1)),
    )
}
