"""Starts the plugin in a lit below `litguard run`, and hides it from the tests.

litguard injects the plugin twice, because Python's -E, -I and -S disable the first method and a
wrapper script can replace either variable:

- PYTHONPATH contains the directory of hook/sitecustomize.py.
- LIT_OPTS contains `--config-prefix`, which makes lit execute hook/litguard.site.cfg.
"""

import json
import os
import shlex
import sys
from typing import Any, Dict, Optional

from .monkeypatch import Function, wrap_function

PLUGIN_DIRECTORY = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
HOOK_DIRECTORY = os.path.join(PLUGIN_DIRECTORY, "hook")
CONFIG_PREFIX = os.path.join(HOOK_DIRECTORY, "litguard")


class Launcher:
    """Passes state from lit's parse_args to the LitConfig that lit creates next."""

    def __init__(self, lit_config_class: Any) -> None:
        import lit.cl_arguments

        self.hidden_variables: Dict[str, str] = {}
        self.options: Any = None
        self.settings: Dict[str, Any] = {}
        wrap_function(lit.cl_arguments, "parse_args", self.parse_args)
        wrap_function(lit_config_class, "__init__", self.init_lit_config)

    def parse_args(self, original: Function, *args: Any) -> Any:
        self.hidden_variables = hide_injected_variables()
        self.options = original(*args)
        if self.hidden_variables:
            with open(os.path.join(PLUGIN_DIRECTORY, "settings.json"), encoding="utf-8") as file:
                self.settings = json.load(file)
            self.options.test_paths = self.settings.get("test_paths") or self.options.test_paths
        return self.options

    def init_lit_config(self, original: Function, lit_config: Any, *args: Any, **kwargs: Any) -> None:
        original(lit_config, *args, **kwargs)
        self.start_plugin(lit_config)

    def start_plugin(self, lit_config: Any) -> None:
        hidden_variables, self.hidden_variables = self.hidden_variables, {}
        if not hidden_variables or "lit.main" not in sys.modules:
            return
        from . import discovery, main_process

        # The attribute turns `install` in a lit.cfg into a no-op.
        lit_config.litguard = None
        if self.settings["mode"] == "list":
            discovery.start_listing(self.settings)
        else:
            main_process.MainProcess(self.options, self.settings, hidden_variables)


def patch_entry_points(lit_config_class: Any) -> None:
    """Called by hook/sitecustomize.py, before lit parses its arguments."""
    Launcher(lit_config_class)


def start_during_discovery(lit_config: Any) -> None:
    """Called by hook/litguard.site.cfg, which lit has taken for the suite of its first input."""
    import lit.cl_arguments
    import lit.discovery

    launcher = Launcher(type(lit_config))
    options = lit.cl_arguments.parse_args()
    lit_config.config_prefix = options.configPrefix or "lit"
    for names in (lit_config.config_names, lit_config.site_config_names, lit_config.local_config_names):
        names[:] = [name.replace(CONFIG_PREFIX, lit_config.config_prefix, 1) for name in names]
    launcher.start_plugin(lit_config)
    get_tests_in_suite = lit.discovery.getTestsInSuite

    def restart_discovery(_suite: Any, _path: Any, config: Any, suite_cache: Dict[str, Any], *args: Any) -> Any:
        lit.discovery.getTestsInSuite = get_tests_in_suite
        suite_cache.clear()
        return lit.discovery.getTests(options.test_paths[0], config, suite_cache, *args)[1]

    lit.discovery.getTestsInSuite = restart_discovery


def hide_injected_variables() -> Dict[str, str]:
    """Removes the plugin from os.environ, and returns the previous values of the changed variables."""
    previous_values = {}

    def replace_variable(name: str, value: Optional[str]) -> None:
        previous_values[name] = os.environ.pop(name)
        if value:
            os.environ[name] = value

    python_path = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if HOOK_DIRECTORY in python_path:
        replace_variable("PYTHONPATH", os.pathsep.join(path for path in python_path if path != HOOK_DIRECTORY))
    lit_options = os.environ.get("LIT_OPTS", "")
    if "--config-prefix" in lit_options:
        options = shlex.split(lit_options)
        user_options = [option for option in options if option != f"--config-prefix={CONFIG_PREFIX}"]
        if user_options != options:
            replace_variable("LIT_OPTS", shlex.join(user_options))
    return previous_values
