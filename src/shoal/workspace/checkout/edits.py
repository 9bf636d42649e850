from collections.abc import Callable, Collection
from contextlib import suppress

from shoal.core.protocols import Snapshot
from shoal.core.work import Change, Files
from shoal.git.objects import BLOB, make_object
from shoal.git.tree import Tree
from shoal.workspace.checkout.folder import Checkout
from shoal.workspace.checkout.pool import FEW_FILES, CheckoutPool
from shoal.workspace.checkout.scan import LongScanError, Scan
from shoal.workspace.output import as_tool_error


class EditTracker:
    """A workspace's change, kept up to date by looking at its files."""

    def __init__(self, pool: CheckoutPool, change: Change) -> None:
        self._store, self._pool = pool.layout.store, pool
        self.change = change
        """The change as of the last snapshot."""
        self.written: set[str] | None = set()
        """The only paths that can have changed since the last look. None if any can."""
        self.unsaved: dict[str, str] = {}
        self.by_hand: dict[str, int] = {}
        """The hash of what `write` last put in each file."""
        self._found: list[tuple[Files, Scan]] = []
        """Looks that no snapshot holds yet. A checkout reports an edit once, even if whoever asked is cancelled."""

    @property
    def base(self) -> Tree:
        return self._store.tree(self.change.base)

    def as_found(self) -> Tree:
        """The next snapshot's tree. Taking that now would change the base of a checkout that is under way."""
        files = dict(self.change.files)
        for changed, _ in self._found:
            files |= changed
        return self.base.edit(files)

    def changed_by_commands(self, checkout: Checkout, before: Tree) -> list[str]:
        """The files that commands, and not `write`, changed since `before`. All edits so far have been found."""
        changed = set(before.diff(self.as_found()))
        for path in changed & self.by_hand.keys():
            with suppress(OSError, ValueError):
                if hash(checkout.read(path)) == self.by_hand[path]:
                    changed.remove(path)
        return sorted(changed)

    def snapshot(self, ignored: list[str]) -> Snapshot:
        while self._found:
            changed, scan = self._found.pop(0)
            for data in scan.blobs:
                self._store.save(data)
            base, files = self.base, dict(self.change.files)
            for path, entry in changed.items():
                if entry == base.file(path):
                    files.pop(path, None)
                else:
                    files[path] = entry
            self.change = Change(self.change.base, files)
        return Snapshot(self.change, self.unsaved, ignored)

    async def look(self, checkout: Checkout, is_busy: bool) -> None:
        """Find the edits since the last look. `is_busy` says that a command is running there."""
        if not is_busy and self.written == set():
            return
        only = None if is_busy or self.unsaved else self.written
        self.written = set()  # Before looking, since a command can end meanwhile.
        try:
            with as_tool_error("read", "the workspace"):
                await self._scan(checkout, only)
        except BaseException:
            self.written = None
            raise
        self.unsaved = self._found[-1][1].unsaved

    async def disown(self, checkout: Checkout, but: Callable[[Files], Files]) -> None:
        """What was written since the last look becomes nobody's change, except for what `but` picks from it."""
        earlier, overlooked = len(self._found), set(checkout.untracked.overlooked)
        try:
            await self.look(checkout, is_busy=False)
        finally:
            checkout.untracked.disown(but=overlooked)
            for written, scan in self._found[earlier:]:
                owned = but(written)
                for path in written.keys() - owned.keys():
                    del written[path]
                oids = {entry.oid for entry in owned.values() if entry}
                scan.blobs = [data for data in scan.blobs if oids and make_object(BLOB, data).oid in oids]

    async def _scan(self, checkout: Checkout, only: Collection[str] | None) -> None:
        base, change = self.base, self.change
        if only or len(checkout.known) <= FEW_FILES:
            with suppress(LongScanError):
                self._found.append(checkout.look(base, change, only, hurried=True))
                return
        await self._pool.in_thread(lambda: self._found.append(checkout.look(base, change, only, hurried=False)))
