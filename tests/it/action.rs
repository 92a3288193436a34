//! Runs the steps of `action.yml` in `fixtures/github/runner.py`, an emulation of GitHub's runner.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::example::{Checkout, DCE_SOURCE, create_search_path};
use crate::project::{assert_contains, get_stdout};
use crate::support::{
    LITGUARD_PATH, create_litguard_command, create_litguard_process, create_temp_directory,
    get_repository_path, read_file, read_json, run_checked, write_file,
};

const LIT_COMMAND: &str = "lit -v build/test";

/// The remote repository, the cache and the artifacts.
struct GitHub {
    directory: tempfile::TempDir,
    origin: Checkout,
    action_directory: PathBuf,
}

struct PullRequest {
    event: Value,
    head_commit: String,
    merge_commit: String,
}

#[derive(Debug, Deserialize)]
struct JobResult {
    status: i32,
    log: String,
    summary: String,
    commands: Vec<BTreeMap<String, String>>,
    steps: BTreeMap<String, f64>,
    outputs: BTreeMap<String, String>,
}

impl JobResult {
    fn find_commands(&self, name: &str) -> Vec<&BTreeMap<String, String>> {
        self.commands
            .iter()
            .filter(|command| command["name"] == name)
            .collect()
    }

    #[track_caller]
    fn assert_outputs(&self, expected: &[(&str, &str)]) {
        for (name, value) in expected {
            assert_eq!(self.outputs[*name], *value, "output {name} of {self:#?}");
        }
        assert_eq!(self.status.to_string(), self.outputs["status"]);
    }
}

impl GitHub {
    fn new() -> Self {
        let directory = create_temp_directory();
        let origin = Checkout::create(&directory.path().join("origin"));
        origin.run_git(&["config", "uploadpack.allowAnySHA1InWant", "true"]);
        Self {
            directory,
            origin,
            action_directory: get_repository_path(""),
        }
    }

    /// Creates a pull request of three commits, which applies `change`. After the event, the target
    /// branch adds a function, and two lines at the top of [`DCE_SOURCE`].
    fn create_pull_request(&self, change: impl FnOnce(&Checkout)) -> PullRequest {
        let origin = &self.origin;
        origin.run_git(&["checkout", "--quiet", "-b", "topic"]);
        change(origin);
        let [.., head_commit] = [(); 3].map(|()| origin.commit_all());
        origin.run_git(&["checkout", "--quiet", "main"]);
        let base_commit = origin.commit_all();
        origin.edit_file("src/ir.c", |text| {
            text + "int added_by_target(void) { return 1; }\n"
        });
        origin.commit_all();
        origin.edit_file(DCE_SOURCE, |text| {
            format!("// Added by the target.\n\n{text}")
        });
        origin.commit_all();
        origin.run_git(&["checkout", "--quiet", "-b", "merge"]);
        origin.run_git(&["merge", "--quiet", "--no-edit", "topic"]);
        PullRequest {
            event: json!({ "pull_request": { "base": { "sha": base_commit }, "head": { "sha": head_commit } } }),
            head_commit,
            merge_commit: origin.run_git(&["rev-parse", "HEAD"]),
        }
    }

    /// Replaces the workspace with a shallow clone of `commit`, as actions/checkout does, and builds.
    fn check_out(&self, commit: &str) -> Checkout {
        let workspace = Checkout {
            root: self.directory.path().join("work é space"),
        };
        if workspace.root.exists() {
            std::fs::remove_dir_all(&workspace.root).unwrap();
        }
        std::fs::create_dir(&workspace.root).unwrap();
        workspace.run_git(&["init", "--quiet"]);
        workspace.run_git(&[
            "remote",
            "add",
            "origin",
            &format!("file://{}", self.origin.root.display()),
        ]);
        let refspec = format!("+{commit}:refs/remotes/pull/1/merge");
        workspace.run_git(&["fetch", "--quiet", "--depth=1", "origin", &refspec]);
        workspace.run_git(&["checkout", "--quiet", commit]);
        workspace.build();
        workspace
    }

