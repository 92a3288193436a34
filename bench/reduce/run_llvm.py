#!/usr/bin/env python3
"""Measure `litguard triage` beside llvm-reduce (opt and llc crashes) or cvise (clang crashes).

Prints a Markdown table of result sizes and CPU seconds, including all child processes. Sizes are
instructions for LLVM IR, and tokens for C and C++.

Each line of CASES is a JSON object with `name`, `llvm` (a major version), `command`, `message`
(a regular expression for the crash output) and one source of the input:
  "stress": [SIZE, SEED]  the output of llvm-stress
  "compile": PATH         a C file of this repository, compiled with -O2 -g
  "preprocess": PATH      a C++ file of this repository, preprocessed
  "file": PATH            an LLVM IR file
"""

import argparse
import json
import re
import shlex
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from harness import (
    REPOSITORY,
    Measurement,
    Table,
    disable_core_files,
    find_llvm_tool,
    measure_cpu_seconds,
)

FUNCTION_BODY = re.compile(r"^define .*?^}", re.MULTILINE | re.DOTALL)
INSTRUCTION = re.compile(r"^ +(?!i\d+ |to label)[%a-z]", re.MULTILINE)
LINE_MARKER = re.compile(r"^# \d.*", re.MULTILINE)
TOKEN = re.compile(r"\w+|\S")

Case = dict[str, Any]


def is_source_case(case: Case) -> bool:
    return "preprocess" in case


def get_input_name(case: Case) -> str:
    return "input.cpp" if is_source_case(case) else "input.ll"


def build_command(case: Case) -> list[str]:
    return [find_llvm_tool(case["command"][0], case["llvm"]), *case["command"][1:]]


def measure_size(path: Path) -> int:
    text = path.read_text()
    if path.suffix == ".ll":
        return sum(len(INSTRUCTION.findall(body)) for body in FUNCTION_BODY.findall(text))
    return len(TOKEN.findall(LINE_MARKER.sub("", text)))


def generate_input(case: Case, path: Path) -> None:
    if "file" in case:
        shutil.copy(case["file"], path)
        return
    clang = find_llvm_tool("clang", case["llvm"])
    if "stress" in case:
        size, seed = case["stress"]
        command = [find_llvm_tool("llvm-stress", case["llvm"]), f"-size={size}", f"-seed={seed}"]
    elif "compile" in case:
        command = [clang, "-O2", "-g", "-S", "-emit-llvm", case["compile"]]
    else:
        command = [clang, "-std=c++20", "-E", "-P", case["preprocess"]]
    subprocess.run([*command, "-o", str(path)], cwd=REPOSITORY, check=True)


def write_test_script(case: Case, command: list[str], path: Path) -> Path:
    """Writes a script that exits with 0 if `command` prints the case's message for its argument."""
    path.write_text(
        f"#!/bin/sh\nLLVM_DISABLE_SYMBOLIZATION=1 {shlex.join(command)}"
        f' "${{1:-{get_input_name(case)}}}" -o /dev/null 2>&1'
        f" | grep -qE {shlex.quote(case['message'])}\n"
    )
    path.chmod(0o755)
    return path


def run_peer(case: Case, input_path: Path, directory: Path, limit: int) -> Measurement:
    """Both peers keep their smallest result on disk, so a run that hits `limit` has one too."""
    result_path = Path(shutil.copy(input_path, directory))
    script = write_test_script(case, build_command(case), directory / "test.sh")
    if is_source_case(case):
        command = ["cvise", "--n", "1", "--tidy", "--skip-key-off", str(script), result_path.name]
    else:
        reducer = find_llvm_tool("llvm-reduce", case["llvm"])
        # Five iterations are the default of LLVM 19 and 22. LLVM 14 would stop after one.
        command = [reducer, f"--test={script}", "--max-pass-iterations=5", "--in-place", result_path.name]
    cpu_seconds = measure_cpu_seconds(command, directory, limit)
    remark = "stopped" if cpu_seconds >= limit else ""
    return Measurement(measure_size(result_path), cpu_seconds, remark)


def run_litguard(case: Case, input_path: Path, directory: Path, litguard: Path) -> Measurement:
    command = [*build_command(case), str(input_path), "-o", "/dev/null"]
    triage = [str(litguard), "triage", "--jobs=1", "--budget=300", "--out=out", "--"]
    cpu_seconds = measure_cpu_seconds([*triage, *command], directory)
    output_directory = directory / "out"
    result = json.loads((output_directory / "result.json").read_text())
    result_path = next(output_directory.glob("minimized.*"), None)
    if result_path is None:
        return Measurement(measure_size(input_path), cpu_seconds, "not reduced")
    reproducer = result["reproducer"]["command"]
    arguments = [argument for argument in reproducer if argument not in (result_path.name, "-o=/dev/null")]
    script = write_test_script(case, arguments, directory / "test.sh")
    check = subprocess.run([script, result_path], cwd=output_directory, check=False)
    remark = "another crash" if check.returncode else ""
    return Measurement(measure_size(result_path), cpu_seconds, remark)


def create_empty_directory(path: Path) -> Path:
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir()
    return path


def measure_case(case: Case, directory: Path, options: argparse.Namespace, table: Table) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    input_path = directory / get_input_name(case)
    if not input_path.exists():
        generate_input(case, input_path)
    peer_path = directory / "peer.json"
    if not peer_path.exists():
        peer_directory = create_empty_directory(directory / "peer")
        peer_path.write_text(json.dumps(run_peer(case, input_path, peer_directory, options.seconds)))
    row = [Measurement(*json.loads(peer_path.read_text()))]
    if not options.peer_only:
        litguard_directory = create_empty_directory(directory / "litguard")
        row.append(run_litguard(case, input_path, litguard_directory, options.litguard.resolve()))
    table.add_row(case["name"], measure_size(input_path), row)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=Path, metavar="CASES")
    parser.add_argument("--litguard", type=Path, default=REPOSITORY / "target/release/litguard")
    parser.add_argument("--seconds", type=int, default=180, help="CPU time limit of the peer")
    parser.add_argument("--only", default="", help="run the cases whose name matches this regular expression")
    parser.add_argument("--cache", type=Path, help="keep inputs and results here, reuse the peer's")
    parser.add_argument("--peer-only", action="store_true", help="do not run litguard")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    disable_core_files()
    cases = [json.loads(line) for line in options.cases.read_text().splitlines()]
    size_heading, peer = ("Instructions", "llvm-reduce")
    if is_source_case(cases[0]):
        size_heading, peer = ("Tokens", "cvise")
    table = Table(size_heading, [peer] if options.peer_only else [peer, "litguard"])
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = (options.cache or Path(temporary_directory)).resolve()
        for case in cases:
            if re.search(options.only, case["name"]):
                measure_case(case, root / case["name"], options, table)
    table.print_medians()
    if not options.peer_only:
        ratio = statistics.median(theirs.cpu_seconds / ours.cpu_seconds for theirs, ours in table.rows)
        print(f"\nMedian ratio of CPU times: {ratio:.1f}")


if __name__ == "__main__":
    main()
