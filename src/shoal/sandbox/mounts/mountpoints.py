"""Making folders, files and symlinks inside a folder that an agent can write, without following its symlinks."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

# The last two arise when another command changes the folder meanwhile.
_IN_THE_WAY = (NotADirectoryError, FileNotFoundError, PermissionError)


def make_mount_point(root: Path, path: PurePath, *, folder: bool, force: bool = False) -> bool:
    """See that `path` is a real folder or file with only real folders above it, and say whether it is.

    With `force`, a symlink or file in the way is removed. Without it, the agent's work is left as it is.
    """
    try:
        with _opened(root, path if folder else path.parent, force) as parent:
            if not folder:
                with suppress(FileExistsError):
                    os.close(os.open(path.name, os.O_CREAT | os.O_EXCL, 0o644, dir_fd=parent))
                if not stat.S_ISREG(os.lstat(path.name, dir_fd=parent).st_mode):
                    return force and _remove(path.name, parent) and make_mount_point(root, path, folder=False)
    except _IN_THE_WAY:
        return False
    return True


def is_free(root: Path, path: PurePath, *, folder: bool) -> bool:
    """Whether nothing is in the way of a mount point at `path`."""
    for step in (*reversed(path.parents[:-1]), path):
        if not os.path.lexists(root / step):
            break
        is_right_kind = stat.S_ISDIR if folder or step != path else stat.S_ISREG
        if not is_right_kind(os.lstat(root / step).st_mode):
            return False
    return True


def make_link(root: Path, path: PurePath, target: str, *, force: bool = False) -> None:
    """Put a symlink at `path`, unless there is something there other than an unused mount point."""
    with suppress(*_IN_THE_WAY), _opened(root, path.parent, force) as parent:
        with suppress(FileNotFoundError):
            found = os.lstat(path.name, dir_fd=parent)
            if stat.S_ISLNK(found.st_mode) and os.readlink(path.name, dir_fd=parent) == target:
                return
            if force or stat.S_ISDIR(found.st_mode) or found.st_size == 0:
                _remove(path.name, parent)
        with suppress(FileExistsError):
            os.symlink(target, path.name, dir_fd=parent)


def drop_link(root: Path, path: PurePath, target: str) -> None:
    """Undo `make_link`."""
    with suppress(OSError), _opened(root, path.parent, False) as parent:
        if os.readlink(path.name, dir_fd=parent) == target:
            os.unlink(path.name, dir_fd=parent)


def unlock(folder: Path | str) -> None:
    """Give the owner back a folder that a command has closed with chmod."""
    mode = stat.S_IMODE(os.stat(folder).st_mode)
    if mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(folder, mode | stat.S_IRWXU)


@contextmanager
def _opened(root: Path, path: PurePath, force: bool) -> Iterator[int]:
    """A descriptor of the folder `path`, made if it is missing. NotADirectoryError if something is in the way."""
    unlock(root)
    current = os.open(root, os.O_PATH | os.O_DIRECTORY)
    try:
        for name in path.parts:
            with suppress(FileNotFoundError):
                if force and not stat.S_ISDIR(os.lstat(name, dir_fd=current).st_mode):
                    os.unlink(name, dir_fd=current)
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=current)
            inner = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=current)
            os.close(current)
            current = inner
            unlock(f"/proc/self/fd/{current}")
        yield current
    finally:
        os.close(current)


def _remove(name: str, parent: int) -> bool:
    """Remove anything but a folder that holds something."""
    remove = os.rmdir if stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode) else os.unlink
    try:
        remove(name, dir_fd=parent)
    except OSError:
        return False
    return True
