"""Changed lines, of a bounded size."""

from bisect import bisect_right

import msgspec

from shoal.core.errors import RunError
from shoal.core.work import Change, Files
from shoal.git.tree import Tree
from shoal.journal.events import Landed
from shoal.stored.review.changes import file_changes
from shoal.stored.review.history import Edit
from shoal.stored.stored_run import StoredRun
from shoal.web.source import Document, Source

_MOST_FILES = 60
_PATCH_BYTES = 40_000


def tree_after(source: Source, stored: StoredRun, number: int) -> Tree:
    """The trunk once event `number` had happened. Its latest landings may be in the journal only."""
    landings = source.numbers(Landed)
    end = bisect_right(landings, number)
    packed = bisect_right(landings, False, hi=end, key=lambda each: not stored.has(source.landed(each).commit))
    later = {path: entry for each in landings[packed:end] for path, entry in source.landed(each).files.items()}
    return stored.tree(source.landed(landings[packed - 1]).commit if packed else stored.created.start).edit(later)


def landing_diff(source: Source, number: int, landed: Landed) -> Document:
    with source.at_one_moment() as stored:
        return _diff(source, stored, tree_after(source, stored, number - 1), landed.files)


def change_diff(source: Source, change: Change) -> Document:
    with source.at_one_moment() as stored:
        if stored.has(change.base):
            return _diff(source, stored, stored.tree(change.base), change.files)
        landings = reversed(source.numbers(Landed))
        number = next((each for each in landings if source.landed(each).commit == change.base), 0)
        return _diff(source, stored, tree_after(source, stored, number), change.files)


def _diff(source: Source, stored: StoredRun, before: Tree, files: Files) -> Document:
    edits = {path: [Edit(before.file(path), files[path])] for path in sorted(files)[:_MOST_FILES]}
    try:
        changes = file_changes(stored, edits, patch=True)
    except RunError:  # An object is gone, with the user's repository.
        changes = []
    for change in changes:
        change.patch = source.redactor.excerpt(change.patch or "", _PATCH_BYTES)
    return {"files": msgspec.to_builtins(changes), "more": len(files) - len(changes)}
