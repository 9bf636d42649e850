from typing import NamedTuple

from shoal.core.text import listed
from shoal.core.work import FILE, INCOMING, Change, Entry, Files, Rebased
from shoal.mechanisms.context import MechanismContext
from shoal.mechanisms.edits import Edit, as_diff, edits_between
from shoal.mechanisms.megafiles.split_rebase import carry


class _Split(NamedTuple):
    path: str
    position: int
    parts: list[str]
    """The files that took some of its lines."""


class Splits:
    """The splits that have landed, and what becomes of changes that were made before them."""

    def __init__(self, context: MechanismContext) -> None:
        self._context = context
        self._splits: list[_Split] = []

    def add(self, path: str, commit: str) -> None:
        context = self._context
        before = context.trunk.parent(commit).tree
        edits = edits_between(context, before, before.diff(context.store.tree(commit)))
        moved = edits[path].removed if path in edits else {}
        parts = [name for name, edit in edits.items() if name != path and edit.added.keys() & moved.keys()]
        self._splits.append(_Split(path, context.trunk.position(commit), parts))
        self._splits.sort(key=lambda split: split.position)

    def origins(self, path: str) -> set[str]:
        names = {path}
        for split in reversed(self._splits):
            if not names.isdisjoint(split.parts):
                names.add(split.path)
        return names - {path}

    def since(self, change: Change) -> dict[str, list[str]]:
        """Each file that `change` edits and that was split after its base, with where its lines are now."""
        if not self._splits:
            return {}
        base, trunk = self._context.store.tree(change.base), self._context.trunk
        try:
            position = trunk.position(change.base)
        except KeyError:  # It is older than the run.
            position = 0
        homes: dict[str, list[str]] = {}
        for split in (split for split in self._splits if split.position > position):
            if change.files.get(split.path) and base.file(split.path):
                homes.setdefault(split.path, [split.path])
            for names in (names for names in homes.values() if split.path in names):
                names += [part for part in split.parts if part not in names]
        # Lines are carried as they are stored, which would be wrong for a file with a git filter.
        filter_of = self._context.store.conversion.filter_of
        return {path: names for path, names in homes.items() if not any(map(filter_of, names))}

    def rebase(self, change: Change, by_hand: bool = False) -> Rebased:
        """The change on the head. An edit that cannot be placed in a split file, or is `by_hand`, conflicts."""
        context, homes = self._context, self.since(change)
        others: Files = {path: entry for path, entry in change.files.items() if path not in homes}
        rebased = context.trunk.rebase(Change(change.base, others))
        files, conflicts = dict(rebased.change.files), dict(rebased.conflicts)
        for path, names in homes.items():
            old, new = context.store.tree(change.base).file(path), change.files[path]
            edit, tree = Edit(context.text(old), context.text(new)), context.trunk.head.tree.edit(files)
            parts = {name: entry for name in names if (entry := tree.file(name))}
            is_plain = bool(edit.new and old and new and old.mode == new.mode and not by_hand)
            carried = carry(edit, {name: context.text(entry) for name, entry in parts.items()}) if is_plain else None
            if carried is None:
                files[path + INCOMING] = self._saved(FILE, as_diff(context.local(path), edit) + "\n")
                conflicts[path] = (
                    f"it was split into {listed(map(context.local, parts), 20)} after this change was made; the "
                    f"incoming edit is a diff in {context.local(path)}{INCOMING}, to be made where that code is now"
                )
            else:
                files |= {name: self._saved(parts[name].mode, text) for name, text in carried.items()}
        return Rebased(Change(rebased.change.base, files), conflicts)

    def left_to_a_merger(self, change: Change, rebased: Rebased) -> bool:
        return any(path + INCOMING in rebased.change.files for path in self.since(change))

    async def carry_over(self, change: Change) -> Rebased:
        """The same as `rebase`, but lines that do not work in their new file are left to a merger."""
        store, judge, rebased = self._context.store, self._context.judge, self.rebase(change)
        if rebased.conflicts or not judge:
            return rebased
        own, carried = store.tree_with(change), store.tree_with(rebased.change)
        gained = (await judge.verdict(own)).passing - (await judge.verdict(store.tree(change.base))).passing
        lost = gained - (await judge.verdict(carried)).passing
        if lost or await judge.regression(store.tree(rebased.change.base), carried):
            return self.rebase(change, by_hand=True)
        return rebased

    def _saved(self, mode: int, text: str) -> Entry:
        return Entry(mode, self._context.store.save(text.encode(errors="surrogateescape")))
