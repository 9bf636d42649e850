from collections.abc import Collection, Iterable

from msgspec.structs import replace

from shoal.core.proof import ChangedTest
from shoal.core.text import encode, excerpt, listed
from shoal.core.work import Change
from shoal.git.store import Store
from shoal.git.tree import Tree
from shoal.journal.events import ChangeExplained, Decided
from shoal.journal.writer import Journal
from shoal.judge.judge import Judge

_GIVEN = "changed-tests/"
"""Starts the key of a decided value that is a task's reason."""
_REASON_BYTES = 2000


class Reasons:
    """The reasons that tasks give for changing tests of the starting commit, and the landings that they belong to."""

    def __init__(self, journal: Journal, store: Store, judge: Judge | None) -> None:
        self._journal = journal
        self._store = store
        self._judge = judge
        given = (event.value for event in journal.events(Decided) if event.key.startswith(_GIVEN))
        self._by_task: dict[str, str] = dict(given)

    def explain(self, key: str, task: str, reason: str) -> None:
        reason = excerpt(encode(reason).decode(), _REASON_BYTES)
        if self._by_task.get(task) != reason:
            self._by_task[task] = reason
            self._journal.add(Decided(key=_GIVEN + key, value=[task, reason]))

    def of(self, task: str) -> str:
        return self._by_task.get(task, "")

    async def question(self, task: str, change: Change) -> str:
        """What the gate would ask, for work that does not go straight to it. Most changes need no check for this."""
        if not self._judge or self.of(task):
            return ""
        before, after = self._store.tree(change.base), self._store.tree_with(change)
        return await self._judge.question(before, after) if await self._judge.alters_tests(before, after) else ""

    def note_landing(self, key: str, agent: str, reason: str, before: Tree, after: Tree) -> None:
        if self._judge and reason:
            old, new = self._judge.known(before), self._judge.known(after)
            tests = sorted(new.changed.keys() - old.changed.keys()) if old and new else []
            files = sorted(before.diff(after))
            self._journal.add(ChangeExplained(key=key, agent=agent, reason=reason, files=files, tests=tests))

    def added_to(self, changes: Iterable[tuple[ChangedTest, Collection[str]]]) -> list[ChangedTest]:
        """Each entry comes with the names of the tests that it stands for."""
        landings = [(event, set(event.tests), set(event.files)) for event in self._journal.events(ChangeExplained)]
        explained = []
        for change, names in changes:
            by_name = [event for event, tests, _ in landings if not tests.isdisjoint(names)]
            found = by_name or [event for event, _, files in landings if not files.isdisjoint(change.files)]
            reason = "\n".join(dict.fromkeys(event.reason for event in found))
            explained.append(replace(change, reason=reason, agent=listed(dict.fromkeys(each.agent for each in found))))
        return explained
