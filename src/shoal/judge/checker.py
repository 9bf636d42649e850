"""From runs of the check to a verdict, with what the starting commit says must be in it."""

import zlib
from collections.abc import Set

from msgspec.structs import replace

from shoal.core.config import CheckConfig
from shoal.core.text import encode
from shoal.core.verdict import Sample, Verdict
from shoal.core.work import Change
from shoal.gitstore.store import Store
from shoal.gitstore.tree import Tree
from shoal.judge import rules
from shoal.judge.originals import Originals
from shoal.judge.protection import Protection
from shoal.judge.trial import Trial, Trials, promises_report, ran_a_reporter

_CHEAP_LOG = 16_000


class Checker:
    def __init__(self, check: CheckConfig, trials: Trials, store: Store, protection: Protection, start: str) -> None:
        self._check = check
        self._trials = trials
        self._store = store
        self._protection = protection
        self._originals = Originals(protection, store)
        self._start = start

    async def sampled(self, tree: Tree, baseline: Verdict, sample: Sample, known: Set[str]) -> Verdict:
        """No test counts as vanished here."""
        trial = await self._trials.check(self.as_change(tree), sample=sample, known=known)
        verdict = self._with_log(rules.verdict_on(trial, {}, self._needs_report(baseline)), trial)
        # A command of the user's own shows that it took a sample only by reporting fewer tests.
        if trial.took_sample or (not verdict.unloaded and 0 < (verdict.tests_total or 0) < len(known)):
            return replace(verdict, share=sample.share, skipped=frozenset())
        return verdict

    async def full(self, tree: Tree, baseline: Verdict | None) -> Verdict:
        doubt_skips = self._protection.doubts_skips(tree)
        was_hidden = baseline and (baseline.unloaded or not baseline.has_report or baseline.only_cases)

        def judged(trial: Trial) -> Verdict:
            lost = rules.lost_tests(trial.results, baseline, doubt_skips) if baseline and trial.results else {}
            thinned = self._protection.thinned(tree) if was_hidden and trial.met_toolchain else {}
            owed = {test: why for test, why in (thinned | lost).items() if not self._protection.may_vanish(test)}
            return self._with_log(rules.verdict_on(trial, owed, self._needs_report(baseline)), trial)

        trial = await self._trials.check(self.as_change(tree))
        has_originals = baseline and self._check.command and self.has_originals(baseline)
        if baseline and has_originals and (restored := self._originals.settings(tree)):
            # Where the tests could not import the code at the start, a new setting may rightly say where it is.
            original = await self._trials.command(self.as_change(tree.edit(restored)), bool(was_hidden))
            return rules.under_both(judged(trial), judged(original.with_cases(trial.cases)))
        return judged(trial)

    def has_originals(self, baseline: Verdict) -> bool:
        return self._protection.had_tests or bool(baseline.tests_total)

    def as_change(self, tree: Tree) -> Change:
        return Change(self._start, self._protection.start.diff(tree))

    def _needs_report(self, baseline: Verdict | None) -> bool:
        return promises_report(self._check.command or "") or bool(baseline and ran_a_reporter(baseline))

    def _with_log(self, verdict: Verdict, trial: Trial) -> Verdict:
        if not trial.log or (verdict.green and len(trial.log) > _CHEAP_LOG):
            return verdict
        return replace(verdict, log=self._store.save(zlib.compress(encode(trial.log))))
