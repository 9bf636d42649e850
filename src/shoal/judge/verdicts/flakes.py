from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from shoal.core.verdict import Verdict
from shoal.git.tree import Tree
from shoal.journal.events import FlakeNoticed
from shoal.journal.writer import Journal
from shoal.judge.verdicts.check_run import ran_a_reporter

RERUNS = 5
MOST_CONFIRMATIONS = 10
SECONDS_TO_CONFIRM = 120
SECONDS_TO_CONFIRM_BY_TEST = 5
"""Less, since the gate names a test that it has seen both ways, and that test is then looked into."""
_ONLY_SOMETIMES = "it passes only some of the time, which it did not do at the start"

Rerun = Callable[[Tree, int], Awaitable[Verdict]]
"""Gives a tree's further verdict of that number, and shows it to `Flakes.compare`."""


def confirmations(verdict: Verdict, seconds: float) -> int:
    """How often a final pass is repeated, if one run takes so long."""
    allowed = SECONDS_TO_CONFIRM_BY_TEST if ran_a_reporter(verdict) else SECONDS_TO_CONFIRM
    return max(1, min(MOST_CONFIRMATIONS, int(allowed / max(seconds, 0.001))))


class Flakes:
    """Tests that both pass and fail on one tree. docs/guides/checks.md gives the rule."""

    def __init__(self, journal: Journal, start: Tree) -> None:
        self._journal, self._start = journal, start
        events = list(journal.events(FlakeNoticed))
        self.tests = {test for event in events for test in event.tests}
        self._inherited = {test for event in events if event.key == start.oid for test in event.tests}
        """The tests that are flaky on the starting commit, which no agent can have caused."""

    def compare(self, tree: Tree, one: Verdict, other: Verdict) -> None:
        if one.problem or other.problem:  # A run that was cut off says nothing about single tests.
            return
        flipped = (one.passing & other.failed) | (other.passing & one.failed)
        known = self._inherited if tree.oid == self._start.oid else self.tests
        if new := flipped - known:
            known |= new
            self.tests |= new
            self._journal.add(FlakeNoticed(key=tree.oid, tests=sorted(new)))

    async def settle(self, tree: Tree, verdict: Verdict, baseline: Verdict, rerun: Rerun, confirm: int) -> Verdict:
        """The verdict that the run ends on: always that of a real run of the check, and green only if that was."""
        for number in range(confirm):
            again = await rerun(tree, number)
            if again.check_passed:
                continue
            if (again.failed & self.tests and number < RERUNS) or await self._start_fails_too(baseline, rerun, confirm):
                break
            return replace(again, problem=f"{again.problem or 'a test fails'}: {_ONLY_SOMETIMES}")
        if not self._may_be_luck(verdict, baseline):
            return verdict
        if verdict.check_passed and self.tests.isdisjoint(verdict.passing):
            return verdict
        best = verdict
        for number in range(RERUNS):
            again = await rerun(tree, number)
            if not again.check_passed and not await self._is_inherited(again, baseline, rerun):
                new = again.failed & self.tests - self._inherited
                flaky = {test: f"{_ONLY_SOMETIMES}: {again.failing[test]}" for test in new}
                return replace(again, failing=again.failing | flaky)
            best = again if again.check_passed and not best.check_passed else best
            if best.check_passed and best.passing & self.tests <= self._inherited:
                break
        return best

    async def _start_fails_too(self, baseline: Verdict, rerun: Rerun, tries: int) -> bool:
        """Whether the starting commit's check, too, passes only some of the time."""
        for number in range(max(tries, RERUNS)):
            if (await rerun(self._start, number)).check_passed != baseline.check_passed:
                return True
        return False

    def _may_be_luck(self, verdict: Verdict, baseline: Verdict) -> bool:
        return not verdict.problem and verdict.failing.keys() <= verdict.failed & (self.tests | baseline.passing)

    async def _is_inherited(self, verdict: Verdict, baseline: Verdict, rerun: Rerun) -> bool:
        """Whether all that is wrong is tests that are flaky on the starting commit too."""
        if not self._may_be_luck(verdict, baseline):
            return False
        for number in range(RERUNS):
            if not verdict.failed <= self._inherited:
                await rerun(self._start, number)
        return verdict.failed <= self._inherited
