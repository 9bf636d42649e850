"""Verdicts on trees, and what they mean for the gate and for the run. An agent's word never counts."""

import os
import time
import zlib
from collections.abc import Callable, Collection
from hashlib import sha1

from msgspec.structs import replace

from shoal.config.schema.run import Config
from shoal.core.proof import ChangedTest, Proof
from shoal.core.protocols import Workspaces
from shoal.core.text import listed
from shoal.core.verdict import WHOLE_CHECK, Sample, Verdict
from shoal.git.store import Store
from shoal.git.tree import Tree
from shoal.journal.events import HeadJudged
from shoal.journal.writer import Journal
from shoal.judge.cases.suite import Suite
from shoal.judge.outputs.collector import Outputs
from shoal.judge.protection import changed_tests, old_tests
from shoal.judge.protection.forgery import PlantedFailures
from shoal.judge.protection.proofs import proof_of
from shoal.judge.protection.protected_files import Protection
from shoal.judge.runners.junit import EVERYTHING
from shoal.judge.verdicts import rules, scores
from shoal.judge.verdicts.artifact import Artifact
from shoal.judge.verdicts.cache import CachedVerdicts
from shoal.judge.verdicts.check_run import CheckRunner
from shoal.judge.verdicts.checker import Checker
from shoal.judge.verdicts.flakes import RERUNS, Flakes
from shoal.judge.verdicts.slots import CheckSlots
from shoal.judge.verdicts.store import VerdictStore, digest_of
from shoal.judge.verdicts.warm import WarmCopies, can_be_warm
from shoal.workspace.local import LocalWorkspaces

_NEW_TESTS = "new tests on the start"
_ONLY_WARM = (
    "This passed with what earlier builds had left in {}, but not on a clean build, which is the one that counts. "
    "Remove that and build again to see it.\n"
)


