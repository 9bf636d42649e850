"""The tests that a source file declares."""

from collections.abc import Callable, Iterable
from typing import Protocol

from shoal.judge.sources.declaration import Declared
from shoal.judge.sources.finders import go, java, javascript, python, rust
from shoal.judge.sources.syntax import File, parse

__all__ = ["Declared", "declared_in", "declared_tests"]


class _Found(Protocol):
    @property
    def declared(self) -> Declared: ...


_FINDERS: dict[str, Callable[[File], Iterable[_Found]]] = {
    "python": python.find,
    "javascript": javascript.find,
    "go": go.find,
    "rust": rust.find,
    "java": java.find,
}


def declared_tests(path: str, source: bytes) -> list[Declared]:
    """In the order of the source. There are none in a file of another language, or above `syntax.MOST_BYTES`."""
    return declared_in(file) if (file := parse(path, source)) else []


def declared_in(file: File) -> list[Declared]:
    return sorted((found.declared for found in _FINDERS[file.language](file)), key=lambda test: test.first_line)
