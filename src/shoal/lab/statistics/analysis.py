"""From results to the figures of each arm, and of each arm against the baseline."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Literal

from shoal.lab.result import REFUSED, ArmFacts, Outcome, Point, RunResult
from shoal.lab.statistics.estimates import Difference, best_at, paired, ratio, run_to_run, saving, share_of_gain

Unit = Literal["usd", "tokens"]
EXTRA: dict[Unit, int] = {"usd": 100, "tokens": 1_000_000}
"""Gains are given for this much more spending on one pass over all the tasks."""
CRASHED = ("error", REFUSED)

ByTask = dict[str, list[RunResult]]


@dataclass(frozen=True)
class Worth:
    """A team of `size` against that many independent runs of the `single` arm, of which the best is kept."""

    single: str
    size: int
    team: float
    best: float | None
    """Best@size. None if there are fewer repeats than that."""
    agents: int
    """The fewest independent runs whose best does as well as the team; or, if `is_more`, the most that were made."""
    is_more: bool


@dataclass(frozen=True)
class ShareOfBest:
    """Against the `other` arm, both counted from the baseline, on the tasks that all three have."""

    other: str
    gain: float | None
    extra_cost: float | None
    saving: float | None


@dataclass(frozen=True)
class Summary:
    """The figures of one arm."""

    arm: ArmFacts
    runs: int
    crashed: int
    tasks: int
    reward: float
    usd: float | None
    tokens: float
    seconds: float
    deviation: float | None
    behaviour: dict[str, float]
    difference: Difference | None
    gain_for_extra: float | None
    share: ShareOfBest | None
    worth: Worth | None


@dataclass(frozen=True)
class StudyAnalysis:
    """The figures of a whole study."""

    outcome: Outcome
    unit: Unit
    """Tokens stand in for dollars where models are free, or any cost is unknown."""
    summaries: list[Summary]
    """The figures of the arms that have a result."""
    runs: dict[str, ByTask]
    """The runs that have ended, by arm."""


def cost(unit: Unit, spender: Point | RunResult | Summary) -> float:
    return spender.tokens if unit == "tokens" else spender.usd or 0.0


def analyse(outcome: Outcome) -> StudyAnalysis:
    ended = [result for result in outcome.results if result.reward is not None]
    costs = [result.usd for result in ended if result.status != REFUSED]
    unit: Unit = "usd" if any(costs) and None not in costs else "tokens"
    runs: dict[str, ByTask] = defaultdict(lambda: defaultdict(list))
    for result in ended:
        runs[result.arm][result.task].append(result)
    arms = [arm for arm in outcome.arms if arm.name in runs]
    comparing = _Comparing(arms, runs, outcome.baseline, unit)
    return StudyAnalysis(outcome, unit, [comparing.summary(arm) for arm in arms], runs)


class _Comparing:
    """The task is the unit: repeats are averaged within it first, so every task weighs the same."""

    def __init__(self, arms: Sequence[ArmFacts], runs: dict[str, ByTask], baseline: str, unit: Unit) -> None:
        self._arms, self._runs, self._baseline, self._unit = arms, runs, baseline, unit
        self._cost = partial(cost, unit)
        self._best = max(arms, key=lambda arm: self._mean(arm.name, _reward), default=None)

    def summary(self, arm: ArmFacts) -> Summary:
        name, by_task = arm.name, self._runs[arm.name]
        results = [result for group in by_task.values() for result in group]
        is_priced = all(result.usd is not None or result.status == REFUSED for result in results)
        shared = self._shared(name, self._baseline) if name != self._baseline else []
        gains = [self._mean(name, _reward, [task]) - self._mean(self._baseline, _reward, [task]) for task in shared]
        return Summary(
            arm=arm,
            runs=len(results),
            crashed=sum(result.status in CRASHED for result in results),
            tasks=len(by_task),
            reward=self._mean(name, _reward),
            usd=self._mean(name, lambda result: result.usd or 0.0) if is_priced else None,
            tokens=self._mean(name, lambda result: result.tokens),
            seconds=self._mean(name, lambda result: result.seconds),
            deviation=run_to_run([list(map(_reward, group)) for group in by_task.values()]),
            behaviour=_behaviour(results),
            difference=paired(gains) if gains else None,
            gain_for_extra=self._gain_for_extra(name, shared, fmean(gains)) if gains else None,
            share=self._share(name),
            worth=self._worth(arm),
        )

    def _gain_for_extra(self, name: str, tasks: list[str], gain: float) -> float | None:
        own, base = (self._mean(each, self._cost, tasks) for each in (name, self._baseline))
        # A ratio over a hair's breadth of extra cost is only noise.
        return ratio(gain * EXTRA[self._unit], (own - base) * len(tasks)) if own > base * 1.05 else None

    def _share(self, name: str) -> ShareOfBest | None:
        if not self._best or len({name, self._best.name, self._baseline}) < 3:
            return None
        three = name, self._best.name, self._baseline
        if not (tasks := self._shared(*three)):
            return None
        rewards, costs = ([self._mean(each, what, tasks) for each in three] for what in (_reward, self._cost))
        extra = share_of_gain(*costs) if costs[1] > costs[2] * 1.05 else None
        return ShareOfBest(self._best.name, share_of_gain(*rewards), extra, saving(costs[0], costs[1]))

    def _worth(self, arm: ArmFacts) -> Worth | None:
        def likeness(single: ArmFacts) -> tuple[bool, ...]:
            return (
                single.size == 1,
                single.models == arm.models,
                single.models.get("default") == arm.models.get("default"),
                single.team == arm.team,
                single.name == self._baseline,
            )

        singles = [each for each in self._arms if self._is_one_agents_work(each.name)]
        single = max(singles, key=likeness, default=None)
        if not single or arm in singles or not (tasks := self._shared(arm.name, single.name)):
            return None
        alone = [list(map(_reward, self._runs[single.name][task])) for task in tasks]
        best = [fmean(best_at(rewards, n) for rewards in alone) for n in range(1, min(map(len, alone)) + 1)]
        team = self._mean(arm.name, _reward, tasks)
        enough = next((n for n, reward in enumerate(best, 1) if reward >= team - 1e-12), None)
        at_size = best[arm.size - 1] if arm.size <= len(best) else None
        return Worth(single.name, arm.size, team, at_size, enough or len(best), enough is None)

    def _is_one_agents_work(self, name: str) -> bool:
        return max(result.agents for results in self._runs[name].values() for result in results) == 1

    def _shared(self, *names: str) -> list[str]:
        return sorted(set.intersection(*(set(self._runs.get(name, ())) for name in names)))

    def _mean(self, name: str, what: Callable[[RunResult], float], tasks: Iterable[str] | None = None) -> float:
        by_task = self._runs[name]
        return fmean(fmean(map(what, by_task[task])) for task in (by_task if tasks is None else tasks))


def _reward(result: RunResult) -> float:
    return result.reward or 0.0


def is_count(figure: str) -> bool:
    """An absent count is 0, but an absent length or share was not measured."""
    return not figure.startswith(("brief length", "report length", "share of"))


def _behaviour(results: Sequence[RunResult]) -> dict[str, float]:
    measured = [result.behaviour for result in results if result.behaviour]
    means = {}
    for name in dict.fromkeys(name for figures in measured for name in figures):
        means[name] = fmean(figures.get(name, 0.0) for figures in measured if is_count(name) or name in figures)
    return means
