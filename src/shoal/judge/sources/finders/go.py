"""Go's tests, fuzz tests and examples. They are named `package::Test/subtest`."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from shoal.judge.sources.declaration import Declared
from shoal.judge.sources.syntax import ParsedFile, field

_NAME = re.compile(r"(?:Test|Fuzz|Example)(?![a-z])\w*")


def find(file: ParsedFile) -> Iterator[tuple[Declared, Node]]:
    """Each test, with its function."""
    for node in file.root.named_children if file.path.endswith("_test.go") else ():
        name = field(node, "name")
        if not _NAME.fullmatch(name) or (name == "TestMain" and ".M" in field(node, "parameters")):
            continue
        lines = file.line(node.start_byte), file.line(node.end_byte - 1)
        if node.type == "function_declaration":
            own = f"[^:]*::{name}"
            yield Declared(name, *lines, f"{own}(?:/.*)?", own, name), node
        elif node.type == "method_declaration":  # A suite runs its methods as subtests.
            yield Declared(name, *lines, f"[^:]*::Test.*/{name}(?:/.*)?", clue=name), node
