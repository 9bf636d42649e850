"""libgit2's three-way merges, over objects that are only in memory."""

from collections.abc import Iterator
from typing import Any

import pygit2

from shoal.core.work import FILE, Entry, Files
from shoal.gitstore.objects import BLOB, TREE, GitObject, make_object
from shoal.gitstore.store import Store

Side = tuple[str, Entry] | None
"""A path and what it holds, on one side of a conflict."""


class _Objects(pygit2.OdbBackend):
    """What libgit2 reads and writes during one merge: temporary objects, then the store's blobs."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self.store = store
        self.temporary: dict[str, GitObject] = {}

    def read_cb(self, oid: pygit2.Oid) -> tuple[int, bytes]:
        held = self.temporary.get(str(oid))
        return (held.kind, held.data) if held else (BLOB, self.store.read(str(oid)))

    def read_header_cb(self, oid: pygit2.Oid) -> tuple[int, int]:
        kind, data = self.read_cb(oid)
        return kind, len(data)

    def read_prefix_cb(self, prefix: str) -> Any:
        raise KeyError(prefix)

    def exists_cb(self, oid: pygit2.Oid) -> bool:
        return False  # So that every merged file is written, and so saved.

    def exists_prefix_cb(self, prefix: str) -> Any:
        raise KeyError(prefix)

    def write_cb(self, oid: pygit2.Oid, data: bytes, kind: int) -> None:
        self.store.save(data)

    def refresh_cb(self) -> None:
        pass

    def __iter__(self) -> Iterator[pygit2.Oid]:
        return iter(())


class Libgit2:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._objects = _Objects(store)
        self._database = pygit2.Odb()
        self._database.add_backend(self._objects, 1)
        self._repository = pygit2.Repository(str(store.path))
        self._repository.set_odb(self._database)

    def merge_lines(self, base: bytes, trunk: bytes, incoming: bytes) -> tuple[bytes, bool]:
        """The merged text, and whether it is free of conflicts. None of the three may hold a NUL."""
        sides = []
        for label, data in (("base", base), ("trunk", trunk), ("incoming", incoming)):
            # pygit2 decodes the result as UTF-8. Latin-1 carries any bytes through that unharmed.
            blob = make_object(BLOB, data.decode("latin-1").encode())
            self._objects.temporary[blob.oid] = blob
            sides.append(pygit2.IndexEntry(label, pygit2.Oid(hex=blob.oid), pygit2.enums.FileMode(FILE)))
        merged = self._repository.merge_file_from_index(sides[0], sides[1], sides[2])
        self._objects.temporary.clear()
        assert not isinstance(merged, str)
        return merged.contents.encode("latin-1"), merged.automergeable

    def merge_files(self, base: Files, trunk: Files, incoming: Files) -> tuple[Files, list[tuple[Side, Side, Side]]]:
        """Merge three sets of files, following renames. Returns those that merged, and the conflicts."""
        made: list[GitObject] = []
        roots = [self._store.empty_tree.edit(files, made).oid for files in (base, trunk, incoming)]
        self._objects.temporary = {tree.oid: tree for tree in made if tree.kind == TREE}
        index = self._repository.merge_trees(roots[0], roots[1], roots[2])
        self._objects.temporary.clear()
        conflicts = [(_side(old), _side(ours), _side(theirs)) for old, ours, theirs in index.conflicts or ()]
        disputed = {side[0] for conflict in conflicts for side in conflict if side}
        return {e.path: Entry(int(e.mode), str(e.id)) for e in index if e.path not in disputed}, conflicts


def _side(entry: pygit2.IndexEntry | None) -> Side:
    return (str(entry.path), Entry(int(entry.mode), str(entry.id))) if entry else None
