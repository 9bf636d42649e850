import csv
import json
import random
from dataclasses import replace
from itertools import combinations
from statistics import fmean

import pytest

from shoal.lab.result import NOT_RUN, REFUSED, ArmFacts, Outcome, Point, RunResult

DRAWS = {
    "bell": (lambda rng: rng.gauss(0.05, 0.2), 0.05),
    "pass or fail": (lambda rng: float(rng.random() < 0.6) - float(rng.random() < 0.5), 0.1),
    "skewed": (lambda rng: rng.betavariate(0.5, 4) - rng.betavariate(0.5, 12), 0.5 / 4.5 - 0.5 / 12.5),
}


@pytest.fixture
def estimates():
    from shoal.lab.statistics import estimates

    return estimates


def outcome(arms, baseline=None):
    """Each arm is (team, size, dollars a run, rewards by task and repeat)."""
    facts = [ArmFacts(name, name, team, size, {}, {}) for name, (team, size, *_) in arms.items()]
    results = [
        RunResult(name, f"task {task}", n + 1, "passed", "", "", reward, usd, 1000, 60.0, [Point(0, 0, 0, 0)], {}, size)
        for name, (_, size, usd, tasks) in arms.items()
        for task, rewards in enumerate(tasks)
        for n, reward in enumerate(rewards)
    ]
    return Outcome("A study", baseline or facts[0].name, {}, None, 0.0, facts, results)


def summaries(study):
    from shoal.lab.statistics.analysis import analyse

    return {each.arm.name: each for each in analyse(study).summaries}


@pytest.mark.parametrize(
    ("kind", "tasks", "in_the_manual"),
    [
        ("bell", 6, 0.942),
        ("pass or fail", 6, 0.916),
        *(
            pytest.param(*row, marks=pytest.mark.thorough)
            for row in (("bell", 40, 0.944), ("pass or fail", 40, 0.954), ("skewed", 6, 0.91), ("skewed", 40, 0.94))
        ),
    ],
)
def test_intervals_cover_the_true_difference(estimates, monkeypatch, kind, tasks, in_the_manual):
    monkeypatch.setattr(estimates, "_sign_flips", lambda differences: 1.0)
    (draw, truth), rng = DRAWS[kind], random.Random(1)
    found = [estimates.paired([draw(rng) for _ in range(tasks)]) for _ in range(500)]
    covered = fmean(each.low is not None and each.low <= truth <= each.high for each in found)
    assert covered == pytest.approx(in_the_manual)


def test_no_false_certainty(estimates):
    assert not estimates.paired([0.5]).is_clear
    few = estimates.paired([0.30, 0.31, 0.32])
    assert few.low > 0 and not few.is_clear
    same = estimates.paired([0.0] * 10)
    assert (same.low, same.is_clear) == (None, False)
    assert estimates.paired([0.5] * 6).is_clear
    known = estimates.paired([1, 2, 3, 4, 5, 6])
    assert (known.low, known.high, known.is_clear) == (pytest.approx(1.5367, 1e-3), pytest.approx(5.4633, 1e-3), True)


def test_best_at_n_is_the_mean_over_all_subsets(estimates):
    rewards = [0.1, 0.9, 0.4, 0.4, 0.0, 0.7]
    for n in range(1, 7):
        assert estimates.best_at(rewards, n) == pytest.approx(fmean(map(max, combinations(rewards, n))))


def test_the_published_share_and_savings():
    """The figures are Cohere's, from "Lessons from scaling teams of frontier coding agents"; solo's cost is made up."""
    solo, planners = ("solo", 1, 80, [[0.577]]), ("lead", 5, 249, [[0.636]])
    cheap, sixteen, all_phases = ("lead", 5, 100, [[0.605]]), ("lead", 16, 155, [[0.618]]), ("lead", 5, 510, [[0.632]])
    found = summaries(outcome({"solo": solo, "planners": planners, "cheap": cheap, "sixteen": sixteen}))
    assert found["cheap"].share.other == "planners"
    assert f"{found['cheap'].share.gain:.1%} {found['sixteen'].share.saving:.0%}" == "47.5% 38%"
    assert found["planners"].gain_for_extra == pytest.approx(0.059 / 1.69)
    assert found["sixteen"].share.extra_cost == pytest.approx(75 / 169)
    found = summaries(outcome({"solo": solo, "all": all_phases, "sixteen": sixteen}))
    assert f"{found['sixteen'].share.saving:.0%}" == "70%"


