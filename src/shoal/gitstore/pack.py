"""Git's pack and pack index formats (gitformat-pack).

The index is written from ids that are already known, so git need not read and hash every object again.
"""

import os
import struct
import zlib
from bisect import bisect_left
from collections.abc import Collection, Iterable
from functools import lru_cache
from hashlib import sha1
from itertools import accumulate
from pathlib import Path

from shoal.gitstore.objects import GitObject

_REF_DELTA = 7
_LONGEST_CHAIN = 50
"""Git's own default: reading an object applies this many deltas at most."""
_LARGEST_STORED_BLOCK = 0xFFFF
_LARGEST_COPY = 0xFFFFFF
_LARGE_OFFSET = 1 << 31
_COMPRESS_UP_TO = 4000
"""A pack of more objects than this is not compressed, as that costs more than all the rest of a landing."""

_copy = struct.Struct("<BIHB").pack
_row = struct.Struct(">20sIQ").pack
_stored_block = struct.Struct("<3sHH").pack


def make_pack(objects: Collection[GitObject]) -> bytes:
    pack = b"".join([_header(objects), *_entries(objects)])
    return pack + sha1(pack).digest()


def write_pack(folder: Path, objects: Collection[GitObject]) -> None:
    """Add a durable pack and its index to a repository's `objects/pack`. No id may be in `objects` twice."""
    entries, header = _entries(objects), _header(objects)
    ids = map(bytes.fromhex, [stored.oid for stored in objects])
    rows = list(map(_row, ids, map(zlib.crc32, entries), accumulate(map(len, entries), initial=len(header))))
    pack = b"".join([header, *entries])
    del entries
    checksum = sha1(pack).digest()
    name = folder / f"pack-{checksum.hex()}"
    # Git looks for packs by their index, so that comes last.
    write_durably(name.with_suffix(".pack"), pack, checksum)
    index = _index(sorted(rows), len(pack)) + checksum
    write_durably(name.with_suffix(".idx"), index, sha1(index).digest())


def _header(objects: Collection[GitObject]) -> bytes:
    return struct.pack(">4sII", b"PACK", 2, len(objects))


def _entries(objects: Collection[GitObject]) -> list[bytes]:
    entries: list[bytes] = []
    depths: dict[str, int] = {}
    is_burst = len(objects) > _COMPRESS_UP_TO
    for stored in objects:
        kind, oid, data = stored.kind, stored.oid, stored.data
        # A delta's base must come earlier in this pack, which also rules out cycles.
        depth, base = depths.get(stored.previous, _LONGEST_CHAIN), b""
        if depth < _LONGEST_CHAIN and len(data) <= _LARGEST_COPY:
            kind, base, data = _REF_DELTA, bytes.fromhex(stored.previous), _delta(data, stored.changed)
            depths[oid] = depth + 1
        else:
            depths[oid] = 0
        size = len(data)
        header = _entry_header(kind, size)
        if is_burst and size <= _LARGEST_STORED_BLOCK:
            block = _stored_block(b"\x78\x01\x01", size, size ^ 0xFFFF)
            entries.append(b"".join((header, base, block, data, zlib.adler32(data).to_bytes(4))))
        else:
            entries.append(header + base + zlib.compress(data))
    return entries


@lru_cache(maxsize=4096)
def _entry_header(kind: int, size: int) -> bytes:
    return bytes([kind << 4 | size & 15 | 128]) + _varint(size >> 4) if size > 15 else bytes([kind << 4 | size])


@lru_cache(maxsize=4096)
def _varint(number: int) -> bytes:
    if number < 128:
        return bytes((number,))
    return bytes((number & 127 | 128,)) + _varint(number >> 7)


def _delta(tree: bytes, changed: Iterable[int]) -> bytes:
    """Instructions that copy the previous version of `tree`, but for the 20-byte ids at the offsets `changed`."""
    delta, done = _varint(len(tree)) * 2, 0
    for at in sorted(changed):
        length = at - done  # Never zero, as a mode and a name come before each id.
        delta += _copy(0xFF, done, length & 0xFFFF, length >> 16) + b"\x14" + tree[at : at + 20]
        done = at + 20
    length = len(tree) - done
    return delta + _copy(0xFF, done, length & 0xFFFF, length >> 16) if length else delta


def _index(rows: list[bytes], pack_size: int) -> bytes:
    """`rows` are sorted, and each is an id, the CRC of its entry, and its offset in eight bytes."""
    fanout = [bisect_left(rows, bytes([first])) for first in range(1, 256)] + [len(rows)]
    offsets = [row[28:] for row in rows]
    large: list[bytes] = []
    for number, row in enumerate(rows if pack_size > _LARGE_OFFSET else ()):
        if int.from_bytes(row[24:]) >= _LARGE_OFFSET:
            offsets[number] = (_LARGE_OFFSET | len(large)).to_bytes(4)
            large.append(row[24:])
    ids, checks = [row[:20] for row in rows], [row[20:24] for row in rows]
    return b"".join([struct.pack(">4sI256I", b"\xfftOc", 2, *fanout), *ids, *checks, *offsets, *large])


def write_durably(path: Path, *parts: bytes) -> None:
    unfinished = path.with_name(f"tmp_{os.getpid()}.lock")  # Git passes over such a name, among packs or refs.
    with unfinished.open("wb") as file:
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
