"""Checks that no agent can read."""

from collections.abc import Callable
from pathlib import Path

from shoal.core.config import Config
from shoal.core.protocols import Workspaces
from shoal.gitstore.store import Store
from shoal.gitstore.tree import Tree
from shoal.journal.writer import Journal
from shoal.workspace.reference import Reference


def hidden_paths(config: Config, checkout: Path) -> list[Path]:
    """What no sandbox may show. Raises UsageError if agents could read it all the same."""
    return []


class HeldOut:
    def __init__(
        self,
        config: Config,
        journal: Journal,
        store: Store,
        workspaces: Workspaces,
        reference: Reference | None,
        start: str,
    ) -> None:
        """`workspaces` have no network."""

    async def score(self, commit: str, tree: Tree) -> None:
        """Add a `HeldOutScored` for `commit` to the journal."""

    async def follow(self, best: Callable[[], tuple[str, Tree]]) -> None:
        """Score what `best` gives from time to time, until cancelled."""
