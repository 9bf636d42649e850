"""Where checkouts come from and go to: new, from a small pool of used ones, or as overlays over a shared one."""

import asyncio
import secrets
from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TypeVar

from shoal.core.work import Change, Files
from shoal.git.conversion import is_attributes
from shoal.git.tree import Tree
from shoal.sandbox.mounts import paths
from shoal.workspace.builds.cache import BuildCache
from shoal.workspace.checkout.folder import Checkout, Layout
from shoal.workspace.checkout.overlay import Lower, Overlay

T = TypeVar("T")

POOL_SIZE = 8
FEW_FILES = 300
"""Work on no more files than this costs less on the event loop than on a thread."""
_MOST_THREADS = 3
_MOST_DRIFT = 100


class CheckoutPool:
    def __init__(self, folder: Path, layout: Layout) -> None:
        self._folder = folder
        self.layout = layout
        self.seeds: BuildCache | None = None
        """Set by the judge, if builds are warm."""
        self._pool: list[Checkout] = []
        self._lowers: list[Lower] = []
        """Newest first. The newest stays even while nobody uses it."""
        self._making_lower = asyncio.Lock()
        # More would only fight over the interpreter's lock, and keep packs waiting for a thread.
        self._threads = asyncio.Semaphore(_MOST_THREADS)
        self._filling = asyncio.Semaphore(_MOST_THREADS - 1)

    def new_path(self, name: str) -> Path:
        return self._folder / f"{name}-{secrets.token_hex(4)}"

    async def plain(self, root: Path, change: Change, reuse: bool, warm: bool = False) -> Checkout:
        """`reuse` is for an agent."""
        # A crowd of new agents leaves a thread for saves and the judge, and looks in the pool only when its turn comes.
        async with self._filling if reuse else nullcontext():
            checkout = await self._filled(root, change, reuse)
            if warm and self.seeds:
                files = {path: known.entry for path, known in checkout.known.items()}
                own = "" if reuse else self.layout.store.tree_with(change).oid
                # The judge's starting commit is what all else is measured against, so no agent's code may touch it.
                kept = self.seeds.choose(files, own, only_own=not reuse and not change.files)
                await self.seeds.sow(checkout, kept, for_judge=not reuse)
            return checkout

    async def _filled(self, root: Path, change: Change, reuse: bool) -> Checkout:
        base = self.layout.store.tree(change.base)
        if reuse and self._pool:
            used = self._pool.pop()
            used.root = used.root.rename(root)
            # If its last agent left something that will not go, a new one serves.
            with suppress(OSError):
                await self.in_thread(lambda: used.fill(change.base, base, change.files))
                return used
            await self.discard(root.rename(self.new_path("spoilt")))
        root.mkdir()
        checkout = Checkout(root, self.layout)
        await self.in_thread(lambda: checkout.fill(change.base, base, change.files))
        return checkout

    async def overlay(self, root: Path, change: Change) -> Overlay:
        store = self.layout.store
        base = store.tree(change.base)
        async with self._making_lower:
            # Each overlay holds its own copy of what has landed since, so in time a newer lower folder is cheaper.
            near = (old for old in self._lowers if len(old.tree.diff(base)) <= max(_MOST_DRIFT, len(old.entries) // 50))
            lower, seeds = next(near, None), self.seeds
            kept = seeds.choose(dict(base.walk())) if seeds else None
            if not lower or (seeds and kept and lower.seed != kept.place and seeds.has_room(kept)):
                (folder := self.new_path("lower")).mkdir()
                lower = await self.in_thread(lambda: Lower(folder, self.layout, change.base, base))
                if seeds and kept:
                    lower.seed = kept.place if seeds.has_room(kept) else None
                    await seeds.sow(lower.checkout, kept)
                self._lowers.insert(0, lower)
            lower.users += 1
        await self._discard_unused_lowers()
        root.mkdir()
        overlay = Overlay(root, self.layout, lower)
        await self.move(overlay, lower.tree, change, lambda: True)
        return overlay

    async def move(
        self,
        checkout: Checkout,
        before: Tree,
        change: Change,
        is_idle: Callable[[], bool],
        unsaved: Collection[str] = (),
    ) -> Files:
        """Write what differs between `before` and `change`, and return that."""
        store = self.layout.store
        after = store.tree_with(change)
        if not (files := before.diff(after)):
            return files

        def write() -> None:
            restyled = store.conversion.restyled(before, after) if any(map(is_attributes, files)) else {}
            checkout.apply({path: restyled[path] for path in restyled.keys() - unsaved} | files, is_idle())
            checkout.keep_if_ignored(
                store.tree(change.base), {path: files[path] for path in files.keys() & change.files}
            )

        is_slow = len(files) > FEW_FILES or store.conversion.may_convert(after, files) or any(map(is_attributes, files))
        if is_slow:
            await self.in_thread(write)
        else:
            write()
        return files

    async def take_back(self, checkout: Checkout, reuse: bool) -> None:
        """No command is running in it."""
        if self.seeds:
            self.seeds.forget_copy(checkout.root)
        if isinstance(checkout, Overlay):
            checkout.lower.users -= 1
            await self._discard_unused_lowers()
        elif reuse and checkout.known and len(self._pool) < POOL_SIZE:
            if self.seeds:
                await self.seeds.wipe(checkout.root)
            with suppress(OSError):
                if paths.are_alike(checkout.root, checkout.root.parent):
                    checkout.root = checkout.root.rename(self.new_path("spare"))
                    self._pool.append(checkout)

    async def _discard_unused_lowers(self) -> None:
        while unused := next((lower for lower in self._lowers[1:] if not lower.users), None):
            self._lowers.remove(unused)
            if self.seeds:
                self.seeds.forget_copy(unused.root)
            await self.discard(unused.root)

    async def discard(self, folder: Path) -> None:
        await self.in_thread(lambda: paths.remove_tree(folder))

    async def in_thread(self, work: Callable[[], T]) -> T:
        """Even when cancelled, this returns only after the thread has, so that clean-up never races with it."""
        async with self._threads:
            running = asyncio.get_running_loop().run_in_executor(None, work)
            try:
                return await asyncio.shield(running)
            except asyncio.CancelledError:
                await asyncio.wait([running])
                running.exception()
                raise
