import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property


@dataclass(frozen=True)
class Declared:
    """A test in a source file, and the names under which a runner reports it."""

    name: str
    first_line: int
    last_line: int
    pattern: str = field(default="", repr=False)
    """A pattern for all the names that may be this test's, or one of its subtests'."""
    own_pattern: str = field(default="", repr=False)
    """A pattern for the names whose result this test's body is sure to decide. Empty if there are none."""
    clue: str = field(default="", repr=False)
    """A part of each of its names, which spares compiling most patterns."""

    def is_named(self, test: str) -> bool:
        """Whether the reported `test` is this one, one of its cases or one of its subtests.

        A name does not always tell its file, so ask only the declarations of files that may hold it.
        """
        return self.clue in test and bool(self._names.fullmatch(test))

    def decides(self, test: str) -> bool:
        """Whether `test` cannot pass when this test's body fails."""
        return self.clue in test and bool(self.own_pattern and self._own_names.fullmatch(test))

    @cached_property
    def _names(self) -> re.Pattern[str]:
        return re.compile(self.pattern, re.DOTALL)

    @cached_property
    def _own_names(self) -> re.Pattern[str]:
        return re.compile(self.own_pattern, re.DOTALL)


def any_end(steps: Sequence[str], separator: str) -> str:
    """A pattern for a path from any of its steps on, since a runner names it from a root of its own."""
    return "(?:" + "|".join(re.escape(separator.join(steps[start:])) for start in range(len(steps))) + ")"
