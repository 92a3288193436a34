//! The HTML report, operated in headless Chromium with the mouse and the keyboard.

use std::path::Path;
use std::process::Command;

use litguard::internals::coverage::model::Ratio;
use litguard::internals::lit::result_code::ResultCode;
use litguard::internals::report::html;
use litguard::internals::store::crash_record::CrashRecord;
use litguard::internals::store::gate_result::{
    FileResult, GateResult, GateVerdict, LostLineGroup, LostLines, MissingOutcome,
    UncoveredCondition,
};
use litguard::internals::store::manifest::{RunManifest, TestRecord};
use serde_json::json;

use crate::browser::Browser;
use crate::example::{Checkout, DCE_SOURCE};
use crate::project::{assert_contains, get_stdout};
use crate::support::{
    create_litguard_command, create_temp_directory, get_repository_path, read_file, run_checked,
    write_file,
};
use crate::synthetic_run::{executes_function, write_synthetic_run};

const MARKUP: &str = "<img src=x onerror=alert(1)> \"é\" &amp; <!--<script>";
const PHONE_WIDTH: u32 = 375;
const DESKTOP_WIDTH: u32 = 1280;

/// Writes the report of `manifest` into `directory`, and opens its overview page.
fn open_report(directory: &Path, manifest: &RunManifest) -> Browser {
    html::write_report(&directory.join("html"), directory, manifest, None).unwrap();
    let mut browser = Browser::start();
    browser.open_page(&directory.join("html/index.html"));
    browser
}

/// The steps share one run, which takes seconds to create.
#[test]
fn real_run_is_browsable_without_checkout() {
    let directory = create_temp_directory();
    let checkout = Checkout::create(&directory.path().join("project"));
    checkout.add_uncovered_lines();
    checkout.add_crashing_test();
    checkout.edit_file(DCE_SOURCE, |text| {
        format!("{text}// {MARKUP} </script><script>alert(2)</script>\u{2028}\tend\n#if 0\nint skipped;\n#endif\n")
    });
    checkout.write_file(
        "src/passes/<b>#?%41 é with a long name.c",
        "int unused(void) { return 0; }\n",
    );
    checkout.write_file("test/markup", &format!("</pre>{MARKUP}\x1b[31m\n"));
    let test = "# RUN: tinyc '%S/passes/dce.tiny' --dce\n# RUN: cat '%S/markup' && false\n";
    checkout.write_file(&format!("test/{MARKUP}.tiny"), test);
    checkout.build();
    let output_directory = directory.path().join("it's é out");
    checkout
        .run_suite(&["--base=main", "--out", output_directory.to_str().unwrap()])
        .code(1);
    let mut who = create_litguard_command(&checkout.root);
    let line_tests = get_stdout(
        &who.args(["who", "src/passes/dce.c:7", "--run"])
            .arg(&output_directory)
            .assert(),
    );
    let source_text = read_file(checkout.root.join(DCE_SOURCE));
    std::fs::remove_dir_all(&checkout.root).unwrap();

    let mut browser = Browser::start();
    let overview_path = output_directory.join("html/index.html");
    browser.open_page(&overview_path);
    assert_overview_escapes_markup(&mut browser);
    assert_theme_button_overrides_system(&mut browser);
    assert_least_covered_file_sorts_first(&mut browser);
    browser.open_page(&overview_path);
    assert_source_page_lists_tests(&mut browser, &source_text, &line_tests);
    browser.open_page(&overview_path);
    assert_reproducer_crashes(&mut browser);
}

fn assert_overview_escapes_markup(browser: &mut Browser) {
    assert_eq!(
        browser.get_texts("h1"),
        ["2 of 12 tests failed, 1 crash, the coverage gate failed"]
    );
    let expected_names = [
        format!("tinyc :: {MARKUP}.tiny"),
        "tinyc :: crash.tiny".into(),
    ];
    assert_eq!(browser.get_texts("#failures .name"), expected_names);
    assert_contains(
        &browser.get_texts("#failures pre")[0],
        &format!("</pre>{MARKUP}\n"),
    );
    assert!(
        browser
            .get_texts("#patch code")
            .contains(&"      puts(\"</script> never\");".to_owned())
    );
    assert_eq!(
        browser.evaluate("document.querySelectorAll('img, #tree b').length"),
        0
    );
}

