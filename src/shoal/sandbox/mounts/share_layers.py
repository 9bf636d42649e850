import os
import secrets
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from shoal.sandbox.mounts.mountpoints import unlock
from shoal.sandbox.mounts.paths import is_folder, remove_tree

OPAQUE = "user.overlay.opaque"
_KEPT = "kept-"


class ShareLayers:
    """A workspace's private writes to shared folders, kept as overlay layers.

    Two mounts of one upper folder lose writes, and a mounted lower folder must not change. So each command writes to an
    upper folder of its own, which is merged into the workspace's kept layer when the command has ended.
    """

    def __init__(self) -> None:
        self._mounts: Counter[Path] = Counter()
        """How many commands have each kept layer mounted."""

    @contextmanager
    def overlay(self, source: Path, folder: Path) -> Iterator[list[str | Path]]:
        """Bubblewrap's options for one command, up to the mount point. `folder` holds this share's layers."""
        own = folder / secrets.token_hex(4)
        upper, work = own / "upper", own / "work"
        upper.mkdir(parents=True)
        work.mkdir()
        kept = _kept_layers(folder)[-1:]
        self._mounts += Counter(kept)
        try:
            lowers = (part for lower in (source, *kept) for part in ("--overlay-src", lower))
            yield [*lowers, "--overlay", upper, work]
        finally:
            self._mounts -= Counter(kept)
            with suppress(OSError, RecursionError):  # The workspace is gone, or its folders nest without reason.
                self._keep(upper, source, folder)
            remove_tree(own)

    def _keep(self, upper: Path, source: Path, folder: Path) -> None:
        unlock(upper)
        layers = _kept_layers(folder)
        if os.listdir(upper):
            if not layers or self._mounts[layers[-1]]:
                newest = folder / f"{_KEPT}{_number(layers[-1]) + 1 if layers else 0}"
                _link_tree(layers[-1], newest) if layers else newest.mkdir()
                layers.append(newest)
            _merge(upper, layers[-1], source)
        for old in layers[:-1]:
            if not self._mounts[old]:
                remove_tree(old)


def _kept_layers(folder: Path) -> list[Path]:
    """The kept layers, oldest first. Each holds all that those before it do."""
    return sorted((folder / name for name in os.listdir(folder) if name.startswith(_KEPT)), key=_number)


def _number(layer: Path) -> int:
    return int(layer.name.removeprefix(_KEPT))


def _merge(upper: Path, kept: Path, source: Path | None) -> None:
    """Move `upper` into `kept`. `source` is the shared folder that shows through here, if one does."""
    for name in os.listdir(upper):
        new, old = upper / name, kept / name
        found = os.lstat(new)
        if stat.S_ISDIR(found.st_mode):
            unlock(new)
            if is_folder(old) and not is_opaque(new):
                unlock(old)
                shows = source and is_folder(source / name) and not is_opaque(old)
                _merge(new, old, source / name if source and shows else None)
                old.chmod(stat.S_IMODE(found.st_mode))
                continue
            if os.path.lexists(old):  # What hid the shared folder goes, so this must hide it.
                os.setxattr(new, OPAQUE, b"y")
        remove_tree(old) if is_folder(old) else old.unlink(missing_ok=True)
        # The kernel would list a whiteout that has nothing to cover.
        is_whiteout = stat.S_ISCHR(found.st_mode)
        if not is_whiteout or (source and os.path.lexists(source / name)):
            new.rename(old)


def _link_tree(layer: Path, copy: Path) -> None:
    """Copy a layer by hard links. Its files are replaced and never written to, so two layers can share them."""
    unlock(layer)
    copy.mkdir()
    if is_opaque(layer):
        os.setxattr(copy, OPAQUE, b"y")
    for name in os.listdir(layer):
        if is_folder(layer / name):
            _link_tree(layer / name, copy / name)
        else:
            os.link(layer / name, copy / name, follow_symlinks=False)


def is_opaque(folder: Path | int) -> bool:
    return OPAQUE in os.listxattr(folder) and os.getxattr(folder, OPAQUE) == b"y"
