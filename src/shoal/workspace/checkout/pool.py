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
from shoal.workspace.checkout.folder import Checkout, CheckoutLayout
from shoal.workspace.checkout.overlay import LowerCheckout, Overlay

T = TypeVar("T")

POOL_SIZE = 8
FEW_FILES = 300
"""Work on no more files than this costs less on the event loop than on a thread."""
_MOST_THREADS = 3
_MOST_DRIFT = 100


class CheckoutPool:
    """The source of checkouts: new, from a small pool of used ones, or as overlays over a shared one."""

    def __init__(self, folder: Path, layout: CheckoutLayout) -> None:
        self._folder = folder
        self.layout = layout
        self.build_cache: BuildCache | None = None
        """The run's cached builds, if it keeps any."""
        self._spare: list[Checkout] = []
        self._lowers: list[LowerCheckout] = []
        """Newest first. The newest stays even while nobody uses it."""
        self._making_lower = asyncio.Lock()
        # More would only fight over the interpreter's lock, and keep packs waiting for a thread.
        self._threads = asyncio.Semaphore(_MOST_THREADS)
        self._filling = asyncio.Semaphore(_MOST_THREADS - 1)

    def new_path(self, name: str) -> Path:
        return self._folder / f"{name}-{secrets.token_hex(4)}"

    async def plain(self, root: Path, change: Change, reuse: bool, warm: bool = False) -> Checkout:
        """A checkout that is a plain folder. With `reuse`, which is for agents, it may be a used one."""
        # Many new agents leave a thread for saves and the judge, and each looks for a spare only once admitted.
        async with self._filling if reuse else nullcontext():
            checkout = await self._filled(root, change, reuse)
            if warm and self.build_cache:
                files = {path: known.entry for path, known in checkout.known.items()}
                own = "" if reuse else self.layout.store.tree_with(change).oid
                # The judge's starting commit is what all else is measured against, so no agent's code may touch it.
                kept = self.build_cache.choose(files, own, only_own=not reuse and not change.files)
                await self.build_cache.restore(checkout, kept, for_judge=not reuse)
            return checkout

    async def _filled(self, root: Path, change: Change, reuse: bool) -> Checkout:
        base = self.layout.store.tree(change.base)
        if reuse and self._spare:
            used = self._spare.pop()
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
            lower, build_cache = next(near, None), self.build_cache
            kept = build_cache.choose(dict(base.walk())) if build_cache else None
            if not lower or (build_cache and kept and lower.build != kept.place and build_cache.has_room(kept)):
                (folder := self.new_path("lower")).mkdir()
                lower = await self.in_thread(lambda: LowerCheckout(folder, self.layout, change.base, base))
                if build_cache and kept:
                    lower.build = kept.place if build_cache.has_room(kept) else None
                    await build_cache.restore(lower.checkout, kept)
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
        """Take back a checkout in which no command is running."""
        if self.build_cache:
            self.build_cache.forget_copy(checkout.root)
        if isinstance(checkout, Overlay):
            checkout.lower.users -= 1
            await self._discard_unused_lowers()
        elif reuse and checkout.known and len(self._spare) < POOL_SIZE:
            if self.build_cache:
                await self.build_cache.wipe(checkout.root)
            with suppress(OSError):
                if paths.are_alike(checkout.root, checkout.root.parent):
                    checkout.root = checkout.root.rename(self.new_path("spare"))
                    self._spare.append(checkout)

    async def _discard_unused_lowers(self) -> None:
        while unused := next((lower for lower in self._lowers[1:] if not lower.users), None):
            self._lowers.remove(unused)
            if self.build_cache:
                self.build_cache.forget_copy(unused.root)
            await self.discard(unused.root)

    async def discard(self, folder: Path) -> None:
        await self.in_thread(lambda: paths.remove_tree(folder))

    async def in_thread(self, work: Callable[[], T]) -> T:
        """Do `work` on a thread. Even if cancelled this returns only after it, so clean-up never races with it."""
        async with self._threads:
            running = asyncio.get_running_loop().run_in_executor(None, work)
            try:
                return await asyncio.shield(running)
            except asyncio.CancelledError:
                await asyncio.wait([running])
                running.exception()
                raise
