"""What happened to each file, in lines."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from shoal.core.work import Files
from shoal.git.diff import Diff
from shoal.git.tree import Tree
from shoal.stored.review.history import Edit
from shoal.stored.stored_run import StoredRun

_MOST_BYTES = 8 * 2**20


class FileChange(Struct):
    """The change to one file."""

    path: str
    change: Literal["added", "altered", "removed"]
    added: int = 0
    removed: int = 0
    note: str = ""
    """What the lines do not show."""
    patch: str | None = None
    """Its hunks, if they were asked for."""


def edits_to(tree: Tree, files: Files) -> dict[str, list[Edit]]:
    return {path: [Edit(tree.file(path), entry)] for path, entry in files.items()}


def file_changes(stored: StoredRun, edits: Mapping[str, Sequence[Edit]], patch: bool = False) -> list[FileChange]:
    return [_file_change(stored, path, edits[path], patch) for path in sorted(edits)]


def _file_change(stored: StoredRun, path: str, edits: Sequence[Edit], with_patch: bool) -> FileChange:
    first, last = edits[0].old, edits[-1].new
    change, lines = FileChange(path, "removed" if not last else "altered" if first else "added"), list[str]()
    if first and last and first.mode != last.mode:
        change.note = f"mode {first.mode:o} to {last.mode:o}"
    for edit in edits:
        old, new = map(stored.content, edit)
        if max(len(old), len(new)) > _MOST_BYTES:
            change.note = "too large to compare"
            continue
        diff = Diff(old, new)
        if diff.is_binary:
            change.note = "binary"
        change.added += diff.added
        change.removed += diff.removed
        lines += diff.text() if with_patch else ()
    change.patch = "".join(lines) if with_patch else None
    return change
