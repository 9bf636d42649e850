import math
import os
import stat
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from shoal.core.work import EXECUTABLE, FILE, INCOMING, SUBMODULE, SYMLINK, Entry
from shoal.git.objects import BLOB, make_object
from shoal.git.tree import Tree
from shoal.sandbox.mounts.paths import OPEN_FOLDER, closed_after, read_at
from shoal.workspace.checkout.ignore import Ignores, lines_of
from shoal.workspace.checkout.overlooked import is_source, sources_below

MOST_DEPTH = 100
MOST_NEW_FILES = 100_000
MOST_NEW_BYTES = 2**30
CLOCK_TICK = 0.02
"""Two writes that are this many seconds apart get different time stamps."""
_HURRIED_WORK = 2000
"""The most work of a hurried scan, in names listed. Reading a file counts as ten, and one more for each kilobyte."""

Stamp = tuple[int, int, int, int]


class KnownFile(NamedTuple):
    """A file as it was last seen."""

    entry: Entry
    stamp: Stamp | None
    """None if the file must be read again."""
    is_pristine: bool = False
    """It is as Shoal wrote it, for as long as its stamp is the same."""


class LongScanError(Exception):
    """A scan is too long for the event loop."""


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def folders_of(files: Collection[str]) -> set[str]:
    folders: set[str] = set()
    for file in files:
        folder = file
        while (folder := folder.rpartition("/")[0]) and folder not in folders:
            folders.add(folder)
    return folders


