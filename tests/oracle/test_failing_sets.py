import asyncio
import math
import random

import pytest

from shoal.judge.oracle.failing_sets import LARGEST_SET, FailingSetSearch


def search(count, fails, most=100):
    async def failure(chosen):
        return "wrong" if fails({int(part) for part in chosen}) else ""

    searching = FailingSetSearch(failure)
    culprits, problem = asyncio.run(searching.culprits([str(number) for number in range(count)], most))
    return [{int(part) for part in culprit.parts} for culprit in culprits], problem, searching.trials


def any_of(causes):
    return lambda chosen: any(cause <= chosen for cause in causes)


def test_random_monotone_failures_give_minimal_disjoint_sets_in_few_trials():
    for seed in range(400):
        draw = random.Random(seed)
        count, most = draw.choice([1, 2, 3, 7, 12, 50, 300]), draw.randint(1, 6)
        causes = [set(draw.sample(range(count), min(count, draw.randint(1, 4)))) for _ in range(draw.randint(0, 6))]
        found, problem, trials = search(count, any_of(causes), most)
        blamed = set().union(*found)
        assert problem == ""
        assert all(each in causes and not any(cause < each for cause in causes) for each in found), seed
        assert sum(map(len, found)) == len(blamed), seed
        assert len(found) == most or (len(found) < most and all(cause & blamed for cause in causes)), seed
        assert trials <= 1 + 4 * len(found) + len(blamed) * (math.ceil(math.log2(count)) + 2), seed


def test_a_pair_among_ten_thousand():
    found, _, trials = search(10_000, any_of([{4321, 9876}]))
    assert found == [{4321, 9876}]
    assert trials <= 37


def test_every_part_fails():
    assert search(50, bool, most=3)[:2] == ([{0}, {1}, {2}], "")


@pytest.mark.parametrize("failing_calls", [{1}, {1, 2}, {1, 3, 4, 5}, set(range(1, 8))])
def test_a_failure_that_does_not_come_back_is_not_reported(failing_calls):
    calls = iter(range(1, 1000))
    found, problem, _ = search(16, lambda _: next(calls) in failing_calls)
    assert found == []
    assert "flaky" in problem


@pytest.mark.parametrize("wrong_call", range(2, 20))
def test_one_wrong_answer_does_not_change_the_culprit(wrong_call):
    calls = iter(range(1, 1000))
    found, _, _ = search(50, lambda chosen: ({20, 41} <= chosen) != (next(calls) == wrong_call), most=1)
    assert found == [{20, 41}]


def test_a_test_that_always_fails_blames_nobody():
    found, problem, _ = search(8, lambda _: True)
    assert found == []
    assert problem


def test_a_set_past_the_limit_ends_the_search():
    assert search(100, lambda chosen: len(chosen) >= LARGEST_SET, most=1)[0] == [set(range(LARGEST_SET))]
    found, problem, _ = search(100, lambda chosen: len(chosen) > LARGEST_SET)
    assert found == []
    assert "more than 16 parts" in problem
