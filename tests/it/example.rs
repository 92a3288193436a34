//! A git checkout of the example compiler, for the tests of the Action and of the reports.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use assert_cmd::assert::Assert;

use crate::project::COVERAGE_FLAGS;
use crate::support::{
    create_litguard_command, find_llvm_tool, get_repository_path, read_file, run_checked,
    write_file,
};

pub const DCE_SOURCE: &str = "src/passes/dce.c";

/// Returns the `PATH` with which the example builds and its suite runs.
pub fn create_search_path() -> OsString {
    let tool_directories =
        ["clang", "lit"].map(|name| find_llvm_tool(name, 22).parent().unwrap().to_owned());
    let inherited_path = std::env::var_os("PATH").unwrap();
    std::env::join_paths(
        tool_directories
            .into_iter()
            .chain(std::env::split_paths(&inherited_path)),
    )
    .unwrap()
}

pub struct Checkout {
    pub root: PathBuf,
}

impl Checkout {
    /// Creates a repository at `root` whose branch `main` has one commit.
    pub fn create(root: &Path) -> Self {
        run_checked(
            Command::new("cp")
                .arg("-R")
                .arg(get_repository_path("fixtures/example"))
                .arg(root),
        );
        write_file(root.join(".gitignore"), "/build\n");
        let checkout = Self { root: root.into() };
        checkout.run_git(&["init", "--quiet", "--initial-branch=main"]);
        checkout.commit_all();
        checkout
    }

    pub fn run_git(&self, args: &[&str]) -> String {
        let mut git = Command::new("git");
        git.current_dir(&self.root)
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.args([
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
        ]);
        run_checked(git.args(args)).trim().to_owned()
    }

    /// Returns the ID of the new commit.
    pub fn commit_all(&self) -> String {
        self.run_git(&["add", "--all"]);
        self.run_git(&["commit", "--quiet", "--allow-empty", "--message=change"]);
        self.run_git(&["rev-parse", "HEAD"])
    }

    pub fn write_file(&self, path: &str, text: &str) {
        write_file(self.root.join(path), text);
    }

    pub fn edit_file(&self, path: &str, edit: impl FnOnce(String) -> String) {
        self.write_file(path, &edit(read_file(self.root.join(path))));
    }

    /// Adds a covered line 7 to [`DCE_SOURCE`], and uncovered lines 8 and 9.
    pub fn add_uncovered_lines(&self) {
        let anchor = "    const Op *op";
        let added = "    if (id > MAX_OPS) {\n      puts(\"</script> never\");\n      return; }\n";
        self.edit_file(DCE_SOURCE, |text| {
            text.replace(anchor, &format!("{added}{anchor}"))
        });
    }

    /// Adds a test in which mlir-opt crashes.
    pub fn add_crashing_test(&self) {
        self.write_file("test/crash.mlir", "func.func @keep() {\n  return\n}\n");
        let mlir_opt = find_llvm_tool("mlir-opt", 22);
        let run_line = format!(
            "# RUN: {} '%S/crash.mlir' --cse --test-pass-crash\n",
            mlir_opt.display()
        );
        self.write_file("test/crash.tiny", &run_line);
    }

    pub fn build(&self) {
        let mut command = Command::new("bash");
        run_checked(
            command
                .args(["build.sh", "build"])
                .current_dir(&self.root)
                .env("PATH", create_search_path()),
        );
    }

    /// Replaces the program of [`Self::build`] with one that has object files and a build graph.
    pub fn rebuild_with_ninja(&self) {
        let flags = COVERAGE_FLAGS.join(" ");
        let mut manifest = format!(
            "rule cc\n  command = clang {flags} -MD -MF $out.d -c $in -o $out\n  \
             depfile = $out.d\n  deps = gcc\nrule link\n  command = clang {flags} $in -o $out\n"
        );
        let mut link_statement = "build bin/tinyc: link".to_owned();
        for source in self.run_git(&["ls-files", "*.c"]).lines() {
            manifest += &format!("build {source}.o: cc ../{source}\n");
            link_statement += &format!(" {source}.o");
        }
        self.write_file(
            "build/build.ninja",
            &format!("{manifest}{link_statement}\n"),
        );
        let mut ninja = Command::new("ninja");
        run_checked(
            ninja
                .current_dir(self.root.join("build"))
                .env("PATH", create_search_path()),
        );
    }

    /// Runs `litguard run FLAGS -- lit build/test`.
    pub fn run_suite(&self, flags: &[&str]) -> Assert {
        let mut command = create_litguard_command(&self.root);
        command
            .env("PATH", create_search_path())
            .arg("run")
            .args(flags);
        command.args(["--", "lit", "build/test"]).assert()
    }
}
