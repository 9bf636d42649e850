import hashlib
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from shoal.config.schema.run import Config
from shoal.core.folders import current_folder
from shoal.git.command import GitError, git, resolve

_MOST_BYTES = 2**20
_MOST_WALKED = 50_000
_NOT_OWN = ("node_modules", "venv", "target", "build", "__pycache__")
_LOCK_FILES = (".lock", "-lock.yaml")
_PLAIN, _EXECUTABLE = "100644", "100755"


class ProjectFiles:
    """The files of a project as a run would get them, seen from its working folder.

    They are those of the commit `start`, except at or below the `included` paths, where the checkout's own count.
    """

    def __init__(self, root: Path, subfolder: str, start: str = "HEAD", included: Collection[Path] = ()) -> None:
        self.root, self.folder = root, root / subfolder
        self._prefix = f"{subfolder}/" if subfolder else ""
        self._committed = _committed(root, start)
        # Before the first commit, the files on disk are all that there is.
        places = [each for each in (included if self._committed else [root]) if each.is_relative_to(root)]
        taken = tuple("".join(f"{part}/" for part in each.relative_to(root).parts) for each in places)
        self._committed = {path: each for path, each in self._committed.items() if not f"{path}/".startswith(taken)}
        on_disk = (path for path in (_listed(root) if taken else ()) if f"{path}/".startswith(taken))
        self._all = {*self._committed, *(path for path in on_disk if os.path.lexists(root / path))}
        self.paths = {path.removeprefix(self._prefix) for path in self._all if path.startswith(self._prefix)}
        self.texts: dict[str, str] = {}
        """What has been read so far."""

    @classmethod
    def of_run(cls, root: Path, subfolder: str, config: Config, from_ref: str | None = None) -> "ProjectFiles":
        bases = (root / subfolder, root, current_folder() or root)
        included = [root] if config.uncommitted == "include" and not from_ref else []
        for name in config.include:
            places = (Path(os.path.normpath(base / os.path.expanduser(name))) for base in bases)
            included += islice(filter(os.path.lexists, places), 1)
        return cls(root, subfolder, from_ref or "HEAD", included)

    def matching(self, pattern: str) -> list[str]:
        return sorted(filter(re.compile(pattern).search, self.paths))

    def text(self, path: str) -> str:
        if path in self.paths and path not in self.texts:
            self.texts[path] = self._read(self._prefix + path)
        return self.texts.get(path, "")

    def nearest(self, *names: str) -> Path | None:
        """The first of `names` in the working folder or above it. A lock file tells the user's tool even if ignored."""
        for file in (folder / name for folder in folders_upwards(self.root, self._prefix) for name in names):
            if str(file.relative_to(self.root)) in self._all or (file.name.endswith(_LOCK_FILES) and file.exists()):
                return file
        return None

    def is_executable(self, file: Path) -> bool:
        mode, _ = self._committed.get(str(file.relative_to(self.root)), ("", ""))
        return mode == _EXECUTABLE if mode in (_PLAIN, _EXECUTABLE) else os.access(file, os.X_OK)

    def _read(self, path: str) -> str:
        mode, oid = self._committed.get(path, ("", ""))
        text = read_text(self.root / path)
        data = text.encode()
        # Most files are unchanged, and so need no process of their own.
        if mode in (_PLAIN, _EXECUTABLE) and hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest() != oid:
            with suppress(GitError):
                data = os.fsencode(git(self.root, "cat-file", "blob", oid))
                return data[:_MOST_BYTES].decode("utf-8-sig", errors="replace")
        return text


def folders_upwards(root: Path, folder: str) -> list[Path]:
    """`folder` of the checkout, and those above it as far as `root`."""
    return [root / each for each in (Path(folder), *Path(folder).parents)]


def read_text(path: Path | None) -> str:
    """A file's text. Empty unless it is a plain file that can be read."""
    if path and os.path.isfile(path):
        with suppress(OSError), path.open("rb") as file:
            return file.read(_MOST_BYTES).decode("utf-8-sig", errors="replace")
    return ""


def _committed(root: Path, start: str) -> dict[str, tuple[str, str]]:
    """The mode and the id of each file."""
    with suppress(GitError):
        if commit := resolve(root, start):
            rows = (row.partition("\t") for row in git(root, "ls-tree", "-rz", commit).split("\0")[:-1])
            return {path: (entry.split()[0], entry.split()[2]) for entry, _, path in rows}
    return {}


def _listed(root: Path) -> Collection[str]:
    with suppress(GitError):
        if listing := git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard"):
            return listing.split("\0")[:-1]
    return list(islice(_walked(root), _MOST_WALKED))


def _walked(root: Path) -> Iterator[str]:
    for folder, inner, names in os.walk(root):
        inner[:] = [name for name in inner if name not in _NOT_OWN and not name.startswith(".")]
        yield from (os.path.relpath(os.path.join(folder, name), root) for name in names)
