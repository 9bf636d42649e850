"""Git's objects, as bytes."""

from collections.abc import Sequence
from hashlib import sha1

from msgspec import Struct

from shoal.core.text import encode

COMMIT, TREE, BLOB = 1, 2, 3
_HEADERS = {COMMIT: b"commit %d\0", TREE: b"tree %d\0", BLOB: b"blob %d\0"}


class GitObject(Struct, array_like=True, gc=False):
    kind: int
    oid: str
    data: bytes
    previous: str = ""
    """For a tree in which only ids changed: the tree that it was made from."""
    changed: Sequence[int] = ()
    """The offsets of those ids."""


def make_object(kind: int, data: bytes, previous: str = "", changed: Sequence[int] = ()) -> GitObject:
    return GitObject(kind, sha1(_HEADERS[kind] % len(data) + data).hexdigest(), data, previous, changed)


def make_commit(tree: str, parent: str, author: str, date: int, message: str) -> GitObject:
    """Recovery makes commits again from their events, so these bytes are part of the stored format."""
    lineage = f"parent {parent}\n" if parent else ""
    people = (
        f"author {author} <{author}@shoal.invalid> {date} +0000\ncommitter shoal <shoal@shoal.invalid> {date} +0000"
    )
    return make_object(COMMIT, encode(f"tree {tree}\n{lineage}{people}\n\n{message}\n"))
