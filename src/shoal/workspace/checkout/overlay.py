"""A workspace as the upper folder of an overlay, over a checkout that many share and none can write.

Shoal cannot see into a command's mount, so between commands it reads and writes the upper folder by the kernel's
rules: a character device (a whiteout) hides its name, and an opaque folder hides all that lies beneath it.
"""

import errno
import os
import shutil
import stat
from bisect import bisect_left
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from shoal.core.work import EXECUTABLE, FILE, FOLDER, SUBMODULE, SYMLINK, Change, Entry, Files
from shoal.git.tree import Tree
from shoal.sandbox.mounts import paths
from shoal.sandbox.mounts.share_layers import OPAQUE, is_opaque
from shoal.workspace.checkout.folder import Checkout, CheckoutLayout
from shoal.workspace.checkout.scan import KnownFile, Scan, folders_of, stamp_of


class LowerCheckout:
    """A checkout of one commit."""

    def __init__(self, root: Path, layout: CheckoutLayout, commit: str, tree: Tree) -> None:
        self.checkout = Checkout(root, layout)
        self.checkout.fill(commit, tree, {})
        self.build: Path | None = None
        """The place of the cached build that it was offered."""
        self.root, self.commit, self.tree = root, commit, tree
        self.users = 0
        self.entries = dict(tree.walk())
        self.folders = folders_of([*self.entries, f"{layout.subfolder}/"])
        self.submodules = {
            path: KnownFile(entry, None) for path, entry in self.entries.items() if entry.mode == SUBMODULE
        }
        self.ignore_files = {
            path: layout.store.content(entry)
            for path, entry in self.entries.items()
            if path.rpartition("/")[2] == ".gitignore" and entry.mode in (FILE, EXECUTABLE)
        }
        self._sorted = sorted(self.entries)

    def mode(self, path: str) -> int | None:
        entry = self.entries.get(path)
        return entry.mode if entry else FOLDER if path in self.folders else None

    def below(self, folder: str) -> list[str]:
        # "0" is the character after "/".
        return self._sorted[bisect_left(self._sorted, f"{folder}/") : bisect_left(self._sorted, f"{folder}0")]


