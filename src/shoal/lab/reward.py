from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace

from shoal.config.schema.run import Config
from shoal.core.verdict import CHECKER, WHOLE_CHECK, Verdict
from shoal.journal.events import HeldOutScored, SessionEnded
from shoal.judge.runners.junit import modules_of
from shoal.lab.task import LabTask


@dataclass(frozen=True)
class RewardScale:
    """The rule that gives a commit its reward, by the task's `[reward]`. Higher is always better."""

    task: LabTask
    config: Config
    start: Verdict | None
    """The verdict on the starting commit."""

    @property
    def by(self) -> str:
        if self.task.reward.by:
            return self.task.reward.by
        if self.config.held_out.path:
            return "held-out"
        start, has_score = self.start, bool(self.config.check.score)
        # Beside a score, tests that pass from the start are only a gate, and every arm would get 1.
        if self.task.tests or (start and start.has_report and (start.failing or (start.passing and not has_score))):
            return "tests"
        return "score" if has_score else "passed"

    def of_verdict(self, verdict: Verdict, changed: Collection[str]) -> float | None:
        """The reward, or None with no valid score. `changed` is the paths that differ from the start."""
        is_pass = verdict.green and not verdict.changed
        if self.by == "score":
            return self.of_score(verdict.score if is_pass else None)
        if self.by == "passed":
            return float(is_pass)
        verdict = _in_original_form(verdict)
        if self.task.tests:
            return len(verdict.passing & self.task.tests) / len(self.task.tests)
        return share_of_originals(self.start, verdict, changed) if self.start else None

    def of_delivery(self, verdict: Verdict, changed: Collection[str], ending: SessionEnded) -> float | None:
        """The reward of a run's last commit. A green check is no pass if the run's status says otherwise."""
        if self.by == "passed" and ending.status in ("review", "incomplete", "failed"):
            return 0.0
        named = {each.test: each.failure for each in ending.changed_tests}
        return self.of_verdict(replace(verdict, changed=verdict.changed | named), changed)

    def of_held_out(self, scored: HeldOutScored, total: int) -> float | None:
        """The held-out reward. `total` is the most tests that the run ever saw, since early on some may not load."""
        if self.config.held_out.score:
            return self.of_score(scored.score)
        return scored.tests_passed / max(total, 1)

    def of_score(self, score: float | None) -> float | None:
        worst, best = self.task.reward.worst, self.task.reward.best
        if score is None:
            return None
        if worst is not None and best is not None:
            return (score - worst) / (best - worst) + 0.0  # The sum turns -0.0 into 0.0.
        return -score if self.config.check.minimize else score


def _in_original_form(verdict: Verdict) -> Verdict:
    """`verdict`, with each test of the starting commit passing only if its original form does."""
    if not (verdict.changed or verdict.replaced):
        return verdict
    passing = verdict.passing | verdict.replaced
    if verdict.changed.keys() & {WHOLE_CHECK, CHECKER}:
        doubted = passing
    else:
        doubted = frozenset(test for test in passing if verdict.changed.keys() & {test, *modules_of(test)})
    return replace(verdict, passing=passing - doubted, failing=verdict.failing | dict.fromkeys(doubted, "changed"))


def share_of_originals(start: Verdict, end: Verdict, changed: Collection[str]) -> float:
    """The share of the original tests that pass.

    A module that did not load at the start weighs as one test, and earns the share of its own tests that pass: its
    size is known only to the runs that mend it, and every run of a task needs the same denominator.
    """
    known = start.passing | start.failed
    hidden: dict[str, list[bool]] = {module: [] for module in start.unloaded}
    for test in (end.passing | end.failing.keys() | end.skipped) - known - start.skipped - end.stand_ins:
        module = next((each for each in reversed(modules_of(test)) if each in hidden), None)
        if module is not None and not any(source in changed for source in _sources(test)):
            hidden[module].append(test in end.passing)
    earned = len(known & end.passing) + sum(sum(tests) / len(tests) for tests in hidden.values() if tests)
    return earned / max(1, len(known) + len(hidden))


def _sources(test: str) -> list[str]:
    return [test.partition("::")[0], *(f"{module.replace('.', '/')}.py" for module in modules_of(test))]
