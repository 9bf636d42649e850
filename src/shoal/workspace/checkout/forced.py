"""The paths in an agent's git index, by which it says `git add -f`. The host only reads that file, and runs no git."""

import os
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shoal.sandbox.mounts import paths
from shoal.workspace.checkout.scan import Stamp, stamp_of

_LARGEST_INDEX = 2**28
_HEADER = struct.Struct(">4sII")
_BEFORE_NAME = 62
_EXTENDED = 0x40


@dataclass
class IndexWatch:
    """The last known state of an agent's git index."""

    stamp: Stamp | None = None
    untracked: frozenset[str] = frozenset()
    """The paths that the index had at the last look, and the base had not."""

    def read_if_changed(self, root: Path) -> tuple[Stamp, bytes] | None:
        with suppress(OSError), paths.parent_of(root, ".git/index") as (folder, name):
            if (stamp := stamp_of(os.lstat(name, dir_fd=folder))) != self.stamp:
                return stamp, paths.read_at(folder, name, _LARGEST_INDEX)
        return None


def indexed_paths(index: bytes) -> list[str]:
    """The paths in an index of versions 2 to 4. Empty if it is damaged."""
    names: list[str] = []
    try:
        magic, version, count = _HEADER.unpack_from(index)
        at, name, room = _HEADER.size, b"", _LARGEST_INDEX
        for _ in range(count if magic == b"DIRC" else 0):
            start, kept = at + _BEFORE_NAME + (2 if index[at + _BEFORE_NAME - 2] & _EXTENDED else 0), b""
            if version == 4:  # A name says how much to cut off the last one, and what to append.
                cut, start = _number_at(index, start)
                kept = name[: len(name) - cut]
            end = index.index(0, start)
            name = kept + index[start:end]
            if (room := room - len(name)) < 0:
                return []
            names.append(os.fsdecode(name))
            at = end + 1 if version == 4 else end + 8 - (end - at) % 8
    except (struct.error, IndexError, ValueError):
        return []
    return names


def _number_at(index: bytes, at: int) -> tuple[int, int]:
    """One of git's numbers of variable width, and where it ends."""
    number = -1
    for end, byte in enumerate(index[at : at + 4], at + 1):
        number = (number + 1) << 7 | byte & 0x7F
        if byte < 0x80:
            return number, end
    raise ValueError
