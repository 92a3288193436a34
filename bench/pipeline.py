#!/usr/bin/env python3
"""Compares `litguard run` with LLVM's coverage pipeline on a suite that is already built.

The pipeline is lit with profiles pooled by %4m, `llvm-profdata merge` and `llvm-cov export`.
"""

import argparse
import shlex
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from measure import LIT, LITGUARD, LLVM_BIN, Command, compare_commands


def read_line_counts(lcov_path: Path) -> list[str]:
    return [line for line in lcov_path.read_text().splitlines() if line.startswith("DA:")]


def build_lit_command(lit_args: list[str], marker: Path) -> list[str]:
    """Returns a command that runs lit and then updates the modification time of `marker`."""
    return ["sh", "-c", '"$@" && echo > "$0"', str(marker), *LIT, *lit_args]


def build_pipeline_command(lit_command: list[str], binary: Path, temp_directory: Path) -> Command:
    profiles, profdata = temp_directory / "profiles", temp_directory / "llvm.profdata"
    steps: list[Command] = [
        ["env", f"LLVM_PROFILE_FILE={profiles}/%4m.profraw", *lit_command],
        [LLVM_BIN / "llvm-profdata", "merge", "-sparse", "-o", profdata, profiles],
        [LLVM_BIN / "llvm-cov", "export", "-format=lcov", "-instr-profile", profdata, binary],
    ]
    script = " && ".join(shlex.join(map(str, step)) for step in steps)
    return ["sh", "-c", f"{script} > {shlex.quote(str(temp_directory / 'llvm.lcov'))}"]


def compare_with_pipeline(
    lit_args: list[str], binary: Path, counters_only_lit_args: list[str] | None, directory: Path, round_count: int
) -> None:
    """`binary` is the instrumented tool of the default build, whose suite `lit_args` select."""
    with tempfile.TemporaryDirectory() as name:
        temp_directory = Path(name)
        marker = temp_directory / "lit-has-exited"
        lit_command = build_lit_command(lit_args, marker)
        commands: dict[str, Command] = {
            "LLVM's pipeline": build_pipeline_command(lit_command, binary, temp_directory),
            "lit without profiles": ["env", "LLVM_PROFILE_FILE=/dev/null", *lit_command],
        }
        builds = {"default": lit_args, "counters-only": counters_only_lit_args}
        for build, args in builds.items():
            if args:
                litguard = [LITGUARD, "run", "--no-triage", "--out", str(temp_directory / build), "--"]
                commands[f"litguard run, {build} build"] = [*litguard, *build_lit_command(args, marker)]
        seconds_after_lit: list[float] = []

        def finish_command() -> None:
            seconds_after_lit.append(time.time() - marker.stat().st_mtime)
            shutil.rmtree(temp_directory / "profiles", ignore_errors=True)

        costs = compare_commands(commands, directory, round_count, finish_command)
        for index, (command_name, cost) in enumerate(zip(commands, costs)):
            cpu_ratio = cost.cpu_seconds / costs[0].cpu_seconds
            seconds = statistics.median(seconds_after_lit[index :: len(commands)])
            print(f"  {command_name:44}{cpu_ratio:8.3f} of the pipeline's CPU time {seconds:8.3f} s after lit's exit")
        expected = read_line_counts(temp_directory / "llvm.lcov")
        for lcov_path in sorted(temp_directory.glob("*/coverage.lcov")):
            actual = read_line_counts(lcov_path)
            differing_count = abs(len(actual) - len(expected)) + sum(a != b for a, b in zip(actual, expected))
            print(f"  {lcov_path.parent.name} build: {differing_count} of {len(expected)} line counts differ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", help="the test directory of the default build")
    parser.add_argument("binary", type=Path, help="the instrumented tool of that build")
    parser.add_argument("--counters-only-suite", help="the test directory of a build with -profile-correlate=binary")
    parser.add_argument("--filter", default="", help="a regular expression that selects tests")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    lit_flags = [f"--filter={args.filter}", "--ignore-fail"]
    counters_only_lit_args = [*lit_flags, args.counters_only_suite] if args.counters_only_suite else None
    compare_with_pipeline([*lit_flags, args.suite], args.binary, counters_only_lit_args, Path.cwd(), args.rounds)


if __name__ == "__main__":
    main()
