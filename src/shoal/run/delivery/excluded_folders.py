from collections.abc import Iterator
from functools import lru_cache
from posixpath import join

from shoal.config.schema.run import Config
from shoal.core.work import Files
from shoal.git.command import resolve
from shoal.git.store import Store
from shoal.git.tree import Tree
from shoal.journal.events import Landed
from shoal.journal.reader import JournalReader
from shoal.run.start.follow_up import EARLIER_REF
from shoal.trunk.trunk import Commit, Draft, Trunk

CARRIED = "carried"
"""The key of the landing that takes these folders over from an earlier run."""


class ExcludedFolders:
    """The folders that the user keeps out of the delivered branch."""

    def __init__(self, config: Config, subfolder: str, start: Tree) -> None:
        self.folders = [each.folder for each in (config.decisions, config.guide) if not each.deliver]
        self._prefixes = tuple(join(subfolder, folder, "") for folder in self.folders)
        self._start = start
        self._as_delivered = lru_cache(maxsize=32)(self._restored)

    def as_delivered(self, tree: Tree) -> Tree:
        """`tree` with those folders as the starting commit has them."""
        return self._as_delivered(tree) if self.folders else tree

    def history(self, journal: JournalReader, trunk: Trunk, last: Commit, more: list[Draft]) -> Iterator[Draft]:
        """The landings up to `last`, then `more`, made again without those folders. A repeat gives the same commits."""
        landings = (event for event, _ in zip(journal.events(Landed), range(trunk.position(last.oid)), strict=False))
        tip = trunk.commit(trunk.commits[0])
        steps = ((event.files, event.agent, event.message, event.date) for event in landings)
        for source in (steps, ((each.files, each.author, each.message, each.date) for each in more)):
            for files, author, message, date in source:
                if kept := {path: entry for path, entry in files.items() if not path.startswith(self._prefixes)}:
                    draft = trunk.draft(tip, kept, author, message, date)
                    tip = draft.commit
                    yield draft

    def take_over(self, store: Store, trunk: Trunk) -> None:
        """Make the earlier run's folders the first landing, so that they stay out of this run's branch too."""
        if len(trunk.commits) > 1 or not self.folders or not (earlier := resolve(store.path, EARLIER_REF)):
            return
        tree = store.tree(earlier)
        missing = self.as_delivered(tree).diff(tree)
        files: Files = {path: entry for path, entry in missing.items() if entry and not trunk.head.tree.blocks(path)}
        if files:
            draft = trunk.draft(trunk.head, files, "shoal", "Take over the earlier run's decisions and notes")
            trunk.advance(draft, CARRIED)

    def _restored(self, tree: Tree) -> Tree:
        start = self._start
        restored: Files = {path: start.file(path) for path in start.diff(tree) if path.startswith(self._prefixes)}
        return tree.edit(restored) if restored else tree