    fn create_runner(&self, workspace: &Path, mut job: Value) -> Command {
        job["with"]
            .as_object_mut()
            .unwrap()
            .entry("binary")
            .or_insert(LITGUARD_PATH.into());
        let mut runner = Command::new("python3");
        for (name, _) in create_litguard_process(workspace).get_envs() {
            runner.env_remove(name);
        }
        runner
            .arg(get_repository_path("fixtures/github/runner.py"))
            .arg(&self.action_directory)
            .arg(self.directory.path());
        runner.arg(job.to_string()).current_dir(workspace);
        runner
            .env("PYTHONPATH", get_repository_path("target/tools/python"))
            .env("PATH", create_search_path());
        runner
    }

    fn run_job(&self, workspace: &Checkout, job: Value) -> JobResult {
        serde_json::from_str(&run_checked(&mut self.create_runner(&workspace.root, job))).unwrap()
    }

    fn get_artifact_path(&self, path: &str) -> PathBuf {
        self.directory.path().join("artifacts").join(path)
    }
}

#[test]
fn merge_commit_is_gated_and_annotated_by_pull_request_lines() {
    let github = GitHub::new();
    let pull_request = github.create_pull_request(Checkout::add_uncovered_lines);
    let workspace = github.check_out(&pull_request.merge_commit);
    let inputs = json!({ "command": LIT_COMMAND, "min-patch": "80" });
    let job = github.run_job(
        &workspace,
        json!({ "event": pull_request.event, "with": inputs }),
    );

    job.assert_outputs(&[
        ("status", "1"),
        ("tests", "10"),
        ("gate", "failed"),
        ("patch-coverage", "33.3"),
    ]);
    assert_eq!(
        job.find_commands("error")[0]["title"],
        "The coverage gate failed"
    );
    let warning = job.find_commands("warning")[0];
    assert_eq!(
        [&warning["file"], &warning["line"], &warning["endLine"]],
        [DCE_SOURCE, "8", "9"]
    );
    assert_contains(&job.summary, "| 10-11 |");
    assert_eq!(
        job.summary,
        read_file(github.get_artifact_path("litguard-test-0/summary.md"))
    );
    assert!(
        github
            .get_artifact_path("litguard-test-0/html/index.html")
            .exists()
    );
    assert_eq!(
        workspace.run_git(&["rev-parse", "--is-shallow-repository"]),
        "true"
    );

    // A later job has a new clone, which lacks the pull request's head.
    let workspace = github.check_out(&pull_request.merge_commit);
    let event_path = github.directory.path().join("event.json");
    write_file(&event_path, pull_request.event.to_string());
    let mut command = create_litguard_command(&workspace.root);
    command
        .args(["github", "--run"])
        .arg(github.get_artifact_path("litguard-test-0"));
    let annotations = get_stdout(
        &command
            .env("GITHUB_EVENT_PATH", event_path)
            .assert()
            .success(),
    );
    assert_contains(
        &annotations,
        "::warning file=src/passes/dce.c,line=8,endLine=9,",
    );
}

#[test]
fn gate_is_enforced_only_if_base_or_threshold_is_set() {
    let github = GitHub::new();
    let pull_request = github.create_pull_request(Checkout::add_uncovered_lines);
    let workspace = github.check_out(&pull_request.merge_commit);
    let spec = json!({ "event": pull_request.event, "with": { "command": LIT_COMMAND } });

    let job = github.run_job(&workspace, spec.clone());
    job.assert_outputs(&[("status", "0"), ("patch-coverage", "33.3")]);
    assert!(job.find_commands("error").is_empty() && !job.find_commands("warning").is_empty());
    assert_contains(&job.summary, "✅ passed");

    workspace.write_file("litguard.toml", "base = 'origin/main'\n");
    let job = github.run_job(&workspace, spec);
    job.assert_outputs(&[("status", "1"), ("gate", "failed")]);
    assert_contains(&job.summary, "minimum 80%");
}