def test_what_a_team_is_worth():
    solo = ("solo", 1, 1, [[0, 0, 0, 1], [0, 0, 0, 1]])
    found = summaries(
        outcome({"solo": solo, "pair": ("lead", 2, 2, [[0.7], [0.7]]), "big": ("flat", 8, 9, [[2], [2]])})
    )
    pair, big = found["pair"].worth, found["big"].worth
    assert (pair.best, pair.agents, pair.is_more) == (0.5, 3, False)
    assert (big.best, big.agents, big.is_more) == (None, 4, True)
    assert found["solo"].deviation == 0.5


def test_a_curve_starts_at_the_worst_and_ends_on_the_arms_mean():
    from shoal.lab.statistics.analysis import analyse
    from shoal.lab.statistics.series import score_against_spend

    study = outcome({"solo": ("solo", 1, 2.0, [[-4, -4, -4], [-8]])})
    study.results[:] = [replace(each, curve=[Point(-9, 1.0, 500, 30)]) for each in study.results]
    line = score_against_spend(analyse(study))["solo"]
    assert (line[0], line[-1]) == ((0, -9), (2, summaries(study)["solo"].reward)) == ((0, -9), (2, -6))


def test_only_arms_that_differ_in_size_alone_are_joined():
    from shoal.lab.statistics.analysis import analyse
    from shoal.lab.statistics.series import size_series

    sweep = {f"{size}/{rounds}": {"agents": size, "rounds": rounds} for size in (4, 2) for rounds in (2, 4)}
    study = outcome({name: ("flat", swept["agents"], 1, [[1]]) for name, swept in sweep.items()})
    study.arms[:] = [replace(arm, family="flat", swept=sweep[arm.name]) for arm in study.arms]
    lines = [[each.arm.name for each in line] for line in size_series(analyse(study))]
    assert lines == [["2/2", "4/2"], ["2/4", "4/4"]]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"a": {"reward": None}, "b": {"reward": None}}, "have not ended: 2 runs of 2"),
        ({"a": {"reward": None}}, "no run of the baseline, a, has ended"),
        ({"b": {"reward": None}}, "for want of a run that has ended: b."),
        ({"b": {"task": "another"}}, "not all run the same tasks"),
        ({"b": {"status": REFUSED, "usd": 0.0, "tokens": 0}}, "lowers the mean cost and time of b."),
        ({"b": {"usd": None}}, "and more at an unknown price"),
    ],
)
def test_the_report_says_what_it_lacks(tmp_path, monkeypatch, changes, words):
    from shoal.cli.views.study import present

    monkeypatch.setattr("shoal.lab.report.page.plots", lambda analysis: [])
    study = outcome({"a": ("solo", 1, 1.0, [[0.5]]), "b": ("lead", 2, 1.0, [[0.5]])})
    present(study, tmp_path, as_json=False)
    assert words not in (tmp_path / "report.html").read_text()
    study.results[:] = [replace(each, **changes.get(each.arm, {})) for each in study.results]
    present(study, tmp_path, as_json=False)
    assert words in (tmp_path / "report.html").read_text()


def test_the_report_keeps_text_as_text_and_drops_no_run(tmp_path, capsys):
    from shoal.cli.views.study import present

    name = "=1+1 <img src=x> $a$ \x1b[2J"
    study = outcome({"solo": ("solo", 1, 1.0, [[0.5]] * 2), name: ("lead", 4, None, [[0.75]] * 2)})
    study.results.append(RunResult("solo", "task 2", 1, "error", "The disk is full.", reward=0.0, usd=1.0))
    study.results.append(RunResult(name, "task 2", 1, NOT_RUN))
    present(study, tmp_path, as_json=False)
    shown, page = capsys.readouterr().out, (tmp_path / "report.html").read_text()
    assert all(words in shown for words in ("cannot tell", "The disk is full.", "1 run of 6", "unknown"))
    assert "\x1b" not in shown + page and "<img" not in page and "<script" not in page
    assert page.count("<svg") == 5
    solo, other = csv.DictReader((tmp_path / "arms.csv").read_text().splitlines())
    assert (float(solo["reward"]), solo["crashed"]) == (pytest.approx(1 / 3), "1")
    assert (other["arm"][:5], other["usd"], other["difference"]) == ("'=1+1", "", "0.25")
    assert len(json.loads((tmp_path / "results.json").read_text())["runs"]) == 6
