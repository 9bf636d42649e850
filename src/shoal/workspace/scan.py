"""Finding what changed in a folder. Only files whose status changed are read."""

import os
import stat
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from shoal.core.work import EXECUTABLE, FILE, INCOMING, SUBMODULE, SYMLINK, Entry
from shoal.gitstore.objects import BLOB, make_object
from shoal.gitstore.tree import Tree
from shoal.workspace.ignore import Ignores
from shoal.workspace.paths import OPEN_FOLDER, read_at

MOST_DEPTH = 100
MOST_NEW_FILES = 100_000
MOST_NEW_BYTES = 2**30
_CLOCK_TICK_NS = 20_000_000

Stamp = tuple[int, int, int, int]


class Known(NamedTuple):
    entry: Entry
    stamp: Stamp | None
    """None if the file must be read again."""


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def outlast_clock_tick() -> None:
    """After this, any write gets a later time stamp than the files written so far."""
    time.sleep(_CLOCK_TICK_NS / 1e9)


@dataclass
class Scan:
    known: dict[str, Known]
    """The files as last seen."""
    base: Tree
    """As in git, a file of this tree counts even if it is ignored."""
    changed: Collection[str]
    """The known paths that may not be in `base`."""
    excluded: frozenset[str]
    """Paths that are never looked at."""
    size_limit: int
    found: dict[str, Known] = field(default_factory=dict)
    blobs: list[bytes] = field(default_factory=list)
    unsaved: dict[str, str] = field(default_factory=dict)

    def run(self, root: Path, ignores: Ignores) -> None:
        self._trusted_before = time.time_ns() - _CLOCK_TICK_NS
        self._new_bytes = 0
        self._scan_folder(None, str(root), "", ignores)
        # What cannot be seen has not been deleted.
        hidden = tuple(f"{path}/" if path else "" for path in self.unsaved.keys() | self.excluded)
        for path in self.known.keys() - self.found.keys():
            is_replaced = any(str(folder) in self.found for folder in PurePosixPath(path).parents)
            if not is_replaced and (f"{path}/".startswith(hidden) or self.known[path].entry.mode == SUBMODULE):
                self.found[path] = self.known[path]

    def _scan_folder(self, outer: int | None, name: str, prefix: str, ignores: Ignores | None) -> None:
        """`ignores` is None inside an ignored folder, where only tracked files count."""
        if prefix.count("/") > MOST_DEPTH:
            raise OSError(f"it is more than {MOST_DEPTH} folders deep")
        folder = os.open(name, OPEN_FOLDER, dir_fd=outer)
        try:
            with os.scandir(folder) as listing:
                items = list(listing)
            if ignores and any(item.name == ".gitignore" and item.is_file(follow_symlinks=False) for item in items):
                text = read_at(folder, ".gitignore", self.size_limit).decode("utf-8-sig", "surrogateescape")
                ignores = ignores.within(prefix, text.splitlines())
            for item in items:
                path = prefix + item.name
                if item.name == ".git" or path in self.excluded:
                    continue
                try:
                    self._scan_item(folder, item, path, ignores)
                except FileNotFoundError:
                    continue  # In a shared workspace, another agent's command is running.
                except OSError as error:
                    self.unsaved[path] = error.strerror or str(error)
        finally:
            os.close(folder)

    def _scan_item(self, folder: int, item: "os.DirEntry[str]", path: str, ignores: Ignores | None) -> None:
        known = self.known.get(path)
        if known and known.entry.mode == SUBMODULE:
            return
        if item.is_dir(follow_symlinks=False):
            ignored = not ignores or ignores.cover(f"{path}/")
            if not ignored or self.base.blocks(path):
                self._scan_folder(folder, item.name, f"{path}/", None if ignored else ignores)
            return
        may_be_untracked = not known or (path in self.changed and INCOMING not in path)
        if may_be_untracked and (not ignores or ignores.cover(path)) and not self.base.file(path):
            return
        status = item.stat(follow_symlinks=False)
        if known and known.stamp == stamp_of(status):
            self.found[path] = known
            return
        if len(self.blobs) >= MOST_NEW_FILES or self._new_bytes > MOST_NEW_BYTES:
            raise OSError(f"one step can add at most {MOST_NEW_FILES:,} files and {MOST_NEW_BYTES >> 20:,} MB")
        if stat.S_ISLNK(status.st_mode):
            mode, data = SYMLINK, os.fsencode(os.readlink(item.name, dir_fd=folder))
        elif stat.S_ISREG(status.st_mode):
            mode = EXECUTABLE if status.st_mode & stat.S_IXUSR else FILE
            data = read_at(folder, item.name, self.size_limit)
        else:
            return
        entry = Entry(mode, make_object(BLOB, data).oid)
        if not known or known.entry.oid != entry.oid:
            self.blobs.append(data)
            self._new_bytes += len(data)
        # A file written just now could be written again without its stamp changing.
        self.found[path] = Known(entry, stamp_of(status) if status.st_ctime_ns < self._trusted_before else None)
