"""Carrying a changed decision to every place that refers to it."""

from collections.abc import Collection, Mapping

from shoal.coherence.commons import Commons
from shoal.coherence.design_docs import decisions_in, references, says_the_same
from shoal.coherence.mechanism import Arrival
from shoal.coherence.register import Register, Revision
from shoal.core.text import listed
from shoal.core.work import Entry, Letter, TaskSpec

CHORE = "decision"
_FILES_A_TASK = 8

Places = dict[str, dict[str, list[int]]]
"""For each path, the ids that it refers to, with their lines."""


class FollowUps:
    def __init__(self, commons: Commons, register: Register) -> None:
        self._commons = commons
        self._register = register
        self._references: dict[str, dict[str, list[int]]] = {}
        """By blob."""

    def after(self, arrival: Arrival, revision: Revision) -> None:
        changed = {each.id for each in (*revision.changed, *revision.removed)}
        places = self._written_for_an_older_answer(arrival)
        if changed:
            for path, entry in self._commons.trunk.head.tree.walk():
                if found := {name: lines for name, lines in self._in(entry).items() if name in changed}:
                    places[path] = places.get(path, {}) | found
            self._tell_deciders(arrival, changed)
        self.open(f"{CHORE}/{arrival.commit}", places)

    def open(self, key: str, places: Places) -> None:
        commons = self._commons
        paths = sorted(path for path in places if not commons.is_design_doc(path) and path not in commons.protected)
        for first in range(0, len(paths), _FILES_A_TASK):
            some = {commons.local(path): places[path] for path in paths[first : first + _FILES_A_TASK]}
            names = sorted({name for found in some.values() for name in found})
            brief = commons.prompt("follow-up", places=some, news=self._news(names))
            title = f"Follow the decision {listed(names, 2)} in {listed(some, 2)}"
            commons.open_chore(f"{key}/{first}", TaskSpec(commons.worker, brief, title=title, chore=CHORE))

    def _written_for_an_older_answer(self, arrival: Arrival) -> Places:
        """New references by an author whose copy was made before the decision changed."""
        if not self._register.changed_at:
            return {}
        places: Places = {}
        for path, edit in arrival.edits.items():
            known = references(edit.old)
            fresh: Mapping[str, list[int]] = references(edit.new)
            if stale := {n: at for n, at in fresh.items() if n not in known and self._was_other(n, arrival)}:
                places[path] = stale
        return places

    def _was_other(self, name: str, arrival: Arrival) -> bool:
        register, commons = self._register, self._commons
        if name not in register.changed_at:
            return False
        if name not in register:
            return True
        doc = commons.text(commons.store.tree(arrival.submission.written_on).file(register.path_of(name)))
        return not any(each.id == name and says_the_same(each, register[name]) for each in decisions_in(doc))

    def _tell_deciders(self, arrival: Arrival, changed: Collection[str]) -> None:
        """Planners at work would otherwise go on handing out the old answer."""
        board, author = self._commons.board, arrival.submission.task.agent
        letter = Letter(
            author, f"Decisions have changed. Code that refers to them is being updated.\n{self._news(changed)}"
        )
        for task in board.open.values():
            if task.spec.role == self._commons.decider and task.agent != author and not task.is_engines:
                board.mail.send(f"{CHORE}/{arrival.commit}/{task.agent}", task.agent, letter)

    def _news(self, names: Collection[str]) -> str:
        register, lines = self._register, []
        for name in sorted(names)[:20]:
            if name in register:
                lines.append(register.describe([register[name]]))
            elif successor := register.successor(name):
                lines.append(f"- {name} is replaced by this:\n{register.describe([successor])}")
            else:
                lines.append(f"- {name} is withdrawn, and nothing replaces it.")
        return "\n".join(lines)

    def _in(self, entry: Entry) -> dict[str, list[int]]:
        if entry.oid not in self._references:
            self._references[entry.oid] = references(self._commons.text(entry))
        return self._references[entry.oid]
