#!/usr/bin/env python3
"""Checks that the imports in src/ follow the layer order and form no cycle in any directory."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import graphlib

ModulePath = tuple[str, ...]

# A top-level module imports only modules of later layers.
LAYERS = [
    ["cli"],
    ["github", "doctor"],
    ["run"],
    ["config"],
    ["report"],
    ["diff", "triage"],
    ["dependencies"],
    ["store"],
    ["coverage"],
    ["lit", "toolchain", "build_system"],
    ["llvm", "mlir"],
    ["source", "sys"],
]
COMMENT_OR_STRING = re.compile(r"""//[^\n]*|r(#*)".*?"\1|'(?:\\.|[^'\\])'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
USE_DECLARATION = re.compile(r"^ *(pub(?:\(\w+\))? )?use ([^;]+);", re.MULTILINE)
QUALIFIED_PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")


def expand_use_tree(tree: str) -> list[str]:
    """Returns `a::b` and `a::c` for `a::{b, c}`."""
    while match := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        items = [match[1] + item.strip() for item in match[2].split(",") if item.strip()]
        tree = tree[: match.start()] + ",".join(items) + tree[match.end() :]
    return [path.split(" as ")[0].strip() for path in tree.split(",")]


def make_absolute(path: str, module: ModulePath) -> ModulePath:
    segments = path.split("::")
    if segments[0] == "crate":
        return tuple(segments[1:])
    while segments and segments[0] in ("self", "super"):
        if segments.pop(0) == "super":
            module = module[:-1]
    return module + tuple(segments)


def list_imports(sources: dict[ModulePath, str]) -> Iterator[tuple[ModulePath, ModulePath]]:
    """Yields each module with each module that defines an item that it uses."""
    reexports: dict[ModulePath, ModulePath] = {}
    references: list[tuple[ModulePath, ModulePath]] = []
    for module, source in sources.items():
        code = COMMENT_OR_STRING.sub("", source.split("#[cfg(test)]\nmod tests {")[0])
        for visibility, tree in USE_DECLARATION.findall(code):
            for path in expand_use_tree(tree):
                target = make_absolute(path, module)
                if not visibility:
                    references.append((module, target))
                # `pub(crate) use NAME` makes a macro visible at the path that it already has.
                elif target[:-1] != module:
                    reexports[(*module, target[-1])] = target
        for path in QUALIFIED_PATH.findall(USE_DECLARATION.sub("", code)):
            references.append((module, make_absolute(path, module)))
    for module, target in references:
        while len(target) > 1 and target not in sources:
            target = reexports.get(target, target[:-1])
        if target in sources and target != module:
            yield module, target


def main() -> int:
    sources = {}
    for path in Path("src").glob("*/**/*.rs"):
        segments = path.with_suffix("").parts[1:]
        sources[segments[:-1] if segments[-1] == "mod" else segments] = path.read_text()
    layer_indexes = {name: index for index, names in enumerate(LAYERS) for name in names}
    errors = {f"src/{module[0]} is in no layer" for module in sources if module[0] not in layer_indexes}
    graph = defaultdict(set)
    for module, target in list_imports(sources):
        depth = 0
        while module[depth : depth + 1] == target[depth : depth + 1]:
            depth += 1
        graph["::".join(module[: depth + 1])].add("::".join(target[: depth + 1]))
        if depth == 0 and layer_indexes.get(module[0], -1) >= layer_indexes.get(target[0], len(LAYERS)):
            errors.add(f"{'::'.join(module)} imports {'::'.join(target)}, which is not in a lower layer")
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            break
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            errors.add("import cycle: " + " -> ".join(cycle))
            graph[cycle[0]].remove(cycle[1])
    for message in sorted(errors):
        print(message, file=sys.stderr)
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
