"""Verdicts on trees. An agent's word never counts."""

import asyncio
import os
import time
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import lru_cache
from hashlib import sha1
from weakref import WeakValueDictionary

from msgspec.structs import replace

from shoal.core.config import Config
from shoal.core.protocols import Workspaces
from shoal.core.text import listed
from shoal.core.verdict import Sample, Verdict
from shoal.core.work import Change
from shoal.gitstore.store import Store
from shoal.gitstore.tree import Tree
from shoal.journal.codec import Loader, dump
from shoal.journal.events import HeadJudged, Judged
from shoal.journal.writer import Journal
from shoal.judge import rules, scores
from shoal.judge.cases.suite import Suite
from shoal.judge.junit import modules_of
from shoal.judge.originals import Originals
from shoal.judge.protection import Protection
from shoal.judge.trial import Trials, promises_report, ran_a_reporter

WHOLE_CHECK = "the check"
_SETTINGS_THAT_MATTER = {"check", "setup", "sandbox", "network", "share", "read", "env"}


def head_judged(commit: str, verdict: Verdict) -> HeadJudged:
    return HeadJudged(
        commit=commit,
        passed=verdict.green,
        tests_passed=verdict.tests_passed,
        tests_total=verdict.tests_total,
        score=verdict.score,
    )


