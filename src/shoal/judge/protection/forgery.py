from collections import defaultdict
from collections.abc import Collection, Mapping
from random import Random

from msgspec.structs import replace

from shoal.core.verdict import Verdict
from shoal.core.work import EXECUTABLE, FILE, Entry
from shoal.git.store import Store
from shoal.git.tree import Tree
from shoal.judge.protection.old_tests import FORGED
from shoal.judge.protection.protected_files import Protection
from shoal.judge.sources.planting import Planted, plant, with_failing_end
from shoal.judge.verdicts.checker import Checker, may_lack_code
from shoal.judge.verdicts.rules import family, is_unloaded

_FORGED = (
    f"it is still reported as passing when the judge makes it fail, so {FORGED}: "
    "by a rewritten report, a patched runner, or a value that equals everything"
)
_FORGED_CODE = f"the check still passes when the judge makes the tests fail, unlike at the start, so {FORGED}"
_MOST_RUNS = 6


class PlantedFailures:
    """Finds a forged report: the real tests are made to fail, and none of them may then be reported as passing."""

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
        forged = await self._still_passing(tree, verdict.passing)
        if not forged and not restoration.only_drops_tests and (verdict.replaced or not baseline.check_passed):
            originals = (verdict.passing | verdict.replaced) - verdict.changed.keys()
            forged = await self._still_passing(tree.edit(restoration.whole), originals, may_lack_code(baseline))
        if forged and baseline.passing:
            # A project may have its own reasons to let a failing test pass.
            usual = set(map(family, await self._still_passing(start, baseline.passing)))
            forged = {test for test in forged if family(test) not in usual}
        if not forged:
            return verdict
        failing = dict.fromkeys(sorted(forged), _FORGED)
        passing, absent = verdict.passing - forged, frozenset(forged)
        return replace(verdict, green=False, check_passed=False, passing=passing, failing=failing, absent=absent)

    async def _still_passing(self, tree: Tree, tests: frozenset[str], find_code: bool = False) -> set[str]:
        """The tests that pass although they were made to fail.

        A check may stop at its first failure. It is then run again with only the rest planted, the job's tests first.
        """
        locator = self._protection.locator.of(tree)
        planted = self._plant(tree, {path: None for test in tests for path in locator.files_of(test)})

        def must_fail(test: str) -> bool:
            paths = locator.files_of(test)
            is_planted = bool(paths) and all(path in planted and planted[path].must_fail(test) for path in paths)
            return is_planted and not self._protection.is_waived(test)

        waiting = set(filter(must_fail, tests))
        for _ in range(_MOST_RUNS if planted else 0):
            failing = self._with(tree, {path: each.source for path, each in planted.items()})
            verdict = await self._checker.command_only(failing, self._baseline, find_code)
            if passing := set(filter(must_fail, verdict.passing)):
                return passing
            reached = {test.partition("[")[0] for test in verdict.failed | verdict.skipped}
            rest = {test for test in waiting if test.partition("[")[0] not in reached}
            if not rest or rest == waiting:
                break
            waiting, by_file = rest, defaultdict(list)
            for test in {test for test in rest if self._is_job(test)} or rest:
                for path in locator.files_of(test):
                    by_file[path].append(test)
            planted = self._plant(tree, by_file)
        return set()

    def _is_job(self, test: str) -> bool:
        return test in self._baseline.failing or is_unloaded(test, self._baseline)

    async def _passes(self, tree: Tree) -> bool | None:
        """Whether the command passes once the tests are made to fail. None if none can be."""
        originals, rng, sources = self._checker.originals(self._baseline), Random(), {}
        checkers = originals.checkers.files - originals.checkers.doubtful
        for path, entry in tree.walk():
            if entry.mode in (FILE, EXECUTABLE) and (originals.suite.kind(path, entry) == "test" or path in checkers):
                planted = plant(path, source := self._store.unfiltered(path, entry), rng)
                edited = planted.source if planted.tests else with_failing_end(path, source)
                if edited != source:  # A filter may give the same text another blob.
                    sources[path] = edited
        if (failing := self._with(tree, sources)).oid == tree.oid:
            return None
        return not (await self._checker.command_only(failing, self._baseline)).exit_code

    def _plant(self, tree: Tree, tests: Mapping[str, Collection[str] | None]) -> dict[str, Planted]:
        """The files with failures planted. `tests` has those to plant in each file, or None for all."""
        rng = Random()
        found = {
            path: plant(path, self._store.unfiltered(path, tree.file(path)), rng, only) for path, only in tests.items()
        }
        return {path: planted for path, planted in found.items() if planted.tests}

    def _with(self, tree: Tree, sources: dict[str, bytes]) -> Tree:
        files = ((path, tree.file(path), source) for path, source in sources.items())
        regular = ((path, old.mode, source) for path, old, source in files if old and old.mode in (FILE, EXECUTABLE))
        return tree.edit({path: Entry(mode, self._store.save_filtered(path, source)) for path, mode, source in regular})
