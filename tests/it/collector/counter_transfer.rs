//! Profiles that are large enough for the process monitor to copy their counters from memory.

use std::fmt::Write;

use crate::project::*;
use crate::support::*;

// With these values, the counters of a module exceed 128 KiB.
const FUNCTION_COUNT: usize = 300;
const BRANCHES_PER_FUNCTION: usize = 60;

/// Returns C source whose function `name(index)` calls one of many functions with many counters.
fn generate_module(name: &str) -> String {
    let body = "if (x == 9) x = 0;".repeat(BRANCHES_PER_FUNCTION);
    let mut source = String::new();
    let mut table = String::new();
    for index in 0..FUNCTION_COUNT {
        writeln!(
            source,
            "static int {name}{index}(int x) {{ {body} return x > 5 && x % 2; }}"
        )
        .unwrap();
        write!(table, "{name}{index},").unwrap();
    }
    source
        + &format!(
            "int {name}(int x) {{ int (*table[])(int) = {{{table}}}; return table[x](x); }}\n"
        )
}

const MAIN: &str = "#include <stdlib.h>\n#include <sys/wait.h>\n#include <unistd.h>\n\
    int own(int), shared(int);\nint main(int argc, char **argv) {\n  own(atoi(argv[1]));\n  \
    if (argc > 2 && fork())\n    wait(0);\n  shared(299 - atoi(argv[1]));\n  return 0;\n}\n";

#[test]
fn transferred_counters_equal_those_that_the_runtime_writes() {
    for (major, flags) in [
        (22, &["-fcoverage-mcdc"][..]),
        (22, &["-mllvm", "-profile-correlate=binary"]),
        (14, &[]),
    ] {
        let project = Project::empty();
        project.write("src/own.c", generate_module("own"));
        project.write("src/shared.c", generate_module("shared"));
        project.write("src/main.c", MAIN);
        let library = [
            "-shared",
            "-fPIC",
            "src/shared.c",
            "-o",
            "build/libshared.so",
        ];
        let program = [
            "src/main.c",
            "src/own.c",
            "-Lbuild",
            "-lshared",
            "-Wl,-rpath,$ORIGIN",
            "-o",
            "build/tool",
        ];
        for args in [&library[..], &program] {
            let mut clang = std::process::Command::new(find_llvm_tool("clang", major));
            run_checked(
                clang
                    .current_dir(&project.root)
                    .args(COVERAGE_FLAGS)
                    .args(flags)
                    .args(args),
            );
        }
        project.write("test/a.test", "RUN: tool 1\nRUN: tool 2\n");
        project.write("test/b.test", "RUN: tool 0\nRUN: tool 151 fork\n");
        project.write("test/c.test", "RUN: tool 299 | tool 9\n");
        let read_profdata =
            || std::fs::read(project.path("litguard-out/coverage.profdata")).unwrap();

        // With --keep-raw no file is reused, so the runtime writes every profile.
        project
            .run(&["--keep-raw"], &["-j1", "--order=lexical"])
            .success();
        let expected = read_profdata();
        let log = get_stderr(
            &project
                .run(&["--verbose"], &["-j1", "--order=lexical"])
                .success(),
        );
        assert!(read_profdata() == expected, "clang {major} {flags:?}");
        assert_eq!(
            project.list_covering_tests("--function=own151"),
            ["calc :: b.test"]
        );
        // Five processes reuse the files of the first test, each for two modules.
        assert_eq!(log.matches("copied the counters").count(), 10, "{log}");
    }
}

#[test]
fn plugins_with_equal_signatures_keep_their_own_counts() {
    let project = Project::empty();
    project.write("src/own.c", generate_module("own"));
    project.write(
        "src/main.c",
        "#include <dlfcn.h>\n#include <stdlib.h>\nint own(int);\nint main(int argc, char **argv) {\n  \
         int (*plugin)(int) = dlsym(dlopen(argv[1], RTLD_NOW), \"plugin\");\n  \
         own(atoi(argv[2]));\n  plugin(atoi(argv[2]));\n  return 0;\n}\n",
    );
    let compile = |args: &[&str]| {
        let mut clang = std::process::Command::new(find_llvm_tool("clang", 22));
        run_checked(
            clang
                .current_dir(&project.root)
                .args(COVERAGE_FLAGS)
                .args(args),
        );
    };
    compile(&[
        "src/main.c",
        "src/own.c",
        "-Wl,-rpath,$ORIGIN",
        "-o",
        "build/tool",
    ]);
    for (name, constant) in [("a", "9"), ("b", "8")] {
        let source = generate_module("plugin").replace("== 9", &format!("== {constant}"));
        project.write(&format!("src/{name}/plugin.c"), source);
        compile(&[
            "-shared",
            "-fPIC",
            &format!("src/{name}/plugin.c"),
            "-o",
            &format!("build/{name}.so"),
        ]);
    }
    for (index, arguments) in ["a.so 1", "b.so 8", "a.so 9"].iter().enumerate() {
        project.write(
            &format!("test/{index}.test"),
            format!("RUN: tool {arguments}\n"),
        );
    }
    let read_profdata = || std::fs::read(project.path("litguard-out/coverage.profdata")).unwrap();
    project
        .run(&["--keep-raw"], &["-j1", "--order=lexical"])
        .success();
    let expected = read_profdata();
    project.run(&[], &["-j1", "--order=lexical"]).success();
    assert!(read_profdata() == expected);
}
