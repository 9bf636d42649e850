import asyncio
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path, PurePath
from weakref import WeakValueDictionary

from shoal.sandbox.base import Command
from shoal.sandbox.mounts.mountpoints import drop_link
from shoal.sandbox.mounts.paths import remove_tree
from shoal.sandbox.mounts.plan import Share

MOST_BYTES = 2 * 2**30
"""Every verdict needs a new copy, so a share that is larger is not copied."""
_NAMES_PATHS = re.compile(r"(^|/)(\.?bin/[^/]+|[^/]+\.(pth|egg-link)|_*editable[^/]*\.py|direct_url\.json)$")


def private_folder(command: Command) -> Path:
    """The folder of a workspace's shares. It is beside its files, so it goes with them and no command replaces it."""
    return command.workspace.with_name(f"{command.workspace.name}.shared")


def drop_links(command: Command, share: Share) -> None:
    """Remove what a session with sandbox = "none" has left at the share's path."""
    for target in (share.source, _place(command, share)):
        drop_link(command.workspace, share.path, str(target))


def _place(command: Command, share: Share) -> Path:
    return private_folder(command).absolute() / "copies" / share.path


class ShareCopies:
    """The workspaces' own copies of shared paths, for sandboxes that cannot mount an overlay."""

    def __init__(self, moved_from: Path | None = None) -> None:
        """`moved_from` is the user's checkout, if commands find the workspace at another path."""
        self._checkout = moved_from
        self._fits: dict[Share, bool] = {}
        self._making: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()

    async def of(self, command: Command, share: Share) -> Path | None:
        """The workspace's copy, made on first use. None if the command has to do with the original."""
        if not share.takes_writes or command.is_reference or not os.path.exists(share.source):
            return None
        copy = _place(command, share)
        async with self._making.setdefault(copy, asyncio.Lock()):
            if share not in self._fits:
                self._fits[share] = await asyncio.to_thread(fits, share.source)
            if self._fits[share] and not os.path.lexists(copy):
                making = asyncio.ensure_future(asyncio.to_thread(self._make, share, copy, command.workspace.resolve()))
                try:
                    await asyncio.shield(making)
                finally:
                    await asyncio.wait([making])  # Clean-up must not race with the thread.
        return copy if self._fits[share] else None

    def _make(self, share: Share, copy: Path, workspace: Path) -> None:
        partial = copy.with_name(f"{copy.name}.partial")
        remove_tree(partial)
        partial.parent.mkdir(parents=True, exist_ok=True)
        for inner, found in _walk(share.source, share.masks):
            original, new = share.source / inner, partial / inner
            if stat.S_ISDIR(found.st_mode):
                new.mkdir()
            elif stat.S_ISLNK(found.st_mode):
                new.symlink_to(self._target(share, inner, workspace))
            elif stat.S_ISREG(found.st_mode):
                with suppress(PermissionError, FileNotFoundError):
                    shutil.copy2(original, new)
                    if self._checkout and _NAMES_PATHS.search(str(inner)):
                        _replace_path(new, self._checkout, workspace)
        partial.rename(copy)

    def _target(self, share: Share, link: PurePath, workspace: Path) -> str:
        """A copied link's target. One into the project, as a monorepo has them, must lead to the workspace's files."""
        target = os.readlink(share.source / link)
        if not self._checkout:
            return target
        whole = Path(os.path.normpath(self._checkout / share.path / link.parent / target))
        if whole.is_relative_to(self._checkout / share.path) and not os.path.isabs(target):
            return target
        return str(workspace / whole.relative_to(self._checkout) if whole.is_relative_to(self._checkout) else whole)


def fits(source: Path) -> bool:
    return all(size <= MOST_BYTES for size in accumulate(found.st_size for _, found in _walk(source, ())))


def _walk(source: Path, masks: tuple[PurePath, ...]) -> Iterator[tuple[PurePath, os.stat_result]]:
    """`source` and all below it, each folder before its contents."""
    waiting = [PurePath()]
    while waiting:
        inner = waiting.pop()
        with suppress(PermissionError, FileNotFoundError):
            found = os.lstat(source / inner)
            if inner not in masks:
                yield inner, found
                if stat.S_ISDIR(found.st_mode):
                    waiting += (inner / name for name in os.listdir(source / inner))


def _replace_path(file: Path, old: Path, new: Path) -> None:
    """Rewrite a path in a file, since scripts and editable installs name the checkout by its absolute path."""
    data = file.read_bytes()
    changed = re.sub(re.escape(os.fsencode(old)) + rb"(?![\w.-])", lambda _: os.fsencode(new), data)
    if changed != data and b"\0" not in data:
        file.write_bytes(changed)
