"""The tests that a source file declares."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Declared:
    name: str
    first_line: int
    last_line: int

    def is_named(self, test: str) -> bool:
        return test.endswith(f"::{self.name}")


def declared_tests(path: str, source: bytes) -> list[Declared]:
    return []
