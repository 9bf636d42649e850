"""Which files and folders one side of a merge renamed, by the rules that `git merge` follows."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from functools import cache
from posixpath import basename

from shoal.core.work import EXECUTABLE, FILE, Entry

EMPTY_BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
_ALIKE, _ALIKE_FOR_NAMESAKES = 0.5, 0.75
_MOST_PAIRS = 100_000
"""Landings wait while files are compared. Past this, a file must keep its content or its name to be followed."""
_PIECE = re.compile(rb"[^\n]{0,63}\n|[^\n]{1,64}")


def is_regular(entry: Entry) -> bool:
    return entry.mode in (FILE, EXECUTABLE)


def is_binary(data: bytes) -> bool:
    return data.find(0, 0, 8000) >= 0


def parent(path: str) -> str:
    return path.rpartition("/")[0]


def find_renames(
    deleted: dict[str, Entry], added: dict[str, Entry], wanted: Collection[str], read: Callable[[str], bytes]
) -> dict[str, str]:
    """Old paths and their new ones. Only the `wanted` old paths are followed if their content changed too."""
    sources = {path: entry for path, entry in sorted(deleted.items()) if entry.oid != EMPTY_BLOB}
    targets = {path: entry for path, entry in sorted(added.items()) if entry.oid != EMPTY_BLOB}
    renames: dict[str, str] = {}
    likeness = _likeness(read)

    def pair(old: str, new: str) -> None:
        renames[old] = new
        del sources[old], targets[new]

    twins = defaultdict(list)
    for old, entry in sources.items():
        twins[entry.oid, is_regular(entry)].append(old)
    for new, entry in list(targets.items()):
        if same := twins.get((entry.oid, is_regular(entry))):
            old = next((path for path in same if basename(path) == basename(new)), same[0])
            same.remove(old)
            pair(old, new)

    namesakes = _by_unique_name(targets)
    for name, old in _by_unique_name(sources).items():
        new = namesakes.get(name, "")
        if new and old in wanted and likeness(sources[old], targets[new]) >= _ALIKE_FOR_NAMESAKES:
            pair(old, new)

    left = [old for old in sources if old in wanted]
    if len(left) * len(targets) <= _MOST_PAIRS:
        scored = ((likeness(sources[old], targets[new]), old, new) for new in targets for old in left)
        alike = [row for row in scored if row[0] >= _ALIKE]
        for _, old, new in sorted(alike, key=lambda row: (-row[0], basename(row[1]) != basename(row[2]))):
            if old in sources and new in targets:
                pair(old, new)
    return renames


def _by_unique_name(paths: Collection[str]) -> dict[str, str]:
    counts = Counter(map(basename, paths))
    return {basename(path): path for path in paths if counts[basename(path)] == 1}


def _likeness(read: Callable[[str], bytes]) -> Callable[[Entry, Entry], float]:
    """A measure of two files: the share of the larger one's bytes that are in lines of the other."""

    @cache
    def pieces(oid: str) -> tuple[int, Counter[bytes]]:
        data = read(oid)
        return len(data), Counter(_PIECE.findall(data if is_binary(data) else data.replace(b"\r\n", b"\n")))

    def likeness(old: Entry, new: Entry) -> float:
        if not (is_regular(old) and is_regular(new)):
            return 0
        (old_size, before), (new_size, after) = pieces(old.oid), pieces(new.oid)
        shared = sum(len(piece) * min(before[piece], after[piece]) for piece in before.keys() & after.keys())
        return shared / max(old_size, new_size)

    return likeness


def folder_destinations(renames: dict[str, str], gone: Collection[str]) -> dict[str, list[str]]:
    """Where most files of each of the folders `gone` went. A tie gives several places."""
    votes: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for old, new in renames.items():
        while (source := parent(old)) in gone:
            votes[source][target := parent(new)] += 1
            # a/x/f to b/x/f says that a went to b. a/x/f to b/y/f does not.
            if basename(source) != basename(target):
                break
            old, new = source, target
    return {old: [new for new, n in counts.items() if n == max(counts.values())] for old, counts in votes.items()}
