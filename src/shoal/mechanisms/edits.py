"""What a change does to the lines of its files."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from shoal.core.work import Files
from shoal.git.diff import diff_for_model
from shoal.git.tree import Tree
from shoal.mechanisms.context import MechanismContext


@dataclass(frozen=True)
class Edit:
    """A file's text before and after a change."""

    old: str
    new: str

    @cached_property
    def added(self) -> Counter[str]:
        return self._counts[1] - self._counts[0]

    @cached_property
    def removed(self) -> Counter[str]:
        return self._counts[0] - self._counts[1]

    @cached_property
    def _counts(self) -> tuple[Counter[str], ...]:
        return tuple(Counter(filter(str.strip, text.splitlines())) for text in (self.old, self.new))


def edits_between(context: MechanismContext, before: Tree, files: Files) -> dict[str, Edit]:
    return {path: Edit(context.text(before.file(path)), context.text(entry)) for path, entry in files.items()}


def lines_of(text: str) -> list[str]:
    """The lines with their ends, split only where git would."""
    *whole, last = text.split("\n")
    return [f"{line}\n" for line in whole] + ([last] if last else [])


def as_diff(path: str, edit: Edit) -> str:
    return diff_for_model(path, edit.old, edit.new)
