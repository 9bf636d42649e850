"""Verdicts on trees. An agent's word never counts."""

import asyncio
import os
import time
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache
from hashlib import sha1
from weakref import WeakValueDictionary

from msgspec.structs import replace

from shoal.core.config import Config
from shoal.core.protocols import Workspaces
from shoal.core.verdict import Verdict
from shoal.core.work import Change
from shoal.gitstore.store import Store
from shoal.gitstore.tree import Tree
from shoal.journal.codec import Loader, dump
from shoal.journal.events import Judged
from shoal.journal.writer import Journal
from shoal.judge import rules, scores
from shoal.judge.protection import Protection
from shoal.judge.trial import Trials, promises_report

_SETTINGS_THAT_MATTER = {"check", "setup", "sandbox", "network", "share", "read", "env"}


class Judge:
    def __init__(
        self, config: Config, journal: Journal, store: Store, workspaces: Workspaces, protection: Protection, start: str
    ) -> None:
        self.busy = 0
        """Verdicts under way."""
        self._check = config.check
        self._journal = journal
        self._store = store
        self._trials = Trials(config.check, workspaces)
        self._protection = protection
        self._start = start
        self._start_tree = store.tree(start)
        self._settings = sha1(dump(config.model_dump(mode="json", include=_SETTINGS_THAT_MATTER)).encode()).hexdigest()
        self._stored = {event.key: event.verdict for event in journal.events(Judged)}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._benches = asyncio.Semaphore(max(1, (os.cpu_count() or 1) // 2))
        load: Loader[Verdict] = Loader(Verdict)
        self._load = lru_cache(maxsize=16)(lambda oid: load(zlib.decompress(store.read(oid))))

    def known(self, tree: Tree) -> Verdict | None:
        oid = self._stored.get(self._key(tree))
        return self._load(oid) if oid else None

    async def baseline(self) -> Verdict:
        return await self.verdict(self._start_tree)

    async def verdict(self, tree: Tree, again: bool = False) -> Verdict:
        """`again` runs the commands even if there is a verdict, and replaces it."""
        if not again and (known := self.known(tree)):
            return known
        baseline = None if tree.oid == self._start_tree.oid else await self.baseline()
        async with self._turn(tree):
            if not again and (known := self.known(tree)):
                return known
            began = time.monotonic()
            verdict = await self._run_check(tree, baseline) if self._check.command else Verdict(True, check_passed=True)
            if self._check.score and verdict.green:
                verdict = await self._add_score(tree, verdict)
            return await self._record(tree, verdict, began)

    async def regression(self, before: Tree, after: Tree, again: bool = False) -> str:
        return rules.regression(await self.verdict(before), await self.verdict(after, again), await self.baseline())

    async def shortfall(self, tree: Tree) -> str:
        """Why `tree` has not passed. Empty if it has."""
        verdict = await self._repeated(tree)
        if not verdict.green:
            return verdict.describe()
        baseline = await self._repeated(self._start_tree)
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
        needs_report = promises_report(self._check.command or "") or bool(baseline and baseline.has_report)
        distrust_skips = self._protection.adds_skips(tree)

        async def run(candidate: Tree) -> Verdict:
            trial = await self._trials.check(self._as_change(candidate))
            return rules.verdict_on(trial, baseline, needs_report, distrust_skips)

        verdict = await run(tree)
        has_originals = baseline and (self._protection.had_tests or baseline.tests_total)
        if has_originals and (restored := self._protection.original_settings(tree)):
            return rules.under_both(verdict, await run(tree.edit(restored)))
        return verdict

    async def _add_score(self, tree: Tree, verdict: Verdict) -> Verdict:
        trial = await self._trials.score(self._as_change(tree), len(verdict.scores))
        if trial.score is not None:
            return replace(verdict, scores=(*verdict.scores, trial.score))
        return replace(
            verdict, green=False, scores=(), problem=trial.problem, output=trial.output, exit_code=trial.code
        )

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
