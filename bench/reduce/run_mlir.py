#!/usr/bin/env python3
"""Measure `litguard triage` on crashes of mlir-opt, optionally beside other reducers.

Prints a Markdown table of remaining operations and CPU seconds, including all child processes.
"""

import argparse
import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from generate import generate_module
from harness import (
    BENCH_DIRECTORY,
    REPOSITORY,
    Measurement,
    Table,
    disable_core_files,
    find_llvm_tool,
    measure_cpu_seconds,
)
from same_crash import capture_crash, is_same_crash

PEERS = ["mlir-reduce", "cvise", "shrinkray"]
GENERIC_OP = re.compile(r'^\s*(?:%[^="]*= )?"[^"]+"\(', re.MULTILINE)
CUSTOM_OP = re.compile(r"(?<![\w.#!%@])(?:[a-z_]+\.[a-z_]|return\b|call\b)")
CRASHING_FUNCTION = """func.func @fault(%a: index) -> index {
  %0 = math.ctlz %a : index
  return %0 : index
}
"""

Case = dict[str, Any]


def list_fixture_cases() -> Iterator[Case]:
    for directory in sorted((REPOSITORY / "fixtures/crashes").glob("*/")):
        case = json.loads((directory / "case.json").read_text())
        yield dict(case, name=directory.name, llvm=22, text=(directory / "input.mlir").read_text())


def list_generated_cases() -> Iterator[Case]:
    """Yields the crashes of single passes on generated modules."""
    for line in (BENCH_DIRECTORY / "mlir_crashes.jsonl").read_text().splitlines():
        case = json.loads(line)
        yield dict(case, name=f"{case['failing_pass']} ({case['llvm']})", text=generate_module(case["seed"], 600))


def list_large_cases() -> Iterator[Case]:
    """Yields large modules with one crashing function at two thirds of their length."""
    args = ["--canonicalize", "--cse", "--math-expand-ops", "--convert-scf-to-cf"]
    for line_count in [10_500, 105_000, 600_000]:
        text = generate_module(77, line_count)
        offset = text.index("func.func", len(text) * 2 // 3)
        case = {"args": args, "failing_pass": "math-expand-ops", "llvm": 22}
        yield dict(case, name=f"{len(text) / 1e6:.1f} MB", text=text[:offset] + CRASHING_FUNCTION + text[offset:])


def count_ops(tool: str, path: Path) -> int:
    """Counts in the generic form if `tool` can print it, and otherwise in the text."""
    unverified_flags = ["--mlir-very-unsafe-disable-verifier-on-parsing", "--verify-each=false"]
    for flags in [[], unverified_flags]:
        command = [tool, str(path), "--mlir-print-op-generic", *flags]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        if run.returncode == 0:
            return len(GENERIC_OP.findall(run.stdout)) - 1
    return len(CUSTOM_OP.findall(path.read_text()))


def run_litguard(litguard: Path, case: Case, tool: str, directory: Path) -> Measurement:
    triage = [str(litguard.resolve()), "triage", "--jobs=1", "--out=out", "--budget=300", "--"]
    cpu_seconds = measure_cpu_seconds([*triage, tool, "input.mlir", *case["args"]], directory)
    result = json.loads((directory / "out/result.json").read_text())
    result_path = directory / "out/minimized.mlir"
    if not result_path.exists():
        return Measurement(count_ops(tool, directory / "input.mlir"), cpu_seconds, result["error"]["code"])
    remarks = []
    if result["status"] != "ok":
        remarks.append(result["status"])
    if result["bisect"]["failingPass"] != case["failing_pass"]:
        remarks.append("another pass")
    expected = capture_crash([tool, str(directory / "input.mlir"), *case["args"]])
    if not is_same_crash(expected, capture_crash([tool, str(result_path), *result["reproducer"]["args"]])):
        remarks.append("another top frame")
    return Measurement(count_ops(tool, result_path), cpu_seconds, ", ".join(remarks))


def run_peer(peer: str, limit: int, case: Case, tool: str, directory: Path) -> Measurement:
    directory.mkdir()
    result_path = directory / "result.mlir"
    for path in [result_path, directory / "work.mlir"]:
        path.write_text(case["text"])
    crash = capture_crash([tool, str(result_path), *case["args"]])
    config_path = directory / "config.json"
    config_path.write_text(
        json.dumps({"tool": tool, "args": case["args"], "result_path": str(result_path), "crash": crash})
    )
    check = shlex.join([sys.executable, "-S", str(BENCH_DIRECTORY / "same_crash.py"), str(config_path)])
    # For mlir-reduce, status 1 means interesting.
    negation = "! " if peer == "mlir-reduce" else ""
    script = directory / "test.sh"
    script.write_text(f'#!/bin/sh\n{negation}{check} "${{1:-work.mlir}}"\n')
    script.chmod(0o755)
    if peer == "mlir-reduce":
        reduction_tree = f"-reduction-tree=traversal-mode=0 test={script}"
        command = [find_llvm_tool(peer, case["llvm"]), "work.mlir", reduction_tree, "-o", "out.mlir"]
    elif peer == "cvise":
        command = [peer, "--not-c", "--n", "1", "--tidy", "--skip-key-off", str(script), "work.mlir"]
    else:
        flags = "--parallelism 1 --ui basic --no-llm --no-history --formatter none --input-type arg"
        command = [peer, *flags.split(), str(script), "work.mlir"]
    cpu_seconds = measure_cpu_seconds(command, directory, limit)
    return Measurement(count_ops(tool, result_path), cpu_seconds)


def main() -> None:
    suites = {"fixtures": list_fixture_cases, "generated": list_generated_cases, "large": list_large_cases}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("--litguard", type=Path, default=REPOSITORY / "target/release/litguard")
    parser.add_argument("--baseline", type=Path, help="also run this other litguard binary")
    parser.add_argument("--peers", action="store_true", help=f"also run {', '.join(PEERS)}")
    parser.add_argument("--seconds", type=int, default=60, help="CPU time limit of each peer")
    parser.add_argument("--only", default="", help="run the cases whose name matches this regular expression")
    options = parser.parse_args()
    peers = PEERS if options.peers else []
    for peer in peers[1:]:
        if not shutil.which(peer):
            parser.error(f"{peer} is not on PATH")
    disable_core_files()
    binaries = {"litguard": options.litguard}
    if options.baseline:
        binaries["baseline"] = options.baseline
    table = Table("Ops", [*binaries, *peers])
    for case in suites[options.suite]():
        if not re.search(options.only, case["name"]):
            continue
        tool = find_llvm_tool("mlir-opt", case["llvm"])
        with tempfile.TemporaryDirectory() as temporary_directory:
            root = Path(temporary_directory)
            row = []
            for name, binary in binaries.items():
                (root / name).mkdir()
                (root / name / "input.mlir").write_text(case["text"])
                row.append(run_litguard(binary, case, tool, root / name))
            row += [run_peer(peer, options.seconds, case, tool, root / peer) for peer in peers]
            table.add_row(case["name"], case.get("input_ops") or count_ops(tool, root / "litguard/input.mlir"), row)
    table.print_medians()


if __name__ == "__main__":
    main()
