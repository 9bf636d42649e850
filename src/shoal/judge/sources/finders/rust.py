"""Rust's tests and doc tests. They are named `package.target::module::test` and `package.doc::module::item[2]`."""

import re
from collections.abc import Iterator

from shoal.judge.sources.declaration import Declared
from shoal.judge.sources.finders.rust_items import RustItem, items
from shoal.judge.sources.syntax import ParsedFile

_KINDS = {"src/bin": "bin", "tests": "test", "examples": "example", "benches": "bench"}


def find(file: ParsedFile) -> Iterator[tuple[Declared, RustItem | None]]:
    """Each test, with its function. The doc tests of an item have none."""
    start, modules = _place(file.path)
    for item in items(file):
        if item.is_test:
            own = rf"[\w-]+\.{start}{re.escape('::'.join(item.names))}"
            lines = file.line(item.start), file.line(item.node.end_byte - 1)
            # A macro that makes cases puts them in a module with the function's name.
            cases = "" if "test" in item.attributes else "(?:::.*)?"
            yield Declared(item.name, *lines, own + cases, own, item.name), item
        elif item.examples and item.is_in_product:
            names = [*modules, *item.names] or ["(crate)"]
            path = "::".join(rf"{re.escape(name)}(?:<.*>)?" for name in names)
            lines = file.line(item.comments[0].start_byte), file.line(item.comments[-1].end_byte - 1)
            yield Declared(names[-1], *lines, rf"[\w-]+\.doc::{path}(?:\[\d+\])?", clue=names[-1]), None


def _place(path: str) -> tuple[str, list[str]]:
    """A pattern for the target and the modules that lead to a file in Cargo's usual layout, and those modules."""
    path = f"/{path}".removesuffix(".rs").removesuffix("/mod")
    above, in_source, inner = path.rpartition("/src/")
    if in_source and not inner.startswith("bin/"):
        if inner in ("lib", "main"):
            return "lib::" if inner == "lib" else r"bin\.[\w-]+::", []
        return rf"(?:lib|bin\.[\w-]+)::{re.escape(inner.replace('/', '::'))}::", inner.split("/")
    folders = [(path.rfind(f"/{folder}/"), folder) for folder in _KINDS]
    offset, folder = (len(above), "src/bin") if in_source else max(folders)
    if offset < 0:
        stem = path.rpartition("/")[2]
        return rf"[\w.-]+::(?:{re.escape(stem)}::)?", [] if stem in ("lib", "main") else [stem]
    steps = path[offset + len(folder) + 2 :].split("/")
    below = "".join(f"{step}::" for step in steps[1:] if step != "main")
    # The first step is a target of its own, or a module of another target.
    first = re.escape(steps[0])
    return rf"{_KINDS[folder]}\.(?:{first}|[\w-]+::{first})::{re.escape(below)}", []
