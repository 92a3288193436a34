//! Fault injection around a run: each fault must give a message, the right exit status, and no
//! leaked process or file.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::project::*;
use crate::support::*;

/// The profiles of the current test, for a script that runs with `--keep-raw` or without the
/// process monitor.
const PROFILE_GLOB: &str = "\"${LLVM_PROFILE_FILE%%/%p*}\"/*/*";

fn wait_until(description: &str, condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_mins(2);
    while !condition() {
        assert!(
            Instant::now() < deadline,
            "timed out waiting until {description}"
        );
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Returns the fields of `/proc/PID/stat` after the command name: the state, the parent's pid, ...
fn read_process_status(pid: &str) -> Option<Vec<String>> {
    let status = std::fs::read_to_string(format!("/proc/{}/stat", pid.trim())).ok()?;
    Some(
        status
            .rsplit(')')
            .next()?
            .split_whitespace()
            .map(String::from)
            .collect(),
    )
}

fn is_alive(pid: &str) -> bool {
    read_process_status(pid).is_some_and(|fields| fields[0] != "Z")
}

fn send_signal(signal: &str, pid: impl ToString) {
    run_checked(Command::new("bash").args(["-c", "kill -s $0 $1", signal, pid.to_string().trim()]));
}

/// Returns `field` of each element of the array `key` in `run.json`.
fn list_manifest_fields(project: &Project, key: &str, field: &str) -> Vec<String> {
    let manifest = project.read_manifest();
    let elements = manifest[key].as_array().unwrap();
    elements
        .iter()
        .map(|element| element[field].as_str().unwrap().into())
        .collect()
}

/// A run whose last test hangs. The output directory contains an earlier, successful run.
struct HangingRun {
    project: Project,
    litguard: Child,
    temp_directory: PathBuf,
}

impl HangingRun {
    fn start() -> Self {
        let project = Project::new();
        project.run(&[], &[]).success();
        project.write_script(
            "build/hang",
            "cd ../build; echo $PPID > worker; echo $$ > pid.new; mv pid.new pid; exec sleep 600",
        );
        project.write("test/hang.test", "RUN: hang\n");
        let temp_directory = project.get_sibling_path("tmp");
        std::fs::create_dir(&temp_directory).unwrap();
        let litguard = create_litguard_process(&project.root)
            .args([
                "run",
                "--",
                &get_lit_path(),
                "-j1",
                "--order=lexical",
                "test",
            ])
            .env("TMPDIR", &temp_directory)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        wait_until("the test starts", || project.path("build/pid").exists());
        Self {
            project,
            litguard,
            temp_directory,
        }
    }

    fn read_worker_pid(&self) -> String {
        read_file(self.project.path("build/worker"))
    }

    /// Returns litguard's exit status, after all processes and temporary files are gone.
    fn wait_for_cleanup(&mut self) -> Option<i32> {
        let status = self.litguard.wait().unwrap();
        for pid in [
            read_file(self.project.path("build/pid")),
            self.read_worker_pid(),
        ] {
            wait_until("the processes terminate", || !is_alive(&pid));
        }
        wait_until("the profiles are deleted", || {
            list_files(&self.temp_directory, "litguard-*").is_empty()
        });
        status.code()
    }

    fn list_verdicts(&self) -> Vec<String> {
        list_manifest_fields(&self.project, "tests", "verdict")
    }
}

#[test]
fn signal_terminates_the_tests_and_reports_the_finished_ones() {
    for (signal, expected_status) in [("INT", 130), ("TERM", 143)] {
        let mut run = HangingRun::start();
        send_signal(signal, run.litguard.id());
        assert_eq!(run.wait_for_cleanup(), Some(expected_status));
        assert_eq!(run.list_verdicts(), ["PASS", "PASS", "SKIPPED"]);
        assert_contains(
            &run.project.read_output_file("coverage.lcov"),
            "FNDA:2,main",
        );
        assert!(run.project.path("litguard-out/coverage.profdata").exists());
        run.project
            .run_litguard(&["gate", "--base", "main"])
            .code(3);
    }
}

#[test]
fn killed_worker_fails_its_test_instead_of_blocking_lit() {
    let mut run = HangingRun::start();
    send_signal("KILL", run.read_worker_pid());
    assert_eq!(run.wait_for_cleanup(), Some(1));
    assert_eq!(run.list_verdicts(), ["PASS", "PASS", "UNRESOLVED"]);
    assert_contains(&run.project.read_output_file("summary.md"), "was killed");
}

#[test]
fn killed_lit_leaves_an_incomplete_run() {
    let mut run = HangingRun::start();
    let lit_pid = &read_process_status(&run.read_worker_pid()).unwrap()[1];
    send_signal("KILL", lit_pid);
    assert_eq!(run.wait_for_cleanup(), Some(3));
    assert_contains(
        &run.project.read_output_file("summary.md"),
        "1 of its 3 tests",
    );
}

#[test]
fn concurrent_run_into_the_same_directory_is_refused() {
    let mut run = HangingRun::start();
    let second_run = run.project.run(&[], &[]);
    send_signal("TERM", run.litguard.id());
    run.wait_for_cleanup();
    assert_contains(&get_stderr(&second_run.code(2)), "another litguard");
}

#[test]
fn killed_litguard_keeps_the_previous_run() {
    let mut run = HangingRun::start();
    send_signal("KILL", run.litguard.id());
    assert_eq!(run.wait_for_cleanup(), None);
    assert_eq!(run.list_verdicts(), ["PASS", "PASS"]);
    run.project.run(&[], &["--filter=add"]).success();
    assert!(!run.project.path("litguard-out/.litguard-staging").exists());
}

#[test]
fn full_disk_exits_with_3_and_keeps_the_reports_that_fit() {
    let project = Project::new();
    // The command is part of run.json, which this makes too large.
    let padding = format!("-Dpadding={}", "x".repeat(30_000));
    // A file size limit fails a write as a full disk does, and needs no mount.
    let script = "trap '' XFSZ; ulimit -f 24; exec \"$@\"";
    let output = Command::new("bash")
        .args([
            "-c",
            script,
            "-",
            LITGUARD_PATH,
            "run",
            "--",
            &get_lit_path(),
            &padding,
            "test",
        ])
        .current_dir(&project.root)
        .output()
        .unwrap();
    assert_contains(&String::from_utf8_lossy(&output.stderr), "cannot write");
    assert_eq!(output.status.code(), Some(3));
    assert_contains(&project.read_output_file("junit.xml"), "add.test");
    project.run(&[], &[]).success();
}

#[test]
fn profile_truncated_by_a_timeout_is_quarantined() {
    let project = Project::new();
    let script = format!("calc add 1 1; truncate -s 200 {PROFILE_GLOB}; exec sleep 600");
    project.write_script("build/interrupted", &script);
    project.write("test/interrupted.test", "RUN: interrupted\n");
    project.run(&["--keep-raw"], &["--timeout=3"]).code(1);
    assert_eq!(
        list_manifest_fields(&project, "lost", "kind"),
        ["damaged", "timeout"]
    );
    assert_contains(&project.read_output_file("coverage.lcov"), "FNDA:2,main");
}

#[test]
fn daemon_is_awaited_or_else_terminated_and_listed() {
    let project = Project::new();
    project.write_script(
        "build/daemon",
        "(sleep $1; calc divide 1 0) > /dev/null 2>&1 & echo $! > ../build/daemon-$1",
    );
    project.write("test/late.test", "RUN: daemon 1\n");
    project.write("test/never.test", "RUN: daemon 600\n");
    project.run(&[], &[]).success();
    assert_eq!(
        project.list_covering_tests("src/calc.c:14"),
        ["calc :: late.test"]
    );
    assert_eq!(list_manifest_fields(&project, "lost", "kind"), ["daemon"]);
    assert!(!is_alive(&read_file(project.path("build/daemon-600"))));
}

#[test]
fn exited_daemon_is_reaped_while_its_test_runs() {
    let project = Project::empty();
    project.write_script(
        "build/await-daemon",
        "pid=$(sleep 0.1 > /dev/null & echo $!)\n\
         for i in {1..500}; do kill -0 $pid || exit 0; sleep 0.02; done; exit 1",
    );
    project.write("test/daemon.test", "RUN: await-daemon\n");
    project.run(&[], &[]).success();
}

#[test]
fn binary_rebuilt_during_the_run_makes_it_incomplete() {
    let project = Project::new();
    project.edit("src/calc.c", "  return a + b;", "  return a ? a + b : b;");
    project.build(&["-o", "build/next"]);
    project.write(
        "test/b-rebuild.test",
        "RUN: calc add 1 1 && mv ../build/next ../build/calc\n",
    );
    let messages = get_stderr(&project.run(&[], &["-j1", "--order=lexical"]).code(3));
    assert_contains(&messages, "rebuilt during the run");
}

#[test]
fn read_only_source_tree_is_not_modified() {
    let project = Project::new();
    let roots = format!(
        "config.test_exec_root = {:?}\nconfig.test_source_root = os.path.dirname(__file__)\n",
        project.get_sibling_path("exec")
    );
    project.edit("test/lit.cfg", "binaries =", &format!("{roots}binaries ="));
    project.commit();
    project.build(&[]);
    // Permissions do not restrict root, so the modification times are compared as well.
    let list_files = || {
        let expression = ["-name", ".git", "-prune", "-o", "-printf", "%p %T@\n"];
        run_checked(Command::new("find").arg(&project.root).args(expression))
    };
    run_checked(Command::new("chmod").args(["-R", "a-w"]).arg(&project.root));
    let files_before = list_files();
    let output_directory = project.get_sibling_path("out");
    let result = project.run(
        &[
            "--base",
            "main",
            "--out",
            output_directory.to_str().unwrap(),
        ],
        &[],
    );
    let files_after = list_files();
    run_checked(Command::new("chmod").args(["-R", "u+w"]).arg(&project.root));
    result.success();
    assert_eq!(files_after, files_before);
}

#[test]
fn gigabyte_of_test_output_gives_small_reports() {
    let project = Project::empty();
    project.write(
        "test/verbose.test",
        "RUN: head -c 1000000000 /dev/zero && echo the end && false\n",
    );
    project.run(&[], &["-Dbash=1"]).code(1);
    assert_contains(&project.read_output_file("junit.xml"), "the end");
    for name in ["junit.xml", "run.json", "summary.md"] {
        assert!(project.read_output_file(name).len() < 500_000, "{name}");
    }
}

#[test]
fn failed_final_merge_keeps_the_verdicts_and_the_profiles() {
    let project = Project::new();
    for (script, expected_message) in [
        ("kill -SEGV $$", "SIGSEGV"),
        ("[ $1 = --version ] || exec sleep 600", "timed out"),
    ] {
        // Its version is unknown, so litguard leaves the merge to it.
        let tool = project.write_script("build/broken", script);
        let result = create_litguard_command(&project.root)
            .args([
                "run",
                "--llvm-profdata",
                &tool,
                "--",
                &get_lit_path(),
                "test",
            ])
            .env("LITGUARD_TOOL_TIMEOUT", "0.5")
            .assert();
        assert_contains(&get_stderr(&result.code(3)), expected_message);
        assert_eq!(
            list_manifest_fields(&project, "tests", "verdict"),
            ["PASS", "PASS"]
        );
        assert_eq!(
            list_files(&project.path("litguard-out"), "unmerged/*.profdata").len(),
            1
        );
        assert!(!project.path("litguard-out/coverage.profdata").exists());
    }
}

#[test]
fn slow_collection_bounds_the_profiles_on_disk() {
    let project = Project::new();
    // An unknown raw version makes the collection of each profile wait for this llvm-profdata.
    let slow_tool = project.write_script(
        "build/slow",
        "sleep 0.1; echo 'version mismatch' >&2; exit 1",
    );
    project.write_script(
        "build/count-profiles",
        &format!(
            "calc add 1 1\n\
             for f in {PROFILE_GLOB}; do printf c | dd of=\"$f\" bs=1 seek=8 conv=notrunc status=none; done\n\
             find \"${{LLVM_PROFILE_FILE%/*/*/%p/*}}\" -name '*.profraw' | wc -l >> ../build/counts"
        ),
    );
    for index in 0..12 {
        project.write(&format!("test/count-{index}.test"), "RUN: count-profiles\n");
    }
    create_litguard_command(&project.root)
        .args([
            "run",
            "--llvm-profdata",
            &slow_tool,
            "--",
            &get_lit_path(),
            "-j2",
            "test",
        ])
        .env("LITGUARD_PROCESS_MONITOR", "false")
        .assert()
        .code(3);
    let counts = read_file(project.path("build/counts"));
    let peak_count = counts
        .lines()
        .map(|count| count.parse::<u32>().unwrap())
        .max()
        .unwrap();
    assert!(
        (1..=4).contains(&peak_count),
        "{peak_count} profiles were on disk"
    );
}

#[test]
fn corrupt_index_gives_the_right_answer_or_exits_with_3() {
    let project = Project::new();
    project.run(&[], &[]).success();
    let index_path = project.path("litguard-out/index/coverage.idx");
    let original = std::fs::read(&index_path).unwrap();
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..40 {
        let mut bytes = original.clone();
        let offset = random.usize(16..original.len());
        if random.bool() {
            bytes.truncate(offset);
        } else {
            bytes[offset] ^= 0x55;
        }
        write_file(&index_path, bytes);
        let result = project.run_litguard(&["who", "src/calc.c:9"]);
        if get_stdout(&result) != "calc :: add.test\n" {
            result.code(3);
        }
    }
}

#[test]
fn newer_format_asks_for_an_upgrade() {
    let project = Project::new();
    project.run(&[], &[]).success();
    let index_path = project.path("litguard-out/index/coverage.idx");
    let mut index = std::fs::read(&index_path).unwrap();
    // The format version follows the 12 bytes of the magic.
    index[12] = 99;
    write_file(&index_path, index);
    assert_contains(
        &get_stderr(&project.run_litguard(&["who", "src/calc.c:9"]).code(2)),
        "upgrade litguard",
    );
    let manifest = project
        .read_output_file("run.json")
        .replace("\"format\": 1", "\"format\": 99");
    project.write("litguard-out/run.json", manifest);
    assert_contains(
        &get_stderr(&project.run_litguard(&["report"]).code(2)),
        "upgrade litguard",
    );
}

#[test]
fn run_replaces_a_corrupt_output_directory() {
    let project = Project::new();
    project.run(&[], &[]).success();
    project.write(
        "litguard-out/run.json",
        &project.read_output_file("run.json")[..100],
    );
    project.run(&[], &[]).success();
}
