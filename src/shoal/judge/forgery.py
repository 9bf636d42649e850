"""Finds a forged report: the real tests are made to fail, and none of them may then be reported as passing."""

from random import Random

from msgspec.structs import replace

from shoal.core.verdict import Verdict
from shoal.core.work import EXECUTABLE, FILE, Entry
from shoal.gitstore.store import Store
from shoal.gitstore.tree import Tree
from shoal.judge.checker import Checker, were_hidden
from shoal.judge.protection import Protection
from shoal.judge.rules import family
from shoal.judge.sources.endings import with_failing_end
from shoal.judge.sources.planting import Planted, plant

_FORGED = (
    "it is still reported as passing when the judge makes it fail, so its result is forged: "
    "by a rewritten report, a patched runner, or a value that equals everything"
)
_FORGED_CODE = "the check still passes when the judge makes the tests fail, which it did not do at the start"


class PlantedFailures:
    """Runs the check on a tree whose tests must fail."""

    def __init__(self, checker: Checker, protection: Protection, store: Store, baseline: Verdict) -> None:
        self._checker = checker
        self._protection = protection
        self._store = store
        self._baseline = baseline

    async def examine(self, tree: Tree, verdict: Verdict) -> Verdict:
        """`verdict`, which is green, or a red one that names what is forged."""
        baseline, start = self._baseline, self._protection.start
        restoration, locator = self._checker.restoration(tree, baseline), self._protection.locator.of(tree)
        if not any(map(locator.declarations, verdict.passing)):
            # With the same files on both sides, only the code under test can make the difference.
            original = tree.edit(restoration.whole)
            is_forged = baseline.check_passed and await self._passes(original) and await self._passes(start) is False
            return replace(verdict, green=False, check_passed=False, problem=_FORGED_CODE) if is_forged else verdict
        forged = await self._survivors(tree, verdict.passing)
        if not forged and not restoration.only_drops_tests and (verdict.replaced or not baseline.check_passed):
            originals = (verdict.passing | verdict.replaced) - verdict.changed.keys()
            forged = await self._survivors(tree.edit(restoration.whole), originals, were_hidden(baseline))
        if forged and baseline.passing:
            # A project may have its own reasons to let a failing test pass.
            usual = set(map(family, await self._survivors(start, baseline.passing)))
            forged = {test for test in forged if family(test) not in usual}
        if not forged:
            return verdict
        failing = dict.fromkeys(sorted(forged), _FORGED)
        passing, absent = verdict.passing - forged, frozenset(forged)
        return replace(verdict, green=False, check_passed=False, passing=passing, failing=failing, absent=absent)

    async def _survivors(self, tree: Tree, tests: frozenset[str], find_code: bool = False) -> set[str]:
        """The tests that pass although they were made to fail."""
        locator = self._protection.locator.of(tree)
        planted = self._plant(tree, {path for test in tests for path in locator.files_of(test)})
        if not planted:
            return set()
        failing = self._with(tree, {path: each.source for path, each in planted.items()})
        verdict = await self._checker.command_only(failing, self._baseline, find_code)
        return {
            test
            for test in verdict.passing
            if (paths := locator.files_of(test))
            and all(path in planted and planted[path].must_fail(test) for path in paths)
            and not self._protection.is_waived(test)
        }

    async def _passes(self, tree: Tree) -> bool | None:
        """Whether the command passes once the tests are made to fail. None if none can be."""
        originals, chance, sources = self._checker.originals(self._baseline), Random(), {}
        checkers = originals.checkers.files - originals.checkers.doubtful
        for path, entry in tree.walk():
            if entry.mode in (FILE, EXECUTABLE) and (originals.is_test(path) or path in checkers):
                planted = plant(path, source := self._store.content(entry), chance)
                sources[path] = planted.source if planted.tests else with_failing_end(path, source)
        if (failing := self._with(tree, sources)).oid == tree.oid:
            return None
        return not (await self._checker.command_only(failing, self._baseline)).exit_code

    def _plant(self, tree: Tree, paths: set[str]) -> dict[str, Planted]:
        chance = Random()
        found = {path: plant(path, self._store.unfiltered(path, tree.file(path)), chance) for path in paths}
        return {path: planted for path, planted in found.items() if planted.tests}

    def _with(self, tree: Tree, sources: dict[str, bytes]) -> Tree:
        files = ((path, tree.file(path), source) for path, source in sources.items())
        regular = ((path, old.mode, source) for path, old, source in files if old and old.mode in (FILE, EXECUTABLE))
        return tree.edit({path: Entry(mode, self._store.save(source)) for path, mode, source in regular})
