"""The files of a project as a run would get them, seen from its working folder."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from shoal.gitstore.command import GitError, git

_MOST_BYTES = 2**20
_MOST_WALKED = 50_000
_NOT_OWN = ("node_modules", "venv", "target", "build", "__pycache__")


class ProjectFiles:
    def __init__(self, root: Path, subfolder: str, untracked: bool = False) -> None:
        self.root, self.folder = root, root / subfolder
        prefix = f"{subfolder}/" if subfolder else ""
        self.paths = {path.removeprefix(prefix) for path in _listed(root, untracked) if path.startswith(prefix)}

    def matching(self, pattern: str) -> list[str]:
        return sorted(filter(re.compile(pattern).search, self.paths))

    def text(self, path: str) -> str:
        return read_text(self.folder / path) if path in self.paths else ""

    def nearest(self, *names: str) -> Path | None:
        """The first of `names` on disk, in the working folder or above it in the checkout."""
        folders = (each for each in (self.folder, *self.folder.parents) if each.is_relative_to(self.root))
        return next((folder / name for folder in folders for name in names if os.path.exists(folder / name)), None)


def read_text(path: Path | None) -> str:
    """Empty unless it is a plain file that can be read."""
    if path and os.path.isfile(path):
        with suppress(OSError), path.open("rb") as file:
            return file.read(_MOST_BYTES).decode("utf-8-sig", errors="replace")
    return ""


def _listed(root: Path, untracked: bool) -> Collection[str]:
    with suppress(GitError):
        for others in (untracked, True):  # Before the first commit, everything is untracked.
            listing = git(root, "ls-files", "-z", "--cached", *(["--others", "--exclude-standard"] * others))
            if listing:
                return listing.split("\0")[:-1]
    return list(islice(_walked(root), _MOST_WALKED))


def _walked(root: Path) -> Iterator[str]:
    for folder, inner, names in os.walk(root):
        inner[:] = [name for name in inner if name not in _NOT_OWN and not name.startswith(".")]
        yield from (os.path.relpath(os.path.join(folder, name), root) for name in names)