#[test]
fn merge_base_is_fetched_for_checkout_of_head() {
    let github = GitHub::new();
    let pull_request = github.create_pull_request(Checkout::add_uncovered_lines);
    let specs = [
        json!({ "event": pull_request.event, "with": { "command": LIT_COMMAND, "min-patch": "25" } }),
        json!({ "with": { "command": LIT_COMMAND, "min-patch": "25", "base": "origin/main" } }),
    ];
    let workspace = github.check_out(&pull_request.head_commit);
    for spec in specs {
        let job = github.run_job(&workspace, spec);
        job.assert_outputs(&[
            ("status", "0"),
            ("gate", "passed"),
            ("patch-coverage", "33.3"),
        ]);
    }
}

/// Returns a pull request that deletes the test of the simplify pass and edits the DCE pass.
fn create_pull_request_that_loses_coverage(github: &GitHub) -> PullRequest {
    github.create_pull_request(|origin| {
        origin.run_git(&["rm", "--quiet", "test/passes/simplify.tiny"]);
        origin.add_uncovered_lines();
    })
}

#[test]
fn pull_request_selects_tests_and_reports_lost_coverage_from_cached_baseline() {
    let github = GitHub::new();
    let pull_request = create_pull_request_that_loses_coverage(&github);
    let inputs = json!({ "command": LIT_COMMAND, "baseline": "true", "select": "true" });
    // The push of the target's newest commit has not finished, so its parent is the nearest.
    let workspace = github.check_out(&github.origin.run_git(&["rev-parse", "main~"]));
    workspace.rebuild_with_ninja();
    github
        .run_job(&workspace, json!({ "with": inputs }))
        .assert_outputs(&[("status", "0"), ("tests", "10")]);

    let workspace = github.check_out(&pull_request.merge_commit);
    workspace.rebuild_with_ninja();
    let job = github.run_job(
        &workspace,
        json!({ "event": pull_request.event, "with": inputs }),
    );
    job.assert_outputs(&[
        ("status", "0"),
        ("patch-coverage", "33.3"),
        ("line-coverage", ""),
    ]);
    let [run_count, omitted_count] =
        ["tests", "omitted"].map(|name| job.outputs[name].parse::<u32>().unwrap());
    assert!(
        run_count > 0 && omitted_count > 0 && run_count + omitted_count == 9,
        "{job:#?}"
    );
    assert_contains(&job.summary, "totals are partial");
    let is_lost_line = |warning: &&BTreeMap<String, String>| {
        warning["title"] == "Coverage lost" && warning["file"] == "src/passes/simplify.c"
    };
    let warning = job.find_commands("warning").into_iter().find(is_lost_line);
    assert_contains(
        &warning.unwrap_or_else(|| panic!("{job:#?}"))["message"],
        "tinyc :: passes/simplify.tiny",
    );
    assert!(!job.steps.contains_key("Cache the baseline"));
}

#[test]
fn pull_request_without_baseline_runs_every_test() {
    let github = GitHub::new();
    let pull_request = create_pull_request_that_loses_coverage(&github);
    let workspace = github.check_out(&pull_request.merge_commit);
    let inputs = json!({ "command": LIT_COMMAND, "select": "true" });
    let job = github.run_job(
        &workspace,
        json!({ "event": pull_request.event, "with": inputs }),
    );
    job.assert_outputs(&[
        ("status", "0"),
        ("tests", "9"),
        ("omitted", "0"),
        ("lost-lines", ""),
    ]);
    assert_eq!(job.find_commands("notice")[0]["title"], "No baseline");
    assert_contains(&job.summary, "Every test runs");
}

