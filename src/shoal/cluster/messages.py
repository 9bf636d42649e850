from contextlib import suppress
from typing import Any

from msgspec import Struct

from shoal.core.protocols import CommandResult, Snapshot
from shoal.core.work import Change
from shoal.git.store import Store
from shoal.git.tree import PathClashError

BYTES_A_CALL = 8 * 2**20
"""Objects past this go in calls of their own."""


class NodeReport(Struct):
    """What a node answers about a workspace."""

    value: Any
    setup: CommandResult | None = None
    snapshot: Snapshot | None = None
    number: int = 0
    """A later snapshot has a higher one."""
    blobs: dict[str, bytes] = {}


def carried_over(store: Store, seen: Change, latest: Change, wanted: Change) -> Change:
    """`wanted`, with those edits from `seen` to `latest` that it leaves alone.

    A node takes snapshots ahead of being asked, and a checkout must not undo an edit that its caller has yet to see.
    """
    if seen == latest:
        return wanted
    before, tree = store.tree_with(seen), store.tree_with(wanted)
    moved = before.diff(tree)
    edits = {path: entry for path, entry in before.diff(store.tree_with(latest)).items() if path not in moved}
    try:
        tree = tree.edit(edits)
    except PathClashError:
        for path, entry in edits.items():
            with suppress(PathClashError):
                tree = tree.edit({path: entry})
    return Change(wanted.base, store.tree(wanted.base).diff(tree))
