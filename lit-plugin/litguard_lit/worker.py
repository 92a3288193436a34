"""The plugin in lit's workers: sets the profile path of each test, and reports its start and result."""

import json
import os
import shlex
import subprocess
import time
from typing import Any, Dict, List, NamedTuple, Optional, Tuple

import lit.TestRunner
import lit.util
import lit.worker

from .event_client import EventClient
from .monkeypatch import Function, wrap_function

PROFILE_VARIABLE = "LLVM_PROFILE_FILE"
# litguard truncates the output further, after it has redacted it.
MAX_OUTPUT_LENGTH = 8 << 20
# A Popen with the `args` and the keyword arguments of its constructor.
Process = Tuple[Any, Any, Dict[str, Any]]


def set_profile_pattern(test: Any, pattern: str) -> None:
    """ShTest and GoogleTest pass the configured environment to a test, and ExecutableTest passes lit's own."""
    test.config.environment[PROFILE_VARIABLE] = os.environ[PROFILE_VARIABLE] = pattern


class StandaloneWorker:
    """Sets the profile paths without litguard."""

    def __init__(self, profile_directory: str) -> None:
        self.profile_directory = profile_directory
        wrap_function(lit.worker, "execute", self.execute_test)

    def __reduce__(self) -> Tuple[Any, ...]:
        # Under spawn and forkserver a worker inherits no patch, so unpickling calls the constructor.
        return type(self), (self.profile_directory,)

    def execute_test(self, original: Function, test: Any) -> Any:
        # The test's name is not part of the path, because the profile runtime cannot escape `%`.
        set_profile_pattern(test, os.path.join(self.profile_directory, str(test.litguard_id), "%p-%m.profraw"))
        return original(test)


class WorkerSettings(NamedTuple):
    socket_path: str
    lit_id: str
    crash_directory: str
    # The filter to install, as litguard describes it.
    seccomp: Optional[Dict[str, Any]]
    collects_test_programs: bool


