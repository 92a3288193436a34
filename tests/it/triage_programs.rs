//! `litguard triage` on programs without a driver: sanitizers, intermittent crashes, the user's
//! files and secrets.

use std::process::Command;

use serde_json::json;

use crate::project::list_files;
use crate::support::read_file;
use crate::triage_support::{TriageFixture, get_reproducer_status, run_copied_reproducer};

const USE_AFTER_FREE: &str = "char *p = malloc(4); free(p);\nreturn p[argc];";
const NO_PASS: &str = "no pass is named";

#[test]
fn address_sanitizer_report_has_same_key_from_output_and_file() {
    let fixture = TriageFixture::new();
    let program = fixture.build_program("freed", &["-fsanitize=address"], USE_AFTER_FREE);
    let run = fixture.run_triage(&["parse"], &[&program]).assert_ok();
    assert_eq!(run.get_key(), "sanitizer|asan heap-use-after-free|main|1");
    assert!(
        run.get_text("/crash/sanitizer/frames/0/source")
            .contains("freed.c:6")
    );
    assert!(run.read_file("sanitizer.log").contains("freed.c:6"));

    let output = Command::new(fixture.path().join("freed"))
        .env("ASAN_OPTIONS", "color=always")
        .output();
    fixture.write_file(
        "asan.log",
        String::from_utf8_lossy(&output.unwrap().stderr).replace('\n', "\r\n"),
    );
    let request = json!({"action": "parse", "sanitizer": {"mode": "asan", "reportPath": "asan.log", "maxFrames": 1}});
    let parsed = fixture.send_request(request).assert_ok();
    assert_eq!(parsed.get_key(), run.get_key());
    assert_eq!(
        parsed.result["crash"]["sanitizer"]["frames"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn reproducer_includes_suppression_file() {
    let fixture = TriageFixture::new();
    let program = fixture.build_program("freed", &["-fsanitize=address"], USE_AFTER_FREE);
    fixture.write_file("asan.supp", "interceptor_via_fun:known_function\n");
    let run = fixture
        .run_triage(
            &["parse"],
            &["ASAN_OPTIONS=suppressions=asan.supp", &program],
        )
        .assert_ok();
    let stderr = run_copied_reproducer(&run.output_directory).stderr;
    assert!(String::from_utf8_lossy(&stderr).contains("heap-use-after-free"));
}

#[test]
fn undefined_behavior_is_crash_despite_status_0() {
    let fixture = TriageFixture::new();
    let body = "volatile int x = 2147483647;\nx += argc; return 0;";
    let program = fixture.build_program("wraps", &["-fsanitize=undefined"], body);
    let run = fixture.run_triage(&["parse"], &[&program]).assert_ok();
    assert_eq!(
        run.get_key(),
        "sanitizer|ubsan signed integer overflow|main|0"
    );
    assert!(
        run.get_text("/crash/sanitizer/location")
            .contains("wraps.c:6")
    );
}

#[test]
fn crashes_without_trace_have_distinct_keys() {
    let fixture = TriageFixture::new();
    let body = "assert(argc != 2); assert(argc != 3);\nreturn main(argc, argv) + 1;";
    let program = fixture.build_program("plain", &[], body);
    let get_key = |args: &[&str]| {
        fixture
            .run_triage(&["parse"], &[&[&*program], args].concat())
            .assert_ok()
            .get_key()
    };
    assert_eq!(get_key(&["a"]), "assertion|plain.c: argc != 2|plain|134");
    assert_eq!(
        get_key(&["a", "b"]),
        "assertion|plain.c: argc != 3|plain|134"
    );
    assert_eq!(get_key(&[]), "signal|SIGSEGV|plain|139");
}

#[test]
fn standard_input_is_reduced_as_text() {
    let fixture = TriageFixture::new();
    let tool = fixture.write_script("tool", "grep -q bad && kill -ABRT $$");
    let run = fixture.run_command(
        fixture
            .create_command(&[], &[&tool])
            .write_stdin("one\nbad\ntwo\n"),
    );
    assert_eq!(run.read_file("minimized.txt").trim(), "bad");
    assert_eq!(
        get_reproducer_status(&run.assert_partial(NO_PASS).output_directory),
        134
    );
}

#[test]
fn command_without_input_is_partial() {
    let fixture = TriageFixture::new();
    let tool = fixture.write_script("tool", "kill -SEGV $$");
    fixture
        .run_triage(&[], &[&tool])
        .assert_partial(NO_PASS)
        .assert_partial("nothing is reduced");
}

#[test]
fn intermittent_crash_is_reduced_with_its_rate() {
    let fixture = TriageFixture::new();
    let body = r#"grep -q bad "$1" || exit 0; echo >>"$HERE/runs"; (( $(wc -l <"$HERE/runs") % 3 == 2 )) || kill -SEGV $$"#;
    fixture.write_file("a.txt", "one\ntwo\nbad\nthree\n");
    let run = fixture
        .run_triage(
            &["reduce", "-j1"],
            &[&fixture.write_script("tool", body), "a.txt"],
        )
        .assert_ok();
    assert_eq!(run.read_file("minimized.txt").trim(), "bad");
    assert_eq!(run.result["crash"]["stable"], false);
    assert!((0.6..=0.7).contains(&run.result["crash"]["rate"].as_f64().unwrap()));
}

#[test]
fn use_after_free_is_stabilized_by_heap_perturbation() {
    let fixture = TriageFixture::new();
    let body = "char **p = calloc(512, 8); p[300] = argv[0]; void *guard = malloc(8); free(p);\nreturn !*p[300];";
    let program = fixture.build_program("stale", &[], body);
    let run = fixture.run_triage(&["parse"], &[&program]).assert_ok();
    assert!(
        run.read_file("reproducer.txt")
            .starts_with("MALLOC_PERTURB_=")
    );
    assert_eq!(get_reproducer_status(&run.output_directory), 139);
}

#[test]
fn tool_modifies_no_file_that_its_arguments_name() {
    let fixture = TriageFixture::new();
    let names = [
        "a.txt",
        "keep",
        "absolute.txt",
        "inc/a.h",
        "sub/b.txt",
        "plugin.so",
    ];
    for name in names {
        fixture.write_file(name, "user data");
    }
    let body = r#"for f in "$1" "${2#-o}" "${3#*=}" "${4#-I}/a.h" "${4#-I}/new.h" "$5" "${6#*=}" "$7" side-effect; do
                    echo changed >"$f" || exit 0
                  done; kill -SEGV $$"#;
    let tool = fixture.write_script("tool", body);
    let files_before = list_files(fixture.path(), "**/*");
    let [absolute, new] = ["--log=absolute.txt", "--dump=new.txt"]
        .map(|flag| flag.replace('=', &format!("={}/", fixture.path().display())));
    let command = [
        &*tool,
        "a.txt",
        "-okeep",
        &absolute,
        "-Iinc",
        "sub/b.txt",
        &new,
        "./plugin.so",
    ];
    let run = fixture.run_triage(&["parse"], &command).assert_ok();
    std::fs::remove_dir_all(run.output_directory).unwrap();
    assert_eq!(list_files(fixture.path(), "**/*"), files_before);
    for name in names {
        assert_eq!(fixture.read_file(name), "user data", "{name}");
    }
}

#[test]
fn reproducer_includes_only_required_files_and_variables() {
    let fixture = TriageFixture::new();
    fixture.write_file("config/rules.txt", "bad");
    fixture.write_file("private.txt", "user data");
    let tool = fixture.write_script(
        "tool",
        r#"grep -q "${MODE:-none}" config/rules.txt && kill -SEGV $$"#,
    );
    let run = fixture
        .run_triage(
            &["parse"],
            &["env", "-u", "HOME", "MODE=bad", "OTHER=1", &tool],
        )
        .assert_ok();
    assert_eq!(
        run.read_file("reproducer.txt"),
        format!("MODE=bad {tool}\n")
    );
    assert!(!run.output_directory.join("private.txt").exists());
    assert_eq!(get_reproducer_status(&run.output_directory), 139);
}

#[test]
fn second_triage_keeps_user_files_of_released_directory() {
    let fixture = TriageFixture::new();
    fixture.write_file("out/.litguard-triage", "input.mlir\nreport.md\n");
    for name in ["input.mlir", "report.md", "notes.md", "nested/report.md"] {
        fixture.write_file(&format!("out/{name}"), "old");
    }
    let run = fixture
        .run_triage(
            &["parse"],
            &[&fixture.write_script("tool", "kill -SEGV $$")],
        )
        .assert_ok();
    assert!(!run.output_directory.join("input.mlir").exists());
    assert_eq!(
        [run.read_file("notes.md"), run.read_file("nested/report.md")],
        ["old", "old"]
    );
}

#[test]
fn secret_reaches_no_file_and_no_output() {
    const SECRET: &str = "hunter2/and-42";
    let fixture = TriageFixture::new();
    fixture.write_file("a.txt", format!("{SECRET}\n"));
    let tool = fixture.write_script(
        "tool",
        r#"env; echo "LLVM ERROR: login $CI_TOKEN failed" >&2; kill -ABRT $$"#,
    );
    let command = [
        &*format!("CI_TOKEN={SECRET}"),
        &tool,
        "a.txt",
        &format!("--user={SECRET}"),
    ];
    let run = fixture.run_triage(&[], &command).assert_partial(NO_PASS);
    assert_eq!(run.get_key(), "fatal-error|login *** failed|tool|134");
    assert!(
        run.read_file("baseline.stdout.log")
            .contains("LLVM_PROFILE_FILE=/dev/null")
    );
    assert!(!run.result.to_string().contains("hunter2"));
    for path in list_files(&run.output_directory, "*") {
        assert!(!read_file(&path).contains("hunter2"), "{}", path.display());
    }
}

#[test]
fn reproducer_that_needs_secret_is_partial() {
    let fixture = TriageFixture::new();
    let tool = fixture.write_script("tool", r#"[ "$CI_TOKEN" = hunter2-42 ] && kill -ABRT $$"#);
    fixture
        .run_triage(&["parse"], &["CI_TOKEN=hunter2-42", &tool])
        .assert_partial("secret");
}
