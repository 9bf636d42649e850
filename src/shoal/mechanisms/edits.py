"""What a change does to the lines of its files."""

import difflib
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from shoal.core.text import encode
from shoal.core.work import Files
from shoal.git.tree import Tree
from shoal.mechanisms.context import MechanismContext

_CONTEXT = 3
_MOST_LINES_MATCHED = 5000
"""difflib's time can grow with the square of the lines between a file's first change and its last."""


@dataclass(frozen=True)
class Edit:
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
    """With their ends, and split only where git would."""
    *whole, last = text.split("\n")
    return [f"{line}\n" for line in whole] + ([last] if last else [])


def hunks(old: list[str], new: list[str]) -> list[tuple[int, int, list[str]]]:
    """For each run of changed lines, where it starts and ends in `old`, and what takes its place."""
    shorter = min(len(old), len(new))
    head = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    tail = next((n for n in range(shorter - head) if old[-1 - n] != new[-1 - n]), shorter - head)
    before, after = old[head : len(old) - tail], new[head : len(new) - tail]
    if min(len(before), len(after)) > _MOST_LINES_MATCHED:
        return [(head, head + len(before), after)]
    return [
        (head + start, head + end, after[first:last])
        for kind, start, end, first, last in difflib.SequenceMatcher(None, before, after).get_opcodes()
        if kind != "equal"
    ]


def as_diff(path: str, edit: Edit) -> str:
    """For a model to read. Each hunk is headed by its line in the new file."""
    old, shift, shown = lines_of(edit.old), 0, 0
    rows = [f"--- {path}" + ("" if edit.old or edit.new else " (not text)")]
    changes = hunks(old, lines_of(edit.new))
    for number, (start, end, lines) in enumerate(changes):
        first = max(shown, start - _CONTEXT)
        if first > shown or not number:
            rows.append(f"@@ line {first + shift + 1}")
        shown = min(end + _CONTEXT, changes[number + 1][0] if number + 1 < len(changes) else len(old))
        parts = ((" ", old[first:start]), ("-", old[start:end]), ("+", lines), (" ", old[end:shown]))
        rows += (sign + line.rstrip("\r\n") for sign, some in parts for line in some)
        shift += len(lines) - (end - start)
    return encode("\n".join(rows)).decode()