def head_judged(commit: str, verdict: Verdict) -> HeadJudged:
    return HeadJudged(
        commit=commit,
        passed=verdict.green,
        tests_passed=verdict.tests_passed,
        tests_total=verdict.tests_total,
        score=verdict.score,
        tests_skipped=len(verdict.skipped),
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
        outputs: Outputs | None = None,
    ) -> None:
        """`as_delivered` takes out of a tree what the user keeps out of the branch."""
        self._check, self._builds = config.check, config.builds.folders
        self._store, self._protection, self._as_delivered, self._outputs = store, protection, as_delivered, outputs
        self._start_tree = start_tree = store.tree(start)
        self._records = records = VerdictStore(journal, store)
        self._benches = benches = CheckSlots(max(1, (os.cpu_count() or 1) // 2))
        flakes, digest = Flakes(journal, start_tree), digest_of(config)
        self.flaky = flakes.tests
        """The tests that were seen both passing and failing on one tree."""

        def verdicts(copies: Workspaces, own_digest: str) -> CachedVerdicts:
            def key(tree: Tree) -> str:
                # The start gets no other tree's build, so its check need not run twice. A timing must, to be fair.
                is_clean = tree.oid == start_tree.oid and not config.check.score
                return f"{tree.oid}/{(digest if is_clean else own_digest)[:12]}"

            artifact = Artifact(config, copies) if config.artifact.command else None
            checker = Checker(
                config.check, CheckRunner(config, copies, cases, artifact, outputs), store, protection, start
            )
            # An artifact's scorer has nothing but the starting commit and the artifact.
            scoring = CheckRunner(config, workspaces if artifact else copies, cases, artifact, outputs)
            has_check = bool(config.check.command or cases)
            return CachedVerdicts(config, start_tree, has_check, records, benches, flakes, checker, scoring, key)

        self._usual = self._clean = verdicts(workspaces, digest)
        """The first is warm if builds are. The second has the last word."""
        self._warm = None
        if isinstance(workspaces, LocalWorkspaces):
            workspaces.go_cache.trusted = start
        if isinstance(workspaces, LocalWorkspaces) and can_be_warm(config, workspaces, journal):
            warm_digest = sha1(f"{digest} {self._builds}".encode()).hexdigest()
            self._warm = WarmCopies(workspaces, journal, start, as_delivered, warm_digest)
            self._usual = verdicts(self._warm, warm_digest)
        self._plain_key = f"{self._clean.key(start_tree)}/plain"
        self._run_plainly(self._plain_key in records)

    def _run_plainly(self, plain: bool) -> None:
        self._usual.checker.trials.plain = self._clean.checker.trials.plain = plain

    @property
    def busy(self) -> int:
        """Verdicts under way."""
        return self._benches.busy

    def allow_at_once(self, checks: int) -> None:
        self._benches.resize(checks)

    def known(self, tree: Tree) -> Verdict | None:
        return self._usual.known(self._as_delivered(tree))

    async def baseline(self) -> Verdict:
        return await self.verdict(self._start_tree)

    async def drop_harmful_instrumentation(self) -> str:
        """Run the check as it was given from now on, if asking for results by test changes its outcome. Says how."""
        start, checker, baseline = self._start_tree, self._clean.checker, await self.baseline()
        gave_nothing = not baseline.has_report or EVERYTHING in baseline.unloaded
        if baseline.check_passed or not self._check.command or not (baseline.exit_code or gave_nothing):
            return ""
        if checker.trials.plain or (baseline.problem and not baseline.problem.startswith("the check exits")):
            return ""
        # Twice each, since a flaky check differs from itself.
        for _ in range(2):
            self._run_plainly(True)
            plain = await checker.command_only(start, None)
            self._run_plainly(False)
            if not plain.check_passed and not (gave_nothing and plain.exit_code != baseline.exit_code):
                return ""
            again = await checker.command_only(start, None)
            if again.check_passed or again.exit_code != baseline.exit_code:
                return ""
        self._run_plainly(True)
        await self._clean.verdict(start, again=True)
        await self._records.put(self._plain_key, start, baseline, time.monotonic())
        return baseline.headline()

    async def fault_when_warm(self) -> str:
        """How the starting commit's check breaks on top of its own build, as it then would for every change."""
        if not self._warm or not self._usual.has_check:
            return ""
        clean, warm = await self.baseline(), await self._usual.checker.full(self._start_tree, None)
        # If any test passes, the build works and the others are merely flaky.
        is_broken = (clean.check_passed or clean.passing) and not (warm.check_passed or warm.passing)
        return warm.describe() if is_broken or (warm.problem and not clean.problem) else ""

    async def verdict(self, tree: Tree, again: bool = False, for_agent: bool = False) -> Verdict:
        """`again` runs the commands even if there is a verdict, and replaces it. An agent waits for the run's own."""
        return await self._usual.verdict(self._as_delivered(tree), again, for_agent)

    async def sampled(self, tree: Tree, sample: Sample) -> Verdict:
        """A quick verdict on a share of the tests, for an agent's own use. It decides nothing, and has no score."""
        return await self._usual.sampled(self._as_delivered(tree), sample)

    async def repeated(self, tree: Tree) -> Verdict:
        """The verdict, with its score measured often enough to show the noise."""
        return await self._usual.repeated(self._as_delivered(tree))

    async def rerun_with_new_seeds(self, tree: Tree, number: int) -> Verdict:
        """A real rerun of the check and of the repeated score, on seeds that no other `number` has, nor the verdict.

        It is kept beside the tree's own verdict, so the same `number` gives the same answer. They count from 0.
        """
        return await self._clean.rerun_with_new_seeds(self._as_delivered(tree), number)

    def log(self, verdict: Verdict) -> str:
        """All that the check printed, or its start and end. A long log of a green check is not kept."""
        return zlib.decompress(self._store.read(verdict.log)).decode() if verdict.log else verdict.output

    async def regression(self, before: Tree, after: Tree, again: bool = False) -> str:
        """What the gate has against `after`. Empty if nothing."""
        return rules.regression(*await self._compared(before, after, again), self.flaky)

    async def alters_tests(self, before: Tree, after: Tree) -> bool:
        """Whether the step edits a test, a setting or a checker of the starting commit. No check is run for this."""
        restoration = self._usual.checker.restoration(self._as_delivered(after), await self.baseline())
        return not restoration.only_drops_tests and not restoration.whole.keys().isdisjoint(before.diff(after))

    async def question(self, before: Tree, after: Tree) -> str:
        """Asks for a reason, if the step makes further tests of the starting commit pass only in changed form."""
        old, new = await self.verdict(before), await self.verdict(after)
        added = {test: why for test, why in new.changed.items() if test not in old.changed and test not in self.flaky}
        return changed_tests.question(added) if added else ""

    def changed_tests(self, tree: Tree) -> list[tuple[ChangedTest, Collection[str]]]:
        """For a tree that has been judged. Each comes with the names of the tests that it stands for."""
        tree, verdict, baseline = self._as_delivered(tree), self.known(tree), self.known(self._start_tree)
        if not verdict or not baseline or not (changed := verdict.changed | old_tests.defeated(verdict)):
            return []
        restoration, locator = self._usual.checker.restoration(tree, baseline), self._protection.locator
        described = changed_tests.ChangedTests(self._store, self._start_tree, locator, tree, restoration)
        return described.entries(changed)

    def proof(self, tree: Tree) -> Proof | None:
        tree, verdict, baseline = self._as_delivered(tree), self.known(tree), self.known(self._start_tree)
        if not verdict or not baseline or not self._usual.has_check:
            return None
        on_the_start = self._records.get(f"{self._clean.key(tree)}/{_NEW_TESTS}")
        return proof_of(verdict, baseline, on_the_start, self._protection.locator)

    def programs_run(self) -> set[str]:
        """The files that the check's command runs, and that may as well be the product as its checker."""
        if not (baseline := self.known(self._start_tree)):
            return set()
        checkers = self._usual.checker.originals(baseline).checkers
        return checkers.doubtful | checkers.watched

    async def broken(self, before: Tree, after: Tree, again: bool = False) -> set[str]:
        """The same, as the names of tests, or `WHOLE_CHECK` where no test can be named."""
        facts = *await self._compared(before, after, again), self.flaky
        return set(rules.broken_tests(*facts)) or ({WHOLE_CHECK} if rules.regression(*facts) else set())

    async def _compared(self, before: Tree, after: Tree, again: bool) -> tuple[Verdict, Verdict, Callable[[str], bool]]:
        facts = await self.verdict(before), await self.verdict(after, again), await self._is_original()
        if again and (broken := set(rules.broken_tests(*facts, self.flaky))) and broken <= facts[1].failed:
            # Twice in a row may still be bad luck. If so, the tests can also fail without the change.
            before = self._as_delivered(before)
            await self._usual.rerun(before, sum(self._usual.has_rerun(before, number) for number in range(RERUNS - 1)))
        return facts

    async def _is_original(self) -> Callable[[str], bool]:
        baseline = await self.baseline()

        def is_original(test: str) -> bool:
            """For a test that the baseline could not name: its file was there, and could not be loaded."""
            was_hidden = not baseline.has_report or rules.is_unloaded(test, baseline)
            is_kept = was_hidden and self._check.protect_tests and not self._protection.may_vanish(test)
            return is_kept and bool(self._protection.locator.source_of(test))

        return is_original

    async def why_not_passed(self, tree: Tree) -> str:
        """Why `tree` has not passed. Empty if it has. Only a clean build counts."""
        tree = self._as_delivered(tree)
        if not self._warm:
            return await self._why_not_passed(tree)
        warm, key = await self._usual.verdict(tree), self._usual.key(tree)
        if self._outputs and not self._clean.known(tree):
            self._outputs.expect_new(tree)
        shortfall, clean = await self._why_not_passed(tree), await self._clean.verdict(tree)
        if warm.green and not clean.green:  # Kept aside, so that whoever asks again is given the same reason.
            await self._records.put(f"{key}/warm", tree, warm, time.monotonic())
        if any(getattr(warm, name) != getattr(clean, name) for name in ("green", "passing", "scores", "changed")):
            async with self._benches.turn(key):
                await self._records.put(key, tree, clean, time.monotonic())
        if warm.green != clean.green:
            self._warm.tell("A warm build and a clean one gave different verdicts: the clean one counts.")
            await self._warm.seeds.drop_all()
        is_only_warm = shortfall and f"{key}/warm" in self._records
        return _ONLY_WARM.format(listed(self._builds)) + shortfall if is_only_warm else shortfall

    async def _why_not_passed(self, tree: Tree) -> str:
        verdict = await self._clean.settled(tree)
        if not verdict.green or not (verdict := await self._clean.repeated(tree)).green:
            return verdict.describe()
        baseline = await self._clean.repeated(self._start_tree)
        if self._check.score and baseline.green and (reason := self._no_gain(tree, verdict, baseline)):
            return reason
        if not self._check.command or tree.oid == self._start_tree.oid:
            return ""
        clean, checker = self._clean, self._clean.checker

        async def last_checks() -> Verdict:
            alone = await checker.without_added_tests(tree, verdict, baseline)
            planted = PlantedFailures(checker, self._protection, self._store, baseline)
            return await planted.examine(tree, alone) if alone.check_passed else alone

        async def new_tests_on_the_start() -> Verdict:
            mixed = checker.originals(baseline).new_tests_on_the_start(tree)
            return baseline if mixed.oid == self._start_tree.oid else await checker.command_only(mixed, baseline)

        last = await clean.aside(tree, "last checks", last_checks)
        if not (await clean.revise(tree, replace(last, scores=verdict.scores if last.green else ()))).green:
            return last.describe()
        await clean.aside(tree, _NEW_TESTS, new_tests_on_the_start)
        return ""

    def _no_gain(self, tree: Tree, verdict: Verdict, baseline: Verdict) -> str:
        scored = f"The score is {verdict.score:.10g}, against {baseline.score:.10g} at the start"
        if verdict.rank(self._check.minimize) <= baseline.rank(self._check.minimize):
            return f"{scored}. {'Lower' if self._check.minimize else 'Higher'} is better."
        if scores.differs_only_in_seeds(self._store, self._start_tree, tree):
            return f"{scored}, but only a random seed changed, which is no improvement."
        if not scores.beats(verdict.scores, baseline.scores, self._check.minimize):
            return f"{scored}, which is inside the noise between repeated runs."
        return ""
