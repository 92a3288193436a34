"""The output of `litguard lit-plugin`, which appends a call with the plugin's files."""


def load_litguard(lit_config: object, files: "list[list[str]]") -> None:
    import atexit
    import importlib
    import pathlib
    import shutil
    import sys
    import tempfile

    if "litguard_lit" not in sys.modules:
        # Workers that are not forked import the package again, so it must be on disk.
        directory = pathlib.Path(tempfile.mkdtemp(prefix="litguard-"))
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
        for name, content in files:
            (directory / name).parent.mkdir(exist_ok=True)
            (directory / name).write_text(content, encoding="utf-8")
        sys.path.insert(0, str(directory))
    importlib.import_module("litguard_lit").install(lit_config)
