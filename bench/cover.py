#!/usr/bin/env python3
"""Times litguard and its peers on generated workloads. docs/benchmarks.md has the figures.

usage: bench/cover.py [pipeline|merge|run|small|shards|select|large|many|binaries|crashes|request]...
       (default: all)
Run ci/setup and `cargo build --release` first. It needs about 7 GB in the temporary directory.
BENCH_LITGUARD names another litguard to measure.
"""

import json
import os
import random
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from measure import LIT, LITGUARD, LLVM_BIN, REPOSITORY, Command, compare_commands, measure_command
from pages import time_pages
from pipeline import compare_with_pipeline
from workload import COUNTERS_ONLY_FLAGS, LIT_CONFIG, Workload

LITGUARD_RUN = [LITGUARD, "run", "--", *LIT, "test"]


def build_action_command(root: Path) -> Command:
    """Returns a command that runs the Action's steps in the emulation of GitHub's runner."""
    job = {"with": {"binary": LITGUARD, "command": shlex.join([*LIT, "test"])}}
    runner: Command = ["python3", REPOSITORY / "fixtures/github/runner.py", REPOSITORY, root / "build/github"]
    return ["env", f"PYTHONPATH={REPOSITORY}/target/tools/python", *runner, json.dumps(job)]


def compare_with_lit(root: Path, round_count: int, includes_action: bool = False) -> None:
    """lit alone gets one profile for each process, which it does not merge."""
    commands: dict[str, Command] = {
        "lit alone": ["env", f"LLVM_PROFILE_FILE={root}/build/raw/%p-%m.profraw", *LIT, "test"],
        "litguard run": LITGUARD_RUN,
    }
    if includes_action:
        commands["the Action"] = build_action_command(root)

    def clean_up() -> None:
        shutil.rmtree(root / "build/raw", ignore_errors=True)
        shutil.rmtree(root / "build/github", ignore_errors=True)
        (root / "build/github").mkdir()

    lit, litguard, *_ = compare_commands(commands, root, round_count, clean_up)
    wall_ratio, cpu_ratio = litguard.wall_seconds / lit.wall_seconds, litguard.cpu_seconds / lit.cpu_seconds
    print(f"  run / lit alone: {wall_ratio:.3f} wall, {cpu_ratio:.3f} CPU")


def print_peak_profile_count(root: Path) -> None:
    temp_directory = root / "build/tmp"
    temp_directory.mkdir()
    thread = threading.Thread(target=measure_command, args=(["env", f"TMPDIR={temp_directory}", *LITGUARD_RUN], root))
    thread.start()
    peak_count = 0
    while thread.is_alive():
        names = [name for _, _, file_names in os.walk(temp_directory) for name in file_names]
        peak_count = max(peak_count, sum(name.endswith(".profraw") for name in names))
        time.sleep(0.01)
    print(f"  peak number of raw profiles on disk: {peak_count}")


def benchmark_pipeline(root: Path) -> None:
    """300 short processes of a program with 60,000 functions, against LLVM's pipeline with %4m."""
    for name, flags in (("default", ()), ("counters-only", COUNTERS_ONLY_FLAGS)):
        Workload(root / name, 60_000, 100, ["{tool} {seed} 1"] * 3, name_length=24, compiler_flags=flags).generate()
    default_root = root / "default"
    counters_only_suite = str(root / "counters-only/test")
    compare_with_pipeline([str(default_root / "test")], default_root / "build/tool0", [counters_only_suite], root, 5)


def benchmark_merge(root: Path) -> None:
    Workload(root, 12_000, 1000, ["{tool} {seed} 1"] * 2).generate()
    measure_command([LITGUARD, "run", "--keep-raw", "--", *LIT, "test"], root)
    profiles = sorted(str(path) for path in root.glob("litguard-out/raw/*/*"))
    print(f"  {len(profiles)} profiles of {os.path.getsize(profiles[0]) / 1e6:.1f} MB")
    llvm_profdata = LLVM_BIN / "llvm-profdata"
    merge: Command = [LITGUARD, "merge", "--llvm-profdata", llvm_profdata, "-sparse", "-o", "build/actual"]
    commands: dict[str, Command] = {
        "cat": ["cat", *profiles],
        "litguard merge, a tenth of the files": [*merge, *profiles[::10]],
        "litguard merge, one thread": [*merge, "--num-threads=1", *profiles],
        "litguard verify": [LITGUARD, "verify", *profiles],
        "litguard merge": [*merge, *profiles],
    }
    cat, *_, litguard = compare_commands(commands, root, 7)
    peer_command: Command = [llvm_profdata, "merge", "-sparse", "-o", "build/expected", *profiles]
    (peer,) = compare_commands({"llvm-profdata": peer_command}, root, 1)
    assert (root / "build/actual").read_bytes() == (root / "build/expected").read_bytes()
    print(f"  CPU: merge / cat {litguard.cpu_seconds / cat.cpu_seconds:.2f}", end="")
    print(f", llvm-profdata / merge {peer.cpu_seconds / litguard.cpu_seconds:.0f}")