fn assert_theme_button_overrides_system(browser: &mut Browser) {
    let get_background = |browser: &mut Browser, scheme: &str| {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        browser.call_method("Emulation.setEmulatedMedia", features);
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    };
    let light_background = get_background(browser, "light");
    assert_ne!(get_background(browser, "dark"), light_background);
    browser.click("#theme");
    assert_eq!(get_background(browser, "dark"), light_background);
}

/// Also checks the file table and a source page at the width of a phone.
fn assert_least_covered_file_sorts_first(browser: &mut Browser) {
    browser.set_viewport_width(PHONE_WIDTH);
    let table_cells = "#tree thead button, #tree tbody th, #tree td:nth-child(n+3)";
    browser.assert_fully_visible(table_cells);
    browser.click("[data-sort=lines]");
    browser.assert_fully_visible(table_cells);
    let cells = browser.get_texts("#tree tbody td:nth-child(3)");
    let percentages = Vec::from_iter(
        cells
            .iter()
            .filter_map(|cell| cell.trim_suffix('%').parse::<f64>().ok()),
    );
    assert!(
        percentages.len() >= 9 && percentages.is_sorted(),
        "{percentages:?}"
    );

    browser.click("#tree tbody a");
    browser.wait_until("document.title.startsWith('<b>#?%41 é')");
    assert_eq!(browser.get_texts("#guide li"), ["unused"]);
    browser.assert_fully_visible("h1, .measure b, .measure > :last-child");
    browser.set_viewport_width(DESKTOP_WIDTH);
}

fn assert_source_page_lists_tests(browser: &mut Browser, source_text: &str, expected_tests: &str) {
    browser.press_keys("/ d c e Enter");
    browser.wait_until("document.title.startsWith('dce.c') && document.querySelector('.line')");
    assert_eq!(
        browser.get_texts("#listing code"),
        Vec::from_iter(source_text.lines())
    );
    assert_eq!(browser.get_texts(".line.changed.uncovered > a"), ["8", "9"]);
    assert_eq!(
        browser.get_texts(".line.not-compiled code"),
        ["int skipped;"]
    );

    browser.click(".line:nth-child(7) code");
    browser.wait_until("document.querySelector('#tests li')");
    assert_eq!(
        browser.get_texts("#tests li")[0],
        format!("FAILED tinyc :: {MARKUP}.tiny")
    );
    assert_eq!(browser.copy_text("#copy-tests"), expected_tests);
    assert_contains(
        &browser.get_texts("#line-details")[0],
        "id > MAX_OPS true 0",
    );
    browser.press_keys("Escape n");
    assert_eq!(
        browser.get_texts("#line-title, #line-details, #tests li"),
        ["Line 8", "No test executes this line."]
    );
}

fn assert_reproducer_crashes(browser: &mut Browser) {
    browser.click("#crashes a");
    browser.wait_until("document.getElementById('reproducer')");
    let fields = browser.get_texts("#fields li").join("\n");
    assert_contains(&fields, "Failing pass: test-pass-crash");
    assert_contains(&fields, "Tool version: ");
    let output = Command::new("sh")
        .arg("-c")
        .arg(browser.copy_text("[data-copy=reproducer]"))
        .output()
        .unwrap();
    assert_contains(&String::from_utf8_lossy(&output.stderr), "Stack dump");
}

