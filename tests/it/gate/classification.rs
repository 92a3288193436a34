//! Which changed files and lines are subject to the gate.

use serde_json::json;

use super::fixture::*;
use crate::support::*;

#[test]
fn comments_documents_data_and_tests_do_not_count() {
    let project = GateProject::new(BuildSystem::Ninja);
    project.edit(
        "src/main.c",
        "    return LIMIT;",
        "    /* Too\n       large. */\n    return LIMIT;",
    );
    project.write("README.md", "# calc\n");
    project.write("src/types.h", "struct pair {\n  int a, b;\n};\n");
    project.write("src/table.c", "int table[] = {1, 2};\n");
    project.write("test/new.c", format!("// RUN: calc\n{UNTESTED_FUNCTION}"));
    project.write("test/Inputs/data.c", UNTESTED_FUNCTION);
    project.write("test/Output/new.c.tmp.c", UNTESTED_FUNCTION);
    project.write("other-build/CMakeCache.txt", "");
    project.write("other-build/generated.c", UNTESTED_FUNCTION);
    project.configure(&["src/main.c", "src/table.c"], "");
    project.build_and_test();
    assert_eq!(project.check_gate(&[], 0)["files"], json!([]));
}

#[test]
fn source_counts_regardless_of_directory_name_and_neighbours() {
    let project = GateProject::new(BuildSystem::Ninja);
    project.run_shell("ln -s main.c src/link.c");
    project.commit_base();
    project.remove_file("src/link.c");
    project.write("src/build.ninja", "");
    let paths = ["src/Output/writer.c", "src/link.c", "test/Inputs/library.c"];
    for (index, path) in paths.iter().enumerate() {
        project.write(
            path,
            UNTESTED_FUNCTION.replace("triple", &format!("triple{index}")),
        );
    }
    project.configure(&[&["src/main.c"], &paths[..]].concat(), "");
    project.build_and_test();
    let result = project.check_gate(&[], 1);
    let files = result["files"].as_array().unwrap().iter();
    assert_eq!(files.map(|file| &file["path"]).collect::<Vec<_>>(), paths);
}

#[test]
fn compiled_source_counts_even_if_it_is_also_test() {
    let project = GateProject::new(BuildSystem::Script);
    project.write(
        "test/library.c",
        format!("// RUN: calc\n{UNTESTED_FUNCTION}"),
    );
    project.configure(&["src/main.c", "test/library.c"], "");
    project.build_and_test();
    assert_eq!(
        project.check_gate(&[], 1)["files"][0]["path"],
        "test/library.c"
    );
}

#[test]
fn unmeasured_source_is_incomplete_unless_ignored() {
    let project = GateProject::new(BuildSystem::Ninja);
    project.write("src/plugin/plugin.c", UNTESTED_FUNCTION);
    project.write("src/plugin/plugin.h", format!("inline {UNTESTED_FUNCTION}"));
    project.build_and_test();
    project.assert_incomplete(
        &["--ignore", "src/*.c"],
        "src/plugin/plugin.c changed but is not in",
    );
    project.assert_incomplete(
        &["--ignore", "src/**/*.c"],
        "src/plugin/plugin.h changed but is not in",
    );
    project.check_gate(&["--ignore", "src/plugin"], 0);
}

#[test]
fn template_in_unmapped_header_is_uncovered() {
    let project = GateProject::new(BuildSystem::Ninja);
    project.write(
        "src/larger.h",
        "template <typename T> T get_larger(T a, T b) {\n  return a < b ? b : a;\n}\n",
    );
    project.write("src/user.cpp", "#include \"larger.h\"\n");
    project.configure(&["src/main.c", "src/user.cpp"], "");
    project.build_and_test();
    let file = &project.check_gate(&[], 1)["files"][0];
    assert_eq!(file["path"], "src/larger.h");
    assert!(
        file["uncovered"].as_array().unwrap().contains(&json!(2)),
        "{file}"
    );
}

#[test]
fn lines_skipped_by_preprocessor_are_listed_outside_ratio() {
    let project = GateProject::new(BuildSystem::Script);
    project.write(
        "src/main.c",
        format!("{MAIN}#ifdef WITH_GPU\n{UNTESTED_FUNCTION}#endif\n"),
    );
    project.build_and_test();
    let not_compiled = &project.check_gate(&[], 0)["files"][0]["not_compiled"];
    assert!(
        not_compiled.as_array().unwrap().contains(&json!(10)),
        "{not_compiled}"
    );
}

#[test]
fn unterminated_exclusion_range_is_incomplete() {
    let project = GateProject::new(BuildSystem::Script);
    project.edit(
        "src/main.c",
        "return LIMIT;",
        "return LIMIT; // LCOV_EXCL_START",
    );
    project.build_and_test();
    project.assert_incomplete(&[], "src/main.c:4 starts an LCOV_EXCL range");
}

#[test]
fn text_of_file_outside_checkout_is_not_stored() {
    let project = GateProject::new(BuildSystem::Script);
    write_file(
        project.get_sibling_path("sdk.h"),
        "static inline int get_zero(void) { return 0; }\n",
    );
    project.write(
        "src/main.c",
        "#include \"../../sdk.h\"\nint main(void) { return get_zero(); }\n",
    );
    project.build_and_test();
    let index = litguard::internals::coverage::index::CoverageIndex::open_required(
        &project.path("litguard-out"),
    )
    .unwrap();
    let files = index.files().iter();
    let stored: Vec<_> = files
        .filter(|file| index.read_text(file).unwrap().is_some())
        .collect();
    assert_eq!((index.files().len(), stored.len()), (2, 1));
    assert_eq!(stored[0].source.path, "src/main.c");
}
