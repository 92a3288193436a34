"""Describes the tests that lit has discovered."""

import json
import os
import sys
from typing import Any, Dict, List, Optional, Set

import lit.formats
import lit.main
import lit.Test
import lit.TestingConfig
import lit.TestRunner

from .monkeypatch import Function, wrap_function


def patch_discovery() -> None:
    wrap_function(lit.formats.GoogleTest, "getTestsInDirectory", discover_google_tests)
    wrap_function(lit.TestingConfig.TestingConfig, "load_from_path", load_config)


def start_listing(settings: Dict[str, Any]) -> None:
    """Makes lit write its tests to a file and exit."""

    def write_tests(_original: Function, tests: List[Any], *_args: Any) -> None:
        names = set(settings["check_supported"])
        discovery = describe_discovery(tests)
        for test, entry in zip(tests, discovery["tests"]):
            entry.append(test.getFullName() in names and is_unsupported(test))
        with open(settings["output_path"], "w", encoding="utf-8", errors="replace") as file:
            file.write(json.dumps(discovery, ensure_ascii=False, default=str))
        sys.exit(0)

    patch_discovery()
    # lit calls this function right after the discovery.
    wrap_function(lit.main, "determine_order", write_tests)


def load_config(original: Function, config: Any, path: str, *args: Any) -> Any:
    """Records the directory of a suite's first configuration file, below which lit finds tests by path."""
    vars(config).setdefault("litguard_discovery_root", os.path.dirname(os.path.abspath(path)))
    return original(config, path, *args)


def discover_google_tests(original: Function, *args: Any) -> List[Any]:
    """Prevents `--gtest_list_tests` from writing a default.profraw."""
    config = args[-1]
    environment = config.environment
    config.environment = dict(environment, LLVM_PROFILE_FILE=os.devnull)
    try:
        return list(original(*args))
    finally:
        config.environment = environment


def describe_discovery(tests: List[Any]) -> Dict[str, Any]:
    suite_indexes: Dict[Any, int] = {}
    configs: Dict[Any, Set[Any]] = {}
    entries = []
    for test in tests:
        suite_index = suite_indexes.setdefault(test.suite, len(suite_indexes))
        configs.setdefault(test.suite, {test.suite.config}).add(test.config)
        entries.append([suite_index, test.path_in_suite, test.file_path and get_google_test_program(test)])
    return {"suites": [describe_suite(suite, configs[suite]) for suite in suite_indexes], "tests": entries}


def get_google_test_program(test: Any) -> Optional[str]:
    if getattr(test, "gtest_json_file", None) or isinstance(test.config.test_format, lit.formats.GoogleTest):
        return str(test.file_path)
    return None


def describe_suite(suite: Any, configs: Set[Any]) -> Dict[str, Any]:
    environment = suite.config.environment
    tool_directories = [getattr(suite.config, name, None) for name in ("llvm_tools_dir", "llvm_tools_binary_dir")]
    return {
        "name": suite.name,
        "source_root": suite.source_root,
        "exec_root": suite.exec_root,
        "discovery_root": getattr(suite.config, "litguard_discovery_root", suite.exec_root),
        "suffixes": sorted({suffix for config in configs for suffix in config.suffixes}),
        "tool_directories": [str(directory) for directory in tool_directories if directory],
        "search_path": environment.get("PATH", ""),
        "library_path": environment.get("LD_LIBRARY_PATH", ""),
    }


def is_unsupported(test: Any) -> bool:
    if test.config.unsupported:
        return True
    if not isinstance(test.config.test_format, lit.formats.ShTest):
        return False
    try:
        script = lit.TestRunner.parseIntegratedTestScript(test, require_script=False)
    except (OSError, ValueError):
        # lit reports the test as unresolved when it runs it.
        return False
    return isinstance(script, lit.Test.Result) and script.code is lit.Test.UNSUPPORTED
