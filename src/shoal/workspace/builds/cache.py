import os
import secrets
import shutil
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from pydantic import ByteSize

from shoal.config.schema.run import Config
from shoal.core.text import one_line
from shoal.core.work import Entry
from shoal.git.tree import Tree
from shoal.sandbox.mounts import paths
from shoal.workspace.builds.entry import CachedBuild, measure, take_build
from shoal.workspace.checkout.folder import Checkout, CheckoutLayout
from shoal.workspace.manifests import Manifests

_MOST_OF_A_KIND = 3
"""How many builds are kept of landed trees, and of others. An older one serves a tree that lacks a newer file."""
_RECORD = "seed.json"

InThread = Callable[[Callable[[], Any]], Awaitable[Any]]


@dataclass(eq=False)
class CacheEntry:
    """A cached build, with its place on the disk and its use."""

    place: Path
    build: CachedBuild
    is_landed: bool
    readers: int = 0
    is_dropped: bool = False


class BuildCache:
    """A run's cached builds: which may start which checkout, within the disk cap."""

    def __init__(
        self,
        folder: Path,
        config: Config,
        layout: CheckoutLayout,
        in_thread: InThread,
        has_landed: Callable[[str], bool],
        tell: Callable[[str], None],
    ) -> None:
        """`folder` is named after all that a build depends on besides its tree. Those beside it are removed."""
        self._folder, self._layout, self._in_thread = folder, layout, in_thread
        self._has_landed, self._tell = has_landed, tell
        self._cap, self._manifests = int(config.builds.disk), Manifests(config)
        self._kept: list[CacheEntry] = []
        """Oldest first."""
        self._copies: dict[Path, int] = {}
        for place in folder.glob("*"):
            with suppress(OSError, msgspec.DecodeError):
                self._kept.append(
                    CacheEntry(place, msgspec.json.decode((place / _RECORD).read_bytes(), type=CachedBuild), True)
                )
        self._kept.sort(key=lambda kept: kept.build.sealed)
        whole = {folder, *(kept.place for kept in self._kept)}
        self._to_remove = [place for place in (*folder.parent.glob("*"), *folder.glob("*")) if place not in whole]

    def choose(self, files: Mapping[str, Entry], own: str = "", only_own: bool = False) -> CacheEntry | None:
        """The build to start from. An unlanded tree's holds whatever its code wrote, so it serves only `own`."""
        self._notice_landings()
        usable = [kept for kept in reversed(self._kept) if not kept.is_dropped and kept.build.suits(files)]
        landed = (kept for kept in usable if kept.is_landed and not only_own)
        return next((kept for kept in usable if kept.build.tree == own), next(landed, None))

    def has_room(self, kept: CacheEntry, for_judge: bool = False) -> bool:
        """Whether a copy fits the cap. Agents leave room for one of the judge's, which everybody waits for."""
        fixed = sum(each.build.size for each in self._kept if each.readers or each is kept)
        return fixed + sum(self._copies.values()) + kept.build.size * (1 if for_judge else 2) <= self._cap

    async def restore(self, checkout: Checkout, kept: CacheEntry | None, for_judge: bool = False) -> None:
        """Give a checkout in which nothing has run its build folders and times, or else leave it cold."""
        if not kept or kept.is_dropped:
            return
        if not self.has_room(kept, for_judge):
            self._tell_of_cap()
            return
        kept.readers += 1
        self._copies[checkout.root] = kept.build.size
        try:
            await self._make_room()
            await self._in_thread(lambda: self._restore(checkout, kept))
        except OSError as error:
            self._tell(f"Some builds start cold, because a seed cannot be copied: {one_line(str(error), 200)}")
            await self.wipe(checkout.root)
        except BaseException:
            self.forget_copy(checkout.root)
            raise
        finally:
            kept.readers -= 1

    def _restore(self, checkout: Checkout, kept: CacheEntry) -> None:
        if shutil.disk_usage(checkout.root).free < 2 * kept.build.size:
            raise OSError("the disk is nearly full")
        files = {path: known.entry for path, known in checkout.known.items()}
        checkout.set_times(kept.build.times_for(files, self._manifests))
        kept.build.copy(kept.place, checkout.root)

    async def settle(self, root: Path) -> bool:
        """Count what an agent has built, or remove it if older builds cannot make room. Returns whether it stays."""
        size, before = await self._in_thread(lambda: measure(root, self._layout.builds)), self._copies.get(root, 0)
        self._copies[root] = size
        newest = self._newest_landed()
        fixed = sum(kept.build.size for kept in self._kept if kept.readers or kept is newest)
        if size <= before or fixed + sum(self._copies.values()) <= self._cap:
            await self._make_room()
            return True
        self._tell_of_cap()
        await self.wipe(root)
        return False

    def forget_copy(self, root: Path) -> None:
        self._copies.pop(root, None)

    async def wipe(self, root: Path) -> None:
        """Remove the build folders of a checkout that stays on the disk."""
        try:
            for folder in self._layout.builds:
                await self._in_thread(partial(paths.remove_below, root, folder))
        finally:
            self.forget_copy(root)

    async def keep(self, checkout: Checkout, tree: Tree) -> None:
        """Take the build of a copy that the judge has finished with."""
        place, folders = self._folder / secrets.token_hex(6), self._layout.builds
        known, build = checkout.placed, None
        try:
            with suppress(OSError):  # A folder that cannot be read is not cached.
                build = await self._in_thread(lambda: take_build(checkout.root, known, tree.oid, folders, place))
        finally:
            self.forget_copy(checkout.root)
            if not build or not build.folders:
                self._to_remove.append(place)
        if build and build.folders:
            self._add(CacheEntry(place, build, is_landed=False))
        await self._make_room()

    def _add(self, new: CacheEntry) -> None:
        if 2 * new.build.size > self._cap:  # It could never be copied.
            self._tell_of_cap()
            self._to_remove.append(new.place)
            return
        for kept in self._kept:
            if kept.build.tree == new.build.tree:
                self._drop(kept)
        self._kept.append(new)
        self._notice_landings()
        for kind in (True, False):
            alike = [kept for kept in self._kept if kept.is_landed == kind and not kept.is_dropped]
            for kept in alike[:-_MOST_OF_A_KIND]:
                self._drop(kept)

    async def drop_all(self) -> None:
        for kept in self._kept:
            self._drop(kept)
        await self._make_room()

    def _notice_landings(self) -> None:
        for kept in self._kept:
            if not kept.is_landed and not kept.is_dropped and self._has_landed(kept.build.tree):
                kept.is_landed = True
                # Written last and in one step: a folder without it is removed by a resumed run.
                with suppress(OSError, UnicodeError):
                    (draft := kept.place / "draft").write_bytes(msgspec.json.encode(kept.build))
                    os.replace(draft, kept.place / _RECORD)

    def _drop(self, kept: CacheEntry) -> None:
        kept.is_dropped = True
        (kept.place / _RECORD).unlink(missing_ok=True)

    async def _make_room(self) -> None:
        """Drop the oldest builds until the cap holds; the newest landed one goes last."""
        live = [kept for kept in self._kept if not kept.is_dropped or kept.readers]
        newest = self._newest_landed()
        excess = sum(kept.build.size for kept in live) + sum(self._copies.values()) - self._cap
        for kept in sorted(live, key=lambda kept: kept is newest):
            if excess > 0 and not kept.readers:
                self._tell_of_cap()
                self._drop(kept)
                excess -= kept.build.size
        gone = [kept for kept in self._kept if kept.is_dropped and not kept.readers]
        self._kept = [kept for kept in self._kept if kept not in gone]
        self._to_remove += [kept.place for kept in gone]
        while self._to_remove:
            await self._in_thread(partial(paths.remove_tree, self._to_remove.pop()))

    def _newest_landed(self) -> CacheEntry | None:
        self._notice_landings()
        return next((kept for kept in reversed(self._kept) if kept.is_landed and not kept.is_dropped), None)

    def _tell_of_cap(self) -> None:
        cap = ByteSize(self._cap).human_readable(decimal=True, separator=" ")
        self._tell(f"Build folders have reached builds.disk ({cap}), so old seeds go and some builds start cold.")