class Judge:
    def __init__(
        self,
        config: Config,
        journal: Journal,
        store: Store,
        workspaces: Workspaces,
        protection: Protection,
        start: str,
        as_delivered: Callable[[Tree], Tree],
        cases: Suite | None,
    ) -> None:
        """`as_delivered` takes out of a tree what the user keeps out of the branch."""
        self.busy = 0
        """Verdicts under way."""
        self.flaky: set[str] = set()
        self._check = config.check
        self._journal = journal
        self._store = store
        self._trials = Trials(config.check, workspaces, cases)
        self._has_check = bool(config.check.command or cases)
        self._protection = protection
        self._originals = Originals(protection, store)
        self._start = start
        self._as_delivered = as_delivered
        self._start_tree = store.tree(start)
        self._settings = sha1(dump(config.model_dump(mode="json", include=_SETTINGS_THAT_MATTER)).encode()).hexdigest()
        self._stored = {event.key: event.verdict for event in journal.events(Judged)}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._benches = asyncio.Semaphore(max(1, (os.cpu_count() or 1) // 2))
        load: Loader[Verdict] = Loader(Verdict)
        self._load = lru_cache(maxsize=16)(lambda oid: load(zlib.decompress(store.read(oid))))

    def known(self, tree: Tree) -> Verdict | None:
        oid = self._stored.get(self._key(self._as_delivered(tree)))
        return self._load(oid) if oid else None

    async def baseline(self) -> Verdict:
        return await self.verdict(self._start_tree)

    async def verdict(self, tree: Tree, again: bool = False) -> Verdict:
        """`again` runs the commands even if there is a verdict, and replaces it."""
        tree = self._as_delivered(tree)
        if not again and (known := self.known(tree)):
            return known
        baseline = None if tree.oid == self._start_tree.oid else await self.baseline()
        async with self._turn(tree):
            if not again and (known := self.known(tree)):
                return known
            began = time.monotonic()
            verdict = await self._run_check(tree, baseline) if self._has_check else Verdict(True, check_passed=True)
            if self._check.score and verdict.green:
                verdict = await self._add_score(tree, verdict)
            return await self._record(tree, verdict, began)

    async def sampled(self, tree: Tree, sample: Sample) -> Verdict:
        """A quick verdict on a share of the tests, for an agent's own use. It decides nothing."""
        return await self.verdict(tree)

    def log(self, verdict: Verdict) -> str:
        """All that the check printed."""
        return verdict.output

    async def regression(self, before: Tree, after: Tree, again: bool = False) -> str:
        """What the gate has against `after`. Empty if nothing."""
        return rules.regression(await self.verdict(before), await self.verdict(after, again), await self._is_original())

    async def broken(self, before: Tree, after: Tree, again: bool = False) -> set[str]:
        """The same, as the names of tests, or `WHOLE_CHECK` where no test can be named."""
        verdicts = await self.verdict(before), await self.verdict(after, again), await self._is_original()
        return set(rules.broken_tests(*verdicts)) or ({WHOLE_CHECK} if rules.regression(*verdicts) else set())

    async def _is_original(self) -> Callable[[str], bool]:
        baseline = await self.baseline()

        def is_original(test: str) -> bool:
            """For a test that the baseline could not name: its file was there, and could not be loaded."""
            was_hidden = not baseline.has_report or not baseline.unloaded.isdisjoint(modules_of(test))
            return was_hidden and bool(self._protection.source_of(test)) and not self._protection.may_vanish(test)

        return is_original

    async def shortfall(self, tree: Tree) -> str:
        """Why `tree` has not passed. Empty if it has."""
        tree = self._as_delivered(tree)
        verdict = await self._repeated(tree)
        if not verdict.green:
            return verdict.describe()
        baseline = await self._repeated(self._start_tree)
        if self._check.protect_tests and self._has_originals(baseline) and (added := self._originals.test_code(tree)):
            alone = await self.verdict(tree.edit(added))
            if not alone.check_passed:
                return f"The original tests pass only beside {listed(added)}. Without that:\n{alone.describe()}"
        if not self._check.score or not baseline.green:
            return ""
        scored = f"The score is {verdict.score:.10g}, against {baseline.score:.10g} at the start"
        if verdict.rank(self._check.minimize) <= baseline.rank(self._check.minimize):
            return f"{scored}. {'Lower' if self._check.minimize else 'Higher'} is better."
        if scores.differs_only_in_seeds(self._store, self._start_tree, tree):
            return f"{scored}, but only a random seed changed, which is no improvement."
        if not scores.beats(verdict.scores, baseline.scores, self._check.minimize):
            return f"{scored}, which is inside the noise between repeated runs."
        return ""

    async def _repeated(self, tree: Tree) -> Verdict:
        """The verdict, with its score measured often enough to show the noise."""
        verdict = await self.verdict(tree)
        while verdict.scores and len(verdict.scores) < self._check.repeats:
            if len(verdict.scores) > 1 and len(set(verdict.scores)) == 1:
                break
            async with self._turn(tree):
                began = time.monotonic()
                verdict = await self._record(tree, await self._add_score(tree, verdict), began)
        return verdict

    async def _run_check(self, tree: Tree, baseline: Verdict | None) -> Verdict:
        needs_report = promises_report(self._check.command or "") or bool(baseline and ran_a_reporter(baseline))
        doubt_skips = self._protection.doubts_skips(tree)

        async def run(candidate: Tree, find_code: bool = False) -> Verdict:
            trial = await self._trials.check(self._as_change(candidate), find_code)
            lost = rules.lost_tests(trial.results, baseline, doubt_skips) if baseline and trial.results else {}
            owed = {test: why for test, why in lost.items() if not self._protection.may_vanish(test)}
            return rules.verdict_on(trial, owed, needs_report)

        verdict = await run(tree)
        if baseline and self._has_originals(baseline) and (restored := self._originals.settings(tree)):
            # Where the tests could not import the code at the start, a new setting may rightly say where it is.
            find_code = bool(baseline.unloaded) or not baseline.has_report
            return rules.under_both(verdict, await run(tree.edit(restored), find_code))
        return verdict

    def _has_originals(self, baseline: Verdict) -> bool:
        return self._protection.had_tests or bool(baseline.tests_total)

    async def _add_score(self, tree: Tree, verdict: Verdict) -> Verdict:
        trial = await self._trials.score(self._as_change(tree), len(verdict.scores))
        baseline, problem = self.known(self._start_tree), trial.problem
        if trial.ends_in_two_scores and baseline and baseline.scores and not baseline.ends_in_two_scores:
            problem = "the score command now ends in two scores, so one of them is not the scorer's"
        if trial.score is None or problem:
            return replace(verdict, green=False, scores=(), problem=problem, output=trial.output, exit_code=trial.code)
        return replace(verdict, scores=(*verdict.scores, trial.score), ends_in_two_scores=trial.ends_in_two_scores)

    async def _record(self, tree: Tree, verdict: Verdict, began: float) -> Verdict:
        key, seconds = self._key(tree), round(time.monotonic() - began, 3)
        oid = self._stored[key] = self._store.save(zlib.compress(dump(verdict).encode()))
        await self._journal.commit(Judged(key=key, verdict=oid, tree=tree.oid, passed=verdict.green, seconds=seconds))
        return verdict

    @asynccontextmanager
    async def _turn(self, tree: Tree) -> AsyncIterator[None]:
        self.busy += 1
        try:
            async with self._locks.setdefault(tree.oid, asyncio.Lock()), self._benches:
                yield
        finally:
            self.busy -= 1

    def _as_change(self, tree: Tree) -> Change:
        return Change(self._start, self._start_tree.diff(tree))

    def _key(self, tree: Tree) -> str:
        return f"{tree.oid}/{self._settings[:12]}"
