"""The judge's copies, started from its earlier builds."""

from collections.abc import Callable, Sequence
from hashlib import sha1
from pathlib import Path

from shoal.config.schema.run import Config
from shoal.core.errors import UsageError
from shoal.core.protocols import Workspace
from shoal.core.text import listed
from shoal.core.work import Change
from shoal.git.tree import Tree
from shoal.journal.events import Event, Landed, Noted
from shoal.journal.writer import Journal
from shoal.workspace.builds.cache import BuildCache
from shoal.workspace.local import LocalWorkspaces

_BOOT = Path("/proc/sys/kernel/random/boot_id")


class WarmCopies:
    """From now on, agents' workspaces in `site` are seeded too. Its other ownerless copies stay clean."""

    def __init__(
        self, site: LocalWorkspaces, journal: Journal, start: str, as_delivered: Callable[[Tree], Tree], settings: str
    ) -> None:
        self._site, self._journal, self._as_delivered = site, journal, as_delivered
        self._landed: set[str] = set()
        self._commits = [start, *([last.commit] if (last := journal.last(Landed)) else [])]
        """Landed, and not yet in `_landed`."""
        self._told = {_topic(event.text) for event in journal.events(Noted)}
        journal.listeners.append(self._hear)
        # Seeds are not synced to the disk, so none is trusted after the machine has restarted.
        name = sha1(f"{settings} {_BOOT.read_text()}".encode()).hexdigest()[:12]
        folder, stock = site.folder / "builds" / name, site.stock
        self.seeds = stock.seeds = BuildCache(
            folder, site.config, site.layout, stock.in_thread, self._has_landed, self.tell
        )

    async def open(self, owner: str, change: Change, shared: bool = False, setup: bool = True) -> Workspace:
        return await self._site.open(owner, change, shared, setup, warm=True)

    def tell(self, text: str) -> None:
        """Once in a run."""
        if _topic(text) not in self._told:
            self._told.add(_topic(text))
            self._journal.add(Noted(text=text, lasting=True))

    def _hear(self, event: Event) -> None:
        if isinstance(event, Landed):
            self._commits.append(event.commit)

    def _has_landed(self, tree: str) -> bool:
        while self._commits:
            self._landed.add(self._as_delivered(self._site.layout.store.tree(self._commits.pop())).oid)
        return tree in self._landed


def require_untracked_builds(builds: Sequence[str], start: Tree) -> None:
    if taken := [folder for folder in builds if start.file(folder) or start.blocks(folder)]:
        raise UsageError(
            f"builds.folders names {listed(taken)}, where the starting commit has files that agents could not change.",
            "Name only folders that git does not track, or remove those files from git.",
        )


def can_be_warm(config: Config, site: LocalWorkspaces, journal: Journal) -> bool:
    if config.builds.folders and config.sandbox == "none":
        text = "Builds start cold: without the sandbox each copy has a path of its own, and builds remember theirs."
        if all(event.text != text for event in journal.events(Noted)):
            journal.add(Noted(text=text, lasting=True))
        return False
    return bool(site.layout.builds)


def _topic(text: str) -> str:
    return text.partition(":")[0]
