//! Fixtures for the tests of triage and of the reducers.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

use crate::support::{
    create_litguard_command, create_temp_directory, find_llvm_tool, get_repository_path, read_file,
    read_json, run_checked, write_file, write_script,
};

/// Crashes in `math-expand-ops`, and in no other pass.
pub const CRASHING_MLIR: &str = "\
func.func @fine(%a: f32) -> f32 {
  %0 = arith.addf %a, %a : f32
  return %0 : f32
}
func.func @faulty(%a: index) -> index {
  %0 = arith.muli %a, %a : index
  %1 = math.ctlz %0 : index
  return %1 : index
}
";
pub const CRASHING_PASS: &str = "--math-expand-ops";
pub const VALID_MLIR: &str = "func.func @f() {\n  return\n}\n";

/// Crashes `llc` for a CPU without SSE 4.2.
pub const UNSELECTABLE_IR: &str = "\
declare i32 @llvm.x86.sse42.crc32.32.8(i32, i8)
define i32 @other(i32 %a) {
  %product = mul i32 %a, %a
  ret i32 %product
}
define i32 @faulty(i32 %a, i8 %b) {
  %sum = add i32 %a, 7
  %result = call i32 @llvm.x86.sse42.crc32.32.8(i32 %sum, i8 %b)
  ret i32 %result
}
";

pub fn find_tool(name: &str, major_version: u32) -> String {
    find_llvm_tool(name, major_version).to_str().unwrap().into()
}

pub fn find_mlir_opt() -> String {
    find_tool("mlir-opt", 22)
}

/// A working directory that contains [`CRASHING_MLIR`] as `a.mlir`.
pub struct TriageFixture {
    directory: tempfile::TempDir,
}

/// The outcome of one `litguard triage`.
pub struct TriageRun {
    pub status: i32,
    pub result: Value,
    pub output_directory: PathBuf,
}

impl TriageFixture {
    pub fn new() -> Self {
        let fixture = Self {
            directory: create_temp_directory(),
        };
        fixture.write_file("a.mlir", CRASHING_MLIR);
        fixture
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) {
        write_file(self.path().join(name), content);
    }

    pub fn read_file(&self, name: &str) -> String {
        read_file(self.path().join(name))
    }

    /// Writes a shell script, in which `$OPT` is `mlir-opt` and `$HERE` is this directory.
    pub fn write_script(&self, name: &str, body: &str) -> String {
        let body = format!(
            "OPT='{}' HERE='{}'\n{body}",
            find_mlir_opt(),
            self.path().display()
        );
        write_script(&self.path().join(name), &body)
    }

    /// Builds the C program whose `main` has the body `body`, and returns its relative path.
    pub fn build_program(&self, name: &str, flags: &[&str], body: &str) -> String {
        let source_name = format!("{name}.c");
        let includes = "#include <assert.h>\n#include <stdio.h>\n#include <stdlib.h>\n";
        self.write_file(
            &source_name,
            format!("{includes}int main(int argc, char **argv) {{\n{body}\n}}\n"),
        );
        let mut clang = Command::new(find_llvm_tool("clang", 22));
        run_checked(
            clang
                .args(flags)
                .args(["-g", &source_name, "-o", name])
                .current_dir(self.path()),
        );
        format!("./{name}")
    }

    /// Returns `litguard triage --format=json --out=out OPTIONS -- COMMAND`.
    pub fn create_command(&self, options: &[&str], command: &[&str]) -> assert_cmd::Command {
        let mut triage = create_litguard_command(self.path());
        triage
            .args(["triage", "--format=json", "--out=out"])
            .args(options)
            .arg("--")
            .args(command);
        triage
    }

    pub fn run_triage(&self, options: &[&str], command: &[&str]) -> TriageRun {
        self.run_command(&mut self.create_command(options, command))
    }

    /// Sends `request`, with defaults for `mlirOptPath` and `outputDir`.
    pub fn send_request(&self, mut request: Value) -> TriageRun {
        let keys = request.as_object_mut().unwrap();
        keys.entry("mlirOptPath").or_insert(find_mlir_opt().into());
        keys.entry("outputDir").or_insert("out".into());
        self.run_command(
            create_litguard_command(self.path())
                .args(["triage", "--request", "-"])
                .write_stdin(request.to_string()),
        )
    }

