"""Process timing and table output for the reducer benchmarks."""

import contextlib
import os
import resource
import shutil
import signal
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

BENCH_DIRECTORY = Path(__file__).resolve().parent
REPOSITORY = BENCH_DIRECTORY.parents[1]
POLL_INTERVAL_SECONDS = 0.2


class Measurement(NamedTuple):
    """The size of a reducer's result, and the CPU time of all its processes."""

    size: float
    cpu_seconds: float
    remark: str = ""

    def format_cell(self) -> str:
        remark = f" ({self.remark})" if self.remark else ""
        return f"{self.size:g} in {self.cpu_seconds:.1f} s{remark}"


class Table:
    """A Markdown table with one row per crash and one column per reducer."""

    def __init__(self, size_heading: str, reducers: Sequence[str]) -> None:
        self.input_sizes: list[float] = []
        self.rows: list[Sequence[Measurement]] = []
        print_row(["Crash", size_heading, *reducers])
        print("|---" * (2 + len(reducers)) + "|")

    def add_row(self, name: str, input_size: float, row: Sequence[Measurement]) -> None:
        self.input_sizes.append(input_size)
        self.rows.append(row)
        print_row([name, f"{input_size:g}", *(cell.format_cell() for cell in row)])

    def print_medians(self) -> None:
        cells = ["Median", f"{statistics.median(self.input_sizes):g}"]
        for column in zip(*self.rows):
            size = statistics.median(cell.size for cell in column)
            cpu_seconds = statistics.median(cell.cpu_seconds for cell in column)
            cells.append(Measurement(size, cpu_seconds).format_cell())
        print_row(cells)


def print_row(cells: Sequence[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def find_llvm_tool(name: str, major_version: int) -> str:
    return shutil.which(f"{name}-{major_version}") or f"/usr/lib/llvm-{major_version}/bin/{name}"


def disable_core_files() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def get_children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def list_session_processes(session_id: int) -> Iterator[tuple[int, float]]:
    """Yields each process's ID and CPU seconds, including those of its reaped children."""
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            fields = path.read_text().rpartition(")")[2].split()
            if int(fields[3]) == session_id:
                yield int(path.parent.name), sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def measure_cpu_seconds(command: Sequence[str], directory: Path, limit: int | None = None) -> float:
    """Runs `command` for at most `limit` CPU seconds, so that other load has no effect."""
    start_seconds = get_children_cpu_seconds()
    child = subprocess.Popen(
        command,
        cwd=directory,
        env=dict(os.environ, TMPDIR=str(directory)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    while limit and child.poll() is None:
        time.sleep(POLL_INTERVAL_SECONDS)
        processes = dict(list_session_processes(child.pid))
        if sum(processes.values()) >= limit:
            for process_id in processes:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process_id, signal.SIGKILL)
            child.wait()
            return sum(processes.values())
    child.wait()
    return get_children_cpu_seconds() - start_seconds
