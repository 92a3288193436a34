# shellcheck shell=bash
# Tool lookup for the scripts in ci/. Source it from the repository root.

tools=$PWD/target/tools
PATH=$tools/bin:$tools/rust/bin:$PATH:${CARGO_HOME:-$HOME/.cargo}/bin

print_heading() { printf '\n==> %s\n' "$*" >&2; }
has_command() { command -v "$1" >/dev/null; }

# find_llvm_tool NAME MAJOR: prints the tool's path. The tests search the same directories.
find_llvm_tool() {
  local path
  for path in "$tools/llvm-$2/bin/$1" "/usr/lib/llvm-$2/bin/$1" "$(command -v "$1-$2")"; do
    if [ -x "$path" ]; then
      echo "$path"
      return
    fi
  done
  return 1
}

# has_profile_runtime CLANG: succeeds if CLANG links an instrumented program, which needs compiler-rt.
has_profile_runtime() {
  local directory status=0
  directory=$(mktemp -d)
  echo 'int main(void) { return 0; }' |
    "$1" -fprofile-instr-generate -x c - -o "$directory/sample" 2>/dev/null || status=1
  rm -rf "$directory"
  return "$status"
}

# has_demo_tools BIN_DIRECTORY: succeeds if it contains every LLVM tool that ci/demo runs.
has_demo_tools() {
  local name
  for name in clang llvm-profdata FileCheck not mlir-opt; do
    [ -x "$1/$name" ] || return 1
  done
  has_profile_runtime "$1/clang"
}