    pub fn run_command(&self, command: &mut assert_cmd::Command) -> TriageRun {
        let Output {
            status,
            stdout,
            stderr,
        } = command.output().unwrap();
        let result = serde_json::from_slice(&stdout)
            .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&stderr)));
        TriageRun {
            status: status.code().unwrap(),
            result,
            output_directory: self.path().join("out"),
        }
    }
}

impl TriageRun {
    #[track_caller]
    pub fn assert_ok(self) -> Self {
        assert_eq!(
            (self.status, self.get_text("/status")),
            (0, "ok"),
            "{:#}",
            self.result
        );
        self
    }

    /// Asserts the status `partial`, with a warning that contains `reason`.
    #[track_caller]
    pub fn assert_partial(self, reason: &str) -> Self {
        assert_eq!(
            (self.status, self.get_text("/status")),
            (0, "partial"),
            "{:#}",
            self.result
        );
        assert!(
            self.result["warnings"].to_string().contains(reason),
            "{:#}",
            self.result
        );
        self
    }

    /// Asserts an error with a stage and a hint, and returns its message.
    #[track_caller]
    pub fn assert_error(&self, code: &str, status: i32) -> &str {
        assert_eq!(self.result["error"]["code"], code, "{:#}", self.result);
        assert_eq!((self.status, &self.result["ok"]), (status, &false.into()));
        assert!(
            !self.get_text("/error/stage").is_empty() && !self.get_text("/error/hint").is_empty()
        );
        if code != "WORKDIR_FAILED" {
            assert_eq!(
                read_json(self.get_text("/artifacts/resultPath")),
                self.result
            );
            assert!(read_file(self.get_text("/artifacts/reportPath")).contains(code));
        }
        self.get_text("/error/message")
    }

    #[track_caller]
    pub fn get_text(&self, pointer: &str) -> &str {
        let text = self.result.pointer(pointer).and_then(Value::as_str);
        text.unwrap_or_else(|| panic!("no text at {pointer} in {:#}", self.result))
    }

    #[track_caller]
    pub fn get_number(&self, pointer: &str) -> u64 {
        let number = self.result.pointer(pointer).and_then(Value::as_u64);
        number.unwrap_or_else(|| panic!("no number at {pointer} in {:#}", self.result))
    }

    pub fn get_key(&self) -> String {
        self.get_text("/crash/signature/key").into()
    }

    pub fn get_args(&self) -> Vec<String> {
        serde_json::from_value(self.result["reproducer"]["args"].clone()).unwrap()
    }

    pub fn read_file(&self, name: &str) -> String {
        read_file(self.output_directory.join(name))
    }
}

/// Runs the reproducer of `directory` in a copy at another path.
pub fn run_copied_reproducer(directory: &Path) -> Output {
    let parent = create_temp_directory();
    let copy = parent.path().join("moved é");
    run_checked(Command::new("cp").arg("-R").arg(directory).arg(&copy));
    let mut shell = Command::new("sh");
    shell
        .arg("reproducer.txt")
        .current_dir(copy)
        .env("LLVM_DISABLE_SYMBOLIZATION", "1")
        .output()
        .unwrap()
}

/// Returns the status of [`run_copied_reproducer`] as a shell reports it.
pub fn get_reproducer_status(directory: &Path) -> i32 {
    let status = run_copied_reproducer(directory).status;
    status
        .code()
        .unwrap_or_else(|| 128 + status.signal().unwrap())
}

/// One directory of `fixtures/crashes`.
pub struct CrashFixture {
    pub directory: PathBuf,
    /// The content of `case.json`.
    pub metadata: Value,
}

impl CrashFixture {
    pub fn load(name: &str) -> Self {
        let directory = get_repository_path("fixtures/crashes").join(name);
        Self {
            metadata: read_json(directory.join("case.json")),
            directory,
        }
    }

    /// Triages the file `input_name` with the tool and the arguments of this crash.
    pub fn run_triage(
        &self,
        fixture: &TriageFixture,
        options: &[&str],
        input_name: &str,
    ) -> TriageRun {
        let tool = find_tool(
            "mlir-opt",
            self.metadata["llvm"].as_u64().unwrap_or(22) as u32,
        );
        let input_path = self.directory.join(input_name);
        let mut command = vec![tool.as_str(), input_path.to_str().unwrap()];
        for argument in self.metadata["args"].as_array().unwrap() {
            command.push(argument.as_str().unwrap());
        }
        fixture.run_triage(options, &command)
    }
}
