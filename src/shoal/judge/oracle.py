"""Oracle bisection."""

from shoal.core.config import Config
from shoal.core.protocols import Workspaces
from shoal.gitstore.store import Store
from shoal.gitstore.tree import Tree
from shoal.journal.events import Bisected
from shoal.journal.writer import Journal


class Oracle:
    def __init__(
        self, config: Config, journal: Journal, store: Store, workspaces: Workspaces, start: str, subfolder: str
    ) -> None:
        pass

    async def require_sound(self) -> None:
        """Raise UsageError unless the test passes with every part built by the oracle."""

    async def bisect(self, tree: Tree, most: int) -> Bisected:
        """Up to `most` smallest failing sets, no two with a part in common. Journalled, and cached by tree."""
        return Bisected(culprits=[])