class ReportingWorker:
    """Reports each test to litguard, which replies with the profile pattern for the next one."""

    def __init__(self, settings: WorkerSettings) -> None:
        self.settings = settings
        self.start_time = time.time()
        self.inherited_pattern = os.environ.get(PROFILE_VARIABLE)
        self.client: Optional[EventClient] = None
        # Whether the plugin must hide the profile pattern from programs that a test has built. With
        # the filter, litguard does that when the program starts.
        self.hides_pattern = not settings.collects_test_programs
        self.privileged_launcher: Any = None
        self.reset_test_state(0, "")
        wrap_function(lit.worker, "execute", self.execute_test)
        if settings.seccomp:
            try:
                # Forked workers share this import.
                from . import seccomp  # noqa: F401
            except ImportError:
                pass  # `install_filter` reports it.

    def __reduce__(self) -> Tuple[Any, ...]:
        # Under spawn and forkserver a worker inherits no patch, so unpickling calls the constructor.
        return type(self), (self.settings,)

    def reset_test_state(self, test_id: int, profile_pattern: str) -> None:
        self.test_id = test_id
        self.profile_pattern = profile_pattern
        self.command_lines: List[str] = []
        self.terminations: List[Dict[str, Any]] = []
        # The processes of the pipeline or command that is running, which are checked for crashes.
        self.processes: Optional[List[Process]] = None
        self.is_in_shell = False
        self.has_unfiltered_process = False

    def start_worker(self) -> EventClient:
        """Runs in the worker process, before its first test."""
        client = EventClient(self.settings.socket_path, self.settings.lit_id)
        client.send_event("worker", seccomp_error=self.install_filter(client))
        wrap_function(subprocess.Popen, "__init__", self.start_process)
        wrap_function(lit.TestRunner, "executeScriptInternal", self.run_internal_shell)
        wrap_function(lit.TestRunner, "_executeShCmd", self.run_shell_command)
        wrap_function(lit.TestRunner, "executeScript", self.run_external_shell)
        wrap_function(lit.util, "executeCommand", self.run_command)
        return client

    def install_filter(self, client: EventClient) -> Optional[str]:
        """Passes a seccomp listener to litguard, or returns the reason why that failed."""
        if not self.settings.seccomp:
            return None
        try:
            from . import seccomp

            if self.settings.seccomp["privileged_programs"]:
                self.privileged_launcher = seccomp.PrivilegedLauncher(self.settings.seccomp["privileged_programs"])
            listener = seccomp.install_filter(self.settings.seccomp)
        except (ImportError, OSError) as error:
            return str(error)
        client.send_descriptor(listener)
        os.close(listener)
        self.hides_pattern = False
        return None

    def execute_test(self, original: Function, test: Any) -> Any:
        client = self.client = self.client or self.start_worker()
        # litguard replies after it has collected the previous test's profiles, which bounds the disk usage.
        self.reset_test_state(test.litguard_id, client.read_reply())
        client.send_bytes(b'{"test_start":%d}\n' % self.test_id)
        set_profile_pattern(test, self.profile_pattern)
        test = original(test)
        client.send_event(
            "test_end",
            id=self.test_id,
            result=describe_result(test.result),
            command_lines=self.command_lines,
            search_path=test.config.environment.get("PATH", ""),
            case_names=list_google_test_cases(test),
            terminations=self.terminations,
            has_unfiltered_process=self.has_unfiltered_process,
        )
        return test

    def start_process(self, original: Function, process: Any, args: Any, *more_args: Any, **options: Any) -> None:
        """Wraps Popen.__init__, through which every test format starts its processes."""
        launcher = self.privileged_launcher
        if not self.is_in_shell or launcher or self.hides_pattern:
            argv = [os.fsdecode(arg) for arg in ([args] if isinstance(args, (str, bytes, os.PathLike)) else args)]
            program = os.fsdecode(options.get("executable") or argv[0])
            directory = os.fsdecode(options.get("cwd") or os.getcwd())
            self.adjust_environment(argv, directory, options)
            if launcher and launcher.is_privileged(argv, program, directory):
                self.has_unfiltered_process = True
            else:
                launcher = None
        if launcher:
            launcher.call_without_filter(original, process, args, *more_args, **options)
        else:
            original(process, args, *more_args, **options)
        if self.processes is not None:
            self.processes.append((process, args, options))

    def adjust_environment(self, argv: List[str], directory: str, options: Dict[str, Any]) -> None:
        environment = options.get("env")
        if not self.is_in_shell:
            self.command_lines.append(argv[0] if options.get("shell") else shlex.join(argv))
            # A suite's own format can pass an environment that it created before the test.
            if environment is not None and environment.get(PROFILE_VARIABLE) in (None, self.inherited_pattern):
                environment = options["env"] = {**environment, PROFILE_VARIABLE: self.profile_pattern}
        environment = os.environ if environment is None else environment
        if self.hides_pattern and environment.get(PROFILE_VARIABLE) == self.profile_pattern:
            from .command import is_built_by_test

            if is_built_by_test(argv, directory, environment, self.start_time):
                options["env"] = {name: value for name, value in environment.items() if name != PROFILE_VARIABLE}

    def create_crash_recorder(self) -> Any:
        """Most tests do not crash, so the modules for crashes are imported on demand."""
        from .crash_capture import CrashRecorder

        return CrashRecorder(os.path.join(self.settings.crash_directory, str(self.test_id)), self.terminations)

    def capture_crashes(self, check: Function, *args: Any) -> None:
        """Calls `check(recorder, *args)`. An error loses the capture, and must not change the verdict."""
        recorder = self.create_crash_recorder()
        # A process that `check` starts is not a command of the test.
        was_in_shell, self.is_in_shell = self.is_in_shell, True
        try:
            check(recorder, *args)
        except Exception as error:
            recorder.record_termination("a command", None, capture_error=f"{type(error).__name__}: {error}")
        self.is_in_shell = was_in_shell

    def run_internal_shell(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        self.command_lines += get_script_argument("commands", args, kwargs)
        return original(*args, **kwargs)

    def run_shell_command(self, original: Function, command: Any, *args: Any) -> Any:
        """Checks each pipeline of the internal shell as it ends, while its input files still exist."""
        outer_state = self.is_in_shell, self.processes
        processes: List[Process] = []
        self.is_in_shell, self.processes = True, processes
        try:
            status = original(command, *args)
        finally:
            self.is_in_shell, self.processes = outer_state
        for process, argv, _ in processes:
            if process.returncode or "--crash" in argv:
                from .internal_shell import check_pipeline

                self.capture_crashes(check_pipeline, processes, *args[1:3])
                break
        return status

    def run_external_shell(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        from .external_shell import check_script, install_traps, is_plain_script

        command_lines = list(get_script_argument("commands", args, kwargs))
        self.command_lines += command_lines
        config = get_script_argument("test", args, kwargs).config
        is_plain = is_plain_script(command_lines, config, get_script_argument("litConfig", args, kwargs))
        recorder = self.create_crash_recorder()
        script_path = get_script_argument("tmpBase", args, kwargs) + ".script"
        self.is_in_shell = True
        try:
            with install_traps(recorder, config.environment, script_path, self.hides_pattern, is_plain):
                result = original(*args, **kwargs)
        finally:
            self.is_in_shell = False
        if isinstance(result, tuple):
            self.capture_crashes(check_script, command_lines, *result[:3])
        return result

    def run_command(self, original: Function, *args: Any, **kwargs: Any) -> Any:
        """Checks the command of a format without a shell, such as ExecutableTest."""
        if self.is_in_shell:
            return original(*args, **kwargs)
        processes: List[Process] = []
        self.processes = processes
        try:
            stdout, stderr, status = result = original(*args, **kwargs)
        finally:
            self.processes = None
        if status and processes:
            from .internal_shell import check_command

            self.capture_crashes(check_command, processes[-1], stderr or stdout)
        return result


def get_script_argument(name: str, args: Tuple[Any, ...], kwargs: Dict[str, Any]) -> Any:
    """Returns an argument of executeScript or executeScriptInternal, which a suite can call itself."""
    return kwargs[name] if name in kwargs else args[("test", "litConfig", "tmpBase", "commands").index(name)]


def list_google_test_cases(test: Any) -> List[str]:
    """Returns the cases of a GoogleTest shard, as SUITE/NAME."""
    path = getattr(test, "gtest_json_file", None)
    if not path:
        return []
    try:
        with open(path, encoding="utf-8") as file:
            suites = json.load(file)["testsuites"]
        return [f"{suite['name']}/{case['name']}" for suite in suites for case in suite["testsuite"]]
    except (OSError, ValueError, KeyError):
        # The program crashed before it wrote the file, and lit reports the shard itself.
        return []


def describe_result(result: Any) -> Dict[str, Any]:
    code = result.code
    output = (result.output or "") if code.isFailure or code.name == "UNSUPPORTED" else ""
    if isinstance(output, bytes):
        output = output.decode(errors="replace")
    if len(output) > MAX_OUTPUT_LENGTH:
        output = f"{output[: MAX_OUTPUT_LENGTH // 2]}\n[...]\n{output[-MAX_OUTPUT_LENGTH // 2 :]}"
    return {"code": code.name, "is_failure": bool(code.isFailure), "seconds": result.elapsed or 0.0, "output": output}
