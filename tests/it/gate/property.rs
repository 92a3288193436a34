//! Random sequences of edits, commits, checkouts, builds and runs.
//!
//! Line 4 of the program differs from the base, and runs if a test passes more arguments than
//! `LIMIT + OFFSET`. Each of the three values is in its own file, so the working tree determines
//! what a clean build and run would cover. Set `GATE_SEED_COUNT` for a longer search.

use super::fixture::*;
use crate::support::*;

const STEP_COUNT: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    EditSource,
    EditHeader,
    EditTest,
    Commit,
    Checkout,
    Build,
    Stamp,
    /// Replaces the build directory with an earlier one, as a CI cache does.
    RestoreBuild,
    Run,
}

/// A step occurs in proportion to its number of entries.
const STEPS: [Step; 13] = [
    Step::EditSource,
    Step::EditHeader,
    Step::EditTest,
    Step::Commit,
    Step::Checkout,
    Step::Checkout,
    Step::Build,
    Step::Build,
    Step::Stamp,
    Step::RestoreBuild,
    Step::Run,
    Step::Run,
    Step::Run,
];

struct Simulation {
    project: GateProject,
    random: fastrand::Rng,
    commits: Vec<String>,
    saved_build_count: usize,
    history: Vec<Step>,
}

impl Simulation {
    fn write_source(&self, offset: usize) {
        let source = MAIN
            .replace("> LIMIT", &format!("> LIMIT + {offset}"))
            .replace("return LIMIT;", "return 0;");
        self.project.write("src/main.c", source);
    }

    /// Returns whether a clean build and run of the working tree would execute line 4.
    fn is_line_covered(&self) -> bool {
        let read_digit_after = |path: &str, prefix: &str| {
            let text = read_file(self.project.path(path));
            text.split_once(prefix).unwrap().1[..1]
                .parse::<usize>()
                .unwrap()
        };
        let limit =
            read_digit_after("src/limit.h", "= ") + read_digit_after("src/main.c", "LIMIT + ");
        read_file(self.project.path("test/variable.test"))
            .matches(" x")
            .count()
            > limit
    }

    fn execute_step(&mut self, step: Step) {
        let value = self.random.usize(0..2);
        let project = &self.project;
        project.wait_for_next_timestamp();
        match step {
            Step::EditSource => self.write_source(value),
            Step::EditHeader => {
                project.write("src/limit.h", format!("enum {{ LIMIT = {value} }};\n"))
            }
            Step::EditTest => project.write(
                "test/variable.test",
                format!("RUN: calc{}\n", " x".repeat(value + 1)),
            ),
            Step::Commit => {
                project.run_git(&["add", "src", "test/variable.test"]);
                project.run_git(&["commit", "-q", "--allow-empty", "-m", "Change a value"]);
                self.commits
                    .push(project.run_git(&["rev-parse", "HEAD"]).trim().to_owned());
            }
            Step::Checkout => {
                let commit = self.random.choice(&self.commits).unwrap();
                project.run_git(&["checkout", "-q", "--force", commit]);
            }
            Step::Build => {
                project.build_program();
                project.run_shell(&format!("cp -a build ../build-{}", self.saved_build_count));
                self.saved_build_count += 1;
            }
            Step::Stamp => {
                let status = project
                    .run_litguard(&["stamp", "build"])
                    .get_output()
                    .status;
                assert!(matches!(status.code(), Some(0 | 3)), "{status}");
            }
            Step::RestoreBuild => {
                let index = self.random.usize(0..self.saved_build_count);
                project.run_shell(&format!("rm -r build; cp -a ../build-{index} build"));
            }
            Step::Run => project.run_tests(),
        }
        self.history.push(step);
    }

    fn check_gate(&self, description: &str) {
        let gate = self
            .project
            .run_litguard(&["gate", "--base", "main", "--min-patch", "100"]);
        let output = gate.get_output();
        let expected_status = if self.is_line_covered() { 0 } else { 1 };
        let is_fresh = self.history.ends_with(&[Step::Build, Step::Run]);
        let is_valid = match output.status.code() {
            Some(status) if is_fresh => status == expected_status,
            Some(0) => expected_status == 0,
            status => matches!(status, Some(1 | 3)),
        };
        assert!(
            is_valid,
            "{description}: expected {expected_status} after {:?}: {output:?}",
            self.history
        );
    }
}

fn check_random_sequences(build_system: BuildSystem) {
    let seed_count = std::env::var("GATE_SEED_COUNT").map_or(1, |count| count.parse().unwrap());
    for seed in 0..seed_count {
        let mut simulation = Simulation {
            project: GateProject::new(build_system),
            random: fastrand::Rng::with_seed(seed * 3 + build_system as u64),
            commits: Vec::new(),
            saved_build_count: 0,
            history: Vec::new(),
        };
        for step in [
            Step::EditSource,
            Step::EditHeader,
            Step::EditTest,
            Step::Commit,
            Step::Build,
        ] {
            simulation.execute_step(step);
        }
        let mut steps = vec![Step::Run];
        steps.extend((0..STEP_COUNT).map(|_| simulation.random.choice(STEPS).unwrap()));
        steps.extend([Step::Build, Step::Run]);
        for step in steps {
            simulation.execute_step(step);
            simulation.check_gate(&format!("{build_system:?}, seed {seed}"));
        }
    }
}

#[test]
fn gate_never_passes_uncovered_line_with_ninja() {
    check_random_sequences(BuildSystem::Ninja);
}

#[test]
fn gate_never_passes_uncovered_line_with_depfiles() {
    check_random_sequences(BuildSystem::Make);
}

#[test]
fn gate_never_passes_uncovered_line_without_dependencies() {
    check_random_sequences(BuildSystem::Script);
}
