"""The polyomino and tour examples: their scorers are exact, void what is invalid, and reward a better heuristic."""

import json
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from fractions import Fraction
from pathlib import Path

import pytest

from shoal.config.schema.run import Config
from shoal.judge.verdicts.scores import read_score

EXAMPLES = Path(__file__).parents[2] / "examples"
SOLVERS = {"tour": "tour.py", "polyomino": "pack.py"}

RECTANGLE = [[0, 0], [3, 0], [3, 4], [0, 4]]
DOT, DOMINO, ELL = [[0, 0]], [[0, 0], [1, 0]], [[0, 0], [0, 1], [0, 2], [1, 0]]

NEAREST_NEIGHBOUR = """
from math import dist

def tour(points):
    order, rest = [0], list(range(1, len(points)))
    while rest:
        order.append(min(rest, key=lambda index: dist(points[order[-1]], points[index])))
        rest.remove(order[-1])
    return order
"""
TWO_OPT = f"""{NEAREST_NEIGHBOUR}
def tour(points, first=tour):
    order = first(points)
    for _ in range(5):
        for j in range(len(order)):
            for i in range(1, j):
                a, b, c, d = (points[order[k % len(order)]] for k in (i - 1, i, j, j + 1))
                if dist(a, c) + dist(b, d) < dist(a, b) + dist(c, d):
                    order[i : j + 1] = reversed(order[i : j + 1])
    return order
"""
# Lay each piece flat, and push it along a strip until it meets what is there.
STRIP = """
import json, sys

ends, placed = [0] * 10, []
for piece in json.load(sys.stdin):
    if max(y for _, y in piece) > max(x for x, _ in piece):
        piece = [(y, x) for x, y in piece]
    rows = range(10 - max(y for _, y in piece))
    left, up = min((max([ends[y + up] - x for x, y in piece]), up) for up in rows)
    placed.append([(x + left, y + up) for x, y in piece])
    for x, y in placed[-1]:
        ends[y] = max(ends[y], x + 1)
print(json.dumps(placed))
"""


def config(name):
    return Config.model_validate(tomllib.loads((EXAMPLES / name / "shoal.toml").read_text()))


def scorer(name):
    return runpy.run_path(str(EXAMPLES / name / "project/score.py"))


def prepared(name, folder):
    shutil.copytree(EXAMPLES / name, folder, dirs_exist_ok=True)
    subprocess.run([sys.executable, "-S", "prepare.py", folder / "project"], cwd=folder, check=True)
    return folder


def shell(command, project):
    return subprocess.run(command, shell=True, cwd=project, capture_output=True, text=True)


def scores(name, folder, solver=None):
    """On the visible and the held-out instances, by the example's own commands."""
    if solver:
        (folder / "project" / SOLVERS[name]).write_text(solver)
    settings = config(name)
    held_out = settings.held_out.score.replace("{held_out}", shlex.quote(str(folder / settings.held_out.path)))
    ended = [shell(command, folder / "project") for command in (settings.check.score, held_out)]
    assert [(one.returncode, one.stderr) for one in ended] == [(0, "")] * 2
    return [read_score(one.stdout.splitlines()[-1]) for one in ended]


def scored(name, folder, instances, solver, flags=""):
    shutil.copytree(EXAMPLES / name / "project", folder, dirs_exist_ok=True)
    (folder / "instances.json").write_text(json.dumps(instances))
    (folder / SOLVERS[name]).write_text(solver)
    return shell(f"{config(name).check.score} {flags}", folder)


def instances_in(folder):
    return [json.loads((folder / part / "instances.json").read_text()) for part in ("project", "held-out")]


