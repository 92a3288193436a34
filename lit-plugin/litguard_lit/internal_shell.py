"""Finds the crashes among the processes that lit starts itself."""

import os
import signal
import subprocess
from typing import Any, Dict, List, Optional, Tuple

from .command import Command, find_expected_crash_program, is_ulimit_launcher, strip_wrappers
from .crash_capture import CRASH_REPORT_PATTERN, MAX_STDERR_LENGTH, CrashRecorder, is_launcher_crash

# A Popen with the `args` and the keyword arguments of its constructor.
Process = Tuple[Any, Any, Dict[str, Any]]


def check_pipeline(recorder: CrashRecorder, processes: List[Process], results: List[Any], timer: Any) -> None:
    """Checks a pipeline of the internal shell. Its results are the last ones in `results`."""
    results = results[-len(processes) :]
    has_upstream_crash = False
    for index, ((popen, argv, _), result) in enumerate(zip(processes, results)):
        status = popen.returncode
        expected_program = find_expected_crash_program(argv)
        if expected_program:
            if status == 0:
                recorder.record_expected_crash(expected_program)
            continue
        # lit kills a test at its timeout, which is reported as such.
        if not status or (timer.timeoutReached() and status == -signal.SIGKILL):
            continue
        signal_number = get_signal(status, argv)
        stderr = read_stderr(processes[index], result, results[index + 1 :])
        # FileCheck quotes its input, so a report in its output belongs to an earlier command.
        has_report = not has_upstream_crash and CRASH_REPORT_PATTERN.search(stderr)
        # `not` sets exitCode to 0 for a failure that the test expects.
        if signal_number or (result.exitCode and (has_report or is_launcher_crash(status))):
            has_upstream_crash = True
            exit_code = None if signal_number else status
            recorder.record_crash(list_pipeline(processes, index), signal_number, exit_code, stderr)


def check_command(recorder: CrashRecorder, process: Process, output: str) -> None:
    """Checks a command that a test format ran through lit.util.executeCommand."""
    command, status = create_command(process), process[0].returncode
    signal_number = get_signal(status, command.argv)
    if "GTEST_OUTPUT" in command.environment:
        # A GoogleTest shard has no input to reduce, and a rerun would write lit's result file.
        if signal_number:
            recorder.record_termination(command.program, signal_number)
    elif signal_number or CRASH_REPORT_PATTERN.search(output):
        recorder.record_crash([command], signal_number, None if signal_number else status, output)


def get_signal(status: int, argv: List[str]) -> Optional[int]:
    if status < 0:
        return -status
    if is_ulimit_launcher(argv) and is_launcher_crash(status):
        return 256 - status
    return None


def read_stderr(process: Process, result: Any, later_results: List[Any]) -> str:
    """Returns the text that the process wrote to stderr, as far as a redirection has left it accessible."""
    popen, _, options = process
    target = options.get("stderr")
    if target == subprocess.STDOUT:
        return "".join(each.stdout + each.stderr for each in [result, *later_results])
    path = getattr(target, "name", None)
    if isinstance(path, str) and os.path.isfile(path):
        with open(path, "rb") as file:
            file.seek(max(0, os.path.getsize(path) - 2 * MAX_STDERR_LENGTH))
            return file.read().decode(errors="replace")
    if later_results and target == subprocess.PIPE:
        # With `2>&1 >FILE`, the pipe carries stderr.
        return "".join(each.stdout + each.stderr for each in later_results)
    return str(result.stderr)


def list_pipeline(processes: List[Process], index: int) -> List[Command]:
    """Returns the command at `index`, after the commands that are piped into it."""
    start = index
    while start > 0:
        producer, stdin = processes[start - 1][0], processes[start][2].get("stdin")
        if stdin is None or stdin not in (producer.stdout, producer.stderr):
            break
        start -= 1
    return [create_command(process) for process in processes[start : index + 1]]


def create_command(process: Process) -> Command:
    _, args, options = process
    argv = [os.fsdecode(arg) for arg in ([args] if isinstance(args, (str, bytes, os.PathLike)) else args)]
    directory = os.path.abspath(options.get("cwd") or os.getcwd())
    executable, environment = options.get("executable"), options.get("env")
    stdin_name = getattr(options.get("stdin"), "name", None)
    command = Command(
        argv=argv,
        program=os.path.join(directory, executable) if executable else "",
        working_directory=directory,
        environment=dict(os.environ if environment is None else environment),
        stdin_path=stdin_name if isinstance(stdin_name, str) else None,
        merges_stderr=options.get("stderr") == subprocess.STDOUT,
    )
    return strip_wrappers(command)
