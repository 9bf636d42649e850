"""A seeded stream of changes to a synthetic repository, which knows what the result must be."""

import itertools
import os
import random
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import msgspec

LINES, WIDTH = 32, 64
MERGE_SHARE, CONFLICT_SHARE = 0.1, 0.002
_WORDS = "self value result index return name count items if for in not None path data key".split()  # noqa: SIM905


class Edit(msgspec.Struct, array_like=True, gc=False):
    base: int
    """How many changes had landed in the commit that it was made on."""
    files: dict[str, bytes]
    kind: str
    """`plain`, `merge` or `conflict`."""


class Workload:
    def __init__(self, shape: tuple[int, ...], seed: int = 0) -> None:
        """`shape` is the number of entries at each level; the last level holds the files."""
        self._random = random.Random(seed)
        levels = [[f"d{n:03}" for n in range(width)] for width in shape[:-1]]
        levels.append([f"f{n:04}.txt" for n in range(shape[-1])])
        self._paths = ["/".join(parts) for parts in itertools.product(*levels)]
        self._phrases = [" ".join(self._random.choices(_WORDS, k=20)).encode() for _ in range(997)]
        self._serial = 0
        self.files = {path: b"".join(self._line() for _ in range(LINES)) for path in self._paths}
        """What the trunk must hold once every change so far has been offered, in order."""
        self.landed = 0
        self._changed_by = dict.fromkeys(self._paths, 0)
        self._recent: deque[tuple[str, int, int, bytes, int]] = deque(maxlen=16)

    def next_edit(self, base: int) -> Edit:
        chance, files, kind = self._random.random, {}, "plain"
        roll = chance()
        if roll < MERGE_SHARE + CONFLICT_SHARE and (rival := self._rival(base)):
            path, old, line = rival
            if roll < CONFLICT_SHARE:
                return Edit(base, {path: _with_line(old, line, self._line())}, "conflict")
            line, text, kind = (line + LINES // 2) % LINES, self._line(), "merge"
            files[path] = _with_line(old, line, text)
            self.files[path], self._changed_by[path] = _with_line(self.files[path], line, text), self.landed + 1
        wanted = 1 + int(chance() * 3)
        while len(files) < wanted:
            path = self._paths[int(chance() * len(self._paths))]
            if (since := self._changed_by[path]) <= base:
                line, old = int(chance() * LINES), self.files[path]
                files[path] = self.files[path] = _with_line(old, line, self._line())
                self._changed_by[path] = self.landed + 1
                self._recent.append((path, since, self.landed + 1, old, line))
        self.landed += 1
        return Edit(base, files, kind)

    def _rival(self, base: int) -> tuple[str, bytes, int] | None:
        """A file that has changed once since `base`: its path, its text in `base`, and the line that changed."""
        for path, since, landing, old, line in reversed(self._recent):
            if since <= base < landing == self._changed_by[path]:
                return path, old, line
        return None

    def _line(self) -> bytes:
        self._serial += 1
        return b"%08d %.54b\n" % (self._serial, self._phrases[self._serial % len(self._phrases)])


def record(workload: Workload, commits: int, submitters: int, file: Path) -> None:
    """Each submitter makes its next change on its own last one, by which time all the others have made one too."""
    bases = deque([0] * submitters)
    with file.open("wb") as stream:
        while workload.landed < commits:
            data = msgspec.msgpack.encode(workload.next_edit(bases.popleft()))
            stream.write(len(data).to_bytes(4) + data)
            bases.append(workload.landed)
        # Or the trunk's first syncs would wait for this file to be written.
        stream.flush()
        os.fsync(stream.fileno())


def replay(file: Path) -> Iterator[Edit]:
    decode = msgspec.msgpack.Decoder(Edit).decode
    with file.open("rb", buffering=2**18) as stream:
        while size := stream.read(4):
            yield decode(stream.read(int.from_bytes(size)))


def _with_line(text: bytes, number: int, line: bytes) -> bytes:
    return text[: number * WIDTH] + line + text[(number + 1) * WIDTH :]
