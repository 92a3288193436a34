"""Installs the seccomp filter through which litguard observes the processes of a worker."""

import ctypes
import errno
import os
import re
from typing import Any, Dict, List, Set

from .monkeypatch import Function

PR_SET_NO_NEW_PRIVS = 38
SECCOMP_SET_MODE_FILTER = 1
BPF_INSTRUCTION_SIZE = 8
SCRIPT_SUFFIXES = (".script", ".sh", ".bash", ".py")
MAX_SCRIPT_SIZE = 1 << 20
MAX_PATH_COUNT = 1000


class FilterProgram(ctypes.Structure):
    """struct sock_fprog"""

    _fields_ = [("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p)]


def install_filter(settings: Dict[str, Any]) -> int:
    """Installs the filter on the calling thread, and returns the file descriptor of its listener."""
    libc = ctypes.CDLL(None, use_errno=True)
    instructions = bytes(settings["instructions"])
    program = FilterProgram(len(instructions) // BPF_INSTRUCTION_SIZE, instructions)

    def call_seccomp(flags: int) -> int:
        arguments = (settings["syscall_number"], SECCOMP_SET_MODE_FILTER, flags)
        return int(libc.syscall(*map(ctypes.c_long, arguments), ctypes.byref(program)))

    # An older kernel rejects the first set of flags with EINVAL.
    for flags in settings["flag_sets"]:
        listener = call_seccomp(flags)
        if listener < 0 and ctypes.get_errno() == errno.EACCES:
            libc.prctl(*map(ctypes.c_long, (PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
            listener = call_seccomp(flags)
        if listener >= 0:
            return listener
    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


class PrivilegedLauncher:
    """Starts commands that name a set-user-ID program, such as sudo, from a thread without the filter.

    The filter requires no_new_privs, under which such a program fails. Both are properties of a
    thread, so this object must be created before `install_filter` is called.
    """

    def __init__(self, program_names: List[str]) -> None:
        from concurrent.futures import ThreadPoolExecutor

        command_start = r"""(?:^|[;&|({`'"/!]|\b(?:if|then|else|do|exec|not|env|time|command)\b)"""
        names = "|".join(map(re.escape, program_names))
        self.pattern = re.compile(rf"{command_start}[ \t]*(?:{names})(?![\w./-])", re.MULTILINE)
        self.executor = ThreadPoolExecutor(max_workers=1)
        self.executor.submit(os.getpid).result()

    def is_privileged(self, argv: List[str], program: str, directory: str) -> bool:
        """Whether the command line names a privileged program, directly or through scripts."""
        texts = ["\n".join([program, *argv])]
        visited_paths: Set[str] = set()
        while texts and len(visited_paths) < MAX_PATH_COUNT:
            text = texts.pop()
            if self.pattern.search(text):
                return True
            for word in re.findall(r"""[^\s;&|()<>'"`=]+""", text):
                if "/" in word or word.endswith(SCRIPT_SUFFIXES):
                    path = os.path.join(directory, word)
                    if path not in visited_paths:
                        visited_paths.add(path)
                        texts += read_script(path)
        return False

    def call_without_filter(self, function: Function, *args: Any, **kwargs: Any) -> Any:
        return self.executor.submit(function, *args, **kwargs).result()


def read_script(path: str) -> List[str]:
    """Returns a list with the text of the script at `path`, or an empty list for any other file."""
    has_suffix = path.endswith(SCRIPT_SUFFIXES)
    if not (os.path.isfile(path) and os.access(path, os.R_OK if has_suffix else os.R_OK | os.X_OK)):
        return []
    with open(path, "rb", buffering=0) as file:
        header = file.read(2)
        return [os.fsdecode(header + file.read(MAX_SCRIPT_SIZE))] if has_suffix or header == b"#!" else []