def benchmark_run(root: Path) -> None:
    Workload(root, 12_000, 1000, ["{tool} {seed} 3000"] * 2).generate()
    compare_with_lit(root, 3)
    print_peak_profile_count(root)


def benchmark_small(root: Path) -> None:
    """Every command on a suite of 10 tests."""
    Workload(root, 250, 10, ["{tool} {seed} 1"], name_length=8).generate()
    compare_with_lit(root, 21, includes_action=True)
    queries = [
        "who src/pass0.c:2",
        "gate --base main",
        "select --base main",
        "report",
        "combine -o build/all litguard-out",
    ]
    compare_commands({query: [LITGUARD, *query.split()] for query in queries}, root, 11)
    time_pages(root / "litguard-out/html")


def benchmark_shards(root: Path) -> None:
    shard_count = 64
    Workload(root, 12_000, 1280, ["{tool} {seed} 1"]).generate()
    directories = [f"build/shard{shard}" for shard in range(1, shard_count + 1)]
    for shard, directory in enumerate(directories, 1):
        shard_flags = [f"--num-shards={shard_count}", f"--run-shard={shard}"]
        measure_command([LITGUARD, "run", "--out", directory, "--", *LIT, *shard_flags, "test"], root)
    for count in (8, 16, 32, shard_count):
        expected_status = 0 if count == shard_count else 3
        cost = measure_command([LITGUARD, "combine", "-o", "build/all", *directories[:count]], root, expected_status)
        print(f"  combine, {count:2} shards {cost}")
    measure_command(LITGUARD_RUN, root)
    for name in ("coverage.profdata", "coverage.lcov"):
        assert (root / "build/all" / name).read_bytes() == (root / "litguard-out" / name).read_bytes()


def list_mutable_lines(root: Path) -> list[tuple[Path, int]]:
    """Returns the path and the 0-based index of each covered line that computes with `x`."""
    locations = []
    for record in (root / "litguard-out/coverage.lcov").read_text().splitlines():
        if record.startswith("SF:"):
            path = Path(record.removeprefix("SF:"))
            lines = path.read_text().splitlines()
        elif record.startswith("DA:") and not record.endswith(",0"):
            index = int(record.removeprefix("DA:").split(",")[0]) - 1
            if " x " in lines[index] or "(x " in lines[index]:
                locations.append((path, index))
    return locations


def list_failing_tests(root: Path) -> set[str]:
    command = ["env", "LLVM_PROFILE_FILE=/dev/null", *LIT, "-o", "build/results.json", "test"]
    subprocess.run(command, cwd=root, capture_output=True, check=False)
    results = json.loads((root / "build/results.json").read_text())["tests"]
    return {"test/" + test["name"].split(" :: ")[1] for test in results if test["code"] != "PASS"}


def benchmark_select(root: Path) -> None:
    """Mutates 20 covered lines, one at a time. Every test that then fails must be selected."""
    run_line = "{tool} {seed} 1 | grep -x -f %S/../../build/expected{seed}"
    workload = Workload(root, 3000, 200, [run_line], name_length=8)
    workload.generate()
    for seed in range(workload.test_count):
        output = subprocess.check_output(["env", "LLVM_PROFILE_FILE=/dev/null", root / "build/tool0", str(seed), "1"])
        (root / f"build/expected{seed}").write_bytes(output)
    measure_command(LITGUARD_RUN, root)
    selected_shares, failure_count = [], 0
    for path, index in random.Random(2).sample(list_mutable_lines(root), 20):
        original = path.read_text()
        lines = original.splitlines(keepends=True)
        lines[index] = lines[index].replace("==", "!=").replace("*=", "+=").replace("x +", "x -")
        path.write_text("".join(lines))
        select = subprocess.run([LITGUARD, "select", "--base", "main"], cwd=root, capture_output=True, check=True)
        selected_tests = set(select.stdout.decode().split())
        workload.compile_file(path.stem)
        workload.link_tool(0)
        failing_tests = list_failing_tests(root)
        assert failing_tests <= selected_tests, f"{path}:{index + 1}: missed {failing_tests - selected_tests}"
        selected_shares.append(len(selected_tests) / workload.test_count)
        failure_count += len(failing_tests)
        path.write_text(original)
        workload.compile_file(path.stem)
    median_share = statistics.median(selected_shares)
    print(f"  all {failure_count} failures were selected; median share of tests selected {median_share:.1%}")


