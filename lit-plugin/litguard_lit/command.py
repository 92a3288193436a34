"""A command of a test, and the program behind its wrappers."""

import os
import re
import shutil
from typing import Dict, List, Mapping, NamedTuple, Optional, Tuple

ULIMIT_LAUNCHER = "_launch_with_limit.py"
ULIMIT_VARIABLE_PREFIX = "LIT_INTERNAL_ULIMIT_"


class Command(NamedTuple):
    """One command of a pipeline."""

    argv: List[str]
    # The path of the executable, or "" if it is not resolved.
    program: str
    working_directory: str
    environment: Dict[str, str]
    stdin_path: Optional[str] = None
    merges_stderr: bool = False
    # Resource limits, such as ("RLIMIT_STACK", 65536).
    limits: Tuple[Tuple[str, int], ...] = ()


def is_ulimit_launcher(argv: List[str]) -> bool:
    """Whether this is the script through which the internal shell applies `ulimit`."""
    return len(argv) > 2 and os.path.basename(argv[1]) == ULIMIT_LAUNCHER


def find_expected_crash_program(argv: List[str]) -> Optional[str]:
    """Returns the program in `not --crash PROGRAM ...`."""
    if is_ulimit_launcher(argv):
        argv = argv[2:]
    if len(argv) > 2 and os.path.basename(argv[0]) == "not" and argv[1] == "--crash":
        return argv[2]
    return None


def strip_wrappers(command: Command) -> Command:
    """Returns the command behind `ulimit`, `not`, `env` and variable assignments."""
    argv, environment, limits = list(command.argv), dict(command.environment), list(command.limits)
    search_path = environment.get("PATH")
    if is_ulimit_launcher(argv):
        del argv[:2]
        for name in list(environment):
            if name.startswith(ULIMIT_VARIABLE_PREFIX):
                limits.append((name[len(ULIMIT_VARIABLE_PREFIX) :], int(environment.pop(name))))
    while len(argv) > 1:
        word = argv[0]
        assignment = re.match(r"(\w+)=(.*)", word, re.DOTALL)
        unset_option = re.fullmatch(r"(?:-u|--unset=)(\w+)", word)
        if assignment:
            environment[assignment[1]] = assignment[2]
        elif word in ("-i", "-", "--ignore-environment"):
            environment.clear()
        elif word in ("-u", "--unset") and len(argv) > 2:
            environment.pop(argv.pop(1), None)
        elif unset_option:
            environment.pop(unset_option[1], None)
        elif os.path.basename(word) not in ("env", "not", "exec", "--crash", "--"):
            break
        argv.pop(0)
    if len(argv) == len(command.argv) and command.program:
        return command
    name = os.path.join(command.working_directory, argv[0]) if "/" in argv[0] else argv[0]
    program = shutil.which(name, path=environment.get("PATH", search_path)) or ""
    # A negative limit is RLIM_INFINITY.
    finite_limits = tuple(limit for limit in limits if limit[1] >= 0)
    return command._replace(argv=argv, environment=environment, program=program, limits=finite_limits)


def is_elf_executable(path: str) -> bool:
    with open(path, "rb") as file:
        return os.access(path, os.X_OK) and file.read(4) == b"\x7fELF"


def is_built_by_test(argv: List[str], directory: str, environment: Mapping[str, str], start_time: float) -> bool:
    """Whether the command runs a binary that was written after the tests started."""
    program = strip_wrappers(Command(argv, "", directory, dict(environment))).program
    try:
        return os.path.getmtime(program) >= start_time and is_elf_executable(program)
    except OSError:
        return False
