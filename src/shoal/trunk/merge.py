"""Carrying a change over to a newer tree. A conflict is a value that holds both sides; none is ever picked."""

from collections.abc import Iterator

from pygit2 import GitError

from shoal.core.work import EXECUTABLE, FILE, INCOMING, Entry, Files
from shoal.gitstore.store import Store
from shoal.gitstore.tree import Tree
from shoal.trunk.libgit2 import Libgit2, Side

_MARKED = "both sides changed the same lines; it holds conflict markers"

Merged = tuple[Files, dict[str, str]]


class Merger:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._libgit2 = Libgit2(store)

    def merge(self, base: Tree, head: Tree, files: Files) -> Merged:
        """Turn an edit of `base` into an edit of `head`. Also returns what happened to each conflicting path."""
        merged: Files = {}
        conflicts: dict[str, str] = {}
        for path, incoming in files.items():
            old, current = base.file(path), head.file(path)
            if incoming == old or (incoming and incoming == current):
                continue
            if current == old and (old or not head.blocks(path) or base.oid == head.oid):
                merged[path] = incoming
            elif old and current and incoming and (result := self._merge_file(old, current, incoming)):
                if result[0] != current:
                    merged[path] = result[0]
                if not result[1]:
                    conflicts[path] = _MARKED
            else:
                return self._merge_with_renames(base, head, files)
        return merged, conflicts

    def _merge_file(self, old: Entry | None, current: Entry, incoming: Entry) -> tuple[Entry, bool] | None:
        """The merged file and whether it is clean. None where lines cannot be merged: links and binary files."""
        if any(entry and entry.mode not in (FILE, EXECUTABLE) for entry in (old, current, incoming)):
            return None
        mode = incoming.mode if old and old.mode == current.mode else current.mode
        if old and old.oid in (current.oid, incoming.oid):
            return Entry(mode, incoming.oid if old.oid == current.oid else current.oid), True
        if current.oid == incoming.oid:
            return (Entry(mode, current.oid), True) if old else None
        texts = [self._store.read(entry.oid) if entry else b"" for entry in (old, current, incoming)]
        if any(b"\0" in text for text in texts):
            return None
        text, clean = self._libgit2.merge_lines(*texts)
        return Entry(mode, self._store.save(text)), clean

    def _merge_with_renames(self, base: Tree, head: Tree, files: Files) -> Merged:
        # Paths that neither side touched cannot take part, so libgit2 is shown only the rest.
        old: Files = {path: base.file(path) for path in base.diff(head) | files}
        current: Files = {path: head.file(path) for path in old}
        try:
            result, disputes = self._libgit2.merge_files(old, current, old | files)
        except GitError as error:  # Such as a name that git does not allow, which landing refuses anyway.
            return {}, dict.fromkeys(files, f"it cannot be merged: {error}")
        conflicts: dict[str, str] = {}
        for before, trunk, incoming in disputes:
            if trunk:
                result[trunk[0]] = current[trunk[0]]
            if trunk and incoming and trunk[0] == incoming[0] and trunk[1] != incoming[1]:
                both = self._merge_file(before[1] if before else None, trunk[1], incoming[1])
                if both and not both[1]:
                    result[trunk[0]], conflicts[trunk[0]] = both[0], _MARKED
                    continue
            if incoming:
                result[incoming[0] + INCOMING] = incoming[1]
            side = incoming or trunk or before
            assert side
            conflicts[side[0]] = _describe(before, trunk, incoming)
        _move_clashes_aside(result, current, conflicts)
        return {p: result.get(p) for p in current | result if result.get(p) != current.get(p)}, conflicts


def _describe(before: Side, trunk: Side, incoming: Side) -> str:
    if incoming:
        here = "has its own version here" if trunk else "deleted or moved it" if before else "has no such file"
        return f"the trunk {here}; the incoming version is in {incoming[0]}{INCOMING}"
    if trunk:
        return "the trunk's version is here; the incoming change deleted it, moved it or made it a folder"
    return "both sides moved or deleted it, in different ways"


def _move_clashes_aside(result: Files, current: Files, conflicts: dict[str, str]) -> None:
    """Where one side has a file and the other a folder, the trunk's keeps the name."""
    for path in list(result):
        clash = next((folder for folder in _folders(path) if result.get(folder)), None)
        if not clash or path not in result:
            continue
        moved = path if current.get(clash) else clash
        result[clash + INCOMING + moved.removeprefix(clash)] = result.pop(moved)
        conflicts[clash] = f"one side has a file here and the other a folder; the incoming one is {clash}{INCOMING}"


def _folders(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
