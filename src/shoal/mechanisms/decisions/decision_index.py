from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from shoal.core.text import excerpt
from shoal.journal.events import DecisionChanged
from shoal.mechanisms.context import MechanismContext
from shoal.mechanisms.decisions.design_docs import Decision, decisions_in, says_the_same
from shoal.mechanisms.edits import Edit

_ANSWER_BYTES = 1200


@dataclass(frozen=True)
class Revision:
    """What a change does to decisions. One that only moves to another doc is in none of these."""

    made: list[Decision]
    changed: list[Decision]
    removed: list[Decision]
    twice: list[str]
    """Ids that stand more than once."""
    places: dict[str, tuple[str, Decision]]

    @classmethod
    def of(cls, docs: dict[str, Edit]) -> "Revision":
        listed = [each for edit in docs.values() for each in decisions_in(edit.old)]
        placed = [(path, each) for path, edit in docs.items() for each in decisions_in(edit.new)]
        before, after = {each.id: each for each in listed}, {each.id: (path, each) for path, each in placed}
        return cls(
            [each for _, each in after.values() if each.id not in before],
            [each for _, each in after.values() if each.id in before and not says_the_same(each, before[each.id])],
            [each for each in before.values() if each.id not in after],
            [each.id for _, each in placed if after[each.id][1] is not each],
            after,
        )


class DecisionIndex(Mapping[str, Decision]):
    """The decisions that stand at the trunk's head: where each is, who owns it, and which are alike."""

    def __init__(self, context: MechanismContext) -> None:
        self._context = context
        docs = {path: entry for path, entry in context.trunk.head.tree.walk() if context.is_design_doc(path)}
        self._places = Revision.of({path: Edit("", context.text(entry)) for path, entry in docs.items()}).places
        self.owners: dict[str, str] = {}
        self.changed_at: dict[str, float] = {}
        """When each decision was last changed or removed, by the journal's clock."""
        for event in context.journal.events(DecisionChanged):
            self._apply(event)

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, name: str) -> Decision:
        return self._places[name][1]

    def path_of(self, name: str) -> str:
        return self._places[name][0]

    def successor(self, name: str) -> Decision | None:
        return next((decision for _, decision in self._places.values() if name in decision.replaces), None)

    def nearest(self, closeness: Callable[[Decision], float], least: float, most: int) -> list[Decision]:
        scored = [(closeness(decision), decision) for _, decision in self._places.values()]
        return [decision for score, decision in sorted(scored, key=lambda pair: -pair[0])[:most] if score >= least]

    def describe(self, decisions: Iterable[Decision]) -> str:
        return "\n".join(
            f"- {each.id} (owned by {self.owners.get(each.id) or 'the top of the team'}, in "
            f"{self._context.local(self.path_of(each.id))}): {each.question}\n  {excerpt(each.answer, _ANSWER_BYTES)}"
            for each in decisions
        )

    def record(self, revision: Revision, agent: str, owner: str | None) -> None:
        """`owner` is for new decisions. None gives all that it touches to the top of the team."""
        for removed in revision.removed:
            self._places.pop(removed.id, None)
        self._places |= revision.places
        for what in ("made", "changed", "removed"):
            for each in getattr(revision, what):
                holder = "" if owner is None else owner if what == "made" else self.owners.get(each.id, "")
                event = DecisionChanged(key=each.id, agent=agent, what=what, question=each.question, owner=holder)
                self._context.journal.add(event)
                self._apply(event)

    def _apply(self, event: DecisionChanged) -> None:
        self.owners[event.key] = event.owner
        if event.what != "made":
            self.changed_at[event.key] = event.time