def benchmark_large(root: Path) -> None:
    """20 binaries whose profiles have 50 MB."""
    Workload(root, 50_000, 100, ["{tool} {seed} 20000"], name_length=900, tool_count=20).generate()
    compare_with_lit(root, 3)


def benchmark_many(root: Path) -> None:
    """Many trivial tests, which show the cost per test."""
    for test_count in (6000, 60_000):
        workload = Workload(root / str(test_count), 250, test_count, ["{tool} {seed} 1"], name_length=8, tool_count=20)
        workload.generate()
        print(f"  {test_count} tests")
        compare_with_lit(workload.root, 3 if test_count < 10_000 else 1, includes_action=True)


def benchmark_binaries(root: Path) -> None:
    """Each test runs its own binary, which its RUN line does not name."""
    for count in (150, 1500):
        run_line = "sh -c 'exec tool$0 1 1' {seed}"
        workload = Workload(root / str(count), 250, count, [run_line], name_length=8, tool_count=count)
        workload.generate()
        commands: dict[str, Command] = {
            f"{count} binaries": LITGUARD_RUN,
            f"{count} binaries, no process monitor": ["env", "LITGUARD_PROCESS_MONITOR=false", *LITGUARD_RUN],
        }
        compare_commands(commands, workload.root, 1)


def benchmark_crashes(root: Path) -> None:
    """200 tests, each with its own input, crash mlir-opt in five ways."""
    cases = sorted((REPOSITORY / "fixtures/crashes").glob("*/input.mlir"))[:5]
    (root / "test").mkdir()
    (root / "test/lit.cfg").write_text(LIT_CONFIG)
    for index in range(200):
        input_path = cases[index % len(cases)]
        args = json.loads(input_path.with_name("case.json").read_text())["args"]
        command = shlex.join([str(LLVM_BIN / "mlir-opt"), "%s", *args])
        (root / f"test/{index}.test").write_text(f"// RUN: {command}\n#test = {index}\n{input_path.read_text()}")
    compare_commands({"lit alone": [*LIT, "test"], "litguard run": LITGUARD_RUN}, root, 1, expected_status=1)
    assert len(list(root.glob("litguard-out/crashes/*/minimized.mlir"))) == len(cases)


def benchmark_request(root: Path) -> None:
    """Triages a small and a large crash from the command line, and with a JSON request."""
    mlir_opt = LLVM_BIN / "mlir-opt"
    case_directory = REPOSITORY / "fixtures/crashes/affine-unroll-zero-step"
    args = json.loads((case_directory / "case.json").read_text())["args"]
    text = (case_directory / "input.mlir").read_text()
    for function_count in (0, 30_000):
        padding = "".join(
            f"func.func @padding{index}(%a: i32) -> i32 {{\n  %b = arith.addi %a, %a : i32\n  return %b : i32\n}}\n"
            for index in range(function_count)
        )
        (root / "input.mlir").write_text(text.replace("func.func", padding + "func.func", 1))
        request = {"irPath": "input.mlir", "runnerArgs": args, "toolPath": str(mlir_opt)}
        (root / "request.json").write_text(json.dumps({**request, "outputDir": "request-out"}))
        print(f"  {function_count} additional functions")
        commands: dict[str, Command] = {
            "command line": [LITGUARD, "triage", "--out", "cli-out", "--", mlir_opt, "input.mlir", *args],
            "JSON request": [LITGUARD, "triage", "--request", "request.json"],
        }
        compare_commands(commands, root, 3)


BENCHMARKS = {
    "pipeline": benchmark_pipeline,
    "merge": benchmark_merge,
    "run": benchmark_run,
    "small": benchmark_small,
    "shards": benchmark_shards,
    "select": benchmark_select,
    "large": benchmark_large,
    "many": benchmark_many,
    "binaries": benchmark_binaries,
    "crashes": benchmark_crashes,
    "request": benchmark_request,
}


def main() -> None:
    if not set(sys.argv[1:]) <= set(BENCHMARKS):
        sys.exit(__doc__)
    for name in sys.argv[1:] or BENCHMARKS:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as directory:
            BENCHMARKS[name](Path(directory).resolve())


if __name__ == "__main__":
    main()
