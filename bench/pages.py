#!/usr/bin/env python3
"""Times how long headless Chromium takes to show the pages of an HTML report.

usage: bench/pages.py HTML_DIRECTORY
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROUND_COUNT = 5


class Browser:
    """A tab that is controlled through the DevTools protocol, on file descriptors 3 and 4."""

    def __init__(self, profile_directory: str) -> None:
        flags = ["--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-background-networking"]
        flags += ["--disable-component-update", f"--user-data-dir={profile_directory}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", "chromium", *flags]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.session: dict[str, str] = {}
        target = self.call_method("Target.createTarget", url="about:blank")
        self.session = self.call_method("Target.attachToTarget", flatten=True, **target)

    def call_method(self, method: str, **params: Any) -> Any:
        """Returns `None` if the call fails, as it does during a navigation."""
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(json.dumps({"id": 1, "method": method, "params": params, **self.session}).encode())
        self.process.stdin.write(b"\0")
        self.process.stdin.flush()
        while True:
            message = bytearray()
            while (byte := self.process.stdout.read(1)) not in (b"\0", b""):
                message += byte
            if "id" in (response := json.loads(message)):
                return response.get("result")

    def measure_page(self, url: str, selector: str) -> float:
        """Returns the seconds until the frame after the one in which `selector` first matches."""
        self.call_method("Page.navigate", url="about:blank")
        start_time = time.perf_counter()
        self.call_method("Page.navigate", url=url)
        expression = (
            f"document.readyState == 'complete' && !!document.querySelector('{selector}')"
            " && new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve, 0, true)))"
        )
        while time.perf_counter() - start_time < 60:
            response = self.call_method("Runtime.evaluate", expression=expression, awaitPromise=True)
            if response and response["result"].get("value"):
                return time.perf_counter() - start_time
            time.sleep(0.005)
        raise TimeoutError(f"{url} has no element that matches {selector}")


def time_pages(html_directory: Path) -> None:
    largest_page = max(html_directory.glob("files/*"), key=lambda path: path.stat().st_size)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile_directory:
        browser = Browser(profile_directory)
        for name, path, selector in [
            ("the overview", html_directory / "index.html", "#tree tbody tr"),
            ("the largest source page", largest_page, "#listing .line"),
        ]:
            samples = [browser.measure_page(path.resolve().as_uri(), selector) for _ in range(ROUND_COUNT)]
            print(f"  {name:44}{statistics.median(samples):8.3f} s wall", flush=True)
        browser.process.terminate()
        browser.process.wait()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    time_pages(Path(sys.argv[1]))
