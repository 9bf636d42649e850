"""Git trees in memory. A tree never changes; an edit shares all that it did not touch with the original."""

import os
from collections.abc import Callable, Iterator

from shoal.core.work import FILE, FOLDER, Entry, Files
from shoal.gitstore.objects import TREE, GitObject, make_object

EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
_OLD_GROUP_WRITABLE = 0o100664
_NO_ROW = (0, 0)

_Index = dict[str, tuple[int, int]]
"""For each name, its mode and where its id starts in the tree's bytes."""


class PathClashError(Exception):
    """An edit needs one path to be both a file and a folder."""


class Tree:
    __slots__ = ("_children", "_data", "_index", "_read", "oid")

    def __init__(
        self,
        oid: str,
        data: bytes,
        read: Callable[[str], bytes],
        index: _Index | None = None,
        children: "dict[str, Tree] | None" = None,
    ) -> None:
        self.oid = oid
        self._data = data
        self._read = read
        self._index = _parse(data) if index is None else index
        self._children = {} if children is None else children

    def file(self, path: str) -> Entry | None:
        """The entry at `path`, unless that is missing or a folder."""
        *folders, name = path.split("/")
        tree = self
        for folder in folders:
            tree = tree._children.get(folder) or tree._child(folder)
        mode, at = tree._index.get(name, _NO_ROW)
        return Entry(mode, tree._data[at : at + 20].hex()) if at and mode != FOLDER else None

    def blocks(self, path: str) -> bool:
        """Whether a new file at `path` would meet a folder of its name, or a file where it needs a folder."""
        name, _, rest = path.partition("/")
        if self._is_folder(name):
            return not rest or self._child(name).blocks(rest)
        return bool(rest) and name in self._index

    def walk(self, prefix: str = "") -> Iterator[tuple[str, Entry]]:
        for name in self._index:
            if (entry := self._entry(name)) and entry.mode != FOLDER:
                yield prefix + name, entry
            else:
                yield from self._child(name).walk(f"{prefix}{name}/")

    def diff(self, other: "Tree", prefix: str = "") -> Files:
        """The edit that turns this tree into `other`."""
        files: Files = {}
        if self.oid == other.oid:
            return files
        for name in self._index | other._index:
            old, new = self._entry(name), other._entry(name)
            if old == new:
                continue
            if new and new.mode != FOLDER:
                files[prefix + name] = new
            elif old and old.mode != FOLDER:
                files[prefix + name] = None
            if (old and old.mode == FOLDER) or (new and new.mode == FOLDER):
                files |= self._child(name).diff(other._child(name), f"{prefix}{name}/")
        return files

    def edit(self, files: Files, made: list[GitObject] | None = None) -> "Tree":
        """This tree with `files` applied. The new tree objects are appended to `made`."""
        made = [] if made is None else made
        if len(files) == 1:
            ((path, entry),) = files.items()
            if entry and (tree := self._with_content(path, entry, made)):
                return tree
        updates: Files = {}
        below: dict[str, Files] = {}
        for path, entry in files.items():
            name, _, rest = path.partition("/")
            if rest:
                below.setdefault(name, {})[rest] = entry
            elif entry or not self._is_folder(name):
                updates[name] = entry
        children = self._children.copy()
        for name, inner in below.items():
            child = self._child(name).edit(inner, made)
            if child._data:
                if updates.get(name) or (name not in updates and name in self._index and not self._is_folder(name)):
                    raise PathClashError(name)
                updates[name], children[name] = Entry(FOLDER, child.oid), child
            elif self._is_folder(name):
                updates.setdefault(name, None)
                children.pop(name, None)
        for name, entry in updates.items():
            if entry and name not in below and self._is_folder(name):
                raise PathClashError(name)
        stored, index = self._updated(updates)
        made.append(stored)
        return Tree(stored.oid, stored.data, self._read, index, children)

    def _with_content(self, path: str, entry: Entry, made: list[GitObject]) -> "Tree | None":
        """The commonest edit by far, made directly: new content for one file. None if `path` is not such a file."""
        name, _, rest = path.partition("/")
        mode, at = self._index.get(name, _NO_ROW)
        children = self._children
        if rest and mode == FOLDER:
            child = (children.get(name) or self._child(name))._with_content(rest, entry, made)
            if not child:
                return None
            oid, children = child.oid, {**children, name: child}
        elif not rest and mode == entry.mode:
            oid = entry.oid
        else:
            return None
        data = self._data[:at] + bytes.fromhex(oid) + self._data[at + 20 :]
        made.append(stored := make_object(TREE, data, self.oid, (at,)))
        return Tree(stored.oid, data, self._read, self._index, children)

    def _updated(self, updates: Files) -> tuple[GitObject, _Index | None]:
        data, changed = self._data, []
        for name, entry in updates.items():
            mode, at = self._index.get(name, _NO_ROW)
            if not entry or entry.mode != mode:
                return make_object(TREE, _serialise({name: self._entry(name) for name in self._index} | updates)), None
            data = data[:at] + bytes.fromhex(entry.oid) + data[at + 20 :]
            changed.append(at)
        # Only ids changed, so every row is where it was.
        return make_object(TREE, data, self.oid, changed), self._index

    def _entry(self, name: str) -> Entry | None:
        row = self._index.get(name)
        return Entry(row[0], self._data[row[1] : row[1] + 20].hex()) if row else None

    def _is_folder(self, name: str) -> bool:
        row = self._index.get(name)
        return row is not None and row[0] == FOLDER

    def _child(self, name: str) -> "Tree":
        """The folder `name`, or an empty tree if there is none."""
        if child := self._children.get(name):
            return child
        entry = self._entry(name)
        if not entry or entry.mode != FOLDER:
            return Tree(EMPTY_TREE, b"", self._read)
        child = self._children[name] = Tree(entry.oid, self._read(entry.oid), self._read)
        return child


def _parse(data: bytes) -> _Index:
    index, start = {}, 0
    while start < len(data):
        end = data.index(0, start)
        digits, _, name = data[start:end].partition(b" ")
        mode = int(digits, 8)
        index[os.fsdecode(name)] = (FILE if mode == _OLD_GROUP_WRITABLE else mode, end + 1)
        start = end + 21
    return index


def _serialise(entries: Files) -> bytes:
    rows = []
    for name, entry in entries.items():
        if entry:
            spelt = os.fsencode(name)
            # Git sorts a folder as if its name ended in a slash.
            order = spelt + b"/" if entry.mode == FOLDER else spelt
            rows.append((order, b"%o %b\0%b" % (entry.mode, spelt, bytes.fromhex(entry.oid))))
    return b"".join(row for _, row in sorted(rows))
