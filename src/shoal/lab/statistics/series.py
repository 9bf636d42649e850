"""The lines that the report draws."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from statistics import fmean

from shoal.lab.result import RunResult
from shoal.lab.statistics.analysis import ByTask, StudyAnalysis, Summary, cost

_STEPS = 60


def score_against_spend(analysis: StudyAnalysis) -> dict[str, list[tuple[float, float]]]:
    """Each arm's (spent, reward) points. Every task weighs the same, so a line ends on the arm's mean reward."""
    spend = partial(cost, analysis.unit)
    floors = defaultdict[str, float](float)
    for result in analysis.outcome.results:
        if result.reward is not None:
            floors[result.task] = min(floors[result.task], result.reward, *(point.reward for point in result.curve))

    def reached(result: RunResult, spent: float) -> float:
        if spent >= spend(result):
            return result.reward or 0.0
        passed = bisect_right(result.curve, spent, key=spend)
        # Where rewards are below 0, a run with nothing to show yet would otherwise seem to lead.
        return result.curve[passed - 1].reward if passed else floors[result.task]

    def line(tasks: ByTask) -> list[tuple[float, float]]:
        most = max(spend(result) for group in tasks.values() for result in group)
        xs = (most * (step / _STEPS) for step in range(_STEPS + 1))
        return [(x, fmean(fmean(reached(result, x) for result in group) for group in tasks.values())) for x in xs]

    return {arm: line(tasks) for arm, tasks in analysis.runs.items()}


def size_series(analysis: StudyAnalysis) -> Iterator[list[Summary]]:
    """Arms of one sweep that differ in one setting alone, and by it in size. Smallest first."""
    groups = defaultdict[tuple[str, str, str], list[Summary]](list)
    for each in analysis.summaries:
        for key, value in each.arm.swept.items():
            if isinstance(value, int) and not isinstance(value, bool):
                others = {name: setting for name, setting in each.arm.swept.items() if name != key}
                groups[each.arm.family, key, repr(others)].append(each)
    for group in groups.values():
        if len({each.arm.size for each in group}) > 1:
            yield sorted(group, key=lambda each: each.arm.size)
