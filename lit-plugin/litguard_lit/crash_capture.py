"""Copies the inputs of a crashed command before the test can change them. It never runs a command."""

import os
import re
import shutil
import signal
import tempfile
from typing import Any, Dict, List, Optional

from .command import Command, is_elf_executable

# Evidence of a crash in the output of a program that exits with a status of its own.
CRASH_REPORT_PATTERN = re.compile(
    r"(?:ERROR|WARNING|SUMMARY): \w+Sanitizer|:\d+:\d+: runtime error: |LLVM ERROR: |Stack dump:"
    r"|PLEASE submit a bug report|error in backend: "
)
FAULT_SIGNALS = {
    signal.SIGSEGV,
    signal.SIGABRT,
    signal.SIGBUS,
    signal.SIGFPE,
    signal.SIGILL,
    signal.SIGTRAP,
    signal.SIGSYS,
}
MAX_COPY_SIZE = 256 << 20
MAX_STDERR_LENGTH = 64 << 10


def is_launcher_crash(exit_code: int) -> bool:
    """A Python launcher, such as pip's iree-opt, exits with 256 minus the signal of its child."""
    return 256 - exit_code in FAULT_SIGNALS


def truncate_stderr(stderr: str) -> str:
    """Keeps the last lines. A partial line could hold part of a secret, which redaction would miss."""
    if len(stderr) <= MAX_STDERR_LENGTH:
        return stderr
    return stderr[-MAX_STDERR_LENGTH:].partition("\n")[2]


class CrashRecorder:
    """Appends the abnormal terminations of one test to `terminations`, with copies in `directory`."""

    def __init__(self, directory: str, terminations: List[Dict[str, Any]]) -> None:
        self.directory = directory
        self.terminations = terminations

    def record_termination(
        self,
        program: str,
        signal_number: Optional[int],
        crash: Optional[Dict[str, Any]] = None,
        capture_error: Optional[str] = None,
    ) -> None:
        self.terminations.append(dict(program=program, signal=signal_number, crash=crash, capture_error=capture_error))

    def record_expected_crash(self, program: str) -> None:
        """Records a crash that `not --crash` requires."""
        self.terminations.append(dict(program=program, is_expected=True))

    def record_crash(
        self, pipeline: List[Command], signal_number: Optional[int], exit_code: Optional[int], stderr: str
    ) -> None:
        """Records the last command of `pipeline`. The others produced its standard input."""
        program = pipeline[-1].program or pipeline[-1].argv[0]
        if signal_number and signal_number not in FAULT_SIGNALS:
            self.record_termination(program, signal_number)
            return
        try:
            *producers, command = [self.capture_command(command) for command in pipeline]
        except OSError as error:
            self.record_termination(program, signal_number, capture_error=str(error))
            return
        crash = dict(
            command=command,
            producers=producers,
            signal=signal_number,
            exit_code=exit_code,
            stderr=truncate_stderr(stderr),
        )
        self.record_termination(program, signal_number, crash)

    def capture_command(self, command: Command) -> Dict[str, Any]:
        input_copies = {}
        for argument in command.argv[1:]:
            for path in {argument, argument.partition("=")[2], argument[1:] if argument.startswith("@") else ""}:
                if path and path not in input_copies:
                    copy_path = self.copy_file(os.path.join(command.working_directory, path))
                    if copy_path:
                        input_copies[path] = copy_path
        return {
            "program": command.program or command.argv[0],
            "args": command.argv[1:],
            "working_directory": command.working_directory,
            "environment": command.environment,
            "input_copies": input_copies,
            "stdin_copy": self.copy_file(command.stdin_path) if command.stdin_path else None,
            "limits": command.limits,
            "merges_stderr": command.merges_stderr,
        }

    def copy_file(self, path: str) -> Optional[str]:
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            return None
        if os.path.getsize(path) > MAX_COPY_SIZE or is_elf_executable(path):
            return None
        os.makedirs(self.directory, exist_ok=True)
        copy_path = os.path.join(tempfile.mkdtemp(dir=self.directory), os.path.basename(path))
        shutil.copy(path, copy_path)
        return copy_path
