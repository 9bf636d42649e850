import os
import re
import shutil
from pathlib import Path

from shoal.git.command import git
from shoal.git.conventions import Filter

_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\n(?P<extensions>(?:ext-.*\n)*)"
    rb"oid sha256:(?P<oid>[0-9a-f]{64})\nsize \d+\n"
)


def is_lfs(users: Filter) -> bool:
    return any(re.search(r"\bgit[- ]lfs\b", command) for command in users.commands.values())


def is_pointer(blob: bytes) -> bool:
    return bool(_POINTER.fullmatch(blob))


def needs_filter(pointer: bytes) -> bool:
    """Whether an extension of Git LFS has changed the object, so that it is not the file."""
    found = _POINTER.fullmatch(pointer)
    return bool(found and found["extensions"])


class LfsObjects:
    """The objects of Git LFS that are on this machine. None is downloaded.

    The run keeps links of its own to new ones, since `git lfs prune` removes whatever is on no branch yet.
    """

    def __init__(self, checkout: Path, repository: Path) -> None:
        storage = git(checkout, "config", "--default=lfs", "lfs.storage")
        self._users = checkout / git(checkout, "rev-parse", "--git-common-dir") / storage / "objects"
        self._own = repository / "lfs/objects"

    def find(self, pointer: bytes) -> Path | None:
        places = (folder / name for folder in (self._users, self._own) if (name := _name(pointer)))
        return next((place for place in places if place.is_file()), None)

    def keep(self, pointer: bytes) -> None:
        if (name := _name(pointer)) and (self._users / name).is_file():
            _link(self._users / name, self._own / name)

    def restore(self) -> None:
        """Give the user's store every new object that it has lost."""
        for file in self._own.glob("*/*/*"):
            if not file.suffix:
                _link(file, self._users / file.relative_to(self._own))


def _name(pointer: bytes) -> str:
    oid = found["oid"].decode() if (found := _POINTER.fullmatch(pointer)) else ""
    return oid and f"{oid[:2]}/{oid[2:4]}/{oid}"


def _link(source: Path, target: Path) -> None:
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except FileExistsError:
        pass
    except OSError:  # They are on different file systems.
        Path(shutil.copyfile(source, target.with_suffix(".part"))).replace(target)
