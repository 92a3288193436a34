//! `run` with the real lit: binaries, profile kinds and settings.

use crate::project::*;
use crate::support::*;

#[test]
fn uninstrumented_suite_gets_junit_unless_coverage_is_required() {
    let project = Project::new();
    project.run_clang(&["src/calc.c", "-o", "build/calc"]);
    project.run(&[], &[]).success();
    assert_contains(
        &project.read_output_file("junit.xml"),
        r#"classname="calc.calc" name="add.test""#,
    );
    assert_eq!(project.read_manifest()["lost"], serde_json::json!([]));
    assert_contains(
        &get_stderr(&project.run(&[], &["--per-test-coverage"]).code(3)),
        "no test wrote a profile",
    );
}

#[test]
fn missing_binary_is_named_and_can_be_passed_as_object() {
    let project = Project::new();
    let other_directory = create_temp_directory();
    let binary_path = other_directory.path().join("hidden").display().to_string();
    std::fs::rename(project.path("build/calc"), &binary_path).unwrap();
    project.write_script("build/calc", &format!("exec {binary_path} \"$@\""));
    // The process monitor sees which program the wrapper executes.
    project.run(&[], &[]).success();
    project.write("litguard.toml", "process-monitor = false\n");
    assert_contains(
        &get_stderr(&project.run(&[], &[]).code(3)),
        "divide, main; name it with --object",
    );
    project.run(&["--object", &binary_path], &[]).success();
}

#[test]
fn settings_come_from_flags_then_variables_then_file() {
    let project = Project::new();
    project.write(
        "litguard.toml",
        "\u{feff}out = \"from file\"\r\n\r\nkeep-raw = true\r\n",
    );
    project.run(&[], &[]).success();
    assert!(project.path("from file/raw").exists());
    let with_variable = |flags: &[&str]| {
        create_litguard_command(&project.root)
            .arg("run")
            .args(flags)
            .args(["--", &get_lit_path(), "test"])
            .env("LITGUARD_OUT", "2")
            .assert()
    };
    with_variable(&[]).success();
    with_variable(&["--out", "3"]).success();
    assert!(project.path("2/run.json").exists() && project.path("3/run.json").exists());
    project.write("litguard.toml", "min-pach = 3\n");
    assert_contains(&get_stderr(&project.run(&[], &[]).code(2)), "min-pach");
}

#[test]
fn foreign_directory_is_refused_as_output() {
    let project = Project::new();
    assert_contains(
        &get_stderr(&project.run(&["--out", "src"], &[]).code(2)),
        "not an output directory",
    );
    assert_eq!(read_file(project.path("src/calc.c")), CALC_SOURCE);
}

#[test]
fn sums_are_kept_without_compatible_llvm_profdata() {
    let project = Project::new();
    let old = find_llvm_tool("llvm-profdata", 14);
    assert_contains(
        &get_stderr(
            &project
                .run(&["--llvm-profdata", old.to_str().unwrap()], &[])
                .code(3),
        ),
        "LLVM 19 to 22",
    );
    assert_contains(&project.read_output_file("coverage.lcov"), "FNDA:2,main");
    assert_contains(
        &get_stdout(
            &project
                .run_litguard(&["merge", "--text", "litguard-out/unmerged"])
                .success(),
        ),
        "divide",
    );
}

#[test]
fn profile_with_wrong_hash_is_quarantined_with_or_without_build_id() {
    for link in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let project = Project::new();
        project.build(&[link]);
        let header = if link.ends_with("none") { 128 } else { 160 };
        let corruption = format!(
            "calc add 1 1; for f in \"${{LLVM_PROFILE_FILE%%/%p*}}\"/*/*; do printf 12345678 | dd of=\"$f\" bs=1 seek={} conv=notrunc; done",
            header + 8
        );
        project.write_script("build/corrupt", &corruption);
        project.write("test/a-corrupt.test", "RUN: corrupt\n");
        assert_contains(
            &get_stderr(&project.run(&["--keep-raw"], &["-j1"]).code(3)),
            "the hash differs for add",
        );
        assert_contains(&project.read_output_file("coverage.lcov"), "FNDA:2,main");
        assert!(
            project
                .path("litguard-out")
                .join(project.read_manifest()["lost"][0]["file"].as_str().unwrap())
                .exists()
        );
    }
}

#[test]
fn newer_raw_version_goes_through_llvm_profdata() {
    let project = Project::new();
    project.run(&[], &[]).success();
    let expected = project.read_output_file("coverage.lcov");
    std::fs::rename(project.path("build/calc"), project.path("build/real")).unwrap();
    // No compiler writes version 12 yet, and no tool reads it, so both are mocked.
    let stamp = |version| {
        format!("printf '\\x{version:02x}' | dd of=\"$f\" bs=1 seek=8 conv=notrunc status=none")
    };
    project.write_script(
        "build/calc",
        &format!(
            "real \"$@\"; for f in \"${{LLVM_PROFILE_FILE%%/%p*}}\"/*/*; do {}; done",
            stamp(12)
        ),
    );
    let real = find_llvm_tool("llvm-profdata", 22);
    let tool = project.write_script(
        "build/newer",
        &format!(
            "for f; do [[ $f == *.profraw ]] && {}; done; exec {} \"$@\"",
            stamp(10),
            real.display()
        ),
    );
    assert_contains(
        &get_stderr(
            &project
                .run(&["--keep-raw", "--llvm-profdata", &tool], &[])
                .success(),
        ),
        "raw version 12",
    );
    assert_eq!(project.read_output_file("coverage.lcov"), expected);
    assert_eq!(
        project.list_covering_tests("src/calc.c:9"),
        ["calc :: add.test"]
    );
    project
        .run(
            &["--keep-raw", "--llvm-profdata", real.to_str().unwrap()],
            &[],
        )
        .code(3);
    assert_eq!(
        list_files(&project.path("litguard-out"), "unmerged/*/*.profraw").len(),
        2
    );
}

#[test]
fn other_instrumentation_kinds_match_llvm() {
    let project = Project::new();
    let output_directory = project.path("litguard-out");
    for flags in [
        &["-fcoverage-mcdc"][..],
        &["-mllvm", "-enable-single-byte-coverage"],
        &["-mllvm", "-profile-correlate=binary"],
    ] {
        project.build(flags);
        project.run(&["--keep-raw"], &[]).success();
        let binary = format!("--binary-file={}", project.path("build/calc").display());
        let merge_flags = if flags.contains(&"-profile-correlate=binary") {
            vec!["-sparse", &binary]
        } else {
            vec!["-sparse"]
        };
        assert!(
            std::fs::read(output_directory.join("coverage.profdata")).unwrap()
                == merge_with_llvm_profdata(
                    22,
                    &merge_flags,
                    &list_files(&output_directory, "raw/*/*")
                ),
            "{flags:?}"
        );
        assert_eq!(
            project.read_output_file("coverage.lcov"),
            export_with_llvm_cov(
                22,
                &output_directory,
                &output_directory.join("coverage.profdata")
            ),
            "{flags:?}"
        );
        assert_eq!(
            project.list_covering_tests("src/calc.c:9"),
            ["calc :: add.test"]
        );
    }
}
