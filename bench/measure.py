"""Measures the time and memory of commands in alternating runs."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).resolve().parent.parent
LITGUARD = os.environ.get("BENCH_LITGUARD") or str(REPOSITORY / "target/release/litguard")
LLVM_BIN = REPOSITORY / "target/tools/llvm/bin"
LIT = [os.environ.get("BENCH_LIT") or str(REPOSITORY / "target/tools/bin/lit"), "-q", "--order=lexical"]

Command = Sequence[str | Path]


class Cost(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    """User and system time, with all child processes."""
    peak_megabytes: float
    """The resident size of the largest process."""

    def __str__(self) -> str:
        return f"{self.wall_seconds:8.3f} s wall {self.cpu_seconds:8.3f} s CPU {self.peak_megabytes:6.0f} MB"


def measure_command(command: Command, directory: Path, expected_status: int = 0) -> Cost:
    start_time = time.perf_counter()
    with tempfile.TemporaryFile() as stderr:
        process = subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL, stderr=stderr)
        _, wait_status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(wait_status)
        wall_seconds = time.perf_counter() - start_time
        if process.returncode != expected_status:
            stderr.seek(0)
            raise RuntimeError(f"{command[:8]} exited with {process.returncode}:\n{stderr.read().decode()}")
    return Cost(wall_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def compare_commands(
    commands: dict[str, Command],
    directory: Path,
    round_count: int,
    clean_up: Callable[[], None] | None = None,
    expected_status: int = 0,
) -> list[Cost]:
    """Prints and returns the median cost of each command. They alternate, so that noise affects all equally."""
    samples: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(round_count):
        for name, command in commands.items():
            samples[name].append(measure_command(command, directory, expected_status))
            if clean_up:
                clean_up()
    medians = []
    for name, costs in samples.items():
        medians.append(Cost(*map(statistics.median, zip(*costs))))
        cpu_seconds = sorted(cost.cpu_seconds for cost in costs)
        print(f"  {name:44}{medians[-1]}   CPU {cpu_seconds[0]:.3f} to {cpu_seconds[-1]:.3f} s", flush=True)
    return medians