@dataclass
class Scan:
    """One search for what changed in a folder. Only files whose status changed are read."""

    known: dict[str, KnownFile]
    """The files as last seen."""
    base: Tree
    """As in git, a file of this tree counts even if it is ignored."""
    changed: Collection[str]
    """The known paths that may not be in `base`."""
    excluded: frozenset[str]
    """Paths that are never looked at."""
    size_limit: int
    beneath: Mapping[str, bytes]
    """The .gitignore files that apply without being in the folder, as those of an overlay's lower folder do."""
    kept: Collection[str] = ()
    """Paths that count even if they are ignored."""
    written: Collection[str] = ()
    """Paths to report if they are ignored, whatever their names."""
    has_filters: bool = False
    read: dict[str, KnownFile] = field(default_factory=dict)
    """The files that are new, or that may have changed."""
    contents: dict[str, bytes] = field(default_factory=dict)
    """The ones among them that may need converting. Until that is done, their entries in `read` are of these bytes."""
    forced: set[str] = field(default_factory=set)
    """The paths of `kept` that are here and ignored."""
    ignored: set[str] = field(default_factory=set)
    """Files that were left out, and may be somebody's work."""
    gone: set[str] = field(default_factory=set)
    blobs: list[bytes] = field(default_factory=list)
    unsaved: dict[str, str] = field(default_factory=dict)

    def run(self, root: Path, ignores: Ignores, only: Collection[str] | None, hurried: bool) -> None:
        """Look at the files in `only`, or at all. If `hurried`, raise LongScanError rather than take long."""
        self._trusted_before = time.time_ns() - int(CLOCK_TICK * 1e9)
        self._new_files = self._new_bytes = 0
        self._entered = folders_of([*self.kept, *self.written])
        self._work_left = _HURRIED_WORK if hurried else math.inf
        self._focus = None if only is None else {*only, *folders_of(only)}
        self._same: set[str] = set()
        self._looked_into = {*self.changed, *self.kept} if self.kept else self.changed
        self._scan_folder(None, str(root), "", ignores)
        expected = self.known.keys() if only is None else {path for path in only if path in self.known}
        if len(self._same) < len(expected):
            for path in expected - self._same - self.read.keys():
                is_kept = self.known[path].entry.mode == SUBMODULE and not self._is_replaced(path)
                if not is_kept and not self.cannot_see(path):
                    self.gone.add(path)

    def cannot_see(self, path: str) -> bool:
        """Whether `path` is out of sight, which does not make it deleted."""
        is_hidden = any(step in self.unsaved or step in self.excluded for step in (path, *folders_of([path])))
        return is_hidden and not self._is_replaced(path)

    def _is_replaced(self, path: str) -> bool:
        return any(folder in self.read or folder in self._same for folder in folders_of([path]))

    def _scan_folder(self, outer: int | None, name: str, prefix: str, ignores: Ignores | None) -> None:
        """Scan one folder. `ignores` is None inside an ignored one, where only tracked files count."""
        if prefix.count("/") > MOST_DEPTH:
            raise OSError(f"it is more than {MOST_DEPTH} folders deep")
        with closed_after(os.open(name, OPEN_FOLDER, dir_fd=outer)) as folder:
            with os.scandir(folder) as listing:
                items = {item.name: item for item in listing}
            self._spend(len(items))
            ignores = ignores and self._with_own(ignores, folder, prefix, items.get(".gitignore"))
            items.pop(".git", None)
            known_at, focus, same, changed = self.known.get, self._focus, self._same, self._looked_into
            for inner, item in items.items():
                path = prefix + inner
                if path in self.excluded or (focus is not None and path not in focus):
                    continue
                try:
                    # Nearly every file takes this way.
                    known = known_at(path)
                    if known and path not in changed and known.stamp == stamp_of(item.stat(follow_symlinks=False)):
                        same.add(path)
                    else:
                        self._scan_item(folder, item, path, ignores)
                except FileNotFoundError:
                    continue  # In a shared workspace, another agent's command is running.
                except OSError as error:
                    self.unsaved[path] = error.strerror or str(error)

    def _with_own(self, ignores: Ignores, folder: int, prefix: str, own: "os.DirEntry[str] | None") -> Ignores:
        if not own:
            data = self.beneath.get(f"{prefix}.gitignore")
        else:
            data = read_at(folder, own.name, self.size_limit) if own.is_file(follow_symlinks=False) else None
        return ignores.within(prefix, lines_of(data)) if data else ignores

    def _spend(self, work: int) -> None:
        self._work_left -= work
        if self._work_left < 0:
            raise LongScanError

    def _scan_item(self, folder: int, item: "os.DirEntry[str]", path: str, ignores: Ignores | None) -> None:
        known = self.known.get(path)
        if known and known.entry.mode == SUBMODULE:
            return
        if item.is_dir(follow_symlinks=False):
            ignored = not ignores or ignores.cover(f"{path}/")
            if ignored and ignores and self._focus is None:
                self.ignored.update(each for each in sources_below(folder, item.name, path) if not self.base.file(each))
            if not ignored or path in self._entered or self.base.blocks(path):
                self._scan_folder(folder, item.name, f"{path}/", None if ignored else ignores)
            return
        may_be_untracked = not known or path in self.kept or (path in self.changed and INCOMING not in path)
        if may_be_untracked and (not ignores or ignores.cover(path)) and not self.base.file(path):
            if path not in self.kept:
                if path in self.written or (ignores and is_source(item.name)):
                    self.ignored.add(path)
                return
            self.forced.add(path)
        status = item.stat(follow_symlinks=False)
        if known and known.stamp == stamp_of(status):
            self._same.add(path)
            return
        self._spend(10 + status.st_size // 1000)
        if self._new_files >= MOST_NEW_FILES or self._new_bytes > MOST_NEW_BYTES:
            raise OSError(f"one step can add at most {MOST_NEW_FILES:,} files and {MOST_NEW_BYTES >> 20:,} MB")
        if stat.S_ISLNK(status.st_mode):
            mode, data = SYMLINK, os.fsencode(os.readlink(item.name, dir_fd=folder))
        elif stat.S_ISREG(status.st_mode):
            mode = EXECUTABLE if status.st_mode & stat.S_IXUSR else FILE
            data = read_at(folder, item.name, self.size_limit)
        else:
            return
        entry = Entry(mode, make_object(BLOB, data).oid)
        if entry != (known.entry if known else self.base.file(path)):
            self._new_files += 1
            self._new_bytes += len(data)
            if mode == SYMLINK:
                self.blobs.append(data)
        if mode != SYMLINK and (self.has_filters or entry != self.base.file(path)):
            self.contents[path] = data
        # A file written just now could be written again without its stamp changing.
        self.read[path] = KnownFile(entry, stamp_of(status) if status.st_ctime_ns < self._trusted_before else None)
