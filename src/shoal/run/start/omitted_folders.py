"""Design docs and the field guide, where a run kept them out of its branch and another continues it."""

from shoal.core.work import Files
from shoal.git.command import resolve
from shoal.git.store import Store
from shoal.run.delivery.excluded_folders import ExcludedFolders
from shoal.run.start.follow_up import EARLIER_REF
from shoal.trunk.trunk import Trunk

CARRIED = "carried"
"""The key of that landing."""


def carry_omitted(store: Store, trunk: Trunk, excluded_folders: ExcludedFolders) -> None:
    """Make the omitted folders the first landing, so that they stay out of this run's branch too."""
    if len(trunk.commits) > 1 or not excluded_folders.folders or not (earlier := resolve(store.path, EARLIER_REF)):
        return
    tree = store.tree(earlier)
    missing = excluded_folders.as_delivered(tree).diff(tree)
    files: Files = {path: entry for path, entry in missing.items() if entry and not trunk.head.tree.blocks(path)}
    if files:
        draft = trunk.draft(trunk.head, files, "shoal", "Take over the earlier run's decisions and notes")
        trunk.advance(draft, CARRIED)
