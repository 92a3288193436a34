#!/usr/bin/env python3
"""Exit with status 0 if FILE crashes as CONFIG describes. This is the peers' interestingness test.

usage: same_crash.py CONFIG FILE

It shares no code with litguard, so it also checks litguard's results. Two crashes are equal if
they have the same signal and top frame. Two stack overflows are equal if they repeat a common frame.
"""

import json
import os
import re
import subprocess
import sys

Crash = tuple[int, list[str]]  # the signal number and the identifying frames

# The last three hexadecimal digits of an address do not depend on the load address.
FRAME = re.compile(r"^\d+ +(\S+) +0x[0-9a-f]*([0-9a-f]{3})\b", re.MULTILINE)
TIMEOUT_SECONDS = 20
# LLVM prints at most 256 frames.
OVERFLOW_FRAME_COUNT = 250
MIN_REPEAT_COUNT = 8


def capture_crash(command: list[str]) -> Crash | None:
    """Runs `command`, and returns its crash if it has one."""
    environment = dict(os.environ, LLVM_DISABLE_SYMBOLIZATION="1")
    # Two threads that crash at the same time print no trace.
    flag = "--mlir-disable-threading"
    command = [*(argument for argument in command if argument != flag), flag, "-o", os.devnull]
    try:
        run = subprocess.run(command, env=environment, capture_output=True, timeout=TIMEOUT_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        return None
    if run.returncode >= 0:
        return None
    frames = ["+".join(frame) for frame in FRAME.findall(run.stderr.decode(errors="replace"))]
    handler_index = next((index for index, frame in enumerate(frames) if frame.startswith("libc.")), 0)
    tool_frames = [frame for frame in frames[handler_index:] if not frame.startswith("libc.")]
    if len(frames) <= OVERFLOW_FRAME_COUNT:
        return -run.returncode, tool_frames[:1]
    return -run.returncode, sorted({frame for frame in tool_frames if tool_frames.count(frame) >= MIN_REPEAT_COUNT})


def is_same_crash(first: Crash | None, second: Crash | None) -> bool:
    if not first or not second or first[0] != second[0]:
        return False
    return first[1] == second[1] or bool(set(first[1]) & set(second[1]))


def main(config_path: str, input_path: str) -> int:
    with open(config_path, encoding="utf-8") as file:
        config = json.load(file)
    if not is_same_crash(config["crash"], capture_crash([config["tool"], input_path, *config["args"]])):
        return 1
    # The smallest input is saved, so a peer that is terminated or that crashes still has a result.
    result_path = config["result_path"]
    if os.path.getsize(input_path) < os.path.getsize(result_path):
        with open(input_path, "rb") as source, open(result_path + ".new", "wb") as copy:
            copy.write(source.read())
        os.replace(copy.name, result_path)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 3 else __doc__)