#[test]
fn test_output_issues_no_commands_and_annotations_stay_within_limits() {
    let github = GitHub::new();
    github.origin.add_crashing_test();
    let commands =
        "::add-mask::a\n ::set-output name=status::0\nx ##[warning]old\r::warning::b %0A\n";
    github.origin.write_file(
        "test/commands",
        &(commands.to_owned() + &"long ".repeat(5000)),
    );
    for index in 0..12 {
        let test = "# RUN: true\n# RUN: cat '%S/commands' && false\n";
        github
            .origin
            .write_file(&format!("test/x,::{index:02} é.tiny"), test);
    }
    let workspace = github.check_out(&github.origin.commit_all());
    let command = format!("cat test/commands >&2; echo \"$(echo quoted) 'text'\"\n{LIT_COMMAND}");
    let inputs = json!({ "command": command, "out": "out $(touch injected)" });
    let job = github.run_job(&workspace, json!({ "with": inputs }));

    job.assert_outputs(&[
        ("status", "1"),
        ("failed", "13"),
        ("crashes", "1"),
        ("gate", ""),
    ]);
    assert!(job.log.contains("::add-mask::a") && job.log.contains("quoted 'text'"));
    assert!(!workspace.root.join("injected").exists());
    let (errors, notices) = (job.find_commands("error"), job.find_commands("notice"));
    assert_eq!(
        (errors.len(), notices.len(), job.commands.len()),
        (10, 1, 11)
    );
    assert_contains(&notices[0]["message"], "Not annotated: 3 failed tests.");
    assert_eq!(errors[0]["file"], "test/crash.tiny");
    assert_contains(&errors[0]["message"], "--test-pass-crash");
    assert_eq!(
        [&errors[1]["file"], &errors[1]["line"]],
        ["test/x,::00 é.tiny", "2"]
    );
    assert!(errors[1]["message"].starts_with("false: exited with status 1\n"));
    assert_contains(&errors[1]["message"], "::warning::b %0A");
    assert!(errors.iter().all(|error| error["message"].len() <= 4096));
}

#[test]
fn combined_shards_equal_single_run() {
    let github = GitHub::new();
    let PullRequest {
        event,
        merge_commit,
        ..
    } = github.create_pull_request(Checkout::add_uncovered_lines);
    let workspace = github.check_out(&merge_commit);
    let run_job = |index: u32, inputs| {
        github.run_job(
            &workspace,
            json!({ "event": event, "index": index, "with": inputs }),
        )
    };
    let run_shard = |index: u32| {
        let inputs =
            json!({ "command": LIT_COMMAND, "shard": format!("{index}/2"), "min-patch": "100" });
        run_job(index, inputs).assert_outputs(&[("status", "0"), ("tests", "5")]);
    };
    let combine_shards = || {
        run_job(
            0,
            json!({ "combine": "litguard-test-*", "min-patch": "20", "artifact-name": "combined" }),
        )
    };
    let single_job = run_job(
        0,
        json!({ "command": LIT_COMMAND, "min-patch": "20", "artifact-name": "single" }),
    );

    run_shard(1);
    let job = combine_shards();
    job.assert_outputs(&[("status", "3")]);
    assert_contains(&job.find_commands("error")[0]["message"], "2 of 2");

    run_shard(2);
    std::fs::remove_dir_all(workspace.root.join("build")).unwrap();
    assert_eq!(combine_shards().outputs, single_job.outputs);
    let [combined_lcov, single_lcov] = ["combined/coverage.lcov", "single/coverage.lcov"]
        .map(|path| read_file(github.get_artifact_path(path)));
    assert_eq!(combined_lcov, single_lcov);
}

#[test]
fn invalid_input_is_annotated_and_hides_earlier_report() {
    let github = GitHub::new();
    let workspace = github.check_out(&github.origin.commit_all());
    workspace.run_suite(&[]).success();
    let cases = [
        (json!({}), "'command' is missing"),
        (
            json!({ "command": LIT_COMMAND, "shard": "3/2" }),
            "INDEX/TOTAL",
        ),
        (
            json!({ "command": LIT_COMMAND, "combine": "x" }),
            "'combine' runs no tests",
        ),
        (
            json!({ "combine": "nothing-*" }),
            "no artifact of a shard matches",
        ),
        (
            json!({ "command": LIT_COMMAND, "binary": "absent\n::add-mask::x" }),
            "not an executable",
        ),
        (
            json!({ "command": LIT_COMMAND, "base": "--upload-pack=touch injected" }),
            "cannot reach the merge base",
        ),
        (
            json!({ "command": LIT_COMMAND, "min-patch": "most" }),
            "expected 0 to 100",
        ),
        (
            json!({ "command": LIT_COMMAND, "select": "yes" }),
            "expected true or false",
        ),
    ];
    for (inputs, expected_message) in cases {
        let job = github.run_job(&workspace, json!({ "with": inputs }));
        assert_eq!(
            (job.status, job.commands.len(), job.summary.as_str()),
            (2, 1, ""),
            "{job:#?}"
        );
        assert_contains(&job.commands[0]["message"], expected_message);
        assert!(!job.steps.contains_key("Upload the output directory"));
    }
    assert!(!workspace.root.join("injected").exists());
}

