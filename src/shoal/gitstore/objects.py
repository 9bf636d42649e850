"""Git's objects and packs, as bytes."""

import struct
import zlib
from collections.abc import Collection
from hashlib import sha1
from typing import NamedTuple

from shoal.core.text import encode

COMMIT, TREE, BLOB = 1, 2, 3
_HEADERS = {COMMIT: b"commit %d\0", TREE: b"tree %d\0", BLOB: b"blob %d\0"}


class GitObject(NamedTuple):
    kind: int
    oid: str
    data: bytes


def make_object(kind: int, data: bytes) -> GitObject:
    return GitObject(kind, sha1(_HEADERS[kind] % len(data) + data).hexdigest(), data)


def make_commit(tree: str, parent: str, author: str, date: int, message: str) -> GitObject:
    """Recovery makes commits again from their events, so these bytes are part of the stored format."""
    lineage = f"parent {parent}\n" if parent else ""
    people = (
        f"author {author} <{author}@shoal.invalid> {date} +0000\ncommitter shoal <shoal@shoal.invalid> {date} +0000"
    )
    return make_object(COMMIT, encode(f"tree {tree}\n{lineage}{people}\n\n{message}\n"))


def make_pack(objects: Collection[GitObject]) -> bytes:
    pack = bytearray(struct.pack(">4sII", b"PACK", 2, len(objects)))
    for kind, _, data in objects:
        byte, size = kind << 4 | len(data) & 15, len(data) >> 4
        while size:
            pack.append(byte | 128)
            byte, size = size & 127, size >> 7
        pack.append(byte)
        pack += zlib.compress(data, 1)
    return bytes(pack + sha1(pack).digest())
