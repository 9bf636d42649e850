import os
import secrets
import stat
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from shoal.sandbox.mounts.paths import parent_of, remove_tree
from shoal.workspace.checkout.ignore import ALWAYS_IGNORED, Ignores
from shoal.workspace.checkout.scan import MOST_DEPTH

MOST_FILES = 10_000
_NEW_LINK = ".link"


class OutputStore:
    """A run's folder `kept/`. `trees/<tree>` holds a tree's outputs, or links to `<commit>` once that is delivered."""

    def __init__(self, run: Path) -> None:
        self.root = run / "kept"
        self._trees = self.root / "trees"

    def has(self, tree: str) -> bool:
        return (self._trees / tree).is_dir()

    def take(self, tree: str, copy: Path, wanted: Callable[[str], bool]) -> dict[str, int]:
        """Move the wanted regular files out of `copy`, in which nothing runs. Returns their sizes."""
        sizes = {}
        for path in _regular_files(copy, wanted):
            target = self._trees / tree / path
            target.parent.mkdir(parents=True, exist_ok=True)
            with parent_of(copy, path) as (folder, name):
                os.replace(name, target, src_dir_fd=folder)
            status = target.lstat()
            if not stat.S_ISREG(status.st_mode):  # It was swapped meanwhile.
                target.rename(copy.parent / secrets.token_hex(8))
                continue
            target.chmod(0o755 if status.st_mode & stat.S_IXUSR else 0o644)
            sizes[path] = status.st_size
        return sizes

    def name_after(self, tree: str, commit: str) -> Path:
        """Move a tree's outputs to the commit's folder, so that a plain `cp -r` copies them and not a link."""
        place, target = self._trees / tree, self.root / commit
        if place.resolve() != target.resolve():
            link = place.with_suffix(_NEW_LINK)
            link.symlink_to(Path("..", commit))
            place.resolve().rename(target)
            link.replace(place)
        return target

    def put_aside(self, tree: str) -> Path:
        """Take a tree's outputs out of the store at once. Returns what is then to be removed, which may take long."""
        place, aside = self._trees / tree, self.root / f"dropped-{secrets.token_hex(8)}"
        if place.is_dir():
            place.resolve().rename(aside)
        place.unlink(missing_ok=True)
        return aside

    def recover(self, trees: Collection[str]) -> None:
        """Finish a move that a crash cut short, and remove all that does not belong to `trees`."""
        for link in self._trees.glob(f"*{_NEW_LINK}"):
            if link.exists():
                link.replace(link.with_suffix(""))
        for path in self.others([(self._trees / tree).resolve() for tree in trees if self.has(tree)]):
            discard(path)

    def others(self, folders: Collection[Path]) -> list[Path]:
        """All that is here beside `folders` and the links to them."""
        spared = {folder.resolve() for folder in (*folders, self._trees)}
        return [path for path in (*self._trees.glob("*"), *self.root.glob("*")) if path.resolve() not in spared]


def discard(path: Path) -> None:
    if path.is_symlink() or path.is_file():
        path.unlink()
    else:
        remove_tree(path)


def _regular_files(copy: Path, wanted: Callable[[str], bool]) -> list[str]:
    """The wanted files' paths. A name is no proof, so each is moved through descriptors that follow no symlink."""
    clutter, found, prefixes = Ignores().within("", [".git", *ALWAYS_IGNORED]), [], [""]
    for prefix in prefixes:
        with suppress(PermissionError), os.scandir(copy / prefix) as items:
            for item in items:
                path = prefix + item.name
                if item.is_file(follow_symlinks=False) and wanted(path):
                    found.append(path)
                elif item.is_dir(follow_symlinks=False) and path.count("/") < MOST_DEPTH:
                    prefixes += [] if clutter.cover(f"{path}/") else [f"{path}/"]
        if len(found) > MOST_FILES:
            raise OSError(f"there are more than {MOST_FILES:,} files")
    return found
