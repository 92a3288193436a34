"""The plugin in lit's main process: discovery and selection before the tests, and lit's results after them."""

import json
import multiprocessing.pool
import os
import shlex
import sys
from typing import Any, Dict, List, Union

import lit.main
import lit.Test
import lit.TestingConfig

from . import discovery, worker
from .event_client import EventClient
from .monkeypatch import Function, wrap_function


class MainProcess:
    """Reports one call of lit's main function to litguard."""

    def __init__(self, options: Any, settings: Dict[str, Any], hidden_variables: Dict[str, str]) -> None:
        self.lit_id = os.urandom(6).hex()
        self.settings = settings
        self.hidden_variables = hidden_variables
        self.client = EventClient(settings["socket_path"], self.lit_id)
        self.access_recorder = None
        discovery.patch_discovery()
        if settings["records_dependencies"]:
            from .config_dependencies import AccessRecorder

            self.access_recorder = AccessRecorder()
            wrap_function(lit.TestingConfig.TestingConfig, "load_from_path", self.load_config)
        # lit calls this function right after the discovery.
        wrap_function(lit.main, "determine_order", self.report_discovery)
        wrap_function(lit.main, "filter_by_shard", self.filter_by_shard)
        wrap_function(lit.main, "run_tests", self.run_tests)
        wrap_function(lit.main, "print_results", self.report_results)
        self.client.send_event(
            "start",
            version=lit.__version__,
            lists_only=options.show_suites or options.show_tests or options.show_used_features,
            invocation={
                "interpreter": sys.executable,
                "arguments": sys.argv + shlex.split(os.environ.get("LIT_OPTS", "")),
                "working_directory": os.getcwd(),
                "package_directory": os.path.dirname(os.path.dirname(os.path.abspath(lit.__file__))),
            },
        )

    def load_config(self, original: Function, *args: Any) -> Any:
        assert self.access_recorder
        with self.access_recorder.record_accesses():
            return discovery.load_config(original, *args)

    def report_discovery(self, original: Function, tests: List[Any], *args: Any) -> Any:
        assign_test_ids(tests)
        config_accesses = self.access_recorder.list_accesses() if self.access_recorder else []
        self.client.send_event("discovery", config_accesses=config_accesses, **discovery.describe_discovery(tests))
        return original(tests, *args)

    def filter_by_shard(self, original: Function, tests: List[Any], index: int, total: int, *args: Any) -> List[Any]:
        """Assigns tests to shards in name order.

        lit orders them by their last durations, which differ between machines, so that some tests
        run twice and others never.
        """
        import hashlib

        sorted_tests = sorted(tests, key=lambda test: test.getFullName())
        names = "\n".join(test.getFullName() for test in sorted_tests)
        digest = hashlib.sha256(os.fsencode(names)).hexdigest()[:16]
        self.client.send_event("shard", index=index, total=total, digest=digest)
        shard = set(original(sorted_tests, index, total, *args))
        return [test for test in tests if test in shard]

    def run_tests(self, original: Function, tests: List[Any], lit_config: Any, options: Any, *args: Any) -> None:
        collects_test_programs = "litguard_collect_test_programs" in lit_config.params
        self.client.send_event(
            "plan",
            test_ids=[test.litguard_id for test in tests],
            worker_count=min(len(tests), options.workers),
            collects_test_programs=collects_test_programs,
            requires_coverage=bool(getattr(lit_config, "per_test_coverage", False)),
            ignores_failures=bool(getattr(options, "ignoreFail", False)),
        )
        reply = json.loads(self.client.read_reply())
        deselected_ids = set(reply["deselected_ids"])
        for test in tests:
            if test.litguard_id in deselected_ids:
                test.setResult(lit.Test.Result(lit.Test.EXCLUDED))
        # lit's main function reads the same list afterwards.
        tests[:] = [test for test in tests if test.litguard_id not in deselected_ids]
        if tests:
            settings = worker.WorkerSettings(
                socket_path=self.settings["socket_path"],
                lit_id=self.lit_id,
                crash_directory=os.path.join(self.settings["crash_directory"], self.lit_id),
                seccomp=reply["seccomp"],
                collects_test_programs=collects_test_programs,
            )
            attach_worker(lit_config, worker.ReportingWorker(settings))
            prevent_pool_polling()
            original(tests, lit_config, options, *args)

    def report_results(self, original: Function, tests: List[Any], *args: Any) -> Any:
        """Reports lit's final list, in which the cases of a GoogleTest shard replace the shard."""
        test_ids, cases = [], []
        for test in tests:
            if not hasattr(test, "litguard_id"):
                result = worker.describe_result(test.result)
                cases.append(
                    dict(suite=test.suite.name, path=test.path_in_suite, program=test.file_path, result=result)
                )
            else:
                test_ids.append(test.litguard_id)
        self.client.send_event("finish", test_ids=test_ids, cases=cases)
        # A script can start another lit after this one.
        os.environ.update(self.hidden_variables)
        return original(tests, *args)


def start_standalone(lit_config: Any, plugin: worker.StandaloneWorker) -> None:
    """Sets the profile paths in a lit that does not run below litguard."""

    def run_tests(original: Function, tests: List[Any], *args: Any) -> Any:
        assign_test_ids(tests)
        attach_worker(lit_config, plugin)
        return original(tests, *args)

    lit_config.litguard = None
    discovery.patch_discovery()
    wrap_function(lit.main, "run_tests", run_tests)


def attach_worker(lit_config: Any, plugin: Union[worker.StandaloneWorker, worker.ReportingWorker]) -> None:
    """Forked workers inherit the plugin, and the others unpickle it with the LitConfig."""
    lit_config.litguard = plugin
    lit_config.per_test_coverage = False


def prevent_pool_polling() -> None:
    """Stops the thread that replaces dead workers from spinning while a test result is unread.

    It waits on the result queue as well as on the pool's change notifier. The notifier suffices
    since Python 3.8.3, and ThreadPool uses nothing else.
    """

    def get_sentinels(original: Function, pool: Any) -> List[Any]:
        result_reader = getattr(pool._outqueue, "_reader", None)
        return [sentinel for sentinel in original(pool) if sentinel is not result_reader]

    if sys.version_info >= (3, 8, 3) and hasattr(multiprocessing.pool.Pool, "_get_sentinels"):
        wrap_function(multiprocessing.pool.Pool, "_get_sentinels", get_sentinels)


def assign_test_ids(tests: List[Any]) -> None:
    for test_id, test in enumerate(tests):
        test.litguard_id = test_id
