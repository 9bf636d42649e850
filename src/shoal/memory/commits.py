"""Records as git commits. These bytes are a stored format.

A record's commit has the record as JSON for its message, what it builds on for its parents, and its code for its tree.
"""

import re
from collections.abc import Sequence

import pygit2

from shoal.core.record import VERIFICATION, Record
from shoal.git.objects import COMMIT, GitObject, make_object
from shoal.git.tree import EMPTY_TREE
from shoal.journal.codec import Loader, dump

FORMAT_VERSION = 1
MOST_BYTES = 2**20
_TITLE = f"shoal record {FORMAT_VERSION}"
_ID = re.compile("[0-9a-f]{40}")
_YEAR_10000 = 253_402_300_800
_LARGEST_SCORE = 1e150
"""Its square is still a float, so means and variances cannot overflow."""


def as_commit(record: Record) -> GitObject:
    return _commit(record.code or EMPTY_TREE, record.parents, record.time, f"{_TITLE}\n\n{dump(record)}")


def log_commit(parents: Sequence[str], time: int) -> GitObject:
    return _commit(EMPTY_TREE, parents, time, "shoal log")


def from_commit(commit: pygit2.Commit, load: Loader[Record]) -> Record | None:
    """The commit's record, or None if it is malformed or of a later format. It may have come from anyone's clone."""
    title, _, body = commit.raw_message.partition(b"\n\n")
    if title != _TITLE.encode() or len(body) > MOST_BYTES:
        return None
    try:
        record = load(body)
    except (ValueError, RecursionError):
        return None
    shape = (tuple(map(str, commit.parent_ids)), str(commit.tree_id))
    return record if shape == (record.parents, record.code or EMPTY_TREE) and not flaw(record) else None


def flaw(record: Record) -> str:
    """Why the memory cannot hold the record, if it cannot."""
    if not all(map(_ID.fullmatch, (*record.parents, record.code or EMPTY_TREE))):
        return "its parents and its code must be whole ids"
    if len(set(record.parents)) < len(record.parents):
        return "it names a parent twice"
    if not 0 <= record.time < _YEAR_10000:
        return "its time is out of range"
    if not all(abs(score) <= _LARGEST_SCORE for score in record.scores):
        return f"a score must be a number within {_LARGEST_SCORE:g} of zero"
    if record.kind == VERIFICATION and (len(record.parents) != 1 or not record.finding):
        return "a verification needs one target and a finding"
    return ""


def _commit(tree: str, parents: Sequence[str], date: int, message: str) -> GitObject:
    lineage = "".join(f"parent {parent}\n" for parent in parents)
    people = "".join(f"{part} shoal <shoal@shoal.invalid> {date} +0000\n" for part in ("author", "committer"))
    return make_object(COMMIT, f"tree {tree}\n{lineage}{people}\n{message}\n".encode())
