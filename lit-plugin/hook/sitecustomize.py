"""Loads the plugin when lit starts. Every Python process of the wrapped command imports this module."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False  # Importing typing would slow down every process.
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any, Optional

HOOK_DIRECTORY = os.path.dirname(os.path.abspath(__file__))


class LitFinder:
    """An import hook that does nothing until lit.LitConfig is imported."""

    def find_spec(self, name: str, path: "Any", target: "Any" = None) -> "Optional[ModuleSpec]":
        if name != "lit.LitConfig":
            return None
        sys.meta_path.remove(self)
        spec = PathFinder.find_spec(name, path)
        loader: Any = spec and spec.loader
        if loader:
            exec_module = loader.exec_module

            def exec_module_and_patch(module: "ModuleType") -> None:
                exec_module(module)
                sys.path.append(os.path.dirname(HOOK_DIRECTORY))
                from litguard_lit import startup

                startup.patch_entry_points(module.LitConfig)

            loader.exec_module = exec_module_and_patch
        return spec


def import_shadowed_sitecustomize() -> None:
    """Imports the next sitecustomize on sys.path, such as Debian's."""
    start = sys.path.index(HOOK_DIRECTORY) + 1 if HOOK_DIRECTORY in sys.path else 0
    spec = PathFinder.find_spec("sitecustomize", [path for path in sys.path[start:] if path != HOOK_DIRECTORY])
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


sys.meta_path.insert(0, LitFinder())
import_shadowed_sitecustomize()
