"""litguard's lit plugin. It sets the profile path of each test and reports events to litguard."""

import os
from typing import Any


def install(lit_config: Any, directory: str = "") -> None:
    """Gives each process a unique profile path without `litguard run`. Call it from lit.cfg.

    Each lit invocation creates a subdirectory of LITGUARD_PROFILE_DIR, `directory` or
    `litguard-profiles`. Pass that subdirectory to `litguard merge`.
    """
    if hasattr(lit_config, "litguard"):
        return
    import tempfile

    from . import main_process, worker

    directory = os.path.abspath(os.environ.get("LITGUARD_PROFILE_DIR") or directory or "litguard-profiles")
    if "%" in directory:
        lit_config.fatal(
            f"litguard: the profile directory {directory} contains '%', which the profile runtime cannot escape; "
            "set LITGUARD_PROFILE_DIR to another directory"
        )
    os.makedirs(directory, exist_ok=True)
    profile_directory = tempfile.mkdtemp(prefix="run-", dir=directory)
    main_process.start_standalone(lit_config, worker.StandaloneWorker(profile_directory))
    lit_config.note(f"litguard: writing profiles to {profile_directory}")
