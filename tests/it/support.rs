//! Shared by all tests: the program, the real tools and temporary directories.

use std::path::{Path, PathBuf};
use std::process::Command;

/// The built program.
pub const LITGUARD_PATH: &str = env!("CARGO_BIN_EXE_litguard");

/// A path inside the repository.
pub fn get_repository_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// An LLVM tool of one major version. A missing tool fails the test.
pub fn find_llvm_tool(name: &str, major: u32) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let versioned =
        std::env::split_paths(&path).map(|directory| directory.join(format!("{name}-{major}")));
    let mut candidates = [
        get_repository_path(&format!("target/tools/llvm-{major}/bin/{name}")),
        format!("/usr/lib/llvm-{major}/bin/{name}").into(),
    ]
    .into_iter()
    .chain(versioned);
    candidates
        .find(|path| path.exists())
        .unwrap_or_else(|| panic!("{name} {major} is missing; run ci/setup --all"))
}

/// The program in `cwd`, without the caller's settings.
pub fn create_litguard_command(cwd: &Path) -> assert_cmd::Command {
    let mut command = assert_cmd::Command::from_std(create_litguard_process(cwd));
    command.timeout(std::time::Duration::from_secs(240));
    command
}

/// [`create_litguard_command`] for a test that must control the running process.
pub fn create_litguard_process(cwd: &Path) -> Command {
    let mut command = Command::new(LITGUARD_PATH);
    for (name, _) in std::env::vars().filter(|(name, _)| {
        ["LITGUARD_", "LIT_", "GITHUB_"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
    }) {
        command.env_remove(name);
    }
    // cargo sets this variable, and reproducers would record it.
    command.env_remove("LD_LIBRARY_PATH").current_dir(cwd);
    command
}

/// An empty directory that is removed after the test.
pub fn create_temp_directory() -> tempfile::TempDir {
    tempfile::Builder::new().prefix("lg").tempdir().unwrap()
}

/// Writes a file and the directories above it.
pub fn write_file(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    std::fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

/// Writes a shell script that can be run, and returns its path.
pub fn write_script(path: &Path, body: &str) -> String {
    // A child of another test's thread could inherit a file that this process has open for writing.
    let text = format!("{}.text", path.display());
    write_file(&text, format!("#!/bin/bash\n{body}\n"));
    run_checked(Command::new("install").arg(text).arg(path));
    path.to_str().unwrap().into()
}

/// Reads a text file.
pub fn read_file(path: impl AsRef<Path>) -> String {
    fs_err::read_to_string(path.as_ref()).unwrap()
}

/// Reads a JSON file.
pub fn read_json(path: impl AsRef<Path>) -> serde_json::Value {
    serde_json::from_str(&read_file(path)).unwrap()
}

/// Runs a program that must succeed, and returns its standard output.
pub fn run_checked(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}{}",
        output.status,
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}