@pytest.mark.parametrize(
    ("points", "order", "expected"),
    [
        (RECTANGLE, [0, 1, 2, 3], 3 + 4 + 3 + 4),
        (RECTANGLE, [2, 0, 1, 3], 5 + 3 + 5 + 3),
        ([[0, 0], [1, 1], [3, 3]], [0, 1, 2], 1 + 3 + 4),  # 1.41, 2.83 and 4.24
        ([[0, 0], [9, 3]], [1, 0], 9 + 9),  # 9.49
    ],
)
def test_lengths_of_round_trips(points, order, expected):
    assert scorer("tour")["length"](points, order) == expected


@pytest.mark.parametrize(
    ("order", "reason"),
    [
        (None, "must return a list of indices, not None"),
        ([], "lacks index 0"),
        ([0, 1, 3], "lacks index 2"),
        ([0, 1, 2, 3, 0], "index 0 twice"),
        ([0, 1, 1, 3], "index 1 twice"),
        ([0, 1, 2, 4], "holds 4, which is not an index from 0 to 3"),
        ([0, 1, 2, -1], "holds -1,"),
        ([0, True, 2, 3], "holds True,"),
        ([0, 1.0, 2, 3], "holds 1.0,"),
        (RECTANGLE, r"holds \[0, 0\],"),
    ],
)
def test_invalid_round_trips(order, reason):
    module = scorer("tour")
    with pytest.raises(module["Void"], match=reason):
        module["length"](RECTANGLE, order)


@pytest.mark.parametrize(
    ("pieces", "placed", "expected"),
    [
        ([ELL, DOMINO], [ELL, [[1, 2], [1, 1]]], 1),
        ([ELL, DOMINO], [ELL, [[1, 1], [2, 1]]], Fraction(6, 9)),
        ([DOT, DOT], [[[-2, -1]], [[2, 1]]], Fraction(2, 15)),
    ],
)
def test_densities_of_packings(pieces, placed, expected):
    assert scorer("polyomino")["density"](pieces, placed) == expected


@pytest.mark.parametrize(
    "drawing", ["#./#./##", ".#/.#/##", "##/#./#.", "##/.#/.#", "###/#..", "###/..#", "#../###", "..#/###"]
)
def test_a_piece_may_be_turned_and_reflected(drawing):
    cells = [[x + 7, y - 5] for y, row in enumerate(drawing.split("/")) for x, mark in enumerate(row) if mark == "#"]

    assert scorer("polyomino")["density"]([ELL], [cells]) == Fraction(4, 6)


@pytest.mark.parametrize(
    ("placed", "reason"),
    [
        ({"score": 1}, "not a list of pieces"),
        ([ELL], "1 pieces are placed, not 2"),
        ([ELL, [[5, 5], [5, 6]], [[9, 9]]], "3 pieces are placed, not 2"),
        ([ELL, [[1, 0], [1, 1]]], r"pieces 0 and 1 overlap at \[1, 0\]"),
        ([[[0, 0], [0, 1], [0, 2], [1, 1]], [[5, 5], [5, 6]]], "piece 0 does not have its shape"),
        ([[[5, 5], [5, 6]], ELL], "piece 0 does not have its shape"),
        ([ELL, []], "piece 1 does not have its shape"),
        ([ELL, [[5, 5], [6, 6]]], "piece 1 does not have its shape"),
        ([ELL, [[5, 5], [5, 5]]], "piece 1 does not have its shape"),
        ([ELL, [[5, 5], [5, 6], [5, 6]]], "piece 1 does not have its shape"),
        ([ELL, [[0.5, 0], [0.5, 1]]], "piece 1 is not a list of"),
        ([ELL, [[True, 1], [True, 2]]], "piece 1 is not a list of"),
        ([ELL, [[5, 5, 0], [5, 6, 0]]], "piece 1 is not a list of"),
        ([ELL, None], "piece 1 is not a list of"),
    ],
)
def test_invalid_packings(placed, reason):
    module = scorer("polyomino")
    with pytest.raises(module["Void"], match=reason):
        module["density"]([ELL, DOMINO], placed)