#[test]
fn crash_page_embeds_complete_input_report_and_logs() {
    let directory = create_temp_directory();
    let input = format!(
        "\n// {MARKUP}\r\n{}",
        "%0 = arith.constant 0 : i32\n".repeat(300)
    );
    write_file(directory.path().join("crashes/id/minimized.mlir"), &input);
    write_file(directory.path().join("crashes/id/report.md"), "## Bug\n");
    write_file(
        directory.path().join("crashes/id/baseline.stderr.log"),
        MARKUP,
    );
    let crash = CrashRecord {
        id: "id".into(),
        input: Some(input[..4000].into()),
        input_file: Some("minimized.mlir".into()),
        stack: vec!["inner()".into(), "outer()".into()],
        ..CrashRecord::default()
    };
    let mut browser = open_report(
        directory.path(),
        &RunManifest {
            crashes: vec![crash],
            ..RunManifest::default()
        },
    );
    std::fs::remove_dir_all(directory.path().join("crashes")).unwrap();

    assert_contains(&browser.get_texts("#crashes")[0], "302 lines of input");
    browser.open_page(&directory.path().join("html/crashes/id.html"));
    assert_eq!(browser.copy_text("[data-copy=input]"), input);
    assert_eq!(
        browser.copy_text("[data-copy=stack]"),
        "#0 inner()\n#1 outer()\n"
    );
    assert_eq!(browser.copy_text("[data-copy=report]"), "## Bug\n");
    browser.click("#logs summary");
    assert_eq!(browser.get_texts("#logs [open] pre"), [MARKUP]);
}

#[test]
fn overview_explains_gate_result() {
    let directory = create_temp_directory();
    let branch = UncoveredCondition {
        line: 2,
        column: 1,
        text: "a < 7".into(),
        missing: MissingOutcome::False,
    };
    let file = FileResult {
        path: "a.c".into(),
        not_compiled: vec![5, 6],
        uncovered_branches: vec![branch],
        ..FileResult::default()
    };
    let group = LostLineGroup {
        lines: vec![9],
        tests: vec!["suite :: old".into()],
        test_count: 3,
    };
    let gate = GateResult {
        verdict: GateVerdict::Failed,
        total: Ratio {
            covered: 3,
            total: 5,
        },
        min_total: Some(90.0),
        files: vec![file],
        lost_lines: vec![LostLines {
            path: "b.c".into(),
            lines: vec![9],
            groups: vec![group],
        }],
        ..GateResult::default()
    };
    let mut browser = open_report(
        directory.path(),
        &RunManifest {
            gate: Some(gate),
            ..RunManifest::default()
        },
    );
    assert_eq!(
        browser.get_texts("#errors li"),
        ["total coverage: 60.0% (3/5), minimum 90% (--min-total)"]
    );
    assert_eq!(
        browser.get_texts(".detail"),
        [
            "Line 2: a < 7 is never false (branch)",
            "Lines 5-6: not compiled in this build",
            "Line 9: executed in the baseline by suite :: old and 2 more",
        ]
    );
}

#[test]
fn overview_of_many_failures_is_bounded_and_shows_first_errors() {
    let directory = create_temp_directory();
    let create_test = |index| TestRecord {
        name: format!("suite :: {index}"),
        verdict: ResultCode::Fail,
        failed: true,
        fails_run: true,
        output: format!("/src/{index}.ll:3:1: error: CHECK: expected string not found in input\n"),
        ..TestRecord::default()
    };
    let manifest = RunManifest {
        tests: (0..1500).map(create_test).collect(),
        missing: vec![MARKUP.into()],
        ..RunManifest::default()
    };
    let mut browser = open_report(directory.path(), &manifest);
    let expected_texts = ["1,500 of 1,500 tests failed, the run is incomplete", MARKUP];
    assert_eq!(browser.get_texts("h1, #errors li, #files"), expected_texts);

    let first_errors = "details:not([hidden]) .first-error";
    assert_eq!(
        browser.get_texts(first_errors)[7],
        "7.ll:3:1: error: CHECK: expected string not found in input"
    );
    for width in [PHONE_WIDTH, 860, DESKTOP_WIDTH] {
        browser.set_viewport_width(width);
        browser.assert_fully_visible(first_errors);
    }
    browser.click("#failures button");
    browser.press_keys("Enter");
    browser.wait_until(
        "document.querySelector('details[open] .error')?.textContent.includes('/src/8.ll')",
    );
    assert_eq!(
        browser.get_texts("#failures .card > p"),
        ["500 more are in run.json."]
    );
}

