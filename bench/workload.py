"""Generates instrumented programs and a lit suite for them, in a git repository."""

import random
import subprocess
from dataclasses import dataclass
from pathlib import Path

from measure import LLVM_BIN

COVERAGE_FLAGS = ["-fprofile-instr-generate", "-fcoverage-mapping"]
COUNTERS_ONLY_FLAGS = ("-mllvm", "-profile-correlate=binary")
UNCOMPRESSED_NAMES_FLAGS = ("-mllvm", "-enable-name-compression=false")
FUNCTIONS_PER_FILE = 250

LIT_CONFIG = """import os
import lit.formats

config.name = "generated"
config.suffixes = [".test"]
config.test_format = lit.formats.ShTest()
config.environment["PATH"] = os.path.join(os.path.dirname(__file__), "../build") + ":" + config.environment["PATH"]
"""

# `tool SEED ROUNDS` calls the functions of the first file and of three files that SEED selects.
MAIN_FUNCTION = """#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) {
  unsigned seed = atoi(argv[1]), sum = seed, files = sizeof passes / sizeof *passes;
  for (int round = atoi(argv[2]); round > 0; round--)
    for (unsigned i = 0; i < 4; i++)
      sum = sum * 31 + passes[i ? (seed * 7 + i * i) % files : 0](seed);
  printf("%u\\n", sum);
  return 0;
}
"""


def generate_source(file_index: int, name_length: int, generator: random.Random) -> str:
    """Returns a C file with FUNCTIONS_PER_FILE functions, of which one process calls a third."""
    names = [f"f{file_index}_{index}_{generator.getrandbits(4 * name_length):x}" for index in range(FUNCTIONS_PER_FILE)]
    parts = [
        f"static unsigned {name}(unsigned x) {{\n  if (x % {generator.randrange(2, 40)} == 1) {{\n"
        f"    x *= {generator.randrange(3, 99)};\n  }}\n  return x + {index + 1};\n}}\n"
        for index, name in enumerate(names)
    ]
    parts.append(f"static unsigned (*const table[])(unsigned) = {{{', '.join(names)}}};\n")
    parts.append(
        f"unsigned pass{file_index}(unsigned seed) {{\n  unsigned sum = 0;\n"
        f"  for (unsigned i = seed % 3; i < {FUNCTIONS_PER_FILE}; i += 3)\n    sum = sum * 33 + table[i](seed);\n"
        "  return sum;\n}\n"
    )
    return "".join(parts)


@dataclass(frozen=True)
class Workload:
    root: Path
    function_count: int
    test_count: int
    run_lines: list[str]
    """The RUN lines of each test, with the placeholders {tool} and {seed}."""
    name_length: int = 120
    """The default is the length of a typical mangled C++ name."""
    tool_count: int = 1
    compiler_flags: tuple[str, ...] = UNCOMPRESSED_NAMES_FLAGS

    def generate(self) -> None:
        for directory in ("src", "build", "test"):
            (self.root / directory).mkdir(parents=True)
        generator = random.Random(1)
        passes = [f"pass{index}" for index in range(self.function_count // FUNCTIONS_PER_FILE)]
        for index, name in enumerate(passes):
            (self.root / f"src/{name}.c").write_text(generate_source(index, self.name_length, generator))
            self.compile_file(name)
        declarations = "".join(f"unsigned {name}(unsigned);\n" for name in passes)
        declarations += f"static unsigned (*const passes[])(unsigned) = {{{', '.join(passes)}}};\n"
        for index in range(self.tool_count):
            source = f"{declarations}void only_in_{index}(void) {{}}\n{MAIN_FUNCTION}"
            (self.root / f"src/main{index}.c").write_text(source)
            self.compile_file(f"main{index}")
            self.link_tool(index)
        self.write_tests()
        (self.root / ".gitignore").write_text("build\nOutput\n.lit_test_times.txt\n")
        self.run_git("init", "-q", "-b", "main")
        self.run_git("add", "-A")
        self.run_git("commit", "-q", "-m", "Generate the workload")

    def compile_file(self, name: str) -> None:
        self.run_clang(*self.compiler_flags, "-c", self.root / f"src/{name}.c", "-o", self.root / f"build/{name}.o")

    def link_tool(self, index: int) -> None:
        objects = [*sorted(self.root.glob("build/pass*.o")), self.root / f"build/main{index}.o"]
        self.run_clang(*objects, "-o", self.root / f"build/tool{index}")

    def write_tests(self) -> None:
        (self.root / "test/lit.cfg").write_text(LIT_CONFIG)
        for index in range(self.test_count):
            path = self.root / f"test/group{index // 100}/case{index}.test"
            path.parent.mkdir(exist_ok=True)
            tool = f"tool{index % self.tool_count}"
            path.write_text("".join(f"RUN: {line.format(tool=tool, seed=index)}\n" for line in self.run_lines))

    def run_clang(self, *args: str | Path) -> None:
        subprocess.run([LLVM_BIN / "clang", *COVERAGE_FLAGS, *args], check=True)

    def run_git(self, *args: str) -> None:
        identity = ["-c", "user.name=litguard bench", "-c", "user.email=bench@example.invalid"]
        subprocess.run(["git", *identity, *args], cwd=self.root, check=True, stdout=subprocess.DEVNULL)
