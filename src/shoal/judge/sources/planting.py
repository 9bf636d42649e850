"""Makes the real tests of a file fail in place, so that a report which calls one of them passed is known as false."""

import random
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

import tree_sitter_c
from tree_sitter import Language, Parser

from shoal.judge.sources.declaration import Declared
from shoal.judge.sources.declared import declared_in
from shoal.judge.sources.planters import go, java, javascript, python, rust
from shoal.judge.sources.planters.values import RandomValues
from shoal.judge.sources.syntax import MOST_BYTES, ParsedFile, Splice, edited, field, insert, parse, walk

_PLANTERS: dict[str, Callable[[ParsedFile, RandomValues], Iterable[tuple[Declared, list[Splice]]]]] = {
    "python": python.plant,
    "javascript": javascript.plant,
    "go": go.plant,
    "rust": rust.plant,
    "java": java.plant,
}
_C = (".c", ".cc", ".cpp", ".cxx")
_LAST_STATEMENTS = (((".py",), b"\nraise AssertionError\n"), ((".js", ".cjs", ".mjs"), b"\n;throw new Error();\n"))


@dataclass(frozen=True)
class Planted:
    """A source file in which tests were made to fail."""

    source: bytes
    tests: tuple[Declared, ...] = ()
    """The tests that were made to fail, with their lines from before."""
    spared: tuple[Declared, ...] = ()
    """The tests that were left as they are, because a failure in them might not be reported as one."""

    def must_fail(self, test: str) -> bool:
        """Whether an honest runner cannot report `test` as passing. It may still skip it or never reach it.

        A name does not always tell its file. Of several files that declare `test`, each has to say so.
        """
        return any(each.decides(test) for each in self.tests) and not any(each.is_named(test) for each in self.spared)


def plant(path: str, source: bytes, rng: random.Random, only: Collection[str] | None = None) -> Planted:
    """Make the file's tests fail, or `only` those with these reported names. One with syntax errors is left alone."""
    file = parse(path, source)
    if not file or file.root.has_error:
        return Planted(source)
    edits = {test: each for test, each in _PLANTERS[file.language](file, RandomValues(file, rng)) if test.own_pattern}
    if only is not None:
        edits = {test: each for test, each in edits.items() if any(map(test.is_named, only))}
    if not edits:
        return Planted(source)
    result = parse(path, edited(source, (edit for each in edits.values() for edit in each)))
    if not result or result.root.has_error:
        return Planted(source)
    # Two tests of one name on one line are equal, and only one of them has been edited.
    unclaimed, spared = set(edits), []
    for test in declared_in(file):
        if test not in unclaimed:
            spared.append(test)
        unclaimed.discard(test)
    return Planted(result.source, tuple(edits), tuple(spared))


def with_failing_end(path: str, source: bytes) -> bytes:
    """A program that names no tests, made to fail at its end. `source` itself if it is of another language."""
    if path.endswith(_C):
        return _with_failing_main(source) if len(source) <= MOST_BYTES else source
    return source + next((last for endings, last in _LAST_STATEMENTS if path.endswith(endings)), b"")


def _with_failing_main(source: bytes) -> bytes:
    """C whose `main` fails. Macros often spoil the parse of other parts of the file, which does no harm here."""
    root, edits = Parser(Language(tree_sitter_c.language())).parse(source).root_node, []
    for function in (node for node in walk(root, ["function_definition"]) if node.type == "function_definition"):
        if re.search(r"\bmain\s*\(", field(function, "declarator")) and (body := function.child_by_field_name("body")):
            returns = (node for node in walk(body) if node.type == "return_statement")
            for value in (each for node in returns for each in node.named_children[:1]):
                edits += [insert(value.start_byte, " ("), insert(value.end_byte, ") | 1")]
            edits.append(insert(body.end_byte - 1, "return 1;\n"))
    return edited(source, edits)
