"""Telling an agent's source files, which an ignore rule would silently leave out, from what tools have made."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from shoal.sandbox.mounts import paths

_SOURCE = re.compile(
    r"\.(pyi?|[cm]?[jt]sx?|vue|svelte|s?css|go|rs|[ch](pp)?|cc|java|kt|scala|cs|swift|rb|php|exs?|erl|hs|ml|lua|dart"
    r"|zig|jl|[rR]|pl|sh|sql|proto)$"
)
_COMPILED_TO_SOURCE = (".ts", ".tsx", ".coffee", ".scss", ".less", ".pyx", ".y", ".l", ".in", ".proto")
_MADE_BY_TOOLS = re.compile(
    r"\..*|_?builds?([-_].*)?|cmake-build.*|bazel-.*|dist|target|out|obj|bin|gen|generated|coverage|htmlcov|_?site"
    r"|public|vendor|_?deps|v?env|te?mp|cache|node_modules|__pycache__|site-packages|CMakeFiles|Pods"
)
_GENERATED_NAMES = (".d.ts", ".min.js", ".min.css", "_version.py", "_pb2.py", "_pb2_grpc.py", ".pb.go", "config.h")
_MOST_NAMES = 500


def is_source(name: str) -> bool:
    return bool(_SOURCE.search(name)) and not name.endswith(_GENERATED_NAMES)


def sources_below(outer: int, name: str, path: str) -> list[str]:
    """The sources in an ignored folder. Nobody writes hundreds of files by hand, so a large folder has none."""
    found: list[str] = []
    for count, (file, is_file) in enumerate(_walk(outer, name, path)):
        if count >= _MOST_NAMES or file.endswith(("/pyvenv.cfg", "/CACHEDIR.TAG", "/CMakeCache.txt")):
            return []
        if is_file and is_source(file):
            found.append(file)
    return found


def not_compiled(sources: Collection[str], tracked: Iterable[str]) -> set[str]:
    """`sources` without those that are named after a tracked file from which a compiler would make them."""
    inputs = {posixpath.basename(path) for path in tracked if path.endswith(_COMPILED_TO_SOURCE)}

    def is_output(name: str) -> bool:
        candidates = {f"{name}.in", *(posixpath.splitext(name)[0] + ending for ending in _COMPILED_TO_SOURCE)}
        return not inputs.isdisjoint(candidates - {name})

    return {path for path in sources if not is_output(posixpath.basename(path))}


def _walk(outer: int, name: str, path: str) -> Iterator[tuple[str, bool]]:
    if _MADE_BY_TOOLS.fullmatch(name):
        return
    with (
        suppress(OSError),
        paths.closed_after(os.open(name, paths.OPEN_FOLDER, dir_fd=outer)) as folder,
        os.scandir(folder) as items,
    ):
        for item in items:
            yield f"{path}/{item.name}", item.is_file(follow_symlinks=False)
            if item.is_dir(follow_symlinks=False):
                yield from _walk(folder, item.name, f"{path}/{item.name}")
