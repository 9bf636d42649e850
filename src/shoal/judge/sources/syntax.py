"""Syntax trees of source files, and edits to their bytes."""

import posixpath
import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import tree_sitter_go
import tree_sitter_java
import tree_sitter_javascript
import tree_sitter_python
import tree_sitter_rust
import tree_sitter_typescript
from tree_sitter import Language, Node, Parser

MOST_BYTES = 2 * 2**20
"""A larger file is read as an empty one."""
MOST_SCOPES = 32
"""A test inside more classes, modules or suites than this is not found."""

_GRAMMARS: dict[str, tuple[str, Callable[[], object]]] = {
    ".py": ("python", tree_sitter_python.language),
    ".go": ("go", tree_sitter_go.language),
    ".rs": ("rust", tree_sitter_rust.language),
    ".java": ("java", tree_sitter_java.language),
    ".tsx": ("javascript", tree_sitter_typescript.language_tsx),
    **dict.fromkeys((".ts", ".mts", ".cts"), ("javascript", tree_sitter_typescript.language_typescript)),
    **dict.fromkeys((".js", ".mjs", ".cjs", ".jsx"), ("javascript", tree_sitter_javascript.language)),
}


class Splice(NamedTuple):
    """New text for a range of a file's bytes."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class ParsedFile:
    """A file with its syntax tree."""

    path: str
    source: bytes
    language: str
    root: Node

    def line(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset)

    def between(self, start: int, end: int) -> str:
        return decoded(self.source[start:end])

    def indent(self, offset: int) -> str | None:
        """The indentation. None unless only white space is before `offset` in its line."""
        start = self._line_starts[self.line(offset) - 1]
        is_continued = self.source.endswith((b"\\\n", b"\\\r\n"), 0, start)
        before = self.between(start, min(offset, start + 1000)).removeprefix("\ufeff")
        return None if before.strip() or is_continued else before

    @cached_property
    def newline(self) -> str:
        return "\r\n" if b"\r\n" in self.source else "\n"

    @cached_property
    def text(self) -> str:
        return decoded(self.source)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer(b"\n", self.source))]


def parse(path: str, source: bytes) -> ParsedFile | None:
    """The file with its syntax tree. None for a file of another language."""
    if (ending := posixpath.splitext(path)[1]) not in _GRAMMARS:
        return None
    tree = Parser(_grammar(ending)).parse(source if len(source) <= MOST_BYTES else b"")
    return ParsedFile(path, source, _GRAMMARS[ending][0], tree.root_node)


@cache
def _grammar(ending: str) -> Language:
    return Language(_GRAMMARS[ending][1]())


def decoded(data: bytes) -> str:
    """The text, for which `edited` writes the same bytes back, whatever the file's encoding is."""
    return data.decode(errors="surrogateescape")


def text(node: Node | None) -> str:
    return decoded(node.text or b"") if node else ""


def field(node: Node, name: str) -> str:
    return text(node.child_by_field_name(name))


def parts(node: Node | None) -> list[Node]:
    """The named children, without comments."""
    return [child for child in node.named_children if not child.type.endswith("comment")] if node else []


def walk(node: Node, closed: Collection[str] = ()) -> Iterator[Node]:
    """`node` and all below it, in the order of the source. A node of a type in `closed` is given but not entered."""
    waiting = [node]
    while waiting:
        yield (each := waiting.pop())
        if each.type not in closed:
            waiting += reversed(each.named_children)


def words(source: str) -> set[str]:
    return set(re.findall(r"\w+", source))


def insert(offset: int, new: str) -> Splice:
    return Splice(offset, offset, new)


def replace(node: Node, new: str) -> Splice:
    return Splice(node.start_byte, node.end_byte, new)


def edited(source: bytes, edits: Iterable[Splice]) -> bytes:
    """The edited source. Insertions at one place keep their order. An edit inside a replaced part is left out."""
    pieces, done = [], 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        if start >= done:
            pieces += [source[done:start], new.encode(errors="surrogateescape")]
            done = end
    return b"".join([*pieces, source[done:]])
