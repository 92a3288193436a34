//! A project with one program, `build/calc`, and a choice of build systems.

use std::process::Command;

use serde_json::Value;

use crate::project::*;
use crate::support::*;

/// Line 4 runs only if the program gets more than `LIMIT` arguments.
pub const MAIN: &str = r#"#include "limit.h"
int clamp(int value) {
  if (value > LIMIT)
    return LIMIT;
  return value;
}
int main(int argc, char **argv) { return clamp(argc - 1) < 0; }
"#;

pub const UNTESTED_FUNCTION: &str = "int triple(int value) {\n  return value * 3;\n}\n";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BuildSystem {
    Ninja,
    /// make, with the compiler's depfiles.
    Make,
    /// One compiler command, which records no dependencies.
    Script,
}

pub struct GateProject {
    project: Project,
    build_system: BuildSystem,
}

impl std::ops::Deref for GateProject {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl GateProject {
    /// Commits the project on `main`, and checks out the branch `topic`. Nothing is built yet.
    pub fn new(build_system: BuildSystem) -> Self {
        let project = Project::empty();
        project.write("src/main.c", MAIN);
        project.write("src/limit.h", "enum { LIMIT = 2 };\n");
        project.write("test/small.test", "RUN: calc\n");
        project.commit();
        project.run_git(&["checkout", "-q", "-b", "topic"]);
        let fixture = Self {
            project,
            build_system,
        };
        fixture.configure(&["src/main.c"], "");
        fixture
    }

    /// Commits the working tree, and makes that commit the base.
    pub fn commit_base(&self) {
        self.commit();
        self.run_git(&["branch", "-f", "main"]);
    }

    /// Writes the rules that build `build/calc` from `sources`.
    pub fn configure(&self, sources: &[&str], extra_flags: &str) {
        let compiler = format!(
            "{} {} {extra_flags}",
            find_llvm_tool("clang", 22).display(),
            COVERAGE_FLAGS.join(" ")
        );
        let objects: Vec<String> = (0..sources.len())
            .map(|index| format!("{index}.o"))
            .collect();
        let compilations = objects.iter().zip(sources);
        let objects = objects.join(" ");
        match self.build_system {
            BuildSystem::Ninja => {
                let mut rules = format!(
                    "rule cc\n  command = {compiler} -MD -MF $out.d -c $in -o $out\n  depfile = $out.d\n  deps = gcc\n\
                     rule link\n  command = {compiler} $in -o $out\nbuild calc: link {objects}\n"
                );
                rules.extend(
                    compilations
                        .map(|(object, source)| format!("build {object}: cc ../{source}\n")),
                );
                self.write("build/build.ninja", rules);
            }
            BuildSystem::Make => {
                let mut rules = format!("calc: {objects}\n\t{compiler} $^ -o $@\n");
                rules.extend(compilations.map(|(object, source)| {
                    format!("{object}: ../{source}\n\t{compiler} -MD -MP -c $< -o $@\n")
                }));
                self.write("build/Makefile", rules + "-include *.d\n");
            }
            BuildSystem::Script => {
                self.write(
                    "build/build.sh",
                    format!("{compiler} ../{} -o calc\n", sources.join(" ../")),
                );
            }
        }
    }

    pub fn build_program(&self) {
        self.run_shell(match self.build_system {
            BuildSystem::Ninja => "ninja -C build",
            BuildSystem::Make => "make -C build",
            BuildSystem::Script => "cd build && sh build.sh",
        });
    }

    /// Runs `script` in the project. Files written afterwards are newer than its outputs.
    pub fn run_shell(&self, script: &str) {
        self.wait_for_next_timestamp();
        run_checked(
            Command::new("sh")
                .args(["-ec", script])
                .current_dir(&self.root),
        );
        self.wait_for_next_timestamp();
    }

    /// File timestamps have the resolution of a kernel tick.
    pub fn wait_for_next_timestamp(&self) {
        let touch_file = || {
            write_file(self.get_sibling_path("clock"), "tick");
            self.get_sibling_path("clock")
                .metadata()
                .unwrap()
                .modified()
                .unwrap()
        };
        let start = touch_file();
        while touch_file() == start {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }

    pub fn run_tests(&self) {
        self.run(&[], &["-j1"]).success();
    }

    pub fn build_and_test(&self) {
        self.build_program();
        self.run_tests();
    }

    /// Returns the gate's result against `main`, after asserting its exit status.
    #[track_caller]
    pub fn check_gate(&self, flags: &[&str], expected_status: i32) -> Value {
        let args = [&["gate", "--base", "main", "--format", "json"], flags].concat();
        serde_json::from_str(&get_stdout(&self.run_litguard(&args).code(expected_status))).unwrap()
    }

    /// Asserts that the gate lacks data, with `expected` in one of the reasons.
    #[track_caller]
    pub fn assert_incomplete(&self, flags: &[&str], expected: &str) {
        assert_contains(&self.check_gate(flags, 3)["missing"].to_string(), expected);
    }

    /// Changes line 5, which every test executes.
    pub fn edit_covered_line(&self) {
        self.edit("src/main.c", "return value;", "return value + 0;");
    }

    /// Changes line 4, which `small.test` does not execute.
    pub fn edit_uncovered_line(&self) {
        self.edit("src/main.c", "return LIMIT;", "return LIMIT + 0;");
    }

    /// Adds `large.test`, which executes line 4.
    pub fn add_large_test(&self) {
        self.write("test/large.test", "RUN: calc 1 2 3\n");
    }

    pub fn remove_file(&self, path: &str) {
        std::fs::remove_file(self.path(path)).unwrap();
    }
}
