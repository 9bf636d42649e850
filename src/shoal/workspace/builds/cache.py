"""A run's seeds: which build may start which checkout, within the disk cap. docs/guides/builds.md gives the rules."""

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
from shoal.workspace.builds.entry import CachedBuild, harvest, measure
from shoal.workspace.checkout.folder import Checkout, Layout
from shoal.workspace.manifests import Manifests

_MOST_OF_A_KIND = 3
"""Of landed trees, and of others. An older one serves a tree that lacks a file of the newest."""
_RECORD = "seed.json"

InThread = Callable[[Callable[[], Any]], Awaitable[Any]]


@dataclass(eq=False)
class Kept:
    place: Path
    seed: CachedBuild
    is_landed: bool
    readers: int = 0
    is_dropped: bool = False


class BuildCache:
    def __init__(
        self,
        folder: Path,
        config: Config,
        layout: Layout,
        in_thread: InThread,
        has_landed: Callable[[str], bool],
        tell: Callable[[str], None],
    ) -> None:
        """`folder` is named after all that a build depends on besides its tree. Those beside it are removed."""
        self._folder, self._layout, self._in_thread = folder, layout, in_thread
        self._has_landed, self._tell = has_landed, tell
        self._cap, self._manifests = int(config.builds.disk), Manifests(config)
        self._kept: list[Kept] = []
        """Oldest first."""
        self._copies: dict[Path, int] = {}
        for place in folder.glob("*"):
            with suppress(OSError, msgspec.DecodeError):
                self._kept.append(
                    Kept(place, msgspec.json.decode((place / _RECORD).read_bytes(), type=CachedBuild), True)
                )
        self._kept.sort(key=lambda kept: kept.seed.sealed)
        whole = {folder, *(kept.place for kept in self._kept)}
        self._rubbish = [place for place in (*folder.parent.glob("*"), *folder.glob("*")) if place not in whole]

    def choose(self, files: Mapping[str, Entry], own: str = "", only_own: bool = False) -> Kept | None:
        """An unlanded tree's build holds its code and whatever that wrote, so it serves only the tree `own` itself."""
        self._notice_landings()
        usable = [kept for kept in reversed(self._kept) if not kept.is_dropped and kept.seed.suits(files)]
        landed = (kept for kept in usable if kept.is_landed and not only_own)
        return next((kept for kept in usable if kept.seed.tree == own), next(landed, None))

    def has_room(self, kept: Kept, for_judge: bool = False) -> bool:
        """Agents leave room for one copy of the judge's, which everybody waits for."""
        fixed = sum(each.seed.size for each in self._kept if each.readers or each is kept)
        return fixed + sum(self._copies.values()) + kept.seed.size * (1 if for_judge else 2) <= self._cap

    async def sow(self, checkout: Checkout, kept: Kept | None, for_judge: bool = False) -> None:
        """Give a checkout in which nothing has run its build folders and times, or else leave it cold."""
        if not kept or kept.is_dropped:
            return
        if not self.has_room(kept, for_judge):
            self._tell_of_cap()
            return
        kept.readers += 1
        self._copies[checkout.root] = kept.seed.size
        try:
            await self._make_room()
            await self._in_thread(lambda: self._sow(checkout, kept))
        except OSError as error:
            self._tell(f"Some builds start cold, because a seed cannot be copied: {one_line(str(error), 200)}")
            await self.wipe(checkout.root)
        except BaseException:
            self.forget_copy(checkout.root)
            raise
        finally:
            kept.readers -= 1

    def _sow(self, checkout: Checkout, kept: Kept) -> None:
        if shutil.disk_usage(checkout.root).free < 2 * kept.seed.size:
            raise OSError("the disk is nearly full")
        files = {path: known.entry for path, known in checkout.known.items()}
        checkout.set_times(kept.seed.times_for(files, self._manifests))
        kept.seed.copy(kept.place, checkout.root)

    async def settle(self, root: Path) -> bool:
        """Count what an agent has built, or remove it if older seeds cannot make room. Returns whether it stays."""
        size, before = await self._in_thread(lambda: measure(root, self._layout.builds)), self._copies.get(root, 0)
        self._copies[root] = size
        newest = self._newest_landed()
        fixed = sum(kept.seed.size for kept in self._kept if kept.readers or kept is newest)
        if size <= before or fixed + sum(self._copies.values()) <= self._cap:
            await self._make_room()
            return True
        self._tell_of_cap()
        await self.wipe(root)
        return False

    def forget_copy(self, root: Path) -> None:
        self._copies.pop(root, None)

    async def wipe(self, root: Path) -> None:
        """For a checkout that stays on the disk."""
        try:
            for folder in self._layout.builds:
                await self._in_thread(partial(paths.remove_below, root, folder))
        finally:
            self.forget_copy(root)

    async def keep(self, checkout: Checkout, tree: Tree) -> None:
        """Take the build of a copy that the judge has finished with."""
        place, folders = self._folder / secrets.token_hex(6), self._layout.builds
        known, seed = checkout.placed, None
        try:
            with suppress(OSError):  # A folder that cannot be read makes no seed.
                seed = await self._in_thread(lambda: harvest(checkout.root, known, tree.oid, folders, place))
        finally:
            self.forget_copy(checkout.root)
            if not seed or not seed.folders:
                self._rubbish.append(place)
        if seed and seed.folders:
            self._add(Kept(place, seed, is_landed=False))
        await self._make_room()

    def _add(self, new: Kept) -> None:
        if 2 * new.seed.size > self._cap:  # It could never be copied.
            self._tell_of_cap()
            self._rubbish.append(new.place)
            return
        for kept in self._kept:
            if kept.seed.tree == new.seed.tree:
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
            if not kept.is_landed and not kept.is_dropped and self._has_landed(kept.seed.tree):
                kept.is_landed = True
                # Written last and in one step: a folder without it is rubbish to a resumed run.
                with suppress(OSError, UnicodeError):
                    (draft := kept.place / "draft").write_bytes(msgspec.json.encode(kept.seed))
                    os.replace(draft, kept.place / _RECORD)

    def _drop(self, kept: Kept) -> None:
        kept.is_dropped = True
        (kept.place / _RECORD).unlink(missing_ok=True)

    async def _make_room(self) -> None:
        """Drop the oldest seeds until the cap holds; the newest landed one goes last."""
        live = [kept for kept in self._kept if not kept.is_dropped or kept.readers]
        newest = self._newest_landed()
        excess = sum(kept.seed.size for kept in live) + sum(self._copies.values()) - self._cap
        for kept in sorted(live, key=lambda kept: kept is newest):
            if excess > 0 and not kept.readers:
                self._tell_of_cap()
                self._drop(kept)
                excess -= kept.seed.size
        gone = [kept for kept in self._kept if kept.is_dropped and not kept.readers]
        self._kept = [kept for kept in self._kept if kept not in gone]
        self._rubbish += [kept.place for kept in gone]
        while self._rubbish:
            await self._in_thread(partial(paths.remove_tree, self._rubbish.pop()))

    def _newest_landed(self) -> Kept | None:
        self._notice_landings()
        return next((kept for kept in reversed(self._kept) if kept.is_landed and not kept.is_dropped), None)

    def _tell_of_cap(self) -> None:
        cap = ByteSize(self._cap).human_readable(decimal=True, separator=" ")
        self._tell(f"Build folders have reached builds.disk ({cap}), so old seeds go and some builds start cold.")
