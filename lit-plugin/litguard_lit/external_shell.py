"""Finds the crashed commands of lit's external shell, from the records that trap.bash writes."""

import contextlib
import itertools
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from typing import Any, Dict, Iterator, List, NamedTuple, Optional, Tuple

from .command import Command, find_expected_crash_program, strip_wrappers
from .crash_capture import CRASH_REPORT_PATTERN, FAULT_SIGNALS, CrashRecorder, is_launcher_crash, truncate_stderr

WORD_PATTERN = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|[$<>]\([^)]*\)|`[^`]*`|\\.|[^\s'"\\])+""", re.DOTALL)
REDIRECTION_PATTERN = re.compile(r"[0-9&]*[<>](?!\()")
# Expanding a word that matches would run a command for a second time.
SUBSTITUTION_PATTERN = re.compile(r"[$<>]\(|`|\$\{[ |]")
# Syntax and builtins with which a RUN line can continue after a failure, or alter the shell's
# options, traps or limits. A match inside quotes only costs time.
COMPOUND_SYNTAX_PATTERN = re.compile(
    r"[;(){}!`\n]|\|\||(?<![>|])&(?!>)"
    r"|(?<![^\s|])(?:\.|source|eval|exec|exit|set|shopt|trap|ulimit|time|coproc|command|builtin)(?!\S)|PS4"
)
DEBUG_MARKER_PATTERN = re.compile(r"%dbg\([^)]*\)")
# The output of `ulimit -a`, such as "stack size (kbytes, -s) 8192".
LIMIT_PATTERN = re.compile(r"-(\w)\) (\d+)$", re.MULTILINE)
# For each option of `ulimit`: the resource and its unit in bytes.
RESOURCES = {"v": ("RLIMIT_AS", 1024), "s": ("RLIMIT_STACK", 1024), "n": ("RLIMIT_NOFILE", 1)}
RECORD_DIRECTORY_SUFFIX = ".bash"
EXPANSION_TIMEOUT_SECONDS = 60


class Record(NamedTuple):
    """The state of bash after a pipeline that may have crashed."""

    # "step" before the next command, or "exit".
    trigger: str
    statuses: List[int]
    script_path: str
    working_directory: str
    variable_declarations: str
    limits: Tuple[Tuple[str, int], ...]
    next_command: str
    # For a plain script, the line at which it ended. For any other, the commands that it has run.
    line_number: int
    commands: List[str]
    environment: Dict[str, str]


class ExpansionDeferred(Exception):
    """A command contains a substitution, so its arguments are known only from the trace of `set -x`."""


def is_plain_script(command_lines: List[str], test_config: Any, lit_config: Any) -> bool:
    """Whether bash traces the script, each line is one pipeline, and any failure ends the script."""
    return bool(
        test_config.pipefail
        # Before release 18, lit enables the trace only on request.
        and getattr(lit_config, "echo_all_commands", True)
        and test_config.environment.keys().isdisjoint(("BASH_ENV", "PS4"))
        # The marker becomes a traced command in the main shell.
        and all(DEBUG_MARKER_PATTERN.match(line) for line in command_lines)
        and not any(COMPOUND_SYNTAX_PATTERN.search(DEBUG_MARKER_PATTERN.sub("", line)) for line in command_lines)
    )


@contextlib.contextmanager
def install_traps(
    recorder: CrashRecorder, environment: Dict[str, str], script_path: str, hides_pattern: bool, is_plain: bool
) -> Iterator[None]:
    previous_environment = dict(environment)
    environment.update(
        BASH_ENV=os.path.join(os.path.dirname(os.path.abspath(__file__)), "trap.bash"),
        LITGUARD_INTERNAL_BASH_ENV=previous_environment.get("BASH_ENV", ""),
        LITGUARD_INTERNAL_RECORDS=recorder.directory + RECORD_DIRECTORY_SUFFIX,
        LITGUARD_INTERNAL_PYTHON=sys.executable,
        LITGUARD_INTERNAL_SCRIPT=script_path,
        LITGUARD_INTERNAL_PATTERN=environment.get("LLVM_PROFILE_FILE", "") if hides_pattern else "",
        LITGUARD_INTERNAL_IS_PLAIN="1" if is_plain and not hides_pattern else "",
    )
    try:
        yield
    finally:
        environment.clear()
        environment.update(previous_environment)


def check_script(recorder: CrashRecorder, command_lines: List[str], stdout: str, stderr: str, status: int) -> None:
    """Records the abnormal terminations of a script that has ended."""
    directory = recorder.directory + RECORD_DIRECTORY_SUFFIX
    terminations = load_records(directory, stdout, stderr) if os.path.isdir(directory) else []
    recorder.terminations.extend(terminations)
    if not terminations and status - 128 in FAULT_SIGNALS:
        # The test has replaced the traps, or the shell is not bash.
        recorder.record_termination("a command", status - 128)
    if status == 0:
        for program in re.findall(r"\bnot +--crash +(\S+)", "\n".join(command_lines)):
            recorder.record_expected_crash(program)
    shutil.rmtree(directory, ignore_errors=True)


def load_records(directory: str, stdout: str, stderr: str) -> List[Dict[str, Any]]:
    # The trace of `set -x` and lit's echo of each RUN line contain the commands, not their output.
    output = re.sub(r"(?m)^(?:\++ .*|.* # RUN: at line \d+|RUN: at line \d+: .*)\n", "", stdout + stderr)
    terminations: List[Dict[str, Any]] = []
    for name in sorted(os.listdir(directory)):
        path = os.path.join(directory, name)
        if name.endswith(".record"):
            terminations += load_terminations(path, output, stderr)
    for termination in terminations:
        if termination["crash"]:
            termination["crash"]["stderr"] = truncate_stderr(output)
    return terminations


def load_terminations(record_path: str, output: str, trace: str) -> List[Dict[str, Any]]:
    try:
        with open(record_path + ".json", encoding="utf-8") as file:
            terminations = list(json.load(file))
    except (OSError, ValueError):
        # `capture_during_script` did not run or did not finish.
        terminations = []
    return terminations or find_terminations(record_path, output, trace)


def capture_during_script(record_path: str) -> None:
    """Called by trap.bash. Copies the inputs of a crash before the script continues."""
    with contextlib.suppress(ExpansionDeferred):
        terminations = find_terminations(record_path, "", None)
        with open(record_path + ".json", "w", encoding="utf-8") as file:
            json.dump(terminations, file)


def find_terminations(record_path: str, output: str, trace: Optional[str]) -> List[Dict[str, Any]]:
    recorder = CrashRecorder(os.path.dirname(record_path)[: -len(RECORD_DIRECTORY_SUFFIX)], [])
    try:
        check_record(recorder, read_record(record_path), output, trace)
    except (OSError, ValueError, IndexError, subprocess.SubprocessError) as error:
        recorder.record_termination("a command", None, capture_error=f"{type(error).__name__}: {error}")
    return recorder.terminations


def read_record(path: str) -> Record:
    with open(path, "rb") as file:
        fields = os.fsdecode(file.read()).split("\0")
    trigger, statuses, script_path, directory, declarations, limits, next_command, line_number, *rest = fields
    command_count = rest.pop(0)
    commands, variables = rest[: int(command_count)], rest[int(command_count) :]
    return Record(
        trigger=trigger,
        statuses=[int(status) for status in re.findall(r"\d+", statuses)],
        script_path=script_path,
        working_directory=directory,
        variable_declarations=declarations,
        limits=parse_changed_limits(limits),
        next_command=next_command,
        line_number=int(line_number),
        commands=commands,
        environment=dict(variable.split("=", 1) for variable in variables if "=" in variable),
    )


def parse_changed_limits(listing: str) -> Tuple[Tuple[str, int], ...]:
    """Returns the limits in the output of `ulimit -a`, if the script has called `ulimit`."""
    limits = []
    for option, value in LIMIT_PATTERN.findall(listing):
        if option in RESOURCES:
            name, unit = RESOURCES[option]
            limits.append((name, int(value) * unit))
    return tuple(limits)


def check_record(recorder: CrashRecorder, record: Record, output: str, trace: Optional[str]) -> None:
    if record.trigger == "step" and is_inside_pipeline(record):
        return
    has_report = record.trigger == "exit" and bool(CRASH_REPORT_PATTERN.search(output))
    # Most failures are no crash, and listing the pipeline can start a process.
    if max(record.statuses) <= 128 and not has_report and not find_signal_reported_by_not(output):
        return
    texts = (record.commands or list_last_pipeline(record))[-len(record.statuses) :]
    for index, status in enumerate(record.statuses):
        signal_number = status - 128 if 128 < status < 160 else None
        if status == 1 and re.match(r"(\S*/)?not ", texts[index]):
            signal_number = find_signal_reported_by_not(output)
        if not (signal_number or is_launcher_crash(status) or (status and has_report)):
            continue
        # FileCheck quotes its input, so the report belongs to the first command that failed.
        has_report = False
        if signal_number and signal_number not in FAULT_SIGNALS:
            recorder.record_termination(WORD_PATTERN.findall(texts[index])[0], signal_number)
            continue
        pipeline = [expand_command(record, texts[index], trace)]
        while index >= len(pipeline) and not pipeline[0].stdin_path:
            pipeline.insert(0, expand_command(record, texts[index - len(pipeline)], trace))
        if not find_expected_crash_program(pipeline[-1].argv):
            pipeline = [strip_wrappers(command) for command in pipeline]
            if pipeline[-1].program:
                recorder.record_crash(pipeline, signal_number, None if signal_number else status, "")


def list_last_pipeline(record: Record) -> List[str]:
    """Returns the simple commands of the line that ended a plain script, as bash prints them."""
    with open(record.script_path, "rb") as file:
        line = os.fsdecode(file.read()).split("\n")[record.line_number - 1]
    printed = run_bash(record, f"f() {{\n{line.rstrip(' &')}\n}}\ndeclare -f f")
    # lit encloses the pipeline in braces.
    pipeline = [text for text in printed.split("\n") if text.strip(" };")][-1]
    groups = itertools.groupby(WORD_PATTERN.findall(pipeline), lambda word: word == "|")
    return [" ".join(words) for is_separator, words in groups if not is_separator]


def find_signal_reported_by_not(output: str) -> Optional[int]:
    """LLVM's `not` turns a crash into status 1 and a message such as "error: Aborted"."""
    for signal_number in FAULT_SIGNALS:
        if f"error: {signal.strsignal(signal_number)}" in output:
            return int(signal_number)
    return None


def is_inside_pipeline(record: Record) -> bool:
    """Between the commands of a pipeline, bash still shows the statuses of the previous pipeline."""
    last_word = [word for word in WORD_PATTERN.findall(record.commands[-1]) if not REDIRECTION_PATTERN.match(word)][-1]
    next_word = WORD_PATTERN.findall(record.next_command)[0]
    pattern = re.escape(last_word) + r"(?:\s*\d*[<>]&?\s*\S+)*\s*\|&?\s*" + re.escape(next_word)
    with open(record.script_path, "rb") as file:
        return bool(re.search(pattern, os.fsdecode(file.read())))


def expand_command(record: Record, text: str, trace: Optional[str]) -> Command:
    """Returns the simple command `text` with the arguments that bash gave it."""
    words = WORD_PATTERN.findall(text)
    # bash prints the redirections of a command last.
    word_count = next((index for index, word in enumerate(words) if REDIRECTION_PATTERN.match(word)), len(words))
    words, redirections = words[:word_count], words[word_count:]
    stdin_path = None
    if "<" in redirections:
        stdin_word = redirections[redirections.index("<") + 1]
        if not has_substitution(stdin_word):
            stdin_path = os.path.join(record.working_directory, expand_words(record, [stdin_word])[0])
    literal_count = next((index for index, word in enumerate(words) if has_substitution(word)), len(words))
    argv = expand_words(record, words[:literal_count])
    if literal_count < len(words):
        if trace is None:
            raise ExpansionDeferred
        argv = find_traced_command(trace, argv)
    return Command(
        argv, "", record.working_directory, record.environment, stdin_path, "2>&1" in redirections, record.limits
    )


def has_substitution(word: str) -> bool:
    unquoted = re.sub(r"""("(?:\\.|[^"\\])*")|'[^']*'|\\.""", lambda match: match[1] or "", word)
    return bool(SUBSTITUTION_PATTERN.search(unquoted))


def expand_words(record: Record, words: List[str]) -> List[str]:
    """Expands quotes, variables and globs in a new bash that has the script's variables."""
    script = f"{record.variable_declarations}\nprintf '%s\\0' '' {' '.join(words)}"
    return run_bash(record, script).split("\0")[1:-1]


def run_bash(record: Record, script: str) -> str:
    """Returns the output of `script`, in the working directory and the environment of `record`."""
    environment = {name: value for name, value in record.environment.items() if name != "BASH_ENV"}
    printed = subprocess.run(
        [shutil.which("bash") or "/bin/bash"],
        input=os.fsencode(script),
        cwd=record.working_directory if os.path.isdir(record.working_directory) else None,
        env=environment,
        capture_output=True,
        timeout=EXPANSION_TIMEOUT_SECONDS,
        check=False,
    )
    return os.fsdecode(printed.stdout)


def find_traced_command(trace: str, prefix: List[str]) -> List[str]:
    """Returns the last command in the output of `set -x` whose arguments start with `prefix`."""
    # bash traces variable assignments on lines of their own.
    assignments = [word for word in prefix if re.match(r"\w+=", word)] if prefix and "=" in prefix[0] else []
    prefix = prefix[len(assignments) :]
    for line in reversed(re.findall(r"(?m)^\++ (.*)", trace)):
        with contextlib.suppress(ValueError):
            argv = shlex.split(line)
            if prefix and argv[: len(prefix)] == prefix:
                return assignments + argv
    raise ValueError(f"the output of `set -x` has no command that starts with {prefix}")