class Overlay(Checkout):
    """A checkout whose `root` is the upper folder. `known` holds only that folder's files and the submodules."""

    def __init__(self, root: Path, layout: CheckoutLayout, lower: LowerCheckout) -> None:
        super().__init__(root, layout)
        self.lower = lower
        self.known = dict(lower.submodules)
        self.git_head, self.filtered = lower.commit, dict(lower.checkout.filtered)
        self._deleted: set[str] = set()
        """Files of the lower folder that were gone at the last look."""

    def read(self, path: str) -> bytes:
        if self._shows_lower(path):
            return paths.read_file(self.lower.root, path, self._layout.size_limit)
        with paths.parent_of(self.root, path) as (folder, name):
            if stat.S_ISCHR(_mode_at(folder, name)):
                raise _error(errno.ENOENT)
            return paths.read_at(folder, name, self._layout.size_limit)

    def write(self, path: str, data: bytes) -> bool:
        self._make_parents(path, force=False)
        beneath = self.lower.mode(path) if self._shows_lower(path) else None
        if beneath not in (None, FILE, EXECUTABLE):
            raise _error(errno.ELOOP if beneath == SYMLINK else errno.EISDIR)
        with paths.parent_of(self.root, path) as (folder, name):
            if stat.S_ISCHR(_mode_at(folder, name)):
                os.unlink(name, dir_fd=folder)
            elif beneath:
                paths.place_at(folder, name, beneath, b"")
        return super().write(path, data)

    def apply(self, files: Files, undisturbed: bool) -> None:
        super().apply(files, undisturbed)
        self._deleted -= files.keys()
        self._deleted.update(path for path, entry in files.items() if not entry and path in self.lower.entries)

    def look(self, base: Tree, change: Change, only: Collection[str] | None, hurried: bool) -> tuple[Files, Scan]:
        # A write hides nothing but its own path.
        hidden = set(self._hidden(None, str(self.root), "")) if only is None else self._deleted
        ignore_files = {path: text for path, text in self.lower.ignore_files.items() if path not in hidden}
        scan = self._scan(base, change, only, hurried, ignore_files, hidden - self.known.keys())
        before = {path: self._entry(path) for path in {*scan.read, *scan.gone, *(hidden ^ self._deleted)}}
        self._learn(scan)
        self._deleted = {
            path for path in hidden if path not in self.known and (path in self._deleted or not scan.cannot_see(path))
        }
        return {path: self._entry(path) for path, entry in before.items() if self._entry(path) != entry}, scan

    def flattened(self) -> Checkout:
        """The same folder as a plain checkout, with all that showed through copied in. It has just been looked at."""
        whiteouts: list[Path] = []
        self._copy_up("", whiteouts)
        for whiteout in whiteouts:  # Last, so that it is still a sound overlay if copying fails.
            whiteout.unlink()
        plain = Checkout(self.root, self._layout)
        unseen = self.lower.entries.keys() - self._deleted
        plain.known = {path: KnownFile(self.lower.entries[path], None) for path in unseen} | self.known
        plain.git_head, plain.filtered, plain.untracked = self.git_head, self.filtered, self.untracked
        return plain

    def _copy_up(self, prefix: str, whiteouts: list[Path]) -> None:
        for item in list(os.scandir(self.lower.root / prefix)):
            path, is_folder = prefix + item.name, item.is_dir(follow_symlinks=False)
            target = self.root / path
            if os.path.lexists(target):
                mode = target.lstat().st_mode
                if stat.S_ISCHR(mode):
                    whiteouts.append(target)
                elif is_folder and stat.S_ISDIR(mode) and not is_opaque(target):
                    self._copy_up(f"{path}/", whiteouts)
            elif is_folder:
                target.mkdir()
                self._copy_up(f"{path}/", whiteouts)
                shutil.copystat(item, target)
            else:
                shutil.copy2(item, target, follow_symlinks=False)
                if entry := self.lower.entries.get(path):
                    self.known[path] = KnownFile(entry, stamp_of(target.lstat()))

    def _entry(self, path: str) -> Entry | None:
        if known := self.known.get(path):
            return known.entry
        return None if path in self._deleted else self.lower.entries.get(path)

    def _hidden(self, outer: int | None, name: str, prefix: str) -> Iterator[str]:
        """The lower folder's files that something in this upper folder covers."""
        try:
            folder = os.open(name, paths.OPEN_FOLDER, dir_fd=outer)
        except PermissionError:  # The scan reports it.
            yield from (path for path in self._deleted if path.startswith(prefix))
            return
        with paths.closed_after(folder):
            if prefix and is_opaque(folder):
                yield from self.lower.below(prefix[:-1])
                return
            for item in list(os.scandir(folder)):
                path = prefix + item.name
                if path in self.lower.entries:
                    yield path
                elif path in self.lower.folders and item.is_dir(follow_symlinks=False):
                    yield from self._hidden(folder, item.name, f"{path}/")
                else:
                    yield from self.lower.below(path)

    def _shows_lower(self, path: str) -> bool:
        """Whether the upper folder has nothing to say about `path`."""
        for step in _steps(path):
            with paths.parent_of(self.root, step) as (folder, name):
                mode = _mode_at(folder, name)
                if not mode:
                    return True
                if stat.S_ISCHR(mode) and step != path:
                    raise _error(errno.ENOENT)
                if step == path or not self._is_merged(folder, name, step):
                    break
        return False

    def _is_merged(self, folder: int, name: str, path: str) -> bool:
        with paths.closed_after(os.open(name, paths.OPEN_FOLDER, dir_fd=folder)) as inner:
            return path in self.lower.folders and not is_opaque(inner)

    def _make_parents(self, path: str, force: bool) -> bool:
        """Make the folders above `path` in the upper folder. Whether the lower one shows through the last of them.

        With `force`, a file or symlink in the way is removed.
        """
        merged = True
        for step in _steps(path)[:-1]:
            with paths.parent_of(self.root, step) as (folder, name):
                mode = _mode_at(folder, name)
                if not mode:
                    if merged and not force and self.lower.mode(step) in (FILE, EXECUTABLE, SYMLINK):
                        raise _error(errno.ENOTDIR)
                    os.mkdir(name, dir_fd=folder)
                elif stat.S_ISCHR(mode) or (force and not stat.S_ISDIR(mode)):
                    os.unlink(name, dir_fd=folder)
                    os.mkdir(name, dir_fd=folder)
                    _make_opaque(folder, name)
                merged &= self._is_merged(folder, name, step)
        return merged

    def _place(self, path: str, mode: int, data: bytes) -> os.stat_result:
        self._make_parents(path, force=True)
        status = super()._place(path, mode, data)
        if mode == SUBMODULE:
            with paths.parent_of(self.root, path) as (folder, name):
                _make_opaque(folder, name)
        return status

    def _delete(self, path: str) -> None:
        """Remove a file, and the folders that this leaves looking empty."""
        with suppress(FileNotFoundError, NotADirectoryError):
            for step in reversed(_steps(path)):
                merged = self._make_parents(step, force=False)
                with paths.parent_of(self.root, step) as (folder, name):
                    mode = _mode_at(folder, name)
                    if stat.S_ISDIR(mode):
                        if not self._remove_if_empty(folder, name, step, merged):
                            return
                    elif mode:
                        os.unlink(name, dir_fd=folder)
                    if merged and self.lower.mode(step):
                        os.mknod(name, stat.S_IFCHR, 0, dir_fd=folder)

    def _remove_if_empty(self, folder: int, name: str, path: str, merged: bool) -> bool:
        beneath = os.listdir(self.lower.root / path) if merged and self._is_merged(folder, name, path) else []
        with paths.closed_after(os.open(name, paths.OPEN_FOLDER, dir_fd=folder)) as inner:
            names = set(os.listdir(inner))
            if not names.issuperset(beneath) or not all(stat.S_ISCHR(_mode_at(inner, each)) for each in names):
                return False
            for whiteout in names:
                os.unlink(whiteout, dir_fd=inner)
        os.rmdir(name, dir_fd=folder)
        return True


def _steps(path: str) -> list[str]:
    """a, a/b and a/b/c for a/b/c."""
    return [*map(str, reversed(PurePosixPath(path).parents[:-1])), path]


def _mode_at(folder: int, name: str) -> int:
    """The mode of what is at `name`, or 0 if there is nothing."""
    try:
        return os.lstat(name, dir_fd=folder).st_mode
    except FileNotFoundError:
        return 0


def _make_opaque(folder: int, name: str) -> None:
    os.setxattr(f"/proc/self/fd/{folder}/{name}", OPAQUE, b"y", follow_symlinks=False)


def _error(code: int) -> OSError:
    return OSError(code, os.strerror(code))
