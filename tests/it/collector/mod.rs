//! `ProfileCollector` on stored profiles, and what a run reports about its binaries.

mod counter_transfer;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use litguard::internals::coverage::collector::{
    CollectionPass, CollectorOptions, ProfileCollector, ProfileFile, ProfileOutcome, TestContext,
};
use litguard::internals::coverage::model::TestUnitId;
use litguard::internals::toolchain::locator::ToolLocator;

use crate::project::*;
use crate::support::*;

const MERGED: ProfileOutcome = ProfileOutcome::Merged {
    raw_directory: None,
};

struct CollectorFixture {
    directory: tempfile::TempDir,
    collector: ProfileCollector,
}

fn get_stored_path(name: &str) -> PathBuf {
    get_repository_path("fixtures/profiles/good/v10-mcdc").join(name)
}

impl CollectorFixture {
    fn new(keeps_raw: bool) -> Self {
        let directory = create_temp_directory();
        let collector = ProfileCollector::new(CollectorOptions {
            output_directory: directory.path().into(),
            temp_directory: directory.path().into(),
            working_directory: directory.path().into(),
            object_paths: Vec::new(),
            keeps_raw,
            tool_locator: ToolLocator::default(),
            llvm_profdata: Some(find_llvm_tool("llvm-profdata", 22)),
            tool_timeout: Duration::from_mins(1),
            cancellation: Default::default(),
        });
        Self {
            directory,
            collector: collector.unwrap(),
        }
    }

    fn copy_profile(&self, is_reused: bool) -> ProfileFile {
        let path = self.directory.path().join("a.profraw");
        write_file(
            &path,
            std::fs::read(get_stored_path("run1.profraw")).unwrap(),
        );
        ProfileFile {
            path,
            is_reused,
            program: Some(get_stored_path("prog.elf")),
            ..ProfileFile::default()
        }
    }

    fn collect(&self, file: &ProfileFile, pass: CollectionPass) -> Vec<ProfileOutcome> {
        let test = TestContext {
            id: TestUnitId(0),
            name: "suite :: a.test".into(),
            commands: Default::default(),
            suite: Default::default(),
        };
        self.collector
            .collect_test(&test, std::slice::from_ref(file), Vec::new(), pass)
    }

    fn assert_profile_is_counted_once(self) {
        self.collector
            .finish()
            .unwrap()
            .pending_merge
            .write_profdata()
            .unwrap();
        let actual = std::fs::read(self.directory.path().join("coverage.profdata")).unwrap();
        assert!(
            actual
                == merge_with_llvm_profdata(22, &["-sparse"], &[get_stored_path("run1.profraw")])
        );
    }
}

#[test]
fn merged_profile_is_deleted() {
    let fixture = CollectorFixture::new(false);
    let file = fixture.copy_profile(false);
    assert_eq!(fixture.collect(&file, CollectionPass::TestEnd), [MERGED]);
    assert!(!file.path.exists());
    fixture.assert_profile_is_counted_once();
}

#[test]
fn reused_profile_is_reset_in_place() {
    let fixture = CollectorFixture::new(false);
    let file = fixture.copy_profile(true);
    assert_eq!(fixture.collect(&file, CollectionPass::TestEnd), [MERGED]);
    let empty_text =
        merge_with_llvm_profdata(22, &["-sparse", "--text"], std::slice::from_ref(&file.path));
    assert_eq!(String::from_utf8(empty_text).unwrap(), "");
    assert_eq!(fixture.collect(&file, CollectionPass::TestEnd), [MERGED]);
    fixture.assert_profile_is_counted_once();
}

#[test]
fn profile_that_cannot_be_removed_is_counted_once() {
    let fixture = CollectorFixture::new(true);
    // A file in place of the directory makes the move fail, also for root.
    write_file(fixture.directory.path().join("raw"), "");
    let file = fixture.copy_profile(false);
    for pass in [CollectionPass::TestEnd, CollectionPass::Final] {
        std::assert_matches!(
            fixture.collect(&file, pass)[..],
            [ProfileOutcome::Failed(_)]
        );
    }
    fixture.assert_profile_is_counted_once();
}

#[test]
fn truncated_profile_is_quarantined_only_in_the_final_pass() {
    let fixture = CollectorFixture::new(false);
    let file = fixture.copy_profile(false);
    write_file(&file.path, &std::fs::read(&file.path).unwrap()[..200]);
    assert_eq!(
        fixture.collect(&file, CollectionPass::TestEnd),
        [ProfileOutcome::Deferred]
    );
    std::assert_matches!(
        fixture.collect(&file, CollectionPass::Final)[..],
        [ProfileOutcome::Quarantined { file: Some(_), .. }]
    );
}

#[test]
fn unreadable_profile_is_a_failure() {
    let fixture = CollectorFixture::new(false);
    let file = ProfileFile {
        path: fixture.directory.path().into(),
        ..ProfileFile::default()
    };
    std::assert_matches!(
        fixture.collect(&file, CollectionPass::Final)[..],
        [ProfileOutcome::Failed(_)]
    );
}

#[test]
fn gcov_build_is_named_as_the_cause_of_absent_coverage() {
    let project = Project::new();
    project.run_clang(&["--coverage", "src/calc.c", "-o", "build/calc"]);
    let messages = get_stderr(&project.run(&[], &[]).success());
    assert_contains(&messages, "is built with --coverage");
    assert_contains(&messages, "-fprofile-instr-generate -fcoverage-mapping");
}

#[test]
fn object_accepts_a_static_archive() {
    let project = Project::new();
    project.write(
        "src/extra.c",
        "int extra(int x) {\n  return x ? 1 : 2;\n}\n",
    );
    project.run_clang(
        &[
            &COVERAGE_FLAGS[..],
            &["-c", "src/extra.c", "-o", "build/extra.o"],
        ]
        .concat(),
    );
    for (operation, archive) in [("rc", "build/regular.a"), ("rcT", "build/thin.a")] {
        let mut ar = Command::new(find_llvm_tool("llvm-ar", 22));
        run_checked(
            ar.current_dir(&project.root)
                .args([operation, archive, "build/extra.o"]),
        );
        project.run(&["--object", archive], &[]).success();
        let output_directory = project.path("litguard-out");
        let expected = export_with_llvm_cov(
            22,
            &output_directory,
            &output_directory.join("coverage.profdata"),
        );
        assert_contains(&expected, "FNDA:0,extra");
        assert_eq!(project.read_output_file("coverage.lcov"), expected);
    }
}