@pytest.mark.parametrize(
    ("name", "solver", "flags", "reason"),
    [
        ("tour", "def tour(points): return math.pi", "", "failed: NameError: name 'math' is not defined"),
        ("tour", "def tour(points): return [0]", "", "lacks index 1"),
        ("tour", "print(0); raise SystemExit", "", "did not give one answer"),
        ("tour", "import time; time.sleep(60)", "--seconds 0.1", "more than 0.1 seconds"),
        ("polyomino", "1 / 0", "", "failed: ZeroDivisionError"),
        ("polyomino", "print(1.0)", "", "not a list of pieces"),
        ("polyomino", "print('done')", "", "not JSON"),
        ("polyomino", "print(' ' * 2**24)", "", "more than 16 MB"),
        ("polyomino", "import time; time.sleep(60)", "--seconds 0.1", "more than 0.1 seconds"),
    ],
)
def test_a_broken_solver_gets_one_line_and_no_score(tmp_path, name, solver, flags, reason):
    ended = scored(name, tmp_path, [RECTANGLE if name == "tour" else [DOT]], solver, flags)

    assert (ended.returncode, ended.stdout) == (1, "")
    [line] = ended.stderr.splitlines()
    assert reason in line


def test_a_tour_that_prints_and_changes_its_points_is_measured_on_the_real_ones(tmp_path):
    solver = "def tour(points):\n    print(0)\n    points[:] = [(0, 0)] * 4\n    return [0, 1, 2, 3]"

    assert scored("tour", tmp_path, [RECTANGLE, RECTANGLE], solver).stdout == "28\n"


def test_a_tour_that_uses_chance_scores_the_same_each_time(tmp_path):
    solver = "import random\ndef tour(points): return random.sample(range(len(points)), len(points))"
    first, second = (scored("tour", tmp_path, [[[x**3, 0] for x in range(50)]], solver).stdout for _ in range(2))

    assert int(first) == int(second)


def test_the_packing_score_is_the_mean_and_a_solver_s_modules_stay_out_of_the_scorer(tmp_path):
    (tmp_path / "fractions.py").write_text("print(1.0); raise SystemExit")
    start = (EXAMPLES / "polyomino/project/pack.py").read_text()
    ended = scored("polyomino", tmp_path, [[DOT, DOMINO], [ELL, DOMINO]], start)

    assert ended.stdout.splitlines() == ["2 pieces fill 100.00%", "2 pieces fill 50.00%", "0.75"]


def test_better_heuristics_give_shorter_tours(tmp_path):
    visible, held_out = instances_in(prepared("tour", tmp_path))
    start, nearest, two_opt = (scores("tour", tmp_path, solver) for solver in (None, NEAREST_NEIGHBOUR, TWO_OPT))

    assert [start, nearest, two_opt] == [[114_385, 101_538], [31_827, 32_091], [26_274, 26_940]]
    assert config("tour").check.minimize
    assert list(map(len, visible)) == list(map(len, held_out)) == [20, 30, 40, 50, 60]


def test_a_better_heuristic_packs_more_densely(tmp_path):
    visible, held_out = instances_in(prepared("polyomino", tmp_path))
    start, strip = (scores("polyomino", tmp_path, solver) for solver in (None, STRIP))

    assert start == pytest.approx([0.3235, 0.3013], abs=1e-4)
    assert strip == pytest.approx([0.7675, 0.7631], abs=1e-4)
    assert not config("polyomino").check.minimize
    assert list(map(len, visible)) == list(map(len, held_out)) == [100, 300, 1000, 3000, 10_000]
    pieces = {tuple(map(tuple, piece)) for instance in visible + held_out for piece in instance}
    assert set(map(len, pieces)) == set(range(1, 11))
    assert all(map(is_polyomino, pieces))


def is_polyomino(cells):
    reached, rest = [cells[0]], set(cells[1:])
    for x, y in reached:
        neighbours = rest & {(x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)}
        reached += neighbours
        rest -= neighbours
    return not rest and len(set(cells)) == len(cells)
