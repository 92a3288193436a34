"""Records the files that lit's configuration files access, for `--record-dependencies`.

A seccomp filter on lit's main process would prevent the workers from installing their own, so
this uses Python's audit events.
"""

import contextlib
import os
import shutil
import sys
from typing import Any, Dict, Iterator, List, Set, Tuple


class AccessRecorder:
    def __init__(self) -> None:
        self.accesses: Set[Tuple[str, str]] = set()
        self.is_recording = False
        sys.addaudithook(self.handle_audit_event)

    @contextlib.contextmanager
    def record_accesses(self) -> Iterator[None]:
        # os.stat has no audit event.
        previous_stat, was_recording = os.stat, self.is_recording

        def record_stat(path: Any, **kwargs: Any) -> os.stat_result:
            self.add_access(path, "stat")
            return previous_stat(path, **kwargs)

        os.stat, self.is_recording = record_stat, True
        try:
            yield
        finally:
            os.stat, self.is_recording = previous_stat, was_recording

    def handle_audit_event(self, event: str, args: Tuple[Any, ...]) -> None:
        if not self.is_recording:
            return
        if event == "open":
            self.add_access(args[0], "write" if args[2] & os.O_ACCMODE == os.O_WRONLY else "read")
        elif event in ("os.listdir", "os.scandir") and not is_called_by_importer():
            self.add_access(args[0] or ".", "list")
        elif event == "subprocess.Popen":
            program, argv, directory, environment = args
            program = os.fsdecode(program)
            if os.sep in program:
                program = os.path.join(os.fsdecode(directory or ""), program)
            self.add_access(shutil.which(program, path=os.pathsep.join(os.get_exec_path(environment))), "execute")
            # The program's own accesses are not visible, so each file among its arguments counts as read.
            for argument in argv[1:]:
                path = os.path.join(os.fsdecode(directory or ""), os.fsdecode(argument))
                if os.path.isfile(path):
                    self.add_access(path, "read")

    def add_access(self, path: Any, kind: str) -> None:
        if self.is_recording and isinstance(path, (str, bytes, os.PathLike)):
            self.accesses.add((os.path.join(os.getcwd(), os.fsdecode(path)), kind))

    def list_accesses(self) -> List[Dict[str, str]]:
        """Lists the recorded accesses and the source files of all imported modules."""
        accesses = {access for access in self.accesses if "__pycache__" not in access[0]}
        for module in list(sys.modules.values()):
            path = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(path, str):
                accesses.add((os.path.abspath(path), "read"))
        return [{"path": path, "kind": kind} for path, kind in sorted(accesses)]


def is_called_by_importer() -> bool:
    """The importer lists each directory on sys.path, which often includes the directory of the tests."""
    return sys._getframe(2).f_code.co_filename.startswith("<frozen importlib")
