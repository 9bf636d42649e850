from collections.abc import Callable, Sequence
from hashlib import sha1
from pathlib import Path

from shoal.core.errors import UsageError
from shoal.core.protocols import Workspace
from shoal.core.text import listed
from shoal.core.work import Change
from shoal.git.store import Store
from shoal.git.tree import Tree
from shoal.journal.events import Event, Landed, Noted
from shoal.journal.writer import Journal
from shoal.judge.copies import JudgeWorkspaces
from shoal.workspace.builds.cache import BuildCache

_BOOT = Path("/proc/sys/kernel/random/boot_id")


class WarmCopies:
    """The judge's copies that start from its earlier builds."""

    def __init__(
        self,
        workspaces: JudgeWorkspaces,
        store: Store,
        journal: Journal,
        start: str,
        as_delivered: Callable[[Tree], Tree],
    ) -> None:
        self._workspaces, self._store, self._journal, self._as_delivered = workspaces, store, journal, as_delivered
        self._landed: set[str] = set()
        self._commits = [start, *([last.commit] if (last := journal.last(Landed)) else [])]
        """The commits that have landed, and whose trees are not yet in `_landed`."""
        self._told = {_topic(event.text) for event in journal.events(Noted)}
        self._cache: BuildCache | None = None

    def start(self, settings: str) -> bool:
        """Keep builds from now on, for agents' workspaces too. Returns whether the workspaces can."""
        self._journal.listeners.append(self._hear)
        # Builds are not synced to the disk, so none is trusted after the machine has restarted.
        name = sha1(f"{settings} {_BOOT.read_text()}".encode()).hexdigest()[:12]
        self._cache = self._workspaces.keep_builds(name, self._has_landed, self.tell)
        return self._cache is not None

    async def open(self, owner: str, change: Change, shared: bool = False, setup: bool = True) -> Workspace:
        return await self._workspaces.open(owner, change, shared, setup, warm=True)

    async def drop_builds(self) -> None:
        if self._cache:
            await self._cache.drop_all()

    def tell(self, text: str) -> None:
        """Show the user `text`, once in a run."""
        if _topic(text) not in self._told:
            self._told.add(_topic(text))
            self._journal.add(Noted(text=text, lasting=True))

    def _hear(self, event: Event) -> None:
        if isinstance(event, Landed):
            self._commits.append(event.commit)

    def _has_landed(self, tree: str) -> bool:
        while self._commits:
            self._landed.add(self._as_delivered(self._store.tree(self._commits.pop())).oid)
        return tree in self._landed


def require_untracked_builds(builds: Sequence[str], start: Tree) -> None:
    if taken := [folder for folder in builds if start.file(folder) or start.blocks(folder)]:
        raise UsageError(
            f"builds.folders names {listed(taken)}, where the starting commit has files that agents could not change.",
            "Name only folders that git does not track, or remove those files from git.",
        )


def _topic(text: str) -> str:
    return text.partition(":")[0]