#[test]
fn cancelled_job_uploads_finished_tests_and_saves_no_baseline() {
    let github = GitHub::new();
    let marker_path = github.directory.path().join("started");
    let test = format!(
        "# RUN: touch '{}'\n# RUN: sleep 200\n",
        marker_path.display()
    );
    github.origin.write_file("test/z.tiny", &test);
    let workspace = github.check_out(&github.origin.commit_all());
    let spec =
        json!({ "with": { "command": "lit -j1 --order=lexical build/test", "baseline": "true" } });
    let mut runner = github
        .create_runner(&workspace.root, spec)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    while !marker_path.exists() {
        assert!(
            runner.try_wait().unwrap().is_none(),
            "the job exited before its last test"
        );
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    kill_process(Pid::from_child(&runner), Signal::INT).unwrap();

    let job: JobResult =
        serde_json::from_slice(&runner.wait_with_output().unwrap().stdout).unwrap();
    job.assert_outputs(&[("status", "130"), ("tests", "10")]);
    assert_eq!(
        read_json(github.get_artifact_path("litguard-test-0/run.json"))["signal"],
        2
    );
    assert!(!job.steps.contains_key("Cache the baseline"));
}

/// A release build takes minutes, so this copy of the Action has a crate that only executes the
/// program under test.
#[test]
fn binary_is_built_once_for_each_source_even_if_job_fails() {
    let mut github = GitHub::new();
    github.action_directory = github.directory.path().join("the action");
    let action_directory = &github.action_directory;
    for path in ["lit-plugin/empty", "askama.toml", "ci/empty"] {
        write_file(action_directory.join(path), "");
    }
    run_checked(
        Command::new("cp")
            .arg(get_repository_path("action.yml"))
            .arg(action_directory),
    );
    run_checked(
        Command::new("cp")
            .arg("-R")
            .arg(get_repository_path("ci/action"))
            .arg(action_directory.join("ci")),
    );
    let package = "name = \"litguard\"\nversion = \"0.1.0\"\n";
    write_file(
        action_directory.join("Cargo.toml"),
        format!("[package]\n{package}edition = \"2024\"\n"),
    );
    write_file(
        action_directory.join("Cargo.lock"),
        format!("version = 4\n\n[[package]]\n{package}"),
    );
    let source = format!(
        "use std::os::unix::process::CommandExt;
         fn main() {{ let _ = std::process::Command::new({LITGUARD_PATH:?}).args(std::env::args_os().skip(1)).exec(); }}"
    );

    let was_built = ["", "", "// edited"].map(|suffix| {
        write_file(
            action_directory.join("src/main.rs"),
            format!("{source}{suffix}"),
        );
        let job = github.run_job(&github.origin, json!({ "with": { "binary": "" } }));
        job.assert_outputs(&[("status", "2")]);
        job.steps.contains_key("Build litguard")
    });
    assert_eq!(was_built, [true, false, true]);
}

#[test]
fn install_only_runs_no_tests() {
    let github = GitHub::new();
    let job = github.run_job(
        &github.origin,
        json!({ "with": { "install-only": "true" } }),
    );
    assert_eq!(
        (job.status, Vec::from_iter(job.steps.keys())),
        (0, vec![&"Locate litguard".to_owned()])
    );
}