#[test]
fn outcome_update_replaces_report_of_earlier_release() {
    let directory = create_temp_directory();
    run_checked(
        Command::new("cp")
            .arg("-R")
            .arg(get_repository_path("fixtures/stored/format-1"))
            .arg(directory.path().join("out")),
    );
    let run =
        litguard::internals::store::RunDirectory::open(&directory.path().join("out")).unwrap();
    write_file(run.path().join("html/index.html"), "");
    write_file(
        run.path().join("html/assets/tree.js"),
        "// Reads another data format.",
    );
    let index = run.open_index().unwrap();
    litguard::internals::run::finalize::store_gate_result(
        &run,
        index.as_ref(),
        &GateResult::default(),
    )
    .unwrap();
    assert!(html::has_current_assets(&run.path().join("html")));
}

#[test]
fn large_test_sets_and_long_files_load_on_demand() {
    let (directory, test_count) = (create_temp_directory(), 70_000);
    write_synthetic_run(directory.path(), 1, |_| 3000, test_count);
    let mut browser = Browser::start();
    browser.open_page(&directory.path().join("html/files/0-file0.cpp.html"));
    browser.wait_until("document.querySelector('.line')");
    assert!(browser.get_texts("#listing .line").len() < 1000);
    assert!(
        browser.get_texts("#listing")[0].contains("function2999"),
        "the browser's search needs every line"
    );
    assert_eq!(
        browser.evaluate("document.querySelectorAll('script[src*=sets-]').length"),
        0
    );

    for function in 0..3 {
        let tests = (0..test_count).filter(|&test| executes_function(test, function));
        let expected_names = Vec::from_iter(tests.map(|test| format!("suite :: {test:06}.ll\n")));
        browser.click(&format!(".line:nth-child({})", function * 10 + 2));
        browser.wait_until("document.querySelector('#tests li')");
        assert_eq!(
            browser.get_texts("#tests li").len(),
            expected_names.len().min(200)
        );
        assert!(
            browser.copy_text("#copy-tests") == expected_names.concat(),
            "wrong tests for function {function}"
        );
    }
    browser.evaluate("location.hash = '#L29991'");
    browser.wait_until("document.querySelector('.selected')?.textContent.includes('function2999')");
}

#[test]
fn large_file_tree_is_navigable_by_keyboard() {
    let directory = create_temp_directory();
    write_synthetic_run(directory.path(), 5000, |_| 1, 10);
    let mut browser = Browser::start();
    browser.open_page(&directory.path().join("html/index.html"));
    assert_eq!(browser.get_texts("#file-count"), ["5,000"]);
    assert!(browser.get_texts("#tree tr").len() < 100);
    browser.press_keys("/ p a r t");
    assert_eq!(browser.get_texts("#tree tbody tr").len(), 500);
    browser.press_keys(
        "9 ArrowDown ArrowDown ArrowLeft ArrowDown ArrowRight ArrowDown ArrowDown Enter",
    );
    browser.wait_until("document.title.startsWith('file4527.cpp')");
    browser.evaluate("history.back()");
    browser.wait_until("document.querySelector('#file-count')?.textContent == '500'");
}

#[test]
#[ignore = "writes target/tmp/large, for timing `litguard report` and inspecting its pages"]
fn generate_two_million_lines() {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("large");
    if directory.exists() {
        std::fs::remove_dir_all(&directory).unwrap();
    }
    write_synthetic_run(
        &directory,
        5000,
        |file| if file == 4999 { 10_000 } else { 38 },
        60_000,
    );
    assert_eq!(
        std::fs::read_dir(directory.join("html/files"))
            .unwrap()
            .count(),
        5000
    );
}
