"""Estimates from plain numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb, sqrt
from statistics import fmean, stdev, variance

from scipy import stats

LEVEL = 0.95
_NOTHING = 1e-9
_FLIPS = 4096


@dataclass(frozen=True)
class Difference:
    """An arm's mean difference from the baseline, with its confidence interval."""

    mean: float
    low: float | None
    high: float | None
    """The interval's ends, which are None where the differences show no spread."""
    tasks: int
    is_clear: bool
    """Whether the data tell it from zero."""


def paired(differences: Sequence[float]) -> Difference:
    """The estimate from one difference for each task."""
    mean, count = fmean(differences), len(differences)
    low = high = None
    if count > 1 and stdev(differences) > _NOTHING:
        low, high = map(float, stats.ttest_1samp(differences, 0).confidence_interval(LEVEL))
    leaves_out_zero = abs(mean) > _NOTHING if low is None or high is None else low > 0 or high < 0
    # With few tasks the t interval trusts a bell curve that rewards seldom follow. Flipping signs assumes none.
    return Difference(mean, low, high, count, count > 1 and leaves_out_zero and _sign_flips(differences) <= 1 - LEVEL)


def _sign_flips(differences: Sequence[float]) -> float:
    result = stats.permutation_test(
        (differences,),
        lambda sample, axis: sample.mean(axis=axis),
        permutation_type="samples",
        vectorized=True,
        n_resamples=_FLIPS,
        batch=256,
        rng=0,
    )
    return float(result.pvalue)


def best_at(rewards: Sequence[float], n: int) -> float:
    """The expected best of `n` independent runs: the mean, over all subsets of that size, of their best."""
    ranked = sorted(rewards)
    subsets = comb(len(ranked), n)
    return sum(reward * (comb(below, n - 1) / subsets) for below, reward in enumerate(ranked))


def run_to_run(groups: Sequence[Sequence[float]]) -> float | None:
    """The deviation between repeats, pooled over tasks."""
    repeated = [group for group in groups if len(group) > 1]
    freedom = sum(len(group) - 1 for group in repeated)
    return sqrt(sum(variance(group) * (len(group) - 1) for group in repeated) / freedom) if repeated else None


def ratio(part: float | None, whole: float | None) -> float | None:
    """`part / whole`, or None unless `whole` is above zero."""
    return part / whole if part is not None and whole is not None and whole > _NOTHING else None


def share_of_gain(value: float, other: float, baseline: float) -> float | None:
    return ratio(value - baseline, other - baseline)


def saving(cost: float, other: float) -> float | None:
    return ratio(other - cost, other)


def pareto_front(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """The (cost, reward) points that no other beats on one without losing on the other, cheapest first."""
    front: list[tuple[float, float]] = []
    for cost, reward in sorted(set(points), key=lambda point: (point[0], -point[1])):
        if not front or reward > front[-1][1]:
            front.append((cost, reward))
    return front
