"""The tests that a source file declares."""

from collections.abc import Callable, Iterable

from shoal.judge.sources.declaration import Declared
from shoal.judge.sources.finders import go, java, javascript, python, rust
from shoal.judge.sources.syntax import ParsedFile, parse

_FINDERS: dict[str, Callable[[ParsedFile], Iterable[tuple[Declared, object]]]] = {
    "python": python.find,
    "javascript": javascript.find,
    "go": go.find,
    "rust": rust.find,
    "java": java.find,
}


def declared_tests(path: str, source: bytes) -> list[Declared]:
    """The file's tests, in order. There are none in a file of another language, or above `syntax.MOST_BYTES`."""
    return declared_in(file) if (file := parse(path, source)) else []


def declared_in(file: ParsedFile) -> list[Declared]:
    return sorted((test for test, _ in _FINDERS[file.language](file)), key=lambda test: test.first_line)
